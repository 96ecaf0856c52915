//! A world of its own for the expiry of idle claims: owners who come back at the worst moment, janitors that die, and a
//! CloudWatch that lags or fails. Days are scaled down to minutes.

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
const AFTER: Duration = MINUTE.saturating_mul(30);
const WARNING: Duration = MINUTE.saturating_mul(8);
const TICK: Duration = Duration::from_secs(5);
const STORM: Duration = MINUTE.saturating_mul(20);
/// Long enough for the hour after which the service asks a failed CloudWatch again, a new warning and the removal.
const LONGEST_CALM: Duration = MINUTE.saturating_mul(110);

struct Run {
    world: Rc<World>,
    dice: fastrand::Rng,
    host: Host,
    owners: Vec<Owner>,
    is_calm: bool,
    is_service: bool,
    /// Since when the service that runs now has watched the pods.
    watching_since: Option<Timestamp>,
    cloudwatch_fails_until: Timestamp,
    /// No Event can be posted in the storm.
    refuses_events: bool,
    outcome: Outcome,
}

struct Process(Rc<RefCell<Run>>);

/// Adds what happens to `outcome`.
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
                    Some(what) if world.now().after(calm_at) > LONGEST_CALM => return run.foul(what),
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

/// One janitor after another. In the storm, each may die at any moment.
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
    // An expiry must be safe, and must end, whatever is set for the other volumes.
    config.snapshot.enabled = run.borrow_mut().dice.bool();
    config.released.take_over = run.borrow_mut().dice.bool();
    if run.borrow_mut().dice.bool() {
        config.released.action = ReportDetachOrDelete::Report;
    }
    for pid in 1.. {
        let process = Rc::new(Process(run.clone()));
        let mut setup = world.janitor(&format!("janitor/{pid}"), config.clone().into(), process.clone());
        setup.listener = process;
        let life = run.borrow_mut().lifetime();
        let work = async {
            if is_service {
                janitor::serve(setup).await;
            } else {
                janitor::once(setup).await;
            }
        };
        world.clock.before(world.clock.instant() + life, Box::pin(work)).await;
        run.borrow_mut().watching_since = None;
        let rest = SECOND * run.borrow_mut().dice.u32(5..120);
        world.clock.sleep(rest).await;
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
            refuses_events: dice.u8(..6) == 0,
            world,
            dice,
            owners: Vec::new(),
            is_calm: false,
            watching_since: None,
            cloudwatch_fails_until: Timestamp::MIN,
            outcome,
        };
        run.add_owner(Habit::Gone);
        for _ in 0..6 {
            let habit = run.dice.choice(Habit::ALL).expect("there are habits");
            run.add_owner(habit);
        }
        run
    }

    fn lifetime(&mut self) -> Duration {
        if self.is_calm { LONGEST_CALM * 2 } else { SECOND * self.dice.u32(20..900) }
    }

    fn tick(&mut self) {
        self.world.ec2.borrow_mut().advance(self.world.now());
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

    fn foul(&mut self, what: String) {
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
