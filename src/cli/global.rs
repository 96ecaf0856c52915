//! The flags that every command takes, and what follows from them.

use std::path::PathBuf;

use clap::Args;

use super::{failure::Failure, output::Format};
use crate::{
    adapters::{files, telemetry::log::LogFormat},
    domain::policy::{Config, plain_name},
    views::advice::{Commands, flag},
};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The configuration file [default: /etc/ebs-janitor/config.yaml, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The kubeconfig [default: $KUBECONFIG, /etc/ebs-janitor/kubeconfig, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use [default: the current context]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// The AWS region [default: from the configuration, the AWS environment or profile, or the nodes' labels]
    #[arg(long, global = true, value_parser = plain_name)]
    pub region: Option<String>,

    /// The AWS profile
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,

    /// The format of the report on stdout
    #[arg(long, short, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Format,

    /// The format of the logs on stderr; RUST_LOG sets their level
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub log_format: LogFormat,

    /// Change nothing in AWS or Kubernetes, even if the configuration has dryRun: false
    #[arg(long, global = true)]
    pub dry_run: bool,
}

impl Global {
    pub fn load_config(&self) -> Result<Config, Failure> {
        let mut config = files::config(self.config.as_deref()).map_err(Failure::Usage)?;
        config.region = self.region.clone().or(config.region);
        Ok(config)
    }

    /// The flags to put in suggested commands, so that they reach the same cluster and account as this command.
    pub fn commands(&self, region: &str) -> Commands {
        let given = |name, value: Option<&str>| value.map(|value| flag(name, value)).unwrap_or_default();
        let path =
            |name, path: &Option<PathBuf>| path.as_ref().map(|path| flag(name, path.display())).unwrap_or_default();
        let kubectl = path("kubeconfig", &self.kubeconfig) + &given("context", self.context.as_deref());
        let profile = given("profile", self.profile.as_deref());
        Commands {
            janitor: path("config", &self.config) + &kubectl + &given("region", self.region.as_deref()) + &profile,
            aws: given("region", Some(region).filter(|region| !region.is_empty())) + &profile,
            kubectl,
            fleet: path("config", &self.config) + &path("kubeconfig", &self.kubeconfig) + &profile,
            ..Commands::default()
        }
    }

    /// Like `commands`, but also names the region and the profile that were in use, even if no flag gave them.
    pub fn commands_in(&self, region: &str) -> Commands {
        // AWS_PROFILE is not in use if the environment has keys. It must not become `--profile` then, because the flag
        // would win over the keys.
        let profile = std::env::var("AWS_PROFILE")
            .ok()
            .filter(|name| !name.is_empty() && std::env::var_os("AWS_ACCESS_KEY_ID").is_none());
        let in_force = Global {
            region: Some(region.to_owned()).filter(|region| !region.is_empty()).or(self.region.clone()),
            profile: self.profile.clone().or(profile),
            ..self.clone()
        };
        in_force.commands(region)
    }
}
