//! What a discard would let go of, and then what it did.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use console::style;
use serde::Serialize;

use super::report::{
    Report,
    advice::Suggestion,
    groups::kind_of,
    lock_note,
    table::{columns, or_dash, write_lists},
    waste::Sum,
};
use crate::domain::{
    advice::{Advice, Wording},
    cost::Prices,
    judge::Reason,
    model::{Action, Class, Moment, Phase, SnapshotId, Timestamp, roughly},
    policy::Terms,
    row::Row,
    text::printable,
    work::Outcome,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Discarding {
    schema_version: u32,
    dry_run: bool,
    pub interrupted: bool,
    prices: Prices,
    /// Each makes it exit 1.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// In a dry run.
    snapshots_to_expire: BTreeSet<SnapshotId>,
    expired_snapshots: Vec<SnapshotId>,
    pub volumes: Vec<Row>,
    #[serde(skip)]
    undo: Option<Suggestion>,
    /// When the last report was made.
    #[serde(skip)]
    at: Timestamp,
}

impl Discarding {
    pub fn new(dry_run: bool, problems: Vec<String>, notes: Vec<String>) -> Self {
        let (snapshots_to_expire, expired_snapshots, volumes) = Default::default();
        let prices = Prices::default();
        Self {
            schema_version: 1,
            dry_run,
            interrupted: false,
            prices,
            problems,
            notes,
            snapshots_to_expire,
            expired_snapshots,
            volumes,
            undo: None,
            at: Timestamp::default(),
        }
    }

    /// Takes in the report of a run under the order, or of a dry run of it. An order that does not name its volumes
    /// leaves some by design.
    pub fn add(&mut self, report: Report, terms: &Terms) {
        for row in &report.volumes {
            let said = match (row.outcome, &row.finding.next) {
                (Some(outcome), _) if outcome.is_success() && is_kept_by_pv(row) => {
                    self.problems
                        .push(format!("{} is deleted, but its PV stays: {}", row.facts.id, row.finding.message));
                    continue;
                }
                (Some(outcome), _) if outcome.is_success() || outcome == Outcome::Failed => continue,
                _ if row.action != Action::None => {
                    if row.finding.reason == Reason::ClaimTerminating && !self.dry_run {
                        self.problems.push(format!("{}: {}", row.facts.id, row.finding.message));
                    }
                    let is_left = row.outcome.is_some() && report.pause.is_none() && !report.interrupted;
                    self.problems
                        .extend(is_left.then(|| format!("{} is not discarded yet; run this again", row.facts.id)));
                    continue;
                }
                (_, Some(next)) => format!("{}; next: {next}", row.finding.message),
                (_, None) => row.finding.message.clone(),
            };
            match row.finding.reason {
                Reason::Cleared | Reason::Deleting => self.notes.push(format!("{}: {said}", row.facts.id)),
                reason if reason.is_left_by_design(terms) && row.outcome.is_none() => {
                    self.notes.push(format!("{} is left: {said}", row.facts.id));
                }
                Reason::Unreadable if !report.problems.is_empty() => {}
                _ => {
                    let claim = row.facts.claim.as_ref().map(|claim| format!(" (claim {claim})"));
                    let claim =
                        if row.facts.phase == Some(Phase::Bound) { claim.unwrap_or_default() } else { String::new() };
                    self.problems.push(format!("{}{claim} is not discarded: {said}", row.facts.id));
                }
            }
        }
        if let Some(pause) = &report.pause {
            let resume = report.commands.command(&report.resume);
            let problem = format!("{} paused the janitor, which stops a discard too; to lift that: {resume}", pause.by);
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
        if report.interrupted {
            self.problems.push("interrupted; to carry on, run the same command again".into());
        }
        self.notes.extend(who_expires(&report));
        self.undo = self.undo.take().or_else(|| undo(&report));
        self.at = report.generated_at;
        self.prices = report.prices.clone();
        self.interrupted |= report.interrupted;
        self.problems.extend(report.problems);
        if self.dry_run {
            self.snapshots_to_expire.extend(report.snapshots_to_expire);
        }
        self.notes.extend(report.locked_snapshots.iter().map(lock_note));
        self.expired_snapshots.extend(report.expired_snapshots);
        self.volumes.extend(report.volumes);
    }

    /// `is_expiry` says that the order was for snapshots alone.
    pub fn write_table(&self, out: &mut dyn Write, is_expiry: bool) -> io::Result<()> {
        let (title, rows): (_, Vec<&Row>) = match self.dry_run {
            true => ("Would discard", self.volumes.iter().filter(|row| row.action != Action::None).collect()),
            false => {
                ("Discarded", self.volumes.iter().filter(|row| row.outcome.is_some_and(Outcome::is_success)).collect())
            }
        };
        if !is_expiry {
            write_volumes(out, title, &rows, self.at)?;
        } else if self.snapshots_to_expire.is_empty() && self.expired_snapshots.is_empty() {
            writeln!(out, "{}", if self.dry_run { "Would expire nothing." } else { "Expired nothing." })?;
        }
        let due = self.snapshots_to_expire.iter().map(ToString::to_string).collect();
        let expired = self.expired_snapshots.iter().map(ToString::to_string).collect();
        write_lists(
            out,
            &[("Snapshots to expire", due), ("Snapshots expired", expired), ("Note", self.notes.clone())],
        )?;
        self.undo.iter().try_for_each(|undo| undo.write(out))
    }
}

fn is_kept_by_pv(row: &Row) -> bool {
    matches!(row.finding.reason, Reason::BlockedByFinalizer | Reason::Bound) || row.finding.reason.is_hold()
}

/// None if the run leaves no new snapshot.
fn who_expires(report: &Report) -> Option<String> {
    report.volumes.iter().find(|row| row.outcome.is_some() && row.facts.snapshot.is_some())?;
    let retention = roughly(report.snapshot_retention);
    Some(match &report.leader {
        Some(leader) => format!("{leader} leads, and will expire the new snapshots after {retention}"),
        None => format!(
            "no janitor is known to lead, so the new snapshots stay until a sweep or a discard runs; after {retention}, run: {}",
            report.commands.command(&Advice::ExpireSnapshots)
        ),
    })
}

fn undo(report: &Report) -> Option<Suggestion> {
    let text = format!("To undo one, within {}:", roughly(report.snapshot_retention));
    let command = report.commands.command(&report.volumes.iter().find_map(Row::undo)?);
    // The current context may be that of the cluster that is gone.
    Some(Suggestion { text, command: command + if report.cluster.uid.is_none() { " --no-cluster" } else { "" } })
}

/// Every one of them, since a person must see all that is to go.
pub fn write_volumes(out: &mut dyn Write, title: &str, rows: &[&Row], now: Timestamp) -> io::Result<()> {
    let Some(first) = rows.first() else { return writeln!(out, "{title} nothing.") };
    let cells = rows.iter().map(|row| {
        [
            row.facts.id.clone(),
            row.facts.idle.map_or("-".into(), |_| kind_of(row)),
            or_dash(row.facts.idle_since.map(|since| roughly(now.after(since)))),
            or_dash(row.facts.monthly_cost.map(|cost| format!("{cost:.2}"))),
            or_dash(row.facts.size_gib.map(|size| format!("{size}Gi"))),
            or_dash(row.facts.claim.as_ref()),
            or_dash(row.facts.pv.as_ref()),
            or_dash(row.tags.get("Name")),
            or_dash(row.facts.snapshot.as_ref()),
        ]
    });
    let lines = columns(["VOLUME", "KIND", "UNUSED FOR", "$/MONTH", "SIZE", "CLAIM", "PV", "NAME", "SNAPSHOT"], cells);
    let headline = style(printable(&format!("{title} {}", Sum::of(rows.iter().copied())))).bold();
    writeln!(out, "{headline}, at {}\n{}\n{}", first.prices, style(&lines[0]).dim(), lines[1..].join("\n"))?;
    let mut with_claim = rows.iter().filter(|row| row.class == Some(Class::DiscardedClaim) && row.outcome.is_none());
    with_claim.try_for_each(|row| writeln!(out, "{}: {}", row.facts.id, printable(&row.finding.message)))
}
