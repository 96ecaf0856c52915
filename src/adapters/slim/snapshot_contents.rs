//! Decodes which snapshot a VolumeSnapshotContent stands for.

use serde::Deserialize;

use crate::domain::{inventory::Content, model::Symbol};

lenient! {
    RawContent { spec: Spec, status: Option<Handle> }
    Spec { source: Handle, volume_snapshot_ref: Reference }
    Handle { snapshot_handle: Option<String> }
    Reference { uid: Option<Symbol> }
}

/// Decodes one VolumeSnapshotContent. Returns None if it stands for another driver's snapshot.
pub fn decode_content(json: &str) -> serde_json::Result<Option<Content>> {
    let RawContent { spec, status } = serde_json::from_str(json)?;
    Ok(match status.and_then(|status| status.snapshot_handle).or(spec.source.snapshot_handle) {
        Some(handle) => handle.parse().ok().map(Content::Names),
        None => spec.volume_snapshot_ref.uid.filter(|uid| !uid.is_empty()).map(Content::BeingMade),
    })
}
