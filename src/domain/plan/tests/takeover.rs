//! Taking a PV over, and handing it back.

use crate::domain::{
    fixture::*,
    judge::Reason,
    model::*,
    plan::{Bookkeeping, Destructive, MOST_TAKEOVERS, Next, Protective, Step},
    policy::ReportDetachOrDelete,
    stored::{
        mark::Stage,
        plan::{Reviewed, ReviewedPlan},
        state::Pause,
        takeover,
    },
};

fn migrated() -> Deleter {
    Deleter { provisioned_by: Some(IN_TREE_DRIVER.into()), migrated_to: Some(CSI_DRIVERS[0].into()), taken_over: None }
}

fn taking_over(scene: &mut Scene) {
    scene.policy.config.released.take_over = true;
    scene.pv().deleter = migrated();
    scene.pv().version = "7".into();
}

/// Carries the next step out, which must change the deleter.
fn apply(scene: &mut Scene) {
    let Some(Next::Do(
        Step::Bookkeeping(Bookkeeping::TakeOver(changes))
        | Step::Protective(Protective::HandBack(changes) | Protective::TakeOverKept(changes))
        | Step::Destructive(Destructive::LeaveToKubernetes(changes)),
    )) = scene.next()
    else {
        panic!("{:?} changes no deleter", scene.next())
    };
    assert_eq!((changes.len(), changes[0].version.as_str()), (1, "7"));
    scene.pv().deleter = changes[0].deleter.clone();
}

fn taken() -> Scene {
    Scene::due().with(taking_over).with(apply)
}

fn pause(scene: &mut Scene) {
    scene.state().pause = Some(Pause { since: now(), until: None, by: "me".into(), reason: None });
}

#[test]
fn a_due_volume_is_taken_over_once_before_its_snapshot_whatever_the_budget_or_back_off() {
    let due = Scene::due().with(taking_over);
    assert_eq!(due.clone().with(|s| s.policy.config.limits.deletes_per_hour = 0).step(), Some("take-over"));
    assert_eq!(due.with(|s| _ = s.reach(Stage::Failed, SECOND)).step(), Some("take-over"));
    let Deleter { provisioned_by, migrated_to, .. } = taken().pv().deleter.clone();
    assert_eq!((provisioned_by.unwrap().as_str(), migrated_to), ("ebs-janitor", None));
    assert_eq!(taken().step(), Some("snapshot"));
}

#[test]
fn none_is_taken_over_early_held_free_paused_unasked_or_for_ever() {
    let changes: [fn(&mut Scene); 8] = [
        |s| _ = s.mark(MINUTE),
        |s| s.pv().keep = true,
        |s| s.node().ready = false,
        Scene::detach,
        pause,
        |s| s.policy.config.released.take_over = false,
        |s| s.policy.config.released.action = ReportDetachOrDelete::Report,
        |s| s.memory.takeovers.tries = MOST_TAKEOVERS,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert_ne!(Scene::due().with(taking_over).with(change).step(), Some("take-over"), "change {number}");
    }
    assert_eq!(Scene::stale().with(taking_over).with(|s| _ = s.mark(HOUR)).step(), Some("detach"));
}

#[test]
fn a_takeover_that_failed_is_tried_again_each_interval_and_needs_no_read_of_snapshots() {
    let failed = |since| {
        Scene::due().with(taking_over).with(|s| {
            s.memory.takeovers.tries = MOST_TAKEOVERS;
            s.memory.takeovers.last_try = Some(ago(since));
        })
    };
    assert_eq!(failed(5 * MINUTE - SECOND).step(), Some("snapshot"));
    assert_eq!(failed(5 * MINUTE).step(), Some("take-over"));
    assert!(failed(5 * MINUTE).assess(|it| it.needs().snapshots_of.is_empty()));
}

#[test]
fn a_rescued_pv_gets_back_exactly_what_it_had_even_in_a_pause() {
    let bind_again = |s: &mut Scene| {
        s.add_claim();
        s.pv().phase = Phase::Bound;
    };
    let rescues: [fn(&mut Scene); 2] = [|s| s.pv().deletes = false, bind_again];
    for rescue in rescues {
        let mut rescued = taken().with(rescue).with(pause).with(|s| s.pv().mark = None).with(apply);
        assert_eq!(rescued.pv().deleter, migrated());
    }
}

#[test]
fn under_detach_a_free_volume_is_left_to_kubernetes_unless_it_is_held_or_paused() {
    let freed = taken().with(Scene::detach).with(|s| s.policy.config.released.action = ReportDetachOrDelete::Detach);
    // As when its instance is terminated first: the provisioner would delete it with no undo.
    assert_eq!(freed.step(), Some("snapshot"));
    assert_eq!(freed.clone().with(|s| s.pv().mark = None).step(), Some("mark"));
    let freed = freed.with(|s| s.policy.config.snapshot.enabled = false);
    assert_eq!(freed.step(), Some("leave-to-kubernetes"));
    assert_eq!(freed.clone().with(apply).pv().deleter, migrated());
    assert_eq!(freed.clone().with(pause).step(), None);
    assert_eq!(
        freed
            .clone()
            .with(|s| {
                s.pv().keep = true;
                s.pv().mark = None;
            })
            .step(),
        None
    );
    let gone = freed.with(|s| s.pv().mark = None).with(|s| s.inventory.account.take_in_lookup(volume_id(1), None));
    assert_eq!(gone.step(), Some("leave-to-kubernetes"));
    let reported = gone.with(|s| s.policy.config.released.action = ReportDetachOrDelete::Report);
    assert_eq!(reported.step(), Some("leave-to-kubernetes"));
}

#[test]
fn what_others_have_changed_since_is_neither_lost_nor_guessed() {
    let mut annotated_again = taken().with(|s| s.pv().deleter.migrated_to = Some("other".into())).with(apply);
    assert_eq!(takeover::hand_back(annotated_again.pv()).unwrap().unwrap().deleter, migrated());

    let mut renamed = taken().with(|s| s.pv().deleter.provisioned_by = Some("theirs".into()));
    let theirs = Deleter { provisioned_by: Some("theirs".into()), ..Deleter::default() };
    assert_eq!(takeover::hand_back(renamed.pv()).unwrap().unwrap().deleter, theirs);

    for record in [None, Some("{".into()), Some(r#"{"v":2}"#.into())] {
        assert!(takeover::hand_back(taken().with(|s| s.pv().deleter.taken_over = record).pv()).is_err());
    }
}

#[test]
fn a_kept_pv_is_taken_over_at_once_even_in_a_pause_unless_it_is_protected() {
    let kept = Scene::released().with(taking_over).with(|s| s.tag(tags::KEEP, "true"));
    assert_eq!(kept.clone().with(pause).with(Scene::detach).step(), Some("take-over-kept"));
    assert_eq!(kept.clone().with(apply).step(), None);
    assert_eq!(kept.clone().with(|s| s.policy.config.protect.namespaces.push("shop".into())).step(), None);
    assert_eq!(kept.clone().with(|s| s.policy.config.released.take_over = false).step(), None);
    assert_eq!(kept.with(|s| s.pv().deletes = false).step(), None);
}

#[test]
fn a_janitor_that_only_reports_hands_back_a_pv_whose_keep_has_gone_but_none_that_it_had_begun_on() {
    let reporting = taken().with(|s| s.policy.config.released.action = ReportDetachOrDelete::Report);
    assert_eq!(reporting.step(), None);
    let unmarked = reporting.with(|s| s.pv().mark = None);
    assert_eq!(unmarked.step(), Some("leave-to-kubernetes"));
    assert_eq!(unmarked.with(Scene::detach).with(|s| _ = s.add_snapshot(SnapshotState::Pending)).step(), None);
}

#[test]
fn a_takeover_that_breaks_after_the_detach_is_mended_until_there_is_a_last_snapshot() {
    let broken = taken().with(|s| _ = s.reach(Stage::Detaching, MINUTE)).with(Scene::detach).with(taking_over);
    assert_eq!(broken.step(), Some("take-over"));
    assert_eq!(broken.with(|s| _ = s.add_last_snapshot()).step(), Some("delete"));
}

#[test]
fn a_hand_back_is_awaited_only_for_a_pv_that_is_taken_over() {
    assert_eq!([Scene::due(), taken()].map(|scene| scene.assess(|it| it.awaits_hand_back())), [false, true]);
}

#[test]
fn a_discard_hands_back_only_the_pv_of_a_claim_that_it_was_given() {
    let rescued = Scene::healthy().with(|s| s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter);
    assert_eq!(rescued.clone().discarding().step(), None);
    let of_claim = rescued.with(|s| {
        let volumes = [volume_id(1)].into();
        s.policy.order = s.judge().order_to_discard(&volumes, &volumes, "sre", &Default::default());
    });
    assert_eq!(of_claim.step(), Some("hand-back"));
}

#[test]
fn writes_to_a_volume_do_not_stop_a_takeover_that_is_otherwise_due() {
    let reviewed = |number| {
        let row = Reviewed { class: Class::Released, action: Action::Delete, binding: None };
        let plan = ReviewedPlan { cluster_uid: String::new(), audited: now(), rows: [(volume_id(number), row)].into() };
        Scene::due().with(|s| s.scope().plan = Some(plan))
    };
    let marked = |scene: Scene, age| scene.with(|s| _ = s.mark(age));
    let cases = [
        ("due", marked(Scene::released(), 30 * MINUTE), Some("take-over")),
        ("not yet due", marked(Scene::released(), 30 * MINUTE - SECOND), None),
        ("only reported", Scene::due().with(|s| s.policy.config.released.action = ReportDetachOrDelete::Report), None),
        ("not released", marked(Scene::stale(), HOUR), None),
        ("in the plan", reviewed(1), Some("take-over")),
        ("not in the plan", reviewed(2), None),
    ];
    for (case, scene, step) in cases {
        let mut scene = scene.with(taking_over);
        scene.inventory.account.writes.last.insert(volume_id(1), ago(MINUTE));
        assert_eq!((scene.ruling(), scene.step()), ((Action::None, Reason::WrittenTo), step), "{case}");
    }
}
