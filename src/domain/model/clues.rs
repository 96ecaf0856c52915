//! The Kubernetes objects that only a diagnosis or a drill reads. No verdict on a volume rests on them.

use std::collections::BTreeMap;

use strum::{Display, EnumIter, EnumString};

use super::{Symbol, Timestamp};

/// A kind of object that only a diagnosis or a drill reads. `Display` gives the resource name that RBAC uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString)]
pub enum ClueKind {
    #[strum(to_string = "events", serialize = "Event")]
    Event,
    #[strum(to_string = "csinodes", serialize = "CSINode")]
    CsiNode,
    #[strum(to_string = "storageclasses", serialize = "StorageClass")]
    StorageClass,
}

impl ClueKind {
    pub fn group(self) -> &'static str {
        if self == Self::Event { "" } else { "storage.k8s.io" }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Clue {
    Warning(Warning),
    CsiNode(CsiNode),
    StorageClass(StorageClass),
}

/// A Warning Event about a claim or a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// The UID of the claim or pod.
    pub about: Symbol,
    pub reason: WarningReason,
    pub message: String,
    pub last_seen: Timestamp,
}

/// Any Event about one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectEvent {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub last_seen: Timestamp,
}

/// The reasons of the Events that concern a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
pub enum WarningReason {
    ProvisioningFailed,
    #[strum(serialize = "FailedBinding", serialize = "VolumeMismatch")]
    FailedBinding,
    FailedAttachVolume,
    #[strum(serialize = "FailedMount", serialize = "FailedMapVolume")]
    FailedMount,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    pub name: Symbol,
    /// The CSI drivers that run on the node. Each has the number of volumes that it can attach there, if it reports
    /// one.
    pub drivers: BTreeMap<Symbol, Option<usize>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    pub name: Symbol,
    pub created: Timestamp,
    pub provisioner: Symbol,
    pub is_default: bool,
    /// The class's `volumeBindingMode` is `WaitForFirstConsumer`.
    pub waits_for_pod: bool,
    /// The class's `reclaimPolicy` is `Retain`.
    pub retains: bool,
    /// The zones in the class's `allowedTopologies`. If the list is empty, every zone is allowed.
    pub zones: Vec<Symbol>,
    pub fs_type: Option<Symbol>,
    pub mount_options: Vec<Symbol>,
}
