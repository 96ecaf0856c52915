//! Chooses which of the steps that are ready can start, within the write limit.

use std::{collections::BTreeMap, time::Duration};

use super::{
    EVIDENCE_LIFE,
    agenda::{AgendaEntry, Item},
    tracker::Tracker,
};
use crate::{
    domain::{
        model::{AwsAction, Instant, Symbol, Timestamp},
        plan::Step,
    },
    engine::pace::Capacity,
};

/// The most steps without an AWS call that one read serves. Such steps need no permit, but they add namespaces to the
/// read, and the read must stay quick.
const UNPACED_STEPS_PER_READ: usize = 100;

/// The limits on starting steps at one moment.
pub struct Chooser<'a> {
    writes: &'a Capacity,
    now: Instant,
    /// How long it will be until the next round can start more steps.
    until_next_read: Duration,
    /// A limit that is set after a round that was too slow. It applies to the destructive steps, and separately to the
    /// announcements. Other steps have no limit, because they protect data or end a flood of calls.
    most_steps: Option<usize>,
}

impl<'a> Chooser<'a> {
    pub fn new(writes: &'a Capacity, now: Instant, until_next_read: Duration, most_steps: Option<usize>) -> Self {
        Self { writes, now, until_next_read, most_steps }
    }

    /// How far ahead to hand out steps on evidence of this age: until the next read, or until the evidence expires.
    pub fn window(&self, age: Duration) -> Duration {
        self.until_next_read.min(EVIDENCE_LIFE.saturating_sub(age))
    }

    /// Returns the items whose steps can get a permit while evidence of this age lasts. Steps that already wait for a
    /// permit are counted too. The order is that of [`place_in_line`].
    pub fn choose<'i>(&self, items: impl Iterator<Item = Item<'i>>, age: Duration, tracker: &Tracker) -> Vec<Item<'i>> {
        let window = self.window(age);
        let mut ready: Vec<(Item, &Step)> = items.filter_map(|item| Some((item, item.1.step()?))).collect();
        ready.sort_by_key(|((_, entry), step)| place_in_line(entry, step));

        let mut by_action: BTreeMap<AwsAction, usize> = BTreeMap::new();
        let mut by_priority: BTreeMap<u8, usize> = BTreeMap::new();
        for (step, action) in tracker.waiting(self.now).filter_map(|step| Some((step, step.call()?))) {
            *by_action.entry(action).or_default() += 1;
            *by_priority.entry(step.priority()).or_default() += 1;
        }
        let mut unpaced = 0;
        ready.retain(|((_, entry), step)| {
            let Some(action) = step.call() else {
                unpaced += 1;
                return unpaced <= UNPACED_STEPS_PER_READ;
            };
            let permits_ahead: usize = by_priority.range(..=step.priority()).map(|(_, count)| count).sum();
            let same_action_count = by_action.entry(action).or_default();
            // A step with nothing ahead of it is exempt from the overall rate, so that a very low rate still lets work
            // go on. The spacing of its own action always applies.
            let fits = (permits_ahead == 0 || permits_ahead + entry.permits() <= self.writes.within(window))
                && *same_action_count < self.writes.attempts_within(action, window);
            if fits {
                *same_action_count += 1;
                *by_priority.entry(step.priority()).or_default() += entry.permits();
            }
            fits
        });
        let mut destructive = 0;
        let mut announcements = 0;
        ready.retain(|(_, step)| {
            let count = match step {
                Step::Destructive(_) => &mut destructive,
                _ if step.is_announcement() => &mut announcements,
                _ => return true,
            };
            *count += 1;
            self.most_steps.is_none_or(|most| *count <= most)
        });
        ready.into_iter().map(|(item, _)| item).collect()
    }
}

/// Steps go by priority, and then the volume that was marked first goes first. The announcements of one namespace go
/// together, so that a round reads few namespaces, and a team gets its warnings in few digests.
fn place_in_line<'a>(entry: &'a AgendaEntry, step: &Step) -> (u8, Option<Timestamp>, Option<&'a Symbol>) {
    let namespace = if step.is_announcement() { entry.needs.namespaces.first() } else { None };
    (step.priority(), entry.marked_since, namespace)
}
