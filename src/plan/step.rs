//! What can come next for a volume or a chore.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use strum::IntoStaticStr;

use crate::{
    model::{Class, InstanceId, Key, Meta, ObjectRef, SnapshotId, Timestamp, VolumeId, tags},
    ports::Ec2Action,
    stored::{
        snapshot::NewTags,
        state::{State, Terminated},
    },
};

/// What a task is about. Each subject has at most one step in flight.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Volume(VolumeId),
    Pod(Key),
    Snapshot(SnapshotId),
    /// The tag `ebs-janitor/retained` of this volume.
    RetainedTag(VolumeId),
    SharedState,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Volume(id) => id.fmt(f),
            Subject::Pod(key) => write!(f, "pod {key}"),
            Subject::Snapshot(id) => id.fmt(f),
            Subject::RetainedTag(id) => write!(f, "the tag {} of {id}", tags::RETAINED),
            Subject::SharedState => f.write_str("the shared state"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Do(Step),
    /// Too little is known of the volume to judge it. Even a dry run reads it.
    Identify,
    /// EC2 is at work; poll it.
    Await(Awaited),
    /// Nothing is to be read or written for now.
    Wait(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaited {
    Snapshot { percent: u8 },
    Detach,
    Available,
    Deletion,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Grace(Timestamp),
    BackOff(Timestamp),
    /// None if the budget is zero, and so never frees up.
    Budget(Option<Timestamp>),
    Pause(Option<Timestamp>),
    /// A call failed, and will be repeated shortly.
    Retry(Timestamp),
}

impl Wait {
    pub fn until(self) -> Option<Timestamp> {
        match self {
            Wait::Grace(until) | Wait::BackOff(until) | Wait::Retry(until) => Some(until),
            Wait::Budget(until) | Wait::Pause(until) => until,
        }
    }
}

/// Where a mark is stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Pv(ObjectRef),
    Tag(VolumeId),
}

#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    Mark {
        class: Class,
        binding: String,
        attached: Option<Timestamp>,
        hosts: Vec<InstanceId>,
    },
    Unmark(Vec<Place>),
    Snapshot {
        volume: VolumeId,
        description: String,
        tags: NewTags,
    },
    Detach {
        volume: VolumeId,
        instance: InstanceId,
    },
    /// EC2 shows a detach whose reply was lost; its timeout starts now.
    NoteDetach {
        instance: InstanceId,
    },
    Force {
        volume: VolumeId,
        instance: InstanceId,
        nodes: Vec<ObjectRef>,
    },
    Delete(VolumeId),
    ClearRecords {
        attachments: Vec<Meta>,
        pvs: Vec<Meta>,
    },
    GiveUp(String),
    /// Pins it, since its volume may go too late for the retention that is left.
    ExtendSnapshot(SnapshotId),
    /// The work on its volume is over, so its retention starts.
    UnpinSnapshot(SnapshotId),
    ExpireSnapshot(SnapshotId),
    DeletePod {
        pod: ObjectRef,
        node: ObjectRef,
    },
    RememberRetained(VolumeId),
    ForgetRetained(VolumeId),
    UpdateState(StateChange),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StateChange {
    pub terminated: Vec<(InstanceId, Terminated)>,
    pub forgotten: BTreeSet<InstanceId>,
    pub unexpedited: BTreeSet<VolumeId>,
    pub retained: BTreeSet<VolumeId>,
    pub unretained: BTreeSet<VolumeId>,
}

impl StateChange {
    pub fn apply(&self, state: &mut State) {
        state.terminated.extend(self.terminated.clone());
        state.terminated.retain(|id, _| !self.forgotten.contains(id));
        state.expedited.retain(|id, _| !self.unexpedited.contains(id));
        state.retained.extend(self.retained.clone());
        state.retained.retain(|id| !self.unretained.contains(id));
    }
}

/// How good a read a step needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// It only records something that was seen, so a watch's word will do.
    Seen,
    /// A read begun after the previous step ended, a full listing included.
    Read,
    /// Such a read, of everything that the verdict needs, at most ten seconds old.
    Fresh,
}

impl Step {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Such a step can only keep data, so a pause does not stop it.
    pub fn protects(&self) -> bool {
        match self {
            Step::UpdateState(change) => change.unretained.is_empty(),
            other => matches!(other, Step::Unmark(_) | Step::ExtendSnapshot(_) | Step::RememberRetained(_)),
        }
    }

    /// Whether one call can take this step for many volumes.
    pub fn is_batched(&self) -> bool {
        matches!(self, Step::RememberRetained(_) | Step::ForgetRetained(_))
    }

    pub fn proof(&self) -> Proof {
        match self {
            Step::RememberRetained(_) => Proof::Seen,
            Step::UpdateState(change) if change.unretained.is_empty() => Proof::Seen,
            Step::Mark { .. } | Step::Unmark(_) => Proof::Read,
            _ => Proof::Fresh,
        }
    }

    /// The call for which it must get a permit while its evidence lasts.
    pub fn call(&self) -> Option<Ec2Action> {
        match self {
            Step::Snapshot { .. } => Some(Ec2Action::CreateSnapshot),
            Step::Detach { .. } | Step::Force { .. } => Some(Ec2Action::DetachVolume),
            Step::Delete(_) => Some(Ec2Action::DeleteVolume),
            Step::ExtendSnapshot(_) | Step::UnpinSnapshot(_) => Some(Ec2Action::CreateTags),
            Step::ExpireSnapshot(_) => Some(Ec2Action::DeleteSnapshot),
            _ => None,
        }
    }

    /// Lower goes first. Detaches lead because they are what ends a flood of failing deletes.
    pub fn priority(&self) -> u8 {
        match self {
            Step::Snapshot { .. } => 1,
            Step::Delete(_) => 2,
            Step::Mark { .. } | Step::Unmark(_) => 3,
            Step::UnpinSnapshot(_) | Step::ExpireSnapshot(_) | Step::ForgetRetained(_) => 4,
            _ => 0,
        }
    }
}
