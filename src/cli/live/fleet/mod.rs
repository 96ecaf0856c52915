//! `fleet`: a read-only audit of many clusters, accounts and regions.

mod accounts;

use std::{cell::RefCell, rc::Rc, time::Duration};

use clap::Args;
use futures::{future::join_all, join};
use indicatif::ProgressBar;
use tokio::sync::Mutex;

use self::accounts::Accounts;
use super::{
    Failure,
    args::Global,
    output::{Format, print, write_json},
    reach::{Identity, Turns, matching, reach},
};
use crate::{
    adapters::telemetry::progress::Progress,
    domain::{
        inventory::Source,
        judge::Judge,
        model::{Fault, Timestamp},
        policy::{Config, Policy, plain_name},
    },
    engine::{observe::Observer, ports::Readers},
    views::{
        fleet::{Audited, Fleet, Unreadable},
        report::waste::GroupBy,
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

    /// Total the waste by cluster, account, region, namespace, kind, tag:KEY or label:KEY; CSV then holds the totals
    #[arg(long, value_name = "KEY")]
    group_by: Option<GroupBy>,

    /// Exit 3 if the janitor would act on anything
    #[arg(long)]
    fail_on_orphans: bool,

    /// List every unused volume in the table, and not only the dearest
    #[arg(long)]
    all: bool,
}

struct Tour<'a> {
    global: &'a Global,
    policy: Policy,
    accounts: Accounts<'a>,
    /// For Nodes that have no region label.
    usual_region: Option<String>,
    greetings: Turns,
    listings: Turns,
    /// Whether it has been read, for each cluster that some context has led to.
    seen: RefCell<Vec<(Identity, Rc<Mutex<bool>>)>>,
}

pub async fn run(global: &Global, survey: Survey, bar: ProgressBar) -> Result<(), Failure> {
    // One name cannot be that of every cluster.
    let config = Config { cluster_name: None, ..global.load_config()? };
    let mut patterns = [survey.contexts, Vec::from_iter(global.context.clone())].concat();
    patterns.extend(patterns.is_empty().then(|| "*".to_owned()));
    let contexts = matching(global, &patterns)?;
    let profiles = survey.profiles.into_iter().chain(global.profile.clone()).map(Some);
    let profiles = Some(Vec::from_iter(profiles)).filter(|given| !given.is_empty()).unwrap_or(vec![None]);
    let usual_region = Global { profile: profiles[0].clone(), ..global.clone() }.named_region(&config).await;
    let tour = Tour {
        global,
        policy: config.clone().into(),
        accounts: Accounts::new(&config, profiles),
        usual_region,
        greetings: Turns::for_contexts(),
        listings: Turns::new(4, Duration::from_secs(10)),
        seen: RefCell::default(),
    };

    bar.set_length(contexts.len() as u64);
    let progress = Progress::start(bar.clone());
    let (every, named): (Vec<_>, Vec<_>) =
        survey.regions.into_iter().chain(global.region.clone()).partition(|name| name == "all");
    let audits = join_all(contexts.iter().map(async |context| {
        let audit = tour.audit(context).await;
        bar.inc(1);
        audit
    }));
    let (audits, _) = join!(audits, join_all(named.iter().map(|region| tour.accounts.list(region))));
    match tour.accounts.any_region().or(tour.usual_region.clone()) {
        Some(region) if !every.is_empty() => tour.accounts.list_every_region(&region).await,
        Some(region) => drop(tour.accounts.list(&region).await),
        None if contexts.is_empty() => {
            return Err(Failure::Usage(
                "there is no context and no region; give --regions NAME, or set AWS_REGION".into(),
            ));
        }
        None => {}
    }
    drop(progress);

    let (mut audited, mut unreadable, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for (context, audit) in contexts.into_iter().zip(audits) {
        match audit {
            Ok(Some(audit)) => audited.push(audit),
            Ok(None) => notes.push(format!("{context} leads to the same cluster as another context, and counts once")),
            Err(why) => unreadable.push(Unreadable { context, why }),
        }
    }
    let (places, problems) = tour.accounts.into_places(global, &patterns);
    let mut fleet = Fleet::join(&places, audited, unreadable, problems, Timestamp::now());
    drop(places);
    fleet.notes.extend(notes);
    survey.group_by.iter().for_each(|key| fleet.group_by(key));
    print(|out| match global.output {
        Format::Table => fleet.write_table(out, survey.all),
        Format::Json => write_json(out, &fleet),
        Format::Csv => fleet.write_csv(out),
        Format::Html => fleet.write_html(out),
    })?;
    match fleet.problems.is_empty() {
        true if survey.fail_on_orphans && fleet.would_act() => Err(Failure::Orphans),
        true => Ok(()),
        false => Err(Failure::Run(fleet.problems)),
    }
}

impl Tour<'_> {
    /// None if another context has led to the same cluster.
    async fn audit(&self, context: &str) -> Result<Option<Audited>, Fault> {
        let reached = self.greetings.take(reach(self.global, &self.policy.config, Some(context))).await?;
        let instances = &reached.identity.instances;
        if instances.is_empty() {
            return Err(Fault::refusal(
                "none of its Nodes is an EC2 instance, so nothing shows which account it is in",
            ));
        }
        let regions = reached.regions.iter().chain(self.usual_region.iter().filter(|_| reached.regions.is_empty()));
        let listed = join_all(regions.map(|region| self.accounts.list(region))).await.into_iter().flatten();
        let mut homes = listed.filter(|it| instances.iter().any(|id| it.listing.instances.contains_key(id)));
        let home = homes.next().ok_or_else(|| {
            Fault::refusal("its nodes are in none of the accounts that were listed")
                .fixed_by("add its profile to --profiles")
        })?;
        let known = self.seen.borrow().iter().find(|(it, _)| it.is_same_as(&reached.identity)).cloned();
        let turn = known.map_or_else(Rc::default, |(_, turn)| turn);
        self.seen.borrow_mut().push((reached.identity, turn.clone()));
        // One context may lack a right that the next has.
        let mut is_read = turn.lock().await;
        if *is_read {
            return Ok(None);
        }
        let readers = Readers { region: home.region.clone(), cloud: home.ec2.clone(), cluster: reached.cluster };
        let observer = Observer::new(readers, home.pacer.clone(), None);
        let inventory = self.listings.take(observer.list_cluster_in(&home.listing)).await;
        if let Some((_, why)) = inventory.faults().into_iter().find(|(source, _)| *source != Source::State) {
            return Err(why);
        }
        *is_read = true;
        let aimed = Global { context: Some(context.into()), profile: home.profile.clone(), ..self.global.clone() };
        let judge = Judge::new(&inventory, &self.policy, Timestamp::now());
        Ok(Some(Audited::new(context.into(), home.account.as_str().into(), &judge, &aimed.commands_in(&home.region))))
    }
}
