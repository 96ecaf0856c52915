//! `pause`, `resume` and `expedite`: a person's orders to every janitor of the cluster, left in
//! the shared state. They need a kubeconfig, and no AWS credentials.

use std::{collections::BTreeMap, io, rc::Rc};

use clap::{ArgGroup, Args};
use serde_json::json;

use super::{
    desk::Desk,
    session::{open_journal, person},
};
use crate::{
    cli::{failure::Failure, global::Global},
    domain::{
        advice::{Advice, Wording},
        inventory::Inventory,
        judge::Judge,
        model::{Kind, Moment, Timestamp, VolumeId, to_the_second},
        policy::{Order, Policy, Scope, Span, plain_name},
        stored::{journal::Entry, state, state::State},
        text::count,
    },
    engine::{observe::Observer, ports::Journal, shared_state::PAUSE_LAG},
};

const LONGEST_REASON: usize = 500;
/// So many orders fill most of the shared state.
const MOST_EXPEDITED: usize = 5000;

#[derive(Args)]
#[command(after_help = "Example:\n  ebs-janitor pause --for 2h --reason 'etcd restore'")]
pub struct Pause {
    /// Lift the pause by itself after this long [default: only when resumed]
    #[arg(long = "for", value_name = "DURATION")]
    span: Option<Span>,

    /// Why; shown in reports
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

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

/// The brake must work even where the journal cannot be written. The state itself records who
/// paused, when and why.
struct BestEffort(Option<Rc<dyn Journal>>);

impl Journal for BestEffort {
    fn record(&self, entry: &Entry) -> io::Result<()> {
        if self.0.as_ref().is_none_or(|journal| journal.record(entry).is_err()) {
            tracing::warn!("this host's journal cannot be written, so it will not show the pause");
        }
        Ok(())
    }
}

pub async fn pause(global: &Global, order: Pause) -> Result<(), Failure> {
    if order.reason.as_ref().is_some_and(|reason| reason.chars().count() > LONGEST_REASON) {
        return Err(Failure::Usage(format!("--reason is over the limit of {LONGEST_REASON} characters")));
    }
    if order.span.is_some_and(|span| span.0.is_zero()) {
        return Err(Failure::Usage("--for is zero, which would pause nothing".into()));
    }
    let desk = Desk::open(global).await?;
    desk.require_lease().await?;
    let now = Timestamp::now();
    let pause =
        state::Pause { since: now, until: order.span.map(|span| now.plus(span.0)), by: person(), reason: order.reason };
    let journal = || Ok(Rc::new(BestEffort(open_journal(&desk.config).ok())) as _);
    let apply = |state: &mut State| {
        // Extending a pause does not make it younger.
        let since = state.pause_at(now).map_or(now, |earlier| earlier.since);
        state.pause = Some(state::Pause { since, ..pause.clone() });
        true
    };
    desk.update(("pause", Vec::new()), json!({"pause": pause}), journal, apply).await?;
    if !global.dry_run {
        tokio::time::sleep(PAUSE_LAG).await;
    }
    let until = pause.until.map_or(desk.session.commands(global).command(&Advice::Resume), to_the_second);
    let line = format!(
        "Paused until {until}\nNo janitor of {} starts a write that could lose anything; detaches and snapshots that EC2 has begun run on.",
        desk.session.cluster.name()
    );
    desk.say(json!({"pause": pause}), &Vec::from_iter(line.lines().map(str::to_owned)))
}

pub async fn resume(global: &Global) -> Result<(), Failure> {
    let desk = Desk::open(global).await?;
    let lift = |state: &mut State| state.pause.take().is_some();
    let was_paused =
        desk.update(("resume", Vec::new()), json!({"pause": null}), || open_journal(&desk.config), lift).await?;
    let line = if was_paused {
        format!("Resumed the janitors of {}.", desk.session.cluster.name())
    } else {
        format!(
            "There is no pause in the namespace {} of {}.",
            desk.config.leader_election.namespace,
            desk.session.cluster.name()
        )
    };
    desk.say(json!({"wasPaused": was_paused}), &[line])
}

pub async fn expedite(global: &Global, order: Expedite) -> Result<(), Failure> {
    let desk = Desk::open(global).await?;
    let holder = desk.require_lease().await?;
    let inventory = read_for_holds(&desk.observer).await?;
    let scope = Scope {
        volumes: order.volumes.iter().cloned().collect(),
        namespaces: order.namespaces.iter().map(Into::into).collect(),
        plan: None,
    };
    let policy = Policy { order: Order::Sweep(scope), ..desk.config.clone().into() };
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
    desk.update(("expedite", volumes.clone()), json!({"expedited": volumes}), || open_journal(&desk.config), add)
        .await?;

    let mut lines = vec![format!(
        "Expedited {}. Holds and the hourly budget still apply.",
        count(volumes.len(), "released volume")
    )];
    lines.extend(volumes.iter().map(|id| format!("  {id}")));
    let refusals: Vec<String> = skipped.iter().map(|(id, why)| format!("{id} is not expedited: {why}")).collect();
    lines.extend(refusals.iter().filter(|_| order.volumes.is_empty()).cloned());
    if desk.observer.shared.latest().pause_at(judge.now).is_some() {
        lines.push(format!(
            "The janitor is paused, so nothing happens until: {}",
            desk.session.commands(global).command(&Advice::Resume)
        ));
    } else if holder.is_none() {
        lines.push("No janitor leads now, so nothing happens until the next sweep.".into());
    }
    desk.say(json!({"expedited": volumes, "skipped": skipped}), &lines)?;
    if order.volumes.is_empty() || refusals.is_empty() { Ok(()) } else { Err(Failure::Run(refusals)) }
}

async fn read_for_holds(observer: &Observer) -> Result<Inventory, Failure> {
    let kinds = [Kind::PersistentVolume, Kind::Namespace, Kind::PersistentVolumeClaim, Kind::Pod];
    Ok(observer.list_kinds(&[&kinds[..], &Kind::WORKLOADS].concat()).await?)
}
