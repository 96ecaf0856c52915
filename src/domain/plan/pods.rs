//! The deletion of a pod that is stuck on a host that is down.

use super::{Destructive, Next, Planner, Step, Task, Wait};
use crate::domain::{
    inventory::Coverage,
    judge::PodVerdict,
    model::{Kind, Pod, to_the_second},
};

impl<'a> Planner<'a> {
    pub(super) fn of_pod(&self, pod: &'a Pod) -> Option<Task<'a>> {
        let PodVerdict::Delete(deadline) = self.judge.verdict_on_pod(pod) else { return None };
        let node = pod.node.as_ref()?;
        let instance = self.judge.instance_of(node)?;
        let next = if self.as_of >= deadline {
            Next::Do(Step::Destructive(Destructive::DeletePod {
                pod: pod.meta.reference(Kind::Pod),
                node: self.judge.inventory.cluster.nodes.get(node)?.meta.reference(Kind::Node),
            }))
        } else {
            Next::Wait(Wait::Grace(deadline))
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
        Some(Task::new(next, needs, evidence))
    }
}
