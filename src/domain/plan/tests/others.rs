//! Stuck pods, snapshot expiry, and what is remembered for later.

use std::time::Duration;

use crate::domain::{
    fixture::*,
    inventory::{Coverage, Source},
    model::*,
    plan::{Bookkeeping, Destructive, Next, Planner, Protective, StateChange, Step, Subject, Wait},
    policy::Span,
    stored::{
        mark::Stage,
        snapshot::PINNED,
        state::{EXPEDITE_WINDOW, Expedited, MOST_TERMINATED, Pause, Terminated},
    },
};

/// What comes next for everything but the volume itself, and what that needs.
fn tasks(scene: &Scene) -> Vec<(Subject, Next, Coverage)> {
    let judge = scene.judge();
    let planner = Planner::new(&judge);
    let recall = |subject: &Subject| if *subject == Subject::SharedState { None } else { Some(&scene.memory) };
    let subjects = planner.subjects();
    let planned = subjects.iter().filter(|subject| subject.volume().is_none()).filter_map(|subject| {
        let task = planner.plan(subject, &recall)?;
        Some((subject.clone(), task.next?, task.needs))
    });
    planned.collect()
}

fn only_task(scene: &Scene) -> Option<(Subject, Next, Coverage)> {
    let mut tasks = tasks(scene);
    assert!(tasks.len() <= 1, "{tasks:?}");
    tasks.pop()
}

fn next(scene: Scene) -> Option<Next> {
    only_task(&scene).map(|(_, next, _)| next)
}

fn step(scene: Scene) -> Option<&'static str> {
    if let Next::Do(step) = next(scene)? { Some(step.name()) } else { None }
}

fn snapshot_needed(age: Duration) -> impl Fn(&mut Scene) {
    move |scene| scene.add_snapshot(SnapshotState::Completed).needed_at = ago(age)
}

fn pinned(scene: &mut Scene) {
    scene.add_snapshot(SnapshotState::Completed).needed_at = PINNED;
}

/// The expected update of the shared state. `terminated` holds the `ours` flag of host 1 if that host is to be added.
/// The other lists hold the numbers of hosts and of volumes.
fn update(terminated: &[bool], forgotten: &[u32], unexpedited: &[u32]) -> Option<Next> {
    Some(Next::Do(Step::Protective(Protective::UpdateState(Box::new(StateChange {
        terminated: terminated.iter().map(|&ours| (host_id(1), Terminated { seen: now(), ours })).collect(),
        forgotten: forgotten.iter().copied().map(host_id).collect(),
        unexpedited: unexpedited.iter().copied().map(volume_id).collect(),
        ..StateChange::default()
    })))))
}

#[test]
fn a_stuck_pod_is_deleted_at_its_deadline_on_a_fresh_read_of_its_host() {
    let stuck = |at| Scene::healthy().with(Scene::stop_host).with(|s| s.add_pod("web", None).meta.deleted = Some(at));
    assert_eq!(next(stuck(now() + SECOND)), Some(Next::Wait(Wait::Grace(now() + SECOND))));
    assert_eq!(step(stuck(now())), Some("delete-pod"));
    let (subject, _, needs) = only_task(&stuck(now())).unwrap();
    let volumes = [volume_id(1)].into();
    let instances = [host_id(1)].into();
    let nodes = ["node-1".into()].into();
    let namespaces = ["shop".into()].into();
    assert_eq!(needs, Coverage { volumes, instances, nodes, namespaces, ..Coverage::default() });
    assert_eq!(subject.to_string(), "pod shop/web");
}

#[test]
fn only_this_clusters_finished_snapshots_expire_and_only_in_a_whole_run() {
    assert_eq!(step(Scene::vanished().with(snapshot_needed(7 * DAY - SECOND))), None);
    let old = Scene::vanished().with(snapshot_needed(7 * DAY));
    assert_eq!(step(old.clone()), Some("expire-snapshot"));
    let volume = || [volume_id(1)].into();
    let needs = Coverage { snapshots_of: volume(), volumes: volume(), ..Coverage::default() };
    assert_eq!(only_task(&old).unwrap().2, needs);

    let changes: [fn(&mut Scene); 7] = [
        |s| s.inventory.account.snapshots.values_mut().flatten().for_each(|snapshot| snapshot.archived = true),
        |s| s.inventory.account.snapshots.values_mut().flatten().for_each(|snapshot| snapshot.keep = true),
        |s| s.inventory.account.snapshots.values_mut().flatten().for_each(|snapshot| snapshot.cluster_uid.push('x')),
        |s| {
            s.inventory
                .account
                .snapshots
                .values_mut()
                .flatten()
                .for_each(|snapshot| snapshot.state = SnapshotState::Pending)
        },
        |s| s.scope().volumes = [volume_id(1)].into(),
        |s| s.scope().namespaces = ["shop".into()].into(),
        |s| s.cannot_read(Source::Volumes),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert_eq!(step(old.clone().with(change)), None, "change {number}");
    }
}

#[test]
fn a_snapshot_never_expires_while_its_volume_is_being_worked_on() {
    assert_eq!(step(Scene::due().with(snapshot_needed(HOUR))), None);
    assert_eq!(step(Scene::due().with(pinned)), None);
    let failed = Scene::due().with(snapshot_needed(HOUR)).with(|s| _ = s.reach(Stage::Failed, SECOND));
    assert_eq!(step(failed), Some("extend-snapshot"));
    assert_eq!(step(Scene::due().with(pinned).with(|s| _ = s.reach(Stage::Failed, SECOND))), None);
    let worked_on = Scene::due().with(snapshot_needed(8 * DAY));
    assert_eq!(step(worked_on.clone()), Some("extend-snapshot"));
    assert_eq!(
        step(worked_on.clone().with(|s| s.inventory.account.outdate(Some(&volume_id(1))))),
        Some("extend-snapshot")
    );
    assert_eq!(
        step(worked_on.clone().with(|s| s.inventory.account.take_in_lookup(volume_id(1), None))),
        Some("expire-snapshot")
    );

    let marked_anew = worked_on.with(|s| _ = s.mark(MINUTE));
    assert_eq!(step(marked_anew.clone()), Some("expire-snapshot"));
    assert_eq!(step(marked_anew.with(|s| _ = s.reach(Stage::Started, SECOND))), None);
}

#[test]
fn a_retain_pv_is_remembered_in_a_tag_on_a_volume_that_the_cluster_owns() {
    let retained = Scene::healthy().with(|s| {
        s.pv().deletes = false;
        s.inventory.cluster.note_retention(&(&s.policy.config.protect).into());
    });
    assert_eq!(next(retained.clone()), Some(Next::Do(Step::Protective(Protective::RememberRetained(volume_id(1))))));
    assert_eq!(only_task(&retained).unwrap().2.volumes, [volume_id(1)].into());
    assert_eq!(next(retained.clone().with(|s| s.tag(tags::RETAINED, "true"))), None);
    assert_eq!(next(retained.clone().with(|s| _ = s.volume().tags.remove(OWNER_TAG))), None);
    assert_eq!(next(retained.clone().with(|s| s.inventory.account.volumes.clear())), Some(Next::Identify));
    assert_eq!(next(retained.with(|s| s.inventory.account.take_in_lookup(volume_id(1), None))), None);
}

#[test]
fn the_tag_goes_only_when_a_pv_no_longer_keeps_the_disk() {
    let tagged = Scene::healthy().with(|s| s.tag(tags::RETAINED, "true"));
    assert_eq!(next(tagged.clone()), Some(Next::Do(Step::Destructive(Destructive::ForgetRetained(volume_id(1))))));
    assert_eq!(only_task(&tagged).unwrap().2.volumes, [volume_id(1)].into());
    let changes: [fn(&mut Scene); 5] = [
        |s| s.inventory.cluster.pvs.clear(),
        |s| s.pv().keep = true,
        |s| s.policy.config.protect.namespaces.push("shop".into()),
        |s| s.policy.config.protect.storage_classes.push("fast".into()),
        |s| _ = s.volume().tags.remove(OWNER_TAG),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let steps = steps(&tagged.clone().with(change));
        assert!(steps.iter().all(|step| matches!(step, Step::Protective(_))), "change {number}: {steps:?}");
    }
}

#[test]
fn a_terminated_host_of_this_cluster_is_remembered_once() {
    let terminated = || Scene::healthy().with(|s| s.host().state = InstanceState::Terminated);
    let untag = |s: &mut Scene| s.host().tags.clear();
    let drop_node = |s: &mut Scene| _ = s.inventory.cluster.nodes.remove("node-1");
    assert_eq!(next(terminated().with(drop_node)), update(&[true], &[], &[]));
    assert_eq!(next(terminated().with(untag)), update(&[false], &[], &[]));
    assert_eq!(next(terminated().with(untag).with(drop_node)), None);
    let known = Terminated { seen: now(), ours: true };
    assert_eq!(next(terminated().with(|s| _ = s.state().terminated.insert(host_id(1), known))), None);
    assert_eq!(next(Scene::healthy().with(Scene::stop_host)), None);
}

#[test]
fn it_is_forgotten_after_a_week_once_nothing_refers_to_it() {
    let seen = |age| Scene::healthy().with(|s| s.remember_host_terminated(age, true));
    let old = 7 * DAY + SECOND;
    let drop_node = |s: &mut Scene| _ = s.inventory.cluster.nodes.remove("node-1");
    assert_eq!(next(seen(old).with(drop_node).with(Scene::detach)), update(&[], &[1], &[]));
    assert_eq!(next(seen(7 * DAY).with(drop_node).with(Scene::detach)), None);
    assert_eq!(next(seen(old).with(drop_node)), None);
    assert_eq!(next(seen(old).with(Scene::detach)), None);
}

#[test]
fn an_order_to_expedite_ends_with_its_orphanhood() {
    let ordered = |age| {
        Scene::released().with(|s| {
            let binding = s.assess(|a| a.case.binding(Class::Released));
            s.state().expedited.insert(volume_id(1), Expedited { at: ago(age), binding, mark: None, failures: 0 });
        })
    };
    let spent = update(&[], &[], &[1]);
    assert_eq!(next(ordered(DAY)), None);
    assert_eq!(next(ordered(SECOND).with(|s| s.pv().keep = true)), spent);
    assert_eq!(next(ordered(EXPEDITE_WINDOW).with(|s| s.inventory.cluster.pvs.clear())), None);
    assert_eq!(next(ordered(EXPEDITE_WINDOW + SECOND).with(|s| s.inventory.cluster.pvs.clear())), spent);
}

#[test]
fn a_pinned_snapshots_retention_starts_when_the_work_is_seen_to_be_over() {
    let ends: [fn(&mut Scene); 3] = [
        |s| s.inventory.account.take_in_lookup(volume_id(1), None),
        |s| s.volume().state = VolumeState::Deleting,
        |s| s.pv().mark = None,
    ];
    for end in ends {
        assert_eq!(step(Scene::due().with(pinned).with(end)), Some("unpin-snapshot"));
    }
}

#[test]
fn a_snapshot_lives_for_the_longer_of_its_own_retention_and_the_runs() {
    let expires = |recorded: Option<u32>, run: u32, is_stated| {
        let scene = Scene::vanished().with(|s| {
            s.policy.config.snapshot.retention = Span(run * DAY);
            s.policy.config.snapshot.states_retention = is_stated;
            let snapshot = s.add_snapshot(SnapshotState::Completed);
            snapshot.needed_at = ago(10 * DAY);
            snapshot.retention = recorded.map(|days| days * DAY);
        });
        step(scene).is_some()
    };
    // The snapshot was needed 10 days ago. The arguments are its own retention in days, the run's retention in days,
    // and whether the run's file sets that retention.
    assert!(!expires(Some(90), 7, true));
    assert!(!expires(Some(7), 90, true));
    assert!(expires(Some(7), 7, false));
    assert!(!expires(None, 7, false));
    assert!(expires(None, 7, true));
    assert!(!expires(None, 90, true));
}

#[test]
fn past_the_limit_the_oldest_that_nothing_refers_to_are_forgotten_early() {
    let crowded = Scene::healthy().with(|s| {
        s.remember_host_terminated(3 * DAY, true);
        let others = (0..MOST_TERMINATED as u32)
            .map(|n| (host_id(10 + n), Terminated { seen: ago(DAY) + SECOND * n, ours: true }));
        s.state().terminated.extend(others);
    });
    // Host 1 is older, but it still has a Node and an attachment. So host 10 is forgotten.
    assert_eq!(next(crowded), update(&[], &[10], &[]));
}

fn steps(scene: &Scene) -> Vec<Step> {
    tasks(scene)
        .into_iter()
        .filter_map(|(_, next, _)| if let Next::Do(step) = next { Some(step) } else { None })
        .collect()
}

#[test]
fn a_volume_that_cannot_be_tagged_is_remembered_in_the_shared_state_until_it_can() {
    let retained = Scene::healthy().with(|s| {
        s.pv().deletes = false;
        s.inventory.cluster.note_retention(&(&s.policy.config.protect).into());
    });
    let remember = Step::Protective(Protective::UpdateState(Box::new(StateChange {
        retained: [volume_id(1)].into(),
        ..StateChange::default()
    })));
    let full = retained.clone().with(|s| (4..tags::MOST).for_each(|n| s.tag(&n.to_string(), "")));
    assert!(matches!(&steps(&full)[..], [Step::Bookkeeping(Bookkeeping::GiveUp(_)), other] if *other == remember));
    assert_eq!(steps(&retained.clone().with(|s| s.memory.retries.rest_until = Some(now())))[1], remember);
    assert_eq!(steps(&retained.clone().with(|s| s.memory.retries.batch_limit = Some(2)))[1], remember);

    let noted = retained.with(|s| _ = s.state().retained.insert(volume_id(1)));
    let migrated = noted.clone().with(|s| {
        s.inventory.cluster.pvs.clear();
        s.inventory.cluster.claims.clear();
        s.inventory.cluster.retained.clear();
    });
    assert_eq!(steps(&migrated), [Step::Protective(Protective::RememberRetained(volume_id(1)))]);
    assert!(migrated.verdict().holds.iter().any(|hold| hold.reason.to_string() == "was-retained"));
    let forget = [Step::Destructive(Destructive::ForgetRetainedInState([volume_id(1)].into()))];
    assert_eq!(steps(&migrated.clone().with(|s| s.tag(tags::RETAINED, "true"))), forget);
    assert_eq!(steps(&migrated.clone().with(|s| s.inventory.account.volumes.clear())), forget);
    assert_eq!(
        steps(&migrated.with(|s| s.inventory.account.outdate(Some(&volume_id(1))))),
        [Step::Protective(Protective::RememberRetained(volume_id(1)))]
    );
    let relented = noted.with(|s| {
        s.pv().deletes = true;
        s.inventory.cluster.note_retention(&(&s.policy.config.protect).into());
    });
    assert_eq!(steps(&relented), forget);
    assert!(remember.protects() && !forget[0].protects());
}

#[test]
fn a_kind_that_cannot_be_read_does_not_keep_a_retain_pv_from_being_remembered() {
    let retained = Scene::healthy().with(|s| {
        s.inventory.cluster.retained.insert(volume_id(1));
        s.cannot_read(Source::Objects(Kind::CronJob));
    });
    assert_eq!(step(retained), Some("remember-retained"));
}

#[test]
fn a_retain_pv_that_goes_while_ec2_cannot_be_read_is_remembered_in_the_shared_state() {
    let blind = Scene::healthy().with(|s| {
        s.inventory.cluster.retained.insert(volume_id(1));
        s.inventory.account.volumes.clear();
        s.cannot_read(Source::Volumes);
    });
    assert_eq!(steps(&blind), []);
    let migrated = blind.with(|s| s.inventory.cluster.pvs.clear());
    let remember = StateChange { retained: [volume_id(1)].into(), ..StateChange::default() };
    assert_eq!(steps(&migrated), [Step::Protective(Protective::UpdateState(remember.into()))]);
    assert_eq!(steps(&migrated.with(|s| s.cannot_read(Source::Objects(Kind::PersistentVolume)))), []);
}

#[test]
fn a_mark_is_cleared_in_another_steps_back_off_and_not_in_its_own() {
    let rescued = Scene::due().with(|s| {
        s.pv().deletes = false;
        s.memory.retries.rest_until = Some(now() + MINUTE);
    });
    assert_eq!(rescued.step(), Some("unmark"));
    assert_eq!(rescued.with(|s| s.memory.retries.was_protecting = true).step(), None);
}

#[test]
fn the_mark_of_a_deleted_volume_does_not_wait_for_records_that_are_held_up() {
    let deleted = Scene::due().with(|s| s.inventory.account.take_in_lookup(volume_id(1), None));
    assert_eq!(deleted.step(), Some("clear-records"));
    assert_eq!(deleted.clone().with(|s| s.memory.retries.rest_until = Some(now())).step(), Some("clear-records"));
    assert_eq!(deleted.clone().with(|s| s.memory.retries.rest_until = Some(now() + MINUTE)).step(), Some("unmark"));
    let pause = Pause { since: now(), until: None, by: "me".into(), reason: None };
    assert_eq!(deleted.with(|s| s.state().pause = Some(pause)).step(), Some("unmark"));
}

#[test]
fn a_retained_volume_is_read_again_before_the_shared_state_forgets_it() {
    let relented = Scene::healthy().with(|s| _ = s.state().retained.insert(volume_id(1)));
    let forget = Next::Do(Step::Destructive(Destructive::ForgetRetainedInState([volume_id(1)].into())));
    let needs = Coverage { volumes: [volume_id(1)].into(), ..Coverage::default() };
    assert_eq!(only_task(&relented), Some((Subject::SharedState, forget, needs)));
}

#[test]
fn an_update_of_the_shared_state_removes_only_what_it_names() {
    let mut scene = Scene::released();
    let state = scene.state();
    for number in [1, 2] {
        state.terminated.insert(host_id(number), Terminated { seen: now(), ours: true });
        let order = Expedited { at: now(), binding: String::new(), mark: None, failures: 0 };
        state.expedited.insert(volume_id(number), order);
    }
    StateChange { forgotten: [host_id(1)].into(), unexpedited: [volume_id(2)].into(), ..StateChange::default() }
        .apply(state);
    assert_eq!(Vec::from_iter(state.terminated.keys()), [&host_id(2)]);
    assert_eq!(Vec::from_iter(state.expedited.keys()), [&volume_id(1)]);
}
