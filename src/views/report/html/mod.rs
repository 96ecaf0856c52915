//! The report as one page that needs no other file, and shows everything without its script.

use crate::domain::advice::Wording;
mod figures;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{
    Environment, Error, UndefinedBehavior, Value, context, escape_formatter, syntax::SyntaxConfig, value::Serde,
};
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::figures::Figures;
use super::{Group, Report, Row};
use crate::domain::{
    model::{Moment, Timestamp, roughly},
    text::{count, printable},
};

const SCRIPT: &str = include_str!("table.js");

/// A row, and what only the page says of it.
#[derive(Serialize)]
struct Line<'a> {
    row: &'a Row,
    group: Group,
    status: String,
    stuck_seconds: Option<u64>,
    stuck_for: Option<String>,
    restore: Option<String>,
}

impl Report {
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(self.page().map_err(io::Error::other)?.as_bytes())
    }

    fn page(&self) -> Result<String, Error> {
        let advice: Vec<_> = self.advice().into_iter().map(|advice| (advice.text, advice.command)).collect();
        environment()?.get_template("page.html")?.render(context! {
            report => Serde(self),
            is_empty => self.is_empty,
            scope => self.commands.scope.trim(),
            lines => Serde(self.lines()),
            figures => Serde(Figures::of(self)),
            retention => roughly(self.snapshot_retention),
            advice => Serde(advice),
            version => env!("CARGO_PKG_VERSION"),
            style => Value::from_safe_string(include_str!("page.css").into()),
            script => Value::from_safe_string(SCRIPT.into()),
            script_hash => BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
        })
    }

    /// By group, with failures and then the dearest first.
    fn lines(&self) -> Vec<Line<'_>> {
        let lines = self.volumes.iter().map(|row| {
            let stuck = row.stuck_since.map(|since| self.generated_at.after(since));
            Line {
                row,
                group: row.group(),
                status: self.status(row),
                stuck_seconds: stuck.map(|span| span.as_secs()),
                stuck_for: stuck.map(roughly),
                restore: row.undo().map(|undo| self.commands.command(&undo)),
            }
        });
        let mut lines: Vec<Line> = lines.collect();
        let rank = |line: &Line| (line.group, line.row.error.is_none());
        let cost = |line: &Line| line.row.monthly_cost.unwrap_or_default();
        lines.sort_by(|a, b| rank(a).cmp(&rank(b)).then(cost(b).total_cmp(&cost(a))));
        lines
    }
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
