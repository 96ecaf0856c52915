//! The kinds of orphan, and how far each may be taken.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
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
