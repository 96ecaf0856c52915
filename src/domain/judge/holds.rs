//! The holds, in the manual's order. Any one of them stops every step.

use super::{
    Case, Finding, Owner, Reason,
    claims::{another_claim, kept_by_owner, owned, wanted_by_workload},
};
use crate::domain::{
    advice::Advice,
    model::{Attachment, AttachmentState, Claim, Class, HOUR, Kind, Moment, Phase, VolumeState, roughly, tags},
    name::{Name, ObjectKind},
};

/// A check that returns a finding if its hold applies to the volume.
type Hold = fn(&Case) -> Option<Finding>;

/// The holds on a volume that would be deleted. They do not apply to a stale attachment, whose volume is always wanted.
/// If a pod on the node uses that volume, the attachment is not stale at all.
const ON_DELETION: &[Hold] = &[claim_exists, used_by_pod, named_by_workload];
const ON_ALL: &[Hold] = &[
    mounted,
    foreign_instance,
    root_device,
    aws_managed,
    creating,
    attaching,
    control_plane_disk,
    shared,
    other_cluster,
    keep,
    protected,
];
const ON_UNTRACKED: &[Hold] = &[claim_pending, older_than_cluster, velero, delete_on_termination, was_retained];
const ON_DISCARDED: &[Hold] = &[reserved, claim_pending];
/// The holds on a volume that would be deleted together with its claim. `used-by-pod` is not among them, because a
/// claim that a pod uses is not idle.
const ON_CLAIM: &[Hold] = &[another_claim, named_by_workload, wanted_by_workload, kept_by_owner, owned];
const ON_STALE: &[Hold] = &[still_listed];
/// Checked last: these holds only delay the work and keep the mark, so any other hold is the better reason to show.
const SUSPENDING: &[Hold] = &[node_not_ready, written_to];

impl Case<'_> {
    /// The holds that would apply if the volume were of this class, as far as the inventory shows them.
    pub fn holds(&self, class: Class) -> Vec<Finding> {
        let groups: &[&[Hold]] = match class {
            Class::Released | Class::Vanished => &[ON_DELETION, ON_ALL, SUSPENDING],
            Class::Untracked => &[ON_DELETION, ON_ALL, ON_UNTRACKED, SUSPENDING],
            Class::Discarded => &[ON_DELETION, ON_ALL, ON_DISCARDED],
            Class::StaleAttachment => &[ON_ALL, ON_STALE, SUSPENDING],
            Class::ExpiredClaim | Class::DiscardedClaim => &[ON_CLAIM, ON_ALL],
        };
        groups.iter().copied().flatten().filter_map(|hold| hold(self)).chain(self.lack_of_witness(class)).collect()
    }

    /// Whether a person has asked, with `keep` or `protect`, that the volume be left alone.
    pub fn is_kept_or_protected(&self) -> bool {
        keep(self).or_else(|| protected(self)).is_some()
    }

    /// Whether `keep` applies to the volume and `protect` does not. `keep` asks the janitor to save the volume.
    /// `protect` asks it to leave the PV untouched, and wins if both apply.
    pub fn is_kept_and_not_protected(&self) -> bool {
        keep(self).is_some() && protected(self).is_none()
    }

    /// Whether the pods and VolumeAttachments that keep the volume attached must stay.
    pub fn must_not_be_freed(&self) -> bool {
        self.is_kept_or_protected() || self.conflicting_pv().is_some()
    }

    /// Whether the volume should outlive the PV that names it now.
    pub fn pv_keeps_it(&self) -> bool {
        self.pvs.iter().any(|pv| self.judge.protection.keeps_disk_of(pv))
    }

    fn describe_in_ec2(&self, finding: Finding) -> Option<Finding> {
        Some(finding.advising(Advice::DescribeVolume(self.id.clone())))
    }
}

fn claim_exists(case: &Case) -> Option<Finding> {
    let (claim, pv) = match case.claims().next() {
        Some(claim) => (claim, "its PV"),
        None => (case.claims_for_its_first_pv().next()?, "the PV that it was made for"),
    };
    let key = &claim.meta.key;
    let finding = Reason::ClaimExists.because(format!("claim {key} exists and refers to {pv}"));
    let name = Name::at(ObjectKind::Claim, key);
    // Where the PV has gone, `explain` prints the command that makes it again.
    Some(finding.advising(if case.pvs.is_empty() { Advice::Explain(name) } else { Advice::Describe(name) }))
}

/// Holds a volume whose PV is reserved for an existing, unbound claim. The PV controller is about to bind the two.
fn reserved(case: &Case) -> Option<Finding> {
    let mut reservations = case.pvs.iter().filter_map(|pv| pv.claim.as_ref()).filter(|claim| claim.uid.is_none());
    let claims = &case.judge.inventory.cluster.claims;
    let key = &reservations.find(|it| claims.get(&it.key).is_some_and(|claim| claim.volume_name.is_none()))?.key;
    let finding = Reason::ClaimExists.because(format!("its PV is reserved for claim {key}, which exists"));
    Some(finding.advising(Advice::Describe(Name::at(ObjectKind::Claim, key))))
}

fn used_by_pod(case: &Case) -> Option<Finding> {
    let pod = *case.running_pods().first()?;
    let (key, node) = (&pod.meta.key, pod.node.as_deref()?);
    let state = if pod.meta.deleted.is_some() { "Terminating pod" } else { "pod" };
    let finding = Reason::UsedByPod.because(format!("{state} {key} on {node} may still be using it"));
    Some(finding.advising(Advice::Explain(Name::at(ObjectKind::Pod, key))))
}

fn named_by_workload(case: &Case) -> Option<Finding> {
    let index = &case.judge.index;
    let templates = index.workloads_by_inline.iter(case.id).map(|workload| (workload.kind, &workload.meta));
    let queued = index.pods_by_inline.iter(case.id).filter(|pod| pod.node.is_none());
    let (kind, meta) = templates.chain(queued.map(|pod| (Kind::Pod, &pod.meta))).next()?;
    let finding = Reason::NamedByWorkload.because(format!("{kind:?} {} names it inline", meta.key));
    Some(finding.advising(Advice::DescribeWorkload(kind, meta.key.clone())))
}

fn mounted(case: &Case) -> Option<Finding> {
    let name = case.live_nodes().find(|node| node.in_use.contains(case.id))?.meta.name();
    let finding = Reason::Mounted.because(format!("the kubelet of {name} reports it in use"));
    Some(finding.advising(Advice::ListPodsOn(name.into())))
}

fn node_not_ready(case: &Case) -> Option<Finding> {
    let name = case.live_nodes().find(|node| !node.ready)?.meta.name();
    let message =
        format!("it is attached to {name}, which is not Ready but not stopped either, so it may still be mounted");
    Some(Reason::NodeNotReady.because(message).advising(Advice::Describe(Name::new(ObjectKind::Node, name))))
}

fn written_to(case: &Case) -> Option<Finding> {
    let age = roughly(case.judge.now.after(case.recent_write()?));
    let message =
        format!("CloudWatch shows a write to it {age} ago, long after it got stuck, so something has it mounted");
    case.describe_in_ec2(Reason::WrittenTo.because(message))
}

fn foreign_instance(case: &Case) -> Option<Finding> {
    let judge = case.judge;
    let is_our_dead_host =
        |a: &Attachment| a.instance.as_ref().is_some_and(|id| judge.is_down(id) && judge.instance_is_ours(id));
    let attachment = case.attachments().iter().find(|a| case.nodes_of(a).is_empty() && !is_our_dead_host(a))?;
    match &attachment.instance {
        Some(id) => Some(
            Reason::ForeignInstance
                .because(format!("it is attached to {id}, which is not a Node of this cluster"))
                .advising(Advice::DescribeInstance(id.clone())),
        ),
        None => {
            case.describe_in_ec2(Reason::ForeignInstance.because(format!(
                "it is attached to {}, which is not an EC2 instance of this account",
                attachment.host()
            )))
        }
    }
}

fn root_device(case: &Case) -> Option<Finding> {
    // These device names are reserved for root devices, so they hold the volume even if its instance was not listed.
    const USUAL: [&str; 2] = ["/dev/xvda", "/dev/sda1"];
    let root_of =
        |a: &Attachment| case.judge.inventory.account.instances.get(a.instance.as_ref()?)?.root_device.as_ref();
    let root =
        case.attachments().iter().find(|a| USUAL.contains(&a.device.as_str()) || root_of(a) == Some(&a.device))?;
    case.describe_in_ec2(Reason::RootDevice.because(format!("it is a root device, {}", root.device)))
}

fn aws_managed(case: &Case) -> Option<Finding> {
    let mut hosts =
        case.attachments().iter().filter_map(|a| case.judge.inventory.account.instances.get(a.instance.as_ref()?));
    let message = if case.volume?.managed {
        "AWS manages it".to_owned()
    } else {
        format!("it is attached to {}, which AWS manages", hosts.find(|host| host.managed)?.id)
    };
    case.describe_in_ec2(Reason::AwsManaged.because(message))
}

fn creating(case: &Case) -> Option<Finding> {
    if case.volume?.state != VolumeState::Creating {
        return None;
    }
    case.describe_in_ec2(Reason::Creating.because("EC2 is still creating it"))
}

fn attaching(case: &Case) -> Option<Finding> {
    let is_recent_attach =
        |a: &Attachment| a.state == AttachmentState::Attaching && case.judge.now.after(a.since) < HOUR;
    if !case.attachments().iter().any(is_recent_attach) {
        return None;
    }
    case.describe_in_ec2(Reason::Attaching.because("someone began to attach it within the last hour"))
}

fn control_plane_disk(case: &Case) -> Option<Finding> {
    let key = tags::of_control_plane(&case.volume?.tags)?;
    if matches!(case.owner(), Owner::Gone(_)) {
        return None;
    }
    case.describe_in_ec2(
        Reason::ControlPlaneDisk.because(format!("its tag {key} marks it as etcd's or a node's own disk")),
    )
}

fn shared(case: &Case) -> Option<Finding> {
    let name = tags::clusters_marked(&case.volume?.tags, "shared").next()?;
    case.describe_in_ec2(Reason::Shared.because(format!("it is tagged as shared with cluster {name}")))
}

fn other_cluster(case: &Case) -> Option<Finding> {
    let name = tags::clusters_named(&case.volume?.tags).find(|name| Some(*name) != case.own_cluster_name())?;
    case.describe_in_ec2(Reason::OtherCluster.because(match case.own_cluster_name() {
        Some(ours) => format!("it is tagged for cluster {name}, and this is {ours}"),
        None => format!("it is tagged for cluster {name}, and this cluster's name is unknown; set clusterName"),
    }))
}

fn keep(case: &Case) -> Option<Finding> {
    let warning = if case.is_taken_over() {
        "and the janitor has taken the PV over, so its provisioner leaves it alone too"
    } else {
        "which does not stop Kubernetes' own provisioner from deleting it; only Retain does"
    };
    let finding = match case.pvs.iter().find(|pv| pv.keep) {
        Some(_) => Reason::Keep.because(format!("its PV has the annotation {}, {warning}", tags::KEEP)),
        None if tags::keeps(case.volume?.tags.get(tags::KEEP)) => {
            Reason::Keep.because(format!("it has the tag {}, {warning}", tags::KEEP))
        }
        None => return None,
    };
    if case.pvs.iter().any(|pv| pv.is_released()) {
        return Some(finding.advising(case.how_to_keep()));
    }
    match case.pv() {
        Some(pv) if pv.keep => Some(finding.advising(Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta)))),
        _ => case.describe_in_ec2(finding),
    }
}

impl Case<'_> {
    /// The command that stops both the janitor and Kubernetes from deleting the volume.
    pub fn how_to_keep(&self) -> Advice {
        match self.pvs.iter().min_by_key(|pv| (!pv.is_released(), !pv.deletes)) {
            Some(pv) => Advice::RetainPv(pv.meta.key.name.clone()),
            None => Advice::TagToKeep(self.id.to_string()),
        }
    }
}

fn protected(case: &Case) -> Option<Finding> {
    let protect = &case.judge.protection;
    let namespace = || {
        let key = case.claim_keys().into_iter().find(|key| protect.covers_namespace(&key.namespace))?;
        Some(format!("protect.namespaces names {}", key.namespace))
    };
    let class = || {
        let pv = case.pvs.iter().find(|pv| protect.covers_class_of(pv))?;
        Some(format!("protect.storageClasses names {}", pv.spec.storage_class))
    };
    let tag = || {
        let volume = case.volume?;
        let key = protect.covered_tag(&volume.tags)?;
        Some(format!("protect.tags matches its tag {key}"))
    };
    let message = namespace().or_else(class).or_else(tag)?;
    let finding = Reason::Protected.because(message);
    match case.pv() {
        Some(pv) => Some(finding.advising(Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta)))),
        None => case.describe_in_ec2(finding),
    }
}

/// Holds a volume whose claim still exists, because a provisioner makes the volume before its PV. A provisioner that
/// tries twice can make two volumes, so the hold ends once the claim is bound to another one.
fn claim_pending(case: &Case) -> Option<Finding> {
    let has_another_disk = |claim: &Claim| {
        let pv = claim.volume_name.as_ref().and_then(|name| case.judge.inventory.cluster.pvs.get(name));
        pv.is_some_and(|pv| pv.phase == Phase::Bound && pv.volume.as_ref().is_some_and(|other| other != case.id))
    };
    let mut claims =
        tags::endings_of_provisioned_names(&case.volume?.tags).flat_map(|end| case.judge.index.claims_by_uid.iter(end));
    // No provisioner makes a new PV for a claim that has lost its PV. The hold `claim-exists` covers such a claim.
    let has_lost_its_pv = |claim: &Claim| case.claims_for_its_first_pv().any(|it| it.meta.uid == claim.meta.uid);
    let key = &claims.find(|claim| !has_another_disk(claim) && !has_lost_its_pv(claim))?.meta.key;
    let finding = Reason::ClaimPending.because(format!("it was provisioned for claim {key}, which still exists"));
    Some(finding.advising(Advice::Describe(Name::at(ObjectKind::Claim, key))))
}

fn older_than_cluster(case: &Case) -> Option<Finding> {
    let founded = case.judge.inventory.cluster.namespaces.get("kube-system").map(|namespace| namespace.meta.created);
    let volume = case.volume?;
    if founded.is_some_and(|founded| volume.created >= founded) {
        return None;
    }
    case.describe_in_ec2(
        Reason::OlderThanCluster.because("it is older than this cluster, so an earlier one of the same name made it"),
    )
}

fn velero(case: &Case) -> Option<Finding> {
    let key = case.volume?.tags.keys().find(|key| key.starts_with("velero.io/"))?;
    case.describe_in_ec2(Reason::Velero.because(format!("its tag {key} shows that Velero restored it")))
}

fn delete_on_termination(case: &Case) -> Option<Finding> {
    if !case.attachments().iter().any(|attachment| attachment.delete_on_termination) {
        return None;
    }
    case.describe_in_ec2(
        Reason::DeleteOnTermination
            .because("it is set to be deleted with its instance, so it is that instance's own disk"),
    )
}

fn was_retained(case: &Case) -> Option<Finding> {
    let inventory = case.judge.inventory;
    let is_remembered =
        inventory.cluster.retained.contains(case.id) || inventory.cluster.state.retained.contains(case.id);
    let volume = case.volume?;
    if !is_remembered && !volume.tags.contains_key(tags::RETAINED) {
        return None;
    }
    case.describe_in_ec2(Reason::WasRetained.because("its PV was Retain, kept or protected when last seen"))
}

/// Holds a stale attachment that Kubernetes still lists. After a detach, Kubernetes would believe that the disk is
/// still attached, and would start a pod without it.
fn still_listed(case: &Case) -> Option<Finding> {
    let nodes = case.unwanted_attachments().into_iter().flat_map(|attachment| case.nodes_of(attachment));
    nodes.filter(|node| !case.judge.node_is_down(node.meta.name())).find_map(|node| {
        let name = node.meta.name();
        let (lister, command) = match case.records().find(|record| record.node == name && record.meta.deleted.is_none())
        {
            Some(record) => (
                format!("VolumeAttachment {}", record.meta.name()),
                Advice::Describe(Name::of(ObjectKind::VolumeAttachment, &record.meta)),
            ),
            None if node.attached.contains(case.id) => ("volumesAttached".to_owned(), Advice::PrintNode(name.into())),
            None => return None,
        };
        Some(
            Reason::StillListed
                .because(format!("nothing on {name} wants it, but {lister} still lists it there"))
                .advising(command),
        )
    })
}
