//! The way out for an orphan that is due: first snapshot, detach, force, last snapshot, delete.

use super::{Awaited, Memory, Next, Step, snapshots::needs_pin, takeover, undo::Undo, volume::needs_snapshot};
use crate::domain::{
    inventory::Source,
    judge::Case,
    model::{Action, AttachmentState, Class, InstanceId, Kind, Moment, SnapshotState, Timestamp, Volume, VolumeState},
    plan::{Bookkeeping, Destructive, Protective},
    policy::Span,
    stored::mark::{Mark, Stage},
};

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
            return self.next_if_saved();
        }
        if self.case.judge.inventory.lacks(Source::Snapshots) {
            return None;
        }
        if self.mark.class.takes_claim()
            && self.case.is_claim_going()
            && let Some(takeover) = self.take_over_for_claim()
        {
            // The provisioner may get the volume at any moment, so this does not wait for the snapshot.
            return Some(takeover);
        }
        let next = self.next_if_saved()?;
        let undo = match (self.volume.is_free(), self.volume.attachments.is_empty()) {
            (true, _) => self.last_snapshot(),
            (false, false) => self.first_snapshot(),
            (false, true) => return Some(next),
        };
        Some(match undo {
            Undo::NotYet(first) => first,
            // After the step the volume may go at any moment, so the pin comes first.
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

    /// What comes next, once there is the snapshot that it needs.
    fn next_if_saved(&self) -> Option<Next> {
        // One attachment at a time, so that the mark's one timeout is that attachment's.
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
        Some(match self.volume.state {
            _ if self.volume.is_free() => Next::Do(last_step),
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

pub fn give_up(why: String) -> Next {
    Next::Do(Step::Bookkeeping(Bookkeeping::GiveUp(why)))
}
