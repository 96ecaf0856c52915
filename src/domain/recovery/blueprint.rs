//! What a restore makes. All of it follows from the snapshot and the cluster, so that any host
//! would make the same, and can finish what another began.

use serde_json::json;

use super::Backup;
use crate::domain::{
    inventory::Inventory,
    model::{
        CloudChange, ClusterChange, IN_TREE_DRIVER, Key, Pv, PvSpec, SnapshotId, Volume, VolumeId, VolumeState,
        affinity_to_zone, tags,
    },
    policy::plain_name,
    stored::{
        fingerprint,
        snapshot::{ClaimDetails, Recipe},
    },
};

/// The tag that holds the UID of the cluster that a volume was restored for. Two clusters must never share a restored
/// volume.
pub const RESTORED_FOR: &str = "ebs-janitor/restored-for";

/// Describes the volume, the PV and the claim that a restore makes from one snapshot.
pub struct Blueprint<'a> {
    pub backup: &'a Backup,
    pub recipe: &'a Recipe,
    pub cluster_uid: &'a str,
    pub cluster_name: Option<&'a str>,
}

/// What a restore finds before it makes anything.
pub struct Scene<'a> {
    pub inventory: &'a Inventory,
    /// The volume that the snapshot was taken of, if it is still there.
    pub original: Option<Volume>,
    /// The volume that an earlier restore made. The next field is the PV that it made.
    pub volume: Option<Volume>,
    pub pv: Option<&'a Pv>,
}

pub fn pv_name(snapshot: &SnapshotId) -> String {
    format!("restored-{snapshot}")
}

impl Blueprint<'_> {
    pub fn snapshot(&self) -> &SnapshotId {
        &self.backup.snapshot.id
    }

    pub fn is_for_another_cluster(&self) -> bool {
        self.backup.snapshot.cluster_uid != self.cluster_uid
    }

    pub fn pv_name(&self) -> String {
        pv_name(self.snapshot())
    }

    /// The claim that the new PV is reserved for. The PV is always reserved, or anyone's claim could be given the data.
    pub fn claim(&self) -> Key {
        let is_valid = |claim: &&Key| plain_name(&claim.namespace).and(plain_name(&claim.name)).is_ok();
        self.recipe.claim.as_ref().filter(is_valid).cloned().unwrap_or_else(|| Key::new("default", self.pv_name()))
    }

    /// The call that creates the volume. EC2 ties a client token to its volume even after that volume is deleted, so
    /// `generation` numbers the tokens.
    pub fn create_volume(&self, generation: u32) -> CloudChange {
        let snapshot = self.snapshot().clone();
        let mut tags = self.backup.tags.clone();
        if self.is_for_another_cluster() {
            // Replace the old cluster's tags, or the teardown of that cluster would delete the new volume.
            let old: Vec<_> = tags.extract_if(.., |key, _| tags::ties_to_a_cluster(key)).collect();
            tags.extend(old.iter().filter_map(|(key, value)| tags::for_cluster(self.cluster_name?, key, value)));
        }
        tags.insert(tags::RESTORED_FROM.into(), snapshot.as_str().into());
        tags.insert(RESTORED_FOR.into(), self.cluster_uid.into());
        let client_token = format!("ebs-janitor-{snapshot}-{}-{generation}", fingerprint([self.cluster_uid]));
        CloudChange::CreateVolume { snapshot, shape: self.recipe.disk.clone(), tags, client_token }
    }

    /// Finds the volume that an earlier run made for this cluster, among the volumes that are tagged as restored from
    /// the snapshot. It takes the oldest, because backup tools copy the tags to their own, younger copies.
    pub fn made_earlier(&self, mut volumes: Vec<Volume>) -> Option<Volume> {
        volumes.retain(|volume| {
            is_viable(volume) && volume.tags.get(RESTORED_FOR).is_some_and(|uid| uid == self.cluster_uid)
        });
        volumes.into_iter().min_by_key(|volume| volume.created)
    }

    pub fn create_pv(&self, volume: &VolumeId) -> ClusterChange {
        let Recipe { disk, spec, .. } = self.recipe;
        let handle =
            if spec.driver == IN_TREE_DRIVER { format!("aws://{}/{volume}", disk.zone) } else { volume.to_string() };
        let node_affinity = spec.node_affinity.clone().or_else(|| Some(affinity_to_zone(&disk.zone)));
        ClusterChange::CreatePv {
            name: self.pv_name(),
            handle,
            size_gib: disk.size_gib,
            reserved_for: Some(self.claim()),
            spec: PvSpec { node_affinity, ..spec.clone() },
        }
    }

    /// The claim as YAML. Every value is quoted, because kubectl reads a bare `no` or `on` as a boolean.
    pub fn claim_manifest(&self, claim: &Key, pv: &str) -> String {
        let Recipe { disk, spec, .. } = self.recipe;
        let mut lines = vec![
            "apiVersion: v1".to_owned(),
            "kind: PersistentVolumeClaim".to_owned(),
            "metadata:".to_owned(),
            format!("  namespace: {}", json!(claim.namespace)),
            format!("  name: {}", json!(claim.name)),
        ];
        if let Some(ClaimDetails { labels, annotations }) = &self.recipe.claim_details {
            lines.extend([format!("  labels: {}", json!(labels)), format!("  annotations: {}", json!(annotations))]);
        }
        lines.extend([
            "spec:".to_owned(),
            format!("  volumeName: {}", json!(pv)),
            format!("  storageClassName: {}", json!(spec.storage_class)),
            format!("  accessModes: {}", json!(spec.access_modes)),
            format!("  volumeMode: {}", json!(spec.volume_mode.as_deref().unwrap_or("Filesystem"))),
            "  resources:".to_owned(),
            "    requests:".to_owned(),
            format!("      storage: {}Gi", disk.size_gib),
        ]);
        // A claim binds only to a PV of the same class.
        if let Some(class) = &spec.attributes_class {
            lines.push(format!("  volumeAttributesClassName: {}", json!(class)));
        }
        lines.join("\n") + "\n"
    }
}

pub fn is_viable(volume: &Volume) -> bool {
    !matches!(volume.state, VolumeState::Deleting | VolumeState::Error)
}

#[cfg(test)]
pub mod tests {
    use serde_json::Value;

    use super::*;
    use crate::domain::{
        fixture::tag_map,
        model::Timestamp,
        recovery::backup::tests::{CLUSTER, backup},
        yaml,
    };

    pub fn blueprint(backup: &Backup) -> Blueprint<'_> {
        Blueprint { backup, recipe: backup.usable().unwrap(), cluster_uid: CLUSTER, cluster_name: Some("ours") }
    }

    /// The volume that EC2 would create from the blueprint, `number` seconds into 1970.
    pub fn made(blueprint: &Blueprint, number: u32) -> Volume {
        let CloudChange::CreateVolume { shape, tags, .. } = blueprint.create_volume(1) else { unreachable!() };
        let id = format!("vol-f{number:07}").parse();
        let created = Timestamp::from_second(number.into());
        let state = VolumeState::Available;
        let attachments = Vec::new();
        Volume {
            id: id.unwrap(),
            state,
            shape,
            created: created.unwrap(),
            managed: false,
            owner: None,
            attachments,
            tags,
        }
    }

    #[test]
    fn a_client_token_fits_and_differs_by_cluster_and_generation() {
        let mut backup = backup(1, "shop", "data");
        backup.snapshot.id = "snap-0123456789abcdef0".parse().unwrap();
        let token = |cluster_uid, generation| {
            let change = json!(Blueprint { cluster_uid, ..blueprint(&backup) }.create_volume(generation));
            change["clientToken"].as_str().unwrap().to_owned()
        };
        // A later release must find the volume that this one asked for.
        assert_eq!(token("a", 1), "ebs-janitor-snap-0123456789abcdef0-ffe9aaeaa2a2d504-1");
        assert!(token("a", 1) != token("b", 1) && token("a", 1) != token("a", 2));
        assert!(token("a", u32::MAX).len() <= 64);
    }

    #[test]
    fn only_the_first_live_volume_of_this_cluster_counts_as_made() {
        let backup = backup(1, "shop", "data");
        let ours = blueprint(&backup);
        let theirs = made(&Blueprint { cluster_uid: "their-uid", ..blueprint(&backup) }, 1);
        let deleting = Volume { state: VolumeState::Deleting, ..made(&ours, 2) };
        assert_eq!(ours.made_earlier(vec![theirs.clone(), deleting.clone()]), None);
        assert_eq!(ours.made_earlier(vec![theirs, deleting, made(&ours, 4), made(&ours, 3)]), Some(made(&ours, 3)));
    }

    #[test]
    fn a_volume_that_had_no_pv_is_still_reserved_and_tied_to_its_zone() {
        for claim in [None, Some(Key::new("Not A Namespace", "data"))] {
            let mut backup = backup(1, "", "");
            backup.recipe.as_mut().unwrap().claim = claim;
            let pv = json!(blueprint(&backup).create_pv(&backup.snapshot.volume));
            assert_eq!(pv["reservedFor"], json!({"namespace": "default", "name": "restored-snap-00000001"}));
            assert!(pv["spec"]["nodeAffinity"].as_str().unwrap().contains("us-east-1d"));
        }
    }

    #[test]
    fn in_another_cluster_the_volume_gets_that_clusters_tags() {
        let mut backup = backup(1, "shop", "data");
        let old = [("kubernetes.io/cluster/old", "owned"), ("KubernetesCluster", "old"), ("openshiftClusterID", "1")];
        backup.tags = tag_map(old);
        let tags = |cluster_uid, cluster_name| {
            let mut tags = made(&Blueprint { cluster_uid, cluster_name, ..blueprint(&backup) }, 1).tags;
            tags.retain(|key, _| !key.starts_with(tags::OURS));
            tags
        };
        assert_eq!(tags(CLUSTER, Some("old")), tag_map(old));
        assert_eq!(
            tags("uid", Some("new")),
            tag_map([("kubernetes.io/cluster/new", "owned"), ("KubernetesCluster", "new")])
        );
        assert_eq!(tags("uid", None), tag_map([]));
    }

    #[test]
    fn the_claim_asks_for_the_attributes_class_of_its_pv() {
        let mut backup = backup(1, "shop", "data");
        backup.recipe.as_mut().unwrap().spec.attributes_class = Some("gold".into());
        let claim: Value = yaml::parse(&blueprint(&backup).claim_manifest(&Key::default(), "pv")).unwrap();
        assert_eq!(claim["spec"]["volumeAttributesClassName"], "gold");
    }

    #[test]
    fn names_stay_text_in_the_claim() {
        let mut backup = backup(1, "no", "1e3");
        backup.recipe.as_mut().unwrap().spec.storage_class = "a\nb: c".into();
        let blueprint = blueprint(&backup);
        let text = blueprint.claim_manifest(&blueprint.claim(), "pv");
        assert!(text.contains(r#"namespace: "no""#));
        let claim: Value = yaml::parse(&text).unwrap();
        assert_eq!(
            (&claim["metadata"]["name"], &claim["spec"]["storageClassName"]),
            (&json!("1e3"), &json!("a\nb: c"))
        );
    }
}
