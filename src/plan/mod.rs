//! Decides what comes next for each volume and chore. Pure: the sweep reads, and the executor
//! writes, but neither chooses.

mod chores;
mod marks;
mod memory;
mod removal;
mod retained;
mod snapshots;
mod step;
#[cfg(test)]
mod tests;
mod volume;

pub use memory::{Attempt, Ending, Memory};
pub use removal::SNAPSHOT_SETTLES;
pub use step::*;
pub use volume::Assessment;

use crate::{
    inventory::{Coverage, Source},
    judge::Judge,
    model::Timestamp,
};

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub judge: &'a Judge<'a>,
    /// When the evidence began to be read. A timeout that ran out later has not run out for it.
    pub as_of: Timestamp,
}

/// What this process knows of a subject.
pub type Recall<'m> = &'m dyn Fn(&Subject) -> Option<&'m Memory>;

/// Work that is not the removal of a volume.
#[derive(Debug)]
pub struct Chore {
    pub subject: Subject,
    pub next: Next,
    pub needs: Coverage,
    pub evidence: String,
}

impl<'a> Planner<'a> {
    pub fn new(judge: &'a Judge<'a>) -> Self {
        Self { judge, as_of: judge.now }
    }

    /// Holds back what a pause, a recent failure or an unreadable state forbids.
    pub fn restrain(&self, next: Next, memory: &Memory) -> Option<Next> {
        let (inventory, now) = (self.judge.inventory, self.judge.now);
        let pending = |until: Option<Timestamp>| until.filter(|until| now < *until);
        let is_unknown = |source| inventory.unknown.contains_key(&source);
        let obeys_pause = match &next {
            Next::Wait(_) => return Some(next),
            Next::Identify => false,
            _ if is_unknown(Source::Account) => return None,
            Next::Do(step) => !step.protects(),
            Next::Await(_) => true,
        };
        if obeys_pause && is_unknown(Source::State) {
            None
        } else if let Some(pause) = inventory.state.pause_at(now).filter(|_| obeys_pause) {
            Some(Next::Wait(Wait::Pause(pause.until)))
        } else if let Some(until) = pending(memory.rest_until) {
            Some(Next::Wait(Wait::BackOff(until)))
        } else {
            Some(pending(memory.retry_at).map_or(next, |until| Next::Wait(Wait::Retry(until))))
        }
    }
}
