//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::{history, live, output::Format, stuck};
use crate::{
    adapters::telemetry::log::LogFormat,
    domain::{
        model::VolumeId,
        policy::{Span, plain_name},
    },
    views::report::waste::GroupBy,
};

const EXAMPLES: &str = "\
Examples:
  ebs-janitor demo                                     Watch it work, with no cluster or account
  ebs-janitor audit                                    See what would go, and what it costs
  ebs-janitor --once --no-dry-run                      Mark new orphans, and clear those that are due
  ebs-janitor --once --no-dry-run --grace-period 0s    Clear released volumes now
  ebs-janitor audit --output json > plan.json          Save an audit for review, and then:
  ebs-janitor --plan plan.json --no-dry-run            Apply no more than what was reviewed
  ebs-janitor fleet                                    See what every cluster in the kubeconfig wastes
  ebs-janitor discard --cluster ci-41                  Let go of the volumes that a deleted cluster left
  ebs-janitor status                                   See how far it has got
  ebs-janitor stuck                                    See what stays Terminating, and why
  ebs-janitor pause --for 2h --reason migration        Stop every janitor of the cluster

Exit codes:
  0 done   1 could not observe, or a step failed   2 bad usage or configuration   3 --fail-on-orphans";

const AUDIT_EXAMPLES: &str = "\
Examples:
  ebs-janitor audit                                See what would go, and what it costs
  ebs-janitor audit --output html > report.html    Make one page to send or print
  ebs-janitor audit --group-by label:team          Total the waste by a label of its namespace
  ebs-janitor audit --fail-on-orphans              Exit 3 if there is anything to clear

Without giving it credentials:
  aws ec2 describe-volumes --include-managed-resources --output json > volumes.json
  aws ec2 describe-instances --include-managed-resources --output json > instances.json
  kubectl get pv,pvc,pods,nodes,namespaces,volumeattachments,deploy,rs,sts,ds,jobs,cronjobs,rc \\
    -A -o json > cluster.json
  ebs-janitor audit --from volumes.json instances.json cluster.json";

/// Finds and safely clears the EBS volumes that Kubernetes leaves behind on AWS.
///
/// With no command it runs as a service. Nothing is written until dryRun is false or
/// --no-dry-run is given.
#[derive(Parser)]
#[command(name = "ebs-janitor", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Run one sweep and exit
    #[arg(long)]
    pub once: bool,

    /// Write to AWS and Kubernetes, whatever dryRun says
    #[arg(long, conflicts_with = "dry_run")]
    pub no_dry_run: bool,

    #[command(flatten)]
    pub sweep: SweepArgs,

    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Play an incident and its cure in a simulation, with no cluster or account
    Demo,
    /// Report what would be done, and write nothing
    Audit(Audit),
    /// List the deletions that have not finished and the pods that wait for a volume, with the cause
    Stuck(stuck::Stuck),
    /// Show what this host's janitor did and on what evidence, or what the cluster's have saved
    History(history::Query),
    #[command(flatten)]
    Live(live::Command),
}

#[derive(Args)]
#[command(after_help = AUDIT_EXAMPLES)]
pub struct Audit {
    /// Read what kubectl and the AWS CLI printed, as JSON or YAML, and connect to nothing; - is stdin
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub from: Vec<PathBuf>,

    #[command(flatten)]
    pub sweep: SweepArgs,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The configuration file [default: /etc/ebs-janitor/config.yaml, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The kubeconfig [default: $KUBECONFIG, /etc/ebs-janitor/kubeconfig, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// The AWS region [default: the configuration's, the AWS convention, or the nodes']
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

    /// Write nothing to AWS or Kubernetes, whatever dryRun says
    #[arg(long, global = true)]
    pub dry_run: bool,
}

#[derive(Args, Clone, Default, PartialEq)]
pub struct SweepArgs {
    /// Override the grace period for released volumes; lifts no hold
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

    /// Sweep once, and only the volumes that this saved JSON audit gave an action
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,

    /// Make an audit exit 3 if it would act on anything
    #[arg(long)]
    pub fail_on_orphans: bool,

    /// List every volume in the table: the healthy too, and all of a long group
    #[arg(long)]
    pub all: bool,

    /// Total the waste by namespace, kind, tag:KEY or label:KEY (of the namespace); CSV then holds the totals
    #[arg(long, value_name = "KEY")]
    pub group_by: Option<GroupBy>,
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
            group_by: later.group_by.or(self.group_by),
        }
    }
}
