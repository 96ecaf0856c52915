//! The deletion of a VolumeAttachment that EC2 contradicts.

use super::{Bookkeeping, Destructive, Next, Planner, Protective, Step, Task, Wait};
use crate::domain::{
    inventory::Coverage,
    judge::RecordVerdict,
    model::{Kind, MINUTE, Moment, VolumeAttachment},
    stored::stale_record,
};

impl<'a> Planner<'a> {
    pub(super) fn of_record(&self, record: &'a VolumeAttachment) -> Option<Task<'a>> {
        let judge = self.judge;
        if !(record.mark.is_some() || judge.is_ending(record)) {
            return None;
        }
        let reference = record.meta.reference(Kind::VolumeAttachment);
        let grace = judge.policy.config.grace_period.0;

        // Kubernetes finishes most deletions within seconds, so wait up to a minute before making any call.
        let settled = record
            .meta
            .deleted
            .map(|deleted| deleted.plus(grace.min(MINUTE)))
            .filter(|at| !grace.is_zero() && self.as_of < *at);
        let (next, why) = match (judge.verdict_on_record(record), settled) {
            (RecordVerdict::Undecided, _) => return None,
            (RecordVerdict::Live | RecordVerdict::Spared { .. }, _) => {
                // Without a mark there is nothing to undo.
                record.mark.as_ref()?;
                let unmark = Step::Protective(Protective::UnmarkRecord(reference));
                (Next::Do(unmark), "it is no longer to be deleted".to_owned())
            }
            (_, Some(settled)) => (Next::Wait(Wait::Grace(settled)), String::new()),
            (RecordVerdict::Unread, _) => (Next::Identify, String::new()),
            (RecordVerdict::Delete { proof }, _) => {
                let node = judge.inventory.cluster.nodes.get(&record.node).map(|node| node.meta.reference(Kind::Node));
                let cause = if judge.pv_is_gone(record) {
                    "its PV is gone"
                } else if node.is_none() {
                    "its Node is gone"
                } else {
                    "its deletion has not ended"
                };
                let next = match stale_record::since(record, judge.now).map(|since| since.plus(grace)) {
                    None => Next::Do(Step::Bookkeeping(Bookkeeping::MarkRecord(reference.clone()))),
                    Some(due) if self.as_of < due => Next::Wait(Wait::Grace(due)),
                    Some(_) => {
                        Next::Do(Step::Destructive(Destructive::DeleteRecord { record: reference.clone(), node }))
                    }
                };
                (next, format!("{cause}, and EC2 shows that {proof}"))
            }
        };
        let mut needs = judge.volume_of(record).map_or_else(Coverage::default, |id| judge.case(id).needs());
        // The VolumeAttachment of a released volume may have to stay until the volume has a last snapshot.
        needs.snapshots_of.extend(judge.volume_of(record).filter(|id| judge.case(id).is_released()).cloned());
        needs.nodes.insert(record.node.clone());
        needs.records.insert(record.meta.key.name.clone());
        Some(Task::new(next, needs, why))
    }
}
