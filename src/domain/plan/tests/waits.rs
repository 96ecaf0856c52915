//! What a marked orphan waits for.

use std::time::Duration;

use crate::domain::{
    fixture::*,
    inventory::Source,
    model::*,
    plan::{Next, Planner, Wait},
    stored::{
        mark::Stage,
        plan::{Reviewed, ReviewedPlan},
        state::{Expedited, Pause},
    },
};

fn wait(scene: Scene) -> Option<Wait> {
    match scene.next() {
        Some(Next::Wait(wait)) => Some(wait),
        Some(Next::Do(_)) => None,
        other => panic!("expected a wait or a step, and got {other:?}"),
    }
}

fn marked(scene: Scene, age: Duration) -> Scene {
    scene.with(|s| _ = s.mark(age))
}

fn expedite(scene: &mut Scene) {
    let mark = scene.assess(|a| a.mark.clone()).unwrap();
    let order = Expedited { at: now(), mark: Some(mark.id()), binding: mark.binding, failures: mark.failures };
    scene.state().expedited.insert(volume_id(1), order);
}

#[test]
fn each_class_waits_out_its_own_grace() {
    for (scene, grace) in
        [(Scene::released(), 30 * MINUTE), (Scene::stale(), 30 * MINUTE), (Scene::untracked(), 7 * DAY)]
    {
        assert_eq!(wait(marked(scene.clone(), grace - SECOND)), Some(Wait::Grace(now() + SECOND)));
        assert_eq!(wait(marked(scene, grace)), None);
    }
    assert_eq!(Scene::vanished().step(), Some("clear-records"));
}

#[test]
fn the_grace_flag_hastens_released_volumes_alone() {
    let hastened = |scene| marked(scene, Duration::ZERO).with(|s| s.policy.released_grace = Some(Duration::ZERO));
    assert_eq!(wait(hastened(Scene::released())), None);
    assert!(wait(hastened(Scene::stale())).is_some() && wait(hastened(Scene::untracked())).is_some());
}

#[test]
fn grace_has_not_ended_for_a_read_begun_before_it_did() {
    let scene = marked(Scene::released(), 30 * MINUTE);
    let id = volume_id(1);
    let judge = scene.judge();
    let next = Planner { judge: &judge, as_of: ago(SECOND) }.assess(judge.case(&id), &scene.memory).next;
    assert_eq!(next, Some(Next::Wait(Wait::Grace(now()))));
}

#[test]
fn grace_counts_from_a_reviewed_audit_of_the_same_orphanhood() {
    let reviewed = marked(Scene::released(), MINUTE).with(|s| {
        let binding = Some(s.assess(|a| a.case.binding(Class::Released)));
        let rows = [(volume_id(1), Reviewed { class: Class::Released, action: Action::Delete, binding })].into();
        s.scope().plan = Some(ReviewedPlan { cluster_uid: String::new(), audited: ago(HOUR), rows });
    });
    assert_eq!(wait(reviewed.clone()), None);
    let from_the_mark = Some(Wait::Grace(now() + 29 * MINUTE));
    assert_eq!(
        wait(marked(reviewed.clone().with(|s| s.pv().meta.uid = "uid-recreated".into()), MINUTE)),
        from_the_mark
    );
    assert_eq!(wait(marked(reviewed.with(|s| s.attachment().since = ago(2 * MINUTE)), MINUTE)), from_the_mark);
}

#[test]
fn expedite_skips_grace_and_one_back_off() {
    assert_eq!(wait(marked(Scene::released(), SECOND).with(expedite)), None);
    let fail = |age| move |s: &mut Scene| _ = s.reach(Stage::Failed, age);
    // The back-off is 15 minutes after the first failure, and 30 minutes after the second.
    assert_eq!(wait(Scene::due().with(fail(MINUTE))), Some(Wait::BackOff(now() + 14 * MINUTE)));
    assert_eq!(wait(Scene::due().with(fail(15 * MINUTE))), None);
    let expedited = Scene::due().with(fail(MINUTE)).with(expedite);
    assert_eq!(wait(expedited.clone()), None);
    assert_eq!(wait(expedited.with(fail(MINUTE))), Some(Wait::BackOff(now() + 29 * MINUTE)));
}

#[test]
fn the_budget_stops_only_a_deletion_that_has_not_started() {
    let spend = |volume| {
        move |s: &mut Scene| {
            s.policy.config.limits.deletes_per_hour = 1;
            s.state().started.insert(volume_id(volume), ago(10 * MINUTE));
        }
    };
    assert_eq!(wait(Scene::due().with(spend(2))), Some(Wait::Budget(Some(now() + 50 * MINUTE))));
    assert_eq!(wait(Scene::due().with(spend(1))), None);
    assert_eq!(wait(Scene::due().with(|s| _ = s.reach(Stage::Started, HOUR)).with(spend(2))), None);
    assert_eq!(wait(marked(Scene::stale(), HOUR).with(spend(2))), None);
    assert_eq!(wait(Scene::vanished().with(spend(2))), None);
}

#[test]
fn a_pause_does_not_keep_a_mark_that_has_stopped_counting() {
    let paused =
        |s: &mut Scene| s.state().pause = Some(Pause { since: now(), until: None, by: "ops".into(), reason: None });
    assert_eq!(Scene::due().with(paused).with(|s| s.pv().deletes = false).step(), Some("unmark"));
    let voided = Scene::released().with(|s| s.memory.voided = Some(s.mark(HOUR).id()));
    assert_eq!(voided.step(), Some("mark"));
    assert_eq!(voided.with(paused).step(), Some("unmark"));
}

#[test]
fn a_pause_holds_every_other_write_until_it_ends() {
    let pause = |until| {
        move |s: &mut Scene| s.state().pause = Some(Pause { since: ago(HOUR), until, by: "ops".into(), reason: None })
    };
    for scene in [Scene::released, Scene::due, Scene::vanished] {
        assert_eq!(wait(scene().with(pause(None))), Some(Wait::Pause(None)));
        assert_eq!(wait(scene().with(pause(Some(now() + SECOND)))).and_then(Wait::until), Some(now() + SECOND));
        assert_eq!(wait(scene().with(pause(Some(now())))), None);
        assert_eq!(scene().with(|s| s.cannot_read(Source::State)).next(), None);
    }
}

#[test]
fn a_failed_call_is_left_alone_for_a_while() {
    let soon = now() + SECOND;
    assert_eq!(wait(Scene::due().with(|s| s.memory.retries.retry_at = Some(soon))), Some(Wait::Retry(soon)));
    assert_eq!(wait(Scene::due().with(|s| s.memory.retries.rest_until = Some(soon))), Some(Wait::BackOff(soon)));
    assert_eq!(
        wait(Scene::due().with(|s| {
            s.memory.retries.retry_at = Some(now());
            s.memory.retries.rest_until = Some(now());
        })),
        None
    );
}

#[test]
fn a_volume_must_pass_every_filter() {
    let step = |volume, namespace: &str| {
        let filtered = Scene::due().with(|s| {
            s.scope().volumes = [volume_id(volume)].into();
            s.scope().namespaces = [namespace.into()].into();
        });
        filtered.step()
    };
    assert_eq!([step(1, "shop"), step(2, "shop"), step(1, "blog")], [Some("snapshot"), None, None]);
}
