//! One report on many clusters, accounts and regions, in which each volume has one row.

mod join;
mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

pub use join::{AccountRegion, Audited, Unreadable};
use minijinja::{context, value::Serde};
use serde::Serialize;
use strum::Display;

use super::report::{
    advice::Suggestion,
    columns::{self, Context},
    csv,
    groups::{GroupBy, Grouping},
    html,
    snapshots::Snapshots,
    table::or_dash,
    waste::{PriceBasis, Sum, Totals},
};
use crate::domain::{
    cost::Prices,
    model::{Action, Symbol, Timestamp},
    row::{Group, Row},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    schema_version: u32,
    generated_at: Timestamp,
    /// The cluster with the most expensive waste comes first.
    pub clusters: Vec<Member>,
    /// By region.
    prices: BTreeMap<Symbol, Prices>,
    pub waste: Totals,
    #[serde(flatten)]
    grouping: Option<Grouping>,
    /// Any problem makes the command exit 1.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub volumes: Vec<Row>,
    #[serde(flatten)]
    pub snapshots: Snapshots,
    #[serde(skip)]
    advice: Vec<Suggestion>,
    /// A sweep would delete a pod or a VolumeAttachment in some cluster. Such work has no row in `volumes`.
    #[serde(skip)]
    has_other_work: bool,
}

/// One cluster of the fleet, with its totals.
#[derive(Debug, Serialize)]
pub struct Member {
    pub name: Option<Symbol>,
    pub context: Option<String>,
    pub account: Option<Symbol>,
    pub region: Option<Symbol>,
    pub status: Status,
    pub volumes: usize,
    pub waste: Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// The cluster was audited.
    Read,
    /// The cluster has a context, but could not be read.
    Unreadable,
    /// The account shows the cluster, but it was not read through any context.
    Unread,
    /// The cluster has no instance, but something shows that it still exists.
    Dormant,
    /// The cluster was deleted.
    Gone,
}

impl Fleet {
    pub fn group_by(&mut self, key: &GroupBy) {
        let grouping = Grouping::of(&self.volumes, key);
        self.notes.extend(grouping.note());
        self.grouping = Some(grouping);
    }

    pub fn would_act(&self) -> bool {
        self.has_other_work || self.volumes.iter().any(|row| row.action != Action::None)
    }

    fn price_basis(&self) -> PriceBasis {
        PriceBasis::of(self.prices.values())
    }

    fn context(&self) -> Context<'_> {
        Context { now: self.generated_at, status: &status_of, group_by: self.grouping.as_ref().map(|it| &it.group_by) }
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.grouping {
            Some(grouping) => grouping.write_csv(out, &self.price_basis().words),
            None => csv::write_rows(out, &self.volumes, columns::CSV_OF_FLEET),
        }
    }

    /// The page leaves out the healthy volumes, of which a fleet has too many. It does show the idle ones.
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { generated_at, clusters, waste, problems, notes, grouping, .. } = self;
        let report = context! {
            generatedAt => Serde(generated_at),
            clusters => Serde(clusters),
            waste => Serde(waste),
            problems => Serde(problems),
            notes => Serde(notes),
            groupBy => grouping.as_ref().map(|it| it.group_by.to_string()),
            groups => Serde(grouping.as_ref().map(|it| &it.groups)),
        };
        let page = html::Page {
            template: "fleet.html",
            layout: columns::PAGE_OF_FLEET,
            rows: self.volumes.iter().filter(|row| row.group() != Group::Healthy).collect(),
            context: self.context(),
            waste: &self.waste,
            snapshots: &self.snapshots,
            prices: self.price_basis(),
            restore: &|_| None,
        };
        page.write(out, context! { report, advice => Serde(&self.advice) })
    }
}

fn status_of(row: &Row) -> String {
    if row.action == Action::None { or_dash(row.facts.state) } else { format!("to {}", row.action) }
}
