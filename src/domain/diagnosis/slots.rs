//! Who holds the attachment slots that a pod needs.

use std::collections::BTreeMap;

use super::{Cause, Diagnoser, Obstacle, WayOut};
use crate::domain::{
    advice::{Advice, SweepOrder},
    inventory::Source,
    model::{Action, CSI_DRIVERS, Class, InstanceId, Node, Pod},
    text::{count, some_of},
};

const SCHEDULER_REFUSAL: &str = "exceed max volume count";
/// How EC2 and the drivers say that an instance takes no more volumes, in lower case.
const ATTACHER_REFUSALS: [&str; 5] =
    ["attachmentlimitexceeded", "attachment limit", "resourceexhausted", "no more devices", "no names available"];

/// The slots of one instance that the cluster's volumes hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsedSlots {
    /// The slots that all volumes hold, not counting the root disk.
    all: usize,
    /// The slots that orphans hold, which nothing on the node uses.
    orphans: usize,
    /// The slots of those orphans that a sweep with no grace period would detach.
    freeable: usize,
}

pub(super) fn is_about_slots(attach_error: &str) -> bool {
    let error = attach_error.to_lowercase();
    ATTACHER_REFUSALS.iter().any(|words| error.contains(words))
}

impl<'a> Diagnoser<'a> {
    /// The obstacle if the scheduler says that no Node has a free attachment slot. `candidates` are the Nodes that the
    /// pod's disks allow, or None if they allow any Node.
    pub(super) fn scheduler_finds_no_slot(&self, pod: &Pod, candidates: Option<&[&'a Node]>) -> Option<Obstacle> {
        let refusal = pod.unschedulable.as_ref().filter(|refusal| refusal.contains(SCHEDULER_REFUSAL))?;
        let all = Vec::from_iter(self.judge.inventory.cluster.nodes.values().map(AsRef::as_ref));
        let situation = format!("no Node that it could run on has a free attachment slot: \"{refusal}\"");
        Some(self.no_slot(situation, candidates.unwrap_or(&all)))
    }

    /// Whether EC2 shows as many volumes on the node as its CSI driver allows.
    pub(super) fn is_full(&self, node: &Node) -> bool {
        self.limit_of(node).is_some_and(|limit| self.taken_on(node).all >= limit)
    }

    /// The obstacle `no-slot`, with the number of slots that orphans hold on these nodes.
    pub(super) fn no_slot(&self, situation: String, nodes: &[&Node]) -> Obstacle {
        let mut crowded = Vec::from_iter(nodes.iter().map(|node| (node, self.taken_on(node))));
        crowded.retain(|(_, taken)| taken.orphans > 0);
        crowded.sort_by_key(|(_, taken)| std::cmp::Reverse(taken.orphans));
        if crowded.is_empty() {
            let is_known = !self.judge.inventory.lacks(Source::Volumes);
            let finding =
                if is_known { "no orphan holds a slot there" } else { "EC2 was not read, so orphans may hold some" };
            let obstacle = Cause::NoSlot.because(format!("{situation}; {finding}")).ended_by(WayOut::AddSlots);
            return obstacle.advising(if is_known { Advice::ListNodesByZone } else { Advice::Audit });
        }
        let places = crowded.iter().map(|(node, taken)| match self.limit_of(node) {
            Some(limit) => format!("{} of {limit} on {}", taken.orphans, node.meta.name()),
            None => format!("{} on {}", taken.orphans, node.meta.name()),
        });
        let orphans: usize = crowded.iter().map(|(_, taken)| taken.orphans).sum();
        let freeable: usize = crowded.iter().map(|(_, taken)| taken.freeable).sum();
        let (cure, next) = if freeable == 0 {
            ("no sweep frees any of them at once, and the audit says why".to_owned(), Advice::Audit)
        } else {
            (
                format!("a sweep frees {freeable}"),
                Advice::Sweep(SweepOrder { skips_grace: true, ..SweepOrder::default() }),
            )
        };
        let message = format!("{situation}; orphans hold {} ({}); {cure}", count(orphans, "slot"), some_of(places));
        Cause::NoSlot.because(message).advising(next).ended_by(WayOut::FreeSlotsOfOrphans)
    }

    fn limit_of(&self, node: &Node) -> Option<usize> {
        let drivers = &self.clues.csi_nodes.get(node.meta.name())?.drivers;
        CSI_DRIVERS.iter().find_map(|driver| *drivers.get(*driver)?)
    }

    fn taken_on(&self, node: &Node) -> UsedSlots {
        let slots = self.slots.get_or_init(|| self.count_slots());
        node.instance.as_ref().and_then(|instance| slots.get(instance)).copied().unwrap_or_default()
    }

    fn count_slots(&self) -> BTreeMap<&'a InstanceId, UsedSlots> {
        let mut slots = BTreeMap::<_, UsedSlots>::new();
        for case in self.judge.volume_ids().into_iter().map(|id| self.judge.case(id)) {
            if case.attachments().is_empty() {
                continue;
            }
            let verdict = case.verdict();
            let unwanted = case.unwanted_attachments();
            // The driver's limit already leaves out the disks that a node was launched with.
            for attachment in case.attachments().iter().filter(|it| !case.pvs.is_empty() || !it.delete_on_termination) {
                let Some(instance) = &attachment.instance else { continue };
                let taken = slots.entry(instance).or_default();
                taken.all += 1;
                if verdict.class.is_some() && unwanted.contains(&attachment) {
                    taken.orphans += 1;
                    // `--grace-period` shortens the wait only for released volumes.
                    if verdict.class == Some(Class::Released) && verdict.action != Action::None {
                        taken.freeable += 1;
                    }
                }
            }
        }
        slots
    }
}
