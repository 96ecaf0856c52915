//! The scenes in which an idle claim expires or is discarded.

use crate::domain::{
    fixture::*,
    model::*,
    policy::{DiscardOptions, ReportOrDelete},
};

/// The claim `shop/data` has been unused for ten days, and its volume is free.
pub fn idle_claim() -> Scene {
    Scene::stale().with(Scene::detach).with(|s| s.add_claim().unused_since = Some(ago(10 * DAY)))
}

/// The idle claim, under a policy by which it expires after ten days.
pub fn expiring() -> Scene {
    idle_claim().with(|s| {
        let idle = &mut s.policy.config.idle;
        idle.action = ReportOrDelete::Delete;
        idle.namespaces.push("shop".into());
        idle.after.0 = 10 * DAY;
    })
}

/// Gives the order to discard the claim in its present state.
pub fn discarding_claim(mut scene: Scene, options: &DiscardOptions) -> Scene {
    let volumes = [volume_id(1)].into();
    scene.policy.order = scene.judge().order_to_discard(&volumes, &volumes, "sre", options);
    scene
}

pub fn idle_for_ten_days() -> DiscardOptions {
    DiscardOptions { idle_for: Some(10 * DAY), ..DiscardOptions::default() }
}

pub fn terminate_claim(scene: &mut Scene) {
    scene.add_claim().meta.deleted = Some(now());
}

/// The claim has just gone, and Kubernetes has released its PV.
pub fn release(scene: &mut Scene) {
    scene.inventory.cluster.claims.clear();
    scene.pv().phase = Phase::Released;
    scene.pv().last_transition = Some(now());
}

pub fn lose_volume(scene: &mut Scene) {
    scene.inventory.account.take_in_lookup(volume_id(1), None);
}
