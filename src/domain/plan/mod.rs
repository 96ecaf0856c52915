//! Decides what comes next for each subject. The planner does no I/O. The sweep reads and the executor writes, and
//! neither of them makes a decision.

mod claims;
mod history;
mod marks;
mod memory;
mod milestones;
mod pods;
mod progress;
mod records;
mod removal;
mod removal_state;
mod retained;
mod retries;
mod savings;
mod snapshots;
mod state;
mod step;
mod takeover;
#[cfg(test)]
mod tests;
mod undo;
mod uninstall;
mod volume;

use std::collections::BTreeSet;

pub use memory::{AwaitedEnding, Call, Fact, Memory, TakeoverResult};
pub use milestones::{Milestone, Milestones};
pub use progress::RemovalStage;
pub use removal_state::{RemovalState, SNAPSHOT_SETTLES};
#[cfg(test)]
pub use retries::LONGEST_WAIT;
pub use retries::{Attempt, Ending, Retries};
pub use step::*;
pub use takeover::MOST_TAKEOVERS;
pub use uninstall::Unmarking;
pub use volume::Assessment;

use crate::domain::{
    inventory::{Absence, Coverage, Source},
    judge::Judge,
    judgement::Judgement,
    model::{Timestamp, VolumeId, tags},
};

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub judge: &'a Judge<'a>,
    /// When the read of the evidence began. Timeouts are compared with this time, because older evidence cannot show
    /// what was true when a timeout ran out.
    pub as_of: Timestamp,
}

/// Looks up what this process remembers about a subject.
pub type Recall<'m> = &'m dyn Fn(&Subject) -> Option<&'m Memory>;

/// What comes next for one subject, and why.
pub struct Task<'a> {
    pub next: Option<Next>,
    /// What must be read again before the step is taken.
    pub needs: Coverage,
    pub grounds: Grounds<'a>,
}

/// Why a task is planned: the assessment of a volume, or a sentence for any other subject.
pub enum Grounds<'a> {
    Volume(Box<Assessment<'a>>),
    Other(String),
}

impl<'a> Task<'a> {
    fn new(next: Next, needs: Coverage, why: impl Into<String>) -> Self {
        Self { next: Some(next), needs, grounds: Grounds::Other(why.into()) }
    }

    pub fn assessment(&self) -> Option<&Assessment<'a>> {
        if let Grounds::Volume(assessment) = &self.grounds { Some(assessment) } else { None }
    }
}

impl<'a> Planner<'a> {
    pub fn new(judge: &'a Judge<'a>) -> Self {
        Self { judge, as_of: judge.now }
    }

    /// The judgement on every volume that the order covers, as a run that has done nothing yet would find it.
    pub fn judgements(self) -> impl Iterator<Item = Judgement> {
        let cases = self.judge.volume_ids().into_iter().map(|id| self.judge.case(id)).filter(|case| case.is_in_scope());
        cases.map(move |case| Judgement::new(&self.assess(case, &Memory::default())))
    }

    /// Every subject in the inventory that could need a task.
    pub fn subjects(&self) -> BTreeSet<Subject> {
        let account = &self.judge.inventory.account;
        let cluster = &self.judge.inventory.cluster;
        let outdated = account.absent.iter().filter(|(_, absence)| **absence == Absence::Outdated).map(|(id, _)| id);
        let tagged = account.current_volumes().filter(|volume| volume.tags.contains_key(tags::RETAINED));
        let retained = cluster.retained.iter().chain(&cluster.state.retained).chain(tagged.map(|volume| &volume.id));
        let records =
            cluster.attachments.values().filter(|record| record.mark.is_some() || self.judge.is_ending(record));
        let going = cluster.pods.values().filter(|pod| pod.meta.deleted.is_some());
        (self.judge.volume_ids().into_iter().chain(outdated).cloned().map(Subject::Volume))
            .chain(records.map(|record| Subject::VolumeAttachment(record.meta.key.name.clone())))
            .chain(retained.cloned().map(Subject::RetainedTag))
            .chain(going.map(|pod| Subject::Pod(pod.meta.key.clone())))
            .chain(account.snapshots.values().flatten().map(|it| Subject::Snapshot(it.id.clone(), it.volume.clone())))
            .chain([Subject::SharedState])
            .collect()
    }

    /// The subjects whose tasks can change when this volume changes, or when an object that refers to it changes.
    pub fn subjects_of(&self, id: &'a VolumeId) -> Vec<Subject> {
        let case = self.judge.case(id);
        let cluster = &self.judge.inventory.cluster;
        let going = case.pods().into_iter().filter(|pod| pod.meta.deleted.is_some());
        let is_shared = cluster.state.expedited.contains_key(id)
            || cluster.state.retained.contains(id)
            || cluster.state.savings.pending.contains_key(id)
            || cluster.retained.contains(id);
        [Subject::Volume(id.clone()), Subject::RetainedTag(id.clone())]
            .into_iter()
            .chain(going.map(|pod| Subject::Pod(pod.meta.key.clone())))
            .chain(case.records().map(|record| Subject::VolumeAttachment(record.meta.key.name.clone())))
            .chain(case.snapshots().iter().map(|snapshot| Subject::Snapshot(snapshot.id.clone(), id.clone())))
            .chain(is_shared.then_some(Subject::SharedState))
            .collect()
    }

    /// The task for a subject. Returns None if there is nothing to do or to report.
    pub fn plan(&self, subject: &'a Subject, recall: Recall) -> Option<Task<'a>> {
        let fresh = Memory::default();
        let memory_of = |subject: &Subject| recall(subject).unwrap_or(&fresh);
        let tends_cluster = self.judge.policy.order.tends_cluster();
        let is_in_scope = || subject.volume().is_some_and(|id| self.judge.case(id).is_in_scope());
        if self.judge.policy.order.scope().skips_upkeep && !is_in_scope() {
            return None;
        }
        let task = match subject {
            Subject::Volume(id) if !tends_cluster && !self.judge.case(id).is_in_scope() => None,
            Subject::RetainedTag(_) if !tends_cluster => None,
            Subject::Volume(id) => return self.of_volume(id, recall(subject)),
            Subject::Pod(key) => self.of_pod(self.judge.inventory.cluster.pods.get(key)?),
            Subject::Snapshot(id, volume) => self.of_snapshot(id, volume, memory_of(&Subject::Volume(volume.clone()))),
            Subject::VolumeAttachment(name) => self.of_record(self.judge.inventory.cluster.attachments.get(name)?),
            Subject::RetainedTag(id) => self.of_retained_tag(id),
            Subject::SharedState => self.of_state(recall),
        }?;
        Some(Task { next: Some(self.restrain(task.next?, memory_of(subject))?), ..task })
    }

    /// Whether every source that could give a reason to keep a volume has been read.
    fn sees_everything(&self) -> bool {
        self.judge.inventory.unknown().all(|source| source == Source::Snapshots)
    }

    /// Whether this run may clean up, for example by expiring snapshots. A run that is limited to some volumes, above
    /// all by a reviewed plan, must not remove anything else.
    fn may_tidy(&self) -> bool {
        self.sees_everything() && self.judge.policy.order.scope().is_everything()
    }

    /// Replaces `next` with a wait, or with nothing, if a pause, a recent failure or an unreadable source forbids it.
    fn restrain(&self, next: Next, memory: &Memory) -> Option<Next> {
        let inventory = self.judge.inventory;
        let now = self.judge.now;
        let pending = |until: Option<Timestamp>| until.filter(|until| now < *until);
        let (obeys_pause, protects) = match &next {
            Next::Wait(_) => return Some(next),
            Next::Identify => (false, false),
            _ if inventory.lacks(Source::Account) => return None,
            Next::Do(step) => (!step.protects(), step.protects()),
            Next::Await(_) => (true, false),
        };
        // A protective step waits for a back-off only if the step that failed was protective too.
        let obeys_back_off = !protects || memory.retries.was_protecting;
        if obeys_pause && inventory.lacks(Source::State) {
            None
        } else if obeys_pause && let Some(pause) = inventory.pause_at(now) {
            Some(Next::Wait(Wait::Pause(pause.until)))
        } else if obeys_back_off && let Some(until) = pending(memory.retries.rest_until) {
            Some(Next::Wait(Wait::BackOff(until)))
        } else {
            Some(pending(memory.retries.retry_at).map_or(next, |until| Next::Wait(Wait::Retry(until))))
        }
    }
}
