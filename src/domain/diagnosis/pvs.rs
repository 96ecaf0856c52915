//! Why a PV or its volume stays, once Kubernetes has been asked, or has decided, to delete it.

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle, WayOut, obstacle};
use crate::domain::text::some_of;
use crate::domain::{
    advice::Advice,
    judge::{Case, Finding, Reason},
    model::{Claim, Class, Phase, Pv, VolumeState},
    stored::mark::Mark,
};

impl<'a> Diagnoser<'a> {
    pub(super) fn of_pv(&self, pv: &'a Pv) -> Option<Obstacle> {
        let deleted = pv.meta.deleted;
        if pv.is_released() {
            let marked = pv.mark.as_deref().and_then(Mark::parse).map(|mark| mark.since);
            return Some(self.released(pv).since([pv.last_transition, marked, deleted].into_iter().flatten().min()));
        }
        let obstacle = match (pv.phase, self.claim_of(pv), &pv.claim) {
            (Phase::Bound, None, Some(gone))
                if self.gaps.as_ref().is_none_or(|gaps| gaps.shows_claims_of(&gone.key.namespace)) =>
            {
                obstacle::awaiting_controller(&format!("claim {} is gone, but the PV is not released yet", gone.key))
            }
            _ if deleted.is_none() => return None,
            (Phase::Bound, Some(claim), _) => bound_to(claim),
            _ => self.attachment_remaining(pv).unwrap_or_else(|| finalizers_of(pv)),
        };
        Some(obstacle.since(deleted))
    }

    /// The claim that the PV's claimRef refers to. A later claim of the same name does not count.
    pub fn claim_of(&self, pv: &Pv) -> Option<&'a Claim> {
        let reference = pv.claim.as_ref()?;
        let claim = self.judge.inventory.cluster.claims.get(&reference.key)?;
        reference.uid.as_ref().is_none_or(|uid| *uid == claim.meta.uid).then_some(claim)
    }

    fn released(&self, pv: &'a Pv) -> Obstacle {
        let describe = Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta));
        let left_to_provisioner = |state: &str, usual_wait: &str| {
            self.attachment_remaining(pv).unwrap_or_else(|| match pv.why_no_provisioner_takes_it() {
                Some(why) => Cause::NoDeleter.because(format!("{state}, but {why}")).advising(describe.clone()),
                None => Cause::AwaitingProvisioner.because(format!("{state}, {usual_wait}")).advising(describe.clone()),
            })
        };
        let case = match &pv.volume {
            Some(id) if pv.has_ebs_driver() => self.judge.case(id),
            _ => return left_to_provisioner("it names no EBS volume", "so only its own provisioner can delete it"),
        };
        let verdict = case.verdict();
        let id = case.id;
        if let Some(keeper) = case.pvs.iter().find(|other| !other.is_released()) {
            let keeper = Name::of(ObjectKind::Pv, &keeper.meta);
            return Cause::Held
                .because(format!(
                    "{keeper} names {id} too, and wants it kept; set this PV to Retain to save it from the provisioner"
                ))
                .advising(Advice::RetainPv(pv.meta.key.name.clone()));
        }
        if let Some(obstacle) = verdict.holds.first().map(|hold| held(&case, hold)) {
            return obstacle;
        }
        match (verdict.class, verdict.finding.reason, case.volume) {
            (_, Reason::Cleared | Reason::BlockedByFinalizer, _) => {
                self.attachment_remaining(pv).unwrap_or_else(|| finalizers_of(pv))
            }
            (Some(Class::Vanished), ..) => Cause::VolumeGone.because(format!("{id} is gone, but its PV is left")),
            (None, ..) | (.., None) => {
                let finding = verdict.finding;
                Obstacle { next: finding.next, ..Cause::Unknown.because(format!("{id}: {}", finding.message)) }
            }
            (.., Some(volume)) if volume.state == VolumeState::Deleting => {
                Cause::AwaitingProvisioner.because(format!("EC2 is deleting {id}, and the PV goes after it"))
            }
            _ => still_attached(&case, Class::Released).unwrap_or_else(|| {
                left_to_provisioner(&format!("{id} is free"), "but the provisioner has not deleted it")
            }),
        }
    }

    fn attachment_remaining(&self, pv: &'a Pv) -> Option<Obstacle> {
        let record = self.judge.index.attachments_by_pv.get(pv.meta.name()).first()?;
        let name = Name::of(ObjectKind::VolumeAttachment, &record.meta);
        let message = format!("{name} still ties it to {}, and must be deleted first", record.node);
        Some(Cause::AttachmentRemaining.because(message).advising(Advice::Describe(name.clone())).behind(name))
    }

    /// The obstacle of an untracked volume or a stale attachment. These orphans have no released PV to show it for
    /// them.
    pub fn of_volume(&self, case: &Case) -> Option<Obstacle> {
        let verdict = case.verdict();
        let class = verdict.class.filter(|class| matches!(class, Class::Untracked | Class::StaleAttachment))?;
        // If a Terminating pod names the volume, then that pod is the thing to deal with, and not a stale attachment.
        let is_leaving = case.pods().iter().any(|pod| pod.meta.deleted.is_some());
        if class == Class::StaleAttachment && is_leaving {
            return None;
        }
        match verdict.holds.first() {
            Some(hold) => Some(held(case, hold)),
            None => still_attached(case, class),
        }
    }
}

fn finalizers_of(pv: &Pv) -> Obstacle {
    obstacle::finalizers(&Name::of(ObjectKind::Pv, &pv.meta), &pv.meta.finalizers)
}

fn bound_to(claim: &Claim) -> Obstacle {
    let key = &claim.meta.key;
    let name = Name::of(ObjectKind::Claim, &claim.meta);
    match claim.meta.deleted {
        Some(_) => {
            Cause::BoundToClaim.because(format!("claim {key} is Terminating, and goes first")).deferring_to(name)
        }
        None => Cause::BoundToClaim
            .because(format!("claim {key} is still bound to it; it keeps working, and goes when that claim does"))
            .advising(Advice::Describe(name.clone()))
            .behind(name),
    }
}

fn still_attached(case: &Case, class: Class) -> Option<Obstacle> {
    let hosts = case.targets(class);
    let first = Name::new(ObjectKind::Instance, hosts.first()?);
    let effect = match class {
        Class::StaleAttachment => "no other node can attach it",
        _ => "it cannot be deleted (VolumeInUse)",
    };
    let message = format!("{} is still attached to {}, where nothing uses it, so {effect}", case.id, some_of(hosts));
    Some(Cause::VolumeAttached.because(message).behind(first))
}

fn held(case: &Case, hold: &Finding) -> Obstacle {
    let holder = match hold.reason {
        Reason::ClaimExists => case.claims().next().map(|claim| Name::of(ObjectKind::Claim, &claim.meta)),
        Reason::UsedByPod => case.running_pods().first().map(|pod| Name::of(ObjectKind::Pod, &pod.meta)),
        Reason::Mounted | Reason::NodeNotReady | Reason::ForeignInstance | Reason::StillListed => case
            .attachments()
            .iter()
            .find_map(|attachment| Some(Name::new(ObjectKind::Instance, attachment.instance.as_ref()?))),
        _ => None,
    };
    Obstacle {
        next: hold.next.clone(),
        way_out: WayOut::Hold(hold.reason),
        waits_for: holder.or_else(|| Some(Name::new(ObjectKind::Volume, case.id))),
        ..Cause::Held.because(format!("{} is held ({}): {}", case.id, hold.reason, hold.message))
    }
}
