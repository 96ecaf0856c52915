//! What one process knows of a subject beyond what is stored. Losing it costs time, never safety.

use crate::{model::Timestamp, stored::mark::Mark};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// The latest progress, even if storing it failed.
    pub mark: Option<Mark>,
    /// When `mark` was stored. Reads may lag behind that for a while.
    pub stored_at: Option<Timestamp>,
    /// The id of a mark whose orphanhood was seen to end, which stays void if it resumes.
    pub voided: Option<String>,
    /// The call that the mark announces is known not to have reached EC2.
    pub unsent: bool,
    /// Until then, a snapshot that was asked for may exist although no read shows it.
    pub snapshot_expected_until: Option<Timestamp>,
    /// A delete may have reached EC2.
    pub delete_sent: bool,
    /// EC2 accepted it.
    pub delete_accepted: bool,
    /// A step was taken, and its end has not been seen.
    pub unconcluded: bool,
    /// Since when it has been waiting for a change of state that has no timeout of its own.
    pub stalled_since: Option<Timestamp>,
    /// Failed calls in a row.
    pub attempts: u32,
    pub retry_at: Option<Timestamp>,
    /// Set by a failure that no mark records.
    pub rest_until: Option<Timestamp>,
}
