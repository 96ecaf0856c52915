//! The report as CSV, one line a volume.

use std::io::{self, Write};

use super::{Report, Row};
use crate::domain::text::printable;

/// Writes cells that a spreadsheet shows as text: it would run one that starts like a formula.
pub fn write<'a>(
    out: &mut dyn Write,
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> io::Result<()> {
    let as_text = |cell: String| match printable(&cell) {
        cell if cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_amount(&cell) => format!("'{cell}"),
        cell => cell,
    };
    // Straight to `out`, the csv crate would hide the kind of an error, and so a closed pipe.
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    rows.into_iter().try_for_each(|row| writer.write_record(row.into_iter().map(as_text)))?;
    out.write_all(&writer.into_inner().map_err(io::Error::other)?)
}

/// Such as `-12.50`, which a spreadsheet must be able to add up.
fn is_amount(cell: &str) -> bool {
    cell.strip_prefix('-')
        .is_some_and(|digits| digits.parse::<f64>().is_ok() && digits.bytes().all(|b| b.is_ascii_digit() || b == b'.'))
}

pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

type Column = (&'static str, fn(&Row) -> String);

const COLUMNS: [Column; 27] = [
    ("id", |row| row.facts.id.clone()),
    ("action", |row| row.action.to_string()),
    ("reason", |row| row.finding.reason.to_string()),
    ("stuckSince", |row| or_empty(row.facts.stuck_since)),
    ("monthlyCost", |row| or_empty(row.facts.monthly_cost.map(|cost| format!("{cost:.2}")))),
    ("due", |row| or_empty(row.facts.due)),
    ("outcome", |row| or_empty(row.outcome)),
    ("class", |row| or_empty(row.class)),
    ("pv", |row| or_empty(row.facts.pv.as_ref())),
    ("namespace", |row| or_empty(row.facts.claim.as_ref().map(|claim| &claim.namespace))),
    ("claim", |row| or_empty(row.facts.claim.as_ref().map(|claim| &claim.name))),
    ("attachments", |row| {
        row.facts.attachments.iter().map(|a| or_empty(a.instance.as_ref())).collect::<Vec<_>>().join(" ")
    }),
    ("sizeGiB", |row| or_empty(row.facts.size_gib)),
    ("type", |row| or_empty(row.facts.volume_type.as_ref())),
    ("zone", |row| or_empty(row.facts.zone.as_ref())),
    ("snapshot", |row| or_empty(row.facts.snapshot.as_ref())),
    ("message", |row| row.finding.message.clone()),
    ("next", |row| or_empty(row.finding.next.as_ref())),
    ("error", |row| or_empty(row.error.as_ref())),
    ("takenOver", |row| row.facts.taken_over.to_string()),
    ("stage", |row| or_empty(row.facts.stage)),
    ("idle", |row| or_empty(row.facts.idle)),
    ("idleSince", |row| or_empty(row.facts.idle_since)),
    ("waste", |row| or_empty(row.facts.waste)),
    ("created", |row| or_empty(row.facts.created)),
    ("tags", |row| serde_json::json!(row.tags).to_string()),
    ("prices", |row| row.prices.to_string()),
];
pub const WHEREABOUTS: [Column; 3] = [
    ("account", |row| or_empty(row.whereabouts.as_ref().map(|it| &it.account))),
    ("region", |row| or_empty(row.whereabouts.as_ref().map(|it| &it.region))),
    ("cluster", |row| or_empty(row.whereabouts.as_ref().and_then(|it| it.cluster.as_ref()))),
];

pub fn write_rows(out: &mut dyn Write, rows: &[Row], more: &[Column]) -> io::Result<()> {
    let columns = || COLUMNS.iter().chain(more);
    write(out, columns().map(|(name, _)| *name), rows.iter().map(|row| columns().map(|(_, cell)| cell(row))))
}

impl Report {
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.grouping {
            Some(grouping) => grouping.write_csv(out, &self.prices.to_string()),
            None => write_rows(out, &self.volumes, &[]),
        }
    }
}
