//! A round is the read before a step. It polls EC2 and then, if there is something to do, confirms
//! it with Kubernetes. In a large cluster a probe comes between the two: the janitor writes to one PV. When the watch
//! of PVs has delivered that write, the watch is proven current, and the round does not have to list all PVs.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{
    Command, Context, EVIDENCE_LIFE, Job, JobId, Purpose, Settings, Target, Work,
    agenda::{Agenda, Item, needs_of},
    cache::{Backlog, Cache},
    choice::Chooser,
    dispatch::{Extent, Read},
    tracker::Tracker,
};
use crate::{
    domain::{
        inventory::{Absence, Coverage},
        model::{Cause, Fault, Instant, Kind, MINUTE, Moment, Object, ObjectRef, Symbol, Time, VolumeId},
        plan::{Memory, Next, Protective, Step, Subject},
        policy::Protection,
    },
    engine::{
        observe::{Confirmation, Poll, Request, Scope, Unread},
        ports::Change,
    },
};

/// A round is too slow to be of use if its evidence has less than this time left when the round ends.
const LEAST_USEFUL_LIFE: Duration = Duration::from_millis(250);
/// This many slow rounds in a row are a fault.
const MOST_SLOW_READS: u32 = 3;
/// After a slow round has made rounds smaller, each quick round lets the next be this many times as large.
const WIDENING: usize = 4;
/// How long a subject waits if its namespace takes too long to read.
const SLOW_NAMESPACE_WAITS: Duration = MINUTE;
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Decides when a round begins and what it reads, and follows the round in flight through its phases.
#[derive(Default)]
pub struct Rounds {
    /// Present while a round is in flight.
    phase: Option<RoundPhase>,
    last_began: Option<Instant>,
    /// How long the last successful round took, up to half the life of its evidence.
    last_took: Duration,
    /// After a round has failed, no round begins before this time.
    retry_at: Instant,
    slow_reads_in_a_row: u32,
    /// How many destructive steps one round may serve, and how many namespaces it may read for announcements. It is set
    /// after a confirmation that was too slow.
    round_size_limit: Option<usize>,
    /// The job and the nonce of a probe that the watch has not delivered yet. No other probe is made meanwhile.
    awaited_probe: Option<(JobId, String)>,
}

enum RoundPhase {
    Polling,
    Probing { plan: ConfirmationPlan, deadline: Instant },
    Confirming(Confirming),
}

/// A round whose poll of EC2 has just been stored in the cache.
pub struct RoundAfterPoll {
    opened: Instant,
    began: Time,
    coverage: Coverage,
    asked_about: Coverage,
    unread: Unread,
}

/// What a poll has covered, and what must still be confirmed before the chosen steps can start.
pub struct ConfirmationPlan {
    opened: Instant,
    began: Time,
    poll_ended: Instant,
    coverage: Coverage,
    /// What the chosen steps need to have read.
    needs: Coverage,
}

/// A round that waits for its confirmation.
pub struct Confirming {
    plan: ConfirmationPlan,
    backlog: Backlog,
    /// Present if the confirmation lists all VolumeAttachments: the volumes whose PVs were released when it began.
    settles: Option<BTreeSet<VolumeId>>,
}

/// What the other parts need to know of a confirmation that was just stored in the cache.
pub struct Confirmed {
    pub read: Read,
    pub unread: Unread,
    /// The changes that watches delivered during the confirmation.
    pub backlog: Backlog,
    pub timing: RoundTiming,
}

/// What [`Rounds::adapt_to_speed`] needs to know of a round.
pub struct RoundTiming {
    began: Instant,
    poll_ended: Instant,
    /// The namespaces that the confirmation read.
    namespaces: BTreeSet<Symbol>,
}

/// How long the steps of one round should keep the write limit busy. While the limit is busy, more rounds would only
/// spend calls, so the gap between rounds stretches to this time.
fn horizon(settings: &Settings) -> Duration {
    (settings.policy.config.detach.poll_interval.0 * 3).clamp(Duration::from_secs(1), Duration::from_secs(7))
}

impl Rounds {
    pub fn is_in_flight(&self) -> bool {
        self.phase.is_some()
    }

    /// Notes a change that a watch has delivered. It may be the probe, or newer than the confirmation in flight.
    pub fn note_change(&mut self, object: &Object, change: &Change) {
        if let Some(RoundPhase::Confirming(confirming)) = &mut self.phase {
            confirming.backlog.insert((object.kind(), object.meta().key.clone()), change.clone());
        }
        if let Object::Pv(pv) = object {
            self.awaited_probe.take_if(|(_, nonce)| pv.probe.as_deref() == Some(nonce));
        }
    }

    /// Allows probes again, even if the last probe was never delivered. For use after a listing.
    pub fn trust_watch(&mut self) {
        self.awaited_probe = None;
    }

    /// A chooser that hands out as many steps as the present pace of rounds calls for.
    pub fn chooser<'a>(&self, settings: &Settings, context: &'a Context) -> Chooser<'a> {
        let until_next_read = horizon(settings) + self.last_took + Duration::from_secs(1);
        Chooser::new(&context.writes, context.now.instant, until_next_read, self.round_size_limit)
    }

    /// When the next round should begin, or when the round in flight stops waiting for its probe.
    pub fn due(&self, agenda: &Agenda, settings: &Settings, context: &Context) -> Option<Instant> {
        match self.phase {
            Some(RoundPhase::Probing { deadline, .. }) => return Some(deadline),
            Some(_) => return None,
            None => {}
        }
        let now = context.now;
        let after = |gap| self.last_began.map_or(self.retry_at, |last| self.retry_at.max(last + gap));
        let for_work = agenda.has_work().then(|| after(self.gap_between_rounds(agenda, settings, context)));
        let for_free_volumes =
            agenda.read_by().map(|due| after(horizon(settings)).max(now.instant + due.after(now.wall)));
        for_work.into_iter().chain(for_free_volumes).min()
    }

    fn gap_between_rounds(&self, agenda: &Agenda, settings: &Settings, context: &Context) -> Duration {
        let poll_interval = settings.policy.config.detach.poll_interval.0;
        let horizon = horizon(settings);
        let is_saturated = context.writes.is_busy_for(self.last_took + Duration::from_millis(500));
        if is_saturated && agenda.has_steps() {
            horizon
        } else if is_saturated {
            poll_interval.max(horizon)
        } else if agenda.has_steps() {
            poll_interval.min(horizon)
        } else {
            poll_interval
        }
    }

    /// Begins a round with a poll of EC2, unless no subject needs one.
    pub fn begin(
        &mut self,
        agenda: &Agenda,
        tracker: &Tracker,
        settings: &Settings,
        context: &Context,
    ) -> Option<Command> {
        let now = context.now;
        if !agenda.needs_read_at(now.wall) {
            return None;
        }
        let reads = settings.policy.config.limits.reads;
        // Lookups by id may use half the burst and two seconds of the read limit.
        let most_lookups = (f64::from(reads.burst) / 2.0 + reads.per_second * 2.0).ceil() as usize;
        let idle = || agenda.iter().filter(|(subject, _)| !tracker.is_busy(subject));
        let (unlisted, polled): (Vec<_>, Vec<_>) = idle()
            .filter(|(_, entry)| matches!(entry.next, Some(Next::Identify | Next::Await(_))))
            .partition(|(_, entry)| entry.unlisted.is_some());
        let unlisted =
            unlisted.into_iter().filter_map(|(_, entry)| entry.unlisted.clone()).take(most_lookups).collect();
        let chosen = self.chooser(settings, context).choose(idle(), self.last_took, tracker);
        let mut needs = needs_of(polled.into_iter().chain(chosen));
        if agenda.read_by().is_some_and(|due| due <= now.wall) {
            // All free volumes share this read, so that they fall due together next time.
            let free = idle().filter(|(_, entry)| entry.read_by.is_some());
            needs.volumes.extend(free.filter_map(|(subject, _)| subject.volume().cloned()));
        }
        self.last_began = Some(now.instant);
        self.phase = Some(RoundPhase::Polling);
        Some(Command::Poll { needs, unlisted })
    }

    /// The PV to write a probe to, if a probe is worth it. It is always a PV that the janitor is at work on.
    pub fn pv_to_probe(
        &self,
        are_pvs_watched: bool,
        cache: &Cache,
        agenda: &Agenda,
        tracker: &Tracker,
        settings: &Settings,
    ) -> Option<ObjectRef> {
        let is_large_cluster = cache.inventory.cluster.pvs.len() > settings.small_cluster;
        let is_worth_it = is_large_cluster && are_pvs_watched && self.awaited_probe.is_none();
        if !is_worth_it {
            return None;
        }
        let candidates = agenda.iter().filter(|(subject, entry)| entry.pv.is_some() && !tracker.is_busy(subject));
        // A PV that is taken over is preferred, because a change to any other PV makes its provisioner try again.
        let (_, entry) = candidates.max_by_key(|(_, entry)| (entry.is_taken_over, entry.marked_since))?;
        entry.pv.clone()
    }

    /// Starts the job that writes a probe. The round then waits for the watch to deliver the probe.
    pub fn probe(
        &mut self,
        plan: ConfirmationPlan,
        pv: ObjectRef,
        id: JobId,
        now: Instant,
        rng: &mut fastrand::Rng,
    ) -> Command {
        let nonce = format!("{:016x}", rng.u64(..));
        let step = Step::Protective(Protective::ProbeWatch { pv, nonce: nonce.clone() });
        let purpose = Purpose { step: step.name(), priority: 0, volumes: Vec::new(), evidence: Value::Null };
        let work = Work::new(step, purpose, None).expect("only a destructive step needs a round");
        let target = Target::new(Subject::SharedState, Memory::default());
        self.awaited_probe = Some((id, nonce));
        self.phase = Some(RoundPhase::Probing { plan, deadline: now + PROBE_TIMEOUT });
        Command::Start(Job { id, work, target }.into())
    }

    /// Goes on to the confirmation if the round waits for a probe, and the probe has been delivered or has timed out.
    pub fn confirm_after_probe(&mut self, cache: &mut Cache, settings: &Settings, now: Instant) -> Option<Command> {
        let is_proven = self.awaited_probe.is_none();
        match self.phase.take() {
            Some(RoundPhase::Probing { plan, deadline }) if is_proven || deadline <= now => {
                Some(self.confirm(plan, is_proven, cache, settings))
            }
            phase => {
                self.phase = phase;
                None
            }
        }
    }

    /// After a probe has failed, the round lists all PVs instead.
    pub fn take_in_failed_probe(
        &mut self,
        id: JobId,
        cause: Option<Cause>,
        cache: &mut Cache,
        settings: &Settings,
    ) -> Option<Command> {
        if self.awaited_probe.as_ref().is_none_or(|(job, _)| *job != id) {
            return None;
        }
        // A probe that was denied stays awaited, so that no other is tried before the next listing. Any other failure,
        // such as a PV that has gone, says nothing against the next probe.
        if cause != Some(Cause::Denied) {
            self.awaited_probe = None;
        }
        match self.phase.take() {
            Some(RoundPhase::Probing { plan, .. }) => Some(self.confirm_by_listing(plan, cache, settings)),
            phase => {
                self.phase = phase;
                None
            }
        }
    }

    /// Asks for a confirmation that lists all PVs, and so does not depend on the watch.
    pub fn confirm_by_listing(&mut self, plan: ConfirmationPlan, cache: &mut Cache, settings: &Settings) -> Command {
        self.confirm(plan, false, cache, settings)
    }

    fn confirm(
        &mut self,
        plan: ConfirmationPlan,
        watch_is_current: bool,
        cache: &mut Cache,
        settings: &Settings,
    ) -> Command {
        cache.unsettled.clear();
        let needs = &plan.needs;
        let named = |kind, name: &Symbol| (kind, Scope::Name(name.clone()));
        let mut objects: BTreeSet<_> = needs.nodes.iter().map(|name| named(Kind::Node, name)).collect();
        for name in &needs.namespaces {
            objects.extend([Kind::PersistentVolumeClaim, Kind::Pod].map(|kind| (kind, Scope::Namespace(name.clone()))));
        }
        if settings.policy.order.rereads_all_claims() {
            objects.insert((Kind::PersistentVolumeClaim, Scope::All));
        }
        if !needs.last_use_of.is_empty() {
            // A `keep` on a namespace holds its claims, and namespaces are not watched.
            objects.insert((Kind::Namespace, Scope::All));
        }
        let pvs_of = |id: &VolumeId| cache.index.pvs_by_volume.iter(id).map(|pv| &pv.meta.key.name);
        if watch_is_current {
            objects.extend(needs.volumes.iter().flat_map(pvs_of).map(|name| named(Kind::PersistentVolume, name)));
        } else {
            objects.insert((Kind::PersistentVolume, Scope::All));
        }
        let mut settles = None;
        if !watch_is_current || !needs.attachments_of.is_subset(&cache.settled) {
            settles = Some(cache.released());
            objects.insert((Kind::VolumeAttachment, Scope::All));
        } else {
            let records =
                needs.attachments_of.iter().flat_map(pvs_of).flat_map(|pv| cache.index.attachments_by_pv.iter(pv));
            objects.extend(records.map(|record| named(Kind::VolumeAttachment, &record.meta.key.name)));
            objects.extend(needs.records.iter().map(|name| named(Kind::VolumeAttachment, name)));
        }
        let request = Request {
            instances: needs.instances.clone(),
            objects,
            writes_of: needs.writes_of.clone(),
            last_use_of: needs.last_use_of.clone(),
        };
        self.phase = Some(RoundPhase::Confirming(Confirming { plan, backlog: Backlog::new(), settles }));
        Command::Confirm(request)
    }

    /// Ends the phase in flight, because a confirmation has arrived. Returns the round that waited for it.
    pub fn take_confirming(&mut self) -> Option<Confirming> {
        match self.phase.take() {
            Some(RoundPhase::Confirming(confirming)) => Some(confirming),
            _ => None,
        }
    }

    /// Makes the next round smaller after a slow confirmation, and larger after a quick one. Returns the namespaces
    /// that should wait, in the form of a failed read.
    pub fn adapt_to_speed(&mut self, timing: RoundTiming, agenda: &Agenda, now: Instant) -> Option<Unread> {
        let is_too_slow = (now - timing.began) + LEAST_USEFUL_LIFE > EVIDENCE_LIFE;
        self.slow_reads_in_a_row = if is_too_slow { self.slow_reads_in_a_row + 1 } else { 0 };
        let is_confirmation_to_blame = is_too_slow && now - timing.poll_ended > EVIDENCE_LIFE / 2;
        if !is_confirmation_to_blame {
            self.round_size_limit = self.round_size_limit.and_then(|most| most.checked_mul(WIDENING));
            return None;
        }
        // The same round again would be as slow, so the next round is as small as it can be. If even such a round was
        // too slow, its namespaces wait, so that steps in other namespaces can go first.
        let was_smallest_round = self.round_size_limit == Some(1);
        self.round_size_limit = Some(1);
        let slow = Coverage { namespaces: timing.namespaces, ..Coverage::default() };
        let has_others = agenda.iter().any(|(_, entry)| entry.step().is_some() && !slow.overlaps(&entry.needs));
        if was_smallest_round && has_others {
            let fault = Fault::new(
                Cause::Unavailable,
                "its namespace takes so long to read that the result is too old to act on",
            );
            Some(vec![(slow, Fault { retry_after: Some(SLOW_NAMESPACE_WAITS), ..fault })])
        } else {
            None
        }
    }

    /// The fault to report if too many rounds in a row were too slow.
    pub fn slowness_fault(&self) -> Option<Fault> {
        if self.slow_reads_in_a_row < MOST_SLOW_READS {
            return None;
        }
        let fault = Fault::refusal("three reads in a row took over 10 s, which is too slow to act on");
        Some(fault.fixed_by("check the load on the API server and limits.reads"))
    }

    /// Ends the round in flight without a fault.
    pub fn succeed(&mut self, now: Instant) {
        self.phase = None;
        self.last_took = (now - self.last_began.unwrap_or(now)).min(EVIDENCE_LIFE / 2);
    }

    /// Ends the round in flight after a fault.
    pub fn fail(&mut self, retry_at: Instant) {
        self.phase = None;
        self.retry_at = retry_at;
    }
}

impl RoundAfterPoll {
    /// Stores a poll in the cache, and in the tracker's memory of the volumes that are marked or tracked.
    pub fn take_in(poll: Poll, cache: &mut Cache, agenda: &Agenda, tracker: &mut Tracker) -> Self {
        let opened = poll.opened.instant;
        let began = poll.began;
        let mut asked_about = poll.coverage.clone();
        asked_about.volumes.extend(poll.lookups.iter().map(|(id, _)| id.clone()));
        let found = poll.lookups.iter().filter_map(|(_, result)| result.as_ref().ok()?.as_ref());
        let seen = Vec::from_iter(poll.volumes.iter().chain(found).map(|volume| volume.id.clone()));
        let account = &mut cache.inventory.account;
        let (coverage, unread) = poll.update(account);
        for id in tracker.deleted() {
            if account.absent.get(id) == Some(&Absence::Unlisted) {
                account.take_in_lookup(id.clone(), None);
            }
        }
        for (id, volume) in seen.iter().filter_map(|id| Some((id, account.volume(id)?))) {
            let subject = Subject::Volume(id.clone());
            let is_marked = agenda.get(&subject).is_some_and(|(_, entry)| entry.marked_since.is_some());
            if is_marked || tracker.memory(&subject).is_some() {
                let snapshots = account.snapshots.get(id).map_or(&[][..], Vec::as_slice);
                tracker.memory_mut(&subject).removal.note_read(volume, snapshots, began.wall);
            }
        }
        cache.changes.touched.add(asked_about.clone());
        Self { opened, began, coverage, asked_about, unread }
    }

    /// The volumes and snapshots that the poll read, with the volumes that it looked up by id.
    pub fn asked_about(&self) -> &Coverage {
        &self.asked_about
    }

    /// The parts of the poll that failed.
    pub fn unread(&self) -> &Unread {
        &self.unread
    }

    pub fn read(&self) -> Read {
        Read { opened: self.opened, began: self.began, extent: Extent::Poll }
    }

    /// Chooses the subjects that the rest of the round serves. Returns `None` if there is nothing to confirm.
    pub fn plan_confirmation(
        self,
        agenda: &Agenda,
        tracker: &Tracker,
        chooser: &Chooser,
        now: Instant,
    ) -> Option<ConfirmationPlan> {
        let Self { opened, began, coverage, .. } = self;
        let is_ready =
            |(subject, entry): &Item| tracker.was_idle_at(subject, opened) && coverage.includes_disks_of(&entry.needs);
        let mut chosen = chooser.choose(agenda.iter().filter(is_ready), now - began.instant, tracker);
        chosen.extend(agenda.iter().filter(|item| item.1.awaits_kubernetes() && is_ready(item)));
        if chosen.is_empty() {
            return None;
        }
        Some(ConfirmationPlan { opened, began, poll_ended: now, needs: needs_of(chosen), coverage })
    }
}

impl Confirming {
    /// Stores a confirmation in the cache, and works out what the whole round has covered.
    pub fn take_in(self, confirmation: Confirmation, cache: &mut Cache, protect: &Protection) -> Confirmed {
        let Self { plan, backlog, settles } = self;
        let ConfirmationPlan { opened, began, poll_ended, mut coverage, needs } = plan;
        let Confirmation { coverage: confirmed, unread, instances, others, objects, writes, last_use_answers } =
            confirmation;
        let has_all_pvs =
            objects.iter().any(|(kind, scope, _)| (kind, scope) == (&Kind::PersistentVolume, &Scope::All));
        if !has_all_pvs {
            coverage.volumes.clone_from(&needs.volumes);
        }
        let has_all_attachments = settles.is_some();
        if let Some(settles) = settles {
            cache.settled = &settles - &cache.unsettled;
        }
        if let Some(others) = others {
            cache.replace_other_clusters(others);
        }
        if let Some(writes) = writes {
            if let (Some(why), None) = (&writes.fault, &cache.inventory.account.writes.fault) {
                tracing::warn!("orphans are detached without a check for writes to them: {why}");
            }
            cache.inventory.account.writes.take_in(writes);
        }
        cache.inventory.account.last_use_answers.extend(last_use_answers);
        cache.replace_instances(&confirmed.instances, instances);
        for (kind, scope, found) in objects {
            cache.replace(kind, &scope, found, protect);
        }
        coverage.attachments_of =
            if has_all_attachments { coverage.volumes.clone() } else { &needs.attachments_of & &cache.settled };
        cache.changes.touched.volumes.extend(coverage.volumes.clone());
        cache.changes.subjects.extend(needs.records.iter().cloned().map(Subject::VolumeAttachment));
        // An outdated volume is not covered: what the poll read of it, including its tags, has been dropped since.
        coverage.volumes.retain(|id| cache.inventory.account.absent.get(id) != Some(&Absence::Outdated));
        coverage.records = needs.records;
        coverage.add(confirmed);
        Confirmed {
            read: Read { opened, began, extent: Extent::Round(coverage.into()) },
            unread,
            backlog,
            timing: RoundTiming { began: began.instant, poll_ended, namespaces: needs.namespaces },
        }
    }
}
