//! The driver stands in for the shell. It holds each command until a test has it answered.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::world;
use crate::{
    domain::{
        advice::{Advice, Wording},
        fixture::{Scene, now, volume_id},
        inventory::Coverage,
        judge::Reason,
        model::{Cause, Fault, HOUR, Instant, Kind, Time, VolumeId},
        plan::{Fact, Memory, Next, Subject},
        work::Outcome,
    },
    engine::{
        observe::{Confirmation, Listing, Poll, Request, Scope},
        pace::Capacity,
        ports::{KubeEvent, StepOutcome, Update},
        sweep::{choice::Chooser, dispatch::REPLAN_DELAY, *},
    },
};

pub const MILLISECOND: Duration = Duration::from_millis(1);

pub struct Driver {
    pub sweep: Sweep,
    /// What reads show.
    pub world: Scene,
    pub now: Time,
    pub writes: Capacity,
    /// The reads and jobs that await an answer.
    pub listing: Option<(Time, BTreeSet<VolumeId>)>,
    pub poll: Option<(Time, Coverage, Vec<VolumeId>)>,
    pub request: Option<Request>,
    pub jobs: Vec<Job>,
    /// The other commands so far.
    pub cancelled: Vec<JobId>,
    pub watches: Vec<Kind>,
    pub posts: Vec<KubeEvent>,
    pub updates: Vec<Update<'static>>,
}

struct Verbatim;

impl Wording for Verbatim {
    fn command(&self, advice: &Advice) -> String {
        format!("{advice:?}")
    }

    fn way_out(&self, _: Reason) -> Option<&'static str> {
        None
    }
}

pub fn outage() -> Fault {
    Fault::new(Cause::Unavailable, "timed out")
}

pub fn denied() -> Fault {
    Fault::new(Cause::Denied, "not allowed")
}

pub fn volume(number: u32) -> Subject {
    Subject::Volume(volume_id(number))
}

pub fn ids(numbers: impl IntoIterator<Item = u32>) -> BTreeSet<VolumeId> {
    numbers.into_iter().map(volume_id).collect()
}

pub fn purpose(job: &Job) -> &Purpose {
    match &job.work {
        Work::Destructive(_, warrant) => &warrant.purpose,
        Work::Bookkeeping(_, warrant) => &warrant.purpose,
        Work::Protective(_, warrant) => &warrant.purpose,
    }
}

#[track_caller]
pub fn assert_jittered(delay: Duration, seconds: f64) {
    assert!((0.75..=1.25).contains(&(delay.as_secs_f64() / seconds)), "{delay:?} is not about {seconds} s");
}

impl Driver {
    /// A service before its first term.
    pub fn new(world: Scene, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings {
            mode: Mode::Service,
            policy: world.policy.clone(),
            region: world.inventory.account.region.clone(),
            dry_run: false,
            wording: Arc::new(Verbatim),
            small_cluster: SMALL_CLUSTER,
        };
        adjust(&mut settings);
        let sweep = Sweep::new(settings, 1, CarriedOver::default());
        let now = Time { instant: Instant(HOUR), wall: now() };
        let writes = Capacity { per_second: 2.0, saved: 5, ..Capacity::default() };
        Self {
            sweep,
            world,
            now,
            writes,
            listing: None,
            poll: None,
            request: None,
            jobs: Vec::new(),
            cancelled: Vec::new(),
            watches: Vec::new(),
            posts: Vec::new(),
            updates: Vec::new(),
        }
    }

    /// A sweep that has taken in its first listing.
    pub fn listed(world: Scene, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut driver = Self::new(world, adjust);
        driver.begin_term();
        driver.list();
        driver
    }

    pub fn service(world: Scene) -> Self {
        Self::listed(world, |_| {})
    }

    pub fn once(world: Scene) -> Self {
        Self::listed(world, |settings| settings.mode = Mode::Once)
    }

    pub fn begin_term(&mut self) {
        self.listing = None;
        self.poll = None;
        self.request = None;
        self.sweep.begin_term();
        self.send(Event::Timer);
    }

    pub fn send(&mut self, event: Event) {
        let state = self.world.inventory.cluster.state.clone();
        for command in self.sweep.handle(event, Context { now: self.now, writes: self.writes.clone(), state }) {
            match command {
                Command::List { gone } => assert!(self.listing.replace((self.now, gone)).is_none(), "two listings"),
                Command::Watch(kind, version) => {
                    assert_eq!(version, world::version_of(kind));
                    self.watches.push(kind);
                }
                Command::Poll { needs, unlisted } => {
                    assert!(self.poll.replace((self.now, needs, unlisted)).is_none(), "two polls")
                }
                Command::Confirm(request) => assert!(self.request.replace(request).is_none(), "two confirmations"),
                Command::Start(job) => self.jobs.push(*job),
                Command::Cancel(job) => self.cancelled.push(job),
                Command::Post(event) => self.posts.push(event),
                Command::Notify(update) => self.updates.push(update),
                Command::Survey | Command::JournalRemoval(..) => {}
            }
        }
    }

    /// Moves the clock, and tells the sweep nothing.
    pub fn pass(&mut self, span: Duration) {
        self.now = Time { instant: self.now.instant + span, wall: self.now.wall + span };
    }

    /// Wakes the sweep whenever it asks, until `is_done` or for `most`. Returns the time that passed.
    fn run(&mut self, most: Duration, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now.instant;
        for _ in 0..100 {
            if is_done(self) {
                return self.now.instant - began;
            }
            let Some(wake) = self.sweep.wake_at().filter(|at| *at <= began + most && self.sweep.end().is_none()) else {
                self.pass(began + most - self.now.instant);
                return most;
            };
            self.pass(wake - self.now.instant);
            self.send(Event::Timer);
        }
        panic!("it does not sleep");
    }

    pub fn wait(&mut self, span: Duration) {
        self.run(span, |_| false);
    }

    /// Waits for the planner to look at what has changed.
    pub fn replan(&mut self) {
        self.wait(REPLAN_DELAY);
    }

    #[track_caller]
    pub fn until_poll(&mut self) -> Duration {
        let waited = self.run(HOUR, |driver| driver.poll.is_some());
        assert!(self.poll.is_some(), "no round begins");
        waited
    }

    #[track_caller]
    pub fn until_listing(&mut self) -> Duration {
        let waited = self.run(HOUR, |driver| driver.listing.is_some());
        assert!(self.listing.is_some(), "no listing begins");
        waited
    }

    #[track_caller]
    pub fn read_listing(&mut self) -> Box<Listing> {
        self.until_listing();
        let (began, gone) = self.listing.take().unwrap();
        world::list(&self.world, began, &gone).into()
    }

    #[track_caller]
    pub fn list(&mut self) {
        let listing = self.read_listing();
        self.send(Event::Listed(listing));
    }

    #[track_caller]
    pub fn read_poll(&mut self) -> Box<Poll> {
        self.until_poll();
        let (opened, needs, unlisted) = self.poll.take().unwrap();
        world::poll(&self.world, opened, needs, unlisted).into()
    }

    #[track_caller]
    pub fn answer_poll(&mut self) {
        let poll = self.read_poll();
        self.send(Event::Polled(Ok(poll)));
    }

    #[track_caller]
    pub fn fail_poll(&mut self, fault: Fault) {
        self.read_poll();
        self.send(Event::Polled(Err(fault)));
    }

    #[track_caller]
    pub fn read_confirmation(&mut self) -> Confirmation {
        world::confirm(&self.world, self.request.take().expect("nothing is to be confirmed"))
    }

    #[track_caller]
    pub fn confirm(&mut self) {
        let confirmation = self.read_confirmation();
        self.send(Event::Confirmed(Ok(confirmation)));
    }

    /// The next round, with a confirmation that takes this long.
    #[track_caller]
    pub fn slow_round(&mut self, span: Duration) {
        self.answer_poll();
        self.pass(span);
        self.confirm();
    }

    #[track_caller]
    pub fn round(&mut self) {
        self.slow_round(Duration::ZERO);
    }

    /// Changes the world, and has the watches deliver that.
    pub fn change(&mut self, edit: impl FnOnce(&mut Scene)) {
        let before = self.world.clone();
        edit(&mut self.world);
        world::changes(&before, &self.world).into_iter().for_each(|change| self.send(Event::Changed(change)));
    }

    /// Ends the oldest job with its writes made.
    #[track_caller]
    pub fn succeed(&mut self, step: &str) {
        assert_eq!(self.steps().first(), Some(&step));
        let result = world::carry_out(&mut self.world, self.jobs.remove(0), self.now.wall);
        self.send(Event::StepEnded(result.into()));
    }

    /// Ends the oldest job with nothing written.
    #[track_caller]
    pub fn end_job(&mut self, result: Result<(), Halt>) {
        self.end_job_with(None, result);
    }

    #[track_caller]
    pub fn end_job_with(&mut self, fact: Option<Fact>, result: Result<(), Halt>) {
        let Job { id, target, .. } = self.jobs.remove(0);
        let facts = Vec::from_iter(fact.map(|fact| (fact, self.now.wall)));
        self.send(Event::StepEnded(StepResult { id, target, facts, applied: Vec::new(), result }.into()));
    }

    #[track_caller]
    pub fn fail(&mut self, fault: Fault) {
        self.end_job(Err(Halt::Call(fault)));
    }

    /// The next round, and the step that it starts.
    #[track_caller]
    pub fn take(&mut self, step: &str) {
        self.round();
        self.succeed(step);
    }

    pub fn steps(&self) -> Vec<&'static str> {
        self.jobs.iter().map(|job| purpose(job).step).collect()
    }

    pub fn subjects(&self) -> Vec<Subject> {
        self.jobs.iter().map(|job| job.target.subject.clone()).collect()
    }

    pub fn polled(&self) -> BTreeSet<VolumeId> {
        self.poll.as_ref().expect("no poll is in flight").1.volumes.clone()
    }

    /// What the confirmation in flight reads of one kind.
    #[track_caller]
    pub fn scopes(&self, kind: Kind) -> Vec<Scope> {
        let objects = &self.request.as_ref().expect("nothing is to be confirmed").objects;
        objects.iter().filter(|(of, _)| *of == kind).map(|(_, scope)| scope.clone()).collect()
    }

    /// The limits that the sweep would put on new steps, as of the last event.
    pub fn chooser(&self) -> Chooser<'_> {
        self.sweep.term.rounds.chooser(&self.sweep.settings, &self.sweep.context)
    }

    pub fn next(&self, subject: &Subject) -> Option<Next> {
        self.sweep.term.agenda.get(subject)?.1.next.clone()
    }

    pub fn memory(&self, subject: &Subject) -> Option<&Memory> {
        self.sweep.term.tracker.memory(subject)
    }

    /// The fault that listeners were last told of, unless they were since told that it is over.
    pub fn fault(&self) -> Option<Fault> {
        self.updates
            .iter()
            .rev()
            .find_map(|it| if let Update::Fault(fault) = it { Some(fault.clone()) } else { None })?
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.updates.iter().filter_map(|it| if let Update::Finished(row) = it { row.outcome } else { None }).collect()
    }

    pub fn last_step(&self) -> Option<(&'static str, StepOutcome)> {
        let mut updates = self.updates.iter().rev();
        updates.find_map(|it| if let Update::Step { step, outcome } = it { Some((*step, *outcome)) } else { None })
    }

    pub fn count(&self, is_wanted: impl Fn(&Update) -> bool) -> usize {
        self.updates.iter().filter(|update| is_wanted(update)).count()
    }
}
