//! Reads what kubectl and the AWS CLI printed. This module is given no port, so it can neither write nor connect.

mod aws;
mod document;
mod file;
mod must_gather;

use std::path::{Path, PathBuf};

use crate::domain::inventory::{Clues, Saved};

/// Reads all the saved listings. An error names the file that caused it.
pub fn read(paths: &[PathBuf]) -> Result<Saved, String> {
    read_into(paths, None)
}

/// As [`read`], with the Events, CSINodes and StorageClasses that only a diagnosis needs.
pub fn read_with_clues(paths: &[PathBuf]) -> Result<Saved, String> {
    read_into(paths, Some(Clues::default()))
}

fn read_into(paths: &[PathBuf], clues: Option<Clues>) -> Result<Saved, String> {
    let mut saved = Saved::of(paths.iter().map(|path| path.display().to_string()).collect());
    saved.clues = clues;
    for path in paths {
        let refusal = |path: &Path, why: String| format!("{} is refused: {why}", path.display());
        let gathered =
            must_gather::files(path, saved.clues.is_some()).map_err(|error| refusal(path, error.to_string()))?;
        for file in if gathered.is_empty() { vec![path.clone()] } else { gathered } {
            file::read(&file, &mut saved).map_err(|why| refusal(&file, why))?;
        }
    }
    Ok(saved)
}
