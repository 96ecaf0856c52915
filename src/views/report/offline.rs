//! The offline audit: a report that is made from saved listings.

use serde::Serialize;

use super::{Report, advice::Suggestion};
use crate::{
    domain::{
        inventory::Saved,
        judge::{Gaps, Reason, identity::contradiction},
        model::Timestamp,
        plan::Planner,
        policy::Policy,
        row::Row,
    },
    views::{advice::Commands, report::Judge},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offline {
    pub files: Vec<String>,
    /// The kinds of object that appear in none of the files.
    pub unseen_kinds: Vec<String>,
    /// The commands that collect every kind, in the order in which to run them.
    pub collect_with: Vec<&'static str>,
}

impl Offline {
    pub fn advice(&self) -> Vec<Suggestion> {
        let texts = [
            "To collect everything, first save the volumes:",
            "Then save the instances:",
            "Then save the cluster's objects:",
        ];
        let steps = texts.into_iter().zip(&self.collect_with);
        steps.map(|(text, command)| Suggestion { text: text.into(), command: (*command).into() }).collect()
    }
}

impl Report {
    /// `audit --from`. The error names what the files lack, or what contradicts them.
    pub fn of_files(saved: Saved, policy: &Policy, now: Timestamp, commands: &Commands) -> Result<Self, String> {
        let gaps = Gaps::in_files(&saved);
        let collect = Commands::COLLECT;
        gaps.require_essentials(true).map_err(|why| format!("{why}. To collect everything: {}", collect.join("; ")))?;
        let files = saved.files.clone();
        let inventory = saved.into_inventory(now)?;
        if let Some(fault) = policy.config.cluster_name.as_ref().and_then(|name| contradiction(&inventory, name)) {
            return Err(fault.to_string());
        }

        let judge = Judge::new(&inventory, policy, now);
        let rows = Planner::new(&judge).judgements().map(|judgement| Row::new(gaps.qualify(judgement), commands));
        let mut report = Report::new(&judge, rows.collect(), true, commands);
        let unconfirmed = report.volumes.iter().filter(|row| row.finding.reason == Reason::Unconfirmed).count();
        report.notes.extend(gaps.notes(report.cluster.name.is_some(), unconfirmed));
        report.offline = Some(Offline { files, unseen_kinds: gaps.unseen_kinds(), collect_with: collect.into() });
        Ok(report)
    }
}
