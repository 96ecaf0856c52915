//! Decides what comes next for each volume and chore. Pure: the sweep reads, and the executor
//! writes, but neither chooses.

mod chores;
mod marks;
mod memory;
mod removal;
mod step;
#[cfg(test)]
mod tests;
mod volume;

pub use memory::Memory;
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
        if matches!(next, Next::Identify | Next::Wait(_)) {
            Some(next)
        } else if inventory.unknown.contains_key(&Source::State) || inventory.unknown.contains_key(&Source::Account) {
            None
        } else if let Some(pause) = inventory.state.pause_at(now) {
            Some(Next::Wait(Wait::Pause(pause.until)))
        } else if let Some(until) = pending(memory.rest_until) {
            Some(Next::Wait(Wait::BackOff(until)))
        } else {
            Some(pending(memory.retry_at).map_or(next, |until| Next::Wait(Wait::Retry(until))))
        }
    }
}
