//! A round is the read before a step. It polls EC2 and then, if there is something to do, confirms
//! it with Kubernetes. In a large cluster a probe comes between the two: once the watch of PVs has
//! delivered it, that watch stands in for a listing of them all.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{
    Channel, Command, EVIDENCE_LIFE, Job, JobId, Purpose, Sweep, Target, Work,
    agenda::{AgendaEntry, needs_of},
    cache::Backlog,
    dispatch::{Extent, Read},
};
use crate::{
    domain::{
        inventory::{Absence, Coverage},
        model::{Cause, Fault, Instant, Kind, MINUTE, Moment, Pv, Symbol, Time, VolumeId},
        plan::{Memory, Next, Protective, Step, Subject},
    },
    engine::{
        observe::{Confirmation, Poll, Request, Scope},
        ports::Update,
    },
};

/// A read that leaves less than this of its life is too slow to be of use.
const LEAST_USEFUL_LIFE: Duration = Duration::from_millis(250);
const MOST_SLOW_READS: u32 = 3;
/// By how much each round that is quick enough raises the number of steps that the next may serve.
const WIDENING: usize = 4;
const SLOW_NAMESPACE_WAITS: Duration = MINUTE;
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Rounds {
    phase: Option<RoundPhase>,
    /// When the last one began, and how long it took.
    last: Option<Instant>,
    took: Duration,
    retry_at: Instant,
    slow_reads: u32,
    /// The most destructive steps that one may serve, after a confirmation that was too slow.
    pub most_steps: Option<usize>,
    /// The probe that the watch has yet to deliver. Until it has, no other is made.
    awaited: Option<(JobId, String)>,
}

enum RoundPhase {
    Polling,
    Probing { polled: Polled, deadline: Instant },
    Confirming { polled: Polled, backlog: Backlog, settles: Option<BTreeSet<VolumeId>> },
}

struct Polled {
    opened: Instant,
    began: Time,
    ended: Instant,
    coverage: Coverage,
    /// What the steps that it shows need.
    needs: Coverage,
}

impl Rounds {
    pub fn is_in_flight(&self) -> bool {
        self.phase.is_some()
    }

    pub fn backlog(&mut self) -> Option<&mut Backlog> {
        if let Some(RoundPhase::Confirming { backlog, .. }) = &mut self.phase { Some(backlog) } else { None }
    }

    pub fn notice(&mut self, pv: &Pv) {
        self.awaited.take_if(|(_, nonce)| pv.probe.as_deref() == Some(nonce));
    }

    pub fn trust_watch(&mut self) {
        self.awaited = None;
    }
}

impl Sweep {
    /// How long one read's steps should keep the write limit busy. While they do, reading more
    /// often would only spend calls, so polls stretch to this.
    fn horizon(&self) -> Duration {
        (self.settings.policy.config.detach.poll_interval.0 * 3).clamp(Duration::from_secs(1), Duration::from_secs(7))
    }

    /// How far ahead to hand out steps on evidence of this age.
    pub(super) fn window(&self, age: Duration) -> Duration {
        let until_next_read = self.horizon() + self.term.rounds.took + Duration::from_secs(1);
        until_next_read.min(EVIDENCE_LIFE.saturating_sub(age))
    }

    /// Whether some subject needs a read now, even if only to keep its last snapshot valid.
    pub(super) fn wants_read(&self) -> bool {
        self.term.agenda.wants_read || self.term.agenda.read_by.is_some_and(|due| due <= self.context.now.wall)
    }

    pub(super) fn round_due(&self) -> Option<Instant> {
        let (rounds, agenda) = (&self.term.rounds, &self.term.agenda);
        match rounds.phase {
            Some(RoundPhase::Probing { deadline, .. }) => return Some(deadline),
            Some(_) => return None,
            None => {}
        }
        let after = |gap| rounds.last.map_or(rounds.retry_at, |last| rounds.retry_at.max(last + gap));
        let for_work = agenda.wants_read.then(|| after(self.gap_between_rounds()));
        let for_free_volumes =
            agenda.read_by.map(|due| after(self.horizon()).max(self.now() + due.after(self.context.now.wall)));
        for_work.into_iter().chain(for_free_volumes).min()
    }

    fn gap_between_rounds(&self) -> Duration {
        let (rounds, poll) = (&self.term.rounds, self.settings.policy.config.detach.poll_interval.0);
        let is_saturated = self.context.writes.is_busy_for(rounds.took + Duration::from_millis(500));
        match (is_saturated, self.term.agenda.has_steps) {
            (true, true) => self.horizon(),
            (true, false) => poll.max(self.horizon()),
            (false, true) => poll.min(self.horizon()),
            (false, false) => poll,
        }
    }

    pub(super) fn advance_round(&mut self) {
        let is_due = self.round_due().is_some_and(|due| due <= self.now());
        let is_proven = self.term.rounds.awaited.is_none();
        match self.term.rounds.phase.take() {
            None if is_due => self.begin_round(),
            Some(RoundPhase::Probing { polled, .. }) if is_proven || is_due => self.confirm(polled, is_proven),
            phase => self.term.rounds.phase = phase,
        }
    }

    fn begin_round(&mut self) {
        self.replan(None);
        let (reads, term) = (self.settings.policy.config.limits.reads, &self.term);
        if !self.wants_read() {
            return;
        }
        let most_lookups = (f64::from(reads.burst) / 2.0 + reads.per_second * 2.0).ceil() as usize;
        let idle = || term.agenda.iter().filter(|(subject, _)| !term.tracker.is_busy(subject));
        let (unlisted, polled): (Vec<_>, Vec<_>) = idle()
            .filter(|(_, entry)| matches!(entry.next, Some(Next::Identify | Next::Await(_))))
            .partition(|(_, entry)| entry.unlisted.is_some());
        let unlisted =
            unlisted.into_iter().filter_map(|(_, entry)| entry.unlisted.clone()).take(most_lookups).collect();
        let mut needs = needs_of(polled.into_iter().chain(self.choose(idle(), term.rounds.took)));
        if term.agenda.read_by.is_some_and(|due| due <= self.context.now.wall) {
            // All of them share the read, so that they fall due together next time.
            let free = idle().filter(|(_, entry)| entry.read_by.is_some());
            needs.volumes.extend(free.filter_map(|(subject, _)| subject.volume().cloned()));
        }
        self.commands.push(Command::Poll { needs, unlisted });
        (self.term.rounds.last, self.term.rounds.phase) = (Some(self.now()), Some(RoundPhase::Polling));
    }

    pub(super) fn take_in_poll(&mut self, poll: Result<Box<Poll>, Fault>) {
        let poll = match poll {
            Ok(poll) => poll,
            Err(fault) => return self.end_round(Some(fault)),
        };
        let (opened, began, term) = (poll.opened.instant, poll.began, &mut self.term);
        let mut read = poll.coverage.clone();
        read.volumes.extend(poll.lookups.iter().map(|(id, _)| id.clone()));
        let found = poll.lookups.iter().filter_map(|(_, result)| result.as_ref().ok()?.as_ref());
        let seen = Vec::from_iter(poll.volumes.iter().chain(found).map(|volume| volume.id.clone()));
        let account = &mut term.cache.inventory.account;
        let (coverage, unread) = poll.update(account);
        for id in term.tracker.deleted() {
            if account.absent.get(id) == Some(&Absence::Unlisted) {
                account.take_in_lookup(id.clone(), None);
            }
        }
        for (id, volume) in seen.iter().filter_map(|id| Some((id, account.volume(id)?))) {
            let subject = Subject::Volume(id.clone());
            let is_marked = term.agenda.get(&subject).is_some_and(|(_, entry)| entry.marked_since.is_some());
            if is_marked || term.tracker.memory(&subject).is_some() {
                let snapshots = account.snapshots.get(id).map_or(&[][..], Vec::as_slice);
                term.tracker.memory_mut(&subject).removal.note_read(volume, snapshots, began.wall);
            }
        }
        term.listings.note_newer_read(read.clone());
        term.cache.changes.touched.add(read);
        self.set_back(&unread);
        self.replan(Some(&Read { opened, began, extent: Extent::Poll }));

        let is_ready = |(subject, entry): &(&Subject, &AgendaEntry)| {
            self.term.tracker.was_idle_at(subject, opened) && coverage.includes_disks_of(&entry.needs)
        };
        let mut chosen = self.choose(self.term.agenda.iter().filter(is_ready), self.now() - began.instant);
        chosen.extend(self.term.agenda.iter().filter(|item| item.1.awaits_kubernetes() && is_ready(item)));
        if chosen.is_empty() {
            return self.end_round(None);
        }
        let polled = Polled { opened, began, ended: self.now(), needs: needs_of(chosen), coverage };
        match self.probe() {
            Some(()) => {
                self.term.rounds.phase = Some(RoundPhase::Probing { polled, deadline: self.now() + PROBE_TIMEOUT })
            }
            None => self.confirm(polled, false),
        }
    }

    /// Writes to a PV that the janitor is at work on, if a watch is there to deliver it and worth proving.
    fn probe(&mut self) -> Option<()> {
        let term = &mut self.term;
        let is_worth_it = term.cache.inventory.cluster.pvs.len() > self.settings.small_cluster
            && term.listings.watched.contains(&Kind::PersistentVolume)
            && term.rounds.awaited.is_none();
        let candidates = term
            .agenda
            .iter()
            .filter(|(subject, entry)| is_worth_it && entry.pv.is_some() && !term.tracker.is_busy(subject));
        // Any change to a PV that is not taken over makes its provisioner try again.
        let pv = candidates.max_by_key(|(_, entry)| (entry.is_taken_over, entry.marked_since))?.1.pv.clone()?;
        let (id, nonce) = (term.tracker.new_job_id(), format!("{:016x}", self.dice.u64(..)));
        let step = Step::Protective(Protective::ProbeWatch { pv, nonce: nonce.clone() });
        let purpose = Purpose { step: step.name(), priority: 0, volumes: Vec::new(), evidence: Value::Null };
        let (work, target) = (Work::new(step, purpose, None)?, Target::new(Subject::SharedState, Memory::default()));
        self.commands.push(Command::Start(Job { id, work, target }.into()));
        term.rounds.awaited = Some((id, nonce));
        Some(())
    }

    /// A probe that failed leaves the round to list. One that met a PV that had gone says nothing against the next.
    pub(super) fn take_in_failed_probe(&mut self, id: JobId, cause: Option<Cause>) {
        let rounds = &mut self.term.rounds;
        if rounds.awaited.as_ref().is_some_and(|(job, _)| *job == id) {
            rounds.awaited.take_if(|_| cause != Some(Cause::Denied));
            if let Some(RoundPhase::Probing { polled, .. }) =
                rounds.phase.take_if(|phase| matches!(phase, RoundPhase::Probing { .. }))
            {
                self.confirm(polled, false);
            }
        }
    }

    fn confirm(&mut self, polled: Polled, watch_is_current: bool) {
        self.term.cache.unsettled.clear();
        let (cache, needs) = (&self.term.cache, &polled.needs);
        let named = |kind, name: &Symbol| (kind, Scope::Name(name.clone()));
        let mut objects: BTreeSet<_> = needs.nodes.iter().map(|name| named(Kind::Node, name)).collect();
        for name in &needs.namespaces {
            objects.extend([Kind::PersistentVolumeClaim, Kind::Pod].map(|kind| (kind, Scope::Namespace(name.clone()))));
        }
        if self.settings.policy.order.rereads_all_claims() {
            objects.insert((Kind::PersistentVolumeClaim, Scope::All));
        }
        if !needs.last_use_of.is_empty() {
            // `keep` on a namespace holds its claims, and no watch shows that.
            objects.insert((Kind::Namespace, Scope::All));
        }
        let pvs_of = |id: &VolumeId| cache.index.pvs_by_volume.iter(id).map(|pv| &pv.meta.key.name);
        match watch_is_current {
            true => {
                objects.extend(needs.volumes.iter().flat_map(pvs_of).map(|name| named(Kind::PersistentVolume, name)))
            }
            false => objects.extend([(Kind::PersistentVolume, Scope::All)]),
        }
        let settles = (!watch_is_current || !needs.attachments_of.is_subset(&cache.settled)).then(|| cache.released());
        if settles.is_some() {
            objects.insert((Kind::VolumeAttachment, Scope::All));
        } else {
            let records =
                needs.attachments_of.iter().flat_map(pvs_of).flat_map(|pv| cache.index.attachments_by_pv.iter(pv));
            objects.extend(records.map(|record| named(Kind::VolumeAttachment, &record.meta.key.name)));
            objects.extend(needs.records.iter().map(|name| named(Kind::VolumeAttachment, name)));
        }
        self.commands.push(Command::Confirm(Request {
            instances: needs.instances.clone(),
            objects,
            writes_of: needs.writes_of.clone(),
            last_use_of: needs.last_use_of.clone(),
        }));
        self.term.rounds.phase = Some(RoundPhase::Confirming { polled, backlog: Backlog::new(), settles });
    }

    pub(super) fn take_in_confirmation(&mut self, confirmation: Result<Confirmation, Fault>) {
        let Some(RoundPhase::Confirming { polled, backlog, settles }) = self.term.rounds.phase.take() else { return };
        let Confirmation { coverage: confirmed, unread, instances, others, objects, writes, testimonies } =
            match confirmation {
                Ok(confirmation) => confirmation,
                Err(fault) => return self.end_round(Some(fault)),
            };
        let Polled { opened, began, ended, mut coverage, needs } = polled;
        let (protect, cache) = (&self.protection(), &mut self.term.cache);
        let has_all_pvs =
            objects.iter().any(|(kind, scope, _)| (kind, scope) == (&Kind::PersistentVolume, &Scope::All));
        if !has_all_pvs {
            coverage.volumes.clone_from(&needs.volumes);
        }
        let has_all_attachments = settles.map(|settles| cache.settled = &settles - &cache.unsettled).is_some();
        others.into_iter().for_each(|others| cache.replace_other_clusters(others));
        if let Some(writes) = writes {
            if let (Some(why), None) = (&writes.fault, &cache.inventory.account.writes.fault) {
                tracing::warn!("orphans are detached without a check for writes to them: {why}");
            }
            cache.inventory.account.writes.take_in(writes);
        }
        cache.inventory.account.testimonies.extend(testimonies);
        cache.replace_instances(&confirmed.instances, instances);
        objects.into_iter().for_each(|(kind, scope, found)| cache.replace(kind, &scope, found, protect));
        coverage.attachments_of =
            if has_all_attachments { coverage.volumes.clone() } else { &needs.attachments_of & &cache.settled };
        cache.changes.touched.volumes.extend(coverage.volumes.clone());
        cache.changes.subjects.extend(needs.records.iter().cloned().map(Subject::VolumeAttachment));
        // What was polled of these has been dropped since, tags and all.
        coverage.volumes.retain(|id| cache.inventory.account.absent.get(id) != Some(&Absence::Outdated));
        coverage.records = needs.records;
        coverage.add(confirmed);
        self.set_back(&unread);
        self.replan(Some(&Read { opened, began, extent: Extent::Round(coverage.into()) }));

        // Only now: a watch may lag behind the read, and must not weaken it. If it is ahead, this
        // calls the step off before it has begun.
        backlog.into_values().for_each(|change| self.term.cache.apply(change, protect));
        let is_too_slow = (self.now() - began.instant) + LEAST_USEFUL_LIFE > EVIDENCE_LIFE;
        if is_too_slow && self.now() - ended > EVIDENCE_LIFE / 2 {
            self.narrow(needs.namespaces);
        } else {
            self.term.rounds.most_steps = self.term.rounds.most_steps.and_then(|most| most.checked_mul(WIDENING));
        }
        self.replan(None);

        self.term.rounds.slow_reads = if is_too_slow { self.term.rounds.slow_reads + 1 } else { 0 };
        let fault = Fault::refusal("three reads in a row took over 10 s, which is too slow to act on")
            .fixed_by("check the load on the API server and limits.reads");
        self.end_round(Some(fault).filter(|_| self.term.rounds.slow_reads >= MOST_SLOW_READS));
    }

    /// The same round again would be as slow, so the next serves one step. If even that is too much, its
    /// namespaces wait, to let the others go first.
    fn narrow(&mut self, namespaces: BTreeSet<Symbol>) {
        let slow = Coverage { namespaces, ..Coverage::default() };
        let has_others = self.term.agenda.iter().any(|(_, it)| it.step().is_some() && !slow.overlaps(&it.needs));
        if self.term.rounds.most_steps.replace(1) == Some(1) && has_others {
            let fault = Fault::new(Cause::Unavailable, "reading its namespace takes too long to act on");
            self.set_back(&vec![(slow, Fault { retry_after: Some(SLOW_NAMESPACE_WAITS), ..fault })]);
        }
    }

    fn end_round(&mut self, fault: Option<Fault>) {
        let (now, failed) = (self.now(), fault.is_some());
        self.term.rounds.phase = None;
        self.note_faults(Channel::Round, fault);
        if failed {
            self.term.rounds.retry_at = now + self.retry_delay();
        } else {
            self.term.rounds.took = (now - self.term.rounds.last.unwrap_or(now)).min(EVIDENCE_LIFE / 2);
            self.notify(Update::Observed);
        }
    }
}
