//! Everything that outlives the process. Each format carries a version, and `tests/golden`
//! holds samples of each that every later release must still read.

pub mod history;
pub mod journal;
pub mod mark;
pub mod plan;
pub mod savings;
pub mod settings;
pub mod snapshot;
pub mod stale_record;
pub mod state;
pub mod takeover;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use sha2::{Digest, Sha256};

/// The part of a document that says how to read the rest.
#[derive(Default, Deserialize)]
struct Header {
    v: u32,
}

impl Header {
    fn require(&self, version: u32) -> Result<(), String> {
        if self.v == version {
            Ok(())
        } else {
            Err(format!("has format {}, and this release reads {version}; upgrade ebs-janitor", self.v))
        }
    }
}

/// Sixteen hex digits that stand for a list of strings.
pub fn fingerprint(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref());
        hash.update([0]);
    }
    hash.finalize().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}
