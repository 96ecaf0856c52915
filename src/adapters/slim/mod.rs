//! Decodes only the fields of a Kubernetes object that the janitor needs. The other fields, such as a pod's
//! environment, are skipped without being copied, so they are never kept or logged.

use std::collections::BTreeMap;

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

use crate::{
    domain::model::{
        Claim, ClaimRef, ClaimRequest, Deleter, IN_TREE_DRIVER, InstanceId, Key, Kind, Meta, Namespace, Node,
        OUT_OF_SERVICE, Object, OwnersWishes, Pod, Pv, PvSpec, Symbol, Tags, Timestamp, VolumeAttachment, VolumeId,
        Workload, is_location_key, symbols, tags,
    },
    engine::ports::Versioned,
};

/// Declares structs whose fields may all be missing.
macro_rules! lenient {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct $name { $($(#[$attribute])* $field: $type),* }
    )*};
}

mod clues;
mod snapshot_contents;

pub use clues::{decode_clue, decode_event};
pub use snapshot_contents::decode_content;

type Labels = BTreeMap<String, String>;

/// An object as Kubernetes sends it. `L` is the type of its labels, which are skipped by default.
#[derive(Deserialize)]
struct Raw<Spec, Status = IgnoredAny, L: Default = IgnoredAny> {
    metadata: Metadata<L>,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<L> {
    name: Symbol,
    namespace: Symbol,
    uid: Symbol,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<u64>,
    finalizers: Vec<Symbol>,
    annotations: Annotations,
    owner_references: Vec<OwnerReference>,
    labels: L,
}

lenient! {
    Annotations {
        #[serde(rename = "csi.alpha.kubernetes.io/node-id")] node_id: Option<Symbol>,
        #[serde(rename = "ebs-janitor/keep")] keep: Option<Symbol>,
        #[serde(rename = "ebs-janitor/expire-after")] expire_after: Option<Symbol>,
        #[serde(rename = "ebs-janitor/expires")] expires: Option<Symbol>,
        #[serde(rename = "meta.helm.sh/release-name")] helm_release: Option<Symbol>,
        #[serde(rename = "meta.helm.sh/release-namespace")] helm_namespace: Option<Symbol>,
        #[serde(rename = "helm.sh/resource-policy")] helm_policy: Option<Symbol>,
        #[serde(rename = "argocd.argoproj.io/tracking-id")] argo_id: Option<Symbol>,
        #[serde(rename = "ebs-janitor/mark")] mark: Option<String>,
        #[serde(rename = "ebs-janitor/probe")] probe: Option<Symbol>,
        #[serde(rename = "ebs-janitor/stale")] stale: Option<Symbol>,
        #[serde(rename = "pv.kubernetes.io/migrated-to")] migrated_to: Option<Symbol>,
        #[serde(rename = "pv.kubernetes.io/provisioned-by")] provisioned_by: Option<Symbol>,
        #[serde(rename = "ebs-janitor/taken-over")] taken_over: Option<Symbol>,
        #[serde(rename = "volume.beta.kubernetes.io/storage-class")] storage_class: Option<Symbol>,
        #[serde(rename = "volume.kubernetes.io/selected-node")] selected_node: Option<Symbol>,
        #[serde(rename = "volume.kubernetes.io/storage-provisioner")] provisioner: Option<Symbol>,
        #[serde(rename = "volume.beta.kubernetes.io/storage-provisioner")] beta_provisioner: Option<Symbol>,
    }
    OwnerReference { api_version: Symbol, kind: Symbol, name: Symbol }
    Condition { #[serde(rename = "type")] kind: String, status: String, message: String, last_transition_time: Option<Timestamp> }

    InTree { #[serde(rename = "volumeID")] volume_id: Symbol, fs_type: Option<Symbol>, partition: Option<i32> }
    Csi { driver: Symbol, volume_handle: Symbol, fs_type: Option<Symbol>, volume_attributes: CsiAttributes }
    CsiAttributes { partition: Option<String> }
    Reference { namespace: Symbol, name: Symbol, uid: Option<Symbol> }
    RawPvSpec {
        aws_elastic_block_store: Option<InTree>,
        csi: Option<Csi>,
        claim_ref: Option<Reference>,
        persistent_volume_reclaim_policy: String,
        storage_class_name: Symbol,
        access_modes: Vec<Symbol>,
        volume_mode: Option<Symbol>,
        mount_options: Vec<Symbol>,
        node_affinity: Option<Box<RawValue>>,
        volume_attributes_class_name: Option<Symbol>,
    }
    PvStatus { phase: String, last_phase_transition_time: Option<Timestamp> }
    ClaimSpec {
        volume_name: Option<Symbol>,
        storage_class_name: Option<Symbol>,
        access_modes: Vec<Symbol>,
        volume_mode: Option<Symbol>,
        volume_attributes_class_name: Option<Symbol>,
    }
    ClaimStatus { phase: String, conditions: Vec<Condition> }

    PodSpec { node_name: Option<Symbol>, volumes: Vec<PodVolume> }
    PodVolume {
        name: String,
        persistent_volume_claim: Option<ClaimSource>,
        ephemeral: Option<IgnoredAny>,
        aws_elastic_block_store: Option<InTree>,
    }
    ClaimSource { claim_name: Symbol }
    PodStatus { phase: String, conditions: Vec<Condition>, container_statuses: Vec<ContainerStatus> }
    ContainerStatus { state: ContainerState }
    ContainerState { terminated: Option<Terminated> }
    Terminated { finished_at: Option<Timestamp> }

    WorkloadSpec {
        replicas: Option<u32>,
        ordinals: Option<Ordinals>,
        suspend: bool,
        template: Option<Template>,
        job_template: Option<Box<JobTemplate>>,
        volume_claim_templates: Vec<ClaimTemplate>,
    }
    Ordinals { start: u32 }
    ClaimTemplate { metadata: Reference }
    Template { spec: PodSpec }
    JobTemplate { spec: WorkloadSpec }

    NodeSpec { #[serde(rename = "providerID")] provider_id: String, taints: Vec<Taint>, unschedulable: bool }
    Keyed { metadata: Keys }
    Keys { labels: BTreeMap<String, IgnoredAny>, annotations: BTreeMap<String, IgnoredAny> }
    Taint { key: String }
    NodeStatus { conditions: Vec<Condition>, volumes_in_use: Vec<String>, volumes_attached: Vec<Reference> }

    AttachmentStatus { attached: bool, attach_error: Option<AttachmentError>, detach_error: Option<AttachmentError> }
    AttachmentError { message: Symbol }
    AttachmentSpec { attacher: Symbol, node_name: Symbol, source: AttachmentSource }
    AttachmentSource { persistent_volume_name: Option<Symbol>, inline_volume_spec: Option<RawPvSpec> }

    NamespaceSpec { finalizers: Vec<Symbol> }
    Conditions { conditions: Vec<Condition> }
}

/// The API versions that serve a kind, newest first.
pub fn api_versions(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::VolumeAttachment => &["storage.k8s.io/v1", "storage.k8s.io/v1beta1"],
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet => &["apps/v1"],
        Kind::Job => &["batch/v1"],
        Kind::CronJob => &["batch/v1", "batch/v1beta1", "batch/v2alpha1"],
        _ => &["v1"],
    }
}

/// Decodes one object of a known kind from its JSON.
pub fn decode(kind: Kind, json: &str) -> serde_json::Result<Versioned<Object>> {
    match kind {
        Kind::PersistentVolume => parse(json, pv),
        Kind::PersistentVolumeClaim => parse(json, claim),
        Kind::Pod => parse(json, pod),
        Kind::Node => {
            let is_virtual = has_key_of_virtual_cluster(json)?;
            parse(json, |meta, raw| node(meta, raw, is_virtual))
        }
        Kind::VolumeAttachment => parse(json, attachment),
        Kind::Namespace => parse(json, namespace),
        _ => parse(json, |meta, raw| workload(kind, meta, raw)),
    }
}

fn parse<Spec, Status, L: Default>(
    json: &str,
    convert: impl Fn(Meta, Raw<Spec, Status, L>) -> Object,
) -> serde_json::Result<Versioned<Object>>
where
    Raw<Spec, Status, L>: DeserializeOwned,
{
    use std::mem::take;
    let mut raw: Raw<Spec, Status, L> = serde_json::from_str(json)?;
    let metadata = &mut raw.metadata;
    let meta = Meta {
        key: Key { namespace: take(&mut metadata.namespace), name: take(&mut metadata.name) },
        uid: take(&mut metadata.uid),
        created: metadata.creation_timestamp.unwrap_or_default(),
        deleted: metadata.deletion_timestamp,
        finalizers: symbols(&metadata.finalizers),
    };
    Ok(Versioned { version: metadata.resource_version.clone(), value: convert(meta, raw) })
}

/// vcluster marks the Nodes that it copies from its host, with labels or with annotations.
fn has_key_of_virtual_cluster(json: &str) -> serde_json::Result<bool> {
    let Keyed { metadata } = serde_json::from_str(json)?;
    Ok(metadata.labels.keys().chain(metadata.annotations.keys()).any(|key| key.starts_with("vcluster.loft.sh/")))
}

fn non_empty(text: Option<Symbol>) -> Option<Symbol> {
    text.filter(|text| !text.is_empty())
}

fn true_condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
}

impl Annotations {
    fn wishes(&self) -> OwnersWishes {
        OwnersWishes { keep: tags::keeps(self.keep.as_ref()), expire_after: self.expire_after.clone() }
    }

    /// The annotations by which Helm and Argo CD know their own objects. Without them, Helm refuses to upgrade a
    /// release whose claim was restored.
    fn of_deployment_tools(&self) -> Vec<(Symbol, Symbol)> {
        let known = [
            ("meta.helm.sh/release-name", &self.helm_release),
            ("meta.helm.sh/release-namespace", &self.helm_namespace),
            ("helm.sh/resource-policy", &self.helm_policy),
            ("argocd.argoproj.io/tracking-id", &self.argo_id),
        ];
        known.into_iter().filter_map(|(key, value)| Some((key.into(), value.clone()?))).collect()
    }
}

impl OwnerReference {
    /// An operator can call its own kind StatefulSet, so the API group counts too.
    fn is_kubernetes_workload(&self) -> bool {
        let is_pod_or_workload = |kind: Kind| kind == Kind::Pod || Kind::WORKLOADS.contains(&kind);
        self.kind
            .parse()
            .is_ok_and(|kind| is_pod_or_workload(kind) && api_versions(kind).contains(&self.api_version.as_str()))
    }
}

impl RawPvSpec {
    fn handle(&self) -> &str {
        let in_tree = self.aws_elastic_block_store.as_ref().map(|source| source.volume_id.as_str());
        in_tree.or(self.csi.as_ref().map(|source| source.volume_handle.as_str())).unwrap_or_default()
    }
}

impl PodSpec {
    /// The EBS volumes that the pod names directly, with no claim.
    fn inline(&self) -> Vec<VolumeId> {
        let sources = self.volumes.iter().filter_map(|volume| volume.aws_elastic_block_store.as_ref());
        sources.filter_map(|source| VolumeId::mentioned_in(&source.volume_id)).collect()
    }
}

fn pv(meta: Meta, Raw { metadata, spec, status }: Raw<RawPvSpec, PvStatus, Labels>) -> Object {
    let handle = Symbol::from(spec.handle());
    let annotations = metadata.annotations;
    let (driver, fs_type, partition) = match (spec.aws_elastic_block_store, spec.csi) {
        (Some(source), _) => (IN_TREE_DRIVER.into(), source.fs_type, source.partition),
        (_, Some(source)) => {
            (source.driver, source.fs_type, source.volume_attributes.partition.and_then(|text| text.parse().ok()))
        }
        _ => Default::default(),
    };
    Object::Pv(Box::new(Pv {
        meta,
        phase: status.phase.parse().unwrap_or_default(),
        last_transition: status.last_phase_transition_time,
        deletes: spec.persistent_volume_reclaim_policy == "Delete",
        claim: spec
            .claim_ref
            .map(|claim| ClaimRef { key: Key::new(claim.namespace, claim.name), uid: non_empty(claim.uid) }),
        volume: VolumeId::mentioned_in(&handle),
        handle,
        spec: PvSpec {
            driver,
            // The old annotation wins over the field, as it does in Kubernetes.
            storage_class: annotations.storage_class.unwrap_or(spec.storage_class_name),
            access_modes: symbols(spec.access_modes),
            volume_mode: spec.volume_mode,
            fs_type,
            partition,
            mount_options: spec.mount_options,
            node_affinity: spec.node_affinity.map(|json| json.get().into()),
            attributes_class: non_empty(spec.volume_attributes_class_name),
        },
        location_labels: symbols(
            metadata.labels.iter().filter(|(key, _)| is_location_key(key)).map(|(_, value)| value),
        ),
        keep: tags::keeps(annotations.keep.as_ref()),
        mark: annotations.mark,
        probe: annotations.probe,
        deleter: Deleter {
            provisioned_by: annotations.provisioned_by,
            migrated_to: annotations.migrated_to,
            taken_over: annotations.taken_over,
        },
        version: metadata.resource_version,
    }))
}

fn claim(meta: Meta, Raw { metadata, spec, status }: Raw<ClaimSpec, ClaimStatus, Tags>) -> Object {
    let unused_since =
        true_condition(&status.conditions, "Unused").and_then(|condition| condition.last_transition_time);
    let annotations = metadata.annotations;
    let wishes = annotations.wishes();
    let of_tools = annotations.of_deployment_tools();
    let foreign_owner = metadata.owner_references.iter().find(|owner| !owner.is_kubernetes_workload());
    let request = (status.phase != "Bound").then(|| {
        Box::new(ClaimRequest {
            is_lost: status.phase == "Lost",
            storage_class: annotations.storage_class.or(spec.storage_class_name),
            provisioner: annotations.provisioner.or(annotations.beta_provisioner),
            selected_node: non_empty(annotations.selected_node),
            access_modes: spec.access_modes,
            volume_mode: spec.volume_mode,
            attributes_class: non_empty(spec.volume_attributes_class_name),
        })
    });
    Object::Claim(Claim {
        meta,
        volume_name: non_empty(spec.volume_name),
        unused_since,
        request,
        wishes,
        expires: annotations.expires,
        foreign_owner: foreign_owner.map(|owner| format!("{}/{}", owner.kind, owner.name).into()),
        labels: metadata.labels.into_iter().collect(),
        annotations: of_tools,
    })
}

fn pod(meta: Meta, Raw { metadata, spec, status }: Raw<PodSpec, PodStatus>) -> Object {
    let inline = spec.inline();
    let claims = spec.volumes.into_iter().filter_map(|volume| match volume.ephemeral {
        Some(_) => Some(format!("{}-{}", meta.name(), volume.name).into()),
        None => volume.persistent_volume_claim.map(|source| source.claim_name),
    });
    let finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
    let ends = status.container_statuses.iter().filter_map(|it| it.state.terminated.as_ref()?.finished_at);
    let refusal = status.conditions.iter().find(|it| it.kind == "PodScheduled" && it.status == "False");
    Object::Pod(Pod {
        unschedulable: refusal.map(|condition| condition.message.as_str().into()),
        finished_at: if finished { ends.max() } else { None },
        claims: symbols(claims),
        meta,
        node: non_empty(spec.node_name),
        scheduled: true_condition(&status.conditions, "PodScheduled")
            .and_then(|condition| condition.last_transition_time),
        waiting: status.phase == "Pending",
        finished,
        deletion_grace: metadata.deletion_grace_period_seconds.unwrap_or_default().try_into().unwrap_or(u32::MAX),
        inline,
    })
}

fn workload(kind: Kind, meta: Meta, Raw { spec, status, .. }: Raw<WorkloadSpec, Conditions>) -> Object {
    let pod = spec.job_template.map_or(spec.template, |job| job.spec.template).unwrap_or_default().spec;
    let sources = pod.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    // A ReplicaSet's claims are left out, because its Deployment names them too.
    let claims = if kind == Kind::ReplicaSet { Vec::new() } else { symbols(sources.map(|source| &source.claim_name)) };
    Object::Workload(Workload {
        claims,
        claim_stems: symbols(
            spec.volume_claim_templates.iter().map(|it| format!("{}-{}", it.metadata.name, meta.name())),
        ),
        replicas: spec.replicas,
        first_ordinal: spec.ordinals.map_or(0, |ordinals| ordinals.start),
        suspended: spec.suspend,
        finished: ["Complete", "Failed"].iter().any(|ending| true_condition(&status.conditions, ending).is_some()),
        ..Workload::new(kind, meta, pod.inline())
    })
}

fn node(meta: Meta, Raw { mut metadata, spec, status }: Raw<NodeSpec, NodeStatus, Labels>, is_virtual: bool) -> Object {
    let roles = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
    let is_control_plane = roles.iter().any(|role| metadata.labels.contains_key(*role));
    let mut label = |name: &str| {
        let keys =
            ["topology.kubernetes.io", "failure-domain.beta.kubernetes.io"].map(|prefix| format!("{prefix}/{name}"));
        keys.iter().find_map(|key| metadata.labels.remove(key)).map(Symbol::from)
    };
    Object::Node(Node {
        meta,
        instance: InstanceId::from_provider_id(&spec.provider_id),
        ready: true_condition(&status.conditions, "Ready").is_some(),
        out_of_service: spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE),
        is_control_plane,
        cordoned: spec.unschedulable,
        is_virtual,
        region: label("region"),
        zone: label("zone"),
        in_use: status.volumes_in_use.iter().filter_map(|name| VolumeId::mentioned_in(name)).collect(),
        attached: status.volumes_attached.iter().filter_map(|volume| VolumeId::mentioned_in(&volume.name)).collect(),
    })
}

fn attachment(meta: Meta, Raw { metadata, spec, status }: Raw<AttachmentSpec, AttachmentStatus>) -> Object {
    let inline = spec.source.inline_volume_spec.and_then(|inline| VolumeId::mentioned_in(inline.handle()));
    Object::VolumeAttachment(VolumeAttachment {
        meta,
        node: spec.node_name,
        pv: spec.source.persistent_volume_name,
        inline,
        attacher: spec.attacher,
        instance: metadata.annotations.node_id.and_then(|id| id.parse().ok()),
        attached: status.attached,
        attach_error: status.attach_error.map(|error| error.message),
        detach_error: status.detach_error.map(|error| error.message),
        keep: tags::keeps(metadata.annotations.keep.as_ref()),
        mark: metadata.annotations.stale,
    })
}

fn namespace(mut meta: Meta, Raw { metadata, spec, status }: Raw<NamespaceSpec, Conditions, Tags>) -> Object {
    meta.finalizers.extend(spec.finalizers);
    let holding = status.conditions.into_iter().filter(|condition| condition.status == "True");
    Object::Namespace(Namespace {
        meta,
        conditions: holding.map(|condition| (condition.kind, condition.message)).collect(),
        labels: metadata.labels,
        wishes: metadata.annotations.wishes(),
    })
}
