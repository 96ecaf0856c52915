//! Bare `ebs-janitor`: the service.

use std::{rc::Rc, time::Duration};

use tokio::{net::TcpListener, signal::unix::SignalKind};

use super::{
    Failure,
    args::{Global, SweepArgs},
    session::{Session, identity},
    signals,
    sweep::start_notifier,
};
use crate::{
    clock::Clock,
    janitor::{self, Setup},
    policy::{Config, Policy},
    ports::Writers,
    telemetry::{health::Health, http, metrics::Metrics, systemd},
    witness::{Sighting, Witness},
};

const RECONNECT: Duration = Duration::from_secs(5);

/// What a reload replaces.
struct Running {
    policy: Policy,
    session: Session,
    writers: Option<Writers>,
}

pub async fn run(global: &Global, args: &SweepArgs, no_dry_run: bool) -> Result<(), Failure> {
    if args.fail_on_orphans {
        return Err(Failure::Usage("--fail-on-orphans is for audits; run ebs-janitor audit".into()));
    }
    let policy = args.policy(global, no_dry_run)?;
    let (stop, mut hangups) = (signals::stop_token()?, signals::listen(SignalKind::hangup())?);
    let notifier = start_notifier(&policy.config)?;
    let cluster = Session::without_aws(global, &policy.config).await?;

    let (health, (metrics, registry)) = (Health::new(), Metrics::new());
    let metrics = Rc::new(metrics);
    let address = policy.config.listen;
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| {
        Failure::run(format!("cannot listen on {address} ({error}); stop what uses it, or change listen"))
    })?;
    tokio::spawn(http::serve(listener, http::routes(health.clone(), registry)));
    tokio::spawn(systemd::attend(health.clone()));
    let mut witnesses: Vec<Rc<dyn Witness>> = vec![Rc::new(health), metrics.clone()];
    witnesses.extend(notifier.iter().map(|notifier| notifier.clone() as _));
    let credentials = systemd::CopiedCredentials::watch(stop.clone()).map(Rc::new);
    witnesses.extend(credentials.iter().map(|credentials| credentials.clone() as _));
    let witness: Rc<dyn Witness> = Rc::new(witnesses);

    let Some(session) = stop.run_until_cancelled(connect(&cluster, global, &policy.config, &*witness)).await else {
        systemd::stopping();
        return Ok(());
    };
    let session = session?;
    let (identity, mut running) =
        (identity(), Running { writers: session.writers_for(&policy.config)?, policy, session });
    let mut predecessor = None;
    loop {
        let Running { policy, session, writers } = running;
        let mode = if policy.config.dry_run { "as a dry run, which writes nothing" } else { "with writes on" };
        tracing::info!(
            "ebs-janitor {} runs as {identity} in {}, {mode}, on {address}",
            env!("CARGO_PKG_VERSION"),
            session.region
        );
        metrics.follow(&policy);
        let (current, end) = (policy.config.clone(), stop.child_token());
        let (readers, seed) = (session.readers(), fastrand::u64(..));
        let setup = Setup {
            policy,
            readers,
            writers,
            clock: Clock::system(),
            seed,
            identity: identity.clone(),
            witness: witness.clone(),
            stop: end.clone(),
            predecessor: predecessor.take(),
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

/// Where the region has to come from the nodes, waits for the API server.
async fn connect(
    cluster: &Session,
    global: &Global,
    config: &Config,
    witness: &dyn Witness,
) -> Result<Session, Failure> {
    loop {
        witness.saw(Sighting::Pulse);
        match cluster.with_aws(global, config).await {
            Err(fault) if fault.is_passing() => {
                tracing::warn!("cannot observe, and will try again: {fault}");
                witness.saw(Sighting::Blindness(Some(&fault)));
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
    let mut policy = args.policy(global, no_dry_run)?;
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
