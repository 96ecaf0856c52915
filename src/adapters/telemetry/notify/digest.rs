//! The body of a notification.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::{
    advice::{Advice, Wording},
    model::{Symbol, Tags, Timestamp, to_the_second},
    row::Row,
    text::{count, printable},
    work::Outcome,
};

/// A Slack message lists at most this many volumes. Slack cuts a message at 40,000 characters, and nobody reads a long
/// list.
const MOST_SLACK_VOLUMES: usize = 20;
const LONGEST_SLACK_LINE: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Marked,
    /// Idle claims whose owners have been warned or reminded.
    Expiring,
    Finished,
}

/// One notification, about all the volumes that had the same kind of event.
pub struct Digest<'a> {
    pub topic: Topic,
    pub cluster: Option<&'a str>,
    pub volumes: &'a [Row],
    pub wording: &'a dyn Wording,
}

/// A digest in the format `json`. It borrows its rows, because thousands of rows take tens of megabytes as a
/// `serde_json::Value`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JsonDigest<'a> {
    schema_version: u32,
    event: Topic,
    cluster: Option<&'a str>,
    summary: String,
    volumes: Vec<JsonVolume<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespaces: Option<Vec<JsonNamespace<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonVolume<'a> {
    #[serde(flatten)]
    row: &'a Row,
    restore_command: Option<String>,
}

#[derive(Serialize)]
struct JsonNamespace<'a> {
    name: &'a str,
    labels: &'a Tags,
    claims: Vec<JsonClaim<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonClaim<'a> {
    name: Option<&'a Symbol>,
    volume: &'a str,
    expires: Option<Timestamp>,
    monthly_cost: Option<f64>,
    keep_command: Option<&'a str>,
}

impl<'a> JsonNamespace<'a> {
    fn new(name: &'a str, rows: &[&'a Row]) -> Self {
        let claim = |row: &&'a Row| JsonClaim {
            name: row.facts.claim.as_ref().map(|claim| &claim.name),
            volume: &row.facts.id,
            expires: row.facts.expires,
            monthly_cost: row.facts.monthly_cost,
            keep_command: row.keep_command.as_deref(),
        };
        Self { name, labels: &rows[0].labels, claims: rows.iter().map(claim).collect() }
    }
}

impl Digest<'_> {
    fn summary(&self) -> String {
        let failed = self.volumes.iter().filter(|row| row.outcome == Some(Outcome::Failed)).count();
        let cleared = count(self.volumes.len() - failed, "volume");
        let what = match self.topic {
            Topic::Marked => format!("marked {cleared} as orphaned"),
            Topic::Expiring => {
                format!("will delete {} unless somebody keeps or uses them", count(self.volumes.len(), "idle claim"))
            }
            Topic::Finished if failed == 0 => format!("cleared {cleared}"),
            Topic::Finished => format!("cleared {cleared}, and failed on {failed}"),
        };
        format!("ebs-janitor{} {what}", self.cluster.map(|name| format!(" in {name}")).unwrap_or_default())
    }

    fn by_namespace(&self) -> BTreeMap<&str, Vec<&Row>> {
        let mut groups: BTreeMap<&str, Vec<&Row>> = BTreeMap::new();
        for row in self.volumes {
            groups.entry(row.facts.claim.as_ref().map_or("", |claim| &claim.namespace)).or_default().push(row);
        }
        groups
    }

    pub fn json(&self) -> JsonDigest<'_> {
        let volume = |row| JsonVolume { row, restore_command: Row::undo(row).map(|undo| self.wording.command(&undo)) };
        let namespaces =
            || self.by_namespace().into_iter().map(|(name, rows)| JsonNamespace::new(name, &rows)).collect();
        JsonDigest {
            schema_version: 1,
            event: self.topic,
            cluster: self.cluster,
            summary: self.summary(),
            volumes: self.volumes.iter().map(volume).collect(),
            namespaces: (self.topic == Topic::Expiring).then(namespaces),
        }
    }

    /// The digest as a Slack message. Markup is off, so that a name cannot format text, make a link or mention
    /// somebody.
    pub fn slack(&self) -> Value {
        let mut lines = vec![self.summary()];
        let mut rows = Vec::from_iter(self.volumes);
        if self.topic == Topic::Expiring {
            rows = self.by_namespace().into_values().flatten().collect();
        }
        let mut last_namespace = None;
        for row in rows.into_iter().take(MOST_SLACK_VOLUMES) {
            let namespace = row.facts.claim.as_ref().map(|claim| &claim.namespace);
            if let Some(name) = namespace
                && self.topic == Topic::Expiring
                && last_namespace != namespace
            {
                let labels = Vec::from_iter(row.labels.iter().map(|(key, value)| format!("{key}={value}")));
                lines.push(format!("Namespace {name} ({}):", labels.join(", ")));
            }
            last_namespace = namespace;
            lines.push(self.line(row));
        }
        if let Some(more @ 1..) = self.volumes.len().checked_sub(MOST_SLACK_VOLUMES) {
            let command = if self.topic == Topic::Finished { Advice::ListSnapshots } else { Advice::Audit };
            lines.push(format!("and {more} more; see: {}", self.wording.command(&command)));
        }
        let escape = |line: &String| {
            let line: String = printable(line).chars().take(LONGEST_SLACK_LINE).collect();
            line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        };
        json!({"text": lines.iter().map(escape).collect::<Vec<_>>().join("\n"), "mrkdwn": false, "parse": "none", "unfurl_links": false})
    }

    fn line(&self, row: &Row) -> String {
        let claim = row.facts.claim.as_ref().map(|claim| format!(" ({claim})")).unwrap_or_default();
        let (what, command) = match (self.topic, row.outcome) {
            (Topic::Finished, Some(outcome)) => (
                match &row.error {
                    Some(why) if outcome == Outcome::Failed => format!("failed: {why}"),
                    _ => outcome.to_string(),
                },
                row.undo().map(|undo| self.wording.command(&undo)).map(|command| format!(". To restore it: {command}")),
            ),
            (Topic::Expiring, _) => (
                format!(
                    "expires at {}{}",
                    row.facts.expires.map(to_the_second).unwrap_or_default(),
                    row.facts.monthly_cost.map(|cost| format!(", and costs ${cost:.2} a month")).unwrap_or_default()
                ),
                row.keep_command.as_ref().map(|command| format!(". To keep it: {command}")),
            ),
            _ => (
                format!("due to {} at {}", row.action, row.facts.due.map(to_the_second).unwrap_or_default()),
                row.keep_command.as_ref().map(|command| format!(". To keep it: {command}")),
            ),
        };
        format!("{}{claim}: {what}{}", row.facts.id, command.unwrap_or_default())
    }
}
