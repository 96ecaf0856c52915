use std::collections::BTreeSet;

use crate::domain::{
    fixture::*,
    inventory::{Absence, Clues, Coverage, Inventory, Source, Tracer},
    model::*,
    policy::Protection,
};

fn absence(scene: &Scene, number: u32) -> Option<Absence> {
    scene.inventory.account.absent.get(&volume_id(number)).copied()
}

#[test]
fn every_kind_can_be_put_found_and_removed() {
    let meta = || meta("", "a");
    for object in [
        Object::Pv(Pv { meta: meta(), ..Pv::default() }.into()),
        Object::Claim(Claim { meta: meta(), ..Claim::default() }),
        Object::Pod(Pod { meta: meta(), ..Pod::default() }),
        Object::Node(Node { meta: meta(), ..Node::default() }),
        Object::VolumeAttachment(VolumeAttachment { meta: meta(), ..VolumeAttachment::default() }),
        Object::Namespace(Namespace { meta: meta(), ..Namespace::default() }),
        Object::Workload(Workload::new(Kind::Job, meta(), Vec::new())),
    ] {
        let mut inventory = empty_inventory();
        inventory.cluster.put(object.clone());
        assert!(inventory.cluster.has(&object) && inventory.cluster.remove(object.kind(), &meta().key));
        assert!(!inventory.cluster.has(&object) && !inventory.cluster.remove(object.kind(), &meta().key));
    }
}

#[test]
fn what_was_not_read_is_unknown_in_the_half_that_it_belongs_to() {
    let mut inventory = Inventory::unread("us-east-1".into(), now());
    assert_eq!(
        Vec::from_iter(inventory.account.unknown.keys()),
        [&Source::Volumes, &Source::Instances, &Source::Snapshots]
    );
    assert!(inventory.lacks(Source::State) && inventory.lacks(Source::Objects(Kind::Pod)));
    assert!(!inventory.is_complete() && inventory.faults().is_empty());

    Source::all().for_each(|source| inventory.note_read(source, Ok(())));
    assert!(inventory.is_complete() && inventory.clone().unless_faulty().is_ok());

    let fault = Fault::refusal("no");
    inventory.note_read(Source::State, Err(fault.clone()));
    assert_eq!(inventory.faults(), [(Source::State, fault.clone())].into());
    assert!(!inventory.is_complete() && !inventory.lacks(Source::Volumes));
    assert_eq!(inventory.unless_faulty().err(), Some(fault));
}

#[test]
fn only_a_record_with_a_hashed_name_and_no_pv_is_traced_to_its_volume() {
    let hash = |volume| VolumeAttachment::name_for(&volume_id(volume), CSI_DRIVERS[0], "node-1");
    let traced = |name: &str, pv: &str| {
        let mut scene = Scene::released();
        scene.add_volume(2).tags.clear();
        let record = scene.add_record();
        record.meta = meta("", name);
        record.pv = Some(pv.into());
        let listed = Vec::from_iter(scene.inventory.account.volumes.values().cloned());
        scene.inventory.traced = Tracer::trace_all(&scene.inventory.cluster, &listed);
        scene.inventory.take_in_all(listed, &BTreeSet::new());
        (scene.inventory.traced.remove(name), scene.inventory.account.volumes.len())
    };
    // Each pair is the record's entry in `traced`, and the number of volumes that the inventory keeps. The untagged
    // volume 2 is kept only if a record is traced to it.
    assert_eq!(traced(&hash(2), "gone"), (Some(Some(volume_id(2))), 2));
    assert_eq!(traced(&hash(3), "gone"), (Some(None), 1));
    assert_eq!(traced(&hash(2), "pv-1"), (None, 1));
    assert_eq!(traced("csi-1", "gone"), (None, 1));
}

#[test]
fn a_listing_keeps_what_may_concern_a_cluster_and_notes_what_is_missing() {
    let mut scene = Scene::released();
    scene.volume().tags.clear();
    scene.add_volume(2);
    scene.add_volume(3).tags.clear();
    for number in 4..=7 {
        scene.add_pv(&format!("pv-{number}"), number);
    }
    scene.add_pv("pv-6", 6).location_labels.push("eu-west-1".into());
    scene.add_pv("pv-7", 7).spec.driver = "".into();
    let listed = scene.inventory.account.volumes.values().cloned().collect();
    scene.inventory.take_in_all(listed, &[volume_id(5)].into());

    assert_eq!(Vec::from_iter(scene.inventory.account.volumes.keys()), [&volume_id(1), &volume_id(2)]);
    assert_eq!([1, 4, 5].map(|n| absence(&scene, n)), [None, Some(Absence::Unlisted), Some(Absence::Gone)]);
    assert_eq!(scene.inventory.unlisted(), [volume_id(4)].into());
}

#[test]
fn a_volume_stays_gone_until_a_read_shows_it() {
    let mut scene = Scene::vanished().with(unlist);
    assert_eq!(absence(&scene, 1), Some(Absence::Gone));
    scene.inventory.account.take_in_lookup(volume_id(1), Some(Scene::released().volume().clone()));
    assert!(scene.inventory.account.volume(&volume_id(1)).is_some());
}

#[test]
fn a_read_of_snapshots_replaces_those_of_its_volumes() {
    let mut scene = Scene::due();
    scene.add_snapshot(SnapshotState::Pending);
    let found = scene.add_snapshot(SnapshotState::Completed).clone();
    scene.inventory.account.replace_snapshots(&[volume_id(1)], vec![found.clone()]);
    assert_eq!(scene.inventory.account.snapshots[&volume_id(1)], [found]);
}

#[test]
fn retention_outlives_the_pv_but_not_a_change_of_its_policy() {
    let note = |scene: &mut Scene| scene.inventory.cluster.note_retention(&Protection::default());
    let retained = Scene::released().with(|s| s.pv().deletes = false).with(note);
    assert_eq!(
        retained.clone().with(|s| s.inventory.cluster.pvs.clear()).with(note).inventory.cluster.retained.len(),
        1
    );
    assert_eq!(retained.clone().with(|s| _ = s.add_pv("pv-2", 1)).with(note).inventory.cluster.retained.len(), 1);
    assert_eq!(retained.with(|s| s.pv().deletes = true).with(note).inventory.cluster.retained.len(), 0);
}

#[test]
fn a_read_covers_a_need_only_if_it_covers_every_part() {
    let none = Coverage::default;
    let parts = [
        Coverage { snapshots_of: [volume_id(1)].into(), ..none() },
        Coverage { volumes: [volume_id(1)].into(), ..none() },
        Coverage { attachments_of: [volume_id(1)].into(), ..none() },
        Coverage { records: ["csi-1".into()].into(), ..none() },
        Coverage { instances: [host_id(1)].into(), ..none() },
        Coverage { nodes: ["node-1".into()].into(), ..none() },
        Coverage { namespaces: ["shop".into()].into(), ..none() },
    ];
    let mut read = none();
    for part in parts {
        assert!(!read.includes(&part));
        read.add(part.clone());
        assert!(read.includes(&part));
    }
}

#[test]
fn a_question_about_last_use_covers_a_need_only_if_it_looks_back_as_far() {
    let days =
        |volume, days: u32| Coverage { last_use_of: [(volume_id(volume), days * DAY)].into(), ..Coverage::default() };
    assert_eq!([29, 30, 31].map(|asked| days(1, asked).includes(&days(1, 30))), [false, true, true]);
    assert!(!days(2, 30).includes(&days(1, 30)));
}

#[test]
fn a_kind_of_clue_is_complete_only_if_its_read_succeeded() {
    let reads = [(ClueKind::Event, Ok(())), (ClueKind::CsiNode, Err("forbidden".into()))];
    let mut clues = Clues::default();
    clues.reads.extend(reads);
    let kinds = [ClueKind::Event, ClueKind::CsiNode, ClueKind::StorageClass];
    assert_eq!(kinds.map(|kind| clues.has_all(kind)), [true, false, false]);
}
