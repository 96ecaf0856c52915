//! The checks of `doctor`, and what their results mean. This module does no I/O: the command makes the calls.

use crate::domain::advice::Wording;
pub mod dry_run;
mod needs;
pub mod rights;
pub mod setup;

use std::io::{self, Write};

use console::style;
pub use needs::Needs;
use serde::Serialize;
use strum::Display;

use crate::{
    domain::{
        advice::Advice,
        model::Fault,
        text::{count, printable},
    },
    views::advice::Commands,
};

/// What a check is about. The report lists the topics in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Configuration,
    Cluster,
    Rbac,
    Region,
    Credentials,
    Clock,
    Account,
    Iam,
    Listing,
    ClusterTags,
    Lease,
    SharedState,
    StateFolder,
}

/// The result of a check, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    /// The check could not be made.
    Skipped,
    Warning,
    Failed,
}

/// One line of the report, with the fix if something is wrong.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub topic: Topic,
    pub status: Status,
    pub message: String,
    pub fix: Option<String>,
}

impl Topic {
    pub fn ok(self, message: impl Into<String>) -> Check {
        Check { topic: self, status: Status::Ok, message: message.into(), fix: None }
    }

    pub fn skipped(self, why: impl Into<String>) -> Check {
        Check { status: Status::Skipped, ..self.ok(why) }
    }

    pub fn warning(self, message: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { status: Status::Warning, fix: Some(fix.into()), ..self.ok(message) }
    }

    pub fn failed(self, message: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { status: Status::Failed, ..self.warning(message, fix) }
    }

    pub fn error(self, fault: &Fault) -> Check {
        self.failed(
            &fault.problem,
            fault.fix.as_deref().unwrap_or("run doctor again, because the error may be temporary"),
        )
    }
}

/// The whole report of `doctor`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DoctorReport {
    schema_version: u32,
    dry_run: bool,
    pub failures: usize,
    checks: Vec<Check>,
}

impl DoctorReport {
    pub fn new(mut checks: Vec<Check>, dry_run: bool) -> Self {
        checks.sort_by_key(|check| check.topic);
        let failures = checks.iter().filter(|check| check.status == Status::Failed).count();
        Self { schema_version: 1, dry_run, failures, checks }
    }

    pub fn write_text(&self, out: &mut dyn Write, commands: &Commands) -> io::Result<()> {
        for check in &self.checks {
            let status = match check.status {
                Status::Ok => style("ok  ").green(),
                Status::Skipped => style("skip").dim(),
                Status::Warning => style("warn").yellow().bold(),
                Status::Failed => style("FAIL").red().bold(),
            };
            writeln!(out, "{status}  {:13}  {}", check.topic.to_string(), printable(&check.message))?;
            if let Some(fix) = &check.fix {
                writeln!(out, "{:21}{}", "", style(format!("fix: {}", printable(fix))).cyan())?;
            }
        }
        if self.failures > 0 {
            return Ok(());
        }
        let warnings = self.checks.iter().filter(|check| check.status == Status::Warning).count();
        let warnings = if warnings == 0 { String::new() } else { format!(", with {}", count(warnings, "warning")) };
        if self.dry_run {
            let next = style(commands.command(&Advice::DoctorLive)).cyan();
            writeln!(
                out,
                "\nReady to audit{warnings}. To check the rights that are needed with dryRun off:\n    {next}"
            )
        } else {
            writeln!(out, "\nReady to act{warnings}.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_stands_beside_its_failure_in_the_order_of_topics() {
        let checks = vec![
            Topic::Clock.error(&Fault::refusal("it is slow (a; b)").fixed_by("wind it")),
            Topic::Cluster.ok("bell\u{7}"),
        ];
        let diagnosis = DoctorReport::new(checks, true);
        let mut text = Vec::new();
        diagnosis.write_text(&mut text, &Commands::default()).unwrap();
        let expected = "ok    cluster        bell\\u{7}\nFAIL  clock          it is slow (a; b)\n                     fix: wind it\n";
        assert_eq!(console::strip_ansi_codes(&String::from_utf8(text).unwrap()), expected);
        assert_eq!(diagnosis.failures, 1);
    }

    #[test]
    fn warnings_and_skips_are_not_failures() {
        assert_eq!(DoctorReport::new(vec![Topic::Iam.skipped(""), Topic::Lease.warning("", "")], false).failures, 0);
    }
}
