//! Hands back what may be handed back, and removes the marks that nothing needs. The janitors must be paused first.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    domain::{
        inventory::{Inventory, Source},
        judge::Judge,
        model::{Cause, Fault, VolumeId},
        plan::{Planner, Unmarking},
        policy::Policy,
    },
    engine::{
        execute::{Gate, Writer},
        hand_back::{HandBack, HandedBack},
        observe::Observer,
        sweep::{Halt, OrderedWrite, Warrant},
    },
};

pub struct Uninstall<'a> {
    pub observer: &'a Observer,
    /// The gate is absent in a dry run.
    pub gate: Option<&'a Gate>,
    pub policy: &'a Policy,
    /// The person who ordered the uninstall, for the journal.
    pub by: &'a str,
}

pub struct Uninstalled {
    /// The result of the hand-back. Its `problems` also list the marks that could not be removed.
    pub handed_back: HandedBack,
    pub unmarking: Unmarking,
    /// The inventory as it was read after the hand-back.
    pub inventory: Inventory,
}

impl Uninstall<'_> {
    pub async fn run(&self) -> Result<Uninstalled, Fault> {
        let Self { observer, gate, policy, by } = *self;
        let hand_back = HandBack { observer, gate, policy, volumes: &BTreeSet::new(), by };
        let mut handed_back = hand_back.run().await?;
        let inventory = hand_back.read(handed_back.saw_ec2).await?;
        if let Some(fault) = inventory.faults().remove(&Source::State) {
            return Err(fault);
        }
        let judge = Judge::new(&inventory, policy, observer.pacer.clock.now());
        let unmarking = Planner::new(&judge).unmarking(&handed_back.returned.iter().cloned().collect());

        if let Some(gate) = gate {
            for (volume, mark_location) in &unmarking.volumes {
                let writer = self.writer(gate, vec![volume.clone()]);
                let result = self.retry(async || writer.unmark(mark_location.clone()).await).await;
                handed_back.problems.extend(result.err().map(|why| format!("{volume} keeps its mark: {why}")));
            }
            for record in &unmarking.records {
                let writer = self.writer(gate, Vec::new());
                let result = self.retry(async || writer.unmark_record(record.clone()).await).await;
                handed_back.problems.extend(result.err().map(|why| format!("{record} keeps its mark: {why}")));
            }
        }
        Ok(Uninstalled { handed_back, unmarking, inventory })
    }

    fn writer<'g>(&self, gate: &'g Gate, volumes: Vec<VolumeId>) -> Writer<'g, OrderedWrite> {
        let evidence = json!({"message": format!("ordered by {}", self.by)});
        Writer::new(gate, Warrant::order("uninstall", volumes, evidence), Default::default())
    }

    /// Repeats a write that removes a mark. An object that has gone or been replaced counts as a success, because it
    /// has no mark left.
    async fn retry(&self, write: impl AsyncFn() -> Result<(), Halt>) -> Result<(), Fault> {
        match self.observer.pacer.retry(async || write().await.map_err(Fault::from)).await {
            Err(fault) if matches!(fault.cause, Cause::NotFound | Cause::Conflict) => Ok(()),
            result => result,
        }
    }
}
