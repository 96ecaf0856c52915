//! What can come next for a subject.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use strum::IntoStaticStr;

use crate::domain::{
    model::{
        AwsAction, Class, InstanceId, Key, Meta, NewDeleter, ObjectRef, SnapshotId, Symbol, Timestamp, VolumeId, tags,
    },
    stored::{
        history::Development,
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
    /// With the volume that it is of.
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
    /// Too little is known of the volume to judge it. Even a dry run reads it.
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
    /// Its claim has been deleted, and Kubernetes has yet to release its PV.
    Release,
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

    /// Whether it is part of work that is under way, so that a single sweep sits it out.
    pub fn is_brief(self) -> bool {
        matches!(self, Wait::Retry(_) | Wait::BetweenSnapshots(_))
    }
}

/// Where a mark is stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Pv(ObjectRef),
    Tag(VolumeId),
    DiscardTag(VolumeId),
    /// The annotations that warn a claim's owner. They come and go with the mark on its PV.
    Warning(ObjectRef),
}

impl Place {
    pub fn is_tag(&self) -> bool {
        matches!(self, Place::Tag(_) | Place::DiscardTag(_))
    }
}

/// Its kind decides what the gate demands of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Destructive(Destructive),
    Bookkeeping(Bookkeeping),
    Protective(Protective),
}

/// It can lose data, or leads to a step that can. It takes fresh evidence, and a pause stops it.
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
    ClearRecords {
        attachments: Vec<Meta>,
        pvs: Vec<Meta>,
    },
    /// The work on its volume is over, so its retention starts.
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

/// It records how far a volume has got. It takes a read of any age, and a pause stops it.
#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Bookkeeping {
    Mark {
        class: Class,
        binding: String,
        attached: Option<Timestamp>,
        hosts: Vec<InstanceId>,
    },
    /// Annotates an idle claim and posts an Event on it. Only if both succeed, its PV gets the mark.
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
    /// Becomes the deleter of its PVs, which ends the provisioner's retries.
    TakeOver(Vec<NewDeleter>),
    /// EC2 shows a detach whose reply was lost; its timeout starts now.
    NoteDetach {
        instance: InstanceId,
    },
    GiveUp(String),
    MarkRecord(ObjectRef),
}

/// It can only keep data, so a pause does not stop it.
#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Protective {
    Unmark(Vec<Place>),
    UnmarkRecord(ObjectRef),
    /// Of PVs that are no longer released for deletion.
    HandBack(Vec<NewDeleter>),
    /// Of released PVs that have `keep`, which their provisioner would ignore.
    TakeOverKept(Vec<NewDeleter>),
    /// Its volume may go too late for the retention that is left.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StateChange {
    pub terminated: Vec<(InstanceId, Terminated)>,
    pub forgotten: BTreeSet<InstanceId>,
    pub unexpedited: BTreeSet<VolumeId>,
    pub retained: BTreeSet<VolumeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<Settlement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub developments: Vec<(VolumeId, Development)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<(Publisher, Published)>,
}

impl StateChange {
    pub fn apply(&self, state: &mut State) {
        state.terminated.extend(self.terminated.clone());
        state.terminated.retain(|id, _| !self.forgotten.contains(id));
        state.expedited.retain(|id, _| !self.unexpedited.contains(id));
        state.retained.extend(self.retained.clone());
        self.settled.iter().for_each(|settlement| state.savings.settle(settlement));
        self.developments.iter().for_each(|(volume, development)| state.history.note(volume, development));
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

    /// It only records something that was seen, so it waits for no read.
    pub fn is_taken_on_sight(&self) -> bool {
        matches!(self, Step::Protective(Protective::RememberRetained(_) | Protective::UpdateState(_)))
    }

    /// Whether the removal of a volume has begun with it.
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

    /// Whether it tells people that a volume is to go.
    pub fn is_announcement(&self) -> bool {
        use Bookkeeping::*;
        matches!(self, Step::Bookkeeping(Mark { .. } | WarnOwner { .. } | RemindOwner { .. }))
    }

    /// Whether one call can take this step for many volumes.
    pub fn is_batched(&self) -> bool {
        matches!(
            self,
            Step::Protective(Protective::RememberRetained(_)) | Step::Destructive(Destructive::ForgetRetained(_))
        )
    }

    /// The call for which it must get a permit while its evidence lasts.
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

    /// Lower goes first. Detaches lead because they are what ends a flood of failing deletes, and first
    /// snapshots follow because the detaches wait for them.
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
