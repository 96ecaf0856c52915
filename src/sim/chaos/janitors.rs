//! The janitors' processes, which freeze, die and are restarted at any step.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    future::poll_fn,
    io,
    pin::pin,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use tokio::task::{JoinHandle, spawn_local};
use tokio_util::sync::CancellationToken;

use super::{
    Run, Shared,
    neighbours::{Laptop, Neighbour, PersonsOrder},
    referee::CallerState,
    scenario::Schedule,
};
use crate::{
    domain::{
        model::{Cause, Kind, Moment, Timestamp},
        policy::{Config, Span},
        stored::journal::{JournalEntry, WritePhase},
    },
    engine::{
        discard::Request,
        execute::Gate,
        hand_back::HandBack,
        janitor::{self, Handover, Setup},
        observe::Observer,
        pace::Pacer,
        ports::{Listener, Readers, Update, Writers, no_listener},
        uninstall::Uninstall,
    },
    sim::{
        ec2::Ec2,
        link::{Call, Network, NetworkEffect},
        world::REGION,
    },
};

const SECOND: Duration = Duration::from_secs(1);
/// A janitor whose loop turns this often with no time passing would hang the run.
const MOST_TURNS: u32 = 10_000;
/// The value of [`Process::master`] for a process that runs on a person's machine.
const LAPTOP: usize = usize::MAX;

/// One process of the janitor. It is also that janitor's network and listener, so the referee sees all that it does.
struct Process {
    run: Shared,
    name: String,
    /// The index of the master that the process runs on, or [`LAPTOP`].
    master: usize,
    caller: RefCell<CallerState>,
    /// Whether the process may freeze or die even after the storm.
    is_at_risk: bool,
    is_dead: Cell<bool>,
    frozen_until: Cell<Timestamp>,
    stop: CancellationToken,
    /// When the janitor's loop last turned, and how often it has turned again at that same time.
    turns: Cell<(Timestamp, u32)>,
}

/// Starts a task for each master. A task ends only if its janitor panics.
pub(super) fn start(run: &Shared) -> Vec<JoinHandle<()>> {
    let masters = run.borrow().scenario.masters.clone().into_iter().enumerate();
    masters.map(|(master, schedule)| spawn_local(supervise(run.clone(), master, schedule))).collect()
}

/// Starts a janitor on one master, and starts a new one each time that it ends.
async fn supervise(run: Shared, master: usize, schedule: Schedule) {
    let world = run.borrow().world.clone();
    let config = run.borrow().scenario.config.clone();
    for pid in 1.. {
        let rest = run.borrow_mut().span(SECOND, SECOND * 20);
        world.clock.sleep(rest).await;
        if master > 0 && run.borrow().is_calm {
            // One master is enough from here on, and cheaper.
            std::future::pending::<()>().await;
        }
        let mut config = config.clone();
        let which = run.borrow_mut().rng.usize(..2);
        config.snapshot.retention = Span(run.borrow().scenario.retentions[which]);
        launch(&run, format!("master-{master}/{pid}"), master, schedule, config).await;
    }
}

/// A person's sweep, from a machine that is not a master.
pub(super) async fn visit(run: &Shared, config: Config) {
    let name = format!("laptop/{}", run.borrow().now().as_second());
    launch(run, name, LAPTOP, Schedule::Timer, config).await;
}

/// The process and the configuration for a command that a person runs.
fn person(run: &Shared, is_at_risk: bool) -> (Rc<Process>, Config) {
    let mut config = run.borrow().scenario.config.clone();
    config.snapshot.retention = Span(run.borrow().scenario.retentions[0]);
    run.borrow().forget_what_is_published(&mut config);
    let mut process = Process::new(run, format!("person/{}", run.borrow().now().as_second()), LAPTOP, &config);
    process.is_at_risk = is_at_risk;
    process.caller.get_mut().is_person = true;
    (Rc::new(process), config)
}

/// A person's `discard`, prepared and agreed to as on the command line.
pub(super) async fn discard(run: &Shared, order: &PersonsOrder, is_at_risk: bool) {
    let (process, config) = person(run, is_at_risk);
    let world = run.borrow().world.clone();
    let laptop = Laptop { account: world.clone(), order, network: process.clone() };
    let current =
        order.clusters.iter().find(|cluster| cluster.context == order.current).expect("it has a current context");
    let account = laptop.link_to_account();
    let home = laptop.link_to(current);
    let request = Request {
        targets: &order.targets,
        namespace: None,
        options: order.options.clone(),
        by: "a person".into(),
        pacer: Pacer::new(&config.limits, world.clock, 0, no_listener()).into(),
        config: config.clone(),
        contexts: order.clusters.iter().map(Neighbour::as_context).collect(),
        asked: order.asked.iter().map(|&name| name.into()).collect(),
        current: Some(current.as_context()),
        home: (!order.targets.is_empty()).then(|| Ok(Readers::new(REGION, account.clone(), Some(home.clone())))),
        region: Some(REGION.into()),
        connector: &laptop,
    };
    let work = async {
        for batch in request.prepare().await.batches {
            let mut setup = Setup { policy: batch.agreed(), ..process.setup(config.clone()) };
            let cluster = batch.inventory.has_cluster.then(|| home.clone() as _);
            setup.writers = Some(Writers { cloud: account.clone(), cluster, journal: account.clone() });
            setup.readers = batch.readers;
            setup.predecessor = Some(Handover::of_pacer(request.pacer.clone()));
            janitor::once(setup).await;
        }
    };
    process.host(Box::pin(work)).await;
}

/// A person's `hand-back` of every PV, or `uninstall` once the pause is in force.
pub(super) async fn hand_back(run: &Shared, uninstalls: bool) {
    let (process, config) = person(run, false);
    let Setup { policy, readers, writers, clock, identity, .. } = process.setup(config);
    let observer = Observer::under(readers, Pacer::new(&policy.config.limits, clock, 0, no_listener()).into(), &policy);
    let gate = Gate::new(writers.expect("it is no dry run"), None, &observer, &identity, &[]);
    let observer = &observer;
    let gate = Some(&gate);
    let policy = &policy;
    let by = identity.as_str();
    let work = async {
        // The referee judges the calls, so the command's own result does not matter.
        if uninstalls {
            drop(Uninstall { observer, gate, policy, by }.run().await);
        } else {
            drop(HandBack { observer, gate, policy, volumes: &BTreeSet::new(), by }.run().await);
        }
    };
    process.host(Box::pin(work)).await;
}

async fn launch(run: &Shared, name: String, master: usize, schedule: Schedule, config: Config) {
    let process = Rc::new(Process::new(run, name, master, &config));
    let setup = process.setup(config);
    let work = async {
        if schedule == Schedule::Timer {
            janitor::once(setup).await;
        } else {
            janitor::serve(setup).await.release_lease().await;
        }
    };
    process.host(Box::pin(work)).await;
}

impl Process {
    fn new(run: &Shared, name: String, master: usize, config: &Config) -> Self {
        Self {
            run: run.clone(),
            name,
            master,
            caller: CallerState::with_retention(config.snapshot.retention.0).into(),
            is_at_risk: false,
            is_dead: Cell::new(false),
            frozen_until: Cell::default(),
            stop: CancellationToken::new(),
            turns: Cell::default(),
        }
    }

    fn setup(self: &Rc<Self>, config: Config) -> Setup {
        let run = &mut *self.run.borrow_mut();
        Setup {
            seed: run.rng.u64(..),
            listener: self.clone(),
            stop: self.stop.clone(),
            small_cluster: run.scenario.small_cluster,
            ..run.world.janitor(&self.name, config.into(), self.clone())
        }
    }

    /// Runs `work` except while frozen, until it ends or the process dies.
    async fn host(&self, work: impl Future<Output = ()>) {
        let clock = self.run.borrow().world.clock;
        let mut work = pin!(work);
        let mut thaw = pin!(tokio::time::sleep(Duration::ZERO));
        let boots = self.run.borrow().reboots;
        let turn = poll_fn(|context| {
            let suspended_until =
                if self.master == LAPTOP { Timestamp::default() } else { self.run.borrow().suspended_until };
            let frozen_for = self.frozen_until.get().max(suspended_until).after(clock.now());
            if !frozen_for.is_zero() {
                thaw.as_mut().reset(tokio::time::Instant::now() + frozen_for);
                return thaw.as_mut().poll(context).map(|()| unreachable!("the thaw lies ahead"));
            }
            if boots != self.run.borrow().reboots {
                return Poll::Ready(());
            }
            let has_ended = work.as_mut().poll(context).is_ready();
            if has_ended || self.is_dead.get() { Poll::Ready(()) } else { Poll::Pending }
        });
        turn.await;
    }

    /// With a chance of one in `one_in`, kills the process, freezes it, or tells it to stop.
    fn maybe_interrupt(&self, run: &mut Run, one_in: u32) {
        if ((run.is_calm || run.is_in_long_fault) && !self.is_at_risk) || !run.one_in(one_in) {
            return;
        }
        let what = match run.rng.u8(..5) {
            0 | 1 => {
                self.is_dead.set(true);
                "janitor is killed"
            }
            2 | 3 => {
                self.frozen_until.set(run.now().plus(run.span(SECOND, SECOND * 40)));
                "janitor freezes"
            }
            _ => {
                self.stop.cancel();
                "janitor is told to stop"
            }
        };
        run.note("fault", what, &self.name);
    }
}

impl Network for Process {
    fn send(&self, call: &Call) -> NetworkEffect {
        if self.is_dead.get() {
            return NetworkEffect { refusal: Some(Cause::Unavailable), ..NetworkEffect::default() };
        }
        let run = &mut *self.run.borrow_mut();
        run.log(format_args!("{} sends {call:?}", self.name));
        if matches!(call, Call::Metrics) {
            return run.trip_to_cloudwatch();
        }
        run.check_sent(&self.name, &mut self.caller.borrow_mut(), call);
        self.maybe_interrupt(
            run,
            if matches!(call, Call::Cloud(_) | Call::Cluster(_) | Call::PutState) { 30 } else { 500 },
        );
        run.network_effect(self.master, call)
    }

    fn served(&self, call: &Call, sent: Timestamp, succeeded: bool) {
        let run = &mut *self.run.borrow_mut();
        match call {
            Call::Cloud(_) | Call::Cluster(_) => {
                run.log(format_args!("the write that {} sent at {sent} arrives: {succeeded}", self.name));
                if succeeded {
                    run.check_done(&self.caller.borrow(), call, sent);
                }
            }
            Call::List(Kind::PersistentVolume) | Call::Get(Kind::PersistentVolume)
                if !run.is_calm && run.one_in(15) =>
            {
                run.rescue_after_read()
            }
            _ => {}
        }
    }

    fn replica(&self) -> Option<Rc<RefCell<Ec2>>> {
        self.run.borrow_mut().replica()
    }

    fn journal(&self, entry: &JournalEntry) -> io::Result<()> {
        let run = &mut *self.run.borrow_mut();
        let is_full = run.disk_is_full(self.master);
        let caller = &mut *self.caller.borrow_mut();
        caller.has_intent = entry.phase == WritePhase::Intent && !is_full;
        caller.step.clone_from(&entry.step);
        caller.read_at = entry.evidence["readAt"].as_str().and_then(|time| time.parse().ok());
        self.maybe_interrupt(run, 200);
        if is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Listener for Process {
    fn notify(&self, update: &Update) {
        let run = &mut *self.run.borrow_mut();
        match update {
            Update::Pulse => {
                let (then, turns) = self.turns.get();
                self.turns.set((run.now(), if then == run.now() { turns + 1 } else { 0 }));
                assert!(turns < MOST_TURNS, "the loop spins");
            }
            Update::Survey { volumes, .. } => {
                for verdict in volumes.iter().map(|assessment| &assessment.verdict) {
                    run.outcome.tally.saw(verdict.class, verdict.holds.iter().map(|hold| hold.reason));
                }
            }
            Update::Step { step, outcome } => run.log(format_args!("{}: {step} is {outcome:?}", self.name)),
            Update::Fault(Some(why)) => run.log(format_args!("{} is blind: {why}", self.name)),
            _ => {}
        }
    }
}
