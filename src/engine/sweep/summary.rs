//! The verdicts as they stand: for telemetry while it runs, and for the report at its end.

use std::rc::Rc;

use super::Sweep;
use crate::{
    domain::{
        inventory::{Advisory, WriteEvidence},
        judge::Judge,
        judgement::Judgement,
        model::Timestamp,
        plan::{Assessment, Memory, Planner, Subject},
        row::Row,
        summary::Summary,
        work::WorkDone,
    },
    engine::{
        ports::{Listener, Update},
        sweep::VolumeId,
    },
};

impl Sweep {
    fn assess<'a>(&self, judge: &'a Judge<'a>, id: &'a VolumeId) -> Assessment<'a> {
        let memory = self.term.tracker.memory(&Subject::Volume(id.clone()));
        Planner::new(judge).assess(judge.case(id), memory.unwrap_or(&Memory::default()))
    }

    /// For a look at the verdicts as they stand.
    pub fn judge(&self, now: Timestamp) -> Judge<'_> {
        let cache = &self.term.cache;
        Judge::indexed(&cache.inventory, &cache.index, &self.settings.policy, now)
    }

    /// Prices and dates change no step, so nothing is planned again.
    pub fn set_advisory(&mut self, advisory: Rc<Advisory>) {
        self.term.cache.inventory.advisory = advisory;
    }

    /// For a run that takes no step, and so has no round in which to ask CloudWatch.
    pub fn note_writes(&mut self, writes: WriteEvidence) {
        self.term.cache.inventory.account.writes.take_in(writes);
    }

    /// Shows every volume that is not simply healthy, if everything could be read.
    pub fn survey(&self, now: Timestamp, listener: &dyn Listener) {
        let cache = &self.term.cache;
        #[cfg(test)]
        listener.notify(&Update::Sizes(super::tests::sizes(self)));
        if listener.is_listening() && cache.inventory.is_complete() {
            let judge = Judge::indexed(&cache.inventory, &cache.index, &self.settings.policy, now);
            let ids = self.term.agenda.iter().filter_map(|(subject, _)| subject.volume());
            listener.notify(&Update::Survey {
                judge: &judge,
                volumes: &Vec::from_iter(ids.map(|id| self.assess(&judge, id))),
            });
        }
    }

    pub fn into_summary(self, at: Timestamp) -> Summary {
        let (cache, tracker, dry_run) = (&self.term.cache, &self.term.tracker, self.settings.dry_run);
        let judge = Judge::indexed(&cache.inventory, &cache.index, &self.settings.policy, at);
        let mut ids = judge.volume_ids();
        ids.retain(|id| judge.case(id).is_in_scope());
        ids.extend(tracker.subjects().filter(|subject| tracker.work(subject).is_some()).filter_map(Subject::volume));
        let row = |id: &VolumeId| {
            let (judgement, subject) = (Judgement::new(&self.assess(&judge, id)), Subject::Volume(id.clone()));
            if dry_run {
                return Row::new(judgement, &*self.settings.wording);
            }
            let work = WorkDone::at_the_end(judgement, tracker.work(&subject), self.tally.failure_of(&subject));
            Row::of_work(work, &*self.settings.wording)
        };
        Summary {
            rows: ids.into_iter().map(row).collect(),
            faults: self.outage.faults().cloned().collect(),
            inventory: self.term.cache.inventory,
            index: self.term.cache.index,
            policy: self.settings.policy,
            at,
            dry_run,
            tally: self.tally,
            has_listed: self.has_listed,
            leader: None,
            interrupted: false,
        }
    }
}
