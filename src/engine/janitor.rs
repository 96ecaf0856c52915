//! A whole run: contends for the Lease, and sweeps while it holds it.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    shell::Shell,
    sweep::{CarriedOver, Event, Settings},
};
use crate::{
    domain::{
        advice::Wording,
        model::{Cause, Fault},
        policy::Policy,
        summary::Summary,
        text::host_in,
    },
    engine::{
        clock::Clock,
        execute::Gate,
        lease::{Lease, Rival},
        observe::Observer,
        pace::Pacer,
        ports::{Listener, Readers, Role, Update, Writers},
        sweep::{Channel, End, Mode, Sweep},
    },
};

/// Everything that a run takes from outside.
pub struct Setup {
    pub policy: Policy,
    pub readers: Readers,
    /// Without writers, the run is a dry run.
    pub writers: Option<Writers>,
    pub clock: Clock,
    /// The seed for jitter and for the nonces of probes. Nothing else is random.
    pub seed: u64,
    /// Names this process in the Lease and the journal.
    pub identity: String,
    pub listener: Rc<dyn Listener>,
    /// Ends the run between steps.
    pub stop: CancellationToken,
    pub predecessor: Option<Handover>,
    pub wording: Arc<dyn Wording>,
    /// The most PVs that a cluster may have and still count as small. Normally
    /// [`SMALL_CLUSTER`](super::sweep::SMALL_CLUSTER).
    pub small_cluster: usize,
}

/// What a run takes over from the one before it, as in a reload of the service.
pub struct Handover {
    lease: Option<Rc<Lease>>,
    pacer: Rc<Pacer>,
    carried_over: CarriedOver,
}

impl Handover {
    /// For a command that has already made reads, and whose run must stay within the same rate limits.
    pub fn of_pacer(pacer: Rc<Pacer>) -> Self {
        Self { lease: None, pacer, carried_over: CarriedOver::default() }
    }

    /// Releases the Lease. Do not call this if a new run with the same identity is to go on holding the Lease.
    pub async fn release_lease(&self) {
        if let Some(lease) = &self.lease {
            lease.release().await;
        }
    }
}

/// How often a waiting janitor shows that it is alive. This is well below the silence after which the service counts as
/// dead.
const PULSE: Duration = Duration::from_secs(30);

struct Janitor {
    shell: Shell,
    stop: CancellationToken,
}

/// Runs `--once` or `discard`, or an audit if there are no writers.
pub async fn once(setup: Setup) -> Summary {
    let mut janitor = Janitor::new(setup, Mode::Once);
    let mut leader = None;
    match (janitor.gate_and_lease(), janitor.shell.gate.clone()) {
        (_, None) => janitor.look().await,
        (None, Some(gate)) => {
            gate.events.beside(gate.clock(), Box::pin(janitor.shell.run(&janitor.stop))).await;
        }
        (Some((gate, lease)), _) => {
            leader = gate.events.beside(gate.clock(), janitor.sweep_once(&lease)).await;
            lease.release().await;
        }
    }
    janitor.stop.run_until_cancelled(janitor.shell.complete_report()).await;
    let now = janitor.shell.clock().now();
    let interrupted = janitor.stop.is_cancelled();
    Summary { leader, interrupted, ..janitor.shell.sweep.into_summary(now) }
}

/// Runs the service until it is stopped.
pub async fn serve(mut setup: Setup) -> Handover {
    setup.policy.is_service = true;
    let mut janitor = Janitor::new(setup, Mode::Service);
    match janitor.gate_and_lease() {
        Some((gate, lease)) => gate.events.beside(gate.clock(), janitor.serve(&lease)).await,
        None => {
            janitor.shell.listener.notify(&Update::Role(&Role::DryRun));
            janitor.shell.run(&janitor.stop).await;
        }
    }
    let lease = janitor.gate_and_lease().map(|(_, lease)| lease);
    Handover { lease, carried_over: janitor.shell.sweep.take_carried_over(), pacer: janitor.shell.observer.pacer }
}

impl Janitor {
    fn new(setup: Setup, mode: Mode) -> Self {
        let Setup {
            mut policy,
            readers,
            writers,
            clock,
            seed,
            identity,
            listener,
            stop,
            predecessor,
            wording,
            small_cluster,
        } = setup;
        policy.host = host_in(&identity).to_owned();
        let limits = &policy.config.limits;
        let (pacer, carried_over) = match predecessor {
            Some(Handover { pacer, carried_over, .. }) => (pacer.with_limits(limits), carried_over),
            None => (Pacer::new(limits, clock, seed, listener.clone()).into(), CarriedOver::default()),
        };
        let observer = Observer::under(readers, pacer, &policy);
        let gate = writers.map(|writers| {
            let ports = observer.readers.cluster.clone().zip(writers.cluster.clone());
            let lease = policy.order.needs_lease().then(|| {
                let (read, write) = ports.expect("a sweep has a cluster");
                Lease::new(read, write, clock, &identity, &policy).into()
            });
            Rc::new(Gate::new(writers, lease, &observer, &identity, &policy.overrides))
        });
        let region = observer.readers.region.clone();
        let dry_run = gate.is_none();
        let sweep = Sweep::new(Settings { mode, policy, region, dry_run, wording, small_cluster }, !seed, carried_over);
        Self { shell: Shell { sweep, observer, gate, listener }, stop }
    }

    fn gate_and_lease(&self) -> Option<(Rc<Gate>, Rc<Lease>)> {
        let gate = self.shell.gate.clone()?;
        Some((gate.clone(), gate.lease.clone()?))
    }

    async fn look(&mut self) {
        self.stop.run_until_cancelled(self.shell.look()).await;
    }

    async fn rest_after(&mut self, fault: Fault) {
        self.shell.tell(Event::Checked(Channel::Lease, Some(fault)));
        if self.shell.sweep.is_service() || self.shell.sweep.may_wait_out() {
            let delay = self.shell.sweep.retry_delay();
            self.rest(delay).await;
        }
    }

    async fn rest(&self, span: Duration) {
        let clock = self.shell.observer.pacer.clock;
        let end = clock.instant() + span;
        while clock.instant() < end && !self.stop.is_cancelled() {
            self.shell.listener.notify(&Update::Pulse);
            self.stop.run_until_cancelled(clock.sleep_until(end.min(clock.instant() + PULSE))).await;
        }
    }

    /// Returns the holder of the Lease, if a live one kept this run from finishing.
    async fn sweep_once(&mut self, lease: &Lease) -> Option<String> {
        let mut has_said_why = false;
        while let Some(contest) = self.stop.run_until_cancelled(contend(&self.shell.observer, lease)).await {
            match contest {
                Ok(None) if self.lead(lease).await != End::Stopped => break,
                Ok(None) => {}
                Ok(Some(rival)) if rival.is_alive => {
                    self.shell.tell(Event::Checked(Channel::Lease, None));
                    self.look().await;
                    return Some(rival.holder);
                }
                Ok(Some(rival)) => {
                    if !has_said_why {
                        has_said_why = true;
                        tracing::info!("{} holds the Lease; watching whether it is renewed", rival.holder);
                    }
                    self.rest(lease.period() / 2).await;
                }
                Err(fault) => {
                    let is_lasting = !fault.is_transient();
                    self.rest_after(fault).await;
                    if !self.shell.sweep.may_wait_out() {
                        // What can still be read goes into the report.
                        if is_lasting && !self.shell.sweep.has_listed() {
                            self.look().await;
                        }
                        break;
                    }
                }
            }
        }
        None
    }

    async fn serve(&mut self, lease: &Lease) {
        let mut role = None;
        let mut set_role = |new: Role, listener: &dyn Listener| {
            if role.as_ref() != Some(&new) {
                announce(&new);
                listener.notify(&Update::Role(role.insert(new)));
            }
        };
        while !self.stop.is_cancelled() {
            let vacant = Role::Standby { leader: None, same_config: true };
            if !self.shell.check_journal() {
                set_role(vacant, &*self.shell.listener);
                lease.release().await;
                self.rest(lease.period()).await;
                continue;
            }
            let Some(contest) = self.stop.run_until_cancelled(contend(&self.shell.observer, lease)).await else {
                break;
            };
            self.shell.listener.notify(&Update::Pulse);
            match contest {
                Ok(None) => {
                    set_role(Role::Leader, &*self.shell.listener);
                    let end = self.lead(lease).await;
                    if !self.stop.is_cancelled() {
                        set_role(vacant, &*self.shell.listener);
                    }
                    if end == End::Blind {
                        lease.release().await;
                        self.rest(lease.duration()).await;
                    }
                }
                Ok(Some(Rival { holder, same_config, .. })) => {
                    set_role(Role::Standby { leader: Some(holder), same_config }, &*self.shell.listener);
                    self.shell.tell(Event::StandBy);
                    if let Some(Ok(state)) =
                        self.stop.run_until_cancelled(self.shell.observer.shared.refresh(lease.period() / 2)).await
                    {
                        self.shell.listener.notify(&Update::State(&state));
                    }
                    self.rest(lease.period()).await;
                }
                Err(fault) => {
                    set_role(vacant, &*self.shell.listener);
                    self.rest_after(fault).await;
                }
            }
        }
    }

    /// Sweeps for one term, and renews the Lease meanwhile.
    async fn lead(&mut self, lease: &Lease) -> End {
        let term = self.stop.child_token();
        let keep = async {
            lease.keep().await;
            tracing::warn!("the Lease is lost, so nothing more is written");
            term.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            end = keep => end,
            end = self.shell.run(&term) => end,
        }
    }
}

/// Takes the Lease, or says who has it. A janitor with the wrong account or clock does not take the Lease, so it writes
/// nothing and does not keep a healthy janitor from leading.
async fn contend(observer: &Observer, lease: &Lease) -> Result<Option<Rival>, Fault> {
    loop {
        if let Some(rival) = observer.pacer.retry(async || lease.look().await).await? {
            return Ok(Some(rival));
        }
        observer.check_account().await?;
        match lease.take().await {
            Err(fault) if fault.cause == Cause::Conflict => {}
            result => return result.map(|()| None),
        }
    }
}

fn announce(role: &Role) {
    match role {
        Role::Leader => tracing::info!("leading"),
        Role::Standby { leader: Some(leader), same_config: false } => {
            tracing::warn!("standing by for {leader}, whose configuration differs from this host's");
        }
        Role::Standby { leader: Some(leader), .. } => tracing::info!("standing by for {leader}"),
        Role::Standby { leader: None, .. } | Role::DryRun => {}
    }
}
