//! When a client should load its credentials again. The libraries read their files only once.

use std::{
    cell::{Cell, RefCell},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::domain::model::{Cause, Fault};

/// The shortest time between two loads while credentials are rejected. A load may run a plugin or call STS, which is
/// too much work to repeat for every call.
const LEAST_GAP: Duration = Duration::from_secs(5);

/// Decides when credentials must be loaded again.
pub struct Rotation {
    files: Vec<PathBuf>,
    /// The inode, size and modification time of each file when it was last checked. None for a missing file.
    stamps: RefCell<Vec<Option<[i64; 4]>>>,
    loaded: Cell<Instant>,
    was_rejected: Cell<bool>,
}

impl Rotation {
    /// Call this before the credentials are first loaded, so that no change to the files is missed.
    pub fn of(files: Vec<PathBuf>) -> Self {
        Self { stamps: stamps(&files).into(), files, loaded: Instant::now().into(), was_rejected: false.into() }
    }

    /// Remembers whether the fault is a rejection of the credentials, and returns the fault unchanged.
    pub fn note(&self, fault: Fault) -> Fault {
        if fault.cause == Cause::Unauthenticated {
            self.was_rejected.set(true);
        }
        fault
    }

    /// Counts a failed connection as a rejection, unless the last load was recent. A failed connection is the only sign
    /// that the certificate authority was replaced.
    pub fn note_broken_connection(&self) {
        if self.loaded.get().elapsed() >= LEAST_GAP * 6 {
            self.was_rejected.set(true);
        }
    }

    /// Whether a file has changed or the credentials were rejected. Returns true once for each such event, so the
    /// caller must then load the credentials.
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
