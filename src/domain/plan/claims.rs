//! The steps that only an idle claim has: the warning, the reminder, and the deletion of the claim itself.

use std::time::Duration;

use super::{
    Assessment, Awaited, Bookkeeping, Destructive, MOST_TAKEOVERS, Memory, Next, Protective, Step, Wait, marks,
    removal::{Removal, give_up},
};
use crate::domain::{
    judge::{Case, announced_expiry},
    model::{Action, Class, DAY, HOUR, Kind, MINUTE, Moment, Phase, Timestamp},
    stored::{mark::Mark, takeover},
};

const REMINDER_COMES_BEFORE: Duration = DAY;
/// The expiry date on the claim is rewritten only if the true date is more than this much later.
const DATE_MAY_SLIP_BY: Duration = HOUR;
/// How long Kubernetes gets to remove a deleted claim and release its PV.
const RELEASE_TAKES: Duration = MINUTE.saturating_mul(2);
/// Kubernetes drops an Event after this long.
const EVENT_LASTS: Duration = HOUR;

/// The warning or reminder that the owner of an expiring claim still has to get, if any.
pub fn tell_owner(Assessment { case, mark, .. }: &Assessment, due: Timestamp) -> Option<Step> {
    let Some(claim) = case.own_claim().filter(|claim| claim.meta.deleted.is_none()) else {
        // The claim is gone or being deleted, so it cannot get a warning. If the volume has no valid mark, remove any
        // leftover marks, and leave the volume to the other rules.
        return mark.is_none().then(|| Step::Protective(Protective::Unmark(marks::places(case))));
    };
    let reference = claim.meta.reference(Kind::PersistentVolumeClaim);
    let now = case.judge.now;
    let is_date_right = announced_expiry(claim).is_some_and(|announced| due.after(announced) <= DATE_MAY_SLIP_BY);
    let step = match mark {
        Some(mark) if is_date_right || mark.last.is_some() => {
            let was_warned_long_ago = due.after(mark.since) > REMINDER_COMES_BEFORE + HOUR;
            let is_last_day = now < due && due.after(now) <= REMINDER_COMES_BEFORE;
            let is_reminder_due = was_warned_long_ago && is_last_day && !mark.reminded;
            if !is_reminder_due {
                return None;
            }
            Bookkeeping::RemindOwner { claim: reference, expires: due }
        }
        _ => {
            let expires = up_to_the_second(case.expiry_if_warned_at(now));
            Bookkeeping::WarnOwner { claim: reference, binding: case.binding(Class::ExpiredClaim), expires }
        }
    };
    Some(Step::Bookkeeping(step))
}

/// Rounds up to a whole second.
fn up_to_the_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).unwrap_or(time)
}

/// Posts an Event on an idle claim whose `expire-after` is not a valid duration, and again when that Event is dropped.
pub fn report_bad_expiry(case: &Case, memory: &Memory) -> Option<Next> {
    if case.judge.policy.action(Class::ExpiredClaim) == Action::None {
        return None;
    }
    let why = case.expires_after().err()?;
    let claim = case.own_claim()?.meta.reference(Kind::PersistentVolumeClaim);
    // Only an idle claim gets the Event.
    case.idle()?;
    Some(match memory.reported_bad_expiry.map(|at| at.plus(EVENT_LASTS)) {
        Some(again) if case.judge.now < again => Next::Wait(Wait::Grace(again)),
        _ => Next::Do(Step::Bookkeeping(Bookkeeping::ReportBadExpiry { claim, why })),
    })
}

/// Whether a sweep or a discard has begun to remove the volume's claim. If so, the PV must stay taken over.
pub fn is_being_taken(Assessment { case, verdict, mark, .. }: &Assessment) -> bool {
    let is_begun = |mark: &Mark| mark.class.takes_claim() && mark.last.is_some();
    let begun_by_this_run = verdict.action != Action::None && mark.as_ref().is_some_and(is_begun);
    let begun_by_a_discard = case.judge.policy.order.tends_cluster()
        && marks::of_discard(case).is_some()
        && case.mark_of_claim_discard().is_some();
    (begun_by_this_run || begun_by_a_discard) && case.pvs.iter().all(|pv| pv.deletes)
}

impl Removal<'_> {
    /// The takeover that must come before the claim is deleted, whatever `released.takeOver` says. A Retain PV needs no
    /// takeover.
    pub(super) fn take_over_for_claim(&self) -> Option<Next> {
        let changes =
            Vec::from_iter(self.case.pvs.iter().filter(|pv| pv.deletes).filter_map(|pv| takeover::take_over(pv)));
        let takeovers = &self.memory.takeovers;
        let judge = self.case.judge;
        let is_retry_due =
            takeovers.last_try.is_some_and(|last| judge.now.after(last) >= judge.policy.config.interval.0);
        if changes.is_empty() {
            None
        } else if takeovers.tries < MOST_TAKEOVERS || is_retry_due {
            Some(Next::Do(Step::Bookkeeping(Bookkeeping::TakeOver(changes))))
        } else {
            Some(give_up("its PV cannot be taken over; check the right to patch persistentvolumes".into()))
        }
    }

    /// What must happen to the claim before the volume can be deleted. Returns None once the claim is gone and its PV
    /// is released.
    pub(super) fn next_for_claim(&self) -> Option<Next> {
        if let Some(takeover) = self.take_over_for_claim() {
            return Some(takeover);
        }
        let claim = self.case.own_claim();
        if let Some(claim) = claim {
            let pods = self.case.pods().into_iter().filter(|pod| pod.finished && pod.meta.deleted.is_none());
            let pods = Vec::from_iter(pods.map(|pod| pod.meta.reference(Kind::Pod)));
            // The step is also needed for a claim that is already being deleted: finished pods keep the claim from
            // going, and the mark must record when the wait for the release began.
            if claim.meta.deleted.is_none() || !pods.is_empty() || self.mark.claim_deleted.is_none() {
                let claim = claim.meta.reference(Kind::PersistentVolumeClaim);
                return Some(Next::Do(Step::Destructive(Destructive::DeleteClaim { pods, claim })));
            }
        }
        if claim.is_none() && self.case.pvs.iter().all(|pv| matches!(pv.phase, Phase::Released | Phase::Failed)) {
            return None;
        }
        let deletion_asked_at = self.mark.claim_deleted.unwrap_or(self.mark.since);
        if self.as_of.after(deletion_asked_at) < RELEASE_TAKES {
            return Some(Next::Await(Awaited::Release));
        }
        Some(match claim {
            Some(_) => give_up(self.case.verdict().finding.message),
            None => give_up("its claim is gone, but kube-controller-manager has not released its PV".into()),
        })
    }
}
