//! What unused storage costs: the total, and its parts.

use std::{
    collections::BTreeSet,
    fmt,
    io::{self, Write},
};

use console::style;
use serde::Serialize;

use super::overdue::SnapshotSum;
use crate::domain::{
    cost::{self, Prices},
    judge::SnapshotTotal,
    judgement::Waste,
    row::Row,
    text::{count, printable},
};

/// The number, size and cost of some volumes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sum {
    pub volumes: usize,
    #[serde(rename = "sizeGiB")]
    pub size_gib: i64,
    pub monthly_cost: f64,
    /// How many volumes are of a type whose price is not known.
    pub unpriced: usize,
}

impl Sum {
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let mut sum = Self::default();
        for row in rows {
            sum.volumes += 1;
            sum.size_gib += i64::from(row.facts.size_gib.unwrap_or(0));
            sum.monthly_cost += row.facts.monthly_cost.unwrap_or(0.0);
            sum.unpriced += usize::from(row.facts.size_gib.is_some() && row.facts.monthly_cost.is_none());
        }
        Self { monthly_cost: cost::total([sum.monthly_cost]), ..sum }
    }

    pub fn cells(&self) -> [String; 3] {
        [self.volumes.to_string(), self.size_gib.to_string(), format!("{:.2}", self.monthly_cost)]
    }
}

impl fmt::Display for Sum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&count(self.volumes, "volume"))?;
        if self.size_gib > 0 {
            write!(f, ", {} GiB, ${:.2} a month", self.size_gib, self.monthly_cost)?;
        }
        if self.unpriced > 0 { write!(f, " and {} unpriced", self.unpriced) } else { Ok(()) }
    }
}

/// The cost of unused volumes: the total, and one part for each kind of [`Waste`].
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub total: Sum,
    pub clearable: Sum,
    pub reported: Sum,
    pub held: Sum,
    pub idle: Sum,
    pub ownerless: Sum,
    /// Not included in `total`, which counts only volumes.
    pub overdue_snapshots: SnapshotSum,
}

impl Totals {
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let waste = Vec::from_iter(rows.into_iter().filter(|row| row.facts.waste.is_some()));
        let part = |part| Sum::of(waste.iter().copied().filter(|row| row.facts.waste == Some(part)));
        Self {
            total: Sum::of(waste.iter().copied()),
            clearable: part(Waste::Clearable),
            reported: part(Waste::Reported),
            held: part(Waste::Held),
            idle: part(Waste::Idle),
            ownerless: part(Waste::Ownerless),
            overdue_snapshots: SnapshotSum::default(),
        }
    }

    pub fn write_lines(&self, out: &mut dyn Write, snapshots: &SnapshotTotal, prices: &PriceBasis) -> io::Result<()> {
        if self.total.volumes == 0 && snapshots.snapshots == 0 {
            return writeln!(out, "\n{}", style("No unused storage was found.").bold());
        }
        writeln!(out)?;
        if let Some(why) = &prices.estimated_because {
            writeln!(out, "These costs are estimates: {}", printable(why))?;
        }
        let basis = printable(&prices.words);
        if self.total.volumes > 0 {
            self.write_volumes(out, &basis)?;
        }
        if snapshots.snapshots > 0 {
            let basis = if self.total.volumes == 0 { format!(", at {basis}") } else { String::new() };
            writeln!(out, "{}{basis}", style(format!("Unneeded snapshots: {snapshots}")).bold())?;
        }
        Ok(())
    }

    fn write_volumes(&self, out: &mut dyn Write, prices: &str) -> io::Result<()> {
        writeln!(out, "{}, at {prices}", style(format!("Unused storage: {}", self.total)).bold())?;
        // The flag says whether the line is shown even if it has no volumes.
        let parts = [
            ("for the janitor to clear", &self.clearable, true),
            ("orphaned, and only reported", &self.reported, false),
            ("orphaned, and held", &self.held, true),
            ("idle, for a person to decide on", &self.idle, true),
            ("owned by no running cluster", &self.ownerless, false),
        ];
        let width = format!("${:.2}", self.total.monthly_cost).len();
        for (what, sum, is_always_shown) in parts {
            if is_always_shown || sum.volumes > 0 {
                let cost = format!("${:.2}", sum.monthly_cost);
                writeln!(out, "    {cost:>width$}  {} {what}", count(sum.volumes, "volume"))?;
            }
        }
        Ok(())
    }
}

/// Which prices a report's costs are based on. The top of the report says so.
#[derive(Serialize)]
pub struct PriceBasis {
    pub words: String,
    pub estimated_because: Option<String>,
}

impl PriceBasis {
    /// `all` has the prices of each region in the report.
    pub fn of<'a>(all: impl IntoIterator<Item = &'a Prices>) -> Self {
        let all = Vec::from_iter(all);
        let distinct = Vec::from_iter(BTreeSet::from_iter(all.iter().map(ToString::to_string)));
        let words = match distinct.len() {
            0 => Prices::default().to_string(),
            _ if distinct.len() > 1 && all.iter().all(|it| it.are_listed()) => {
                "each region's list prices in USD".into()
            }
            _ => distinct.join("; "),
        };
        Self { words, estimated_because: all.iter().find_map(|it| it.estimated_because()).map(str::to_owned) }
    }
}

/// At most `most` rows. Rows that failed come first, and then the most expensive.
pub fn most_expensive<'a>(rows: impl IntoIterator<Item = &'a Row>, most: usize) -> Vec<&'a Row> {
    let mut rows = Vec::from_iter(rows);
    let cost = |row: &Row| row.facts.monthly_cost.unwrap_or(0.0);
    rows.sort_by(|a, b| b.error.is_some().cmp(&a.error.is_some()).then(cost(b).total_cmp(&cost(a))));
    rows.truncate(most);
    rows
}
