//! What a run has done to one volume.

use serde::Serialize;
use strum::Display;

use crate::domain::{
    judge::Reason,
    judgement::Judgement,
    model::{Action, Class},
};

#[derive(Clone, Debug, PartialEq)]
pub struct WorkDone {
    /// The judgement on which the work began.
    pub began_on: Judgement,
    /// How the work ended, or None while it goes on.
    pub outcome: Option<Outcome>,
    /// The id of the newest snapshot.
    pub snapshot: Option<String>,
    pub forced: bool,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Failed,
    Deleted,
    /// Something else, usually the provisioner, deleted the volume while the janitor was working on it.
    DeletedByKubernetes,
    Detached,
    /// The records of a vanished volume were removed.
    Cleared,
    /// Work had begun when a hold or a change of class ended it.
    Spared,
    /// The volume is waiting, and the field `waitingFor` says for what.
    Waiting,
    /// The run ended before the work did.
    Unfinished,
    Untouched,
}

impl Outcome {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Deleted | Self::DeletedByKubernetes | Self::Detached | Self::Cleared)
    }
}

impl WorkDone {
    pub fn new(began_on: Judgement) -> Self {
        Self { snapshot: began_on.facts.snapshot.clone(), began_on, outcome: None, forced: false, error: None }
    }

    /// What is to be reported of a volume when a sweep ends. `now` is its last judgement, and `work` is None if no
    /// work began on it.
    pub fn at_the_end(now: Judgement, work: Option<&Self>, failure: Option<&str>) -> Self {
        let outcome = work.and_then(|work| work.outcome).or(failure.map(|_| Outcome::Failed));
        if let Some((work, outcome)) = work.zip(outcome)
            && (outcome.is_success() || now.facts.state.is_none())
        {
            return work.clone().ended(now, outcome);
        }
        let unfinished = match (now.verdict.action, now.facts.waiting_for) {
            (Action::None, _) => Outcome::Untouched,
            (_, Some(_)) => Outcome::Waiting,
            (_, None) => Outcome::Unfinished,
        };
        Self {
            outcome: Some(outcome.unwrap_or(unfinished)),
            forced: work.is_some_and(|work| work.forced),
            snapshot: work.and_then(|work| work.snapshot.clone()).or(now.facts.snapshot.clone()),
            error: failure.map(str::to_owned),
            began_on: now,
        }
    }

    /// Keeps the judgement from the start of the work, because that tells more than "the volume is gone". If something
    /// still blocks the cleanup, the current finding is shown instead.
    fn ended(mut self, now: Judgement, outcome: Outcome) -> Self {
        let then = &mut self.began_on;
        let reason = now.verdict.finding.reason;
        let is_blocked = matches!(reason, Reason::AwaitingKubernetes | Reason::BlockedByFinalizer)
            || !now.verdict.holds.is_empty()
            || (then.verdict.class == Some(Class::Discarded) && reason == Reason::Bound);
        if is_blocked {
            then.verdict.finding = now.verdict.finding;
        }
        if outcome == Outcome::Detached {
            then.facts.taken_over = now.facts.taken_over;
        }
        then.how_to_keep = None;
        then.facts.stage = None;
        self
    }
}

#[cfg(test)]
mod tests;
