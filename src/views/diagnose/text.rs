//! Wording that the three commands share.

use std::{
    fmt::Display,
    io::{self, Write},
};

use console::style;

use crate::domain::text::printable;

const MOST_NAMED: usize = 4;

/// `a, b, c, d and 3 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(MOST_NAMED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// Indented under a row or a heading. Each clause gets a line, so that few of them wrap.
pub fn write_detail(out: &mut dyn Write, text: &str) -> io::Result<()> {
    text.split_inclusive("; ").try_for_each(|clause| writeln!(out, "    {}", printable(clause.trim_end())))
}

pub fn write_command(out: &mut dyn Write, label: &str, command: Option<&String>) -> io::Result<()> {
    command.map_or(Ok(()), |command| writeln!(out, "    {} {}", style(label).dim(), style(printable(command)).cyan()))
}
