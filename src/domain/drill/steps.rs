//! The steps of a drill, and how each one ended.

use serde::Serialize;
use strum::{Display, EnumIter};

use crate::domain::plan::SNAPSHOT_SETTLES;

/// In the order in which they run. The names are in the JSON report, so a released one never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum StepName {
    TidyEarlier,
    Provision,
    Attach,
    ReadDelay,
    DeleteRefused,
    ProvisionerFails,
    Sweep,
    TakeoverStopsProvisioner,
    SecondSnapshot,
    SnapshotTags,
    LookupUnknownId,
    Restore,
    SameClientToken,
    FilterUnknownId,
    DetachRefused,
    ClaimBinds,
    TidyUp,
}

impl StepName {
    /// What the janitor assumes, and so what the step must observe.
    pub fn expected(self) -> String {
        let text = match self {
            Self::TidyEarlier => "Nothing is left of an earlier drill, or it can be removed.",
            Self::Provision => {
                "The provisioner makes a volume, and a bound PV that names it and has the policy Delete."
            }
            Self::Attach => "EC2 attaches the volume to the node.",
            Self::ReadDelay => {
                return format!("A read shows a write within {} seconds.", SNAPSHOT_SETTLES.as_secs());
            }
            Self::DeleteRefused => "EC2 refuses to delete the attached volume, with the code VolumeInUse.",
            Self::ProvisionerFails => {
                "Once the claim is deleted, the provisioner tries to delete the volume and fails."
            }
            Self::Sweep => "A sweep detaches the volume with no force, and the volume and its PV are then deleted.",
            Self::TakeoverStopsProvisioner => {
                "After the takeover, the provisioner leaves the free volume alone until its last snapshot is complete."
            }
            Self::SecondSnapshot => {
                "The attached volume gets a first snapshot, the free volume a second, and both complete."
            }
            Self::SnapshotTags => "The tags of the last snapshot are enough to make the volume and its PV again.",
            Self::LookupUnknownId => "EC2 answers a lookup of the deleted volume with NotFound.",
            Self::Restore => {
                "A restore makes a volume with the same settings and tags, and a PV with the policy Retain."
            }
            Self::SameClientToken => "A repeated CreateVolume with the same client token makes no second volume.",
            Self::FilterUnknownId => "A filter by volume id leaves out an unknown id, and still lists a known one.",
            Self::DetachRefused => "EC2 refuses to detach a free volume, with a code that the janitor knows.",
            Self::ClaimBinds => "A claim binds to the restored PV.",
            Self::TidyUp => "All that the drill made is removed.",
        };
        text.to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StepRecord {
    pub name: StepName,
    pub status: Status,
    pub seconds: f64,
    pub expected: String,
    pub observed: String,
}

impl StepRecord {
    pub fn skipped(name: StepName, why: &str) -> Self {
        Self { name, status: Status::Skipped, seconds: 0.0, expected: name.expected(), observed: why.to_owned() }
    }
}
