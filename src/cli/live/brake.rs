//! `pause` and `resume`. They need a kubeconfig, and no AWS credentials.

use std::{collections::BTreeSet, io, rc::Rc};

use clap::Args;
use serde_json::json;

use super::{
    desk::Desk,
    session::{open_journal, person},
};
use crate::{
    cli::{
        failure::{Failure, fail_on},
        global::Global,
    },
    domain::{
        advice::{Advice, Wording},
        model::{LEASE_NAME, Moment, Timestamp, to_the_second},
        policy::{LeaderElection, Span},
        stored::{journal::Entry, state, state::State},
    },
    engine::{ports::Journal, shared_state::PAUSE_LAG},
};

const LONGEST_REASON: usize = 500;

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

/// The namespaces in which some janitor may look for a pause.
struct Homes {
    namespaces: BTreeSet<String>,
    /// Why there may be others.
    doubt: Option<String>,
}

impl Homes {
    async fn find(desk: &Desk<'_>) -> Result<Self, Failure> {
        let own = desk.home().await?.to_owned();
        let leases = desk.observer.pacer.retry(async || desk.session.cluster.leases().await).await?;
        let mut homes = Self { namespaces: [own.clone()].into(), doubt: None };
        match leases {
            // Where no janitor has led, a discard with no configuration looks in the default namespace.
            Some(leases) if leases.is_empty() => drop(homes.namespaces.insert(LeaderElection::default().namespace)),
            Some(leases) => homes.namespaces.extend(leases.into_iter().map(|(namespace, _)| namespace)),
            None if desk.lease().await?.is_some() => {}
            None => {
                homes.doubt = Some(format!(
                    "the namespace {own} is paused, but no janitor has led there, and one in another namespace would \
                     go on; grant the right to list the Leases named {LEASE_NAME}, or set leaderElection.namespace"
                ))
            }
        }
        Ok(homes)
    }
}

/// Returns once every janitor has seen the pause. `choose` gets the pause that is in force, and returns the new one.
pub async fn pause_everywhere(
    desk: &Desk<'_>,
    dry_run: bool,
    choose: impl Fn(Option<&state::Pause>) -> state::Pause,
) -> Result<(), Failure> {
    let (homes, now) = (Homes::find(desk).await?, Timestamp::now());
    let mut problems = Vec::from_iter(homes.doubt);
    for namespace in &homes.namespaces {
        let journal = || Ok(Rc::new(BestEffort(open_journal(&desk.config).ok())) as _);
        let apply = |state: &mut State| {
            state.pause = Some(choose(state.pause_at(now)));
            true
        };
        let what = json!({"pause": choose(None)});
        if let Err(failure) = desk.in_namespace(namespace).update(("pause", Vec::new()), what, journal, apply).await {
            problems.push(format!(
                "the janitors of the namespace {namespace} are not paused: {}",
                failure.messages().join("; ")
            ));
        }
    }
    if !dry_run {
        tokio::time::sleep(PAUSE_LAG).await;
    }
    fail_on(problems)
}

pub async fn pause(global: &Global, order: Pause) -> Result<(), Failure> {
    if order.reason.as_ref().is_some_and(|reason| reason.chars().count() > LONGEST_REASON) {
        return Err(Failure::Usage(format!("--reason is over the limit of {LONGEST_REASON} characters")));
    }
    if order.span.is_some_and(|span| span.0.is_zero()) {
        return Err(Failure::Usage("--for is zero, which would pause nothing".into()));
    }
    let (desk, now) = (Desk::open(global).await?, Timestamp::now());
    let pause =
        state::Pause { since: now, until: order.span.map(|span| now.plus(span.0)), by: person(), reason: order.reason };
    // Extending a pause does not make it younger.
    let extend =
        |earlier: Option<&state::Pause>| state::Pause { since: earlier.map_or(now, |it| it.since), ..pause.clone() };
    pause_everywhere(&desk, global.dry_run, extend).await?;

    let until = pause.until.map_or(desk.session.commands(global).command(&Advice::Resume), to_the_second);
    let effect = format!(
        "No janitor of {} starts a write that could lose anything; detaches and snapshots that EC2 has begun run on.",
        desk.session.cluster.name()
    );
    desk.say(json!({"pause": pause}), &[format!("Paused until {until}"), effect])
}

pub async fn resume(global: &Global) -> Result<(), Failure> {
    let (desk, mut was_paused) = (Desk::open(global).await?, false);
    for namespace in Homes::find(&desk).await?.namespaces {
        let (lift, journal) = (|state: &mut State| state.pause.take().is_some(), || open_journal(&desk.config));
        let there = desk.in_namespace(&namespace);
        was_paused |= there.update(("resume", Vec::new()), json!({"pause": null}), journal, lift).await?;
    }
    let line = if was_paused {
        format!("Resumed the janitors of {}.", desk.session.cluster.name())
    } else {
        format!("There is no pause in the namespace {} of {}.", desk.home().await?, desk.session.cluster.name())
    };
    desk.say(json!({"wasPaused": was_paused}), &[line])
}
