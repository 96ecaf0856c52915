//! Reads what kubectl and the AWS CLI printed. No port is in reach, so it can neither write nor connect.

mod aws;
mod document;
mod file;

use std::path::PathBuf;

use crate::domain::inventory::Saved;

/// The error names the file at fault.
pub fn read(paths: &[PathBuf]) -> Result<Saved, String> {
    let mut saved = Saved::of(paths.iter().map(|path| path.display().to_string()).collect());
    for path in paths {
        file::read(path, &mut saved).map_err(|why| format!("{} is refused: {why}", path.display()))?;
    }
    Ok(saved)
}
