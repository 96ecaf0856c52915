//! How far a removal has got, as reports show it.

use crate::domain::{fixture::*, model::*, plan::RemovalStage, stored::mark::Stage};

#[test]
fn the_stage_of_an_attached_volume_follows_its_mark() {
    assert_eq!(Scene::released().assess(|it| it.stage()), None);
    let marked = |age| Scene::released().with(|s| _ = s.mark(age));
    let reached = |stage| Scene::due().with(|s| _ = s.reach(stage, MINUTE));
    let cases = [
        (marked(30 * MINUTE - SECOND), RemovalStage::Grace),
        (marked(30 * MINUTE), RemovalStage::Waiting),
        (reached(Stage::SnapshotAsked), RemovalStage::Snapshot),
        (reached(Stage::Detaching), RemovalStage::Detach),
        (reached(Stage::Forced), RemovalStage::Force),
        (reached(Stage::Failed), RemovalStage::Failed),
    ];
    for (scene, stage) in cases {
        assert_eq!(scene.assess(|it| it.stage()), Some(stage));
    }
}

#[test]
fn a_detached_volume_is_at_its_snapshot_until_it_needs_no_more() {
    use RemovalStage::{Delete, Snapshot};
    let free = || Scene::due().with(|s| _ = s.reach(Stage::Detaching, MINUTE)).with(Scene::detach);
    let cases = [
        ("no snapshot", free(), Snapshot),
        ("a first snapshot", free().with(|s| _ = s.add_snapshot(SnapshotState::Completed)), Snapshot),
        ("a pending last one", free().with(|s| s.add_last_snapshot().state = SnapshotState::Pending), Snapshot),
        ("another removal's", free().with(|s| s.add_last_snapshot().mark_id = "earlier".into()), Snapshot),
        ("a last snapshot", free().with(|s| _ = s.add_last_snapshot()), Delete),
        ("snapshots are off", free().with(|s| s.policy.config.snapshot.enabled = false), Delete),
        ("being deleted", free().with(|s| s.volume().state = VolumeState::Deleting), Delete),
    ];
    for (case, scene, stage) in cases {
        assert_eq!(scene.assess(|it| it.stage()), Some(stage), "{case}");
    }
}
