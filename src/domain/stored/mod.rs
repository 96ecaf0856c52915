//! Everything that outlives the process. Each format carries a version, and `tests/golden`
//! holds samples of each that every later release must still read.

pub mod journal;
pub mod mark;
pub mod plan;
pub mod savings;
pub mod snapshot;
pub mod stale_record;
pub mod state;
pub mod takeover;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};

/// Sixteen hex digits that stand for a list of strings.
pub fn fingerprint(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref());
        hash.update([0]);
    }
    hash.finalize().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}
