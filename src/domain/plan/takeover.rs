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
    /// Since when every look at its PVs has shown them taken over.
    pub unbroken_since: Option<Timestamp>,
}

impl Takeovers {
    pub(super) fn note_try(&mut self, result: TakeoverResult, at: Timestamp) {
        self.tries = if result == TakeoverResult::Refused { MOST_TAKEOVERS } else { self.tries + 1 };
        self.last_try = Some(at);
        self.unbroken_since = None;
    }

    pub fn note_pvs(&mut self, are_taken_over: bool, now: Timestamp) {
        self.unbroken_since = are_taken_over.then(|| self.unbroken_since.unwrap_or(now));
    }
}

fn changes(case: &Case, of: impl Fn(&Pv) -> Option<NewDeleter>) -> Option<Vec<NewDeleter>> {
    Some(Vec::from_iter(case.pvs.iter().filter_map(|pv| of(pv)))).filter(|changes| !changes.is_empty())
}

/// For a released volume that is due, and that nothing holds. A free one Kubernetes can delete, unless the janitor
/// has freed it and has no snapshot of it yet.
pub fn take_over(case: &Case, mark: &Mark, memory: &Memory) -> Option<Step> {
    let was_detached = mark.last.as_ref().is_some_and(|last| last.on.is_some());
    let awaits_last_snapshot = was_detached && !case.is_saved_for_kubernetes();
    if case.attachments().is_empty() && !awaits_last_snapshot {
        return None;
    }
    Some(Step::Bookkeeping(Bookkeeping::TakeOver(new_takeovers(case, memory)?)))
}

fn new_takeovers(case: &Case, memory: &Memory) -> Option<Vec<NewDeleter>> {
    let config = &case.judge.policy.config;
    let is_rested = memory.takeovers.last_try.is_some_and(|last| case.judge.now.after(last) >= config.interval.0);
    let is_wanted = config.released.take_over && (memory.takeovers.tries < MOST_TAKEOVERS || is_rested);
    if is_wanted { changes(case, takeover::take_over) } else { None }
}

/// The takeovers and hand-backs that are no part of a removal. A hold hands nothing back, so that it keeps the
/// data from Kubernetes too.
pub fn change_of_deleter(assessment: &Assessment, memory: &Memory) -> Option<Step> {
    let Assessment { case, verdict, .. } = assessment;
    let policy = case.judge.policy;
    let is_claim_discard = policy.order.discard().is_some_and(|order| order.with_claim.contains(case.id));
    if !policy.order.tends_cluster() && !is_claim_discard {
        return None;
    }
    let is_rescued =
        |pv: &Pv| !pv.is_released() && !case.is_about_to_be_released(pv) && !claims::is_being_taken(assessment);
    if let Some(rescued) = changes(case, |pv| back(pv).filter(|_| is_rescued(pv))) {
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
        // A PV with no mark was taken over for its `keep`. One with a mark is in a removal that was only interrupted.
        (Class::Released, Action::None) => {
            let is_half_saved = !case.snapshots().is_empty() && !case.is_saved_for_kubernetes();
            !case.has_mark() && !is_half_saved && case.judge.sees_ec2() && policy.order.scope().plan.is_none()
        }
        _ => false,
    };
    if is_left_to_kubernetes && verdict.holds.is_empty() { leave_to_kubernetes(case) } else { None }
}

/// It is as good as a delete, so while the volume exists it comes where the delete would.
pub fn leave_to_kubernetes(case: &Case) -> Option<Step> {
    Some(Step::Destructive(Destructive::LeaveToKubernetes(changes(case, back)?)))
}

fn back(pv: &Pv) -> Option<NewDeleter> {
    takeover::hand_back(pv).ok().flatten()
}
