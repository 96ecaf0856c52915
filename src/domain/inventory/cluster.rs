//! What one cluster holds. Objects are shared with the judge's index.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{Source, Unknown};
use crate::domain::{
    model::{
        Claim, Key, Kind, Namespace, Node, Object, Pod, Pv, Symbol, Timestamp, VolumeAttachment, VolumeId, Workload,
    },
    policy::Protection,
    stored::{
        settings::{Published, Publisher},
        state::State,
    },
};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub(super) unknown: Unknown,
    pub pvs: BTreeMap<Symbol, Rc<Pv>>,
    pub claims: BTreeMap<Key, Rc<Claim>>,
    pub pods: BTreeMap<Key, Rc<Pod>>,
    pub nodes: BTreeMap<Symbol, Rc<Node>>,
    pub attachments: BTreeMap<Symbol, Rc<VolumeAttachment>>,
    pub namespaces: BTreeMap<Symbol, Rc<Namespace>>,
    pub workloads: BTreeMap<(Kind, Key), Rc<Workload>>,

    pub state: Rc<State>,
    /// The published settings that are not in the shared state.
    pub settings_elsewhere: Vec<(Publisher, Published)>,
    /// Volumes whose PV was Retain, kept or protected when this process last saw it.
    pub retained: BTreeSet<VolumeId>,
    /// For each claim, when this process last saw an unfinished pod that names it.
    pub claims_seen_in_use: BTreeMap<Key, Timestamp>,
}

impl Cluster {
    pub fn unread() -> Self {
        let unknown = Source::all().filter(|source| !source.is_in_ec2()).map(|source| (source, None)).collect();
        Self {
            unknown,
            pvs: BTreeMap::new(),
            claims: BTreeMap::new(),
            pods: BTreeMap::new(),
            nodes: BTreeMap::new(),
            attachments: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            workloads: BTreeMap::new(),
            state: Rc::default(),
            settings_elsewhere: Vec::new(),
            retained: BTreeSet::new(),
            claims_seen_in_use: BTreeMap::new(),
        }
    }

    /// All settings that this cluster's janitors have published, in the shared state or elsewhere.
    pub fn published(&self) -> impl Iterator<Item = (Publisher, &Published)> {
        let in_state = self.state.settings.entries.iter().map(|(publisher, entry)| (*publisher, entry));
        in_state.chain(self.settings_elsewhere.iter().map(|(publisher, entry)| (*publisher, entry)))
    }

    /// Whether this is a virtual cluster, which shows the Nodes of its host cluster but not the host's PVs.
    pub fn is_virtual(&self) -> bool {
        self.nodes.values().any(|node| node.is_virtual)
    }

    pub fn put(&mut self, object: Object) {
        let key = object.meta().key.clone();
        match object {
            Object::Pv(pv) => {
                self.pvs.insert(key.name, pv.into());
            }
            Object::Claim(claim) => {
                self.claims.insert(key, claim.into());
            }
            Object::Pod(pod) => {
                self.pods.insert(key, pod.into());
            }
            Object::Node(node) => {
                self.nodes.insert(key.name, node.into());
            }
            Object::VolumeAttachment(attachment) => {
                self.attachments.insert(key.name, attachment.into());
            }
            Object::Namespace(namespace) => {
                self.namespaces.insert(key.name, namespace.into());
            }
            Object::Workload(workload) => {
                self.workloads.insert((workload.kind, key), workload.into());
            }
        }
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<Object> {
        Some(match kind {
            Kind::PersistentVolume => Object::Pv(Pv::clone(self.pvs.get(&key.name)?).into()),
            Kind::PersistentVolumeClaim => Object::Claim(Claim::clone(self.claims.get(key)?)),
            Kind::Pod => Object::Pod(Pod::clone(self.pods.get(key)?)),
            Kind::Node => Object::Node(Node::clone(self.nodes.get(&key.name)?)),
            Kind::VolumeAttachment => {
                Object::VolumeAttachment(VolumeAttachment::clone(self.attachments.get(&key.name)?))
            }
            Kind::Namespace => Object::Namespace(Namespace::clone(self.namespaces.get(&key.name)?)),
            workload => Object::Workload(Workload::clone(self.workloads.get(&(workload, key.clone()))?)),
        })
    }

    /// Whether [`put`](Self::put) would change nothing.
    pub fn has(&self, object: &Object) -> bool {
        self.get(object.kind(), &object.meta().key).as_ref() == Some(object)
    }

    /// Returns whether the object was there.
    pub fn remove(&mut self, kind: Kind, key: &Key) -> bool {
        match kind {
            Kind::PersistentVolume => self.pvs.remove(&key.name).is_some(),
            Kind::PersistentVolumeClaim => self.claims.remove(key).is_some(),
            Kind::Pod => self.pods.remove(key).is_some(),
            Kind::Node => self.nodes.remove(&key.name).is_some(),
            Kind::VolumeAttachment => self.attachments.remove(&key.name).is_some(),
            Kind::Namespace => self.namespaces.remove(&key.name).is_some(),
            workload => self.workloads.remove(&(workload, key.clone())).is_some(),
        }
    }

    /// Notes that this pod uses its claims now. A pod can start and end between two runs of the planner, and it must
    /// still count as a use.
    pub fn note_use_by(&mut self, pod: &Pod, now: Timestamp) {
        let was_running = self.pods.get(&pod.meta.key).is_some_and(|known| !known.finished);
        if was_running || !pod.finished {
            self.claims_seen_in_use.extend(pod.claim_keys().map(|key| (key, now)));
        }
    }

    /// Brings [`retained`](Self::retained) up to date with the PVs that exist now.
    pub fn note_retention(&mut self, protect: &Protection) {
        let named = || self.pvs.values().filter_map(|pv| Some((pv.volume.as_ref()?, protect.keeps_disk_of(pv))));
        for (id, _) in named().filter(|(_, keeps)| !keeps) {
            self.retained.remove(id);
        }
        self.retained.extend(named().filter(|(_, keeps)| *keeps).map(|(id, _)| id.clone()));
    }
}

/// The objects of one namespace.
pub fn within<'a, T>(objects: &'a BTreeMap<Key, Rc<T>>, namespace: &str) -> impl Iterator<Item = &'a T> {
    let from = objects.range(Key::new(namespace, "")..);
    from.take_while(move |(key, _)| key.namespace == namespace).map(|(_, object)| &**object)
}
