//! The deterministic simulation: real janitors in a seeded world of users, failing machines and a
//! bad network, with a referee who checks each of their calls against what is truly needed.
//!
//! A run has a prologue with no janitor, a storm that may end in one long spell, a calm in which
//! the janitors must get back to work and every orphan must go, and sometimes a sequel.
//! Each seed then plays the expiry of idle claims, in a world of its own.
//! Nothing here uses the judge or the planner, other than to count which holds came up.

mod contents;
mod controllers;
mod discards;
mod drill;
mod expiry;
mod janitors;
mod litter;
mod machines;
mod neighbours;
mod oddities;
mod owners;
mod plot;
mod records;
mod referee;
mod sequels;
mod tally;
mod tests;
mod truth;
mod users;
mod weather;

use std::{cell::RefCell, fmt, rc::Rc, time::Duration};

use self::{
    contents::Contents, machines::Machine, plot::Plot, referee::Books, tally::Tally, truth::Life, weather::Weather,
};
use super::world::{START, World, simulate};
use crate::domain::{
    model::{HOUR, InstanceId, MINUTE, Moment, Tags, Timestamp},
    plan::LONGEST_WAIT,
};

const PROLOGUE_DEEDS: usize = 32;
const STORM: Duration = Duration::from_secs(110);
/// The world moves at least this often while a janitor is awake.
const LONGEST_TICK: Duration = Duration::from_secs(4);
/// Long enough for a few back-offs, and for the smallest budget.
const LONGEST_CALM: Duration = HOUR.saturating_mul(12);

struct Run {
    world: Rc<World>,
    plot: Plot,
    dice: fastrand::Rng,
    cloudwatch_dice: fastrand::Rng,
    is_calm: bool,
    /// No process dies in it, since a restart would hide a stall.
    is_in_long_spell: bool,
    /// Each ends every janitor's process.
    reboots: u32,
    /// No janitor runs before this.
    suspended_until: Timestamp,

    lives: Vec<Life>,
    idle: Vec<discards::Item>,
    machines: Vec<Machine>,
    /// Somebody's own instance, which is no Node.
    laptop: InstanceId,
    controllers_are_up: bool,
    paused_since: Option<Timestamp>,
    weather: Weather,

    books: Books,
    contents: Contents,
    outcome: Outcome,
}

type Shared = Rc<RefCell<Run>>;

#[derive(Default)]
struct Outcome {
    /// The first invariant that broke.
    violation: Option<String>,
    tally: Tally,
    /// Everything that happened, if that was asked for.
    trace: Option<Vec<String>>,
}

fn play(seed: u64, traced: bool) -> Outcome {
    let outcome = play_incident(seed, traced);
    let sequels = [expiry::play, drill::play];
    sequels
        .into_iter()
        .fold(outcome, |outcome, play| if outcome.violation.is_none() { play(seed, outcome) } else { outcome })
}

fn play_incident(seed: u64, traced: bool) -> Outcome {
    simulate(async |world| {
        let run = Rc::new(RefCell::new(Run::new(world.clone(), seed, traced)));
        for _ in 0..PROLOGUE_DEEDS {
            world.clock.sleep(Duration::from_secs(1)).await;
            run.borrow_mut().prologue_tick();
        }
        run.borrow_mut().add_lasting_faults();
        run.borrow_mut().update_truth();
        world.clock.sleep(MINUTE * 5).await;

        let janitors = janitors::start(&run);
        storm(&run, &world).await;
        if run.borrow_mut().one_in(3) {
            long_spell(&run, &world).await;
        }
        run.borrow_mut().calm_down();
        comeback(&run, &world).await;
        calm(&run).await;
        run.borrow_mut().check_savings();
        if run.borrow().outcome.violation.is_none() {
            sequels::play_one(&run).await;
        }
        let mut run = run.borrow_mut();
        if janitors.iter().any(|janitor| janitor.is_finished()) {
            run.foul("a janitor panicked".into());
        }
        std::mem::take(&mut run.outcome)
    })
}

async fn storm(run: &Shared, world: &World) {
    let end = world.now().plus(STORM);
    while world.now() < end && run.borrow().outcome.violation.is_none() {
        let gap = run.borrow_mut().span(Duration::from_millis(500), LONGEST_TICK);
        // So that the provisioner gets a volume the moment it is free.
        let transition = world.ec2.borrow().next_transition().map(|due| due.after(world.now()));
        world.clock.sleep(gap.min(transition.unwrap_or(gap)).max(Duration::from_millis(1))).await;
        run.borrow_mut().storm_tick();
    }
}

async fn long_spell(run: &Shared, world: &World) {
    run.borrow_mut().is_in_long_spell = true;
    let end = run.borrow_mut().begin_long_spell();
    while world.now() < end {
        world.clock.sleep(LONGEST_TICK.min(end.after(world.now()))).await;
        run.borrow_mut().settle();
    }
}

/// However long the faults lasted, work on a new orphan begins within `interval` and a minute, its grace aside.
async fn comeback(run: &Shared, world: &World) {
    let config = run.borrow().plot.config.clone();
    // A one-shot sweep takes on no new orphan, and keeps the Lease while it waits out a snapshot that never completes.
    let is_held_up =
        !world.ec2.borrow().hanging_snapshots.is_empty() && run.borrow().plot.masters.contains(&plot::Schedule::Timer);
    if config.limits.deletes_per_hour < 100 || is_held_up {
        return;
    }
    let n = run.borrow_mut().add_orphan();
    let deadline = world.now().plus(config.interval.0 + MINUTE + config.grace_period.0);
    loop {
        world.clock.sleep(LONGEST_TICK).await;
        let run = &mut *run.borrow_mut();
        run.settle();
        // Where EC2 takes one snapshot at a time, it may get no further than its mark for a while.
        let disk = &run.lives[n].disk;
        let is_queued = run.plot.behaviour.concurrent_snapshots == 1
            && world.cluster.borrow().pv(&disk.pv).is_some_and(|pv| pv.mark.is_some());
        if run.books.has_started(&disk.id) || is_queued {
            return;
        } else if world.now() > deadline {
            return run.foul(format!("{}: no janitor is back at work on it", run.lives[n].disk.id));
        }
    }
}

async fn calm(run: &Shared) {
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
                Some(what) if world.now().after(began) > LONGEST_CALM => return run.foul(what),
                // Back-offs and the budget take hours, which cost nothing while the janitors' hosts sleep.
                Some(_) if tick % 20 == 0 && !run.plot.janitors_stay_awake => {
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
        let mut dice = fastrand::Rng::with_seed(seed);
        let plot = Plot::draw(&mut dice);
        world.ec2.borrow_mut().behaviour = plot.behaviour.clone();
        world.found_cluster();
        let mut run = Self {
            machines: (0..3).map(|n| Machine::launch(&world, &format!("node-{n}"))).collect(),
            laptop: world.add_instance(Tags::new()),
            outcome: Outcome { trace: traced.then(|| vec![format!("{plot:?}")]), ..Outcome::default() },
            world,
            plot,
            dice,
            cloudwatch_dice: fastrand::Rng::with_seed(!seed),
            is_calm: false,
            is_in_long_spell: false,
            reboots: 0,
            suspended_until: START,
            lives: Vec::new(),
            idle: Vec::new(),
            controllers_are_up: true,
            paused_since: None,
            weather: Weather::default(),
            books: Books::default(),
            contents: Contents::default(),
        };
        (0..2).for_each(|_| run.add_oddity());
        (0..5).for_each(|_| _ = run.create());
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
        self.change_weather();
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

    /// Everything that happens by itself.
    fn settle(&mut self) {
        self.world.ec2.borrow_mut().advance(self.now());
        self.run_kubelets();
        self.run_hand_mounts();
        self.run_volume_controller();
        self.run_provisioner();
        self.update_truth();
    }

    fn calm_down(&mut self) {
        self.log(format_args!("the faults stop"));
        (self.is_calm, self.controllers_are_up) = (true, true);
        self.clear_weather();
        self.set_pause(false);
        self.mend_machines();
        self.finish_oddities();
        let ec2 = &mut self.world.ec2.borrow_mut();
        ec2.grips.clear();
        ec2.failing_snapshots.clear();
    }

    fn now(&self) -> Timestamp {
        self.world.now()
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.dice.u32(..times) == 0
    }

    fn span(&mut self, least: Duration, most: Duration) -> Duration {
        Duration::from_millis(self.dice.u64(least.as_millis() as u64..=most.as_millis() as u64))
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

    fn foul(&mut self, what: String) {
        self.log(format_args!("VIOLATION: {what}"));
        self.outcome.violation.get_or_insert(what);
    }
}
