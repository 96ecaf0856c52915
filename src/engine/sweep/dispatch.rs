//! Plans again what has changed, and starts the steps that the evidence at hand justifies.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    Command, EVIDENCE_LIFE, Job, Purpose, Settings, Target, Work,
    agenda::{Agenda, AgendaEntry, Item},
    cache::{Cache, Changes},
    choice::Chooser,
    tracker::{Review, StartedStep, Tracker, VolumeUpdate},
};
use crate::domain::{
    advice::Wording,
    inventory::Coverage,
    judgement::Judgement,
    model::{Class, IDS_PER_CALL, Instant, Moment, Time, to_the_second},
    plan::{Assessment, Destructive, Grounds, Planner, Step, Subject, Task},
    work::Outcome,
};

/// Changes come in bursts. The dispatcher waits this long, so that one pass of the planner serves a whole burst.
pub const REPLAN_DELAY: Duration = Duration::from_millis(100);
/// The low priority of the smaller batches that search for the volume that made a batch fail. That search must not
/// delay other work.
const SEARCH_PRIORITY: u8 = 4;
/// The lowest write rate at which two permits come within half the life of a read's evidence.
const RATE_FOR_TWO_PERMITS: f64 = 0.4;

/// A read that has just been taken in.
pub struct Read {
    /// When the read as a whole began. A subject whose last step ended after this must wait for the next read.
    pub opened: Instant,
    /// When the volumes began to be read. The age of the evidence counts from this time.
    pub began: Time,
    pub extent: Extent,
}

/// What a read has covered.
pub enum Extent {
    Listing,
    /// The first half of a round.
    Poll,
    Round(Box<Coverage>),
}

/// A step that is justified, with everything that is needed to make a job of it.
struct Draft {
    step: Step,
    target: Target,
    evidence: Value,
    started: StartedStep,
}

/// Decides when to plan again, keeps the agenda up to date, and starts jobs.
#[derive(Default)]
pub struct Dispatcher {
    /// When to plan for the changes that have come in, if any have.
    replan_at: Option<Instant>,
}

/// What stays the same during one pass of the planner.
pub struct Pass<'a> {
    settings: &'a Settings,
    now: Time,
    /// The read that was just taken in. Without one, only steps that are taken on sight can start.
    read: Option<&'a Read>,
    chooser: Chooser<'a>,
    may_start_steps: bool,
}

impl Dispatcher {
    pub fn replan_soon(&mut self, now: Instant) {
        self.replan_at.get_or_insert(now + REPLAN_DELAY);
    }

    pub fn is_replan_pending(&self) -> bool {
        self.replan_at.is_some()
    }

    /// When to plan again: for changes that have come in, or because a subject's wait ends.
    pub fn due(&self, agenda: &Agenda, now: Time, interval: Duration) -> Option<Instant> {
        let wait_ends = agenda.first_wait_ends().map(|due| now.instant + due.after(now.wall).min(interval));
        self.replan_at.into_iter().chain(wait_ends).min()
    }

    /// Plans again for each subject that the changes in the cache affect, and starts the steps that are justified.
    pub fn replan(
        &mut self,
        pass: &Pass,
        cache: &mut Cache,
        agenda: &mut Agenda,
        tracker: &mut Tracker,
    ) -> Vec<Command> {
        let Pass { settings, now, read, .. } = *pass;
        let changes = std::mem::take(&mut cache.changes);
        let judge = cache.judge(&settings.policy, now.wall);
        let planner = Planner { judge: &judge, as_of: read.map_or(now, |read| read.began).wall };
        let subjects = affected_by(&changes, &planner, agenda, tracker);

        let mut commands = Vec::new();
        let mut justified = BTreeMap::new();
        let mut to_plan_again = Vec::new();
        for subject in &subjects {
            let task = planner.plan(subject, &|subject| tracker.memory(subject));
            let review = tracker.review(subject, task.as_ref(), now, settings.is_service());
            if review.finished.is_some() || review.is_forgotten {
                to_plan_again.push(subject.clone());
            }
            commands.extend(commands_after(review, subject, &*settings.wording));
            let entry = task.as_ref().map(|task| AgendaEntry::new(task, &cache.inventory.account, settings.dry_run));
            agenda.set(subject, entry);
            // A task is large, and a pass may plan thousands. Only tasks whose step is justified are kept.
            if let Some(task) = task
                && agenda.get(subject).is_some_and(|item| pass.justifies(item, tracker))
            {
                justified.insert(subject, task);
            }
        }

        let drafts = pass.draft_steps(&justified, agenda, tracker);
        commands.extend(start_jobs(drafts, pass.round_began(), tracker));
        cache.changes.subjects.extend(to_plan_again);
        self.replan_at = None;
        agenda.sum_up(tracker);
        commands.push(Command::Survey);
        commands
    }
}

impl<'a> Pass<'a> {
    pub fn new(
        settings: &'a Settings,
        now: Time,
        read: Option<&'a Read>,
        chooser: Chooser<'a>,
        may_start_steps: bool,
    ) -> Self {
        Self { settings, now, read, chooser, may_start_steps }
    }

    /// When the evidence began to be read, if this pass follows a whole round.
    fn round_began(&self) -> Option<Instant> {
        self.read.filter(|read| matches!(read.extent, Extent::Round(_))).map(|read| read.began.instant)
    }

    /// Drafts the steps of the justified tasks that fit the write limit.
    fn draft_steps(&self, tasks: &BTreeMap<&Subject, Task>, agenda: &Agenda, tracker: &Tracker) -> Vec<Draft> {
        let items = tasks.keys().filter_map(|subject| agenda.get(subject));
        let (on_sight, mut after_read): (Vec<Item>, Vec<Item>) =
            items.partition(|(_, entry)| entry.step().is_some_and(Step::is_taken_on_sight));
        if let Some(began) = self.round_began() {
            after_read = self.chooser.choose(after_read.into_iter(), self.now.instant - began, tracker);
        }
        let draft = |(subject, entry): Item| Some(self.draft(subject, &tasks[subject], entry.step()?, tracker));
        on_sight.into_iter().chain(after_read).filter_map(draft).collect()
    }

    /// Whether the read of this pass is evidence enough for the subject's step.
    fn justifies(&self, (subject, entry): Item, tracker: &Tracker) -> bool {
        let Some(step) = entry.step() else { return false };
        if !self.may_start_steps {
            return false;
        }
        if step.is_taken_on_sight() {
            return !tracker.is_busy(subject);
        }
        let Some(read) = self.read else { return false };
        if !tracker.was_idle_at(subject, read.opened) {
            return false;
        }
        let is_destructive = matches!(step, Step::Destructive(_));
        match &read.extent {
            // A listing does not ask CloudWatch, as a warning must. It would also start thousands of reminders at once.
            Extent::Listing => !is_destructive && !step.warns_owner(),
            Extent::Poll => false,
            Extent::Round(coverage) => {
                let is_fresh = self.now.instant < read.began.instant + EVIDENCE_LIFE;
                coverage.includes(&entry.needs) && (!is_destructive || is_fresh)
            }
        }
    }

    fn draft(&self, subject: &Subject, task: &Task, step: &Step, tracker: &Tracker) -> Draft {
        let wording = &*self.settings.wording;
        let mut target = Target::new(subject.clone(), tracker.memory(subject).cloned().unwrap_or_default());
        let judgement = task.assessment().map(Judgement::new);
        let mut evidence = json!(judgement.as_ref().map(|judgement| judgement.evidence(wording)));
        match &task.grounds {
            Grounds::Other(why) => {
                evidence = json!({"message": why});
                target.notice = why.clone();
            }
            Grounds::Volume(volume) => {
                target.notice = notice(volume, judgement.as_ref(), step, wording);
                target.mark_location = Some(volume.mark_location());
                target.mark = volume.mark.clone();
                target.carries_mark = volume.carries_mark();
                let limits = &self.settings.policy.config.limits;
                target.deletes_per_hour = limits.deletes_per_hour;
                target.saving = volume.saving();
                target.removal = volume.removal(&target.memory).map(Box::new);
                target.has_one_permit =
                    volume.mark_location().is_tag() && limits.writes.per_second < RATE_FOR_TWO_PERMITS;
            }
        }
        evidence["readAt"] = json!(self.read.map(|read| read.began.wall));
        if let Step::Destructive(Destructive::Snapshot { tags, .. }) = step
            && !tags.dropped.is_empty()
        {
            evidence["droppedTags"] = json!(tags.dropped);
        }
        Draft { step: step.clone(), target, evidence, started: StartedStep::new(subject, task, step, judgement) }
    }
}

/// The subjects whose plan may be out of date.
fn affected_by<'a>(
    changes: &'a Changes,
    planner: &Planner<'a>,
    agenda: &Agenda,
    tracker: &Tracker,
) -> BTreeSet<Subject> {
    // Whether an untracked volume may go depends on how many others are untracked.
    let is_queued_untracked = |(subject, entry): &Item| {
        entry.class == Some(Class::Untracked)
            && matches!(entry.step(), Some(Step::Destructive(_)))
            && tracker.is_busy(subject)
    };
    let is_affected = |item @ (_, entry): &Item| {
        changes.everything
            || is_queued_untracked(item)
            || changes.agenda
            || entry.needs.overlaps(&changes.touched)
            || entry.waits_until().into_iter().chain(entry.read_by).any(|due| due <= planner.judge.now)
    };
    let mut subjects = BTreeSet::new();
    if changes.everything {
        subjects.extend(planner.subjects());
        subjects.extend(tracker.subjects().cloned());
    } else {
        subjects.extend(changes.touched.volumes.iter().flat_map(|id| planner.subjects_of(id)));
    }
    subjects.extend(agenda.iter().filter(is_affected).map(|(subject, _)| subject.clone()));
    subjects.extend(changes.subjects.iter().cloned());
    subjects
}

/// Cancels a job that the new plan has overtaken, and reports work that the new plan shows to be finished.
fn commands_after(review: Review, subject: &Subject, wording: &dyn Wording) -> Vec<Command> {
    let mut commands = Vec::from_iter(review.cancel.map(Command::Cancel));
    if let Some((work, id)) = review.finished.zip(subject.volume()) {
        if work.outcome == Some(Outcome::DeletedByKubernetes) {
            let evidence = json!(work.began_on.evidence(wording));
            commands.push(Command::JournalRemoval(id.clone(), evidence));
        }
        commands.push(Command::Notify(VolumeUpdate::Finished(work).into_update(wording)));
    }
    commands
}

/// Makes jobs of the drafts. Steps that can share a call are put in one job, up to their limit on the size of a batch.
fn start_jobs(drafts: Vec<Draft>, round_began: Option<Instant>, tracker: &mut Tracker) -> Vec<Command> {
    let mut batches: Vec<(Draft, Vec<StartedStep>)> = Vec::new();
    for draft in drafts {
        let has_room = |(first, others): &&mut (Draft, Vec<StartedStep>)| {
            let limit = draft.target.memory.retries.batch_limit;
            first.step.is_batched()
                && (first.step.name(), first.target.memory.retries.batch_limit) == (draft.step.name(), limit)
                && others.len() + 1 < limit.unwrap_or(IDS_PER_CALL)
        };
        let batch = if draft.step.is_batched() { batches.iter_mut().find(has_room) } else { None };
        match batch {
            Some((_, others)) => others.push(draft.started),
            None => batches.push((draft, Vec::new())),
        }
    }
    let mut commands = Vec::new();
    for (Draft { step, target, evidence, started }, others) in batches {
        let started_steps = Vec::from_iter([started].into_iter().chain(others));
        let priority = target.memory.retries.batch_limit.map_or(step.priority(), |_| SEARCH_PRIORITY);
        let volumes = started_steps.iter().flat_map(|started| started.volumes.clone()).collect();
        let Some(work) =
            Work::new(step.clone(), Purpose { step: step.name(), priority, volumes, evidence }, round_began)
        else {
            continue;
        };
        let id = tracker.start_job(started_steps, round_began.map(|began| began + EVIDENCE_LIFE));
        commands.push(Command::Start(Job { id, work, target }.into()));
    }
    commands
}

/// The text for the Event that goes with a change of the volume's mark.
fn notice(volume: &Assessment, judgement: Option<&Judgement>, step: &Step, wording: &dyn Wording) -> String {
    let message = &volume.verdict.finding.message;
    let action = volume.verdict.action;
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
