//! The calls to AWS and Kubernetes, and the objects that they carry.

use serde_json::json;
use strum::IntoEnumIterator;

use crate::domain::{fixture::*, model::*};

#[test]
fn only_an_action_that_describes_lists_or_gets_is_a_read() {
    for action in AwsAction::iter() {
        let reads = ["Describe", "List", "Get"].iter().any(|verb| action.to_string().starts_with(verb));
        assert_eq!(action.is_read(), reads, "{action}");
    }
}

#[test]
fn an_action_has_the_prefix_that_iam_gives_it() {
    let outside_ec2 = AwsAction::iter().filter(|action| action.service() != "ec2");
    assert_eq!(
        Vec::from_iter(outside_ec2.map(|action| format!("{}:{action}", action.service()))),
        ["eks:ListClusters", "sts:GetCallerIdentity", "cloudwatch:GetMetricData", "pricing:GetProducts"]
    );
}

#[test]
fn a_kind_of_clue_has_the_api_group_that_rbac_gives_it() {
    let kinds = [ClueKind::Event, ClueKind::CsiNode, ClueKind::StorageClass];
    assert_eq!(kinds.map(ClueKind::group), ["", "storage.k8s.io", "storage.k8s.io"]);
}

#[test]
fn a_held_lease_is_live_until_a_minute_after_its_end() {
    let is_live = |holder: Option<&str>, age: u32| {
        let (duration, renewed) = (15 * SECOND, ago(age * SECOND));
        LeaseRecord { holder: holder.map(Into::into), duration, renewed, ..LeaseRecord::default() }.is_live(now())
    };
    assert_eq!([0, 74, 75].map(|age| is_live(Some("janitor"), age)), [true, true, false]);
    assert!(!is_live(None, 0));
}

#[test]
fn a_pvs_manifest_retains_the_volume_and_has_the_source_of_its_driver() {
    let in_csi = json!({
        "driver": "ebs.csi.aws.com",
        "volumeHandle": "vol-00000001",
        "fsType": "xfs",
        "volumeAttributes": {"partition": "2"},
    });
    let in_tree = json!({"volumeID": "vol-00000001", "fsType": "xfs", "partition": 2});
    for (driver, key, source) in [(CSI_DRIVERS[0], "csi", in_csi), (IN_TREE_DRIVER, "awsElasticBlockStore", in_tree)] {
        let spec = PvSpec {
            driver: driver.into(),
            storage_class: "fast".into(),
            access_modes: vec!["ReadWriteOnce".into()],
            volume_mode: Some("Filesystem".into()),
            fs_type: Some("xfs".into()),
            partition: Some(2),
            mount_options: vec!["noatime".into()],
            node_affinity: Some(affinity_to_zone("us-east-1a")),
            attributes_class: Some("gold".into()),
        };
        let in_zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-east-1a"]});
        let expected = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": "restored"},
            "spec": {
                "capacity": {"storage": "100Gi"},
                "persistentVolumeReclaimPolicy": "Retain",
                "storageClassName": "fast",
                "accessModes": ["ReadWriteOnce"],
                "volumeAttributesClassName": "gold",
                "volumeMode": "Filesystem",
                "mountOptions": ["noatime"],
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
                "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": "shop", "name": "data"},
                key: source,
            },
        });
        assert_eq!(pv_manifest("restored", "vol-00000001", 100, Some(&Key::new("shop", "data")), &spec), expected);
    }
}
