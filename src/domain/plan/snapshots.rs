//! How long a safety snapshot lives: for its retention after the deletion, and while its volume is worked on.
//!
//! Most volumes go soon after their snapshot, whose start then serves as the time of the deletion.
//! For any other the snapshot is pinned, and its retention starts once a run has seen the work end.

use std::collections::BTreeSet;

use super::{Destructive, Memory, Next, Planner, Protective, Step, Task, marks};
use crate::domain::{
    inventory::Coverage,
    judge::{Case, Reason},
    model::{Action, Class, MINUTE, Moment, SnapshotId, SnapshotState, Timestamp, VolumeState},
    plan::VolumeId,
    stored::{mark::Stage, snapshot::SafetySnapshot},
};

/// Whether the volume may be deleted too late for the snapshot, before a janitor looks again.
pub fn needs_pin(case: &Case, snapshot: &SafetySnapshot, as_of: Timestamp) -> bool {
    let policy = case.judge.policy;
    let is_left_to_kubernetes = !case.pvs.is_empty()
        && (policy.action(Class::Released) == Action::Detach || case.verdict().action == Action::Detach);
    let next_look = as_of.plus(policy.config.interval.0 + MINUTE);
    !snapshot.is_pinned() && (is_left_to_kubernetes || snapshot.is_worn_at(next_look, policy))
}

impl<'a> Planner<'a> {
    /// `memory` is that of its volume.
    pub(super) fn of_snapshot(&self, id: &SnapshotId, volume: &VolumeId, memory: &Memory) -> Option<Task<'a>> {
        let (judge, id) = (self.judge, id.clone());
        let snapshot = judge.inventory.account.snapshots.get(volume)?.iter().find(|snapshot| snapshot.id == id)?;
        // A cluster's snapshots are for the holder of its Lease to look after.
        let is_ours =
            judge.policy.discard.is_none() && Some(snapshot.cluster_uid.as_str()) == judge.inventory.cluster_uid();
        if !self.sees_everything() || !(is_ours || snapshot.is_ownerless()) || snapshot.state == SnapshotState::Pending
        {
            return None;
        }
        // What falls due later is found by a later listing, so an idle service stays idle.
        let listed_at = judge.inventory.listed_at;
        let case = judge.case(&snapshot.volume);
        let may_exist = match case.volume {
            Some(volume) => volume.state != VolumeState::Deleting,
            None => case.verdict().finding.reason == Reason::Unconfirmed,
        };
        if may_exist && marks::of_discard(&case).is_some_and(|mark| mark.id() == snapshot.mark_id) {
            return None;
        }
        let mark = marks::found(&case, memory).filter(|mark| may_exist && mark.class != Class::Discarded);
        let (step, evidence) = match mark {
            Some(mark) if mark.id() == snapshot.mark_id && snapshot.state == SnapshotState::Completed => {
                let is_abandoned = mark.stage() == Some(Stage::Failed) && !snapshot.is_pinned();
                let is_due = is_abandoned || needs_pin(&case, snapshot, listed_at);
                (
                    is_due.then_some(Step::Protective(Protective::PinSnapshot(id)))?,
                    "its volume is still being worked on",
                )
            }
            Some(mark) if mark.last.is_some() => return None,
            _ if snapshot.is_pinned() => {
                (Step::Destructive(Destructive::UnpinSnapshot(id)), "the work on its volume is over")
            }
            _ => {
                let is_due = self.may_tidy() && snapshot.expires(judge.policy)? <= listed_at;
                (is_due.then_some(Step::Destructive(Destructive::ExpireSnapshot(id)))?, "its retention has passed")
            }
        };
        let volume = BTreeSet::from([snapshot.volume.clone()]);
        let needs = Coverage { snapshots_of: volume.clone(), volumes: volume, ..Coverage::default() };
        Some(Task::new(Next::Do(step), needs, evidence))
    }
}
