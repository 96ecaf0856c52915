//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::{global::Global, history, live, stuck, sweep_args::SweepArgs};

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
    /// Show the cluster's removals and restores, this host's evidence for them, or what they have saved
    History(history::Query),
    /// Check the configuration file, and connect to nothing
    CheckConfig,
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
