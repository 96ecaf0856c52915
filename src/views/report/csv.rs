//! The report as CSV, one line a volume.

use std::io::{self, Write};

use super::{Report, Row};
use crate::domain::text::printable;

/// Writes cells that a spreadsheet shows as text: it would run one that starts like a formula.
pub fn write<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let as_text = |cell: String| match printable(&cell) {
        cell if cell.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{cell}"),
        cell => cell,
    };
    // Straight to `out`, the csv crate would hide the kind of an error, and so a closed pipe.
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    rows.into_iter().try_for_each(|row| writer.write_record(row.map(as_text)))?;
    out.write_all(&writer.into_inner().map_err(io::Error::other)?)
}

pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

type Column = (&'static str, fn(&Row) -> String);

const COLUMNS: [Column; 21] = [
    ("id", |row| row.id.clone()),
    ("action", |row| row.action.to_string()),
    ("reason", |row| row.finding.reason.to_string()),
    ("stuckSince", |row| or_empty(row.stuck_since)),
    ("monthlyCost", |row| or_empty(row.monthly_cost.map(|cost| format!("{cost:.2}")))),
    ("due", |row| or_empty(row.due)),
    ("outcome", |row| or_empty(row.outcome)),
    ("class", |row| or_empty(row.class)),
    ("pv", |row| or_empty(row.pv.as_ref())),
    ("namespace", |row| or_empty(row.claim.as_ref().map(|claim| &claim.namespace))),
    ("claim", |row| or_empty(row.claim.as_ref().map(|claim| &claim.name))),
    ("attachments", |row| row.attachments.iter().map(|a| or_empty(a.instance.as_ref())).collect::<Vec<_>>().join(" ")),
    ("sizeGiB", |row| or_empty(row.size_gib)),
    ("type", |row| or_empty(row.volume_type.as_ref())),
    ("zone", |row| or_empty(row.zone.as_ref())),
    ("snapshot", |row| or_empty(row.snapshot.as_ref())),
    ("message", |row| row.finding.message.clone()),
    ("next", |row| or_empty(row.finding.next.as_ref())),
    ("error", |row| or_empty(row.error.as_ref())),
    ("takenOver", |row| row.taken_over.to_string()),
    ("stage", |row| or_empty(row.stage)),
];

impl Report {
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        write(out, COLUMNS.map(|(name, _)| name), self.volumes.iter().map(|row| COLUMNS.map(|(_, cell)| cell(row))))
    }
}
