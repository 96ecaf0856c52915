//! What can come next for a subject.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use strum::IntoStaticStr;

use crate::domain::{
    model::{
        AwsAction, Class, InstanceId, Key, Meta, NewDeleter, ObjectRef, SnapshotId, Symbol, Timestamp, VolumeId, tags,
    },
    stored::{
        history::RemovalEvent,
        savings::Settlement,
        settings::{Published, Publisher},
        snapshot::NewTags,
        state::{State, Terminated},
    },
};

/// What a task is about. Each subject has at most one step in flight.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Volume(VolumeId),
    Pod(Key),
    VolumeAttachment(Symbol),
    /// A snapshot, and the volume that it was taken of.
    Snapshot(SnapshotId, VolumeId),
    /// The tag `ebs-janitor/retained` of this volume.
    RetainedTag(VolumeId),
    SharedState,
}

impl Subject {
    pub fn volume(&self) -> Option<&VolumeId> {
        if let Subject::Volume(id) = self { Some(id) } else { None }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Volume(id) => id.fmt(f),
            Subject::Pod(key) => write!(f, "pod {key}"),
            Subject::VolumeAttachment(name) => write!(f, "volumeattachment/{name}"),
            Subject::Snapshot(id, _) => id.fmt(f),
            Subject::RetainedTag(id) => write!(f, "the tag {} of {id}", tags::RETAINED),
            Subject::SharedState => f.write_str("the shared state"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Do(Step),
    /// Too little is known about the volume to judge it, so it must be read. Even a dry run does this.
    Identify,
    /// EC2 is at work; poll it.
    Await(Awaited),
    /// Nothing is to be read or written for now.
    Wait(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaited {
    Snapshot {
        percent: u8,
    },
    /// A snapshot was asked for, and no read shows it.
    SnapshotListed,
    Detach,
    Available,
    Deletion,
    /// The volume's claim has been deleted, and Kubernetes has not yet released the PV.
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Grace(Timestamp),
    BackOff(Timestamp),
    /// Until the hourly budget has room again. The time is None if the budget is zero, and so never has room.
    Budget(Option<Timestamp>),
    Pause(Option<Timestamp>),
    /// A call failed, and will be repeated shortly.
    Retry(Timestamp),
    /// EC2 would refuse another snapshot of the volume so soon.
    BetweenSnapshots(Timestamp),
}

impl Wait {
    pub fn until(self) -> Option<Timestamp> {
        match self {
            Wait::Grace(until) | Wait::BackOff(until) | Wait::Retry(until) | Wait::BetweenSnapshots(until) => {
                Some(until)
            }
            Wait::Budget(until) | Wait::Pause(until) => until,
        }
    }

    /// Whether this wait is part of work that is under way. A `--once` sweep waits for it to end, and does not exit.
    pub fn is_brief(self) -> bool {
        matches!(self, Wait::Retry(_) | Wait::BetweenSnapshots(_))
    }
}

/// Where a mark is stored.
#[derive(Clone, Debug, PartialEq)]
pub enum MarkLocation {
    Pv(ObjectRef),
    Tag(VolumeId),
    DiscardTag(VolumeId),
    /// The annotations that warn a claim's owner. They come and go with the mark on its PV.
    Warning(ObjectRef),
}

impl MarkLocation {
    pub fn is_tag(&self) -> bool {
        matches!(self, MarkLocation::Tag(_) | MarkLocation::DiscardTag(_))
    }
}

/// A write that the planner wants made. The variant decides what the gate requires before it allows the write.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Destructive(Destructive),
    Bookkeeping(Bookkeeping),
    Protective(Protective),
}

/// A step that can lose data, or that leads to a step that can. It needs fresh evidence, and a pause stops it.
#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Destructive {
    Snapshot {
        volume: VolumeId,
        description: String,
        tags: NewTags,
        /// The volume is free, so the snapshot holds its last write.
        is_last: bool,
    },
    Detach {
        volume: VolumeId,
        instance: InstanceId,
    },
    Force {
        volume: VolumeId,
        instance: InstanceId,
        nodes: Vec<ObjectRef>,
    },
    /// Deletes the finished pods that would keep the claim Terminating, and then the claim.
    DeleteClaim {
        pods: Vec<ObjectRef>,
        claim: ObjectRef,
    },
    Delete(VolumeId),
    /// Hands back PVs that are released, so that Kubernetes deletes their volume.
    LeaveToKubernetes(Vec<NewDeleter>),
    /// Removes VolumeAttachments and PVs that describe an attachment or a volume that no longer exists.
    ClearRecords {
        attachments: Vec<Meta>,
        pvs: Vec<Meta>,
    },
    /// The work on the snapshot's volume is over, so the snapshot's retention starts.
    UnpinSnapshot(SnapshotId),
    ExpireSnapshot(SnapshotId),
    DeletePod {
        pod: ObjectRef,
        node: ObjectRef,
    },
    DeleteRecord {
        record: ObjectRef,
        node: Option<ObjectRef>,
    },
    ForgetRetained(VolumeId),
    #[strum(serialize = "forget-retained")]
    ForgetRetainedInState(BTreeSet<VolumeId>),
}

/// A step that records how far the work on a volume has got. A read of any age will do, and a pause stops the step.
#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Bookkeeping {
    Mark {
        class: Class,
        binding: String,
        attached: Option<Timestamp>,
        hosts: Vec<InstanceId>,
    },
    /// Annotates an idle claim and posts an Event on it. The claim's PV gets the mark only if both writes succeed.
    WarnOwner {
        claim: ObjectRef,
        binding: String,
        expires: Timestamp,
    },
    RemindOwner {
        claim: ObjectRef,
        expires: Timestamp,
    },
    /// Posts an Event on a claim whose `expire-after` cannot be read.
    ReportBadExpiry {
        claim: ObjectRef,
        why: String,
    },
    /// Makes the janitor the deleter of the volume's PVs, which ends the provisioner's retries.
    TakeOver(Vec<NewDeleter>),
    /// EC2 shows a detach whose reply was lost; its timeout starts now.
    NoteDetach {
        instance: InstanceId,
    },
    /// Records a failure with this reason, which starts a back-off.
    GiveUp(String),
    MarkRecord(ObjectRef),
}

/// A step that can only protect data, so a pause does not stop it.
#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Protective {
    Unmark(Vec<MarkLocation>),
    UnmarkRecord(ObjectRef),
    /// Hands back PVs that are no longer released for deletion.
    HandBack(Vec<NewDeleter>),
    /// Takes over released PVs that have `ebs-janitor/keep`, because their provisioner would ignore it.
    TakeOverKept(Vec<NewDeleter>),
    /// Keeps the snapshot from expiring, because its volume may be deleted when too little of the retention is left.
    #[strum(serialize = "extend-snapshot")]
    PinSnapshot(SnapshotId),
    RememberRetained(VolumeId),
    UpdateState(Box<StateChange>),
    /// A write that the watch of PVs must deliver, to prove that it is current.
    ProbeWatch {
        pv: ObjectRef,
        nonce: String,
    },
}

/// One update of the shared state. Applying it twice has the same effect as applying it once.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StateChange {
    pub terminated: Vec<(InstanceId, Terminated)>,
    pub forgotten: BTreeSet<InstanceId>,
    pub unexpedited: BTreeSet<VolumeId>,
    pub retained: BTreeSet<VolumeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<Settlement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removal_events: Vec<(VolumeId, RemovalEvent)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<(Publisher, Published)>,
}

impl StateChange {
    pub fn apply(&self, state: &mut State) {
        state.terminated.extend(self.terminated.clone());
        state.terminated.retain(|id, _| !self.forgotten.contains(id));
        state.expedited.retain(|id, _| !self.unexpedited.contains(id));
        state.retained.extend(self.retained.clone());
        if let Some(settlement) = &self.settled {
            state.savings.settle(settlement);
        }
        for (volume, development) in self.removal_events.iter() {
            state.history.note(volume, development);
        }
        state.settings.entries.extend(self.published.clone());
    }
}

impl Step {
    pub fn name(&self) -> &'static str {
        match self {
            Step::Destructive(step) => step.into(),
            Step::Bookkeeping(step) => step.into(),
            Step::Protective(step) => step.into(),
        }
    }

    /// Whether this step does again what `earlier` did. Each new warning has a later date, which makes no difference.
    pub fn repeats(&self, earlier: &Step) -> bool {
        use Bookkeeping::WarnOwner;
        match (self, earlier) {
            (Step::Bookkeeping(WarnOwner { claim, .. }), Step::Bookkeeping(WarnOwner { claim: warned, .. })) => {
                claim == warned
            }
            _ => self == earlier,
        }
    }

    pub fn protects(&self) -> bool {
        matches!(self, Step::Protective(_))
    }

    /// Whether the step only records something that was seen, and so need not wait for a fresh read.
    pub fn is_taken_on_sight(&self) -> bool {
        matches!(self, Step::Protective(Protective::RememberRetained(_) | Protective::UpdateState(_)))
    }

    /// Whether taking this step means that the removal of a volume has begun.
    pub fn is_removal(&self) -> bool {
        use Bookkeeping::*;
        use Protective::*;
        !matches!(
            self,
            Step::Bookkeeping(
                Mark { .. } | WarnOwner { .. } | RemindOwner { .. } | ReportBadExpiry { .. } | TakeOver(_)
            ) | Step::Protective(Unmark(_) | HandBack(_) | TakeOverKept(_))
                | Step::Destructive(Destructive::LeaveToKubernetes(_))
        )
    }

    /// Whether this step tells people that a volume is going to be removed.
    pub fn is_announcement(&self) -> bool {
        matches!(self, Step::Bookkeeping(Bookkeeping::Mark { .. })) || self.warns_owner()
    }

    /// Whether this step is the warning or the reminder that an idle claim's owner gets.
    pub fn warns_owner(&self) -> bool {
        use Bookkeeping::*;
        matches!(self, Step::Bookkeeping(WarnOwner { .. } | RemindOwner { .. }))
    }

    /// Whether one call can take this step for many volumes.
    pub fn is_batched(&self) -> bool {
        matches!(
            self,
            Step::Protective(Protective::RememberRetained(_)) | Step::Destructive(Destructive::ForgetRetained(_))
        )
    }

    /// The EC2 call for which the step must get a permit from the pacer before its evidence gets too old.
    pub fn call(&self) -> Option<AwsAction> {
        use Destructive::*;
        Some(match self {
            Step::Destructive(Snapshot { .. }) => AwsAction::CreateSnapshot,
            Step::Destructive(Detach { .. } | Force { .. }) => AwsAction::DetachVolume,
            Step::Destructive(Delete(_)) => AwsAction::DeleteVolume,
            Step::Destructive(UnpinSnapshot(_)) | Step::Protective(Protective::PinSnapshot(_)) => AwsAction::CreateTags,
            Step::Destructive(ExpireSnapshot(_)) => AwsAction::DeleteSnapshot,
            _ => return None,
        })
    }

    /// Steps with a lower number go first. Detaches come first, because they end a flood of failing deletes. First
    /// snapshots come next, because the detaches wait for them.
    pub fn priority(&self) -> u8 {
        use Destructive::*;
        match self {
            Step::Destructive(Snapshot { is_last: false, .. }) => 1,
            Step::Destructive(Snapshot { is_last: true, .. }) => 2,
            Step::Destructive(Delete(_)) => 3,
            Step::Protective(Protective::Unmark(_)) => 4,
            _ if self.is_announcement() => 4,
            Step::Destructive(UnpinSnapshot(_) | ExpireSnapshot(_) | ForgetRetained(_)) => 5,
            _ => 0,
        }
    }
}
