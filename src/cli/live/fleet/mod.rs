//! `fleet`: a read-only audit of many clusters, accounts and regions.

mod accounts;
mod clusters;

use std::rc::Rc;

use clap::Args;
use futures::{future::join_all, join};
use indicatif::ProgressBar;

use self::{accounts::Accounts, clusters::Clusters};
use super::connections::Connections;
use crate::{
    adapters::telemetry::progress::ProgressDisplay,
    cli::{
        failure::Failure,
        global::Global,
        output::{Format, print, print_csv, write_json},
    },
    domain::{
        model::Timestamp,
        policy::{Config, plain_name},
    },
    views::{
        fleet::{Fleet, Unreadable},
        report::groups::GroupBy,
    },
};

const EXAMPLES: &str = "\
This command changes nothing. It needs the rights in config/iam/fleet.json. If a cluster or an
account cannot be read, the command reports the rest and exits 1.

Examples:
  # Audit every context, in the account of your default AWS credentials
  ebs-janitor fleet
  # Audit two accounts, including the regions where no cluster is left
  ebs-janitor fleet --profiles prod,staging --regions all
  # Total the waste of some clusters by the tag team, as CSV
  ebs-janitor fleet --contexts 'prod-*' --group-by tag:team -o csv";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct FleetArgs {
    /// Only these contexts of the kubeconfig; * and ? are wildcards [default: all]
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    contexts: Vec<String>,

    /// The AWS profiles, one for each account [default: the usual credentials]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub profiles: Vec<String>,

    /// Read these regions as well as the clusters' own. Give all for every enabled region
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = plain_name)]
    regions: Vec<String>,

    /// Total the waste by cluster, account, region, namespace, kind, tag:KEY or label:KEY. If you give several keys, a
    /// volume counts under the first key that it has. CSV output then holds the totals
    #[arg(long, value_name = "KEY,...")]
    group_by: Option<GroupBy>,

    /// With --output csv, list the snapshots in place of the volumes. The other formats always have both
    #[arg(long, conflicts_with = "group_by")]
    snapshots: bool,

    /// Exit 3 if the janitor would act on anything
    #[arg(long)]
    fail_on_orphans: bool,

    /// List every unused volume in the table, and not only the most expensive
    #[arg(long)]
    all: bool,
}

pub async fn run(global: &Global, args: FleetArgs, bar: ProgressBar) -> Result<(), Failure> {
    // `clusterName` is ignored, because it names one cluster and this command reads many.
    let config = Config { cluster_name: None, ..global.load_config()? };
    let mut patterns = [args.contexts, Vec::from_iter(global.context.clone())].concat();
    if patterns.is_empty() {
        patterns.push("*".to_owned());
    }
    let connections = Connections::new(global, &config)?;
    let contexts = connections.matching(&patterns)?;
    let mut profiles = Vec::from_iter(args.profiles.into_iter().chain(global.profile.clone()).map(Some));
    if profiles.is_empty() {
        // None stands for the default credentials.
        profiles.push(None);
    }
    // This region is used where neither a cluster nor a flag gives one. It is the configured region, or else the
    // default region of the first profile.
    let usual_region = Global { profile: profiles[0].clone(), ..global.clone() }.named_region(&config).await;
    let accounts = Accounts::new(&config, profiles);
    let clusters = Clusters::new(global, &config, &connections, &accounts, usual_region.clone());

    bar.set_length(contexts.len() as u64);
    let progress = ProgressDisplay::start(bar.clone());
    // `--regions` takes the names of regions, and the keyword `all`.
    let (all_keywords, named_regions): (Vec<_>, Vec<_>) =
        args.regions.into_iter().chain(global.region.clone()).partition(|name| name == "all");
    let audits = join_all(contexts.iter().map(async |context| {
        let audit = clusters.audit(context).await;
        bar.inc(1);
        audit
    }));
    let (audits, _) = join!(audits, join_all(named_regions.iter().map(|region| accounts.list(region))));
    // Every profile is tried in at least one region, even if no cluster could be read. The result shows which account
    // the profile has, and `--regions all` needs a region in which to ask for the others.
    match accounts.any_region().or(usual_region) {
        Some(region) => {
            accounts.list(&region).await;
        }
        None if contexts.is_empty() => {
            return Err(Failure::Usage(
                "there is no context and no region; give --regions NAME, or set AWS_REGION".into(),
            ));
        }
        None => {}
    }
    accounts.list_in_default_regions().await;
    if !all_keywords.is_empty() {
        accounts.list_every_region().await;
    }
    accounts.forget_failures_in_disabled_regions(&named_regions).await;
    drop(progress);

    let mut audited = Vec::new();
    let mut unreadable = Vec::new();
    let mut notes = Vec::new();
    for (context, audit) in contexts.iter().map(|context| context.name.clone()).zip(audits) {
        match audit {
            Ok(Some(audit)) => audited.push(audit),
            Ok(None) => notes.push(format!("{context} leads to the same cluster as another context, and counts once")),
            Err(why) => unreadable.push(Unreadable { context, why }),
        }
    }
    let snapshot_uses = clusters.take_snapshot_uses();
    let neighbours = Rc::new(clusters.into_neighbours(&contexts));
    let (account_regions, problems) =
        accounts.into_account_regions(global, &patterns, &neighbours, &snapshot_uses).await;
    let mut fleet =
        Fleet::join(&account_regions, audited, unreadable, problems, &config.clone().into(), Timestamp::now());
    drop((account_regions, neighbours));
    fleet.notes.extend(notes);
    if let Some(key) = &args.group_by {
        fleet.group_by(key);
    }
    match global.output {
        Format::Table => print(|out| fleet.write_table(out, args.all))?,
        Format::Json => print(|out| write_json(out, &fleet))?,
        Format::Csv => print_csv(&fleet.snapshots, args.snapshots, |out| fleet.write_csv(out))?,
        Format::Html => print(|out| fleet.write_html(out))?,
    }
    if !fleet.problems.is_empty() {
        Err(Failure::Run(fleet.problems))
    } else if args.fail_on_orphans && fleet.would_act() {
        Err(Failure::Orphans)
    } else {
        Ok(())
    }
}
