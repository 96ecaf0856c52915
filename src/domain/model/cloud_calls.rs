//! The calls that the janitor can make to AWS.

use std::time::Duration;

use serde::Serialize;
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use super::{InstanceId, Shape, SnapshotId, Symbol, Tags, Timestamp, VolumeId};

/// How many ids fit in one call. EC2 accepts 200 filter values, and a query may need one of them for a tag.
pub const IDS_PER_CALL: usize = 199;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString, IntoStaticStr)]
pub enum AwsAction {
    DescribeVolumes,
    DescribeInstances,
    DescribeSnapshots,
    DetachVolume,
    CreateSnapshot,
    DeleteVolume,
    CreateTags,
    DeleteTags,
    DeleteSnapshot,
    AttachVolume,
    CreateVolume,
    DescribeRegions,
    DescribeVpcs,
    ListClusters,
    GetCallerIdentity,
    GetMetricData,
    GetProducts,
}

impl AwsAction {
    pub fn is_read(self) -> bool {
        !(Self::DetachVolume..=Self::CreateVolume).contains(&self)
    }

    /// The service prefix of the action's name in an IAM policy.
    pub fn service(self) -> &'static str {
        match self {
            Self::ListClusters => "eks",
            Self::GetCallerIdentity => "sts",
            Self::GetMetricData => "cloudwatch",
            Self::GetProducts => "pricing",
            _ => "ec2",
        }
    }
}

/// CloudWatch takes this many metrics in one call.
pub const METRICS_PER_CALL: usize = 500;

/// Asks CloudWatch for the `VolumeWriteOps` of some volumes. Each volume is billed as one metric.
#[derive(Clone, Copy, Debug)]
pub struct MetricQuery<'a> {
    pub volumes: &'a [VolumeId],
    pub start: Timestamp,
    pub end: Timestamp,
    pub period: Duration,
}

/// One page of one volume's metric. EBS sends points only while a volume is attached.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub volume: VolumeId,
    /// The start of each period, with the number of writes in it. The newest comes first.
    pub points: Vec<(Timestamp, f64)>,
    /// CloudWatch says that it has sent all the points that it has.
    pub is_complete: bool,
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
    /// Asks by filter. The answer leaves out the ids that EC2 does not know.
    Among(&'a [VolumeId]),
    /// Asks by id, which fails with NotFound for an unknown volume. Only that error proves that a volume is gone.
    Lookup(&'a VolumeId),
    RestoredFrom(&'a SnapshotId),
}

#[derive(Clone, Copy, Debug)]
pub enum InstanceQuery<'a> {
    All,
    /// Asks by filter. The answer leaves out the ids that EC2 does not know. The call can fail while any zone is
    /// disrupted.
    Among(&'a [InstanceId]),
    /// Asks by id. The call works while other zones are disrupted, but fails with NotFound if one id is unknown.
    Lookup(&'a [InstanceId]),
}

/// A call that changes something in EC2.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "call", rename_all_fields = "camelCase")]
pub enum CloudChange {
    CreateSnapshot {
        volume: VolumeId,
        description: String,
        tags: Tags,
    },
    /// Only a drill attaches a volume.
    AttachVolume {
        volume: VolumeId,
        instance: InstanceId,
        device: Symbol,
    },
    DetachVolume {
        volume: VolumeId,
        instance: InstanceId,
        force: bool,
    },
    DeleteVolume {
        volume: VolumeId,
    },
    /// Sets one tag on volumes or snapshots.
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
    pub fn action(&self) -> AwsAction {
        match self {
            Self::CreateSnapshot { .. } => AwsAction::CreateSnapshot,
            Self::AttachVolume { .. } => AwsAction::AttachVolume,
            Self::DetachVolume { .. } => AwsAction::DetachVolume,
            Self::DeleteVolume { .. } => AwsAction::DeleteVolume,
            Self::CreateTags { .. } => AwsAction::CreateTags,
            Self::DeleteTags { .. } => AwsAction::DeleteTags,
            Self::DeleteSnapshot { .. } => AwsAction::DeleteSnapshot,
            Self::CreateVolume { .. } => AwsAction::CreateVolume,
        }
    }
}
