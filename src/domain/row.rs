//! One volume as a report or a notification shows it. A row is made last, from a judgement, and decides nothing.

use serde::Serialize;

use crate::domain::{
    advice::{Advice, Wording},
    cost::Prices,
    judge::{Reason, WordedFinding},
    judgement::{Facts, Judgement},
    model::{Action, Class, Symbol, Tags, Timestamp},
    work::{Outcome, WorkDone},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub facts: Facts,
    pub action: Action,
    #[serde(flatten)]
    pub finding: WordedFinding,
    pub class: Option<Class>,
    pub holds: Vec<WordedFinding>,
    /// The command that keeps the volume. Set only if the janitor is going to remove it.
    pub keep_command: Option<String>,
    pub outcome: Option<Outcome>,
    pub forced: bool,
    pub error: Option<String>,
    pub tags: Tags,
    /// Where the volume is. Set only in a report on many clusters.
    #[serde(flatten)]
    pub whereabouts: Option<FleetLocation>,
    #[serde(skip)]
    pub prices: Prices,
    /// The labels of the namespace of the volume's claim. Filled in only if the volume is waste.
    #[serde(skip)]
    pub labels: Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FleetLocation {
    pub account: Symbol,
    pub region: Symbol,
    pub cluster: Option<Symbol>,
}

/// The parts of a report, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Acted,
    Held,
    /// Not healthy, but with neither an action nor a hold.
    Amiss,
    Idle,
    Unreadable,
    /// The volume is being deleted, or is gone and has been cleared.
    Gone,
    Healthy,
}

impl Row {
    pub fn new(judgement: Judgement, wording: &dyn Wording) -> Self {
        let Judgement { verdict, facts, how_to_keep, earlier_failure, tags, labels, prices } = judgement;
        Self {
            facts,
            action: verdict.action,
            finding: verdict.finding.worded(wording),
            class: verdict.class,
            holds: verdict.holds.iter().map(|hold| hold.worded(wording)).collect(),
            keep_command: how_to_keep.map(|advice| wording.command(&advice)),
            outcome: None,
            forced: false,
            error: earlier_failure
                .map(|advice| format!("an earlier attempt failed; see: {}", wording.command(&advice))),
            tags,
            whereabouts: None,
            prices,
            labels,
        }
    }

    pub fn of_work(work: WorkDone, wording: &dyn Wording) -> Self {
        let row = Self::new(work.began_on, wording);
        let facts = Facts { snapshot: work.snapshot, ..row.facts };
        Self { facts, outcome: work.outcome, forced: work.forced, error: work.error.or(row.error), ..row }
    }

    /// The command that restores the volume. Given only if the work on the volume succeeded and it has a snapshot.
    pub fn undo(&self) -> Option<Advice> {
        (self.facts.snapshot.is_some() && self.outcome.is_some_and(Outcome::is_success))
            .then(|| Advice::Restore(self.facts.id.clone()))
    }

    /// The volume's last known use or, if that is unknown, since when it has been stuck.
    pub fn unused_since(&self) -> Option<Timestamp> {
        self.facts.idle_since.or(self.facts.stuck_since)
    }

    pub fn group(&self) -> Group {
        match self.finding.reason {
            _ if self.action != Action::None => Group::Acted,
            reason if reason.is_hold() => Group::Held,
            Reason::Cleared | Reason::Deleting => Group::Gone,
            _ if self.is_healthy() && self.facts.idle.is_some() => Group::Idle,
            _ if self.is_healthy() => Group::Healthy,
            Reason::Unreadable => Group::Unreadable,
            _ => Group::Amiss,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.finding.reason.is_healthy() && self.outcome.is_none_or(|outcome| outcome == Outcome::Untouched)
    }
}

#[cfg(test)]
mod tests;
