//! No tag records a reclaim policy, so once a Retain PV is deleted its disk would look leaked. The
//! janitor remembers the policy in a tag of its own or, where EC2 refuses that, in the shared state.

use std::collections::BTreeSet;

use super::{Bookkeeping, Destructive, Next, Planner, Protective, Recall, Step, Subject, Task};
use crate::domain::{
    inventory::{Absence, Coverage},
    model::{Kind, VolumeId, tags},
    plan::Source,
    stored::state::MOST_RETAINED,
};

impl<'a> Planner<'a> {
    pub(super) fn of_retained_tag(&self, id: &VolumeId) -> Option<Task<'a>> {
        let account = &self.judge.inventory.account;
        let (next, why) = if self.may_lack_tag(id) {
            let next = match account.volumes.get(id) {
                None => Next::Identify,
                Some(volume) if tags::has_room(&volume.tags) => {
                    Next::Do(Step::Protective(Protective::RememberRetained(id.clone())))
                }
                Some(_) => Next::Do(Step::Bookkeeping(Bookkeeping::GiveUp(format!(
                    "the volume has {} tags already; remove one",
                    tags::MOST
                )))),
            };
            (next, "its PV is Retain, kept or protected")
        } else {
            let volume = account.volume(id)?;
            let should_lose_tag = volume.tags.contains_key(tags::RETAINED)
                && self.may_tidy()
                && self.judge.owns(volume)
                && self.is_no_longer_kept(id);
            if !should_lose_tag {
                return None;
            }
            (
                Next::Do(Step::Destructive(Destructive::ForgetRetained(id.clone()))),
                "its PV is no longer Retain, kept or protected",
            )
        };
        Some(Task::new(next, Coverage { volumes: [id.clone()].into(), ..Coverage::default() }, why))
    }

    /// Whether the volume should have the tag `ebs-janitor/retained`, and is not known to have it.
    fn may_lack_tag(&self, id: &VolumeId) -> bool {
        let account = &self.judge.inventory.account;
        let cluster = &self.judge.inventory.cluster;
        let was_seen = cluster.retained.contains(id);
        let should_have_it = was_seen || (cluster.state.retained.contains(id) && !self.is_no_longer_kept(id));
        match account.volumes.get(id) {
            Some(volume) if should_have_it => !volume.tags.contains_key(tags::RETAINED) && self.judge.owns(volume),
            _ => was_seen && !account.absent.contains_key(id),
        }
    }

    /// Whether the volume has at least one PV, and none of its PVs is Retain, kept or protected.
    fn is_no_longer_kept(&self, id: &VolumeId) -> bool {
        let case = self.judge.case(id);
        !case.pvs.is_empty() && !case.pv_keeps_it()
    }

    /// The retained volumes that cannot be tagged just now, and that the shared state must therefore remember.
    pub(super) fn untaggable(&self, recall: Recall) -> BTreeSet<VolumeId> {
        let inventory = self.judge.inventory;
        let known = &self.judge.inventory.cluster.state.retained;
        // While EC2 cannot be read, only this process may still know about a PV that has just been deleted.
        let is_blind = (inventory.lacks(Source::Volumes) || inventory.lacks(Source::Instances))
            && !inventory.lacks(Source::Objects(Kind::PersistentVolume));
        let cannot_be_tagged = |id: &&VolumeId| {
            let memory = recall(&Subject::RetainedTag((*id).clone()));
            // A refused batch counts as a failure too. The search for the volume that caused the refusal can take long,
            // because it waits behind every detach.
            let has_failed = memory
                .map(|memory| &memory.retries)
                .is_some_and(|it| it.retry_at.or(it.rest_until).is_some() || it.batch_limit.is_some())
                || inventory.account.volumes.get(id).is_some_and(|volume| !tags::has_room(&volume.tags));
            (has_failed && self.may_lack_tag(id)) || (is_blind && self.judge.case(id).pvs.is_empty())
        };
        let room = MOST_RETAINED.saturating_sub(known.len());
        inventory.cluster.retained.difference(known).filter(cannot_be_tagged).take(room).cloned().collect()
    }

    /// The retained volumes that the shared state no longer needs to remember: they are tagged now, gone, or no longer
    /// kept.
    pub(super) fn retained_to_forget(&self) -> BTreeSet<VolumeId> {
        let account = &self.judge.inventory.account;
        let cluster = &self.judge.inventory.cluster;
        let is_settled = |id: &&VolumeId| match account.volume(id) {
            Some(volume) => volume.tags.contains_key(tags::RETAINED) || self.is_no_longer_kept(id),
            None => account.absent.get(id) != Some(&Absence::Outdated) && !cluster.retained.contains(id),
        };
        cluster.state.retained.iter().filter(is_settled).cloned().collect()
    }
}
