//! Plans again what has changed, and starts the steps that the evidence at hand justifies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Channel, Command, EVIDENCE_LIFE, Job, Purpose, Sweep, Target, Work,
    agenda::{AgendaEntry, Item},
    cache::Changes,
    tracker::{News, StartedStep},
};
use crate::domain::{
    advice::Wording,
    inventory::Coverage,
    judge::Judge,
    judgement::Judgement,
    model::{Class, IDS_PER_CALL, Instant, Time, to_the_second},
    plan::{Assessment, Destructive, Grounds, Planner, Step, Subject, Task},
    work::Outcome,
};

/// The search for the volume that spoils a batch must not hold up the rest.
const SEARCH_PRIORITY: u8 = 4;
/// The least write rate at which two permits come within half the life of a read.
const RATE_FOR_TWO_PERMITS: f64 = 0.4;

/// A read that has just been taken in.
pub struct Read {
    /// A step that ended later must wait for the next one.
    pub opened: Instant,
    /// When the volumes began to be read, from which the evidence ages.
    pub began: Time,
    pub extent: Extent,
}

pub enum Extent {
    Listing,
    /// The first half of a round.
    Poll,
    Round(Box<Coverage>),
}

/// A step that is justified, with all that its job takes.
struct Draft {
    step: Step,
    target: Target,
    evidence: Value,
    started: StartedStep,
}

impl Sweep {
    pub(super) fn replan(&mut self, read: Option<&Read>) {
        let (now, is_service, changes) =
            (self.context.now, self.is_service(), std::mem::take(&mut self.term.cache.changes));
        let (settings, cache) = (&self.settings, &self.term.cache);
        let judge = Judge::indexed(&cache.inventory, &cache.index, &settings.policy, now.wall);
        let planner = Planner { judge: &judge, as_of: read.map_or(now, |read| read.began).wall };
        let (subjects, mut tasks, mut again) = (self.affected_by(&changes, &planner), BTreeMap::new(), Vec::new());
        for subject in &subjects {
            let task = planner.plan(subject, &|subject| self.term.tracker.memory(subject));
            let review = self.term.tracker.review(subject, task.as_ref(), now, is_service);
            again.extend((review.finished.is_some() || review.is_forgotten).then(|| subject.clone()));
            self.commands.extend(review.cancel.map(Command::Cancel));
            if let Some((work, id)) = review.finished.zip(subject.volume()) {
                if work.outcome == Some(Outcome::DeletedByKubernetes) {
                    let evidence = json!(work.began_on.evidence(&*settings.wording));
                    self.commands.push(Command::JournalRemoval(id.clone(), evidence));
                }
                self.commands.push(Command::Notify(News::Finished(work).into_update(&*settings.wording)));
            }
            self.term.agenda.set(
                subject,
                task.as_ref().map(|task| AgendaEntry::new(task, &cache.inventory.account, settings.dry_run)),
            );
            tasks.extend(task.map(|task| (subject, task)));
        }

        let justified =
            tasks.keys().filter_map(|subject| self.term.agenda.get(subject)).filter(|item| self.justifies(read, *item));
        let (on_sight, after_read): (Vec<Item>, _) =
            justified.partition(|(_, entry)| entry.step().is_some_and(Step::is_taken_on_sight));
        let round = read.filter(|read| matches!(read.extent, Extent::Round(_))).map(|read| read.began.instant);
        let after_read = round
            .map_or_else(|| after_read.clone(), |began| self.choose(after_read.iter().copied(), now.instant - began));
        let draft = |(subject, entry): Item| Some(self.draft(subject, &tasks[subject], entry.step()?, read));
        let drafts = on_sight.into_iter().chain(after_read).filter_map(draft).collect();

        self.start(drafts, round);
        self.term.cache.changes.subjects.extend(again);
        self.term.replan_at = None;
        self.term.agenda.sum_up(&self.term.tracker);
        self.commands.push(Command::Survey);
        if !self.wants_read() && self.outage.has(Channel::Round) {
            self.note_faults(Channel::Round, None);
        }
    }

    fn affected_by<'a>(&self, changes: &'a Changes, planner: &Planner<'a>) -> BTreeSet<Subject> {
        // Whether an untracked volume may go depends on how many others are untracked.
        let is_queued_untracked = |(subject, entry): &Item| {
            entry.class == Some(Class::Untracked)
                && matches!(entry.step(), Some(Step::Destructive(_)))
                && self.term.tracker.is_busy(subject)
        };
        let is_affected = |item @ (_, entry): &Item| {
            changes.everything
                || is_queued_untracked(item)
                || changes.agenda
                || entry.needs.overlaps(&changes.touched)
                || entry.waits_until().into_iter().chain(entry.read_by).any(|due| due <= planner.judge.now)
        };
        let mut subjects = match changes.everything {
            true => planner.subjects().into_iter().chain(self.term.tracker.subjects().cloned()).collect(),
            false => BTreeSet::from_iter(changes.touched.volumes.iter().flat_map(|id| planner.subjects_of(id))),
        };
        subjects.extend(
            self.term.agenda.iter().filter(is_affected).map(|(subject, _)| subject).chain(&changes.subjects).cloned(),
        );
        subjects
    }

    fn justifies(&self, read: Option<&Read>, (subject, entry): Item) -> bool {
        let (Some(step), tracker) = (entry.step().filter(|_| self.term.is_running), &self.term.tracker) else {
            return false;
        };
        if step.is_taken_on_sight() {
            return !tracker.is_busy(subject);
        }
        let is_destructive = matches!(step, Step::Destructive(_));
        read.filter(|read| tracker.was_idle_at(subject, read.opened)).is_some_and(|read| match &read.extent {
            // A listing does not ask CloudWatch.
            Extent::Listing => !is_destructive && entry.needs.last_use_of.is_empty(),
            Extent::Poll => false,
            Extent::Round(coverage) => {
                coverage.includes(&entry.needs) && (!is_destructive || self.now() < read.began.instant + EVIDENCE_LIFE)
            }
        })
    }

    fn draft(&self, subject: &Subject, task: &Task, step: &Step, read: Option<&Read>) -> Draft {
        let wording = &*self.settings.wording;
        let mut target = Target::new(subject.clone(), self.term.tracker.memory(subject).cloned().unwrap_or_default());
        let judgement = task.assessment().map(Judgement::new);
        let mut evidence = json!(judgement.as_ref().map(|judgement| judgement.evidence(wording)));
        match &task.grounds {
            Grounds::Other(why) => (evidence, target.notice) = (json!({"message": why}), why.clone()),
            Grounds::Volume(volume) => {
                target.notice = notice(volume, judgement.as_ref(), step, wording);
                (target.place, target.mark, target.carries_mark) =
                    (Some(volume.place()), volume.mark.clone(), volume.carries_mark());
                let limits = &self.settings.policy.config.limits;
                (target.deletes_per_hour, target.saving) = (limits.deletes_per_hour, volume.saving());
                target.removal = volume.removal(&target.memory).map(Box::new);
                target.has_one_permit = volume.place().is_tag() && limits.writes.per_second < RATE_FOR_TWO_PERMITS;
            }
        }
        evidence["readAt"] = json!(read.map(|read| read.began.wall));
        if let Step::Destructive(Destructive::Snapshot { tags, .. }) = step
            && !tags.dropped.is_empty()
        {
            evidence["droppedTags"] = json!(tags.dropped);
        }
        Draft { step: step.clone(), target, evidence, started: StartedStep::new(subject, task, step, judgement) }
    }

    /// Steps that can share a call do, up to the size that none of them has been refused at.
    fn start(&mut self, drafts: Vec<Draft>, round: Option<Instant>) {
        let mut batches: Vec<(Draft, Vec<StartedStep>)> = Vec::new();
        for draft in drafts {
            let has_room = |(first, others): &&mut (Draft, Vec<StartedStep>)| {
                let limit = draft.target.memory.retries.batch_limit;
                first.step.is_batched()
                    && (first.step.name(), first.target.memory.retries.batch_limit) == (draft.step.name(), limit)
                    && others.len() + 1 < limit.unwrap_or(IDS_PER_CALL)
            };
            match draft.step.is_batched().then(|| batches.iter_mut().find(has_room)).flatten() {
                Some((_, others)) => others.push(draft.started),
                None => batches.push((draft, Vec::new())),
            }
        }
        for (Draft { step, target, evidence, started }, others) in batches {
            let started_steps = Vec::from_iter([started].into_iter().chain(others));
            let priority = target.memory.retries.batch_limit.map_or(step.priority(), |_| SEARCH_PRIORITY);
            let volumes = started_steps.iter().flat_map(|started| started.volumes.clone()).collect();
            let Some(work) = Work::new(step.clone(), Purpose { step: step.name(), priority, volumes, evidence }, round)
            else {
                continue;
            };
            let id = self.term.tracker.start_job(started_steps, round.map(|began| began + EVIDENCE_LIFE));
            self.commands.push(Command::Start(Job { id, work, target }.into()));
        }
    }
}

/// The text for the Event that goes with a change of the volume's mark.
fn notice(volume: &Assessment, judgement: Option<&Judgement>, step: &Step, wording: &dyn Wording) -> String {
    let (message, action) = (&volume.verdict.finding.message, volume.verdict.action);
    let keep = judgement.and_then(|judgement| judgement.how_to_keep.as_ref());
    let keep = keep.map(|advice| format!(". To keep it: {}", wording.command(advice))).unwrap_or_default();
    match volume.due {
        Some(_) if volume.verdict.class == Some(Class::ExpiredClaim) && step.is_announcement() => {
            let cost = judgement.and_then(|judgement| judgement.facts.monthly_cost);
            let cost =
                cost.map_or("Its price is not known".into(), |dollars| format!("It costs ${dollars:.2} a month"));
            format!("{cost}, and {message}{keep}")
        }
        Some(due) if step.is_announcement() => format!("{message}; due to {action} at {}{keep}", to_the_second(due)),
        _ => format!("its mark is cleared: {message}"),
    }
}
