//! `doctor`: checks all that a configuration needs, goes on past each failure, and changes nothing.

mod aws;
mod kubernetes;

use std::{collections::BTreeSet, path::Path};

use clap::Args;
use futures::join;

use super::session::Session;
use crate::{
    adapters::{files, journal, telemetry::notify},
    cli::{
        failure::Failure,
        global::Global,
        output::{Format, print, write_json},
        sweep_args::SweepArgs,
    },
    domain::{
        inventory::Source,
        judge::{Judge, identity::contradiction},
        model::{Cause, Timestamp},
        policy::{Config, Policy},
        text::count,
    },
    views::doctor::{Check, DoctorReport, Needs, Status, Topic, setup},
};

const EXAMPLES: &str = "\
Run this command with the configuration and the credentials of the janitor that you want to check.
It changes nothing: it checks RBAC with access reviews, and IAM with EC2's DryRun. It exits 1 if
any check fails.

Examples:
  ebs-janitor doctor                 Check what the present configuration needs
  ebs-janitor doctor --no-dry-run    Check what the janitor would need with dryRun off
  ebs-janitor doctor --restore       Check that you could undo a deletion";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DoctorArgs {
    /// Check what the janitor would need with dryRun off. The check still changes nothing
    #[arg(long, conflicts_with = "dry_run")]
    no_dry_run: bool,

    /// Also check the rights that restore needs
    #[arg(long)]
    restore: bool,

    /// Check the rights that discard needs, in place of the service's
    #[arg(long, conflicts_with = "no_dry_run")]
    discard: bool,

    /// Check the rights that drill needs, in place of the service's
    #[arg(long, conflicts_with_all = ["no_dry_run", "discard"])]
    drill: bool,

    /// Also check the rights that fleet needs. discard needs them too, for the volumes of a deleted cluster
    #[arg(long)]
    fleet: bool,
}

pub async fn run(global: &Global, doctor: DoctorArgs) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json])?;
    let policy = SweepArgs::default().policy(global, doctor.no_dry_run)?;
    let needs = if doctor.drill {
        Needs::of_drill()
    } else if doctor.discard {
        Needs::of_discard(doctor.restore)
    } else {
        Needs::of(&policy, doctor.restore)
    };
    let needs = Needs { sees_fleet: doctor.fleet, ..needs };

    let mut checks = check_this_host(global, &policy, needs);
    checks.extend(check_cluster_and_account(global, &policy, needs).await);
    let report = DoctorReport::new(checks, policy.config.dry_run && !needs.discards && !needs.drills);
    print(|out| match global.output {
        Format::Json => write_json(out, &report),
        _ => report.write_text(out, &global.commands("")),
    })?;
    match report.failures {
        0 => Ok(()),
        failures => Err(Failure::run(format!("{} failed", count(failures, "check")))),
    }
}

fn check_this_host(global: &Global, policy: &Policy, needs: Needs) -> Vec<Check> {
    let path = global.config.as_deref().or(Some(Path::new(files::DEFAULT_CONFIG)).filter(|path| path.exists()));
    let source = path.map_or("the defaults".into(), |path| path.display().to_string());
    let mut checks = setup::configuration(&source, policy, needs);
    checks.push(Topic::Configuration.ok(files_in_use(global)));
    if needs.writes {
        checks.extend(notify::url(&policy.config.notify).err().map(|why| {
            Topic::Configuration.failed(why, "correct or remove notify.urlFile and EBS_JANITOR_WEBHOOK_URL")
        }));
    }
    checks.push(state_folder(&policy.config, needs));
    checks
}

fn files_in_use(global: &Global) -> String {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let kubeconfig =
        global.kubeconfig.as_ref().map(|path| path.display().to_string()).or_else(|| variable("KUBECONFIG"));
    let credentials = if variable("AWS_ACCESS_KEY_ID").is_some() && global.profile.is_none() {
        Some("AWS_ACCESS_KEY_ID".to_owned())
    } else {
        variable("AWS_SHARED_CREDENTIALS_FILE")
    };
    format!(
        "the kubeconfig is {}; AWS credentials are looked for in {}",
        kubeconfig.as_deref().unwrap_or("~/.kube/config, or else the pod's"),
        credentials.as_deref().unwrap_or("~/.aws, and then in the role of the host or pod")
    )
}

fn state_folder(config: &Config, needs: Needs) -> Check {
    if !needs.writes && !needs.restores && !needs.discards {
        return Topic::StateFolder.ok("a dry run keeps no journal");
    }
    match journal::folder(config.state_dir.as_deref()).and_then(|folder| journal::probe(&folder).map(|()| folder)) {
        Ok(folder) => Topic::StateFolder.ok(format!("the journal can be written in {}", folder.display())),
        Err(why) => Topic::StateFolder.error(&why),
    }
}

async fn check_cluster_and_account(global: &Global, policy: &Policy, needs: Needs) -> Vec<Check> {
    let (session, mut checks) = match Session::connect(global, &policy.config).await {
        Ok(session) => (Some(session), Vec::new()),
        Err(fault) => (None, vec![Topic::Cluster.error(&fault)]),
    };
    let mut policy = policy.clone();
    // An error is ignored here, because the checks that follow meet it again and report it.
    if let Some(session) = &session
        && let Ok(home) = session.cluster.home().await
    {
        policy.config.leader_election.namespace = home.to_owned();
    }
    let policy = &policy;
    let config = &policy.config;
    let in_cluster = async {
        match &session {
            Some(session) => kubernetes::examine(session, config, needs).await,
            None => Vec::new(),
        }
    };
    let (in_cluster, (account, in_account)) = join!(in_cluster, aws::examine(global, config, needs, session.as_ref()));
    checks.extend(in_cluster.into_iter().chain(in_account));

    let has_failed = |topic| checks.iter().any(|check| check.topic == topic && check.status == Status::Failed);
    let lacks_rights = has_failed(Topic::Rbac) || has_failed(Topic::Iam);
    let obstacle =
        [Topic::Cluster, Topic::Region, Topic::Credentials, Topic::Clock].into_iter().find(|t| has_failed(*t));
    let (Some(session), Some(account), None) = (session, account, obstacle) else {
        let why = format!(
            "the account and the remaining checks are skipped until the {} check passes",
            obstacle.unwrap_or(Topic::Cluster)
        );
        checks.push(Topic::Account.skipped(why));
        return checks;
    };

    let session = Session { ec2: Some(account.ec2.clone()), region: account.region.clone(), ..session };
    let observer =
        crate::engine::observe::Observer::new(session.readers(), account.pacer.clone(), config.cluster_name.clone());
    let gone = BTreeSet::new();
    let lease = observer.pacer.retry(async || observer.readers.cluster()?.lease().await);
    let (listing, lease) = join!(observer.list(true, &gone), lease);
    let judge = Judge::new(&listing.inventory, policy, Timestamp::now());
    checks.extend(check_listing(&judge, lacks_rights));
    if let Ok(lease) = &lease {
        checks.extend(setup::taken_over(lease.as_ref().map(|lease| &lease.value), &judge, &session.commands(global)));
    }
    checks.push(match lease {
        Ok(lease) => setup::lease(lease.as_ref().map(|lease| &lease.value), &judge),
        Err(fault) if fault.cause == Cause::Denied && lacks_rights => {
            Topic::Lease.skipped("these credentials may not read the Lease")
        }
        Err(fault) => Topic::Lease.error(&fault),
    });
    if !listing.inventory.lacks(Source::Account) {
        checks.extend(account.dry_run(needs, &judge).await);
    }
    checks
}

/// The checks that need a full listing. A denial that an earlier check has reported is not reported again.
fn check_listing(judge: &Judge, lacks_rights: bool) -> Vec<Check> {
    let faults = judge.inventory.faults();
    let is_misnamed = judge.cluster_name.is_some_and(|name| contradiction(judge.inventory, name).is_some());
    let topic_of = |source: &Source| match source {
        Source::Account if is_misnamed => Topic::ClusterTags,
        Source::Account => Topic::Account,
        Source::State => Topic::SharedState,
        _ => Topic::Listing,
    };
    let unreported = faults.iter().filter(|(_, fault)| !(fault.cause == Cause::Denied && lacks_rights));
    let mut checks: Vec<Check> = unreported.map(|(source, fault)| topic_of(source).error(fault)).collect();
    checks.dedup();
    if !faults.contains_key(&Source::State) {
        checks.push(setup::shared_state(judge));
    }

    let inventory = judge.inventory;
    let hosts: Vec<_> = inventory.cluster.nodes.values().filter_map(|node| node.instance.as_ref()).collect();
    let found = hosts.iter().filter(|id| inventory.account.instances.contains_key(id)).count();
    if found > 0 {
        checks.push(
            Topic::Account
                .ok(format!("the account has the instances of {found} of the {}", count(hosts.len(), "node"))),
        );
    }
    match faults.keys().find(|source| **source != Source::State) {
        Some(Source::Account) if is_misnamed => {}
        Some(source) => {
            checks.push(Topic::ClusterTags.skipped(format!("the tags cannot be checked without reading {source}")))
        }
        None => {
            let volumes = count(judge.volume_ids().len(), "volume");
            let pvs = count(inventory.cluster.pvs.len(), "PV");
            checks.push(Topic::Listing.ok(format!("everything that the janitor needs can be read: {volumes}, {pvs}")));
            checks.extend(setup::cluster_tags(judge).into_iter().chain(setup::protected_names(judge)));
            checks.extend(setup::untracked(judge).into_iter().chain(setup::snapshot_tags(judge)));
        }
    }
    checks
}
