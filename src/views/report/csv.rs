//! The report as CSV, one line a volume.

use std::io::{self, Write};

use super::{
    Report, Row,
    columns::{self, Column, Context},
};
use crate::domain::model::Timestamp;
use crate::domain::text::printable;

/// Writes a CSV file. A cell that starts like a formula gets a leading `'`, so that a spreadsheet does not run it.
pub fn write<'a>(
    out: &mut dyn Write,
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> io::Result<()> {
    let as_text = |cell: String| match printable(&cell) {
        cell if cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_amount(&cell) => format!("'{cell}"),
        cell => cell,
    };
    // Written to a buffer first: the csv crate hides the kind of an I/O error, so a closed pipe would go unrecognised.
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    rows.into_iter().try_for_each(|row| writer.write_record(row.into_iter().map(as_text)))?;
    out.write_all(&writer.into_inner().map_err(io::Error::other)?)
}

/// Whether the cell is a negative number such as `-12.50`. It must stay a number, so that a spreadsheet can add it up.
fn is_amount(cell: &str) -> bool {
    cell.strip_prefix('-')
        .is_some_and(|digits| digits.parse::<f64>().is_ok() && digits.bytes().all(|b| b.is_ascii_digit() || b == b'.'))
}

pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn write_rows(out: &mut dyn Write, rows: &[Row], more: &[Column]) -> io::Result<()> {
    // No column of a CSV file depends on when or how the report was made.
    let context = &Context { now: Timestamp::default(), status: &|_| String::new(), group_by: None };
    let columns = || columns::CSV.iter().chain(more).chain(columns::CSV_END);
    let lines = rows.iter().map(|row| columns().map(|column| column.for_csv(row, context)));
    write(out, columns().map(|column| column.name), lines)
}

impl Report {
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.grouping {
            Some(grouping) => grouping.write_csv(out, &self.prices.to_string()),
            None => write_rows(out, &self.volumes, &[]),
        }
    }
}
