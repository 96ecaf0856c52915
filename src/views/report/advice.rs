//! What remains after a run, and the command that deals with it.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use super::{Offline, Outcome, Report, Row, WaitingFor};
use crate::domain::{
    advice::{Advice, SweepOrder, Wording},
    model::{Class, Moment, roughly, to_the_second},
    plan::RemovalStage,
    text::{count, printable},
};

/// A command that the report suggests, and the sentence that introduces it.
#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub text: String,
    pub command: String,
}

impl Suggestion {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\n{}\n    {}", printable(&self.text), style(printable(&self.command)).cyan())
    }
}

impl Report {
    /// The commands to suggest at the end of the report.
    pub fn advice(&self) -> Vec<Suggestion> {
        let mut advice = self.offline.as_ref().map(Offline::advice).unwrap_or_default();
        let mut say =
            |text: String, what: Advice| advice.push(Suggestion { text, command: self.commands.command(&what) });
        let sweep = |skips_grace| Advice::Sweep(SweepOrder { skips_grace, ..SweepOrder::default() });
        let waiting = |what: WaitingFor| -> Vec<&Row> {
            self.remaining().filter(|row| row.facts.waiting_for == Some(what)).collect()
        };
        let volumes = |rows: &[&Row]| count(rows.len(), "volume");
        let first_due = |rows: &[&Row]| match rows.iter().filter_map(|row| row.facts.waiting_until).min() {
            Some(due) => {
                format!(", the first until {} (in {})", to_the_second(due), roughly(due.after(self.generated_at)))
            }
            None => String::new(),
        };
        let remaining: Vec<&Row> = self.remaining().collect();
        let skips_grace = self.has(Class::Released);

        if let Some(pause) = &self.pause {
            let until = pause.until.map_or("it is resumed".to_owned(), to_the_second);
            let reason = pause.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            say(
                format!("{} paused the janitor{reason} until {until}. To end the pause:", pause.by),
                self.resume.clone(),
            );
        } else if remaining.is_empty() {
            // No volume waits, so there is no sweep to suggest.
        } else if let Some(leader) = &self.leader {
            let released = remaining.iter().filter(|row| row.class == Some(Class::Released));
            // An empty list means `--all`. A narrowed run names its volumes, so that the advice stays as narrow.
            let which = if self.commands.scope.is_empty() {
                Vec::new()
            } else {
                released.filter_map(|row| row.facts.id.parse().ok()).collect()
            };
            if skips_grace
                && (!self.dry_run
                    || waiting(WaitingFor::Grace).iter().any(|row| row.facts.stage <= Some(RemovalStage::Grace)))
            {
                say(
                    format!(
                        "{leader} leads, with {} to clear. To make that janitor skip the grace period:",
                        volumes(&remaining)
                    ),
                    Advice::Expedite(which),
                );
            } else {
                say(
                    format!("{leader} leads, with {} to clear. To see its progress:", volumes(&remaining)),
                    Advice::Status,
                );
            }
        } else if self.offline.is_some() {
            say("Saved files may be out of date. Before you act, audit the cluster itself:".into(), Advice::Audit);
        } else if self.dry_run {
            say(
                "This was a dry run. To mark these volumes, and act on the ones whose grace period is over:".into(),
                sweep(false),
            );
            if skips_grace && !waiting(WaitingFor::Grace).is_empty() {
                say("To act on released volumes at once:".into(), sweep(true));
            }
        } else {
            let grace = waiting(WaitingFor::Grace);
            let budget = waiting(WaitingFor::Budget);
            let back_off = waiting(WaitingFor::BackOff);
            if grace.iter().any(|row| row.class == Some(Class::Released)) {
                say(
                    format!("In their grace period: {}{}. To act now:", volumes(&grace), first_due(&grace)),
                    sweep(true),
                );
            } else if !grace.is_empty() {
                say(
                    format!("In their grace period: {}{}. After that, run:", volumes(&grace), first_due(&grace)),
                    sweep(false),
                );
            }
            if !budget.is_empty() {
                let enough = self.budget.spent + budget.len();
                let text = format!(
                    "The hourly budget of deletions ({}) is spent. Waiting: {}{}. To act now:",
                    self.budget.per_hour,
                    volumes(&budget),
                    first_due(&budget)
                );
                say(
                    text,
                    Advice::Sweep(SweepOrder {
                        skips_grace: true,
                        deletes_per_hour: Some(enough),
                        ..SweepOrder::default()
                    }),
                );
            }
            let backing_off: Vec<&Row> = back_off
                .into_iter()
                .filter(|row| row.facts.waiting_until.is_some() && row.class == Some(Class::Released))
                .collect();
            if let Some(first) = backing_off.iter().find_map(|row| row.facts.id.parse().ok()) {
                let text = format!(
                    "Waiting after a failure: {}{}. To make the next sweep retry a volume:",
                    volumes(&backing_off),
                    first_due(&backing_off)
                );
                say(text, Advice::Expedite(vec![first]));
            }
            let unfinished: Vec<&Row> =
                self.remaining().filter(|row| row.outcome == Some(Outcome::Unfinished)).collect();
            if !unfinished.is_empty() {
                say(format!("The sweep ended early, with {} left. To continue:", volumes(&unfinished)), sweep(false));
            }
        }
        if let Some(pv) = remaining
            .iter()
            .filter(|row| row.keep_command.is_some() && row.class != Some(Class::ExpiredClaim))
            .find_map(|row| row.facts.pv.clone())
        {
            let text = "ebs-janitor/keep stops the janitor, but not Kubernetes' own provisioner. To keep a volume, set its PV to Retain:";
            say(text.into(), Advice::RetainPv(pv));
        }
        if let Some(claim) =
            remaining.iter().filter(|row| row.facts.expires.is_some()).find_map(|row| row.facts.claim.clone())
        {
            say("To keep an idle claim from expiring:".into(), Advice::KeepClaim(claim));
        }
        if let Some(undo) = self.volumes.iter().find_map(Row::undo) {
            say("To undo a deletion while its snapshot lasts:".into(), undo);
        }
        if self.pause.is_none() && self.offline.is_none() {
            advice.extend(self.waste.overdue_snapshots.advice_to_expire(&self.commands));
        }
        advice
    }
}
