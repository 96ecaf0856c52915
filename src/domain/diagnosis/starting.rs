//! Why a disk keeps a pod from starting. The checks follow the stages that a disk passes through: provisioning,
//! binding, scheduling, attaching and mounting.

use std::collections::BTreeSet;

use super::{Cause, Diagnoser, Name, ObjectKind, Obstacle, WayOut};
use crate::domain::{
    advice::Advice,
    inventory::{Absence, Cluster},
    judge::{Case, Judge},
    model::{Claim, Key, MINUTE, Moment, Pod, Pv, Timestamp, VolumeId, VolumeState},
};

/// Whether a pod or a claim waits for a disk. Only then are Events, CSINodes and StorageClasses worth reading.
pub fn needs_clues(cluster: &Cluster) -> bool {
    let names_disk = |pod: &Pod| !pod.claims.is_empty() || !pod.inline.is_empty();
    cluster.pods.values().any(|pod| pod.waiting && names_disk(pod))
        || cluster.claims.values().any(|claim| claim.request.is_some())
}

/// The volumes that Kubernetes has on a pod's node, and EC2 does not. EC2 was listed first, so each may have been
/// attached in between. Read them again before a person is told that Kubernetes is wrong.
pub fn doubted_volumes<'a>(judge: &'a Judge<'a>) -> BTreeSet<VolumeId> {
    let mut doubted = BTreeSet::new();
    for pod in judge.inventory.cluster.pods.values().filter(|pod| !pod.finished) {
        let Some(node) = pod.node.as_deref() else { continue };
        let cases = judge.volumes_of(pod).into_iter().map(|id| judge.case(id));
        doubted.extend(cases.filter(|case| is_missing_from(case, node)).map(|case| case.id.clone()));
    }
    doubted
}

/// Whether EC2 shows that the volume exists but is not attached to this node. An attachment that names no instance may
/// be to any node.
pub(super) fn is_missing_from(case: &Case, node: &str) -> bool {
    let host = case.judge.instance_of(node);
    let may_be_there = |instance: Option<_>| instance.is_none() || host.is_none() || instance == host;
    case.volume.is_some() && !case.attachments().iter().any(|attachment| may_be_there(attachment.instance.as_ref()))
}

impl<'a> Diagnoser<'a> {
    pub(super) fn cannot_start(&self, pod: &'a Pod) -> Option<Obstacle> {
        if pod.node.is_none()
            && let Some(obstacle) = self.claim_is_terminating(pod)
        {
            return Some(obstacle);
        }
        let cases = Vec::from_iter(self.judge.volumes_of(pod).into_iter().map(|id| self.judge.case(id)));
        let obstacle = match pod.node.as_deref() {
            Some(node) if !pod.waiting => cases.iter().find_map(|case| self.runs_without_disk(pod, case, node)),
            _ if !pod.waiting => None,
            node => pod
                .claim_keys()
                .find_map(|key| self.waits_for_claim(pod, &key))
                .or_else(|| self.names_no_volume(pod))
                .or_else(|| cases.iter().find_map(volume_lost))
                .or_else(|| match node {
                    None => self.not_scheduled(pod, &cases),
                    Some(node) => self.not_attached(pod, &cases, node),
                }),
        };
        Some(obstacle?.since(waiting_since(pod)))
    }

    /// Whether the pod has waited longer than a healthy provisioning or attachment takes.
    pub(super) fn has_waited_long(&self, pod: &Pod) -> bool {
        self.judge.now.after(waiting_since(pod)) >= MINUTE
    }

    /// The PVs of an EBS driver that the pod's claims name.
    pub(super) fn pvs_of(&self, pod: &'a Pod) -> impl Iterator<Item = &'a Pv> {
        let cluster = &self.judge.inventory.cluster;
        let pvs = pod.claim_keys().filter_map(|key| cluster.pvs.get(cluster.claims.get(&key)?.volume_name.as_ref()?));
        pvs.map(AsRef::<Pv>::as_ref).filter(|pv| pv.has_ebs_driver())
    }

    fn waits_for_claim(&self, pod: &'a Pod, key: &Key) -> Option<Obstacle> {
        let Some(claim) = self.judge.inventory.cluster.claims.get(key) else { return self.claim_missing(pod, key) };
        let obstacle = self.why_unbound(claim, Some(pod))?;
        let message = format!("it waits for {}: {}", Name::at(ObjectKind::Claim, key), obstacle.message);
        Some(Obstacle { message, ..obstacle })
    }

    /// The obstacle of an unbound claim that no waiting pod names. Only a definite fault counts, because a healthy
    /// claim may stay unbound until it has a pod.
    pub(super) fn of_unbound_claim(&self, claim: &'a Claim) -> Option<Obstacle> {
        // Only a claim that is not bound has a `request`.
        claim.request.as_ref()?;
        if self.judge.pods_naming(&claim.meta.key).iter().any(|pod| pod.waiting && pod.meta.deleted.is_none()) {
            return None;
        }
        let obstacle = self.why_unbound(claim, None)?;
        matches!(obstacle.cause, Cause::ClaimLost | Cause::PvRemembersClaim | Cause::ProvisioningFailed)
            .then_some(obstacle)
    }

    fn why_unbound(&self, claim: &'a Claim, pod: Option<&'a Pod>) -> Option<Obstacle> {
        match &claim.volume_name {
            Some(pv) => self.not_bound(claim, pv),
            None => self.not_provisioned(claim, claim.request.as_ref()?, pod),
        }
    }

    fn claim_missing(&self, pod: &Pod, key: &Key) -> Option<Obstacle> {
        let could_be_unlisted = self.gaps.as_ref().is_some_and(|gaps| !gaps.shows_claims_of(&key.namespace));
        if could_be_unlisted || !self.has_waited_long(pod) {
            return None;
        }
        let mut message = format!("it names {}, which does not exist", Name::at(ObjectKind::Claim, key));
        let mut next = Advice::Describe(Name::of(ObjectKind::Pod, &pod.meta));
        if let Some(pv) = self.judge.index.pvs_by_claim.iter(key).next() {
            let pv = Name::of(ObjectKind::Pv, &pv.meta);
            message += &format!("; {pv} was made for a claim of that name");
            next = Advice::Describe(pv);
        }
        Some(Cause::ClaimMissing.because(message).advising(next))
    }

    fn claim_is_terminating(&self, pod: &Pod) -> Option<Obstacle> {
        let mut claims = pod.claim_keys().filter_map(|key| self.judge.inventory.cluster.claims.get(&key));
        let meta = &claims.find(|claim| claim.meta.deleted.is_some())?.meta;
        let claim = Name::of(ObjectKind::Claim, meta);
        let message = format!(
            "it cannot be scheduled, because {claim} is being deleted; once that has gone, create the claim again"
        );
        let since = meta.deleted.max(Some(pod.meta.created));
        Some(Cause::ClaimTerminating.because(message).since(since).deferring_to(claim))
    }

    fn names_no_volume(&self, pod: &'a Pod) -> Option<Obstacle> {
        let pv = self.pvs_of(pod).find(|pv| pv.volume.is_none() && !pv.is_node_local())?;
        let message = format!("its PV {} has the handle {:?}, which is not a volume id", pv.meta.name(), pv.handle);
        Some(Cause::VolumeLost.because(message).advising(Advice::Describe(Name::of(ObjectKind::Pv, &pv.meta))))
    }

    /// The obstacle of a pod that has started, and so has mounted its disks, but has lost this one since.
    fn runs_without_disk(&self, pod: &Pod, case: &Case<'a>, node: &str) -> Option<Obstacle> {
        if let Some(obstacle) = self.attached_elsewhere(case, node) {
            return Some(obstacle);
        }
        let host = self.judge.inventory.cluster.nodes.get(node)?;
        // Kubernetes attaches nothing for a volume that no container mounts.
        let is_mounted = host.in_use.contains(case.id)
            || host.attached.contains(case.id)
            || case.records().any(|record| record.node == node && record.attached);
        if !is_mounted || self.judge.node_is_down(node) {
            return None;
        }
        if let Some(obstacle) = volume_lost(case) {
            return Some(obstacle);
        }
        if !is_missing_from(case, node) {
            return None;
        }
        let message = format!(
            "it runs on {node}, but EC2 does not show {} attached there, so its reads and writes fail; \
             EC2 is right, and Kubernetes has not noticed the detach",
            case.id
        );
        let next = self.unless_from_files(Advice::Delete(Name::of(ObjectKind::Pod, &pod.meta)), case);
        Some(Cause::NotAttached.because(message).advising(next).ended_by(WayOut::RestartPodWithoutDisk))
    }

    /// Returns `cure`, unless the inventory comes from saved listings. Those were not all made at the same moment, so a
    /// contradiction between them may be false. The advice is then to look at EC2 first.
    pub(super) fn unless_from_files(&self, cure: Advice, case: &Case) -> Advice {
        if self.gaps.is_some() { Advice::DescribeVolume(case.id.clone()) } else { cure }
    }
}

fn waiting_since(pod: &Pod) -> Timestamp {
    pod.scheduled.unwrap_or(pod.meta.created)
}

fn volume_lost(case: &Case) -> Option<Obstacle> {
    let pv = case.pv()?;
    let region = &case.judge.inventory.account.region;
    let fate = match (case.volume.map(|volume| volume.state), case.absence()) {
        (Some(VolumeState::Error), _) => "which is in the state error in EC2",
        (Some(VolumeState::Deleting), _) => "which EC2 is deleting",
        (None, Some(Absence::Malformed)) => "which EC2 rejects as a malformed volume id",
        (None, Some(Absence::Gone)) if pv.location_outside(region).is_none() => "which EC2 does not have",
        _ => return None,
    };
    let message = format!("its PV {} names {}, {fate}", pv.meta.name(), case.id);
    Some(Cause::VolumeLost.because(message).advising(Advice::ListSnapshots))
}
