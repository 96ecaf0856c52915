//! The expiry of idle claims, step by step.

use crate::domain::{
    fixture::*,
    inventory::LastUseAnswer,
    judge::{Judge, Reason},
    judgement::Judgement,
    model::*,
    plan::*,
    policy::ReportOrDelete,
    stored::{
        mark::{Mark, Stage},
        takeover,
    },
};

/// A claim in a namespace that the policy covers, on a free volume that is a year old.
pub(super) fn idle() -> Scene {
    Scene::healthy().with(|s| {
        s.detach();
        s.inventory.cluster.pods.clear();
        s.volume().created = ago(DAY * 365);
        s.policy.config.idle.action = ReportOrDelete::Delete;
        s.policy.config.idle.namespaces = vec!["sh*".into()];
    })
}

fn warn(scene: &mut Scene, how_long_ago: std::time::Duration) -> Mark {
    scene.add_claim().expires = Some(ago(how_long_ago).plus(DAY * 7).to_string().into());
    let binding = scene.judge().case(&volume_id(1)).binding(Class::ExpiredClaim);
    let mark = Mark::new(Class::ExpiredClaim, binding, ago(how_long_ago), None, Vec::new());
    scene.store(&mark);
    mark
}

pub(super) fn warned(how_long_ago: std::time::Duration) -> Scene {
    idle().with(|s| _ = warn(s, how_long_ago))
}

pub(super) fn edit_claim(scene: &mut Scene, edit: impl FnOnce(&mut Claim)) {
    edit(std::rc::Rc::make_mut(scene.inventory.cluster.claims.values_mut().next().unwrap()));
}

/// Sets what CloudWatch says about the last use of the volume.
fn testify(scene: &mut Scene, last_use: Result<Option<Timestamp>, String>) {
    scene.inventory.account.last_use_answers.insert(volume_id(1), LastUseAnswer { asked: now(), last_use });
}

fn expires(scene: &Scene) -> Option<Timestamp> {
    scene.assess(|assessment| Judgement::new(assessment).facts.expires)
}

#[test]
fn a_claim_that_has_been_idle_for_ages_still_gets_its_whole_warning() {
    assert_eq!((idle().step(), expires(&idle())), (Some("warn-owner"), Some(now().plus(DAY * 7))));
    assert_eq!(warned(DAY).next(), Some(Next::Wait(Wait::Grace(now().plus(DAY * 6)))));
    assert_eq!(warned(DAY * 7).step(), Some("snapshot"));
}

#[test]
fn the_reminder_comes_once_on_the_last_day() {
    assert_eq!(warned(DAY * 6 + HOUR).step(), Some("remind-owner"));
    let reminded = idle().with(|s| {
        let mut mark = warn(s, DAY * 6 + HOUR);
        mark.reminded = true;
        s.store(&mark);
    });
    assert_eq!(reminded.step(), None);
}

#[test]
fn under_report_nothing_is_written_and_the_date_is_forecast() {
    let scene = idle().with(|s| {
        s.policy.config.idle.action = ReportOrDelete::Report;
        s.add_claim().unused_since = Some(ago(DAY * 10));
    });
    // The claim has been unused for 10 of the 30 days of `idle.after`.
    assert_eq!((scene.next(), expires(&scene)), (None, Some(now().plus(DAY * 20))));
}

#[test]
fn a_copied_annotation_is_no_warning_and_a_removed_one_starts_it_again() {
    assert_eq!(idle().with(|s| s.add_claim().expires = Some(ago(DAY).to_string().into())).step(), Some("warn-owner"));
    assert_eq!(warned(DAY * 8).with(|s| edit_claim(s, |claim| claim.expires = None)).step(), Some("warn-owner"));
}

#[test]
fn any_use_or_keep_takes_the_warning_back() {
    let scenes = [
        warned(DAY * 8).with(|s| _ = s.add_pod("web", None)),
        warned(DAY * 8).with(|s| testify(s, Ok(Some(ago(DAY))))),
        warned(DAY * 8).with(|s| edit_claim(s, |claim| claim.unused_since = Some(ago(DAY)))),
        warned(DAY * 8).with(|s| _ = s.inventory.cluster.claims_seen_in_use.insert(Key::new("shop", "data"), ago(DAY))),
        warned(DAY * 8).with(|s| edit_claim(s, |claim| claim.wishes.keep = true)),
        warned(DAY * 8).with(|s| edit_claim(s, |claim| claim.foreign_owner = Some("Cluster/db".into()))),
        warned(DAY * 8).with(|s| s.pv().deletes = false),
        warned(DAY * 8).with(|s| s.policy.config.idle.action = ReportOrDelete::Report),
    ];
    for (number, scene) in scenes.iter().enumerate() {
        let Some(Next::Do(Step::Protective(Protective::Unmark(places)))) = scene.next() else {
            panic!("scene {number}")
        };
        assert!(matches!(places[..], [MarkLocation::Pv(_), MarkLocation::Warning(_)]), "scene {number}");
    }
}

#[test]
fn without_a_witness_the_claim_and_its_warning_stay() {
    let silent = || warned(DAY * 8).with(|s| testify(s, Err("AWS denied GetMetricData".into())));
    assert_eq!((silent().ruling(), silent().next()), ((Action::None, Reason::NoWitness), None));
    assert_eq!(
        silent().with(|s| edit_claim(s, |claim| claim.unused_since = Some(ago(DAY * 90)))).step(),
        Some("snapshot")
    );
}

#[test]
fn a_retain_pv_needs_the_annotation_on_its_claim_and_a_bad_annotation_expires_nothing() {
    let annotated = |text: &str| idle().with(|s| s.add_claim().wishes.expire_after = Some(text.into()));
    assert_eq!(idle().with(|s| s.pv().deletes = false).verdict().class, None);
    assert_eq!(annotated("14d").with(|s| s.pv().deletes = false).verdict().class, Some(Class::ExpiredClaim));
    for text in ["30", "1M", "never", ""] {
        assert_eq!((annotated(text).step(), expires(&annotated(text))), (Some("report-bad-expiry"), None), "{text}");
    }
}

#[test]
fn a_pod_that_keeps_the_claim_terminating_leaves_the_pv_taken_over() {
    let scene = idle().with(|s| {
        let mut mark = warn(s, DAY * 8).reaching(Stage::SnapshotAsked, ago(HOUR), None);
        mark.claim_deleted = Some(ago(MINUTE));
        s.store(&mark);
        s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter;
        edit_claim(s, |claim| claim.meta.deleted = Some(ago(MINUTE)));
        s.add_pod("late", Some("node-1"));
    });
    assert!(scene.verdict().finding.message.contains("stays taken over"));
    assert_eq!(scene.step(), Some("unmark"));
    let mut unmarked = scene.with(|s| s.pv().mark = None);
    assert_eq!(unmarked.next(), None);
    let pv = unmarked.pv().clone();
    assert!(unmarked.judge().refusal_of_hand_back(&pv, true).is_some());
}

#[test]
fn a_pv_that_is_seen_released_before_its_claim_is_seen_gone_keeps_its_mark() {
    let released_after = |asked_ago| {
        idle().with(|s| {
            let mut mark = warn(s, DAY * 8).reaching(Stage::SnapshotAsked, ago(DAY), None);
            mark.claim_deleted = Some(ago(asked_ago));
            s.store(&mark);
            s.pv().phase = Phase::Released;
        })
    };
    let scene = released_after(MINUTE);
    assert_eq!(scene.verdict().finding.reason, Reason::Unconfirmed);
    assert_eq!((scene.next(), scene.assess(|it| it.voids.clone())), (Some(Next::Await(Awaited::Release)), None));
    // A claim that is still there long after its deletion was asked for holds the volume.
    assert_eq!(released_after(HOUR * 2).verdict().finding.reason, Reason::ClaimExists);
}

/// The janitor has deleted the claim, and Kubernetes has released the PV, which is taken over.
fn released_by_the_janitor() -> Scene {
    Scene::released().with(|s| {
        s.detach();
        s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter;
        s.mark(HOUR);
        s.add_snapshot(SnapshotState::Completed).is_for_claim = true;
    })
}

#[test]
fn the_pv_of_a_deleted_claim_is_not_handed_back_without_a_last_snapshot() {
    let mut scene = released_by_the_janitor();
    let pv = scene.pv().clone();
    let refusal = scene.judge().refusal_of_hand_back(&pv, true);
    assert_eq!(refusal.map(|finding| finding.reason), Some(Reason::AwaitingSnapshot));
}

#[test]
fn the_snapshot_of_a_deleted_claim_outlives_its_retention_while_the_pv_is_taken_over() {
    let old = || {
        released_by_the_janitor().with(|s| {
            s.pv().mark = None;
            for snapshot in s.inventory.account.snapshots.values_mut().flatten() {
                snapshot.started = ago(DAY * 90);
                snapshot.needed_at = snapshot.started;
                snapshot.retention = Some(DAY * 30);
            }
        })
    };
    let overdue = |scene: Scene| Planner::new(&scene.judge()).overdue_ids().len();
    assert_eq!(overdue(old()), 0);
    assert_eq!(overdue(old().with(|s| s.pv().deleter = Deleter::default())), 1);
}

#[test]
fn an_old_or_failed_discard_of_a_claim_does_not_bring_its_volume_into_a_later_one() {
    let is_taken = |asked_ago, deletes| {
        let scene = Scene::released().with(|s| {
            s.detach();
            s.pv().deletes = deletes;
            s.pv().last_transition = Some(ago(MINUTE));
            let binding = s.judge().case(&volume_id(1)).binding(Class::DiscardedClaim);
            let mut mark = Mark::new(Class::DiscardedClaim, binding, ago(asked_ago), None, Vec::new());
            mark.claim_deleted = Some(ago(asked_ago));
            s.tag(tags::DISCARD, &mark.text());
        });
        !scene.judge().claims_idle_for(DAY, None).is_empty()
    };
    assert!(is_taken(MINUTE * 2, true));
    assert!(!is_taken(DAY * 2, true));
    assert!(!is_taken(MINUTE * 2, false));
}

#[test]
fn a_failure_of_cloudwatch_holds_the_claim_however_short_the_interval_is() {
    let scene = warned(DAY * 8).with(|s| {
        s.policy.config.interval.0 = std::time::Duration::from_secs(1);
        let failure = LastUseAnswer { asked: ago(MINUTE / 6), last_use: Err("it got no answer".into()) };
        s.inventory.account.last_use_answers.insert(volume_id(1), failure);
    });
    assert_eq!(scene.ruling(), (Action::None, Reason::NoWitness));
}

#[test]
fn a_warning_with_a_later_date_is_still_a_repeat() {
    let Some(Next::Do(first)) = idle().next() else { panic!("no warning") };
    let Some(Next::Do(later)) = idle().with(|s| s.policy.config.idle.warning.0 += MINUTE).next() else {
        panic!("no warning")
    };
    assert!(later != first && later.repeats(&first));
}

#[test]
fn the_announced_date_is_rounded_up_to_a_whole_second() {
    let announced_at = |time| {
        let (scene, id) = (idle(), volume_id(1));
        let judge = Judge::new(&scene.inventory, &scene.policy, time);
        match Planner::new(&judge).assess(judge.case(&id), &scene.memory).next {
            Some(Next::Do(Step::Bookkeeping(Bookkeeping::WarnOwner { expires, .. }))) => expires,
            other => panic!("{other:?} is no warning"),
        }
    };
    assert_eq!(announced_at(now()), now() + 7 * DAY);
    assert_eq!(announced_at(now() + SECOND / 10), now() + 7 * DAY + SECOND);
}

#[test]
fn a_bad_annotation_is_reported_again_once_kubernetes_has_dropped_the_event() {
    let reported = |age| {
        idle().with(|s| {
            s.add_claim().wishes.expire_after = Some("never".into());
            s.memory.take_in(Fact::BadExpiryReported, ago(age));
        })
    };
    assert_eq!(reported(HOUR - SECOND).next(), Some(Next::Wait(Wait::Grace(now() + SECOND))));
    assert_eq!([HOUR, 2 * HOUR].map(|age| reported(age).step()), [Some("report-bad-expiry"); 2]);
}

#[test]
fn a_warning_counts_only_while_the_claim_shows_it_and_has_not_been_used_since() {
    // The claim may expire after a day, so it is an expiring one in every case.
    let counts = |change: fn(&mut Claim)| {
        let scene = warned(3 * DAY).with(|s| s.add_claim().wishes.expire_after = Some("1d".into()));
        let scene = scene.with(|s| edit_claim(s, change));
        assert_eq!(scene.verdict().class, Some(Class::ExpiredClaim));
        scene.assess(|it| it.mark.is_some())
    };
    assert!(counts(|claim| claim.unused_since = Some(ago(3 * DAY))));
    assert!(!counts(|claim| claim.unused_since = Some(ago(3 * DAY - SECOND))));
    assert!(!counts(|claim| claim.expires = None));
}
