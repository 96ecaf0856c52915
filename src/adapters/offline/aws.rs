//! Converts the volumes, instances and snapshots that the AWS CLI printed to the model's types.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::domain::model::{
    Attachment, AttachmentState, Instance, InstanceId, InstanceState, Shape, Snapshot, SnapshotId, SnapshotSize,
    SnapshotState, Symbol, Tags, Timestamp, Volume, VolumeId, VolumeState,
};

/// The fields that EC2 always gives are required, so that a volume whose attachments were cut from the file does not
/// look free.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawVolume {
    volume_id: VolumeId,
    state: String,
    availability_zone: Symbol,
    volume_type: Symbol,
    size: i32,
    create_time: Timestamp,
    attachments: Vec<RawAttachment>,
    iops: Option<i32>,
    throughput: Option<i32>,
    kms_key_id: Option<Symbol>,
    multi_attach_enabled: Option<bool>,
    outpost_arn: Option<Symbol>,
    owner_id: Option<Symbol>,
    operator: Option<Operator>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Operator {
    managed: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawAttachment {
    instance_id: Option<String>,
    associated_resource: Option<Symbol>,
    device: Option<Symbol>,
    state: String,
    attach_time: Option<Timestamp>,
    delete_on_termination: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: Symbol,
    value: Option<Symbol>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reservation {
    owner_id: Option<Symbol>,
    instances: Vec<RawInstance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawInstance {
    instance_id: InstanceId,
    state: RawState,
    root_device_name: Option<Symbol>,
    operator: Option<Operator>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawState {
    name: String,
}

fn decode<T: DeserializeOwned>(entry: Value) -> Result<T, String> {
    serde_json::from_value(entry)
        .map_err(|error| format!("{error}; the file was truncated, edited, or reshaped by --query"))
}

fn tag_map(tags: Option<Vec<Tag>>) -> Tags {
    tags.into_iter().flatten().map(|tag| (tag.key, tag.value.unwrap_or_default())).collect()
}

pub fn volume(entry: Value) -> Result<Volume, String> {
    let raw: RawVolume = decode(entry)?;
    let attachments = raw.attachments.into_iter().filter(|raw| raw.state != "detached").map(|raw| Attachment {
        instance: raw.instance_id.and_then(|id| id.try_into().ok()),
        resource: raw.associated_resource,
        device: raw.device.unwrap_or_default(),
        state: raw.state.parse().unwrap_or(AttachmentState::Attached),
        since: raw.attach_time.unwrap_or_default(),
        delete_on_termination: raw.delete_on_termination.unwrap_or_default(),
    });
    Ok(Volume {
        id: raw.volume_id,
        state: raw.state.parse().unwrap_or(VolumeState::Error),
        shape: Shape {
            zone: raw.availability_zone,
            volume_type: raw.volume_type,
            size_gib: raw.size,
            iops: raw.iops,
            throughput: raw.throughput,
            kms_key: raw.kms_key_id.filter(|key| !key.is_empty()),
            multi_attach: raw.multi_attach_enabled.unwrap_or_default(),
            outpost: raw.outpost_arn.filter(|arn| !arn.is_empty()),
            // Only a restore needs the other fields, and no restore is made from saved listings.
            ..Shape::default()
        },
        created: raw.create_time,
        managed: raw.operator.and_then(|operator| operator.managed).unwrap_or_default(),
        owner: raw.owner_id,
        attachments: attachments.collect(),
        tags: tag_map(raw.tags),
    })
}

pub fn instances(reservation: Value) -> Result<impl Iterator<Item = Instance>, String> {
    let Reservation { owner_id, instances } = decode(reservation)?;
    Ok(instances.into_iter().map(move |raw| Instance {
        owner: owner_id.clone(),
        id: raw.instance_id,
        state: raw.state.name.parse().unwrap_or(InstanceState::Running),
        root_device: raw.root_device_name,
        managed: raw.operator.and_then(|operator| operator.managed).unwrap_or_default(),
        tags: tag_map(raw.tags),
    }))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawSnapshot {
    snapshot_id: SnapshotId,
    state: String,
    start_time: Timestamp,
    volume_id: Option<String>,
    volume_size: Option<i32>,
    full_snapshot_size_in_bytes: Option<i64>,
    storage_tier: Option<String>,
    tags: Option<Vec<Tag>>,
}

pub fn snapshot(entry: Value) -> Result<Snapshot, String> {
    let raw: RawSnapshot = decode(entry)?;
    let state = raw.state.parse().unwrap_or(SnapshotState::Error);
    Ok(Snapshot {
        id: raw.snapshot_id,
        // EC2 gives a copied snapshot this placeholder as its volume.
        volume: raw.volume_id.filter(|id| id != "vol-ffffffff").and_then(|id| id.parse().ok()),
        percent: if state == SnapshotState::Completed { 100 } else { 0 },
        state,
        started: raw.start_time,
        archived: raw.storage_tier.is_some_and(|tier| tier == "archive"),
        size: SnapshotSize { volume_gib: raw.volume_size, written_bytes: raw.full_snapshot_size_in_bytes },
        tags: tag_map(raw.tags),
    })
}
