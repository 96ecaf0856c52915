//! When to read what. One read runs at a time: a listing, or a round of poll and confirmation.

use std::{collections::BTreeSet, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    Channel, Mode, Sweep,
    dispatch::Evidence,
    survey::{About, Extent, Task},
};
use crate::{
    clock::Instant,
    execute::{Halt, Landing},
    inventory::{Absence, Coverage, Source},
    model::{VolumeId, tags},
    observe::{Began, Confirmation, Listing, Poll, Unread},
    plan::{Next, Step},
    ports::{Cause, Fault},
    witness::Sighting,
};

/// How long after a read begins it may still justify a write.
pub const EVIDENCE_LIFE: Duration = Duration::from_secs(10);
/// A read that leaves less than this of its life is too slow to be of use.
const LEAST_USEFUL_LIFE: Duration = Duration::from_millis(250);
const MOST_SLOW_READS: u32 = 3;
const LEAST_TIME_BETWEEN_LISTINGS: Duration = Duration::from_secs(30);

pub enum Read {
    Listing(Box<Listing>),
    Poll(Result<Poll, Fault>),
    Confirmation(Polled, Result<Confirmation, Fault>),
}

pub struct Polled {
    opened: Instant,
    began: Began,
    coverage: Coverage,
}

type Reading = Option<LocalBoxFuture<'static, Read>>;

pub struct Schedule {
    pub survey_at: Option<Instant>,
    pub survey_took: Duration,
    listed: Option<Instant>,
    listing_due: Instant,
    /// Lets one round follow a listing, however long that took, so that listings cannot starve work.
    round_is_owed: bool,
    last_round: Option<Instant>,
    round_took: Duration,
    round_retry: Instant,
    slow_reads: u32,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        let (survey_at, survey_took, listed, round_is_owed, last_round, round_took, slow_reads) = Default::default();
        Self {
            survey_at,
            survey_took,
            listed,
            listing_due: now,
            round_is_owed,
            last_round,
            round_took,
            round_retry: now,
            slow_reads,
        }
    }

    /// In this term.
    pub fn has_listed(&self) -> bool {
        self.listed.is_some()
    }

    pub fn list_again_soon(&mut self) {
        self.listing_due =
            self.listed.map_or(self.listing_due, |listed| self.listing_due.min(listed + LEAST_TIME_BETWEEN_LISTINGS));
    }
}

impl Sweep {
    /// How long one read's steps should keep the write limit busy. While they do, reading more
    /// often would only spend calls, so polls stretch to this.
    fn horizon(&self) -> Duration {
        (self.policy.config.detach.poll_interval.0 * 3).clamp(Duration::from_secs(1), Duration::from_secs(7))
    }

    /// How far ahead to hand out steps on evidence of this age.
    pub(super) fn window(&self, age: Duration) -> Duration {
        let until_next_read = self.horizon() + self.schedule.round_took + Duration::from_secs(1);
        until_next_read.min(EVIDENCE_LIFE.saturating_sub(age))
    }

    fn next_round_at(&self) -> Option<Instant> {
        let (schedule, poll) = (&self.schedule, self.policy.config.detach.poll_interval.0);
        let is_saturated = self.observer.pacer.writes.backlog() > schedule.round_took + Duration::from_millis(500);
        let gap = match (is_saturated, self.agenda.has_steps) {
            (true, true) => self.horizon(),
            (true, false) => poll.max(self.horizon()),
            (false, true) => poll.min(self.horizon()),
            (false, false) => poll,
        };
        let due = schedule.last_round.map_or(schedule.round_retry, |last| schedule.round_retry.max(last + gap));
        (self.agenda.wants_read && schedule.has_listed()).then_some(due)
    }

    pub(super) fn next_read_at(&self) -> Instant {
        self.next_round_at().map_or(self.schedule.listing_due, |round| round.min(self.schedule.listing_due))
    }

    pub(super) fn begin_read(&mut self) -> Reading {
        let now = self.clock.instant();
        let round_is_due = self.next_round_at().is_some_and(|due| due <= now);
        if self.schedule.listing_due <= now && !(round_is_due && self.schedule.round_is_owed) {
            Some(self.list().map(|listing| Read::Listing(listing.into())).boxed_local())
        } else if round_is_due {
            self.begin_round()
        } else {
            None
        }
    }

    fn list(&self) -> impl Future<Output = Listing> + use<> {
        let known_gone =
            self.inventory.absent.iter().filter(|(_, absence)| **absence == Absence::Gone).map(|(id, _)| id);
        let gone: BTreeSet<VolumeId> = known_gone.chain(self.flights.deleted()).cloned().collect();
        let observer = self.observer.clone();
        async move { observer.list(true, &gone).await }
    }

    /// One listing and no step: an audit.
    pub async fn look(&mut self) {
        let listing = self.list().await;
        self.take_in_listing(listing);
    }

    fn begin_round(&mut self) -> Reading {
        (self.schedule.last_round, self.schedule.round_is_owed) = (Some(self.clock.instant()), false);
        let reads = self.policy.config.limits.reads;
        let most_lookups = (f64::from(reads.burst) / 2.0 + reads.per_second * 2.0).ceil() as usize;
        let (needs, unlisted) = self.with_tasks(Extent::InHand, self.clock.now(), |sweep, tasks| {
            let idle = || tasks.iter().filter(|task| !sweep.flights.is_busy(&task.subject));
            let (unlisted, polled): (Vec<&Task>, Vec<&Task>) = idle()
                .filter(|task| matches!(task.next, Next::Identify | Next::Await(_)))
                .partition(|task| to_look_up(task).is_some());
            let chosen = sweep.choose(idle(), sweep.schedule.round_took);
            let unlisted: Vec<VolumeId> =
                unlisted.into_iter().filter_map(to_look_up).take(most_lookups).cloned().collect();
            (needs_of(polled.into_iter().chain(chosen)), unlisted)
        });
        let observer = self.observer.clone();
        Some(async move { Read::Poll(observer.poll(needs, unlisted).await) }.boxed_local())
    }

    /// Returns the read that must follow, if any.
    pub(super) fn take_in(&mut self, read: Read) -> Reading {
        match read {
            Read::Listing(listing) => {
                let began = listing.began;
                self.take_in_listing(*listing);
                // Not on taking the Lease, or an outage that goes on would seem to start anew.
                self.report_on(Channel::Lease, None);
                self.dispatch(&Evidence::Listing(began));
            }
            Read::Poll(Ok(poll)) => return self.take_in_poll(poll),
            Read::Confirmation(polled, Ok(confirmation)) => self.take_in_confirmation(polled, confirmation),
            Read::Poll(Err(fault)) | Read::Confirmation(_, Err(fault)) => {
                self.replay = None;
                self.end_round(Some(fault));
            }
        }
        None
    }

    fn take_in_listing(&mut self, listing: Listing) {
        let Listing { began, mut inventory, mut faults, versions } = listing;
        if (!self.policy.config.snapshot.enabled || self.gate.is_none())
            && faults.get(&Source::Snapshots).is_some_and(|fault| fault.cause == Cause::Denied)
        {
            // Only the expiry of older snapshots depends on that right.
            self.tally.unlisted_snapshots = faults.remove(&Source::Snapshots).map(|fault| fault.message);
            inventory.unknown.remove(&Source::Snapshots);
        }
        let is_complete = faults.is_empty();
        let is_untagged = |id: &VolumeId| {
            inventory.volumes.get(id).map_or(!is_complete, |volume| !volume.tags.contains_key(tags::RETAINED))
        };
        inventory.retained = std::mem::take(&mut self.inventory.retained).into_iter().filter(is_untagged).collect();
        inventory.note_retention(&self.policy.config.protect);
        self.inventory = inventory;
        if self.mode == Mode::Service {
            self.watches = self.observer.watch(&versions);
        }

        (self.has_listed, self.schedule.listed, self.schedule.round_is_owed) = (true, Some(began.instant), true);
        self.is_under_way |= is_complete && self.gate.is_some();
        let refusal = faults.extract_if(Source::Snapshots..=Source::Snapshots, |_, fault| !fault.is_outage()).next();
        self.trouble.set(Channel::Snapshots, refusal.into_iter().map(|(_, fault)| fault).collect(), began.instant);
        self.report_on(Channel::Listing, faults.into_values());
        if let Some(fault) =
            self.trouble.first().filter(|_| self.trouble.has(Channel::Snapshots) && self.mode == Mode::Service)
        {
            tracing::warn!("no volume that needs a snapshot can go: {fault}");
        }
        self.incomplete_listings = if is_complete { 0 } else { self.incomplete_listings + 1 };
        self.schedule.listing_due = began.instant + self.policy.config.interval.0;
        if is_complete {
            self.witness.saw(Sighting::Observed);
        } else if self.trouble.is_outage() || (self.mode == Mode::Service && self.incomplete_listings == 1) {
            // A refusal gets one early retry, for rights that were granted a moment too late.
            let retry =
                self.observer.pacer.delay_after(if self.trouble.is_outage() { self.trouble.failures } else { 4 });
            self.schedule.listing_due = self.schedule.listing_due.min(self.clock.instant() + retry);
        }
    }

    fn take_in_poll(&mut self, poll: Poll) -> Reading {
        let (opened, began) = (poll.opened.instant, poll.began);
        let (coverage, unread) = poll.update(&mut self.inventory);
        self.set_back(&unread);
        for id in self.flights.deleted() {
            if self.inventory.absent.get(id) == Some(&Absence::Unlisted) {
                self.inventory.take_in_lookup(id.clone(), None);
            }
        }
        let needs = self.with_tasks(Extent::InHand, began.time, |sweep, tasks| {
            let ready =
                tasks.iter().filter(|task| task.step().is_some() && sweep.flights.was_idle_at(&task.subject, opened));
            let chosen = sweep.choose(
                ready.filter(|task| coverage.includes_disks_of(&task.needs())),
                sweep.clock.instant() - began.instant,
            );
            (!chosen.is_empty()).then(|| needs_of(chosen))
        });
        let Some(needs) = needs else {
            self.end_round(None);
            return None;
        };
        self.replay = Some(Vec::new());
        let (observer, polled) = (self.observer.clone(), Polled { opened, began, coverage });
        Some(async move { Read::Confirmation(polled, observer.confirm(needs).await) }.boxed_local())
    }

    fn take_in_confirmation(&mut self, polled: Polled, confirmation: Confirmation) {
        let Polled { opened, began, mut coverage } = polled;
        let (confirmed, unread) = confirmation.update(&mut self.inventory);
        coverage.add(confirmed);
        self.set_back(&unread);
        self.inventory.note_retention(&self.policy.config.protect);
        self.dispatch(&Evidence::Round { opened, began, coverage });
        // Only now: a watch may lag behind the read, and must not weaken it. If it is ahead, the
        // survey calls the step off before that is first polled.
        let replay = self.replay.take().unwrap_or_default();
        if !replay.is_empty() {
            replay.into_iter().for_each(|change| self.absorb(change));
            self.with_tasks(Extent::InHand, self.clock.now(), |_, _| ());
        }

        let is_too_slow = (self.clock.instant() - began.instant) + LEAST_USEFUL_LIFE > EVIDENCE_LIFE;
        self.schedule.slow_reads = if is_too_slow { self.schedule.slow_reads + 1 } else { 0 };
        let message = "three reads in a row took over 10 s, which is too slow to act on; check the load on the API server and limits.reads";
        self.end_round((self.schedule.slow_reads >= MOST_SLOW_READS).then(|| Fault::new(Cause::Refused, message)));
    }

    /// A part of a read that failed counts as a failed call for each subject that needed it.
    fn set_back(&mut self, unread: &Unread) {
        if unread.is_empty() {
            return;
        }
        let affected: Vec<Landing> = self.with_tasks(Extent::InHand, self.clock.now(), |sweep, tasks| {
            let idle = tasks
                .iter()
                .filter(|task| !matches!(task.next, Next::Wait(_)) && !sweep.flights.is_busy(&task.subject));
            let failure = |task: &Task| {
                let needs = task.needs();
                let (_, fault) = unread.iter().find(|(part, _)| part.overlaps(&needs))?;
                Some(Landing {
                    subject: task.subject.clone(),
                    step: Step::GiveUp(String::new()),
                    memory: sweep.flights.memory(&task.subject).cloned().unwrap_or_default(),
                    applied: Vec::new(),
                    result: Err(Halt::Blocked(fault.clone())),
                    batch: 1,
                    is_started: false,
                    place: None,
                })
            };
            idle.filter_map(failure).collect()
        });
        affected.into_iter().for_each(|landing| self.land(landing));
    }

    fn end_round(&mut self, fault: Option<Fault>) {
        let (now, failed) = (self.clock.instant(), fault.is_some());
        self.report_on(Channel::Round, fault);
        if failed {
            self.schedule.round_retry = now + self.retry_delay();
        } else {
            self.schedule.round_took =
                self.schedule.last_round.map_or(Duration::ZERO, |began| now - began).min(EVIDENCE_LIFE / 2);
            self.witness.saw(Sighting::Observed);
        }
        // What it read may bear on volumes that were not in hand.
        self.survey_soon();
    }
}

fn to_look_up<'s>(task: &Task<'s>) -> Option<&'s VolumeId> {
    match task.about {
        About::Volume(assessment) if assessment.case.absence() == Some(Absence::Unlisted) => Some(assessment.case.id),
        _ => None,
    }
}

fn needs_of<'t>(tasks: impl IntoIterator<Item = &'t Task<'t>>) -> Coverage {
    let mut needs = Coverage::default();
    tasks.into_iter().for_each(|task| needs.add(task.needs()));
    needs
}
