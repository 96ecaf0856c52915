//! The reports of `stuck`, `explain` and `wait`. The causes come from `domain::diagnosis`, and the forecasts from the
//! sweep's own judge and planner, so that what these commands say is what a sweep does.

mod chain;
mod entries;
mod explain;
mod forecast;
mod states;
mod stuck;
#[cfg(test)]
mod tests;
mod text;
mod waiter;

pub use forecast::Leadership;
pub use waiter::{WaitStatus, Waiter};

use crate::{
    domain::{
        advice::{Advice, Wording},
        diagnosis::{Cause, Diagnoser, Obstacle},
        inventory::Clues,
        judge::{Gaps, Judge},
        model::{ClueKind, Moment, Timestamp, one_for_each_fix, roughly},
        name::{Name, ObjectKind},
    },
    views::{advice::Commands, report::without_leader},
};

/// One read of the cluster, from which the reports of `stuck` and `explain` are made.
pub struct Diagnosis<'a> {
    pub judge: &'a Judge<'a>,
    pub context: DiagnosisContext,
    causes: Diagnoser<'a>,
}

/// What a diagnosis knows beyond the inventory.
#[derive(Clone, Debug, Default)]
pub struct DiagnosisContext {
    /// The minor version of the API server, such as 34 for Kubernetes 1.34.
    pub minor_version: Option<u32>,
    pub leadership: Leadership,
    pub commands: Commands,
    /// What the saved listings lack. `None` if the inventory was read from the cluster itself.
    pub gaps: Option<Gaps>,
    pub clues: Clues,
}

impl<'a> Diagnosis<'a> {
    pub fn new(judge: &'a Judge<'a>, mut context: DiagnosisContext) -> Self {
        let causes =
            Diagnoser::new(judge, context.minor_version, context.gaps.clone(), std::mem::take(&mut context.clues));
        Self { judge, context, causes }
    }

    /// The command to suggest for an object. Without `advice`, the command describes the object.
    fn next_for(&self, name: &Name, advice: Option<Advice>) -> Option<String> {
        let look = || name.volume().map_or_else(|| Advice::Describe(name.clone()), Advice::DescribeVolume);
        let advice = match advice {
            // A sweep would find the Lease taken, so the leader is asked to hurry.
            Some(Advice::Sweep(order)) if order.only.is_none() && self.context.leadership.holder().is_some() => {
                Advice::Expedite(Vec::new())
            }
            advice => advice.unwrap_or_else(look),
        };
        self.command_for(Some(&advice))
    }

    /// What could not be checked for a pod that waits or a claim that is not bound, for lack of a listing.
    fn notes_on_clues(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (kind, why) in self.causes.unread_clues() {
            let unchecked = match kind {
                ClueKind::Event => "the errors of provisioners and kubelets (Events)",
                ClueKind::CsiNode => {
                    "which nodes run the CSI driver, and how many attachment slots they have (CSINodes)"
                }
                ClueKind::StorageClass => "whether a claim's StorageClass exists (StorageClasses)",
            };
            notes.push(format!("Could not check {unchecked}: {why}."));
        }
        if !notes.is_empty() && self.context.gaps.is_some() {
            notes.push(format!("To save these listings: {}", Commands::COLLECT_CLUES));
        }
        notes
    }

    /// A note for when PVs are taken over and no janitor leads. Only a janitor deletes such PVs.
    fn note_on_takeovers(&self) -> Option<String> {
        let is_vacant = self.context.leadership == Leadership::Vacant;
        if is_vacant { without_leader(self.judge, &self.context.commands) } else { None }
    }

    fn problems(&self) -> Vec<String> {
        one_for_each_fix(self.judge.inventory.faults().values())
    }

    fn command_for(&self, advice: Option<&Advice>) -> Option<String> {
        advice.map(|advice| self.context.commands.command(advice))
    }

    fn time_until(&self, moment: Timestamp) -> String {
        roughly(moment.after(self.judge.now))
    }
}
