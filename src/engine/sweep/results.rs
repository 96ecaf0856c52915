//! What the end of a step, or a read that failed, means for its subject.

use std::{collections::BTreeSet, time::Duration};

use super::{Applied, Command, Halt, JobId, Settings, StepResult, agenda::Agenda, cache::Cache, tracker::Tracker};
use crate::{
    domain::{
        inventory::Coverage,
        model::{Cause, Fault, ObjectRef, Time},
        plan::{Attempt, Bookkeeping, Ending, MarkLocation, Next, Step, Subject},
    },
    engine::{
        observe::Unread,
        pace::delay,
        ports::{KubeEvent, StepOutcome, Update},
    },
};

/// Applies results to the tracker and the cache. It is made for one result, and keeps nothing of its own.
pub struct Results<'a> {
    settings: &'a Settings,
    now: Time,
    tracker: &'a mut Tracker,
    cache: &'a mut Cache,
}

/// What a job that has ended was doing.
pub enum JobEnd {
    Steps {
        /// The step of each subject that shared the job.
        steps: Vec<EndedStep>,
        /// The job's volumes and their snapshots, if the job wrote to EC2.
        written_in_ec2: Option<Box<Coverage>>,
    },
    /// A probe was written. A probe is a change to a PV: when the watch delivers it, the watch is known to be current.
    WrittenProbe,
    /// A probe could not be written. `cause` is present if the call was sent.
    FailedProbe { id: JobId, cause: Option<Cause> },
}

/// One subject's step that has ended, or the read before its step that has failed.
pub struct EndedStep {
    subject: Subject,
    /// `None` for a read that failed.
    step: Option<Step>,
    result: Result<(), Halt>,
    /// How many subjects shared the call.
    batch: usize,
    /// Whether the subject's mark shows that work on it has started.
    is_started: bool,
    /// The PV that gets a Kubernetes Event if the step has failed.
    pv: Option<ObjectRef>,
}

impl EndedStep {
    /// A failed read for each subject that has work to do, no job in flight, and needed a part that is `unread`.
    pub fn blocked_by(unread: &Unread, agenda: &Agenda, tracker: &Tracker) -> Vec<Self> {
        let mut blocked = Vec::new();
        for (subject, entry) in agenda.iter() {
            if matches!(entry.next, None | Some(Next::Wait(_))) || tracker.is_busy(subject) {
                continue;
            }
            if let Some((_, fault)) = unread.iter().find(|(part, _)| part.overlaps(&entry.needs)) {
                let result = Err(Halt::Blocked(fault.clone()));
                blocked.push(Self {
                    subject: subject.clone(),
                    step: None,
                    result,
                    batch: 1,
                    is_started: false,
                    pv: None,
                });
            }
        }
        blocked
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn step(&self) -> Option<&Step> {
        self.step.as_ref()
    }

    /// Why the journal could not be written, if that is what stopped the step.
    pub fn journal_fault(&self) -> Option<&Fault> {
        if let Err(Halt::Unjournalled(fault)) = &self.result { Some(fault) } else { None }
    }

    /// Whether the call was refused because its snapshot is locked.
    pub fn met_a_lock(&self) -> bool {
        matches!(&self.result, Err(Halt::Call(fault)) if fault.cause == Cause::Locked)
    }
}

impl<'a> Results<'a> {
    pub fn new(settings: &'a Settings, now: Time, tracker: &'a mut Tracker, cache: &'a mut Cache) -> Self {
        Self { settings, now, tracker, cache }
    }

    /// Stores what a job has learnt and written. Each step that is returned must then be passed to [`Self::conclude`].
    pub fn finish_job(&mut self, StepResult { id, target, facts, applied, result }: StepResult) -> JobEnd {
        // A probe is the only job that the tracker does not know.
        let Some(started_steps) = self.tracker.finish_job(id, &target.subject, facts, &applied, self.now.instant)
        else {
            return match result {
                Ok(()) => JobEnd::WrittenProbe,
                Err(Halt::Call(fault)) => JobEnd::FailedProbe { id, cause: Some(fault.cause) },
                Err(_) => JobEnd::FailedProbe { id, cause: None },
            };
        };
        let volumes = BTreeSet::from_iter(started_steps.iter().flat_map(|started| started.volumes.clone()));
        let protection = self.cache.inventory.protection(&self.settings.policy);
        for write in &applied {
            self.cache.apply_own_write(write, &volumes, self.now.wall, &protection);
        }
        let mut written_in_ec2 = None;
        if applied.iter().any(|write| matches!(write, Applied::Cloud { .. })) {
            let written = Coverage { volumes: volumes.clone(), snapshots_of: volumes.clone(), ..Coverage::default() };
            written_in_ec2 = Some(Box::new(written));
        }
        self.cache.changes.touched.volumes.extend(volumes);

        let batch = started_steps.len();
        let pv = if let Some(MarkLocation::Pv(pv)) = target.mark_location { Some(pv) } else { None };
        let steps = started_steps.into_iter().map(|started| EndedStep {
            subject: started.subject,
            step: Some(started.step),
            result: result.clone(),
            batch,
            is_started: started.is_started,
            pv: pv.clone(),
        });
        JobEnd::Steps { steps: steps.collect(), written_in_ec2 }
    }

    /// Decides whether a step is done, is tried again or has failed. Returns that, and the commands that report it.
    pub fn conclude(&mut self, ended: &EndedStep, in_outage: bool, rng: &mut fastrand::Rng) -> (Ending, Vec<Command>) {
        let subject = &ended.subject;
        let is_once = !self.settings.is_service();
        let mut ending = self.update_retries(ended, in_outage, rng);
        let mut commands = Vec::new();
        if let Some(update) = self.tracker.conclude(subject, ended.step(), &mut ending, self.now, is_once) {
            commands.push(Command::Notify(update.into_update(&*self.settings.wording)));
        }
        self.cache.changes.subjects.insert(subject.clone());

        let outcome = match ending {
            Ending::Done => StepOutcome::Done,
            Ending::Postponed => StepOutcome::Postponed,
            Ending::Retry => StepOutcome::Retried,
            Ending::Failed(_) => StepOutcome::Failed,
        };
        commands.push(Command::Notify(Update::Step { step: ended.step().map_or("read", Step::name), outcome }));
        if let Ending::Failed(why) = &ending {
            let message = format!("{subject}: {why}");
            tracing::warn!("{message}");
            if let Some(pv) = &ended.pv {
                let event = KubeEvent {
                    object: pv.clone(),
                    warning: true,
                    reason: "RemovalFailed",
                    message,
                    at: self.now.wall,
                };
                commands.push(Command::Post(event));
            }
        }
        (ending, commands)
    }

    /// Counts the result in the subject's retries, which decide how the step ends.
    fn update_retries(&mut self, ended: &EndedStep, in_outage: bool, rng: &mut fastrand::Rng) -> Ending {
        let subject = &ended.subject;
        let now = self.now.wall;
        let retries = &mut self.tracker.memory_mut(subject).retries;
        let fault = match (&ended.result, ended.step()) {
            (Ok(()), Some(Step::Bookkeeping(Bookkeeping::GiveUp(why)))) => {
                if ended.is_started {
                    retries.succeed()
                } else {
                    retries.rest(now, Duration::MAX)
                }
                return Ending::Failed(why.clone());
            }
            (Ok(()), Some(step)) if step.protects() && !retries.was_protecting => {
                // Clearing up after a failed step, such as a half-written warning, must not reset that step's back-off.
                let failures = retries.failures;
                retries.succeed();
                retries.failures = failures;
                return Ending::Done;
            }
            (Ok(()), _) => {
                retries.succeed();
                return Ending::Done;
            }
            (Err(Halt::Postponed(why)), _) => {
                tracing::debug!("{subject}: postponed, because {why}");
                return Ending::Postponed;
            }
            // The service ends its term when it cannot write the journal, so this does not count against the subject.
            (Err(Halt::Unjournalled(_)), _) if self.settings.is_service() => return Ending::Postponed,
            (Err(Halt::Call(fault) | Halt::Blocked(fault) | Halt::Unjournalled(fault)), _) => fault,
        };
        let attempt = Attempt {
            now,
            delay: delay::after(retries.attempts + 1, rng),
            interval: self.settings.interval(),
            is_paced: matches!(ended.result, Err(Halt::Call(_)))
                && ended.step().is_some_and(|step| step.call().is_some()),
            is_started: ended.is_started,
            in_outage,
            batch: ended.batch,
        };
        let ending = retries.note_fault(fault, &attempt);
        if ending == Ending::Retry && retries.gives_up.is_none() {
            tracing::info!("{subject}: {fault}; it will be read and judged again");
        }
        ending
    }
}
