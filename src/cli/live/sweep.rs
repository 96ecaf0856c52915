//! `--once`, `--plan` and `audit`.

use std::{rc::Rc, sync::Arc};

use futures::{future::OptionFuture, join};
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;

use super::{
    session::{Session, identity},
    signals,
};
use crate::{
    adapters::telemetry::{notify, notify::Notifier, progress::ProgressDisplay},
    cli::{
        failure::Failure,
        global::Global,
        sweep_args::{SweepArgs, conclude},
    },
    domain::{
        model::Kind,
        policy::{Config, Policy},
    },
    engine::{
        clock::Clock,
        janitor,
        janitor::Setup,
        ports::{Listener, Readers, Writers},
        sweep::SMALL_CLUSTER,
    },
    views::{advice::Commands, report::Report},
};

pub async fn run(global: &Global, args: &SweepArgs, no_dry_run: bool, bar: ProgressBar) -> Result<(), Failure> {
    let policy = args.policy(global, no_dry_run)?;
    let config = &policy.config;
    if args.fail_on_orphans && !config.dry_run {
        return Err(Failure::Usage("--fail-on-orphans is for audits; add --dry-run".into()));
    }
    let notifier = if config.dry_run { None } else { start_notifier(config)? };
    let stop = signals::stop_token()?;
    let progress: Rc<dyn Listener> = Rc::new(ProgressDisplay::start(bar));

    let connect = async {
        let session = Session::open(global, config).await?;
        check_plan(&session, &policy, args).await.map(|()| session)
    };
    let session = stop
        .run_until_cancelled(connect)
        .await
        .ok_or_else(|| Failure::run("interrupted before the cluster was read"))??;
    let listeners: Vec<Rc<dyn Listener>> =
        notifier.iter().map(|notifier| notifier.clone() as _).chain([progress]).collect();
    let commands = args.commands(session.commands(global));
    let audited = if config.dry_run { policy.before_flags.clone() } else { None };
    let writers = session.writers_for(config)?;
    let setup = setup(policy, (session.readers(), writers), Rc::new(listeners), &stop, &commands);
    let leadership =
        OptionFuture::from(audited.as_ref().map(|config| stop.run_until_cancelled(session.leadership(config))));
    let (summary, leadership) = join!(janitor::once(setup), leadership);
    let mut report = Report::of(summary, &commands);
    if let Some(leadership) = leadership.flatten() {
        report.note_leadership(&leadership);
    }
    let result = conclude(report, global, args);
    if let Some(notifier) = notifier {
        notifier.finish().await;
    }
    result
}

/// The setup for one sweep, with this host's clock.
pub fn setup(
    policy: Policy,
    (readers, writers): (Readers, Option<Writers>),
    listener: Rc<dyn Listener>,
    stop: &CancellationToken,
    commands: &Commands,
) -> Setup {
    Setup {
        policy,
        readers,
        writers,
        clock: Clock::system(),
        seed: fastrand::u64(..),
        identity: identity(),
        listener,
        stop: stop.clone(),
        predecessor: None,
        wording: Arc::new(commands.clone()),
        small_cluster: SMALL_CLUSTER,
    }
}

pub fn start_notifier(config: &Config) -> Result<Option<Rc<Notifier>>, Failure> {
    let Some(url) = notify::url(&config.notify).map_err(Failure::Usage)? else { return Ok(None) };
    let notifier = Notifier::start(url, config.notify.format, Arc::new(Commands::default())).map_err(Failure::run)?;
    Ok(Some(Rc::new(notifier)))
}

/// Refuses a plan that was saved from another cluster.
async fn check_plan(session: &Session, policy: &Policy, args: &SweepArgs) -> Result<(), Failure> {
    let Some((plan, path)) = policy.order.scope().plan.as_ref().zip(args.plan.as_ref()) else { return Ok(()) };
    let namespaces = session.observer(&policy.config).objects(Kind::Namespace, None).await?.value;
    match namespaces.iter().map(|namespace| namespace.meta()).find(|meta| meta.name() == "kube-system") {
        Some(meta) if meta.uid == plan.cluster_uid => Ok(()),
        _ => Err(Failure::Usage(format!(
            "the plan {} is refused: it is from another cluster, whose kube-system namespace has the UID {}; check --context",
            path.display(),
            plan.cluster_uid
        ))),
    }
}
