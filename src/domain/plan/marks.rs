//! Where a volume's marks are stored, and which of them is valid.

use super::{MarkLocation, Memory, memory::OwnMark};
use crate::domain::stored::mark::DISCARD_LASTS;
use crate::domain::{
    judge::{Case, Verdict, announced_expiry},
    model::{Action, Class, HOUR, Kind, MINUTE, Moment, tags},
    stored::mark::Mark,
};

/// Where this volume's mark belongs.
pub fn home(case: &Case) -> MarkLocation {
    if case.judge.policy.order.marks_in_own_tag() {
        return MarkLocation::DiscardTag(case.id.clone());
    }
    match case.pvs.first() {
        Some(pv) => MarkLocation::Pv(pv.meta.reference(Kind::PersistentVolume)),
        None => MarkLocation::Tag(case.id.clone()),
    }
}

/// The mark at the location that [`home`] names, whether or not it is still valid. This process's own copy is used
/// instead where the stored mark may be out of date.
pub fn found(case: &Case, memory: &Memory) -> Option<Mark> {
    let stored = match home(case) {
        MarkLocation::Pv(_) => case.pvs[0].mark.as_deref().and_then(Mark::parse),
        MarkLocation::Tag(_) => in_tag(case, tags::MARK),
        MarkLocation::DiscardTag(_) => in_tag(case, tags::DISCARD),
        MarkLocation::Warning(_) => None,
    };
    let Some(OwnMark { mark: ours, stored_at, is_untagged }) = &memory.own_mark else { return stored };

    let reads_may_lag = stored_at.is_some_and(|at| case.judge.now < at.plus(MINUTE));
    let progress = |mark: &Mark| (mark.failures, mark.last.as_ref().map(|last| last.at));
    let is_ahead = stored.as_ref().is_some_and(|stored| stored.id() == ours.id() && progress(ours) >= progress(stored));
    if reads_may_lag || is_ahead || (*is_untagged && stored.is_none()) { Some(ours.clone()) } else { stored }
}

pub(super) fn in_tag(case: &Case, key: &str) -> Option<Mark> {
    Mark::parse(case.volume?.tags.get(key)?)
}

/// The mark that a sweep has left, even if the current run is a discard.
pub fn of_sweep(case: &Case) -> Option<Mark> {
    case.pvs.iter().find_map(|pv| Mark::parse(pv.mark.as_deref()?)).or_else(|| in_tag(case, tags::MARK))
}

/// The mark of a discard that may still be running, or be run again.
pub fn of_discard(case: &Case) -> Option<Mark> {
    in_tag(case, tags::DISCARD).filter(|mark| case.judge.now.after(mark.since) < DISCARD_LASTS + HOUR)
}

/// Whether the mark was made for this very volume, PV and claim, and nobody has attached the
/// volume since.
pub fn is_bound_to(case: &Case, mark: &Mark, memory: &Memory) -> bool {
    mark.binding == case.binding(mark.class)
        && mark.since <= case.judge.now
        && case.volume.and_then(|volume| volume.last_attached()) <= mark.attached
        && memory.voided.as_ref().is_none_or(|voided| *voided != mark.id())
}

/// Whether the mark is still valid: the volume has been in the verdict's class without a break since it was marked.
pub fn counts(case: &Case, verdict: &Verdict, mark: &Mark, memory: &Memory) -> bool {
    verdict.class == Some(mark.class)
        && !verdict.ends_orphanhood()
        && is_bound_to(case, mark, memory)
        && (!mark.class.is_by_order() || case.judge.now.after(mark.since) < DISCARD_LASTS)
        && (mark.class != Class::ExpiredClaim || is_warning_in_force(case, mark))
        && (mark.class != Class::StaleAttachment
            || case.targets(mark.class).iter().all(|host| mark.hosts.contains(host)))
}

/// Whether the claim still shows the warning that this mark stands for, and has not been used since.
fn is_warning_in_force(case: &Case, mark: &Mark) -> bool {
    case.is_claim_going()
        || (case.own_claim().and_then(announced_expiry).is_some() && case.last_known_use() <= mark.since)
}

/// The expiry warning on the volume's claim, if this run may remove it. A warning that came without a mark, such as one
/// copied from another cluster, is removed only while the `idle` policy is on. Otherwise the janitor may lack the right
/// to patch claims.
pub(super) fn warning(case: &Case) -> Option<MarkLocation> {
    let claim = case.own_claim().filter(|claim| claim.expires.is_some() && claim.meta.deleted.is_none())?;
    let is_ours = case.judge.policy.action(Class::ExpiredClaim) != Action::None
        || of_sweep(case).is_some_and(|mark| mark.class == Class::ExpiredClaim);
    is_ours.then(|| MarkLocation::Warning(claim.meta.reference(Kind::PersistentVolumeClaim)))
}

/// Every location that holds a mark of this cluster's.
pub fn places(case: &Case) -> Vec<MarkLocation> {
    if case.judge.policy.order.marks_in_own_tag() {
        return Vec::from_iter(in_tag(case, tags::DISCARD).map(|_| home(case)));
    }
    let annotated = case.pvs.iter().filter(|pv| pv.mark.is_some());
    let mut places: Vec<MarkLocation> =
        annotated.map(|pv| MarkLocation::Pv(pv.meta.reference(Kind::PersistentVolume))).collect();
    // Another cluster's janitor may have marked a volume that we see too.
    let tagged = in_tag(case, tags::MARK);
    if tagged.is_some_and(|mark| mark.binding == Case { pvs: &[], ..*case }.binding(Class::Untracked)) {
        places.push(MarkLocation::Tag(case.id.clone()));
    }
    places.extend(warning(case));
    places
}
