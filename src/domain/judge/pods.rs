//! Which pods may be deleted because their host is down.

use std::collections::BTreeSet;

use super::Judge;
use crate::domain::{
    inventory::Source,
    model::{Key, Kind, Pod, Timestamp, VolumeId},
    policy::ReportOrDelete,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodVerdict {
    /// The pod is not Terminating on a host that is down, or only its finalizers keep it.
    NotStuck,
    /// The pod is stuck, but is not deleted. The text says why, and completes the sentence "The janitor ...".
    Spared(&'static str),
    /// The pod is deleted once this deadline has passed.
    Delete(Timestamp),
}

impl<'a> Judge<'a> {
    pub fn pods_naming(&self, claim: &Key) -> Vec<&Pod> {
        self.index.pods_by_claim.iter(claim).collect()
    }

    /// The EBS volumes that a pod names, inline or by claim.
    pub fn volumes_of(&'a self, pod: &'a Pod) -> BTreeSet<&'a VolumeId> {
        let pvs = pod.claim_keys().flat_map(|key| {
            let bound = self.inventory.cluster.claims.get(&key).and_then(|claim| claim.volume_name.as_ref());
            match bound.and_then(|pv| self.inventory.cluster.pvs.get(pv)) {
                Some(pv) => vec![pv.as_ref()],
                None => self.index.pvs_by_claim.iter(&key).collect(),
            }
        });
        pvs.filter(|pv| pv.has_ebs_driver()).filter_map(|pv| pv.volume.as_ref()).chain(&pod.inline).collect()
    }

    pub fn verdict_on_pod(&'a self, pod: &'a Pod) -> PodVerdict {
        let Some(deadline) = pod.meta.deleted else { return PodVerdict::NotStuck };
        let only_finalizers_remain = pod.deletion_grace == 0 && !pod.meta.finalizers.is_empty();
        if only_finalizers_remain || !pod.node.as_ref().is_some_and(|node| self.node_is_down(node)) {
            return PodVerdict::NotStuck;
        }
        self.why_pod_is_spared(pod).map_or(PodVerdict::Delete(deadline), PodVerdict::Spared)
    }

    fn why_pod_is_spared(&'a self, pod: &'a Pod) -> Option<&'static str> {
        let config = &self.policy.config;
        let order = &self.policy.order;
        let scope = order.scope();
        let namespace = &pod.meta.key.namespace;
        let volumes = self.volumes_of(pod);
        let is_unreadable = self.inventory.unknown().any(|source| match source {
            Source::Objects(kind) => !Kind::WORKLOADS.contains(&kind),
            other => other != Source::Snapshots,
        });
        let is_in_scope = order.tends_cluster()
            && scope.plan.is_none()
            && (scope.namespaces.is_empty() || scope.namespaces.contains(namespace))
            && (scope.volumes.is_empty() || volumes.iter().any(|id| scope.volumes.contains(id)));
        if volumes.is_empty() {
            Some("leaves it alone, because it names no EBS volume")
        } else if volumes.iter().any(|id| self.case(id).conflicting_pv().is_some()) {
            Some("leaves it alone, because one PV wants its volume kept and another deleted")
        } else if self.protection.covers_namespace(namespace)
            || volumes.iter().any(|id| self.case(id).is_kept_or_protected())
        {
            Some("leaves it alone, because its namespace or volume is protected or kept")
        } else if config.stuck_pods.action != ReportOrDelete::Delete {
            Some("only reports it, unless stuckPods.action is delete")
        } else if is_unreadable {
            Some("does nothing while it cannot read everything")
        } else if !is_in_scope {
            Some("leaves it alone, because this run does not cover it")
        } else {
            None
        }
    }
}
