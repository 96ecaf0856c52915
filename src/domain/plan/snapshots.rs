//! How long safety snapshots live: for their retention after the deletion, and while their volume is worked on.
//!
//! Most volumes are deleted soon after their last snapshot, so the retention counts from the start of that snapshot. If
//! the deletion may come much later, the snapshot is pinned: it cannot expire, and its retention starts only when a run
//! sees that the work has ended. The snapshots of one removal share a pin, and expire together.

use std::collections::BTreeSet;

use super::{Destructive, Memory, Next, Planner, Protective, Step, Task, marks};
use crate::domain::{
    inventory::{Absence, Coverage},
    judge::{Case, Reason},
    model::{Action, Class, MINUTE, Moment, SnapshotId, SnapshotState, Timestamp, VolumeState},
    plan::VolumeId,
    stored::{mark::Stage, snapshot::SafetySnapshot},
};

/// Whether the snapshot must be pinned. It must if the volume could be deleted, before a janitor looks again, at a time
/// when too little of the snapshot's retention is left.
pub fn needs_pin(case: &Case, snapshot: &SafetySnapshot, as_of: Timestamp) -> bool {
    let policy = case.judge.policy;
    let awaits_last_snapshot = snapshot.free_since.is_none() && (case.pvs.is_empty() || case.is_taken_over());
    let is_left_to_kubernetes = !case.pvs.is_empty()
        && !awaits_last_snapshot
        && (policy.action(Class::Released) == Action::Detach || case.verdict().action == Action::Detach);
    let next_look = as_of.plus(policy.config.interval.0 + MINUTE);
    // A last snapshot needs a pin of its own, since somebody may delete the first.
    let is_pinned =
        if snapshot.free_since.is_some() { snapshot.is_pinned() } else { snapshot.is_pinned_among(case.snapshots()) };
    !is_pinned && (is_left_to_kubernetes || snapshot.is_too_near_expiry_at(next_look, case.judge.retention))
}

impl<'a> Planner<'a> {
    /// The task for one snapshot. `memory` is the memory of the snapshot's volume.
    pub(super) fn of_snapshot(&self, id: &SnapshotId, volume: &VolumeId, memory: &Memory) -> Option<Task<'a>> {
        let all = self.judge.inventory.account.snapshots.get(volume)?;
        let snapshot = all.iter().find(|snapshot| snapshot.id == *id)?;
        let (step, evidence) = match self.need_of(snapshot, memory)? {
            Need::Pin => (Step::Protective(Protective::PinSnapshot(id.clone())), "its volume is still being worked on"),
            Need::Unpin => {
                (Step::Destructive(Destructive::UnpinSnapshot(id.clone())), "the work on its volume is over")
            }
            // The oldest goes first, so that a restore never finds the first snapshot without the last.
            Need::Expiry if completed_with(snapshot, all).any(|other| other.started < snapshot.started) => return None,
            Need::Expiry if all.iter().any(|other| self.expires_first(other, snapshot, memory)) => return None,
            Need::Expiry => (Step::Destructive(Destructive::ExpireSnapshot(id.clone())), "its retention has passed"),
        };
        let volume = BTreeSet::from([volume.clone()]);
        let needs = Coverage { snapshots_of: volume.clone(), volumes: volume, ..Coverage::default() };
        Some(Task::new(Next::Do(step), needs, evidence))
    }

    /// Whether `other` is an older snapshot of the same volume that this run deletes too.
    fn expires_first(&self, other: &'a SafetySnapshot, snapshot: &SafetySnapshot, memory: &Memory) -> bool {
        other.started < snapshot.started
            && other.state == SnapshotState::Completed
            && other.mark_id != snapshot.mark_id
            && self.need_of(other, memory) == Some(Need::Expiry)
    }

    /// The snapshots that this run looks after and whose retention has passed.
    pub fn overdue(&self) -> impl Iterator<Item = &'a SafetySnapshot> {
        let all = self.judge.inventory.account.snapshots.values().flatten();
        all.filter(|snapshot| self.need_of(snapshot, &Memory::default()) == Some(Need::Expiry))
    }

    pub fn overdue_ids(&self) -> BTreeSet<SnapshotId> {
        self.overdue().map(|snapshot| snapshot.id.clone()).collect()
    }

    /// The snapshots that this run would delete now.
    pub fn expiring(&self) -> impl Iterator<Item = &'a SafetySnapshot> {
        let overdue = if self.is_paused() { None } else { Some(self.overdue()) };
        overdue.into_iter().flatten()
    }

    /// Whether a run has work to do on snapshots or on the savings, even if it has no volume to delete.
    pub fn has_upkeep(&self) -> bool {
        let mut all = self.judge.inventory.account.snapshots.values().flatten();
        !self.is_paused()
            && (self.settlement().is_some() || all.any(|it| self.need_of(it, &Memory::default()).is_some()))
    }

    fn need_of(&self, snapshot: &'a SafetySnapshot, memory: &Memory) -> Option<Need> {
        let judge = self.judge;
        if !self.sees_everything() || !judge.looks_after(snapshot) || snapshot.state == SnapshotState::Pending {
            return None;
        }
        // Compare with the time of the listing, not with now. A later listing finds what falls due later, so an idle
        // service makes no calls in between.
        let listed_at = judge.inventory.listed_at;
        let case = judge.case(&snapshot.volume);
        let all = case.snapshots();
        let may_exist = match case.volume {
            Some(volume) => volume.state != VolumeState::Deleting,
            None => case.verdict().finding.reason == Reason::Unconfirmed,
        };
        if may_exist && marks::of_discard(&case).is_some_and(|mark| mark.id() == snapshot.mark_id) {
            return None;
        }
        if !judge.policy.order.tends_cluster() && is_off_limits_for_discard(&case, snapshot) {
            return None;
        }
        match marks::found(&case, memory).filter(|mark| may_exist && !mark.class.is_by_order()) {
            Some(mark) if mark.id() == snapshot.mark_id && snapshot.state == SnapshotState::Completed => {
                let is_newest = completed_with(snapshot, all).all(|other| other.started <= snapshot.started);
                let is_abandoned = mark.stage() == Some(Stage::Failed) && !snapshot.is_pinned_among(all);
                (is_newest && (is_abandoned || needs_pin(&case, snapshot, listed_at))).then_some(Need::Pin)
            }
            Some(mark) if mark.last.is_some() => None,
            _ if snapshot.is_pinned() => Some(Need::Unpin),
            // Keep the snapshot. Nothing else has the deleted claim's labels, or shows that the volume still needs a
            // last snapshot.
            _ if may_exist && snapshot.is_for_claim && case.is_taken_over() => None,
            _ if snapshot.of_same_removal(all).any(|other| other.state == SnapshotState::Pending) => None,
            _ => {
                let is_overdue = self.may_tidy() && snapshot.expires_among(all, judge.retention)? <= listed_at;
                is_overdue.then_some(Need::Expiry)
            }
        }
    }
}

/// Whether a discard must leave this snapshot alone. A discard runs at the same time as the leader, so it leaves every
/// snapshot that a sweep may be relying on.
fn is_off_limits_for_discard(case: &Case, snapshot: &SafetySnapshot) -> bool {
    let inventory = case.judge.inventory;
    let is_worked_on = inventory.has_cluster
        && case.absence() != Some(Absence::Gone)
        && marks::of_sweep(case).is_some_and(|mark| mark.last.is_some() || mark.id() == snapshot.mark_id);
    // Only the snapshot shows that this discard may clear the PV of a volume that is gone.
    let vouches_for_pv = case.is_in_scope() && !case.pvs.is_empty() && !inventory.account.still_has(case.id);
    let is_pinned_by_a_sweep = snapshot.is_pinned() && !inventory.has_cluster && !snapshot.is_ownerless();
    is_worked_on || vouches_for_pv || (is_pinned_by_a_sweep && inventory.account.still_has(case.id))
}

/// What must be done to a snapshot.
#[derive(PartialEq)]
enum Need {
    Pin,
    Unpin,
    Expiry,
}

/// The completed snapshots that belong to the same removal as `snapshot`.
fn completed_with<'a>(
    snapshot: &SafetySnapshot,
    all: &'a [SafetySnapshot],
) -> impl Iterator<Item = &'a SafetySnapshot> {
    snapshot.of_same_removal(all).filter(|other| other.state == SnapshotState::Completed)
}
