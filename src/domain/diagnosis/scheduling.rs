//! Why no Node takes a pod whose claims are bound.

use std::collections::BTreeSet;

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle};
use crate::domain::{
    advice::Advice,
    judge::Case,
    model::{CSI_DRIVERS, IN_TREE_DRIVER, Node, Pod},
    text::some_of,
};

/// From this Kubernetes 1.x on, an in-tree PV always needs the CSI driver.
const ALWAYS_MIGRATED_SINCE: u32 = 25;
/// How the scheduler's versions say that a PV's node affinity rules a Node out.
const AFFINITY_REFUSALS: [&str; 3] =
    ["volume node affinity conflict", "PersistentVolume's node affinity", "no available volume zone"];

/// The zones in which the volume can be attached. Empty if that is unknown.
pub(super) fn zones_of(case: &Case) -> BTreeSet<String> {
    let Some(volume) = case.volume else {
        let places = case.pv().into_iter().flat_map(|pv| pv.locations());
        // Only zone names can be compared with a Node's label. Region names and zone ids end in a digit, and are left
        // out.
        return places.filter(|place| !place.ends_with(|c: char| c.is_ascii_digit())).collect();
    };
    let standbys = volume.shape.multi_zone.iter().flat_map(|it| &it.standby_zones);
    standbys.chain([&volume.shape.zone]).map(ToString::to_string).collect()
}

impl<'a> Diagnoser<'a> {
    pub(super) fn not_scheduled(&self, pod: &'a Pod, cases: &[Case<'a>]) -> Option<Obstacle> {
        let mut placed = Vec::from_iter(cases.iter().map(|case| (case, zones_of(case))));
        placed.retain(|(_, zones)| !zones.is_empty());
        let (first, _) = placed.first()?;
        let zones = placed.iter().map(|(_, zones)| zones.clone()).reduce(|common, zones| &common & &zones)?;
        if zones.is_empty() {
            let places = placed.iter().map(|(case, zones)| format!("{} is in {}", case.id, some_of(zones)));
            let message = format!("no Node can take all of its disks: {}", Vec::from_iter(places).join(", "));
            return Some(
                Cause::ZoneConflict.because(message).advising(Advice::Describe(Name::of(ObjectKind::Pod, &pod.meta))),
            );
        }

        let nodes = || self.judge.inventory.cluster.nodes.values().map(AsRef::<Node>::as_ref);
        let has_zone_labels = nodes().any(|node| node.zone.is_some());
        let is_there = |node: &&Node| !has_zone_labels || node.zone.as_deref().is_some_and(|zone| zones.contains(zone));
        let there = Vec::from_iter(nodes().filter(is_there));
        let usable = Vec::from_iter(there.iter().copied().filter(|node| node.ready && !node.cordoned));
        let zone = some_of(&zones);
        let in_zone = format!("it cannot be scheduled, because {} is in {zone}", first.id);
        if usable.is_empty() && has_zone_labels {
            let lack = if there.is_empty() { "has no Node" } else { "has only Nodes that are cordoned or not Ready" };
            let obstacle = Cause::NoNodeInZone.because(format!("{in_zone}, which {lack}"));
            return Some(obstacle.advising(Advice::ListNodesByZone).blaming(zone));
        }

        // Until the scheduler has refused the pod, it may be about to take it.
        let refusal = pod.unschedulable.as_ref()?;
        let is_missing =
            |driver: &&str| !usable.is_empty() && usable.iter().all(|node| self.lacks_driver(node.meta.name(), driver));
        if let Some(driver) = cases.iter().filter_map(|case| self.csi_driver_of(case)).find(is_missing) {
            let message = format!("{in_zone}, where no Node runs its CSI driver {driver}");
            return Some(Cause::NoDriver.because(message).advising(Advice::ListDriverPods).blaming(driver));
        }
        if let Some(obstacle) = self.scheduler_finds_no_slot(pod, Some(&usable)) {
            return Some(obstacle);
        }
        if refusal.contains("ReadWriteOncePod") {
            let mut users = cases.iter().flat_map(|case| case.running_pods().into_iter().map(move |user| (case, user)));
            if let Some((case, user)) = users.next() {
                return Some(used_by(
                    user,
                    format!("its claim allows one pod, and {} is on {}", case.id, user.node.as_deref()?),
                ));
            }
        }
        let is_about_disks = AFFINITY_REFUSALS.iter().any(|words| refusal.contains(words));
        let message = format!("{in_zone}, and none of the Nodes there fits both the pod and its PV: \"{refusal}\"");
        is_about_disks.then(|| Cause::NoNodeFits.because(message).advising(Advice::ListNodesByZone).blaming(zone))
    }

    /// The CSI driver that attaches the volume. None if Kubernetes' own in-tree driver may do that.
    pub(super) fn csi_driver_of(&self, case: &Case<'a>) -> Option<&'a str> {
        match case.pv() {
            Some(pv) if pv.spec.driver != IN_TREE_DRIVER => Some(&pv.spec.driver),
            Some(pv) if pv.deleter.migrated_to.is_some() => pv.deleter.migrated_to.as_deref(),
            _ if self.minor_version.is_some_and(|minor| minor >= ALWAYS_MIGRATED_SINCE) => Some(CSI_DRIVERS[0]),
            _ => case.records().next().map(|record| record.attacher.as_str()),
        }
    }

    /// Whether the node's CSINode lacks this driver. False if that CSINode was not read.
    pub(super) fn lacks_driver(&self, node: &str, driver: &str) -> bool {
        self.clues.csi_nodes.get(node).is_some_and(|node| !node.drivers.contains_key(driver))
    }
}

/// The obstacle of a pod whose disk is in use by another pod, `user`.
pub(super) fn used_by(user: &Pod, situation: String) -> Obstacle {
    let name = Name::of(ObjectKind::Pod, &user.meta);
    let blocked = |how: &str| {
        Cause::AttachedElsewhere
            .because(format!("{situation}, where {name} {how}"))
            .ended_by(super::WayOut::ReleasePodOfOtherNode)
    };
    match user.meta.deleted {
        Some(_) => blocked("is Terminating").deferring_to(name.clone()),
        None => blocked("uses it; an EBS volume serves one node at a time")
            .advising(Advice::Describe(name.clone()))
            .behind(name.clone()),
    }
}
