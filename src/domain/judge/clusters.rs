//! The status of each cluster of an account: read, alive but not read, dormant, or gone.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::{
    inventory::{Census, Inventory, Neighbours, NotRead, UnreadContext, User},
    model::{InstanceId, InstanceState, VolumeId, tags},
    policy::DiscardOptions,
};

/// What is known about whether a cluster still exists.
#[derive(Clone, Debug, PartialEq)]
pub enum ClusterStatus {
    /// The cluster was read. The number is its index in `Neighbours::read`.
    Read(usize),
    /// The cluster was not read, and it is alive or nothing can show that it is gone. The text is the evidence.
    Unread(String),
    /// The cluster seems gone, except for the sign of life that the text describes.
    Dormant(String),
    Gone,
}

/// The status of every cluster that a volume, a snapshot, a live instance, a VPC, EKS or the order names.
pub fn cluster_statuses(inventory: &Inventory, options: &DiscardOptions) -> BTreeMap<String, ClusterStatus> {
    let no_census = Census::default();
    let census = inventory.others.census.as_deref().unwrap_or(&no_census);
    let evidence = Evidence::gather(inventory, census);
    let on_volumes = inventory.account.current_volumes().flat_map(|volume| tags::clusters_named(&volume.tags));
    let alive = evidence.live_hosts.keys().copied().chain(census.in_eks.iter().map(String::as_str));
    let with_vpc = census.vpcs.keys().map(String::as_str);
    let mut names = BTreeSet::from_iter(on_volumes.chain(alive).chain(with_vpc).chain(options.teardown.as_deref()));
    names.extend(inventory.advisory.other_snapshots().iter().filter_map(|snapshot| snapshot.cluster.as_deref()));
    if options.is_expiry {
        let snapshots = inventory.account.snapshots.values().flatten();
        names.extend(snapshots.flat_map(|snapshot| &snapshot.cluster_names).map(|name| name.as_str()));
    }
    names.into_iter().map(|name| (name.to_owned(), evidence.status_of(name, options))).collect()
}

/// The inventory's signs of life, by the name of the cluster.
struct Evidence<'a> {
    census: &'a Census,
    neighbours: &'a Neighbours,
    /// The instances that are not terminated. A stopped instance counts, because its cluster may be started again.
    live_hosts: BTreeMap<&'a str, Vec<&'a InstanceId>>,
    /// The instances that are a Node of a cluster that was read.
    nodes: BTreeSet<&'a InstanceId>,
    /// The instances that a provisioned volume is attached to.
    with_disks: BTreeSet<&'a InstanceId>,
    etcd_disks: BTreeMap<&'a str, &'a VolumeId>,
    /// The instances that each cluster's provisioned volumes are attached to.
    users_of_disks: BTreeMap<&'a str, Vec<&'a InstanceId>>,
    region: &'a str,
    /// The other clusters that were read, and that may be in this account and region.
    local: Vec<LocalCluster<'a>>,
}

/// A cluster that was read and may be in this account and region, with the names that it may have.
struct LocalCluster<'a> {
    /// The cluster's index in `Neighbours::read`.
    position: usize,
    /// The cluster names in the tags of its Nodes' instances.
    on_nodes: BTreeSet<&'a str>,
    /// The cluster names in the tags of its PVs' volumes.
    on_volumes: BTreeSet<&'a str>,
    /// Whether one of the cluster's Nodes or PVs is known to be in this account and region.
    is_surely_here: bool,
}

impl<'a> Evidence<'a> {
    fn gather(inventory: &'a Inventory, census: &'a Census) -> Self {
        let neighbours = &*inventory.others.neighbours;
        let mut evidence = Self {
            census,
            neighbours,
            live_hosts: BTreeMap::new(),
            nodes: BTreeSet::new(),
            with_disks: BTreeSet::new(),
            etcd_disks: BTreeMap::new(),
            users_of_disks: BTreeMap::new(),
            region: &inventory.account.region,
            local: Vec::new(),
        };
        for (id, host) in census.hosts.iter().filter(|(_, host)| host.state != InstanceState::Terminated) {
            for name in &host.clusters {
                evidence.live_hosts.entry(name).or_default().push(id);
            }
        }
        let mut on_volumes = vec![BTreeSet::new(); neighbours.read.len()];
        let mut with_pvs_here = BTreeSet::new();
        for volume in inventory.account.current_volumes() {
            let names = || tags::clusters_named(&volume.tags);
            for found in neighbours.uses_of(&volume.id, None).iter().filter(|it| matches!(it.by, User::Pv { .. })) {
                on_volumes[found.cluster].extend(names());
                with_pvs_here.insert(found.cluster);
            }
            if tags::is_of_etcd(&volume.tags) {
                evidence.etcd_disks.extend(names().map(|name| (name, &volume.id)));
            }
            if tags::provisioned_as(&volume.tags).next().is_some() {
                let hosts = || volume.attachments.iter().filter_map(|it| it.instance.as_ref());
                evidence.with_disks.extend(hosts());
                for name in names() {
                    evidence.users_of_disks.entry(name).or_default().extend(hosts());
                }
            }
        }
        for (position, on_volumes) in on_volumes.into_iter().enumerate() {
            let identity = &neighbours.read[position].identity;
            // A virtual cluster shows its host's Nodes, and says nothing of the host's volumes.
            if !identity.is_virtual && evidence.may_be_here(&identity.instances) {
                evidence.nodes.extend(&identity.instances);
                let on_nodes = evidence.names_on(&identity.instances);
                let is_surely_here = !identity.instances.is_empty() || with_pvs_here.contains(&position);
                evidence.local.push(LocalCluster { position, on_nodes, on_volumes, is_surely_here });
            }
        }
        evidence
    }

    /// Whether a cluster whose Nodes are these instances may be in this account and region.
    fn may_be_here(&self, instances: &[InstanceId]) -> bool {
        instances.is_empty() || instances.iter().any(|id| self.census.hosts.contains_key(id))
    }

    fn names_on(&self, instances: &[InstanceId]) -> BTreeSet<&'a str> {
        let hosts = instances.iter().filter_map(|id| self.census.hosts.get(id));
        hosts.flat_map(|host| &host.clusters).map(|name| name.as_str()).collect()
    }

    fn status_of(&self, name: &str, options: &DiscardOptions) -> ClusterStatus {
        if let Some(proof) = self.proof_of_life(name) {
            return match (self.surely_read_as(name), self.sign_of_second_cluster(name)) {
                (Some(position), None) => ClusterStatus::Read(position),
                (Some(_), Some(sign)) => ClusterStatus::Unread(sign),
                (None, _) => ClusterStatus::Unread(proof),
            };
        }
        if let Some(position) = self.perhaps_read_as(name) {
            return ClusterStatus::Read(position);
        }
        if let Some(doubt) = self.doubt_from_contexts(name, options) {
            return ClusterStatus::Unread(doubt);
        }
        if !self.census.is_complete {
            return ClusterStatus::Unread(
                "without a list of EKS clusters and of VPCs, no cluster counts as gone".into(),
            );
        }
        match self.sign_of_life(name, options) {
            Some(sign) if !options.is_gone => ClusterStatus::Dormant(sign),
            _ => ClusterStatus::Gone,
        }
    }

    /// Evidence that the cluster exists. Unlike a mere sign of life, `--gone` cannot overrule it.
    fn proof_of_life(&self, name: &str) -> Option<String> {
        if self.census.in_eks.contains(name) {
            return Some("EKS lists it".into());
        }
        Some(format!("the instance {} has its tag, and is not terminated", self.live_hosts.get(name)?[0]))
    }

    /// The index of the read cluster that is certainly this live cluster. The match is strict, because a wrong match
    /// would treat an unread cluster as read.
    fn surely_read_as(&self, name: &str) -> Option<usize> {
        let hosts = self.live_hosts.get(name).map_or(&[][..], Vec::as_slice);
        let is_only_on_nodes = !self.census.in_eks.contains(name) && hosts.iter().all(|id| self.nodes.contains(id));
        let is_match = |local: &&LocalCluster| match local.on_nodes.len() {
            0 => {
                let context = &self.neighbours.read[local.position].context;
                hosts.is_empty() && context.has_name(name) && (local.is_surely_here || context.is_in(self.region))
            }
            1 => local.on_nodes.contains(name),
            _ => local.on_nodes.contains(name) && is_only_on_nodes,
        };
        self.local.iter().find(is_match).map(|local| local.position)
    }

    /// The index of a read cluster that may be this cluster. The match is loose, because a wrong match only keeps
    /// volumes.
    fn perhaps_read_as(&self, name: &str) -> Option<usize> {
        let may_match = |local: &&LocalCluster| {
            local.on_nodes.contains(name)
                || self.neighbours.read[local.position].context.has_name(name)
                || (local.on_nodes.is_empty() && local.on_volumes.contains(name))
        };
        self.local.iter().find(may_match).map(|local| local.position)
    }

    /// Evidence that a second cluster has the same name: running instances that have the name's tag and provisioned
    /// disks, but that are Nodes of no cluster that was read. A single such instance may be a node that has just left
    /// or joined, so two are needed.
    fn sign_of_second_cluster(&self, name: &str) -> Option<String> {
        let mut strangers = self.live_hosts.get(name)?.iter().filter(|id| {
            self.census.hosts[**id].state == InstanceState::Running
                && self.with_disks.contains(**id)
                && !self.nodes.contains(**id)
        });
        let (first, second) = (strangers.next()?, strangers.next()?);
        Some(format!(
            "{first} and {second} have its tag and have Kubernetes disks attached, but are not Nodes of any cluster that was read"
        ))
    }

    /// A context that answers, but that could not be read, may be this cluster's.
    fn doubt_from_contexts(&self, name: &str, options: &DiscardOptions) -> Option<String> {
        let answering = self.neighbours.unread.iter().filter(|unread| unread.why == NotRead::Incomplete);
        answering.filter(|unread| self.may_be_here(&unread.instances)).find_map(|unread| {
            let (context, on_nodes) = (&unread.context.name, self.names_on(&unread.instances));
            if unread.context.has_name(name) || on_nodes.contains(name) {
                Some(format!("its context {context} answers, but could not be read"))
            } else if on_nodes.is_empty() && !unread.instances.is_empty() && !options.vouches_for(context) {
                Some(format!("the context {context}, whose nodes name no cluster, answers but could not be read"))
            } else {
                None
            }
        })
    }

    /// Weak evidence that the cluster still exists. It makes the cluster dormant, unless the person gives `--gone`.
    fn sign_of_life(&self, name: &str, options: &DiscardOptions) -> Option<String> {
        let is_its_context = |unread: &&UnreadContext| {
            unread.why != NotRead::Incomplete && unread.context.has_name(name) && !unread.context.is_of_eks()
        };
        if let Some(unread) = self.neighbours.unread.iter().find(is_its_context) {
            let state = if unread.why == NotRead::Silent { "does not answer" } else { "was not read" };
            Some(format!("the context {} has its name, and {state}", unread.context.name))
        } else if let Some(vpc) = self.census.vpcs.get(name) {
            Some(format!("it owns the VPC {vpc}"))
        } else if let Some(disk) = self.etcd_disks.get(name) {
            Some(format!("it has the etcd disk {disk}"))
        } else {
            let host = self.users_of_disks.get(name)?.iter().find(|id| self.may_be_an_untagged_node(id))?;
            let context =
                &self.neighbours.unread.iter().find(|it| !options.vouches_for(&it.context.name))?.context.name;
            Some(format!("one of its disks is attached to {host}, which may be a node of the unread context {context}"))
        }
    }

    fn may_be_an_untagged_node(&self, id: &InstanceId) -> bool {
        let host = self.census.hosts.get(id);
        host.is_some_and(|host| host.state == InstanceState::Running && host.clusters.is_empty())
            && !self.nodes.contains(id)
    }
}
