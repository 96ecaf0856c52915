//! The results of a run, from which its report is made.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::{
    inventory::Inventory,
    judge::Index,
    model::{Fault, Key, SnapshotId, Symbol, Timestamp},
    plan::Subject,
    policy::Policy,
    row::Row,
};

pub struct Summary {
    pub inventory: Inventory,
    pub index: Index,
    pub policy: Policy,
    pub at: Timestamp,
    pub dry_run: bool,
    /// The verdicts as they stand, each with what the run did about it.
    pub rows: Vec<Row>,
    /// What could not be read.
    pub faults: Vec<Fault>,
    pub tally: Tally,
    pub has_listed: bool,
    /// The live janitor that kept this sweep from running.
    pub leader: Option<String>,
    pub interrupted: bool,
}

/// What a sweep did that no volume's row shows.
#[derive(Default)]
pub struct Tally {
    pub deleted_pods: Vec<Key>,
    pub deleted_records: Vec<Symbol>,
    pub expired_snapshots: Vec<SnapshotId>,
    /// The snapshots whose retention has passed, but which cannot be deleted until their lock ends.
    pub locked_snapshots: BTreeSet<SnapshotId>,
    /// Why snapshots could not be listed, in a run that can do without them.
    pub unlisted_snapshots: Option<String>,
    /// The subjects that failed, grouped by message, so that one missing permission is reported once.
    pub failures: BTreeMap<String, Vec<Subject>>,
}

impl Tally {
    pub fn failure_of(&self, subject: &Subject) -> Option<&str> {
        self.failures.iter().find(|(_, subjects)| subjects.contains(subject)).map(|(why, _)| why.as_str())
    }
}
