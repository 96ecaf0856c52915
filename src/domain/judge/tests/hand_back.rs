//! Which PVs a person's `hand-back` returns.

use crate::domain::{
    advice::{Advice, SweepOrder},
    fixture::*,
    inventory::Source,
    judge::Reason,
    model::*,
    stored::{mark::Stage, takeover},
};

/// A released volume that is due, and whose PV the janitor has taken over.
fn taken() -> Scene {
    Scene::due().with(|s| s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter)
}

fn refusal(scene: &Scene, is_named: bool) -> Option<Reason> {
    scene.judge().refusal_of_hand_back(&scene.inventory.cluster.pvs["pv-1"], is_named).map(|finding| finding.reason)
}

fn without_ec2(scene: &mut Scene) {
    scene.inventory.account.volumes.clear();
    scene.cannot_read(Source::Volumes);
}

#[test]
fn a_pv_stays_if_anything_holds_it_or_it_has_lost_its_mark_even_if_it_is_named() {
    type Change = fn(&mut Scene);
    let cases: [(Change, Reason); 7] = [
        (|s| s.tag(tags::KEEP, "true"), Reason::Keep),
        (|s| s.pv().keep = true, Reason::Keep),
        (|s| s.policy.config.protect.namespaces.push("shop".into()), Reason::Protected),
        (|s| s.node().in_use.push(volume_id(1)), Reason::Mounted),
        (|s| s.add_pv("rescue", 1).deletes = false, Reason::Contested),
        (|s| s.pv().mark = None, Reason::Unmarked),
        (|s| s.cannot_read(Source::Objects(Kind::Pod)), Reason::Unreadable),
    ];
    for (change, reason) in cases {
        assert_eq!(refusal(&taken().with(change), true), Some(reason));
        assert!(!taken().with(change).judge().would_accept_hand_back());
    }
    assert!(taken().judge().would_accept_hand_back());
}

#[test]
fn a_pv_that_is_rescued_or_whose_volume_is_gone_goes_back_without_a_mark() {
    let unmarked = taken().with(|s| s.pv().mark = None);
    assert_eq!(refusal(&unmarked.clone().with(|s| s.pv().deletes = false).with(without_ec2), false), None);
    assert_eq!(refusal(&unmarked.with(|s| s.inventory.account.take_in_lookup(volume_id(1), None)), false), None);
}

#[test]
fn a_volume_that_was_asked_to_detach_waits_for_its_last_snapshot() {
    let detached = taken().with(|s| _ = s.reach(Stage::Detaching, MINUTE));
    let with_first = detached.clone().with(|s| _ = s.add_snapshot(SnapshotState::Completed));
    assert_eq!(refusal(&with_first, true), Some(Reason::AwaitingSnapshot));
    assert_eq!(refusal(&with_first.clone().with(Scene::detach), true), Some(Reason::AwaitingSnapshot));
    assert_eq!(refusal(&with_first.with(|s| _ = s.add_last_snapshot()), false), None);
    assert_eq!(refusal(&detached.with(without_ec2), true), Some(Reason::AwaitingSnapshot));
}

#[test]
fn without_ec2_only_a_named_pv_goes_back_and_only_if_kubernetes_shows_no_hold() {
    let blind = taken().with(without_ec2);
    assert_eq!(refusal(&blind, false), Some(Reason::Unreadable));
    assert_eq!(refusal(&blind, true), None);
    assert_eq!(refusal(&blind.with(|s| s.node().in_use.push(volume_id(1))), true), Some(Reason::Mounted));
}

#[test]
fn the_last_snapshot_of_an_earlier_orphanhood_does_not_let_kubernetes_delete() {
    let is_saved = |scene: Scene| scene.judge().case(&volume_id(1)).is_saved_for_kubernetes();
    assert!(is_saved(Scene::due().with(|s| _ = s.add_last_snapshot())));
    assert!(!is_saved(Scene::due().with(|s| s.add_last_snapshot().mark_id = "earlier".into())));
}

#[test]
fn a_last_snapshot_that_has_used_up_its_retention_does_not_let_kubernetes_delete() {
    let is_saved = |needed_at| {
        let scene = Scene::due().with(|s| s.add_last_snapshot().needed_at = needed_at);
        scene.judge().case(&volume_id(1)).is_saved_for_kubernetes()
    };
    assert!(is_saved(ago(HOUR)));
    assert!(!is_saved(ago(DAY)));
    assert!(is_saved(crate::domain::stored::snapshot::PINNED));
}

#[test]
fn a_removal_that_names_no_instance_counts_as_a_detach_only_if_it_may_have_been_one() {
    let reached = |stage| {
        taken().with(|s| {
            let mark = s.mark(HOUR).reaching(stage, ago(MINUTE), None);
            s.store(&mark);
        })
    };
    let waits = Some(Reason::AwaitingSnapshot);
    for (what, scene, expected) in [
        ("failed, and still attached", reached(Stage::Failed), None),
        ("failed, and free", reached(Stage::Failed).with(Scene::detach), waits),
        ("failed, and not seen", reached(Stage::Failed).with(without_ec2), waits),
        ("only started, and not seen", reached(Stage::Started).with(without_ec2), None),
    ] {
        assert_eq!(refusal(&scene, true), expected, "{what}");
    }
}

#[test]
fn a_pv_that_waits_for_its_last_snapshot_is_to_be_swept_alone() {
    let scene = taken().with(|s| _ = s.reach(Stage::Detaching, MINUTE));
    let finding = scene.judge().refusal_of_hand_back(&scene.inventory.cluster.pvs["pv-1"], true).unwrap();
    assert_eq!(finding.next, Some(Advice::Sweep(SweepOrder { only: Some(volume_id(1)), ..SweepOrder::default() })));
}

#[test]
fn a_node_that_reports_the_volume_in_use_holds_it_unless_ec2_shows_it_elsewhere() {
    let elsewhere = taken().with(|s| {
        s.node().in_use.push(volume_id(1));
        s.volume().attachments = vec![attachment(2)];
    });
    assert_eq!(refusal(&elsewhere, true), None);
    assert_eq!(refusal(&elsewhere.with(without_ec2), true), Some(Reason::Mounted));
}
