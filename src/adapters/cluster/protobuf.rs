//! Decodes a page of pods from Kubernetes' protobuf. Most of a listing is pods, and protobuf costs the API server much
//! less work than JSON. The field numbers come from `k8s.io/api/core/v1`.

use prost::{DecodeError, Message};

use crate::domain::model::{Key, Meta, Pod, Symbol, Timestamp, VolumeId, symbols};

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
pub const ACCEPT: &str = "application/vnd.kubernetes.protobuf, application/json";
/// How a reply in protobuf begins.
pub const MAGIC: &[u8] = b"k8s\0";

macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty as $($how:ident)+),* $(,)? })*) => {$(
        #[derive(Message)]
        pub struct $name { $(#[prost($($how,)+ tag = $tag)] pub $field: $type),* }
    )*};
}

messages! {
    Envelope { "2" list: Option<PodList> as message optional }
    PodList { "1" metadata: Option<ListMeta> as message optional, "2" items: Vec<RawPod> as message repeated }
    StatusEnvelope { "2" status: Option<Status> as message optional }
    Status { "3" message: String as string }
    ListMeta { "2" resource_version: String as string, "3" next: String as string, "4" remaining: u32 as uint32 }
    RawPod {
        "1" metadata: Option<ObjectMeta> as message optional,
        "2" spec: Option<PodSpec> as message optional,
        "3" status: Option<PodStatus> as message optional,
    }
    ObjectMeta {
        "1" name: String as string,
        "3" namespace: String as string,
        "5" uid: String as string,
        "8" created: Option<Time> as message optional,
        "9" deleted: Option<Time> as message optional,
        "10" deletion_grace: u64 as uint64,
        "14" finalizers: Vec<String> as string repeated,
    }
    Time { "1" seconds: Option<i64> as int64 optional }
    PodSpec { "1" volumes: Vec<Volume> as message repeated, "10" node_name: String as string }
    Volume { "1" name: String as string, "2" source: Option<VolumeSource> as message optional }
    VolumeSource {
        "4" in_tree: Option<Named> as message optional,
        "10" claim: Option<Named> as message optional,
        "29" ephemeral: Option<()> as message optional,
    }
    Named { "1" name: String as string }
    PodStatus {
        "1" phase: String as string,
        "2" conditions: Vec<Condition> as message repeated,
        "8" containers: Vec<ContainerStatus> as message repeated,
    }
    Condition {
        "1" kind: String as string,
        "2" status: String as string,
        "4" since: Option<Time> as message optional,
        "6" message: String as string,
    }
    ContainerStatus { "2" state: Option<ContainerState> as message optional }
    ContainerState { "3" terminated: Option<Terminated> as message optional }
    Terminated { "6" finished: Option<Time> as message optional }
}

/// Returns None if the reply is not a list, so that such a reply is never mistaken for an empty list.
pub fn decode(bytes: &[u8]) -> Result<Option<(ListMeta, Vec<Pod>)>, DecodeError> {
    let list = Envelope::decode(bytes)?.list;
    Ok(list.and_then(|list| Some((list.metadata?, list.items.into_iter().map(pod).collect()))))
}

/// The message in an error reply.
pub fn message(reply: &[u8]) -> Option<String> {
    Some(StatusEnvelope::decode(reply.strip_prefix(MAGIC)?).ok()?.status?.message)
}

fn time(time: Option<Time>) -> Option<Timestamp> {
    Timestamp::from_second(time?.seconds?).ok()
}

fn pod(raw: RawPod) -> Pod {
    let meta = raw.metadata.unwrap_or_default();
    let spec = raw.spec.unwrap_or_default();
    let status = raw.status.unwrap_or_default();
    let sources = || spec.volumes.iter().filter_map(|volume| Some((&volume.name, volume.source.as_ref()?)));
    let claims = sources().filter_map(|(name, source)| match source.ephemeral {
        Some(()) => Some(Symbol::from(format!("{}-{name}", meta.name))),
        None => source.claim.as_ref().map(|claim| Symbol::from(&claim.name)),
    });
    let (scheduled, unschedulable) = match status.conditions.into_iter().find(|it| it.kind == "PodScheduled") {
        Some(condition) if condition.status == "True" => (time(condition.since), None),
        Some(condition) if condition.status == "False" => (None, Some(condition.message.into())),
        _ => (None, None),
    };
    let finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
    let ends = status.containers.into_iter().filter_map(|container| time(container.state?.terminated?.finished));
    Pod {
        unschedulable,
        finished_at: if finished { ends.max() } else { None },
        claims: symbols(claims),
        inline: sources().filter_map(|(_, source)| VolumeId::mentioned_in(&source.in_tree.as_ref()?.name)).collect(),
        node: Some(&spec.node_name).filter(|name| !name.is_empty()).map(Into::into),
        scheduled,
        waiting: status.phase == "Pending",
        finished,
        deletion_grace: meta.deletion_grace.try_into().unwrap_or(u32::MAX),
        meta: Meta {
            key: Key::new(meta.namespace, meta.name),
            uid: meta.uid.into(),
            created: time(meta.created).unwrap_or_default(),
            deleted: time(meta.deleted),
            finalizers: symbols(meta.finalizers),
        },
    }
}
