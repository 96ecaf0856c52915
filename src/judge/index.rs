//! Cross-references of an inventory, so that judging a volume scans nothing.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    inventory::Inventory,
    model::{Claim, InstanceId, Node, Pod, Pv, VolumeAttachment, VolumeId, Workload},
};

pub struct Index<'a> {
    pub pvs_by_volume: Groups<&'a VolumeId, &'a Pv>,
    /// By namespace and name.
    pub pvs_by_claim: Groups<(&'a str, &'a str), &'a Pv>,
    pub claims_by_uid: BTreeMap<&'a str, &'a Claim>,
    pub claims_by_pv: Groups<&'a str, &'a Claim>,
    /// By namespace and name.
    pub pods_by_claim: Groups<(&'a str, &'a str), &'a Pod>,
    pub pods_by_inline: Groups<&'a VolumeId, &'a Pod>,
    pub workloads_by_inline: Groups<&'a VolumeId, &'a Workload>,
    pub nodes_by_instance: Groups<&'a InstanceId, &'a Node>,
    pub attachments_by_pv: Groups<&'a str, &'a VolumeAttachment>,
    pub attachments_by_inline: Groups<&'a VolumeId, &'a VolumeAttachment>,
}

impl<'a> Index<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let pvs = || inventory.pvs.values().map(Box::as_ref);
        let (claims, pods) = (inventory.claims.values(), inventory.pods.values());
        let attachments = inventory.attachments.values();
        Self {
            pvs_by_volume: Groups::new(pvs(), |pv| &pv.volume),
            pvs_by_claim: Groups::new(pvs(), |pv| {
                pv.claim.as_ref().map(|c| (c.key.namespace.as_str(), c.key.name.as_str()))
            }),
            claims_by_uid: claims.clone().map(|claim| (claim.meta.uid.as_str(), claim)).collect(),
            claims_by_pv: Groups::new(claims, |claim| claim.volume_name.as_deref()),
            pods_by_claim: Groups::new(pods.clone(), |pod| {
                pod.claims.iter().map(|name| (pod.meta.namespace(), name.as_str()))
            }),
            pods_by_inline: Groups::new(pods, |pod| &pod.inline),
            workloads_by_inline: Groups::new(inventory.workloads.values(), |workload| &workload.inline),
            nodes_by_instance: Groups::new(inventory.nodes.values(), |node| &node.instance),
            attachments_by_pv: Groups::new(attachments.clone(), |attachment| attachment.pv.as_deref()),
            attachments_by_inline: Groups::new(attachments, |attachment| &attachment.inline),
        }
    }
}

/// A multimap as two parallel sorted lists, which is far smaller than a map of vectors.
pub struct Groups<K, V> {
    keys: Vec<K>,
    values: Vec<V>,
}

impl<K: Ord + Copy, V: Copy> Groups<K, V> {
    fn new<I: IntoIterator<Item = K>>(values: impl Iterator<Item = V>, keys_of: impl Fn(V) -> I) -> Self {
        let mut pairs: Vec<(K, V)> =
            values.flat_map(|value| keys_of(value).into_iter().map(move |key| (key, value))).collect();
        pairs.sort_by_key(|(key, _)| *key);
        let (keys, values) = pairs.into_iter().unzip();
        Self { keys, values }
    }

    /// In the order of the inventory.
    pub fn get(&self, key: K) -> &[V] {
        self.get_by(|other| other.cmp(&key))
    }

    /// For a key that does not live as long as the index.
    pub fn get_by(&self, compare: impl Fn(K) -> Ordering) -> &[V] {
        let start = self.keys.partition_point(|other| compare(*other).is_lt());
        let length = self.keys[start..].iter().take_while(|other| compare(**other).is_eq()).count();
        &self.values[start..start + length]
    }

    pub fn keys(&self) -> BTreeSet<K> {
        self.keys.iter().copied().collect()
    }
}
