//! What to add to the shared state, and what to remove from it.

use std::{collections::BTreeSet, time::Duration};

use super::{Destructive, Next, Planner, Protective, Recall, StateChange, Step, Task};
use crate::domain::{
    inventory::{Coverage, Source},
    judge::Reason,
    model::{Class, DAY, InstanceId, InstanceState, Moment, VolumeId},
    stored::{
        settings::{Published, Publisher},
        state::{EXPEDITE_WINDOW, Expedited, MOST_TERMINATED, Terminated},
    },
};

/// How long a terminated instance is remembered, if there is room. It stays while anything refers to it.
const TERMINATED_KEPT: Duration = DAY.saturating_mul(7);

impl<'a> Planner<'a> {
    pub(super) fn of_state(&self, recall: Recall) -> Option<Task<'a>> {
        let inventory = self.judge.inventory;
        let is_whole = self.sees_everything();
        if inventory.lacks(Source::State) {
            return None;
        }
        let settled = if is_whole { self.settlement() } else { None };
        let removal_events = self.removal_events(settled.as_ref());
        if !self.judge.policy.order.tends_cluster() {
            let change = StateChange { settled: Some(settled?), removal_events, ..StateChange::default() };
            return Some(update(change, "the volumes that are gone, or that stay after all"));
        }
        let terminated = self.newly_terminated();
        let spent = inventory.cluster.state.expedited.iter().filter(|(id, order)| is_whole && self.is_spent(id, order));
        let change = StateChange {
            forgotten: if is_whole { self.terminated_to_forget(terminated.len()) } else { BTreeSet::new() },
            terminated,
            unexpedited: spent.map(|(id, _)| id.clone()).collect(),
            retained: self.untaggable(recall),
            settled,
            removal_events,
            published: self.unpublished(),
        };
        if change != StateChange::default() {
            return Some(update(
                change,
                "the configuration, EC2's instance states, and the verdicts on expedited, retained and started volumes",
            ));
        }
        let volumes = self.retained_to_forget();
        if volumes.is_empty() || !self.may_tidy() {
            return None;
        }
        let next = Next::Do(Step::Destructive(Destructive::ForgetRetainedInState(volumes.clone())));
        Some(Task::new(
            next,
            Coverage { volumes, ..Coverage::default() },
            "each is tagged now, gone, or no longer kept",
        ))
    }

    /// This run's entry in the published settings, if the state lacks it.
    fn unpublished(&self) -> Option<(Publisher, Published)> {
        let (publisher, own) = self.judge.policy.to_publish()?;
        let known = self.judge.inventory.cluster.state.settings.entries.get(&publisher);
        known.is_none_or(|known| !known.has_the_same_settings_as(&own)).then_some((publisher, own))
    }

    fn has_node(&self, id: &InstanceId) -> bool {
        !self.judge.index.nodes_by_instance.get(id).is_empty()
    }

    fn newly_terminated(&self) -> Vec<(InstanceId, Terminated)> {
        let judge = self.judge;
        let inventory = self.judge.inventory;
        (inventory.account.instances.values())
            .filter(|host| {
                host.state == InstanceState::Terminated && !inventory.cluster.state.terminated.contains_key(&host.id)
            })
            .map(|host| (host.id.clone(), Terminated { seen: judge.now, ours: judge.has_our_tag(&host.tags) }))
            .filter(|(id, terminated)| terminated.ours || self.has_node(id))
            .collect()
    }

    /// The terminated instances to forget. Only instances that nothing refers to are forgotten: all the old ones, and
    /// as many others as are needed to make room for `newcomers` new entries.
    fn terminated_to_forget(&self, newcomers: usize) -> BTreeSet<InstanceId> {
        let now = self.judge.now;
        let inventory = self.judge.inventory;
        let known = &inventory.cluster.state.terminated;
        let excess = (known.len() + newcomers).saturating_sub(MOST_TERMINATED);
        let is_old = |terminated: &Terminated| now.after(terminated.seen) > TERMINATED_KEPT;
        let mut idle: Vec<_> = (known.iter())
            .filter(|(_, terminated)| excess != 0 || is_old(terminated))
            .filter(|(id, _)| !self.has_node(id) && !inventory.account.instances.contains_key(id))
            .collect();
        if !idle.is_empty() {
            let attachments = inventory.account.volumes.values().flat_map(|volume| &volume.attachments);
            let attached: BTreeSet<_> = attachments.filter_map(|attachment| attachment.instance.as_ref()).collect();
            idle.retain(|(id, _)| !attached.contains(id));
        }
        idle.sort_by_key(|(_, terminated)| terminated.seen);
        let going =
            idle.into_iter().enumerate().filter(|(position, (_, terminated))| *position < excess || is_old(terminated));
        going.map(|(_, (id, _))| id.clone()).collect()
    }

    /// Whether an order to expedite is no longer needed, because the volume has stopped being the orphan that the order
    /// was given for.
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

fn update<'a>(change: StateChange, why: &str) -> Task<'a> {
    Task::new(Next::Do(Step::Protective(Protective::UpdateState(change.into()))), Coverage::default(), why)
}
