//! Returns taken-over PVs to their provisioner, as far as the judge allows.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::{
    domain::{
        inventory::{Inventory, Source},
        judge::{Finding, Judge},
        model::{Cause, Fault, Kind, NewDeleter, Pv, Symbol, VolumeId},
        policy::Policy,
        stored::takeover,
    },
    engine::{
        execute::{Gate, Writer},
        observe::Observer,
        sweep::{EVIDENCE_LIFE, Halt, Warrant},
    },
};

/// How often to try each PV. A write can fail because the PV's status has changed since it was read.
const TRIES: usize = 5;

pub struct HandBack<'a> {
    pub observer: &'a Observer,
    /// The gate is absent in a dry run.
    pub gate: Option<&'a Gate>,
    pub policy: &'a Policy,
    /// The volumes whose PVs are to be handed back. An empty set means every PV.
    pub volumes: &'a BTreeSet<VolumeId>,
    /// The person who gave the order.
    pub by: &'a str,
}

#[derive(Default)]
pub struct HandedBack {
    pub returned: Vec<Symbol>,
    /// The PVs that the judge leaves taken over, by name.
    pub left: BTreeMap<Symbol, Finding>,
    pub problems: Vec<String>,
    /// Whether EC2 could be read.
    pub saw_ec2: bool,
}

/// What is carried from one pass over the PVs to the next. Each pass follows a fresh read of the cluster.
#[derive(Default)]
struct Passes {
    result: HandedBack,
    /// The PVs that need no further try, whether or not they were handed back.
    settled: BTreeSet<Symbol>,
    tries: BTreeMap<Symbol, usize>,
}

impl HandBack<'_> {
    pub async fn run(&self) -> Result<HandedBack, Fault> {
        let mut passes = Passes::default();
        let mut inventory = self.read(true).await?;
        let has_pv = |id: &VolumeId| inventory.cluster.pvs.values().any(|pv| pv.volume.as_ref() == Some(id));
        passes
            .result
            .problems
            .extend(self.volumes.iter().filter(|id| !has_pv(id)).map(|id| format!("no PV names {id}")));
        loop {
            let judge = Judge::new(&inventory, self.policy, self.observer.pacer.clock.now());
            passes.result.saw_ec2 = judge.sees_ec2();
            if self.pass(&judge, &mut passes).await {
                return Ok(passes.result);
            }
            // If EC2 could not be read, it is not asked again: that would only take a long time.
            match self.read(judge.sees_ec2()).await {
                Ok(newer) => inventory = newer,
                Err(fault) => {
                    passes.result.problems.push(format!("the other PVs are not handed back: {fault}"));
                    return Ok(passes.result);
                }
            }
        }
    }

    pub(super) async fn read(&self, with_ec2: bool) -> Result<Inventory, Fault> {
        if !with_ec2 {
            let kinds =
                Source::all().filter_map(|source| if let Source::Objects(kind) = source { Some(kind) } else { None });
            return self.observer.list_kinds_and_settings(&Vec::from_iter(kinds)).await;
        }
        let inventory = self.observer.list(true, &BTreeSet::new()).await.inventory;
        let mut faults = inventory.faults();
        if let Some(fault) = faults.remove(&Source::Objects(Kind::PersistentVolume)) {
            return Err(fault);
        }
        if let Some(fault) = faults.values().next() {
            tracing::warn!("{fault}");
        }
        Ok(inventory)
    }

    /// Hands back PVs for at most [`EVIDENCE_LIFE`], after which the read behind `judge` is too old. That time counts
    /// from the end of the read, because the listing of a large cluster alone takes longer.
    ///
    /// Returns false if some PV needs another read. Returns true if all PVs are settled, or if an outage has used up a
    /// PV's tries.
    async fn pass(&self, judge: &Judge<'_>, passes: &mut Passes) -> bool {
        let clock = self.observer.pacer.clock;
        let expires = clock.instant() + EVIDENCE_LIFE;
        let mut is_done = true;
        for pv in judge.inventory.cluster.pvs.values() {
            let name = &pv.meta.key.name;
            let is_named = pv.volume.as_ref().is_some_and(|id| self.volumes.contains(id));
            if passes.settled.contains(name) || !(is_named || self.volumes.is_empty()) {
                continue;
            } else if clock.instant() > expires {
                return false;
            }
            let tries = passes.tries.get(name).copied().unwrap_or_default();
            let result = match (takeover::hand_back(pv), judge.refusal_of_hand_back(pv, is_named)) {
                (_, Some(refusal)) => {
                    passes.result.left.insert(name.clone(), refusal);
                    Ok(false)
                }
                // There is nothing to change. If an earlier try seemed to fail, its write went through and only the
                // reply was lost.
                (Ok(None), None) => Ok(tries > 0),
                (Ok(Some(change)), None) => self.write(pv, change).await.map(|()| true),
                (Err(why), None) => Err(Halt::Call(
                    Fault::refusal(why).fixed_by("set pv.kubernetes.io/provisioned-by to its provisioner by hand"),
                )),
            };
            match result {
                Ok(true) => passes.result.returned.push(name.clone()),
                Ok(false) => {}
                Err(Halt::Call(fault)) if tries + 1 < TRIES && may_work_next_time(&fault) => {
                    passes.tries.insert(name.clone(), tries + 1);
                    is_done = false;
                    if fault.is_outage() {
                        return false;
                    }
                    continue;
                }
                Err(halt) => {
                    let fault = Fault::from(halt);
                    passes.result.problems.push(format!("PV {name} is not handed back: {fault}"));
                    if fault.is_outage() {
                        let rest = "other PVs may still be taken over; run the command again when the API answers";
                        passes.result.problems.push(rest.into());
                        return true;
                    }
                }
            }
            passes.settled.insert(name.clone());
        }
        is_done
    }

    async fn write(&self, pv: &Pv, change: NewDeleter) -> Result<(), Halt> {
        let Some(gate) = self.gate else { return Ok(()) };
        let evidence = json!({"message": format!("ordered by {}", self.by), "pv": pv.meta.name()});
        let warrant = Warrant::order("hand-back", Vec::from_iter(pv.volume.clone()), evidence);
        Writer::new(gate, warrant, Default::default()).set_deleter(change).await
    }
}

fn may_work_next_time(fault: &Fault) -> bool {
    fault.is_transient() || matches!(fault.cause, Cause::Conflict | Cause::NotFound)
}
