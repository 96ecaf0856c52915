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
use super::{Group, Report, Row, waste::dearest};
use crate::domain::{
    advice::Wording,
    model::{Moment, Timestamp, roughly},
    text::{count, printable},
};

const SCRIPT: &str = include_str!("table.js");

/// A row, and what only the page says of it.
#[derive(Serialize)]
pub struct Line<'a> {
    row: &'a Row,
    group: Group,
    status: String,
    stuck_seconds: Option<u64>,
    stuck_for: Option<String>,
    restore: Option<String>,
}

impl Line<'_> {
    pub fn is_notable(&self) -> bool {
        self.group != Group::Healthy
    }
}

impl Report {
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let restore = |row: &Row| row.undo().map(|undo| self.commands.command(&undo));
        let facts = context! {
            report => Serde(self),
            is_empty => self.is_empty,
            scope => self.commands.scope.trim(),
            figures => Serde(Figures::of(self)),
            retention => roughly(self.snapshot_retention),
            advice => Serde(self.advice()),
            prices => self.prices.to_string(),
        };
        let lines = lines(&self.volumes, self.generated_at, |row| (self.status(row), restore(row)));
        write_page(out, "cluster.html", facts, &lines)
    }
}

/// By group, with failures and then the dearest first. `describe` gives a row's status, and how to undo it.
pub fn lines(rows: &[Row], now: Timestamp, describe: impl Fn(&Row) -> (String, Option<String>)) -> Vec<Line<'_>> {
    let mut lines = Vec::from_iter(dearest(rows, usize::MAX).into_iter().map(|row| {
        let ((status, restore), stuck) =
            (describe(row), row.facts.stuck_since.or(row.facts.idle_since).map(|since| now.after(since)));
        let (stuck_seconds, stuck_for) = (stuck.map(|span| span.as_secs()), stuck.map(roughly));
        Line { row, group: row.group(), status, stuck_seconds, stuck_for, restore }
    }));
    lines.sort_by_key(|line| line.group);
    lines
}

pub fn write_page(out: &mut dyn Write, template: &str, facts: Value, lines: &[Line]) -> io::Result<()> {
    let mut sizes: BTreeMap<Group, usize> = BTreeMap::new();
    lines.iter().for_each(|line| *sizes.entry(line.group).or_default() += 1);
    let context = context! {
        lines => Serde(lines),
        sizes => Serde(sizes),
        version => env!("CARGO_PKG_VERSION"),
        style => Value::from_safe_string(include_str!("page.css").into()),
        script => Value::from_safe_string(SCRIPT.into()),
        script_hash => BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
        ..facts
    };
    let page = environment().and_then(|environment| environment.get_template(template)?.render(context));
    out.write_all(page.map_err(io::Error::other)?.as_bytes())
}

/// The names end in `.html`, which turns escaping on.
fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Escaping leaves the characters that reorder the text around them.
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
    environment.add_template("volumes.html", include_str!("volumes.html"))?;
    Ok(environment)
}

fn dollars(amount: f64) -> String {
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
