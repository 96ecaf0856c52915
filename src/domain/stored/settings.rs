//! The `protect` and `snapshot.retention` that a cluster's janitors publish, for every other machine to go by.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::Header;
use crate::domain::{
    policy::{Protect, Span},
    yaml,
};

pub(super) const VERSION: u32 = 1;

/// Who has published settings. Each publisher has its own entry, and replaces only that entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Publisher {
    Service,
    /// A single sweep whose file protects something.
    Once,
    /// The Helm chart, for a service in dry run. Its entry is a ConfigMap of its own.
    Chart,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The host or the Helm release.
    pub by: String,
    #[serde(default)]
    pub protect: Protect,
    #[serde(default)]
    pub retention: Option<Span>,
}

/// The entries in the shared state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    v: u32,
    pub entries: BTreeMap<Publisher, Published>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { v: VERSION, entries: BTreeMap::new() }
    }
}

impl Settings {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

impl Published {
    /// Reads the chart's entry. An unreadable entry is an error, because it may protect any volume.
    pub fn parse(text: &str) -> Result<Self, String> {
        let damaged = |error| format!("is damaged ({error}); repair it with helm upgrade, or delete it");
        yaml::parse::<Header>(text).map_err(damaged)?.require(VERSION)?;
        yaml::parse(text).map_err(damaged)
    }

    pub fn has_the_same_settings_as(&self, other: &Self) -> bool {
        self.protect == other.protect && self.retention == other.retention
    }
}
