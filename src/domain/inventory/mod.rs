//! All that is known of a cluster and its account, and what could not be read.

mod account;
mod advisory;
mod clues;
mod cluster;
mod coverage;
mod others;
mod saved;
#[cfg(test)]
mod tests;
mod tracer;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    rc::Rc,
};

pub use account::{Absence, Account, LastUseAnswer, WriteEvidence};
pub use advisory::{Advisory, Content, KnownUses, LastAttached, OtherSnapshot, SnapshotUses};
pub use clues::Clues;
pub use cluster::{Cluster, within};
pub use coverage::Coverage;
#[cfg(test)]
pub use others::Host;
pub use others::{Census, Context, Identity, Neighbours, NotRead, OtherClusters, UnreadContext, Use, User};
pub use saved::Saved;
pub use tracer::Tracer;

use crate::domain::{
    cost::Prices,
    model::{Fault, Kind, Symbol, Timestamp, Volume, VolumeId, tags},
    policy::{Config, Policy, Protection, Retention},
    stored::state::Pause,
};

/// Something that a verdict can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The check that the AWS credentials and region are those of the cluster.
    Account,
    Objects(Kind),
    Volumes,
    Instances,
    Snapshots,
    /// Which other clusters are alive, and what they name.
    Clusters,
    /// The shared state.
    State,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::Account => f.write_str("the cluster's AWS account"),
            Source::Objects(kind) => kind.fmt(f),
            Source::Volumes => f.write_str("EC2 volumes"),
            Source::Instances => f.write_str("EC2 instances"),
            Source::Snapshots => f.write_str("EC2 snapshots"),
            Source::Clusters => f.write_str("the other clusters"),
            Source::State => f.write_str("the shared state"),
        }
    }
}

impl Source {
    /// Every source that a listing of a cluster reads. `Account` is not among them, because the account counts as right
    /// until a listing shows that it is wrong.
    pub fn all() -> impl Iterator<Item = Self> {
        use Kind::*;
        let kinds = [PersistentVolume, PersistentVolumeClaim, Pod, Node, VolumeAttachment, Namespace];
        let objects = kinds.into_iter().chain(Kind::WORKLOADS).map(Self::Objects);
        objects.chain([Self::Volumes, Self::Instances, Self::Snapshots, Self::State])
    }

    fn is_in_ec2(self) -> bool {
        matches!(self, Self::Volumes | Self::Instances | Self::Snapshots | Self::Clusters)
    }
}

/// Each source that has not been read completely. The value is the fault, or None if no read was tried.
type Unknown = BTreeMap<Source, Option<Fault>>;

/// Everything that the judge knows. This type has no `Default`, because something that was not read must not look
/// empty.
#[derive(Clone, Debug)]
pub struct Inventory {
    /// When the last full listing began.
    pub listed_at: Timestamp,
    pub account: Account,
    /// The cluster that is being judged. It is empty if `has_cluster` is false.
    pub cluster: Cluster,
    /// False if a whole account is judged, and not one cluster.
    pub has_cluster: bool,
    pub others: OtherClusters,
    /// The volume of each VolumeAttachment whose PV is gone, or None if the account has no such volume.
    /// A record is missing here if nobody has searched for its volume.
    pub traced: BTreeMap<Symbol, Option<VolumeId>>,
    pub advisory: Rc<Advisory>,
}

impl Inventory {
    pub fn unread(region: String, listed_at: Timestamp) -> Self {
        Self {
            listed_at,
            account: Account::unread(region),
            cluster: Cluster::unread(),
            has_cluster: true,
            others: OtherClusters::default(),
            traced: BTreeMap::new(),
            advisory: Rc::default(),
        }
    }

    /// An inventory for judging a whole account, and not one cluster. Every source counts as read.
    pub fn of_account(
        region: String,
        listed_at: Timestamp,
        volumes: BTreeMap<VolumeId, Volume>,
        others: OtherClusters,
    ) -> Self {
        let mut inventory = Self { has_cluster: false, others, ..Self::unread(region, listed_at) };
        for source in Source::all() {
            inventory.note_read(source, Ok(()));
        }
        inventory.account.volumes = volumes;
        inventory
    }

    /// The pause of this cluster, or else that of another cluster that was read.
    pub fn pause_at(&self, now: Timestamp) -> Option<&Pause> {
        self.cluster.state.pause_at(now).or_else(|| Some(self.others.neighbours.pause_at(now)?.1))
    }

    /// The context of the other cluster whose pause is in force. None if this cluster itself is paused.
    pub fn paused_context(&self, now: Timestamp) -> Option<&Context> {
        if self.cluster.state.pause_at(now).is_some() { None } else { Some(self.others.neighbours.pause_at(now)?.0) }
    }

    pub fn protection(&self, policy: &Policy) -> Protection {
        let mut protection = Protection::from(&policy.config.protect);
        for (_, entry) in self.cluster.published() {
            protection.add(&entry.protect);
        }
        for protect in &self.others.neighbours.published {
            protection.add_tags_of(protect);
        }
        protection
    }

    pub fn prices(&self, config: &Config) -> Prices {
        Prices::in_region(&self.account.region, &config.prices, &self.advisory.prices)
    }

    pub fn retention(&self, policy: &Policy) -> Retention {
        policy.retention(self.cluster.published().map(|(_, entry)| entry))
    }

    /// Records that a source was read whole, or why it was not.
    pub fn note_read(&mut self, source: Source, result: Result<(), Fault>) {
        let unknown = if source.is_in_ec2() { &mut self.account.unknown } else { &mut self.cluster.unknown };
        match result {
            Ok(()) => unknown.remove(&source),
            Err(fault) => unknown.insert(source, Some(fault)),
        };
    }

    /// The sources that have not been read completely.
    pub fn unknown(&self) -> impl Iterator<Item = Source> {
        self.cluster.unknown.keys().chain(self.account.unknown.keys()).copied()
    }

    pub fn lacks(&self, source: Source) -> bool {
        self.unknown().any(|unknown| unknown == source)
    }

    pub fn is_complete(&self) -> bool {
        self.unknown().next().is_none()
    }

    /// The reads that were tried, and failed.
    pub fn faults(&self) -> BTreeMap<Source, Fault> {
        let unknown = self.cluster.unknown.iter().chain(&self.account.unknown);
        unknown.filter_map(|(source, fault)| Some((*source, fault.clone()?))).collect()
    }

    pub fn unless_faulty(self) -> Result<Self, Fault> {
        self.faults().into_values().next().map_or(Ok(self), Err)
    }

    /// The number of the account that was read, if anything shows it.
    pub fn account_number(&self) -> Option<&Symbol> {
        let of_instances = self.account.instances.values().find_map(|instance| instance.owner.as_ref());
        of_instances.or_else(|| self.others.census.as_ref()?.account.as_ref())
    }

    /// The UID of `kube-system`, which identifies the cluster.
    pub fn cluster_uid(&self) -> Option<&str> {
        self.cluster.namespaces.get("kube-system").map(|namespace| namespace.meta.uid.as_str())
    }

    /// Takes in a listing of every volume, and keeps the volumes that could concern a cluster. The PVs and `traced`
    /// must be filled in first. `gone` has the volumes that are known to be gone.
    pub fn take_in_all(&mut self, mut volumes: Vec<Volume>, gone: &BTreeSet<VolumeId>) {
        let mut named: BTreeSet<VolumeId> = self.cluster.pvs.values().filter_map(|pv| pv.volume.clone()).collect();
        let traced = BTreeSet::from_iter(self.traced.values().flatten());
        let could_concern = |volume: &Volume| {
            named.contains(&volume.id)
                || traced.contains(&volume.id)
                || tags::clusters_named(&volume.tags).chain(tags::provisioned_as(&volume.tags)).next().is_some()
        };
        self.account.unrelated = volumes.extract_if(.., |it| !could_concern(it)).map(|volume| volume.id).collect();
        self.account.volumes = volumes.into_iter().map(|volume| (volume.id.clone(), volume)).collect();
        named.retain(|id| !self.account.volumes.contains_key(id));
        let absence = |id: &VolumeId| if gone.contains(id) { Absence::Gone } else { Absence::Unlisted };
        self.account.absent = named.into_iter().map(|id| (id.clone(), absence(&id))).collect();
    }

    /// The volumes that a PV with an EBS driver expects in this region, and that a listing lacks.
    pub fn unlisted(&self) -> BTreeSet<VolumeId> {
        let expected = self.cluster.pvs.values().filter(|pv| pv.has_ebs_driver());
        expected
            .filter_map(|pv| Some((pv, pv.volume.as_ref()?)))
            .filter(|(pv, id)| {
                self.account.absent.get(id) == Some(&Absence::Unlisted)
                    && pv.location_outside(&self.account.region).is_none()
            })
            .map(|(_, id)| id.clone())
            .collect()
    }
}
