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

/// So many orders fill most of the shared state.
const MOST_EXPEDITED: usize = 5000;

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)))]
#[command(
    after_help = "It lifts no hold, and the hourly budget still applies.\n\nExample:\n  ebs-janitor expedite --namespace old-project"
)]
pub struct Expedite {
    /// These volumes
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
A janitor that still runs publishes its settings again. ebs-janitor status shows the entries.

Example:
  ebs-janitor withdraw once")]
pub struct Withdraw {
    /// The entry of the service, or that of single sweeps
    #[arg(value_name = "ENTRY", value_parser = PossibleValuesParser::new(["service", "once"]).try_map(|name| name.parse::<Publisher>()))]
    publisher: Publisher,
}

pub async fn withdraw(global: &Global, Withdraw { publisher }: Withdraw) -> Result<(), Failure> {
    let context = CommandContext::open(global).await?;
    let remove = |state: &mut State| state.settings.entries.remove(&publisher).is_some();
    let what = json!({"withdrawn": publisher});
    let was_there = Homes::find(&context)
        .await?
        .update(&context, "withdraw", what, || open_journal(&context.config), remove)
        .await?;
    let cluster = context.session.cluster.name();
    let line = match was_there {
        true => format!("Withdrew the entry {publisher} from the published settings of {cluster}."),
        false => format!("The published settings of {cluster} have no entry {publisher}."),
    };
    context.say(json!({"wasPublished": was_there}), &[line])
}

pub async fn expedite(global: &Global, order: Expedite) -> Result<(), Failure> {
    let context = CommandContext::open(global).await?;
    // An order that is left where no janitor looks would be obeyed by none.
    let Some(lease) = context.lease().await? else {
        return Err(Failure::run(format!(
            "the namespace {} holds no Lease {LEASE_NAME}, so no janitor that writes has run there; \
             check --context and leaderElection.namespace",
            context.home().await?
        )));
    };
    let inventory = read_for_holds(&context.observer).await?;
    let scope = Scope {
        volumes: order.volumes.iter().cloned().collect(),
        namespaces: order.namespaces.iter().map(Into::into).collect(),
        ..Scope::default()
    };
    let policy = Policy { order: Order::Sweep(scope), ..context.config.clone().into() };
    let judge = Judge::new(&inventory, &policy, Timestamp::now());

    let (mut orders, mut skipped) = (BTreeMap::new(), BTreeMap::new());
    for id in judge.volumes_to_expedite() {
        match judge.case(id).order_to_expedite() {
            Ok(order) => drop(orders.insert(id.clone(), order)),
            Err(why) => drop(skipped.insert(id, why)),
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
    lines.extend(refusals.iter().filter(|_| order.volumes.is_empty()).cloned());
    if context.observer.shared.latest().pause_at(judge.now).is_some() {
        lines.push(format!(
            "The janitor is paused, so nothing happens until: {}",
            context.session.commands(global).command(&Advice::Resume)
        ));
    } else if lease.holder.is_none() {
        lines.push("No janitor leads now, so nothing happens until the next sweep.".into());
    }
    context.say(json!({"expedited": volumes, "skipped": skipped}), &lines)?;
    if order.volumes.is_empty() || refusals.is_empty() { Ok(()) } else { Err(Failure::Run(refusals)) }
}

async fn read_for_holds(observer: &Observer) -> Result<Inventory, Failure> {
    let kinds = [Kind::PersistentVolume, Kind::Namespace, Kind::PersistentVolumeClaim, Kind::Pod];
    Ok(observer.list_kinds_and_settings(&[&kinds[..], &Kind::WORKLOADS].concat()).await?.unless_faulty()?)
}
