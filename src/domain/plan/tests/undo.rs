//! The snapshot that a restore uses holds the volume's last write.

use std::time::Duration;

use crate::domain::{
    fixture::*,
    model::*,
    plan::{Awaited, Destructive, Next, Planner, RemovalStage, Step, Subject, Wait},
    policy::ReportDetachOrDelete,
    stored::{
        mark::Stage,
        snapshot::{PINNED, SafetySnapshot},
        takeover,
    },
};

fn snapshots(scene: &mut Scene) -> &mut Vec<SafetySnapshot> {
    scene.inventory.account.snapshots.get_mut(&volume_id(1)).unwrap()
}

fn taken_over_for(span: Duration) -> impl Fn(&mut Scene) {
    move |scene| {
        scene.pv().deleter = takeover::take_over(scene.pv()).unwrap().deleter;
        scene.memory.takeovers.note_pvs(true, ago(span));
    }
}

fn pending(scene: Scene) -> Scene {
    scene.with(|s| _ = s.add_snapshot(SnapshotState::Pending))
}

fn takes_last_snapshot(scene: &Scene) -> bool {
    matches!(scene.next(), Some(Next::Do(Step::Destructive(Destructive::Snapshot { is_last: true, .. }))))
}

const AWAITS_SNAPSHOT: Option<Next> = Some(Next::Await(Awaited::Snapshot { percent: 40 }));

#[test]
fn a_pending_snapshot_will_do_for_a_detach_only_if_nobody_else_will_delete_the_free_volume() {
    assert_eq!(pending(Scene::untracked().with(|s| _ = s.mark(7 * DAY))).step(), Some("detach"));
    let safe = pending(Scene::due()).with(taken_over_for(2 * MINUTE));
    assert_eq!(safe.step(), Some("detach"));

    assert_eq!(pending(Scene::due()).next(), AWAITS_SNAPSHOT);
    assert_eq!(pending(Scene::due()).with(taken_over_for(2 * MINUTE - SECOND)).next(), AWAITS_SNAPSHOT);
    let breaks: [fn(&mut Scene); 4] = [
        |s| s.pv().deleter = Deleter::default(),
        |s| s.pv().deleter.migrated_to = Some(CSI_DRIVERS[0].into()),
        |s| {
            s.memory.takeovers.note_pvs(false, ago(MINUTE));
            s.memory.takeovers.note_pvs(true, ago(MINUTE));
        },
        |s| s.memory = s.memory.clone().lasting(),
    ];
    for (number, change) in breaks.into_iter().enumerate() {
        assert_eq!(safe.clone().with(change).next(), AWAITS_SNAPSHOT, "change {number}");
    }
    assert_eq!(Scene::due().with(taken_over_for(HOUR)).step(), Some("snapshot"));
}

#[test]
fn a_snapshot_from_before_the_detach_or_from_a_release_does_not_justify_a_delete() {
    let detached = Scene::due().with(|s| {
        s.add_snapshot(SnapshotState::Completed).started = ago(MINUTE);
        s.reach(Stage::Detaching, SECOND);
        s.see_free_since(now());
    });
    assert!(takes_last_snapshot(&detached));
    assert_eq!(detached.assess(|it| it.stage()), Some(RemovalStage::Snapshot));
    let too_soon = detached.clone().with(|s| snapshots(s)[0].started = ago(10 * SECOND));
    // The next snapshot may start 16 seconds after the first, which began 10 seconds ago.
    assert_eq!(too_soon.next(), Some(Next::Wait(Wait::BetweenSnapshots(now() + 6 * SECOND))));
    assert!(takes_last_snapshot(&too_soon.with(|s| snapshots(s)[0].started = ago(16 * SECOND))));
    assert_eq!(detached.clone().with(|s| snapshots(s)[0].state = SnapshotState::Pending).next(), AWAITS_SNAPSHOT);
    assert_eq!(detached.with(|s| snapshots(s)[0].state = SnapshotState::Error).step(), Some("give-up"));
}

#[test]
fn no_volume_goes_while_any_snapshot_of_it_is_pending() {
    let saved = Scene::due().with(|s| _ = s.add_last_snapshot());
    assert_eq!(saved.step(), Some("delete"));
    assert_eq!(
        saved.with(|s| s.add_snapshot(SnapshotState::Pending).mark_id = "another".into()).next(),
        AWAITS_SNAPSHOT
    );
}

#[test]
fn a_gap_or_an_attachment_outdates_the_last_snapshot() {
    // Each read is given as how many minutes ago it began, and whether it showed the volume free.
    let with_reads = |reads: &[(u32, bool)]| {
        Scene::due().with(|s| {
            let attached = s.volume().clone();
            let snapshot = s.add_snapshot(SnapshotState::Completed);
            snapshot.started = ago(9 * MINUTE);
            snapshot.free_since = Some(ago(9 * MINUTE));
            s.detach();
            let free = s.volume().clone();
            for (minutes_ago, is_free) in reads {
                s.memory.removal.note_read(if *is_free { &free } else { &attached }, &[], ago(*minutes_ago * MINUTE));
            }
        })
    };
    assert_eq!(with_reads(&[(9, true), (6, true), (3, true), (0, true)]).step(), Some("delete"));
    assert!(takes_last_snapshot(&with_reads(&[(9, true), (5, true), (2, true), (0, true)])));
    assert!(takes_last_snapshot(&with_reads(&[(9, true), (4, true), (2, true), (0, true)])));
    assert!(takes_last_snapshot(&with_reads(&[(9, true), (6, true), (5, true)])));
    assert!(takes_last_snapshot(&with_reads(&[(9, true), (6, true), (4, false), (3, true), (0, true)])));
}

#[test]
fn a_sweep_goes_on_with_the_last_snapshot_of_another_run_only_if_that_has_just_begun() {
    let inherited = |started| {
        Scene::due().with(|s| {
            s.see_free_since(ago(10 * MINUTE));
            let snapshot = s.add_snapshot(SnapshotState::Completed);
            snapshot.started = started;
            snapshot.free_since = Some(ago(HOUR));
        })
    };
    assert_eq!(inherited(ago(14 * MINUTE - SECOND)).step(), Some("delete"));
    assert!([ago(14 * MINUTE), Timestamp::MAX].into_iter().all(|started| takes_last_snapshot(&inherited(started))));
}

#[test]
fn under_detach_the_hand_back_waits_for_the_last_snapshot() {
    let detached = Scene::due().with(taken_over_for(HOUR)).with(|s| {
        s.policy.config.released.action = ReportDetachOrDelete::Detach;
        s.add_snapshot(SnapshotState::Completed);
        s.detach();
    });
    assert!(takes_last_snapshot(&detached));
    let saved = detached.with(|s| _ = s.add_last_snapshot());
    assert_eq!(saved.step(), Some("extend-snapshot"));
    let pinned = saved.with(|s| snapshots(s).iter_mut().for_each(|snapshot| snapshot.needed_at = PINNED));
    assert_eq!(pinned.step(), Some("leave-to-kubernetes"));
}

#[test]
fn a_volume_whose_delete_has_to_wait_is_read_in_time() {
    let saved = Scene::due().with(|s| {
        s.add_last_snapshot();
        s.reach(Stage::SnapshotAsked, HOUR);
        s.memory.retries.rest_until = Some(now() + HOUR);
    });
    assert_eq!(saved.assess(|it| it.read_by), Some(now() + 2 * MINUTE));
    assert_eq!(saved.with(|s| _ = s.reach(Stage::Failed, SECOND)).assess(|it| it.read_by), None);
}

#[test]
fn a_removal_that_never_ends_backs_off_after_three_last_snapshots() {
    let after = |count| {
        Scene::due().with(|s| {
            for _ in 0..count {
                s.add_last_snapshot();
            }
            s.memory = Default::default();
        })
    };
    assert_eq!([after(2).step(), after(3).step()], [Some("snapshot"), Some("give-up")]);
    assert_eq!(after(3).with(|s| _ = s.reach(Stage::Failed, HOUR)).step(), Some("snapshot"));
}

/// The volume is gone. Its first snapshot was needed nine days ago, and its last one eight.
fn removed() -> Scene {
    Scene::due().with(|s| {
        for days in [9, 8] {
            let snapshot = s.add_snapshot(SnapshotState::Completed);
            snapshot.started = ago(days * DAY);
            snapshot.needed_at = ago(days * DAY);
        }
        s.inventory.account.take_in_lookup(volume_id(1), None);
    })
}

fn expiring(scene: &Scene) -> usize {
    Planner::new(&scene.judge()).expiring().count()
}

#[test]
fn the_snapshots_of_a_removal_expire_together_and_the_oldest_first() {
    let scene = removed();
    let has_task = |snapshot: &SafetySnapshot| {
        let subject = Subject::Snapshot(snapshot.id.clone(), volume_id(1));
        Planner::new(&scene.judge()).plan(&subject, &|_| None).is_some()
    };
    // Both snapshots are expiring, but only the older one has a task yet.
    assert_eq!(Vec::from_iter(scene.inventory.account.snapshots[&volume_id(1)].iter().map(has_task)), [true, false]);
    assert_eq!(expiring(&scene), 2);

    let delays: [fn(&mut Vec<SafetySnapshot>); 5] = [
        |all| all[1].needed_at = ago(DAY),
        |all| all[0].retention = Some(90 * DAY),
        |all| all[0].needed_at = PINNED,
        |all| all[0].keep = true,
        |all| all[1].state = SnapshotState::Pending,
    ];
    for (number, delay) in delays.into_iter().enumerate() {
        assert_eq!(expiring(&removed().with(|s| delay(snapshots(s)))), 0, "change {number}");
    }
    assert_eq!(expiring(&removed().with(|s| snapshots(s)[1].keep = true)), 1);
}
