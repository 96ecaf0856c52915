//! Wording that the three commands share.

use std::io::{self, Write};

use console::style;

use crate::domain::text::printable;

/// Indented under a row or a heading. Each clause gets a line, so that few of them wrap.
pub fn write_detail(out: &mut dyn Write, text: &str) -> io::Result<()> {
    text.split_inclusive("; ").try_for_each(|clause| writeln!(out, "    {}", printable(clause.trim_end())))
}

pub fn write_command(out: &mut dyn Write, label: &str, command: Option<&String>) -> io::Result<()> {
    command.map_or(Ok(()), |command| writeln!(out, "    {} {}", style(label).dim(), style(printable(command)).cyan()))
}
