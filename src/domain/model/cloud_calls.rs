//! What can be asked of EC2.

use serde::Serialize;
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use super::{InstanceId, Shape, SnapshotId, Tags, Timestamp, VolumeId};

/// EC2 takes 200 filter values in a call, and a query may spend one on a tag.
pub const IDS_PER_CALL: usize = 199;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString, IntoStaticStr)]
pub enum Ec2Action {
    DescribeVolumes,
    DescribeInstances,
    DescribeSnapshots,
    DetachVolume,
    CreateSnapshot,
    DeleteVolume,
    CreateTags,
    DeleteTags,
    DeleteSnapshot,
    CreateVolume,
    DescribeRegions,
    DescribeVpcs,
    /// Of EKS.
    ListClusters,
    /// Of STS.
    GetCallerIdentity,
}

impl Ec2Action {
    pub fn is_read(self) -> bool {
        !(Self::DetachVolume..=Self::CreateVolume).contains(&self)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
    /// EC2's `Date` header.
    pub date: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub enum VolumeQuery<'a> {
    All,
    /// By filter, which omits ids that EC2 does not know.
    Among(&'a [VolumeId]),
    /// By id, which fails with NotFound. Only that proves a volume gone.
    Lookup(&'a VolumeId),
    RestoredFrom(&'a SnapshotId),
}

#[derive(Clone, Copy, Debug)]
pub enum InstanceQuery<'a> {
    All,
    /// By filter, which omits ids that EC2 does not know, and can fail while any zone is disrupted.
    Among(&'a [InstanceId]),
    /// By id, which works while other zones are disrupted, and fails with NotFound if one id is unknown.
    Lookup(&'a [InstanceId]),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "call", rename_all_fields = "camelCase")]
pub enum CloudChange {
    CreateSnapshot {
        volume: VolumeId,
        description: String,
        tags: Tags,
    },
    DetachVolume {
        volume: VolumeId,
        instance: InstanceId,
        force: bool,
    },
    DeleteVolume {
        volume: VolumeId,
    },
    /// One tag, on volumes or snapshots.
    CreateTags {
        resources: Vec<String>,
        key: String,
        value: String,
    },
    DeleteTags {
        resources: Vec<String>,
        key: String,
    },
    DeleteSnapshot {
        snapshot: SnapshotId,
    },
    CreateVolume {
        snapshot: SnapshotId,
        shape: Shape,
        tags: Tags,
        client_token: String,
    },
}

impl CloudChange {
    pub fn action(&self) -> Ec2Action {
        match self {
            Self::CreateSnapshot { .. } => Ec2Action::CreateSnapshot,
            Self::DetachVolume { .. } => Ec2Action::DetachVolume,
            Self::DeleteVolume { .. } => Ec2Action::DeleteVolume,
            Self::CreateTags { .. } => Ec2Action::CreateTags,
            Self::DeleteTags { .. } => Ec2Action::DeleteTags,
            Self::DeleteSnapshot { .. } => Ec2Action::DeleteSnapshot,
            Self::CreateVolume { .. } => Ec2Action::CreateVolume,
        }
    }
}
