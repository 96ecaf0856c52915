//! Why an object does not go away, and why a pod does not get its disk.

mod attaching;
mod attachments;
mod binding;
mod claims;
mod namespaces;
mod obstacle;
mod pods;
mod provisioning;
mod pvs;
mod scheduling;
mod slots;
mod starting;
#[cfg(test)]
mod tests;

use std::{cell::OnceCell, collections::BTreeMap};

#[cfg(test)]
pub use obstacle::CLAIM_PROTECTION;
pub use obstacle::{Cause, Obstacle, WayOut};
pub use pods::deletion_asked;
pub use starting::{doubted_volumes, needs_clues};

use crate::domain::{
    inventory::Clues,
    judge::{Gaps, Judge},
    model::{ClueKind, InstanceId, MINUTE, Moment, Phase, Timestamp, roughly},
    name::{Name, ObjectKind},
};

/// Finds the obstacle of each object.
pub struct Diagnoser<'a> {
    judge: &'a Judge<'a>,
    /// The minor version of the API server, such as 34 for Kubernetes 1.34.
    minor_version: Option<u32>,
    /// What the files do not show, if the inventory comes from saved listings.
    gaps: Option<Gaps>,
    clues: Clues,
    /// The attachment slots in use on each instance. They are counted only once, because that needs a verdict on every
    /// attached volume.
    slots: OnceCell<BTreeMap<&'a InstanceId, slots::UsedSlots>>,
}

impl<'a> Diagnoser<'a> {
    pub fn new(judge: &'a Judge<'a>, minor_version: Option<u32>, gaps: Option<Gaps>, clues: Clues) -> Self {
        Self { judge, minor_version, gaps, clues, slots: OnceCell::new() }
    }

    /// Every object that is being deleted, is blocked by a deletion, or waits for a volume.
    pub fn obstacles(&self) -> impl Iterator<Item = (Name, Obstacle)> {
        let inventory = self.judge.inventory;
        let named = |kind, meta, obstacle: Option<Obstacle>| obstacle.map(|obstacle| (Name::of(kind, meta), obstacle));
        let pods =
            inventory.cluster.pods.values().filter_map(move |pod| named(ObjectKind::Pod, &pod.meta, self.of_pod(pod)));
        let claims =
            inventory.cluster.claims.values().filter_map(move |c| named(ObjectKind::Claim, &c.meta, self.of_claim(c)));
        let pvs = inventory.cluster.pvs.values().filter_map(move |pv| named(ObjectKind::Pv, &pv.meta, self.of_pv(pv)));
        let namespaces = inventory
            .cluster
            .namespaces
            .values()
            .filter_map(move |n| named(ObjectKind::Namespace, &n.meta, self.of_namespace(n)));
        let records = inventory
            .cluster
            .attachments
            .values()
            .filter_map(move |r| named(ObjectKind::VolumeAttachment, &r.meta, self.of_record(r)));
        let nodes =
            inventory.cluster.nodes.values().filter_map(move |n| named(ObjectKind::Node, &n.meta, self.of_node(n)));
        pods.chain(claims).chain(pvs).chain(records).chain(nodes).chain(namespaces)
    }

    pub fn obstacle_of(&self, name: &Name) -> Option<Obstacle> {
        let inventory = self.judge.inventory;
        match name.kind {
            ObjectKind::Namespace => self.of_namespace(inventory.cluster.namespaces.get(&name.name)?),
            ObjectKind::Pod => self.of_pod(inventory.cluster.pods.get(&name.key())?),
            ObjectKind::Claim => self.of_claim(inventory.cluster.claims.get(&name.key())?),
            ObjectKind::Pv => self.of_pv(inventory.cluster.pvs.get(&name.name)?),
            ObjectKind::VolumeAttachment => self.of_record(inventory.cluster.attachments.get(&name.name)?),
            ObjectKind::Node => self.of_node(inventory.cluster.nodes.get(&name.name)?),
            ObjectKind::Instance | ObjectKind::Volume => None,
        }
    }

    /// Whether the object's deletion began less than a minute ago, and will finish by itself if all goes well.
    pub fn is_in_progress(&self, name: &Name, obstacle: &Obstacle) -> bool {
        let has_failed =
            name.kind == ObjectKind::Pv && self.judge.inventory.cluster.pvs[&name.name].phase == Phase::Failed;
        let will_clear = |link: &Name| match self.obstacle_of(link) {
            Some(deeper) => deeper.cause == Cause::GracePeriod || self.is_in_progress(link, &deeper),
            None => !link.kind.is_namespaced(),
        };
        let is_waiting_pod =
            name.kind == ObjectKind::Pod && self.judge.inventory.cluster.pods[&name.key()].meta.deleted.is_none();
        obstacle.cause.is_routine()
            && !is_waiting_pod
            && !has_failed
            && obstacle.since.is_some_and(|since| self.judge.now.after(since) < MINUTE)
            && obstacle.waits_for.as_ref().is_none_or(will_clear)
    }

    /// How many objects are stuck, for every kind and cause that there can be.
    pub fn count_stuck(judge: &'a Judge<'a>) -> BTreeMap<(ObjectKind, Cause), usize> {
        let all =
            Cause::BY_KIND.into_iter().flat_map(|(kind, causes)| causes.iter().map(move |cause| ((kind, *cause), 0)));
        let mut census = BTreeMap::from_iter(all);
        let finder = Self::new(judge, None, None, Clues::default());
        for (name, obstacle) in finder.obstacles() {
            let is_stuck = obstacle.cause == Cause::GracePeriod || !finder.is_in_progress(&name, &obstacle);
            *census.entry((name.kind, obstacle.cause)).or_default() += usize::from(is_stuck);
        }
        census
    }

    /// The kinds that were needed and could not be read, each with the reason.
    pub fn unread_clues(&self) -> impl Iterator<Item = (ClueKind, &String)> {
        self.clues.reads.iter().filter_map(|(kind, read)| Some((*kind, read.as_ref().err()?)))
    }

    fn time_since(&self, moment: Timestamp) -> String {
        roughly(self.judge.now.after(moment))
    }

    fn time_until(&self, moment: Timestamp) -> String {
        roughly(moment.after(self.judge.now))
    }
}
