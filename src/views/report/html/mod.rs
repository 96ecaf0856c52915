//! The report as one page that needs no other file, and shows everything without its script.

mod figures;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{
    Environment, Error, UndefinedBehavior, Value, context, escape_formatter, syntax::SyntaxConfig, value::Serde,
};
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::figures::Figures;
use super::{
    Group, Outcome, Report, Row,
    columns::{self, Column, Context, PageCell},
    snapshots::Snapshots,
    waste::{PriceBasis, Totals, most_expensive},
};
use crate::domain::{
    advice::Wording,
    cost,
    model::{Timestamp, roughly},
    text::{count, printable},
};

const SCRIPT: &str = include_str!("table.js");

/// What the page of a cluster and the page of a fleet have in common.
pub struct Page<'a> {
    pub template: &'static str,
    pub layout: &'static [Column],
    pub rows: Vec<&'a Row>,
    pub context: Context<'a>,
    pub waste: &'a Totals,
    pub snapshots: &'a Snapshots,
    pub prices: PriceBasis,
    /// The command that undoes a row's deletion.
    pub restore: &'a dyn Fn(&Row) -> Option<String>,
}

/// A volume's row, with the extra values that the template needs.
#[derive(Serialize)]
struct Line<'a> {
    row: &'a Row,
    group: Group,
    cells: Vec<PageCell>,
    restore: Option<String>,
}

impl Report {
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let facts = context! {
            report => Serde(self),
            is_empty => self.is_empty,
            scope => self.commands.scope.trim(),
            figures => Serde(Figures::of(self)),
            retention => roughly(self.snapshot_retention),
            advice => Serde(self.advice()),
        };
        let status = |row: &Row| self.status(row);
        let page = Page {
            template: "cluster.html",
            layout: columns::PAGE,
            rows: self.volumes.iter().collect(),
            context: self.context(&status),
            waste: &self.waste,
            snapshots: &self.snapshots,
            prices: PriceBasis::of([&self.prices]),
            restore: &|row| row.undo().map(|undo| self.commands.command(&undo)),
        };
        page.write(out, facts)
    }
}

impl Page<'_> {
    /// `facts` are the values that only this page's template uses.
    pub fn write(&self, out: &mut dyn Write, facts: Value) -> io::Result<()> {
        let status = |row: &Row| match row.group() {
            Group::Held if row.outcome != Some(Outcome::Spared) => "held".into(),
            Group::Idle => "idle".into(),
            _ => (self.context.status)(row),
        };
        let context = Context { status: &status, ..self.context };
        let columns = context.columns_of(self.layout);
        let line = |row| Line {
            row,
            group: row.group(),
            cells: columns.iter().map(|column| column.for_page(row, &context)).collect(),
            restore: (self.restore)(row),
        };
        // Sorted by group, and within a group the failures first and then the most expensive.
        let mut lines = Vec::from_iter(most_expensive(self.rows.iter().copied(), usize::MAX).into_iter().map(line));
        lines.sort_by_key(|line| line.group);
        let mut sizes: BTreeMap<Group, usize> = BTreeMap::new();
        for line in &lines {
            *sizes.entry(line.group).or_default() += 1;
        }
        let heading = |column: &&Column| context! { name => column.name, heading => column.heading, is_number => column.is_number };
        let unneeded = &self.snapshots.all[..self.snapshots.waste.snapshots];
        let values = context! {
            columns => Vec::from_iter(columns.iter().map(heading)),
            lines => Serde(&lines),
            sizes => Serde(sizes),
            ages => Serde(figures::by_age(&self.rows, self.context.now)),
            bill => cost::total([self.waste.total.monthly_cost, self.snapshots.waste.monthly_cost_at_most]),
            prices => Serde(&self.prices),
            snapshot_waste => Serde(self.snapshots.waste),
            snapshot_kinds => Serde(self.snapshots.by_kind()),
            unneeded_snapshots => Serde(unneeded),
            version => env!("CARGO_PKG_VERSION"),
            style => Value::from_safe_string(include_str!("page.css").into()),
            script => Value::from_safe_string(SCRIPT.into()),
            script_hash => BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
            ..facts
        };
        let page = environment().and_then(|environment| environment.get_template(self.template)?.render(values));
        out.write_all(page.map_err(io::Error::other)?.as_bytes())
    }
}

/// Loads the templates. Their names must end in `.html`, because that turns escaping on.
fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // HTML escaping keeps the Unicode characters that reorder text, so `printable` must replace them first.
    environment.set_formatter(|out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => escape_formatter(out, state, &Value::from(printable(text))),
        _ if value.is_none() => Ok(()),
        _ => escape_formatter(out, state, value),
    });
    environment.add_filter("dollars", dollars);
    environment.add_filter("count", |number: usize, noun: &str| count(number, noun));
    environment.add_filter("time", |text: &str| {
        text.parse::<Timestamp>().map_or(text.to_owned(), |time| time.strftime("%Y-%m-%d %H:%M UTC").to_string())
    });
    environment.add_template("page.html", include_str!("page.html"))?;
    environment.add_template("parts.html", include_str!("parts.html"))?;
    environment.add_template("cluster.html", include_str!("cluster.html"))?;
    environment.add_template("fleet.html", include_str!("fleet.html"))?;
    environment.add_template("overview.html", include_str!("overview.html"))?;
    environment.add_template("snapshots.html", include_str!("snapshots.html"))?;
    environment.add_template("volumes.html", include_str!("volumes.html"))?;
    Ok(environment)
}

/// Formats an amount with commas between the thousands, such as `$1,234.50`.
pub(super) fn dollars(amount: f64) -> String {
    let mut digits = format!("{:.2}", amount.abs());
    for at in (1..digits.len().saturating_sub(3)).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    format!("{}${digits}", if amount < 0.0 { "\u{2212}" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::dollars;

    #[test]
    fn dollars_are_grouped_by_thousands() {
        let shown = [0.0, 999.5, 1000.0, 123_456.0, 1_234_567.891, -1500.0].map(dollars);
        assert_eq!(shown, ["$0.00", "$999.50", "$1,000.00", "$123,456.00", "$1,234,567.89", "\u{2212}$1,500.00"]);
    }
}
