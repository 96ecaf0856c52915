//! What `protect` matches. Its names may hold `*` and `?`.

use wildmatch::WildMatch;

use super::Protect;
use crate::domain::model::{Pv, Symbol, Tags};

pub fn matches(pattern: &str, name: &str) -> bool {
    // Most entries are plain names, and each is tried on every PV.
    if pattern.contains(['*', '?']) { WildMatch::new(pattern).matches(name) } else { pattern == name }
}

/// The key of a tag that this entry of `protect.tags` matches. An empty value in the entry matches every value.
pub fn matching_tag<'t>((key, value): (&Symbol, &Symbol), tags: &'t Tags) -> Option<&'t Symbol> {
    tags.iter().find(|(k, v)| matches(key, k) && (value.is_empty() || matches(value, v))).map(|(key, _)| key)
}

/// The run's own `protect` setting, combined with every published one.
#[derive(Clone, Debug, Default)]
pub struct Protection {
    namespaces: Vec<Symbol>,
    storage_classes: Vec<Symbol>,
    /// A list and not a map, because two entries may give one key different values.
    tags: Vec<(Symbol, Symbol)>,
}

impl From<&Protect> for Protection {
    fn from(protect: &Protect) -> Self {
        let mut protection = Self::default();
        protection.add(protect);
        protection
    }
}

impl Protection {
    pub fn add(&mut self, protect: &Protect) {
        self.namespaces.extend_from_slice(&protect.namespaces);
        self.storage_classes.extend_from_slice(&protect.storage_classes);
        self.add_tags_of(protect);
    }

    /// Adds only the tags of another cluster's `protect`. Its namespaces and classes mean nothing in this cluster, but
    /// tags apply to the whole account.
    pub fn add_tags_of(&mut self, protect: &Protect) {
        self.tags.extend(protect.tags.clone());
    }

    /// The key of a tag that is protected.
    pub fn covered_tag<'t>(&self, tags: &'t Tags) -> Option<&'t Symbol> {
        self.tags.iter().find_map(|(key, value)| matching_tag((key, value), tags))
    }

    pub fn covers_namespace(&self, name: &str) -> bool {
        self.namespaces.iter().any(|pattern| matches(pattern, name))
    }

    pub fn covers_class_of(&self, pv: &Pv) -> bool {
        self.storage_classes.iter().any(|pattern| matches(pattern, &pv.spec.storage_class))
    }

    /// Whether the PV's disk must outlive the PV: the PV is Retain, has `ebs-janitor/keep`, or is protected.
    pub fn keeps_disk_of(&self, pv: &Pv) -> bool {
        !pv.deletes
            || pv.keep
            || self.covers_class_of(pv)
            || pv.claim.as_ref().is_some_and(|claim| self.covers_namespace(&claim.key.namespace))
    }
}
