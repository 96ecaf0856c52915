//! What stops the sweep from observing, and for how long it has.

use std::{collections::BTreeMap, time::Duration};

use crate::{clock::Instant, ports::Fault};

/// Each kind of read fails and recovers by itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Lease,
    Listing,
    Round,
    State,
}

#[derive(Default)]
pub struct Trouble {
    faults: BTreeMap<Channel, Vec<Fault>>,
    since: Option<Instant>,
    /// Failed reads since the last moment without trouble.
    pub failures: u32,
}

impl Trouble {
    pub fn set(&mut self, channel: Channel, faults: Vec<Fault>, now: Instant) {
        if faults.is_empty() {
            self.faults.remove(&channel);
        } else {
            self.failures = self.failures.saturating_add(1);
            self.since.get_or_insert(now);
            self.faults.insert(channel, faults);
        }
        if self.faults.is_empty() {
            (self.since, self.failures) = (None, 0);
        }
    }

    pub fn has(&self, channel: Channel) -> bool {
        self.faults.contains_key(&channel)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.faults.values().flatten()
    }

    pub fn first(&self) -> Option<&str> {
        self.faults().next().map(|fault| fault.message.as_str())
    }

    pub fn lasted(&self, now: Instant) -> Duration {
        self.since.map_or(Duration::ZERO, |since| now - since)
    }

    /// Whether there is trouble that will pass if it is waited out.
    pub fn is_outage(&self) -> bool {
        self.faults().any(Fault::is_passing)
    }
}
