//! The calls that the janitor can make to Kubernetes, and the janitor's own objects there.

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
    /// Whether the holder still renews the Lease. An extra minute allows for a difference between the hosts' clocks.
    pub fn is_live(&self, now: Timestamp) -> bool {
        self.holder.is_some() && now < self.renewed.plus(self.duration + MINUTE)
    }

    /// Chooses the namespace whose Lease and shared state a command uses. That is `default` while a janitor leads
    /// there, and otherwise the namespace whose Lease was renewed last.
    pub fn namespace_to_follow<'a>(leases: &'a [(String, Self)], default: &'a str, now: Timestamp) -> &'a str {
        let credible = leases.iter().filter(|(_, lease)| lease.renewed <= now.plus(MINUTE));
        let rank = |(namespace, lease): &&(String, Self)| (namespace == default && lease.is_live(now), lease.renewed);
        credible.max_by_key(rank).map_or(default, |(namespace, _)| namespace)
    }
}

/// A change of a PV's deleter. The write fails with Conflict unless the PV is still at `version`.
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

/// A call that changes something in Kubernetes. A change to an existing object fails with Conflict or NotFound if the
/// object's UID differs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "call", rename_all_fields = "camelCase")]
pub enum ClusterChange {
    /// Sets or removes the mark annotation. It also removes the probe annotation, and touches nothing else.
    Annotate {
        pv: ObjectRef,
        mark: Option<String>,
    },
    /// Sets an annotation that has no meaning, to test that the watch of PVs delivers the change.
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
    /// Deletes the object with no grace period. It is not an error if the object is already gone.
    Delete {
        object: ObjectRef,
    },
    /// Fails with Conflict unless the finalizers are still `from`, or the object is gone.
    ReplaceFinalizers {
        object: ObjectRef,
        from: Vec<Symbol>,
        to: Vec<Symbol>,
    },
    /// Creates a drill's claim, with `label` set to `true`. Fails with Conflict if the name is taken.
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
    /// Creates a PV with the reclaim policy Retain. Fails with Conflict if the name is taken.
    CreatePv {
        name: String,
        handle: String,
        size_gib: i32,
        reserved_for: Option<Key>,
        spec: PvSpec,
    },
}

/// An RBAC permission, in the form in which an access review asks for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Right {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: String,
    /// The namespace, or None for all namespaces.
    pub namespace: Option<String>,
    pub name: Option<&'static str>,
    pub purpose: Purpose,
}

/// What the janitor needs a [`Right`] for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Observing,
    /// Only `stuck` and `explain` use the right, and they also work without it.
    Diagnosing,
    /// Without the right, a report cannot tell which of the CSI driver's snapshots are waste.
    JudgingSnapshots,
    /// Without the right, a run stops if the chart publishes settings, and cannot find janitors in another namespace.
    FindingSettings,
    Acting,
    DeletingPods,
    ExpiringClaims,
    /// Only a `discard` that is given a claim needs the right.
    DiscardingClaims,
    Restoring,
    Drilling,
}

/// The manifest of a PV with the reclaim policy Retain, for a volume that exists.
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

/// The node affinity, as JSON, that ties a PV to a zone. Without it, a pod may be scheduled where the volume cannot be
/// attached.
pub fn affinity_to_zone(zone: &str) -> Symbol {
    let in_zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}}).to_string().into()
}
