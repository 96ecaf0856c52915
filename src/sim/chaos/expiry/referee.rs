//! Checks the rules that must hold when a claim or its volume is deleted. The checks use neither the judge nor the
//! planner, so that a bug in those cannot hide itself.

use std::time::Duration;

use super::{
    AFTER, Run, WARNING,
    owners::{Habit, Use},
};
use crate::{
    domain::{
        model::{ClusterChange, Key, MINUTE, Moment, ObjectRef, SnapshotState},
        recovery::Backup,
    },
    sim::{chaos::contents::snapshots_of, chaos::referee::require, link::Call},
};

/// How old a read may be when it justifies a call. The janitor may miss a change that is newer than this.
const EVIDENCE_LIFE: Duration = Duration::from_secs(10);

impl Run {
    fn owner_of(&self, claim: &Key) -> Option<usize> {
        self.owners.iter().position(|owner| owner.disk.claim == *claim)
    }

    /// Records when the janitor warns an owner or takes a warning back. Runs after each call that succeeds.
    pub(super) fn note_write(&mut self, call: &Call) {
        let now = self.world.now();
        match call {
            Call::Cluster(ClusterChange::WarnClaim { claim, warning }) => {
                let n = self.owner_of(&claim.key).expect("every claim has an owner");
                self.owners[n].annotated = warning.as_ref().map(|_| now);
                self.owners[n].told = None;
                self.outcome
                    .tally
                    .count("expiry", if warning.is_some() { "claim warned" } else { "warning taken back" });
            }
            Call::Event(about) => {
                if let Some(n) = self.owner_of(&about.key).filter(|n| self.owners[*n].annotated.is_some()) {
                    self.owners[n].told.get_or_insert(now);
                }
            }
            _ => {}
        }
    }

    /// Reports a violation if the janitor sends the deletion of a claim that must stay.
    pub(super) fn check_deletion_of(&mut self, claim: &ObjectRef) {
        let n = self.owner_of(&claim.key).expect("every claim has an owner");
        if self.claim_of(n).is_none_or(|claim| claim.meta.deleted.is_some()) {
            return;
        }
        self.outcome.tally.count("expiry", "claim deleted");
        if let Err(why) = self.check_may_be_deleted(n) {
            self.report_violation(format!("claim {} of {:?} is deleted, but {why}", claim.key, self.owners[n].habit));
        }
    }

    fn check_may_be_deleted(&self, n: usize) -> Result<(), String> {
        let (owner, now, ec2) = (&self.owners[n], self.world.now(), self.world.ec2.borrow());
        let is_exempt =
            matches!(owner.habit, Habit::IsAnOperator | Habit::WaitsForQuota | Habit::UsesRetain | Habit::IsOutOfScope);
        require(!is_exempt, "it may never expire")?;
        require(owner.kept_since.is_none_or(|since| now.after(since) <= EVIDENCE_LIFE), "it is kept")?;
        require(owner.told.is_some_and(|told| now.after(told) >= WARNING), "it has not had its whole warning")?;
        // docs/safety.md allows the janitor to miss a use that no janitor watched and that CloudWatch does not show
        // yet. CloudWatch gets one minute more than its delay before a use counts as shown.
        let can_be_known = |it: &Use| {
            let age = now.after(it.began);
            let is_watched = self.watching_since.is_some_and(|since| since < it.began) || now < it.ended;
            age > ec2.cloudwatch.delay + MINUTE || (is_watched && age > EVIDENCE_LIFE)
        };
        let was_used = owner.uses.iter().any(|it| now.after(it.ended) < AFTER && can_be_known(it));
        require(!was_used, "it was used within its time")?;
        let is_saved = snapshots_of(&ec2, &owner.disk.id).any(|snapshot| snapshot.state == SnapshotState::Completed);
        require(is_saved, "it has no completed snapshot")?;
        let cluster = self.world.cluster.borrow();
        let deleter = cluster.pv(&owner.disk.pv).and_then(|pv| pv.deleter.provisioned_by.as_deref());
        require(deleter == Some("ebs-janitor"), "its PV is not taken over")
    }

    /// Checks once, after the volume is deleted, that a restore would work. The newest snapshot must hold the last
    /// write, and at least one snapshot must hold the claim's labels.
    pub(super) fn check_undo(&mut self, n: usize) {
        let (owner, ec2) = (&self.owners[n], self.world.ec2.borrow());
        if owner.is_undo_checked || !ec2.deleted.contains_key(&owner.disk.id) {
            return;
        }
        let completed =
            snapshots_of(&ec2, &owner.disk.id).filter(|snapshot| snapshot.state == SnapshotState::Completed);
        let mut backups = Vec::from_iter(completed.cloned().filter_map(Backup::recognise));
        Backup::share_claim_details(&mut backups);
        let newest = backups.iter().max_by_key(|backup| backup.snapshot.started);
        // docs/safety.md allows a write to be lost in "the five-minute window": the use began and ended between two
        // reads of a free volume. A pod that slips in is no such case, because the janitor can see it.
        let is_in_window = |backup: &Backup| {
            let is_just_after = |it: &Use| {
                it.began >= backup.snapshot.started - EVIDENCE_LIFE
                    && it.ended.after(backup.snapshot.started) < MINUTE * 5
            };
            owner.habit != Habit::SlipsIn && owner.uses.last().is_some_and(is_just_after)
        };
        let can_be_restored = newest.is_some_and(|backup| {
            let details = backup.usable().ok().and_then(|recipe| recipe.claim_details.as_ref());
            let has_last_write = ec2.snapshot_contents[&backup.snapshot.id] == ec2.content_of(&owner.disk.id);
            (has_last_write || is_in_window(backup))
                && backup.claim() == Some(&owner.disk.claim)
                && details.is_some_and(|details| details.labels.contains_key("app"))
        });
        let what = format!("claim {} of {:?} cannot be restored as it was", owner.disk.claim, owner.habit);
        drop(ec2);
        self.owners[n].is_undo_checked = true;
        if !can_be_restored {
            self.report_violation(what);
        }
    }

    /// Returns a violation message for the first abandoned claim whose volume or PV still exists.
    pub(super) fn unfinished(&self) -> Option<String> {
        let is_left = |owner: &&super::Owner| {
            matches!(owner.habit, Habit::Gone | Habit::CopiesManifest)
                && (!owner.is_undo_checked || self.world.cluster.borrow().pv(&owner.disk.pv).is_some())
        };
        self.owners.iter().find(is_left).map(|owner| format!("claim {} never expires", owner.disk.claim))
    }
}
