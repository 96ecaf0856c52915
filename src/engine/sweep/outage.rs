//! The faults that stop the sweep from observing, and how long they have lasted.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    domain::model::{Fault, Instant},
    engine::pace::delay,
};

/// For this long after a fault that passes, a refusal is expected to pass too. An API server that has just restarted
/// refuses everyone until it has loaded their rights.
const RECOVERY: Duration = Duration::from_secs(30);

/// A kind of read or check. Each kind fails and recovers independently of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Lease,
    Listing,
    Round,
    State,
    Journal,
    /// A refusal to list snapshots, which stops only the work that needs them.
    Snapshots,
}

#[derive(Default)]
pub struct Outage {
    faults: BTreeMap<Channel, Vec<Fault>>,
    since: Option<Instant>,
    /// When a fault was last seen that will pass by itself.
    last_passing: Option<Instant>,
    will_pass: bool,
    /// How many reads have failed since the outage began.
    failures: u32,
}

impl Outage {
    /// Replaces the faults of one channel. An empty list means that the channel works.
    pub fn set(&mut self, channel: Channel, faults: Vec<Fault>, now: Instant) {
        if faults.is_empty() {
            self.faults.remove(&channel);
        } else {
            self.failures = self.failures.saturating_add(1);
            self.since.get_or_insert(now);
            if faults.iter().any(Fault::is_outage) {
                self.last_passing = Some(now);
            }
            self.faults.insert(channel, faults);
        }
        if self.faults.keys().all(|channel| *channel == Channel::Snapshots) {
            *self = Self { faults: std::mem::take(&mut self.faults), ..Self::default() };
        }
        let is_recovering = self.last_passing.is_some_and(|last| now < last + RECOVERY);
        self.will_pass = is_recovering || self.faults().any(Fault::is_outage);
    }

    pub fn has(&self, channel: Channel) -> bool {
        self.faults.contains_key(&channel)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.faults.values().flatten()
    }

    pub fn first(&self) -> Option<&Fault> {
        self.faults().next()
    }

    pub fn lasted(&self, now: Instant) -> Duration {
        self.since.map_or(Duration::ZERO, |since| now - since)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// How long to wait before a failed read is tried again. The delay is short for a fault that will pass, so that
    /// recovery is prompt. For a refusal it grows with the age of the refusal, up to `interval`.
    pub fn retry_delay(&self, now: Instant, interval: Duration, rng: &mut fastrand::Rng) -> Duration {
        let soon = delay::after(self.failures.min(4), rng);
        let later = (self.lasted(now) / 2).min(interval);
        if self.will_pass { soon } else { soon.max(later) }
    }

    /// Whether there is a fault that will pass if it is waited out.
    pub fn will_pass(&self) -> bool {
        self.will_pass
    }
}
