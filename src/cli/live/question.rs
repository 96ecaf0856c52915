//! Asks a person before an order is carried out.

use std::io::{self, IsTerminal, Write};

use crate::cli::{failure::Failure, global::Global};

/// Fails if the command will ask for confirmation and has no terminal. Call this before any work is done.
pub fn require_terminal(global: &Global, yes: bool) -> Result<(), Failure> {
    if yes || global.dry_run || (io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(());
    }
    Err(Failure::Usage(
        "there is no terminal to ask for confirmation; see what would happen with --dry-run, and then give --yes"
            .into(),
    ))
}

/// Shows `preview`, asks the question on the terminal, and returns whether the answer was yes.
pub fn is_agreed(question: &str, preview: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> bool {
    let ask = || {
        let mut terminal = io::stderr();
        let mut answer = String::new();
        preview(&mut terminal)?;
        write!(terminal, "\n{question} [y/N] ")?;
        io::stdin().read_line(&mut answer).map(|_| answer)
    };
    ask().is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
