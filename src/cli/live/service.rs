//! The service, which is `ebs-janitor` with no command.

use std::{rc::Rc, sync::Arc, time::Duration};

use indicatif::ProgressBar;
use tokio::{net::TcpListener, signal::unix::SignalKind};

use super::{
    session::{Session, identity},
    signals,
    sweep::start_notifier,
};
use crate::{
    adapters::telemetry::{
        health::Health, http, intentions::Intentions, metrics::Metrics, progress::ProgressDisplay, systemd,
    },
    cli::{failure::Failure, global::Global, sweep_args::SweepArgs},
    domain::{
        diagnosis::Diagnoser,
        judge::Judge,
        policy::{Config, Policy},
    },
    engine::{
        clock::Clock,
        janitor,
        janitor::Setup,
        ports::{Listener, Update, Writers},
        sweep::SMALL_CLUSTER,
    },
    views::advice::{Commands, flag},
};

const RECONNECT: Duration = Duration::from_secs(5);

/// The parts of the service that a reload of the configuration replaces.
struct Running {
    policy: Policy,
    session: Session,
    writers: Option<Writers>,
}

pub async fn run(global: &Global, args: &SweepArgs, no_dry_run: bool) -> Result<(), Failure> {
    if args.fail_on_orphans {
        return Err(Failure::Usage("--fail-on-orphans is for audits; run ebs-janitor audit".into()));
    }
    if args.group_by.is_some() {
        return Err(Failure::Usage("--group-by is for a report; run ebs-janitor audit".into()));
    }
    let policy = load_policy(global, args, no_dry_run)?;
    let stop = signals::stop_token()?;
    let mut hangups = signals::listen(SignalKind::hangup())?;
    let notifier = start_notifier(&policy.config)?;
    let cluster = Session::without_aws(global, &policy.config).await?;

    let health = Health::new();
    let metrics = Rc::new(Metrics::new(count_stuck));
    let address = policy.config.listen;
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| {
        Failure::run(format!(
            "cannot listen on {address} ({error}); stop the program that uses this address, or change listen \
             in the configuration"
        ))
    })?;
    tokio::spawn(http::serve(listener, http::routes(health.clone(), metrics.registry())));
    tokio::spawn(systemd::report_health(health.clone()));
    let mut listeners: Vec<Rc<dyn Listener>> = vec![
        Rc::new(health),
        metrics.clone(),
        Rc::new(ProgressDisplay::start(ProgressBar::hidden())),
        Rc::new(Intentions::default()),
    ];
    listeners.extend(notifier.iter().map(|notifier| notifier.clone() as _));
    let credentials = systemd::CopiedCredentials::watch(stop.clone()).map(Rc::new);
    listeners.extend(credentials.iter().map(|credentials| credentials.clone() as _));
    let listener: Rc<dyn Listener> = Rc::new(listeners);

    let Some(session) = stop.run_until_cancelled(connect(&cluster, global, &policy.config, &*listener)).await else {
        systemd::stopping();
        return Ok(());
    };
    let session = session?;
    let identity = identity();
    let mut running = Running { writers: session.writers_for(&policy.config)?, policy, session };
    let mut predecessor = None;
    loop {
        let Running { policy, session, writers } = running;
        let mode = if policy.config.dry_run { "as a dry run, which writes nothing" } else { "with writes on" };
        tracing::info!(
            "ebs-janitor {} runs as {identity} in {}, {mode}, on {address}",
            env!("CARGO_PKG_VERSION"),
            session.region
        );
        metrics.show_policy(&policy);
        let current = policy.config.clone();
        // Ends this run of the janitor, for a reload or for the exit.
        let end = stop.child_token();
        let readers = session.readers();
        let seed = fastrand::u64(..);
        let setup = Setup {
            policy,
            readers,
            writers,
            clock: Clock::system(),
            seed,
            identity: identity.clone(),
            listener: listener.clone(),
            stop: end.clone(),
            predecessor: predecessor.take(),
            // The service's Events and notifications are read on other hosts, so their commands name no local file.
            wording: Arc::new(Commands { aws: flag("region", &session.region), ..Commands::default() }),
            small_cluster: SMALL_CLUSTER,
        };

        let next_configuration = async {
            loop {
                hangups.recv().await;
                let reloaded = reload(global, args, no_dry_run, &current, &session.region).await;
                metrics.reloaded(reloaded.is_ok());
                match reloaded {
                    Ok(running) => return running,
                    Err(failure) => tracing::error!(
                        "the reload is refused, and the old configuration stays: {}",
                        failure.messages().join("; ")
                    ),
                }
            }
        };
        let control = async {
            let next = stop.run_until_cancelled(next_configuration).await;
            if next.is_none() {
                systemd::stopping();
            }
            end.cancel();
            next
        };
        let (handover, next) = tokio::join!(janitor::serve(setup), control);

        // Across a reload the Lease is kept, or it could pass to a host with the old configuration.
        let keeps_lease = !stop.is_cancelled() && next.as_ref().is_some_and(|next| next.writers.is_some());
        if !keeps_lease {
            handover.release_lease().await;
        }
        predecessor = Some(handover);
        match next {
            Some(next) => running = next,
            None => break,
        }
        tracing::info!("the configuration is reloaded");
    }
    if let Some(notifier) = notifier {
        notifier.finish().await;
    }
    if credentials.is_some_and(|credentials| credentials.are_stale.get()) {
        return Err(Failure::run("the credentials are rejected; exiting, so that systemd copies them in again"));
    }
    Ok(())
}

fn load_policy(global: &Global, args: &SweepArgs, no_dry_run: bool) -> Result<Policy, Failure> {
    let mut policy = args.policy(global, no_dry_run)?;
    // The service always uses its configured namespace, even if another namespace has a Lease. Only commands search for
    // the Lease.
    policy.config.leader_election.states_namespace = true;
    Ok(policy)
}

/// How many objects of each kind are stuck for each cause.
fn count_stuck(judge: &Judge) -> Vec<(String, String, usize)> {
    Diagnoser::count_stuck(judge)
        .into_iter()
        .map(|((kind, cause), count)| (kind.to_string(), cause.to_string(), count))
        .collect()
}

/// Adds the connection to AWS. If the region must come from the Nodes' labels, retries until the API server answers.
async fn connect(
    cluster: &Session,
    global: &Global,
    config: &Config,
    listener: &dyn Listener,
) -> Result<Session, Failure> {
    loop {
        listener.notify(&Update::Pulse);
        match cluster.with_aws(global, config).await {
            Err(fault) if fault.is_transient() => {
                tracing::warn!("cannot observe, and will try again: {fault}");
                listener.notify(&Update::Fault(Some(fault)));
                tokio::time::sleep(RECONNECT).await;
            }
            result => return Ok(result?),
        }
    }
}

/// Reads the configuration and the kubeconfig again.
async fn reload(
    global: &Global,
    args: &SweepArgs,
    no_dry_run: bool,
    current: &Config,
    region: &str,
) -> Result<Running, Failure> {
    let mut policy = load_policy(global, args, no_dry_run)?;
    let config = &mut policy.config;
    keep_until_restart("listen", &mut config.listen, &current.listen);
    keep_until_restart("region", &mut config.region, &current.region);
    keep_until_restart("stateDir", &mut config.state_dir, &current.state_dir);
    keep_until_restart("notify", &mut config.notify, &current.notify);
    keep_until_restart(
        "leaderElection.namespace",
        &mut config.leader_election.namespace,
        &current.leader_election.namespace,
    );
    let session = Session::open(global, &Config { region: Some(region.to_owned()), ..config.clone() }).await?;
    Ok(Running { writers: session.writers_for(config)?, policy, session })
}

fn keep_until_restart<T: Clone + PartialEq>(key: &str, new: &mut T, current: &T) {
    if new != current {
        tracing::warn!("the change to {key} takes effect only after a restart");
        new.clone_from(current);
    }
}
