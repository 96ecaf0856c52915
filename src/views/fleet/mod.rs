//! One report on many clusters, accounts and regions, in which each volume has one row.

mod join;
mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

pub use join::{Audited, Place, Unreadable};
use minijinja::{context, value::Serde};
use serde::Serialize;
use strum::Display;

use super::report::{
    advice::Suggestion,
    csv, html,
    table::or_dash,
    waste::{GroupBy, Grouping, Sum, Totals},
};
use crate::domain::{
    cost::Prices,
    model::{Action, Symbol, Timestamp},
    row::Row,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    schema_version: u32,
    generated_at: Timestamp,
    /// The dearest first.
    pub clusters: Vec<Member>,
    /// By region.
    prices: BTreeMap<Symbol, Prices>,
    pub waste: Totals,
    #[serde(flatten)]
    grouping: Option<Grouping>,
    /// Each makes it exit 1.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub volumes: Vec<Row>,
    #[serde(skip)]
    advice: Vec<Suggestion>,
    /// Pods and VolumeAttachments count too.
    #[serde(skip)]
    has_other_work: bool,
}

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
    Read,
    Unreadable,
    Unread,
    Dormant,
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

    fn prices_in_words(&self) -> String {
        let mut all = self.prices.values();
        match all.next().unwrap_or(&Prices::LIST) {
            first if all.all(|other| other == first) => first.to_string(),
            _ => {
                let multiples = self.prices.iter().map(|(region, prices)| format!("{} in {region}", prices.multiple));
                format!("{}, times {}", Prices::LIST, Vec::from_iter(multiples).join(", "))
            }
        }
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.grouping {
            Some(grouping) => grouping.write_csv(out, &self.prices_in_words()),
            None => csv::write_rows(out, &self.volumes, &csv::WHEREABOUTS),
        }
    }

    /// It leaves out the volumes that are in use, of which a fleet has too many for a page.
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let status = |row: &Row| {
            if row.action == Action::None { or_dash(row.facts.state) } else { format!("to {}", row.action) }
        };
        let mut lines = html::lines(&self.volumes, self.generated_at, |row| (status(row), None));
        lines.retain(html::Line::is_notable);
        let Self { generated_at, clusters, waste, problems, notes, grouping, .. } = self;
        let report = context! {
            generatedAt => Serde(generated_at),
            clusters => Serde(clusters),
            waste => Serde(waste),
            problems => Serde(problems),
            notes => Serde(notes),
            groupBy => grouping.as_ref().map(|it| it.group_by.clone()),
            groups => Serde(grouping.as_ref().map(|it| &it.groups)),
        };
        let facts = context! { report, advice => Serde(&self.advice), prices => self.prices_in_words() };
        html::write_page(out, "fleet.html", facts, &lines)
    }
}
