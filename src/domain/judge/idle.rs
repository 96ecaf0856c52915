//! Idle volumes: they cost money and nothing uses them, but nobody has asked to delete them.

use serde::Serialize;
use strum::{Display, EnumIter};

use super::{Case, Reason};
use crate::domain::{
    advice::Advice,
    inventory::Source,
    model::{Claim, Kind, Phase, Pv, Timestamp, Volume, VolumeState, Workload, tags},
    name::{Name, ObjectKind},
    text::count,
};

/// Why a volume is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum IdleKind {
    /// The volume's claim exists, but no pod uses it.
    Claim,
    /// The claim was deleted, and the reclaim policy Retain kept the volume.
    Retained,
    /// The PV is Available, and no claim has taken it.
    Unclaimed,
    /// The volume has this cluster's tag, but no PV and no provisioner's tag.
    Leftover,
}

#[derive(Debug, PartialEq)]
pub struct Idle {
    pub kind: IdleKind,
    /// Since when the volume has been unused, as far as Kubernetes knows. This is never the volume's creation time,
    /// which says nothing about its last use.
    pub since: Option<Timestamp>,
    /// Why the volume is idle.
    pub message: String,
    pub next: Option<Advice>,
}

impl Case<'_> {
    pub fn idle(&self) -> Option<Idle> {
        let volume = self.volume.filter(|it| it.attachments.is_empty() && it.state == VolumeState::Available)?;
        if self.other_account().is_some() {
            return None;
        }
        let needed = [Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::Pod].map(Source::Objects);
        if needed.into_iter().chain([Source::Account]).any(|source| self.judge.inventory.lacks(source)) {
            return None;
        }
        let in_phase = |phases: &[Phase]| self.pvs.iter().find(|pv| phases.contains(&pv.phase) && !pv.is_released());
        if let Some(pv) = in_phase(&[Phase::Bound, Phase::Pending]) {
            return self.idle_claim(pv);
        }
        // A claim that asks for the volume's PV still wants the volume, even if that PV is gone.
        if self.claims().chain(self.claims_for_its_first_pv()).next().is_some() {
            return None;
        }
        let (kind, pv, message) = if let Some(pv) = in_phase(&[Phase::Available]) {
            let message = match &pv.claim {
                Some(claim) => format!("its PV is reserved for claim {}, which has not taken it", claim.key),
                None => "no claim has taken its PV".to_owned(),
            };
            (IdleKind::Unclaimed, pv, message)
        } else if let Some(pv) = in_phase(&[Phase::Released, Phase::Failed]) {
            let claim = pv.claim.as_ref().map_or("its claim".to_owned(), |claim| format!("claim {}", claim.key));
            (IdleKind::Retained, pv, format!("{claim} was deleted, and the policy Retain kept the disk"))
        } else {
            return self.leftover(volume);
        };
        Some(self.discardable(kind, pv.last_transition, message))
    }

    /// An idle volume with the advice to discard it, or with the reason why a discard would be refused.
    fn discardable(&self, kind: IdleKind, since: Option<Timestamp>, message: String) -> Idle {
        let finding = self.with_discard_advice(Reason::Discarded.because(message));
        Idle { kind, since, message: finding.message, next: finding.next }
    }

    fn idle_claim(&self, pv: &Pv) -> Option<Idle> {
        let claim = self.claims().next()?;
        if pv.phase != Phase::Bound {
            return None;
        }
        let pods = self.pods();
        let mut workloads = self.judge.index.workloads_by_claim.iter(&claim.meta.key);
        if pods.iter().any(|pod| !pod.finished) || workloads.any(Workload::will_run_again) {
            return None;
        }
        let seen_in_use = self.judge.inventory.cluster.claims_seen_in_use.get(&claim.meta.key).copied();
        let since = pods.iter().filter_map(|pod| pod.finished_at).chain(claim.unused_since).chain(seen_in_use).max();
        let mut message = self.why_claim_is_idle(claim) + &self.remark_on_scaling_up(claim);
        if let Err(why) = self.expires_after() {
            message += &format!("; it does not expire, because {why}");
        }
        let next = match self.refusal_of_claim_discard() {
            None => Some(Advice::DiscardClaim(claim.meta.key.clone())),
            Some(refusal) => {
                message += &format!("; it cannot be discarded, because {}", refusal.message);
                refusal.next.or_else(|| Some(Advice::Explain(Name::of(ObjectKind::Claim, &claim.meta))))
            }
        };
        Some(Idle { kind: IdleKind::Claim, since, message, next })
    }

    /// Says why the claim is idle, by naming the workload or pod that used it.
    fn why_claim_is_idle(&self, claim: &Claim) -> String {
        let replica = self.stateful_set_of(claim);
        let user = self.judge.index.workloads_by_claim.iter(&claim.meta.key).min_by_key(|it| it.finished);
        match (user.filter(|it| !it.finished || replica.is_none()), replica) {
            (Some(job), _) if job.finished => format!("Job {} used it, and has finished", job.meta.key),
            (Some(it), _) if it.kind == Kind::CronJob => format!("CronJob {} uses it, and is suspended", it.meta.key),
            (Some(it), _) if it.replicas == Some(0) => {
                format!("{:?} {} uses it, and is scaled to zero", it.kind, it.meta.key)
            }
            (Some(it), _) => format!("{:?} {} names it, and has no pod now", it.kind, it.meta.key),
            (None, Some((set, ordinal))) => {
                let replicas = count(set.replicas.unwrap_or(1) as usize, "replica");
                format!("StatefulSet {} has {replicas}, and this is the claim of its pod {ordinal}", set.meta.key)
            }
            (None, None) if Kind::WORKLOADS.iter().any(|kind| self.judge.inventory.lacks(Source::Objects(*kind))) => {
                "no running pod names its claim, but the workloads could not be listed".to_owned()
            }
            (None, None) => match self.pods().first() {
                Some(pod) => format!("pod {} used it, and has finished", pod.meta.key),
                None => "no pod and no workload names its claim".to_owned(),
            },
        }
    }

    fn leftover(&self, volume: &Volume) -> Option<Idle> {
        let is_leftover = self.pvs.is_empty()
            && self.judge.owns(volume)
            && tags::provisioned_as(&volume.tags).next().is_none()
            && tags::of_control_plane(&volume.tags).is_none()
            && self.judge.index.workloads_by_inline.get(self.id).is_empty()
            && self.judge.index.pods_by_inline.iter(self.id).all(|pod| pod.finished)
            && !self.judge.inventory.cluster.is_virtual();
        let message =
            "it has this cluster's tag, but no PV and no provisioner's tag, so it may be the disk of a former node";
        if is_leftover { Some(self.discardable(IdleKind::Leftover, None, message.into())) } else { None }
    }
}
