//! Simulates the expiry of idle claims, in a world of its own. Owners come back at the worst moment, janitors die, and
//! CloudWatch lags or fails. These faults happen during the "storm". In the "calm" that follows, every abandoned claim
//! must expire. Periods that are days in real use are minutes here.

mod owners;
mod referee;

use std::{cell::RefCell, rc::Rc, time::Duration};

use self::owners::{Habit, Owner};
use super::Outcome;
use crate::{
    domain::{
        model::{Cause, ClusterChange, Kind, MINUTE, Moment, Timestamp},
        policy::{Config, Idle, ReportDetachOrDelete, ReportOrDelete, Span},
    },
    engine::{
        janitor,
        ports::{Listener, Update},
    },
    sim::{
        link::{Call, Network, NetworkEffect},
        scene::Host,
        world::{World, simulate},
    },
};

const SECOND: Duration = Duration::from_secs(1);
/// The setting `idle.after`: how long a claim must be unused before it expires.
const AFTER: Duration = MINUTE.saturating_mul(30);
/// The setting `idle.warning`: how long before the deletion the owner must be warned.
const WARNING: Duration = MINUTE.saturating_mul(8);
/// How often the owners and the controllers act.
const TICK: Duration = Duration::from_secs(5);
/// How long the faults go on.
const STORM: Duration = MINUTE.saturating_mul(20);
/// How long after the storm the abandoned claims may take to expire. The service waits an hour before it asks
/// CloudWatch again after a failure. The other 50 minutes are for a new warning and the removal.
const LONGEST_CALM: Duration = MINUTE.saturating_mul(110);

struct Run {
    world: Rc<World>,
    dice: fastrand::Rng,
    host: Host,
    owners: Vec<Owner>,
    /// Whether the storm is over.
    is_calm: bool,
    /// Whether each janitor runs as a service. Otherwise each runs one sweep and exits.
    is_service: bool,
    /// When the running service began to watch the pods. None if no service watches them.
    watching_since: Option<Timestamp>,
    cloudwatch_fails_until: Timestamp,
    /// Whether the API server refuses every Event during the storm.
    refuses_events: bool,
    outcome: Outcome,
}

/// The network and the listener of one janitor process. It adds the faults, and shows each call to the referee.
struct Process(Rc<RefCell<Run>>);

/// Plays this seed, and returns `outcome` with the run's counts, trace and first violation added.
pub(super) fn play(seed: u64, outcome: Outcome) -> Outcome {
    simulate(async |world| {
        let run = Rc::new(RefCell::new(Run::new(world.clone(), seed, outcome)));
        let story = async {
            let calm_at = world.now().plus(STORM);
            loop {
                world.clock.sleep(TICK).await;
                let run = &mut *run.borrow_mut();
                run.is_calm = world.now() >= calm_at;
                run.tick();
                match run.unfinished() {
                    _ if run.outcome.violation.is_some() => return,
                    None if run.is_calm => return,
                    Some(what) if world.now().after(calm_at) > LONGEST_CALM => return run.report_violation(what),
                    _ => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = story => {}
            () = Box::pin(janitors(&run)) => {}
        }
        std::mem::take(&mut run.borrow_mut().outcome)
    })
}

/// Runs one janitor after another, and never returns. A janitor that starts during the storm may die at any moment.
async fn janitors(run: &Rc<RefCell<Run>>) {
    let (world, is_service) = (run.borrow().world.clone(), run.borrow().is_service);
    let idle = Idle {
        action: ReportOrDelete::Delete,
        namespaces: vec!["ci-*".into()],
        after: Span(AFTER),
        warning: Span(WARNING),
        ..Idle::default()
    };
    let mut config = Config { idle, grace_period: Span(MINUTE), interval: Span(MINUTE * 2), ..Config::default() };
    // These settings are for other volumes. They are random, because an expiry must be safe and must finish whatever
    // they are.
    config.snapshot.enabled = run.borrow_mut().dice.bool();
    config.released.take_over = run.borrow_mut().dice.bool();
    if run.borrow_mut().dice.bool() {
        config.released.action = ReportDetachOrDelete::Report;
    }
    for pid in 1.. {
        let process = Rc::new(Process(run.clone()));
        let mut setup = world.janitor(&format!("janitor/{pid}"), config.clone().into(), process.clone());
        setup.listener = process;
        let lifetime = run.borrow_mut().lifetime();
        let work = async {
            if is_service {
                janitor::serve(setup).await;
            } else {
                janitor::once(setup).await;
            }
        };
        world.clock.before(world.clock.instant() + lifetime, Box::pin(work)).await;
        run.borrow_mut().watching_since = None;
        let downtime = SECOND * run.borrow_mut().dice.u32(5..120);
        world.clock.sleep(downtime).await;
    }
}

impl Run {
    fn new(world: Rc<World>, seed: u64, outcome: Outcome) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        world.create_cluster();
        world.ec2.borrow_mut().cloudwatch.delay = MINUTE * dice.u32(1..=6);
        world.ec2.borrow_mut().behaviour.log_calls = false;
        let mut run = Self {
            host: world.add_host("node-1"),
            is_service: dice.bool(),
            // Events are refused in one seed out of six.
            refuses_events: dice.u8(..6) == 0,
            world,
            dice,
            owners: Vec::new(),
            is_calm: false,
            watching_since: None,
            cloudwatch_fails_until: Timestamp::MIN,
            outcome,
        };
        // Every seed has at least one claim that must expire. Six more owners have random habits.
        run.add_owner(Habit::Gone);
        for _ in 0..6 {
            let habit = run.dice.choice(Habit::ALL).expect("there are habits");
            run.add_owner(habit);
        }
        run
    }

    /// How long the next janitor lives before it is killed. One that starts in the calm outlives the run.
    fn lifetime(&mut self) -> Duration {
        if self.is_calm { LONGEST_CALM * 2 } else { SECOND * self.dice.u32(20..900) }
    }

    fn tick(&mut self) {
        self.world.ec2.borrow_mut().advance(self.world.now());
        // CloudWatch fails on one tick in 150. The storm has 240 ticks, so that is once or twice in most runs.
        if !self.is_calm && self.dice.u32(..150) == 0 {
            self.cloudwatch_fails_until = self.world.now().plus(MINUTE * self.dice.u32(1..8));
        }
        for n in 0..self.owners.len() {
            self.owner_acts(n);
            self.run_controllers(n);
            self.check_undo(n);
        }
    }

    fn log(&mut self, what: String) {
        if let Some(trace) = &mut self.outcome.trace {
            trace.push(format!("{:.3} expiry: {what}", self.world.now()));
        }
    }

    fn report_violation(&mut self, what: String) {
        self.log(format!("VIOLATION: {what}"));
        self.outcome.violation.get_or_insert(what);
    }
}

impl Network for Process {
    fn send(&self, call: &Call) -> NetworkEffect {
        let run = &mut *self.0.borrow_mut();
        if matches!(call, Call::Cloud(_) | Call::Cluster(_) | Call::Metrics | Call::Event(_)) {
            run.log(format!("the janitor sends {call:?}"));
        }
        if let Call::Cluster(ClusterChange::Delete { object }) = call
            && object.kind == Kind::PersistentVolumeClaim
        {
            run.check_deletion_of(object);
            run.slip_in(object);
        }
        let mut effect = NetworkEffect::default();
        match call {
            Call::Metrics if run.world.now() < run.cloudwatch_fails_until => effect.refusal = Some(Cause::Denied),
            Call::Event(_) if run.refuses_events && !run.is_calm => effect.refusal = Some(Cause::Unavailable),
            Call::Cloud(_) | Call::Cluster(_) => {
                effect.out = Duration::from_millis(run.dice.u64(..200));
                // During the storm, one write in twelve loses its reply.
                effect.loses_reply = !run.is_calm && run.dice.u8(..12) == 0;
            }
            _ => {}
        }
        effect
    }

    fn served(&self, call: &Call, _sent: Timestamp, succeeded: bool) {
        let run = &mut *self.0.borrow_mut();
        match call {
            Call::Watch if run.is_service => _ = run.watching_since.get_or_insert(run.world.now()),
            _ if succeeded => run.note_write(call),
            _ => {}
        }
    }
}

impl Listener for Process {
    fn notify(&self, update: &Update) {
        if let Update::Survey { volumes, .. } = update {
            for verdict in volumes.iter().map(|assessment| &assessment.verdict) {
                self.0.borrow_mut().outcome.tally.saw(verdict.class, verdict.holds.iter().map(|hold| hold.reason));
            }
        }
    }
}
