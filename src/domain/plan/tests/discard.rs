use crate::domain::{
    fixture::*,
    model::*,
    plan::{MarkLocation, Next, Planner, Protective, Step, Subject, Wait},
    stored::{mark::Stage, snapshot::NO_CLUSTER, state::Pause},
};

fn ordered() -> Scene {
    Scene::retained().discarding()
}

fn saved(age: std::time::Duration) -> Scene {
    ordered().with(|s| {
        let mark = s.mark(age).reaching(Stage::SnapshotAsked, ago(age), None);
        s.store(&mark);
        s.add_last_snapshot().mark_id = mark.id();
    })
}

/// The steps for every subject but the volume.
fn other_steps(scene: &Scene) -> Vec<&'static str> {
    let judge = scene.judge();
    let planner = Planner::new(&judge);
    let mut subjects = Planner::new(&judge).subjects();
    subjects.remove(&Subject::Volume(volume_id(1)));
    let nexts = subjects.iter().filter_map(|subject| planner.plan(subject, &|_| None)?.next);
    nexts.filter_map(|next| if let Next::Do(step) = next { Some(step.name()) } else { None }).collect()
}

#[test]
fn it_always_takes_a_snapshot_and_waits_for_no_grace_budget_or_back_off() {
    let strict = ordered().with(|s| {
        s.policy.config.snapshot.enabled = false;
        s.policy.config.limits.deletes_per_hour = 0;
    });
    assert_eq!(
        (strict.step(), strict.assess(|it| it.mark_location())),
        (Some("mark"), MarkLocation::DiscardTag(volume_id(1)))
    );
    let marked = strict.with(|s| _ = s.mark(SECOND));
    assert_eq!(marked.step(), Some("snapshot"));
    assert_eq!(marked.with(|s| _ = s.reach(Stage::Failed, SECOND)).step(), Some("snapshot"));
}

#[test]
fn it_deletes_only_on_a_snapshot_of_its_own_run() {
    assert_eq!(saved(HOUR).step(), Some("delete"));
    let second_run = saved(HOUR).with(|s| {
        s.memory = Default::default();
        s.see_free_since(now());
        s.inventory.account.snapshots.values_mut().flatten().for_each(|it| it.started = ago(MINUTE));
    });
    assert_eq!(second_run.step(), Some("snapshot"));
    assert_eq!(saved(DAY + HOUR).step(), Some("mark"));
    assert_eq!(saved(HOUR).with(|s| s.pv().version = "2".into()).discarding().step(), Some("mark"));
}

#[test]
fn a_pause_stops_it_and_a_hold_clears_its_own_mark_alone() {
    let pause = Pause { since: now(), until: None, by: "sre".into(), reason: None };
    assert_eq!(saved(HOUR).with(|s| s.state().pause = Some(pause)).next(), Some(Next::Wait(Wait::Pause(None))));
    let held = saved(HOUR).with(|s| {
        s.tag(tags::KEEP, "true");
        s.pv().mark = Some("a sweep's".into());
    });
    assert_eq!(
        held.next(),
        Some(Next::Do(Step::Protective(Protective::Unmark(vec![MarkLocation::DiscardTag(volume_id(1))]))))
    );
}

#[test]
fn a_sweep_leaves_a_discards_mark_and_snapshot_alone_until_it_is_abandoned() {
    let swept = |age| {
        saved(age).with(|s| {
            s.policy.order = Default::default();
            s.policy.config.snapshot.retention.0 = MINUTE;
            s.inventory.account.snapshots.values_mut().flatten().for_each(|it| it.retention = Some(MINUTE));
        })
    };
    assert_eq!((swept(HOUR).next(), other_steps(&swept(DAY + HOUR))), (None, vec![]));
    let abandoned_after = DAY + 2 * HOUR;
    assert!(other_steps(&swept(abandoned_after - SECOND)).is_empty());
    assert_eq!(other_steps(&swept(abandoned_after)), ["expire-snapshot"]);
    assert_eq!((swept(2 * DAY).next(), other_steps(&swept(2 * DAY))), (None, vec!["expire-snapshot"]));
}

#[test]
fn it_does_none_of_a_sweeps_work_but_expires_snapshots_and_those_of_no_cluster_by_their_own_retention() {
    let busy = Scene::retained().with(|s| {
        s.add_volume(2);
        s.add_pv("pv-2", 2);
        s.inventory.cluster.retained.insert(volume_id(1));
        s.add_snapshot(SnapshotState::Completed).needed_at = ago(9 * DAY);
    });
    assert_eq!(other_steps(&busy), ["mark", "expire-snapshot", "remember-retained"]);
    assert_eq!(other_steps(&busy.discarding()), ["expire-snapshot"]);

    let ownerless = Scene::retained().with(|s| {
        let snapshot = s.add_snapshot(SnapshotState::Completed);
        snapshot.cluster_uid = NO_CLUSTER.into();
        snapshot.retention = Some(MINUTE);
    });
    assert_eq!([other_steps(&ownerless), other_steps(&ownerless.discarding())], [["expire-snapshot"]; 2]);
}
