//! One line of the journal. Each write has an intent before it and, unless the process died, a
//! result after.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::model::{Timestamp, VolumeId};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub v: u32,
    pub at: Timestamp,
    /// The host and process, as the Lease names them.
    pub host: String,
    /// What the write is part of: `snapshot`, `force`, `restore`, and so on.
    pub step: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<VolumeId>,
    pub phase: WritePhase,
    /// The write itself. Its field `call` says which call it is.
    pub write: Value,
    /// For an intent, what justified it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub evidence: Value,
    /// For an intent, the flags that overrode the configuration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    /// For a result, the id of what was created, or the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WritePhase {
    Intent,
    Done,
    Failed,
}
