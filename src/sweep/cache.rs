//! Keeps the inventory close to the truth between listings. That decides what is worth reading
//! next; it never justifies a step.

use crate::{
    execute::Applied,
    inventory::Inventory,
    model::{Kind, Meta, Object, ObjectRef, Symbol, Timestamp, VolumeState},
    policy::Protect,
    ports::{Change, CloudChange, ClusterChange},
};

/// Takes in what a watch has shown. Returns whether anything that is judged has changed.
pub fn absorb(inventory: &mut Inventory, protect: &Protect, change: Change) -> bool {
    let (object, exists) = match change {
        Change::Put(object) => (object, true),
        Change::Removed(object) => (object, false),
        Change::Bookmark => return false,
    };
    match &object {
        // At once, because the usual migration deletes a PV moments after it turns Retain.
        Object::Pv(pv) => match pv.volume.clone() {
            Some(id) if protect.keeps_disk_of(pv) => drop(inventory.retained.insert(id)),
            Some(id) => drop(inventory.retained.remove(&id)),
            None => {}
        },
        // Kubernetes has most likely detached the volume, which would look stale.
        Object::VolumeAttachment(record) if !exists => {
            let volume = record.pv.as_ref().and_then(|name| inventory.pvs.get(name)?.volume.clone());
            inventory.outdate(volume.as_ref());
        }
        _ => {}
    }
    if !exists || !object.matters() {
        return inventory.remove(object.kind(), &object.meta().key);
    }
    let is_news = !inventory.has(&object);
    inventory.put(object);
    is_news
}

/// Takes in a write of our own, so that it need not be read back.
pub fn reflect(inventory: &mut Inventory, applied: &Applied, now: Timestamp) {
    match applied {
        Applied::Cloud { change, .. } => reflect_in_ec2(inventory, change, now),
        Applied::Cluster { change, finalizers } => match change {
            ClusterChange::Annotate { pv, mark } => {
                if let Some(cached) = inventory.pvs.get_mut(&pv.key.name).filter(|cached| cached.meta.uid == pv.uid) {
                    cached.mark.clone_from(mark);
                }
            }
            ClusterChange::Delete { object } | ClusterChange::ReplaceFinalizers { object, .. } => {
                reflect_deletion(inventory, object, finalizers, now);
            }
            ClusterChange::CreatePv { .. } => {}
        },
    }
}

fn reflect_in_ec2(inventory: &mut Inventory, change: &CloudChange, now: Timestamp) {
    let mut set_tag = |resources: &[String], key: &str, value: Option<&String>| {
        for resource in resources {
            match (resource.parse().ok().and_then(|id| inventory.volumes.get_mut(&id)), value) {
                (Some(volume), Some(value)) => drop(volume.tags.insert(key.into(), value.into())),
                (Some(volume), None) => drop(volume.tags.remove(key)),
                // The only tag that is ever added to a snapshot says when its retention starts.
                (None, value) => (inventory.snapshots.values_mut().flatten())
                    .filter(|snapshot| snapshot.id.as_str() == resource)
                    .for_each(|snapshot| snapshot.needed_at = value.and_then(|at| at.parse().ok()).unwrap_or(now)),
            }
        }
    };
    match change {
        CloudChange::CreateTags { resources, key, value } => set_tag(resources, key, Some(value)),
        CloudChange::DeleteTags { resources, key } => set_tag(resources, key, None),
        CloudChange::DeleteVolume { volume } => {
            inventory.volumes.entry(volume.clone()).and_modify(|volume| volume.state = VolumeState::Deleting);
        }
        CloudChange::DeleteSnapshot { snapshot } => {
            inventory.snapshots.values_mut().for_each(|snapshots| snapshots.retain(|other| other.id != *snapshot));
        }
        CloudChange::CreateSnapshot { .. } | CloudChange::DetachVolume { .. } | CloudChange::CreateVolume { .. } => {}
    }
}

fn reflect_deletion(inventory: &mut Inventory, object: &ObjectRef, finalizers: &[Symbol], now: Timestamp) {
    let meta: Option<&mut Meta> = match object.kind {
        Kind::PersistentVolume => inventory.pvs.get_mut(&object.key.name).map(|pv| &mut pv.meta),
        Kind::VolumeAttachment => inventory.attachments.get_mut(&object.key.name).map(|record| &mut record.meta),
        Kind::Pod => inventory.pods.get_mut(&object.key).map(|pod| {
            pod.deletion_grace = 0;
            &mut pod.meta
        }),
        _ => None,
    };
    let Some(meta) = meta.filter(|meta| meta.uid == object.uid) else { return };
    meta.deleted.get_or_insert(now);
    meta.finalizers = finalizers.to_vec();
    if finalizers.is_empty() {
        inventory.remove(object.kind, &object.key);
    }
}
