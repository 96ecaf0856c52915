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
    views::report::table::{columns, or_dash},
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
            notes: notes.chain(self.setting.leadership.caveat().filter(|_| acts)).collect(),
            problems: self.problems(),
        }
    }

    fn home_of(&self, name: &Name) -> Option<Symbol> {
        match name.sort {
            Sort::Namespace => Some(name.name.clone()),
            Sort::Pv => Some(self.judge.inventory.cluster.pvs.get(&name.name)?.claim.as_ref()?.key.namespace.clone()),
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
            Sort::Claim => (states::of_claim(&inventory.cluster.claims[&name.key()]), None),
            _ => (states::of_namespace(&inventory.cluster.namespaces[&name.name].meta), None),
        };
        let next = self.word(obstacle.next.as_ref());
        Stuck {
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
        let [mut causes, mut effects, mut patient] = [const { Vec::new() }; 3];
        for row in &self.stuck {
            match row.cause {
                Cause::GracePeriod => patient.push(row),
                _ if row.waits_for.is_some() => effects.push(row),
                _ => causes.push(row),
            }
        }
        if self.stuck.is_empty() {
            writeln!(out, "Nothing is being deleted, or is blocked by a deletion.")?;
        }
        let sections = [("Stuck", causes), ("Still shutting down", patient), ("Waiting for others", effects)];
        for (index, (title, rows)) in sections.iter().filter(|(_, rows)| !rows.is_empty()).enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            writeln!(out, "{gap}{}", style(format!("{title}: {}", count(rows.len(), "object"))).bold())?;
            self.write_rows(out, rows)?;
        }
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
        for (line, row) in lines[1..].iter().zip(rows) {
            writeln!(out, "{line}")?;
            write_detail(out, &row.message)?;
            if let Some(forecast) = &row.janitor {
                write_detail(out, &format!("the janitor {}", forecast.message))?;
            }
            write_command(out, "next:", row.next.as_ref().filter(|_| row.waits_for.is_none()))?;
        }
        Ok(())
    }
}
