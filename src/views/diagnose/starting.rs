//! Why a pod cannot start, for the sake of a volume.

use super::{Cause, Diagnosis, Name, Obstacle, Sort};
use crate::domain::{
    advice::Advice,
    inventory::Absence,
    judge::Case,
    model::{AttachmentState, MINUTE, Moment, Node, Pod, VolumeAttachment},
};

impl<'a> Diagnosis<'a> {
    pub(super) fn cannot_start(&self, pod: &'a Pod) -> Option<Obstacle> {
        let cases = Vec::from_iter(self.judge.volumes_of(pod).into_iter().map(|id| self.judge.case(id)));
        let waiting = || cases.iter().filter(|_| pod.waiting);
        let since = pod.scheduled.unwrap_or(pod.meta.created);
        let lost = waiting().find_map(|case| self.volume_lost(case));
        let obstacle = match pod.node.as_deref() {
            None if let Some(obstacle) = self.unschedulable(pod) => return Some(obstacle),
            None => lost.or_else(|| waiting().find_map(|case| self.no_node_in_zone(case))),
            Some(node) => lost
                .or_else(|| cases.iter().find_map(|case| self.attached_elsewhere(case, node)))
                .or_else(|| waiting().find_map(|case| self.not_attached(case, node)))
                .or_else(|| {
                    waiting()
                        .filter(|_| self.judge.now.after(since) >= MINUTE)
                        .find_map(|case| self.unexplained(case, pod))
                }),
        };
        Some(obstacle?.since(since))
    }

    fn volume_lost(&self, case: &Case) -> Option<Obstacle> {
        let is_here = case.pv()?.location_outside(&self.judge.inventory.account.region).is_none();
        let message = format!("its PV {} names {}, which EC2 does not have", case.pv()?.meta.name(), case.id);
        (is_here && case.absence() == Some(Absence::Gone))
            .then(|| Cause::VolumeLost.because(message).then(Advice::ListSnapshots))
    }

    /// What the scheduler reports as a volume node affinity conflict.
    fn no_node_in_zone(&self, case: &Case) -> Option<Obstacle> {
        let of_pv = || case.pv()?.locations().into_iter().find(|place| !place.ends_with(|c: char| c.is_ascii_digit()));
        let zone = case.volume.map(|volume| volume.shape.zone.to_string()).or_else(of_pv)?;
        let nodes = || self.judge.inventory.cluster.nodes.values().map(AsRef::<Node>::as_ref);
        let there = Vec::from_iter(nodes().filter(|node| node.zone.as_deref() == Some(&zone)));
        if there.iter().any(|node| node.ready && !node.cordoned) || nodes().all(|node| node.zone.is_none()) {
            return None;
        }
        let lack = if there.is_empty() { "has no Node" } else { "has only Nodes that are cordoned or not Ready" };
        let message = format!("it cannot be scheduled, because {} is in {zone}, which {lack}", case.id);
        Some(Cause::NoNodeInZone.because(message).then(Advice::ListNodesByZone))
    }

    fn not_attached(&self, case: &Case<'a>, node: &str) -> Option<Obstacle> {
        let name = |record: &VolumeAttachment| Name::of(Sort::VolumeAttachment, &record.meta);
        if let Some((record, error)) =
            case.records().filter(|it| it.node == node).find_map(|it| Some((it, it.attach_error.as_ref()?)))
        {
            let message = format!("the attacher cannot attach {} to {node}: \"{error}\"", case.id);
            return Some(Cause::AttachError.because(message).then(Advice::Describe(name(record))));
        }
        let (id, volume) = (case.id, case.volume?);
        let hangs = |since| self.judge.now.after(since) > MINUTE * 5;
        if let Some(attachment) =
            volume.attachments.iter().find(|it| it.state == AttachmentState::Attaching && hangs(it.since))
        {
            let message = format!(
                "EC2 has shown {id} attaching as {} for {}",
                attachment.device,
                self.time_since(attachment.since)
            );
            return Some(Cause::Attaching.because(message).then(Advice::DescribeVolume(id.clone())));
        }
        if !volume.attachments.is_empty() || volume.shape.multi_attach {
            return None;
        }
        let elsewhere = |what: String| Cause::RecordElsewhere.because(format!("EC2 shows {id} free, but {what}"));
        if let Some(record) = case.records().find(|record| record.node != node) {
            let obstacle = elsewhere(format!("{} keeps it for {}", name(record), record.node));
            return Some(obstacle.then(Advice::Explain(name(record))).behind(name(record)));
        }
        let other = self
            .judge
            .inventory
            .cluster
            .nodes
            .values()
            .find(|it| it.meta.name() != node && it.attached.contains(id))?;
        let other = &other.meta.key.name;
        Some(elsewhere(format!("the volumesAttached of {other} still lists it")).then(Advice::PrintNode(other.clone())))
    }

    /// Once EC2 and Kubernetes agree that it is attached, the pod waits for something else.
    fn unexplained(&self, case: &Case, pod: &Pod) -> Option<Obstacle> {
        let node = pod.node.as_deref()?;
        let record = case.records().find(|record| record.node == node);
        let here = self.judge.instance_of(node).and_then(|instance| case.volume?.attachment_to(instance));
        let in_ec2 = match (case.volume, here) {
            (None, _) => "EC2 has not shown it".to_owned(),
            (_, Some(attachment)) => format!("EC2 shows it {} there", attachment.state),
            (_, None) => "EC2 shows it on no other node, and not there".into(),
        };
        let is_attached = match (record, here) {
            (Some(record), None) => record.attached && case.volume.is_none(),
            (record, Some(here)) => {
                here.state == AttachmentState::Attached && record.is_none_or(|record| record.attached)
            }
            (None, None) => false,
        };
        let on_record = match record {
            None => "it has no VolumeAttachment there",
            Some(record) if record.attached => "its VolumeAttachment says that it is attached",
            Some(_) => "its VolumeAttachment has no error and no answer",
        };
        let message = format!("it waits for {} on {node}; {in_ec2}, {on_record}, and no other node keeps it", case.id);
        (!is_attached).then(|| Cause::Unknown.because(message).then(Advice::Describe(Name::of(Sort::Pod, &pod.meta))))
    }

    fn unschedulable(&self, pod: &Pod) -> Option<Obstacle> {
        let mut claims = pod.claim_keys().filter_map(|key| self.judge.inventory.cluster.claims.get(&key));
        let meta = &claims.find(|claim| claim.meta.deleted.is_some())?.meta;
        let claim = Name::of(Sort::Claim, meta);
        let message = format!(
            "it cannot be scheduled, because {claim} is being deleted; once that has gone, create the claim anew"
        );
        Some(
            Cause::ClaimTerminating
                .because(message)
                .since(meta.deleted.max(Some(pod.meta.created)))
                .deferring_to(claim),
        )
    }

    /// What Kubernetes reports as a Multi-Attach error.
    fn attached_elsewhere(&self, case: &Case, node: &str) -> Option<Obstacle> {
        let here = self.judge.instance_of(node)?;
        let volume = case.volume.filter(|volume| !volume.shape.multi_attach && volume.attachment_to(here).is_none())?;
        let attachment = volume.attachments.first()?;
        let (id, there) = (case.id, attachment.instance.as_ref()?);
        let is_there = |pod: &&Pod| pod.node.as_deref().and_then(|node| self.judge.instance_of(node)) == Some(there);
        let blocked = |why: String| {
            Cause::AttachedElsewhere.because(format!("it cannot start while {id} is attached to {there}, {why}"))
        };
        let Some(user) = case.pods().into_iter().filter(is_there).find(|pod| !pod.finished) else {
            return Some(
                blocked("where no pod uses it".into())
                    .then(Advice::Explain(Name::new(Sort::Volume, id)))
                    .behind(Name::new(Sort::Instance, there)),
            );
        };
        let name = Name::of(Sort::Pod, &user.meta);
        Some(match user.meta.deleted {
            Some(_) => blocked(format!("where {name} is Terminating")).deferring_to(name),
            None => blocked(format!("where {name} uses it; an EBS volume serves one node at a time"))
                .then(Advice::Describe(name.clone()))
                .behind(name),
        })
    }
}
