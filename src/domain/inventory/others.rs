//! The other clusters: which are alive in the account, which were read, and which volumes each of them needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use smallvec::SmallVec;

use super::Cluster;
use crate::domain::{
    model::{Instance, InstanceId, InstanceState, Key, Kind, Symbol, Timestamp, Volume, VolumeId, Vpc, tags},
    policy::Protect,
    stored::state::Pause,
};

#[derive(Clone, Debug, Default)]
pub struct OtherClusters {
    pub neighbours: Rc<Neighbours>,
    /// None unless AWS was asked which clusters are alive. Without a census no cluster counts as gone.
    pub census: Option<Rc<Census>>,
}

/// A context of the kubeconfig.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    pub name: String,
    /// The name that the kubeconfig gives to the context's cluster.
    pub cluster: String,
    pub server: String,
}

/// The facts that show whether two contexts lead to the same cluster.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The UID of the namespace `kube-system`.
    pub uid: Option<Symbol>,
    /// The instances of the cluster's Nodes.
    pub instances: Vec<InstanceId>,
    /// Whether this is a virtual cluster, whose Nodes belong to another cluster.
    pub is_virtual: bool,
}

/// A cluster that was read.
#[derive(Clone, Debug)]
pub struct Neighbour {
    pub context: Context,
    pub identity: Identity,
    pause: Option<Pause>,
}

#[derive(Clone, Debug)]
pub struct UnreadContext {
    pub context: Context,
    pub why: NotRead,
    /// The instances of the cluster's Nodes, if the Nodes could be listed.
    pub instances: Vec<InstanceId>,
}

/// Why a context was not read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotRead {
    /// The run did not try to read the context.
    NotAsked,
    /// The context's credentials could not be loaded, so its server was not asked.
    NoCredentials,
    /// The context's server was asked, and gave no answer.
    Silent,
    /// The context's server answered, but not with everything.
    Incomplete,
}

/// An object in another cluster that needs a volume.
#[derive(Clone, Debug)]
pub struct Use {
    /// The cluster's index in [`Neighbours::read`].
    pub cluster: usize,
    pub by: User,
}

#[derive(Clone, Debug)]
pub enum User {
    Pv {
        name: Symbol,
        is_released: bool,
    },
    Pod(Key),
    Template(Kind, Key),
    /// A claim that has no PV, and that the volume was made for.
    Claim(Key),
}

/// The kubeconfig's other contexts, read or not, and the volumes that their clusters need.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub read: Vec<Neighbour>,
    pub unread: Vec<UnreadContext>,
    /// Every `protect` setting that the clusters in `read` have published.
    pub published: Vec<Protect>,
    uses: BTreeMap<VolumeId, SmallVec<[Use; 1]>>,
    /// The claims that have no PV, by their UIDs and by the names of the PVs that they ask for.
    waiting_claims: BTreeMap<Symbol, Use>,
}

/// What AWS shows of the clusters in one account and region.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// Every instance, so that a cluster whose nodes are in another account can be told from one that is here.
    pub hosts: BTreeMap<InstanceId, Host>,
    pub in_eks: BTreeSet<String>,
    /// The number of the account, if it is known.
    pub account: Option<Symbol>,
    /// The id of a VPC that each cluster owns.
    pub vpcs: BTreeMap<String, String>,
    /// False if EKS or the VPCs could not be listed.
    pub is_complete: bool,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub state: InstanceState,
    /// The clusters that the instance's tags name.
    pub clusters: SmallVec<[Symbol; 1]>,
}

impl Context {
    /// Whether the context, or its cluster, is called after this cluster. Tools write such names as `NAME`,
    /// `USER@NAME`, `arn:aws:eks:REGION:ACCOUNT:cluster/NAME` and `NAME.REGION.eksctl.io`.
    pub fn has_name(&self, name: &str) -> bool {
        [&self.name, &self.cluster].into_iter().any(|text| {
            let last = text.rsplit(['@', '/']).next().unwrap_or(text);
            let of_eksctl = last.strip_suffix(".eksctl.io").and_then(|rest| rest.rsplit_once('.'));
            text == name || last == name || of_eksctl.is_some_and(|(cluster, _region)| cluster == name)
        })
    }

    /// Whether the context's name, cluster or server shows this region, in the form that EKS and eksctl write.
    pub fn is_in(&self, region: &str) -> bool {
        let signs = [format!(":eks:{region}:"), format!(".{region}.eks")];
        [&self.name, &self.cluster, &self.server].iter().any(|text| signs.iter().any(|sign| text.contains(sign)))
    }

    /// Whether the context is for an EKS cluster. EKS would list such a cluster if it still existed.
    pub fn is_of_eks(&self) -> bool {
        let is_eks_name =
            |text: &String| (text.starts_with("arn:") && text.contains(":eks:")) || text.ends_with(".eksctl.io");
        self.server.contains(".eks.amazonaws.com") || [&self.name, &self.cluster].into_iter().any(is_eks_name)
    }
}

impl Identity {
    pub fn of(cluster: &Cluster) -> Self {
        Self {
            uid: cluster.namespaces.get("kube-system").map(|namespace| namespace.meta.uid.clone()),
            instances: cluster.nodes.values().filter_map(|node| node.instance.clone()).collect(),
            is_virtual: cluster.is_virtual(),
        }
    }

    /// Whether both identities are of one cluster. The UID is not enough: a cluster that was built from another
    /// cluster's etcd backup has the same UID, but other instances.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let have_no_nodes = self.instances.is_empty() && other.instances.is_empty();
        self.uid == other.uid && (have_no_nodes || self.instances.iter().any(|id| other.instances.contains(id)))
    }
}

impl Neighbours {
    /// Adds a cluster that was read, and keeps only the facts that could protect a volume. Returns the cluster's index
    /// in [`read`](Self::read).
    pub fn add(&mut self, context: Context, cluster: &Cluster) -> usize {
        let cluster_index = self.read.len();
        let mut note = |volumes: &[VolumeId], by: User| {
            for id in volumes {
                self.uses.entry(id.clone()).or_default().push(Use { cluster: cluster_index, by: by.clone() });
            }
        };
        for pv in cluster.pvs.values() {
            note(pv.volume.as_slice(), User::Pv { name: pv.meta.key.name.clone(), is_released: pv.is_released() });
        }
        for pod in cluster.pods.values().filter(|pod| !pod.finished) {
            note(&pod.inline, User::Pod(pod.meta.key.clone()));
        }
        for workload in cluster.workloads.values() {
            note(&workload.inline, User::Template(workload.kind, workload.meta.key.clone()));
        }
        for claim in cluster.claims.values() {
            if claim.volume_name.as_ref().is_none_or(|name| !cluster.pvs.contains_key(name)) {
                let user = Use { cluster: cluster_index, by: User::Claim(claim.meta.key.clone()) };
                let keys = claim.volume_name.iter().chain([&claim.meta.uid]);
                self.waiting_claims.extend(keys.map(|key| (key.clone(), user.clone())));
            }
        }
        self.published.extend(cluster.published().map(|(_, entry)| entry.protect.clone()));
        let pause = cluster.state.pause.clone();
        let pause = pause.map(|pause| Pause { by: format!("{}, in context {},", pause.by, context.name), ..pause });
        self.read.push(Neighbour { context, identity: Identity::of(cluster), pause });
        cluster_index
    }

    /// The objects in the other clusters that need this volume. `volume` is None if EC2 does not show it.
    pub fn uses_of(&self, id: &VolumeId, volume: Option<&Volume>) -> Vec<&Use> {
        let mut uses = Vec::from_iter(self.uses.get(id).into_iter().flatten());
        if let Some(volume) = volume
            && !self.waiting_claims.is_empty()
        {
            uses.extend(tags::endings_of_provisioned_names(&volume.tags).find_map(|end| self.waiting_claims.get(end)));
        }
        uses
    }

    /// The virtual clusters whose host cluster is in this account, but was not read and has no tag on its instances.
    /// Nothing else shows that such a host cluster is alive.
    pub fn virtual_clusters_with_unread_host<'a>(&'a self, census: &'a Census) -> impl Iterator<Item = &'a Context> {
        let is_read = |id| self.read.iter().any(|it| !it.identity.is_virtual && it.identity.instances.contains(id));
        let is_hidden = move |id| census.hosts.get(id).is_some_and(|host| host.clusters.is_empty()) && !is_read(id);
        let virtual_ones = self.read.iter().filter(|it| it.identity.is_virtual);
        virtual_ones.filter(move |it| it.identity.instances.iter().any(is_hidden)).map(|it| &it.context)
    }

    /// Of the pauses that are in force, the one that lasts longest.
    pub fn pause_at(&self, now: Timestamp) -> Option<(&Context, &Pause)> {
        let end = |(_, pause): &(&Context, &Pause)| pause.until.unwrap_or(Timestamp::MAX);
        let pauses = self.read.iter().filter_map(|it| Some((&it.context, it.pause.as_ref()?)));
        pauses.max_by_key(end).filter(|found| now < end(found))
    }
}

impl Census {
    /// `in_eks` and `vpcs` are None if they could not be listed.
    pub fn new<'a>(
        instances: impl IntoIterator<Item = &'a Instance>,
        in_eks: Option<&[String]>,
        vpcs: Option<&[Vpc]>,
    ) -> Self {
        let host = |instance: &Instance| Host {
            state: instance.state,
            clusters: BTreeSet::from_iter(tags::clusters_named(&instance.tags)).into_iter().map(Symbol::from).collect(),
        };
        let mut owned = BTreeMap::new();
        for vpc in vpcs.unwrap_or_default() {
            owned.extend(tags::owners_of_network(&vpc.tags).map(|name| (name.to_owned(), vpc.id.clone())));
        }
        Self {
            hosts: instances.into_iter().map(|instance| (instance.id.clone(), host(instance))).collect(),
            in_eks: in_eks.unwrap_or_default().iter().cloned().collect(),
            vpcs: owned,
            account: None,
            is_complete: in_eks.is_some() && vpcs.is_some(),
        }
    }
}
