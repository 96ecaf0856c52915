//! The safety snapshots that are past their retention, but still exist.

use std::{collections::BTreeMap, fmt, ops::AddAssign};

use serde::Serialize;

use super::advice::Suggestion;
use crate::{
    domain::{
        advice::{Advice, Wording},
        cost::{self, Prices},
        stored::snapshot::SafetySnapshot,
        text::count,
    },
    views::advice::Commands,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotSum {
    pub snapshots: usize,
    /// The most that the snapshots can cost. AWS bills only the blocks that were written.
    pub monthly_cost: f64,
}

impl SnapshotSum {
    /// The snapshots of one volume share their blocks, so each volume is priced once.
    pub fn of<'a>(snapshots: impl IntoIterator<Item = &'a SafetySnapshot>, prices: &Prices) -> Self {
        let all = Vec::from_iter(snapshots);
        let mut sizes = BTreeMap::<_, f64>::new();
        for snapshot in &all {
            let size = sizes.entry(&snapshot.volume).or_default();
            *size = size.max(snapshot.size().most_gib().unwrap_or_default());
        }
        Self { snapshots: all.len(), monthly_cost: cost::total(sizes.values().map(|size| prices.of_snapshot(*size))) }
    }

    /// Suggests the command that expires these snapshots. `None` if there are no snapshots.
    pub fn advice_to_expire(&self, commands: &Commands) -> Option<Suggestion> {
        (self.snapshots > 0).then(|| Suggestion {
            text: format!("Past their retention: {self}. To expire them now:"),
            command: commands.command(&Advice::ExpireSnapshots),
        })
    }
}

impl AddAssign for SnapshotSum {
    fn add_assign(&mut self, more: Self) {
        self.snapshots += more.snapshots;
        self.monthly_cost = cost::total([self.monthly_cost, more.monthly_cost]);
    }
}

impl fmt::Display for SnapshotSum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, at most ${:.2} a month", count(self.snapshots, "safety snapshot"), self.monthly_cost)
    }
}
