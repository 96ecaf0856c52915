//! Whether a person's order covers a volume. The holds come after this, as for any orphan.

use std::collections::BTreeSet;

use super::{Case, Finding, Judge, Reason, doubt_about};
use crate::domain::{
    advice::{Advice, SweepOrder},
    inventory::Absence,
    model::{Class, Phase, SnapshotState, Volume, VolumeId, VolumeState, tags},
    name::{Name, Sort},
    policy::{Discard, Ownerless},
};

impl Judge<'_> {
    /// The order for these volumes, bound to what they are now.
    pub fn order_to_discard(&self, volumes: &BTreeSet<VolumeId>, by: String, ownerless: Option<Ownerless>) -> Discard {
        let volumes = volumes.iter().map(|id| (id.clone(), self.case(id).binding(Class::Discarded))).collect();
        Discard { by, volumes, ownerless }
    }
}

impl Case<'_> {
    pub(super) fn class_under(&self, order: &Discard) -> Result<Class, Finding> {
        let shown =
            order.volumes.get(self.id).ok_or_else(|| Reason::NotInPlan.because("the order does not name it"))?;
        if let Some(finding) = self.pv_in_the_way(order) {
            return Err(finding);
        }
        let Some(volume) = self.volume else { return self.class_once_gone() };
        if volume.state == VolumeState::Deleting {
            // Its PVs are cleared once it is gone.
            return self.pv().map(|_| Class::Discarded).ok_or_else(|| Reason::Deleting.because("EC2 is deleting it"));
        }
        if let Some(attachment) = volume.attachments.first() {
            let host = attachment.instance.as_ref().map_or("an ECS or Fargate task", |id| id.as_str());
            let finding = Reason::Attached.because(format!("it is attached to {host}, and discard never detaches"));
            return Err(finding.then(Advice::DescribeVolume(self.id.clone())));
        }
        match &order.ownerless {
            Some(ownerless) => self.check_ownerless(volume, ownerless)?,
            None if self.pvs.is_empty() => self.check_ours(volume)?,
            None if self.pvs.iter().all(|pv| pv.is_released()) => {
                let sweep = SweepOrder { only: Some(self.id.clone()), skips_grace: true, ..SweepOrder::default() };
                let finding =
                    Reason::Released.because("Kubernetes released it for deletion, so it is a sweep's to take");
                return Err(finding.then(Advice::Sweep(sweep)));
            }
            None => {}
        }
        // A hold stops it just as well, and says more.
        if *shown == self.binding(Class::Discarded) || !self.holds(Class::Discarded).is_empty() {
            Ok(Class::Discarded)
        } else {
            Err(Reason::NotInPlan.because("it or its PV has changed since the order was given"))
        }
    }

    fn pv_in_the_way(&self, order: &Discard) -> Option<Finding> {
        if let Some(pv) = self.pv().filter(|_| order.ownerless.is_some()) {
            return Some(
                Reason::ClusterAlive.because(format!("PV {} names it, so it is that cluster's", pv.meta.name())),
            );
        }
        let bound = self.pvs.iter().find(|pv| matches!(pv.phase, Phase::Bound | Phase::Pending)).map(|pv| {
            let message = match pv.claim.as_ref().filter(|_| pv.phase == Phase::Bound) {
                Some(claim) => format!("its PV is bound to claim {}, and discard never deletes a claim", claim.key),
                None => format!("its PV {} is {}", pv.meta.name(), pv.phase),
            };
            let describe = || Advice::Describe(Name::of(Sort::Pv, &pv.meta));
            Reason::Bound.because(message).then(self.idle().map_or_else(describe, |idle| idle.next))
        });
        bound.or_else(|| self.pvs.iter().find_map(|pv| doubt_about(pv)))
    }

    /// Only a safety snapshot shows that a discard deleted it, and was cut short before its PV.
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

    fn check_ours(&self, volume: &Volume) -> Result<(), Finding> {
        if !self.judge.owns(volume) {
            let message = "no PV here names it, and it lacks this cluster's tag with the value owned";
            return Err(Reason::NotProvisioned.because(message).then(Advice::DescribeVolume(self.id.clone())));
        }
        let refusal = self.judge.looks_untracked(volume).then(|| self.judge.untracked_refusal()).flatten();
        refusal.cloned().map_or(Ok(()), Err)
    }

    fn check_ownerless(&self, volume: &Volume, order: &Ownerless) -> Result<(), Finding> {
        let unknown = || Reason::Unreadable.because("it is not known which clusters are alive");
        let live = self.judge.inventory.account.live_clusters.as_ref().ok_or_else(unknown)?;
        let has = |key| order.is_teardown && volume.tags.contains_key(key);
        let is_unattributed = tags::is_unattributed(&volume.tags);
        // A cluster that has no name shows in no tag, and such are the ones that leave unattributed volumes.
        let silent = order.silent.iter().filter(|_| is_unattributed);
        let mut unread = order.unread(live);
        unread.extend(order.unvouched(silent));
        Err(if let Some(name) = tags::clusters_named(&volume.tags).find(|name| live.contains(*name)) {
            Reason::ClusterAlive.because(format!("it is tagged for cluster {name}, which is alive; give its --context"))
        } else if tags::clusters_named(&volume.tags).next().is_none() && !is_unattributed {
            Reason::NotProvisioned.because("no PV names it, and its tags show no cluster and no provisioner")
        } else if has(tags::RETAINED) {
            Reason::WasRetained.because("its PV was Retain, kept or protected, so it goes only by its id")
        } else if has(tags::RESTORED_FROM) {
            Reason::Restored.because("it was restored from a snapshot, so it goes only by its id")
        } else if !unread.is_empty() {
            Reason::ClusterUnread.because(order.refusal(&unread))
        } else {
            return Ok(());
        })
    }
}
