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
    /// Its claim has been idle for so long that the policy `idle` takes the claim and the volume.
    ExpiredClaim,
    /// A person has ordered its claim to go, and the volume with it. No sweep finds this class.
    DiscardedClaim,
}

impl Class {
    /// The classes of the volumes that Kubernetes has lost track of.
    pub const ORPHANS: [Class; 4] = [Class::Released, Class::Vanished, Class::Untracked, Class::StaleAttachment];

    /// Whether starting on one is charged to `limits.deletesPerHour`.
    pub fn is_budgeted(self) -> bool {
        matches!(self, Class::Released | Class::Untracked | Class::ExpiredClaim)
    }

    /// Whether only a person's order leads to it.
    pub fn is_by_order(self) -> bool {
        matches!(self, Class::Discarded | Class::DiscardedClaim)
    }

    /// Whether its removal deletes a claim first.
    pub fn takes_claim(self) -> bool {
        matches!(self, Class::ExpiredClaim | Class::DiscardedClaim)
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
