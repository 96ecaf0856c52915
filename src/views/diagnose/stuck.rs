//! The report of `stuck`.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use super::{
    Cause, Diagnosis, Name, Obstacle, Sort,
    forecast::Forecast,
    states,
    text::{write_command, write_detail},
};
use crate::{
    domain::{
        model::{Moment, Symbol, Timestamp, roughly},
        text::{count, printable},
    },
    views::report::table::{columns, or_dash, write_ways_out},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckReport {
    schema_version: u32,
    generated_at: Timestamp,
    pub stuck: Vec<Stuck>,
    leader: Option<String>,
    notes: Vec<String>,
    /// What could not be read. Each makes the command exit 1.
    pub problems: Vec<String>,
}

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
    /// It is under a minute into a healthy deletion.
    pub in_progress: bool,
    /// The stuck object that must go first.
    pub waits_for: Option<Name>,
    pub janitor: Option<Forecast>,
}

impl<'a> Diagnosis<'a> {
    /// Narrowed, unless `namespaces` is empty, to those and to the PVs of their claims.
    pub fn stuck(&self, namespaces: &[String]) -> StuckReport {
        let is_wanted = |name: &Name| {
            namespaces.is_empty() || self.home_of(name).is_some_and(|home| namespaces.contains(&home.into()))
        };
        let mut stuck: Vec<Stuck> = self
            .obstacles()
            .filter(|(name, _)| is_wanted(name))
            .map(|(name, obstacle)| self.row(name, obstacle))
            .collect();
        stuck.sort_by_key(|row| (row.since.is_none(), row.since));

        let acts = stuck.iter().filter_map(|row| row.janitor.as_ref()).any(Forecast::acts);
        let missing =
            namespaces.iter().filter(|name| !self.judge.inventory.cluster.namespaces.contains_key(name.as_str()));
        let notes = missing.map(|name| format!("The namespace {name} does not exist."));
        StuckReport {
            schema_version: 1,
            generated_at: self.judge.now,
            stuck,
            leader: self.setting.leadership.holder().cloned(),
            notes: notes
                .chain(self.setting.gaps.iter().flat_map(|gaps| gaps.notes_on_kinds()))
                .chain(self.setting.leadership.caveat().filter(|_| acts && self.setting.gaps.is_none()))
                .chain(self.note_on_takeovers())
                .collect(),
            problems: self.problems(),
        }
    }

    fn home_of(&self, name: &Name) -> Option<Symbol> {
        match name.sort {
            Sort::Namespace => Some(name.name.clone()),
            Sort::Pv => Some(self.judge.inventory.cluster.pvs.get(&name.name)?.claim.as_ref()?.key.namespace.clone()),
            Sort::VolumeAttachment => {
                self.home_of(&Name::new(Sort::Pv, self.judge.inventory.cluster.attachments[&name.name].pv.as_ref()?))
            }
            _ => name.namespace.clone(),
        }
    }

    fn row(&self, name: Name, obstacle: Obstacle) -> Stuck {
        let inventory = self.judge.inventory;
        let (state, janitor) = match name.sort {
            Sort::Pod => {
                let pod = &inventory.cluster.pods[&name.key()];
                (states::of_pod(pod), self.forecast_for_pod(pod))
            }
            Sort::Pv => {
                let pv = &inventory.cluster.pvs[&name.name];
                let is_ours_to_clear = pv.is_released() && !matches!(obstacle.cause, Cause::Held | Cause::Unknown);
                let volume = pv.volume.as_ref().filter(|_| is_ours_to_clear);
                (states::of_pv(pv), volume.map(|id| self.forecast_for_volume(self.judge.case(id))))
            }
            Sort::VolumeAttachment => {
                let record = &inventory.cluster.attachments[&name.name];
                (states::of_record(record), self.forecast_for_record(record))
            }
            Sort::Node => (states::of_node(&inventory.cluster.nodes[&name.name]), None),
            Sort::Claim => (states::of_claim(&inventory.cluster.claims[&name.key()]), None),
            _ => (states::of_namespace(&inventory.cluster.namespaces[&name.name].meta), None),
        };
        let next = self.next_for(&name, obstacle.next.clone());
        Stuck {
            in_progress: self.is_in_progress(&name, &obstacle),
            way_out: obstacle.way_out,
            name,
            state,
            since: obstacle.since,
            cause: obstacle.cause,
            message: obstacle.message,
            // For a volume the janitor's own command is the safe one: it checks and snapshots first.
            next: janitor.as_ref().filter(|f| f.subject.sort == Sort::Volume).and_then(|f| f.next.clone()).or(next),
            waits_for: obstacle.waits_for.filter(|link| self.obstacle_of(link).is_some()),
            janitor,
        }
    }
}

impl StuckReport {
    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let [mut causes, mut effects, mut patient, mut young] = [const { Vec::new() }; 4];
        for row in &self.stuck {
            match row.cause {
                Cause::GracePeriod => patient.push(row),
                _ if row.in_progress => young.push(row),
                _ if row.waits_for.is_some() => effects.push(row),
                _ => causes.push(row),
            }
        }
        if self.stuck.is_empty() {
            writeln!(out, "Nothing is being deleted, or is blocked by a deletion.")?;
        }
        let ways = Vec::from_iter(causes.iter().map(|row| (row.cause.to_string(), row.way_out)));
        let sections = [
            ("Stuck", causes),
            ("Still shutting down", patient),
            ("In progress", young),
            ("Waiting for others", effects),
        ];
        for (index, (title, rows)) in sections.iter().filter(|(_, rows)| !rows.is_empty()).enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            writeln!(out, "{gap}{}", style(format!("{title}: {}", count(rows.len(), "object"))).bold())?;
            self.write_rows(out, rows)?;
        }
        write_ways_out(out, ways)?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{}", printable(note)))
    }

    fn write_rows(&self, out: &mut dyn Write, rows: &[&Stuck]) -> io::Result<()> {
        let cells = rows.iter().map(|row| {
            let age = row.since.map(|since| roughly(self.generated_at.after(since)));
            [
                or_dash(row.name.namespace.as_ref()),
                row.name.to_string(),
                row.state.clone(),
                or_dash(age),
                row.cause.to_string(),
            ]
        });
        let lines = columns(["NAMESPACE", "NAME", "STATE", "FOR", "CAUSE"], cells);
        writeln!(out, "{}", style(&lines[0]).dim())?;
        // What neighbours share is said after the last of them.
        let said =
            |row: &Stuck| (row.message.clone(), row.next.clone(), row.janitor.as_ref().map(|it| it.message.clone()));
        let following = rows.iter().skip(1).map(Some).chain([None]);
        for ((line, row), next) in lines[1..].iter().zip(rows).zip(following) {
            writeln!(out, "{line}")?;
            if next.is_some_and(|next| said(next) == said(row)) {
                continue;
            }
            write_detail(out, &row.message)?;
            if let Some(forecast) = &row.janitor {
                write_detail(out, &format!("the janitor {}", forecast.message))?;
            }
            write_command(
                out,
                "next:",
                row.next
                    .as_ref()
                    .filter(|_| row.waits_for.is_none() && !row.in_progress && row.cause != Cause::GracePeriod),
            )?;
        }
        Ok(())
    }
}
