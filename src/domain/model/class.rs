//! The classes of volume that the janitor can act on, and the actions that it can take.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// Kubernetes decided to delete the volume, and has not.
    Released,
    /// The volume of a released PV is gone, but the PV and its VolumeAttachments are left.
    Vanished,
    /// This cluster provisioned the volume, and no PV names it.
    Untracked,
    /// The volume is wanted, but not by the node that it is attached to.
    StaleAttachment,
    /// A person has ordered the volume's deletion with `discard`. No sweep finds this class.
    Discarded,
    /// The volume's claim has been idle for so long that the `idle` policy deletes the claim and the volume.
    ExpiredClaim,
    /// A person has ordered the deletion of the volume's claim, and of the volume with it. No sweep finds this class.
    DiscardedClaim,
}

impl Class {
    /// The classes of the volumes that Kubernetes has lost track of.
    pub const ORPHANS: [Class; 4] = [Class::Released, Class::Vanished, Class::Untracked, Class::StaleAttachment];

    /// Whether starting to remove a volume of this class counts against `limits.deletesPerHour`.
    pub fn is_budgeted(self) -> bool {
        matches!(self, Class::Released | Class::Untracked | Class::ExpiredClaim)
    }

    /// Whether a volume gets this class only by a person's `discard`.
    pub fn is_by_order(self) -> bool {
        matches!(self, Class::Discarded | Class::DiscardedClaim)
    }

    /// Whether the janitor deletes the claim before it deletes a volume of this class.
    pub fn takes_claim(self) -> bool {
        matches!(self, Class::ExpiredClaim | Class::DiscardedClaim)
    }
}

/// What the janitor may do to a volume. The variants are ordered from the mildest to the most destructive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    None,
    Detach,
    Delete,
}
