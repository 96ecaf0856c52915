//! Cross-references of an inventory, so that judging a volume scans nothing.

use std::{borrow::Borrow, collections::HashMap, hash::Hash};

use crate::{
    inventory::Inventory,
    model::{Claim, InstanceId, Key, Node, Pod, Pv, VolumeAttachment, VolumeId, Workload},
};

pub struct Index<'a> {
    pub pvs_by_volume: Groups<&'a VolumeId, &'a Pv>,
    pub pvs_by_claim: Groups<&'a Key, &'a Pv>,
    pub claims_by_uid: Groups<&'a str, &'a Claim>,
    pub claims_by_pv: Groups<&'a str, &'a Claim>,
    pub pods_by_claim: Groups<Key, &'a Pod>,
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
            pvs_by_claim: Groups::new(pvs(), |pv| pv.claim.as_ref().map(|claim| &claim.key)),
            claims_by_uid: Groups::new(claims.clone(), |claim| Some(claim.meta.uid.as_str())),
            claims_by_pv: Groups::new(claims, |claim| claim.volume_name.as_deref()),
            pods_by_claim: Groups::new(pods.clone(), Pod::claim_keys),
            pods_by_inline: Groups::new(pods, |pod| &pod.inline),
            workloads_by_inline: Groups::new(inventory.workloads.values(), |workload| &workload.inline),
            nodes_by_instance: Groups::new(inventory.nodes.values(), |node| &node.instance),
            attachments_by_pv: Groups::new(attachments.clone(), |attachment| attachment.pv.as_deref()),
            attachments_by_inline: Groups::new(attachments, |attachment| &attachment.inline),
        }
    }
}

/// A multimap that cannot be iterated, so that nothing can come to depend on hash order.
pub struct Groups<K, V> {
    /// Numbered as they first occur.
    numbers: HashMap<K, usize>,
    /// The values by group, and where each group starts among them.
    values: Vec<V>,
    starts: Vec<usize>,
}

impl<K: Hash + Eq, V: Copy> Groups<K, V> {
    fn new<I: IntoIterator<Item = K>>(values: impl Iterator<Item = V>, keys_of: impl Fn(V) -> I) -> Self {
        let pairs: Vec<(K, V)> =
            values.flat_map(|value| keys_of(value).into_iter().map(move |key| (key, value))).collect();
        let mut numbers = HashMap::with_capacity(pairs.len());
        let number = |(key, value)| {
            let next = numbers.len();
            (*numbers.entry(key).or_insert(next), value)
        };
        let mut numbered: Vec<(usize, V)> = pairs.into_iter().map(number).collect();
        numbered.sort_by_key(|(number, _)| *number);
        let starts = (0..=numbers.len()).map(|group| numbered.partition_point(|(number, _)| *number < group)).collect();
        Self { numbers, starts, values: numbered.into_iter().map(|(_, value)| value).collect() }
    }

    pub fn key_count(&self) -> usize {
        self.numbers.len()
    }

    /// In the order of the inventory.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> &[V]
    where
        K: Borrow<Q>,
    {
        self.numbers.get(key).map_or(&[], |group| &self.values[self.starts[*group]..self.starts[group + 1]])
    }
}
