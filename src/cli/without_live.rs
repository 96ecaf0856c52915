//! Replaces the `live` module in a build that has no Kubernetes or AWS client. Its commands only say that they need the
//! full build.

use clap::Subcommand;
use indicatif::ProgressBar;

use super::{failure::Failure, global::Global, sweep_args::SweepArgs};
use crate::{
    domain::stored::{history::History, savings::Savings},
    views::diagnose::Diagnosis,
};

// One variant stands for all the commands of the full build. The other commands are its aliases, and all arguments are
// ignored.
#[derive(Subcommand)]
pub enum Command {
    /// Only in the full build
    #[command(disable_help_flag = true, visible_aliases = [
        "status", "explain", "wait", "pause", "resume", "expedite", "hand-back", "withdraw", "uninstall",
        "discard", "restore", "doctor", "drill", "generate",
    ])]
    Fleet {
        #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

fn needs_full_build<T>() -> Result<T, Failure> {
    Err(Failure::Usage(
        "this build connects to nothing, and has only demo, audit --from, stuck --from, history and check-config; \
         for the other commands, build the full program with: cargo install --locked --path ."
            .into(),
    ))
}

impl Command {
    pub fn shows_progress(&self) -> bool {
        false
    }

    pub fn logs_its_steps(&self) -> bool {
        false
    }

    pub fn run(self, _: &Global, _: ProgressBar, _: fn() -> clap::Command) -> Result<(), Failure> {
        needs_full_build()
    }
}

pub fn sweep(_: &Global, _: &SweepArgs, _: bool, _: ProgressBar) -> Result<(), Failure> {
    needs_full_build()
}

pub fn serve(_: &Global, _: &SweepArgs, _: bool) -> Result<(), Failure> {
    needs_full_build()
}

pub fn diagnose<T>(_: &Global, _: impl FnOnce(&Diagnosis) -> T) -> Result<T, Failure> {
    needs_full_build()
}

pub fn savings(_: &Global) -> Result<(String, Savings), Failure> {
    needs_full_build()
}

pub fn history(_: &Global) -> Result<Option<History>, Failure> {
    Ok(None)
}

pub fn adopt_host(_: &mut Global, _: Option<&Command>) -> Result<(), Failure> {
    Ok(())
}
