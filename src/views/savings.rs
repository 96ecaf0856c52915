//! `history --savings`: what the cluster's janitors and its discards have saved, by month.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use super::report::{csv, table::columns};
use crate::domain::{
    stored::savings::{Amount, Savings, Totals},
    text::printable,
};

/// The report of `history --savings`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SavingsReport {
    schema_version: u32,
    cluster: String,
    months: Vec<Line>,
    total: Line,
}

/// One month, or the total. Restored volumes are subtracted from `volumes`, `size_gib` and `monthly_cost_ended`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    month: Option<String>,
    volumes: i128,
    #[serde(rename = "sizeGiB")]
    size_gib: i128,
    monthly_cost_ended: f64,
    restored: u64,
    snapshot_cost: f64,
}

impl Line {
    fn new(month: Option<&String>, Totals { removed, restored, snapshot_cents }: Totals) -> Self {
        let net = |of: fn(&Amount) -> u64| i128::from(of(&removed)) - i128::from(of(&restored));
        Self {
            month: month.cloned(),
            volumes: net(|it| it.volumes),
            size_gib: net(|it| it.gib),
            monthly_cost_ended: net(|it| it.cents) as f64 / 100.0,
            restored: restored.volumes,
            snapshot_cost: snapshot_cents as f64 / 100.0,
        }
    }

    fn cells(&self) -> [String; 6] {
        [
            self.month.clone().unwrap_or("total".into()),
            self.volumes.to_string(),
            self.size_gib.to_string(),
            format!("{:.2}", self.monthly_cost_ended),
            self.restored.to_string(),
            format!("{:.2}", self.snapshot_cost),
        ]
    }
}

impl SavingsReport {
    /// Covers the month `first` and all later months.
    pub fn new(cluster: String, savings: &Savings, first: String) -> Self {
        let mut months = Vec::new();
        let mut total = Totals::default();
        for (month, totals) in savings.months.range(first..) {
            months.push(Line::new(Some(month), *totals));
            total += *totals;
        }
        Self { schema_version: 1, cluster, months, total: Line::new(None, total) }
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let cluster = printable(&self.cluster);
        if self.months.is_empty() {
            return writeln!(out, "No removal is recorded in {cluster} for that period.");
        }
        let header = ["MONTH", "VOLUMES", "GiB", "$/MONTH ENDED", "RESTORED", "$ SNAPSHOTS"];
        let lines = columns(header, self.months.iter().chain([&self.total]).map(Line::cells));
        writeln!(
            out,
            "Savings of {cluster}, without the volumes that were restored\n\n{}\n{}",
            style(&lines[0]).dim(),
            lines[1..].join("\n")
        )?;
        writeln!(
            out,
            "\nEach volume is counted at the prices that were configured when it was deleted.\n$ SNAPSHOTS is the most that the safety snapshots cost. You pay that once, not every month."
        )
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = ["month", "volumes", "sizeGiB", "monthlyCostEnded", "restored", "snapshotCost"];
        csv::write(out, header, self.months.iter().map(Line::cells))
    }
}
