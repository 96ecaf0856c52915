//! The verdicts as they stand: for telemetry while the sweep runs, and for the report at its end.

use super::{Settings, agenda::Agenda, cache::Cache, results::EndedStep, tracker::Tracker};
use crate::{
    domain::{
        judge::Judge,
        judgement::Judgement,
        model::{Fault, Timestamp, VolumeId},
        plan::{Assessment, Destructive, Ending, Memory, Planner, Step, Subject},
        row::Row,
        summary::{Summary, Tally},
        work::WorkDone,
    },
    engine::ports::{Listener, Update},
};

/// Collects, over all terms of a run, what the final report needs besides the verdicts.
#[derive(Default)]
pub struct Summarizer {
    tally: Tally,
    has_listed: bool,
}

impl Summarizer {
    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    #[cfg(test)]
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Notes that a listing was taken in, and why it has no snapshots if the run can do without them.
    pub fn note_listing(&mut self, harmless_snapshot_denial: Option<Fault>) {
        self.has_listed = true;
        if let Some(fault) = harmless_snapshot_denial {
            self.tally.unlisted_snapshots = Some(fault.to_string());
        }
    }

    /// Counts a step that has ended. The service counts nothing, because its tally would grow for ever.
    pub fn note_ending(&mut self, ended: &EndedStep, ending: &Ending, settings: &Settings) {
        if settings.is_service() {
            return;
        }
        match (ending, ended.step()) {
            (Ending::Done, Some(Step::Destructive(Destructive::DeletePod { pod, .. }))) => {
                self.tally.deleted_pods.push(pod.key.clone());
            }
            (Ending::Done, Some(Step::Destructive(Destructive::DeleteRecord { record, .. }))) => {
                self.tally.deleted_records.push(record.key.name.clone());
            }
            (Ending::Done, Some(Step::Destructive(Destructive::ExpireSnapshot(id)))) => {
                self.tally.expired_snapshots.push(id.clone());
            }
            (Ending::Postponed, Some(Step::Destructive(Destructive::ExpireSnapshot(id)))) if ended.met_a_lock() => {
                self.tally.locked_snapshots.insert(id.clone());
            }
            // A person's order has not failed just because the totals in the shared state could not be updated.
            (Ending::Failed(_), _)
                if *ended.subject() == Subject::SharedState && !settings.policy.order.tends_cluster() => {}
            (Ending::Failed(why), _) => {
                self.tally.failures.entry(why.clone()).or_default().push(ended.subject().clone())
            }
            _ => {}
        }
    }

    /// Makes the final report, with a row for each volume that is in scope or was worked on.
    pub fn into_summary(
        self,
        settings: Settings,
        cache: Cache,
        tracker: &Tracker,
        faults: Vec<Fault>,
        at: Timestamp,
    ) -> Summary {
        let judge = cache.judge(&settings.policy, at);
        let mut ids = judge.volume_ids();
        ids.retain(|id| judge.case(id).is_in_scope());
        ids.extend(tracker.subjects().filter(|subject| tracker.work(subject).is_some()).filter_map(Subject::volume));
        let row = |id: &VolumeId| {
            let judgement = Judgement::new(&assess(&judge, id, tracker));
            if settings.dry_run {
                return Row::new(judgement, &*settings.wording);
            }
            let subject = Subject::Volume(id.clone());
            let work = WorkDone::at_the_end(judgement, tracker.work(&subject), self.tally.failure_of(&subject));
            Row::of_work(work, &*settings.wording)
        };
        Summary {
            rows: ids.into_iter().map(row).collect(),
            faults,
            inventory: cache.inventory,
            index: cache.index,
            policy: settings.policy,
            at,
            dry_run: settings.dry_run,
            tally: self.tally,
            has_listed: self.has_listed,
            leader: None,
            interrupted: false,
        }
    }
}

/// Shows the listener the present verdict on each volume of the agenda.
pub fn survey(judge: &Judge, agenda: &Agenda, tracker: &Tracker, listener: &dyn Listener) {
    let ids = agenda.iter().filter_map(|(subject, _)| subject.volume());
    let volumes = Vec::from_iter(ids.map(|id| assess(judge, id, tracker)));
    listener.notify(&Update::Survey { judge, volumes: &volumes });
}

fn assess<'a>(judge: &'a Judge<'a>, id: &'a VolumeId, tracker: &Tracker) -> Assessment<'a> {
    let memory = tracker.memory(&Subject::Volume(id.clone()));
    Planner::new(judge).assess(judge.case(id), memory.unwrap_or(&Memory::default()))
}
