//! The cluster's last removals and restores. It is part of the shared state.
//!
//! Every janitor reads that state often, so the keys are single letters and the times are whole seconds.

use std::{collections::VecDeque, ops::Not};

use jiff::fmt::serde::timestamp::second::optional as seconds;
use serde::{Deserialize, Serialize};

use crate::domain::model::{Class, Key, SnapshotId, Symbol, Timestamp, VolumeId};

pub(super) const VERSION: u32 = 1;
pub const MOST_REMOVALS: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    v: u32,
    /// Oldest first.
    pub removals: VecDeque<Removal>,
}

/// What became of one volume. If a volume that is not in the history is restored, its entry has only the times and ids
/// of the restore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    #[serde(rename = "v")]
    pub volume: VolumeId,
    #[serde(rename = "p", default, skip_serializing_if = "Option::is_none")]
    pub pv: Option<Symbol>,
    /// The claim's namespace and name.
    #[serde(rename = "c", default, skip_serializing_if = "Option::is_none")]
    claim: Option<(Symbol, Symbol)>,
    #[serde(rename = "g")]
    pub size_gib: i32,
    /// The host that ran the sweep, or the person who gave the order.
    #[serde(rename = "b")]
    pub by: Symbol,
    #[serde(rename = "k", default, skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    #[serde(rename = "m", default, skip_serializing_if = "Option::is_none", with = "seconds")]
    pub marked: Option<Timestamp>,
    #[serde(rename = "t", default, skip_serializing_if = "Option::is_none", with = "seconds")]
    pub taken_over: Option<Timestamp>,
    #[serde(rename = "a", default, skip_serializing_if = "Not::not")]
    pub was_attached: bool,
    #[serde(rename = "d", default, skip_serializing_if = "Option::is_none", with = "seconds")]
    pub detached: Option<Timestamp>,
    #[serde(rename = "f", default, skip_serializing_if = "Not::not")]
    pub forced: bool,
    /// The error of the most recent failed attempt.
    #[serde(rename = "e", default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(rename = "s", default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotId>,
    #[serde(rename = "x", default, skip_serializing_if = "Option::is_none", with = "seconds")]
    pub deleted: Option<Timestamp>,
    /// When the removal was seen to be called off.
    #[serde(rename = "o", default, skip_serializing_if = "Option::is_none", with = "seconds")]
    pub spared: Option<Timestamp>,
    #[serde(rename = "r", default, skip_serializing_if = "Option::is_none", with = "seconds")]
    pub restored: Option<Timestamp>,
    #[serde(rename = "n", default, skip_serializing_if = "Option::is_none")]
    pub restored_as: Option<VolumeId>,
}

/// Something that has happened to a volume whose removal is under way.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RemovalEvent {
    Detached(Timestamp),
    Forced,
    Failed(String),
    Deleted { at: Timestamp, snapshot: Option<SnapshotId> },
    Spared(Timestamp),
}

/// The most characters of an error that an entry keeps. An error from AWS can be long, and the journal has all of it.
const LONGEST_FAILURE: usize = 160;

impl Removal {
    pub fn new(volume: VolumeId, pv: Option<&str>, claim: Option<&Key>, size_gib: i32, by: &str) -> Self {
        Self {
            volume,
            pv: pv.map(Into::into),
            claim: claim.map(|key| (key.namespace.clone(), key.name.clone())),
            size_gib,
            by: by.into(),
            class: None,
            marked: None,
            taken_over: None,
            was_attached: false,
            detached: None,
            forced: false,
            failure: None,
            snapshot: None,
            deleted: None,
            spared: None,
            restored: None,
            restored_as: None,
        }
    }

    pub fn claim(&self) -> Option<Key> {
        self.claim.as_ref().map(|(namespace, name)| Key::new(namespace.as_str(), name.as_str()))
    }

    pub fn is_under_way(&self) -> bool {
        self.marked.is_some() && self.deleted.is_none() && self.spared.is_none()
    }
}

impl Default for History {
    fn default() -> Self {
        Self { v: VERSION, removals: VecDeque::new() }
    }
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.removals.is_empty()
    }

    /// A removal that starts again, as after a crash or under a new mark, keeps its entry.
    pub fn begin(&mut self, removal: Removal) {
        match self.under_way(&removal.volume) {
            Some(index) => {
                let earlier = &mut self.removals[index];
                earlier.class = removal.class;
                earlier.by = removal.by;
                earlier.was_attached |= removal.was_attached;
            }
            None => self.push(removal),
        }
    }

    /// Records an event in the volume's entry. Recording the same event twice changes nothing.
    pub fn note(&mut self, volume: &VolumeId, development: &RemovalEvent) {
        let Some(index) = self.under_way(volume) else { return };
        let removal = &mut self.removals[index];
        match development {
            RemovalEvent::Detached(at) => removal.detached = removal.detached.or(Some(*at)),
            RemovalEvent::Forced => removal.forced = true,
            RemovalEvent::Failed(why) => removal.failure = Some(why.chars().take(LONGEST_FAILURE).collect()),
            RemovalEvent::Deleted { at, snapshot } => {
                removal.deleted = Some(*at);
                removal.snapshot.clone_from(snapshot);
            }
            RemovalEvent::Spared(at) => removal.spared = Some(*at),
        }
    }

    /// Records a restore. `restore` holds the snapshot, the time and the new volume. Returns false if the history
    /// already has this restore.
    pub fn note_restore(&mut self, restore: Removal) -> bool {
        if self.removals.iter().any(|removal| removal.restored_as == restore.restored_as) {
            return false;
        }
        let index = self.removals.iter().rposition(|it| it.volume == restore.volume && it.restored.is_none());
        // The entry moves to the end, so that a restore is kept for as long as a new removal is.
        match index.and_then(|index| self.removals.remove(index)) {
            Some(removal) => {
                let snapshot = removal.snapshot.or(restore.snapshot);
                self.push(Removal {
                    snapshot,
                    restored: restore.restored,
                    restored_as: restore.restored_as,
                    ..removal
                });
            }
            None => self.push(restore),
        }
        true
    }

    /// Forgets the oldest entries until `excess` bytes are freed, or none is left.
    pub(super) fn shed(&mut self, excess: &mut usize) {
        while *excess > 0
            && let Some(oldest) = self.removals.pop_front()
        {
            *excess = excess.saturating_sub(serde_json::to_string(&oldest).expect("an entry serializes").len());
        }
    }

    fn under_way(&self, volume: &VolumeId) -> Option<usize> {
        self.removals.iter().rposition(|removal| removal.volume == *volume && removal.is_under_way())
    }

    fn push(&mut self, removal: Removal) {
        self.removals.push_back(removal);
        if self.removals.len() > MOST_REMOVALS {
            self.removals.pop_front();
        }
    }
}
