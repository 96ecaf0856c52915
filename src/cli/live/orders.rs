//! `expedite` and `withdraw`: a person's orders to every janitor of the cluster, left in the shared
//! state. They need a kubeconfig, and no AWS credentials.

use std::collections::BTreeMap;

use clap::{
    ArgGroup, Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde_json::json;

use super::{command_context::CommandContext, homes::Homes, session::open_journal};
use crate::{
    cli::{failure::Failure, global::Global},
    domain::{
        advice::{Advice, Wording},
        inventory::Inventory,
        judge::Judge,
        model::{Kind, LEASE_NAME, Timestamp, VolumeId},
        policy::{Order, Policy, Scope, plain_name},
        stored::{settings::Publisher, state::State},
        text::count,
    },
    engine::observe::Observer,
};

/// The most volumes that one command may expedite. This many orders fill most of the shared state.
const MOST_EXPEDITED: usize = 5000;

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)))]
#[command(after_help = "\
All holds and the hourly budget still apply.

Example:
  ebs-janitor expedite --namespace old-project")]
pub struct ExpediteArgs {
    /// The ids of the volumes to expedite
    #[arg(value_name = "VOLUME", group = "which")]
    volumes: Vec<VolumeId>,

    /// The released volumes of claims in this namespace; repeatable
    #[arg(long = "namespace", short = 'n', value_name = "NAME", value_parser = plain_name, group = "which")]
    namespaces: Vec<String>,

    /// Every volume that is released now
    #[arg(long, group = "which")]
    all: bool,
}

#[derive(Args)]
#[command(after_help = "\
To see the entries, run ebs-janitor status. A janitor that is still running publishes its settings
again, so stop it first.

Example:
  ebs-janitor withdraw once")]
pub struct WithdrawArgs {
    /// The entry to remove: service for the settings of the service, or once for those of --once
    #[arg(value_name = "ENTRY", value_parser = PossibleValuesParser::new(["service", "once"]).try_map(|name| name.parse::<Publisher>()))]
    publisher: Publisher,
}

pub async fn withdraw(global: &Global, WithdrawArgs { publisher }: WithdrawArgs) -> Result<(), Failure> {
    let context = CommandContext::open(global).await?;
    let remove = |state: &mut State| state.settings.entries.remove(&publisher).is_some();
    let what = json!({"withdrawn": publisher});
    let homes = Homes::find(&context).await?;
    let was_there = homes.update(&context, "withdraw", what, || open_journal(&context.config), remove).await?;
    if homes.doubt.is_some() {
        tracing::warn!("you may not list the Leases named {LEASE_NAME}, so an entry in another namespace would stay");
    }
    let cluster = context.session.cluster.name();
    let line = if was_there {
        format!("Withdrew the entry {publisher} from the published settings of {cluster}.")
    } else {
        format!("The published settings of {cluster} have no entry {publisher}.")
    };
    context.print_result(json!({"wasPublished": was_there}), &[line])
}

pub async fn expedite(global: &Global, args: ExpediteArgs) -> Result<(), Failure> {
    let context = CommandContext::open(global).await?;
    // With no Lease here, no janitor reads this namespace, and the order would have no effect.
    let Some(lease) = context.lease().await? else {
        return Err(Failure::run(format!(
            "the namespace {} holds no Lease {LEASE_NAME}, so no janitor has run there with dryRun off; \
             check --context and leaderElection.namespace",
            context.home().await?
        )));
    };
    let inventory = read_for_holds(&context.observer).await?;
    let scope = Scope {
        volumes: args.volumes.iter().cloned().collect(),
        namespaces: args.namespaces.iter().map(Into::into).collect(),
        ..Scope::default()
    };
    let policy = Policy { order: Order::Sweep(scope), ..context.config.clone().into() };
    let judge = Judge::new(&inventory, &policy, Timestamp::now());

    let mut orders = BTreeMap::new();
    let mut skipped = BTreeMap::new();
    for id in judge.volumes_to_expedite() {
        match judge.case(id).order_to_expedite() {
            Ok(order) => {
                orders.insert(id.clone(), order);
            }
            Err(why) => {
                skipped.insert(id, why);
            }
        }
    }
    if orders.len() > MOST_EXPEDITED {
        return Err(Failure::Usage(format!(
            "{} volumes are over the limit of {MOST_EXPEDITED} for one order; narrow it with --namespace",
            orders.len()
        )));
    }
    let volumes: Vec<VolumeId> = orders.keys().cloned().collect();
    let add = |state: &mut State| {
        state.expedited.extend(orders.clone());
        !orders.is_empty()
    };
    context
        .update(("expedite", volumes.clone()), json!({"expedited": volumes}), || open_journal(&context.config), add)
        .await?;

    let mut lines = vec![format!(
        "Expedited {}. Holds and the hourly budget still apply.",
        count(volumes.len(), "released volume")
    )];
    lines.extend(volumes.iter().map(|id| format!("  {id}")));
    let refusals: Vec<String> = skipped.iter().map(|(id, why)| format!("{id} is not expedited: {why}")).collect();
    // If the user named the volumes, the refusals are errors, and are printed as such below.
    if args.volumes.is_empty() {
        lines.extend(refusals.iter().cloned());
    }
    if context.observer.shared.latest().pause_at(judge.now).is_some() {
        lines.push(format!(
            "The janitor is paused, so nothing happens until: {}",
            context.session.commands(global).command(&Advice::Resume)
        ));
    } else if lease.holder.is_none() {
        lines.push("No janitor is running with dryRun off, so nothing happens until the next sweep.".into());
    }
    context.print_result(json!({"expedited": volumes, "skipped": skipped}), &lines)?;
    if args.volumes.is_empty() || refusals.is_empty() { Ok(()) } else { Err(Failure::Run(refusals)) }
}

async fn read_for_holds(observer: &Observer) -> Result<Inventory, Failure> {
    let kinds = [Kind::PersistentVolume, Kind::Namespace, Kind::PersistentVolumeClaim, Kind::Pod];
    Ok(observer.list_kinds_and_settings(&[&kinds[..], &Kind::WORKLOADS].concat()).await?.unless_faulty()?)
}
