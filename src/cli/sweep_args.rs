//! The flags of a sweep or an audit, the policy that they give, and the exit code of the run.

use std::path::PathBuf;

use clap::Args;

use super::output::print_csv;
use super::{
    failure::Failure,
    global::Global,
    output::{Format, print_report},
};
use crate::{
    adapters::files,
    domain::{
        model::VolumeId,
        policy::{Order, Policy, Scope, Span, plain_name},
    },
    views::{
        advice::{Commands, flag},
        report::{Report, groups::GroupBy},
    },
};

#[derive(Args, Clone, Default, PartialEq)]
pub struct SweepArgs {
    /// Use this grace period for released volumes. All holds still apply
    #[arg(long, value_name = "DURATION")]
    pub grace_period: Option<Span>,

    /// Only this volume; repeatable
    #[arg(long = "volume", value_name = "ID")]
    pub volumes: Vec<VolumeId>,

    /// Only the volumes of claims in this namespace; repeatable
    #[arg(long = "namespace", short = 'n', value_name = "NAME", value_parser = plain_name)]
    pub namespaces: Vec<String>,

    /// Override limits.deletesPerHour, for an emergency
    #[arg(long, value_name = "N")]
    pub deletes_per_hour: Option<u32>,

    /// Delete without a snapshot, for an emergency; such a deletion cannot be undone
    #[arg(long)]
    pub no_snapshot: bool,

    /// Run one sweep, and act only on the volumes that have an action in this saved JSON audit
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,

    /// Make an audit exit 3 if it would act on anything
    #[arg(long)]
    pub fail_on_orphans: bool,

    /// List every volume in the table, including healthy volumes, and do not shorten long groups
    #[arg(long)]
    pub all: bool,

    /// Total the waste by namespace, kind, tag:KEY or label:KEY (a label of the namespace). If you give several keys, a
    /// volume counts under the first key that it has. CSV output then holds the totals
    #[arg(long, value_name = "KEY,...")]
    pub group_by: Option<GroupBy>,

    /// With --output csv, list the snapshots in place of the volumes. The other formats always have both
    #[arg(long, conflicts_with = "group_by")]
    pub snapshots: bool,
}

impl SweepArgs {
    /// Joins the flags before `audit` with those after it.
    pub fn and(self, later: Self) -> Self {
        Self {
            grace_period: later.grace_period.or(self.grace_period),
            volumes: [self.volumes, later.volumes].concat(),
            namespaces: [self.namespaces, later.namespaces].concat(),
            deletes_per_hour: later.deletes_per_hour.or(self.deletes_per_hour),
            no_snapshot: self.no_snapshot || later.no_snapshot,
            plan: later.plan.or(self.plan),
            fail_on_orphans: self.fail_on_orphans || later.fail_on_orphans,
            all: self.all || later.all,
            snapshots: self.snapshots || later.snapshots,
            group_by: later.group_by.or(self.group_by),
        }
    }

    /// The configuration, with the overrides from the command line.
    pub fn policy(&self, global: &Global, no_dry_run: bool) -> Result<Policy, Failure> {
        if let Some(key) = self.group_by.as_ref().filter(|key| key.needs_a_fleet()) {
            return Err(Failure::Usage(format!("--group-by {key} is for ebs-janitor fleet")));
        }
        let before_flags = global.load_config()?;
        let mut config = before_flags.clone();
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
            skips_upkeep: false,
            volumes: self.volumes.iter().cloned().collect(),
            namespaces: self.namespaces.iter().map(Into::into).collect(),
            plan: self.plan.as_deref().map(files::plan).transpose().map_err(Failure::Usage)?,
        };
        Ok(Policy {
            config,
            released_grace: self.grace_period.map(|span| span.0),
            order: Order::Sweep(scope),
            overrides: overrides.into_iter().flatten().collect(),
            before_flags: Some(before_flags.into()),
            ..Policy::default()
        })
    }

    /// Adds this sweep's flags to the suggested commands.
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

/// Prints the report, and returns the failure that it calls for, if any.
pub fn conclude(mut report: Report, global: &Global, args: &SweepArgs) -> Result<(), Failure> {
    if let Some(key) = &args.group_by {
        report.group_by(key);
    }
    if global.output == Format::Csv {
        print_csv(&report.snapshots, args.snapshots, |out| report.write_csv(out))?;
    } else {
        print_report(&report, global.output, args.all)?;
    }
    // When stdout is for a program, the advice on what to do next goes to the log, so that a person still sees it.
    if global.output != Format::Table && !report.dry_run {
        report.advice().iter().for_each(|advice| tracing::warn!("{} {}", advice.text, advice.command));
    }
    if !report.problems.is_empty() {
        Err(Failure::Run(report.problems))
    } else if args.fail_on_orphans && report.would_act() {
        Err(Failure::Orphans)
    } else {
        Ok(())
    }
}
