//! What unused storage costs: in all, by how it stands, and by whose it is.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
    str::FromStr,
};

use console::style;
use serde::Serialize;

use super::{csv, overdue::SnapshotSum, table::columns};
use crate::domain::{
    cost,
    judgement::Waste,
    model::Symbol,
    row::Row,
    text::{count, printable},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sum {
    pub volumes: usize,
    #[serde(rename = "sizeGiB")]
    pub size_gib: i64,
    pub monthly_cost: f64,
    /// How many are of a type whose price is not known.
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

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub total: Sum,
    pub clearable: Sum,
    pub reported: Sum,
    pub held: Sum,
    pub idle: Sum,
    pub ownerless: Sum,
    /// No part of `total`, which is of volumes.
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

    pub fn write_lines(&self, out: &mut dyn Write, prices: &str) -> io::Result<()> {
        if self.total.volumes > 0 {
            self.write_volumes(out, prices)?;
        }
        if self.overdue_snapshots.snapshots > 0 {
            writeln!(out, "\n{}", style(format!("Overdue: {}", self.overdue_snapshots)).bold())
        } else if self.total.volumes == 0 {
            writeln!(out, "\n{}", style("No unused storage was found.").bold())
        } else {
            Ok(())
        }
    }

    fn write_volumes(&self, out: &mut dyn Write, prices: &str) -> io::Result<()> {
        writeln!(out, "\n{}, at {prices}", style(format!("Unused storage: {}", self.total)).bold())?;
        let parts = [
            ("for the janitor to clear", &self.clearable, true),
            ("orphaned, and only reported", &self.reported, false),
            ("orphaned, and held", &self.held, true),
            ("idle, for a person to decide on", &self.idle, true),
            ("of no live cluster", &self.ownerless, false),
        ];
        let width = format!("${:.2}", self.total.monthly_cost).len();
        parts.into_iter().filter(|(_, sum, is_usual)| *is_usual || sum.volumes > 0).try_for_each(|(what, sum, _)| {
            writeln!(
                out,
                "    {:>width$}  {} {what}",
                format!("${:.2}", sum.monthly_cost),
                count(sum.volumes, "volume")
            )
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupBy {
    Namespace,
    Kind,
    Tag(String),
    /// Of the claim's namespace.
    Label(String),
    Cluster,
    Account,
    Region,
}

impl FromStr for GroupBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match (text, text.split_once(':').filter(|(_, key)| !key.is_empty())) {
            ("namespace", _) => Self::Namespace,
            ("kind", _) => Self::Kind,
            ("cluster", _) => Self::Cluster,
            ("account", _) => Self::Account,
            ("region", _) => Self::Region,
            (_, Some(("tag", key))) => Self::Tag(key.into()),
            (_, Some(("label", key))) => Self::Label(key.into()),
            _ => {
                return Err(
                    "give namespace, kind, tag:KEY or label:KEY; fleet also takes cluster, account and region".into()
                );
            }
        })
    }
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(key) => write!(f, "tag:{key}"),
            Self::Label(key) => write!(f, "label:{key}"),
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

impl GroupBy {
    pub fn needs_a_fleet(&self) -> bool {
        matches!(self, Self::Cluster | Self::Account | Self::Region)
    }

    fn key_of(&self, row: &Row) -> Option<Symbol> {
        let place = row.whereabouts.as_ref();
        match self {
            Self::Namespace => Some(row.facts.claim.as_ref()?.namespace.clone()),
            Self::Kind => Some(kind_of(row).into()),
            Self::Tag(key) => row.tags.get(key.as_str()).cloned(),
            Self::Label(key) => row.labels.get(key.as_str()).cloned(),
            Self::Cluster => place?.cluster.clone(),
            Self::Account => Some(place?.account.clone()),
            Self::Region => Some(place?.region.clone()),
        }
    }
}

/// What sort of waste it is: how it is idle, else its class, else its reason.
pub fn kind_of(row: &Row) -> String {
    let class = || row.class.map(|class| class.to_string());
    row.facts.idle.map(|kind| kind.to_string()).or_else(class).unwrap_or_else(|| row.finding.reason.to_string())
}

/// The waste by one key, dearest first.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grouping {
    pub group_by: String,
    pub groups: Vec<Share>,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub key: Option<Symbol>,
    #[serde(flatten)]
    pub sum: Sum,
}

impl Grouping {
    pub fn of(rows: &[Row], by: &GroupBy) -> Self {
        let mut members: BTreeMap<Option<Symbol>, Vec<&Row>> = BTreeMap::new();
        rows.iter()
            .filter(|row| row.facts.waste.is_some())
            .for_each(|row| members.entry(by.key_of(row)).or_default().push(row));
        let mut groups = Vec::from_iter(members.into_iter().map(|(key, rows)| Share { key, sum: Sum::of(rows) }));
        groups.sort_by(|a, b| b.sum.monthly_cost.total_cmp(&a.sum.monthly_cost));
        Self { group_by: by.to_string(), groups }
    }

    /// A misspelt key would put all of the bill on nobody, in silence.
    pub fn note(&self) -> Option<String> {
        matches!(self.groups[..], [Share { key: None, .. }])
            .then(|| format!("--group-by {} matches none of the unused volumes", self.group_by))
    }

    fn lines(&self, no_key: &str) -> impl Iterator<Item = [String; 4]> {
        self.groups.iter().map(move |Share { key, sum }| {
            let [volumes, size, cost] = sum.cells();
            [key.as_deref().unwrap_or(no_key).to_owned(), volumes, size, cost]
        })
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let lines = columns([&printable(&self.group_by), "VOLUMES", "GiB", "$/MONTH"], self.lines("(none)"));
        writeln!(out, "\n{}", style(&lines[0]).dim())?;
        lines[1..].iter().try_for_each(|line| writeln!(out, "{line}"))
    }

    pub fn write_csv(&self, out: &mut dyn Write, prices: &str) -> io::Result<()> {
        let lines = self.lines("").map(|[key, volumes, size, cost]| [key, volumes, size, cost, prices.to_owned()]);
        csv::write(out, ["key", "volumes", "sizeGiB", "monthlyCost", "prices"], lines)
    }
}

/// The first `most`, by failures and then the dearest.
pub fn dearest<'a>(rows: impl IntoIterator<Item = &'a Row>, most: usize) -> Vec<&'a Row> {
    let (mut rows, cost) = (Vec::from_iter(rows), |row: &Row| row.facts.monthly_cost.unwrap_or(0.0));
    rows.sort_by(|a, b| b.error.is_some().cmp(&a.error.is_some()).then(cost(b).total_cmp(&cost(a))));
    rows.truncate(most);
    rows
}
