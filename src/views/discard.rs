//! The report of `discard`: what it would delete, or what it deleted.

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
    policy::DiscardOptions,
    row::Row,
    text::printable,
    work::Outcome,
};

/// The report of one `discard` command. It can combine the reports of several runs.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiscardReport {
    schema_version: u32,
    dry_run: bool,
    pub interrupted: bool,
    prices: Prices,
    /// Any problem makes the command exit 1.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// Filled only in a dry run.
    snapshots_to_expire: BTreeSet<SnapshotId>,
    expired_snapshots: Vec<SnapshotId>,
    pub volumes: Vec<Row>,
    #[serde(skip)]
    undo: Option<Suggestion>,
    /// When the last report was made.
    #[serde(skip)]
    at: Timestamp,
}

impl DiscardReport {
    pub fn new(dry_run: bool, problems: Vec<String>, notes: Vec<String>) -> Self {
        Self {
            schema_version: 1,
            dry_run,
            interrupted: false,
            prices: Prices::default(),
            problems,
            notes,
            snapshots_to_expire: BTreeSet::new(),
            expired_snapshots: Vec::new(),
            volumes: Vec::new(),
            undo: None,
            at: Timestamp::default(),
        }
    }

    /// Adds the report of one run, or of one dry run. A volume that stays is a problem, unless the order is meant to
    /// leave such volumes: an order that does not name its volumes leaves some by design.
    pub fn add(&mut self, report: Report, options: &DiscardOptions) {
        for row in &report.volumes {
            let why = match (row.outcome, &row.finding.next) {
                (Some(outcome), _) if outcome.is_success() && pv_stays(row) => {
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
                    if is_left {
                        self.problems.push(format!("{} is not discarded yet; run this command again", row.facts.id));
                    }
                    continue;
                }
                (_, Some(next)) => format!("{}; next: {next}", row.finding.message),
                (_, None) => row.finding.message.clone(),
            };
            match row.finding.reason {
                Reason::Cleared | Reason::Deleting => self.notes.push(format!("{}: {why}", row.facts.id)),
                reason if reason.is_left_by_design(options) && row.outcome.is_none() => {
                    self.notes.push(format!("{} is left: {why}", row.facts.id));
                }
                Reason::Unreadable if !report.problems.is_empty() => {}
                _ => {
                    let claim = match &row.facts.claim {
                        Some(claim) if row.facts.phase == Some(Phase::Bound) => format!(" (claim {claim})"),
                        _ => String::new(),
                    };
                    self.problems.push(format!("{}{claim} is not discarded: {why}", row.facts.id));
                }
            }
        }
        if let Some(pause) = &report.pause {
            let resume = report.commands.command(&report.resume);
            let problem =
                format!("{} paused the janitor, which stops a discard too; to end the pause: {resume}", pause.by);
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
        if report.interrupted {
            self.problems.push("the discard was interrupted; to continue, run the same command again".into());
        }
        self.notes.extend(note_on_expiry(&report));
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

    /// `is_expiry` is true if the order was only to expire snapshots.
    pub fn write_table(&self, out: &mut dyn Write, is_expiry: bool) -> io::Result<()> {
        let (title, rows): (_, Vec<&Row>) = if self.dry_run {
            ("Would discard", self.volumes.iter().filter(|row| row.action != Action::None).collect())
        } else {
            ("Discarded", self.volumes.iter().filter(|row| row.outcome.is_some_and(Outcome::is_success)).collect())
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
        if let Some(undo) = &self.undo {
            undo.write(out)?;
        }
        Ok(())
    }
}

/// For a volume that was deleted: whether something still keeps its PV.
fn pv_stays(row: &Row) -> bool {
    matches!(row.finding.reason, Reason::BlockedByFinalizer | Reason::Bound) || row.finding.reason.is_hold()
}

/// Says who will delete the new safety snapshots. `None` if the run took no snapshot.
fn note_on_expiry(report: &Report) -> Option<String> {
    if !report.volumes.iter().any(|row| row.outcome.is_some() && row.facts.snapshot.is_some()) {
        return None;
    }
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
    let text = format!("To undo a deletion, within {}:", roughly(report.snapshot_retention));
    let command = report.commands.command(&report.volumes.iter().find_map(Row::undo)?);
    // A discard that read no cluster needs `--no-cluster`: the current context may name the cluster that is gone.
    Some(Suggestion { text, command: command + if report.cluster.uid.is_none() { " --no-cluster" } else { "" } })
}

/// Lists the volumes. The list is never shortened, because a person must see all that will be deleted.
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
