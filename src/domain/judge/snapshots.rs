//! Which cluster a safety snapshot belongs to, and so which run may expire it.

use super::{ClusterStatus, Judge};
use crate::domain::{
    model::{InstanceState, Symbol},
    stored::snapshot::SafetySnapshot,
};

impl Judge<'_> {
    /// Whether this run deletes the snapshot once its retention is over.
    pub fn looks_after(&self, snapshot: &SafetySnapshot) -> bool {
        if snapshot.is_ownerless() {
            return true;
        }
        if self.inventory.has_cluster {
            return self.inventory.cluster_uid() == Some(&snapshot.cluster_uid);
        }
        let options = self.policy.order.options();
        let is_torn_down = |name: &String| snapshot.cluster_names.iter().any(|other| other == name.as_str());
        (options.is_expiry || options.teardown.as_ref().is_some_and(is_torn_down)) && self.is_of_gone_cluster(snapshot)
    }

    fn is_of_gone_cluster(&self, snapshot: &SafetySnapshot) -> bool {
        let others = &self.inventory.others;
        let took_it = |uid: Option<&str>| uid == Some(&snapshot.cluster_uid);
        if others.neighbours.read.iter().any(|neighbour| took_it(neighbour.identity.uid.as_deref())) {
            return false;
        }
        // A snapshot that names no cluster could belong to any. Its cluster counts as gone only if every cluster that
        // may exist was read or vouched for, and none of those that were read has its UID.
        if snapshot.cluster_names.is_empty() {
            let is_census_complete = others.census.as_ref().is_some_and(|census| census.is_complete);
            return is_census_complete && self.require_all_read(&[], true).is_ok();
        }
        snapshot.cluster_names.iter().all(|name| match self.cluster_statuses().get(name.as_str()) {
            Some(ClusterStatus::Gone) => true,
            // The live cluster of this name has another UID, so it replaced the cluster that took the snapshot.
            Some(ClusterStatus::Read(cluster_index)) => self.has_every_host_named(name, *cluster_index),
            _ => false,
        })
    }

    /// Whether some live instances carry this cluster name, and all of them are Nodes of the read cluster with this
    /// index.
    fn has_every_host_named(&self, name: &Symbol, neighbour: usize) -> bool {
        let others = &self.inventory.others;
        let hosts = others.census.iter().flat_map(|census| &census.hosts);
        let live = hosts.filter(|(_, host)| host.state != InstanceState::Terminated && host.clusters.contains(name));
        let live = Vec::from_iter(live);
        let nodes = &others.neighbours.read[neighbour].identity.instances;
        !live.is_empty() && live.iter().all(|(id, _)| nodes.contains(id))
    }
}
