//! What else a round reads when a person has ordered a discard.

use super::driver::*;
use crate::{
    domain::{fixture::*, model::*},
    engine::{observe::Scope, sweep::Event},
};

/// A discard that has been ordered, and whose snapshot is due.
fn ordered(scene: Scene) -> Driver {
    Driver::once(scene.discarding().with(|scene| _ = scene.mark(MINUTE)))
}

#[test]
fn a_claim_of_any_namespace_is_seen_before_the_next_step() {
    for (asks_for_it, steps) in [(false, 1), (true, 0)] {
        let mut driver = ordered(Scene::retained());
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
    let mut driver = ordered(Scene::retained());
    let mut claim = Scene::retained().add_claim().clone();
    claim.meta.key = Key::new("other", "data");
    claim.meta.uid = "other".into();
    claim.volume_name = None;
    driver.change(|scene| _ = scene.inventory.cluster.claims.insert(claim.meta.key.clone(), claim.into()));
    driver.world.inventory.cluster.claims.clear();
    driver.round();
    assert!(driver.sweep.term.cache.inventory.cluster.claims.is_empty());
}

/// How many snapshots begin if the other clusters change like this after the listing.
fn snapshots_after(scene: Scene, change: impl FnOnce(&mut Scene)) -> usize {
    let mut driver = ordered(scene);
    driver.answer_poll();
    let mut confirmation = driver.read_confirmation();
    confirmation.others = Some(driver.world.clone().with(change).inventory.others);
    driver.send(Event::Confirmed(Ok(confirmation)));
    driver.steps().iter().filter(|step| **step == "snapshot").count()
}

#[test]
fn a_cluster_that_has_come_back_keeps_its_volume() {
    assert_eq!(snapshots_after(Scene::abandoned(), |_| {}), 1);
    assert_eq!(snapshots_after(Scene::abandoned(), |scene| scene.launch(7, &["ci"])), 0);
}

#[test]
fn a_volume_that_another_cluster_has_bound_since_the_listing_stays() {
    assert_eq!(snapshots_after(Scene::retained(), |scene| _ = scene.read_neighbour("green", &Scene::untracked())), 1);
    assert_eq!(snapshots_after(Scene::retained(), |scene| _ = scene.read_neighbour("green", &Scene::healthy())), 0);
}
