//! The kinds of orphan, and how far each may be taken.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// Kubernetes decided to delete the volume, and has not.
    Released,
    /// The volume of a released PV is gone, and its records are left.
    Vanished,
    /// This cluster provisioned the volume, and no PV names it.
    Untracked,
    /// The volume is wanted, but not by the node that it is attached to.
    StaleAttachment,
    /// A person has ordered it to go. No sweep finds this class.
    Discarded,
}

impl Class {
    /// Those that a sweep finds.
    pub const ORPHANS: [Class; 4] = [Class::Released, Class::Vanished, Class::Untracked, Class::StaleAttachment];

    /// Whether starting on one is charged to `limits.deletesPerHour`.
    pub fn is_budgeted(self) -> bool {
        matches!(self, Class::Released | Class::Untracked)
    }
}

/// Ordered by how far it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    None,
    Detach,
    Delete,
}
