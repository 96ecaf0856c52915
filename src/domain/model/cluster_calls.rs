//! What can be asked of Kubernetes, and the janitor's own objects there.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::{IN_TREE_DRIVER, Key, MINUTE, Moment, ObjectRef, PvSpec, Symbol, Timestamp};
use crate::domain::model::Deleter;

pub const LEASE_NAME: &str = "ebs-janitor";
pub const STATE_NAME: &str = "ebs-janitor-state";
/// The ConfigMap in which the chart publishes the settings of a service in dry run.
pub const SETTINGS_NAME: &str = "ebs-janitor-settings";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeaseRecord {
    pub holder: Option<String>,
    pub duration: Duration,
    pub acquired: Timestamp,
    pub renewed: Timestamp,
    pub transitions: i32,
    pub config_hash: Option<String>,
}

impl LeaseRecord {
    /// Whether its holder still renews it. That host's clock may be as far from ours as the janitor tolerates.
    pub fn is_live(&self, now: Timestamp) -> bool {
        self.holder.is_some() && now < self.renewed.plus(self.duration + MINUTE)
    }

    /// Of the namespaces that hold these Leases: `default` while a janitor leads there, else where one last led.
    pub fn namespace_to_follow<'a>(leases: &'a [(String, Self)], default: &'a str, now: Timestamp) -> &'a str {
        let credible = leases.iter().filter(|(_, lease)| lease.renewed <= now.plus(MINUTE));
        let rank = |(namespace, lease): &&(String, Self)| (namespace == default && lease.is_live(now), lease.renewed);
        credible.max_by_key(rank).map_or(default, |(namespace, _)| namespace)
    }
}

/// It fails with Conflict unless the PV is still at this version.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NewDeleter {
    pub pv: ObjectRef,
    pub version: String,
    pub deleter: Deleter,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ClaimWarning {
    pub expires: Timestamp,
    pub note: String,
}

/// Each change to an existing object fails with Conflict or NotFound if its UID differs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "call", rename_all_fields = "camelCase")]
pub enum ClusterChange {
    /// Sets or removes the mark annotation. A probe's goes with it, and nothing else is touched.
    Annotate {
        pv: ObjectRef,
        mark: Option<String>,
    },
    /// Sets an annotation that means nothing, for a watch to deliver.
    Probe {
        pv: ObjectRef,
        nonce: String,
    },
    SetDeleter(NewDeleter),
    /// Sets or removes the annotation that says since when a VolumeAttachment has been stale.
    MarkRecord {
        object: ObjectRef,
        mark: Option<String>,
    },
    /// Sets or removes the annotations that say when a claim expires.
    WarnClaim {
        claim: ObjectRef,
        warning: Option<ClaimWarning>,
    },
    /// With no grace period. An object that is gone already is no error.
    Delete {
        object: ObjectRef,
    },
    /// Fails with Conflict unless the finalizers are still `from`, or the object is gone.
    ReplaceFinalizers {
        object: ObjectRef,
        from: Vec<Symbol>,
        to: Vec<Symbol>,
    },
    /// A drill's claim, with `label` set to `true`. Fails with Conflict if the name is taken.
    CreateClaim {
        claim: Key,
        label: &'static str,
        storage_class: Symbol,
        size_gib: i32,
        /// The node in whose zone a provisioner is to make the disk.
        selected_node: Option<Symbol>,
        /// The existing PV to bind to.
        volume_name: Option<Symbol>,
    },
    /// A Retain PV. Fails with Conflict if the name is taken.
    CreatePv {
        name: String,
        handle: String,
        size_gib: i32,
        reserved_for: Option<Key>,
        spec: PvSpec,
    },
}

/// As an access review asks for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Right {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: String,
    /// None for all of them.
    pub namespace: Option<String>,
    pub name: Option<&'static str>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Observing,
    /// Only `stuck` and `explain` use it, and they work without it.
    Diagnosing,
    /// Without it, a report cannot tell which of the CSI driver's snapshots are waste.
    JudgingSnapshots,
    Acting,
    DeletingPods,
    ExpiringClaims,
    /// Only a `discard` that is given a claim needs it.
    DiscardingClaims,
    Restoring,
    Drilling,
}

/// A PV with the policy Retain, for a volume that exists.
pub fn pv_manifest(name: &str, handle: &str, size_gib: i32, reserved_for: Option<&Key>, spec: &PvSpec) -> Value {
    let mut pv = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": format!("{size_gib}Gi")},
            "persistentVolumeReclaimPolicy": "Retain",
            "storageClassName": spec.storage_class,
            "accessModes": spec.access_modes,
            "volumeAttributesClassName": spec.attributes_class,
            "volumeMode": spec.volume_mode,
            "mountOptions": spec.mount_options,
            "nodeAffinity": spec.node_affinity.as_ref().and_then(|json| serde_json::from_str::<Value>(json).ok()),
            "claimRef": reserved_for.map(|claim| json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.namespace, "name": claim.name})),
        },
    });
    if spec.driver == IN_TREE_DRIVER {
        pv["spec"]["awsElasticBlockStore"] =
            json!({"volumeID": handle, "fsType": spec.fs_type, "partition": spec.partition});
    } else {
        let attributes = spec.partition.map(|partition| json!({"partition": partition.to_string()}));
        pv["spec"]["csi"] = json!({"driver": spec.driver, "volumeHandle": handle, "fsType": spec.fs_type, "volumeAttributes": attributes});
    }
    pv
}

/// A PV's node affinity, as JSON. Without one, a pod may be scheduled where the volume cannot be attached.
pub fn affinity_to_zone(zone: &str) -> Symbol {
    let in_zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}}).to_string().into()
}
