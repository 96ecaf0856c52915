//! What this process has done, and is doing, to each subject.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Applied, JobId};
use crate::{
    domain::{
        advice::Wording,
        inventory::Absence,
        judge::Reason,
        judgement::Judgement,
        model::{
            Action, Class, CloudChange, InstanceId, Instant, MINUTE, Moment, Pv, Time, Timestamp, VolumeId, VolumeState,
        },
        plan::{Assessment, AwaitedEnding, Destructive, Ending, Fact, Memory, Next, Step, Subject, Task},
        policy::Protection,
        row::Row,
        stored::{mark::Mark, takeover},
        work::{Outcome, WorkDone},
    },
    engine::ports::Update,
};

/// How long a finished subject is remembered. This is longer than any lag in reads.
const REMEMBERED: Duration = MINUTE.saturating_mul(2);
/// A step that succeeds this often in a row is being undone by someone.
const MOST_REPEATS: u32 = 5;
/// How long a subject is left alone after its step was undone too often.
const REST: Duration = MINUTE.saturating_mul(5);

#[derive(Default)]
pub struct Tracker {
    /// The values are boxed because the map's nodes are often half empty, and an empty slot is as large as a value.
    subjects: BTreeMap<Subject, Box<Tracked>>,
    /// The steps of each job in flight, and when the evidence for them expires if it came from a round.
    jobs: BTreeMap<JobId, (Vec<StartedStep>, Option<Instant>)>,
    last_job: JobId,
}

/// What is tracked of one subject. The large fields that most subjects leave empty are boxed, to save memory.
#[derive(Default)]
struct Tracked {
    memory: Memory,
    job: Option<JobId>,
    ended: Option<Instant>,
    /// The last step that succeeded, and how many times in a row it did.
    last_done: Option<(Step, u32)>,
    work: Option<Box<WorkDone>>,
    /// The instances that the volume is to be detached from.
    hosts: Vec<InstanceId>,
    /// The volume as it was when its marking began.
    marked: Option<Box<Judgement>>,
}

/// One subject's step, and what it rests on.
pub struct StartedStep {
    pub subject: Subject,
    pub step: Step,
    pub volumes: BTreeSet<VolumeId>,
    /// Whether the volume's mark shows that work on it had already started.
    pub is_started: bool,
    /// For a volume, its class, its action and the id of its mark.
    premise: Option<(Option<Class>, Action, Option<String>)>,
    /// For an orphan, its judgement and the instances that it is to be detached from.
    orphan: Option<(Judgement, Vec<InstanceId>)>,
}

#[derive(Default)]
pub struct Review {
    pub cancel: Option<JobId>,
    pub finished: Option<WorkDone>,
    pub is_forgotten: bool,
}

/// What has become of a volume, for the listeners.
pub enum VolumeUpdate {
    Marked(Judgement),
    Finished(WorkDone),
}

impl VolumeUpdate {
    pub fn into_update(self, wording: &dyn Wording) -> Update<'static> {
        match self {
            Self::Marked(judgement) => Update::Marked(Row::new(judgement, wording).into()),
            Self::Finished(work) => Update::Finished(Row::of_work(work, wording).into()),
        }
    }
}

impl StartedStep {
    pub fn new(subject: &Subject, task: &Task, step: &Step, judgement: Option<Judgement>) -> Self {
        let volume = task.assessment();
        let mark = volume.and_then(|volume| volume.mark.as_ref());
        Self {
            subject: subject.clone(),
            step: step.clone(),
            volumes: task.needs.volumes.clone(),
            is_started: mark.is_some_and(|mark| mark.last.is_some()),
            premise: volume.map(|volume| (volume.verdict.class, volume.verdict.action, mark.map(Mark::id))),
            orphan: judgement
                .zip(volume.and_then(|it| Some(it.case.targets(it.verdict.class?).into_iter().cloned().collect()))),
        }
    }

    /// Whether the planner's new task means that this step should be cancelled.
    fn is_overtaken_by(&self, task: Option<&Task>) -> bool {
        match (&self.premise, task.and_then(Task::assessment)) {
            (Some((class, action, mark)), Some(now)) => {
                (*class, *action) != (now.verdict.class, now.verdict.action) || (mark.is_some() && *mark == now.voids)
            }
            _ => {
                !self.step.protects()
                    && task.is_none_or(|task| matches!(&task.next, Some(Next::Do(step)) if step.protects()))
            }
        }
    }
}

impl Tracker {
    /// The part of the tracker that the next term may keep.
    pub fn for_next_term(self) -> Self {
        let keep = |Tracked { memory, work, hosts, ended, .. }| Tracked {
            memory: memory.lasting(),
            work,
            hosts,
            ended,
            ..Tracked::default()
        };
        Self {
            subjects: self.subjects.into_iter().map(|(subject, it)| (subject, Box::new(keep(*it)))).collect(),
            ..Self::default()
        }
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.subjects.keys()
    }

    pub fn memory(&self, subject: &Subject) -> Option<&Memory> {
        self.subjects.get(subject).map(|tracked| &tracked.memory)
    }

    pub fn memory_mut(&mut self, subject: &Subject) -> &mut Memory {
        &mut self.subjects.entry(subject.clone()).or_default().memory
    }

    pub fn work(&self, subject: &Subject) -> Option<&WorkDone> {
        self.subjects.get(subject)?.work.as_deref()
    }

    /// The volumes that EC2 agreed to delete. If a listing lacks such a volume, that is enough proof that it is gone.
    pub fn deleted(&self) -> impl Iterator<Item = &VolumeId> {
        let accepted = self.subjects.iter().filter(|(_, tracked)| tracked.memory.removal.is_delete_accepted());
        accepted.filter_map(|(subject, _)| subject.volume())
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn is_busy(&self, subject: &Subject) -> bool {
        self.subjects.get(subject).is_some_and(|tracked| tracked.job.is_some())
    }

    /// Whether a read that opened at `opened` began after the subject's previous step ended.
    pub fn was_idle_at(&self, subject: &Subject, opened: Instant) -> bool {
        self.subjects.get(subject).is_none_or(|tracked| tracked.job.is_none() && tracked.ended <= Some(opened))
    }

    pub fn steps_in_flight(&self) -> impl Iterator<Item = &Step> {
        self.jobs.values().map(|(started_steps, _)| &started_steps[0].step)
    }

    /// The steps in flight that may yet want a permit.
    pub fn waiting(&self, now: Instant) -> impl Iterator<Item = &Step> {
        self.jobs
            .values()
            .filter(move |(_, expires)| Some(now) < *expires)
            .map(|(started_steps, _)| &started_steps[0].step)
    }

    /// Notes a state of a PV that may be over before the planner next looks. If the PV is Retain, kept or not released
    /// for even a moment, its mark is void. If it has another deleter for even a moment, the takeover is broken.
    pub fn note_pv_change(&mut self, pv: &Pv, protect: &Protection) {
        if !takeover::stops_provisioner(pv)
            && let Some(tracked) = pv.volume.clone().and_then(|id| self.subjects.get_mut(&Subject::Volume(id)))
        {
            tracked.memory.takeovers.unbroken_since = None;
        }
        let is_wanted = protect.keeps_disk_of(pv) || !pv.is_released();
        if !is_wanted {
            return;
        }
        let mark = pv.mark.as_deref().and_then(Mark::parse);
        if let Some((mark, id)) = mark.filter(|mark| mark.class == Class::Released).zip(pv.volume.clone()) {
            self.memory_mut(&Subject::Volume(id)).voided = Some(mark.id());
        }
    }

    pub fn new_job_id(&mut self) -> JobId {
        self.last_job += 1;
        self.last_job
    }

    pub fn start_job(&mut self, mut started_steps: Vec<StartedStep>, expires: Option<Instant>) -> JobId {
        let id = self.new_job_id();
        for started in &mut started_steps {
            let tracked = self.subjects.entry(started.subject.clone()).or_default();
            tracked.job = Some(id);
            match (started.orphan.take(), &started.step) {
                (Some((judgement, _)), step) if step.is_announcement() => tracked.marked = Some(Box::new(judgement)),
                (None, _) => {}
                (_, step) if !step.is_removal() => {}
                (_, Step::Destructive(Destructive::ClearRecords { .. })) if tracked.work.is_some() => {}
                _ if tracked.memory.ending == AwaitedEnding::OfOwnWork => {}
                (Some((judgement, hosts)), _) => {
                    tracked.work = Some(Box::new(WorkDone::new(judgement)));
                    tracked.hosts = hosts;
                    tracked.memory.ending = AwaitedEnding::OfOwnWork;
                }
            }
        }
        self.jobs.insert(id, (started_steps, expires));
        id
    }

    /// Takes in what a job has learnt and done, and returns its steps. Returns `None` for a job that is not tracked,
    /// such as a probe.
    pub fn finish_job(
        &mut self,
        id: JobId,
        subject: &Subject,
        facts: Vec<(Fact, Timestamp)>,
        applied: &[Applied],
        now: Instant,
    ) -> Option<Vec<StartedStep>> {
        let (started_steps, _) = self.jobs.remove(&id)?;
        for started in &started_steps {
            let tracked = self.subjects.get_mut(&started.subject)?;
            tracked.job = None;
            tracked.ended = Some(now);
        }
        let tracked = self.subjects.get_mut(subject)?;
        for (fact, at) in facts {
            tracked.memory.take_in(fact, at);
        }
        for write in applied {
            match (write, &mut tracked.work) {
                (Applied::Cloud { change: CloudChange::CreateSnapshot { .. }, created }, Some(work)) => {
                    work.snapshot.clone_from(created)
                }
                (Applied::Cloud { change: CloudChange::DetachVolume { force: true, .. }, .. }, Some(work)) => {
                    work.forced = true
                }
                _ => {}
            }
        }
        Some(started_steps)
    }

    /// Takes in how a step ended. If `step` is `None`, it was the read before the step that failed. Returns the
    /// update about the volume, if there is one to report.
    pub fn conclude(
        &mut self,
        subject: &Subject,
        step: Option<&Step>,
        ending: &mut Ending,
        now: Time,
        is_once: bool,
    ) -> Option<VolumeUpdate> {
        let tracked = self.subjects.get_mut(subject)?;
        tracked.ended = Some(now.instant);
        if let Some(step) = step
            && *ending == Ending::Done
        {
            let repeats =
                tracked.last_done.take().filter(|(last, _)| step.repeats(last)).map_or(1, |(_, count)| count + 1);
            if repeats < MOST_REPEATS {
                tracked.last_done = Some((step.clone(), repeats));
            } else {
                *ending = Ending::Failed(format!("its step {} succeeds, but something keeps undoing it", step.name()));
                tracked.memory.retries.rest_until = Some(now.wall.plus(REST));
            }
        }
        let memory = &mut tracked.memory;
        let marked = tracked.marked.take();
        let outcome = match ending {
            Ending::Failed(why) => {
                if memory.ending == AwaitedEnding::OfOwnWork {
                    memory.ending = AwaitedEnding::None;
                }
                memory.retries.was_protecting = step.is_none_or(Step::protects);
                if is_once {
                    // `--once` never tries a failed subject again. Otherwise a long sweep could outlast its own
                    // back-offs, and never end.
                    memory.retries.rest_until = Some(Timestamp::MAX);
                }
                tracked.work.as_mut()?.error = Some(why.clone());
                Outcome::Failed
            }
            Ending::Done if marked.is_some() => return marked.map(|judgement| VolumeUpdate::Marked(*judgement)),
            Ending::Done
                if tracked.work.as_ref()?.began_on.verdict.class == Some(Class::Vanished)
                    && memory.ending == AwaitedEnding::OfOwnWork =>
            {
                Outcome::Cleared
            }
            _ => return None,
        };
        tracked.finish(outcome).map(VolumeUpdate::Finished)
    }

    /// Compares the planner's new task for a subject with the work in progress on that subject.
    pub fn review(&mut self, subject: &Subject, task: Option<&Task>, now: Time, may_forget: bool) -> Review {
        let volume = task.and_then(Task::assessment);
        if let Some(volume) = volume
            && (self.subjects.contains_key(subject) || Memory::is_needed_for(volume))
        {
            self.memory_mut(subject).review(volume, now.wall);
        }
        let Some(tracked) = self.subjects.get_mut(subject) else { return Review::default() };
        if let Some(job) = tracked.job {
            let is_overtaken = self.jobs[&job].0.iter().any(|it| it.subject == *subject && it.is_overtaken_by(task));
            return Review { cancel: is_overtaken.then_some(job), ..Review::default() };
        }
        if tracked.memory.ending != AwaitedEnding::None {
            let is_own_work = tracked.memory.ending == AwaitedEnding::OfOwnWork;
            // A snapshot whose reply was lost shows only in a read.
            if let Some((work, newest)) = tracked.work.as_mut().zip(volume.and_then(Assessment::newest_snapshot)) {
                work.snapshot = Some(newest.id.to_string());
            }
            let outcome = volume.and_then(|volume| tracked.conclusion(volume));
            let to_report = outcome.filter(|outcome| is_own_work || *outcome == Outcome::DeletedByKubernetes);
            if !is_own_work && volume.is_none_or(|volume| volume.verdict.ends_orphanhood()) {
                tracked.memory.ending = AwaitedEnding::None;
            }
            return Review { finished: to_report.and_then(|outcome| tracked.finish(outcome)), ..Review::default() };
        }
        // A mark that was seen to end must stay void until a verdict can have it cleared.
        let is_in_doubt =
            |volume: &Assessment| matches!(volume.verdict.finding.reason, Reason::Unreadable | Reason::Unconfirmed);
        let keeps_void =
            volume.is_some_and(|it| it.voids.is_some() || (tracked.memory.voided.is_some() && is_in_doubt(it)));
        let is_old = tracked.ended.is_none_or(|ended| now.instant > ended + REMEMBERED);
        let is_forgotten = may_forget && is_old && !keeps_void && task.is_none_or(|task| task.next.is_none());
        if is_forgotten {
            self.subjects.remove(subject);
        }
        Review { is_forgotten, ..Review::default() }
    }
}

impl Tracked {
    fn finish(&mut self, outcome: Outcome) -> Option<WorkDone> {
        self.memory.ending = AwaitedEnding::None;
        if matches!(outcome, Outcome::Deleted | Outcome::DeletedByKubernetes) {
            // If the volume comes back from the Recycle Bin, its grace period must start again.
            self.memory.own_mark = None;
        }
        let work = self.work.as_mut()?;
        if outcome == Outcome::Detached && work.began_on.verdict.class == Some(Class::Released) {
            self.memory.ending = AwaitedEnding::ByKubernetes;
        }
        work.outcome = Some(outcome);
        self.work.as_deref().cloned()
    }

    /// How the work on the volume has ended, if this assessment shows that it has.
    fn conclusion(&self, assessment: &Assessment) -> Option<Outcome> {
        let began = &self.work.as_ref()?.began_on.verdict;
        let case = &assessment.case;
        let verdict = &assessment.verdict;
        let is_gone = self.memory.removal.is_delete_accepted()
            || case.volume.is_some_and(|volume| volume.state == VolumeState::Deleting)
            || case.absence() == Some(Absence::Gone)
            || verdict.finding.reason == Reason::Cleared;
        let is_detached =
            case.volume.is_some_and(|volume| self.hosts.iter().all(|host| volume.attachment_to(host).is_none()));
        let awaits_hand_back = began.class == Some(Class::Released) && assessment.awaits_hand_back();
        match began.class {
            Some(Class::Vanished) if verdict.finding.reason.is_healthy() => Some(Outcome::Cleared),
            Some(Class::Vanished) => verdict.ends_orphanhood().then_some(Outcome::Spared),
            _ if is_gone && self.memory.removal.is_delete_sent() => Some(Outcome::Deleted),
            _ if is_gone => Some(Outcome::DeletedByKubernetes),
            _ if began.action == Action::Detach && is_detached && !awaits_hand_back => Some(Outcome::Detached),
            class => (verdict.ends_orphanhood() || verdict.class.is_some_and(|now| Some(now) != class))
                .then_some(Outcome::Spared),
        }
    }
}
