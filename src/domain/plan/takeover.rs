//! When the janitor becomes a PV's deleter, and when it stops being that.

use super::{Assessment, Bookkeeping, Destructive, Memory, Protective, Step, TakeoverResult, claims};
use crate::domain::{
    judge::Case,
    model::{Action, Class, Moment, NewDeleter, Pv, Timestamp},
    stored::{mark::Mark, takeover},
};

/// After this many tries the removal goes on without a takeover, which is then tried once each `interval`.
pub const MOST_TAKEOVERS: u32 = 6;

/// What one process knows of the takeover of a volume's PVs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Takeovers {
    pub tries: u32,
    pub last_try: Option<Timestamp>,
    /// Since when every read has shown the volume's PVs as taken over.
    pub unbroken_since: Option<Timestamp>,
}

impl Takeovers {
    pub(super) fn note_try(&mut self, result: TakeoverResult, at: Timestamp) {
        // A refused takeover uses up all tries at once, because a quick retry would be refused too.
        self.tries = if result == TakeoverResult::Refused { MOST_TAKEOVERS } else { self.tries + 1 };
        self.last_try = Some(at);
        self.unbroken_since = None;
    }

    pub fn note_pvs(&mut self, are_taken_over: bool, now: Timestamp) {
        self.unbroken_since = are_taken_over.then(|| self.unbroken_since.unwrap_or(now));
    }
}

/// The changes of deleter that `change_for` gives for the volume's PVs, or None if there are none.
fn deleter_changes(case: &Case, change_for: impl Fn(&Pv) -> Option<NewDeleter>) -> Option<Vec<NewDeleter>> {
    let changes = Vec::from_iter(case.pvs.iter().filter_map(|pv| change_for(pv)));
    if changes.is_empty() { None } else { Some(changes) }
}

/// The takeover of a released volume that is due and has no hold. A free volume is not taken over, because Kubernetes
/// can delete it. The exception is a volume that the janitor has detached and that has no last snapshot yet.
pub fn take_over(case: &Case, mark: &Mark, memory: &Memory) -> Option<Step> {
    // A mark names an instance only once the janitor has set out to detach the volume from it.
    let was_detached = mark.last.as_ref().is_some_and(|last| last.on.is_some());
    let awaits_last_snapshot = was_detached && !case.is_saved_for_kubernetes();
    if case.attachments().is_empty() && !awaits_last_snapshot {
        return None;
    }
    Some(Step::Bookkeeping(Bookkeeping::TakeOver(new_takeovers(case, memory)?)))
}

/// The takeovers to try now. Returns None if there is no PV left to take over, if `released.takeOver` is off, or if the
/// tries are used up and the next retry is not due.
fn new_takeovers(case: &Case, memory: &Memory) -> Option<Vec<NewDeleter>> {
    let config = &case.judge.policy.config;
    let is_retry_due = memory.takeovers.last_try.is_some_and(|last| case.judge.now.after(last) >= config.interval.0);
    let is_wanted = config.released.take_over && (memory.takeovers.tries < MOST_TAKEOVERS || is_retry_due);
    if is_wanted { deleter_changes(case, takeover::take_over) } else { None }
}

/// The takeovers and hand-backs that are not part of a removal. A released PV that has a hold is not handed back, so
/// that the hold also keeps Kubernetes from deleting the data.
pub fn change_of_deleter(assessment: &Assessment, memory: &Memory) -> Option<Step> {
    let Assessment { case, verdict, .. } = assessment;
    let policy = case.judge.policy;
    let is_claim_discard = policy.order.discard().is_some_and(|order| order.with_claim.contains(case.id));
    if !policy.order.tends_cluster() && !is_claim_discard {
        return None;
    }
    // A PV is rescued if it is not released and is not going to be, so the janitor has no reason to be its deleter.
    let is_rescued =
        |pv: &Pv| !pv.is_released() && !case.is_about_to_be_released(pv) && !claims::is_being_taken(assessment);
    let hand_back_if_rescued = |pv: &Pv| {
        let change = hand_back(pv)?;
        if is_rescued(pv) { Some(change) } else { None }
    };
    if let Some(rescued) = deleter_changes(case, hand_back_if_rescued) {
        return Some(Step::Protective(Protective::HandBack(rescued)));
    }
    if is_claim_discard {
        return None;
    }
    if verdict.class == Some(Class::Released) && case.is_kept_and_not_protected() {
        return Some(Step::Protective(Protective::TakeOverKept(new_takeovers(case, memory)?)));
    }
    let is_left_to_kubernetes = match (verdict.class?, policy.action(Class::Released)) {
        (Class::Vanished, Action::Detach | Action::None) => verdict.action != Action::Delete,
        // A PV with no mark was taken over because of `ebs-janitor/keep`. A PV with a mark stays taken over, because
        // its removal was only interrupted.
        (Class::Released, Action::None) => {
            let is_half_saved = !case.snapshots().is_empty() && !case.is_saved_for_kubernetes();
            !case.has_mark() && !is_half_saved && case.judge.sees_ec2() && policy.order.scope().plan.is_none()
        }
        _ => false,
    };
    if is_left_to_kubernetes && verdict.holds.is_empty() { leave_to_kubernetes(case) } else { None }
}

/// Hands the PVs back so that Kubernetes deletes the volume. This is as dangerous as a delete, so while the volume
/// exists it is planned only where the delete would be.
pub fn leave_to_kubernetes(case: &Case) -> Option<Step> {
    Some(Step::Destructive(Destructive::LeaveToKubernetes(deleter_changes(case, hand_back)?)))
}

/// The change that hands the PV back. Returns None if there is nothing to change, or if the PV cannot be handed back.
fn hand_back(pv: &Pv) -> Option<NewDeleter> {
    takeover::hand_back(pv).ok().flatten()
}
