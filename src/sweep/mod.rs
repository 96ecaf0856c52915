//! The loop that the service, `--once`, the demo and the simulation all run. It reads, has the
//! planner say what comes next, starts those steps, and admits new orphans while they fly.

mod cache;
mod dispatch;
mod flights;
mod reads;
mod summary;
mod survey;
mod trouble;

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use futures::{
    StreamExt,
    future::{LocalBoxFuture, OptionFuture},
    stream::{self, FuturesUnordered, LocalBoxStream},
};
#[cfg(test)]
pub use reads::EVIDENCE_LIFE;
use tokio_util::sync::CancellationToken;
pub use trouble::Channel;

use self::{flights::Flights, reads::Schedule, survey::Agenda, trouble::Trouble};
use crate::{
    clock::{Clock, Instant},
    execute::{Gate, Landing},
    inventory::Inventory,
    model::{MINUTE, Moment, Object, VolumeId},
    observe::{Observer, Signal},
    policy::Policy,
    ports::{Change, Fault},
    report::Tally,
    witness::{Sighting, Witness},
};

/// How long `--once`, once under way, waits out an outage.
pub const PATIENCE: Duration = MINUTE.saturating_mul(10);
/// How long a leader that cannot observe keeps the Lease from a standby that perhaps can.
pub const STEP_DOWN_AFTER: Duration = MINUTE.saturating_mul(2);
/// Changes come in bursts, and one survey serves a burst.
const SURVEY_GAP: Duration = Duration::from_millis(100);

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

pub struct Sweep {
    mode: Mode,
    policy: Policy,
    clock: Clock,
    observer: Observer,
    /// None in a dry run, which therefore cannot write.
    gate: Option<Rc<Gate>>,
    witness: Rc<dyn Witness>,
    term: CancellationToken,

    inventory: Inventory,
    flights: Flights,
    jobs: FuturesUnordered<LocalBoxFuture<'static, Vec<Landing>>>,
    tally: Tally,

    agenda: Agenda,
    in_hand: Vec<VolumeId>,
    schedule: Schedule,
    trouble: Trouble,
    /// Whether any listing has arrived, and whether a complete one has.
    has_listed: bool,
    is_under_way: bool,
    was_active: bool,
    /// In a row.
    incomplete_listings: u32,

    watches: LocalBoxStream<'static, Signal>,
    /// The changes that arrive while a confirmation is read, which would overwrite them.
    replay: Option<Vec<Change>>,
}

impl Sweep {
    pub fn new(
        mode: Mode,
        policy: Policy,
        observer: Observer,
        gate: Option<Rc<Gate>>,
        witness: Rc<dyn Witness>,
        retained: BTreeSet<VolumeId>,
    ) -> Self {
        let clock = observer.pacer.clock;
        Self {
            mode,
            policy,
            clock,
            inventory: Inventory { region: observer.readers.region.clone(), retained, ..Inventory::default() },
            observer,
            gate,
            witness,
            term: CancellationToken::new(),
            flights: Flights::default(),
            jobs: FuturesUnordered::new(),
            tally: Tally::default(),
            agenda: Agenda::default(),
            in_hand: Vec::new(),
            schedule: Schedule::new(clock.instant()),
            trouble: Trouble::default(),
            has_listed: false,
            is_under_way: false,
            was_active: false,
            incomplete_listings: 0,
            watches: stream::pending().boxed_local(),
            replay: None,
        }
    }

    /// Runs for one term of the Lease, and returns with no step in flight.
    pub async fn run(&mut self, term: &CancellationToken) -> End {
        self.term = term.child_token();
        self.flights.begin_term();
        if self.mode == Mode::Service {
            // Or the outage that ended the last term would end this one before its first round.
            self.trouble = Trouble::default();
        }
        (self.agenda, self.schedule) = (Agenda::default(), Schedule::new(self.clock.instant()));
        let end = self.tick_until_end().await;

        // Steps that still wait for a permit give up; a call that is on its way is seen through.
        self.term.cancel();
        (self.watches, self.replay) = (stream::pending().boxed_local(), None);
        while let Some(landings) = self.jobs.next().await {
            landings.into_iter().for_each(|landing| self.land(landing));
        }
        self.survey();
        self.witness.saw(Sighting::Idle);
        end
    }

    async fn tick_until_end(&mut self) -> End {
        let term = self.term.clone();
        let mut state_polls = match self.mode {
            Mode::Service => self.observer.poll_state(),
            Mode::Once => stream::pending().boxed_local(),
        };
        let mut reading = None;
        loop {
            self.witness.saw(Sighting::Pulse);
            if self.survey_due().is_some_and(|due| due <= self.clock.instant()) {
                self.survey();
            }
            if let Some(end) = self.end(reading.is_some()) {
                return end;
            }
            if reading.is_none() {
                reading = self.begin_read();
            }
            let next_read = reading.is_none().then(|| self.next_read_at());
            let wake = next_read.into_iter().chain(self.survey_due()).min();
            tokio::select! {
                biased;
                () = term.cancelled() => return End::Stopped,
                Some(landings) = self.jobs.next() => landings.into_iter().for_each(|landing| self.land(landing)),
                Some(read) = OptionFuture::from(reading.as_mut()) => reading = self.take_in(read),
                Some(()) = OptionFuture::from(wake.map(|at| self.clock.sleep_until(at))) => {}
                Some(signal) = state_polls.next() => self.notice(signal),
                Some(signal) = self.watches.next() => self.notice(signal),
            }
        }
    }

    fn end(&self, is_reading: bool) -> Option<End> {
        let blind_for = self.trouble.lasted(self.clock.instant());
        if self.mode == Mode::Service {
            // A new term begins with a listing, so after a refusal it ends only when one is due.
            let is_time = self.trouble.is_outage() || (!is_reading && self.next_read_at() <= self.clock.instant());
            let is_blind = self.gate.is_some() && self.schedule.has_listed() && blind_for > STEP_DOWN_AFTER && is_time;
            return (is_blind || self.trouble.has(Channel::Journal)).then_some(End::Blind);
        }
        if is_reading || !self.schedule.has_listed() || self.may_wait_out() {
            None
        } else if self.trouble.is_outage() || self.trouble.has(Channel::Round) {
            Some(End::Blind)
        } else {
            (!self.is_active() && self.schedule.survey_at.is_none()).then_some(End::Finished)
        }
    }

    fn is_active(&self) -> bool {
        !self.jobs.is_empty() || self.agenda.wants_read || self.agenda.has_retries
    }

    /// Whether `--once` is in an outage that it should sit through.
    pub fn may_wait_out(&self) -> bool {
        self.is_under_way && self.trouble.is_outage() && self.trouble.lasted(self.clock.instant()) < PATIENCE
    }

    fn survey_due(&self) -> Option<Instant> {
        let wait_ends = self
            .agenda
            .next_due
            .map(|due| self.clock.instant() + due.after(self.clock.now()).min(self.policy.config.interval.0));
        self.schedule.survey_at.into_iter().chain(wait_ends).min()
    }

    fn survey_soon(&mut self) {
        let gap = SURVEY_GAP.max(self.schedule.survey_took * 10);
        self.schedule.survey_at.get_or_insert(self.clock.instant() + gap);
    }

    fn notice(&mut self, signal: Signal) {
        match signal {
            Signal::Changed(change) => {
                if let Some(replay) = &mut self.replay {
                    replay.push(Change::clone(&change));
                }
                self.absorb(*change);
            }
            Signal::Gap => self.schedule.list_again_soon(),
            Signal::State(result) => {
                self.report_on(Channel::State, result.err());
                self.check_journal();
                let state = self.observer.shared.latest();
                self.witness.saw(Sighting::State(&state));
                if !Rc::ptr_eq(&state, &self.inventory.state) {
                    self.survey_soon();
                }
            }
        }
    }

    /// Returns whether the journal can be kept.
    pub fn check_journal(&mut self) -> bool {
        let fault = self.gate.as_ref().and_then(|gate| gate.check_journal().err());
        if fault.is_some() || self.trouble.has(Channel::Journal) {
            self.report_on(Channel::Journal, fault);
        }
        !self.trouble.has(Channel::Journal)
    }

    pub fn into_retained(self) -> BTreeSet<VolumeId> {
        self.inventory.retained
    }

    fn absorb(&mut self, change: Change) {
        if let Change::Put(Object::Pv(pv)) = &change {
            self.flights.notice(pv, &self.policy.config.protect);
        }
        if cache::absorb(&mut self.inventory, &self.policy.config.protect, change) {
            self.survey_soon();
        }
    }

    /// Records how one kind of read went.
    pub fn report_on(&mut self, channel: Channel, faults: impl IntoIterator<Item = Fault>) {
        let before = self.trouble.first().cloned();
        self.trouble.set(channel, faults.into_iter().collect(), self.clock.instant());
        // What ends `--once` is said once, at its end.
        match self.trouble.first() {
            Some(why) if before.as_ref() != Some(why) && (self.mode == Mode::Service || self.may_wait_out()) => {
                tracing::warn!(
                    "cannot {}, and will try again: {why}",
                    if channel == Channel::Journal { "work" } else { "observe" }
                );
            }
            None if before.is_some() => tracing::info!("observing again"),
            _ => {}
        }
        if self.trouble.first().is_some() || self.schedule.has_listed() {
            self.witness.saw(Sighting::Blindness(self.trouble.first()));
        }
    }

    /// Another janitor leads, so what this one could not read no longer matters.
    pub fn stand_by(&mut self) {
        self.trouble = Trouble::default();
        self.witness.saw(Sighting::Blindness(None));
    }

    /// How long to leave a failing read alone. Short in an outage, so that recovery is prompt.
    pub fn retry_delay(&self) -> Duration {
        let soon = self.observer.pacer.delay_after(self.trouble.failures.min(4));
        let later = (self.trouble.lasted(self.clock.instant()) / 2).min(self.policy.config.interval.0);
        if self.trouble.is_outage() { soon } else { soon.max(later) }
    }
}
