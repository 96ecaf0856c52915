//! The indented lines that `stuck` and `explain` print under a row or a heading.

use std::io::{self, Write};

use console::style;

use crate::domain::text::printable;

/// Writes a message with each clause on its own line, so that few lines wrap.
pub fn write_detail(out: &mut dyn Write, text: &str) -> io::Result<()> {
    text.split_inclusive("; ").try_for_each(|clause| writeln!(out, "    {}", printable(clause.trim_end())))
}

pub fn write_command(out: &mut dyn Write, label: &str, command: Option<&String>) -> io::Result<()> {
    let Some(command) = command else { return Ok(()) };
    writeln!(out, "    {} {}", style(label).dim(), style(printable(command)).cyan())
}
