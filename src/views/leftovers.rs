//! The report of `uninstall`: what it has undone, and what the janitor leaves behind.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use crate::{
    domain::{
        advice::{Advice, Wording},
        cost,
        inventory::Source,
        judge::{Finding, Judge},
        model::{Symbol, VolumeId, tags, to_the_second},
        name::{Name, ObjectKind},
        plan::Unmarking,
        text::{count, printable},
    },
    views::{advice::Commands, report::overdue::SnapshotSum},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UninstallReport {
    schema_version: u32,
    dry_run: bool,
    handed_back: Vec<Symbol>,
    marks_removed: usize,
    stays: Vec<Leftover>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Leftover {
    kind: &'static str,
    message: String,
    monthly_cost: Option<f64>,
    next: Option<String>,
}

/// The results of handing the PVs back and of removing the marks.
pub struct UninstallResults<'a> {
    pub handed_back: Vec<Symbol>,
    pub still_taken_over: Vec<(Symbol, Finding)>,
    pub unmarking: &'a Unmarking,
    /// The namespace of the Lease and the shared state.
    pub home: &'a str,
    pub dry_run: bool,
}

/// Collects what stays after the uninstall.
struct Lister<'a> {
    judge: &'a Judge<'a>,
    commands: &'a Commands,
    stays: Vec<Leftover>,
}

impl UninstallReport {
    pub fn new<'a>(judge: &'a Judge<'a>, undone: UninstallResults, commands: &'a Commands) -> Self {
        let UninstallResults { handed_back, still_taken_over, unmarking, home, dry_run } = undone;
        let mut lister = Lister { judge, commands, stays: Vec::new() };
        let mut marked = unmarking.staying.clone();
        for (pv, finding) in still_taken_over {
            let volume = judge.inventory.cluster.pvs.get(&pv).and_then(|pv| pv.volume.as_ref());
            // The line for the PV covers its volume, so the volume's mark gets no line of its own.
            if let Some(id) = volume {
                marked.remove(id);
            }
            let message = format!("PV {pv} stays taken over, so nothing deletes its volume: {}", finding.message);
            lister.add("pv", message, volume.and_then(|id| lister.cost_of(id)), Some(Advice::RetainPv(pv)));
        }
        for id in &marked {
            let message = format!("{id} keeps its mark, because work on it has begun");
            lister.add("mark", message, lister.cost_of(id), Some(Advice::Explain(Name::new(ObjectKind::Volume, id))));
        }
        lister.add_snapshots();
        lister.add_own_records(home);
        let marks_removed = unmarking.volumes.len() + unmarking.records.len();
        Self { schema_version: 1, dry_run, handed_back, marks_removed, stays: lister.stays }
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let pvs = count(self.handed_back.len(), "PV");
        let marks = count(self.marks_removed, "mark");
        let headline = if self.dry_run {
            format!("Would pause the janitors for an hour, hand back {pvs} and remove {marks}.")
        } else {
            format!("Paused the janitors for an hour, handed back {pvs} and removed {marks}.")
        };
        let title = if self.dry_run { "Would stay:" } else { "What stays:" };
        writeln!(out, "{}", style(headline).bold())?;
        self.handed_back.iter().try_for_each(|pv| writeln!(out, "    {}", printable(pv)))?;
        if !self.handed_back.is_empty() {
            writeln!(out, "The provisioner deletes their volumes once they are free, and takes no snapshot.")?;
        }
        writeln!(out, "\n{}", style(title).bold())?;
        for Leftover { message, monthly_cost, next, .. } in &self.stays {
            let cost = monthly_cost.map(|cost| format!(" (${cost:.2} a month)")).unwrap_or_default();
            writeln!(out, "    {}{cost}", printable(message))?;
            if let Some(command) = next {
                writeln!(out, "        {}", style(printable(command)).cyan())?;
            }
        }
        Ok(())
    }
}

impl Lister<'_> {
    fn add(&mut self, kind: &'static str, message: String, monthly_cost: Option<f64>, next: Option<Advice>) {
        let next = next.map(|advice| self.commands.command(&advice));
        self.stays.push(Leftover { kind, message, monthly_cost, next });
    }

    fn cost_of(&self, id: &VolumeId) -> Option<f64> {
        let monthly = self.judge.prices().monthly(&self.judge.inventory.account.volume(id)?.shape)?;
        Some(cost::total([monthly]))
    }

    fn add_snapshots(&mut self) {
        let judge = self.judge;
        if judge.inventory.lacks(Source::Snapshots) {
            let message = "EC2 was not read, so safety snapshots and marks in tags may stay too".into();
            return self.add("snapshots", message, None, Some(Advice::ListSnapshots));
        }
        let mut ours = Vec::new();
        let mut ends = Vec::new();
        for of_volume in judge.inventory.account.snapshots.values() {
            for snapshot in of_volume.iter().filter(|it| judge.inventory.cluster_uid() == Some(&it.cluster_uid)) {
                ours.push(snapshot);
                ends.extend(snapshot.expires_among(of_volume, judge.retention));
            }
        }
        if ours.is_empty() {
            return;
        }
        let sum = SnapshotSum::of(ours, judge.prices());
        let until = ends.into_iter().max().map(|end| format!(", the last until {}", to_the_second(end)));
        let message = format!(
            "{} for restore{}; the command below deletes the snapshots that are past their retention",
            count(sum.snapshots, "safety snapshot"),
            until.unwrap_or_default()
        );
        self.add("snapshots", message, Some(sum.monthly_cost), Some(Advice::ExpireSnapshots));
    }

    fn add_own_records(&mut self, home: &str) {
        let inventory = self.judge.inventory;
        let tagged = inventory.account.current_volumes().filter(|volume| volume.tags.contains_key(tags::RETAINED));
        let retained = tagged.filter(|volume| self.judge.case(&volume.id).is_of_concern()).count();
        if retained > 0 {
            let message = format!(
                "the tag {} on {}, which keeps a later discard --cluster from deleting them",
                tags::RETAINED,
                count(retained, "volume")
            );
            self.add("tags", message, None, None);
        }
        let message = "the Lease, and the shared state with the pause, the history and the published settings".into();
        self.add("state", message, None, Some(Advice::DeleteStateAndLease(home.into())));
    }
}
