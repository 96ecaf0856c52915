//! The report of `stuck`.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use super::{
    Cause, Diagnosis, Name, ObjectKind, Obstacle,
    entries::StuckGroup,
    forecast::Forecast,
    states,
    text::{write_command, write_detail},
};
use crate::{
    domain::{
        model::{Moment, Symbol, Timestamp, roughly},
        text::{count, printable},
    },
    views::{
        advice::ways_out,
        report::table::{columns, or_dash, write_ways_out},
    },
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckReport {
    schema_version: u32,
    generated_at: Timestamp,
    pub stuck: Vec<Stuck>,
    /// The rows as the table groups them.
    #[serde(skip)]
    entries: Vec<StuckGroup>,
    leader: Option<String>,
    notes: Vec<String>,
    /// What could not be read. Any problem makes the command exit 1.
    pub problems: Vec<String>,
}

/// One row of the report: an object that waits, or whose deletion has not finished.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stuck {
    #[serde(flatten)]
    pub name: Name,
    pub state: String,
    pub since: Option<Timestamp>,
    pub cause: Cause,
    pub message: String,
    pub next: Option<String>,
    pub way_out: &'static str,
    /// The object's deletion began less than a minute ago, and nothing is wrong with it so far.
    pub in_progress: bool,
    /// The stuck object that must go first.
    pub waits_for: Option<Name>,
    pub janitor: Option<Forecast>,
    #[serde(skip)]
    pub culprit: Option<Symbol>,
}

impl<'a> Diagnosis<'a> {
    /// If `namespaces` is not empty, the report covers only those namespaces and the PVs of their claims.
    pub fn stuck(&self, namespaces: &[String]) -> StuckReport {
        let is_wanted = |name: &Name| {
            namespaces.is_empty() || self.namespace_of(name).is_some_and(|home| namespaces.contains(&home.into()))
        };
        let mut stuck: Vec<Stuck> = self
            .causes
            .obstacles()
            .filter(|(name, _)| is_wanted(name))
            .map(|(name, obstacle)| self.row(name, obstacle))
            .collect();
        stuck.sort_by_key(|row| (row.since.is_none(), row.since));

        let acts = stuck.iter().filter_map(|row| row.janitor.as_ref()).any(Forecast::acts);
        let missing =
            namespaces.iter().filter(|name| !self.judge.inventory.cluster.namespaces.contains_key(name.as_str()));
        let mut notes = Vec::from_iter(missing.map(|name| format!("The namespace {name} does not exist.")));
        if let Some(gaps) = &self.context.gaps {
            notes.extend(gaps.notes_on_kinds());
        } else if acts {
            notes.extend(self.context.leadership.caveat());
        }
        notes.extend(self.note_on_takeovers());
        notes.extend(self.notes_on_clues());
        StuckReport {
            schema_version: 1,
            generated_at: self.judge.now,
            entries: self.entries(&stuck, namespaces),
            stuck,
            leader: self.context.leadership.holder().cloned(),
            notes,
            problems: self.problems(),
        }
    }

    /// The namespace that an object belongs to. For a PV or a VolumeAttachment, that is the namespace of the claim.
    fn namespace_of(&self, name: &Name) -> Option<Symbol> {
        match name.kind {
            ObjectKind::Namespace => Some(name.name.clone()),
            ObjectKind::Pv => {
                Some(self.judge.inventory.cluster.pvs.get(&name.name)?.claim.as_ref()?.key.namespace.clone())
            }
            ObjectKind::VolumeAttachment => self.namespace_of(&Name::new(
                ObjectKind::Pv,
                self.judge.inventory.cluster.attachments[&name.name].pv.as_ref()?,
            )),
            _ => name.namespace.clone(),
        }
    }

    fn row(&self, name: Name, obstacle: Obstacle) -> Stuck {
        let inventory = self.judge.inventory;
        let (state, janitor) = match name.kind {
            ObjectKind::Pod => {
                let pod = &inventory.cluster.pods[&name.key()];
                (states::of_pod(pod), self.forecast_for_pod(pod))
            }
            ObjectKind::Pv => {
                let pv = &inventory.cluster.pvs[&name.name];
                let is_ours_to_clear = pv.is_released() && !matches!(obstacle.cause, Cause::Held | Cause::Unknown);
                let volume = if is_ours_to_clear { pv.volume.as_ref() } else { None };
                (states::of_pv(pv), volume.map(|id| self.forecast_for_volume(self.judge.case(id))))
            }
            ObjectKind::VolumeAttachment => {
                let record = &inventory.cluster.attachments[&name.name];
                (states::of_record(record), self.forecast_for_record(record))
            }
            ObjectKind::Node => (states::of_node(&inventory.cluster.nodes[&name.name]), None),
            ObjectKind::Claim => (states::of_claim(&inventory.cluster.claims[&name.key()]), None),
            _ => (states::of_namespace(&inventory.cluster.namespaces[&name.name].meta), None),
        };
        let next = self.next_for(&name, obstacle.next.clone());
        Stuck {
            in_progress: self.causes.is_in_progress(&name, &obstacle),
            way_out: ways_out::of_obstacle(obstacle.way_out),
            name,
            state,
            since: obstacle.since,
            culprit: obstacle.culprit,
            cause: obstacle.cause,
            message: obstacle.message,
            // For a volume the janitor's own command is the safe one: it checks and snapshots first.
            next: janitor
                .as_ref()
                .filter(|f| f.subject.kind == ObjectKind::Volume)
                .and_then(|f| f.next.clone())
                .or(next),
            waits_for: obstacle.waits_for.filter(|link| self.causes.obstacle_of(link).is_some()),
            janitor,
        }
    }
}

/// The sections of the table, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub(super) enum Section {
    Stuck,
    #[strum(to_string = "Still shutting down")]
    ShuttingDown,
    #[strum(to_string = "In progress")]
    InProgress,
    #[strum(to_string = "Waiting for others")]
    WaitingForOthers,
}

impl Stuck {
    pub(super) fn section(&self) -> Section {
        match self.cause {
            Cause::GracePeriod => Section::ShuttingDown,
            _ if self.in_progress => Section::InProgress,
            _ if self.waits_for.is_some() => Section::WaitingForOthers,
            _ => Section::Stuck,
        }
    }
}

/// How many objects of one entry the table names.
const MOST_LISTED: usize = 10;

impl StuckReport {
    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.stuck.is_empty() {
            writeln!(out, "No pod waits for an EBS disk, and nothing is being deleted or is blocked by a deletion.")?;
        }
        for (index, entries) in self.entries.chunk_by(|a, b| a.section == b.section).enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            let objects = entries.iter().map(|entry| entry.rows.len()).sum();
            writeln!(out, "{gap}{}", style(format!("{}: {}", entries[0].section, count(objects, "object"))).bold())?;
            self.write_entries(out, entries)?;
        }
        let causes = self.stuck.iter().filter(|row| row.section() == Section::Stuck);
        write_ways_out(out, Vec::from_iter(causes.map(|row| (row.cause.to_string(), row.way_out))))?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{}", printable(note)))
    }

    fn write_entries(&self, out: &mut dyn Write, entries: &[StuckGroup]) -> io::Result<()> {
        let listed = entries.iter().flat_map(|entry| entry.rows.iter().take(MOST_LISTED));
        let cells = listed.map(|index| &self.stuck[*index]).map(|row| {
            let age = row.since.map(|since| roughly(self.generated_at.after(since)));
            [
                or_dash(row.name.namespace.as_ref()),
                row.name.to_string(),
                row.state.clone(),
                or_dash(age),
                row.cause.to_string(),
            ]
        });
        let mut lines = columns(["NAMESPACE", "NAME", "STATE", "FOR", "CAUSE"], cells).into_iter();
        writeln!(out, "{}", style(lines.next().unwrap_or_default()).dim())?;
        for entry in entries {
            for line in lines.by_ref().take(entry.rows.len().min(MOST_LISTED)) {
                writeln!(out, "{line}")?;
            }
            if entry.rows.len() > MOST_LISTED {
                writeln!(out, "... and {} more, which --output json lists", entry.rows.len() - MOST_LISTED)?;
            }
            let first = &self.stuck[entry.rows[0]];
            if entry.rows.iter().any(|index| self.stuck[*index].message != first.message) {
                write_detail(
                    out,
                    &format!(
                        "These {} objects have the same cause and the same fix. For {}:",
                        entry.rows.len(),
                        first.name
                    ),
                )?;
            }
            write_detail(out, &first.message)?;
            if let Some(forecast) = &first.janitor {
                write_detail(out, &format!("the janitor {}", forecast.message))?;
            }
            if entry.section == Section::Stuck {
                write_command(out, "next:", entry.next.as_ref())?;
            }
        }
        Ok(())
    }
}
