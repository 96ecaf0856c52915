//! Decodes the Events, CSINodes and StorageClasses that a diagnosis reads.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::domain::model::{Clue, ClueKind, CsiNode, ObjectEvent, StorageClass, Symbol, Timestamp, Warning};

const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

lenient! {
    Metadata { name: Symbol, creation_timestamp: Option<Timestamp>, annotations: BTreeMap<String, String> }

    RawEvent {
        metadata: Metadata,
        #[serde(alias = "regarding")] involved_object: Involved,
        #[serde(rename = "type")] kind: String,
        reason: String,
        #[serde(alias = "note")] message: String,
        last_timestamp: Option<Timestamp>,
        series: Option<Series>,
    }
    Involved { uid: Symbol }
    Series { last_observed_time: Option<Timestamp> }

    RawCsiNode { metadata: Metadata, spec: CsiNodeSpec }
    CsiNodeSpec { drivers: Option<Vec<Driver>> }
    Driver { name: Symbol, allocatable: Option<Allocatable> }
    Allocatable { count: Option<usize> }

    RawClass {
        metadata: Metadata,
        provisioner: Symbol,
        volume_binding_mode: String,
        reclaim_policy: String,
        parameters: BTreeMap<String, Symbol>,
        mount_options: Vec<Symbol>,
        allowed_topologies: Vec<Topology>,
    }
    Topology { match_label_expressions: Vec<TopologyRule> }
    TopologyRule { key: String, values: Vec<Symbol> }
}

/// Decodes one object. Returns None for an Event that is not a warning about a disk.
pub fn decode_clue(kind: ClueKind, json: &str) -> serde_json::Result<Option<Clue>> {
    Ok(match kind {
        ClueKind::Event => warning(serde_json::from_str(json)?).map(Clue::Warning),
        ClueKind::CsiNode => Some(Clue::CsiNode(csi_node(serde_json::from_str(json)?))),
        ClueKind::StorageClass => Some(Clue::StorageClass(class(serde_json::from_str(json)?))),
    })
}

pub fn decode_event(json: &str) -> serde_json::Result<ObjectEvent> {
    serde_json::from_str(json).map(event)
}

fn event(raw: RawEvent) -> ObjectEvent {
    let repeated = raw.series.and_then(|series| series.last_observed_time);
    ObjectEvent {
        is_warning: raw.kind == "Warning",
        reason: raw.reason,
        message: raw.message,
        last_seen: repeated.or(raw.last_timestamp).or(raw.metadata.creation_timestamp).unwrap_or_default(),
    }
}

fn warning(raw: RawEvent) -> Option<Warning> {
    let about = raw.involved_object.uid.clone();
    let ObjectEvent { is_warning: true, reason, message, last_seen } = event(raw) else { return None };
    Some(Warning { about, reason: reason.parse().ok()?, message, last_seen })
}

fn csi_node(node: RawCsiNode) -> CsiNode {
    let drivers = node.spec.drivers.into_iter().flatten();
    let drivers = drivers.map(|driver| (driver.name, driver.allocatable.and_then(|it| it.count))).collect();
    CsiNode { name: node.metadata.name, drivers }
}

fn class(class: RawClass) -> StorageClass {
    let annotations = &class.metadata.annotations;
    // The drivers accept a parameter's name in upper or lower case.
    let names_fs_type = |key: &str| matches!(key.to_lowercase().as_str(), "fstype" | "csi.storage.k8s.io/fstype");
    let rules = class.allowed_topologies.into_iter().flat_map(|topology| topology.match_label_expressions);
    StorageClass {
        zones: rules.filter(|rule| rule.key.ends_with("/zone")).flat_map(|rule| rule.values).collect(),
        is_default: DEFAULT_CLASS.iter().any(|key| annotations.get(*key).is_some_and(|value| value == "true")),
        name: class.metadata.name,
        created: class.metadata.creation_timestamp.unwrap_or_default(),
        provisioner: class.provisioner,
        waits_for_pod: class.volume_binding_mode == "WaitForFirstConsumer",
        retains: class.reclaim_policy == "Retain",
        fs_type: class.parameters.into_iter().find(|(key, _)| names_fs_type(key)).map(|(_, value)| value),
        mount_options: class.mount_options,
    }
}
