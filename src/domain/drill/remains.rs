//! What a drill has made in a cluster and its account, and the writes that remove it.

use serde::Serialize;

use super::{DrillChange, LABEL, Write};
use crate::domain::{
    judge::Judge,
    model::{
        AttachmentState, Claim, CloudChange, ClusterChange, Key, Kind, Pv, REMOVABLE_FINALIZERS, SnapshotState, Volume,
        VolumeState, tags,
    },
    recovery::{Backup, blueprint::RESTORED_FOR},
};

pub struct Remains<'a> {
    claim: Option<&'a Claim>,
    pvs: Vec<&'a Pv>,
    volumes: Vec<&'a Volume>,
    snapshots: Vec<&'a Backup>,
    /// Why none of the remains may be removed: for example, somebody uses one of them, or has asked to keep it.
    pub hold: Option<String>,
}

/// One thing that a drill could not remove.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LeftBehind {
    pub kind: &'static str,
    pub name: String,
}

impl LeftBehind {
    pub fn new(kind: &'static str, name: impl ToString) -> Self {
        Self { kind, name: name.to_string() }
    }
}

impl<'a> Remains<'a> {
    /// All that was made in this cluster for the claim `key`. `backups` are the account's safety snapshots.
    pub fn find(judge: &'a Judge<'a>, backups: &'a [Backup], key: &Key) -> Self {
        let (cluster, cluster_uid) = (&judge.inventory.cluster, judge.inventory.cluster_uid());
        let is_drill_snapshot =
            |backup: &&Backup| backup.claim() == Some(key) && cluster_uid == Some(&backup.snapshot.cluster_uid);
        let snapshots = Vec::from_iter(backups.iter().filter(is_drill_snapshot));
        let is_for_claim = |pv: &Pv| pv.claim.as_ref().is_some_and(|claim| claim.key == *key);
        let is_restored = |volume: &Volume| {
            let source = volume.tags.get(tags::RESTORED_FROM);
            let is_from_drill_snapshot =
                snapshots.iter().any(|it| source.is_some_and(|id| id == it.snapshot.id.as_str()));
            // The snapshot may have expired since the restore. The provisioner's tags then still name the claim.
            volume.tags.get(RESTORED_FOR).map(|uid| uid.as_str()) == cluster_uid
                && (is_from_drill_snapshot || tags::provisioned_for(&volume.tags).as_ref() == Some(key))
        };
        let is_made_by_drill = |volume: &&Volume| {
            judge.case(&volume.id).pvs.iter().any(|pv| is_for_claim(pv))
                || is_restored(volume)
                || (judge.owns(volume) && tags::provisioned_for(&volume.tags).as_ref() == Some(key))
        };
        let existing = judge.inventory.account.current_volumes().filter(|it| it.state != VolumeState::Deleting);
        let volumes = Vec::from_iter(existing.filter(is_made_by_drill));
        let pvs = cluster.pvs.values().map(AsRef::as_ref).filter(|pv| is_for_claim(pv) && pv.meta.is_clearable());

        let claim = cluster.claims.get(key).map(AsRef::as_ref);
        let mut hold = claim.and_then(|claim| hold_on_claim(judge, claim));
        for volume in &volumes {
            hold = hold.or_else(|| hold_on_volume(judge, volume, key, is_restored(volume)));
        }
        if let Some(kept) = snapshots.iter().find(|backup| backup.snapshot.keep) {
            hold.get_or_insert(format!("{} has the tag {}", kept.snapshot.id, tags::KEEP));
        }
        Self { claim, pvs: pvs.collect(), volumes, snapshots, hold }
    }

    pub fn is_empty(&self) -> bool {
        self.list().is_empty()
    }

    pub fn list(&self) -> Vec<LeftBehind> {
        (self.claim.iter().map(|claim| LeftBehind::new("claim", &claim.meta.key)))
            .chain(self.pvs.iter().map(|pv| LeftBehind::new("pv", &pv.meta.key)))
            .chain(self.volumes.iter().map(|volume| LeftBehind::new("volume", &volume.id)))
            .chain(self.snapshots.iter().map(|backup| LeftBehind::new("snapshot", &backup.snapshot.id)))
            .collect()
    }

    /// The writes that can be made now. If there are none although something is left, either there is a
    /// [`hold`](Self::hold), or EC2 or Kubernetes is still at work.
    pub fn next_writes(&self) -> Vec<Write> {
        if self.hold.is_some() {
            return Vec::new();
        }
        // The claim goes first. Once it has gone, no pod can start to use the disk.
        if let Some(claim) = self.claim {
            return if claim.meta.deleted.is_none() { vec![Write::delete_claim(claim)] } else { Vec::new() };
        }
        let mut changes = Vec::new();
        changes.extend(self.volumes.iter().filter_map(|volume| self.next_for_volume(volume)).map(DrillChange::Cloud));
        // If this drill is interrupted, the next drill recognises a volume by its PV, and a restored volume by its
        // snapshot. So a PV is deleted only after its volume, and the snapshots only after every restored volume.
        let has_volume = |pv: &Pv| self.volumes.iter().any(|volume| pv.volume.as_ref() == Some(&volume.id));
        changes.extend(self.pvs.iter().filter(|pv| !has_volume(pv)).map(|pv| DrillChange::Cluster(next_for_pv(pv))));
        if self.volumes.iter().all(|volume| !volume.tags.contains_key(tags::RESTORED_FROM)) {
            let ids = self.snapshots.iter().map(|backup| backup.snapshot.id.clone());
            changes.extend(ids.map(|snapshot| DrillChange::Cloud(CloudChange::DeleteSnapshot { snapshot })));
        }
        changes.into_iter().map(Write).collect()
    }

    fn next_for_volume(&self, volume: &Volume) -> Option<CloudChange> {
        let id = volume.id.clone();
        if let Some(attachment) = volume.attachments.iter().find(|it| it.state != AttachmentState::Detaching) {
            return Some(CloudChange::DetachVolume {
                volume: id,
                instance: attachment.instance.clone()?,
                force: false,
            });
        }
        let mut its_snapshots = self.snapshots.iter().map(|backup| &backup.snapshot).filter(|it| it.volume == id);
        let is_being_copied = its_snapshots.any(|snapshot| snapshot.state == SnapshotState::Pending);
        let is_deletable = volume.is_free() || volume.state == VolumeState::Error;
        (is_deletable && !is_being_copied).then_some(CloudChange::DeleteVolume { volume: id })
    }
}

/// Deletes the PV. If the PV is already being deleted, removes the finalizers that the janitor may remove.
fn next_for_pv(pv: &Pv) -> ClusterChange {
    let object = pv.meta.reference(Kind::PersistentVolume);
    if pv.meta.deleted.is_none() {
        return ClusterChange::Delete { object };
    }
    let from = pv.meta.finalizers.clone();
    let to = from.iter().filter(|name| !REMOVABLE_FINALIZERS.contains(&name.as_str())).cloned().collect();
    ClusterChange::ReplaceFinalizers { object, from, to }
}

fn hold_on_claim(judge: &Judge, claim: &Claim) -> Option<String> {
    let key = &claim.meta.key;
    if !claim.labels.iter().any(|(label, _)| label == LABEL) {
        return Some(format!("claim {key} lacks the label {LABEL}, so no drill made it"));
    }
    if claim.wishes.keep {
        return Some(format!("claim {key} has the annotation {}", tags::KEEP));
    }
    let bound = claim.volume_name.as_ref().and_then(|name| judge.inventory.cluster.pvs.get(name));
    if let Some(pv) = bound.filter(|pv| pv.meta.created < claim.meta.created && pv.deletes) {
        return Some(format!("claim {key} is bound to PV {}, which is older than the claim", pv.meta.key));
    }
    let mut pods = judge.inventory.cluster.pods.values();
    let user = pods.find(|pod| pod.claim_keys().any(|named| named == *key))?;
    Some(format!("pod {} names claim {key}", user.meta.key))
}

fn hold_on_volume<'a>(judge: &'a Judge<'a>, volume: &'a Volume, key: &Key, is_restored: bool) -> Option<String> {
    let (id, case) = (&volume.id, judge.case(&volume.id));
    if case.is_kept_or_protected() {
        return Some(format!("{id} or its PV has {}, or protect matches it", tags::KEEP));
    }
    if let Some(attachment) = volume.attachments.iter().find(|attachment| case.nodes_of(attachment).is_empty()) {
        return Some(format!("{id} is attached to {}, which is not a Node of this cluster", attachment.host()));
    }
    if let Some(pv) = case.pvs.iter().find(|pv| pv.claim.as_ref().is_none_or(|claim| claim.key != *key)) {
        return Some(format!("PV {} names {id}, and is not for the drill's claim", pv.meta.key));
    }
    // A drill makes a Retain PV only by restoring, so any other Retain PV means that a person wants the disk.
    let was_retained = case.pvs.iter().any(|pv| !pv.deletes) || volume.tags.contains_key(tags::RETAINED);
    if was_retained && !is_restored {
        return Some(format!("the PV of {id} has or had the policy Retain"));
    }
    if let Some(pod) = case.pods().first() {
        return Some(format!("pod {} names {id}", pod.meta.key));
    }
    let node = case.live_nodes().find(|node| node.in_use.contains(id))?;
    Some(format!("the kubelet of {} reports {id} in use", node.meta.key))
}
