//! What `protect` matches. Its names may hold `*` and `?`.

use wildmatch::WildMatch;

use super::Protect;
use crate::domain::model::{Pv, Symbol, Tags};

pub fn matches(pattern: &str, name: &str) -> bool {
    // Most entries are plain names, and each is tried on every PV.
    if pattern.contains(['*', '?']) { WildMatch::new(pattern).matches(name) } else { pattern == name }
}

/// The key of a tag that the entry matches. An empty value matches every value.
pub fn matching_tag<'t>((key, value): (&Symbol, &Symbol), tags: &'t Tags) -> Option<&'t Symbol> {
    tags.iter().find(|(k, v)| matches(key, k) && (value.is_empty() || matches(value, v))).map(|(key, _)| key)
}

impl Protect {
    pub fn covers_namespace(&self, name: &str) -> bool {
        self.namespaces.iter().any(|pattern| matches(pattern, name))
    }

    pub fn covers_class_of(&self, pv: &Pv) -> bool {
        self.storage_classes.iter().any(|pattern| matches(pattern, &pv.spec.storage_class))
    }

    /// Retain, kept or protected.
    pub fn keeps_disk_of(&self, pv: &Pv) -> bool {
        !pv.deletes
            || pv.keep
            || self.covers_class_of(pv)
            || pv.claim.as_ref().is_some_and(|claim| self.covers_namespace(&claim.key.namespace))
    }
}
