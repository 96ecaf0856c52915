//! What counts as a drill's own, and the order in which it is removed. The scene's claim stands in for the drill's.

use crate::domain::{
    drill::*,
    fixture::*,
    model::*,
    recovery::{Backup, backup::tests::backup, blueprint::RESTORED_FOR},
};

const CLUSTER: &str = "uid-kube-system";
const PV: &str = "pv pv-1";
const VOLUME: &str = "volume vol-00000000000000001";
const SNAPSHOT: &str = "snapshot snap-00000001";

/// The snapshot `snap-00000001`, which this cluster took of a volume of the claim.
fn snapshot_of(volume: u32, state: SnapshotState) -> Backup {
    let mut backup = backup(1, "shop", "data");
    backup.snapshot.cluster_uid = CLUSTER.into();
    backup.snapshot.volume = volume_id(volume);
    backup.snapshot.state = state;
    backup
}

/// Volume 1 is free, has no PV, and has only the tags of a restore.
fn restored(from: &str, cluster: &str) -> Scene {
    let tags = tag_map([(tags::RESTORED_FROM, from), (RESTORED_FOR, cluster)]);
    Scene::untracked().with(Scene::detach).with(|s| s.volume().tags = tags)
}

fn label_claim(scene: &mut Scene) {
    scene.add_claim().labels = vec![(LABEL.into(), "true".into())];
}

fn delete_pv(scene: &mut Scene, finalizers: &[&str]) {
    scene.pv().meta.deleted = Some(now());
    scene.pv().meta.finalizers = symbols(finalizers.iter().copied());
}

fn read<T>(scene: &Scene, backups: &[Backup], read: impl FnOnce(Remains) -> T) -> T {
    read(Remains::find(&scene.judge(), backups, &Key::new("shop", "data")))
}

fn listed(scene: &Scene, backups: &[Backup]) -> Vec<String> {
    read(scene, backups, |remains| remains.list().iter().map(|it| format!("{} {}", it.kind, it.name)).collect())
}

fn changes(scene: &Scene, backups: &[Backup]) -> Vec<DrillChange> {
    read(scene, backups, |remains| remains.next_writes().iter().map(|write| write.change().clone()).collect())
}

fn delete_volume() -> DrillChange {
    DrillChange::Cloud(CloudChange::DeleteVolume { volume: volume_id(1) })
}

fn delete_snapshot() -> DrillChange {
    DrillChange::Cloud(CloudChange::DeleteSnapshot { snapshot: "snap-00000001".parse().unwrap() })
}

#[test]
fn only_what_was_made_in_this_cluster_for_the_claim_is_the_drills() {
    let untagged = || Scene::released().with(|s| s.volume().tags.clear());
    let other_claim = ClaimRef { key: Key::new("blog", "data"), uid: None };
    for (what, scene, expected) in [
        ("a claim, its PV and its volume", Scene::stale(), vec!["claim shop/data", PV, VOLUME]),
        ("a volume that only its PV ties to the claim", untagged(), vec![PV, VOLUME]),
        ("the PV and the volume of another claim", untagged().with(|s| s.pv().claim = Some(other_claim)), vec![]),
        ("a volume that only its tags tie to the claim", Scene::untracked(), vec![VOLUME]),
        ("a volume tagged for another claim", Scene::untracked().with(|s| s.tag(tags::FOR_CLAIM, "logs")), vec![]),
        ("a volume that the cluster does not own", Scene::untracked().with(|s| s.tag(OWNER_TAG, "shared")), vec![]),
        ("a volume that is going", Scene::released().with(|s| s.volume().state = VolumeState::Deleting), vec![PV]),
        ("a PV that only Kubernetes holds", Scene::vanished().with(|s| delete_pv(s, &[PV_PROTECTION])), vec![]),
    ] {
        assert_eq!(listed(&scene, &[]), expected, "{what}");
        assert_eq!(read(&scene, &[], |remains| remains.is_empty()), expected.is_empty(), "{what}");
    }
}

#[test]
fn a_snapshot_of_another_claim_or_cluster_is_not_the_drills() {
    let scene = Scene::vanished();
    for (namespace, cluster, expected) in
        [("shop", CLUSTER, vec![PV, SNAPSHOT]), ("blog", CLUSTER, vec![PV]), ("shop", "their-uid", vec![PV])]
    {
        let mut backup = backup(1, namespace, "data");
        backup.snapshot.cluster_uid = cluster.into();
        assert_eq!(listed(&scene, &[backup]), expected, "{namespace} in {cluster}");
    }
}

#[test]
fn a_restored_volume_is_the_drills_by_its_snapshot_or_its_tags_and_only_in_this_cluster() {
    let tagged_for = |claim: &str, cluster| {
        restored("snap-00000002", cluster).with(|s| {
            s.tag(tags::FOR_NAMESPACE, "shop");
            s.tag(tags::FOR_CLAIM, claim);
        })
    };
    for (what, scene, is_the_drills) in [
        ("from the drill's snapshot", restored("snap-00000001", CLUSTER), true),
        ("from another snapshot", restored("snap-00000002", CLUSTER), false),
        ("from the drill's snapshot, for another cluster", restored("snap-00000001", "their-uid"), false),
        ("tagged for the claim", tagged_for("data", CLUSTER), true),
        ("tagged for another claim", tagged_for("logs", CLUSTER), false),
        ("tagged for the claim, for another cluster", tagged_for("data", "their-uid"), false),
    ] {
        let expected = if is_the_drills { vec![VOLUME, SNAPSHOT] } else { vec![SNAPSHOT] };
        assert_eq!(listed(&scene, &[snapshot_of(2, SnapshotState::Completed)]), expected, "{what}");
    }
}

#[test]
fn only_a_pod_that_names_the_claim_holds_it() {
    let hold = |named: &str| {
        let scene = Scene::vanished().with(label_claim).with(|s| s.add_pod("web", None).claims = vec![named.into()]);
        read(&scene, &[], |remains| remains.hold)
    };
    assert_eq!([hold("data"), hold("logs")], [Some("pod shop/web names claim shop/data".into()), None]);
}

#[test]
fn a_volume_is_detached_without_force_and_deleted_once_it_is_free_or_broken() {
    let detach = CloudChange::DetachVolume { volume: volume_id(1), instance: host_id(1), force: false };
    let unattached = |state| Scene::released().with(Scene::detach).with(|s| s.volume().state = state);
    for (what, scene, expected) in [
        ("attached", Scene::released(), vec![DrillChange::Cloud(detach)]),
        ("detaching", Scene::released().with(|s| s.attachment().state = AttachmentState::Detaching), vec![]),
        ("being created", unattached(VolumeState::Creating), vec![]),
        ("free", unattached(VolumeState::Available), vec![delete_volume()]),
        ("broken", unattached(VolumeState::Error), vec![delete_volume()]),
    ] {
        assert_eq!(changes(&scene, &[]), expected, "{what}");
    }
}

#[test]
fn a_volume_is_not_deleted_while_a_snapshot_of_it_is_pending() {
    let scene = Scene::released().with(Scene::detach);
    for (volume, state, expected) in [
        (1, SnapshotState::Pending, vec![delete_snapshot()]),
        (1, SnapshotState::Completed, vec![delete_volume(), delete_snapshot()]),
        (2, SnapshotState::Pending, vec![delete_volume(), delete_snapshot()]),
    ] {
        assert_eq!(changes(&scene, &[snapshot_of(volume, state)]), expected, "{state}, of volume {volume}");
    }
}

#[test]
fn a_snapshot_stays_until_the_volume_that_was_restored_from_it_is_gone() {
    let (scene, backups) = (restored("snap-00000001", CLUSTER), [snapshot_of(2, SnapshotState::Completed)]);
    assert_eq!(changes(&scene, &backups), [delete_volume()]);
    assert_eq!(changes(&scene.with(unlist), &backups), [delete_snapshot()]);
}

#[test]
fn a_pv_whose_volume_is_gone_is_deleted_and_then_loses_only_the_finalizers_that_wait_for_the_volume() {
    let mut scene = Scene::vanished();
    let object = scene.pv().meta.reference(Kind::PersistentVolume);
    assert_eq!(changes(&scene, &[]), [DrillChange::Cluster(ClusterChange::Delete { object: object.clone() })]);

    let finalizers = [PV_PROTECTION, "external-attacher/ebs-csi-aws-com", "example.com/backup"];
    delete_pv(&mut scene, &finalizers);
    let (from, to) = (symbols(finalizers), symbols([PV_PROTECTION, "example.com/backup"]));
    assert_eq!(changes(&scene, &[]), [DrillChange::Cluster(ClusterChange::ReplaceFinalizers { object, from, to })]);
}

#[test]
fn the_journal_names_the_volume_of_a_write_to_a_volume() {
    let mut scene = Scene::stale();
    assert_eq!(Write::delete_volume(scene.volume()).volume(), Some(&volume_id(1)));
    assert_eq!(Write::delete_claim(scene.add_claim()).volume(), None);
}

#[test]
fn what_somebody_keeps_uses_or_made_themselves_is_never_removed() {
    let writes = |scene: Scene| Remains::find(&scene.judge(), &[], &Key::new("shop", "data")).next_writes().len();
    assert_eq!(writes(Scene::released()), 1);
    assert_eq!(writes(Scene::released().with(|s| s.tag(tags::KEEP, "true"))), 0);
    assert_eq!(writes(Scene::released().with(|s| s.pv().deletes = false)), 0);
    assert_eq!(writes(Scene::released().with(|s| s.node().in_use = vec![volume_id(1)])), 0);
    assert_eq!(writes(Scene::released().with(|s| _ = s.add_claim())), 0);
    assert_eq!(writes(Scene::released().with(|s| s.add_claim().labels = vec![(LABEL.into(), "true".into())])), 1);
}
