//! The commands. Each wires adapters to the layers below, and prints.

mod args;
mod demo;
mod doctor;
mod examine;
mod generate;
mod hand_back;
mod history;
mod offline;
mod orders;
mod output;
mod restore;
mod service;
mod session;
mod signals;
mod status;
mod sweep;
#[cfg(test)]
mod tests;
mod wait;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::Parser;
use indicatif::ProgressBar;
use tracing::Level;

use self::args::{Cli, Command, SweepArgs};
use crate::{
    adapters::telemetry::{log, log::LogFormat},
    domain::{model::Fault, text::printable},
};

/// Why a command does not exit 0.
#[derive(Debug)]
pub enum Failure {
    /// Exit 1: it could not observe, or a step failed. One sentence for each cause.
    Run(Vec<String>),
    /// Exit 2: bad usage or configuration.
    Usage(String),
    /// Exit 3, for `--fail-on-orphans`.
    Orphans,
}

impl Failure {
    pub fn run(why: impl ToString) -> Self {
        Self::Run(vec![why.to_string()])
    }

    fn code(&self) -> u8 {
        match self {
            Self::Run(_) => 1,
            Self::Usage(_) => 2,
            Self::Orphans => 3,
        }
    }

    pub fn messages(&self) -> &[String] {
        match self {
            Self::Run(problems) => problems,
            Self::Usage(why) => std::slice::from_ref(why),
            Self::Orphans => &[],
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::run(fault)
    }
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let log_format = cli.global.log_format;
    let Err(failure) = dispatch(cli) else { return ExitCode::SUCCESS };
    for message in failure.messages() {
        match log_format {
            LogFormat::Json => tracing::error!("{message}"),
            LogFormat::Text => {
                _ = writeln!(
                    io::stderr(),
                    "{} {}",
                    console::style("error:").for_stderr().red().bold(),
                    printable(message)
                )
            }
        }
    }
    ExitCode::from(failure.code())
}

fn dispatch(cli: Cli) -> Result<(), Failure> {
    let Cli { command, once, no_dry_run, sweep, mut global } = cli;
    let is_one_sweep =
        command.as_ref().map_or(once || sweep.plan.is_some(), |command| matches!(command, Command::Audit(_)));
    let shows_progress = is_one_sweep && global.log_format == LogFormat::Text && io::stderr().is_terminal();
    let bar = if shows_progress { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let is_terse = command.as_ref().is_some_and(|command| !matches!(command, Command::Wait(_)));
    log::start(global.log_format, if shows_progress || is_terse { Level::WARN } else { Level::INFO }, bar.clone());

    let Some(command) = command else {
        return match is_one_sweep {
            true => block_on(sweep::run(&global, &sweep, no_dry_run, bar)),
            false => block_on(service::run(&global, &sweep, no_dry_run)),
        };
    };
    if no_dry_run || (!is_one_sweep && (once || sweep != SweepArgs::default())) {
        return Err(Failure::Usage(
            "--once, --no-dry-run and the other flags of a sweep do not go before this command; see its --help".into(),
        ));
    }
    match command {
        Command::Audit(audit) => {
            global.dry_run = true;
            match audit.from.as_slice() {
                [] => block_on(sweep::run(&global, &sweep.and(audit.sweep), false, bar)),
                files => offline::run(&global, &sweep.and(audit.sweep), files),
            }
        }
        Command::Demo => demo::run(&global),
        Command::Status => block_on(status::run(&global)),
        Command::HandBack(order) => block_on(hand_back::run(&global, order)),
        Command::Stuck(args) => block_on(examine::stuck(&global, args)),
        Command::Explain(args) => block_on(examine::explain(&global, args)),
        Command::Wait(args) => block_on(wait::run(&global, args)),
        Command::Pause(pause) => block_on(orders::pause(&global, pause)),
        Command::Resume => block_on(orders::resume(&global)),
        Command::Expedite(expedite) => block_on(orders::expedite(&global, expedite)),
        Command::Restore(order) => block_on(restore::run(&global, order)),
        Command::History(query) => history::run(&global, query),
        Command::Doctor(doctor) => block_on(doctor::run(&global, doctor)),
        Command::Generate(what) => generate::run(what),
    }
}

/// One thread is enough for a process that mostly waits, and keeps it small.
fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::run)?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
