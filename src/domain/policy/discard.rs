//! A person's order to let go of volumes that no sweep would take.

use std::collections::{BTreeMap, BTreeSet};

use super::protect::matches;
use crate::domain::model::VolumeId;

#[derive(Clone, Debug, Default)]
pub struct Discard {
    pub by: String,
    /// Each with its binding when the person was shown it.
    pub volumes: BTreeMap<VolumeId, String>,
    /// None if they are the volumes of the cluster at hand.
    pub ownerless: Option<Ownerless>,
}

/// What vouches for volumes that no live cluster owns.
#[derive(Clone, Debug, Default)]
pub struct Ownerless {
    /// `--cluster`, which leaves what was meant to outlive that cluster.
    pub is_teardown: bool,
    /// The names of the clusters whose objects are in the inventory.
    pub read: BTreeSet<String>,
    /// The contexts that were to be read, and did not answer.
    pub silent: BTreeSet<String>,
    /// The contexts that were to be read, and failed in any other way, as by their credentials. Their clusters may well be alive.
    pub barred: BTreeSet<String>,
    /// `--unrelated`.
    pub unrelated: Vec<String>,
}

impl Ownerless {
    /// Those of the live clusters and barred contexts that nobody has read or vouched for.
    pub fn unread<'a>(&'a self, live: &'a BTreeSet<String>) -> Vec<&'a str> {
        self.unvouched(live.difference(&self.read).chain(&self.barred))
    }

    pub fn unvouched<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
        let names = names.into_iter().map(String::as_str);
        names.filter(|name| !self.unrelated.iter().any(|pattern| matches(pattern, name))).collect()
    }

    pub fn refusal(&self, unread: &[&str]) -> String {
        format!(
            "a cluster that was not read may have a PV for it: {}; have it read with --contexts, or vouch for it with --unrelated",
            unread.join(", ")
        )
    }
}
