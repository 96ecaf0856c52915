//! The commands. Each one connects the adapters to the engine and the views, and prints the result.

mod args;
mod demo;
mod failure;
mod global;
mod history;
#[cfg_attr(not(feature = "live"), path = "without_live.rs")]
mod live;
mod offline;
mod output;
mod stuck;
mod sweep_args;
#[cfg(all(test, feature = "live"))]
mod tests;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use indicatif::ProgressBar;
use tracing::Level;

use self::{
    args::{Cli, Command},
    failure::Failure,
    sweep_args::SweepArgs,
};
use crate::{
    adapters::telemetry::{log, log::LogFormat},
    domain::text::printable,
};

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
    let live = if let Some(Command::Live(command)) = &command { Some(command) } else { None };
    live::adopt_host(&mut global, live)?;
    let takes_long = is_one_sweep || live.is_some_and(live::Command::shows_progress);
    let shows_progress = takes_long && global.log_format == LogFormat::Text && io::stderr().is_terminal();
    let bar = if shows_progress { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let is_terse = command.is_some() && !live.is_some_and(live::Command::logs_its_steps);
    log::start(global.log_format, if shows_progress || is_terse { Level::WARN } else { Level::INFO }, bar.clone());

    let Some(command) = command else {
        return if is_one_sweep {
            live::sweep(&global, &sweep, no_dry_run, bar)
        } else {
            live::serve(&global, &sweep, no_dry_run)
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
                [] => live::sweep(&global, &sweep.and(audit.sweep), false, bar),
                files => offline::run(&global, &sweep.and(audit.sweep), files),
            }
        }
        Command::CheckConfig => global.load_config().map(drop),
        Command::Demo => demo::run(&global),
        Command::Stuck(args) => stuck::run(&global, args),
        Command::History(args) => history::run(&global, args),
        Command::Live(command) => command.run(&global, bar, Cli::command),
    }
}
