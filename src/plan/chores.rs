//! Everything that a sweep does besides removing volumes.

use std::{collections::BTreeSet, time::Duration};

use super::{Chore, Memory, Next, Planner, Step, Subject, Wait, marks};
use crate::{
    inventory::{Coverage, Source},
    judge::Reason,
    model::{Class, DAY, InstanceId, InstanceState, Kind, Moment, Pod, SnapshotState, VolumeId, tags, to_the_second},
    ports::IDS_PER_CALL,
    stored::{
        snapshot::SafetySnapshot,
        state::{EXPEDITE_WINDOW, Expedited, Terminated},
    },
};

/// How long a terminated instance is remembered, at least. It stays while anything refers to it.
const TERMINATED_KEPT: Duration = DAY.saturating_mul(7);

impl<'a> Planner<'a> {
    pub fn chores(&self) -> Vec<Chore> {
        let inventory = self.judge.inventory;
        let mut chores: Vec<Chore> = inventory.pods.values().filter_map(|pod| self.stuck_pod(pod)).collect();
        if inventory.unknown.keys().all(|source| *source == Source::Snapshots) {
            chores.extend(self.remember_retained().into_iter().chain(self.update_state()));
            // A narrowed run, and above all a reviewed plan, takes nothing else away.
            if self.judge.policy.scope.is_everything() {
                chores.extend(self.forget_retained());
                chores.extend(inventory.snapshots.values().flatten().filter_map(|snapshot| self.age(snapshot)));
            }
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

    fn age(&self, snapshot: &'a SafetySnapshot) -> Option<Chore> {
        let judge = self.judge;
        if Some(snapshot.cluster_uid.as_str()) != judge.inventory.cluster_uid()
            || snapshot.state == SnapshotState::Pending
        {
            return None;
        }
        let case = judge.case(&snapshot.volume);
        let may_exist = case.volume.is_some() || case.verdict().finding.reason == Reason::Unconfirmed;
        let mark = marks::found(&case, &Memory::default()).filter(|_| may_exist);
        let (at, step, evidence) = match mark {
            // Kubernetes may delete the volume at any time, unseen, so retention keeps moving.
            Some(mark) if mark.id() == snapshot.mark_id && snapshot.state == SnapshotState::Completed => (
                snapshot.needed_at.plus(DAY),
                Step::ExtendSnapshot(snapshot.id.clone()),
                "its volume is still being worked on",
            ),
            Some(mark) if mark.last.is_some() => return None,
            _ => {
                let expires = snapshot.expires(judge.policy.config.snapshot.retention.0)?;
                (expires, Step::ExpireSnapshot(snapshot.id.clone()), "snapshot.retention has passed")
            }
        };
        // One that falls due later is found by a later listing, so an idle service stays idle.
        (at <= judge.inventory.listed_at).then(|| {
            let volume = BTreeSet::from([snapshot.volume.clone()]);
            let needs = Coverage { snapshots_of: volume.clone(), volumes: volume, ..Coverage::default() };
            Chore {
                subject: Subject::Snapshot(snapshot.id.clone()),
                next: Next::Do(step),
                needs,
                evidence: evidence.into(),
            }
        })
    }

    /// No tag records a reclaim policy, so once a Retain PV is deleted its disk would look leaked.
    fn remember_retained(&self) -> Option<Chore> {
        let inventory = self.judge.inventory;
        let batch = |wanted: &dyn Fn(&VolumeId) -> bool| -> BTreeSet<VolumeId> {
            inventory.retained.iter().filter(|id| wanted(id)).take(IDS_PER_CALL).cloned().collect()
        };
        let untagged = batch(&|id| {
            inventory.volumes.get(id).is_some_and(|v| !v.tags.contains_key(tags::RETAINED) && self.judge.owns(v))
        });
        let (next, volumes) = match untagged.is_empty() {
            true => {
                (Next::Identify, batch(&|id| !inventory.volumes.contains_key(id) && !inventory.absent.contains_key(id)))
            }
            false => (Next::Do(Step::RememberRetained(untagged.iter().cloned().collect())), untagged),
        };
        (!volumes.is_empty()).then(|| Chore {
            subject: Subject::RetainedTags,
            next,
            needs: Coverage { volumes, ..Coverage::default() },
            evidence: "their PVs are Retain, kept or protected".into(),
        })
    }

    fn forget_retained(&self) -> Option<Chore> {
        let tagged = self
            .judge
            .inventory
            .current_volumes()
            .filter(|v| v.tags.contains_key(tags::RETAINED) && self.judge.owns(v));
        let cases = tagged.map(|volume| self.judge.case(&volume.id));
        let obsolete = cases.filter(|case| !case.pvs.is_empty() && !case.pv_keeps_it());
        let volumes: BTreeSet<VolumeId> = obsolete.take(IDS_PER_CALL).map(|case| case.id.clone()).collect();
        (!volumes.is_empty()).then(|| Chore {
            subject: Subject::ObsoleteRetainedTags,
            next: Next::Do(Step::ForgetRetained(volumes.iter().cloned().collect())),
            needs: Coverage { volumes, ..Coverage::default() },
            evidence: "their PVs are no longer Retain, kept or protected".into(),
        })
    }

    fn update_state(&self) -> Option<Chore> {
        let (judge, inventory) = (self.judge, self.judge.inventory);
        let state = &inventory.state;
        let has_node = |id: &InstanceId| !judge.index.nodes_by_instance.get(id).is_empty();
        let terminated: Vec<_> = (inventory.instances.values())
            .filter(|instance| {
                instance.state == InstanceState::Terminated && !state.terminated.contains_key(&instance.id)
            })
            .map(|instance| {
                (instance.id.clone(), Terminated { seen: judge.now, ours: judge.has_our_tag(&instance.tags) })
            })
            .filter(|(id, terminated)| terminated.ours || has_node(id))
            .collect();
        let forgotten: Vec<_> = (state.terminated.iter())
            .filter(|(id, terminated)| {
                judge.now.after(terminated.seen) > TERMINATED_KEPT
                    && !has_node(id)
                    && !inventory.instances.contains_key(id)
            })
            .filter(|(id, _)| inventory.volumes.values().all(|volume| volume.attachment_to(id).is_none()))
            .map(|(id, _)| id.clone())
            .collect();
        let unexpedited: Vec<_> =
            state.expedited.iter().filter(|(id, order)| self.is_spent(id, order)).map(|(id, _)| id.clone()).collect();
        (terminated.len() + forgotten.len() + unexpedited.len() > 0).then(|| Chore {
            subject: Subject::SharedState,
            next: Next::Do(Step::UpdateState { terminated, forgotten, unexpedited }),
            needs: Coverage::default(),
            evidence: "EC2's instance states, and the verdicts on expedited volumes".into(),
        })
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
