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
/// The date on the claim is rewritten only once the true one is this much later.
const DATE_MAY_SLIP_BY: Duration = HOUR;
/// How long Kubernetes gets to remove a deleted claim and release its PV.
const RELEASE_TAKES: Duration = MINUTE.saturating_mul(2);
/// Kubernetes drops an Event after this long.
const EVENT_LASTS: Duration = HOUR;

/// What the owner of an expiring claim has yet to be told, if anything.
pub fn tell_owner(Assessment { case, mark, .. }: &Assessment, due: Timestamp) -> Option<Step> {
    let Some(claim) = case.own_claim().filter(|claim| claim.meta.deleted.is_none()) else {
        // No warning can be given any more, so without its mark the volume is left to the other rules.
        return mark.is_none().then(|| Step::Protective(Protective::Unmark(marks::places(case))));
    };
    let (reference, now) = (claim.meta.reference(Kind::PersistentVolumeClaim), case.judge.now);
    let is_date_right = announced_expiry(claim).is_some_and(|announced| due.after(announced) <= DATE_MAY_SLIP_BY);
    let step = match mark {
        Some(mark) if is_date_right || mark.last.is_some() => {
            let was_warned_long_ago = due.after(mark.since) > REMINDER_COMES_BEFORE + HOUR;
            let is_last_day = now < due && due.after(now) <= REMINDER_COMES_BEFORE;
            let is_reminder_due = was_warned_long_ago && is_last_day && !mark.reminded;
            is_reminder_due.then_some(Bookkeeping::RemindOwner { claim: reference, expires: due })?
        }
        _ => {
            let expires = up_to_the_second(case.expiry_if_warned_at(now));
            Bookkeeping::WarnOwner { claim: reference, binding: case.binding(Class::ExpiredClaim), expires }
        }
    };
    Some(Step::Bookkeeping(step))
}

fn up_to_the_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).unwrap_or(time)
}

/// For an idle claim whose `expire-after` cannot be read.
pub fn report_bad_expiry(case: &Case, memory: &Memory) -> Option<Next> {
    if case.judge.policy.action(Class::ExpiredClaim) == Action::None {
        return None;
    }
    let (why, claim) = (case.expires_after().err()?, case.own_claim()?.meta.reference(Kind::PersistentVolumeClaim));
    case.idle()?;
    Some(match memory.reported_bad_expiry.map(|at| at.plus(EVENT_LASTS)) {
        Some(again) if case.judge.now < again => Next::Wait(Wait::Grace(again)),
        _ => Next::Do(Step::Bookkeeping(Bookkeeping::ReportBadExpiry { claim, why })),
    })
}

/// Whether a sweep or a discard has begun on the volume's claim, so that its PV must stay taken over.
pub fn is_being_taken(Assessment { case, verdict, mark, .. }: &Assessment) -> bool {
    let is_begun = |mark: &Mark| mark.class.takes_claim() && mark.last.is_some();
    let by_this_run = verdict.action != Action::None && mark.as_ref().is_some_and(is_begun);
    let by_a_person = case.judge.policy.order.tends_cluster()
        && marks::of_discard(case).is_some()
        && case.mark_of_claim_discard().is_some();
    (by_this_run || by_a_person) && case.pvs.iter().all(|pv| pv.deletes)
}

impl Removal<'_> {
    /// The takeover that must come before the claim goes, whatever `released.takeOver` says. A Retain PV needs none.
    pub(super) fn take_over_for_claim(&self) -> Option<Next> {
        let changes =
            Vec::from_iter(self.case.pvs.iter().filter(|pv| pv.deletes).filter_map(|pv| takeover::take_over(pv)));
        let takeovers = &self.memory.takeovers;
        let judge = self.case.judge;
        let is_rested = takeovers.last_try.is_some_and(|last| judge.now.after(last) >= judge.policy.config.interval.0);
        if changes.is_empty() {
            None
        } else if takeovers.tries < MOST_TAKEOVERS || is_rested {
            Some(Next::Do(Step::Bookkeeping(Bookkeeping::TakeOver(changes))))
        } else {
            Some(give_up("its PV cannot be taken over; check the right to patch persistentvolumes".into()))
        }
    }

    /// What must happen to the claim before the volume can go. None once the claim is gone and its PV released.
    pub(super) fn next_for_claim(&self) -> Option<Next> {
        if let Some(takeover) = self.take_over_for_claim() {
            return Some(takeover);
        }
        let claim = self.case.own_claim();
        if let Some(claim) = claim {
            let pods = self.case.pods().into_iter().filter(|pod| pod.finished && pod.meta.deleted.is_none());
            let pods = Vec::from_iter(pods.map(|pod| pod.meta.reference(Kind::Pod)));
            if claim.meta.deleted.is_none() || !pods.is_empty() || self.mark.claim_deleted.is_none() {
                let claim = claim.meta.reference(Kind::PersistentVolumeClaim);
                return Some(Next::Do(Step::Destructive(Destructive::DeleteClaim { pods, claim })));
            }
        }
        if claim.is_none() && self.case.pvs.iter().all(|pv| matches!(pv.phase, Phase::Released | Phase::Failed)) {
            return None;
        }
        let asked = self.mark.claim_deleted.unwrap_or(self.mark.since);
        Some(match claim {
            _ if self.as_of.after(asked) < RELEASE_TAKES => Next::Await(Awaited::Release),
            Some(_) => give_up(self.case.verdict().finding.message),
            None => give_up("its claim is gone, but kube-controller-manager has not released its PV".into()),
        })
    }
}
