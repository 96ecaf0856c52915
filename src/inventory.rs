//! All that is known of the cluster and the account, and what could not be read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    rc::Rc,
};

use crate::{
    model::{
        Claim, Instance, InstanceId, Key, Kind, Namespace, Node, Object, Pod, Pv, Symbol, Timestamp, Volume,
        VolumeAttachment, VolumeId, Workload, tags,
    },
    policy::Protect,
    ports::{Cause, Fault},
    stored::{snapshot::SafetySnapshot, state::State},
};

/// Something that a verdict can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// That the credentials and region are the cluster's.
    Account,
    Objects(Kind),
    Volumes,
    Instances,
    Snapshots,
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
            Source::State => f.write_str("the shared state"),
        }
    }
}

/// Why [`Inventory::volume`] has nothing for a volume that was asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// Kubernetes has since changed in a way that usually changes the volume too.
    Outdated,
    /// A complete read left it out, which does not yet prove it gone.
    Unlisted,
    /// A lookup by id said NotFound, or it is unlisted since the janitor deleted it.
    Gone,
    /// EC2 does not take its id for one.
    Malformed,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub region: String,
    /// When the last full listing began.
    pub listed_at: Timestamp,
    /// Each source that could not be read whole, with the error. Every other source is complete.
    pub unknown: BTreeMap<Source, String>,

    pub volumes: BTreeMap<VolumeId, Volume>,
    pub absent: BTreeMap<VolumeId, Absence>,
    /// Why a volume that a listing left out could not be looked up.
    pub failed_lookups: BTreeMap<VolumeId, String>,
    pub instances: BTreeMap<InstanceId, Instance>,
    pub snapshots: BTreeMap<VolumeId, Vec<SafetySnapshot>>,

    pub pvs: BTreeMap<Symbol, Box<Pv>>,
    pub claims: BTreeMap<Key, Claim>,
    pub pods: BTreeMap<Key, Pod>,
    pub nodes: BTreeMap<Symbol, Node>,
    pub attachments: BTreeMap<Symbol, VolumeAttachment>,
    pub namespaces: BTreeMap<Symbol, Namespace>,
    pub workloads: BTreeMap<(Kind, Key), Workload>,

    pub state: Rc<State>,
    /// Volumes whose PV was Retain, kept or protected when this process last saw it.
    pub retained: BTreeSet<VolumeId>,
}

impl Inventory {
    /// The UID of `kube-system`, which identifies the cluster.
    pub fn cluster_uid(&self) -> Option<&str> {
        self.namespaces.get("kube-system").map(|namespace| namespace.meta.uid.as_str())
    }

    pub fn put(&mut self, object: Object) {
        let key = object.meta().key.clone();
        match object {
            Object::Pv(pv) => drop(self.pvs.insert(key.name, pv)),
            Object::Claim(claim) => drop(self.claims.insert(key, claim)),
            Object::Pod(pod) => drop(self.pods.insert(key, pod)),
            Object::Node(node) => drop(self.nodes.insert(key.name, node)),
            Object::VolumeAttachment(attachment) => drop(self.attachments.insert(key.name, attachment)),
            Object::Namespace(namespace) => drop(self.namespaces.insert(key.name, namespace)),
            Object::Workload(workload) => drop(self.workloads.insert((workload.kind, key), workload)),
        }
    }

    /// Whether [`put`](Self::put) would change nothing.
    pub fn has(&self, object: &Object) -> bool {
        let key = &object.meta().key;
        match object {
            Object::Pv(pv) => self.pvs.get(&key.name) == Some(pv),
            Object::Claim(claim) => self.claims.get(key) == Some(claim),
            Object::Pod(pod) => self.pods.get(key) == Some(pod),
            Object::Node(node) => self.nodes.get(&key.name) == Some(node),
            Object::VolumeAttachment(attachment) => self.attachments.get(&key.name) == Some(attachment),
            Object::Namespace(namespace) => self.namespaces.get(&key.name) == Some(namespace),
            Object::Workload(workload) => self.workloads.get(&(workload.kind, key.clone())) == Some(workload),
        }
    }

    /// Returns whether the object was there.
    pub fn remove(&mut self, kind: Kind, key: &Key) -> bool {
        match kind {
            Kind::PersistentVolume => {
                let removed = self.pvs.remove(&key.name);
                // The provisioner has most likely deleted the volume, which would look untracked.
                removed.inspect(|pv| self.outdate(pv.volume.as_ref())).is_some()
            }
            Kind::PersistentVolumeClaim => self.claims.remove(key).is_some(),
            Kind::Pod => self.pods.remove(key).is_some(),
            Kind::Node => self.nodes.remove(&key.name).is_some(),
            Kind::VolumeAttachment => self.attachments.remove(&key.name).is_some(),
            Kind::Namespace => self.namespaces.remove(&key.name).is_some(),
            workload => self.workloads.remove(&(workload, key.clone())).is_some(),
        }
    }

    pub fn outdate(&mut self, volume: Option<&VolumeId>) {
        if let Some(id) = volume.filter(|id| self.volumes.contains_key(id)) {
            self.absent.insert(id.clone(), Absence::Outdated);
        }
    }

    /// The volume, unless what is known of it is outdated.
    pub fn volume(&self, id: &VolumeId) -> Option<&Volume> {
        self.volumes.get(id).filter(|_| !self.absent.contains_key(id))
    }

    pub fn current_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.values().filter(|volume| !self.absent.contains_key(&volume.id))
    }

    /// Brings [`retained`](Self::retained) up to date with the PVs that exist now.
    pub fn note_retention(&mut self, protect: &Protect) {
        let named = || self.pvs.values().filter_map(|pv| Some((pv.volume.as_ref()?, protect.keeps_disk_of(pv))));
        for (id, _) in named().filter(|(_, keeps)| !keeps) {
            self.retained.remove(id);
        }
        self.retained.extend(named().filter(|(_, keeps)| *keeps).map(|(id, _)| id.clone()));
    }

    pub fn replace_pvs(&mut self, pvs: Vec<Object>) {
        let before = std::mem::take(&mut self.pvs);
        pvs.into_iter().for_each(|pv| self.put(pv));
        for (name, pv) in before {
            if !self.pvs.contains_key(&name) {
                self.outdate(pv.volume.as_ref());
            }
        }
    }

    /// Takes in a listing of every volume, once the PVs are known, and keeps those that could
    /// concern a cluster.
    pub fn take_in_all(&mut self, mut volumes: Vec<Volume>, gone: &BTreeSet<VolumeId>) {
        let mut named: BTreeSet<VolumeId> = self.pvs.values().filter_map(|pv| pv.volume.clone()).collect();
        volumes.retain(|volume| {
            named.contains(&volume.id)
                || tags::clusters_named(&volume.tags).chain(tags::provisioned_as(&volume.tags)).next().is_some()
        });
        self.volumes = volumes.into_iter().map(|volume| (volume.id.clone(), volume)).collect();
        named.retain(|id| !self.volumes.contains_key(id));
        let absence = |id: &VolumeId| if gone.contains(id) { Absence::Gone } else { Absence::Unlisted };
        self.absent = named.into_iter().map(|id| (id.clone(), absence(&id))).collect();
    }

    pub fn take_in_lookup(&mut self, id: VolumeId, found: Option<Volume>) {
        self.failed_lookups.remove(&id);
        match found {
            Some(volume) => self.replace_volumes([], vec![volume]),
            None => {
                self.volumes.remove(&id);
                self.absent.insert(id, Absence::Gone);
            }
        }
    }

    pub fn take_in_failed_lookup(&mut self, id: VolumeId, fault: Fault) {
        if fault.cause == Cause::Malformed {
            self.volumes.remove(&id);
            self.absent.insert(id, Absence::Malformed);
        } else {
            self.failed_lookups.insert(id, fault.message);
        }
    }

    /// Takes in a complete read of the volumes `asked`.
    pub fn replace_volumes<'a>(&mut self, asked: impl IntoIterator<Item = &'a VolumeId>, found: Vec<Volume>) {
        for id in asked {
            self.volumes.remove(id);
            if !matches!(self.absent.get(id), Some(Absence::Gone | Absence::Malformed)) {
                self.absent.insert(id.clone(), Absence::Unlisted);
            }
        }
        for volume in found {
            self.absent.remove(&volume.id);
            self.volumes.insert(volume.id.clone(), volume);
        }
    }

    /// Takes in a complete read of the snapshots of the volumes `asked`.
    pub fn replace_snapshots<'a>(&mut self, asked: impl IntoIterator<Item = &'a VolumeId>, found: Vec<SafetySnapshot>) {
        for id in asked {
            self.snapshots.remove(id);
        }
        for snapshot in found {
            self.snapshots.entry(snapshot.volume.clone()).or_default().push(snapshot);
        }
    }

    /// The volumes that a PV with an EBS driver expects in this region, and that a listing lacks.
    pub fn unlisted(&self) -> BTreeSet<VolumeId> {
        let expected = self.pvs.values().filter(|pv| pv.has_ebs_driver());
        expected
            .filter_map(|pv| Some((pv, pv.volume.as_ref()?)))
            .filter(|(pv, id)| {
                self.absent.get(id) == Some(&Absence::Unlisted) && pv.location_outside(&self.region).is_none()
            })
            .map(|(_, id)| id.clone())
            .collect()
    }
}

/// A set of things to read, or that were read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    pub snapshots_of: BTreeSet<VolumeId>,
    pub volumes: BTreeSet<VolumeId>,
    pub instances: BTreeSet<InstanceId>,
    pub nodes: BTreeSet<Symbol>,
    /// Their claims and pods.
    pub namespaces: BTreeSet<Symbol>,
}

impl Coverage {
    pub fn add(&mut self, more: Coverage) {
        self.snapshots_of.extend(more.snapshots_of);
        self.volumes.extend(more.volumes);
        self.instances.extend(more.instances);
        self.nodes.extend(more.nodes);
        self.namespaces.extend(more.namespaces);
    }

    pub fn overlaps(&self, other: &Coverage) -> bool {
        !(self.snapshots_of.is_disjoint(&other.snapshots_of)
            && self.volumes.is_disjoint(&other.volumes)
            && self.instances.is_disjoint(&other.instances)
            && self.nodes.is_disjoint(&other.nodes)
            && self.namespaces.is_disjoint(&other.namespaces))
    }

    pub fn includes_disks_of(&self, needs: &Coverage) -> bool {
        needs.snapshots_of.is_subset(&self.snapshots_of) && needs.volumes.is_subset(&self.volumes)
    }

    pub fn includes(&self, needs: &Coverage) -> bool {
        self.includes_disks_of(needs)
            && needs.instances.is_subset(&self.instances)
            && needs.nodes.is_subset(&self.nodes)
            && needs.namespaces.is_subset(&self.namespaces)
    }
}

#[cfg(test)]
mod tests;
