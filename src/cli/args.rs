//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::{global::Global, history, live, stuck, sweep_args::SweepArgs};

const EXAMPLES: &str = "\
Examples:
  # Watch the janitor work in a simulation, with no cluster or account
  ebs-janitor demo
  # See which volumes would be deleted, and what they cost
  ebs-janitor audit
  # Mark new orphans, and delete those whose grace period is over
  ebs-janitor --once --no-dry-run
  # Delete the volumes of released PVs now, with no grace period
  ebs-janitor --once --no-dry-run --grace-period 0s
  # Save an audit for review, and then do no more than it lists
  ebs-janitor audit --output json > plan.json
  ebs-janitor --plan plan.json --no-dry-run
  # See the unused storage of every cluster in the kubeconfig
  ebs-janitor fleet
  # Snapshot and delete the volumes that a deleted cluster left
  ebs-janitor discard --cluster ci-41
  # See how far the sweep has got
  ebs-janitor status
  # See why pods wait for a volume, and why objects stay Terminating
  ebs-janitor stuck
  # Stop every janitor of the cluster for two hours
  ebs-janitor pause --for 2h --reason migration

Exit codes:
  0  The command succeeded
  1  The cluster or AWS could not be read, or a step failed
  2  The command line or the configuration is wrong
  3  You gave --fail-on-orphans, and the audit found something to act on";

const AUDIT_EXAMPLES: &str = "\
Examples:
  ebs-janitor audit                                See what would be deleted, and what it costs
  ebs-janitor audit --output html > report.html    Make one page to send or print
  ebs-janitor audit --group-by label:team          Total the waste by a namespace label
  ebs-janitor audit --fail-on-orphans              Exit 3 if there is anything to clear

To audit without giving the janitor credentials:
  aws ec2 describe-volumes --include-managed-resources --output json > volumes.json
  aws ec2 describe-instances --include-managed-resources --output json > instances.json
  kubectl get pv,pvc,pods,nodes,namespaces,volumeattachments,deploy,rs,sts,ds,jobs,cronjobs,rc \\
    -A -o json > cluster.json
  ebs-janitor audit --from volumes.json instances.json cluster.json";

/// Finds and safely clears the EBS volumes that Kubernetes leaves behind on AWS.
///
/// With no command, the janitor runs as a service. A sweep changes nothing until you set dryRun to false or give
/// --no-dry-run.
#[derive(Parser)]
#[command(name = "ebs-janitor", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Run one sweep and exit
    #[arg(long)]
    pub once: bool,

    /// Let the sweep change AWS and Kubernetes, even if the configuration has dryRun: true
    #[arg(long, conflicts_with = "dry_run")]
    pub no_dry_run: bool,

    #[command(flatten)]
    pub sweep: SweepArgs,

    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show how the janitor ends an incident in a simulation, with no cluster or account
    Demo,
    /// Report what a sweep would do and what unused storage costs, and change nothing
    Audit(Audit),
    /// List the deletions that have not finished and the pods that wait for a volume, with the cause
    Stuck(stuck::StuckArgs),
    /// Show which volumes were deleted or restored, the evidence for each, or the money saved
    History(history::HistoryArgs),
    /// Check the configuration file, and connect to nothing
    CheckConfig,
    #[command(flatten)]
    Live(live::Command),
}

#[derive(Args)]
#[command(after_help = AUDIT_EXAMPLES)]
pub struct Audit {
    /// Read the saved output of kubectl and the AWS CLI (JSON or YAML), and connect to nothing. Give - to read stdin
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub from: Vec<PathBuf>,

    #[command(flatten)]
    pub sweep: SweepArgs,
}
