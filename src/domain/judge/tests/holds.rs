//! Each hold is enough to save a volume. A situation that only resembles a hold does not save it.

use crate::domain::{
    advice::Advice,
    fixture::*,
    judge::{Reason, Reason::*},
    model::*,
};

/// Asserts that `change` gives the orphan exactly this one hold.
#[track_caller]
fn held(scene: Scene, by: Reason, change: impl FnOnce(&mut Scene)) {
    assert_ne!(scene.verdict().action, Action::None, "it must be an orphan without the change");
    let scene = scene.with(change);
    let verdict = scene.verdict();
    assert_eq!(verdict.holds.iter().map(|hold| hold.reason).collect::<Vec<_>>(), [by]);
    assert_eq!((verdict.action, verdict.finding.reason, scene.next()), (Action::None, by, None));
    assert!(by.is_hold() && !by.is_healthy() && verdict.finding.next.is_some());
    assert_eq!(verdict.ends_orphanhood(), by != NodeNotReady);
}

/// Asserts that `change` does not hold the orphan.
#[track_caller]
fn free(scene: Scene, change: impl FnOnce(&mut Scene)) {
    let before = scene.ruling();
    assert_ne!(before.0, Action::None);
    assert_eq!(scene.with(change).ruling(), before);
}

/// Adds another claim that took the same name a day ago.
fn add_newer_claim(scene: &mut Scene) {
    let claim = scene.add_claim();
    claim.meta.uid = "uid-newer".into();
    claim.meta.created = ago(DAY);
    claim.volume_name = None;
}

fn inline(pod: &mut Pod) {
    pod.claims = Vec::new();
    pod.inline = vec![volume_id(1)];
}

#[test]
fn a_claim_holds_by_uid_or_by_volume_name() {
    for scene in [Scene::released, Scene::vanished] {
        held(scene(), ClaimExists, |s| s.add_claim().volume_name = None);
        held(scene(), ClaimExists, |s| s.add_claim().meta.uid = "uid-restored".into());
        held(scene(), ClaimExists, |s| s.add_claim().meta.deleted = Some(ago(DAY)));
        free(scene(), add_newer_claim);
    }
    assert_eq!(Scene::stale().assess(|a| a.case.claims().count()), 1);
}

#[test]
fn a_scheduled_pod_holds_until_it_finishes_or_its_host_is_down() {
    for scene in [Scene::released, Scene::untracked, Scene::vanished] {
        held(scene(), UsedByPod, |s| _ = s.add_pod("web", Some("node-2")));
        held(scene(), UsedByPod, |s| s.add_pod("web", Some("node-1")).meta.deleted = Some(ago(DAY)));
        held(scene(), UsedByPod, |s| inline(s.add_pod("web", Some("node-1"))));
        held(scene(), UsedByPod, |s| _ = s.add_pod("web", Some("a-node-that-is-gone")));
        free(scene(), |s| s.add_pod("web", Some("node-1")).finished = true);
        free(scene(), |s| _ = s.add_pod("web", None));
        free(scene().with(Scene::stop_host), |s| _ = s.add_pod("web", Some("node-1")));
    }
}

#[test]
fn under_a_newer_claim_only_an_older_pod_where_it_is_attached_holds() {
    for scene in [Scene::released, Scene::untracked] {
        let scene = || scene().with(add_newer_claim);
        held(scene(), UsedByPod, |s| _ = s.add_pod("web", Some("node-1")));
        held(scene(), UsedByPod, |s| s.add_pod("web", Some("node-1")).scheduled = Some(ago(DAY + SECOND)));
        free(scene(), |s| s.add_pod("web", Some("node-1")).scheduled = Some(ago(DAY)));
        free(scene(), |s| _ = s.add_pod("web", Some("node-2")));
    }
}

#[test]
fn a_claim_ref_with_no_uid_makes_no_claim_newer() {
    let scene = Scene::released().with(add_newer_claim).with(|s| s.pv().claim.as_mut().unwrap().uid = None);
    held(scene, UsedByPod, |s| _ = s.add_pod("web", Some("node-2")));
}

#[test]
fn a_pod_of_a_claim_of_another_name_that_asks_for_the_pv_counts() {
    let scene = Scene::released().with(|s| {
        s.inventory.cluster.put(Object::Claim(Claim {
            meta: meta("shop", "rescue"),
            volume_name: Some("pv-1".into()),
            ..Claim::default()
        }));
        s.add_pod("old", Some("node-2"));
        s.add_pod("new", Some("node-2")).claims = vec!["rescue".into()];
    });
    assert_eq!(scene.assess(|a| a.case.running_pods().len()), 2);
}

#[test]
fn a_template_or_an_unscheduled_pod_holds_what_it_names_inline() {
    let template = |kind| Object::Workload(Workload::new(kind, meta("other", "db"), vec![volume_id(1)]));
    for kind in Kind::WORKLOADS {
        held(Scene::released(), NamedByWorkload, |s| s.inventory.cluster.put(template(kind)));
        free(Scene::stale(), |s| s.inventory.cluster.put(template(kind)));
    }
    held(Scene::untracked(), NamedByWorkload, |s| inline(s.add_pod("web", None)));
}

#[test]
fn a_node_holds_if_it_has_it_mounted_or_is_not_ready() {
    held(Scene::released(), Mounted, |s| s.node().in_use.push(volume_id(1)));
    held(Scene::released(), NodeNotReady, |s| s.node().ready = false);
    held(Scene::stale(), NodeNotReady, |s| s.node().ready = false);
    free(Scene::released(), |s| s.node().in_use.push(volume_id(2)));
    free(Scene::released(), |s| s.node().attached.push(volume_id(1)));
    free(Scene::released(), |s| _ = s.add_record());
}

#[test]
fn only_ec2_can_say_that_a_host_is_down() {
    let silent = |s: &mut Scene| {
        s.node().ready = false;
        s.node().in_use = vec![volume_id(1)];
    };
    for state in [InstanceState::Stopped, InstanceState::Terminated] {
        free(Scene::released().with(|s| s.host().state = state), silent);
    }
    free(Scene::released().with(|s| s.remember_host_terminated(DAY, true)), silent);
    for state in [InstanceState::Stopping, InstanceState::ShuttingDown, InstanceState::Pending] {
        held(Scene::released().with(|s| s.host().state = state), NodeNotReady, |s| s.node().ready = false);
    }
    let unlisted = Scene::released().with(|s| _ = s.inventory.account.instances.remove(&host_id(1)));
    held(unlisted, NodeNotReady, |s| s.node().ready = false);
}

#[test]
fn an_instance_that_is_no_node_holds_unless_it_is_ours_and_down() {
    let drop_node = |s: &mut Scene| _ = s.inventory.cluster.nodes.remove("node-1");
    held(Scene::released(), ForeignInstance, drop_node);
    held(Scene::released(), ForeignInstance, |s| s.attachment().instance = None);
    held(Scene::released().with(Scene::stop_host).with(|s| s.host().tags.clear()), ForeignInstance, drop_node);
    held(Scene::released().with(|s| s.remember_host_terminated(DAY, false)), ForeignInstance, drop_node);
    free(Scene::released().with(Scene::stop_host), drop_node);
    free(Scene::released().with(|s| s.remember_host_terminated(DAY, true)), drop_node);
}

#[test]
fn disks_that_belong_to_a_host_or_to_aws_are_held() {
    for scene in [Scene::released, Scene::untracked, Scene::stale] {
        held(scene(), RootDevice, |s| s.attachment().device = "/dev/xvda".into());
        held(scene(), RootDevice, |s| s.host().root_device = Some("/dev/xvdba".into()));
        free(scene(), |s| s.host().root_device = Some("/dev/xvda".into()));
        held(scene(), AwsManaged, |s| s.volume().managed = true);
        held(scene(), Creating, |s| s.volume().state = VolumeState::Creating);
        held(scene(), ControlPlaneDisk, |s| s.tag("k8s.io/etcd/main", "a/a,b,c"));
        held(scene(), ControlPlaneDisk, |s| s.tag("k8s.io/role/master", "1"));
    }
}

#[test]
fn attaching_holds_for_an_hour() {
    let attaching = |age| {
        move |s: &mut Scene| {
            s.attachment().state = AttachmentState::Attaching;
            s.attachment().since = ago(age);
        }
    };
    held(Scene::released(), Attaching, attaching(HOUR - SECOND));
    free(Scene::released(), attaching(HOUR));
    free(Scene::released(), |s| s.attachment().since = now());
}

#[test]
fn a_shared_tag_or_another_clusters_holds() {
    held(Scene::released(), Shared, |s| s.tag(OWNER_TAG, "shared"));
    held(Scene::released(), OtherCluster, |s| s.tag("kubernetes.io/cluster/staging", "owned"));
    for key in ["KubernetesCluster", "ebs.csi.aws.com/cluster-name", "eks:eks-cluster-name"] {
        held(Scene::released(), OtherCluster, |s| s.tag(key, "staging"));
        free(Scene::released(), |s| s.tag(key, "prod"));
    }
    free(Scene::released(), |s| s.tag("ebs.csi.aws.com/cluster", "true"));
}

#[test]
fn where_the_nodes_disagree_on_the_name_every_cluster_tag_is_anothers() {
    let disagree = |s: &mut Scene| s.host().tags = tag_map([("KubernetesCluster", "staging")]);
    held(Scene::released(), OtherCluster, disagree);
    free(Scene::released().with(|s| s.policy.config.cluster_name = Some("prod".into())), disagree);
}

#[test]
fn keep_holds_with_any_value_but_false() {
    for value in ["true", "", "False", "no"] {
        held(Scene::released(), Keep, |s| s.tag(tags::KEEP, value));
    }
    held(Scene::vanished(), Keep, |s| s.pv().keep = true);
    free(Scene::released(), |s| s.tag(tags::KEEP, "false"));
}

#[test]
fn the_way_to_keep_is_retain_where_there_is_a_pv() {
    let command = |scene: Scene| scene.assess(|a| a.case.how_to_keep());
    assert_eq!(command(Scene::released()), Advice::RetainPv("pv-1".into()));
    assert_eq!(command(Scene::untracked()), Advice::TagToKeep(volume_id(1).to_string()));
}

#[test]
fn protect_holds_by_namespace_class_or_tag() {
    for scene in [Scene::released, Scene::untracked, Scene::stale] {
        held(scene(), Protected, |s| s.policy.config.protect.namespaces.push("shop".into()));
        free(scene(), |s| s.policy.config.protect.namespaces.push("sho".into()));
    }
    held(Scene::released(), Protected, |s| s.policy.config.protect.storage_classes.push("fast".into()));
    let tagged = || Scene::released().with(|s| s.tag("tier", "gold"));
    for wanted in ["gold", "*", ""] {
        held(tagged(), Protected, |s| s.policy.config.protect.tags = tag_map([("tier", wanted)]));
    }
    free(tagged(), |s| s.policy.config.protect.tags = tag_map([("tier", "silver"), ("team", "*")]));
}

#[test]
fn the_traps_of_untracked_volumes_hold_only_those() {
    type Change = fn(&mut Scene);
    let traps: [(Reason, Change); 6] = [
        (ClaimPending, |s| {
            s.tag(tags::FOR_PV, "kubernetes-dynamic-pvc-uid-other");
            s.inventory.cluster.put(Object::Claim(Claim {
                meta: meta("elsewhere", "other"),
                volume_name: None,
                ..Claim::default()
            }));
        }),
        (OlderThanCluster, |s| s.volume().created = ago(30 * DAY + SECOND)),
        (Velero, |s| s.tag("velero.io/backup", "nightly")),
        (DeleteOnTermination, |s| s.attachment().delete_on_termination = true),
        (WasRetained, |s| s.tag(tags::RETAINED, "true")),
        (WasRetained, |s| _ = s.inventory.cluster.retained.insert(volume_id(1))),
    ];
    for (reason, change) in traps {
        held(Scene::untracked(), reason, change);
        free(Scene::released(), change);
    }
    free(Scene::untracked(), |s| s.volume().created = ago(30 * DAY));
    held(Scene::untracked(), OlderThanCluster, |s| s.inventory.cluster.namespaces.clear());
}

#[test]
fn a_stale_attachment_that_kubernetes_still_lists_is_held_on_a_live_host() {
    held(Scene::stale(), StillListed, |s| _ = s.add_record());
    held(Scene::stale(), StillListed, |s| s.node().attached.push(volume_id(1)));
    held(Scene::stale(), StillListed, |s| {
        let record = s.add_record();
        record.pv = None;
        record.inline = Some(volume_id(1));
    });
    free(Scene::stale(), |s| s.add_record().meta.deleted = Some(now()));
    free(Scene::stale(), |s| s.add_record().node = "node-2".into());
    free(Scene::stale().with(Scene::stop_host), |s| _ = s.add_record());
}

#[test]
fn a_write_holds_an_orphan_for_twenty_minutes() {
    let ruling =
        |age| Scene::due().with(|s| _ = s.inventory.account.writes.last.insert(volume_id(1), ago(age))).ruling();
    assert_eq!(ruling(20 * MINUTE), (Action::None, WrittenTo));
    assert_eq!(ruling(21 * MINUTE), (Action::Delete, Released));
}

#[test]
fn a_claim_that_has_lost_its_pv_holds_the_disk_but_is_not_pending() {
    let holds = |pv: Option<&str>| {
        let scene = Scene::untracked().with(|s| s.add_claim().volume_name = pv.map(Into::into));
        Vec::from_iter(scene.verdict().holds.iter().map(|hold| hold.reason))
    };
    assert_eq!(holds(Some("pvc-uid-data")), [ClaimExists]);
    assert_eq!(holds(None), [ClaimPending]);
}

#[test]
fn an_unread_instance_stops_the_volumes_that_it_has_attached_or_runs_a_pod_of() {
    let ruling = |scene: Scene, host| {
        scene.with(|s| _ = s.inventory.account.unread_instances.insert(host_id(host), "no answer".into())).ruling()
    };
    let with_pod = Scene::released().with(|s| _ = s.add_pod("web", Some("node-2")));
    assert_eq!(ruling(Scene::released(), 1), (Action::None, Unreadable));
    assert_eq!(ruling(with_pod, 2), (Action::None, Unreadable));
    assert_eq!(ruling(Scene::released(), 2), (Action::Delete, Released));
}
