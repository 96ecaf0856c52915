//! When the janitor becomes a PV's deleter, and when it stops being that.

use super::{Assessment, Bookkeeping, Destructive, Memory, Protective, Step};
use crate::domain::{
    judge::{Case, Reason},
    model::{Action, Class, NewDeleter, Pv},
    stored::takeover,
};

/// After this many tries the removal goes on without a takeover, which only spares the API.
pub const MOST_TAKEOVERS: u32 = 6;

fn changes(case: &Case, of: impl Fn(&Pv) -> Option<NewDeleter>) -> Option<Vec<NewDeleter>> {
    Some(Vec::from_iter(case.pvs.iter().filter_map(|pv| of(pv)))).filter(|changes| !changes.is_empty())
}

/// For a released volume that is due, and that nothing holds. A free one Kubernetes can delete.
pub fn take_over(case: &Case, memory: &Memory) -> Option<Step> {
    let is_wanted = case.judge.policy.config.released.take_over && memory.takeovers < MOST_TAKEOVERS;
    let changes = changes(case, takeover::take_over).filter(|_| is_wanted && !case.attachments().is_empty())?;
    Some(Step::Bookkeeping(Bookkeeping::TakeOver(changes)))
}

/// A hold hands nothing back, so that it keeps the data from Kubernetes too.
pub fn hand_back(Assessment { case, verdict, .. }: &Assessment) -> Option<Step> {
    let back = |pv: &Pv| takeover::hand_back(pv).ok().flatten();
    if let Some(rescued) = changes(case, |pv| back(pv).filter(|_| !pv.is_released())) {
        return Some(Step::Protective(Protective::HandBack(rescued)));
    }
    let is_gone = verdict.class == Some(Class::Vanished) && case.judge.policy.action(Class::Released) == Action::Detach;
    let is_free = verdict.holds.is_empty() && (is_gone || verdict.finding.reason == Reason::AwaitingKubernetes);
    Some(Step::Destructive(Destructive::LeaveToKubernetes(changes(case, back).filter(|_| is_free)?)))
}
