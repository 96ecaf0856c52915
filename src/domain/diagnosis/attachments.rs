//! Why a VolumeAttachment cannot end, and why a Node that is being deleted stays.

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle, obstacle};
use crate::domain::text::some_of;
use crate::domain::{
    advice::Advice,
    inventory::Absence,
    model::{Node, VolumeAttachment},
};

impl<'a> Diagnoser<'a> {
    pub(super) fn of_record(&self, record: &'a VolumeAttachment) -> Option<Obstacle> {
        let judge = self.judge;
        let name = Name::of(ObjectKind::VolumeAttachment, &record.meta);
        if !judge.is_ending(record) {
            return None;
        }
        let node = &record.node;
        let in_ec2 = self.in_ec2(record);
        let look =
            judge.volume_of(record).map_or(Advice::Describe(name.clone()), |id| Advice::DescribeVolume(id.clone()));
        let detach_error = if record.meta.deleted.is_some() { record.detach_error.as_ref() } else { None };
        let obstacle = match (detach_error, &record.pv) {
            // Without its PV every detach fails, so the missing PV is a better cause to show than the error.
            (_, Some(pv)) if judge.pv_is_gone(record) => {
                Cause::PvGone.because(format!("its PV {pv} no longer exists; {in_ec2}")).advising(look)
            }
            (Some(error), _) => Cause::DetachError
                .because(format!("the attacher cannot detach it from {node}: \"{error}\"; {in_ec2}"))
                .advising(look),
            _ if !judge.inventory.cluster.nodes.contains_key(node) => {
                Cause::NodeGone.because(format!("its Node {node} no longer exists; {in_ec2}")).advising(look)
            }
            _ => obstacle::finalizers(&name, &record.meta.finalizers),
        };
        Some(obstacle.since(record.meta.deleted))
    }

    /// Says what EC2 shows of the VolumeAttachment's volume.
    pub fn in_ec2(&self, record: &'a VolumeAttachment) -> String {
        let judge = self.judge;
        let Some(case) = judge.volume_of(record).map(|id| judge.case(id)) else {
            let is_gone = judge.inventory.traced.contains_key(record.meta.name());
            return if is_gone { "EC2 has no volume that fits its name" } else { "its volume is unknown" }.into();
        };
        let hosts = case
            .attachments()
            .iter()
            .map(|attachment| case.nodes_of(attachment).first().map_or(attachment.host(), |node| node.meta.name()));
        match case.volume {
            Some(volume) if volume.attachments.is_empty() => format!("EC2 shows {} free", case.id),
            Some(_) => format!("EC2 shows {} on {}", case.id, some_of(hosts)),
            None if case.absence() == Some(Absence::Gone) => format!("EC2 has no {}", case.id),
            None => format!("what EC2 shows of {} is unknown", case.id),
        }
    }

    pub fn records_on(&self, node: &str) -> Vec<&'a VolumeAttachment> {
        self.judge
            .inventory
            .cluster
            .attachments
            .values()
            .map(AsRef::as_ref)
            .filter(|record: &&VolumeAttachment| record.node == node)
            .collect()
    }

    pub(super) fn of_node(&self, node: &Node) -> Option<Obstacle> {
        let deleted = node.meta.deleted?;
        let records = self.records_on(node.meta.name());
        let names = || records.iter().map(|record| Name::of(ObjectKind::VolumeAttachment, &record.meta));
        // Prefer a VolumeAttachment that has no obstacle of its own, because no other row would show it.
        let first = names().min_by_key(|name| self.obstacle_of(name).is_some())?;
        let message =
            format!("it is being deleted, and an autoscaler keeps it until these have gone: {}", some_of(names()));
        let obstacle = Cause::AttachmentsRemaining.because(message).since(deleted);
        Some(obstacle.advising(Advice::Explain(Name::of(ObjectKind::Node, &node.meta))).behind(first))
    }
}
