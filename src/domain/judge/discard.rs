//! Whether a person's discard may take a volume. Holds are checked afterwards, as for any orphan.

use super::{Case, Finding, Owner, Reason, doubt_about, fleet::dormant, non_orphans};
use crate::domain::{
    advice::{Advice, SweepOrder},
    inventory::Absence,
    model::{Class, Moment, Phase, SnapshotState, Volume, VolumeState, roughly, tags},
    name::{Name, ObjectKind},
    policy::{Consent, Discard},
};

impl Case<'_> {
    /// Why a discard of this volume would be refused now. Reports advise a discard only if there is no such reason.
    pub fn refusal_of_discard(&self) -> Option<Finding> {
        let admitted = self.unless_unreadable(self.class_if_discarded());
        admitted.map_or_else(Some, |class| self.holds(class).into_iter().next())
    }

    /// Why a discard of the volume's claim would be refused now.
    pub fn refusal_of_claim_discard(&self) -> Option<Finding> {
        let admitted = self.unless_unreadable(self.class_if_claim_discarded());
        admitted.map_or_else(Some, |class| self.holds(class).into_iter().next())
    }

    pub(super) fn class_under_discard(&self, order: &Discard) -> Result<Class, Finding> {
        let consent =
            order.volumes.get(self.id).ok_or_else(|| Reason::NotInPlan.because("the order does not name it"))?;
        let class = if order.with_claim.contains(self.id) {
            self.class_if_claim_discarded()?
        } else {
            self.class_if_discarded()?
        };
        let is_gone_or_deleting = self.volume.is_none_or(|volume| volume.state == VolumeState::Deleting);
        // Consent does not matter if a hold stops the discard anyway, and the hold is the better reason to show.
        if is_gone_or_deleting || !self.holds(class).is_empty() {
            return Ok(class);
        }
        match consent {
            Consent::Given { binding } if *binding == self.binding(class) => Ok(class),
            _ => Err(Reason::NotInPlan.because("it or its PV has changed since the order was given")),
        }
    }

    fn class_if_discarded(&self) -> Result<Class, Finding> {
        if let Some(finding) = self.refusal_from_pvs() {
            return Err(finding);
        }
        let Some(volume) = self.volume else { return self.class_once_gone() };
        if volume.state == VolumeState::Deleting {
            // If the volume has PVs, the discard goes on, because it must clear them once the volume is gone.
            return self.pv().map(|_| Class::Discarded).ok_or_else(|| Reason::Deleting.because("EC2 is deleting it"));
        }
        let owner = self.owner();
        if let Owner::Neighbour(_, finding) | Owner::Contested(_, finding) = owner {
            // The finding's advice is a command for another context, so it is left out.
            return Err(Finding { next: None, ..finding });
        }
        if let Some(attachment) = volume.attachments.first() {
            let host = attachment.host();
            let finding = Reason::Attached.because(format!("it is attached to {host}, and discard never detaches"));
            return Err(finding.advising(Advice::DescribeVolume(self.id.clone())));
        }
        match owner {
            Owner::Here => self.check_ours(volume)?,
            other => self.check_ownerless(volume, &other)?,
        }
        self.check_ready_for_mark(volume)?;
        Ok(Class::Discarded)
    }

    fn class_if_claim_discarded(&self) -> Result<Class, Finding> {
        let Some(volume) = self.volume else {
            return if self.is_claim_going() {
                self.class_once_gone()
            } else {
                self.class_without_volume(false, false)
            };
        };
        if self.pvs.is_empty() {
            return Err(non_orphans::without_pv(volume));
        }
        self.check_claim_is_unused()?;
        if volume.state == VolumeState::Deleting {
            return Ok(Class::DiscardedClaim);
        }
        if let Owner::Neighbour(_, finding) | Owner::Contested(_, finding) = self.owner() {
            return Err(finding);
        }
        let unused_for = self.judge.now.after(self.last_known_use());
        if self.idle_time_required(Class::DiscardedClaim).is_some_and(|required| unused_for < required) {
            return Err(Reason::Bound.because(format!("its claim was in use {} ago", roughly(unused_for))));
        }
        self.check_account()?;
        self.check_ready_for_mark(volume)?;
        Ok(Class::DiscardedClaim)
    }

    fn check_account(&self) -> Result<(), Finding> {
        if self.judge.has_node_in_account() {
            Ok(())
        } else {
            Err(Reason::OwnerInDoubt.because("no Node of the cluster is an instance of this account"))
        }
    }

    fn check_ready_for_mark(&self, volume: &Volume) -> Result<(), Finding> {
        self.require_all_read()?;
        if !tags::has_room(&volume.tags) && !volume.tags.contains_key(tags::DISCARD) {
            let message = format!("it has {} tags, so there is no room for the mark; remove one", tags::MOST);
            return Err(Reason::TagsFull.because(message).advising(Advice::DescribeVolume(self.id.clone())));
        }
        Ok(())
    }

    fn refusal_from_pvs(&self) -> Option<Finding> {
        let bound = self.pvs.iter().find(|pv| matches!(pv.phase, Phase::Bound | Phase::Pending)).map(|pv| {
            let message = match &pv.claim {
                Some(claim) if pv.phase == Phase::Bound => format!(
                    "its PV is bound to claim {}, and discard deletes a claim only if it is given that claim",
                    claim.key
                ),
                _ => format!("its PV {} is {}", pv.meta.name(), pv.phase),
            };
            Reason::Bound.because(message).advising(Advice::Explain(Name::of(ObjectKind::Pv, &pv.meta)))
        });
        bound.or_else(|| self.pvs.iter().find_map(|pv| doubt_about(pv)))
    }

    /// The class of a volume that EC2 does not show, under a discard. Its PV is cleared only if a safety snapshot shows
    /// that an earlier discard deleted the volume and was then interrupted.
    fn class_once_gone(&self) -> Result<Class, Finding> {
        let is_here = self.pvs.iter().all(|pv| pv.location_outside(&self.judge.inventory.account.region).is_none());
        let is_saved = self.snapshots().iter().any(|snapshot| {
            snapshot.state == SnapshotState::Completed
                && self.judge.inventory.cluster_uid() == Some(&snapshot.cluster_uid)
        });
        match self.absence() {
            Some(Absence::Gone) if !self.pvs.is_empty() && is_here && self.is_cleared() => {
                Err(Reason::Cleared.because("it is gone"))
            }
            Some(Absence::Gone) if !self.pvs.is_empty() && is_here && is_saved => Ok(Class::Vanished),
            Some(Absence::Gone) => self.class_without_volume(false, false),
            _ => self.class_without_volume(true, false),
        }
    }

    /// Checks that a discard may take this volume of the cluster that is being judged.
    fn check_ours(&self, volume: &Volume) -> Result<(), Finding> {
        let judge = self.judge;
        self.check_account()?;
        if !self.pvs.is_empty() {
            if !self.pvs.iter().all(|pv| pv.is_released()) {
                return Ok(());
            }
            let sweep = SweepOrder { only: Some(self.id.clone()), skips_grace: true, ..SweepOrder::default() };
            let finding = Reason::Released
                .because("Kubernetes released it for deletion, so a sweep deletes it, and discard does not");
            return Err(finding.advising(Advice::Sweep(sweep)));
        }
        if !judge.owns(volume) {
            let message = "no PV here names it, and it lacks this cluster's tag with the value owned";
            return Err(Reason::NotProvisioned.because(message).advising(Advice::DescribeVolume(self.id.clone())));
        }
        let doubt =
            if judge.looks_untracked(volume) { judge.untracked_refusal().cloned() } else { judge.doubt_if_virtual() };
        doubt.map_or(Ok(()), Err)
    }

    /// Checks that a discard may take this volume, which belongs to no cluster that was read.
    fn check_ownerless(&self, volume: &Volume, owner: &Owner) -> Result<(), Finding> {
        if !self.judge.inventory.others.census.as_ref().is_some_and(|census| census.is_complete) {
            return Err(Reason::Unreadable.because("it is not known which clusters are alive"));
        }
        let is_teardown = self.judge.policy.order.options().teardown.is_some();
        let has = |key| is_teardown && volume.tags.contains_key(key);
        Err(match owner {
            Owner::Unread { name, evidence } => Reason::ClusterAlive
                .because(format!("it is tagged for cluster {name}, which is alive ({evidence}); give its --context")),
            Owner::Dormant { name, sign } => {
                let finding = dormant(name, sign);
                finding.reason.because(format!("{}; if you know that it is gone, give --gone", finding.message))
            }
            Owner::Nobody => {
                Reason::NotProvisioned.because("no PV names it, and its tags show no cluster and no provisioner")
            }
            _ if has(tags::RETAINED) => Reason::WasRetained
                .because("its PV was Retain, kept or protected, so it can be discarded only by its id"),
            _ if has(tags::RESTORED_FROM) => {
                Reason::Restored.because("it was restored from a snapshot, so it can be discarded only by its id")
            }
            _ => return Ok(()),
        })
    }
}
