//! What a diagnosis has read beyond the inventory, and what it could not read.

use std::collections::BTreeMap;

use crate::domain::model::{Clue, ClueKind, CsiNode, Meta, StorageClass, Symbol, Warning, WarningReason};

#[derive(Clone, Debug, Default)]
pub struct Clues {
    /// The Warning Events, by the UID of the claim or pod that they are about.
    warnings: BTreeMap<Symbol, Vec<Warning>>,
    pub csi_nodes: BTreeMap<Symbol, CsiNode>,
    pub classes: BTreeMap<Symbol, StorageClass>,
    /// Each kind that was asked for: Ok if it was read whole, or else why not.
    pub reads: BTreeMap<ClueKind, Result<(), String>>,
}

impl Clues {
    pub fn add(&mut self, clue: Clue) {
        match clue {
            Clue::Warning(warning) => self.warnings.entry(warning.about.clone()).or_default().push(warning),
            Clue::CsiNode(node) => {
                self.csi_nodes.insert(node.name.clone(), node);
            }
            Clue::StorageClass(class) => {
                self.classes.insert(class.name.clone(), class);
            }
        }
    }

    /// Whether this kind was read completely, so that an object which is missing here does not exist.
    pub fn has_all(&self, kind: ClueKind) -> bool {
        matches!(self.reads.get(&kind), Some(Ok(())))
    }

    /// The Warning Events with this reason about one object, the newest first.
    pub fn warnings(&self, about: &Meta, reason: WarningReason) -> Vec<&Warning> {
        let all = self.warnings.get(&about.uid).into_iter().flatten();
        let mut found = Vec::from_iter(all.filter(|warning| warning.reason == reason));
        found.sort_by_key(|warning| std::cmp::Reverse(warning.last_seen));
        found
    }
}
