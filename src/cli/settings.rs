//! From flags and files to a policy, and to the flags that suggested commands repeat.

use std::path::PathBuf;

use super::{
    Failure,
    args::{Global, SweepArgs},
};
use crate::{
    adapters::files,
    domain::policy::{Config, Policy, Scope},
    views::advice::{Commands, flag},
};

impl Global {
    pub fn load_config(&self) -> Result<Config, Failure> {
        let mut config = files::config(self.config.as_deref()).map_err(Failure::Usage)?;
        config.region = self.region.clone().or(config.region);
        Ok(config)
    }

    /// Aims suggested commands at the cluster and the account that these flags chose.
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

    /// With the region and the profile that were in force.
    pub fn commands_in(&self, region: &str) -> Commands {
        // Keys in the environment win over AWS_PROFILE, but not over the flag.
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

impl SweepArgs {
    /// The configuration, with the command line laid over it.
    pub fn policy(&self, global: &Global, no_dry_run: bool) -> Result<Policy, Failure> {
        if let Some(key) = self.group_by.as_ref().filter(|key| key.needs_a_fleet()) {
            return Err(Failure::Usage(format!("--group-by {key} is for ebs-janitor fleet")));
        }
        let mut config = global.load_config()?;
        config.dry_run = global.dry_run || (config.dry_run && !no_dry_run);
        config.snapshot.enabled &= !self.no_snapshot;
        config.limits.deletes_per_hour = self.deletes_per_hour.unwrap_or(config.limits.deletes_per_hour);
        let overrides = [
            self.grace_period.map(|span| format!("--grace-period {span}")),
            self.deletes_per_hour.map(|count| format!("--deletes-per-hour {count}")),
            self.no_snapshot.then(|| "--no-snapshot".into()),
            self.plan.as_ref().map(|path| format!("--plan {}", path.display())),
        ];
        let scope = Scope {
            volumes: self.volumes.iter().cloned().collect(),
            namespaces: self.namespaces.iter().map(Into::into).collect(),
            plan: self.plan.as_deref().map(files::plan).transpose().map_err(Failure::Usage)?,
        };
        Ok(Policy {
            config,
            released_grace: self.grace_period.map(|span| span.0),
            scope,
            overrides: overrides.into_iter().flatten().collect(),
            ..Policy::default()
        })
    }

    /// With the flags of the sweep too.
    pub fn commands(&self, connection: Commands) -> Commands {
        let volumes = self.volumes.iter().map(|id| flag("volume", id.as_str()));
        let namespaces = self.namespaces.iter().map(|name| flag("namespace", name));
        let plan = self.plan.iter().map(|path| flag("plan", path.display()));
        Commands {
            grace_period: self.grace_period,
            deletes_per_hour: self.deletes_per_hour,
            no_snapshot: self.no_snapshot,
            scope: volumes.chain(namespaces).chain(plan).collect(),
            ..connection
        }
    }
}
