//! The body of a notification.

use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::{
    advice::{Advice, Wording},
    model::to_the_second,
    row::Row,
    text::{count, printable},
    work::Outcome,
};

/// Slack cuts a message at 40,000 characters, and nobody reads that many.
const MOST_SLACK_VOLUMES: usize = 20;
const LONGEST_SLACK_LINE: usize = 1000;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Marked,
    Finished,
}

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
            Topic::Finished if failed == 0 => format!("cleared {cleared}"),
            Topic::Finished => format!("cleared {cleared}, and failed on {failed}"),
        };
        format!("ebs-janitor{} {what}", self.cluster.map(|name| format!(" in {name}")).unwrap_or_default())
    }

    pub fn json(&self) -> Value {
        let volumes = self.volumes.iter().map(|row| {
            let mut volume = json!(row);
            volume["restoreCommand"] = json!(row.undo().map(|undo| self.wording.command(&undo)));
            volume
        });
        json!({"schemaVersion": 1, "event": self.topic, "cluster": self.cluster, "summary": self.summary(), "volumes": volumes.collect::<Vec<_>>()})
    }

    /// With markup off, so that no name can format, link or mention.
    pub fn slack(&self) -> Value {
        let mut lines = vec![self.summary()];
        lines.extend(self.volumes.iter().take(MOST_SLACK_VOLUMES).map(|row| self.line(row)));
        if let Some(more @ 1..) = self.volumes.len().checked_sub(MOST_SLACK_VOLUMES) {
            let command = if self.topic == Topic::Marked { Advice::Audit } else { Advice::ListSnapshots };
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
                row.error
                    .as_ref()
                    .filter(|_| outcome == Outcome::Failed)
                    .map_or(outcome.to_string(), |why| format!("failed: {why}")),
                row.undo().map(|undo| self.wording.command(&undo)).map(|command| format!(". To restore it: {command}")),
            ),
            _ => (
                format!("due to {} at {}", row.action, row.facts.due.map(to_the_second).unwrap_or_default()),
                row.keep_command.as_ref().map(|command| format!(". To keep it: {command}")),
            ),
        };
        format!("{}{claim}: {what}{}", row.facts.id, command.unwrap_or_default())
    }
}
