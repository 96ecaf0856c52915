//! What the end of a step, or a read that failed, means for its subject.

use std::{collections::BTreeSet, time::Duration};

use super::{Applied, Channel, Command, Halt, StepResult, Sweep};
use crate::{
    domain::{
        inventory::Coverage,
        model::Cause,
        plan::{Attempt, Bookkeeping, Destructive, Ending, Next, Place, Step, Subject},
    },
    engine::{
        observe::Unread,
        pace::delay,
        ports::{KubeEvent, StepOutcome, Update},
    },
};

/// A step, or without one the read before it.
struct Ended<'a> {
    step: Option<&'a Step>,
    result: &'a Result<(), Halt>,
    /// How many subjects shared the call.
    batch: usize,
    /// Whether it has a mark that shows it started.
    is_started: bool,
}

impl Sweep {
    pub(super) fn take_in_result(&mut self, StepResult { id, target, facts, applied, result }: StepResult) {
        let now = self.context.now;
        let Some(started_steps) = self.term.tracker.finish_job(id, &target.subject, facts, &applied, now.instant)
        else {
            if let Err(halt) = result {
                self.take_in_failed_probe(id, if let Halt::Call(fault) = halt { Some(fault.cause) } else { None });
            }
            return;
        };
        let volumes = BTreeSet::from_iter(started_steps.iter().flat_map(|started| started.volumes.clone()));
        let protection = self.protection();
        for write in &applied {
            self.term.cache.reflect(write, &volumes, now.wall, &protection);
            if matches!(write, Applied::Cloud { .. }) {
                self.term.listings.note_newer_read(Coverage {
                    volumes: volumes.clone(),
                    snapshots_of: volumes.clone(),
                    ..Coverage::default()
                });
            }
        }
        self.term.cache.changes.touched.volumes.extend(volumes);
        for started in &started_steps {
            let ended = Ended {
                step: Some(&started.step),
                result: &result,
                batch: started_steps.len(),
                is_started: started.is_started,
            };
            if let (Some(message), Some(Place::Pv(pv))) = (self.conclude(&started.subject, &ended), &target.place) {
                let event =
                    KubeEvent { object: pv.clone(), warning: true, reason: "RemovalFailed", message, at: now.wall };
                self.commands.push(Command::Post(event));
            }
        }
    }

    /// A part of a read that failed counts as a failed call for each subject that needed it.
    pub(super) fn set_back(&mut self, unread: &Unread) {
        let waiting = self.term.agenda.iter().filter(|(subject, entry)| {
            !matches!(entry.next, None | Some(Next::Wait(_))) && !self.term.tracker.is_busy(subject)
        });
        let affected = Vec::from_iter(waiting.filter_map(|(subject, entry)| {
            Some((subject.clone(), &unread.iter().find(|(part, _)| part.overlaps(&entry.needs))?.1))
        }));
        for (subject, fault) in affected {
            self.conclude(
                &subject,
                &Ended { step: None, result: &Err(Halt::Blocked(fault.clone())), batch: 1, is_started: false },
            );
        }
    }

    /// Returns what is said of a failure.
    fn conclude(&mut self, subject: &Subject, ended: &Ended) -> Option<String> {
        let (is_once, mut ending) = (!self.is_service(), self.ending(subject, ended));
        let news = self.term.tracker.conclude(subject, ended.step, &mut ending, self.context.now, is_once);
        self.commands.extend(news.map(|news| Command::Notify(news.into_update(&*self.settings.wording))));
        self.term.cache.changes.subjects.insert(subject.clone());
        match (&ending, ended.step) {
            _ if !is_once => {}
            (Ending::Done, Some(Step::Destructive(Destructive::DeletePod { pod, .. }))) => {
                self.tally.deleted_pods.push(pod.key.clone())
            }
            (Ending::Done, Some(Step::Destructive(Destructive::ExpireSnapshot(id)))) => {
                self.tally.expired_snapshots.push(id.clone())
            }
            (Ending::Postponed, Some(Step::Destructive(Destructive::ExpireSnapshot(id)))) if matches!(ended.result, Err(Halt::Call(fault)) if fault.cause == Cause::Locked) =>
            {
                self.tally.locked_snapshots.insert(id.clone());
            }
            // A person's order does not depend on the right to keep the totals.
            (Ending::Failed(_), _)
                if *subject == Subject::SharedState && !self.settings.policy.order.tends_cluster() => {}
            (Ending::Done, Some(Step::Destructive(Destructive::DeleteRecord { record, .. }))) => {
                self.tally.deleted_records.push(record.key.name.clone())
            }
            (Ending::Failed(why), _) => self.tally.failures.entry(why.clone()).or_default().push(subject.clone()),
            _ => {}
        }
        let (outcome, failure) = match ending {
            Ending::Done => (StepOutcome::Done, None),
            Ending::Postponed => (StepOutcome::Postponed, None),
            Ending::Retry => (StepOutcome::Retried, None),
            Ending::Failed(why) => (StepOutcome::Failed, Some(format!("{subject}: {why}"))),
        };
        self.notify(Update::Step { step: ended.step.map_or("read", Step::name), outcome });
        failure.inspect(|message| tracing::warn!("{message}"))
    }

    fn ending(&mut self, subject: &Subject, ended: &Ended) -> Ending {
        let (now, interval, is_service) = (self.context.now.wall, self.interval(), self.is_service());
        let retries = &mut self.term.tracker.memory_mut(subject).retries;
        let fault = match (ended.result, ended.step) {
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
            (Err(Halt::Unjournalled(fault)), _) if is_service => {
                self.note_faults(Channel::Journal, Some(fault.clone()));
                return Ending::Postponed;
            }
            (Err(Halt::Call(fault) | Halt::Blocked(fault) | Halt::Unjournalled(fault)), _) => fault,
        };
        let attempt = Attempt {
            now,
            delay: delay::after(retries.attempts + 1, &mut self.dice),
            interval,
            is_paced: matches!(ended.result, Err(Halt::Call(_)))
                && ended.step.is_some_and(|step| step.call().is_some()),
            is_started: ended.is_started,
            in_outage: self.outage.will_pass(),
            batch: ended.batch,
        };
        let ending = retries.note_fault(fault, &attempt);
        if ending == Ending::Retry && retries.gives_up.is_none() {
            tracing::info!("{subject}: {fault}; it will be read and judged again");
        }
        ending
    }
}
