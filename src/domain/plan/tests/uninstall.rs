//! Which marks `uninstall` removes.

use std::collections::BTreeSet;

use super::claims::{edit_claim, warned};
use crate::domain::{
    fixture::*,
    model::*,
    plan::{MarkLocation, Planner, Unmarking},
    policy::Order,
    stored::{mark::Stage, takeover},
};

fn unmarking(scene: &Scene) -> Unmarking {
    Planner::new(&scene.judge()).unmarking(&BTreeSet::new())
}

fn goes(location: MarkLocation) -> Unmarking {
    Unmarking { volumes: vec![(volume_id(1), location)], ..Unmarking::default() }
}

fn stays() -> Unmarking {
    Unmarking { staying: [volume_id(1)].into(), ..Unmarking::default() }
}

fn on_pv() -> MarkLocation {
    MarkLocation::Pv(meta("", "pv-1").reference(Kind::PersistentVolume))
}

fn ask_for_snapshot(scene: &mut Scene) {
    let mark = scene.assess(|it| it.mark.clone()).unwrap();
    scene.store(&mark.reaching(Stage::SnapshotAsked, ago(MINUTE), None));
}

#[test]
fn the_mark_on_a_pv_stays_only_if_the_work_is_half_done() {
    let detach = |s: &mut Scene| _ = s.reach(Stage::Detaching, MINUTE);
    let stale = || Scene::stale().with(|s| _ = s.mark(HOUR));
    let cases = [
        ("released", Scene::due(), goes(on_pv())),
        ("released, with no detach yet", Scene::due().with(ask_for_snapshot), goes(on_pv())),
        ("released and detaching", Scene::due().with(detach), stays()),
        ("released and saved", Scene::due().with(detach).with(|s| _ = s.add_last_snapshot()), goes(on_pv())),
        ("stale", stale(), goes(on_pv())),
        ("stale and detaching", stale().with(detach), stays()),
    ];
    for (case, scene, expected) in cases {
        assert_eq!(unmarking(&scene), expected, "{case}");
    }
}

#[test]
fn the_mark_of_an_expired_claim_goes_with_its_warning_until_the_claim_is_being_deleted() {
    let begun = warned(8 * DAY).with(ask_for_snapshot);
    let warning = MarkLocation::Warning(meta("shop", "data").reference(Kind::PersistentVolumeClaim));
    let volumes = vec![(volume_id(1), on_pv()), (volume_id(1), warning)];
    assert_eq!(unmarking(&begun), Unmarking { volumes, ..Unmarking::default() });
    assert_eq!(unmarking(&begun.with(|s| edit_claim(s, |claim| claim.meta.deleted = Some(now())))), stays());
}

#[test]
fn a_pv_that_is_taken_over_loses_its_mark_only_if_it_is_handed_back() {
    let scene = Scene::due().with(|s| s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter);
    assert_eq!(unmarking(&scene), stays());
    assert_eq!(Planner::new(&scene.judge()).unmarking(&["pv-1".into()].into()), goes(on_pv()));
}

#[test]
fn a_mark_in_a_tag_goes_if_it_is_this_clusters_and_no_work_has_begun() {
    let untracked = || Scene::untracked().with(|s| _ = s.mark(HOUR));
    let discarded = || Scene::retained().discarding().with(|s| _ = s.mark(HOUR));
    let cases = [
        ("a sweep's", untracked(), goes(MarkLocation::Tag(volume_id(1)))),
        ("a sweep's, begun", untracked().with(ask_for_snapshot), stays()),
        ("a discard's", discarded(), goes(MarkLocation::DiscardTag(volume_id(1)))),
        ("a discard's, begun", discarded().with(ask_for_snapshot), stays()),
        ("for another PV", discarded().with(|s| s.pv().meta.uid = "uid-another".into()), Unmarking::default()),
    ];
    for (case, scene, expected) in cases {
        assert_eq!(unmarking(&scene.with(|s| s.policy.order = Order::default())), expected, "{case}");
    }
}
