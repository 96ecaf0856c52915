//! Starts the steps that the evidence at hand justifies, and takes in how they end.

use std::time::Duration;

use futures::FutureExt;
use serde_json::json;

use super::{
    Channel, Mode, Sweep, cache,
    flights::{Launch, Note},
    reads::EVIDENCE_LIFE,
    survey::{self, About, Agenda, Extent, Survey, Task},
};
use crate::{
    clock::Instant,
    execute::{Halt, Job, Landing, Order, Warrant},
    inventory::Coverage,
    judge::Judge,
    model::{Timestamp, to_the_second},
    observe::Began,
    plan::{Attempt, Ending, Place, Proof, Step},
    ports::{Event, IDS_PER_CALL},
    report::Row,
    witness::{Sighting, StepOutcome},
};

pub enum Evidence {
    /// The inventory as it stands.
    Cache,
    Listing(Began),
    Round {
        opened: Instant,
        began: Began,
        coverage: Coverage,
    },
}

impl Sweep {
    /// Judges, lets `read` look at the tasks, and notes what the verdicts mean for the work in hand.
    pub(super) fn with_tasks<T>(
        &mut self,
        extent: Extent,
        as_of: Timestamp,
        read: impl FnOnce(&Self, &[Task]) -> T,
    ) -> T {
        let (started, now) = (self.clock.instant(), self.clock.now());
        self.inventory.state = self.observer.shared.latest();
        let judge = Judge::new(&self.inventory, &self.policy, now);
        let survey = Survey::new(&judge, as_of, &self.flights, (extent == Extent::InHand).then_some(&self.in_hand));
        let tasks = survey.tasks(self.gate.is_some());
        let result = read(self, &tasks);
        let agenda = Agenda::of(tasks.iter().filter(|task| !self.flights.is_busy(&task.subject)));
        let notes = self.flights.review(&survey, started, now);
        if extent == Extent::Everything && self.inventory.unknown.is_empty() {
            self.witness.saw(Sighting::Survey { judge: &judge, volumes: &survey.volumes });
        }
        let in_hand = survey.volumes.iter().map(|assessment| assessment.case.id.clone()).collect();

        (self.agenda, self.in_hand) = (agenda, in_hand);
        // `--once` reports on everything that it did, so it forgets nothing.
        for note in notes.into_iter().filter(|note| self.mode == Mode::Service || !matches!(note, Note::Forget(_))) {
            if let Some(row) = self.flights.note(note) {
                self.witness.saw(Sighting::Finished(row));
            }
        }
        if extent == Extent::Everything {
            self.schedule.survey_took = self.clock.instant() - started;
        }
        result
    }

    pub(super) fn choose<'t, 's>(
        &self,
        tasks: impl Iterator<Item = &'t Task<'s>>,
        evidence_age: Duration,
    ) -> Vec<&'t Task<'s>> {
        let waiting = self.flights.waiting(self.clock.instant());
        survey::choose(tasks, &waiting, &self.observer.pacer.writes, self.window(evidence_age))
    }

    pub(super) fn survey(&mut self) {
        self.schedule.survey_at = None;
        if !self.schedule.has_listed() {
            return;
        }
        self.dispatch(&Evidence::Cache);
        if !self.agenda.wants_read && self.trouble.has(Channel::Round) {
            self.report_on(Channel::Round, None);
        }
        let is_active = self.is_active();
        if std::mem::replace(&mut self.was_active, is_active) && !is_active {
            self.witness.saw(Sighting::Idle);
        }
    }

    pub(super) fn dispatch(&mut self, evidence: &Evidence) {
        let (extent, as_of) = match evidence {
            Evidence::Cache | Evidence::Listing(_) => (Extent::Everything, self.clock.now()),
            Evidence::Round { began, .. } => (Extent::InHand, began.time),
        };
        let orders: Vec<(Order, Launch)> = self.with_tasks(extent, as_of, |sweep, tasks| {
            let justified =
                tasks.iter().filter(|task| task.step().is_some_and(|step| sweep.justifies(evidence, task, step)));
            let chosen = match evidence {
                Evidence::Round { began, .. } => sweep.choose(justified, sweep.clock.instant() - began.instant),
                _ => justified.collect(),
            };
            chosen.into_iter().filter_map(|task| Some(sweep.order(task, task.step()?, evidence))).collect()
        });
        let Some(gate) = self.gate.clone().filter(|_| !self.term.is_cancelled() && !orders.is_empty()) else { return };
        let mut batches: Vec<(usize, Vec<(Order, Launch)>)> = Vec::new();
        for (mut order, mut launch) in orders {
            let limit = self.flights.memory(&order.subject).and_then(|memory| memory.batch_limit);
            let limit = if order.step.is_batched() { limit.unwrap_or(IDS_PER_CALL) } else { 1 };
            let has_room = |(most, batch): &&mut (usize, Vec<(Order, Launch)>)| {
                *most == limit && batch.len() < limit && batch[0].0.step.name() == order.step.name()
            };
            match batches.iter_mut().filter(|_| limit > 1).find(has_room) {
                Some((_, batch)) => {
                    order.warrant.revoked = batch[0].0.warrant.revoked.clone();
                    launch.share(&order.warrant);
                    batch.push((order, launch));
                }
                None => batches.push((limit, vec![(order, launch)])),
            }
        }
        for (_, batch) in batches {
            let launch = |(order, launch): (Order, Launch)| {
                let memory = self.flights.launch(order.subject.clone(), launch);
                (order, memory)
            };
            let orders = batch.into_iter().map(launch).collect();
            self.jobs.push(Job::run(gate.clone(), orders).boxed_local());
        }
        self.survey_soon();
    }

    fn justifies(&self, evidence: &Evidence, task: &Task, step: &Step) -> bool {
        match (step.proof(), evidence) {
            (Proof::Seen, _) => !self.flights.is_busy(&task.subject),
            (Proof::Read, Evidence::Listing(began)) => self.flights.was_idle_at(&task.subject, began.instant),
            (proof, Evidence::Round { opened, began, coverage }) => {
                self.flights.was_idle_at(&task.subject, *opened)
                    && coverage.includes(&task.needs())
                    && (proof == Proof::Read || self.clock.instant() - began.instant < EVIDENCE_LIFE)
            }
            _ => false,
        }
    }

    fn order(&self, task: &Task, step: &Step, evidence: &Evidence) -> (Order, Launch) {
        let began = match evidence {
            Evidence::Cache => None,
            Evidence::Listing(began) | Evidence::Round { began, .. } => Some(began),
        };
        let (row, place, mark, notice) = match task.about {
            About::Chore(chore) => (None, None, None, chore.evidence.clone()),
            About::Volume(assessment) => {
                let message = &assessment.verdict.finding.message;
                let notice = match assessment.due.filter(|_| matches!(step, Step::Mark { .. })) {
                    Some(due) => format!(
                        "{message}; due to {} at {}. To keep it: {}",
                        assessment.verdict.action,
                        to_the_second(due),
                        assessment.case.how_to_keep()
                    ),
                    None => format!("its mark is cleared: {message}"),
                };
                (Some(Row::new(assessment)), Some(assessment.place()), assessment.mark.clone(), notice)
            }
        };
        let mut grounds = row.as_ref().map_or_else(|| json!({"message": notice}), |row| json!(row));
        grounds["readAt"] = json!(began.map(|began| began.time));
        let warrant = Warrant {
            step: step.name(),
            // The search for the volume that spoils a batch must not hold up the rest.
            priority: match self.flights.memory(&task.subject).and_then(|memory| memory.batch_limit) {
                Some(_) => 3,
                None => step.priority(),
            },
            protects: step.protects(),
            volumes: task.needs().volumes.into_iter().collect(),
            evidence: grounds,
            expires: began.filter(|_| step.proof() == Proof::Fresh).map(|began| began.instant + EVIDENCE_LIFE),
            revoked: self.term.child_token(),
        };
        let launch = Launch::new(task, step, &warrant, row);
        let deletes_per_hour = self.policy.config.limits.deletes_per_hour;
        let carries_mark = matches!(task.about, About::Volume(assessment) if assessment.carries_mark());
        let (subject, step) = (task.subject.clone(), step.clone());
        (Order { subject, step, warrant, place, mark, carries_mark, notice, deletes_per_hour }, launch)
    }

    fn ending(&mut self, landing: &mut Landing) -> Ending {
        let (now, subject, memory) = (self.clock.now(), &landing.subject, &mut landing.memory);
        let (fault, is_paced) = match (&landing.result, &landing.step) {
            (Ok(()), Step::GiveUp(why)) if !landing.is_started => {
                memory.rest(now, Duration::MAX);
                return Ending::Failed(why.clone());
            }
            (Ok(()), step) => {
                memory.succeed();
                return if let Step::GiveUp(why) = step { Ending::Failed(why.clone()) } else { Ending::Done };
            }
            (Err(Halt::Postponed(why)), step) => {
                tracing::debug!("{subject}: {} postponed, because {why}", step.name());
                return Ending::Postponed;
            }
            (Err(Halt::Blocked(fault)), _)
                if self.mode == Mode::Service && self.gate.as_ref().is_some_and(|gate| gate.journal_has_failed()) =>
            {
                self.report_on(Channel::Journal, Some(fault.clone()));
                return Ending::Postponed;
            }
            (Err(Halt::Blocked(fault)), _) => (fault, false),
            (Err(Halt::Call(fault)), step) => (fault, step.call().is_some()),
        };
        let attempt = Attempt {
            now,
            delay: self.observer.pacer.delay_after(memory.attempts + 1),
            interval: self.policy.config.interval.0,
            is_paced,
            is_started: landing.is_started,
            in_outage: self.trouble.is_outage(),
            batch: landing.batch,
        };
        let ending = memory.note_fault(fault, &attempt);
        if ending == Ending::Retry && memory.gives_up.is_none() {
            tracing::info!("{subject}: {fault}; it will be read and judged again");
        }
        ending
    }

    pub(super) fn land(&mut self, mut landing: Landing) {
        let now = self.clock.now();
        landing.applied.iter().for_each(|applied| cache::reflect(&mut self.inventory, applied, now));
        let mut ending = self.ending(&mut landing);
        if let Some(row) = self.flights.land(&landing, &mut ending, self.clock.instant(), now, self.mode) {
            self.witness.saw(Sighting::Finished(row));
        }
        if let Ending::Failed(why) = &ending {
            let message = format!("{}: {why}", landing.subject);
            tracing::warn!("{message}");
            if let (Some(Place::Pv(pv)), Some(gate)) = (landing.place.take(), &self.gate) {
                gate.events.record(Event { object: pv, warning: true, reason: "RemovalFailed", message, at: now });
            }
        }
        match (&ending, &landing.step) {
            (Ending::Done, Step::Mark { .. }) => {
                if let Some(row) = self.flights.get(&landing.subject).and_then(|flight| flight.marked.as_ref()) {
                    self.witness.saw(Sighting::Marked(row));
                }
            }
            (Ending::Done, Step::DeletePod { pod, .. }) if self.mode == Mode::Once => {
                self.tally.deleted_pods.push(pod.key.clone())
            }
            (Ending::Done, Step::ExpireSnapshot(id)) if self.mode == Mode::Once => {
                self.tally.expired_snapshots.push(id.clone())
            }
            (Ending::Failed(why), _) if self.mode == Mode::Once => {
                self.tally.failures.entry(why.clone()).or_default().push(landing.subject.clone());
            }
            _ => {}
        }
        let outcome = match ending {
            Ending::Done => StepOutcome::Done,
            Ending::Postponed => StepOutcome::Postponed,
            Ending::Retry => StepOutcome::Retried,
            Ending::Failed(_) => StepOutcome::Failed,
        };
        self.witness.saw(Sighting::Step { step: landing.step.name(), outcome });
        self.survey_soon();
    }
}
