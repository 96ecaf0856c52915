//! `pause`, `resume` and `expedite`: a person's orders to every janitor of the cluster, left in
//! the shared state. They need a kubeconfig, and no AWS credentials.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    rc::Rc,
};

use clap::{ArgGroup, Args};
use serde_json::{Value, json};

use super::{
    Failure,
    args::Global,
    output::{Format, print, write_json},
    session::{Session, hostname, open_journal},
};
use crate::{
    domain::{
        advice::{Advice, Wording},
        inventory::Inventory,
        judge::{Case, Judge},
        model::{Class, InstanceId, Kind, LEASE_NAME, Moment, Timestamp, VolumeId, to_the_second},
        policy::{Config, Policy, Scope, Span, plain_name},
        stored::{
            journal::Entry,
            mark::Mark,
            state,
            state::{Expedited, State},
        },
        text::{count, printable},
    },
    engine::{execute::Writer, observe::Observer, ports::Journal, shared_state::PAUSE_LAG, sweep::Warrant},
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

/// What every order needs.
pub struct Desk<'a> {
    global: &'a Global,
    pub config: Config,
    pub session: Session,
    pub observer: Observer,
}

impl<'a> Desk<'a> {
    pub async fn open(global: &'a Global) -> Result<Self, Failure> {
        global.output.require(&[Format::Table, Format::Json])?;
        let config = global.load_config()?;
        let session = Session::without_aws(global, &config).await?;
        Ok(Self { global, observer: session.observer(&config), config, session })
    }

    /// Returns the Lease's holder. An order left where no janitor looks would be obeyed by none.
    async fn require_lease(&self) -> Result<Option<String>, Failure> {
        let lease = self.observer.pacer.retry(async || self.observer.readers.cluster.lease().await).await?;
        lease.map(|lease| lease.value.holder).ok_or_else(|| {
            Failure::run(format!(
                "the namespace {} holds no Lease {LEASE_NAME}, so no janitor that writes has run there; \
                 pass --config with the service's leaderElection.namespace, and check --context",
                self.config.leader_election.namespace
            ))
        })
    }

    /// Returns whether `edit` changed anything, or in a dry run would have.
    async fn update(
        &self,
        (step, volumes): (&'static str, Vec<VolumeId>),
        what: Value,
        journal: impl FnOnce() -> Result<Rc<dyn Journal>, Failure>,
        edit: impl Fn(&mut State) -> bool,
    ) -> Result<bool, Failure> {
        self.observer.refresh_state().await?;
        if self.global.dry_run {
            return Ok(edit(&mut State::clone(&self.observer.shared.latest())));
        }
        let hosts = self.hosts_to_remember().await;
        let edit = |state: &mut State| {
            let has_changed = edit(state);
            state.shrink_to_fit(|id| hosts.contains(id));
            has_changed
        };
        let warrant = Warrant::order(step, volumes, json!({"message": format!("ordered by {}", person())}));
        let gate = self.session.gate(&self.observer, journal()?);
        Writer::new(&gate, warrant, Default::default()).update_state(what, edit).await.map_err(Failure::run)
    }

    /// The Nodes' instances, if the state is so full that some must be forgotten. The brake does not wait for them.
    async fn hosts_to_remember(&self) -> BTreeSet<InstanceId> {
        if !self.observer.shared.latest().is_overfull() {
            return BTreeSet::new();
        }
        let nodes = tokio::time::timeout(PAUSE_LAG, self.observer.list_kinds(&[Kind::Node])).await;
        nodes
            .into_iter()
            .flatten()
            .flat_map(|inventory| inventory.cluster.nodes.into_values())
            .filter_map(|node| node.instance.clone())
            .collect()
    }

    pub fn say(&self, mut json: Value, lines: &[String]) -> Result<(), Failure> {
        (json["schemaVersion"], json["dryRun"]) = (json!(1), json!(self.global.dry_run));
        json["cluster"] = json!(self.session.cluster.name());
        let prefix = if self.global.dry_run { "(dry run) " } else { "" };
        print(|out| match self.global.output {
            Format::Json => write_json(out, &json),
            _ => lines.iter().try_for_each(|line| writeln!(out, "{prefix}{}", printable(line))),
        })
    }
}

pub fn person() -> String {
    // Containers and timers often have neither variable.
    let named =
        ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    let user = named.or_else(|| whoami::fallible::username().ok());
    user.map_or_else(hostname, |user| format!("{user}@{}", hostname()))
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
    let policy = Policy { scope, ..desk.config.clone().into() };
    let judge = Judge::new(&inventory, &policy, Timestamp::now());

    let mut ids = judge.volume_ids();
    ids.retain(|id| judge.case(id).is_in_scope() && is_released(&judge.case(id)));
    ids.extend(&order.volumes);
    let (mut orders, mut skipped) = (BTreeMap::new(), BTreeMap::new());
    for id in ids {
        match expedition(&judge.case(id)) {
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

fn is_released(case: &Case) -> bool {
    !case.pvs.is_empty() && case.pvs.iter().all(|pv| pv.is_released())
}

/// The order for one volume, bound to its present orphanhood, or why it has none.
fn expedition(case: &Case) -> Result<Expedited, String> {
    if !is_released(case) {
        return Err(if case.pvs.is_empty() { "no PV names it" } else { "its PV is not released for deletion" }.into());
    }
    let binding = case.binding(Class::Released);
    let mark = case.pvs[0].mark.as_deref().and_then(Mark::parse).filter(|mark| mark.binding == binding);
    // A mark is the leader's word, given with EC2 in view. Without one, what Kubernetes shows decides.
    if let Some(hold) = case.holds(Class::Released).into_iter().next().filter(|_| mark.is_none()) {
        return Err(hold.message);
    }
    Ok(Expedited {
        at: case.judge.now,
        binding,
        failures: mark.as_ref().map_or(0, |mark| mark.failures),
        mark: mark.map(|mark| mark.id()),
    })
}
