//! Which pods may be deleted because their host is down.

use std::collections::BTreeSet;

use super::Judge;
use crate::domain::{
    inventory::Source,
    model::{Key, Kind, Pod, Timestamp, VolumeId},
    policy::ReportOrDelete,
};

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

    /// When the policy allows this pod to be deleted, if it does at all.
    pub fn deletable_at(&'a self, pod: &'a Pod) -> Option<Timestamp> {
        let deadline = pod.meta.deleted?;
        let (config, scope) = (&self.policy.config, &self.policy.scope);
        let namespace = &pod.meta.key.namespace;
        if config.stuck_pods.action != ReportOrDelete::Delete || !self.node_is_down(pod.node.as_deref()?) {
            return None;
        }
        let volumes = self.volumes_of(pod);
        let unreadable = self.inventory.unknown().any(|source| match source {
            Source::Objects(kind) => !Kind::WORKLOADS.contains(&kind),
            other => other != Source::Snapshots,
        });
        let only_finalizers_remain = pod.deletion_grace == 0 && !pod.meta.finalizers.is_empty();
        let protected =
            config.protect.covers_namespace(namespace) || volumes.iter().any(|id| self.case(id).must_not_be_freed());
        let in_scope = scope.plan.is_none()
            && (scope.namespaces.is_empty() || scope.namespaces.contains(namespace))
            && (scope.volumes.is_empty() || volumes.iter().any(|id| scope.volumes.contains(id)));
        (!volumes.is_empty() && in_scope && !unreadable && !only_finalizers_remain && !protected).then_some(deadline)
    }
}
