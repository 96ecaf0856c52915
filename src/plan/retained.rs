//! No tag records a reclaim policy, so once a Retain PV is deleted its disk would look leaked. The
//! janitor remembers the policy in a tag of its own or, where EC2 refuses that, in the shared state.

use std::collections::BTreeSet;

use super::{Chore, Next, Planner, Recall, Step, Subject};
use crate::{
    inventory::{Absence, Coverage},
    model::{VolumeId, tags},
    stored::state::MOST_RETAINED,
};

fn chore(id: &VolumeId, next: Next, evidence: &str) -> Chore {
    let needs = Coverage { volumes: [id.clone()].into(), ..Coverage::default() };
    Chore { subject: Subject::RetainedTag(id.clone()), next, needs, evidence: evidence.into() }
}

impl<'a> Planner<'a> {
    /// The volumes that should have the tag, and may lack it.
    fn untagged(&self) -> impl Iterator<Item = &'a VolumeId> {
        let (judge, inventory) = (self.judge, self.judge.inventory);
        let remembered = inventory.state.retained.iter().filter(|id| !self.is_given_up(id));
        BTreeSet::from_iter(inventory.retained.iter().chain(remembered)).into_iter().filter(move |id| {
            match inventory.volumes.get(id) {
                Some(volume) => !volume.tags.contains_key(tags::RETAINED) && judge.owns(volume),
                None => !inventory.absent.contains_key(id) && inventory.retained.contains(id),
            }
        })
    }

    /// Whether it has a PV, and none that keeps it.
    fn is_given_up(&self, id: &VolumeId) -> bool {
        let case = self.judge.case(id);
        !case.pvs.is_empty() && !case.pv_keeps_it()
    }

    pub(super) fn remember_retained(&self) -> impl Iterator<Item = Chore> {
        self.untagged().map(|id| {
            let next = match self.judge.inventory.volumes.get(id) {
                None => Next::Identify,
                Some(volume) if tags::has_room(&volume.tags) => Next::Do(Step::RememberRetained(id.clone())),
                Some(_) => Next::Do(Step::GiveUp(format!("the volume has {} tags already; remove one", tags::MOST))),
            };
            chore(id, next, "its PV is Retain, kept or protected")
        })
    }

    pub(super) fn forget_retained(&self) -> impl Iterator<Item = Chore> {
        let tagged = self.judge.inventory.current_volumes().filter(|volume| volume.tags.contains_key(tags::RETAINED));
        tagged.filter(|volume| self.judge.owns(volume) && self.is_given_up(&volume.id)).map(|volume| {
            let step = Step::ForgetRetained(volume.id.clone());
            chore(&volume.id, Next::Do(step), "its PV is no longer Retain, kept or protected")
        })
    }

    /// Those for the shared state to take on, because they cannot be tagged just now.
    pub(super) fn untaggable(&self, recall: Recall) -> BTreeSet<VolumeId> {
        let inventory = self.judge.inventory;
        let known = &inventory.state.retained;
        let has_failed = |id: &&VolumeId| {
            let memory = recall(&Subject::RetainedTag((*id).clone()));
            memory.is_some_and(|memory| memory.retry_at.or(memory.rest_until).is_some())
                || inventory.volumes.get(id).is_some_and(|volume| !tags::has_room(&volume.tags))
        };
        let room = MOST_RETAINED.saturating_sub(known.len());
        self.untagged().filter(|id| !known.contains(id)).filter(has_failed).take(room).cloned().collect()
    }

    /// Those that the shared state need no longer remember.
    pub(super) fn remembered_in_vain(&self) -> BTreeSet<VolumeId> {
        let inventory = self.judge.inventory;
        let is_settled = |id: &&VolumeId| match inventory.volume(id) {
            Some(volume) => volume.tags.contains_key(tags::RETAINED) || self.is_given_up(id),
            None => inventory.absent.get(id) != Some(&Absence::Outdated) && !inventory.retained.contains(id),
        };
        inventory.state.retained.iter().filter(is_settled).cloned().collect()
    }
}
