//! The snapshots in a report, and the cost of the snapshots that nothing needs.

use std::io::{self, Write};

use console::style;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    csv::{self, or_empty},
    table::{MOST_IDLE_ROWS, columns, or_dash},
};
use crate::domain::{
    judge::{SnapshotKind, SnapshotTotal, SnapshotVerdict},
    model::{Moment, Timestamp, roughly},
};

#[derive(Debug, Default, Serialize)]
pub struct Snapshots {
    /// The snapshots that nothing needs come first. Within each part, the most expensive come first.
    #[serde(rename = "snapshots")]
    pub all: Vec<SnapshotVerdict>,
    #[serde(rename = "snapshotWaste")]
    pub waste: SnapshotTotal,
}

/// The snapshots of one kind.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KindTotal {
    pub kind: SnapshotKind,
    meaning: &'static str,
    is_waste: bool,
    #[serde(flatten)]
    pub total: SnapshotTotal,
}

fn meaning(kind: SnapshotKind) -> &'static str {
    match kind {
        SnapshotKind::Expired => "the janitor's safety snapshots, past their retention",
        SnapshotKind::Unreferenced => "taken by Kubernetes, which no longer has a record of them",
        SnapshotKind::Abandoned => "left by a deleted cluster; they may be that cluster's only backup",
        SnapshotKind::Undo => "the janitor's safety snapshots, from which a deleted volume can still be restored",
        SnapshotKind::InUse => "Kubernetes has a record of them, or is still making them",
        SnapshotKind::Backup => "backups, or snapshots that a backup tool may rely on",
        SnapshotKind::Unknown => "their cluster's records could not be checked",
    }
}

impl Snapshots {
    pub fn of(mut all: Vec<SnapshotVerdict>) -> Self {
        all.sort_by(|a, b| {
            let by_cost = b.monthly_cost_at_most.total_cmp(&a.monthly_cost_at_most);
            b.kind.is_waste().cmp(&a.kind.is_waste()).then(by_cost).then_with(|| a.id.cmp(&b.id))
        });
        Self { waste: SnapshotTotal::of(all.iter().filter(|it| it.kind.is_waste())), all }
    }

    /// The total of each kind that has at least one snapshot.
    pub fn by_kind(&self) -> Vec<KindTotal> {
        let totals = SnapshotKind::iter().map(|kind| KindTotal {
            kind,
            meaning: meaning(kind),
            is_waste: kind.is_waste(),
            total: SnapshotTotal::of(self.all.iter().filter(|it| it.kind == kind)),
        });
        totals.filter(|it| it.total.snapshots > 0).collect()
    }

    /// Writes the totals by kind, and then the most expensive snapshots that nothing needs. `all` lists every snapshot.
    pub fn write_table(&self, out: &mut dyn Write, now: Timestamp, all: bool) -> io::Result<()> {
        if self.all.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{}", style("Snapshots. The janitor deletes only its own:").bold())?;
        for KindTotal { kind, meaning, total, .. } in self.by_kind() {
            writeln!(out, "    {kind}: {total} ({meaning})")?;
        }
        let shown = if all { &self.all[..] } else { &self.all[..self.waste.snapshots.min(MOST_IDLE_ROWS)] };
        let cells = shown.iter().map(|it| {
            let age = roughly(now.after(it.started));
            let cost = format!("{:.2}", it.monthly_cost_at_most);
            let volume = or_dash(it.volume.as_ref());
            let cluster = or_dash(it.cluster.as_ref());
            [it.id.to_string(), it.kind.to_string(), age, cost, format!("{}Gi", it.size_gib), volume, cluster]
        });
        let lines = columns(["SNAPSHOT", "KIND", "AGE", "$/MONTH", "SIZE", "VOLUME", "CLUSTER"], cells);
        if !shown.is_empty() {
            writeln!(out, "{}\n{}", style(&lines[0]).dim(), lines[1..].join("\n"))?;
        }
        match self.waste.snapshots.saturating_sub(shown.len()) {
            0 => Ok(()),
            more => writeln!(out, "... and {more} more that nothing needs (--all lists them)"),
        }
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = ["id", "kind", "waste", "volume", "cluster", "started", "sizeGiB", "monthlyCostAtMost"];
        let lines = self.all.iter().map(|it| {
            [
                it.id.to_string(),
                it.kind.to_string(),
                it.kind.is_waste().to_string(),
                or_empty(it.volume.as_ref()),
                or_empty(it.cluster.as_ref()),
                it.started.to_string(),
                it.size_gib.to_string(),
                format!("{:.2}", it.monthly_cost_at_most),
            ]
        });
        csv::write(out, header, lines)
    }

    /// A note about the snapshots that nothing needs. It goes with a CSV of volumes, which has no place for them.
    pub fn reminder(&self) -> Option<String> {
        (self.waste.snapshots > 0).then(|| format!("nothing needs {}; --snapshots lists them", self.waste))
    }
}
