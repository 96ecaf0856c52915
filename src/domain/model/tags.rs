//! The EC2 tags that say whose a resource is and where it came from.

use std::collections::BTreeMap;

use super::{Key, Symbol};

pub type Tags = BTreeMap<Symbol, Symbol>;

/// The most tags that an EC2 resource may have.
pub const MOST: usize = 50;

/// The prefix of every tag and annotation that the janitor writes, so that IAM can confine the janitor to these tags.
pub const OURS: &str = "ebs-janitor/";
/// A tag on a volume or snapshot, or an annotation on a PV.
pub const KEEP: &str = "ebs-janitor/keep";
/// The mark: an annotation on the PV, or a tag on a volume that has no PV.
pub const MARK: &str = "ebs-janitor/mark";
/// The mark of a `discard`, always on the volume. It has a key of its own, so that no sweep clears it.
pub const DISCARD: &str = "ebs-janitor/discard";
pub const TAKEN_OVER: &str = "ebs-janitor/taken-over";
/// On a claim or a namespace: after how long an idle claim expires.
pub const EXPIRE_AFTER: &str = "ebs-janitor/expire-after";
/// On a claim: when it will expire, and a sentence that says what that means.
pub const EXPIRES: &str = "ebs-janitor/expires";
pub const EXPIRES_NOTE: &str = "ebs-janitor/expires-note";
pub const STALE: &str = "ebs-janitor/stale";
pub const PROBE: &str = "ebs-janitor/probe";
/// On a volume whose PV was Retain, kept or protected when last seen.
pub const RETAINED: &str = "ebs-janitor/retained";
/// On a restored volume, naming its snapshot.
pub const RESTORED_FROM: &str = "ebs-janitor/restored-from";
/// On every safety snapshot, giving the version of its tags.
pub const SNAPSHOT_FORMAT: &str = "ebs-janitor/snapshot-format";

pub const CLUSTER_PREFIX: &str = "kubernetes.io/cluster/";
pub const CSI_VOLUME_NAME: &str = "CSIVolumeName";
pub const FOR_PV: &str = "kubernetes.io/created-for/pv/name";
pub const FOR_CLAIM: &str = "kubernetes.io/created-for/pvc/name";
pub const FOR_NAMESPACE: &str = "kubernetes.io/created-for/pvc/namespace";

/// On the volumes that the driver of EKS Auto Mode made. `eks:eks-cluster-name` does not show that: Karpenter sets it too.
pub const AUTO_MODE: &str = "ebs.csi.eks.amazonaws.com/cluster";
const ETCD_PREFIX: &str = "k8s.io/etcd/";
/// Cluster API's counterpart of [`CLUSTER_PREFIX`].
const CLUSTER_API_PREFIX: &str = "sigs.k8s.io/cluster-api-provider-aws/cluster/";

/// Tags whose value is a cluster's name.
const CLUSTER_NAME_KEYS: [&str; 5] = [
    "KubernetesCluster",
    "ebs.csi.aws.com/cluster-name",
    "eks:eks-cluster-name",
    "eks:cluster-name",
    "aws:eks:cluster-name",
];

/// The cluster that one tag names, if any.
pub fn cluster_in<'a>(key: &'a str, value: &'a str) -> Option<&'a str> {
    key.strip_prefix(CLUSTER_PREFIX).or_else(|| CLUSTER_NAME_KEYS.contains(&key).then_some(value))
}

/// Whether a tool that tears a cluster down may delete the resources that have this tag.
pub fn ties_to_a_cluster(key: &str) -> bool {
    cluster_in(key, "").is_some() || key.starts_with(CLUSTER_API_PREFIX) || key == "openshiftClusterID"
}

/// If this tag names a cluster, returns the same kind of tag for the cluster `name`.
pub fn for_cluster(name: &str, key: &str, value: &str) -> Option<(Symbol, Symbol)> {
    if key.starts_with(CLUSTER_PREFIX) {
        Some((format!("{CLUSTER_PREFIX}{name}").into(), value.into()))
    } else if CLUSTER_NAME_KEYS.contains(&key) {
        Some((key.into(), name.into()))
    } else {
        None
    }
}

pub fn clusters_named(tags: &Tags) -> impl Iterator<Item = &str> {
    tags.iter().filter_map(|(key, value)| cluster_in(key, value))
}

/// The clusters whose `kubernetes.io/cluster/NAME` tag has this value: `owned` or `shared`.
pub fn clusters_marked<'a>(tags: &'a Tags, relation: &'a str) -> impl Iterator<Item = &'a str> {
    tags.iter().filter(move |(_, value)| *value == relation).filter_map(|(key, _)| key.strip_prefix(CLUSTER_PREFIX))
}

/// The names that a provisioner gave the volume. Empty if no provisioner made it.
pub fn provisioned_as(tags: &Tags) -> impl Iterator<Item = &str> {
    [FOR_PV, CSI_VOLUME_NAME].into_iter().filter_map(|key| tags.get(key)).map(Symbol::as_str)
}

/// Every suffix of the names from [`provisioned_as`], the longest first. A provisioner names a volume `PREFIX-UID` with
/// the UID of its claim, so one suffix is that UID.
pub fn endings_of_provisioned_names(tags: &Tags) -> impl Iterator<Item = &str> {
    provisioned_as(tags).flat_map(|name| name.char_indices().map(|(at, _)| &name[at..]))
}

/// The clusters that own a VPC with these tags. Any value but `shared` counts, because not every installer writes
/// `owned`.
pub fn owners_of_network(tags: &Tags) -> impl Iterator<Item = &str> {
    let unshared = tags.iter().filter(|(_, value)| *value != "shared");
    unshared.filter_map(|(key, value)| cluster_in(key, value).or_else(|| key.strip_prefix(CLUSTER_API_PREFIX)))
}

/// The claim that a provisioner made the volume for.
pub fn provisioned_for(tags: &Tags) -> Option<Key> {
    Some(Key::new(tags.get(FOR_NAMESPACE)?, tags.get(FOR_CLAIM)?))
}

/// Whether a provisioner made the volume, but no tag names a cluster.
pub fn is_unattributed(tags: &Tags) -> bool {
    provisioned_as(tags).next().is_some() && clusters_named(tags).next().is_none()
}

/// The key that marks a disk as etcd's or a node's own.
pub fn of_control_plane(tags: &Tags) -> Option<&Symbol> {
    tags.keys().find(|key| key.starts_with(ETCD_PREFIX) || key.starts_with("k8s.io/role/"))
}

pub fn is_of_etcd(tags: &Tags) -> bool {
    tags.keys().any(|key| key.starts_with(ETCD_PREFIX))
}

/// Whether EC2 would accept one more tag. AWS's own tags, which start with `aws:`, do not count towards the limit.
pub fn has_room(tags: &Tags) -> bool {
    tags.keys().filter(|key| !key.starts_with("aws:")).count() < MOST
}

/// Whether this value of [`KEEP`] keeps the resource. Every value but `false` does, so that a typo cannot lose data.
pub fn keeps(value: Option<&Symbol>) -> bool {
    value.is_some_and(|value| value != "false")
}
