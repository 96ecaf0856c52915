//! The inventory and its index between listings, and what has changed in them since the planner last looked. The cache
//! alone never justifies a destructive step: that takes a round.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::Applied;
use crate::{
    domain::{
        inventory::{Coverage, Inventory, OtherClusters, within},
        judge::{Index, Judge},
        model::{
            CloudChange, ClusterChange, Instance, InstanceId, Key, Kind, NewDeleter, Object, Pod, Symbol, Timestamp,
            VolumeId, VolumeState,
        },
        plan::Subject,
        policy::{Policy, Protection},
        stored::{snapshot::NEEDED_AT, state::State},
    },
    engine::{observe::Scope, ports::Change},
};

pub struct Cache {
    pub inventory: Inventory,
    pub index: Index,
    pub changes: Changes,
    /// The volumes whose PVs were already released when all VolumeAttachments were last listed. A released PV gets no
    /// new VolumeAttachment, so all VolumeAttachments of these volumes are known.
    pub settled: BTreeSet<VolumeId>,
    /// The volumes that got a new PV, or a change to a PV that is not released, since the last confirmation began. That
    /// confirmation must not add them to `settled`.
    pub unsettled: BTreeSet<VolumeId>,
}

#[derive(Default, PartialEq)]
pub struct Changes {
    pub everything: bool,
    /// Whether every subject on the agenda must be planned again.
    pub agenda: bool,
    /// What was read or has changed. These volumes are planned again, and so is each task that needs any part of this.
    pub touched: Coverage,
    pub subjects: BTreeSet<Subject>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The last change of each object that a watch delivered while a read was in flight. The read may show an older state.
pub type Backlog = BTreeMap<(Kind, Key), Change>;

impl Cache {
    /// A cache into which nothing has been read yet.
    pub fn unread(region: &str, retained: BTreeSet<VolumeId>) -> Self {
        let mut inventory = Inventory::unread(region.into(), Timestamp::UNIX_EPOCH);
        inventory.cluster.retained = retained;
        Self::of(inventory)
    }

    pub fn of(inventory: Inventory) -> Self {
        let mut cache = Self {
            index: Index::new(&inventory.cluster),
            inventory,
            changes: Changes::default(),
            settled: BTreeSet::new(),
            unsettled: BTreeSet::new(),
        };
        cache.settled = cache.released();
        cache
    }

    pub fn judge<'a>(&'a self, policy: &'a Policy, now: Timestamp) -> Judge<'a> {
        Judge::indexed(&self.inventory, &self.index, policy, now)
    }

    /// The volumes that have PVs, all of which are released.
    pub fn released(&self) -> BTreeSet<VolumeId> {
        let named =
            self.inventory.cluster.pvs.values().filter(|pv| pv.is_released()).filter_map(|pv| pv.volume.as_ref());
        named.filter(|id| self.index.pvs_by_volume.iter(*id).all(|pv| pv.is_released())).cloned().collect()
    }

    pub fn take_in_state(&mut self, state: &Rc<State>) {
        let old = std::mem::replace(&mut self.inventory.cluster.state, state.clone());
        // Every removal charges the hourly budget. A charge unblocks no other volume, so it is no reason to plan again.
        if !Rc::ptr_eq(&old, state) && !state.only_spends_more_than(&old) {
            self.changes.agenda = true;
            self.changes.everything |= state.settings != old.settings;
            self.changes.touched.volumes.extend(state.retained.symmetric_difference(&old.retained).cloned());
            self.changes.subjects.insert(Subject::SharedState);
        }
    }

    /// Takes in what a watch has shown.
    pub fn apply(&mut self, change: Change, protect: &Protection) {
        match change {
            Change::Put(object) if object.matters() => self.put(object, protect),
            Change::Put(object) | Change::Removed(object) => {
                self.remove(object.kind(), &object.meta().key);
                match &object {
                    // The usual migration deletes a PV moments after it turns Retain.
                    Object::Pv(pv) => self.note_retention(pv.volume.as_ref(), protect.keeps_disk_of(pv), protect),
                    // Kubernetes has most likely detached the volume. Our copy still shows it attached, which would
                    // look like a stale attachment.
                    Object::VolumeAttachment(record) => {
                        let volume = self.volume_of(record.pv.as_ref());
                        self.changes.touched.volumes.extend(volume.clone());
                        self.inventory.account.outdate(volume.as_ref());
                    }
                    _ => {}
                }
            }
            Change::Bookmark => {}
        }
    }

    /// Takes in a complete read of some objects.
    pub fn replace(&mut self, kind: Kind, scope: &Scope, found: Vec<Object>, protect: &Protection) {
        let cluster = &self.inventory.cluster;
        let named = |name: &Symbol| Key::new("", name);
        let mut missing: BTreeSet<Key> = match (scope, kind) {
            (Scope::Name(name), _) => [named(name)].into(),
            (Scope::Namespace(name), Kind::Pod) => {
                within(&cluster.pods, name).map(|pod| pod.meta.key.clone()).collect()
            }
            (Scope::Namespace(name), _) => within(&cluster.claims, name).map(|claim| claim.meta.key.clone()).collect(),
            (Scope::All, Kind::PersistentVolume) => cluster.pvs.keys().map(named).collect(),
            (Scope::All, Kind::PersistentVolumeClaim) => cluster.claims.keys().cloned().collect(),
            (Scope::All, Kind::Namespace) => cluster.namespaces.keys().map(named).collect(),
            (Scope::All, _) => cluster.attachments.keys().map(named).collect(),
        };
        for object in found {
            missing.remove(&object.meta().key);
            self.put(object, protect);
        }
        missing.iter().for_each(|key| self.remove(kind, key));
    }

    /// Plans the whole agenda again, because another cluster may have begun to need any of its volumes.
    pub fn replace_other_clusters(&mut self, others: OtherClusters) {
        self.inventory.others = others;
        self.changes.agenda = true;
    }

    pub fn replace_instances(&mut self, asked: &BTreeSet<InstanceId>, found: Vec<Instance>) {
        for id in asked {
            let known = &mut self.inventory.account.instances;
            let new = found.iter().find(|it| it.id == *id);
            if known.get(id) != new {
                known.remove(id);
                known.extend(new.map(|new| (id.clone(), new.clone())));
                self.touch_host(id);
            }
        }
    }

    fn put(&mut self, object: Object, protect: &Protection) {
        let kind = object.kind();
        let key = object.meta().key.clone();
        let old = self.inventory.cluster.get(kind, &key);
        if old.as_ref() == Some(&object) {
            return;
        }
        self.index.follow(&mut self.inventory.cluster, kind, &key, |cluster| cluster.put(object.clone()));
        if let Some(old) = &old {
            self.touch(old);
        }
        self.touch(&object);
        match (&object, &old) {
            (Object::Pv(pv), _) => {
                self.note_retention(pv.volume.as_ref(), false, protect);
                if !pv.is_released() || old.is_none_or(|old| old.meta().uid != pv.meta.uid) {
                    if let Some(id) = &pv.volume {
                        self.settled.remove(id);
                    }
                    self.unsettled.extend(pv.volume.clone());
                }
            }
            (Object::Node(new), old) => {
                let old = if let Some(Object::Node(old)) = old { Some(old) } else { None };
                if old.is_none_or(|old| (new.ready, &new.instance) != (old.ready, &old.instance)) {
                    for id in old.into_iter().chain([new]).flat_map(|node| &node.instance) {
                        self.touch_host(id);
                    }
                }
            }
            _ => {}
        }
    }

    fn remove(&mut self, kind: Kind, key: &Key) {
        let Some(old) = self.inventory.cluster.get(kind, key) else { return };
        self.touch(&old);
        match &old {
            // The provisioner has most likely deleted the volume. Our copy still shows it, which would look like an
            // untracked volume.
            Object::Pv(pv) => {
                self.inventory.account.outdate(pv.volume.as_ref());
                if pv.volume.is_some() {
                    for record in self.index.attachments_by_pv.iter(pv.meta.name()) {
                        self.inventory.traced.insert(record.meta.key.name.clone(), pv.volume.clone());
                        self.changes.subjects.insert(Subject::VolumeAttachment(record.meta.key.name.clone()));
                    }
                }
            }
            Object::Node(node) => {
                if let Some(id) = &node.instance {
                    self.touch_host(id);
                }
                let records = self.inventory.cluster.attachments.values().filter(|record| record.node == key.name);
                self.changes
                    .subjects
                    .extend(records.map(|record| Subject::VolumeAttachment(record.meta.key.name.clone())));
            }
            _ => {}
        }
        self.index.follow(&mut self.inventory.cluster, kind, key, |cluster| _ = cluster.remove(kind, key));
    }

    /// Remembers whether a PV keeps this volume. `was_kept` says that a PV which has just gone did.
    fn note_retention(&mut self, volume: Option<&VolumeId>, was_kept: bool, protect: &Protection) {
        let Some(id) = volume else { return };
        let retained = &mut self.inventory.cluster.retained;
        let is_kept = was_kept || self.index.pvs_by_volume.iter(id).any(|pv| protect.keeps_disk_of(pv));
        let has_changed = if is_kept { retained.insert(id.clone()) } else { retained.remove(id) };
        if has_changed {
            self.changes.touched.volumes.insert(id.clone());
        }
    }

    fn volume_of(&self, pv: Option<&Symbol>) -> Option<VolumeId> {
        self.inventory.cluster.pvs.get(pv?)?.volume.clone()
    }

    fn volumes_claimed_as(&self, key: &Key) -> Vec<VolumeId> {
        let bound = self.inventory.cluster.claims.get(key).and_then(|claim| self.volume_of(claim.volume_name.as_ref()));
        self.index.pvs_by_claim.iter(key).filter_map(|pv| pv.volume.clone()).chain(bound).collect()
    }

    /// Notes which volumes and subjects must be planned again after a change to this object.
    fn touch(&mut self, object: &Object) {
        let key = &object.meta().key;
        let volumes: Vec<VolumeId> = match object {
            Object::Pv(pv) => Vec::from_iter(pv.volume.clone()),
            Object::Claim(claim) => {
                self.volumes_claimed_as(key).into_iter().chain(self.volume_of(claim.volume_name.as_ref())).collect()
            }
            Object::Pod(pod) => {
                self.changes.subjects.insert(Subject::Pod(key.clone()));
                pod.claim_keys().flat_map(|key| self.volumes_claimed_as(&key)).chain(pod.inline.clone()).collect()
            }
            Object::Node(node) => {
                self.changes.touched.nodes.insert(key.name.clone());
                [&node.in_use[..], &node.attached].concat()
            }
            Object::VolumeAttachment(record) => {
                self.changes.subjects.insert(Subject::VolumeAttachment(key.name.clone()));
                self.volume_of(record.pv.as_ref()).into_iter().chain(record.inline.clone()).collect()
            }
            Object::Namespace(_) => {
                self.changes.touched.namespaces.insert(key.name.clone());
                Vec::new()
            }
            Object::Workload(_) => Vec::new(),
        };
        self.changes.touched.volumes.extend(volumes);
        // A volume with no PV is linked to its claim only by its tags, so the whole namespace counts as changed.
        if !key.namespace.is_empty() {
            self.changes.touched.namespaces.insert(key.namespace.clone());
        }
    }

    /// Notes a change to everything on a host. This scans all volumes and pods, which is acceptable because hosts
    /// seldom change.
    fn touch_host(&mut self, id: &InstanceId) {
        let attached = self.inventory.account.volumes.values().filter(|volume| volume.attachment_to(id).is_some());
        self.changes.touched.volumes.extend(attached.map(|volume| volume.id.clone()));
        self.changes.subjects.insert(Subject::SharedState);
        let nodes = Vec::from_iter(self.index.nodes_by_instance.iter(id).map(|node| Some(&node.meta.key.name)));
        let there = self.inventory.cluster.pods.values().filter(|pod| nodes.contains(&pod.node.as_ref()));
        let pods = Vec::from_iter(there.map(|pod| Object::Pod(Pod::clone(pod))));
        for pod in &pods {
            self.touch(pod);
        }
    }

    /// Applies a write of this janitor to the cache, so that it need not be read back. `volumes` are the volumes that
    /// the write was for.
    pub fn apply_own_write(
        &mut self,
        applied: &Applied,
        volumes: &BTreeSet<VolumeId>,
        now: Timestamp,
        protect: &Protection,
    ) {
        let (change, finalizers) = match applied {
            Applied::Cloud { change, .. } => {
                for id in volumes {
                    self.apply_own_write_in_ec2(change, id);
                }
                return;
            }
            Applied::Cluster { change, finalizers } => (change, finalizers),
        };
        let reference = match change {
            ClusterChange::Annotate { pv, .. } | ClusterChange::SetDeleter(NewDeleter { pv, .. }) => pv,
            ClusterChange::Delete { object }
            | ClusterChange::ReplaceFinalizers { object, .. }
            | ClusterChange::WarnClaim { claim: object, .. }
            | ClusterChange::MarkRecord { object, .. } => object,
            ClusterChange::Probe { .. } | ClusterChange::CreatePv { .. } | ClusterChange::CreateClaim { .. } => return,
        };
        let cached = self.inventory.cluster.get(reference.kind, &reference.key);
        let Some(mut object) = cached.filter(|object| object.meta().uid == reference.uid) else { return };
        match (&mut object, change) {
            (Object::Pv(pv), ClusterChange::Annotate { mark, .. }) => pv.mark.clone_from(mark),
            (Object::Pv(pv), ClusterChange::SetDeleter(new)) => pv.deleter = new.deleter.clone(),
            (Object::VolumeAttachment(record), ClusterChange::MarkRecord { mark, .. }) => {
                record.mark = mark.as_ref().map(Into::into)
            }
            (Object::Claim(claim), ClusterChange::WarnClaim { warning, .. }) => {
                claim.expires = warning.as_ref().map(|warning| warning.expires.to_string().into())
            }
            _ if finalizers.is_empty() => return self.remove(reference.kind, &reference.key),
            (object, _) => {
                if let Object::Pod(pod) = object {
                    pod.deletion_grace = 0;
                }
                object.meta_mut().deleted.get_or_insert(now);
                object.meta_mut().finalizers.clone_from(finalizers);
            }
        }
        self.put(object, protect);
    }

    fn apply_own_write_in_ec2(&mut self, change: &CloudChange, id: &VolumeId) {
        self.changes.touched.volumes.insert(id.clone());
        let account = &mut self.inventory.account;
        match (change, account.volumes.get_mut(id), account.snapshots.get_mut(id)) {
            // The only tag that is ever added to a snapshot says when its retention starts.
            (CloudChange::CreateTags { resources, key, value }, _, snapshots) if key == NEEDED_AT => {
                for snapshot in snapshots.into_iter().flatten().filter(|it| resources[0] == it.id.as_str()) {
                    snapshot.needed_at = value.parse().expect("it was written as a time");
                }
            }
            (CloudChange::CreateTags { key, value, .. }, Some(volume), _) => {
                volume.tags.insert(key.into(), value.into());
            }
            (CloudChange::DeleteTags { key, .. }, Some(volume), _) => {
                volume.tags.remove(key.as_str());
            }
            (CloudChange::DeleteVolume { .. }, Some(volume), _) => volume.state = VolumeState::Deleting,
            (CloudChange::DeleteSnapshot { snapshot }, _, Some(snapshots)) => snapshots.retain(|it| it.id != *snapshot),
            _ => {}
        }
    }
}
