//! Lookup tables over a cluster's objects, so that judging one volume does not scan the cluster.

use std::{borrow::Borrow, collections::HashMap, hash::Hash, rc::Rc};

use smallvec::SmallVec;

use crate::domain::{
    inventory::Cluster,
    model::{Claim, InstanceId, Key, Kind, Node, Pod, Pv, Symbol, VolumeAttachment, VolumeId, Workload},
};

/// In the field names, `inline` means a volume that an object names directly, without a PV. A claim's `stem` is its
/// name without the ordinal of its StatefulSet pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub pvs_by_volume: Groups<VolumeId, Pv>,
    pub pvs_by_claim: Groups<Key, Pv>,
    pub claims_by_uid: Groups<Symbol, Claim>,
    pub claims_by_pv: Groups<Symbol, Claim>,
    pub pods_by_claim: Groups<Key, Pod>,
    pub pods_by_inline: Groups<VolumeId, Pod>,
    pub workloads_by_inline: Groups<VolumeId, Workload>,
    pub workloads_by_claim: Groups<Key, Workload>,
    pub workloads_by_claim_stem: Groups<Key, Workload>,
    pub nodes_by_instance: Groups<InstanceId, Node>,
    pub attachments_by_pv: Groups<Symbol, VolumeAttachment>,
    pub attachments_by_inline: Groups<VolumeId, VolumeAttachment>,
}

impl Index {
    pub fn new(cluster: &Cluster) -> Self {
        let mut index = Self::default();
        cluster.pvs.values().for_each(|pv| index.toggle_pv(pv));
        cluster.claims.values().for_each(|claim| index.toggle_claim(claim));
        cluster.pods.values().for_each(|pod| index.toggle_pod(pod));
        cluster.nodes.values().for_each(|node| index.toggle_node(node));
        cluster.attachments.values().for_each(|record| index.toggle_attachment(record));
        for workload in cluster.workloads.values() {
            let rank = |it: &Workload| (it.kind, it.meta.key.clone());
            let key = |name| Key::new(&workload.meta.key.namespace, name);
            index.workloads_by_inline.toggle(workload.inline.clone(), workload, rank);
            index.workloads_by_claim.toggle(workload.claims.iter().map(key), workload, rank);
            index.workloads_by_claim_stem.toggle(workload.claim_stems.iter().map(key), workload, rank);
        }
        index
    }

    /// Runs `edit` and keeps the index up to date. `edit` may change only the object that has this kind and key.
    pub fn follow(&mut self, cluster: &mut Cluster, kind: Kind, key: &Key, edit: impl FnOnce(&mut Cluster)) {
        self.toggle(cluster, kind, key);
        edit(cluster);
        self.toggle(cluster, kind, key);
    }

    /// Adds the object to the index, or removes it if it is already there.
    fn toggle(&mut self, cluster: &Cluster, kind: Kind, key: &Key) -> Option<()> {
        match kind {
            Kind::PersistentVolume => self.toggle_pv(cluster.pvs.get(&key.name)?),
            Kind::PersistentVolumeClaim => self.toggle_claim(cluster.claims.get(key)?),
            Kind::Pod => self.toggle_pod(cluster.pods.get(key)?),
            Kind::Node => self.toggle_node(cluster.nodes.get(&key.name)?),
            Kind::VolumeAttachment => self.toggle_attachment(cluster.attachments.get(&key.name)?),
            Kind::Namespace => {}
            unwatched => unreachable!("{unwatched} change only with a listing"),
        }
        Some(())
    }

    fn toggle_pv(&mut self, pv: &Rc<Pv>) {
        self.pvs_by_volume.toggle(pv.volume.clone(), pv, |it| it.meta.key.clone());
        self.pvs_by_claim.toggle(pv.claim.as_ref().map(|claim| claim.key.clone()), pv, |it| it.meta.key.clone());
    }

    fn toggle_claim(&mut self, claim: &Rc<Claim>) {
        self.claims_by_uid.toggle([claim.meta.uid.clone()], claim, |it| it.meta.key.clone());
        self.claims_by_pv.toggle(claim.volume_name.clone(), claim, |it| it.meta.key.clone());
    }

    fn toggle_pod(&mut self, pod: &Rc<Pod>) {
        self.pods_by_claim.toggle(pod.claim_keys(), pod, |it| it.meta.key.clone());
        self.pods_by_inline.toggle(pod.inline.clone(), pod, |it| it.meta.key.clone());
    }

    fn toggle_node(&mut self, node: &Rc<Node>) {
        self.nodes_by_instance.toggle(node.instance.clone(), node, |it| it.meta.key.clone());
    }

    fn toggle_attachment(&mut self, record: &Rc<VolumeAttachment>) {
        self.attachments_by_pv.toggle(record.pv.clone(), record, |it| it.meta.key.clone());
        self.attachments_by_inline.toggle(record.inline.clone(), record, |it| it.meta.key.clone());
    }
}

/// A multimap that cannot be iterated, so that nothing can come to depend on hash order.
#[derive(Clone, Debug, PartialEq)]
pub struct Groups<K: Hash + Eq, T>(HashMap<K, SmallVec<[Rc<T>; 1]>>);

impl<K: Hash + Eq, T> Default for Groups<K, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Ord, T> Groups<K, T> {
    /// Adds `value` under each key, or removes it where it is already there. Each group stays sorted by `rank`.
    fn toggle<Rank: Ord>(&mut self, keys: impl IntoIterator<Item = K>, value: &Rc<T>, rank: impl Fn(&T) -> Rank) {
        // A pod may name one claim twice.
        let mut keys: SmallVec<[K; 2]> = keys.into_iter().collect();
        keys.sort();
        keys.dedup();
        for key in keys {
            let Some(group) = self.0.get_mut(&key) else {
                self.0.insert(key, [value.clone()].into());
                continue;
            };
            match group.binary_search_by_key(&rank(value), |other| rank(other)) {
                Ok(_) if group.len() == 1 => {
                    self.0.remove(&key);
                }
                Ok(position) => {
                    group.remove(position);
                }
                Err(position) => group.insert(position, value.clone()),
            }
        }
    }

    pub fn key_count(&self) -> usize {
        self.0.len()
    }

    /// The objects that have this key, in the same order as in the inventory.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> &[Rc<T>]
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map_or(&[], |group| group)
    }

    pub fn iter<'a, Q: Hash + Eq + ?Sized>(&'a self, key: &Q) -> impl Iterator<Item = &'a T> + Clone + use<'a, K, T, Q>
    where
        K: Borrow<Q>,
    {
        self.get(key).iter().map(Rc::as_ref)
    }
}
