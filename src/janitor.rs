//! A whole run: contends for the Lease, and sweeps while it holds it.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    execute::{Authority, Gate},
    lease::{Lease, Rival},
    model::VolumeId,
    observe::Observer,
    pace::Pacer,
    policy::Policy,
    ports::{Cause, Fault, Readers, Writers},
    report::Report,
    sweep::{Channel, End, Mode, Sweep},
    witness::{Role, Sighting, Witness},
};

/// Everything that a run takes from outside.
pub struct Setup {
    pub policy: Policy,
    pub readers: Readers,
    /// None makes it a dry run.
    pub writers: Option<Writers>,
    pub clock: Clock,
    /// For jitter, the only randomness there is.
    pub seed: u64,
    /// Names this process in the Lease and the journal.
    pub identity: String,
    pub witness: Rc<dyn Witness>,
    /// Ends the run between steps.
    pub stop: CancellationToken,
    pub predecessor: Option<Handover>,
}

/// What a reload of the service must not lose.
pub struct Handover {
    lease: Option<Rc<Lease>>,
    pacer: Rc<Pacer>,
    retained: BTreeSet<VolumeId>,
}

impl Handover {
    /// Unless a new run with the same identity is to carry on with it.
    pub async fn release_lease(&self) {
        if let Some(lease) = &self.lease {
            lease.release().await;
        }
    }
}

/// Well within the silence after which the service counts as dead.
const PULSE: Duration = Duration::from_secs(30);

struct Janitor {
    sweep: Sweep,
    observer: Observer,
    lease: Option<Rc<Lease>>,
    gate: Option<Rc<Gate>>,
    witness: Rc<dyn Witness>,
    stop: CancellationToken,
}

/// `--once`, or an audit if there are no writers.
pub async fn once(setup: Setup) -> Report {
    let mut janitor = Janitor::new(setup, Mode::Once);
    let mut leader = None;
    match janitor.lease.clone().zip(janitor.gate.clone()) {
        None => janitor.look().await,
        Some((lease, gate)) => {
            leader = gate.events.beside(gate.clock(), janitor.sweep_once(&lease)).await;
            lease.release().await;
        }
    }
    let mut report = janitor.sweep.report();
    if let Some(leader) = leader {
        report.met_leader(leader);
    }
    if janitor.stop.is_cancelled() {
        report.was_interrupted();
    }
    report
}

/// The service, until it is stopped.
pub async fn serve(mut setup: Setup) -> Handover {
    setup.policy.is_service = true;
    let mut janitor = Janitor::new(setup, Mode::Service);
    match janitor.lease.clone().zip(janitor.gate.clone()) {
        Some((lease, gate)) => gate.events.beside(gate.clock(), janitor.serve(&lease)).await,
        None => {
            janitor.witness.saw(Sighting::Role(&Role::DryRun));
            janitor.sweep.run(&janitor.stop).await;
        }
    }
    Handover { lease: janitor.lease, pacer: janitor.observer.pacer, retained: janitor.sweep.into_retained() }
}

impl Janitor {
    fn new(setup: Setup, mode: Mode) -> Self {
        let Setup { policy, readers, writers, clock, seed, identity, witness, stop, predecessor } = setup;
        let limits = &policy.config.limits;
        let (pacer, retained) = match predecessor {
            Some(Handover { pacer, retained, .. }) => (pacer.with_limits(limits), retained),
            None => (Pacer::new(limits, clock, seed, witness.clone()).into(), BTreeSet::new()),
        };
        let observer = Observer::new(readers, pacer.clone(), policy.config.cluster_name.clone());
        let (lease, gate) = writers
            .map(|writers| {
                let lease = Rc::new(Lease::new(
                    observer.readers.cluster.clone(),
                    writers.cluster.clone(),
                    clock,
                    &identity,
                    &policy,
                ));
                let gate = Gate::new(
                    writers,
                    Authority::Leader(lease.clone()),
                    pacer,
                    observer.shared.clone(),
                    &identity,
                    &policy.overrides,
                );
                (lease, Rc::new(gate))
            })
            .unzip();
        Self {
            sweep: Sweep::new(mode, policy, observer.clone(), gate.clone(), witness.clone(), retained),
            gate,
            observer,
            lease,
            witness,
            stop,
        }
    }

    async fn look(&mut self) {
        self.stop.run_until_cancelled(self.sweep.look()).await;
    }

    async fn rest(&self, span: Duration) {
        let clock = self.observer.pacer.clock;
        let end = clock.instant() + span;
        while clock.instant() < end && !self.stop.is_cancelled() {
            self.witness.saw(Sighting::Pulse);
            self.stop.run_until_cancelled(clock.sleep_until(end.min(clock.instant() + PULSE))).await;
        }
    }

    /// Returns the holder of the Lease, if a live one kept this run from finishing.
    async fn sweep_once(&mut self, lease: &Lease) -> Option<String> {
        let mut has_said_why = false;
        while let Some(contest) = self.stop.run_until_cancelled(contend(&self.observer, lease)).await {
            match contest {
                Ok(None) if self.lead(lease).await != End::Stopped => break,
                Ok(None) => {}
                Ok(Some(rival)) if rival.is_alive => {
                    self.sweep.report_on(Channel::Lease, None);
                    self.look().await;
                    return Some(rival.holder);
                }
                Ok(Some(rival)) => {
                    if !std::mem::replace(&mut has_said_why, true) {
                        tracing::info!("{} holds the Lease; watching whether it is renewed", rival.holder);
                    }
                    self.rest(lease.period() / 2).await;
                }
                Err(fault) => {
                    let is_lasting = !fault.is_passing();
                    self.sweep.report_on(Channel::Lease, Some(fault));
                    if !self.sweep.may_wait_out() {
                        // What can still be read goes into the report.
                        if is_lasting && !self.sweep.has_listed() {
                            self.look().await;
                        }
                        break;
                    }
                    self.rest(self.sweep.retry_delay()).await;
                }
            }
        }
        None
    }

    async fn serve(&mut self, lease: &Lease) {
        let mut role = None;
        let mut assume = |new: Role, witness: &dyn Witness| {
            if role.as_ref() != Some(&new) {
                announce(&new);
                witness.saw(Sighting::Role(role.insert(new)));
            }
        };
        while !self.stop.is_cancelled() {
            let vacant = Role::Standby { leader: None, same_config: true };
            if !self.sweep.check_journal() {
                assume(vacant, &*self.witness);
                lease.release().await;
                self.rest(lease.period()).await;
                continue;
            }
            let Some(contest) = self.stop.run_until_cancelled(contend(&self.observer, lease)).await else { break };
            self.witness.saw(Sighting::Pulse);
            match contest {
                Ok(None) => {
                    assume(Role::Leader, &*self.witness);
                    let end = self.lead(lease).await;
                    if !self.stop.is_cancelled() {
                        assume(vacant, &*self.witness);
                    }
                    if end == End::Blind {
                        lease.release().await;
                        self.rest(lease.duration()).await;
                    }
                }
                Ok(Some(Rival { holder, same_config, .. })) => {
                    assume(Role::Standby { leader: Some(holder), same_config }, &*self.witness);
                    self.sweep.stand_by();
                    if let Some(Ok(state)) =
                        self.stop.run_until_cancelled(self.observer.shared.refresh(lease.period() / 2)).await
                    {
                        self.witness.saw(Sighting::State(&state));
                    }
                    self.rest(lease.period()).await;
                }
                Err(fault) => {
                    assume(vacant, &*self.witness);
                    self.sweep.report_on(Channel::Lease, Some(fault));
                    self.rest(self.sweep.retry_delay()).await;
                }
            }
        }
    }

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
            end = self.sweep.run(&term) => end,
        }
    }
}

/// Takes the Lease, or says who has it. A janitor with the wrong account or clock takes nothing,
/// so it writes nothing and keeps no sound janitor from leading.
async fn contend(observer: &Observer, lease: &Lease) -> Result<Option<Rival>, Fault> {
    loop {
        if let Some(rival) = observer.pacer.patiently(async || lease.look().await).await? {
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
