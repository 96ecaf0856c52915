//! What the removals have saved, by month. It is part of the shared state.
//!
//! A volume is added to `pending` when work on it starts. The first run that sees it gone moves it to its month. Each
//! of these is one update by resourceVersion, so neither a crash nor a second host counts a volume twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::AddAssign,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::domain::{
    cost::Prices,
    model::{MONTH, Shape, Timestamp, VolumeId},
};

/// Two whole years, and the month that is running.
pub const MONTHS_KEPT: usize = 25;
const RESTORES_KEPT: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Savings {
    pub pending: BTreeMap<VolumeId, Pending>,
    /// By `YYYY-MM`, in UTC.
    pub months: BTreeMap<String, Totals>,
    /// The sum of the months that have been dropped from `months`. It is kept so that the counters never fall.
    pub earlier: Totals,
    /// The latest volumes that restores have made, so that no restore is subtracted from the savings twice.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored: Vec<VolumeId>,
}

/// A removal that has started. The fields are its start in Unix seconds, the volume's GiB, the volume's monthly cost in
/// cents, and the snapshot's whole cost in cents. They are stored without names to save space, because thousands of
/// removals may be under way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending(i64, u64, u64, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Totals {
    pub removed: Amount,
    pub restored: Amount,
    /// The most that the safety snapshots cost over their whole retention.
    pub snapshot_cents: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Amount {
    pub volumes: u64,
    pub gib: u64,
    /// The cost per month.
    pub cents: u64,
}

/// The pending volumes that are gone, and those that are to stay after all.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Settlement {
    pub month: String,
    pub removed: BTreeSet<VolumeId>,
    pub spared: BTreeSet<VolumeId>,
}

pub fn month_of(time: Timestamp) -> String {
    time.strftime("%Y-%m").to_string()
}

fn cents(dollars: f64) -> u64 {
    (dollars * 100.0).round() as u64
}

impl Amount {
    pub fn of(shape: &Shape, prices: &Prices) -> Self {
        Self {
            volumes: 1,
            gib: shape.size_gib.unsigned_abs().into(),
            cents: cents(prices.monthly(shape).unwrap_or(0.0)),
        }
    }
}

impl Pending {
    /// `retention` is zero where no snapshot is taken.
    pub fn new(shape: &Shape, prices: &Prices, retention: Duration, now: Timestamp) -> Self {
        let Amount { gib, cents: monthly, .. } = Amount::of(shape, prices);
        Self(
            now.as_second(),
            gib,
            monthly,
            cents(prices.of_snapshot(shape.size_gib) * retention.div_duration_f64(MONTH)),
        )
    }

    pub fn started(&self) -> Timestamp {
        Timestamp::from_second(self.0).unwrap_or_default()
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.volumes = self.volumes.saturating_add(more.volumes);
        self.gib = self.gib.saturating_add(more.gib);
        self.cents = self.cents.saturating_add(more.cents);
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.removed += more.removed;
        self.restored += more.restored;
        self.snapshot_cents = self.snapshot_cents.saturating_add(more.snapshot_cents);
    }
}

impl Savings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn settle(&mut self, settlement: &Settlement) {
        self.pending.retain(|id, _| !settlement.spared.contains(id));
        for id in &settlement.removed {
            if let Some(Pending(_, gib, cents, snapshot_cents)) = self.pending.remove(id) {
                let removed = Amount { volumes: 1, gib, cents };
                self.add(&settlement.month, Totals { removed, snapshot_cents, ..Totals::default() });
            }
        }
    }

    /// Subtracts a restored volume from the savings. Returns false if that volume was subtracted before.
    pub fn take_off(&mut self, month: &str, volume: &VolumeId, restored: Amount) -> bool {
        let is_new = !self.restored.contains(volume);
        if is_new {
            self.restored.insert(0, volume.clone());
            self.restored.truncate(RESTORES_KEPT);
            self.add(month, Totals { restored, ..Totals::default() });
        }
        is_new
    }

    pub fn add(&mut self, month: &str, totals: Totals) {
        *self.months.entry(month.to_owned()).or_default() += totals;
        while self.months.len() > MONTHS_KEPT {
            self.earlier += self.months.pop_first().map(|(_, oldest)| oldest).unwrap_or_default();
        }
    }

    pub fn all_time(&self) -> Totals {
        let mut all = self.earlier;
        for month in self.months.values() {
            all += *month;
        }
        all
    }
}
