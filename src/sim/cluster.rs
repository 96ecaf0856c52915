//! A model of the API server: objects, resourceVersions, finalizers and a history to watch.

use std::{collections::BTreeMap, rc::Rc};

use tokio::sync::Notify;

use crate::{
    domain::model::{
        Cause, Claim, ClaimRef, ClusterChange, Fault, Key, Kind, LeaseRecord, Meta, NewDeleter, Node, Object,
        ObjectRef, Phase, Pv, Symbol, Timestamp, VolumeAttachment, VolumeId,
    },
    engine::ports::{Change, Versioned},
};

#[derive(Default)]
pub struct Cluster {
    objects: BTreeMap<Kind, BTreeMap<Key, Object>>,
    /// Every change so far. A resourceVersion is the length that this list had at some moment.
    history: Vec<(Kind, Change)>,
    /// No watch can start before this version.
    compacted: usize,
    uids_issued: u64,
    /// Wakes the watches after each change.
    pub changed: Rc<Notify>,
    pub lease: Register<LeaseRecord>,
    /// The text of the shared state.
    pub state: Register<String>,
}

/// A single object that a client can only replace if it names the current resourceVersion.
#[derive(Default)]
pub struct Register<T> {
    pub value: Option<T>,
    version: u64,
}

impl<T: Clone> Register<T> {
    pub fn get(&self) -> Option<Versioned<T>> {
        Some(Versioned { value: self.value.clone()?, version: self.version.to_string() })
    }

    /// Writes as a client does: `version` must be the current one, or `None` if the object does not exist yet.
    pub fn put(&mut self, value: T, version: Option<&str>) -> Result<String, Fault> {
        match (&self.value, version) {
            (None, Some(_)) => Err(Fault::new(Cause::NotFound, "the object does not exist")),
            (Some(_), version) if version.and_then(|text| text.parse().ok()) != Some(self.version) => {
                Err(Fault::new(Cause::Conflict, "the object has been modified"))
            }
            _ => Ok(self.set(value)),
        }
    }

    /// Writes without checking the version. Returns the new version.
    pub fn set(&mut self, value: T) -> String {
        self.value = Some(value);
        self.version += 1;
        self.version.to_string()
    }
}

impl Cluster {
    /// The metadata of a new object. All UIDs have the same length, so that no UID is the suffix of another.
    pub fn new_meta(&mut self, key: Key, now: Timestamp) -> Meta {
        self.uids_issued += 1;
        let uid = format!("{:08x}", (self.uids_issued as u32).wrapping_mul(0x9e37_79b1));
        Meta { key, uid: uid.into(), created: now, ..Meta::default() }
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.objects.get(&kind)?.get(key)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn pv(&self, key: &Key) -> Option<&Pv> {
        if let Object::Pv(pv) = self.get(Kind::PersistentVolume, key)? { Some(pv) } else { None }
    }

    pub fn node(&self, key: &Key) -> Option<&Node> {
        if let Object::Node(node) = self.get(Kind::Node, key)? { Some(node) } else { None }
    }

    #[cfg(test)]
    pub fn pod(&self, key: &Key) -> Option<&crate::domain::model::Pod> {
        if let Object::Pod(pod) = self.get(Kind::Pod, key)? { Some(pod) } else { None }
    }

    /// Creates or replaces an object. Watches hear of it only if something has changed.
    pub fn put(&mut self, mut object: Object) {
        let kind = object.kind();
        let key = &object.meta().key.clone();
        if self.get(kind, key) != Some(&object) {
            if let Object::Pv(pv) = &mut object {
                pv.version = (self.history.len() + 1).to_string();
            }
            self.objects.entry(kind).or_default().insert(key.clone(), object.clone());
            self.record(kind, Change::Put(object));
        }
    }

    /// Removes an object, even if it has finalizers.
    pub fn remove(&mut self, kind: Kind, key: &Key) {
        if let Some(object) = self.objects.get_mut(&kind).and_then(|objects| objects.remove(key)) {
            self.record(kind, Change::Removed(object));
        }
    }

    pub fn edit_pv(&mut self, key: &Key, edit: impl FnOnce(&mut Pv)) {
        if let Some(mut pv) = self.pv(key).cloned() {
            edit(&mut pv);
            self.put(Object::Pv(pv.into()));
        }
    }

    pub fn edit_claim(&mut self, key: &Key, edit: impl FnOnce(&mut Claim)) {
        if let Some(Object::Claim(mut claim)) = self.get(Kind::PersistentVolumeClaim, key).cloned() {
            edit(&mut claim);
            self.put(Object::Claim(claim));
        }
    }

    pub fn edit_node(&mut self, key: &Key, edit: impl FnOnce(&mut Node)) {
        if let Some(mut node) = self.node(key).cloned() {
            edit(&mut node);
            self.put(Object::Node(node));
        }
    }

    /// Makes every watch that reconnects from an older version fail.
    #[cfg(test)]
    pub fn compact(&mut self) {
        self.compacted = self.history.len();
    }

    /// Acts like a restore of etcd: `objects` are back, the Lease is older, and no watch hears of either change.
    #[cfg(test)]
    pub fn restore(&mut self, objects: Vec<Object>, backed_up: Timestamp) {
        for object in objects {
            self.objects.entry(object.kind()).or_default().insert(object.meta().key.clone(), object);
        }
        if let Some(lease) = self.lease.value.clone() {
            self.lease.set(LeaseRecord { renewed: backed_up, ..lease });
        }
    }

    fn record(&mut self, kind: Kind, change: Change) {
        self.history.push((kind, change));
        self.changed.notify_waiters();
    }

    pub fn list(&self, kind: Kind, namespace: Option<&str>) -> Versioned<Vec<Object>> {
        let is_listed = |object: &&Object| namespace.map_or(object.matters(), |name| object.meta().namespace() == name);
        Versioned {
            value: self.all(kind).filter(is_listed).cloned().collect(),
            version: self.history.len().to_string(),
        }
    }

    /// Where in the history a watch from this version starts.
    pub fn resume(&self, version: &str) -> Result<usize, Fault> {
        let position = version.parse().ok().filter(|position| *position >= self.compacted);
        position.ok_or_else(|| Fault::new(Cause::Conflict, "too old resource version"))
    }

    /// The next change to an object of this kind. Moves `position` past every change that was looked at.
    pub fn next_change(&self, kind: Kind, position: &mut usize) -> Option<Versioned<Change>> {
        self.history[*position..].iter().find_map(|(changed, change)| {
            *position += 1;
            (*changed == kind).then(|| Versioned { value: change.clone(), version: position.to_string() })
        })
    }

    /// Carries out a janitor's write. Returns the finalizers that the object has afterwards.
    pub fn apply(&mut self, change: &ClusterChange, now: Timestamp) -> Result<Vec<Symbol>, Fault> {
        match change {
            ClusterChange::Annotate { pv, mark } => {
                let found = self.find(pv)?.ok_or_else(|| Fault::new(Cause::NotFound, format!("{pv} is gone")))?;
                self.edit_pv(&pv.key, |pv| {
                    pv.mark = mark.clone();
                    pv.probe = None;
                });
                Ok(found.meta().finalizers.clone())
            }
            ClusterChange::Probe { pv, nonce } => {
                let found = self.find(pv)?.ok_or_else(|| Fault::new(Cause::NotFound, format!("{pv} is gone")))?;
                self.edit_pv(&pv.key, |pv| pv.probe = Some(nonce.into()));
                Ok(found.meta().finalizers.clone())
            }
            ClusterChange::SetDeleter(NewDeleter { pv, version, deleter }) => {
                let found = self.find(pv)?.ok_or_else(|| Fault::new(Cause::NotFound, format!("{pv} is gone")))?;
                if self.pv(&pv.key).is_some_and(|pv| pv.version != *version) {
                    return Err(Fault::new(Cause::Conflict, format!("{pv} has been modified")));
                }
                self.edit_pv(&pv.key, |pv| pv.deleter = deleter.clone());
                Ok(found.meta().finalizers.clone())
            }
            ClusterChange::MarkRecord { object, mark } => {
                let Some(Object::VolumeAttachment(record)) = self.find(object)? else {
                    return Err(Fault::new(Cause::NotFound, format!("{object} is gone")));
                };
                Ok(self.finalize(Object::VolumeAttachment(VolumeAttachment {
                    mark: mark.as_ref().map(Into::into),
                    ..record
                })))
            }
            ClusterChange::WarnClaim { claim, warning } => {
                let Some(Object::Claim(mut found)) = self.find(claim)? else {
                    return Err(Fault::new(Cause::NotFound, format!("{claim} is gone")));
                };
                found.expires = warning.as_ref().map(|warning| warning.expires.to_string().into());
                Ok(self.finalize(Object::Claim(found)))
            }
            ClusterChange::Delete { object } => {
                let Some(mut found) = self.find(object)? else { return Ok(Vec::new()) };
                found.meta_mut().deleted.get_or_insert(now);
                if let Object::Pod(pod) = &mut found {
                    pod.deletion_grace = 0;
                }
                Ok(self.finalize(found))
            }
            ClusterChange::ReplaceFinalizers { object, from, to } => {
                let Some(mut found) = self.find(object)? else { return Ok(Vec::new()) };
                if found.meta().finalizers != *from {
                    return Err(Fault::new(Cause::Conflict, format!("the finalizers of {object} have changed")));
                }
                found.meta_mut().finalizers.clone_from(to);
                Ok(self.finalize(found))
            }
            ClusterChange::CreateClaim { claim, label, volume_name, .. } => {
                if self.get(Kind::PersistentVolumeClaim, claim).is_some() {
                    return Err(Fault::new(Cause::Conflict, format!("claim {claim} exists")));
                }
                let claim = Claim {
                    meta: self.new_meta(claim.clone(), now),
                    labels: vec![((*label).into(), "true".into())],
                    volume_name: volume_name.clone(),
                    request: Some(Box::default()),
                    ..Claim::default()
                };
                self.put(Object::Claim(claim));
                Ok(Vec::new())
            }
            ClusterChange::CreatePv { name, handle, reserved_for, spec, .. } => {
                let key = Key::new("", name);
                if self.pv(&key).is_some() {
                    return Err(Fault::new(Cause::Conflict, format!("PV {name} exists")));
                }
                let pv = Pv {
                    meta: self.new_meta(key, now),
                    phase: Phase::Available,
                    claim: reserved_for.clone().map(|key| ClaimRef { key, uid: None }),
                    handle: handle.into(),
                    volume: VolumeId::mentioned_in(handle),
                    spec: spec.clone(),
                    ..Pv::default()
                };
                self.put(Object::Pv(pv.into()));
                Ok(Vec::new())
            }
        }
    }

    /// The object that `reference` names. An object with the same name and another UID is a conflict.
    fn find(&self, reference: &ObjectRef) -> Result<Option<Object>, Fault> {
        match self.get(reference.kind, &reference.key) {
            Some(found) if found.meta().uid != reference.uid => {
                Err(Fault::new(Cause::Conflict, format!("{reference} has another UID")))
            }
            found => Ok(found.cloned()),
        }
    }

    /// Stores an object, or removes it if it is deleted and has no finalizers. Returns its finalizers.
    fn finalize(&mut self, object: Object) -> Vec<Symbol> {
        let meta = object.meta().clone();
        if meta.deleted.is_some() && meta.finalizers.is_empty() {
            self.remove(object.kind(), &meta.key);
        } else {
            self.put(object);
        }
        meta.finalizers
    }
}
