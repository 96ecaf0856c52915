//! Chooses which of the steps that are ready can start, within the write limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{EVIDENCE_LIFE, agenda::Item, tracker::Tracker};
use crate::{
    domain::{
        model::{AwsAction, Instant},
        plan::Step,
    },
    engine::pace::Capacity,
};

/// The most steps without an AWS call that one read serves. Such steps need no permit, but they add namespaces to the
/// read, and the read must stay quick.
const UNPACED_STEPS_PER_READ: usize = 100;
/// The most warnings and reminders in flight. A slow API server would otherwise let thousands queue up, which would take
/// much memory and delay every other write to Kubernetes.
const WARNINGS_IN_FLIGHT: usize = 100;

/// The limits on starting steps at one moment.
pub struct Chooser<'a> {
    writes: &'a Capacity,
    now: Instant,
    /// How long it will be until the next round can start more steps.
    until_next_read: Duration,
    /// The limit that [`narrow`] applies. It is set after a round that was too slow.
    round_size_limit: Option<usize>,
}

impl<'a> Chooser<'a> {
    pub fn new(writes: &'a Capacity, now: Instant, until_next_read: Duration, round_size_limit: Option<usize>) -> Self {
        Self { writes, now, until_next_read, round_size_limit }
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
        ready.sort_by_cached_key(|(item, step)| place_in_line(*item, step, tracker));

        let mut by_action: BTreeMap<AwsAction, usize> = BTreeMap::new();
        let mut by_priority: BTreeMap<u8, usize> = BTreeMap::new();
        for (step, action) in tracker.waiting(self.now).filter_map(|step| Some((step, step.call()?))) {
            *by_action.entry(action).or_default() += 1;
            *by_priority.entry(step.priority()).or_default() += 1;
        }
        let mut unpaced = 0;
        let mut warnings = tracker.steps_in_flight().filter(|step| step.warns_owner()).count();
        ready.retain(|((_, entry), step)| {
            if step.warns_owner() {
                warnings += 1;
                if warnings > WARNINGS_IN_FLIGHT {
                    return false;
                }
            }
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
        if let Some(most) = self.round_size_limit {
            narrow(&mut ready, most);
        }
        ready.into_iter().map(|(item, _)| item).collect()
    }
}

/// Steps go by priority, and then the volume that was marked first goes first.
///
/// Announcements are grouped by namespace, so that a round reads few namespaces, and a team gets its warnings in few
/// digests. An announcement that has failed goes after the others, so that one namespace cannot fill every round.
fn place_in_line<'a>((subject, entry): Item<'a>, step: &Step, tracker: &Tracker) -> impl Ord + use<'a> {
    let mut failed_calls = 0;
    let mut namespace = None;
    if step.is_announcement() {
        failed_calls = tracker.memory(subject).map_or(0, |memory| memory.retries.attempts + memory.retries.failures);
        namespace = entry.needs.namespaces.first();
    }
    (step.priority(), failed_calls, namespace, entry.marked_since)
}

/// Keeps the first `most` destructive steps, and the announcements that do not make the round read more than `most`
/// namespaces. More announcements in a namespace that the round reads anyway do not make the round slower.
fn narrow(ready: &mut Vec<(Item, &Step)>, most: usize) {
    let mut destructive_steps = 0;
    let mut namespaces = BTreeSet::new();
    ready.retain(|((_, entry), step)| {
        let fits = if matches!(step, Step::Destructive(_)) {
            destructive_steps += 1;
            destructive_steps <= most
        } else if step.is_announcement() {
            namespaces.len() < most || entry.needs.namespaces.is_subset(&namespaces)
        } else {
            true
        };
        if fits {
            namespaces.extend(entry.needs.namespaces.iter().cloned());
        }
        fits
    });
}
