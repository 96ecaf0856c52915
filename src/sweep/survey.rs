//! One pass of the judge and the planner over the inventory, and the choice among its tasks.

use std::{collections::BTreeMap, time::Duration};

use super::flights::Flights;
use crate::{
    inventory::{Absence, Coverage},
    judge::Judge,
    model::{Timestamp, VolumeId},
    pace::Lane,
    plan::{Assessment, Chore, Next, Planner, Step, Subject, Wait},
    ports::Ec2Action,
};

/// Steps that need no AWS permit still add namespaces to a read that must stay quick.
const UNPACED_STEPS_PER_READ: usize = 100;

pub struct Survey<'a> {
    /// All but the volumes that are simply healthy.
    pub volumes: Vec<Assessment<'a>>,
    pub chores: Vec<Chore>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Everything,
    /// The volumes that were not simply healthy at the last survey. In a large cluster, judging
    /// the rest would use up the life of a round's evidence.
    InHand,
}

#[derive(Clone, Copy)]
pub enum About<'s> {
    Volume(&'s Assessment<'s>),
    Chore(&'s Chore),
}

pub struct Task<'s> {
    pub subject: Subject,
    pub next: &'s Next,
    pub about: About<'s>,
}

impl<'s> Task<'s> {
    pub fn step(&self) -> Option<&'s Step> {
        if let Next::Do(step) = self.next { Some(step) } else { None }
    }

    pub fn needs(&self) -> Coverage {
        match self.about {
            About::Volume(assessment) => assessment.needs(),
            About::Chore(chore) => chore.needs.clone(),
        }
    }

    /// A mark that is a tag takes a permit of its own, to announce the call.
    fn permits(&self) -> usize {
        1 + usize::from(matches!(self.about, About::Volume(assessment) if assessment.case.pvs.is_empty()))
    }

    fn marked_since(&self) -> Option<Timestamp> {
        if let About::Volume(assessment) = self.about { assessment.mark.as_ref().map(|mark| mark.since) } else { None }
    }
}

/// What the loop needs to remember of a survey.
#[derive(Default)]
pub struct Agenda {
    pub wants_read: bool,
    pub has_steps: bool,
    pub has_retries: bool,
    /// When the first wait ends.
    pub next_due: Option<Timestamp>,
}

impl<'a> Survey<'a> {
    /// Of every volume or, given `in_hand`, of those and the ones in flight.
    pub fn new(judge: &'a Judge<'a>, as_of: Timestamp, flights: &'a Flights, in_hand: Option<&'a [VolumeId]>) -> Self {
        let planner = Planner { judge, as_of };
        let mut ids = in_hand.map_or_else(|| judge.volume_ids(), |ids| ids.iter().collect());
        ids.extend(
            judge.inventory.absent.iter().filter(|(_, absence)| **absence == Absence::Outdated).map(|(id, _)| id),
        );
        ids.extend(flights.volume_ids());
        let assess = |id| {
            let memory = flights.memory(&Subject::Volume(Clone::clone(id)));
            let assessment = planner.assess(judge.case(id), memory.unwrap_or(&Default::default()));
            let is_dull =
                assessment.verdict.finding.reason.is_healthy() && assessment.next.is_none() && memory.is_none();
            (!is_dull).then_some(assessment)
        };
        let restrain = |chore: Chore| {
            let next = planner.restrain(chore.next, flights.memory(&chore.subject).unwrap_or(&Default::default()))?;
            Some(Chore { next, ..chore })
        };
        Self {
            volumes: ids.into_iter().filter_map(assess).collect(),
            chores: planner.chores(&|subject| flights.memory(subject)).into_iter().filter_map(restrain).collect(),
        }
    }

    /// Without the means to write, only finding out what a volume is remains.
    pub fn tasks(&self, can_write: bool) -> Vec<Task<'_>> {
        let volumes = self.volumes.iter().filter_map(|assessment| {
            let next = assessment.next.as_ref().filter(|next| can_write || **next == Next::Identify)?;
            Some(Task { subject: Subject::Volume(assessment.case.id.clone()), next, about: About::Volume(assessment) })
        });
        let chores = self.chores.iter().filter(|_| can_write);
        volumes
            .chain(chores.map(|chore| Task {
                subject: chore.subject.clone(),
                next: &chore.next,
                about: About::Chore(chore),
            }))
            .collect()
    }
}

impl Agenda {
    pub fn of<'s>(tasks: impl Iterator<Item = &'s Task<'s>>) -> Self {
        let mut agenda = Self::default();
        for task in tasks {
            if let Next::Wait(wait) = task.next {
                agenda.has_retries |= matches!(wait, Wait::Retry(_));
                agenda.next_due = agenda.next_due.into_iter().chain(wait.until()).min();
            } else {
                agenda.wants_read = true;
                agenda.has_steps |= task.step().is_some();
            }
        }
        agenda
    }
}

/// The steps that can get a permit within `window`, given those that wait for one already: by
/// priority, and then the longest marked first.
pub fn choose<'t, 's>(
    tasks: impl Iterator<Item = &'t Task<'s>>,
    waiting: &[&Step],
    lane: &Lane,
    window: Duration,
) -> Vec<&'t Task<'s>> {
    let mut ready: Vec<(&Task, &Step)> = tasks.filter_map(|task| Some((task, task.step()?))).collect();
    ready.sort_by_key(|(task, step)| (step.priority(), task.marked_since()));

    let mut by_action: BTreeMap<Ec2Action, usize> = BTreeMap::new();
    let mut by_priority: BTreeMap<u8, usize> = BTreeMap::new();
    for step in waiting {
        if let Some(action) = step.call() {
            *by_action.entry(action).or_default() += 1;
            *by_priority.entry(step.priority()).or_default() += 1;
        }
    }
    let (capacity, mut unpaced) = (lane.capacity(window), 0);
    ready.retain(|(task, step)| {
        let Some(action) = step.call() else {
            unpaced += 1;
            return unpaced <= UNPACED_STEPS_PER_READ;
        };
        let ahead: usize = by_priority.range(..=step.priority()).map(|(_, count)| count).sum();
        let alike = by_action.entry(action).or_default();
        let fits = (ahead == 0 || ahead + task.permits() <= capacity) && *alike < lane.capacity_of(action, window);
        *alike += usize::from(fits);
        *by_priority.entry(step.priority()).or_default() += usize::from(fits) * task.permits();
        fits
    });
    ready.into_iter().map(|(task, _)| task).collect()
}
