//! `generate`: the files that packages carry beside the binary.

use std::path::PathBuf;

use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use super::{Failure, args::Cli, output::print};
use crate::domain::policy::Config;

#[derive(Subcommand)]
pub enum What {
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
    /// Print the completions for a shell
    Completions { shell: Shell },
    /// Print the JSON Schema of the configuration
    Schema,
}

pub fn run(what: What) -> Result<(), Failure> {
    match what {
        What::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .map_err(|error| Failure::run(format!("{}: {error}", folder.display()))),
        What::Completions { shell } => {
            // Straight to stdout, clap_complete would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ebs-janitor", &mut script);
            print(|out| out.write_all(&script))
        }
        What::Schema => print(|out| out.write_all(Config::schema().as_bytes())),
    }
}
