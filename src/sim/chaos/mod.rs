//! The deterministic simulation: real janitors in a seeded world of users, failing machines and a bad network. A
//! referee checks each of the janitors' calls against what is truly needed.
//!
//! A run has four parts. In the prologue, users act and no janitor runs. In the storm, the janitors run among random
//! faults, and the storm may end with one long fault. In the calm, the faults have stopped: the janitors must get back
//! to work, and every orphan must go. In the sequel, people do things such as a migration or a discard.
//!
//! Each seed then plays the expiry of idle claims and a drill, each in a world of its own.
//!
//! Nothing here uses the judge or the planner, other than to count which holds came up. A seed replays only while the
//! order and the number of random draws stay the same.

mod contents;
mod controllers;
mod discards;
mod drill;
mod expiry;
mod faults;
mod janitors;
mod litter;
mod lookalikes;
mod machines;
mod neighbours;
mod owners;
mod records;
mod referee;
mod scenario;
mod sequels;
mod tally;
mod tests;
mod truth;
mod users;

use std::{cell::RefCell, fmt, rc::Rc, time::Duration};

use self::{
    contents::Contents, faults::Faults, machines::Machine, referee::RefereeLog, scenario::Scenario, tally::Tally,
    truth::Life,
};
use super::world::{START, World, simulate};
use crate::domain::{
    model::{HOUR, InstanceId, MINUTE, Moment, Tags, Timestamp},
    plan::LONGEST_WAIT,
};

const PROLOGUE_ACTIONS: usize = 32;
const STORM: Duration = Duration::from_secs(110);
/// The world moves at least this often while a janitor is awake.
const LONGEST_TICK: Duration = Duration::from_secs(4);
/// Long enough for a few back-offs, and for the smallest budget.
const LONGEST_CALM: Duration = HOUR.saturating_mul(12);

/// Everything about one seed's run: the world, the ground truth, and what the referee has seen.
struct Run {
    world: Rc<World>,
    scenario: Scenario,
    rng: fastrand::Rng,
    /// A separate generator, so that calls to CloudWatch do not change the other draws.
    cloudwatch_rng: fastrand::Rng,
    /// Whether the storm is over.
    is_calm: bool,
    /// No process dies during a long fault, because a restart would hide a janitor that has stalled.
    is_in_long_fault: bool,
    /// How often the masters have rebooted. A reboot ends every janitor's process.
    reboots: u32,
    /// The janitors on the masters are frozen until this time.
    suspended_until: Timestamp,

    /// The ground truth about each volume. Throughout this module, `n` is an index into this list or into `idle`.
    lives: Vec<Life>,
    /// The volumes that only a person's `discard` may delete.
    idle: Vec<discards::IdleVolume>,
    /// The worker machines. Throughout this module, `m` is an index into this list.
    machines: Vec<Machine>,
    /// Somebody's own instance, which is not a Node.
    laptop: InstanceId,
    controllers_are_up: bool,
    paused_since: Option<Timestamp>,
    faults: Faults,

    referee_log: RefereeLog,
    contents: Contents,
    outcome: Outcome,
}

type Shared = Rc<RefCell<Run>>;

/// The result of one seed.
#[derive(Default)]
struct Outcome {
    /// The first invariant that broke.
    violation: Option<String>,
    tally: Tally,
    /// Everything that happened, if a trace was asked for.
    trace: Option<Vec<String>>,
}

/// Plays the three worlds of a seed, and stops after the first world in which an invariant breaks.
fn play(seed: u64, traced: bool) -> Outcome {
    let mut outcome = play_incident(seed, traced);
    if outcome.violation.is_none() {
        outcome = expiry::play(seed, outcome);
    }
    if outcome.violation.is_none() {
        outcome = drill::play(seed, outcome);
    }
    outcome
}

fn play_incident(seed: u64, traced: bool) -> Outcome {
    simulate(async |world| {
        let run = Rc::new(RefCell::new(Run::new(world.clone(), seed, traced)));
        for _ in 0..PROLOGUE_ACTIONS {
            world.clock.sleep(Duration::from_secs(1)).await;
            run.borrow_mut().prologue_tick();
        }
        run.borrow_mut().add_lasting_faults();
        run.borrow_mut().update_truth();
        world.clock.sleep(MINUTE * 5).await;

        let janitors = janitors::start(&run);
        storm(&run, &world).await;
        if run.borrow_mut().one_in(3) {
            long_fault(&run, &world).await;
        }
        run.borrow_mut().calm_down();
        check_work_resumes(&run, &world).await;
        run_until_finished(&run).await;
        run.borrow_mut().check_savings();
        if run.borrow().outcome.violation.is_none() {
            sequels::play_one(&run).await;
        }
        let mut run = run.borrow_mut();
        if janitors.iter().any(|janitor| janitor.is_finished()) {
            run.report_violation("a janitor panicked".into());
        }
        std::mem::take(&mut run.outcome)
    })
}

async fn storm(run: &Shared, world: &World) {
    let end = world.now().plus(STORM);
    while world.now() < end && run.borrow().outcome.violation.is_none() {
        let gap = run.borrow_mut().span(Duration::from_millis(500), LONGEST_TICK);
        // Wake at EC2's next change, so that the provisioner gets a volume the moment it is free.
        let transition = world.ec2.borrow().next_transition().map(|due| due.after(world.now()));
        world.clock.sleep(gap.min(transition.unwrap_or(gap)).max(Duration::from_millis(1))).await;
        run.borrow_mut().storm_tick();
    }
}

/// Lets one fault last about as long as one of the janitor's time-outs.
async fn long_fault(run: &Shared, world: &World) {
    run.borrow_mut().is_in_long_fault = true;
    let end = run.borrow_mut().begin_long_fault();
    while world.now() < end {
        world.clock.sleep(LONGEST_TICK.min(end.after(world.now()))).await;
        run.borrow_mut().settle();
    }
}

/// Checks that the janitors work again, however long the faults lasted: work on a new orphan must begin within
/// `interval`, the grace period and one more minute.
async fn check_work_resumes(run: &Shared, world: &World) {
    let config = run.borrow().scenario.config.clone();
    // A one-shot sweep takes on no new orphan, and keeps the Lease while it waits out a snapshot that never completes.
    let is_held_up = !world.ec2.borrow().hanging_snapshots.is_empty()
        && run.borrow().scenario.masters.contains(&scenario::Schedule::Timer);
    if config.limits.deletes_per_hour < 100 || is_held_up {
        return;
    }
    let n = run.borrow_mut().add_orphan();
    let deadline = world.now().plus(config.interval.0 + MINUTE + config.grace_period.0);
    loop {
        world.clock.sleep(LONGEST_TICK).await;
        let run = &mut *run.borrow_mut();
        run.settle();
        // Where EC2 takes one snapshot at a time, the orphan may get no further than its mark for a while.
        let disk = &run.lives[n].disk;
        let is_queued = run.scenario.behaviour.concurrent_snapshots == 1
            && world.cluster.borrow().pv(&disk.pv).is_some_and(|pv| pv.mark.is_some());
        if run.referee_log.has_started(&disk.id) || is_queued {
            return;
        } else if world.now() > deadline {
            return run.report_violation(format!("{}: no janitor is back at work on it", run.lives[n].disk.id));
        }
    }
}

/// Lets time pass until the janitors have nothing left to do. Work that is left after [`LONGEST_CALM`] is a violation.
async fn run_until_finished(run: &Shared) {
    let world = run.borrow().world.clone();
    // A one-shot sweep takes on no new orphan while it waits out a snapshot that never completes.
    let is_held_up = !world.ec2.borrow().hanging_snapshots.is_empty();
    let began = world.now().plus(if is_held_up { LONGEST_WAIT } else { Duration::ZERO });
    for tick in 1.. {
        let nap = {
            let run = &mut *run.borrow_mut();
            run.settle();
            match run.unfinished() {
                None => return,
                _ if run.outcome.violation.is_some() => return,
                Some(what) if world.now().after(began) > LONGEST_CALM => return run.report_violation(what),
                // Back-offs and the budget take hours. Those hours are cheap to simulate while the janitors are frozen.
                Some(_) if tick % 20 == 0 && !run.scenario.janitors_stay_awake => {
                    run.suspended_until = world.now().plus(MINUTE * 20);
                    MINUTE * 20
                }
                Some(_) => LONGEST_TICK,
            }
        };
        world.clock.sleep(nap).await;
    }
}

impl Run {
    fn new(world: Rc<World>, seed: u64, traced: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        world.ec2.borrow_mut().behaviour = scenario.behaviour.clone();
        world.create_cluster();
        let mut run = Self {
            machines: (0..3).map(|n| Machine::launch(&world, &format!("node-{n}"))).collect(),
            laptop: world.add_instance(Tags::new()),
            outcome: Outcome { trace: traced.then(|| vec![format!("{scenario:?}")]), ..Outcome::default() },
            world,
            scenario,
            rng,
            cloudwatch_rng: fastrand::Rng::with_seed(!seed),
            is_calm: false,
            is_in_long_fault: false,
            reboots: 0,
            suspended_until: START,
            lives: Vec::new(),
            idle: Vec::new(),
            controllers_are_up: true,
            paused_since: None,
            faults: Faults::default(),
            referee_log: RefereeLog::default(),
            contents: Contents::default(),
        };
        for _ in 0..2 {
            run.add_lookalike();
        }
        for _ in 0..5 {
            run.create();
        }
        run
    }

    fn prologue_tick(&mut self) {
        self.some_user_acts();
        if self.one_in(25) {
            self.some_machine_changes();
        }
        self.run_kubelets();
        self.run_volume_controller();
    }

    fn storm_tick(&mut self) {
        self.world.ec2.borrow_mut().advance(self.now());
        self.change_faults();
        if self.one_in(2) {
            self.some_user_acts();
        }
        if self.one_in(20) {
            self.some_machine_changes();
        }
        if self.one_in(25) {
            self.crash_or_restart_controllers();
        }
        if self.one_in(if self.paused_since.is_some() { 6 } else { 200 }) {
            self.set_pause(self.paused_since.is_none());
        }
        self.settle();
    }

    /// Runs everything that happens by itself, and then updates the ground truth.
    fn settle(&mut self) {
        self.world.ec2.borrow_mut().advance(self.now());
        self.run_kubelets();
        self.run_hand_mounts();
        self.run_volume_controller();
        self.run_provisioner();
        self.update_truth();
    }

    /// Ends the storm, and repairs what would keep the janitors from finishing.
    fn calm_down(&mut self) {
        self.log(format_args!("the faults stop"));
        self.is_calm = true;
        self.controllers_are_up = true;
        self.clear_faults();
        self.set_pause(false);
        self.mend_machines();
        self.finish_lookalikes();
        let ec2 = &mut self.world.ec2.borrow_mut();
        ec2.detach_responses.clear();
        ec2.failing_snapshots.clear();
    }

    fn now(&self) -> Timestamp {
        self.world.now()
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// Draws a duration from `least` to `most`.
    fn span(&mut self, least: Duration, most: Duration) -> Duration {
        Duration::from_millis(self.rng.u64(least.as_millis() as u64..=most.as_millis() as u64))
    }

    fn log(&mut self, what: fmt::Arguments) {
        if let Some(trace) = &mut self.outcome.trace {
            trace.push(format!("{:.3} {what}", self.world.now()));
        }
    }

    /// Counts something that happened, and traces it.
    fn note(&mut self, group: &'static str, what: &'static str, detail: impl fmt::Display) {
        self.outcome.tally.count(group, what);
        self.log(format_args!("{group}: {what} {detail}"));
    }

    /// Records that an invariant has broken. The outcome keeps only the first violation.
    fn report_violation(&mut self, what: String) {
        self.log(format_args!("VIOLATION: {what}"));
        self.outcome.violation.get_or_insert(what);
    }
}
