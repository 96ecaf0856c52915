//! The snapshots that a removal needs: a first one before the detach, and a last one of the free volume.

use std::time::Duration;

use super::{
    Awaited, Destructive, Next, SNAPSHOT_SETTLES, Step, Wait,
    removal::{Removal, give_up},
    removal_state::LONGEST_UNSEEN,
    retries::{BETWEEN_SNAPSHOTS, LONGEST_WAIT},
};
use crate::domain::{
    model::{MINUTE, Moment, SnapshotState, Timestamp, roughly},
    stored::{
        mark::Stage,
        snapshot::{self, ClaimDetails, Origin, SafetySnapshot},
    },
};

/// A provisioner that read the PV just before the takeover has ended its retry within this time.
const RETRY_IN_FLIGHT: Duration = MINUTE.saturating_mul(2);
/// How many last snapshots a sweep takes of one volume before it backs off. Each failure allows one more.
const MOST_LAST_SNAPSHOTS: u32 = 3;

/// Whether the snapshot that a removal's next step needs is ready.
pub enum Undo<'a> {
    /// The step may go ahead, because this snapshot can undo it.
    Ready(&'a SafetySnapshot),
    /// The snapshot is not ready, and this must happen first.
    NotYet(Next),
}

impl<'a> Removal<'a> {
    /// The snapshot that must exist before a detach.
    pub(super) fn first_snapshot(&self) -> Undo<'a> {
        if let Some(completed) = self.snapshots().rfind(|snapshot| snapshot.state == SnapshotState::Completed) {
            return Undo::Ready(completed);
        }
        match self.snapshots().rfind(|snapshot| snapshot.state == SnapshotState::Pending) {
            // The detach need not wait for a pending snapshot, unless the provisioner could delete the volume as soon
            // as it is free.
            Some(pending) if self.nobody_else_will_delete() => Undo::Ready(pending),
            Some(pending) => Undo::NotYet(self.await_completion(pending)),
            None => Undo::NotYet(self.towards_snapshot(None)),
        }
    }

    /// The snapshot that must exist before a delete, or before a hand-back that lets Kubernetes delete.
    pub(super) fn last_snapshot(&self) -> Undo<'a> {
        // Wait for any pending snapshot, because AWS does not promise that it survives the deletion of its volume.
        // Waiting costs little: a new snapshot would complete only after the pending one, and st1 and sc1 volumes allow
        // only one pending snapshot.
        if let Some(pending) = self.case.snapshots().iter().find(|snapshot| snapshot.state == SnapshotState::Pending) {
            return Undo::NotYet(self.await_completion(pending));
        }
        let free_since = self.free_since();
        let mut completed = self.snapshots().filter(|snapshot| snapshot.state == SnapshotState::Completed);
        match completed.rfind(|snapshot| self.holds_last_write(snapshot, free_since)) {
            Some(last) => Undo::Ready(last),
            None => Undo::NotYet(self.towards_snapshot(Some(free_since))),
        }
    }

    /// The snapshots of this removal, oldest first.
    fn snapshots(&self) -> impl DoubleEndedIterator<Item = &'a SafetySnapshot> + use<'a> {
        let id = self.mark.id();
        self.case.snapshots().iter().filter(move |snapshot| snapshot.mark_id == id)
    }

    /// Whether only the janitor can delete the volume: it has no PV, or its PVs have been taken over for so long that
    /// no retry of the provisioner is still in flight.
    fn nobody_else_will_delete(&self) -> bool {
        let since = self.memory.takeovers.unbroken_since;
        let has_outlasted_retries = since.is_some_and(|since| self.as_of.after(since) >= RETRY_IN_FLIGHT);
        self.case.pvs.is_empty() || (self.case.is_taken_over() && has_outlasted_retries)
    }

    /// Since when this process has seen the volume free, with no long gap.
    fn free_since(&self) -> Timestamp {
        let seen = self.memory.removal.seen_free();
        seen.filter(|seen| seen.is_unbroken_at(self.as_of)).map_or(self.as_of, |seen| seen.since)
    }

    /// Whether the volume has stayed free since this snapshot began, so that the snapshot has all of its data.
    fn holds_last_write(&self, snapshot: &SafetySnapshot, free_since: Timestamp) -> bool {
        let Some(taken_while_free_since) = snapshot.free_since else { return false };
        // A sweep accepts a short gap after another run's snapshot, so that a change of leader needs no new snapshot. A
        // discard does not: nobody watches between two of its runs, and a person may have used the disk.
        let is_recent = free_since.after(snapshot.started) < LONGEST_UNSEEN && self.has_begun(snapshot);
        // A pod may have started just as its claim was deleted, and have ended before this run began.
        let follows_claim = self.mark.class.takes_claim() && self.case.is_claim_going();
        taken_while_free_since == free_since || (is_recent && !self.mark.class.is_by_order() && !follows_claim)
    }

    /// Returns false if the snapshot's start is further in the future than a difference between clocks can explain.
    fn has_begun(&self, snapshot: &SafetySnapshot) -> bool {
        snapshot.started.after(self.as_of) <= MINUTE
    }

    fn await_completion(&self, pending: &SafetySnapshot) -> Next {
        match self.as_of.after(pending.started) {
            age if age < LONGEST_WAIT => Next::Await(Awaited::Snapshot { percent: pending.percent }),
            age => give_up(format!("its snapshot {} has been pending for {}", pending.id, roughly(age))),
        }
    }

    /// What to do when the needed snapshot does not exist: take it, wait, or give up. `free_since` is None for a first
    /// snapshot.
    fn towards_snapshot(&self, free_since: Option<Timestamp>) -> Next {
        let is_new_failure = |snapshot: &&SafetySnapshot| {
            snapshot.state == SnapshotState::Error && snapshot.earlier_failures >= self.mark.failures
        };
        if let Some(failed) = self.snapshots().find(is_new_failure) {
            return give_up(format!("its snapshot {} ended in error", failed.id));
        }
        if self.expected_until(free_since.is_none()).is_some_and(|until| self.as_of < until) {
            return Next::Await(Awaited::SnapshotListed);
        }
        if let Some(why) = self.reason_to_take_no_more_snapshots() {
            return give_up(why);
        }
        // One second is added, because EC2 may round a snapshot's start time down to the second.
        let latest = self.case.snapshots().iter().rfind(|snapshot| self.has_begun(snapshot));
        let allowed_at = latest.map(|latest| latest.started.plus(BETWEEN_SNAPSHOTS + Duration::from_secs(1)));
        match allowed_at {
            Some(allowed_at) if self.case.judge.now < allowed_at => Next::Wait(Wait::BetweenSnapshots(allowed_at)),
            _ => self.take_snapshot(free_since),
        }
    }

    /// The time until which a snapshot that was asked for may exist although no read shows it.
    fn expected_until(&self, is_first: bool) -> Option<Timestamp> {
        let state = &self.memory.removal;
        if state.is_unsent() {
            return None;
        }
        let announced = self.mark.last.as_ref().filter(|last| match last.stage {
            Stage::SnapshotAsked => true,
            Stage::DetachAsked | Stage::Detaching | Stage::Forced => is_first,
            Stage::Started | Stage::Failed => false,
        });
        announced.map(|last| last.at.plus(SNAPSHOT_SETTLES)).max(state.snapshot_request().expected_until())
    }

    /// Why the removal must fail instead of taking another snapshot. The back-off after that failure keeps a removal
    /// that cannot finish from filling the account with snapshots.
    fn reason_to_take_no_more_snapshots(&self) -> Option<String> {
        let listed = self.snapshots().count() as u32;
        let last_ones = self.snapshots().filter(|snapshot| snapshot.free_since.is_some()).count() as u32;
        // The first snapshot that goes missing is replaced at once. Each further one needs a back-off first.
        if self.memory.snapshots_taken.saturating_sub(listed) > self.mark.failures + 1 {
            Some("its snapshots do not stay; check what deletes them or changes their tags".into())
        } else if !self.mark.class.is_by_order() && last_ones >= MOST_LAST_SNAPSHOTS + self.mark.failures {
            Some(format!("it is still there after {last_ones} snapshots; check what stops or interrupts its deletion"))
        } else {
            None
        }
    }

    fn take_snapshot(&self, free_since: Option<Timestamp>) -> Next {
        let judge = self.case.judge;
        let cluster_uid = if judge.inventory.has_cluster {
            judge.inventory.cluster_uid().unwrap_or_default()
        } else {
            snapshot::NO_CLUSTER
        };
        let retention = self.case.retention(self.mark.class);
        let details = || self.case.own_claim().map(ClaimDetails::of).unwrap_or_default();
        let claim_details = self.mark.class.takes_claim().then(details);
        let origin = Origin { cluster_uid, mark: self.mark, retention, free_since, claim_details };
        match snapshot::tags_for(self.volume, self.case.pv(), &origin) {
            Ok(tags) => {
                let volume = self.volume.id.clone();
                let description =
                    format!("Taken by ebs-janitor before deletion. To undo: ebs-janitor restore {volume}");
                let is_last = free_since.is_some();
                Next::Do(Step::Destructive(Destructive::Snapshot { volume, description, tags, is_last }))
            }
            Err(why) => give_up(why),
        }
    }
}
