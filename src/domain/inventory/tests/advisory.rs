//! The snapshots that others took, and what a cluster says of them.

use crate::domain::{
    fixture::*,
    inventory::{Content, KnownUses, OtherSnapshot},
    model::*,
};

pub const CSI_NAME: (&str, &str) = ("CSIVolumeSnapshotName", "snapshot-uid-1");
pub const VELERO: (&str, &str) = ("velero.io/backup", "nightly");

pub fn snapshot(tags: Tags) -> Snapshot {
    Snapshot {
        id: "snap-00000001".parse().unwrap(),
        volume: Some(volume_id(1)),
        state: SnapshotState::Completed,
        started: ago(DAY),
        percent: 100,
        archived: false,
        size: SnapshotSize { volume_gib: Some(100), written_bytes: None },
        tags,
    }
}

#[test]
fn a_snapshot_is_recognised_by_the_tag_of_a_driver_or_a_backup_tool() {
    // A recognised snapshot gives whether it has a backup tool's tag, and whether it has the driver's.
    for (case, tags, expected) in [
        ("the CSI driver's", tag_map([CSI_NAME]), Some((false, true))),
        ("a backup tool's", tag_map([VELERO]), Some((true, false))),
        ("a backup tool's, through the driver", tag_map([VELERO, CSI_NAME]), Some((true, true))),
        ("a person's", tag_map([("Name", "before the upgrade")]), None),
        ("a safety snapshot with its volume's tags", tag_map([VELERO, (tags::SNAPSHOT_FORMAT, "1")]), None),
    ] {
        let found = OtherSnapshot::recognise(&snapshot(tags));
        assert_eq!(found.map(|it| (it.has_backup_tag, it.csi_name.is_some())), expected, "{case}");
    }
}

#[test]
fn snapshots_are_listed_by_the_tags_that_they_are_recognised_by() {
    let keys = OtherSnapshot::tag_keys();
    assert_eq!(keys, [CSI_NAME.0, VELERO.0, "aws:backup:source-resource", "aws:dlm:lifecycle-policy-id"]);
    for key in keys {
        assert!(OtherSnapshot::recognise(&snapshot(tag_map([(key, "any")]))).is_some(), "{key}");
    }
}

#[test]
fn a_recognised_snapshot_keeps_its_cluster_and_whether_it_is_pending() {
    use SnapshotState::{Completed, Error, Pending};
    for (state, is_pending) in [(Pending, true), (Completed, false), (Error, false)] {
        let snapshot = Snapshot { state, ..snapshot(tag_map([CSI_NAME, (OWNER_TAG, "owned")])) };
        let found = OtherSnapshot::recognise(&snapshot).unwrap();
        assert_eq!((found.is_pending, found.cluster.as_deref()), (is_pending, Some("prod")), "{state}");
    }
}

#[test]
fn a_content_names_a_snapshot_by_its_id_or_by_the_uid_that_it_is_made_for() {
    let snapshot = OtherSnapshot::recognise(&snapshot(tag_map([CSI_NAME]))).unwrap();
    for (content, names) in [
        (Content::Names(snapshot.id.clone()), true),
        (Content::Names("snap-00000002".parse().unwrap()), false),
        (Content::BeingMade("uid-1".into()), true),
        (Content::BeingMade("uid-2".into()), false),
    ] {
        let mut uses = KnownUses::default();
        uses.add(content.clone());
        assert_eq!(uses.names(&snapshot), names, "{content:?}");
    }
}

#[test]
fn one_api_group_or_name_among_many_shows_a_backup_tool() {
    let (mut by_group, mut by_name) = (KnownUses::default(), KnownUses::default());
    for (group, name, is_shown) in [
        ("snapshot.storage.k8s.io", "shop", false),
        ("config.kio.kasten.io", "kasten-io", true),
        // What comes later does not undo the find.
        ("apps", "web", true),
    ] {
        by_group.note_api_group(group);
        by_name.note_name(name);
        assert_eq!([by_group.has_backup_tool, by_name.has_backup_tool], [is_shown; 2], "{group} {name}");
    }
}
