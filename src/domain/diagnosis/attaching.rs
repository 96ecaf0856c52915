//! Why the disk of a scheduled pod is not attached to its node, or not mounted there.

use std::time::Duration;

use super::{
    Cause, Diagnoser, Name, ObjectKind, Obstacle, WayOut, obstacle,
    scheduling::{used_by, zones_of},
    slots::is_about_slots,
    starting::is_missing_from,
};
use crate::domain::{
    advice::Advice,
    judge::{Case, Reason},
    model::{AttachmentState, Class, MINUTE, Moment, Node, Pod, VolumeAttachment, WarningReason},
    text::some_of,
};

/// An attachment that is still attaching after this long counts as stuck.
const SLOWEST_ATTACH: Duration = MINUTE.saturating_mul(5);
/// A failure that lasts is reported at least every five minutes, so an older Event is about one that has ended.
const EVENT_LIFE: Duration = MINUTE.saturating_mul(15);

fn name_of(record: &VolumeAttachment) -> Name {
    Name::of(ObjectKind::VolumeAttachment, &record.meta)
}

impl<'a> Diagnoser<'a> {
    pub(super) fn not_attached(&self, pod: &'a Pod, cases: &[Case<'a>], node: &str) -> Option<Obstacle> {
        let reported = cases.iter().find_map(|case| {
            self.wrong_zone(case, node)
                .or_else(|| self.attached_elsewhere(case, node))
                .or_else(|| self.attach_error(pod, case, node))
                .or_else(|| self.attach_hangs(case))
                .or_else(|| self.kept_for_another_node(case, node))
        });
        reported.or_else(|| self.node_local_attach_error(pod, node)).or_else(|| self.mount_error(pod)).or_else(|| {
            if !self.has_waited_long(pod) {
                return None;
            }
            cases.iter().find_map(|case| self.stalled_without_error(pod, case, node))
        })
    }

    fn wrong_zone(&self, case: &Case, node: &str) -> Option<Obstacle> {
        let here = self.judge.inventory.cluster.nodes.get(node)?.zone.as_deref()?;
        let zones = zones_of(case);
        if zones.is_empty() || zones.contains(here) || (case.volume.is_some() && !is_missing_from(case, node)) {
            return None;
        }
        let message = format!("it is on {node} in {here}, but {} is in {}", case.id, some_of(zones));
        let next = case.pv().map_or(Advice::ListNodesByZone, |pv| Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta)));
        Some(Cause::WrongZone.because(message).advising(next))
    }

    /// The volume is attached to another instance. Kubernetes reports this as a Multi-Attach error.
    pub(super) fn attached_elsewhere(&self, case: &Case<'a>, node: &str) -> Option<Obstacle> {
        if case.volume?.shape.multi_attach || !is_missing_from(case, node) {
            return None;
        }
        let attachment = case.attachments().first()?;
        let id = case.id;
        let there = attachment.instance.as_ref()?;
        let situation = format!("it cannot start while {id} is attached to {there}");
        let is_there = |pod: &&Pod| pod.node.as_deref().and_then(|node| self.judge.instance_of(node)) == Some(there);
        if let Some(user) = case.pods().into_iter().filter(is_there).find(|pod| !pod.finished) {
            return Some(used_by(user, situation));
        }
        let old_node = case.nodes_of(attachment).first();
        if let Some(obstacle) = old_node.and_then(|old| self.still_mounted(case, old)) {
            return Some(obstacle);
        }
        let obstacle = Cause::AttachedElsewhere.because(format!("{situation}, where no pod uses it"));
        let is_old = |record: &&VolumeAttachment| self.judge.instance_of(&record.node) == Some(there);
        if let Some(record) = case.records().filter(is_old).find(|record| record.detach_error.is_some()) {
            return Some(obstacle.ended_by(WayOut::Of(Cause::DetachError)).deferring_to(name_of(record)));
        }
        // While anything holds the volume, `staleAttachments.action` does nothing.
        let obstacle = match case.holds(Class::StaleAttachment).into_iter().next() {
            Some(hold) => Obstacle {
                message: format!("{}; {}", obstacle.message, hold.message),
                next: hold.next,
                ..obstacle.ended_by(WayOut::Hold(hold.reason))
            },
            None => obstacle.advising(Advice::Explain(Name::new(ObjectKind::Volume, id))),
        };
        Some(obstacle.behind(Name::new(ObjectKind::Instance, there)))
    }

    /// Kubernetes neither detaches nor forgets a volume while the old node's kubelet reports it in use.
    fn still_mounted(&self, case: &Case, old: &Node) -> Option<Obstacle> {
        let name = old.meta.name();
        let has_pod = case.running_pods().iter().any(|pod| pod.node.as_deref() == Some(name));
        if !old.in_use.contains(case.id) || self.judge.node_is_down(name) || has_pod {
            return None;
        }
        let situation =
            format!("the kubelet of {name} still lists {} in volumesInUse, though no pod there uses it", case.id);
        let obstacle = if old.ready {
            Cause::StillMounted.because(situation).advising(Advice::ListPodsOn(name.into()))
        } else {
            Cause::StillMounted
                .because(format!("{situation}; that Node is not Ready, so its kubelet cannot update the list"))
                .advising(Advice::Describe(Name::of(ObjectKind::Node, &old.meta)))
                .ended_by(WayOut::Hold(Reason::NodeNotReady))
        };
        Some(obstacle.blaming(name))
    }

    fn attach_error(&self, pod: &Pod, case: &Case<'a>, node: &str) -> Option<Obstacle> {
        let record = case.records().find(|record| record.node == node);
        let (error, next) = match record {
            Some(record) => (record.attach_error.as_deref()?, Advice::Describe(name_of(record))),
            // The in-tree driver keeps no VolumeAttachment, and reports its errors in Events alone.
            None if is_missing_from(case, node) => {
                let names = [case.id.as_str()].into_iter().chain(case.pv().map(|pv| pv.meta.name()));
                let error = self.recent_warning(pod, WarningReason::FailedAttachVolume, names)?;
                // A Multi-Attach error only says that another node has the volume, and the later checks say which.
                if error.contains("Multi-Attach") {
                    return None;
                }
                (error, Advice::Describe(Name::of(ObjectKind::Pod, &pod.meta)))
            }
            None => return None,
        };
        let message = format!("the attacher cannot attach {} to {node}: \"{error}\"", case.id);
        if let Some(host) = self.judge.inventory.cluster.nodes.get(node)
            && (is_about_slots(error) || self.is_full(host))
        {
            return Some(self.no_slot(message, &[host]));
        }
        Some(self.no_driver(case, node).unwrap_or_else(|| Cause::AttachError.because(message).advising(next)))
    }

    /// A `local-ebs://` PV names no volume, so only its VolumeAttachment shows a fault.
    fn node_local_attach_error(&self, pod: &'a Pod, node: &str) -> Option<Obstacle> {
        let pvs = self.pvs_of(pod).filter(|pv| pv.is_node_local());
        let mut records = pvs.flat_map(|pv| self.judge.index.attachments_by_pv.iter(pv.meta.name()));
        let record = records.find(|record| record.node == node && record.attach_error.is_some())?;
        let message =
            format!("the attacher cannot use the local disk of {node}: \"{}\"", record.attach_error.as_ref()?);
        Some(Cause::AttachError.because(message).advising(Advice::Describe(name_of(record))))
    }

    fn attach_hangs(&self, case: &Case) -> Option<Obstacle> {
        let mut attaching = case.attachments().iter().filter(|it| it.state == AttachmentState::Attaching);
        let attachment = attaching.find(|it| self.judge.now.after(it.since) > SLOWEST_ATTACH)?;
        let id = case.id;
        let device = &attachment.device;
        let lasted = self.time_since(attachment.since);
        let message = format!("EC2 has shown {id} attaching as {device} for {lasted}");
        Some(Cause::Attaching.because(message).advising(Advice::DescribeVolume(id.clone())))
    }

    /// EC2 shows the volume free, but Kubernetes still believes that another node has it.
    fn kept_for_another_node(&self, case: &Case<'a>, node: &str) -> Option<Obstacle> {
        let id = case.id;
        let volume = case.volume?;
        if !volume.attachments.is_empty() || volume.shape.multi_attach {
            return None;
        }
        let nodes = &self.judge.inventory.cluster.nodes;
        let record = case.records().find(|record| record.node != node);
        let old_node = match record {
            Some(record) => nodes.get(&record.node),
            None => Some(nodes.values().find(|it| it.meta.name() != node && it.attached.contains(id))?),
        };
        let keeper = match record {
            Some(record) => format!("{} keeps it for {}", name_of(record), record.node),
            None => format!("the volumesAttached of {} still lists it", old_node?.meta.name()),
        };
        let message = format!("EC2 shows {id} free, but {keeper}");
        if let Some(mounted) = old_node.and_then(|old| self.still_mounted(case, old)) {
            return Some(Obstacle { message: format!("{message}; {}", mounted.message), ..mounted });
        }
        let mut obstacle = Cause::RecordElsewhere.because(message);
        if old_node.is_some_and(|old| old.ready) && record.is_none_or(|record| record.meta.deleted.is_none()) {
            obstacle = obstacle.ended_by(WayOut::ControllerMustDetach);
        }
        Some(match record {
            Some(record) => obstacle.deferring_to(name_of(record)),
            None => obstacle.advising(Advice::PrintNode(old_node?.meta.key.name.clone())),
        })
    }

    fn mount_error(&self, pod: &'a Pod) -> Option<Obstacle> {
        let names = self.pvs_of(pod).map(|pv| pv.meta.name()).chain(pod.inline.iter().map(|id| id.as_str()));
        let error = self.recent_warning(pod, WarningReason::FailedMount, names)?;
        let node = pod.node.as_deref()?;
        // A mount also fails if the disk is not attached or the driver is missing. Either is the better cause to show.
        let cases = Vec::from_iter(self.judge.volumes_of(pod).into_iter().map(|id| self.judge.case(id)));
        if cases.iter().any(|case| is_missing_from(case, node)) {
            return None;
        }
        let message = format!("the kubelet of {node} cannot mount its disk: \"{error}\"");
        let obstacle =
            Cause::MountError.because(message).advising(Advice::Describe(Name::of(ObjectKind::Pod, &pod.meta)));
        Some(cases.iter().find_map(|case| self.no_driver(case, node)).unwrap_or(obstacle))
    }

    /// The newest Event about the pod that mentions one of these names, if it is recent.
    fn recent_warning<'n>(
        &self,
        pod: &Pod,
        reason: WarningReason,
        names: impl Iterator<Item = &'n str>,
    ) -> Option<&str> {
        let names = Vec::from_iter(names);
        let mentions = |message: &str| message.split(['"', ' ', '/', '^']).any(|word| names.contains(&word));
        let warning = self.clues.warnings(&pod.meta, reason).into_iter().find(|it| mentions(&it.message))?;
        // Saved listings may have any age, so with them an old Event counts too.
        (self.gaps.is_some() || self.judge.now.after(warning.last_seen) < EVENT_LIFE).then_some(&warning.message)
    }

    fn no_driver(&self, case: &Case<'a>, node: &str) -> Option<Obstacle> {
        let driver = self.csi_driver_of(case).filter(|driver| self.lacks_driver(node, driver))?;
        let message = format!("{} needs the CSI driver {driver}, which does not run on {node}", case.id);
        Some(Cause::NoDriver.because(message).advising(Advice::ListDriverPods).blaming(driver))
    }

    /// The obstacle when nothing has reported an error. The cause is the first component that has not done its part.
    fn stalled_without_error(&self, pod: &Pod, case: &Case<'a>, node: &str) -> Option<Obstacle> {
        let id = case.id;
        let describe = Advice::Describe(Name::of(ObjectKind::Pod, &pod.meta));
        let Some(host) = self.judge.inventory.cluster.nodes.get(node) else {
            let message = format!("it waits for {id} on {node}, and that Node no longer exists");
            return Some(Cause::NodeGone.because(message).advising(Advice::CheckControllers));
        };
        if !host.ready {
            let message = format!("it waits for {id} on {node}, which is not Ready, so no kubelet mounts the disk");
            let obstacle =
                Cause::NodeUnreachable.because(message).advising(Advice::Describe(Name::new(ObjectKind::Node, node)));
            return Some(obstacle.ended_by(WayOut::MovePodOffNode).blaming(node));
        }
        if let Some(obstacle) = self.no_driver(case, node) {
            return Some(obstacle);
        }
        let record = case.records().find(|record| record.node == node);
        let is_missing = is_missing_from(case, node);
        let in_ec2 = self.judge.instance_of(node).and_then(|instance| case.volume?.attachment_to(instance));
        match (record, in_ec2.map(|attachment| attachment.state)) {
            (Some(record), _) if record.meta.deleted.is_some() => {
                let message = format!("{id} cannot be attached to {node} again until {} has gone", name_of(record));
                Some(Cause::AwaitingAttacher.because(message).deferring_to(name_of(record)))
            }
            (_, Some(state @ (AttachmentState::Attaching | AttachmentState::Detaching | AttachmentState::Busy))) => {
                let message = format!("it waits for {id} on {node}, and EC2 shows it {state} there");
                let cause = if state == AttachmentState::Attaching { Cause::Unknown } else { Cause::Attaching };
                Some(cause.because(message).advising(Advice::DescribeVolume(id.clone())))
            }
            (Some(record), _) if record.attached && is_missing => {
                let message = format!(
                    "{} says that {id} is attached to {node}, but {}; EC2 is right, and the attacher does not try \
                     again while that VolumeAttachment exists",
                    name_of(record),
                    self.in_ec2(record)
                );
                Some(
                    Cause::NotAttached
                        .because(message)
                        .advising(self.unless_from_files(Advice::Delete(name_of(record)), case)),
                )
            }
            (Some(record), _) if record.attached => None,
            (None, _) if is_missing && host.attached.contains(id) => {
                let message =
                    format!("the volumesAttached of {node} lists {id}, but EC2 does not show it there; EC2 is right");
                Some(
                    Cause::NotAttached
                        .because(message)
                        .advising(Advice::CheckControllers)
                        .ended_by(WayOut::ControllerMustDetach),
                )
            }
            _ if is_missing && self.is_full(host) => {
                Some(self.no_slot(format!("{id} cannot be attached to {node}, which has no free slot"), &[host]))
            }
            (Some(record), _) => {
                let message =
                    format!("the attacher of {} has not answered {}, for {id}", record.attacher, name_of(record));
                Some(
                    Cause::AwaitingAttacher
                        .because(message)
                        .advising(Advice::ListDriverPods)
                        .blaming(record.attacher.clone()),
                )
            }
            (None, _) if is_missing => Some(obstacle::awaiting_controller(&format!(
                "{id} has no VolumeAttachment on {node}, and is not attached there"
            ))),
            (None, _) if case.volume.is_none() && !host.attached.contains(id) => {
                let message =
                    format!("it waits for {id} on {node}; EC2 has not shown it, and it has no VolumeAttachment there");
                Some(Cause::Unknown.because(message).advising(describe))
            }
            // The disk is attached, so the pod waits for something else.
            (None, _) => None,
        }
    }
}
