//! Reports, on stdout.

use std::io::{self, BufWriter, ErrorKind, Write};

use clap::ValueEnum;
use serde::Serialize;

use super::failure::Failure;
use crate::views::report::{Report, snapshots::Snapshots};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Html,
}

impl Format {
    /// Refuses, before any call is made, a format that a command cannot print.
    pub fn require(self, supported: &[Format]) -> Result<(), Failure> {
        if supported.contains(&self) {
            return Ok(());
        }
        let names: Vec<String> = supported.iter().map(Format::to_string).collect();
        Err(Failure::Usage(format!("this command has no --output {self}; use {}", names.join(" or "))))
    }
}

/// Writes to stdout. A closed pipe is not a failure, because a reader such as `head` may stop early.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::run(format!("the report cannot be written: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub fn print_report(report: &Report, format: Format, all: bool) -> Result<(), Failure> {
    print(|out| match format {
        Format::Table => report.write_table(out, all),
        Format::Json => write_json(out, report),
        Format::Csv => report.write_csv(out),
        Format::Html => report.write_html(out),
    })
}

/// A CSV file has one kind of line, so it holds either the snapshots or what `write_volumes` writes.
pub fn print_csv(
    snapshots: &Snapshots,
    lists_snapshots: bool,
    write_volumes: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Failure> {
    if lists_snapshots {
        return print(|out| snapshots.write_csv(out));
    }
    if let Some(reminder) = snapshots.reminder() {
        tracing::warn!("{reminder}");
    }
    print(write_volumes)
}
