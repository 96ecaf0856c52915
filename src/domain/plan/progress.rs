//! How far the removal of a marked volume has got, as reports show it.

use serde::Serialize;
use strum::{Display, EnumIter};

use crate::domain::stored::mark::{Mark, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum RemovalStage {
    Grace,
    /// The volume is due, but its removal has not started. It waits for the budget, a pause or its turn.
    Waiting,
    /// The first snapshot is being taken if the volume is attached, and the last snapshot if it is not.
    Snapshot,
    Detach,
    Force,
    Delete,
    Failed,
}

impl RemovalStage {
    /// The stage that the mark alone shows, without a look at the volume or its snapshots.
    pub fn of(mark: &Mark, is_due: bool) -> Self {
        match mark.stage() {
            None if is_due => Self::Waiting,
            None => Self::Grace,
            Some(Stage::Failed) => Self::Failed,
            Some(Stage::SnapshotAsked) => Self::Snapshot,
            Some(Stage::Forced) => Self::Force,
            Some(_) => Self::Detach,
        }
    }
}
