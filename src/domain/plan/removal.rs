//! The way out for an orphan that is due: snapshot, detach, force, delete.

use std::time::Duration;

use super::{
    Awaited, Memory, Next, Step, memory::LONGEST_WAIT, snapshots::needs_pin, takeover, volume::needs_snapshot,
};
use crate::domain::{
    inventory::Source,
    judge::Case,
    model::{
        Action, AttachmentState, Class, InstanceId, Kind, Moment, SnapshotState, Timestamp, Volume, VolumeState,
        roughly,
    },
    plan::{Bookkeeping, Destructive, Protective},
    policy::Span,
    stored::{
        mark::{Mark, Stage},
        snapshot,
        snapshot::SafetySnapshot,
    },
};

/// How long after a mark announces a snapshot it may still turn up: ten seconds for the call's
/// permit, and the rest for EC2's reads to catch up. It also clears EC2's 15 s between snapshots.
pub const SNAPSHOT_SETTLES: Duration = Duration::from_secs(30);

pub struct Removal<'a> {
    pub case: &'a Case<'a>,
    pub volume: &'a Volume,
    pub mark: &'a Mark,
    pub memory: &'a Memory,
    pub action: Action,
    pub as_of: Timestamp,
    pub is_stalled: bool,
}

impl Removal<'_> {
    pub fn next(&self) -> Option<Next> {
        if !needs_snapshot(self.case, self.mark.class) {
            return self.past_snapshot();
        }
        if self.case.judge.inventory.lacks(Source::Snapshots) {
            return None;
        }
        let Some(snapshot) = self.snapshot_in(SnapshotState::Completed) else { return Some(self.towards_snapshot()) };
        match self.past_snapshot()? {
            // After a detach the provisioner may delete it at any moment, so the pin comes first.
            Next::Do(Step::Destructive(_)) if needs_pin(self.case, snapshot, self.as_of) => {
                Some(Next::Do(Step::Protective(Protective::PinSnapshot(snapshot.id.clone()))))
            }
            next => Some(next),
        }
    }

    fn snapshots(&self) -> impl Iterator<Item = &SafetySnapshot> {
        let id = self.mark.id();
        self.case.snapshots().iter().filter(move |snapshot| snapshot.mark_id == id)
    }

    fn snapshot_in(&self, state: SnapshotState) -> Option<&SafetySnapshot> {
        self.snapshots().find(|snapshot| snapshot.state == state)
    }

    fn towards_snapshot(&self) -> Next {
        if let Some(pending) = self.snapshot_in(SnapshotState::Pending) {
            return match self.as_of.after(pending.started) {
                age if age < LONGEST_WAIT => Next::Await(Awaited::Snapshot { percent: pending.percent }),
                age => give_up(format!("its snapshot {} has been pending for {}", pending.id, roughly(age))),
            };
        }
        if let Some(failed) = self.snapshots().find(|snapshot| snapshot.earlier_failures >= self.mark.failures) {
            return give_up(format!("its snapshot {} ended in error", failed.id));
        }
        let announced = self
            .mark
            .last
            .as_ref()
            .filter(|last| !self.memory.unsent && !matches!(last.stage, Stage::Started | Stage::Failed));
        let expected_until =
            announced.map(|last| last.at.plus(SNAPSHOT_SETTLES)).max(self.memory.snapshot_expected_until);
        if expected_until.is_some_and(|until| self.as_of < until) {
            return Next::Await(Awaited::Snapshot { percent: 0 });
        }
        // One that goes missing is replaced at once, and any more only after a back-off.
        if self.memory.snapshots_taken > self.mark.failures + 1 {
            return give_up("its snapshots do not stay; check what deletes them or changes their tags".into());
        }
        let cluster_uid = match self.case.judge.policy.ownerless() {
            Some(_) => snapshot::NO_CLUSTER,
            None => self.case.judge.inventory.cluster_uid().unwrap_or_default(),
        };
        let retention = self.case.judge.policy.config.snapshot.retention.0;
        match snapshot::tags_for(self.volume, self.case.pv(), cluster_uid, self.mark, retention) {
            Ok(tags) => {
                let volume = self.volume.id.clone();
                let description =
                    format!("Taken by ebs-janitor before deletion. To undo: ebs-janitor restore {volume}");
                Next::Do(Step::Destructive(Destructive::Snapshot { volume, description, tags }))
            }
            Err(why) => give_up(why),
        }
    }

    fn past_snapshot(&self) -> Option<Next> {
        // One attachment at a time, so that the mark's one timeout is that attachment's.
        let targets = self.case.targets(self.mark.class);
        let begun = self.mark.last.as_ref().and_then(|last| last.on.as_ref()).filter(|on| targets.contains(on));
        if let Some(instance) = begun.or(targets.first().copied()) {
            return Some(self.detach_from(instance));
        }
        if self.action != Action::Delete {
            return takeover::leave_to_kubernetes(self.case)
                .filter(|_| self.mark.class == Class::Released && self.volume.attachments.is_empty())
                .map(Next::Do);
        }
        Some(match self.volume.state {
            VolumeState::Available => Next::Do(Step::Destructive(Destructive::Delete(self.volume.id.clone()))),
            state if state == VolumeState::Error || self.is_stalled => {
                give_up(format!("it is not attached, but stays in the state {state}"))
            }
            _ => Next::Await(Awaited::Available),
        })
    }

    fn detach_from(&self, instance: &InstanceId) -> Next {
        let timeout = self.case.judge.policy.config.detach.timeout;
        let is_under_way = (self.volume.attachment_to(instance))
            .is_some_and(|attachment| matches!(attachment.state, AttachmentState::Detaching | AttachmentState::Busy));
        let last = self.mark.last.as_ref().filter(|last| last.on.as_ref() == Some(instance));
        match last.map(|last| (last.stage, self.as_of.after(last.at) >= timeout.0)) {
            Some((Stage::Detaching | Stage::Forced, false)) => Next::Await(Awaited::Detach),
            Some((Stage::Detaching, true)) => self.force(instance, timeout),
            Some((Stage::Forced, true)) => {
                give_up(format!("it is still attached to {instance} {timeout} after a forced detach"))
            }
            Some((Stage::DetachAsked, _)) if is_under_way && !self.memory.unsent => {
                Next::Do(Step::Bookkeeping(Bookkeeping::NoteDetach { instance: instance.clone() }))
            }
            _ => Next::Do(Step::Destructive(Destructive::Detach {
                volume: self.volume.id.clone(),
                instance: instance.clone(),
            })),
        }
    }

    fn force(&self, instance: &InstanceId, timeout: Span) -> Next {
        let judge = self.case.judge;
        let stuck = format!("it is still attached to {instance} {timeout} after a detach");
        if !judge.policy.config.detach.force {
            give_up(format!("{stuck}, and detach.force is off"))
        } else if self.mark.class == Class::StaleAttachment && !judge.is_down(instance) {
            give_up(format!("{stuck}, and wanted data is never forced off a host that is not down"))
        } else {
            let nodes =
                judge.index.nodes_by_instance.iter(instance).map(|node| node.meta.reference(Kind::Node)).collect();
            Next::Do(Step::Destructive(Destructive::Force {
                volume: self.volume.id.clone(),
                instance: instance.clone(),
                nodes,
            }))
        }
    }
}

fn give_up(why: String) -> Next {
    Next::Do(Step::Bookkeeping(Bookkeeping::GiveUp(why)))
}
