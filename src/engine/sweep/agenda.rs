//! The latest plan for every subject that is not simply healthy.

use std::collections::BTreeMap;

use super::tracker::Tracker;
use crate::domain::{
    inventory::{Absence, Account, Coverage},
    model::{Class, ObjectRef, Timestamp, VolumeId},
    plan::{Awaited, MarkLocation, Next, Step, Subject, Task},
};

#[derive(Default)]
pub struct Agenda {
    /// The entries are boxed, because a `BTreeMap` leaves up to half of its slots empty.
    entries: BTreeMap<Subject, Box<AgendaEntry>>,
    // `sum_up` sets the fields below, from the subjects that have no step in flight.
    has_work: bool,
    has_steps: bool,
    has_brief_waits: bool,
    first_wait_ends: Option<Timestamp>,
    read_by: Option<Timestamp>,
}

/// What the sweep keeps of the planner's task for one subject.
pub struct AgendaEntry {
    pub next: Option<Next>,
    /// What a round must read for this subject.
    pub needs: Coverage,
    pub class: Option<Class>,
    pub marked_since: Option<Timestamp>,
    /// The PV of the volume, if it is an orphan that the janitor is to act on and its mark belongs on that PV.
    pub pv: Option<ObjectRef>,
    pub is_taken_over: bool,
    /// When the free volume must be read again, so that its last snapshot stays valid.
    pub read_by: Option<Timestamp>,
    /// A volume that only a lookup by id can prove gone.
    pub unlisted: Option<VolumeId>,
    /// The write permits that the step takes. If the mark is a tag, announcing the call in the mark takes a second
    /// permit.
    permits: usize,
}

pub type Item<'a> = (&'a Subject, &'a AgendaEntry);

impl AgendaEntry {
    /// A dry run cannot write, so its entry keeps a next action only if that is [`Next::Identify`], which only reads.
    pub fn new(task: &Task, account: &Account, dry_run: bool) -> Self {
        let volume = task.assessment();
        let mark_location = volume.filter(|volume| volume.due.is_some()).map(|volume| volume.mark_location());
        let mut unlisted = None;
        if volume.is_some() || task.next == Some(Next::Identify) {
            unlisted = task.needs.volumes.iter().find(|id| account.absent.get(id) == Some(&Absence::Unlisted)).cloned();
        }
        Self {
            next: task.next.clone().filter(|next| !dry_run || (volume.is_some() && *next == Next::Identify)),
            needs: task.needs.clone(),
            class: volume.and_then(|volume| volume.verdict.class),
            marked_since: volume.and_then(|volume| Some(volume.mark.as_ref()?.since)),
            permits: 1 + usize::from(mark_location.as_ref().is_some_and(MarkLocation::is_tag)),
            pv: if let Some(MarkLocation::Pv(pv)) = mark_location { Some(pv) } else { None },
            is_taken_over: volume.is_some_and(|volume| volume.case.is_taken_over()),
            read_by: if dry_run { None } else { volume.and_then(|volume| volume.read_by) },
            unlisted,
        }
    }

    pub fn step(&self) -> Option<&Step> {
        if let Some(Next::Do(step)) = &self.next { Some(step) } else { None }
    }

    /// How many write permits the subject's step takes.
    pub fn permits(&self) -> usize {
        self.permits
    }

    /// Whether the subject waits for something that only a read of Kubernetes can show.
    pub fn awaits_kubernetes(&self) -> bool {
        self.next == Some(Next::Await(Awaited::Release))
    }

    pub fn waits_until(&self) -> Option<Timestamp> {
        if let Some(Next::Wait(wait)) = self.next { wait.until() } else { None }
    }
}

impl Agenda {
    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> {
        self.entries.iter().map(|(subject, entry)| (subject, entry.as_ref()))
    }

    pub fn get<'a>(&'a self, subject: &Subject) -> Option<Item<'a>> {
        self.entries.get_key_value(subject).map(|(subject, entry)| (subject, entry.as_ref()))
    }

    pub fn set(&mut self, subject: &Subject, entry: Option<AgendaEntry>) {
        match entry {
            Some(entry) => self.entries.insert(subject.clone(), Box::new(entry)),
            None => self.entries.remove(subject),
        };
    }

    /// Whether some subject has a step to take, or waits for something that only a round can show.
    pub fn has_work(&self) -> bool {
        self.has_work
    }

    pub fn has_steps(&self) -> bool {
        self.has_steps
    }

    pub fn has_brief_waits(&self) -> bool {
        self.has_brief_waits
    }

    pub fn first_wait_ends(&self) -> Option<Timestamp> {
        self.first_wait_ends
    }

    /// The earliest time at which some free volume must be read again, so that its last snapshot stays valid.
    pub fn read_by(&self) -> Option<Timestamp> {
        self.read_by
    }

    /// Whether some subject needs a round now, even if only to keep its last snapshot valid.
    pub fn needs_read_at(&self, now: Timestamp) -> bool {
        self.has_work || self.read_by.is_some_and(|due| due <= now)
    }

    /// Works out the answers of the methods above. Call it after the entries or the jobs in flight have changed.
    pub fn sum_up(&mut self, tracker: &Tracker) {
        let not_in_flight = Vec::from_iter(
            self.entries.iter().filter(|(subject, entry)| entry.next.is_some() && !tracker.is_busy(subject)),
        );
        self.has_work = not_in_flight.iter().any(|(_, entry)| !matches!(entry.next, Some(Next::Wait(_))));
        self.has_steps = not_in_flight.iter().any(|(_, entry)| entry.step().is_some());
        self.has_brief_waits =
            not_in_flight.iter().any(|(_, entry)| matches!(entry.next, Some(Next::Wait(wait)) if wait.is_brief()));
        self.read_by = not_in_flight.iter().filter_map(|(_, entry)| entry.read_by).min();
        self.first_wait_ends = not_in_flight.iter().filter_map(|(_, entry)| entry.waits_until()).min();
    }
}

/// Everything that must be read for these items.
pub fn needs_of<'a>(items: impl IntoIterator<Item = Item<'a>>) -> Coverage {
    let mut needs = Coverage::default();
    for (_, entry) in items {
        needs.add(entry.needs.clone());
    }
    needs
}
