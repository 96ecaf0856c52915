//! A reviewed plan: the part of a saved JSON audit that `--plan` reads.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::domain::model::{Action, Class, Timestamp, VolumeId};

/// The version of the JSON report, which is also the plan's.
pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct ReviewedPlan {
    pub cluster_uid: String,
    pub audited: Timestamp,
    /// Only the rows that had an action.
    pub rows: BTreeMap<VolumeId, Reviewed>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reviewed {
    pub class: Class,
    pub action: Action,
    pub binding: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    schema_version: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Audit {
    generated_at: Timestamp,
    cluster: Cluster,
    volumes: Vec<Row>,
}

#[derive(Deserialize)]
struct Cluster {
    uid: Option<String>,
}

#[derive(Deserialize)]
struct Row {
    id: String,
    action: Action,
    class: Option<Class>,
    binding: Option<String>,
}

impl ReviewedPlan {
    pub fn parse(text: &str) -> Result<Self, String> {
        let unreadable = |error: serde_json::Error| {
            if error.is_eof() {
                "it is truncated; save the audit again".to_owned()
            } else {
                format!("it is not the output of `ebs-janitor audit --output json` ({error})")
            }
        };
        let version = serde_json::from_str::<Header>(text).map_err(unreadable)?.schema_version;
        if version != SCHEMA_VERSION {
            return Err(format!("its schemaVersion is {version}, newer than this release's {SCHEMA_VERSION}"));
        }
        let audit: Audit = serde_json::from_str(text).map_err(unreadable)?;
        let cluster_uid = audit.cluster.uid.ok_or("its audit could not tell which cluster it was of")?;

        let mut rows = BTreeMap::new();
        let mut seen = BTreeMap::new();
        for row in audit.volumes {
            if seen.insert(row.id.clone(), row.action).is_some_and(|earlier| earlier != row.action) {
                return Err(format!("it gives {:?} two different actions", row.id));
            }
            if row.action != Action::None {
                let class = row.class.ok_or_else(|| format!("{:?} has an action but no class", row.id))?;
                rows.insert(row.id.parse()?, Reviewed { class, action: row.action, binding: row.binding });
            }
        }
        Ok(Self { cluster_uid, audited: audit.generated_at, rows })
    }
}
