//! The report for a terminal. It begins with the cost of unused storage. Then come the volumes that the janitor acts
//! on, the held ones, the others that need a look, and the idle ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use comfy_table::{Table, presets};
use console::style;

use super::{
    Group, Outcome, Report, Row, Sum,
    columns::{Column, Context, TABLE, TABLE_OF_IDLE},
    waste::{PriceBasis, most_expensive},
};
use crate::domain::{
    model::{Action, Moment, roughly, to_the_second},
    plan::RemovalStage,
    text::{count, printable},
};

/// How many rows of a group are shown without `--all`.
const MOST_ROWS: usize = 100;
/// Fewer idle volumes are shown, because each takes three lines and none is urgent.
pub const MOST_IDLE_ROWS: usize = 20;

/// Aligned columns with no borders, as kubectl prints them. Every cell is made safe for a terminal.
pub fn columns<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    align(header.map(str::to_owned).into(), rows.into_iter().map(Vec::from))
}

/// The heading and a line for each volume.
pub fn volume_lines<'a>(
    layout: &'static [Column],
    rows: impl Iterator<Item = &'a Row>,
    context: &Context,
) -> Vec<String> {
    let columns = context.columns_of(layout);
    let header = columns.iter().map(|column| column.heading.to_uppercase()).collect();
    align(header, rows.map(|row| columns.iter().map(|column| column.for_terminal(row, context)).collect()))
}

fn align(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell)))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

/// Writes the section "What ends it". Each way out is shown once, however many rows have that reason or cause.
pub fn write_ways_out(out: &mut dyn Write, ways: impl IntoIterator<Item = (String, &'static str)>) -> io::Result<()> {
    let ways = BTreeSet::from_iter(ways);
    if !ways.is_empty() {
        writeln!(out, "\n{}", style("What ends it").bold())?;
    }
    ways.iter().try_for_each(|(code, way)| writeln!(out, "    {code}: {way}"))
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

impl Report {
    /// Unless `all` is set, healthy volumes are only counted, and a long group shows only its most expensive volumes.
    pub fn write_table(&self, out: &mut dyn Write, all: bool) -> io::Result<()> {
        if self.is_empty {
            return Ok(());
        }
        self.write_groups(out, all, if all { usize::MAX } else { MOST_ROWS })?;
        self.snapshots.write_table(out, self.generated_at, all)?;
        self.write_rest(out)
    }

    /// Writes only the volumes, with at most `most` rows of each group.
    pub fn write_groups(&self, out: &mut dyn Write, all: bool, most: usize) -> io::Result<()> {
        let kind = if self.dry_run { "Audit" } else { "Sweep" };
        let name = self
            .cluster
            .name
            .as_ref()
            .map_or("a cluster with no name".into(), |name| format!("cluster {}", printable(name)));
        writeln!(out, "{kind} of {name} in {}, {}", printable(&self.cluster.region), to_the_second(self.generated_at))?;
        let members = |group| self.volumes.iter().filter(|row| row.group() == group).collect::<Vec<_>>();
        let [acted, held, amiss, idle, unreadable, gone, healthy] =
            [Group::Acted, Group::Held, Group::Amiss, Group::Idle, Group::Unreadable, Group::Gone, Group::Healthy]
                .map(members);
        if unreadable.is_empty() {
            self.waste.write_lines(out, &self.snapshots.waste, &PriceBasis::of([&self.prices]))?;
        }
        if let Some(grouping) = &self.grouping {
            grouping.write_table(out)?;
        }

        match self.headline(&acted) {
            Some(headline) => self.write_rows(out, &headline, &acted, most, |row| {
                row.error.is_some() || row.finding.next.is_some() || row.facts.expires.is_some()
            })?,
            None if unreadable.is_empty() => writeln!(out, "\n{}", style("Nothing to detach or delete.").bold())?,
            None => {}
        }
        self.write_rows(out, &format!("Held: {}", totals(&held)), &held, most, |_| true)?;
        // A shortened report does not say how to end the holds.
        if most >= MOST_ROWS {
            let holds = held.iter().flat_map(|row| &row.holds);
            write_ways_out(out, holds.filter_map(|hold| Some((hold.reason.to_string(), hold.way_out?))))?;
        }
        self.write_rows(out, &format!("Left alone, but worth a look: {}", totals(&amiss)), &amiss, most, |_| true)?;
        let most_idle = if all { most } else { most.min(MOST_IDLE_ROWS) };
        self.write_rows(out, &format!("Idle: {}", totals(&idle)), &idle, most_idle, |_| true)?;
        for (title, rows) in [("Not judged", &unreadable), ("Gone or going", &gone), ("Healthy", &healthy)] {
            if all {
                self.write_rows(out, &format!("{title}: {}", totals(rows)), rows, most, |_| false)?;
            } else if let Some(first) = rows.first() {
                let why = if first.is_healthy() { "--all lists them" } else { &first.finding.message };
                writeln!(out, "\n{title}: {} ({why})", count(rows.len(), "volume"))?;
            }
        }
        Ok(())
    }

    fn headline(&self, acted: &[&Row]) -> Option<String> {
        let labelled = |label: &str, belongs: &dyn Fn(&Row) -> bool| {
            let rows: Vec<&Row> = acted.iter().copied().filter(|row| belongs(row)).collect();
            (!rows.is_empty()).then(|| format!("{label} {}", totals(&rows)))
        };
        let ended = |outcomes: &'static [Outcome]| {
            move |row: &Row| row.outcome.is_some_and(|outcome| outcomes.contains(&outcome))
        };
        let parts = if self.dry_run {
            vec![
                labelled("Would delete", &|row| row.action == Action::Delete),
                labelled("Would detach", &|row| row.action == Action::Detach),
            ]
        } else {
            vec![
                labelled("Deleted", &ended(&[Outcome::Deleted, Outcome::DeletedByKubernetes])),
                labelled("Detached", &ended(&[Outcome::Detached])),
                labelled("Cleared the records of", &ended(&[Outcome::Cleared])),
                labelled("Failed on", &ended(&[Outcome::Failed])),
                labelled("Still to do:", &ended(&[Outcome::Waiting, Outcome::Unfinished, Outcome::Spared])),
            ]
        };
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join(". "))
    }

    /// Writes one group of volumes under its title. `explains` chooses the rows that get their message below them.
    fn write_rows(
        &self,
        out: &mut dyn Write,
        title: &str,
        rows: &[&Row],
        most: usize,
        explains: impl Fn(&Row) -> bool,
    ) -> io::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let is_idle = rows[0].group() == Group::Idle;
        let mut chosen = most_expensive(rows.iter().copied(), most);
        if !is_idle {
            chosen.sort_by_key(|row| {
                (row.outcome, row.facts.stuck_since.is_none(), row.facts.stuck_since, &row.facts.id)
            });
        }
        // Rows with the same explanation move up to the first of them, so that the explanation is printed only once.
        let mut first_places = BTreeMap::new();
        let mut shown = Vec::from_iter(chosen.iter().enumerate().map(|(position, row)| {
            let explanation =
                explains(row).then(|| (row.error.as_ref().unwrap_or(&row.finding.message), &row.finding.next));
            (
                explanation.map_or(position, |explanation| *first_places.entry(explanation).or_insert(position)),
                *row,
                explanation,
            )
        }));
        shown.sort_by_key(|(position, ..)| *position);
        let layout = if is_idle { TABLE_OF_IDLE } else { TABLE };
        let lines = volume_lines(layout, shown.iter().map(|(_, row, _)| *row), &self.context(&|row| self.status(row)));
        writeln!(out, "\n{}\n{}", style(title).bold(), style(&lines[0]).dim())?;
        let mut lines = lines[1..].iter();
        for alike in shown.chunk_by(|a, b| a.0 == b.0) {
            for ((_, row, _), line) in alike.iter().zip(&mut lines) {
                writeln!(
                    out,
                    "{}",
                    if row.outcome == Some(Outcome::Failed) { style(line).red() } else { style(line) }
                )?;
            }
            let Some((message, next)) = alike[0].2 else { continue };
            let all = if alike.len() > 1 { format!("these {}: ", alike.len()) } else { String::new() };
            writeln!(out, "    {all}{}", printable(message))?;
            if let Some(command) = next {
                writeln!(out, "    {} {}", style("next:").dim(), style(printable(command)).cyan())?;
            }
        }
        write_rest_of(out, rows, &chosen)
    }

    /// The text of the STATUS column.
    pub(super) fn status(&self, row: &Row) -> String {
        let wait = row.facts.waiting_until.map(|until| roughly(until.after(self.generated_at)));
        // A step is under way only while a janitor leads.
        let stage = if self.leader.is_some() { row.facts.stage } else { None };
        let under_way = stage.and_then(|stage| match stage {
            RemovalStage::Snapshot => Some("snapshot running"),
            RemovalStage::Detach => Some("detaching"),
            RemovalStage::Force => Some("forcing"),
            RemovalStage::Delete => Some("deleting"),
            RemovalStage::Grace | RemovalStage::Waiting | RemovalStage::Failed => None,
        });
        match (row.outcome, row.facts.waiting_for, wait) {
            (None | Some(Outcome::Untouched), ..) if row.action == Action::None => or_dash(row.facts.state),
            (None | Some(Outcome::Waiting), ..) if self.pause.is_some() => "paused".into(),
            (None | Some(Outcome::Waiting | Outcome::Unfinished), ..) if let Some(under_way) = under_way => {
                under_way.into()
            }
            (None | Some(Outcome::Waiting), _, Some(wait)) => format!("{} in {wait}", row.action),
            (None | Some(Outcome::Waiting), Some(what), None) => format!("{} after {what}", row.action),
            (None, ..) => format!("{} now", row.action),
            (Some(outcome), ..) if row.forced => format!("{outcome} (forced)"),
            (Some(outcome), ..) => outcome.to_string(),
        }
    }

    /// Writes what follows the tables: the other objects, the notes and the suggested commands.
    fn write_rest(&self, out: &mut dyn Write) -> io::Result<()> {
        let dropped = self.dropped_from_plan.iter().map(|dropped| format!("{}: {}", dropped.id, dropped.message));
        let lists: [(&str, Vec<String>); 8] = [
            ("Dropped out of the plan", dropped.collect()),
            ("Stuck pods to delete", self.pods_to_delete.iter().map(ToString::to_string).collect()),
            ("Stuck pods deleted", self.deleted_pods.iter().map(ToString::to_string).collect()),
            ("Stale VolumeAttachments to delete", self.records_to_delete.iter().map(ToString::to_string).collect()),
            ("Stale VolumeAttachments deleted", self.deleted_records.iter().map(ToString::to_string).collect()),
            ("Snapshots to expire", self.snapshots_to_expire.iter().map(ToString::to_string).collect()),
            ("Snapshots expired", self.expired_snapshots.iter().map(ToString::to_string).collect()),
            ("Note", self.notes.clone()),
        ];
        write_lists(out, &lists)?;
        self.advice().iter().try_for_each(|advice| advice.write(out))
    }
}

fn totals(rows: &[&Row]) -> Sum {
    Sum::of(rows.iter().copied())
}

/// Says how many of the rows were left out, if any were.
pub fn write_rest_of(out: &mut dyn Write, rows: &[&Row], shown: &[&Row]) -> io::Result<()> {
    let left = rows.len() - shown.len();
    let dollars = totals(rows).monthly_cost - totals(shown).monthly_cost;
    if left > 0 { writeln!(out, "... and {left} more, at ${dollars:.2} a month (--all lists them)") } else { Ok(()) }
}

/// Writes each list that has any items, under its title.
pub fn write_lists(out: &mut dyn Write, lists: &[(&str, Vec<String>)]) -> io::Result<()> {
    for (title, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
        writeln!(out, "\n{}", style(format!("{title}:")).bold())?;
        items.iter().try_for_each(|item| writeln!(out, "    {}", printable(item)))?;
    }
    Ok(())
}
