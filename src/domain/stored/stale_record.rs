//! The annotation `ebs-janitor/stale`: since when a VolumeAttachment has been stale.

use serde::{Deserialize, Serialize};

use crate::domain::model::{Symbol, Timestamp, VolumeAttachment};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Mark {
    v: u32,
    /// The VolumeAttachment's UID, so that a copy of the annotation is not valid on another object.
    #[serde(rename = "for")]
    uid: Symbol,
    since: Timestamp,
}

pub fn text(uid: &Symbol, since: Timestamp) -> String {
    serde_json::to_string(&Mark { v: VERSION, uid: uid.clone(), since }).expect("a mark serializes")
}

/// Since when the VolumeAttachment has been stale. Returns None if it has no valid mark.
pub fn since(record: &VolumeAttachment, now: Timestamp) -> Option<Timestamp> {
    let mark: Mark = serde_json::from_str(record.mark.as_ref()?).ok()?;
    (mark.v == VERSION && mark.uid == record.meta.uid && mark.since <= now).then_some(mark.since)
}
