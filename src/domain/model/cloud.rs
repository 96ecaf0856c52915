//! Volumes, instances and snapshots, with only the fields that a verdict or a restore needs.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{InstanceId, SnapshotId, Symbol, Tags, Timestamp, VolumeId};

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub id: VolumeId,
    pub state: VolumeState,
    pub shape: Shape,
    pub created: Timestamp,
    /// AWS itself operates the volume, as under EKS Auto Mode.
    pub managed: bool,
    /// The id of the AWS account that owns the volume. Another account can share a volume with this account.
    pub owner: Option<Symbol>,
    pub attachments: Vec<Attachment>,
    pub tags: Tags,
}

impl Volume {
    pub fn attachment_to(&self, instance: &InstanceId) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.instance.as_ref() == Some(instance))
    }

    /// Whether the volume is `available` and has no attachment, so that nothing can be writing to it.
    pub fn is_free(&self) -> bool {
        self.state == VolumeState::Available && self.attachments.is_empty()
    }

    pub fn last_attached(&self) -> Option<Timestamp> {
        self.attachments.iter().map(|attachment| attachment.since).max()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vpc {
    pub id: String,
    pub tags: Tags,
}

/// The settings that are needed to create the same disk again. They are stored in snapshot tags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    pub zone: Symbol,
    #[serde(rename = "type")]
    pub volume_type: Symbol,
    #[serde(rename = "sizeGiB")]
    pub size_gib: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iops: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throughput: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kms_key: Option<Symbol>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multi_attach: bool,
    /// The ARN of the volume's Outpost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outpost: Option<Symbol>,
    /// Boxed, because few volumes have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multi_zone: Option<Box<MultiZone>>,
    /// `enabled` or `disabled`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trim_on_attach: Option<Symbol>,
}

/// EC2's `MultiAvailabilityZoneConfiguration`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MultiZone {
    #[serde(rename = "type")]
    pub configuration_type: Symbol,
    pub standby_zones: Vec<Symbol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum VolumeState {
    Creating,
    Available,
    InUse,
    #[strum(to_string = "deleting", serialize = "deleted")]
    Deleting,
    /// Also any state that this release does not know.
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// The instance, or None where an AWS service runs the host, as ECS, Fargate and SageMaker HyperPod do.
    pub instance: Option<InstanceId>,
    /// The ARN that EC2 gives in place of an instance.
    pub resource: Option<Symbol>,
    pub device: Symbol,
    pub state: AttachmentState,
    pub since: Timestamp,
    pub delete_on_termination: bool,
}

impl Attachment {
    /// What the volume is attached to, for a message.
    pub fn host(&self) -> &str {
        match &self.instance {
            Some(instance) => instance.as_str(),
            None => self.resource.as_deref().unwrap_or("a host that an AWS service runs"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum AttachmentState {
    Attaching,
    Attached,
    Detaching,
    /// A detach was asked for, but the instance has not let go.
    Busy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub state: InstanceState,
    pub root_device: Option<Symbol>,
    /// AWS itself operates the instance. That does not mean that AWS operates its volumes.
    pub managed: bool,
    /// The id of the instance's AWS account. An account lists only its own instances.
    pub owner: Option<Symbol>,
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum InstanceState {
    Pending,
    /// Also any state that this release does not know.
    Running,
    ShuttingDown,
    Stopping,
    Stopped,
    Terminated,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub id: SnapshotId,
    /// The source volume. A copied or imported snapshot has none, because EC2 gives it no real volume id.
    pub volume: Option<VolumeId>,
    pub state: SnapshotState,
    pub started: Timestamp,
    pub percent: u8,
    /// The snapshot is in the archive tier, from which no volume can be made.
    pub archived: bool,
    pub size: SnapshotSize,
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum SnapshotState {
    Pending,
    Completed,
    /// Also any state that this release does not know.
    Error,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SnapshotSize {
    pub volume_gib: Option<i32>,
    /// All the blocks that were ever written to the volume, some of which other snapshots may share.
    pub written_bytes: Option<i64>,
}

impl SnapshotSize {
    /// The most GiB that AWS can bill for the snapshot.
    pub fn most_gib(self) -> Option<f64> {
        self.written_bytes.map(|bytes| bytes as f64 / f64::from(1 << 30)).or(self.volume_gib.map(f64::from))
    }
}
