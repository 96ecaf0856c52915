//! The report at the end of `--once`.

use super::Sweep;
use crate::{
    judge::Judge,
    plan::{Planner, Subject},
    ports::one_for_each_fix,
    report::{Report, Row},
};

impl Sweep {
    /// The verdicts as they stand, each with what this process did about it.
    pub fn report(&self) -> Report {
        let judge = Judge::new(&self.inventory, &self.policy, self.clock.now());
        let planner = Planner::new(&judge);
        let mut ids = judge.volume_ids();
        ids.extend(self.flights.volume_ids().filter(|id| {
            self.flights.get(&Subject::Volume((*id).clone())).is_some_and(|flight| flight.work.is_some())
        }));

        let cases = ids.into_iter().map(|id| judge.case(id));
        let rows = cases.filter_map(|case| {
            let subject = Subject::Volume(case.id.clone());
            let work = self.flights.get(&subject).and_then(|flight| flight.work.as_ref());
            if work.is_none() && !case.is_in_scope() {
                return None;
            }
            let row = Row::new(&planner.assess(case, self.flights.memory(&subject).unwrap_or(&Default::default())));
            Some(if self.gate.is_some() { row.after_sweep(work, self.tally.failure_of(&subject)) } else { row })
        });
        let mut report = Report::new(&judge, rows.collect(), self.gate.is_none());
        report.is_empty = !self.has_listed;
        report.add_problems(one_for_each_fix(self.trouble.faults().map(|fault| &fault.message)));
        report.add_tally(&self.tally);
        report
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed
    }
}
