//! `generate`: the files that packages carry beside the binary.

use std::path::PathBuf;

use clap::Subcommand;
use clap_complete::Shell;

use crate::{
    cli::{failure::Failure, output::print},
    domain::policy::Config,
};

#[derive(Subcommand)]
pub enum GenerateCommand {
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
    /// Print the completions for a shell
    Completions { shell: Shell },
    /// Print the JSON Schema of the configuration
    Schema,
}

pub fn run(what: GenerateCommand, mut command_line: clap::Command) -> Result<(), Failure> {
    match what {
        GenerateCommand::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command_line, &folder))
            .map_err(|error| Failure::run(format!("{}: {error}", folder.display()))),
        GenerateCommand::Completions { shell } => {
            // The script goes to a buffer first, because clap_complete panics if it writes to a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line, "ebs-janitor", &mut script);
            print(|out| out.write_all(&script))
        }
        GenerateCommand::Schema => print(|out| out.write_all(Config::schema().as_bytes())),
    }
}
