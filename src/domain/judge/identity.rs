//! The name of the cluster, and the signs that a volume tagged with this name belongs to another cluster.

use std::collections::BTreeSet;

use super::{Finding, Judge, Reason};
use crate::domain::{
    inventory::{Absence, Context, Inventory},
    model::{Fault, Instance, InstanceId, InstanceState, Tags, Volume, tags},
};

/// The cluster names that the Nodes' instances carry.
pub struct NamesOnNodes<'a>(BTreeSet<&'a str>);

impl<'a> NamesOnNodes<'a> {
    pub fn new(instances: impl IntoIterator<Item = &'a Instance>) -> Self {
        Self(instances.into_iter().flat_map(|instance| tags::clusters_named(&instance.tags)).collect())
    }

    pub fn of(inventory: &'a Inventory) -> Self {
        Self::new(
            inventory
                .cluster
                .nodes
                .values()
                .filter_map(|node| inventory.account.instances.get(node.instance.as_ref()?)),
        )
    }

    /// The name, if the instances carry exactly one.
    pub fn only(&self) -> Option<&'a str> {
        if self.0.len() == 1 { self.0.first().copied() } else { None }
    }

    /// Whether the instances carry cluster names, but not this one.
    pub fn cast_doubt_on(&self, name: &str) -> bool {
        !self.0.is_empty() && !self.0.contains(name)
    }
}

/// The name of a cluster that has no EC2 node to take it from. It is a name that both the tags of its PVs' volumes and
/// its kubeconfig context have.
pub fn name_without_nodes<'a>(volumes: impl IntoIterator<Item = &'a Volume>, context: &Context) -> Option<&'a str> {
    volumes.into_iter().flat_map(|volume| tags::clusters_named(&volume.tags)).find(|name| context.has_name(name))
}

/// Whether these tags name this cluster.
pub fn carries(tags: &Tags, name: &str) -> bool {
    tags::clusters_named(tags).any(|other| other == name)
}

fn is_on_a_tracked_volume(inventory: &Inventory, name: &str) -> bool {
    let mut volumes =
        inventory.cluster.pvs.values().filter_map(|pv| inventory.account.volumes.get(pv.volume.as_ref()?));
    volumes.any(|volume| carries(&volume.tags, name))
}

/// Why `clusterName` cannot be this cluster's name. The inventory must hold every instance that carries it.
pub fn contradiction(inventory: &Inventory, name: &str) -> Option<Fault> {
    let on_nodes = NamesOnNodes::of(inventory);
    if !on_nodes.cast_doubt_on(name) {
        return None;
    }
    let mut live = inventory.account.instances.values().filter(|instance| instance.state != InstanceState::Terminated);
    let sign = match live.find(|instance| carries(&instance.tags, name)) {
        Some(stranger) => format!("{}, which is not a Node of this cluster, carries that name", stranger.id),
        None if is_on_a_tracked_volume(inventory, name) => return None,
        None => "no volume of a PV here carries that name".into(),
    };
    let names = Vec::from_iter(on_nodes.0).join(" or ");
    let problem = format!("clusterName is {name}, but the nodes are tagged otherwise, and {sign}");
    Some(Fault::refusal(problem).fixed_by(format!("set clusterName to {names}")))
}

impl Judge<'_> {
    /// Why no volume without a PV may be deleted, if this is a virtual cluster. Such a cluster takes its name from its
    /// host's Nodes but lacks its host's PVs, so all of the host's disks look leaked.
    pub fn doubt_if_virtual(&self) -> Option<Finding> {
        let message =
            "this is a virtual cluster, which does not show the PVs of its host, so no volume without a PV is deleted";
        self.inventory.cluster.is_virtual().then(|| Reason::OwnerInDoubt.because(message))
    }

    /// A reason to doubt that the volumes which look untracked are really leaks, if there is such a reason.
    pub(super) fn doubt_about_untracked(&self) -> Option<Finding> {
        let untracked: Vec<_> = self.volumes_without_pv().filter(|volume| self.looks_untracked(volume)).collect();
        if untracked.is_empty() {
            return None;
        }
        let name = self.cluster_name?;
        let inventory = self.inventory;

        if let Some(doubt) = self.doubt_if_virtual() {
            return Some(doubt);
        }

        // Many untracked volumes at once suggest that their PVs were lost, as after an etcd restore, and not that the
        // disks leaked. Root disks and similar volumes count neither as tracked nor as untracked.
        let with_pv = &self.index.pvs_by_volume;
        let missing = inventory.account.absent.iter().filter(|(_, absence)| **absence != Absence::Outdated);
        let tracked = with_pv.key_count() - missing.filter(|(id, _)| !with_pv.get(*id).is_empty()).count();
        let count = untracked.len();
        let total = tracked + count;
        let most = self.policy.config.untracked.max_share;
        if count as f64 > most * total as f64 {
            return Some(Reason::UntrackedShareExceeded.because(format!(
                "{count} of the cluster's {total} volumes have no PV, which is over untracked.maxShare ({most}) \
                 and looks like lost PVs, so none of them is deleted"
            )));
        }

        let is_running_stranger = |id: &&InstanceId| {
            let runs = inventory.account.instances.get(id).is_some_and(|it| it.state == InstanceState::Running);
            let may_run = runs || inventory.account.unread_instances.contains_key(id);
            may_run && self.index.nodes_by_instance.get(id).is_empty()
        };
        let hosts = untracked.iter().flat_map(|volume| &volume.attachments).filter_map(|a| a.instance.as_ref());
        let strangers = Vec::from_iter(hosts.filter(is_running_stranger).collect::<BTreeSet<_>>());
        let sign = match strangers[..] {
            [first, second, ..] => format!(
                "volumes with no PV are attached to {first} and {second}, which are running but are not Nodes here, \
                 so a second cluster may be named {name}"
            ),
            _ if NamesOnNodes::of(inventory).0.contains(name) || is_on_a_tracked_volume(inventory, name) => {
                return None;
            }
            _ => format!("clusterName is {name}, but no node and no volume of a PV here carries that name"),
        };
        Some(Reason::OwnerInDoubt.because(format!("{sign}, and no untracked volume is deleted")))
    }
}
