use crate::domain::{
    advice::{Advice, SweepOrder},
    fixture::*,
    judge::Reason,
    model::*,
    policy::Ownerless,
};

const GOES: (Action, Reason) = (Action::Delete, Reason::Discarded);

fn leak() -> Scene {
    Scene::untracked().with(Scene::detach)
}

/// Of the cluster `ci`, while `prod` lives and was read.
fn abandoned(change: impl FnOnce(&mut Scene, &mut Ownerless)) -> (Action, Reason) {
    let (mut scene, mut order) = (leak(), Ownerless { read: ["prod".into()].into(), ..Ownerless::default() });
    scene.volume().tags = tag_map([("kubernetes.io/cluster/ci", "owned"), (tags::CSI_VOLUME_NAME, "pvc-uid-data")]);
    scene.inventory.account.live_clusters = Some(["prod".into()].into());
    change(&mut scene, &mut order);
    scene.discarding(Some(order)).ruling()
}

fn live(scene: &mut Scene, name: &str) {
    scene.inventory.account.live_clusters.as_mut().unwrap().insert(name.into());
}

#[test]
fn it_takes_what_no_sweep_would_and_of_the_holds_on_leaks_only_a_pending_claim_counts() {
    for scene in [
        Scene::retained(),
        Scene::retained().with(|s| (s.pv().phase, s.pv().claim) = (Phase::Available, None)),
        leak().with(|s| s.volume().tags = tag_map([(OWNER_TAG, "owned")])),
        leak().with(|s| s.volume().created = ago(99 * DAY)),
        leak().with(|s| [tags::RETAINED, "velero.io/backup"].into_iter().for_each(|key| s.tag(key, "true"))),
    ] {
        assert_eq!(scene.discarding(None).ruling(), GOES);
    }
}

#[test]
fn it_refuses_the_rest_with_the_reason() {
    let reserved = |s: &mut Scene| {
        (s.pv().phase, s.pv().claim.as_mut().unwrap().uid) = (Phase::Available, None);
        s.add_claim().volume_name = None;
    };
    for (scene, reason) in [
        (Scene::stale().with(Scene::detach), Reason::Bound),
        (Scene::retained().with(|s| s.pv().phase = Phase::Pending), Reason::Bound),
        (Scene::retained().with(|s| s.volume().attachments.push(attachment(1))), Reason::Attached),
        (Scene::released().with(Scene::detach), Reason::Released),
        (Scene::retained().with(|s| _ = s.add_claim()), Reason::ClaimExists),
        (Scene::retained().with(reserved), Reason::ClaimExists),
        (Scene::retained().with(|s| s.pv().keep = true), Reason::Keep),
        (Scene::retained().with(|s| s.pv().spec.driver = "other".into()), Reason::UnknownDriver),
        (Scene::retained().with(|s| s.tag("KubernetesCluster", "other")), Reason::OtherCluster),
        (leak().with(|s| _ = s.add_claim()), Reason::ClaimPending),
        (leak().with(|s| s.tag(OWNER_TAG, "shared")), Reason::NotProvisioned),
        (leak().with(|s| s.policy.config.untracked.max_share = 0.5), Reason::UntrackedShareExceeded),
    ] {
        assert_eq!(scene.discarding(None).ruling(), (Action::None, reason));
    }
}

#[test]
fn the_order_is_for_the_pv_as_the_person_saw_it() {
    let changed = Scene::retained().discarding(None).with(|s| s.pv().version = "2".into());
    assert_eq!(changed.ruling(), (Action::None, Reason::NotInPlan));
    assert_eq!(changed.with(|s| s.pv().keep = true).ruling(), (Action::None, Reason::Keep));
    let removed = Scene::retained().discarding(None).with(|s| s.inventory.cluster.pvs.clear());
    assert_eq!(removed.ruling(), (Action::None, Reason::NotInPlan));
}

#[test]
fn the_pv_of_a_volume_that_is_gone_is_cleared_only_if_a_snapshot_shows_that_it_was_discarded() {
    let gone = Scene::retained().with(|s| s.inventory.account.take_in_lookup(volume_id(1), None)).discarding(None);
    assert_eq!(gone.ruling(), (Action::None, Reason::Lost));
    let gone = gone.with(|s| s.add_snapshot(SnapshotState::Completed).cluster_uid = "another".into());
    assert_eq!(gone.ruling(), (Action::None, Reason::Lost));
    assert_eq!(gone.with(|s| _ = s.add_snapshot(SnapshotState::Completed)).step(), Some("clear-records"));
    assert_eq!(Scene::retained().discarding(None).with(unlist).ruling(), (Action::None, Reason::Unconfirmed));
}

#[test]
fn an_abandoned_volume_goes_only_while_its_cluster_is_gone_and_every_other_is_accounted_for() {
    assert_eq!(abandoned(|_, _| {}), GOES);
    assert_eq!(abandoned(|s, _| live(s, "ci")).1, Reason::ClusterAlive);
    assert_eq!(abandoned(|s, _| live(s, "green")).1, Reason::ClusterUnread);
    assert_eq!(abandoned(|_, order| _ = order.barred.insert("prod".into())).1, Reason::ClusterUnread);
    assert_eq!(abandoned(|s, _| s.inventory.account.live_clusters = None).1, Reason::Unreadable);
    assert_eq!(abandoned(|s, _| _ = s.add_pv("pv-1", 1)).1, Reason::ClusterAlive);
    assert_eq!(abandoned(|s, _| s.tag("KubernetesCluster", "ci-2")).1, Reason::OtherCluster);
    assert_eq!(abandoned(|s, _| s.tag("kubernetes.io/cluster/ci", "shared")).1, Reason::Shared);
    let vouched = |s: &mut Scene, order: &mut Ownerless| {
        live(s, "green");
        order.unrelated.push("gr*".into());
    };
    assert_eq!(abandoned(vouched), GOES);
}

#[test]
fn what_was_meant_to_outlive_its_cluster_goes_only_by_its_id() {
    for (key, reason) in [(tags::RETAINED, Reason::WasRetained), (tags::RESTORED_FROM, Reason::Restored)] {
        let ruling = |is_teardown| {
            abandoned(|s, order| {
                s.tag(key, "x");
                order.is_teardown = is_teardown;
            })
        };
        assert_eq!((ruling(true).1, ruling(false)), (reason, GOES));
    }
}

#[test]
fn a_context_that_does_not_answer_may_own_a_volume_that_names_no_cluster() {
    let ruling = |tags: Tags, is_silent: bool| {
        abandoned(|s, order| {
            s.volume().tags = tags;
            order.silent.extend(is_silent.then(|| "nameless".into()));
        })
    };
    let unattributed = || tag_map([(tags::CSI_VOLUME_NAME, "pvc-1")]);
    assert_eq!((ruling(unattributed(), false), ruling(unattributed(), true).1), (GOES, Reason::ClusterUnread));
    assert_eq!(ruling(tag_map([("KubernetesCluster", "ci")]), true), GOES);
    assert_eq!(ruling(Tags::new(), false).1, Reason::NotProvisioned);
}

#[test]
fn a_refusal_says_what_is_in_the_way_and_what_to_do() {
    let finding = |scene: Scene| scene.discarding(None).verdict().finding;
    let sweep = SweepOrder { only: Some(volume_id(1)), skips_grace: true, deletes_per_hour: None };
    assert_eq!(finding(Scene::released().with(Scene::detach)).next, Some(Advice::Sweep(sweep)));
    assert!(finding(Scene::stale().with(Scene::detach)).message.contains("bound to claim shop/data"));
    assert!(finding(Scene::retained().with(|s| s.pv().phase = Phase::Pending)).message.ends_with("is Pending"));

    let cleared = Scene::vanished().with(|s| {
        (s.pv().deletes, s.pv().meta.deleted, s.pv().meta.finalizers) = (false, Some(now()), vec![PV_PROTECTION.into()])
    });
    assert_eq!(finding(cleared).reason, Reason::Cleared);
}
