//! The state machine that the service, `--once`, the demo and the simulation all run. It takes
//! events and the time, and returns commands; [`Shell`](super::shell::Shell) carries them out.
//!
//! [`Sweep`] routes each event between these parts. Each part keeps its own state private.
//!
//! | Part | What it decides |
//! |---|---|
//! | [`Listings`] | When to list everything, and what to watch between listings |
//! | [`Rounds`] | When and what to read again before a step |
//! | [`Chooser`](choice::Chooser) | Which steps fit the write limit |
//! | [`Dispatcher`] | When to plan again, and which steps the evidence justifies |
//! | [`Results`] | What the end of a step means for its subject |
//! | [`Summarizer`] | What the final report says |
//!
//! The parts are lent the data that they work on: the [`Cache`] (what was read), the [`Agenda`] (what is to be done)
//! and the [`Tracker`] (what this process has done).

mod agenda;
mod cache;
mod choice;
mod dispatch;
mod interface;
mod job;
mod listings;
mod outage;
mod results;
mod rounds;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;

use std::{collections::BTreeSet, rc::Rc, time::Duration};

pub use interface::*;
pub use job::*;
pub use outage::Channel;

use self::{
    agenda::Agenda,
    cache::Cache,
    dispatch::{Dispatcher, Extent, Pass, Read},
    listings::Listings,
    outage::Outage,
    results::{EndedStep, JobEnd, Results},
    rounds::{RoundAfterPoll, Rounds},
    summary::Summarizer,
    tracker::Tracker,
};
use super::{
    observe::{Confirmation, Poll, Unread},
    ports::{Change, Listener, Update},
};
use crate::domain::{
    inventory::{Advisory, WriteEvidence},
    judge::Judge,
    model::{Fault, Instant, Kind, MINUTE, Object, Timestamp, VolumeId},
    policy::{Policy, Protection},
    summary::Summary,
};

/// How long `--once` waits for an outage to end, if it has already had a complete listing.
pub const PATIENCE: Duration = MINUTE.saturating_mul(10);
/// A leader that cannot observe for this long gives up the Lease, because a standby may be able to observe.
pub const STEP_DOWN_AFTER: Duration = MINUTE.saturating_mul(2);
/// Up to this many PVs fit one page. To list one page costs no more than to prove that a watch is current.
pub const SMALL_CLUSTER: usize = 500;

pub struct Sweep {
    settings: Settings,
    rng: fastrand::Rng,
    context: Context,
    /// The commands that the current event has led to so far.
    commands: Vec<Command>,
    outage: Outage,
    summarizer: Summarizer,
    /// Whether a complete listing has arrived, in a run that may write.
    is_under_way: bool,
    term: Term,
}

/// The state that belongs to one term of the Lease. The next term gets only what is in [`CarriedOver`].
struct Term {
    is_running: bool,
    /// Whether there was work in progress after the previous event.
    was_active: bool,
    cache: Cache,
    agenda: Agenda,
    tracker: Tracker,
    listings: Listings,
    rounds: Rounds,
    dispatcher: Dispatcher,
}

/// The knowledge that passes from one term to the next. It stays true even if another janitor has led in between, or
/// the configuration has changed.
#[derive(Default)]
pub struct CarriedOver {
    tracker: Tracker,
    retained: BTreeSet<VolumeId>,
}

impl Term {
    /// A term that is not running yet.
    fn new(region: &str, carried_over: CarriedOver) -> Self {
        Self {
            is_running: false,
            was_active: false,
            cache: Cache::unread(region, carried_over.retained),
            agenda: Agenda::default(),
            tracker: carried_over.tracker,
            listings: Listings::default(),
            rounds: Rounds::default(),
            dispatcher: Dispatcher::default(),
        }
    }
}

/// What the rest of the program calls.
impl Sweep {
    pub fn new(settings: Settings, seed: u64, carried_over: CarriedOver) -> Self {
        Self {
            term: Term::new(&settings.region, carried_over),
            settings,
            rng: fastrand::Rng::with_seed(seed),
            context: Context::default(),
            commands: Vec::new(),
            outage: Outage::default(),
            summarizer: Summarizer::default(),
            is_under_way: false,
        }
    }

    pub fn begin_term(&mut self) {
        self.reset_term();
        self.term.is_running = true;
        if self.is_service() {
            // Otherwise the outage that ended the last term would end this term before its first round.
            self.outage = Outage::default();
        }
    }

    /// Drops the current term, and returns what the next term may keep of it.
    pub fn take_carried_over(&mut self) -> CarriedOver {
        let term = std::mem::replace(&mut self.term, Term::new(&self.settings.region, CarriedOver::default()));
        CarriedOver { tracker: term.tracker.for_next_term(), retained: term.cache.inventory.cluster.retained }
    }

    pub fn handle(&mut self, event: Event, context: Context) -> Vec<Command> {
        self.context = context;
        self.term.cache.take_in_state(&self.context.state);
        match event {
            Event::Timer => {}
            Event::Listed(listing) => self.term.listings.receive(listing),
            Event::Polled(poll) => self.route_poll(poll),
            Event::Confirmed(confirmation) => self.route_confirmation(confirmation),
            Event::Changed(change) => self.route_change(change),
            Event::WatchExpired(kind) => self.term.listings.lose_watch(kind),
            Event::Checked(channel, fault) => self.note_faults(channel, fault),
            Event::StepEnded(result) => self.route_result(*result),
            Event::Stop => {
                self.term.is_running = false;
                self.term.rounds = Rounds::default();
            }
            Event::StandBy => {
                self.reset_term();
                self.outage = Outage::default();
                self.notify(Update::Fault(None));
            }
        }
        // A listing waits for the round in flight, because it would overwrite the newer reads of that round.
        if !self.term.rounds.is_in_flight() {
            self.route_listing();
        }
        self.replan_if_due();
        if self.term.is_running && self.end().is_none() {
            let Term { listings, cache, tracker, .. } = &mut self.term;
            self.commands.extend(listings.begin_if_due(cache, tracker, self.context.now.instant));
            self.advance_round();
        }
        let is_active = self.is_active();
        if self.term.was_active && !is_active {
            self.notify(Update::Idle);
        }
        self.term.was_active = is_active;
        std::mem::take(&mut self.commands)
    }

    /// When the sweep next needs an [`Event::Timer`].
    pub fn wake_at(&self) -> Option<Instant> {
        [self.replan_due(), self.term.listings.due(), self.round_due()].into_iter().flatten().min()
    }

    /// Why the term should end now, if it should. The service's term ends here only if it cannot observe, or cannot
    /// write the journal. A single run also ends when it has no work left.
    pub fn end(&self) -> Option<End> {
        let outage = &self.outage;
        let listings = &self.term.listings;
        let is_reading = listings.is_in_flight() || self.term.rounds.is_in_flight();
        if self.is_service() {
            // A leader steps down after a long outage. If the fault is a refusal, which will not pass by itself, it
            // waits until a read is due anyway: the next term begins with a listing, which would be an early retry.
            let is_read_due = [listings.due(), self.round_due()].into_iter().flatten().any(|due| due <= self.now());
            let must_step_down = !self.settings.dry_run
                && listings.has_listed()
                && outage.lasted(self.now()) > STEP_DOWN_AFTER
                && (outage.will_pass() || is_read_due);
            if must_step_down || outage.has(Channel::Journal) { Some(End::Blind) } else { None }
        } else if is_reading || !listings.has_listed() || self.may_wait_out() {
            None
        } else if outage.will_pass() || outage.has(Channel::Round) {
            Some(End::Blind)
        } else if self.is_active() {
            None
        } else {
            Some(End::Finished)
        }
    }

    /// Whether `--once` is in an outage, and should keep waiting for it to end.
    pub fn may_wait_out(&self) -> bool {
        self.is_under_way && self.outage.will_pass() && self.outage.lasted(self.now()) < PATIENCE
    }

    /// How long to wait before a failed read is tried again.
    pub fn retry_delay(&mut self) -> Duration {
        self.outage.retry_delay(self.now(), self.settings.interval(), &mut self.rng)
    }

    /// Whether any listing has been taken in, in this term or an earlier one.
    pub fn has_listed(&self) -> bool {
        self.summarizer.has_listed()
    }

    /// When the last listing that was taken in began.
    pub fn listed_at(&self) -> Timestamp {
        self.term.cache.inventory.listed_at
    }

    pub fn policy(&self) -> &Policy {
        &self.settings.policy
    }

    pub fn is_service(&self) -> bool {
        self.settings.is_service()
    }

    /// A judge over everything that has been read so far.
    pub fn judge(&self, now: Timestamp) -> Judge<'_> {
        self.term.cache.judge(&self.settings.policy, now)
    }

    /// Stores prices and dates of last use. They change no step, so nothing is planned again.
    pub fn set_advisory(&mut self, advisory: Rc<Advisory>) {
        self.term.cache.inventory.advisory = advisory;
    }

    /// Stores what CloudWatch says about writes. A dry run needs this, because it has no round that asks.
    pub fn note_writes(&mut self, writes: WriteEvidence) {
        self.term.cache.inventory.account.writes.take_in(writes);
    }

    /// Shows the listener every volume that is not simply healthy, if everything could be read.
    pub fn survey(&self, now: Timestamp, listener: &dyn Listener) {
        #[cfg(test)]
        listener.notify(&Update::Sizes(tests::sizes(self)));
        if listener.is_listening() && self.term.cache.inventory.is_complete() {
            summary::survey(&self.judge(now), &self.term.agenda, &self.term.tracker, listener);
        }
    }

    pub fn into_summary(self, at: Timestamp) -> Summary {
        let faults = self.outage.faults().cloned().collect();
        self.summarizer.into_summary(self.settings, self.term.cache, &self.term.tracker, faults, at)
    }
}

/// The routes between the parts.
impl Sweep {
    /// Passes a change from a watch to the reads in flight, which may not show it, and then to the cache.
    fn route_change(&mut self, change: Change) {
        let protection = self.protection();
        let Term { listings, rounds, tracker, cache, .. } = &mut self.term;
        let Some(object) = change.object() else { return };
        listings.note_change(object, &change);
        rounds.note_change(object, &change);
        if let Object::Pv(pv) = object {
            tracker.note_pv_change(pv, &protection);
        }
        if let Object::Pod(pod) = object {
            cache.inventory.cluster.note_use_by(pod, self.context.now.wall);
        }
        cache.apply(change, &protection);
    }

    /// Takes in the listing that has arrived, if there is one.
    fn route_listing(&mut self) {
        let Term { listings, rounds, cache, is_running, .. } = &mut self.term;
        let Some(listed) = listings.take_in(cache, &self.settings, &self.context.state, *is_running) else { return };
        let began = listed.began;
        rounds.trust_watch();
        self.commands.extend(listed.watches);
        self.summarizer.note_listing(listed.harmless_snapshot_denial);
        self.is_under_way |= listed.is_complete && !self.settings.dry_run;

        self.outage.set(Channel::Snapshots, Vec::from_iter(listed.snapshot_refusal), began.instant);
        self.note_faults(Channel::Listing, listed.faults);
        let now = self.now();
        self.term.listings.schedule_next(listed.is_complete, &self.outage, &self.settings, now, &mut self.rng);
        if listed.is_complete {
            self.notify(Update::Observed);
        }
        if self.term.is_running {
            // A fault of the Lease is cleared here, and not when the Lease is taken. Otherwise an outage that goes on
            // would seem to start again.
            self.note_faults(Channel::Lease, None);
            self.term.cache.changes.everything = true;
            self.replan(Some(&Read { opened: began.instant, began, extent: Extent::Listing }));
        }
    }

    /// Begins a round if one is due, or lets the round in flight go on after its probe.
    fn advance_round(&mut self) {
        let now = self.now();
        if self.term.rounds.is_in_flight() {
            self.commands.extend(self.term.rounds.confirm_after_probe(&mut self.term.cache, &self.settings, now));
        } else if self.round_due().is_some_and(|due| due <= now) {
            self.replan(None);
            let Term { rounds, agenda, tracker, .. } = &mut self.term;
            self.commands.extend(rounds.begin(agenda, tracker, &self.settings, &self.context));
        }
    }

    /// Takes in the first half of a round. If that shows something to do, a probe or a confirmation follows.
    fn route_poll(&mut self, poll: Result<Box<Poll>, Fault>) {
        let poll = match poll {
            Ok(poll) => poll,
            Err(fault) => return self.end_round(Some(fault)),
        };
        let Term { listings, cache, agenda, tracker, .. } = &mut self.term;
        let polled = RoundAfterPoll::take_in(*poll, cache, agenda, tracker);
        listings.note_newer_read(polled.asked_about().clone());
        self.route_failed_reads(polled.unread());
        self.replan(Some(&polled.read()));

        let now = self.now();
        let Term { listings, rounds, cache, agenda, tracker, .. } = &mut self.term;
        let chooser = rounds.chooser(&self.settings, &self.context);
        let Some(plan) = polled.plan_confirmation(agenda, tracker, &chooser, now) else {
            return self.end_round(None);
        };
        let are_pvs_watched = listings.is_watched(Kind::PersistentVolume);
        let command = match rounds.pv_to_probe(are_pvs_watched, cache, agenda, tracker, &self.settings) {
            Some(pv) => rounds.probe(plan, pv, tracker.new_job_id(), now, &mut self.rng),
            None => rounds.confirm_by_listing(plan, cache, &self.settings),
        };
        self.commands.push(command);
    }

    /// Takes in the second half of a round, and starts the steps that it justifies.
    fn route_confirmation(&mut self, confirmation: Result<Confirmation, Fault>) {
        let Some(confirming) = self.term.rounds.take_confirming() else { return };
        let confirmation = match confirmation {
            Ok(confirmation) => confirmation,
            Err(fault) => return self.end_round(Some(fault)),
        };
        let protection = self.protection();
        let confirmed = confirming.take_in(confirmation, &mut self.term.cache, &protection);
        self.route_failed_reads(&confirmed.unread);
        self.replan(Some(&confirmed.read));

        // The changes that watches delivered meanwhile are applied only after the plan, because a watch may lag behind
        // the read and must not weaken it. If a watch is ahead, the next plan cancels the step before it has begun.
        for change in confirmed.backlog.into_values() {
            self.term.cache.apply(change, &protection);
        }
        let now = self.now();
        if let Some(slow_namespaces) = self.term.rounds.adapt_to_speed(confirmed.timing, &self.term.agenda, now) {
            self.route_failed_reads(&slow_namespaces);
        }
        self.replan(None);
        self.end_round(self.term.rounds.slowness_fault());
    }

    fn end_round(&mut self, fault: Option<Fault>) {
        let now = self.now();
        let has_failed = fault.is_some();
        self.note_faults(Channel::Round, fault);
        if has_failed {
            let retry_at = now + self.retry_delay();
            self.term.rounds.fail(retry_at);
        } else {
            self.term.rounds.succeed(now);
            self.notify(Update::Observed);
        }
    }

    fn route_result(&mut self, result: StepResult) {
        let Term { tracker, cache, .. } = &mut self.term;
        match Results::new(&self.settings, self.context.now, tracker, cache).finish_job(result) {
            JobEnd::Steps { steps, written_in_ec2 } => {
                if let Some(written) = written_in_ec2 {
                    self.term.listings.note_newer_read(*written);
                }
                for ended in &steps {
                    self.route_ended_step(ended);
                }
            }
            JobEnd::FailedProbe { id, cause } => {
                let Term { rounds, cache, .. } = &mut self.term;
                self.commands.extend(rounds.take_in_failed_probe(id, cause, cache, &self.settings));
            }
            JobEnd::WrittenProbe => {}
        }
    }

    /// A part of a read that failed counts as a failed call for each subject that needed that part.
    fn route_failed_reads(&mut self, unread: &Unread) {
        for ended in EndedStep::blocked_by(unread, &self.term.agenda, &self.term.tracker) {
            self.route_ended_step(&ended);
        }
    }

    fn route_ended_step(&mut self, ended: &EndedStep) {
        if self.is_service()
            && let Some(fault) = ended.journal_fault()
        {
            self.note_faults(Channel::Journal, Some(fault.clone()));
        }
        let Term { tracker, cache, .. } = &mut self.term;
        let mut results = Results::new(&self.settings, self.context.now, tracker, cache);
        let (ending, commands) = results.conclude(ended, self.outage.will_pass(), &mut self.rng);
        self.commands.extend(commands);
        self.summarizer.note_ending(ended, &ending, &self.settings);
    }

    fn replan_if_due(&mut self) {
        let now = self.now();
        if !self.term.cache.changes.is_empty() && self.term.listings.has_listed() {
            self.term.dispatcher.replan_soon(now);
        }
        let is_due = self.replan_due().is_some_and(|due| due <= now);
        // No timer comes after the term has stopped, so the results of its last steps are looked at without delay.
        let cannot_wait = !self.term.is_running && self.term.dispatcher.is_replan_pending() && !self.settings.dry_run;
        if is_due || cannot_wait {
            self.replan(None);
        }
    }

    /// Has the dispatcher plan again. `read` is the read that was just taken in, if there is one.
    fn replan(&mut self, read: Option<&Read>) {
        let Term { dispatcher, rounds, cache, agenda, tracker, is_running, .. } = &mut self.term;
        let chooser = rounds.chooser(&self.settings, &self.context);
        let pass = Pass::new(&self.settings, self.context.now, read, chooser, *is_running);
        self.commands.extend(dispatcher.replan(&pass, cache, agenda, tracker));
        // If nothing needs a round any more, no round will come to clear the fault of the last one.
        if !agenda.needs_read_at(self.context.now.wall) && self.outage.has(Channel::Round) {
            self.note_faults(Channel::Round, None);
        }
    }

    /// Records how one kind of read went, and tells the log and the listeners.
    fn note_faults(&mut self, channel: Channel, faults: impl IntoIterator<Item = Fault>) {
        let before = self.outage.first().cloned();
        self.outage.set(channel, faults.into_iter().collect(), self.now());
        let first = self.outage.first().cloned();
        // A fault that ends `--once` is not logged here, because the final report shows it.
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

    fn notify(&mut self, update: Update<'static>) {
        self.commands.push(Command::Notify(update));
    }

    fn reset_term(&mut self) {
        let carried_over = self.take_carried_over();
        self.term = Term::new(&self.settings.region, carried_over);
    }

    /// Whether work is in progress, or is about to be.
    fn is_active(&self) -> bool {
        let Term { agenda, tracker, dispatcher, was_active, .. } = &self.term;
        // The result of a step may lead to another step, which only the next plan will show.
        let step_may_follow = dispatcher.is_replan_pending() && (*was_active || !self.is_service());
        tracker.has_jobs() || agenda.has_work() || agenda.has_brief_waits() || step_may_follow
    }

    fn replan_due(&self) -> Option<Instant> {
        self.term.dispatcher.due(&self.term.agenda, self.context.now, self.settings.interval())
    }

    fn round_due(&self) -> Option<Instant> {
        self.term.rounds.due(&self.term.agenda, &self.settings, &self.context)
    }

    fn now(&self) -> Instant {
        self.context.now.instant
    }

    fn protection(&self) -> Protection {
        self.term.cache.inventory.protection(&self.settings.policy)
    }
}
