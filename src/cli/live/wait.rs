//! `wait`: polls until an object, and the volumes that were to go with it, are gone.

use std::time::Duration;

use clap::Args;
use futures::join;
use serde::Serialize;

use super::session::Session;
use crate::{
    cli::{
        failure::Failure,
        global::Global,
        output::{Format, print, write_json},
    },
    domain::{
        advice::{Advice, Wording},
        inventory::{Absence, Cluster, Coverage, Inventory},
        judge::Judge,
        model::{Fault, Kind, Timestamp},
        name::{Name, ObjectKind},
        policy::{Policy, Span},
    },
    engine::{clock::Clock, observe::Observer},
    views::{
        advice::Commands,
        diagnose::{WaitStatus, Waiter},
    },
};

const EXAMPLES: &str = "\
This command changes nothing. It names the volumes that are kept (by Retain, ebs-janitor/keep or
protect), but does not wait for them.

Examples:
  # Delete a project, and create it again once it and its volumes are gone
  oc delete project shop && ebs-janitor wait project/shop && oc new-project shop
  # Wait only until the name can be used again. This needs no AWS credentials
  ebs-janitor wait namespace/shop --no-volumes
  # Wait up to an hour for a PV and its volume
  ebs-janitor wait pv/pvc-1234 --timeout 1h
  # Wait for one volume
  ebs-janitor wait vol-0123456789abcdef0

Exit codes:
  0  Everything is gone
  1  The wait timed out, or the cluster or AWS could not be read
  2  The command line or the configuration is wrong";

/// The first delay between two polls. The delay then doubles, up to `detach.pollInterval`.
const FIRST_DELAY: Duration = Duration::from_millis(500);
/// How long the read that begins at the timeout may take.
const LAST_READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct WaitArgs {
    /// namespace/NAME, project/NAME, pv/NAME or a volume id
    #[arg(value_name = "WHAT", required = true, num_args = 1..=2)]
    target: Vec<String>,

    /// Give up after this long. With 0s, check once and do not wait
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Span,

    /// Wait only for the object and not for its volumes, and do not call AWS
    #[arg(long)]
    no_volumes: bool,
}

/// The output of `wait --output json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Conclusion<'a> {
    schema_version: u32,
    target: &'a Name,
    done: bool,
    #[serde(flatten)]
    status: &'a WaitStatus,
}

/// Reads the target and its volumes, and says what still exists.
struct Poller {
    target: Name,
    with_volumes: bool,
    policy: Policy,
    observer: Observer,
    inventory: Inventory,
    waiter: Waiter,
    is_account_checked: bool,
    commands: Commands,
}

pub async fn run(global: &Global, args: WaitArgs) -> Result<(), Failure> {
    let clock = Clock::system();
    let deadline = clock.instant() + args.timeout.0;
    let mut poller = Poller::open(global, &args).await?;
    let mut wait_status = poller.poll().await?;
    let mut delay = FIRST_DELAY;
    let mut last_logged = String::new();
    let mut outage = None;

    while !wait_status.remaining.is_empty() && clock.instant() < deadline {
        let status = outage.as_ref().map_or_else(
            || format!("waiting for {}", wait_status.summary()),
            |fault| format!("cannot observe, and will try again: {fault}"),
        );
        if status != last_logged {
            tracing::info!("{status}");
            last_logged = status;
        }
        delay = delay.min(poller.policy.config.detach.poll_interval.0);
        clock.sleep_until(deadline.min(clock.instant() + delay)).await;
        delay *= 2;
        match clock.before(deadline + LAST_READ_TIMEOUT, poller.poll()).await {
            Some(Ok(latest)) => {
                wait_status = latest;
                outage = None;
            }
            Some(Err(fault)) if fault.is_transient() => outage = Some(fault),
            Some(Err(fault)) => return Err(fault.into()),
            None => {}
        }
    }

    let target = &poller.target;
    let done = wait_status.remaining.is_empty();
    print(|out| match global.output {
        Format::Json => write_json(out, &Conclusion { schema_version: 1, target, done, status: &wait_status }),
        _ => wait_status.write_table(out, target),
    })?;
    if done {
        return Ok(());
    }
    let timed_out = format!(
        "timed out after {}, waiting for {}; to see why: {}",
        args.timeout,
        wait_status.summary(),
        poller.commands.command(&Advice::Explain(target.clone()))
    );
    Err(Failure::Run(outage.map(|fault| fault.to_string()).into_iter().chain([timed_out]).collect()))
}

impl Poller {
    async fn open(global: &Global, args: &WaitArgs) -> Result<Self, Failure> {
        global.output.require(&[Format::Table, Format::Json])?;
        let target = Name::parse(&args.target).map_err(Failure::Usage)?;
        let with_volumes = !args.no_volumes;
        if !matches!(target.kind, ObjectKind::Namespace | ObjectKind::Pv | ObjectKind::Volume) {
            return Err(Failure::Usage(format!(
                "wait takes a namespace, a PV or a volume; for {target}, use kubectl wait --for=delete"
            )));
        }
        if target.kind == ObjectKind::Volume && !with_volumes {
            return Err(Failure::Usage(format!("--no-volumes leaves nothing to wait for, since {target} is a volume")));
        }
        let policy = Policy::from(global.load_config()?);
        let session = if with_volumes {
            Session::open(global, &policy.config).await?
        } else {
            Session::without_aws(global, &policy.config).await?
        };
        Ok(Self {
            waiter: Waiter::new(target.clone(), with_volumes),
            target,
            with_volumes,
            commands: session.commands(global),
            observer: session.observer(&policy.config),
            policy,
            inventory: Inventory::unread(session.region, Timestamp::now()),
            is_account_checked: false,
        })
    }

    async fn poll(&mut self) -> Result<WaitStatus, Fault> {
        self.read_cluster().await?;
        let judge = Judge::new(&self.inventory, &self.policy, Timestamp::now());
        self.waiter.follow(&judge);
        let volumes = self.waiter.volumes(&judge);
        if !volumes.is_empty() {
            if !self.is_account_checked {
                // In another account or region every volume would seem gone.
                self.observer.check_account().await?;
                self.is_account_checked = true;
            }
            let needs = Coverage { volumes: volumes.clone(), ..Coverage::default() };
            self.observer.poll(needs, Vec::new()).await?.update(&mut self.inventory.account);
            let unlisted =
                volumes.into_iter().filter(|id| self.inventory.account.absent.get(id) == Some(&Absence::Unlisted));
            let (_, unread) =
                self.observer.poll(Coverage::default(), unlisted.collect()).await?.update(&mut self.inventory.account);
            if let Some((_, fault)) = unread.into_iter().next() {
                return Err(fault);
            }
        }
        Ok(self.waiter.status(&Judge::new(&self.inventory, &self.policy, Timestamp::now())))
    }

    async fn read_cluster(&mut self) -> Result<(), Fault> {
        let observer = &self.observer;
        let kind = self.target.kind;
        let mut objects = Vec::new();
        if kind == ObjectKind::Pv || (kind == ObjectKind::Namespace && self.with_volumes) {
            objects.extend(observer.objects(Kind::PersistentVolume, None).await?.value);
        }
        if kind == ObjectKind::Namespace {
            let contents = |kind| observer.objects(kind, Some(&self.target.name));
            // Pods and claims only show what the namespace waits for, so a failure to list them is ignored.
            let (pods, claims) = join!(contents(Kind::Pod), contents(Kind::PersistentVolumeClaim));
            objects.extend([pods, claims].into_iter().flatten().flat_map(|listing| listing.value));
            objects.extend(observer.objects(Kind::Namespace, None).await?.value);
        }
        let mut cluster = Cluster::unread();
        if kind == ObjectKind::Namespace && self.with_volumes {
            // A published `protect` says which volumes are meant to stay.
            cluster = observer.list_kinds_and_settings(&[]).await?.cluster;
        }
        self.inventory.cluster = cluster;
        objects.into_iter().for_each(|object| self.inventory.cluster.put(object));
        Ok(())
    }
}
