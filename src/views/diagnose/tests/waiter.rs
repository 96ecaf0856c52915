use super::*;
use crate::{
    domain::model::Phase,
    views::diagnose::{WaitStatus, Waiter},
};

/// What `wait` makes of the last of these reads.
fn after(target: &str, reads: &[&Scene]) -> WaitStatus {
    let mut waiter = Waiter::new(name(target), true);
    reads.iter().for_each(|scene| waiter.follow(&scene.judge()));
    waiter.status(&reads.last().unwrap().judge())
}

fn remaining(target: &str, reads: &[&Scene]) -> Vec<String> {
    after(target, reads).remaining.iter().map(|entry| entry.name.to_string()).collect()
}

fn volume() -> String {
    volume_id(1).to_string()
}

fn without_namespace(scene: Scene) -> Scene {
    scene.with(|scene| _ = scene.inventory.cluster.namespaces.remove("shop"))
}

/// A new `shop`, with a new claim `data` on volume 2.
fn recreated(scene: Scene) -> Scene {
    scene.with(|scene| {
        shop(scene).meta.uid = "new-shop".into();
        scene.add_claim().meta.uid = "new-data".into();
        scene.add_volume(2);
        let pv = scene.add_pv("pv-2", 2);
        pv.phase = Phase::Bound;
        pv.claim.as_mut().unwrap().uid = Some("new-data".into());
    })
}

#[test]
fn namespace_is_awaited_with_its_contents_and_then_its_volume() {
    let (going, gone) = (doomed_project(), without_namespace(Scene::released()));
    assert_eq!(remaining("ns/shop", &[&going]), ["namespace/shop", "pod/web", "pvc/data", &volume()]);
    assert_eq!(remaining("ns/shop", &[&going, &gone]), [volume()]);
    assert!(remaining("ns/shop", &[&going, &gone, &without_namespace(Scene::vanished())]).is_empty());
}

#[test]
fn volumes_of_a_namespace_that_had_already_gone_are_found_by_claim_ref() {
    let status = after("project/shop", &[&without_namespace(Scene::released())]);
    assert_eq!((status.existed, status.remaining.len()), (false, 1));
}

#[test]
fn recreated_namespace_neither_blocks_nor_fools() {
    for first in [doomed_project(), without_namespace(Scene::released())] {
        assert_eq!(remaining("ns/shop", &[&first, &recreated(Scene::released())]), [volume()]);
        assert!(remaining("ns/shop", &[&first, &recreated(Scene::vanished())]).is_empty());
    }
}

#[test]
fn volume_that_is_provisioned_late_for_an_old_claim_is_awaited() {
    let unprovisioned = doomed_project().with(|scene| scene.inventory.cluster.pvs.clear());
    assert_eq!(remaining("ns/shop", &[&unprovisioned, &recreated(Scene::released())]), [volume()]);
}

#[test]
fn volume_is_awaited_after_its_pv_has_gone_and_until_ec2_says_not_found() {
    let unlisted =
        Scene::untracked().with(|scene| scene.inventory.account.replace_volumes([&volume_id(1)], Vec::new()));
    assert_eq!(remaining("pv/pv-1", &[&Scene::released(), &Scene::untracked()]), [volume()]);
    assert_eq!(remaining("pv/pv-1", &[&Scene::released(), &unlisted]), [volume()]);
}

#[test]
fn kept_volumes_are_named_and_not_awaited() {
    let ways: [(Change, &str); 5] = [
        (|scene| scene.pv().deletes = false, "Retain"),
        (|scene| scene.pv().keep = true, "annotation"),
        (|scene| scene.tag("ebs-janitor/keep", "true"), "tags"),
        (|scene| scene.policy.config.protect.namespaces = ["shop".into()].into(), "protect"),
        (
            |scene| {
                let other = scene.add_pv("pv-2", 1);
                other.claim = None;
                other.phase = Phase::Available;
            },
            "pv/pv-2 names it too",
        ),
    ];
    for (keep, why) in ways {
        let status = after("ns/shop", &[&doomed_project(), &without_namespace(Scene::released()).with(keep)]);
        assert!(status.remaining.is_empty() && status.kept[0].message.contains(why), "{why}: {status:?}");
    }
}

#[test]
fn pv_that_is_given_to_another_claim_is_no_longer_awaited() {
    let rescued = without_namespace(Scene::released()).with(|scene| {
        let claim = scene.pv().claim.as_mut().unwrap();
        claim.key.namespace = "other".into();
        claim.uid = Some("rescuer".into());
    });
    let status = after("ns/shop", &[&doomed_project(), &rescued]);
    assert!(status.remaining.is_empty() && status.kept[0].message.contains("another claim"));
}

#[test]
fn volume_that_is_named_outright_is_awaited_even_if_kept() {
    assert_eq!(remaining(&volume(), &[&Scene::released().with(|scene| scene.pv().deletes = false)]), [volume()]);
}

#[test]
fn pv_stands_in_for_a_disk_that_is_not_in_this_region() {
    let scene =
        without_namespace(Scene::vanished()).with(|scene| scene.pv().location_labels = vec!["eu-west-1a".into()]);
    assert_eq!(remaining("ns/shop", &[&scene]), ["pv/pv-1"]);
}

#[test]
fn without_volumes_nothing_is_asked_of_ec2() {
    let mut waiter = Waiter::new(name("pv/pv-1"), false);
    let scene = Scene::released();
    waiter.follow(&scene.judge());
    assert!(waiter.volumes(&scene.judge()).is_empty());
    assert_eq!(waiter.status(&scene.judge()).summary(), "pv/pv-1 (Failed)");
}
