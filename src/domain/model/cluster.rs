//! Kubernetes objects, cut down to the fields that are judged.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use strum::{Display, EnumString};

use super::{InstanceId, Symbol, Tags, Timestamp, VolumeId};

pub const CSI_DRIVERS: [&str; 2] = ["ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com"];
pub const IN_TREE_DRIVER: &str = "kubernetes.io/aws-ebs";
/// The annotation by which the scheduler tells a provisioner where a claim's disk is wanted.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const PV_PROTECTION: &str = "kubernetes.io/pv-protection";
/// The taint that tells Kubernetes that a Node's host is down.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The only finalizers that are ever removed. Each waits for a volume that no longer exists.
pub const REMOVABLE_FINALIZERS: [&str; 4] = [
    "external-attacher/ebs-csi-aws-com",
    "external-attacher/ebs-csi-eks-amazonaws-com",
    "external-provisioner.volume.kubernetes.io/finalizer",
    "kubernetes.io/pv-controller",
];

/// A kind of Kubernetes object. `Display` gives the resource name that RBAC uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, Serialize)]
pub enum Kind {
    #[strum(to_string = "persistentvolumes", serialize = "PersistentVolume")]
    PersistentVolume,
    #[strum(to_string = "persistentvolumeclaims", serialize = "PersistentVolumeClaim")]
    PersistentVolumeClaim,
    #[strum(to_string = "pods", serialize = "Pod")]
    Pod,
    #[strum(to_string = "nodes", serialize = "Node")]
    Node,
    #[strum(to_string = "volumeattachments", serialize = "VolumeAttachment")]
    VolumeAttachment,
    #[strum(to_string = "namespaces", serialize = "Namespace")]
    Namespace,
    #[strum(to_string = "deployments", serialize = "Deployment")]
    Deployment,
    #[strum(to_string = "replicasets", serialize = "ReplicaSet")]
    ReplicaSet,
    #[strum(to_string = "statefulsets", serialize = "StatefulSet")]
    StatefulSet,
    #[strum(to_string = "daemonsets", serialize = "DaemonSet")]
    DaemonSet,
    #[strum(to_string = "jobs", serialize = "Job")]
    Job,
    #[strum(to_string = "cronjobs", serialize = "CronJob")]
    CronJob,
    #[strum(to_string = "replicationcontrollers", serialize = "ReplicationController")]
    ReplicationController,
}

impl Kind {
    /// The kinds that carry a pod template.
    pub const WORKLOADS: [Kind; 7] = [
        Kind::Deployment,
        Kind::ReplicaSet,
        Kind::StatefulSet,
        Kind::DaemonSet,
        Kind::Job,
        Kind::CronJob,
        Kind::ReplicationController,
    ];
}

/// A name within a namespace, which is empty for cluster-scoped objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub namespace: Symbol,
    pub name: Symbol,
}

impl Key {
    pub fn new(namespace: impl Into<Symbol>, name: impl Into<Symbol>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}", self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub key: Key,
    pub uid: Symbol,
    pub created: Timestamp,
    /// The deletionTimestamp. For a pod it is the end of the grace period, not its start.
    pub deleted: Option<Timestamp>,
    pub finalizers: Vec<Symbol>,
}

impl Meta {
    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    pub fn reference(&self, kind: Kind) -> ObjectRef {
        ObjectRef { kind, key: self.key.clone(), uid: self.uid.clone() }
    }

    /// Whether the janitor can still do something to remove the object: it has not been deleted yet, or it has one of
    /// the [`REMOVABLE_FINALIZERS`].
    pub fn is_clearable(&self) -> bool {
        self.deleted.is_none() || self.finalizers.iter().any(|f| REMOVABLE_FINALIZERS.contains(&f.as_str()))
    }
}

/// A reference to exactly one object. The UID keeps it from matching a later object of the same name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ObjectRef {
    pub kind: Kind,
    #[serde(flatten)]
    pub key: Key,
    pub uid: Symbol,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pv {
    pub meta: Meta,
    pub phase: Phase,
    pub last_transition: Option<Timestamp>,
    /// Whether the reclaim policy is `Delete`. Every other policy keeps the disk.
    pub deletes: bool,
    pub claim: Option<ClaimRef>,
    /// The CSI volume handle or in-tree volume id, as written. Empty for other sources.
    pub handle: Symbol,
    /// The volume that the handle mentions, whatever the driver.
    pub volume: Option<VolumeId>,
    pub spec: PvSpec,
    /// The values of the PV's zone and region labels.
    pub location_labels: Vec<Symbol>,
    pub keep: bool,
    pub mark: Option<String>,
    /// The last value that a janitor wrote to this PV to test its watch.
    pub probe: Option<Symbol>,
    pub deleter: Deleter,
    /// The PV's resourceVersion.
    pub version: String,
}

/// The annotations that say who is to delete a PV's disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deleter {
    pub provisioned_by: Option<Symbol>,
    /// The `migrated-to` annotation. No controller handles a Failed PV that has it.
    pub migrated_to: Option<Symbol>,
    /// The janitor's record of what `provisioned_by` and `migrated_to` were before it took the PV over.
    pub taken_over: Option<Symbol>,
}

impl Pv {
    pub fn has_ebs_driver(&self) -> bool {
        self.spec.driver == IN_TREE_DRIVER || CSI_DRIVERS.contains(&self.spec.driver.as_str())
    }

    /// Whether the handle names a device that every node has for itself, and not one particular volume.
    pub fn is_node_local(&self) -> bool {
        self.handle.starts_with("local-ebs://")
    }

    /// Why no provisioner will delete the disk of this released PV, however long it waits.
    pub fn why_no_provisioner_takes_it(&self) -> Option<String> {
        let is_csi = !self.spec.driver.is_empty() && self.spec.driver != IN_TREE_DRIVER;
        let Deleter { provisioned_by, migrated_to, taken_over } = &self.deleter;
        if taken_over.is_some() {
            Some("a janitor has taken the PV over from its provisioner".into())
        } else if self.phase == Phase::Failed && migrated_to.is_some() {
            Some("no controller retries a Failed PV that was migrated to CSI".into())
        } else if self.phase == Phase::Failed && is_csi {
            Some("a CSI provisioner takes only Released PVs, and this one is Failed".into())
        } else if self.phase == Phase::Failed && self.spec.driver.is_empty() && provisioned_by.is_none() {
            Some("the PV is Failed, and names no provisioner".into())
        } else {
            None
        }
    }

    /// Whether Kubernetes has decided to delete the PV's disk.
    pub fn is_released(&self) -> bool {
        self.deletes && matches!(self.phase, Phase::Released | Phase::Failed)
    }

    /// A zone or region that the PV names and that lies outside `region`.
    pub fn location_outside(&self, region: &str) -> Option<String> {
        let in_handle = VolumeId::from_handle(&self.handle).and_then(|(_, zone)| zone).map(str::to_owned);
        let inside = |place: &str| {
            place.strip_prefix(region).is_some_and(|zone| !zone.starts_with(|c: char| c.is_ascii_digit()))
        };
        in_handle.into_iter().chain(self.locations()).find(|place| !inside(place))
    }

    /// The zones and regions that the PV's labels and node affinity name.
    pub fn locations(&self) -> Vec<String> {
        let in_labels = self.location_labels.iter().flat_map(|label| label.split("__")).map(str::to_owned);
        in_labels.chain(self.affinity_locations()).collect()
    }

    /// The regions of the PV's locations. For example, `eu-west-1`, `eu-west-1a` and a Local Zone of that region all
    /// give `eu-west-1`.
    pub fn regions(&self) -> Vec<String> {
        let region_of = |place: String| {
            let number = place.find(|c: char| c.is_ascii_digit())?;
            let end = place[number..].find(|c: char| !c.is_ascii_digit()).map_or(place.len(), |at| number + at);
            let is_plain = place[..end].chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
            (is_plain && place[..number].ends_with('-')).then(|| place[..end].to_owned())
        };
        let in_handle = VolumeId::from_handle(&self.handle).and_then(|(_, zone)| zone).map(str::to_owned);
        in_handle.into_iter().chain(self.locations()).filter_map(region_of).collect()
    }

    fn affinity_locations(&self) -> Vec<String> {
        let text = self.spec.node_affinity.as_deref().unwrap_or_default();
        let affinity: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let items = |list: &serde_json::Value| list.as_array().cloned().unwrap_or_default();
        items(&affinity["required"]["nodeSelectorTerms"])
            .iter()
            .flat_map(|term| items(&term["matchExpressions"]))
            .filter(|rule| rule["operator"] == "In" && rule["key"].as_str().is_some_and(is_location_key))
            .flat_map(|rule| items(&rule["values"]))
            .filter_map(|value| value.as_str().map(str::to_owned))
            .collect()
    }
}

/// Whether a label's value is a zone or region name.
pub fn is_location_key(key: &str) -> bool {
    key.ends_with("/zone") || key.ends_with("/region")
}

/// The settings that are needed to create the same PV again. They are stored in snapshot tags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PvSpec {
    /// A CSI driver, [`IN_TREE_DRIVER`], or empty for any other source.
    pub driver: Symbol,
    pub storage_class: Symbol,
    pub access_modes: Vec<Symbol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_mode: Option<Symbol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fs_type: Option<Symbol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mount_options: Vec<Symbol>,
    /// The node affinity as JSON. It stays unparsed, because only a restore needs all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_affinity: Option<Symbol>,
    /// `volumeAttributesClassName`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes_class: Option<Symbol>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, Serialize)]
pub enum Phase {
    #[default]
    Pending,
    Available,
    Bound,
    Released,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimRef {
    pub key: Key,
    /// The claim's UID, or None while the PV is only reserved for a claim of that name.
    pub uid: Option<Symbol>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub meta: Meta,
    pub volume_name: Option<Symbol>,
    /// When the claim became unused, according to its condition `Unused`.
    pub unused_since: Option<Timestamp>,
    /// Set only while the claim is not Bound. It is boxed to save memory, because nearly all claims are Bound.
    pub request: Option<Box<ClaimRequest>>,
    pub wishes: OwnersWishes,
    /// The annotation `ebs-janitor/expires`, as it is written.
    pub expires: Option<Symbol>,
    /// `KIND/NAME` of an owner that is not one of Kubernetes' own workloads.
    pub foreign_owner: Option<Symbol>,
    /// The claim's labels. The next field holds the annotations by which a deployment tool recognises the claim.
    pub labels: Vec<(Symbol, Symbol)>,
    pub annotations: Vec<(Symbol, Symbol)>,
}

/// What the annotations of a claim or a namespace say about expiry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnersWishes {
    pub keep: bool,
    /// The annotation `ebs-janitor/expire-after`, unparsed. It may not be a valid duration.
    pub expire_after: Option<Symbol>,
}

/// What a claim that is Pending or Lost asks for, and how far its provisioning has got.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimRequest {
    pub is_lost: bool,
    /// The requested class. None asks for the default class, and an empty name asks for a PV with no class.
    pub storage_class: Option<Symbol>,
    /// The provisioner that Kubernetes has asked for a disk.
    pub provisioner: Option<Symbol>,
    /// The Node in whose zone the scheduler wants the disk.
    pub selected_node: Option<Symbol>,
    pub access_modes: Vec<Symbol>,
    pub volume_mode: Option<Symbol>,
    pub attributes_class: Option<Symbol>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    pub node: Option<Symbol>,
    pub scheduled: Option<Timestamp>,
    /// The scheduler's message, while it finds no Node for the pod.
    pub unschedulable: Option<Symbol>,
    /// The pod is in the phase Pending.
    pub waiting: bool,
    /// The pod is in the phase Succeeded or Failed.
    pub finished: bool,
    /// When the last container of a finished pod ended.
    pub finished_at: Option<Timestamp>,
    /// The seconds between the request to delete the pod and `meta.deleted`.
    pub deletion_grace: u32,
    /// The names of the pod's claims, including the claims of its ephemeral volumes.
    pub claims: Vec<Symbol>,
    pub inline: Vec<VolumeId>,
}

impl Pod {
    pub fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.claims.iter().map(|name| Key::new(&self.meta.key.namespace, name))
    }

    /// Whether the pod uses a volume or is being deleted. Most pods do neither, and need not be kept in memory.
    pub fn matters(&self) -> bool {
        !self.claims.is_empty() || !self.inline.is_empty() || self.meta.deleted.is_some()
    }
}

/// Anything with a pod template that names a volume or a claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub kind: Kind,
    pub meta: Meta,
    pub inline: Vec<VolumeId>,
    /// The names of the claims in the pod template. Empty for a ReplicaSet, because its Deployment names them too.
    pub claims: Vec<Symbol>,
    /// For a StatefulSet, the names of its replicas' claims without the final `-ORDINAL`.
    pub claim_stems: Vec<Symbol>,
    pub replicas: Option<u32>,
    /// The ordinal of a StatefulSet's first pod.
    pub first_ordinal: u32,
    /// The workload is a Job that is Complete or Failed.
    pub finished: bool,
    pub suspended: bool,
}

impl Workload {
    /// Whether the workload will start a pod again by itself, even if it has no pod now.
    pub fn will_run_again(&self) -> bool {
        match self.kind {
            Kind::Job => !self.finished,
            Kind::CronJob => !self.suspended,
            _ => false,
        }
    }

    /// Whether the workload should have a pod now.
    pub fn wants_a_pod(&self) -> bool {
        match self.kind {
            Kind::Job | Kind::CronJob => self.will_run_again(),
            _ => self.replicas != Some(0),
        }
    }

    /// Whether this StatefulSet should have the pod with this ordinal now.
    pub fn wants_the_pod(&self, ordinal: u32) -> bool {
        ordinal.checked_sub(self.first_ordinal).is_some_and(|index| index < self.replicas.unwrap_or(1))
    }

    pub fn new(kind: Kind, meta: Meta, inline: Vec<VolumeId>) -> Self {
        Self {
            kind,
            meta,
            inline,
            claims: Vec::new(),
            claim_stems: Vec::new(),
            replicas: None,
            first_ordinal: 0,
            finished: false,
            suspended: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub instance: Option<InstanceId>,
    pub ready: bool,
    /// The Node has the taint [`OUT_OF_SERVICE`].
    pub out_of_service: bool,
    pub cordoned: bool,
    pub is_control_plane: bool,
    /// The Node is a copy that a virtual cluster has made of a Node of its host cluster.
    pub is_virtual: bool,
    pub region: Option<Symbol>,
    pub zone: Option<Symbol>,
    /// `volumesInUse`, which the kubelet writes.
    pub in_use: Vec<VolumeId>,
    /// `volumesAttached`, which the controller writes.
    pub attached: Vec<VolumeId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeAttachment {
    pub meta: Meta,
    pub node: Symbol,
    pub pv: Option<Symbol>,
    pub inline: Option<VolumeId>,
    /// The CSI driver.
    pub attacher: Symbol,
    /// The instance that the attacher would detach from. The Node of that name may be on another instance by now.
    pub instance: Option<InstanceId>,
    pub attached: bool,
    /// The attacher's last failures.
    pub attach_error: Option<Symbol>,
    pub detach_error: Option<Symbol>,
    pub keep: bool,
    /// The annotation that says since when a janitor has found this VolumeAttachment stale.
    pub mark: Option<Symbol>,
}

impl VolumeAttachment {
    pub fn has_ebs_driver(&self) -> bool {
        CSI_DRIVERS.contains(&self.attacher.as_str())
    }

    /// Whether the name, which is a hash, shows that this VolumeAttachment was made for another volume. That happens
    /// when a PV is created again under the same name for a different volume.
    pub fn is_of_another_volume_than(&self, volume: &VolumeId) -> bool {
        let name = self.meta.name();
        let expected = Self::name_for(volume, &self.attacher, &self.node);
        name.len() == expected.len() && name != expected
    }

    /// The hash from which Kubernetes makes the name of a VolumeAttachment.
    pub fn digest_for(volume: &VolumeId, attacher: &str, node: &str) -> [u8; 32] {
        Sha256::new().chain_update(volume.as_str()).chain_update(attacher).chain_update(node).finalize().into()
    }

    /// The hash in the VolumeAttachment's name, if Kubernetes chose that name.
    pub fn digest(&self) -> Option<[u8; 32]> {
        let digits = self.meta.name().strip_prefix("csi-").filter(|digits| digits.len() == 64)?;
        let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        (0..64).step_by(2).map(byte).collect::<Option<Vec<u8>>>()?.try_into().ok()
    }

    /// The name that Kubernetes gives the VolumeAttachment of this volume on this node.
    pub fn name_for(volume: &VolumeId, attacher: &str, node: &str) -> String {
        let hash = Self::digest_for(volume, attacher, node);
        let digits =
            hash.iter().flat_map(|byte| [byte >> 4, byte & 15]).filter_map(|digit| char::from_digit(digit.into(), 16));
        "csi-".chars().chain(digits).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    /// `meta.finalizers` also includes the namespace's `spec.finalizers`.
    pub meta: Meta,
    /// The messages of the conditions that are true, by condition type. They say what a deletion waits for.
    pub conditions: BTreeMap<String, String>,
    pub labels: Tags,
    pub wishes: OwnersWishes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Pv(Box<Pv>),
    Claim(Claim),
    Pod(Pod),
    Node(Node),
    VolumeAttachment(VolumeAttachment),
    Namespace(Namespace),
    Workload(Workload),
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Object::Pv(_) => Kind::PersistentVolume,
            Object::Claim(_) => Kind::PersistentVolumeClaim,
            Object::Pod(_) => Kind::Pod,
            Object::Node(_) => Kind::Node,
            Object::VolumeAttachment(_) => Kind::VolumeAttachment,
            Object::Namespace(_) => Kind::Namespace,
            Object::Workload(workload) => workload.kind,
        }
    }

    pub fn meta(&self) -> &Meta {
        match self {
            Object::Pv(pv) => &pv.meta,
            Object::Claim(claim) => &claim.meta,
            Object::Pod(pod) => &pod.meta,
            Object::Node(node) => &node.meta,
            Object::VolumeAttachment(attachment) => &attachment.meta,
            Object::Namespace(namespace) => &namespace.meta,
            Object::Workload(workload) => &workload.meta,
        }
    }

    pub fn meta_mut(&mut self) -> &mut Meta {
        match self {
            Object::Pv(pv) => &mut pv.meta,
            Object::Claim(claim) => &mut claim.meta,
            Object::Pod(pod) => &mut pod.meta,
            Object::Node(node) => &mut node.meta,
            Object::VolumeAttachment(attachment) => &mut attachment.meta,
            Object::Namespace(namespace) => &mut namespace.meta,
            Object::Workload(workload) => &mut workload.meta,
        }
    }

    /// Whether a cluster-wide listing needs to keep this object in memory.
    pub fn matters(&self) -> bool {
        match self {
            Object::Pod(pod) => pod.matters(),
            Object::Workload(it) => !(it.inline.is_empty() && it.claims.is_empty() && it.claim_stems.is_empty()),
            _ => true,
        }
    }
}
