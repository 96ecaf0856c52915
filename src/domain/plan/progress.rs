//! How far the removal of a marked volume has got, as people are told.

use serde::Serialize;
use strum::{Display, EnumIter};

use crate::domain::stored::mark::{Mark, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Progress {
    Grace,
    /// It is due, and has not been started: for the budget, a pause or its turn.
    Waiting,
    /// The first one if the volume is attached, and else the last.
    Snapshot,
    Detach,
    Force,
    Delete,
    Failed,
}

impl Progress {
    /// As far as the mark alone tells.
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
