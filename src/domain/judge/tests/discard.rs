use super::claim_scenes::*;
use crate::domain::{
    advice::{Advice, SweepOrder},
    fixture::*,
    judge::Reason,
    model::*,
    policy::{Consent, DiscardOptions},
};

const GOES: (Action, Reason) = (Action::Delete, Reason::Discarded);

fn leak() -> Scene {
    Scene::untracked().with(Scene::detach)
}

#[test]
fn it_takes_what_no_sweep_would_and_of_the_holds_on_leaks_only_a_pending_claim_counts() {
    for scene in [
        Scene::retained(),
        Scene::retained().with(|s| {
            s.pv().phase = Phase::Available;
            s.pv().claim = None;
        }),
        leak().with(|s| s.volume().tags = tag_map([(OWNER_TAG, "owned")])),
        leak().with(|s| s.volume().created = ago(99 * DAY)),
        leak().with(|s| [tags::RETAINED, "velero.io/backup"].into_iter().for_each(|key| s.tag(key, "true"))),
    ] {
        assert_eq!(scene.discarding().ruling(), GOES);
    }
}

#[test]
fn it_refuses_the_rest_with_the_reason() {
    let reserved = |s: &mut Scene| {
        s.pv().phase = Phase::Available;
        s.pv().claim.as_mut().unwrap().uid = None;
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
        assert_eq!(scene.discarding().ruling(), (Action::None, reason));
    }
}

#[test]
fn the_order_is_for_the_pv_as_the_person_saw_it() {
    let changed = Scene::retained().discarding().with(|s| s.pv().version = "2".into());
    assert_eq!(changed.ruling(), (Action::None, Reason::NotInPlan));
    assert_eq!(changed.with(|s| s.pv().keep = true).ruling(), (Action::None, Reason::Keep));
    let removed = Scene::retained().discarding().with(|s| s.inventory.cluster.pvs.clear());
    assert_eq!(removed.ruling(), (Action::None, Reason::NotInPlan));
}

#[test]
fn the_pv_of_a_volume_that_is_gone_is_cleared_only_if_a_snapshot_shows_that_it_was_discarded() {
    let gone = Scene::retained().with(|s| s.inventory.account.take_in_lookup(volume_id(1), None)).discarding();
    assert_eq!(gone.ruling(), (Action::None, Reason::Lost));
    let gone = gone.with(|s| s.add_snapshot(SnapshotState::Completed).cluster_uid = "another".into());
    assert_eq!(gone.ruling(), (Action::None, Reason::Lost));
    assert_eq!(gone.with(|s| _ = s.add_snapshot(SnapshotState::Completed)).step(), Some("clear-records"));
    assert_eq!(Scene::retained().discarding().with(unlist).ruling(), (Action::None, Reason::Unconfirmed));
}

#[test]
fn a_volume_that_was_shown_as_staying_stays_and_is_in_the_order_only_for_its_old_mark() {
    let kept = Scene::retained().with(|s| s.tag(tags::KEEP, "true")).discarding();
    let consents =
        |scene: &Scene| Vec::from_iter(scene.judge().agreed_order().discard().unwrap().volumes.values().cloned());
    assert_eq!(consents(&kept), []);
    let mut marked = kept.with(|s| s.tag(tags::DISCARD, "{}"));
    assert_eq!(consents(&marked), [Consent::Withheld]);
    marked.policy.order = marked.judge().agreed_order();
    assert_eq!(marked.with(|s| s.tag(tags::KEEP, "false")).ruling(), (Action::None, Reason::NotInPlan));
    assert!(matches!(consents(&Scene::retained().discarding())[..], [Consent::Given { .. }]));
}

#[test]
fn what_was_meant_to_outlive_its_cluster_goes_only_by_its_id() {
    let teardown = DiscardOptions { teardown: Some("ci".into()), ..DiscardOptions::default() };
    for (key, reason) in [(tags::RETAINED, Reason::WasRetained), (tags::RESTORED_FROM, Reason::Restored)] {
        let scene = Scene::abandoned().with(|s| s.tag(key, "x"));
        assert_eq!(scene.clone().discarding_on(&teardown).ruling(), (Action::None, reason));
        assert_eq!(scene.discarding().ruling(), GOES);
    }
}

#[test]
fn the_spare_of_two_disks_that_were_made_for_one_claim_can_go() {
    let spare = leak().with(|s| {
        s.add_claim();
        s.add_volume(2);
        s.add_pv("pv-1", 2).phase = Phase::Bound;
    });
    assert_eq!(spare.ruling(), (Action::Delete, Reason::Untracked));
    assert_eq!(spare.clone().discarding().ruling(), GOES);
    assert_eq!(spare.with(|s| s.pv().phase = Phase::Available).ruling(), (Action::None, Reason::ClaimPending));
}

#[test]
fn a_claim_that_asks_for_the_pv_that_a_disk_was_made_for_holds_it() {
    let lost = leak().with(|s| {
        let claim = s.add_claim();
        claim.meta.uid = "made anew".into();
        claim.volume_name = Some("pvc-uid-data".into());
    });
    assert_eq!(lost.ruling(), (Action::None, Reason::ClaimExists));
    assert_eq!(lost.clone().discarding().ruling(), (Action::None, Reason::ClaimExists));
    assert_eq!(lost.with(|s| _ = s.add_pv("pvc-uid-data", 2)).ruling(), (Action::Delete, Reason::Untracked));
}

#[test]
fn a_virtual_cluster_takes_none_of_its_hosts_disks() {
    let leftover = leak().with(|s| s.volume().tags = tag_map([(OWNER_TAG, "owned")]));
    assert_eq!(leak().with(|s| s.node().is_virtual = true).ruling(), (Action::None, Reason::OwnerInDoubt));
    for scene in [leak(), leftover].map(|scene| scene.with(|s| s.node().is_virtual = true)) {
        assert_eq!(scene.assess(|it| crate::domain::judgement::Judgement::new(it).facts.waste), None);
        assert_eq!(scene.discarding().ruling(), (Action::None, Reason::OwnerInDoubt));
    }
}

#[test]
fn a_refusal_says_what_is_in_the_way_and_what_to_do() {
    let finding = |scene: Scene| scene.discarding().verdict().finding;
    let sweep = SweepOrder { only: Some(volume_id(1)), skips_grace: true, ..SweepOrder::default() };
    assert_eq!(finding(Scene::released().with(Scene::detach)).next, Some(Advice::Sweep(sweep)));
    assert!(finding(Scene::stale().with(Scene::detach)).message.contains("bound to claim shop/data"));
    assert!(finding(Scene::retained().with(|s| s.pv().phase = Phase::Pending)).message.ends_with("is Pending"));

    let cleared = Scene::vanished().with(|s| {
        s.pv().deletes = false;
        s.pv().meta.deleted = Some(now());
        s.pv().meta.finalizers = vec![PV_PROTECTION.into()];
    });
    assert_eq!(finding(cleared).reason, Reason::Cleared);
}

#[test]
fn a_volume_needs_room_for_the_mark_unless_it_has_one() {
    let with_tags = |count: usize| {
        Scene::retained().with(|s| (s.volume().tags.len()..count).for_each(|number| s.tag(&number.to_string(), "")))
    };
    assert_eq!(with_tags(49).discarding().ruling(), GOES);
    assert_eq!(with_tags(50).discarding().ruling(), (Action::None, Reason::TagsFull));
    assert_eq!(with_tags(49).with(|s| s.tag(tags::DISCARD, "{}")).discarding().ruling(), GOES);
}

#[test]
fn nothing_of_a_cluster_goes_unless_one_of_its_nodes_is_in_this_account() {
    let move_nodes = |s: &mut Scene| {
        s.policy.config.cluster_name = Some("prod".into());
        s.inventory.cluster.nodes.remove("node-2");
        s.node().instance = Some(host_id(7));
    };
    for scene in [Scene::retained().discarding(), discarding_claim(idle_claim(), &DiscardOptions::default())] {
        assert_eq!(scene.ruling(), GOES);
        assert_eq!(scene.with(move_nodes).ruling(), (Action::None, Reason::OwnerInDoubt));
    }
}

#[test]
fn a_claim_stays_if_another_cluster_needs_its_volume_unless_ec2_is_already_deleting_that() {
    let contested = idle_claim().with(|s| _ = s.read_neighbour("green", &Scene::released()));
    let contested = discarding_claim(contested, &DiscardOptions::default());
    assert_eq!(contested.verdict(), Reason::Contested.because("PV pv-1 in green names it too").into());
    assert_eq!(contested.with(|s| s.volume().state = VolumeState::Deleting).ruling(), GOES);
}

#[test]
fn idle_for_spares_a_claim_that_was_used_since_unless_it_is_already_going() {
    let unused_for = |span| {
        discarding_claim(idle_claim().with(|s| s.add_claim().unused_since = Some(ago(span))), &idle_for_ten_days())
    };
    assert_eq!(unused_for(11 * DAY).ruling(), GOES);
    assert_eq!(unused_for(10 * DAY).ruling(), GOES);
    assert_eq!(unused_for(10 * DAY - SECOND).ruling(), (Action::None, Reason::Bound));
    assert_eq!(unused_for(DAY).with(terminate_claim).ruling(), (Action::Delete, Reason::ClaimTerminating));
}

#[test]
fn the_order_for_a_claim_is_for_the_reclaim_policy_that_the_person_saw() {
    let ordered = || discarding_claim(idle_claim(), &DiscardOptions::default());
    assert_eq!(ordered().with(|s| s.pv().version = "2".into()).ruling(), GOES);
    assert_eq!(ordered().with(|s| s.pv().deletes = false).ruling(), (Action::None, Reason::NotInPlan));
}
