//! The state machine that the service, `--once`, the demo and the simulation all run. It takes
//! events and the time, and returns commands; [`Shell`](super::shell::Shell) carries them out.

mod agenda;
mod cache;
mod dispatch;
mod job;
mod listings;
mod outage;
mod results;
mod rounds;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;

use std::{collections::BTreeSet, rc::Rc, sync::Arc, time::Duration};

pub use job::*;
pub use outage::Channel;

use self::{agenda::Agenda, cache::Cache, listings::Listings, outage::Outage, rounds::Rounds, tracker::Tracker};
use super::{
    observe::{Confirmation, Listing, Poll, Request},
    pace::{Capacity, delay},
    ports::{Change, KubeEvent, Update},
};
use crate::domain::{
    advice::Wording,
    inventory::Coverage,
    model::{Fault, Instant, Kind, MINUTE, Moment, Time, Timestamp, VolumeId},
    policy::{Policy, Protection},
    stored::state::State,
    summary::Tally,
};

/// How long `--once`, once under way, waits out an outage.
pub const PATIENCE: Duration = MINUTE.saturating_mul(10);
/// How long a leader that cannot observe keeps the Lease from a standby that perhaps can.
pub const STEP_DOWN_AFTER: Duration = MINUTE.saturating_mul(2);
/// Up to this many PVs fit one page, which costs no more than proving a watch current.
pub const SMALL_CLUSTER: usize = 500;
/// Changes come in bursts, and one pass of the planner serves a burst.
const REPLAN_DELAY: Duration = Duration::from_millis(100);

pub enum Event {
    /// Only time has passed.
    Timer,
    Listed(Box<Listing>),
    Polled(Result<Box<Poll>, Fault>),
    Confirmed(Result<Confirmation, Fault>),
    Changed(Change),
    WatchExpired(Kind),
    /// How a look at the Lease, the shared state or the journal went.
    Checked(Channel, Option<Fault>),
    StepEnded(Box<StepResult>),
    /// Nothing more is to start in this term.
    Stop,
    /// Another janitor leads, so what this one could not read no longer matters.
    StandBy,
}

pub enum Command {
    /// The volumes in `gone` need no second lookup.
    List {
        gone: BTreeSet<VolumeId>,
    },
    /// From this version, in place of any earlier watch of the kind.
    Watch(Kind, String),
    Poll {
        needs: Coverage,
        unlisted: Vec<VolumeId>,
    },
    Confirm(Request),
    Start(Box<Job>),
    Cancel(JobId),
    Post(KubeEvent),
    /// Somebody else has deleted a volume that the janitor had begun on. With the evidence for the journal.
    JournalRemoval(VolumeId, serde_json::Value),
    Notify(Update<'static>),
    /// [`Sweep::survey`] has something new to show.
    Survey,
}

/// How things stand when an event arrives.
#[derive(Clone, Default)]
pub struct Context {
    pub now: Time,
    pub writes: Capacity,
    pub state: Rc<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Once,
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// `--once` has done all that it can.
    Finished,
    /// The term was cancelled.
    Stopped,
    /// It has been unable to observe for too long.
    Blind,
}

/// What holds for a whole run.
pub struct Settings {
    pub mode: Mode,
    pub policy: Policy,
    pub region: String,
    pub dry_run: bool,
    pub wording: Arc<dyn Wording>,
    /// As a rule, [`SMALL_CLUSTER`].
    pub small_cluster: usize,
}

pub struct Sweep {
    settings: Settings,
    dice: fastrand::Rng,
    context: Context,
    commands: Vec<Command>,
    outage: Outage,
    tally: Tally,
    /// Whether any listing has arrived, and whether a complete one has.
    has_listed: bool,
    is_under_way: bool,
    term: Term,
}

/// What belongs to one term of the Lease. The next starts from its [`CarriedOver`] alone.
struct Term {
    is_running: bool,
    cache: Cache,
    agenda: Agenda,
    tracker: Tracker,
    listings: Listings,
    rounds: Rounds,
    replan_at: Option<Instant>,
    was_active: bool,
}

/// What stays true whoever has led in between, and whatever the configuration has become.
#[derive(Default)]
pub struct CarriedOver {
    tracker: Tracker,
    retained: BTreeSet<VolumeId>,
}

impl Term {
    fn new(region: &str, carried_over: CarriedOver, is_running: bool) -> Self {
        let (agenda, listings, rounds, replan_at, was_active) = Default::default();
        let (cache, tracker) = (Cache::unread(region, carried_over.retained), carried_over.tracker);
        Self { is_running, cache, agenda, tracker, listings, rounds, replan_at, was_active }
    }
}

impl Sweep {
    pub fn new(settings: Settings, seed: u64, carried_over: CarriedOver) -> Self {
        let (term, dice) = (Term::new(&settings.region, carried_over, false), fastrand::Rng::with_seed(seed));
        let (context, commands, outage, tally, has_listed, is_under_way) = Default::default();
        Self { settings, dice, context, commands, outage, tally, has_listed, is_under_way, term }
    }

    pub fn begin_term(&mut self) {
        let carried_over = self.take_carried_over();
        self.term = Term::new(&self.settings.region, carried_over, true);
        if self.is_service() {
            // Or the outage that ended the last term would end this one before its first round.
            self.outage = Outage::default();
        }
    }

    /// Drops the term.
    pub fn take_carried_over(&mut self) -> CarriedOver {
        let term = std::mem::replace(&mut self.term, Term::new(&self.settings.region, CarriedOver::default(), false));
        CarriedOver { tracker: term.tracker.lasting(), retained: term.cache.inventory.cluster.retained }
    }

    pub fn handle(&mut self, event: Event, context: Context) -> Vec<Command> {
        self.context = context;
        self.term.cache.take_in_state(&self.context.state);
        match event {
            Event::Timer => {}
            Event::Listed(listing) => self.term.listings.arrived = Some(listing),
            Event::Polled(poll) => self.take_in_poll(poll),
            Event::Confirmed(confirmation) => self.take_in_confirmation(confirmation),
            Event::Changed(change) => self.take_in_change(change),
            Event::WatchExpired(kind) => self.term.listings.lose_watch(kind),
            Event::Checked(channel, fault) => self.note_faults(channel, fault),
            Event::StepEnded(result) => self.take_in_result(*result),
            Event::Stop => (self.term.is_running, self.term.rounds) = (false, Rounds::default()),
            Event::StandBy => {
                let carried_over = self.take_carried_over();
                (self.term, self.outage) = (Term::new(&self.settings.region, carried_over, false), Outage::default());
                self.notify(Update::Fault(None));
            }
        }
        self.take_in_listing();
        let now = self.now();
        if !self.term.cache.changes.is_empty() && self.term.listings.has_listed() {
            self.term.replan_at.get_or_insert(now + REPLAN_DELAY);
        }
        let is_due = self.replan_due().is_some_and(|due| due <= now);
        if is_due || (!self.term.is_running && self.term.replan_at.is_some() && !self.settings.dry_run) {
            self.replan(None);
        }
        if self.term.is_running && self.end().is_none() {
            self.list_if_due();
            self.advance_round();
        }
        let is_active = self.is_active();
        if std::mem::replace(&mut self.term.was_active, is_active) && !is_active {
            self.notify(Update::Idle);
        }
        std::mem::take(&mut self.commands)
    }

    /// When it next needs an [`Event::Timer`].
    pub fn wake_at(&self) -> Option<Instant> {
        [self.replan_due(), self.term.listings.due(), self.round_due()].into_iter().flatten().min()
    }

    /// Why the term should end now, if it should.
    pub fn end(&self) -> Option<End> {
        let (outage, listings) = (&self.outage, &self.term.listings);
        let is_reading = listings.is_in_flight() || self.term.rounds.is_in_flight();
        if self.is_service() {
            // A new term begins with a listing, so after a refusal it ends only when a read is due.
            let is_read_due = [listings.due(), self.round_due()].into_iter().flatten().any(|due| due <= self.now());
            let is_blind = !self.settings.dry_run
                && listings.has_listed()
                && outage.lasted(self.now()) > STEP_DOWN_AFTER
                && (outage.will_pass() || is_read_due);
            (is_blind || outage.has(Channel::Journal)).then_some(End::Blind)
        } else if is_reading || !listings.has_listed() || self.may_wait_out() {
            None
        } else if outage.will_pass() || outage.has(Channel::Round) {
            Some(End::Blind)
        } else {
            (!self.is_active()).then_some(End::Finished)
        }
    }

    /// Whether `--once` is in an outage that it should sit through.
    pub fn may_wait_out(&self) -> bool {
        self.is_under_way && self.outage.will_pass() && self.outage.lasted(self.now()) < PATIENCE
    }

    /// How long to leave a failing read alone. Short in an outage, so that recovery is prompt.
    pub fn retry_delay(&mut self) -> Duration {
        let soon = delay::after(self.outage.failures.min(4), &mut self.dice);
        let later = (self.outage.lasted(self.now()) / 2).min(self.interval());
        if self.outage.will_pass() { soon } else { soon.max(later) }
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// When the last listing that was taken in began.
    pub fn listed_at(&self) -> Timestamp {
        self.term.cache.inventory.listed_at
    }

    pub fn policy(&self) -> &Policy {
        &self.settings.policy
    }

    pub fn is_service(&self) -> bool {
        self.settings.mode == Mode::Service
    }

    fn now(&self) -> Instant {
        self.context.now.instant
    }

    fn interval(&self) -> Duration {
        self.settings.policy.config.interval.0
    }

    fn protection(&self) -> Protection {
        self.term.cache.inventory.protection(&self.settings.policy)
    }

    fn is_active(&self) -> bool {
        let Term { agenda, tracker, replan_at, was_active, .. } = &self.term;
        // The result of a step may lead to another, which only the next pass will show.
        let may_follow = replan_at.is_some() && (*was_active || !self.is_service());
        tracker.has_jobs() || agenda.wants_read || agenda.has_brief_waits || may_follow
    }

    fn replan_due(&self) -> Option<Instant> {
        let wait_ends =
            self.term.agenda.next_due.map(|due| self.now() + due.after(self.context.now.wall).min(self.interval()));
        self.term.replan_at.into_iter().chain(wait_ends).min()
    }

    fn notify(&mut self, update: Update<'static>) {
        self.commands.push(Command::Notify(update));
    }

    /// Records how one kind of read went.
    fn note_faults(&mut self, channel: Channel, faults: impl IntoIterator<Item = Fault>) {
        let before = self.outage.first().cloned();
        self.outage.set(channel, faults.into_iter().collect(), self.now());
        let first = self.outage.first().cloned();
        // What ends `--once` is said once, at its end.
        match &first {
            Some(why) if before != first && (self.is_service() || self.may_wait_out()) => {
                let what = if channel == Channel::Journal { "work" } else { "observe" };
                tracing::warn!("cannot {what}, and will try again: {why}");
            }
            None if before.is_some() => tracing::info!("observing again"),
            _ => {}
        }
        if first.is_some() || self.term.listings.has_listed() {
            self.notify(Update::Fault(first));
        }
    }
}
