//! What remains after a run, and the command that deals with it.

use std::io::{self, Write};

use console::style;
use serde::Serialize;

use super::{Offline, Outcome, Report, Row, WaitingFor};
use crate::domain::{
    advice::{Advice, SweepOrder, Wording},
    model::{Class, Moment, roughly, to_the_second},
    plan::Progress,
    text::{count, printable},
};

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
            say(format!("{} paused the janitor{reason} until {until}. To lift that:", pause.by), self.resume.clone());
        } else if remaining.is_empty() {
        } else if let Some(leader) = &self.leader {
            let released = remaining.iter().filter(|row| row.class == Some(Class::Released));
            let which =
                released.filter(|_| !self.commands.scope.is_empty()).filter_map(|row| row.facts.id.parse().ok());
            if skips_grace
                && (!self.dry_run
                    || waiting(WaitingFor::Grace).iter().any(|row| row.facts.stage <= Some(Progress::Grace)))
            {
                say(
                    format!("{leader} leads, with {} to clear. To have it skip the grace period:", volumes(&remaining)),
                    Advice::Expedite(which.collect()),
                );
            } else {
                say(
                    format!("{leader} leads, with {} to clear. To see how far it has got:", volumes(&remaining)),
                    Advice::Status,
                );
            }
        } else if self.offline.is_some() {
            say("Files show the past. Before acting, ask the cluster itself:".into(), Advice::Audit);
        } else if self.dry_run {
            say("This was a dry run. To mark these, and act on those whose grace period is over:".into(), sweep(false));
            if skips_grace && !waiting(WaitingFor::Grace).is_empty() {
                say("To act on released volumes at once:".into(), sweep(true));
            }
        } else {
            let (grace, budget, back_off) =
                (waiting(WaitingFor::Grace), waiting(WaitingFor::Budget), waiting(WaitingFor::BackOff));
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
                    "The budget of {} an hour is spent. Waiting: {}{}. To act now:",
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
                    "Backing off after a failure: {}{}. To have the next sweep retry one:",
                    volumes(&backing_off),
                    first_due(&backing_off)
                );
                say(text, Advice::Expedite(vec![first]));
            }
            let unfinished: Vec<&Row> =
                self.remaining().filter(|row| row.outcome == Some(Outcome::Unfinished)).collect();
            if !unfinished.is_empty() {
                say(format!("The sweep ended early, with {} to go. To carry on:", volumes(&unfinished)), sweep(false));
            }
        }
        if let Some(pv) = remaining
            .iter()
            .filter(|row| row.keep_command.is_some() && row.class != Some(Class::ExpiredClaim))
            .find_map(|row| row.facts.pv.clone())
        {
            let text = "To keep one, set its PV to Retain. ebs-janitor/keep stops the janitor, but not Kubernetes' own provisioner; only Retain does:";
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
