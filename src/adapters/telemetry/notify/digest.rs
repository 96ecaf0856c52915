//! The body of a notification.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::{
    advice::{Advice, Wording},
    model::to_the_second,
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

    pub fn json(&self) -> Value {
        let volumes = self.volumes.iter().map(|row| {
            let mut volume = json!(row);
            volume["restoreCommand"] = json!(row.undo().map(|undo| self.wording.command(&undo)));
            volume
        });
        let mut digest = json!({
            "schemaVersion": 1,
            "event": self.topic,
            "cluster": self.cluster,
            "summary": self.summary(),
            "volumes": Vec::from_iter(volumes),
        });
        if self.topic == Topic::Expiring {
            let claim = |row: &&Row| {
                json!({
                    "name": row.facts.claim.as_ref().map(|claim| &claim.name),
                    "volume": row.facts.id,
                    "expires": row.facts.expires,
                    "monthlyCost": row.facts.monthly_cost,
                    "keepCommand": row.keep_command,
                })
            };
            let namespace = |(name, rows): (&str, Vec<&Row>)| {
                let claims = Vec::from_iter(rows.iter().map(claim));
                json!({"name": name, "labels": rows[0].labels, "claims": claims})
            };
            digest["namespaces"] = self.by_namespace().into_iter().map(namespace).collect();
        }
        digest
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
