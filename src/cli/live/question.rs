//! Asks a person before an order is carried out.

use std::io::{self, IsTerminal, Write};

use crate::cli::{failure::Failure, global::Global};

/// Fails before any work is done, if there will be a question and nobody to put it to.
pub fn require_terminal(global: &Global, yes: bool) -> Result<(), Failure> {
    if yes || global.dry_run || (io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(());
    }
    Err(Failure::Usage(
        "there is no terminal to ask on; see what would happen with --dry-run, and then give --yes".into(),
    ))
}

/// `preview` shows what the question is about.
pub fn is_agreed(question: &str, preview: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> bool {
    let ask = || {
        let (mut terminal, mut answer) = (io::stderr(), String::new());
        preview(&mut terminal)?;
        write!(terminal, "\n{question} [y/N] ")?;
        io::stdin().read_line(&mut answer).map(|_| answer)
    };
    ask().is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
