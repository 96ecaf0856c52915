//! The chain from a namespace down to its volumes, as a tree.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Diagnosis, Name, ObjectKind, states};
use crate::domain::{
    diagnosis::deletion_asked,
    inventory::{Absence, within},
    judge::Case,
    model::{Attachment, InstanceId, Key, Pod, Pv, Timestamp, VolumeAttachment, VolumeId},
};

/// One object in the tree that `explain` draws.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Link {
    #[serde(flatten)]
    pub name: Name,
    pub state: String,
    /// When the object began Terminating.
    pub since: Option<Timestamp>,
    pub details: Vec<String>,
    pub blocks: bool,
    pub children: Vec<Link>,
}

impl Link {
    fn new(name: Name, state: impl ToString, since: Option<Timestamp>) -> Self {
        Self { name, state: state.to_string(), since, details: Vec::new(), blocks: false, children: Vec::new() }
    }

    fn gone(name: Name) -> Self {
        Self::new(name, states::GONE, None)
    }

    fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details);
        self
    }

    /// False for an object that is gone, whose name may since have passed to another.
    pub fn is_current(&self) -> bool {
        self.name.kind == ObjectKind::Volume || self.state != states::GONE
    }

    pub fn visit(links: &mut [Link], visitor: &mut impl FnMut(&mut Link)) {
        for link in links {
            visitor(link);
            Self::visit(&mut link.children, visitor);
        }
    }
}

/// The links from the top of the chain down to one of its ends.
type Path = Vec<Link>;

/// Builds the tree: paths that begin with the same links share them. The state is compared too, which keeps a claim
/// that is gone apart from a new claim of the same name.
fn merge(paths: Vec<Path>) -> Vec<Link> {
    let mut roots: Vec<Link> = Vec::new();
    for path in paths {
        let mut level = &mut roots;
        for link in path {
            let found = level.iter().position(|other| other.name == link.name && other.state == link.state);
            let at = found.unwrap_or_else(|| {
                level.push(link);
                level.len() - 1
            });
            level = &mut level[at].children;
        }
    }
    roots
}

impl<'a> Diagnosis<'a> {
    /// The tree around the target. It is empty if the target does not exist, and nothing refers to it either.
    pub(super) fn chain(&self, target: &Name) -> Vec<Link> {
        let inventory = self.judge.inventory;
        merge(match target.kind {
            ObjectKind::Namespace => self.through_namespace(&target.name),
            ObjectKind::Pod => {
                inventory.cluster.pods.get(&target.key()).map(|pod| self.through_pod(pod)).unwrap_or_default()
            }
            ObjectKind::Claim => {
                [self.through_claim(&target.key()), self.through_former_claims(|key| *key == target.key())].concat()
            }
            ObjectKind::Pv => inventory.cluster.pvs.get(&target.name).map(|pv| self.through_pv(pv)).unwrap_or_default(),
            ObjectKind::VolumeAttachment => {
                inventory.cluster.attachments.get(&target.name).map(|it| self.through_record(it)).unwrap_or_default()
            }
            ObjectKind::Node => self.through_node(&target.name),
            _ => target.volume().map(|id| self.through_volume(&id)).unwrap_or_default(),
        })
    }

    fn through_namespace(&self, namespace: &str) -> Vec<Path> {
        let inventory = self.judge.inventory;
        let itself = inventory.cluster.namespaces.get(namespace).map(|_| vec![self.namespace_link(namespace)]);
        let pods = within(&inventory.cluster.pods, namespace)
            .filter(|pod| pod.matters())
            .flat_map(|pod| self.beside_claims(pod));
        let claims = within(&inventory.cluster.claims, namespace).flat_map(|claim| self.through_claim(&claim.meta.key));
        let former = self.through_former_claims(|key| key.namespace == namespace);
        itself.into_iter().chain(pods).chain(claims).chain(former).collect()
    }

    fn through_pod(&self, pod: &'a Pod) -> Vec<Path> {
        let keys: Vec<Key> = pod.claim_keys().collect();
        let mut paths = self.beside_claims(pod);
        paths.extend(keys.iter().flat_map(|key| self.through_claim(key)));
        paths
    }

    /// The paths of a pod that pass through no existing claim of its own.
    fn beside_claims(&self, pod: &'a Pod) -> Vec<Path> {
        let inventory = self.judge.inventory;
        let mut paths = vec![self.down_to_pod(pod)];
        for key in pod.claim_keys() {
            let pvs = self.judge.index.pvs_by_claim.get(&key);
            let held = pvs.iter().filter(|pv| self.causes.claim_of(pv).is_none() && self.users_of(pv).contains(&pod));
            paths.extend(held.flat_map(|pv| self.through_pv(pv)));
            if !inventory.cluster.claims.contains_key(&key) {
                paths.push([self.down_to_pod(pod), vec![Link::gone(Name::at(ObjectKind::Claim, &key))]].concat());
            }
        }
        paths.extend(pod.inline.iter().flat_map(|id| self.through_volume(id)));
        paths
    }

    fn through_claim(&self, key: &Key) -> Vec<Path> {
        let inventory = self.judge.inventory;
        let Some(claim) = inventory.cluster.claims.get(key) else { return Vec::new() };
        let link = Link::new(Name::at(ObjectKind::Claim, key), states::of_claim(claim), claim.meta.deleted);
        let tails = match claim.volume_name.as_ref().map(|name| (name, inventory.cluster.pvs.get(name))) {
            Some((_, Some(pv))) => self.down_from_pv(pv),
            Some((name, None)) => vec![vec![Link::gone(Name::new(ObjectKind::Pv, name))]],
            None => vec![Vec::new()],
        };
        self.join(&self.judge.pods_naming(key), Some(link), tails)
    }

    /// The paths through claims that are gone, to the PVs and the volumes that those claims left.
    fn through_former_claims(&self, is_wanted: impl Fn(&Key) -> bool) -> Vec<Path> {
        let judge = self.judge;
        let pvs = judge
            .inventory
            .cluster
            .pvs
            .values()
            .filter(|pv| pv.claim.as_ref().is_some_and(|claim| is_wanted(&claim.key)));
        let cases = judge
            .inventory
            .account
            .current_volumes()
            .filter(|volume| judge.owns(volume))
            .map(|volume| judge.case(&volume.id));
        let untracked = cases.filter(|case| case.pvs.is_empty() && case.claim_keys().iter().any(&is_wanted));
        let of_pvs = pvs.filter(|pv| self.causes.claim_of(pv).is_none()).flat_map(|pv| self.through_pv(pv));
        of_pvs.chain(untracked.flat_map(|case| self.through_volume(case.id))).collect()
    }

    fn through_pv(&self, pv: &'a Pv) -> Vec<Path> {
        let claims = self.judge.index.claims_by_pv.get(pv.meta.name());
        let mut paths: Vec<Path> = claims.iter().flat_map(|claim| self.through_claim(&claim.meta.key)).collect();
        if paths.is_empty() {
            let claim = match self.causes.claim_of(pv) {
                Some(claim) => Some(Link::new(
                    Name::of(ObjectKind::Claim, &claim.meta),
                    states::of_claim(claim),
                    claim.meta.deleted,
                )),
                None => pv.claim.as_ref().map(|claim| Link::gone(Name::at(ObjectKind::Claim, &claim.key))),
            };
            paths = self.join(&self.users_of(pv), claim, self.down_from_pv(pv));
        }
        paths
    }

    fn through_record(&self, record: &'a VolumeAttachment) -> Vec<Path> {
        match record.pv.as_ref().map(|name| (name, self.judge.inventory.cluster.pvs.get(name))) {
            Some((_, Some(pv))) => self.through_pv(pv),
            Some((name, None)) => {
                let mut path = vec![Link::gone(Name::new(ObjectKind::Pv, name))];
                path.extend(self.down_from_record(record));
                vec![path]
            }
            None => vec![self.down_from_record(record)],
        }
    }

    fn down_from_record(&self, record: &'a VolumeAttachment) -> Path {
        let volume = self.judge.volume_of(record).map(|id| volume_link(&self.judge.case(id)));
        [self.record_link(record)].into_iter().chain(volume).collect()
    }

    /// The Node's VolumeAttachments, and then the volumes that only EC2 or the Node's `volumesAttached` shows there.
    fn through_node(&self, name: &str) -> Vec<Path> {
        let judge = self.judge;
        let records = self.causes.records_on(name);
        let node = judge.inventory.cluster.nodes.get(name);
        let link = Name::new(ObjectKind::Node, name);
        let top =
            node.map_or(Link::gone(link.clone()), |node| Link::new(link, states::of_node(node), node.meta.deleted));
        let mut tails = Vec::from_iter(records.iter().map(|record| self.down_from_record(record)));
        if let Some((node, instance)) = node.zip(judge.instance_of(name)) {
            let attached =
                judge.inventory.account.current_volumes().filter(|volume| volume.attachment_to(instance).is_some());
            let listed = BTreeSet::from_iter(attached.map(|volume| &volume.id).chain(&node.attached));
            for id in listed.into_iter().filter(|id| records.iter().all(|record| judge.volume_of(record) != Some(id))) {
                let case = judge.case(id);
                let doubt = match (
                    node.attached.contains(id),
                    case.volume.map(|volume| volume.attachment_to(instance).is_some()),
                ) {
                    (true, Some(false)) => Some("in volumesAttached, but EC2 does not show it there"),
                    (false, _) if !case.pvs.is_empty() => Some("attached in EC2, but Kubernetes has no record of that"),
                    _ => None,
                };
                tails.push(vec![self.instance_link(instance), volume_link(&case).with(doubt.map(Into::into))]);
            }
        }
        // A Node that exists is drawn even if nothing is attached to it.
        if node.is_some() {
            tails.push(Vec::new());
        }
        tails.into_iter().map(|tail| [vec![top.clone()], tail].concat()).collect()
    }

    /// The pods that reach the PV's volume by a claim's name, as the judge sees them.
    fn users_of(&self, pv: &'a Pv) -> Vec<&'a Pod> {
        let Some(id) = &pv.volume else { return Vec::new() };
        self.judge.case(id).pods().into_iter().filter(|pod| !pod.inline.contains(id)).collect()
    }

    fn through_volume(&self, id: &VolumeId) -> Vec<Path> {
        let Some(case) = self.case_of(id) else { return Vec::new() };
        let (inline, by_claim): (Vec<&Pod>, Vec<&Pod>) =
            case.pods().into_iter().partition(|pod| pod.inline.contains(id));
        let mut paths: Vec<Path> = case.pvs.iter().flat_map(|pv| self.through_pv(pv)).collect();
        if !inline.is_empty() {
            paths.extend(self.join(&inline, None, self.down_to_volume(&case)));
        }
        if case.pvs.is_empty() && case.absence() != Some(Absence::Gone) && (inline.is_empty() || !by_claim.is_empty()) {
            let claim = case.claim_keys().first().map(|key| Link::gone(Name::at(ObjectKind::Claim, key)));
            paths.extend(self.join(&by_claim, claim, self.down_to_volume(&case)));
        }
        paths
    }

    /// Returns `None` if neither EC2, a PV nor a pod names the volume.
    pub(super) fn case_of(&self, id: &VolumeId) -> Option<Case<'a>> {
        let inventory = self.judge.inventory;
        let index = &self.judge.index;
        let in_ec2 = inventory.account.volumes.get_key_value(id).map(|(id, _)| id);
        let in_pv = || index.pvs_by_volume.get(id).first()?.volume.as_ref();
        let in_pod = || index.pods_by_inline.get(id).first()?.inline.iter().find(|other| *other == id);
        in_ec2.or_else(in_pv).or_else(in_pod).map(|id| self.judge.case(id))
    }

    /// Builds the paths from the pods through the claim to the tails. The tails are drawn under only one pod, a
    /// scheduled one if there is any. The paths of the other pods end at the claim.
    fn join(&self, pods: &[&'a Pod], claim: Option<Link>, tails: Vec<Path>) -> Vec<Path> {
        let main_pod = pods.iter().min_by_key(|pod| (pod.node.is_none(), pod.finished));
        let head = match (main_pod, claim.as_ref().and_then(|claim| claim.name.namespace.as_ref())) {
            (Some(pod), _) => self.down_to_pod(pod),
            (None, Some(namespace)) => vec![self.namespace_link(namespace)],
            (None, None) => Vec::new(),
        };
        let through = |head: &Path, tail: Path| head.iter().chain(&claim).cloned().chain(tail).collect::<Path>();
        let others =
            pods.iter().filter(|pod| Some(*pod) != main_pod).map(|pod| through(&self.down_to_pod(pod), Vec::new()));
        tails.into_iter().map(|tail| through(&head, tail)).chain(others).collect()
    }

    fn namespace_link(&self, name: &str) -> Link {
        let link = Name::new(ObjectKind::Namespace, name);
        match self.judge.inventory.cluster.namespaces.get(name) {
            Some(namespace) => Link::new(link, states::of_namespace(&namespace.meta), namespace.meta.deleted),
            None => Link::gone(link),
        }
    }

    fn down_to_pod(&self, pod: &Pod) -> Path {
        let link = Link::new(Name::of(ObjectKind::Pod, &pod.meta), states::of_pod(pod), deletion_asked(pod));
        vec![self.namespace_link(pod.meta.namespace()), link.with(pod.node.iter().map(|node| format!("on {node}")))]
    }

    fn down_from_pv(&self, pv: &'a Pv) -> Vec<Path> {
        let policy = if pv.deletes { "reclaim policy Delete" } else { "reclaim policy Retain" };
        let link =
            Link::new(Name::of(ObjectKind::Pv, &pv.meta), states::of_pv(pv), pv.meta.deleted).with([policy.into()]);
        let Some(id) = &pv.volume else {
            let link = link.with(["not an EBS volume".into()]);
            let records = self.judge.index.attachments_by_pv.iter(pv.meta.name());
            let paths = records.map(|record| vec![link.clone(), self.record_link(record)]);
            return paths.chain([vec![link.clone()]]).collect();
        };
        self.down_to_volume(&self.judge.case(id)).into_iter().map(|tail| [vec![link.clone()], tail].concat()).collect()
    }

    /// One path for each of EC2's attachments, and one for each VolumeAttachment that matches none.
    fn down_to_volume(&self, case: &Case<'a>) -> Vec<Path> {
        let volume = volume_link(case);
        let is_of = |record: &VolumeAttachment, attachment: &Attachment| {
            attachment.instance.is_some() && self.judge.instance_of(&record.node) == attachment.instance.as_ref()
        };
        let attached = case.attachments().iter().map(|attachment| {
            let record = case.records().find(|record| is_of(record, attachment)).map(|record| self.record_link(record));
            let instance = attachment.instance.as_ref().map(|id| self.instance_link(id));
            let volume = volume.clone().with([format!("{} as {}", attachment.state, attachment.device)]);
            record.into_iter().chain(instance).chain([volume]).collect()
        });
        let unmatched = case.records().filter(|record| !case.attachments().iter().any(|a| is_of(record, a)));
        let mut paths: Vec<Path> = attached.collect();
        let under_record = paths.is_empty().then(|| volume.clone());
        paths.extend(
            unmatched.map(|record| [self.record_link(record)].into_iter().chain(under_record.clone()).collect()),
        );
        if paths.is_empty() { vec![vec![volume]] } else { paths }
    }

    fn instance_link(&self, id: &InstanceId) -> Link {
        let judge = self.judge;
        let state = match judge.inventory.account.instances.get(id) {
            Some(instance) => instance.state.to_string(),
            None if judge.is_down(id) => "terminated".into(),
            None => "unknown".into(),
        };
        let node = match judge.index.nodes_by_instance.get(id).first() {
            Some(node) => format!("Node {} is {}", node.meta.name(), if node.ready { "Ready" } else { "not Ready" }),
            None => "not a Node of this cluster".into(),
        };
        Link::new(Name::new(ObjectKind::Instance, id), state, None).with([node])
    }

    fn record_link(&self, record: &'a VolumeAttachment) -> Link {
        let judge = self.judge;
        let case = judge.volume_of(record).map(|id| judge.case(id));
        let is_there = case.and_then(|case| case.volume?.attachment_to(judge.instance_of(&record.node)?)).is_some();
        let is_known = case.map_or(judge.inventory.traced.contains_key(record.meta.name()), |it| {
            it.volume.is_some() || it.absence() == Some(Absence::Gone)
        });
        let errors = record.attach_error.iter().chain(&record.detach_error).map(|error| format!("\"{error}\""));
        Link::new(Name::of(ObjectKind::VolumeAttachment, &record.meta), states::of_record(record), record.meta.deleted)
            .with([format!("to {}", record.node)])
            .with((is_known && !is_there).then(|| format!("but {}", self.causes.in_ec2(record))))
            .with(errors)
    }
}

fn volume_link(case: &Case) -> Link {
    let name = Name::new(ObjectKind::Volume, case.id);
    if case.absence() == Some(Absence::Gone) {
        return Link::gone(name);
    }
    let shape = case.volume.map(|volume| format!("{} GiB {}", volume.shape.size_gib, volume.shape.volume_type));
    Link::new(name, states::of_volume(case.volume), None).with(shape)
}
