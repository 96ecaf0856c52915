//! The mark: since when a volume has been an orphan, and how far its removal has got.
//! It is one line of JSON that fits a tag's 256 characters.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fingerprint;
use crate::domain::model::{Class, DAY, HOUR, InstanceId, MINUTE, Moment, Pv, Timestamp, VolumeId};

/// After this long a discard counts as abandoned, and its snapshots may expire. It outlasts the day that the slowest
/// snapshot gets.
pub const DISCARD_LASTS: Duration = HOUR.saturating_mul(25);

const VERSION: u32 = 1;
const FIRST_BACK_OFF: Duration = MINUTE.saturating_mul(15);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    v: u32,
    pub class: Class,
    /// See [`binding`].
    #[serde(rename = "for")]
    pub binding: String,
    pub since: Timestamp,
    /// The time of the volume's newest attachment when it was marked. A newer attachment makes the mark invalid. Both
    /// times come from EC2, so the hosts' clocks do not matter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attached: Option<Timestamp>,
    /// For a stale attachment, the instances that it is stale on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<InstanceId>,
    /// The latest step of the removal. Set once the removal has started, which is when it is charged to the budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<LastStep>,
    #[serde(default)]
    pub failures: u32,
    /// When the janitor set out to delete the volume's claim. It is written before that call.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "claimDeleted")]
    pub claim_deleted: Option<Timestamp>,
    /// The claim's owner has had the reminder that comes a day before it expires.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reminded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastStep {
    pub stage: Stage,
    pub at: Timestamp,
    /// The instance that the janitor is detaching the volume from. A snapshot step after the detach keeps this value,
    /// so it also shows that the removal has had a detach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on: Option<InstanceId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Started,
    /// Written before the snapshot call, so that the next leader looks for that snapshot and does not take another.
    SnapshotAsked,
    /// Written before the detach call. This stage does not start the detach timeout.
    DetachAsked,
    Detaching,
    Forced,
    Failed,
}

/// A fingerprint of the class, the cluster, the volume, and the UIDs of its PVs and claims. A mark holds it, so that a
/// mark which is copied to another object is not valid there.
pub fn binding(class: Class, cluster_uid: &str, volume: &VolumeId, pvs: &[&Pv]) -> String {
    let class = class.to_string();
    let uids = pvs.iter().flat_map(|pv| {
        [pv.meta.uid.as_str(), pv.claim.as_ref().and_then(|claim| claim.uid.as_deref()).unwrap_or_default()]
    });
    fingerprint([class.as_str(), cluster_uid, volume.as_str()].into_iter().chain(uids))
}

impl Mark {
    pub fn new(
        class: Class,
        binding: String,
        since: Timestamp,
        attached: Option<Timestamp>,
        hosts: Vec<InstanceId>,
    ) -> Self {
        Self {
            v: VERSION,
            class,
            binding,
            since,
            attached,
            hosts,
            last: None,
            failures: 0,
            claim_deleted: None,
            reminded: false,
        }
    }

    /// Returns None unless the text is a mark of a known version.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|mark: &Self| mark.v == VERSION)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("a mark serializes")
    }

    /// The mark's id. It stays the same at every stage of one removal, and changes when the volume is marked anew.
    pub fn id(&self) -> String {
        format!("{}-{}", self.binding, self.since.as_millisecond())
    }

    /// A copy of the mark that records `stage` as its latest step.
    pub fn reaching(&self, stage: Stage, at: Timestamp, on: Option<InstanceId>) -> Self {
        let failures = self.failures.saturating_add((stage == Stage::Failed).into());
        Self { last: Some(LastStep { stage, at, on }), failures, ..self.clone() }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.last.as_ref().map(|last| last.stage)
    }

    /// When a failed volume may be tried again: after 15 minutes, doubling up to a day.
    pub fn retry_at(&self) -> Option<Timestamp> {
        let failure = self.last.as_ref().filter(|last| last.stage == Stage::Failed)?;
        let doublings = 2u32.saturating_pow(self.failures.saturating_sub(1));
        Some(failure.at.plus(FIRST_BACK_OFF.saturating_mul(doublings).min(DAY)))
    }
}
