//! The journal on disk: one JSON entry a line, rotated by size.
//!
//! The journal does not use a rotating writer from crates.io. Those writers cannot sync, or they drop what they fail to
//! write, and a lost journal entry must be an error.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt, fchown},
    path::{Path, PathBuf},
};

use super::host;
use crate::{
    domain::{
        model::Fault,
        stored::journal::{JournalEntry, WritePhase},
    },
    engine::ports::Journal,
};

pub const LOG_TARGET: &str = concat!(env!("CARGO_CRATE_NAME"), "::journal");
const FILE_NAME: &str = "journal.jsonl";
const ROTATE_AT: u64 = 16 << 20;
const OLD_FILES: u32 = 8;

pub struct FileJournal {
    folder: PathBuf,
    rotate_at: u64,
}

/// The journal's folder. The first of these is used: `stateDir`, systemd's state folder, the folder of this host's
/// service, the XDG state folder.
pub fn folder(configured: Option<&Path>) -> Result<PathBuf, Fault> {
    let from_systemd =
        || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).find(|path| !path.as_os_str().is_empty());
    let from_xdg = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("ebs-janitor"));
    let folder = configured.map(Path::to_owned).or_else(from_systemd).or_else(host::journal_folder).or_else(from_xdg);
    folder.ok_or_else(|| Fault::refusal("there is no folder for the journal").fixed_by("set stateDir"))
}

/// The journal's files, oldest first, whether or not each exists.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    (1..=OLD_FILES).rev().map(|age| folder.join(format!("{FILE_NAME}.{age}"))).chain([folder.join(FILE_NAME)]).collect()
}

/// Checks that a journal could be written in `folder`. Leaves no file or folder behind, because a folder that root made
/// would lock the service out.
pub fn probe(folder: &Path) -> Result<(), Fault> {
    let attempt = || {
        match File::options().append(true).open(folder.join(FILE_NAME)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        let path = nearest.join(format!(".ebs-janitor-probe-{:08x}", fastrand::u32(..)));
        let written = File::create_new(&path)?.write_all(&[b'\n'; 4096]);
        fs::remove_file(&path).and(written)
    };
    attempt().map_err(|error| unwritable(folder, &error))
}

fn unwritable(folder: &Path, error: &io::Error) -> Fault {
    let problem = format!("the journal cannot be written in {} ({error})", folder.display());
    Fault::refusal(problem).fixed_by("fix that folder or set stateDir")
}

impl FileJournal {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, rotate_at: ROTATE_AT }
    }

    /// Opens the file as a write would, so that a run fails before it has taken the Lease.
    pub fn create(&self) -> Result<(), Fault> {
        self.open().map(drop).map_err(|error| unwritable(&self.folder, &error))
    }

    /// Opens and locks the current file. This is done for each entry, because commands share the file with the service.
    fn open(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let path = self.folder.join(FILE_NAME);
        let mut options = File::options();
        let file = match options.read(true).append(true).clone().create_new(true).open(&path) {
            // Give a new file to the folder's owner, or a file that root made would lock the service out. Only root can
            // change the owner, so a failure is ignored.
            Ok(file) => fs::metadata(&self.folder).map(|folder| {
                _ = fchown(&file, Some(folder.uid()), Some(folder.gid()));
                file
            }),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => options.create(true).open(&path),
            Err(error) => Err(error),
        }?;
        file.lock()?;
        Ok(file)
    }

    fn append(&self, line: &str, must_be_durable: bool) -> io::Result<()> {
        let mut file = self.open()?;
        let length = file.metadata()?.len();
        // A crash may have left half a line. The new entry must then begin on a line of its own.
        let mut last = [b'\n'];
        if length > 0 {
            file.read_exact_at(&mut last, length - 1)?;
        }
        file.write_all(format!("{}{line}\n", if last == [b'\n'] { "" } else { "\n" }).as_bytes())?;
        if must_be_durable {
            file.sync_data()?;
        }
        // A new file survives a crash only if its folder is synced too.
        if length == 0 {
            File::open(&self.folder)?.sync_all()?;
        }
        // The size is read by path, because another process may have rotated the open file while this one waited for
        // the lock.
        if fs::metadata(self.folder.join(FILE_NAME)).is_ok_and(|current| current.len() >= self.rotate_at) {
            // The files are listed oldest first. Each takes the next older name, so the oldest file is overwritten.
            for pair in files(&self.folder).windows(2).filter(|pair| pair[1].exists()) {
                fs::rename(&pair[1], &pair[0])?;
            }
        }
        Ok(())
    }
}

impl Journal for FileJournal {
    fn check(&self) -> io::Result<()> {
        probe(&self.folder).map_err(io::Error::other)
    }

    fn record(&self, entry: &JournalEntry) -> io::Result<()> {
        let line = serde_json::to_string(entry)?;
        let with_folder =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", self.folder.display()));
        self.append(&line, entry.phase == WritePhase::Intent).map_err(with_folder)?;
        // The entry also goes to the log, because collected logs survive the loss of the host.
        tracing::info!(target: LOG_TARGET, entry = %line, "journal");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(folder: &Path) -> Vec<String> {
        let texts = files(folder).into_iter().filter_map(|path| fs::read_to_string(path).ok());
        texts.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect()
    }

    #[test]
    fn rotation_keeps_the_newest_files_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let journal = FileJournal { folder: folder.path().into(), rotate_at: 6 };
        (10..41).for_each(|number| journal.append(&number.to_string(), true).unwrap());
        // Eight full files of two entries, and the current one.
        assert_eq!(lines(folder.path()), (24..41).map(|number| number.to_string()).collect::<Vec<_>>());
    }

    #[test]
    fn an_entry_after_a_torn_line_starts_a_line_of_its_own() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE_NAME), "whole\ntor").unwrap();
        FileJournal::new(folder.path().into()).append("next", true).unwrap();
        assert_eq!(lines(folder.path()), ["whole", "tor", "next"]);
    }
}
