//! The planner's last word on every subject that is not simply healthy, and the choice among its steps.

use std::{collections::BTreeMap, time::Duration};

use super::{Sweep, tracker::Tracker};
use crate::domain::{
    inventory::{Absence, Account, Coverage},
    model::{AwsAction, Class, ObjectRef, Timestamp, VolumeId},
    plan::{Awaited, Next, Place, Step, Subject, Task},
};

/// Steps that need no AWS permit still add namespaces to a read that must stay quick.
const UNPACED_STEPS_PER_READ: usize = 100;

#[derive(Default)]
pub struct Agenda {
    entries: BTreeMap<Subject, AgendaEntry>,
    /// These five are of the subjects that have no step in flight.
    pub wants_read: bool,
    pub has_steps: bool,
    pub has_brief_waits: bool,
    /// When the first wait ends.
    pub next_due: Option<Timestamp>,
    /// When the first free volume is due for a read that keeps its last snapshot valid.
    pub read_by: Option<Timestamp>,
}

pub struct AgendaEntry {
    pub next: Option<Next>,
    pub needs: Coverage,
    pub class: Option<Class>,
    pub marked_since: Option<Timestamp>,
    /// The PV of an orphan that the janitor is to act on.
    pub pv: Option<ObjectRef>,
    pub is_taken_over: bool,
    pub read_by: Option<Timestamp>,
    /// A volume that only a lookup by id can prove gone.
    pub unlisted: Option<VolumeId>,
    /// A mark that is a tag takes a permit of its own, to announce the call.
    permits: usize,
}

pub type Item<'a> = (&'a Subject, &'a AgendaEntry);

impl AgendaEntry {
    /// Without the means to write, only finding out what a volume is remains.
    pub fn new(task: &Task, account: &Account, dry_run: bool) -> Self {
        let volume = task.assessment();
        let place = volume.filter(|volume| volume.due.is_some()).map(|volume| volume.place());
        Self {
            next: task.next.clone().filter(|next| !dry_run || (volume.is_some() && *next == Next::Identify)),
            needs: task.needs.clone(),
            class: volume.and_then(|volume| volume.verdict.class),
            marked_since: volume.and_then(|volume| Some(volume.mark.as_ref()?.since)),
            permits: 1 + usize::from(place.as_ref().is_some_and(Place::is_tag)),
            pv: if let Some(Place::Pv(pv)) = place { Some(pv) } else { None },
            is_taken_over: volume.is_some_and(|volume| volume.case.is_taken_over()),
            read_by: if dry_run { None } else { volume.and_then(|volume| volume.read_by) },
            unlisted: (task.needs.volumes.iter())
                .find(|id| account.absent.get(id) == Some(&Absence::Unlisted))
                .filter(|_| volume.is_some() || task.next == Some(Next::Identify))
                .cloned(),
        }
    }

    pub fn step(&self) -> Option<&Step> {
        if let Some(Next::Do(step)) = &self.next { Some(step) } else { None }
    }

    /// Whether only a read of Kubernetes can end its wait.
    pub fn awaits_kubernetes(&self) -> bool {
        self.next == Some(Next::Await(Awaited::Release))
    }

    pub fn waits_until(&self) -> Option<Timestamp> {
        if let Some(Next::Wait(wait)) = self.next { wait.until() } else { None }
    }
}

impl Agenda {
    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> {
        self.entries.iter()
    }

    pub fn get<'a>(&'a self, subject: &Subject) -> Option<Item<'a>> {
        self.entries.get_key_value(subject)
    }

    pub fn set(&mut self, subject: &Subject, entry: Option<AgendaEntry>) {
        match entry {
            Some(entry) => self.entries.insert(subject.clone(), entry),
            None => self.entries.remove(subject),
        };
    }

    pub fn sum_up(&mut self, tracker: &Tracker) {
        let idle = Vec::from_iter(
            self.entries.iter().filter(|(subject, entry)| entry.next.is_some() && !tracker.is_busy(subject)),
        );
        self.wants_read = idle.iter().any(|(_, entry)| !matches!(entry.next, Some(Next::Wait(_))));
        self.has_steps = idle.iter().any(|(_, entry)| entry.step().is_some());
        self.has_brief_waits =
            idle.iter().any(|(_, entry)| matches!(entry.next, Some(Next::Wait(wait)) if wait.is_brief()));
        self.read_by = idle.iter().filter_map(|(_, entry)| entry.read_by).min();
        self.next_due = idle.iter().filter_map(|(_, entry)| entry.waits_until()).min();
    }
}

pub fn needs_of<'a>(items: impl IntoIterator<Item = Item<'a>>) -> Coverage {
    let mut needs = Coverage::default();
    items.into_iter().for_each(|(_, entry)| needs.add(entry.needs.clone()));
    needs
}

impl Sweep {
    /// The steps that can get a permit while evidence of this age lasts, given those that wait for
    /// one already: by priority, and then the longest marked first.
    pub(super) fn choose<'a>(&self, items: impl Iterator<Item = Item<'a>>, age: Duration) -> Vec<Item<'a>> {
        let (window, writes) = (self.window(age), &self.context.writes);
        let mut ready: Vec<(Item, &Step)> = items.filter_map(|item| Some((item, item.1.step()?))).collect();
        ready.sort_by_key(|((_, entry), step)| (step.priority(), entry.marked_since));

        let mut by_action: BTreeMap<AwsAction, usize> = BTreeMap::new();
        let mut by_priority: BTreeMap<u8, usize> = BTreeMap::new();
        for (step, action) in self.term.tracker.waiting(self.now()).filter_map(|step| Some((step, step.call()?))) {
            *by_action.entry(action).or_default() += 1;
            *by_priority.entry(step.priority()).or_default() += 1;
        }
        let mut unpaced = 0;
        ready.retain(|((_, entry), step)| {
            let Some(action) = step.call() else {
                unpaced += 1;
                return unpaced <= UNPACED_STEPS_PER_READ;
            };
            let ahead: usize = by_priority.range(..=step.priority()).map(|(_, count)| count).sum();
            let alike = by_action.entry(action).or_default();
            let fits = (ahead == 0 || ahead + entry.permits <= writes.within(window))
                && *alike < writes.of_within(action, window);
            if fits {
                *alike += 1;
                *by_priority.entry(step.priority()).or_default() += entry.permits;
            }
            fits
        });
        let mut room = 0..self.term.rounds.most_steps.unwrap_or(usize::MAX);
        ready.retain(|(_, step)| !matches!(step, Step::Destructive(_)) || room.next().is_some());
        ready.into_iter().map(|(item, _)| item).collect()
    }
}
