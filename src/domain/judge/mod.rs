//! Decides what each volume is. Pure: the same inventory, policy and time give the same verdicts.

mod case;
mod claims;
mod classify;
mod clusters;
mod discard;
mod expiry;
mod fleet;
mod gaps;
mod hand_back;
mod holds;
pub mod identity;
mod idle;
mod index;
mod non_orphans;
mod orders;
mod owner;
mod pods;
mod records;
mod snapshot_kinds;
mod snapshots;
#[cfg(test)]
mod tests;
mod verdict;
mod writes;

use std::{
    borrow::Cow,
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

pub use case::Case;
pub use classify::doubt_about;
pub use clusters::ClusterStatus;
pub use expiry::{METRICS_KEPT, announced_expiry};
pub use fleet::FleetVerdict;
pub use gaps::Gaps;
pub use idle::IdleKind;
pub use index::Index;
pub use orders::{Targets, needs_context};
pub use owner::Owner;
pub use pods::PodVerdict;
pub use records::RecordVerdict;
pub use snapshot_kinds::{SnapshotKind, SnapshotTotal, SnapshotVerdict};
pub use verdict::{Finding, Reason, Verdict, WordedFinding};
pub use writes::WRITES_COUNT_FOR;

use crate::domain::{
    cost::Prices,
    inventory::Inventory,
    model::{Action, Class, InstanceId, InstanceState, Pv, Tags, Timestamp, Volume, VolumeId, tags},
    policy::{
        Policy, Protection, Retention,
        protect::{matches, matching_tag},
    },
};

/// Gives verdicts on volumes, pods, VolumeAttachments and snapshots, from one inventory under one policy.
pub struct Judge<'a> {
    pub inventory: &'a Inventory,
    pub policy: &'a Policy,
    pub now: Timestamp,
    pub index: Cow<'a, Index>,
    pub cluster_name: Option<&'a str>,
    /// The `protect` settings in force. Unlike those in `policy`, they include what other janitors have published.
    pub protection: Protection,
    /// The snapshot retention in force. It also takes the published settings into account.
    pub retention: Retention,
    /// Computed on first use, because it looks at every volume and most verdicts do not need it.
    untracked_refusal: OnceCell<Option<Finding>>,
    cluster_statuses: OnceCell<BTreeMap<String, ClusterStatus>>,
    prices: OnceCell<Prices>,
}

impl<'a> Judge<'a> {
    pub fn new(inventory: &'a Inventory, policy: &'a Policy, now: Timestamp) -> Self {
        Self::with(inventory, Cow::Owned(Index::new(&inventory.cluster)), policy, now)
    }

    /// For a caller that keeps the inventory's index up to date.
    pub fn indexed(inventory: &'a Inventory, index: &'a Index, policy: &'a Policy, now: Timestamp) -> Self {
        Self::with(inventory, Cow::Borrowed(index), policy, now)
    }

    fn with(inventory: &'a Inventory, index: Cow<'a, Index>, policy: &'a Policy, now: Timestamp) -> Self {
        let cluster_name =
            policy.config.cluster_name.as_deref().or_else(|| identity::NamesOnNodes::of(inventory).only());
        Self {
            inventory,
            policy,
            now,
            index,
            cluster_name,
            protection: inventory.protection(policy),
            retention: inventory.retention(policy),
            untracked_refusal: OnceCell::new(),
            cluster_statuses: OnceCell::new(),
            prices: OnceCell::new(),
        }
    }

    /// Why no untracked volume may be deleted.
    pub fn untracked_refusal(&self) -> Option<&Finding> {
        self.untracked_refusal.get_or_init(|| self.doubt_about_untracked()).as_ref()
    }

    /// The status of each of the account's clusters, by cluster name.
    pub fn cluster_statuses(&self) -> &BTreeMap<String, ClusterStatus> {
        self.cluster_statuses.get_or_init(|| clusters::cluster_statuses(self.inventory, self.policy.order.options()))
    }

    /// Why this run fails: it is set to delete untracked volumes and has found some, but a doubt forbids deleting any.
    pub fn failure_over_untracked(&self) -> Option<&Finding> {
        if self.policy.action(Class::Untracked) == Action::None {
            return None;
        }
        let would_be_deleted = |volume: &Volume| {
            let case = self.case(&volume.id);
            if !self.looks_untracked(volume) || !case.is_in_scope() {
                return false;
            }
            let verdict = case.verdict();
            verdict.class == Some(Class::Untracked) && verdict.finding.reason != Reason::NotInPlan
        };
        let refusal = self.untracked_refusal()?;
        if self.volumes_without_pv().any(would_be_deleted) { Some(refusal) } else { None }
    }

    fn has_node_in_account(&self) -> bool {
        let instances = &self.inventory.account.instances;
        let mut hosts = self.inventory.cluster.nodes.values().filter_map(|node| node.instance.as_ref());
        // Saved listings may have no instances at all.
        hosts.any(|id| instances.is_empty() || instances.contains_key(id))
    }

    /// The volumes to judge: every volume that a PV names, that carries this cluster's tag, or that a provisioner made
    /// without naming a cluster. For a discard, only the volumes that the order names.
    pub fn volume_ids(&self) -> BTreeSet<&'a VolumeId> {
        if let Some(order) = self.policy.order.discard() {
            return order.volumes.keys().collect();
        }
        let named = self.inventory.cluster.pvs.values().filter_map(|pv| pv.volume.as_ref());
        named.chain(self.volumes_without_pv().filter(|it| self.concerns_us(it)).map(|volume| &volume.id)).collect()
    }

    fn concerns_us(&self, volume: &Volume) -> bool {
        self.has_our_tag(&volume.tags) || tags::is_unattributed(&volume.tags)
    }

    /// The volumes that have no PV here, and whose tags name another cluster, or a provisioner but no cluster.
    pub fn of_other_clusters(&self) -> impl Iterator<Item = &'a Volume> {
        self.volumes_without_pv()
            .filter(|volume| !self.has_our_tag(&volume.tags))
            .filter(|volume| tags::is_unattributed(&volume.tags) || tags::clusters_named(&volume.tags).next().is_some())
    }

    pub fn prices(&self) -> &Prices {
        self.prices.get_or_init(|| self.inventory.prices(&self.policy.config))
    }

    fn volumes_without_pv(&self) -> impl Iterator<Item = &'a Volume> {
        self.inventory.account.current_volumes().filter(|volume| self.index.pvs_by_volume.get(&volume.id).is_empty())
    }

    pub fn case(&'a self, id: &'a VolumeId) -> Case<'a> {
        Case { judge: self, id, volume: self.inventory.account.volume(id), pvs: self.index.pvs_by_volume.get(id) }
    }

    /// The PVs in scope that have an EBS driver, but no volume id in their handle.
    pub fn odd_pvs(&self) -> impl Iterator<Item = &'a Pv> {
        let (order, scope) = (&self.policy.order, self.policy.order.scope());
        let is_in_scope = move |pv: &&Pv| {
            let is_in_namespace =
                pv.claim.as_ref().is_some_and(|claim| scope.namespaces.contains(&claim.key.namespace));
            order.tends_cluster() && scope.volumes.is_empty() && (scope.namespaces.is_empty() || is_in_namespace)
        };
        let pvs = self.inventory.cluster.pvs.values().map(Rc::as_ref);
        pvs.filter(|pv| pv.has_ebs_driver() && pv.volume.is_none() && !pv.is_node_local()).filter(is_in_scope)
    }

    /// Whether EC2 has shown the instance stopped or terminated. A Node that is not Ready, a missing Node and an
    /// unlisted instance prove nothing.
    pub fn is_down(&self, id: &InstanceId) -> bool {
        let state = self.inventory.account.instances.get(id).map(|instance| instance.state);
        matches!(state, Some(InstanceState::Stopped | InstanceState::Terminated))
            || self.inventory.cluster.state.terminated.contains_key(id)
    }

    pub fn instance_of(&self, node: &str) -> Option<&'a InstanceId> {
        self.inventory.cluster.nodes.get(node)?.instance.as_ref()
    }

    pub fn node_is_down(&self, node: &str) -> bool {
        self.instance_of(node).is_some_and(|instance| self.is_down(instance))
    }

    pub fn has_our_tag(&self, tags: &Tags) -> bool {
        self.cluster_name.is_some_and(|name| identity::carries(tags, name))
    }

    pub fn instance_is_ours(&self, id: &InstanceId) -> bool {
        match self.inventory.account.instances.get(id) {
            Some(instance) if self.has_our_tag(&instance.tags) => true,
            _ => self.inventory.cluster.state.terminated.get(id).is_some_and(|terminated| terminated.ours),
        }
    }

    /// Whether the volume is in this account and has this cluster's tag with the value `owned`.
    pub fn owns(&self, volume: &Volume) -> bool {
        let is_of_this_account =
            volume.owner.as_ref().is_none_or(|owner| self.inventory.account_number().is_none_or(|ours| ours == owner));
        is_of_this_account && tags::clusters_marked(&volume.tags, "owned").any(|name| Some(name) == self.cluster_name)
    }

    /// Whether the tags show that this cluster provisioned and owns the volume, and that it was not restored. The
    /// caller must check that no PV names the volume.
    fn looks_untracked(&self, volume: &Volume) -> bool {
        self.owns(volume)
            && tags::provisioned_as(&volume.tags).next().is_some()
            && !volume.tags.contains_key(tags::RESTORED_FROM)
    }

    /// The entries of `protect` that match nothing. Without this check, a misspelt entry would go unnoticed.
    pub fn unmatched_protection(&self) -> Vec<String> {
        let (inventory, protect) = (self.inventory, &self.policy.config.protect);
        let claims = || inventory.cluster.pvs.values().filter_map(|pv| Some(&pv.claim.as_ref()?.key.namespace));
        let namespaces = (protect.namespaces.iter())
            .filter(|pattern| !inventory.cluster.namespaces.keys().chain(claims()).any(|name| matches(pattern, name)));
        let classes = (protect.storage_classes.iter())
            .filter(|pattern| !inventory.cluster.pvs.values().any(|pv| matches(pattern, &pv.spec.storage_class)));
        let tags = (protect.tags.iter()).filter(|entry| {
            inventory.account.volumes.values().all(|volume| matching_tag(*entry, &volume.tags).is_none())
        });
        (namespaces.map(|name| format!("namespace {name}")))
            .chain(classes.map(|name| format!("storage class {name}")))
            .chain(tags.map(|(key, _)| format!("tag {key}")))
            .collect()
    }
}
