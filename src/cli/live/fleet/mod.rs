//! `fleet`: a read-only audit of many clusters, accounts and regions.

mod accounts;
mod clusters;

use std::rc::Rc;

use clap::Args;
use futures::{future::join_all, join};
use indicatif::ProgressBar;

use self::{accounts::Accounts, clusters::Clusters};
use super::reach::Reach;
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
It writes nothing, and needs the rights in config/iam/fleet.json. It exits 1 if anything could not be read, and still
reports the rest.

Examples:
  ebs-janitor fleet                                         Every context, in the account of the usual credentials
  ebs-janitor fleet --profiles prod,staging --regions all   Also the regions where no cluster is left
  ebs-janitor fleet --contexts 'prod-*' --group-by tag:team -o csv";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Survey {
    /// Only these contexts of the kubeconfig; * and ? match [default: all]
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    contexts: Vec<String>,

    /// The AWS profiles, one for each account [default: the usual credentials]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub profiles: Vec<String>,

    /// These regions as well as the clusters' own, or all
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = plain_name)]
    regions: Vec<String>,

    /// Total the waste by cluster, account, region, namespace, kind, tag:KEY or label:KEY. With several, a volume
    /// counts under the first that it has. CSV then holds the totals
    #[arg(long, value_name = "KEY,...")]
    group_by: Option<GroupBy>,

    /// With --output csv, list the snapshots in place of the volumes. The other formats always have both
    #[arg(long, conflicts_with = "group_by")]
    snapshots: bool,

    /// Exit 3 if the janitor would act on anything
    #[arg(long)]
    fail_on_orphans: bool,

    /// List every unused volume in the table, and not only the dearest
    #[arg(long)]
    all: bool,
}

pub async fn run(global: &Global, survey: Survey, bar: ProgressBar) -> Result<(), Failure> {
    // One name cannot be that of every cluster.
    let config = Config { cluster_name: None, ..global.load_config()? };
    let mut patterns = [survey.contexts, Vec::from_iter(global.context.clone())].concat();
    patterns.extend(patterns.is_empty().then(|| "*".to_owned()));
    let reach = Reach::new(global, &config)?;
    let contexts = reach.matching(&patterns)?;
    let profiles = survey.profiles.into_iter().chain(global.profile.clone()).map(Some);
    let profiles = Some(Vec::from_iter(profiles)).filter(|given| !given.is_empty()).unwrap_or(vec![None]);
    let usual_region = Global { profile: profiles[0].clone(), ..global.clone() }.named_region(&config).await;
    let accounts = Accounts::new(&config, profiles);
    let clusters = Clusters::new(global, &config, &reach, &accounts, usual_region.clone());

    bar.set_length(contexts.len() as u64);
    let progress = ProgressDisplay::start(bar.clone());
    let (every, named): (Vec<_>, Vec<_>) =
        survey.regions.into_iter().chain(global.region.clone()).partition(|name| name == "all");
    let audits = join_all(contexts.iter().map(async |context| {
        let audit = clusters.audit(context).await;
        bar.inc(1);
        audit
    }));
    let (audits, _) = join!(audits, join_all(named.iter().map(|region| accounts.list(region))));
    match accounts.any_region().or(usual_region) {
        Some(region) => drop(accounts.list(&region).await),
        None if contexts.is_empty() => {
            return Err(Failure::Usage(
                "there is no context and no region; give --regions NAME, or set AWS_REGION".into(),
            ));
        }
        None => {}
    }
    accounts.list_at_home().await;
    if !every.is_empty() {
        accounts.list_every_region().await;
    }
    accounts.excuse_disabled_regions(&named).await;
    drop(progress);

    let (mut audited, mut unreadable, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (context, audit) in contexts.iter().map(|context| context.name.clone()).zip(audits) {
        match audit {
            Ok(Some(audit)) => audited.push(audit),
            Ok(None) => notes.push(format!("{context} leads to the same cluster as another context, and counts once")),
            Err(why) => unreadable.push(Unreadable { context, why }),
        }
    }
    let snapshot_uses = clusters.take_snapshot_uses();
    let neighbours = Rc::new(clusters.into_neighbours(&contexts));
    let (places, problems) = accounts.into_places(global, &patterns, &neighbours, &snapshot_uses).await;
    let mut fleet = Fleet::join(&places, audited, unreadable, problems, &config.clone().into(), Timestamp::now());
    drop((places, neighbours));
    fleet.notes.extend(notes);
    survey.group_by.iter().for_each(|key| fleet.group_by(key));
    match global.output {
        Format::Table => print(|out| fleet.write_table(out, survey.all))?,
        Format::Json => print(|out| write_json(out, &fleet))?,
        Format::Csv => print_csv(&fleet.snapshots, survey.snapshots, |out| fleet.write_csv(out))?,
        Format::Html => print(|out| fleet.write_html(out))?,
    }
    match fleet.problems.is_empty() {
        true if survey.fail_on_orphans && fleet.would_act() => Err(Failure::Orphans),
        true => Ok(()),
        false => Err(Failure::Run(fleet.problems)),
    }
}
