//! Which class a volume is in, and how far the policy takes it.

use std::rc::Rc;

use crate::domain::{
    advice::Advice,
    fixture::*,
    inventory::{Absence, Coverage, Source},
    judge::{Index, Reason, Reason::*},
    model::*,
    policy::{Config, ReportDetachOrDelete},
    stored::{
        mark::Stage,
        plan::{Reviewed, ReviewedPlan},
    },
};

/// Asserts that after `change` the volume has no action, for this reason.
#[track_caller]
fn left_alone(scene: Scene, reason: Reason, change: impl FnOnce(&mut Scene)) {
    assert_eq!(scene.with(change).ruling(), (Action::None, reason));
}

fn only_detach(scene: &mut Scene) {
    scene.policy.config.released.action = ReportDetachOrDelete::Detach;
}

fn delete_with(meta: &mut Meta, finalizers: &[&str]) {
    meta.deleted = Some(now());
    meta.finalizers = finalizers.iter().map(|name| Symbol::from(*name)).collect();
}

#[test]
fn each_class_gets_its_action() {
    assert_eq!(Scene::released().ruling(), (Action::Delete, Released));
    assert_eq!(Scene::released().with(|s| s.pv().phase = Phase::Released).ruling(), (Action::Delete, Released));
    assert_eq!(Scene::vanished().ruling(), (Action::Delete, Vanished));
    assert_eq!(Scene::untracked().ruling(), (Action::Delete, Untracked));
    assert_eq!(Scene::stale().ruling(), (Action::Detach, StaleAttachment));
    assert_eq!(Scene::healthy().ruling(), (Action::None, Bound));
}

#[test]
fn the_message_names_the_host_where_there_is_one() {
    assert!(Scene::released().verdict().finding.message.ends_with(host_id(1).as_str()));
    assert!(Scene::released().with(Scene::detach).verdict().finding.message.ends_with("still there"));
}

#[test]
fn by_default_only_released_volumes_are_acted_on() {
    let defaults = |s: &mut Scene| s.policy.config = Config::default();
    assert_eq!(Scene::released().with(defaults).ruling(), (Action::Delete, Released));
    left_alone(Scene::untracked(), Untracked, defaults);
    left_alone(Scene::stale(), StaleAttachment, defaults);
}

#[test]
fn the_ladder_of_trust_stops_where_it_is_told() {
    left_alone(Scene::released(), Released, |s| s.policy.config.released.action = ReportDetachOrDelete::Report);
    left_alone(Scene::vanished(), Vanished, only_detach);
    assert_eq!(Scene::released().with(only_detach).ruling(), (Action::Detach, Released));
    assert_eq!(Scene::released().with(Scene::detach).ruling(), (Action::Delete, Released));
    left_alone(Scene::released().with(only_detach), AwaitingKubernetes, Scene::detach);
}

#[test]
fn a_detached_volume_says_what_blocks_kubernetes() {
    let detached = || Scene::released().with(only_detach).with(Scene::detach);
    let message = |scene: Scene| scene.verdict().finding.message;
    assert!(message(detached().with(|s| _ = s.add_record())).contains("VolumeAttachment csi-1"));
    assert!(message(detached().with(|s| s.pv().deleter.migrated_to = Some("csi".into()))).contains("migrated"));
    assert!(!message(detached()).contains("migrated"));
    let migrated_but_not_failed = detached().with(|s| {
        s.pv().deleter.migrated_to = Some("csi".into());
        s.pv().phase = Phase::Released;
    });
    assert!(!message(migrated_but_not_failed).contains("migrated"));
}

#[test]
fn every_pv_that_names_a_volume_must_have_released_it() {
    let detached = || Scene::released().with(Scene::detach);
    left_alone(detached(), Retained, |s| s.pv().deletes = false);
    left_alone(detached(), Retained, |s| s.add_pv("pv-2", 1).deletes = false);
    left_alone(detached(), Unclaimed, |s| s.add_pv("pv-2", 1).phase = Phase::Available);
    assert_eq!(detached().with(|s| _ = s.add_pv("pv-2", 1)).ruling(), (Action::Delete, Released));
}

#[test]
fn a_doubtful_pv_protects_but_never_condemns() {
    let foreign = |s: &mut Scene| s.pv().spec.driver = "disk.example.com".into();
    left_alone(Scene::released(), UnknownDriver, foreign);
    left_alone(Scene::vanished(), UnknownDriver, foreign);
    left_alone(Scene::stale(), Bound, foreign);
    left_alone(Scene::stale().with(unlist), Bound, foreign);
    left_alone(Scene::released(), InvalidVolumeId, |s| s.pv().handle = format!("{}?readonly", volume_id(1)).into());
}

#[test]
fn only_a_lookup_proves_a_volume_gone() {
    left_alone(Scene::released(), Unconfirmed, unlist);
    left_alone(Scene::stale(), Unconfirmed, unlist);
    left_alone(Scene::vanished(), Lost, |s| s.pv().deletes = false);
    left_alone(Scene::vanished(), OtherRegion, |s| s.pv().handle = format!("aws://eu-west-1a/{}", volume_id(1)).into());
    left_alone(Scene::untracked(), Cleared, unlist);

    let outdate = |s: &mut Scene| s.inventory.account.outdate(Some(&volume_id(1)));
    left_alone(Scene::released(), Unconfirmed, outdate);
    left_alone(Scene::stale(), Bound, outdate);
    left_alone(Scene::stale().with(|s| _ = s.mark(HOUR)), Unconfirmed, outdate);
}

#[test]
fn records_are_cleared_until_only_protection_or_a_strangers_finalizer_is_left() {
    left_alone(Scene::vanished(), Cleared, |s| delete_with(&mut s.pv().meta, &[PV_PROTECTION]));
    left_alone(Scene::vanished(), BlockedByFinalizer, |s| delete_with(&mut s.pv().meta, &[PV_PROTECTION, "a/b"]));
    left_alone(Scene::vanished(), BlockedByFinalizer, |s| delete_with(&mut s.add_record().meta, &["a/b"]));
    let ours = Scene::vanished().with(|s| delete_with(&mut s.pv().meta, &["a/b", REMOVABLE_FINALIZERS[0]]));
    assert_eq!(ours.ruling(), (Action::Delete, Vanished));
    let with_record = Scene::vanished().with(|s| delete_with(&mut s.pv().meta, &[PV_PROTECTION]));
    assert_eq!(with_record.with(|s| _ = s.add_record()).ruling(), (Action::Delete, Vanished));
    let blocked = Scene::vanished().with(|s| delete_with(&mut s.pv().meta, &[PV_PROTECTION, "a/b"]));
    assert!(blocked.verdict().finding.message.contains("finalizer a/b,"));
}

#[test]
fn untracked_takes_the_owned_tag_and_a_provisioners_name() {
    left_alone(Scene::untracked(), NotProvisioned, |s| _ = s.volume().tags.remove(tags::CSI_VOLUME_NAME));
    left_alone(Scene::untracked(), NotProvisioned, |s| s.tag(OWNER_TAG, "shared"));
    left_alone(Scene::untracked(), NotProvisioned, |s| s.policy.config.cluster_name = Some("staging".into()));
    left_alone(Scene::untracked(), Unattributed, |s| _ = s.volume().tags.remove(OWNER_TAG));
    left_alone(Scene::untracked(), Restored, |s| s.tag(tags::RESTORED_FROM, "snap-00000001"));
    left_alone(Scene::untracked(), Deleting, |s| s.volume().state = VolumeState::Deleting);
}

#[test]
fn too_many_untracked_volumes_look_like_lost_pvs() {
    let half = Scene::untracked().with(|s| {
        s.policy.config.untracked.max_share = 0.5;
        for number in 2..=6 {
            s.add_volume(number);
        }
        for number in 4..=6 {
            s.add_pv(&format!("pv-{number}"), number);
        }
    });
    assert_eq!(half.ruling(), (Action::Delete, Untracked));
    left_alone(half.clone(), UntrackedShareExceeded, |s| _ = s.add_volume(7));
    left_alone(half.clone(), UntrackedShareExceeded, |s| s.inventory.account.take_in_lookup(volume_id(6), None));
    assert_eq!(half.with(|s| s.add_volume(7).tags.clear()).ruling(), (Action::Delete, Untracked));
}

#[test]
fn an_attachment_is_stale_only_where_neither_a_pod_nor_the_kubelet_wants_it() {
    let stale = (Action::Detach, StaleAttachment);
    left_alone(Scene::stale(), Bound, |s| s.node().in_use.push(volume_id(1)));
    assert_eq!(Scene::stale().with(|s| _ = s.add_pod("web", Some("node-2"))).ruling(), stale);
    assert_eq!(Scene::healthy().with(|s| s.node().in_use.push(volume_id(1))).with(Scene::stop_host).ruling(), stale);

    let shared = Scene::healthy().with(|s| s.volume().attachments.push(attachment(2)));
    shared.assess(|a| {
        assert_eq!(a.case.targets(Class::StaleAttachment), [&host_id(2)]);
        assert_eq!(a.case.targets(Class::Released), [&host_id(1), &host_id(2)]);
    });
}

#[test]
fn a_volume_that_is_about_to_be_released_is_not_detached_ahead_of_its_snapshot() {
    let unclaimed = Scene::stale().with(|s| s.inventory.cluster.claims.clear());
    assert_eq!(unclaimed.ruling(), (Action::None, ClaimGone));
    assert_eq!(unclaimed.with(|s| s.pv().deletes = false).ruling(), (Action::Detach, StaleAttachment));
}

#[test]
fn a_volume_that_one_pv_wants_is_not_freed_for_another_to_delete() {
    let beside = |phase, deletes| {
        Scene::stale().with(|s| {
            let old = s.add_pv("pv-0", 1);
            old.phase = phase;
            old.deletes = deletes;
            old.claim.as_mut().unwrap().uid = Some("uid-old".into());
        })
    };
    let conflicts = |scene: &Scene| scene.assess(|it| it.case.conflicting_pv().is_some());
    for phase in [Phase::Released, Phase::Failed, Phase::Bound] {
        assert_eq!(beside(phase, true).verdict().action, Action::None, "{phase}");
        assert_eq!(beside(phase, false).ruling(), (Action::Detach, StaleAttachment), "{phase}");
        assert!(conflicts(&beside(phase, true)) && !conflicts(&beside(phase, false)));
    }
    let going = Scene::stale().with(|s| s.add_claim().meta.deleted = Some(now()));
    assert_eq!(going.clone().with(|s| s.add_pv("pv-2", 1).deletes = false).verdict().action, Action::None);
    assert_eq!(going.with(|s| _ = s.add_pv("pv-2", 1)).verdict().action, Action::None);
    assert_eq!(beside(Phase::Available, true).ruling(), (Action::Detach, StaleAttachment));
    assert!(!conflicts(&Scene::released().with(|s| _ = s.add_pv("pv-2", 1))));
}

#[test]
fn a_bound_pv_whose_claim_is_going_is_not_healthy() {
    let detached = || Scene::stale().with(Scene::detach);
    let terminate = |s: &mut Scene| s.add_claim().meta.deleted = Some(now());
    left_alone(detached(), ClaimGone, |s| s.inventory.cluster.claims.clear());
    left_alone(detached(), ClaimGone, |s| s.add_claim().meta.uid = "uid-newer".into());
    left_alone(Scene::healthy(), ClaimTerminating, terminate);
    left_alone(detached(), NamespaceGone, |s| _ = s.inventory.cluster.namespaces.remove("shop"));
    left_alone(detached(), NamespaceTerminating, |s| {
        Rc::make_mut(s.inventory.cluster.namespaces.get_mut("shop").unwrap()).meta.deleted = Some(now());
    });
    assert!(Scene::healthy().with(terminate).verdict().finding.message.ends_with("pod web"));
    left_alone(Scene::stale().with(|s| _ = s.add_record()), ClaimTerminating, terminate);
    assert_eq!(Scene::stale().with(terminate).ruling(), (Action::Detach, StaleAttachment));
}

#[test]
fn a_verdict_that_needs_something_unreadable_is_none_and_names_it() {
    let kinds = [Kind::Pod, Kind::Node, Kind::Namespace, Kind::VolumeAttachment, Kind::CronJob].map(Source::Objects);
    for source in kinds.into_iter().chain([Source::Account, Source::Volumes, Source::Instances]) {
        let verdict = Scene::released().with(|s| s.cannot_read(source)).verdict();
        assert_eq!((verdict.action, verdict.finding.reason), (Action::None, Unreadable));
        assert!(verdict.finding.message.ends_with(&format!("reading {source}")) && !verdict.ends_orphanhood());
    }
    assert_eq!(Source::Objects(Kind::CronJob).to_string(), "cronjobs");
    let no_templates = |s: &mut Scene| s.cannot_read(Source::Objects(Kind::CronJob));
    assert_eq!(Scene::stale().with(no_templates).ruling(), (Action::Detach, StaleAttachment));
    assert_eq!(Scene::released().with(|s| s.cannot_read(Source::Snapshots)).ruling(), (Action::Delete, Released));
}

#[test]
fn a_plan_can_shrink_but_never_grow() {
    let reviewed = |volume, class, action| {
        move |s: &mut Scene| {
            let rows = [(volume_id(volume), Reviewed { class, action, binding: None })].into();
            s.scope().plan = Some(ReviewedPlan { cluster_uid: String::new(), audited: now(), rows });
        }
    };
    let as_released = reviewed(1, Class::Released, Action::Delete);
    assert_eq!(Scene::released().with(as_released).ruling(), (Action::Delete, Released));
    assert_eq!(Scene::released().with(as_released).with(only_detach).ruling().0, Action::Detach);
    assert_eq!(Scene::released().with(reviewed(1, Class::Released, Action::Detach)).ruling().0, Action::Detach);
    left_alone(Scene::released(), NotInPlan, reviewed(2, Class::Released, Action::Delete));
    left_alone(Scene::untracked(), NotInPlan, as_released);
    left_alone(Scene::vanished(), NotInPlan, as_released);

    let started = Scene::due().with(|s| _ = s.reach(Stage::Started, MINUTE));
    let deleted = || started.clone().with(|s| s.inventory.account.take_in_lookup(volume_id(1), None));
    assert_eq!(deleted().with(as_released).ruling(), (Action::Delete, Vanished));
    left_alone(deleted(), NotInPlan, reviewed(1, Class::Released, Action::Detach));
    left_alone(deleted(), NotInPlan, reviewed(1, Class::Untracked, Action::Delete));
}

#[test]
fn the_judge_sees_this_clusters_volumes_and_unattributed_ones() {
    let scene = Scene::vanished().with(|s| {
        s.add_volume(2).tags = tag_map([(OWNER_TAG, "owned")]);
        s.add_volume(3).tags = tag_map([(tags::FOR_PV, "pv-3")]);
        s.add_volume(4).tags = tag_map([(tags::FOR_PV, "pv-4"), ("KubernetesCluster", "staging")]);
        s.add_volume(5).tags.clear();
        s.add_volume(6);
        s.inventory.account.absent.insert(volume_id(6), Absence::Outdated);
        s.add_pv("odd", 7).volume = None;
        let nfs = s.add_pv("nfs", 8);
        nfs.volume = None;
        nfs.spec = PvSpec::default();
    });
    let judge = scene.judge();
    assert_eq!(Vec::from_iter(judge.volume_ids()), [&volume_id(1), &volume_id(2), &volume_id(3)]);
    assert_eq!(judge.odd_pvs().map(|pv| pv.meta.name()).collect::<Vec<_>>(), ["odd"]);
}

#[test]
fn a_fresh_read_covers_the_hosts_whose_being_down_the_verdict_relies_on() {
    let needs = |scene: Scene| scene.assess(|a| a.case.needs());
    let plain = Coverage {
        volumes: [volume_id(1)].into(),
        nodes: ["node-1".into()].into(),
        namespaces: ["shop".into()].into(),
        ..Coverage::default()
    };
    assert_eq!(needs(Scene::released().with(|s| s.add_pod("web", Some("node-2")).finished = true)), plain);

    let with_host = Coverage { instances: [host_id(1)].into(), ..plain };
    let down = || Scene::released().with(Scene::stop_host);
    assert_eq!(needs(down()), with_host);
    assert_eq!(needs(down().with(Scene::detach).with(|s| _ = s.add_pod("web", Some("node-1")))), with_host);
    assert_eq!(needs(down().with(Scene::detach).with(|s| _ = s.add_record())), with_host);
    assert!(needs(Scene::untracked().with(|s| s.tag(tags::FOR_NAMESPACE, "../secrets"))).namespaces.is_empty());
}

#[test]
fn the_manual_explains_every_reason() {
    let safety = include_str!("../../../../docs/safety.md");
    let reference = include_str!("../../../../docs/reference.md");
    for reason in <Reason as strum::IntoEnumIterator>::iter() {
        let page = if reason.is_hold() { safety } else { reference };
        assert!(page.contains(&format!("`{reason}`")), "{reason}");
    }
}

#[test]
fn a_volume_is_kept_by_retaining_the_pv_that_would_delete_it_first() {
    let scene = Scene::stale().with(|s| _ = s.add_pv("pv-2", 1));
    let advice = |scene: &Scene| scene.assess(|it| it.case.how_to_keep());
    assert_eq!(advice(&scene), Advice::RetainPv("pv-2".into()));
    let scene = scene.with(|s| {
        s.pv().deletes = false;
        s.add_pv("pv-2", 1).phase = Phase::Available;
    });
    assert_eq!(advice(&scene), Advice::RetainPv("pv-2".into()));
}

#[test]
fn a_keep_hold_shows_the_annotation_or_the_tag_unless_retain_would_keep_more() {
    let next = |scene: Scene| scene.verdict().finding.next;
    let annotated = |s: &mut Scene| s.pv().keep = true;
    let tagged = |s: &mut Scene| s.tag(tags::KEEP, "true");
    assert_eq!(next(Scene::released().with(annotated)), Some(Advice::RetainPv("pv-1".into())));
    assert!(matches!(next(Scene::stale().with(annotated)), Some(Advice::Describe(_))));
    for scene in [Scene::stale(), Scene::untracked()] {
        assert_eq!(next(scene.with(tagged)), Some(Advice::DescribeVolume(volume_id(1))));
    }
}

#[test]
fn a_malformed_id_points_to_its_pv() {
    let scene = Scene::released()
        .with(unlist)
        .with(|s| _ = s.inventory.account.absent.insert(volume_id(1), Absence::Malformed));
    assert!(matches!(scene.verdict().finding.next, Some(Advice::Describe(_))));
}

#[test]
fn the_volumes_of_other_clusters_are_those_with_another_name_or_a_provisioner_and_none() {
    let count = |tags| Scene::untracked().with(|s| s.volume().tags = tags).judge().of_other_clusters().count();
    assert_eq!(count(tag_map([("kubernetes.io/cluster/ci", "owned")])), 1, "another cluster's name");
    assert_eq!(count(tag_map([(tags::CSI_VOLUME_NAME, "pvc-1")])), 1, "a provisioner's tag and no cluster");
    assert_eq!(count(tag_map([(OWNER_TAG, "owned")])), 0, "this cluster's name");
    assert_eq!(count(tag_map([("a", "b")])), 0, "an unrelated tag");
}

#[test]
fn a_volume_is_of_concern_for_its_pv_its_tags_an_order_or_a_change_that_is_yet_to_be_read() {
    let is_of_concern = |scene: Scene| scene.assess(|it| it.case.is_of_concern());
    let foreign = || Scene::untracked().with(|s| s.volume().tags.clear());
    assert!(!is_of_concern(foreign()));
    let outdated = foreign().with(|s| {
        s.inventory.account.volumes.clear();
        s.inventory.account.absent.insert(volume_id(1), Absence::Outdated);
    });
    for scene in [foreign().with(|s| _ = s.add_pv("pv-1", 1)), Scene::untracked(), foreign().discarding(), outdated] {
        assert!(is_of_concern(scene));
    }
}

#[test]
fn the_index_follows_a_change() {
    let mut cluster = Scene::released().with(|s| _ = s.add_pv("pv-2", 1)).inventory.cluster;
    let mut index = Index::new(&cluster);
    // Each PV in turn moves from volume 1 to volume 2. `counts` is how many PVs each of the two volumes has after that.
    for (name, counts) in [("pv-1", [1, 1]), ("pv-2", [0, 2])] {
        index.follow(&mut cluster, Kind::PersistentVolume, &Key::new("", name), |it| {
            Rc::make_mut(it.pvs.get_mut(name).unwrap()).volume = Some(volume_id(2))
        });
        assert_eq!([1, 2].map(|number| index.pvs_by_volume.get(&volume_id(number)).len()), counts);
    }
    assert_eq!(index.pvs_by_volume.key_count(), 1);
}

#[test]
fn a_bound_volume_is_healthy_and_an_orphan_is_not() {
    assert!(Scene::healthy().verdict().finding.reason.is_healthy());
    assert!(!Scene::released().verdict().finding.reason.is_healthy());
}
