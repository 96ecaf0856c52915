//! Finds the volume of a VolumeAttachment whose PV is gone.
//!
//! The record's name is a hash of its volume, driver and node. A provisioner's tag usually says which volume to try.
//! Trying all of them costs one hash for each node and volume, so that is done only on request, and only once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Cluster;
use crate::domain::model::{Symbol, Volume, VolumeAttachment, VolumeId, tags};

/// The volume of each record, by the record's name. None if the account has no such volume.
type Traced = BTreeMap<Symbol, Option<VolumeId>>;

/// What the searches so far have found.
#[derive(Default)]
pub struct Tracer {
    traced: Traced,
    /// The volumes that have already been tried for every record whose volume was not found.
    tried: BTreeSet<VolumeId>,
}

/// The records of one driver on one node, for which every volume is to be tried.
pub struct Search {
    attacher: Symbol,
    node: Symbol,
    records: Vec<(Symbol, [u8; 32])>,
    /// Whether an earlier search found nothing for all of these records, so that only new volumes need to be tried.
    is_repeat: bool,
}

impl Tracer {
    /// Traces every record in one call, for a caller that has nothing else to do meanwhile.
    pub fn trace_all(cluster: &Cluster, volumes: &[Volume]) -> Traced {
        let mut tracer = Self::default();
        for search in tracer.begin(cluster, volumes, |_| true) {
            tracer.search(&search, volumes);
        }
        tracer.traced
    }

    /// Traces the records whose volume a provisioner's tag shows. Returns searches for the other records, but only
    /// where `worth_a_search` is true.
    pub fn begin(
        &mut self,
        cluster: &Cluster,
        volumes: &[Volume],
        worth_a_search: impl Fn(&VolumeAttachment) -> bool,
    ) -> Vec<Search> {
        let earlier = std::mem::take(&mut self.traced);
        let with_gone_pv = Vec::from_iter(cluster.attachments.values().filter_map(|record| {
            let (pv, digest) = (record.pv.as_ref()?, record.digest()?);
            (record.has_ebs_driver() && !cluster.pvs.contains_key(pv)).then_some((record, pv, digest))
        }));
        if with_gone_pv.is_empty() {
            return Vec::new();
        }
        let mut made_for: HashMap<&str, Vec<&VolumeId>> = HashMap::new();
        for volume in volumes {
            for pv in tags::provisioned_as(&volume.tags) {
                made_for.entry(pv).or_default().push(&volume.id);
            }
        }

        let mut searches = BTreeMap::new();
        for (record, pv, digest) in with_gone_pv {
            let VolumeAttachment { meta, attacher, node, .. } = &**record;
            let mut tagged = made_for.get(pv.as_str()).into_iter().flatten().copied();
            let by_tag = || tagged.find(|id| VolumeAttachment::digest_for(id, attacher, node) == digest).cloned();
            if let Some(id) = earlier.get(meta.name()).cloned().flatten().or_else(by_tag) {
                self.traced.insert(meta.key.name.clone(), Some(id));
            } else if worth_a_search(record) {
                let new =
                    || Search { attacher: attacher.clone(), node: node.clone(), records: Vec::new(), is_repeat: true };
                let search = searches.entry((attacher, node)).or_insert_with(new);
                search.records.push((meta.key.name.clone(), digest));
                search.is_repeat &= earlier.contains_key(meta.name());
            }
        }
        searches.into_values().collect()
    }

    /// The volumes that a repeated search must try.
    pub fn untried(&self, volumes: &[Volume]) -> Vec<Volume> {
        if self.tried.is_empty() {
            return Vec::new();
        }
        volumes.iter().filter(|volume| !self.tried.contains(&volume.id)).cloned().collect()
    }

    pub fn is_repeat(&self, search: &Search) -> bool {
        search.is_repeat && !self.tried.is_empty()
    }

    pub fn search(&mut self, search: &Search, volumes: &[Volume]) {
        self.traced.extend(search.records.iter().map(|(name, _)| (name.clone(), None)));
        for volume in volumes {
            let digest = VolumeAttachment::digest_for(&volume.id, &search.attacher, &search.node);
            if let Some((name, _)) = search.records.iter().find(|(_, theirs)| *theirs == digest) {
                self.traced.insert(name.clone(), Some(volume.id.clone()));
            }
        }
    }

    /// Returns the result, and remembers which volumes were tried. Call this when all searches are done.
    pub fn finish(&mut self, volumes: &[Volume]) -> Traced {
        self.tried.clear();
        if self.traced.values().any(Option::is_none) {
            self.tried.extend(volumes.iter().map(|volume| volume.id.clone()));
        }
        self.traced.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        fixture::{Scene, meta, volume_id},
        model::{CSI_DRIVERS, Object},
    };

    /// Volumes 1 and 2, and a record with no PV for each of the volumes 1 to 3. Only volume 1 is tagged for its PV.
    fn scene() -> Scene {
        Scene::untracked().with(|scene| {
            scene.add_volume(2).tags.clear();
            scene.tag(tags::CSI_VOLUME_NAME, "pv-1");
            for number in 1..=3 {
                let node = format!("node-{number}");
                scene.inventory.cluster.put(Object::VolumeAttachment(VolumeAttachment {
                    meta: meta("", &VolumeAttachment::name_for(&volume_id(number), CSI_DRIVERS[0], &node)),
                    node: node.into(),
                    pv: Some(format!("pv-{number}").into()),
                    attacher: CSI_DRIVERS[0].into(),
                    ..VolumeAttachment::default()
                }));
            }
        })
    }

    /// Returns the volumes that were found, the number of records with no volume, and the number of hashes computed.
    fn trace(tracer: &mut Tracer, scene: &Scene, searches: bool) -> (BTreeSet<VolumeId>, usize, usize) {
        let volumes = Vec::from_iter(scene.inventory.account.volumes.values().cloned());
        let untried = tracer.untried(&volumes);
        let mut hashes = 0;
        for search in tracer.begin(&scene.inventory.cluster, &volumes, |_| searches) {
            let candidates = if tracer.is_repeat(&search) { &untried } else { &volumes };
            tracer.search(&search, candidates);
            hashes += candidates.len();
        }
        let traced = tracer.finish(&volumes);
        (traced.values().flatten().cloned().collect(), traced.values().filter(|id| id.is_none()).count(), hashes)
    }

    #[test]
    fn without_a_search_only_tags_are_followed_and_nothing_is_called_gone() {
        assert_eq!(trace(&mut Tracer::default(), &scene(), false), ([volume_id(1)].into(), 0, 0));
    }

    #[test]
    fn a_later_listing_tries_only_the_volumes_that_are_new() {
        let mut tracer = Tracer::default();
        let mut scene = scene();
        let two = BTreeSet::from([1, 2].map(volume_id));
        // Records 2 and 3 each try both volumes, which makes 4 hashes. Record 3 finds no volume.
        assert_eq!(trace(&mut tracer, &scene, true), (two.clone(), 1, 4));
        // No volume is new, so nothing is hashed.
        assert_eq!(trace(&mut tracer, &scene, true), (two, 1, 0));
        // Only the new volume is tried, and only for record 3.
        scene.add_volume(3).tags.clear();
        assert_eq!(trace(&mut tracer, &scene, true), ([1, 2, 3].map(volume_id).into(), 0, 1));
    }

    #[test]
    fn a_new_record_tries_the_volumes_that_were_tried_for_others() {
        let mut tracer = Tracer::default();
        let mut scene = scene();
        scene.add_volume(4).tags.clear();
        assert_eq!(trace(&mut tracer, &scene, true), ([1, 2].map(volume_id).into(), 1, 6));
        // The new record shares its node, and so its search, with record 3, for which no volume was found.
        let record = scene.add_record();
        record.meta = meta("", &VolumeAttachment::name_for(&volume_id(4), CSI_DRIVERS[0], "node-3"));
        record.node = "node-3".into();
        record.pv = Some("pv-4".into());
        assert_eq!(trace(&mut tracer, &scene, true), ([1, 2, 4].map(volume_id).into(), 1, 3));
    }
}
