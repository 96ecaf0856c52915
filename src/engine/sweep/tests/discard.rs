//! What a round reads besides, under a person's order.

use std::collections::BTreeSet;

use super::driver::*;
use crate::{
    domain::{fixture::*, model::*, policy::Ownerless},
    engine::{observe::Scope, sweep::Event},
};

/// With its snapshot due.
fn ordered(scene: Scene, ownerless: Option<Ownerless>) -> Driver {
    Driver::once(scene.discarding(ownerless).with(|scene| _ = scene.mark(MINUTE)))
}

#[test]
fn a_claim_of_any_namespace_is_seen_before_the_next_step() {
    for (asks_for_it, steps) in [(false, 1), (true, 0)] {
        let mut driver = ordered(Scene::retained(), None);
        driver.answer_poll();
        assert!(driver.scopes(Kind::PersistentVolumeClaim).contains(&Scope::All));
        if asks_for_it {
            let mut claim = driver.world.add_claim().clone();
            claim.meta.key = Key::new("other", "data");
            driver.world.inventory.cluster.claims = [(claim.meta.key.clone(), claim.into())].into();
        }
        driver.confirm();
        assert_eq!(driver.steps().iter().filter(|step| **step == "snapshot").count(), steps);
    }
}

#[test]
fn a_claim_that_a_read_of_all_claims_lacks_is_forgotten() {
    let mut driver = ordered(Scene::retained(), None);
    let mut claim = Scene::retained().add_claim().clone();
    (claim.meta.key, claim.meta.uid, claim.volume_name) = (Key::new("other", "data"), "other".into(), None);
    driver.change(|scene| _ = scene.inventory.cluster.claims.insert(claim.meta.key.clone(), claim.into()));
    driver.world.inventory.cluster.claims.clear();
    driver.round();
    assert!(driver.sweep.term.cache.inventory.cluster.claims.is_empty());
}

#[test]
fn a_cluster_that_has_come_back_keeps_its_volume() {
    for (live, steps) in [(BTreeSet::new(), 1), (BTreeSet::from(["ci".into()]), 0)] {
        let abandoned = Scene::untracked().with(|scene| {
            scene.detach();
            scene.volume().tags = tag_map([("kubernetes.io/cluster/ci", "owned")]);
            scene.inventory.account.live_clusters = Some(BTreeSet::new());
        });
        let mut driver = ordered(abandoned, Some(Ownerless::default()));
        driver.answer_poll();
        let mut confirmation = driver.read_confirmation();
        confirmation.live_clusters = Some(live);
        driver.send(Event::Confirmed(Ok(confirmation)));
        assert_eq!(driver.steps().iter().filter(|step| **step == "snapshot").count(), steps);
    }
}
