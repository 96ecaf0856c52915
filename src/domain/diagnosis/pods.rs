//! Why a pod stays Terminating.

use std::time::Duration;

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle, obstacle};
use crate::domain::{
    advice::Advice,
    model::{InstanceId, InstanceState, Node, Pod, Timestamp, VolumeId},
};

/// The first Kubernetes 1.x in which the out-of-service taint works without a feature gate.
const OUT_OF_SERVICE_SINCE: u32 = 26;

/// When the pod's deletion was requested. Its deletionTimestamp is later: that is the end of its grace period.
pub fn deletion_asked(pod: &Pod) -> Option<Timestamp> {
    pod.meta.deleted?.checked_sub(Duration::from_secs(pod.deletion_grace.into())).ok()
}

impl<'a> Diagnoser<'a> {
    pub(super) fn of_pod(&self, pod: &'a Pod) -> Option<Obstacle> {
        match (pod.meta.deleted, &pod.node) {
            (Some(deadline), _) => Some(self.terminating(pod, deadline).since(deletion_asked(pod))),
            (None, _) if pod.finished => None,
            (None, _) => self.cannot_start(pod),
        }
    }

    fn terminating(&self, pod: &'a Pod, deadline: Timestamp) -> Obstacle {
        let judge = self.judge;
        // When the kubelet has finished with a pod, it sets the grace period to zero.
        let only_finalizers_remain = pod.deletion_grace == 0 && !pod.meta.finalizers.is_empty();
        let name = match pod.node.as_deref() {
            Some(name) if !only_finalizers_remain => name,
            _ => return obstacle::finalizers(&Name::of(ObjectKind::Pod, &pod.meta), &pod.meta.finalizers),
        };
        let Some(node) = judge.inventory.cluster.nodes.get(name) else {
            let message = format!(
                "its Node {name} no longer exists; kube-controller-manager deletes such pods within about a minute, \
                 so if it stays, check that it runs"
            );
            return Cause::NodeGone.because(message).advising(Advice::CheckControllers);
        };
        match &node.instance {
            Some(instance) if judge.is_down(instance) => self.on_down_host(pod, node, instance),
            _ if judge.now < deadline => {
                let doubt = if node.ready { String::new() } else { format!(", though {name} is not Ready") };
                Cause::GracePeriod.because(format!(
                    "it has {} left of its grace period to shut down{doubt}",
                    self.time_until(deadline)
                ))
            }
            _ if !node.ready => self.on_unreachable_node(node),
            _ => Cause::KubeletNotFinishing
                .because(format!(
                    "its grace period ended {} ago and {name} is Ready, but the kubelet has not finished it; \
                     look in the kubelet's log there for a container that will not die or a mount that is busy",
                    self.time_since(deadline)
                ))
                .advising(Advice::Describe(Name::of(ObjectKind::Pod, &pod.meta))),
        }
    }

    fn on_down_host(&self, pod: &'a Pod, node: &Node, instance: &InstanceId) -> Obstacle {
        let name = node.meta.name();
        let state =
            self.judge.inventory.account.instances.get(instance).map_or(InstanceState::Terminated, |found| found.state);
        let down = |advice: &str| {
            Cause::InstanceDown
                .because(format!("the instance of {name} is {state}, so no kubelet will finish it; {advice}"))
        };
        if self.minor_version.is_none_or(|minor| minor < OUT_OF_SERVICE_SINCE) {
            let force = Advice::ForceDelete(Name::of(ObjectKind::Pod, &pod.meta));
            let obstacle = down("nothing runs there, so it is safe to force").advising(force);
            self.advise_retain_first(obstacle, self.judge.volumes_of(pod))
        } else if node.out_of_service {
            down("the Node is tainted out-of-service, so check that kube-controller-manager runs")
                .advising(Advice::CheckControllers)
        } else {
            let undo = if state == InstanceState::Stopped { " (remove it if the instance comes back)" } else { "" };
            let obstacle = down(&format!("the out-of-service taint frees the Node's pods and volumes{undo}"))
                .advising(Advice::TaintOutOfService(name.into()));
            let volumes = self.judge.inventory.account.volumes.values();
            let attached = volumes.filter(|it| it.attachment_to(instance).is_some()).map(|it| &it.id);
            self.advise_retain_first(obstacle, attached.chain(self.judge.volumes_of(pod)))
        }
    }

    /// Changes the advice to "first set the PV to Retain" if following it would let Kubernetes delete a volume that
    /// another PV wants. `freed` has the volumes that the original advice would detach.
    pub(super) fn advise_retain_first(
        &self,
        obstacle: Obstacle,
        freed: impl IntoIterator<Item = &'a VolumeId>,
    ) -> Obstacle {
        let conflict = freed.into_iter().find_map(|id| Some((id, self.judge.case(id).conflicting_pv()?)));
        let Some((id, pv)) = conflict else { return obstacle };
        let message = format!(
            "{}, but first set PV {} to Retain, or Kubernetes deletes {id}, which another PV wants",
            obstacle.message,
            pv.meta.name()
        );
        Obstacle { message, ..obstacle.advising(Advice::RetainPv(pv.meta.key.name.clone())) }
    }

    fn on_unreachable_node(&self, node: &Node) -> Obstacle {
        let name = node.meta.name();
        let host = match &node.instance {
            Some(id) => match self.judge.inventory.account.instances.get(id) {
                Some(instance) => format!("its instance is {}", instance.state),
                None => "the state of its instance is unknown".into(),
            },
            None => "it names no EC2 instance".into(),
        };
        let message = format!(
            "{name} is not Ready, but {host}, so the pod may still be writing; do not force it: \
             bring the node back, or stop the instance"
        );
        Cause::NodeUnreachable.because(message).advising(match &node.instance {
            Some(id) => Advice::DescribeInstanceStatus(id.clone()),
            None => Advice::Describe(Name::new(ObjectKind::Node, name)),
        })
    }
}
