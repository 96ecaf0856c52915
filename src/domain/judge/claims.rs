//! Whether an idle claim may be deleted with its volume: by the policy `idle`, or by a person's order.

use std::time::Duration;

use super::{Case, Finding, Reason, doubt_about, non_orphans};
use crate::domain::{
    advice::Advice,
    model::{Claim, Class, HOUR, Key, Moment, Phase, Pv, Timestamp, Workload, roughly, tags},
    name::{Name, ObjectKind},
    stored::mark::Mark,
};

/// If a Retain PV is released more than this long after the janitor asked to delete its claim, then somebody else
/// deleted the claim.
const RELEASE_FOLLOWS_WITHIN: Duration = HOUR;

impl<'a> Case<'a> {
    /// The claim that the volume's only PV is bound to, even if that claim is Terminating.
    pub fn own_claim(&self) -> Option<&'a Claim> {
        let [pv] = self.pvs else { return None };
        let uid = pv.claim.as_ref()?.uid.as_deref()?;
        self.judge.index.claims_by_uid.iter(uid).next()
    }

    /// Whether the volume's claim is Terminating or gone.
    pub fn is_claim_going(&self) -> bool {
        self.own_claim().is_none_or(|claim| claim.meta.deleted.is_some())
    }

    /// Fails if the volume's claim is in use, or is not a claim that the janitor can delete. Holds are checked later.
    pub(super) fn check_claim_is_unused(&self) -> Result<(), Finding> {
        let explain = |finding: Finding| finding.advising(Advice::Explain(Name::new(ObjectKind::Volume, self.id)));
        let [pv] = self.pvs else {
            return Err(explain(Reason::Contested.because("more than one PV names its volume")));
        };
        if let Some(doubt) = doubt_about(pv) {
            return Err(doubt);
        }
        let in_use = |why: String| non_orphans::of_claim(self).unwrap_or_else(|| explain(Reason::Bound.because(why)));
        if let Some(pod) = self.pods().into_iter().find(|pod| !pod.finished) {
            return Err(in_use(format!("pod {} uses its claim", pod.meta.key)));
        }
        if let Some(attachment) = self.attachments().first() {
            return Err(in_use(format!("its volume is attached to {}", attachment.host())));
        }
        let Some(claim) = self.own_claim().filter(|claim| claim.meta.deleted.is_none()) else { return Ok(()) };
        if let Some(workload) = self.workloads_naming(claim).find(|it| it.will_run_again()) {
            return Err(in_use(format!("{:?} {} will use its claim again", workload.kind, workload.meta.key)));
        }
        match pv.phase {
            Phase::Bound => Ok(()),
            phase => Err(explain(Reason::Unclaimed.because(format!("its PV is {phase}")))),
        }
    }

    fn workloads_naming(&self, claim: &Claim) -> impl Iterator<Item = &'a Workload> + use<'a> {
        self.judge.index.workloads_by_claim.iter(&claim.meta.key)
    }

    /// The StatefulSet that the claim is named after, and the ordinal of its pod.
    pub(super) fn stateful_set_of(&self, claim: &Claim) -> Option<(&'a Workload, u32)> {
        let (stem, ordinal) = claim.meta.name().rsplit_once('-')?;
        let sets = &self.judge.index.workloads_by_claim_stem;
        Some((sets.iter(&Key::new(claim.meta.namespace(), stem)).next()?, ordinal.parse().ok()?))
    }

    /// Whether a sweep has asked to delete the volume's claim, and the claim is Terminating or gone. The sweep deletes
    /// the volume next.
    pub fn has_expired_claim(&self) -> bool {
        let [pv] = self.pvs else { return false };
        let mark = pv.mark.as_deref().and_then(Mark::parse).filter(|mark| mark.class == Class::ExpiredClaim);
        let Some((asked, mark)) = mark.and_then(|mark| Some((mark.claim_deleted?, mark))) else { return false };
        mark.binding == self.binding(Class::ExpiredClaim)
            && self.is_claim_going()
            && self.was_released_by_deletion_at(asked)
    }

    /// Whether the PV is already released after the janitor deleted its claim, while the last read of the claim is
    /// from before that deletion. PVs and claims are read separately, so either can be ahead.
    pub fn is_claim_read_outdated(&self) -> bool {
        let [pv] = self.pvs else { return false };
        if !matches!(pv.phase, Phase::Released | Phase::Failed) || self.is_claim_going() {
            return false;
        }
        let marks = pv.mark.as_deref().and_then(Mark::parse).into_iter().chain(self.mark_of_claim_discard());
        marks.filter_map(|mark| mark.claim_deleted).any(|asked| self.judge.now.after(asked) <= RELEASE_FOLLOWS_WITHIN)
    }

    /// False for a Retain PV that was released long after the janitor asked to delete its claim. That request failed,
    /// and whoever deleted the claim later counted on Retain.
    pub(super) fn was_released_by_deletion_at(&self, asked: Timestamp) -> bool {
        let released = |pv: &Pv| pv.last_transition.unwrap_or(self.judge.now);
        self.pvs.iter().all(|pv| pv.deletes || released(pv).after(asked) <= RELEASE_FOLLOWS_WITHIN)
    }

    /// The mark that a person's discard of the volume's current claim has left on the volume.
    pub fn mark_of_claim_discard(&self) -> Option<Mark> {
        let mark = Mark::parse(self.volume?.tags.get(tags::DISCARD)?)?;
        (mark.binding == self.binding(Class::DiscardedClaim)).then_some(mark)
    }

    /// How long the safety snapshot is kept if the volume is removed as this class.
    pub fn retention(&self, class: Class) -> Duration {
        let usual = self.judge.retention.span;
        let of_claims = self.snapshots().iter().filter(|it| it.is_for_claim).filter_map(|it| it.retention);
        let own = class.takes_claim().then_some(self.judge.policy.config.idle.retention.0);
        of_claims.chain(own).fold(usual, Duration::max)
    }

    /// The finding for a volume that has no hold, and that will be deleted together with its claim.
    pub(super) fn described_with_claim(&self, class: Class) -> Finding {
        let key = self.claim_keys().into_iter().next().unwrap_or_default();
        let (reason, cause) = match (self.judge.policy.order.discard(), self.idle_time_required(class)) {
            (Some(order), _) => (Reason::Discarded, format!("{} ordered claim {key} to go", order.by)),
            (None, Some(after)) => {
                (Reason::Expiring, format!("claim {key} expires after {} without use", roughly(after)))
            }
            (None, None) => (Reason::Expiring, format!("claim {key} has expired")),
        };
        match self.own_claim() {
            None => reason.because(format!("{cause}; the claim is deleted, and its volume will be deleted next")),
            Some(claim) if claim.meta.deleted.is_some() => {
                non_orphans::of_claim(self).unwrap_or_else(|| reason.because(cause))
            }
            Some(claim) => {
                let finished = Vec::from_iter(self.pods().iter().map(|pod| pod.meta.name()));
                let pods = match finished.as_slice() {
                    [] => String::new(),
                    names => format!("; its finished pods go too: {}", names.join(", ")),
                };
                reason.because(format!("{cause}{pods}{}", self.remark_on_scaling_up(claim)))
            }
        }
    }

    /// A warning, to append to a message, that a scaled-up StatefulSet would get an empty disk. Empty if the claim does
    /// not belong to a StatefulSet.
    pub(super) fn remark_on_scaling_up(&self, claim: &Claim) -> String {
        self.stateful_set_of(claim).map_or_else(String::new, |(set, ordinal)| {
            format!(
                "; without this claim, pod {}-{ordinal} gets an empty disk if its StatefulSet is scaled up",
                set.meta.name()
            )
        })
    }
}

/// The volume's claim, unless it is being deleted. After that point, no annotation or owner can save the claim.
fn living_claim<'a>(case: &Case<'a>) -> Option<&'a Claim> {
    case.own_claim().filter(|claim| claim.meta.deleted.is_none())
}

pub(super) fn another_claim(case: &Case) -> Option<Finding> {
    let own = case.own_claim().map(|claim| &claim.meta.uid);
    let key = &case.claims().find(|claim| Some(&claim.meta.uid) != own)?.meta.key;
    let finding = Reason::ClaimExists.because(format!("another claim, {key}, asks for its PV"));
    Some(finding.advising(Advice::Describe(Name::at(ObjectKind::Claim, key))))
}

pub(super) fn kept_by_owner(case: &Case) -> Option<Finding> {
    let claim = living_claim(case)?;
    let namespace = case.judge.inventory.cluster.namespaces.get(claim.meta.namespace());
    let name = if claim.wishes.keep {
        Name::of(ObjectKind::Claim, &claim.meta)
    } else {
        Name::of(ObjectKind::Namespace, &namespace.filter(|namespace| namespace.wishes.keep)?.meta)
    };
    Some(Reason::Keep.because(format!("{name} has the annotation {}", tags::KEEP)).advising(Advice::Describe(name)))
}

pub(super) fn owned(case: &Case) -> Option<Finding> {
    let claim = living_claim(case)?;
    let owner = claim.foreign_owner.as_ref()?;
    let finding =
        Reason::Owned.because(format!("claim {} belongs to {owner}, which may need it again", claim.meta.key));
    Some(finding.advising(Advice::Describe(Name::of(ObjectKind::Claim, &claim.meta))))
}

/// Holds a claim whose workload should have a pod. That pod may be about to start, or a quota may be refusing it.
pub(super) fn wanted_by_workload(case: &Case) -> Option<Finding> {
    let claim = living_claim(case)?;
    let set = case.stateful_set_of(claim).filter(|(set, ordinal)| set.wants_the_pod(*ordinal));
    let workload = case.workloads_naming(claim).find(|it| it.wants_a_pod()).or(set.map(|(set, _)| set))?;
    let (kind, key) = (workload.kind, &workload.meta.key);
    let finding = Reason::NamedByWorkload.because(format!("{kind:?} {key} should have a pod that uses its claim"));
    Some(finding.advising(Advice::DescribeWorkload(kind, key.clone())))
}
