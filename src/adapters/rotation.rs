//! When a client should load its credentials again. The libraries read their files only once.

use std::{
    cell::{Cell, RefCell},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::domain::model::{Cause, Fault};

/// Loading may run a plugin or call STS, which a rejection that lasts must not do at every call.
const LEAST_GAP: Duration = Duration::from_secs(5);

pub struct Rotation {
    files: Vec<PathBuf>,
    stamps: RefCell<Vec<Option<[i64; 4]>>>,
    loaded: Cell<Instant>,
    was_rejected: Cell<bool>,
}

impl Rotation {
    /// Made before the first load, so that no change falls between the two.
    pub fn of(files: Vec<PathBuf>) -> Self {
        Self { stamps: stamps(&files).into(), files, loaded: Instant::now().into(), was_rejected: false.into() }
    }

    pub fn note(&self, fault: Fault) -> Fault {
        self.was_rejected.set(self.was_rejected.get() || fault.cause == Cause::Unauthenticated);
        fault
    }

    /// A certificate authority that was replaced shows only as connections that fail.
    pub fn note_broken_connection(&self) {
        self.was_rejected.set(self.was_rejected.get() || self.loaded.get().elapsed() >= LEAST_GAP * 6);
    }

    /// Whether a file has changed or the credentials were rejected, since this last said so.
    pub fn is_due(&self) -> bool {
        let now = stamps(&self.files);
        let is_due = self.stamps.replace(now.clone()) != now
            || (self.was_rejected.get() && self.loaded.get().elapsed() >= LEAST_GAP);
        if is_due {
            self.loaded.set(Instant::now());
            self.was_rejected.set(false);
        }
        is_due
    }
}

fn stamps(files: &[PathBuf]) -> Vec<Option<[i64; 4]>> {
    let stamp = |file: std::fs::Metadata| [file.ino() as i64, file.size() as i64, file.mtime(), file.mtime_nsec()];
    files.iter().map(|path| path.metadata().ok().map(stamp)).collect()
}
