//! When the janitor becomes a PV's deleter, and when it stops being that.

use super::{Assessment, Bookkeeping, Destructive, Memory, Protective, Step, TakeoverResult};
use crate::domain::{
    judge::Case,
    model::{Action, Class, Moment, NewDeleter, Pv, Timestamp},
    stored::takeover,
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

/// For a released volume that is due, and that nothing holds. A free one Kubernetes can delete.
pub fn take_over(case: &Case, memory: &Memory) -> Option<Step> {
    let config = &case.judge.policy.config;
    let is_rested = memory.takeovers.last_try.is_some_and(|last| case.judge.now.after(last) >= config.interval.0);
    let is_wanted = config.released.take_over && (memory.takeovers.tries < MOST_TAKEOVERS || is_rested);
    let changes = changes(case, takeover::take_over).filter(|_| is_wanted && !case.attachments().is_empty())?;
    Some(Step::Bookkeeping(Bookkeeping::TakeOver(changes)))
}

/// A hold hands nothing back, so that it keeps the data from Kubernetes too.
pub fn hand_back(Assessment { case, verdict, .. }: &Assessment) -> Option<Step> {
    if let Some(rescued) = changes(case, |pv| back(pv).filter(|_| !pv.is_released())) {
        return Some(Step::Protective(Protective::HandBack(rescued)));
    }
    let is_gone = verdict.class == Some(Class::Vanished) && case.judge.policy.action(Class::Released) == Action::Detach;
    leave_to_kubernetes(case).filter(|_| is_gone && verdict.holds.is_empty())
}

/// It is as good as a delete, so while the volume exists it comes where the delete would.
pub fn leave_to_kubernetes(case: &Case) -> Option<Step> {
    Some(Step::Destructive(Destructive::LeaveToKubernetes(changes(case, back)?)))
}

fn back(pv: &Pv) -> Option<NewDeleter> {
    takeover::hand_back(pv).ok().flatten()
}
