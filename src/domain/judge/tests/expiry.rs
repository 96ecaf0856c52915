//! When an idle claim expires, what proves that it was unused, and how its expiry is followed to the end.

use std::{rc::Rc, time::Duration};

use super::claim_scenes::*;
use crate::domain::{
    fixture::*,
    inventory::{Advisory, LastAttached, LastUseAnswer},
    judge::Reason,
    model::*,
    policy::{DiscardOptions, ReportDetachOrDelete},
};

type Change = fn(&mut Scene);

/// A sweep has warned the claim's owner, and asked to delete the claim `age` ago.
fn asked(mut scene: Scene, age: Duration) -> Scene {
    let mut mark = scene.mark(8 * DAY);
    mark.claim_deleted = Some(ago(age));
    scene.store(&mark);
    scene
}

fn expired() -> Scene {
    asked(expiring(), MINUTE).with(release)
}

fn advisory(scene: &mut Scene) -> &mut Advisory {
    Rc::make_mut(&mut scene.inventory.advisory)
}

fn has_expired_claim(scene: &Scene) -> bool {
    scene.judge().case(&volume_id(1)).has_expired_claim()
}

#[test]
fn a_claim_has_expired_once_a_sweep_has_asked_to_delete_it_and_it_is_going() {
    for (what, scene, expected) in [
        ("gone", expired(), true),
        ("Terminating", asked(expiring(), MINUTE).with(terminate_claim), true),
        ("the request failed", asked(expiring(), MINUTE), false),
        ("deleted by its owner after the warning", expiring().with(|s| _ = s.mark(DAY)).with(release), false),
        ("the mark was copied to another PV", expired().with(|s| s.pv().meta.uid = "another".into()), false),
        ("the PV was set to Retain since", expired().with(|s| s.pv().deletes = false), false),
    ] {
        assert_eq!(has_expired_claim(&scene), expected, "{what}");
    }
}

#[test]
fn a_retain_pv_keeps_its_disk_if_it_was_released_over_an_hour_after_the_sweep_asked() {
    let ruling = |deletes, delay| {
        let scene = expiring().with(|s| {
            s.pv().deletes = deletes;
            s.add_claim().wishes.expire_after = Some("10d".into());
        });
        asked(scene, delay).with(release).ruling()
    };
    assert_eq!(ruling(false, HOUR), (Action::Delete, Reason::Expiring));
    assert_eq!(ruling(false, HOUR + SECOND), (Action::None, Reason::Retained));
    assert_eq!(ruling(true, HOUR + SECOND), (Action::Delete, Reason::Expiring));
}

#[test]
fn a_claim_that_still_shows_beside_its_released_pv_is_read_again() {
    let ruling = |phase| asked(expiring(), MINUTE).with(|s| s.pv().phase = phase).ruling();
    assert_eq!(ruling(Phase::Released), (Action::None, Reason::Unconfirmed));
    assert_eq!(ruling(Phase::Bound), (Action::Delete, Reason::Expiring));
}

#[test]
fn the_finding_says_how_far_the_expiry_has_got() {
    let with_pod = expiring().with(|s| s.add_pod("done", Some("node-1")).finished = true);
    let terminating = asked(with_pod.clone(), MINUTE).with(terminate_claim);
    for (scene, reason, message) in [
        (expiring(), Reason::Expiring, "claim shop/data expires after 10d without use"),
        (with_pod, Reason::Expiring, "claim shop/data expires after 10d without use; its finished pods go too: done"),
        (terminating, Reason::ClaimTerminating, "claim shop/data is Terminating, and waits for pod done"),
        (
            expired(),
            Reason::Expiring,
            "claim shop/data has expired; the claim is deleted, and its volume will be deleted next",
        ),
    ] {
        assert_eq!((scene.ruling(), scene.verdict().finding.message.as_str()), ((Action::Delete, reason), message));
    }
}

#[test]
fn the_pv_of_an_expired_claim_is_cleared_even_if_released_volumes_are_only_reported() {
    let ruling = |scene: Scene| {
        scene.with(lose_volume).with(|s| s.policy.config.released.action = ReportDetachOrDelete::Report).ruling()
    };
    assert_eq!(ruling(expired()), (Action::Delete, Reason::Vanished));
    assert_eq!(ruling(expiring().with(release)), (Action::None, Reason::Vanished));
}

#[test]
fn a_second_claim_for_the_same_pv_stops_the_policy_and_a_discard() {
    let contested = expiring().with(|s| {
        let claim = Claim { meta: meta("shop", "copy"), volume_name: Some("pv-1".into()), ..Claim::default() };
        s.inventory.cluster.put(Object::Claim(claim));
    });
    for scene in [contested.clone(), discarding_claim(contested, &DiscardOptions::default())] {
        assert_eq!(scene.ruling(), (Action::None, Reason::ClaimExists));
        assert_eq!(scene.verdict().finding.message, "another claim, shop/copy, asks for its PV");
    }
}

#[test]
fn a_claim_without_the_condition_unused_is_held_if_cloudwatch_cannot_speak_for_it() {
    fn deny(scene: &mut Scene) {
        advisory(scene).cloudwatch_fault = Some("access is denied".into());
    }
    fn answer(scene: &mut Scene, last_use: Result<Option<Timestamp>, String>) {
        scene.inventory.account.last_use_answers.insert(volume_id(1), LastUseAnswer { asked: now(), last_use });
    }
    fn date(scene: &mut Scene) {
        advisory(scene).dates.insert(volume_id(1), LastAttached { asked: now(), day: None });
    }
    let cases: [(&str, Change, Option<&str>); 8] = [
        ("not asked yet", |_| {}, None),
        ("a complete answer", |s| answer(s, Ok(None)), None),
        ("a failed answer", |s| answer(s, Err("it is throttled".into())), Some("it is throttled")),
        ("denied", deny, Some("access is denied")),
        ("denied after it answered for this volume", |s| [date, deny].iter().for_each(|change| change(s)), None),
        ("offline", |s| advisory(s).is_offline = true, Some("an audit of files cannot ask CloudWatch")),
        ("as long as its data lasts", |s| s.policy.config.idle.after.0 = 455 * DAY, None),
        (
            "longer than its data lasts",
            |s| s.policy.config.idle.after.0 = 455 * DAY + SECOND,
            Some("CloudWatch keeps its data for only 455 days"),
        ),
    ];
    let holds = |scene: &Scene| scene.judge().case(&volume_id(1)).holds(Class::ExpiredClaim);
    for (what, change, why) in cases {
        let with_condition = expiring().with(change);
        assert_eq!(holds(&with_condition), [], "{what}");
        let found = holds(&with_condition.with(|s| s.add_claim().unused_since = None));
        let found = Vec::from_iter(found.iter().map(|hold| (hold.reason, hold.message.rsplit(", and ").next())));
        assert_eq!(found, Vec::from_iter(why.map(|why| (Reason::NoWitness, Some(why)))), "{what}");
    }
}
