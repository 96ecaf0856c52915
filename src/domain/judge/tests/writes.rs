//! Which volumes CloudWatch is asked about, and what follows from its answers.

use std::{rc::Rc, time::Duration};

use crate::domain::{
    fixture::*,
    inventory::LastAttached,
    judge::Reason,
    model::*,
    stored::plan::{Reviewed, ReviewedPlan},
};

fn released_for(span: Duration) -> Scene {
    Scene::released().with(|s| s.pv().last_transition = Some(ago(span)))
}

fn narrow_to_another_volume(scene: &mut Scene) {
    scene.scope().volumes.insert(volume_id(2));
}

#[test]
fn a_volume_is_stuck_since_its_release_or_since_the_deletion_of_its_bound_claim_or_namespace() {
    let delete_namespace = |scene: &mut Scene| {
        let meta = Meta { deleted: Some(ago(DAY)), ..meta("", "shop") };
        scene.inventory.cluster.put(Object::Namespace(Namespace { meta, ..Namespace::default() }));
    };
    let delete_claim = |scene: &mut Scene| scene.add_claim().meta.deleted = Some(ago(HOUR));
    for (case, scene, expected) in [
        ("healthy", Scene::healthy(), None),
        ("claim", Scene::healthy().with(delete_claim), Some(HOUR)),
        ("namespace, then claim", Scene::healthy().with(delete_namespace).with(delete_claim), Some(DAY)),
        ("released", released_for(MINUTE).with(delete_namespace), Some(MINUTE)),
        ("retained", Scene::retained().with(delete_namespace), None),
    ] {
        assert_eq!(scene.assess(|it| it.case.stuck_in_kubernetes_since()), expected.map(ago), "{case}");
    }
}

#[test]
fn a_write_holds_for_twenty_minutes_unless_it_may_be_the_last_pods() {
    for (case, stuck_for, written, expected) in [
        ("just now", HOUR, MINUTE, Reason::WrittenTo),
        ("twenty minutes ago", HOUR, 20 * MINUTE, Reason::WrittenTo),
        ("longer ago", HOUR, 20 * MINUTE + SECOND, Reason::Released),
        ("before it got stuck", 10 * MINUTE, 11 * MINUTE, Reason::Released),
        ("five minutes after it got stuck", 10 * MINUTE, 5 * MINUTE, Reason::Released),
        ("later than that", 10 * MINUTE, 5 * MINUTE - SECOND, Reason::WrittenTo),
    ] {
        let mut scene = released_for(stuck_for);
        scene.inventory.account.writes.last.insert(volume_id(1), ago(written));
        assert_eq!(scene.ruling().1, expected, "{case}");
    }
}

#[test]
fn cloudwatch_is_asked_for_writes_only_if_its_answer_could_stop_a_removal() {
    let reviewed = |scene: &mut Scene| {
        let rows = [(volume_id(1), Reviewed { class: Class::Released, action: Action::Delete, binding: None })].into();
        scene.scope().plan = Some(ReviewedPlan { cluster_uid: "uid-kube-system".into(), audited: ago(HOUR), rows });
    };
    for (case, scene, is_asked) in [
        ("marked an hour ago", Scene::due(), true),
        ("reviewed an hour ago", Scene::released().with(reviewed), true),
        ("stuck for over five minutes", released_for(5 * MINUTE + SECOND), true),
        ("stuck for five minutes", released_for(5 * MINUTE), false),
        ("stuck since nobody knows when", Scene::released(), false),
        ("free", Scene::due().with(Scene::detach), false),
        ("on a stopped host", Scene::due().with(Scene::stop_host), false),
        ("held anyway", Scene::due().with(|s| s.pv().keep = true), false),
        ("out of scope", Scene::due().with(narrow_to_another_volume), false),
    ] {
        let expected = Vec::from_iter(is_asked.then(|| volume_id(1)));
        assert_eq!(scene.judge().orphans_to_check_for_writes(), expected, "{case}");
    }
}

#[test]
fn cloudwatch_is_asked_for_a_date_only_for_free_waste() {
    let unused_claim = || Scene::stale().with(Scene::detach);
    for (case, scene, is_asked) in [
        ("an idle claim", unused_claim(), true),
        ("a claim that a pod waits for", unused_claim().with(|s| _ = s.add_pod("queued", None)), false),
        ("out of scope", unused_claim().with(narrow_to_another_volume), false),
        ("untracked and free", Scene::untracked().with(Scene::detach), true),
        ("untracked and attached", Scene::untracked(), false),
        ("of a cluster that is gone", Scene::abandoned(), true),
        ("being discarded", Scene::abandoned().discarding(), true),
        ("of a cluster that was not read", Scene::abandoned().with(|s| s.launch(1, &["ci"])), false),
    ] {
        assert_eq!(scene.judge().volumes_to_date(), Vec::from_iter(is_asked.then(|| volume_id(1))), "{case}");
    }
}

#[test]
fn a_free_volume_is_unused_since_its_latest_known_use() {
    let (start, end) = (ago(3 * DAY), ago(2 * DAY));
    let (before, within, after) = (Some(start - SECOND), Some(start + HOUR), Some(end + HOUR));
    let day = Some((start, end));
    for (case, in_kubernetes, seen_attached, day, expected) in [
        ("nothing is known", None, None, None, None),
        ("Kubernetes knows a later use", after, before, None, after),
        ("the service saw a later use", before, after, None, after),
        ("only CloudWatch knows", None, None, day, Some(end)),
        ("CloudWatch's day has not ended", None, None, Some((ago(HOUR), now() + HOUR)), Some(now())),
        ("a time before that day", before, None, day, Some(end)),
        ("a time as that day starts", Some(start), None, day, Some(start)),
        ("a time within that day", within, None, day, within),
        ("a time after that day", after, None, day, after),
    ] {
        let mut scene = Scene::retained();
        let advisory = Rc::make_mut(&mut scene.inventory.advisory);
        advisory.seen_attached.extend(seen_attached.map(|time| (volume_id(1), time)));
        advisory.dates.insert(volume_id(1), LastAttached { asked: now(), day });
        assert_eq!(scene.assess(|it| it.case.unused_since(in_kubernetes)), expected, "{case}");
    }
}

#[test]
fn an_attached_volume_has_no_date_of_last_use() {
    assert_eq!(Scene::released().assess(|it| it.case.unused_since(Some(ago(DAY)))), None);
}
