//! What this process has done, and is doing, to each subject.

use std::{collections::BTreeMap, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    Mode,
    survey::{About, Survey, Task},
};
use crate::{
    clock::Instant,
    execute::{Applied, Landing, Warrant},
    inventory::Absence,
    model::{Action, Class, InstanceId, MINUTE, Moment, Pv, Timestamp, VolumeId, VolumeState},
    plan::{Assessment, Awaited, Ending, Memory, Next, Proof, Step, Subject},
    policy::Protect,
    ports::CloudChange,
    report::{Outcome, Row},
    stored::mark::Mark,
};

/// How long a finished subject is remembered, which outlasts any lag in reads.
const REMEMBERED: Duration = MINUTE.saturating_mul(2);
/// A step that succeeds this often in a row is being undone by someone.
const MOST_REPEATS: u32 = 5;
const REST: Duration = MINUTE.saturating_mul(5);

#[derive(Default)]
pub struct Flights(BTreeMap<Subject, Flight>);

#[derive(Default)]
pub struct Flight {
    memory: Memory,
    busy: Option<Busy>,
    ended: Option<Instant>,
    last_done: Option<(Step, u32)>,
    /// The volume as it was when work began, and what has come of that.
    pub work: Option<Row>,
    hosts: Vec<InstanceId>,
    /// The volume as it was when this process last marked it.
    pub marked: Option<Row>,
}

struct Busy {
    step: Step,
    expires: Option<Instant>,
    revoked: CancellationToken,
    /// For a volume, the verdict and the mark that the step rests on.
    premise: Option<(Option<Class>, Action, Option<String>)>,
}

/// What [`Flights::review`] found, to be applied once the survey no longer borrows the flights.
pub enum Note {
    Void(VolumeId, String),
    Stalled(VolumeId, Option<Timestamp>),
    Concluded(VolumeId, Outcome),
    Forget(Subject),
}

/// A step that is about to start.
pub struct Launch {
    busy: Busy,
    /// For an orphan, its row and the instances that it is to be detached from.
    volume: Option<(Row, Vec<InstanceId>)>,
}

fn premise(assessment: &Assessment) -> (Option<Class>, Action, Option<String>) {
    (assessment.verdict.class, assessment.verdict.action, assessment.mark.as_ref().map(|mark| mark.id()))
}

impl Launch {
    pub fn new(task: &Task, step: &Step, warrant: &Warrant, row: Option<Row>) -> Self {
        let assessment = if let About::Volume(assessment) = task.about { Some(assessment) } else { None };
        let busy = Busy {
            step: step.clone(),
            expires: warrant.expires,
            revoked: warrant.revoked.clone(),
            premise: assessment.map(premise),
        };
        let hosts = assessment.and_then(|a| Some(a.case.targets(a.verdict.class?).into_iter().cloned().collect()));
        Self { busy, volume: row.zip(hosts) }
    }

    /// The steps of one batch are called off together.
    pub fn share(&mut self, warrant: &Warrant) {
        self.busy.revoked = warrant.revoked.clone();
    }
}

impl Flights {
    pub fn get(&self, subject: &Subject) -> Option<&Flight> {
        self.0.get(subject)
    }

    pub fn memory(&self, subject: &Subject) -> Option<&Memory> {
        self.0.get(subject).map(|flight| &flight.memory)
    }

    pub fn volume_ids(&self) -> impl Iterator<Item = &VolumeId> {
        self.0.keys().filter_map(|subject| if let Subject::Volume(id) = subject { Some(id) } else { None })
    }

    /// The volumes that EC2 agreed to delete, for which a listing without them is proof enough.
    pub fn deleted(&self) -> impl Iterator<Item = &VolumeId> {
        self.volume_ids()
            .filter(|id| self.memory(&Subject::Volume((*id).clone())).is_some_and(|memory| memory.delete_accepted))
    }

    pub fn is_busy(&self, subject: &Subject) -> bool {
        self.0.get(subject).is_some_and(|flight| flight.busy.is_some())
    }

    /// Whether a read that opened at `opened` began after the subject's previous step ended.
    pub fn was_idle_at(&self, subject: &Subject, opened: Instant) -> bool {
        self.0
            .get(subject)
            .is_none_or(|flight| flight.busy.is_none() && flight.ended.is_none_or(|ended| ended <= opened))
    }

    /// The steps in flight that may yet want a permit.
    pub fn waiting(&self, now: Instant) -> Vec<&Step> {
        let busy = self.0.values().filter_map(|flight| flight.busy.as_ref());
        busy.filter(|busy| busy.expires.is_some_and(|expires| now < expires)).map(|busy| &busy.step).collect()
    }

    /// Another janitor may have led in between, so only what is true regardless is kept.
    pub fn begin_term(&mut self) {
        for flight in self.0.values_mut() {
            (flight.memory.stored_at, flight.memory.unsent, flight.memory.attempts) = (None, false, 0);
            flight.memory.is_lifted = false;
        }
    }

    /// A spell as Retain voids the mark, even if it is over before the next survey.
    pub fn notice(&mut self, pv: &Pv, protect: &Protect) {
        let mark = pv.mark.as_deref().and_then(Mark::parse).filter(|mark| mark.class == Class::Released);
        if let Some((mark, id)) = mark.zip(pv.volume.clone()).filter(|_| protect.keeps_disk_of(pv) || !pv.is_released())
        {
            self.note(Note::Void(id, mark.id()));
        }
    }

    /// Returns the memory that the step works with.
    pub fn launch(&mut self, subject: Subject, launch: Launch) -> Memory {
        let flight = self.0.entry(subject).or_default();
        match (launch.volume, &launch.busy.step) {
            (Some((row, _)), Step::Mark { .. }) => flight.marked = Some(row),
            (None, _) | (_, Step::Unmark(_)) => {}
            (_, Step::ClearRecords { .. }) if flight.work.is_some() => {}
            _ if flight.memory.unconcluded => {}
            (Some((row, hosts)), _) => {
                (flight.work, flight.hosts, flight.memory.unconcluded) = (Some(row), hosts, true)
            }
        }
        flight.busy = Some(launch.busy);
        flight.memory.clone()
    }

    /// Takes in how a step ended, and returns the row of a volume whose work that ends.
    pub fn land(
        &mut self,
        landing: &Landing,
        ending: &mut Ending,
        now: Instant,
        time: Timestamp,
        mode: Mode,
    ) -> Option<&Row> {
        let flight = self.0.entry(landing.subject.clone()).or_default();
        let Memory { voided, unconcluded, .. } = std::mem::take(&mut flight.memory);
        flight.memory = Memory { voided, unconcluded, ..landing.memory.clone() };
        (flight.busy, flight.ended) = (None, Some(now));

        if *ending == Ending::Done {
            let repeats =
                flight.last_done.take().filter(|(step, _)| *step == landing.step).map_or(1, |(_, count)| count + 1);
            if repeats < MOST_REPEATS {
                flight.last_done = Some((landing.step.clone(), repeats));
            } else {
                *ending = Ending::Failed(format!(
                    "its step {} succeeds, but something keeps undoing it",
                    landing.step.name()
                ));
                flight.memory.rest_until = Some(time.plus(REST));
            }
        }
        if let Ending::Failed(_) = ending {
            flight.memory.unconcluded = false;
            // Else a long sweep could outlast its own back-offs, and never end.
            if mode == Mode::Once {
                flight.memory.rest_until = Some(Timestamp::MAX);
            }
        }
        let row = flight.work.as_mut()?;
        for applied in &landing.applied {
            match applied {
                Applied::Cloud { change: CloudChange::CreateSnapshot { .. }, created } => {
                    row.snapshot.clone_from(created)
                }
                Applied::Cloud { change: CloudChange::DetachVolume { force: true, .. }, .. } => row.forced = true,
                _ => {}
            }
        }
        match ending {
            Ending::Failed(why) => (row.outcome, row.error) = (Some(Outcome::Failed), Some(why.clone())),
            Ending::Done if row.class == Some(Class::Vanished) && std::mem::take(&mut flight.memory.unconcluded) => {
                row.outcome = Some(Outcome::Cleared);
            }
            _ => return None,
        }
        Some(row)
    }

    /// Calls off the steps that a survey no longer supports, and finds what it means for the rest.
    pub fn review(&self, survey: &Survey, now: Instant, time: Timestamp) -> Vec<Note> {
        let mut notes = Vec::new();
        let has_chore = |subject: &Subject| survey.chores.iter().any(|chore| chore.subject == *subject);
        let is_old = |flight: &Flight| {
            flight.busy.is_none()
                && !flight.memory.unconcluded
                && flight.ended.is_none_or(|ended| now > ended + REMEMBERED)
        };
        for (subject, flight) in
            self.0.iter().filter(|(subject, _)| !matches!(subject, Subject::Volume(_)) && !has_chore(subject))
        {
            match &flight.busy {
                Some(busy) if busy.step.proof() == Proof::Fresh => busy.revoked.cancel(),
                _ if is_old(flight) => notes.push(Note::Forget(subject.clone())),
                _ => {}
            }
        }
        for assessment in &survey.volumes {
            let (id, subject) = (assessment.case.id, Subject::Volume(assessment.case.id.clone()));
            let flight = self.0.get(&subject);
            if let Some(mark) = &assessment.voids {
                notes.push(Note::Void(id.clone(), mark.clone()));
            }
            let is_stalling = matches!(assessment.next, Some(Next::Await(Awaited::Available | Awaited::Deletion)));
            match flight.and_then(|flight| flight.memory.stalled_since) {
                None if is_stalling => notes.push(Note::Stalled(id.clone(), Some(time))),
                Some(_) if matches!(assessment.next, Some(Next::Wait(_) | Next::Await(Awaited::Detach))) => {
                    notes.push(Note::Stalled(id.clone(), None))
                }
                _ => {}
            }
            let Some(flight) = flight else { continue };
            match &flight.busy {
                Some(busy) if busy.is_overtaken_by(assessment) => busy.revoked.cancel(),
                Some(_) => {}
                None if flight.memory.unconcluded => {
                    notes.extend(flight.conclusion(assessment).map(|outcome| Note::Concluded(id.clone(), outcome)))
                }
                None if is_old(flight) && assessment.next.is_none() && assessment.voids.is_none() => {
                    notes.push(Note::Forget(subject))
                }
                None => {}
            }
        }
        notes
    }

    /// Returns the row of a volume whose work the note ends.
    pub fn note(&mut self, note: Note) -> Option<&Row> {
        match note {
            Note::Void(id, mark) => self.0.entry(Subject::Volume(id)).or_default().memory.voided = Some(mark),
            Note::Stalled(id, since) => self.0.entry(Subject::Volume(id)).or_default().memory.stalled_since = since,
            Note::Forget(subject) => drop(self.0.remove(&subject)),
            Note::Concluded(id, outcome) => {
                let flight = self.0.get_mut(&Subject::Volume(id))?;
                flight.memory.unconcluded = false;
                if matches!(outcome, Outcome::Deleted | Outcome::DeletedByKubernetes) {
                    // If it comes back from the Recycle Bin, it starts afresh.
                    flight.memory.mark = None;
                }
                let row = flight.work.as_mut()?;
                row.outcome = Some(outcome);
                return Some(row);
            }
        }
        None
    }
}

impl Busy {
    fn is_overtaken_by(&self, assessment: &Assessment) -> bool {
        self.premise.as_ref().is_some_and(|(class, action, mark)| {
            (*class, *action) != (assessment.verdict.class, assessment.verdict.action)
                || (mark.is_some() && *mark == assessment.voids)
        })
    }
}

impl Flight {
    fn conclusion(&self, assessment: &Assessment) -> Option<Outcome> {
        let (work, case, verdict) = (self.work.as_ref()?, &assessment.case, &assessment.verdict);
        let is_gone = self.memory.delete_accepted
            || case.volume.is_some_and(|volume| volume.state == VolumeState::Deleting)
            || matches!(case.absence(), Some(Absence::Unlisted | Absence::Gone));
        let is_detached =
            case.volume.is_some_and(|volume| self.hosts.iter().all(|host| volume.attachment_to(host).is_none()));
        match work.class {
            Some(Class::Vanished) if verdict.finding.reason.is_healthy() => Some(Outcome::Cleared),
            Some(Class::Vanished) => verdict.ends_orphanhood().then_some(Outcome::Spared),
            _ if is_gone && self.memory.delete_sent => Some(Outcome::Deleted),
            _ if is_gone => Some(Outcome::DeletedByKubernetes),
            _ if work.action == Action::Detach && is_detached => Some(Outcome::Detached),
            class => (verdict.ends_orphanhood() || verdict.class.is_some_and(|now| Some(now) != class))
                .then_some(Outcome::Spared),
        }
    }
}
