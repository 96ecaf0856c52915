//! Everything that a sweep does besides removing volumes.

use std::{collections::BTreeSet, time::Duration};

use super::{Chore, Memory, Next, Planner, Recall, StateChange, Step, Subject, Wait};
use crate::{
    inventory::{Coverage, Source},
    judge::Reason,
    model::{Class, DAY, InstanceId, InstanceState, Kind, Moment, Pod, VolumeId, to_the_second},
    stored::state::{EXPEDITE_WINDOW, Expedited, MOST_TERMINATED, Terminated},
};

/// How long a terminated instance is remembered, if there is room. It stays while anything refers to it.
const TERMINATED_KEPT: Duration = DAY.saturating_mul(7);

impl<'a> Planner<'a> {
    pub fn chores(&self, recall: Recall) -> Vec<Chore> {
        let inventory = self.judge.inventory;
        let mut chores: Vec<Chore> = inventory.pods.values().filter_map(|pod| self.stuck_pod(pod)).collect();
        // What protects goes on with whatever can be read.
        chores.extend(self.remember_retained());
        let is_whole = inventory.unknown.keys().all(|source| *source == Source::Snapshots);
        // A narrowed run, and above all a reviewed plan, takes nothing else away.
        let may_forget = is_whole && self.judge.policy.scope.is_everything();
        chores.extend(self.update_state(recall, is_whole, may_forget));
        if may_forget {
            chores.extend(self.forget_retained());
        }
        for snapshot in inventory.snapshots.values().flatten().filter(|_| is_whole) {
            let memory = recall(&Subject::Volume(snapshot.volume.clone()));
            chores.extend(self.age(snapshot, memory.unwrap_or(&Memory::default())));
        }
        chores
    }

    fn stuck_pod(&self, pod: &'a Pod) -> Option<Chore> {
        let deadline = self.judge.deletable_at(pod)?;
        let node = pod.node.as_ref()?;
        let instance = self.judge.instance_of(node)?;
        let next = match self.as_of >= deadline {
            true => Next::Do(Step::DeletePod {
                pod: pod.meta.reference(Kind::Pod),
                node: self.judge.inventory.nodes.get(node)?.meta.reference(Kind::Node),
            }),
            false => Next::Wait(Wait::Grace(deadline)),
        };
        let needs = Coverage {
            volumes: self.judge.volumes_of(pod).into_iter().cloned().collect(),
            instances: [instance.clone()].into(),
            nodes: [node.clone()].into(),
            namespaces: [pod.meta.key.namespace.clone()].into(),
            ..Coverage::default()
        };
        let evidence = format!(
            "its deletion deadline was {}, and {instance}, the host of {node}, is down",
            to_the_second(deadline)
        );
        Some(Chore { subject: Subject::Pod(pod.meta.key.clone()), next, needs, evidence })
    }

    fn update_state(&self, recall: Recall, is_whole: bool, may_forget: bool) -> Option<Chore> {
        let state = &self.judge.inventory.state;
        if self.judge.inventory.unknown.contains_key(&Source::State) {
            return None;
        }
        let terminated = self.newly_terminated();
        let spent = state.expedited.iter().filter(|(id, order)| is_whole && self.is_spent(id, order));
        let mut change = StateChange {
            forgotten: if is_whole { self.terminated_to_forget(terminated.len()) } else { BTreeSet::new() },
            terminated,
            unexpedited: spent.map(|(id, _)| id.clone()).collect(),
            retained: self.untaggable(recall),
            unretained: BTreeSet::new(),
        };
        // By itself, because it takes a fresh read and no pause, for which the rest must not wait.
        if change == StateChange::default() && may_forget && !self.is_paused() {
            change.unretained = self.remembered_in_vain();
        }
        (change != StateChange::default()).then(|| Chore {
            subject: Subject::SharedState,
            needs: Coverage { volumes: change.unretained.clone(), ..Coverage::default() },
            next: Next::Do(Step::UpdateState(change)),
            evidence: "EC2's instance states, and the verdicts on expedited and retained volumes".into(),
        })
    }

    fn has_node(&self, id: &InstanceId) -> bool {
        !self.judge.index.nodes_by_instance.get(id).is_empty()
    }

    fn newly_terminated(&self) -> Vec<(InstanceId, Terminated)> {
        let (judge, inventory) = (self.judge, self.judge.inventory);
        (inventory.instances.values())
            .filter(|host| {
                host.state == InstanceState::Terminated && !inventory.state.terminated.contains_key(&host.id)
            })
            .map(|host| (host.id.clone(), Terminated { seen: judge.now, ours: judge.has_our_tag(&host.tags) }))
            .filter(|(id, terminated)| terminated.ours || self.has_node(id))
            .collect()
    }

    /// Of those that nothing refers to: the old, and as many more as leave room for the newcomers.
    fn terminated_to_forget(&self, newcomers: usize) -> BTreeSet<InstanceId> {
        let (now, inventory) = (self.judge.now, self.judge.inventory);
        let known = &inventory.state.terminated;
        let excess = (known.len() + newcomers).saturating_sub(MOST_TERMINATED);
        let is_old = |terminated: &Terminated| now.after(terminated.seen) > TERMINATED_KEPT;
        let mut idle: Vec<_> = (known.iter())
            .filter(|(_, terminated)| excess > 0 || is_old(terminated))
            .filter(|(id, _)| !self.has_node(id) && !inventory.instances.contains_key(id))
            .collect();
        if !idle.is_empty() {
            let attachments = inventory.volumes.values().flat_map(|volume| &volume.attachments);
            let attached: BTreeSet<_> = attachments.filter_map(|attachment| attachment.instance.as_ref()).collect();
            idle.retain(|(id, _)| !attached.contains(id));
        }
        idle.sort_by_key(|(_, terminated)| terminated.seen);
        let going =
            idle.into_iter().enumerate().filter(|(place, (_, terminated))| *place < excess || is_old(terminated));
        going.map(|(_, (id, _))| id.clone()).collect()
    }

    /// An order to expedite ends with the orphanhood that it was given for.
    fn is_spent(&self, id: &VolumeId, order: &Expedited) -> bool {
        let case = self.judge.case(id);
        if case.binding(Class::Released) == order.binding {
            let verdict = case.verdict();
            verdict.ends_orphanhood() || verdict.finding.reason == Reason::Cleared
        } else {
            // The order may be about a PV that this process has yet to hear of.
            self.judge.now.after(order.at) > EXPEDITE_WINDOW
        }
    }
}
