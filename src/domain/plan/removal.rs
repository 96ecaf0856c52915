//! The steps that remove an orphan that is due: first snapshot, detach, forced detach, last snapshot, delete.

use super::{Awaited, Memory, Next, Step, snapshots::needs_pin, takeover, undo::Undo, volume::needs_snapshot};
use crate::domain::{
    inventory::Source,
    judge::Case,
    model::{Action, AttachmentState, Class, InstanceId, Kind, Moment, SnapshotState, Timestamp, Volume, VolumeState},
    plan::{Bookkeeping, Destructive, Protective},
    policy::Span,
    stored::mark::{Mark, Stage},
};

/// Everything that decides the next step of one volume's removal.
pub struct Removal<'a> {
    pub case: &'a Case<'a>,
    pub volume: &'a Volume,
    pub mark: &'a Mark,
    pub memory: &'a Memory,
    pub action: Action,
    pub as_of: Timestamp,
    /// EC2 has taken longer than `STALL_LIMIT` to change the volume's state.
    pub is_stalled: bool,
}

impl Removal<'_> {
    pub fn next(&self) -> Option<Next> {
        if !needs_snapshot(self.case, self.mark.class) {
            return self.next_if_saved();
        }
        if self.case.judge.inventory.lacks(Source::Snapshots) {
            return None;
        }
        if self.mark.class.takes_claim()
            && self.case.is_claim_going()
            && let Some(takeover) = self.take_over_for_claim()
        {
            // The provisioner could delete the volume at any moment, so the takeover does not wait for the snapshot.
            return Some(takeover);
        }
        let next = self.next_if_saved()?;
        let undo = if self.volume.is_free() {
            self.last_snapshot()
        } else if !self.volume.attachments.is_empty() {
            self.first_snapshot()
        } else {
            // The volume is detached but not yet `available`, so no snapshot is due.
            return Some(next);
        };
        Some(match undo {
            Undo::NotYet(first) => first,
            // Pin the snapshot first, because the volume may be deleted at any moment after the step.
            Undo::Ready(snapshot)
                if matches!(next, Next::Do(Step::Destructive(_)))
                    && snapshot.state == SnapshotState::Completed
                    && needs_pin(self.case, snapshot, self.as_of) =>
            {
                Next::Do(Step::Protective(Protective::PinSnapshot(snapshot.id.clone())))
            }
            Undo::Ready(_) => next,
        })
    }

    /// What comes next, assuming that the snapshot which that step needs exists.
    fn next_if_saved(&self) -> Option<Next> {
        // Detach from one instance at a time, because the mark can record the timeout of only one detach.
        let targets = self.case.targets(self.mark.class);
        let begun = self.mark.last.as_ref().and_then(|last| last.on.as_ref()).filter(|on| targets.contains(on));
        if let Some(instance) = begun.or(targets.first().copied()) {
            return Some(self.detach_from(instance));
        }
        if self.mark.class.takes_claim()
            && self.volume.is_free()
            && let Some(next) = self.next_for_claim()
        {
            return Some(next);
        }
        let last_step = match (self.action, self.mark.class) {
            (Action::Delete, _) => Step::Destructive(Destructive::Delete(self.volume.id.clone())),
            (_, Class::Released) => takeover::leave_to_kubernetes(self.case)?,
            _ => return None,
        };
        let state = self.volume.state;
        if self.volume.is_free() {
            Some(Next::Do(last_step))
        } else if state == VolumeState::Error || self.is_stalled {
            Some(give_up(format!("it is not attached, but stays in the state {state}")))
        } else {
            Some(Next::Await(Awaited::Available))
        }
    }

    fn detach_from(&self, instance: &InstanceId) -> Next {
        let timeout = self.case.judge.policy.config.detach.timeout;
        let is_under_way = (self.volume.attachment_to(instance))
            .is_some_and(|attachment| matches!(attachment.state, AttachmentState::Detaching | AttachmentState::Busy));
        let last = self.mark.last.as_ref().filter(|last| last.on.as_ref() == Some(instance));
        // The second value says whether the timeout of that stage has run out.
        match last.map(|last| (last.stage, self.as_of.after(last.at) >= timeout.0)) {
            Some((Stage::Detaching | Stage::Forced, false)) => Next::Await(Awaited::Detach),
            Some((Stage::Detaching, true)) => self.force(instance, timeout),
            Some((Stage::Forced, true)) => {
                give_up(format!("it is still attached to {instance} {timeout} after a forced detach"))
            }
            // The mark only announces the detach, but EC2 shows that it has begun. Record that, to start the timeout.
            Some((Stage::DetachAsked, _)) if is_under_way && !self.memory.removal.is_unsent() => {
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
        } else if self.case.is_of_a_drill() {
            give_up(format!("{stuck}, and a drill's volume is never forced"))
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

/// The step that records the removal as failed, which starts a back-off.
pub fn give_up(why: String) -> Next {
    Next::Do(Step::Bookkeeping(Bookkeeping::GiveUp(why)))
}
