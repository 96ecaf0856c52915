//! Which volumes a person's words select, and which of them an order is meant to leave.

use std::{collections::BTreeSet, time::Duration};

use super::claim_scenes::*;
use crate::domain::{
    fixture::*,
    judge::{Reason, Targets},
    model::*,
    name::{Name, ObjectKind},
    policy::DiscardOptions,
    stored::mark::Mark,
};

fn ids(numbers: &[u32]) -> BTreeSet<VolumeId> {
    numbers.iter().copied().map(volume_id).collect()
}

fn volume(number: u32) -> Name {
    Name::new(ObjectKind::Volume, volume_id(number))
}

fn pv(name: &str) -> Name {
    Name::new(ObjectKind::Pv, name)
}

fn claim() -> Name {
    Name::at(ObjectKind::Claim, &Key::new("shop", "data"))
}

fn taken() -> Targets {
    Targets { own: ids(&[1]), ..Targets::default() }
}

fn taken_with_claim() -> Targets {
    Targets { with_claim: ids(&[1]), ..taken() }
}

fn missing(name: Name) -> Targets {
    Targets { missing: vec![name], ..Targets::default() }
}

fn refused(why: &str) -> Targets {
    Targets { refusals: vec![why.into()], ..Targets::default() }
}

fn teardown() -> DiscardOptions {
    DiscardOptions { teardown: Some("ci".into()), ..DiscardOptions::default() }
}

/// A discard deleted the claim `age` ago, and was then interrupted.
fn interrupted(age: Duration) -> Scene {
    idle_claim().with(release).with(|s| {
        let binding = s.judge().case(&volume_id(1)).binding(Class::DiscardedClaim);
        let mut mark = Mark::new(Class::DiscardedClaim, binding, ago(age), None, Vec::new());
        mark.claim_deleted = Some(ago(age));
        s.tag(tags::DISCARD, &mark.text());
    })
}

#[test]
fn a_volume_is_the_clusters_own_if_it_has_a_pv_here_or_the_clusters_tag() {
    let scene = Scene::retained().with(|s| {
        s.volume().tags.clear();
        s.add_volume(2);
        s.add_volume(3).tags.clear();
    });
    let expected = Targets { own: ids(&[1, 2]), others: ids(&[3, 4]), ..Targets::default() };
    assert_eq!(scene.judge().resolve_targets(&[1, 2, 3, 4].map(volume)), expected);
}

#[test]
fn a_pv_stands_for_its_volume_unless_a_pv_that_was_not_named_has_it_too() {
    let twins = || Scene::retained().with(|s| _ = s.add_pv("twin", 1));
    let twin_remains = format!(
        "pv/pv-1 is not discarded: PV twin names its volume too; to delete the volume anyway, give {}",
        volume_id(1)
    );
    let not_ebs = Scene::retained().with(|s| s.pv().volume = None);
    for (what, scene, names, expected) in [
        ("the only PV", Scene::retained(), vec![pv("pv-1")], taken()),
        ("no such PV", Scene::retained(), vec![pv("typo")], missing(pv("typo"))),
        ("not EBS", not_ebs, vec![pv("pv-1")], refused("pv/pv-1 names no EBS volume")),
        ("one of two", twins(), vec![pv("pv-1")], refused(&twin_remains)),
        ("both", twins(), vec![pv("pv-1"), pv("twin")], taken()),
        ("one of two, and the volume", twins(), vec![pv("pv-1"), volume(1)], taken()),
    ] {
        assert_eq!(scene.judge().resolve_targets(&names), expected, "{what}");
    }
}

#[test]
fn a_claim_stands_for_the_ebs_volume_that_it_is_bound_to() {
    let refusal = |why| refused(&format!("pvc/data -n shop is not discarded: {why}"));
    let with_an_earlier_pv = idle_claim().with(|s| {
        s.add_volume(2);
        s.add_pv("earlier", 2).claim.as_mut().unwrap().uid = Some("uid-earlier".into());
    });
    for (what, scene, expected) in [
        ("bound", idle_claim(), taken_with_claim()),
        ("an earlier claim of its name left a PV", with_an_earlier_pv, taken_with_claim()),
        ("gone", Scene::retained(), missing(claim())),
        ("not EBS", idle_claim().with(|s| s.pv().volume = None), refusal("its volume is not an EBS volume")),
        (
            "Pending",
            Scene::untracked().with(|s| s.add_claim().request = Some(Box::default())),
            refusal("it has no volume, so there is nothing to snapshot; delete it with kubectl"),
        ),
    ] {
        assert_eq!(scene.judge().resolve_targets(&[claim()]), expected, "{what}");
    }
}

#[test]
fn a_claim_that_is_gone_still_stands_for_the_volume_of_its_unfinished_discard() {
    let deleted = |is_for_claim| {
        let saved = interrupted(HOUR).with(|s| s.add_snapshot(SnapshotState::Completed).is_for_claim = is_for_claim);
        saved.with(lose_volume)
    };
    for (what, scene, is_unfinished) in [
        ("interrupted", interrupted(25 * HOUR - SECOND), true),
        ("abandoned", interrupted(25 * HOUR), false),
        ("only the PV is left", deleted(true), true),
        ("the PV is going too", deleted(true).with(|s| s.pv().meta.deleted = Some(now())), false),
        ("the volume went without its claim", deleted(false), false),
    ] {
        let expected = if is_unfinished { taken_with_claim() } else { missing(claim()) };
        assert_eq!(scene.judge().resolve_targets(&[claim()]), expected, "{what}");
    }
}

#[test]
fn idle_for_selects_the_claims_that_have_been_idle_that_long_and_whose_pv_is_not_retain() {
    let used_since = idle_claim().with(|s| s.add_claim().unused_since = Some(ago(10 * DAY - SECOND)));
    for (what, scene, namespace, expected) in [
        ("just long enough", idle_claim(), None, ids(&[1])),
        ("a second short", used_since, None, ids(&[])),
        ("in its namespace", idle_claim(), Some("shop"), ids(&[1])),
        ("in another namespace", idle_claim(), Some("ci"), ids(&[])),
        ("Retain", idle_claim().with(|s| s.pv().deletes = false), None, ids(&[])),
        ("attached", Scene::stale(), None, ids(&[])),
        ("deleted by its owner", idle_claim().with(terminate_claim), None, ids(&[])),
        ("an unfinished discard", interrupted(HOUR), None, ids(&[1])),
    ] {
        assert_eq!(scene.judge().claims_idle_for(10 * DAY, namespace), expected, "{what}");
    }
}

#[test]
fn the_teardown_of_a_dormant_cluster_is_refused_only_if_it_owns_a_volume() {
    let volumes =
        |scene: Scene| scene.discarding_on(&teardown()).judge().teardown_of("ci").map(|teardown| teardown.volumes);
    let dormant = Scene::abandoned().with(|s| _ = s.census().vpcs.insert("ci".into(), "vpc-1".into()));
    let refusal =
        "cluster ci may only be asleep in us-east-1: it owns the VPC vpc-1; if you know that it is gone, give --gone";
    assert_eq!(volumes(Scene::abandoned()), Ok(ids(&[1])));
    assert_eq!(volumes(dormant.clone()), Err(refusal.into()));
    assert_eq!(volumes(dormant.with(|s| s.tag("kubernetes.io/cluster/ci", "shared"))), Ok(ids(&[])));
}

#[test]
fn expedite_takes_the_released_volumes_in_scope_and_every_volume_that_is_named() {
    for (what, scene, expected) in [
        ("released", Scene::released(), ids(&[1])),
        (
            "released in another namespace",
            Scene::released().with(|s| s.scope().namespaces = ["ci".into()].into()),
            ids(&[]),
        ),
        ("in use", Scene::healthy(), ids(&[])),
        ("in use, and named", Scene::healthy().with(|s| s.scope().volumes = ids(&[1])), ids(&[1])),
    ] {
        assert_eq!(BTreeSet::from_iter(scene.judge().volumes_to_expedite().into_iter().cloned()), expected, "{what}");
    }
}

#[test]
fn a_volume_that_is_left_is_a_failure_unless_the_kind_of_discard_means_to_leave_it() {
    let by_name_by_cluster_and_by_age = [DiscardOptions::default(), teardown(), idle_for_ten_days()];
    for (reason, expected) in [
        (Reason::ClusterAlive, [false, true, false]),
        (Reason::Contested, [false, true, false]),
        (Reason::Restored, [false, true, false]),
        (Reason::WasRetained, [false, true, true]),
        (Reason::Keep, [false, false, true]),
        (Reason::NoWitness, [false, false, false]),
        (Reason::TagsFull, [false, false, false]),
    ] {
        let is_by_design = by_name_by_cluster_and_by_age.each_ref().map(|options| reason.is_left_by_design(options));
        assert_eq!(is_by_design, expected, "{reason}");
    }
}
