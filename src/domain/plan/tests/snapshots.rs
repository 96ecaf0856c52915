//! Which run may pin, unpin or expire a snapshot, and in what order.

use crate::domain::{
    fixture::*,
    model::*,
    plan::{Next, Planner, Subject},
    policy::{Discard, DiscardOptions, Order, ReportDetachOrDelete},
    stored::{
        mark::Stage,
        plan::{Reviewed, ReviewedPlan},
        snapshot::{NO_CLUSTER, PINNED, SafetySnapshot},
        state::Pause,
        takeover,
    },
};

const EXPIRE: Option<&str> = Some("expire-snapshot");
const UNPIN: Option<&str> = Some("unpin-snapshot");

/// The next step for each snapshot of the volume, oldest first.
fn steps(scene: &Scene) -> Vec<Option<&'static str>> {
    let step = |snapshot: &SafetySnapshot| {
        let subject = Subject::Snapshot(snapshot.id.clone(), volume_id(1));
        let next = Planner::new(&scene.judge()).plan(&subject, &|_| None)?.next?;
        if let Next::Do(step) = next { Some(step.name()) } else { None }
    };
    scene.inventory.account.snapshots[&volume_id(1)].iter().map(step).collect()
}

/// Adds a snapshot whose retention has passed.
fn add_overdue(scene: &mut Scene) -> &mut SafetySnapshot {
    let snapshot = scene.add_snapshot(SnapshotState::Completed);
    snapshot.started = ago(9 * DAY);
    snapshot.needed_at = snapshot.started;
    snapshot
}

fn delete_volume(scene: &mut Scene) {
    scene.inventory.account.take_in_lookup(volume_id(1), None);
}

/// Gives the order `discard --expired-snapshots`, which names no volume.
fn order_expiry(scene: &mut Scene) {
    let options = DiscardOptions { is_expiry: true, ..DiscardOptions::default() };
    scene.policy.order = Order::Discard(Discard { options, ..Discard::default() });
}

#[test]
fn a_first_snapshot_is_pinned_only_if_kubernetes_may_delete_the_volume_without_a_last_one() {
    let saved = || Scene::due().with(|s| _ = s.add_snapshot(SnapshotState::Completed));
    let detaching = saved().with(|s| s.policy.config.released.action = ReportDetachOrDelete::Detach);
    assert_eq!(detaching.step(), Some("extend-snapshot"));
    assert_eq!(steps(&detaching.clone().with(Scene::detach)), [Some("extend-snapshot")]);
    assert_eq!(
        detaching.with(|s| s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter).step(),
        Some("detach")
    );

    let reviewed = |action| {
        let rows = [(volume_id(1), Reviewed { class: Class::Released, action, binding: None })].into();
        saved()
            .with(|s| s.scope().plan = Some(ReviewedPlan { cluster_uid: String::new(), audited: now(), rows }))
            .step()
    };
    assert_eq!([Action::Detach, Action::Delete].map(reviewed), [Some("extend-snapshot"), Some("detach")]);
}

#[test]
fn a_snapshot_waits_for_an_earlier_removals_that_could_be_restored_in_its_place() {
    let after_earlier = |change: fn(&mut SafetySnapshot)| {
        steps(&Scene::vanished().with(|s| {
            let earlier = add_overdue(s);
            earlier.mark_id = "earlier".into();
            earlier.started = ago(10 * DAY);
            change(earlier);
            add_overdue(s);
        }))
    };
    assert_eq!(after_earlier(|_| {}), [EXPIRE, None]);
    assert_eq!(after_earlier(|it| it.keep = true), [None, EXPIRE]);
    assert_eq!(after_earlier(|it| it.state = SnapshotState::Error), [EXPIRE, EXPIRE]);
    // Two snapshots of the same age must not wait for each other.
    assert_eq!(after_earlier(|it| it.started = ago(9 * DAY)), [EXPIRE, EXPIRE]);
}

#[test]
fn there_is_upkeep_if_a_snapshot_or_a_saving_is_due_and_nothing_is_paused() {
    let overdue = || Scene::vanished().with(|s| _ = add_overdue(s));
    let pause = Pause { since: now(), until: None, by: "me".into(), reason: None };
    let pending = Scene::due().assess(|it| it.saving()).unwrap();
    let cases = [
        ("a young snapshot", Scene::vanished().with(|s| _ = s.add_snapshot(SnapshotState::Completed)), false),
        ("an overdue snapshot", overdue(), true),
        ("a pause", overdue().with(|s| s.state().pause = Some(pause)), false),
        ("a saving", Scene::vanished().with(|s| _ = s.state().savings.pending.insert(volume_id(1), pending)), true),
    ];
    for (case, scene, has_upkeep) in cases {
        assert_eq!(Planner::new(&scene.judge()).has_upkeep(), has_upkeep, "{case}");
    }
}

#[test]
fn a_discard_leaves_the_snapshots_of_a_volume_that_a_sweep_is_working_on() {
    let of_this_mark = || Scene::due().with(|s| _ = add_overdue(s));
    let of_an_earlier_mark = || Scene::due().with(|s| add_overdue(s).mark_id = "earlier".into());
    let cases = [
        ("of the present mark", of_this_mark(), None),
        ("the volume is gone", of_this_mark().with(delete_volume), EXPIRE),
        ("no work has begun", of_an_earlier_mark(), EXPIRE),
        ("work has begun", of_an_earlier_mark().with(|s| _ = s.reach(Stage::Started, MINUTE)), None),
    ];
    for (case, scene, step) in cases {
        assert_eq!(steps(&scene.with(order_expiry)), [step], "{case}");
    }
}

#[test]
fn a_discard_keeps_the_snapshot_that_lets_it_clear_the_pv_of_a_volume_that_is_gone() {
    let discarding = || Scene::retained().with(|s| _ = add_overdue(s)).discarding();
    let gone = || discarding().with(delete_volume);
    let cases = [
        ("the PV is left", gone(), None),
        ("the PV is cleared", gone().with(|s| s.inventory.cluster.pvs.clear()), EXPIRE),
        ("the order does not name the volume", gone().with(order_expiry), EXPIRE),
        ("the volume is there", discarding(), EXPIRE),
    ];
    for (case, scene, step) in cases {
        assert_eq!(steps(&scene), [step], "{case}");
    }
}

#[test]
fn a_discard_that_cannot_see_a_sweeps_marks_leaves_its_pin_while_the_volume_exists() {
    let pin = |s: &mut Scene| add_overdue(s).needed_at = PINNED;
    let pin_ownerless = |s: &mut Scene| {
        let snapshot = add_overdue(s);
        snapshot.needed_at = PINNED;
        snapshot.cluster_uid = NO_CLUSTER.into();
    };
    let cases = [
        ("a sweep's pin", Scene::abandoned().with(pin), None),
        ("the volume is gone", Scene::abandoned().with(pin).with(delete_volume), UNPIN),
        ("no sweep took the snapshot", Scene::abandoned().with(pin_ownerless), UNPIN),
        ("no pin", Scene::abandoned().with(|s| _ = add_overdue(s)), EXPIRE),
        ("the cluster shows no mark", Scene::retained().with(pin), UNPIN),
    ];
    for (case, scene, step) in cases {
        assert_eq!(steps(&scene.with(order_expiry)), [step], "{case}");
    }
}
