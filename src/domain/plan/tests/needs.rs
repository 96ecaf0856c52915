//! What is read again before a volume's next step.

use super::{
    claim_deletion::terminating,
    claims::{idle, warned},
};
use crate::domain::{fixture::*, inventory::Coverage, model::*};

fn needs(scene: &Scene) -> Coverage {
    scene.assess(|it| it.needs())
}

#[test]
fn volume_attachments_are_read_before_a_destructive_step_or_for_a_stale_attachment() {
    let cases = [
        ("released and due", Scene::due(), true),
        ("released and to be marked", Scene::released(), false),
        ("stale and to be marked", Scene::stale(), true),
        ("due, with no PV", Scene::untracked().with(|s| _ = s.mark(7 * DAY)), false),
    ];
    for (case, scene, are_read) in cases {
        assert_eq!(needs(&scene).attachments_of.contains(&volume_id(1)), are_read, "{case}");
    }
}

#[test]
fn writes_are_asked_about_only_before_a_destructive_step_on_an_attached_volume() {
    let cases = [
        ("due", Scene::due(), true),
        ("in its grace period", Scene::released().with(|s| _ = s.mark(10 * MINUTE)), false),
        ("due and free", Scene::due().with(Scene::detach), false),
    ];
    for (case, scene, are_read) in cases {
        assert_eq!(needs(&scene).writes_of.contains(&volume_id(1)), are_read, "{case}");
    }
}

#[test]
fn the_last_use_is_asked_about_before_the_warning_and_each_destructive_step_while_the_claim_lives() {
    let cases = [
        ("to be warned", idle(), Some(30 * DAY)),
        ("warned", warned(DAY), None),
        ("expired", warned(7 * DAY), Some(30 * DAY)),
        ("being deleted", terminating(MINUTE).with(|s| s.inventory.account.snapshots.clear()), None),
    ];
    for (case, scene, span) in cases {
        assert_eq!(needs(&scene).last_use_of.get(&volume_id(1)).copied(), span, "{case}");
    }
}
