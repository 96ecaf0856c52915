//! If a report advises a command, that command must accept the volume.

use std::cell::RefCell;

use proptest::{collection::vec, prelude::*, sample::select, test_runner::TestRunner};

use crate::domain::{
    advice::Advice,
    fixture::*,
    inventory::{NotRead, Source},
    judge::{FleetVerdict, Reason},
    judgement::Judgement,
    model::*,
    policy::DiscardOptions,
};

type Change = fn(&mut Scene);

const OF_VOLUMES: [Change; 11] = [
    |s| s.tag(tags::KEEP, "true"),
    |s| s.tag(tags::RETAINED, "true"),
    |s| s.tag("KubernetesCluster", "other"),
    |s| s.tag("k8s.io/etcd/main", "a"),
    |s| s.tag("kubernetes.io/cluster/other", "shared"),
    |s| s.volume().managed = true,
    |s| s.volume().attachments = vec![attachment(1)],
    |s| (0..50).for_each(|n| s.tag(&format!("label-{n}"), "")),
    |s| _ = s.volume().tags.remove(tags::CSI_VOLUME_NAME),
    |s| _ = s.policy.config.protect.tags.insert(tags::FOR_CLAIM.into(), "*".into()),
    |_| {},
];

const OF_CLUSTERS: [Change; 12] = [
    |s| _ = s.add_pv("pv-1", 1),
    |s| s.add_pv("pv-1", 1).keep = true,
    |s| s.add_pv("pv-1", 1).phase = Phase::Available,
    |s| s.add_pv("pv-1", 1).phase = Phase::Bound,
    |s| s.add_pv("pv-1", 1).spec.driver = "other".into(),
    |s| s.inventory.cluster.pvs.clear(),
    |s| _ = s.add_claim(),
    |s| _ = s.add_pod("web", Some("node-1")),
    |s| s.add_pod("inline", None).inline = vec![volume_id(1)],
    |s| s.node().is_virtual = true,
    |s| s.cannot_read(Source::Objects(Kind::Job)),
    |s| s.policy.config.protect.namespaces.push("shop".into()),
];

const OF_ACCOUNTS: [Change; 9] = [
    |s| s.launch(7, &["green"]),
    |s| s.launch(8, &["ci"]),
    |s| s.census().is_complete = false,
    |s| _ = s.census().vpcs.insert("ci".into(), "vpc-1".into()),
    |s| s.fail_to_read("other", NotRead::Silent, &[]),
    |s| s.fail_to_read("other", NotRead::NotAsked, &[]),
    |s| _ = s.read_neighbour("green", &Scene::healthy()),
    |s| _ = s.volume().tags.remove("kubernetes.io/cluster/ci"),
    |_| {},
];

/// Runs `is_advised` on random variations of a scene. It must return true for many and false for many, or the test
/// would prove little.
fn check_variations(scene: fn() -> Scene, changes: &[Change], is_advised: impl Fn(Scene) -> bool) {
    let answers = RefCell::new(Vec::new());
    let variations = vec(select(Vec::from_iter(0..changes.len())), 0..4);
    let config = ProptestConfig { cases: 1000, ..seeded() };
    let check = |chosen: Vec<usize>| {
        answers.borrow_mut().push(is_advised(chosen.iter().fold(scene(), |scene, n| scene.with(changes[*n]))));
        Ok(())
    };
    TestRunner::new(config).run(&variations, check).unwrap();
    let advised = answers.take().into_iter().filter(|answer| *answer).count();
    assert!((100..900).contains(&advised), "{advised} of 1000 are advised");
}

#[test]
fn a_discard_that_an_audit_advises_is_accepted() {
    check_variations(Scene::retained, &[&OF_VOLUMES[..], &OF_CLUSTERS].concat(), |scene| {
        let next = scene.assess(Judgement::new).verdict.finding.next;
        assert!(!matches!(next, Some(Advice::Delete(_) | Advice::ForceDelete(_))), "{next:?}");
        let is_advised = matches!(next, Some(Advice::Discard(_)));
        assert!(!is_advised || scene.discarding().ruling() == (Action::Delete, Reason::Discarded));
        is_advised
    });
}

#[test]
fn a_discard_that_a_fleet_advises_is_accepted() {
    check_variations(Scene::abandoned, &[&OF_VOLUMES[..], &OF_ACCOUNTS].concat(), |scene| {
        let (judge, id) = (scene.judge(), volume_id(1));
        let FleetVerdict::Stray { finding, .. } = judge.case(&id).fleet_verdict() else { return false };
        let is_advised = matches!(finding.next, Some(Advice::Discard(_)));
        assert!(!is_advised || scene.clone().discarding().ruling() == (Action::Delete, Reason::Discarded));
        is_advised
    });
}

#[test]
fn a_teardown_that_a_fleet_advises_takes_its_volume() {
    check_variations(Scene::abandoned, &[&OF_VOLUMES[..], &OF_ACCOUNTS].concat(), |scene| {
        let is_advised = scene.judge().would_accept_teardown_of("ci");
        let ordered = scene.discarding_on(&DiscardOptions { teardown: Some("ci".into()), ..DiscardOptions::default() });
        assert!(!is_advised || (ordered.judge().teardown_of("ci").is_ok() && ordered.ruling().0 == Action::Delete));
        is_advised
    });
}

#[test]
fn a_volume_that_a_report_shows_as_due_for_deletion_can_be_expedited() {
    check_variations(Scene::released, &[&OF_VOLUMES[..], &OF_CLUSTERS].concat(), |scene| {
        let is_advised = scene.ruling() == (Action::Delete, Reason::Released);
        assert!(!is_advised || scene.assess(|it| it.case.order_to_expedite().is_ok()));
        is_advised
    });
}
