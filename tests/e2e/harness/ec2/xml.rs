//! EC2's replies. Each reply is built as JSON, whose objects, arrays and nulls are then turned into EC2's XML.

use quick_xml::escape::escape;
use serde_json::{Value, json};

use super::{
    super::{
        account::Ec2,
        model::{Instance, InstanceState, Snapshot, Tags, Volume, Vpc},
    },
    Refusal,
};

const PROLOGUE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
const OWNER: &str = "111122223333";

pub fn response(action: &str, fields: &Value) -> String {
    let namespace = "http://ec2.amazonaws.com/doc/2016-11-15/";
    format!(r#"{PROLOGUE}<{action}Response xmlns="{namespace}">{}</{action}Response>"#, content(fields))
}

pub fn error(refusal: &Refusal) -> String {
    let error = json!({"Code": refusal.code, "Message": refusal.message});
    format!("{PROLOGUE}{}", content(&json!({"Response": {"Errors": {"Error": error}, "RequestID": "0"}})))
}

fn content(value: &Value) -> String {
    let element = |name: &str, value| format!("<{name}>{}</{name}>", content(value));
    match value {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| element(name, value)).collect()
        }
        Value::Array(items) => items.iter().map(|item| element("item", item)).collect(),
        Value::String(text) => escape(text).into_owned(),
        other => other.to_string(),
    }
}

pub fn volume(account: &Ec2, volume: &Volume) -> Value {
    let attachments = volume.attachments.iter().map(|attachment| {
        json!({
            "volumeId": volume.id,
            "instanceId": attachment.instance,
            "device": attachment.instance.as_ref().map(|_| &attachment.device),
            "status": attachment.state,
            "attachTime": format!("{:.3}", attachment.since),
            "deleteOnTermination": attachment.delete_on_termination,
        })
    });
    let shape = &volume.shape;
    json!({
        "volumeId": volume.id,
        "status": volume.state,
        "createTime": format!("{:.3}", volume.created),
        "snapshotId": account.source_of(&volume.id).map_or("", |id| id.as_str()),
        "availabilityZone": shape.zone,
        "volumeType": shape.volume_type,
        "size": shape.size_gib,
        // EC2 reports the baseline IOPS of a gp2 volume, although nobody can set them: 3 a GiB, from 100 to 16,000.
        "iops": shape.iops.or((shape.volume_type == "gp2").then_some((3 * shape.size_gib).clamp(100, 16_000))),
        "throughput": shape.throughput,
        "encrypted": shape.kms_key.is_some(),
        "kmsKeyId": shape.kms_key,
        "multiAttachEnabled": shape.multi_attach,
        "outpostArn": shape.outpost,
        "multiAvailabilityZoneConfiguration": shape.multi_zone.as_ref().map(|zones| json!({
            "configurationType": zones.configuration_type,
            "standbyAvailabilityZoneSet":
                zones.standby_zones.iter().map(|zone| json!({"availabilityZone": zone})).collect::<Value>(),
        })),
        "trimOnAttach": shape.trim_on_attach,
        "operator": {"managed": volume.managed},
        "ownerId": volume.owner,
        "attachmentSet": attachments.collect::<Value>(),
        "tagSet": tag_set(&volume.tags),
    })
}

pub fn vpc(vpc: &Vpc) -> Value {
    json!({"vpcId": vpc.id, "state": "available", "tagSet": tag_set(&vpc.tags)})
}

pub fn reservation(instance: &Instance) -> Value {
    let code = match instance.state {
        InstanceState::Pending => 0,
        InstanceState::Running => 16,
        InstanceState::ShuttingDown => 32,
        InstanceState::Terminated => 48,
        InstanceState::Stopping => 64,
        InstanceState::Stopped => 80,
    };
    json!({"ownerId": OWNER, "instancesSet": [{
        "instanceId": instance.id,
        "instanceState": {"code": code, "name": instance.state},
        "rootDeviceName": instance.root_device,
        "operator": {"managed": instance.managed},
        "tagSet": tag_set(&instance.tags),
    }]})
}

pub fn snapshot(snapshot: &Snapshot) -> Value {
    json!({
        "snapshotId": snapshot.id,
        // `vol-ffffffff` is EC2's placeholder for the source of a copied snapshot.
        "volumeId": snapshot.volume.as_ref().map_or("vol-ffffffff", |id| id.as_str()),
        "status": snapshot.state,
        "startTime": format!("{:.3}", snapshot.started),
        "progress": format!("{}%", snapshot.percent),
        "ownerId": OWNER,
        "volumeSize": snapshot.size.volume_gib,
        "fullSnapshotSizeInBytes": snapshot.size.written_bytes,
        "storageTier": if snapshot.archived { "archive" } else { "standard" },
        "tagSet": tag_set(&snapshot.tags),
    })
}

fn tag_set(tags: &Tags) -> Option<Value> {
    (!tags.is_empty()).then(|| tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect())
}
