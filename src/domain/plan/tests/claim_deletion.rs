//! Between the last snapshot and the delete: the takeover of the PV, the deletion of the claim, and the release.

use std::time::Duration;

use super::claims::{edit_claim, warned};
use crate::domain::{
    fixture::*,
    model::*,
    plan::{Awaited, Destructive, Fact, Next, Step, TakeoverResult, removal::give_up},
    stored::{mark::Stage, takeover},
};

/// The claim has expired, and its volume has a last snapshot.
fn saved() -> Scene {
    warned(8 * DAY).with(|s| {
        s.reach(Stage::SnapshotAsked, HOUR);
        s.add_last_snapshot();
    })
}

fn taken_over() -> Scene {
    saved().with(|s| s.pv().deleter = takeover::take_over(s.pv()).unwrap().deleter)
}

/// The mark says that the janitor set out to delete the claim this long ago.
fn asked(age: Duration) -> Scene {
    taken_over().with(|s| {
        let mut mark = s.assess(|it| it.mark.clone()).unwrap();
        mark.claim_deleted = Some(ago(age));
        s.store(&mark);
    })
}

pub(super) fn terminating(age: Duration) -> Scene {
    asked(age).with(|s| edit_claim(s, |claim| claim.meta.deleted = Some(ago(age))))
}

fn add_finished_pod<'a>(scene: &'a mut Scene, name: &str) -> &'a mut Pod {
    let pod = scene.add_pod(name, Some("node-1"));
    pod.finished = true;
    pod.finished_at = Some(ago(90 * DAY));
    pod
}

fn delete_claim(pods: &[&str]) -> Next {
    let pods = pods.iter().map(|name| meta("shop", name).reference(Kind::Pod)).collect();
    let claim = meta("shop", "data").reference(Kind::PersistentVolumeClaim);
    Next::Do(Step::Destructive(Destructive::DeleteClaim { pods, claim }))
}

#[test]
fn the_pv_is_taken_over_before_its_claim_is_deleted_even_if_takeovers_are_off() {
    assert!(!saved().policy.config.released.take_over);
    assert_eq!(saved().step(), Some("take-over"));
    assert_eq!(taken_over().next(), Some(delete_claim(&[])));
}

#[test]
fn the_takeover_for_a_claim_that_is_going_waits_for_no_snapshot() {
    let unsaved = terminating(MINUTE).with(|s| s.inventory.account.snapshots.clear());
    assert_eq!(unsaved.step(), Some("snapshot"));
    assert_eq!(unsaved.with(|s| s.pv().deleter = Deleter::default()).step(), Some("take-over"));
}

#[test]
fn a_takeover_fails_after_six_tries_or_one_refusal_and_is_then_tried_each_interval() {
    use TakeoverResult::{Outdated, Refused};
    let cases = [
        ("a try is left", Outdated, 5, SECOND, "take-over"),
        ("no try is left", Outdated, 6, SECOND, "give-up"),
        ("a later try has failed too", Outdated, 7, SECOND, "give-up"),
        ("refused within the interval", Refused, 1, 5 * MINUTE - SECOND, "give-up"),
        ("refused an interval ago", Refused, 1, 5 * MINUTE, "take-over"),
    ];
    for (case, result, tries, age, step) in cases {
        let scene = saved().with(|s| (0..tries).for_each(|_| s.memory.take_in(Fact::Takeover(result), ago(age))));
        assert_eq!(scene.step(), Some(step), "{case}");
    }
}

#[test]
fn finished_pods_go_with_the_claim_unless_they_are_going_already() {
    let add_pods = |s: &mut Scene| {
        add_finished_pod(s, "done");
        add_finished_pod(s, "going").meta.deleted = Some(ago(MINUTE));
    };
    assert_eq!(taken_over().with(add_pods).next(), Some(delete_claim(&["done"])));
    assert_eq!(terminating(MINUTE).with(add_pods).next(), Some(delete_claim(&["done"])));
}

#[test]
fn a_deletion_that_did_not_reach_the_claim_is_repeated() {
    assert_eq!(asked(MINUTE).next(), Some(delete_claim(&[])));
}

#[test]
fn kubernetes_gets_two_minutes_to_remove_the_claim_and_release_its_pv() {
    let gone = |age| asked(age).with(|s| s.inventory.cluster.claims.clear());
    for scene in [terminating(2 * MINUTE - SECOND), gone(2 * MINUTE - SECOND)] {
        assert_eq!(scene.next(), Some(Next::Await(Awaited::Release)));
    }
    let stuck = terminating(2 * MINUTE);
    assert_eq!(stuck.next(), Some(give_up(stuck.verdict().finding.message)));
    let why = "its claim is gone, but kube-controller-manager has not released its PV";
    assert_eq!(gone(3 * MINUTE).next(), Some(give_up(why.into())));
    for phase in [Phase::Released, Phase::Failed] {
        assert_eq!(gone(MINUTE).with(|s| s.pv().phase = phase).step(), Some("delete"), "{phase}");
    }
}
