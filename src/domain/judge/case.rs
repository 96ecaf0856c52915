//! One volume and everything that refers to it.

use std::rc::Rc;

use super::Judge;
use crate::domain::{
    inventory::{Absence, Coverage},
    model::{
        Attachment, Claim, Class, InstanceId, Key, Node, Phase, Pod, Pv, Symbol, Volume, VolumeAttachment, VolumeId,
        tags,
    },
    policy::plain_name,
    stored::{fingerprint, mark, snapshot::SafetySnapshot, takeover},
};

/// One volume, with the PVs that name it. Its methods find the claims, pods and Nodes that refer to the volume.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub judge: &'a Judge<'a>,
    pub id: &'a VolumeId,
    /// None if EC2 does not show the volume, or if the last read of it is outdated. `absence` says why.
    pub volume: Option<&'a Volume>,
    pub pvs: &'a [Rc<Pv>],
}

/// A claim name under which pods may reach the volume.
struct Alias {
    key: Key,
    /// The UID that the claim of this name had when it used the volume, if that is known.
    uid: Option<Symbol>,
}

impl<'a> Case<'a> {
    pub fn absence(&self) -> Option<Absence> {
        self.judge.inventory.account.absent.get(self.id).copied()
    }

    /// The volume's first PV. A volume usually has only one.
    pub fn pv(&self) -> Option<&'a Pv> {
        self.pvs.first().map(Rc::as_ref)
    }

    /// Whether the volume is among [`Judge::volume_ids`], or was until Kubernetes last changed.
    pub fn is_of_concern(&self) -> bool {
        !self.pvs.is_empty()
            || self.judge.policy.order.discard().is_some()
            || self.absence() == Some(Absence::Outdated)
            || self.volume.is_some_and(|volume| self.judge.concerns_us(volume))
    }

    /// Whether the volume has a PV, and the janitor has taken over all of its PVs.
    pub fn is_taken_over(&self) -> bool {
        !self.pvs.is_empty() && self.pvs.iter().all(|pv| takeover::stops_provisioner(pv))
    }

    /// An instance that could not be read, and that has the volume attached or runs one of the volume's pods.
    pub fn unread_host(&self) -> Option<&'a InstanceId> {
        let unread = &self.judge.inventory.account.unread_instances;
        if unread.is_empty() {
            return None;
        }
        let of_pods = self.pods().into_iter().filter_map(|pod| self.judge.instance_of(pod.node.as_ref()?));
        let attached = self.attachments().iter().filter_map(|attachment| attachment.instance.as_ref());
        attached.chain(of_pods).find(|id| unread.contains_key(id))
    }

    pub fn attachments(&self) -> &'a [Attachment] {
        self.volume.map_or(&[], |volume| &volume.attachments)
    }

    pub fn nodes_of(&self, attachment: &'a Attachment) -> &'a [Rc<Node>] {
        attachment.instance.as_ref().map_or(&[], |instance| self.judge.index.nodes_by_instance.get(instance))
    }

    /// The Nodes that the volume is attached to, except Nodes whose instance is down.
    pub fn live_nodes(&self) -> impl Iterator<Item = &'a Node> {
        let nodes = self.attachments().iter().flat_map(|attachment| self.nodes_of(attachment));
        nodes.map(Rc::as_ref).filter(|node| !self.judge.node_is_down(node.meta.name()))
    }

    /// The VolumeAttachments of the volume.
    pub fn records(&self) -> impl Iterator<Item = &'a VolumeAttachment> {
        let index = &self.judge.index;
        let by_pv = self.pvs.iter().flat_map(|pv| index.attachments_by_pv.get(pv.meta.name()));
        by_pv.chain(index.attachments_by_inline.get(self.id)).map(Rc::as_ref)
    }

    /// The safety snapshots of the volume, oldest first.
    pub fn snapshots(&self) -> &'a [SafetySnapshot] {
        self.judge.inventory.account.snapshots.get(self.id).map_or(&[], Vec::as_slice)
    }

    /// The claims that the volume's PVs refer to. If it has no PV, the claim that the provisioner's tags name.
    pub fn claim_keys(&self) -> Vec<Key> {
        match (self.pvs, self.volume) {
            ([], Some(volume)) => tags::provisioned_for(&volume.tags).into_iter().collect(),
            _ => self.pvs.iter().filter_map(|pv| Some(pv.claim.as_ref()?.key.clone())).collect(),
        }
    }

    /// The existing claims that are bound to one of the volume's PVs, or that ask for one.
    pub fn claims(&self) -> impl Iterator<Item = &'a Claim> {
        self.pvs.iter().flat_map(|pv| self.claims_of(pv))
    }

    /// The claims that ask for the PV that the volume was provisioned for, according to its tags. That PV may be gone.
    /// If it now names another volume, its claims do not count.
    pub(super) fn claims_for_its_first_pv(&self) -> impl Iterator<Item = &'a Claim> {
        let (judge, id) = (self.judge, self.id);
        let names = self.volume.into_iter().flat_map(|volume| tags::provisioned_as(&volume.tags));
        let is_not_reused =
            move |name: &&str| judge.inventory.cluster.pvs.get(*name).is_none_or(|pv| pv.volume.as_ref() == Some(id));
        names.filter(is_not_reused).flat_map(|name| judge.index.claims_by_pv.iter(name))
    }

    pub(super) fn claims_of(&self, pv: &'a Pv) -> impl Iterator<Item = &'a Claim> {
        let index = &self.judge.index;
        let by_uid = pv.claim.as_ref().and_then(|claim| index.claims_by_uid.iter(claim.uid.as_deref()?).next());
        let by_name = index.claims_by_pv.iter(pv.meta.name());
        by_uid.into_iter().chain(by_name.filter(move |claim| Some(&claim.meta.uid) != by_uid.map(|c| &c.meta.uid)))
    }

    /// A PV that is released for deletion, or soon will be, although another PV wants the same volume kept. If such a
    /// volume is detached, the provisioner deletes it and the data is lost.
    pub fn conflicting_pv(&self) -> Option<&'a Pv> {
        let is_unclaimed = |pv: &'a Pv| self.claims_of(pv).all(|claim| claim.meta.deleted.is_some());
        let is_going = |pv: &&'a Pv| pv.is_released() || (pv.deletes && pv.phase == Phase::Bound && is_unclaimed(pv));
        let mut pvs = self.pvs.iter().map(|pv| &**pv);
        let going = pvs.clone().find(is_going)?;
        if pvs.all(|pv| is_going(&pv)) { None } else { Some(going) }
    }

    fn aliases(&self) -> Vec<Alias> {
        let mut aliases: Vec<Alias> = self
            .claims()
            .map(|claim| Alias { key: claim.meta.key.clone(), uid: Some(claim.meta.uid.clone()) })
            .collect();
        for key in self.claim_keys() {
            if aliases.iter().all(|alias| alias.key != key) {
                let uid = match self.pvs.iter().filter_map(|pv| pv.claim.as_ref()).find(|claim| claim.key == key) {
                    Some(claim) => claim.uid.clone(),
                    // A volume without a PV has no claim. The empty UID makes any claim of that name count as newer.
                    None => Some(Symbol::default()),
                };
                aliases.push(Alias { key, uid });
            }
        }
        aliases
    }

    /// The pods that name the volume, inline or through a claim, whatever their state.
    pub fn pods(&self) -> Vec<&'a Pod> {
        let mut pods = Vec::from_iter(self.judge.index.pods_by_inline.iter(self.id));
        for alias in self.aliases() {
            let current = self.judge.inventory.cluster.claims.get(&alias.key);
            let newer = current.filter(|claim| alias.uid.as_ref().is_some_and(|uid| *uid != claim.meta.uid));
            let naming = self.judge.pods_naming(&alias.key);
            pods.extend(naming.into_iter().filter(|pod| newer.is_none_or(|claim| self.predates(pod, claim))));
        }
        pods
    }

    /// Whether a pod may have mounted this volume before a newer claim took the name.
    fn predates(&self, pod: &Pod, newer: &Claim) -> bool {
        let mut nodes = self.attachments().iter().flat_map(|attachment| self.nodes_of(attachment));
        pod.scheduled.unwrap_or(pod.meta.created) < newer.meta.created
            && nodes.any(|node| pod.node.as_deref() == Some(node.meta.name()))
    }

    /// The pods that may be writing to the volume: scheduled, not finished, and on a host that is not down.
    pub fn running_pods(&self) -> Vec<&'a Pod> {
        let mut pods = self.pods();
        pods.retain(|pod| !pod.finished && pod.node.as_ref().is_some_and(|node| !self.judge.node_is_down(node)));
        pods
    }

    /// The attachments that neither a pod nor the kubelet of that node wants.
    pub fn unwanted_attachments(&self) -> Vec<&'a Attachment> {
        if self.attachments().is_empty() {
            return Vec::new();
        }
        let pods = self.running_pods();
        let wants = |node: &Rc<Node>| {
            let name = node.meta.name();
            let mounted = node.in_use.contains(self.id) && !self.judge.node_is_down(name);
            mounted || pods.iter().any(|pod| pod.node.as_deref() == Some(name))
        };
        let is_wanted = |attachment: &'a Attachment| match attachment.instance {
            Some(_) => self.nodes_of(attachment).iter().any(wants),
            // EC2 names no instance for a SageMaker HyperPod node, so the attachment may be that of any Node.
            None => self.judge.inventory.cluster.nodes.values().any(wants),
        };
        self.attachments().iter().filter(|attachment| !is_wanted(attachment)).collect()
    }

    /// The attachments that a removal of this class would end.
    pub fn attachments_to_end(&self, class: Class) -> Vec<&'a Attachment> {
        match class {
            Class::StaleAttachment => self.unwanted_attachments(),
            _ => self.attachments().iter().collect(),
        }
    }

    /// The instances that a removal of this class would detach the volume from.
    pub fn targets(&self, class: Class) -> Vec<&'a InstanceId> {
        self.attachments_to_end(class).into_iter().filter_map(|attachment| attachment.instance.as_ref()).collect()
    }

    /// A fingerprint of the class, the cluster, the volume and its PVs. A mark or a person's consent stores it, and is
    /// valid only while it stays the same.
    pub fn binding(&self, class: Class) -> String {
        let cluster_uid = self.judge.inventory.cluster_uid().unwrap_or_default();
        let binding = mark::binding(class, cluster_uid, self.id, &Vec::from_iter(self.pvs.iter().map(Rc::as_ref)));
        // A PV can be bound and released again without keeping a new UID. Its version shows that it has changed since
        // the person saw it.
        let versions = self.pvs.iter().map(|pv| &pv.version);
        // The reclaim policy decides what may happen to the volume once its claim is gone, so a change of policy
        // counts.
        let policies = self.pvs.iter().map(|pv| if pv.deletes { "Delete" } else { "Retain" });
        match class {
            Class::Discarded => fingerprint([&binding].into_iter().chain(versions)),
            Class::ExpiredClaim | Class::DiscardedClaim => fingerprint([binding.as_str()].into_iter().chain(policies)),
            _ => binding,
        }
    }

    /// The cluster name that the volume's tags may carry without causing the hold `other-cluster`. If no cluster is
    /// being judged, this is the first name in the tags.
    pub fn own_cluster_name(&self) -> Option<&'a str> {
        if self.judge.inventory.has_cluster {
            self.judge.cluster_name
        } else {
            tags::clusters_named(&self.volume?.tags).next()
        }
    }

    /// The account that owns the volume, if that is not the account that was read.
    pub fn other_account(&self) -> Option<&'a str> {
        let owner = self.volume?.owner.as_ref()?;
        (owner != self.judge.inventory.account_number()?).then_some(owner.as_str())
    }

    /// Whether this run's order covers the volume.
    pub fn is_in_scope(&self) -> bool {
        self.judge.policy.order.covers(self.id, || self.claim_keys())
    }

    /// What must be read again just before the janitor changes anything because of the volume's verdict.
    pub fn needs(&self) -> Coverage {
        let attached = self.attachments().iter();
        let mut nodes: Vec<&str> =
            attached.clone().flat_map(|a| self.nodes_of(a)).map(|node| node.meta.name()).collect();
        let elsewhere = self
            .pods()
            .into_iter()
            .filter_map(|pod| pod.node.as_deref())
            .chain(self.records().map(|r| r.node.as_str()));
        nodes.extend(elsewhere.filter(|node| self.judge.node_is_down(node)));
        let hosts = attached
            .filter_map(|a| a.instance.as_ref())
            .chain(nodes.iter().filter_map(|node| self.judge.instance_of(node)));
        Coverage {
            volumes: [self.id.clone()].into(),
            instances: hosts.filter(|id| self.judge.is_down(id)).cloned().collect(),
            nodes: nodes.iter().map(|&node| node.into()).collect(),
            // A claimRef or a tag can hold any text. Text that is not a valid name cannot be a namespace, so it is
            // skipped.
            namespaces: self
                .claim_keys()
                .into_iter()
                .chain(self.volume.and_then(|volume| tags::provisioned_for(&volume.tags)))
                .map(|key| key.namespace)
                .filter(|name| plain_name(name).is_ok())
                .collect(),
            ..Coverage::default()
        }
    }
}
