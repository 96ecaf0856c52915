//! What each snapshot is for, and what snapshots add up to.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use strum::IntoEnumIterator;

use crate::domain::{
    fixture::*,
    inventory::{Advisory, KnownUses, OtherSnapshot, SnapshotUses},
    judge::{
        SnapshotKind::{self, *},
        SnapshotTotal, SnapshotVerdict,
    },
    model::{DAY, HOUR, SnapshotId, SnapshotSize, SnapshotState},
    stored::snapshot::NO_CLUSTER,
};

const GREEN: usize = 0;
const BLUE: usize = 1;

fn snapshot_id(number: usize) -> SnapshotId {
    format!("snap-{number:08x}").parse().unwrap()
}

/// A day-old snapshot that the CSI driver took of this volume, with the tag of this cluster.
fn csi(cluster: Option<&str>, volume: Option<u32>) -> OtherSnapshot {
    OtherSnapshot {
        id: snapshot_id(1),
        volume: volume.map(volume_id),
        started: ago(DAY),
        is_pending: false,
        size: SnapshotSize { volume_gib: Some(100), written_bytes: None },
        cluster: cluster.map(Into::into),
        has_backup_tag: false,
        csi_name: Some("snapshot-uid".into()),
    }
}

fn backup(cluster: Option<&str>, volume: Option<u32>) -> OtherSnapshot {
    OtherSnapshot { has_backup_tag: true, csi_name: None, ..csi(cluster, volume) }
}

fn no_contents() -> SnapshotUses {
    SnapshotUses::Known(Rc::default())
}

fn unread_contents() -> SnapshotUses {
    SnapshotUses::Unknown("forbidden".into())
}

fn content_naming_it() -> SnapshotUses {
    SnapshotUses::Known(KnownUses { handles: [snapshot_id(1)].into(), ..KnownUses::default() }.into())
}

fn backup_tool() -> SnapshotUses {
    SnapshotUses::Known(KnownUses { has_backup_tool: true, ..KnownUses::default() }.into())
}

fn advisory(scene: &mut Scene) -> &mut Advisory {
    Rc::make_mut(&mut scene.inventory.advisory)
}

/// The verdict on the scene's only snapshot, if the report lists it.
fn verdict(scene: &Scene) -> Option<SnapshotVerdict> {
    scene.judge().verdicts_on_snapshots(&BTreeSet::new()).pop()
}

fn verdict_on(snapshot: OtherSnapshot, mut scene: Scene) -> Option<SnapshotVerdict> {
    advisory(&mut scene).snapshots = Some(Ok([snapshot].into()));
    verdict(&scene)
}

/// An account in which the clusters `green` and `blue` were read, and `ci` is gone. Volume 1 is tagged for `ci`, and
/// only `blue` has a PV, which names volume 2.
fn account() -> Scene {
    let mut scene = Scene::abandoned();
    for (index, name, host) in [(GREEN, "green", 1), (BLUE, "blue", 2)] {
        let mut cluster = Scene::untracked();
        cluster.inventory.cluster.nodes.retain(|_, node| node.instance == Some(host_id(host)));
        if index == BLUE {
            cluster.add_pv("pv-2", 2);
        }
        scene.launch(host, &[name]);
        scene.read_neighbour(&format!("context-{host}"), &cluster);
        advisory(&mut scene).snapshot_uses_of_neighbours.insert(index, no_contents());
    }
    scene
}

fn account_where(cluster: usize, uses: SnapshotUses) -> Scene {
    account().with(|s| _ = advisory(s).snapshot_uses_of_neighbours.insert(cluster, uses))
}

#[test]
fn only_expired_unreferenced_and_abandoned_snapshots_are_waste() {
    assert_eq!(Vec::from_iter(SnapshotKind::iter().filter(|kind| kind.is_waste())), [Expired, Unreferenced, Abandoned]);
}

/// The total of snapshots that are each given as their kind, volume, size and cost.
fn total(snapshots: &[(SnapshotKind, u32, i64, f64)]) -> String {
    let verdicts = snapshots.iter().enumerate().map(|(number, &(kind, volume, size_gib, monthly_cost_at_most))| {
        let (id, volume) = (snapshot_id(number), Some(volume_id(volume)));
        SnapshotVerdict { id, kind, volume, cluster: None, started: now(), size_gib, monthly_cost_at_most }
    });
    SnapshotTotal::of(Vec::from_iter(verdicts).iter()).to_string()
}

#[test]
fn a_total_bills_only_the_largest_safety_snapshot_of_each_volume() {
    assert_eq!(total(&[]), "0 snapshots, 0 GiB, at most $0.00 a month");
    assert_eq!(total(&[(Undo, 1, 10, 0.46), (Undo, 1, 10, 0.5)]), "2 snapshots, 10 GiB, at most $0.50 a month");
    assert_eq!(
        total(&[(Undo, 1, 10, 0.5), (Expired, 1, 30, 1.5), (Undo, 1, 20, 1.0), (Undo, 2, 5, 0.25)]),
        "4 snapshots, 35 GiB, at most $1.75 a month"
    );
    assert_eq!(
        total(&[(Undo, 1, 10, 0.5), (Unreferenced, 1, 30, 1.5), (Unreferenced, 1, 20, 1.0)]),
        "3 snapshots, 60 GiB, at most $3.00 a month"
    );
}

#[test]
fn a_later_safety_snapshot_that_rounds_to_the_same_size_does_not_lower_a_total() {
    assert_eq!(total(&[(Undo, 1, 10, 0.5), (Undo, 1, 10, 0.46)]), "2 snapshots, 10 GiB, at most $0.50 a month");
}

#[test]
fn a_safety_snapshot_is_priced_by_its_written_blocks() {
    let scene = Scene::released().with(|s| s.add_snapshot(SnapshotState::Completed).written_bytes = Some(3 << 29));
    let expected = SnapshotVerdict {
        id: snapshot_id(1),
        kind: Undo,
        volume: Some(volume_id(1)),
        cluster: Some("prod".into()),
        started: ago(HOUR),
        size_gib: 2,
        monthly_cost_at_most: 0.08,
    };
    assert_eq!(verdict(&scene), Some(expected));
}

#[test]
fn a_cluster_lists_no_safety_snapshot_of_another_cluster_but_an_account_does() {
    for (case, mut scene, taken_by, expected) in [
        ("its own", Scene::released(), "uid-kube-system", Some(Some("prod"))),
        ("one of no cluster", Scene::released(), NO_CLUSTER, Some(None)),
        ("another cluster's", Scene::released(), "uid-other", None),
        ("in an account", Scene::abandoned(), "uid-other", Some(None)),
    ] {
        scene.add_snapshot(SnapshotState::Completed).cluster_uid = taken_by.into();
        assert_eq!(verdict(&scene).as_ref().map(|it| it.cluster.as_deref()), expected, "{case}");
    }
}

#[test]
fn a_safety_snapshot_is_expired_if_it_is_overdue_or_a_narrowed_run_finds_its_retention_over() {
    let retention = 90 * DAY;
    for (case, scope, age, is_overdue, expected) in [
        ("overdue", None, retention, true, Some(Expired)),
        ("old, but a full run still needs it", None, retention, false, Some(Undo)),
        ("narrowed, as the retention ends", Some(1), retention, false, Some(Expired)),
        ("narrowed, just before that", Some(1), retention - SECOND, false, Some(Undo)),
        ("narrowed to another volume", Some(2), retention, false, None),
    ] {
        let mut scene = Scene::released();
        let snapshot = scene.add_snapshot(SnapshotState::Completed);
        (snapshot.started, snapshot.needed_at, snapshot.retention) = (ago(age), ago(age), Some(retention));
        scene.scope().volumes.extend(scope.map(volume_id));
        let overdue = BTreeSet::from_iter(is_overdue.then(|| snapshot_id(1)));
        assert_eq!(scene.judge().verdicts_on_snapshots(&overdue).pop().map(|it| it.kind), expected, "{case}");
    }
}

#[test]
fn a_cluster_lists_a_snapshot_that_has_its_tag_or_is_of_one_of_its_volumes() {
    let untagged = |scene: Scene| scene.with(|s| s.volume().tags.clear());
    for (case, snapshot, scene, is_listed) in [
        ("its tag", csi(Some("prod"), None), Scene::healthy(), true),
        ("another cluster's tag", csi(Some("ci"), Some(1)), Scene::healthy(), false),
        ("a volume with a PV", csi(None, Some(1)), untagged(Scene::healthy()), true),
        ("a volume with its tag", csi(None, Some(1)), Scene::untracked(), true),
        ("a volume with neither", csi(None, Some(1)), untagged(Scene::untracked()), false),
        ("no volume", csi(None, None), Scene::healthy(), false),
    ] {
        assert_eq!(verdict_on(snapshot, scene).is_some(), is_listed, "{case}");
    }
}

#[test]
fn a_snapshot_is_unreferenced_only_if_nothing_could_still_want_it() {
    let ours = || csi(Some("prod"), Some(1));
    let aged = |age: Duration| OtherSnapshot { started: ago(age), ..ours() };
    for (case, snapshot, uses, expected) in [
        ("no content names it", ours(), no_contents(), Unreferenced),
        ("an hour old", aged(HOUR), no_contents(), Unreferenced),
        ("under an hour old", aged(HOUR - SECOND), no_contents(), InUse),
        ("pending", OtherSnapshot { is_pending: true, ..ours() }, no_contents(), InUse),
        ("a content names it", ours(), content_naming_it(), InUse),
        ("a content names it, whatever its tag", csi(Some("ci"), None), content_naming_it(), InUse),
        ("a backup tool tagged it", backup(None, Some(1)), no_contents(), Backup),
        ("the cluster has a backup tool", ours(), backup_tool(), Backup),
        ("the contents were not read", ours(), unread_contents(), Unknown),
    ] {
        let scene = Scene::healthy().with(|s| advisory(s).snapshot_uses = uses);
        assert_eq!(verdict_on(snapshot, scene).map(|it| it.kind), Some(expected), "{case}");
    }
}

#[test]
fn in_an_account_a_snapshot_is_judged_by_every_cluster_that_may_own_it() {
    let with_unread_red = || account().with(|s| s.launch(3, &["red"]));
    let unread_in = |cluster| account_where(cluster, unread_contents());
    for (case, snapshot, scene, kind, cluster) in [
        ("its cluster is gone", csi(Some("ci"), None), account(), Abandoned, Some("ci")),
        ("its volume's cluster is gone", csi(None, Some(1)), account(), Abandoned, Some("ci")),
        ("gone, but another has the PV", csi(Some("ci"), Some(2)), account(), Unreferenced, Some("ci")),
        ("gone, but in use", csi(Some("ci"), None), account_where(BLUE, content_naming_it()), InUse, Some("ci")),
        ("its cluster was read", csi(Some("green"), None), unread_in(BLUE), Unreferenced, Some("green")),
        ("its cluster's contents were not", csi(Some("green"), None), unread_in(GREEN), Unknown, Some("green")),
        ("nor those of the PV's cluster", csi(Some("green"), Some(2)), unread_in(BLUE), Unknown, Some("green")),
        ("its cluster was not read", csi(Some("red"), None), with_unread_red(), Unknown, Some("red")),
        (
            "only a content shows whose",
            csi(None, None),
            account_where(GREEN, content_naming_it()),
            InUse,
            Some("green"),
        ),
        ("only a PV shows whose", csi(None, Some(2)), with_unread_red(), Unreferenced, Some("blue")),
        ("a backup of a PV's volume", backup(None, Some(2)), account(), Backup, Some("blue")),
        ("anyone's, and all were read", csi(None, None), account(), Unreferenced, None),
        ("anyone's, and one has a backup tool", csi(None, None), account_where(BLUE, backup_tool()), Backup, None),
        ("anyone's, and one was not read", csi(None, None), with_unread_red(), Unknown, None),
    ] {
        let verdict = verdict_on(snapshot, scene).expect(case);
        assert_eq!((verdict.kind, verdict.cluster.as_deref()), (kind, cluster), "{case}");
    }
}

#[test]
fn an_account_lists_no_backup_that_has_nothing_to_do_with_kubernetes() {
    assert_eq!(verdict_on(backup(None, Some(9)), account()), None);
}
