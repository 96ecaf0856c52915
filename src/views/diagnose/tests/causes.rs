use super::*;
use crate::domain::{
    inventory::Source,
    model::{InstanceState, PV_PROTECTION, Phase},
};

#[test]
fn healthy_and_retained_objects_are_not_listed() {
    assert!(report(&Scene::healthy()).stuck.is_empty());
    assert!(report(&Scene::released().with(|scene| scene.pv().deletes = false)).stuck.is_empty());
}

#[test]
fn pod_in_its_grace_period_shows_the_time_left() {
    let pod = row(&pod_deleted(10 * SECOND), "pod/web").unwrap();
    assert_eq!((pod.cause, pod.since, pod.in_progress), (Cause::GracePeriod, Some(ago(10 * SECOND)), true));
    assert!(pod.message.contains("20s left"), "{}", pod.message);
}

#[test]
fn deleted_pod_is_terminating_whatever_its_phase() {
    for finished in [false, true] {
        let scene = pod_deleted(SECOND).with(|scene| web(scene).finished = finished);
        assert_eq!(row(&scene, "pod/web").unwrap().state, "Terminating");
    }
}

#[test]
fn pod_past_its_deadline_is_explained_by_its_host() {
    let cause_if = |change: Change| cause(&pod_deleted(GRACE).with(change), "pod/web").unwrap();
    assert_eq!(cause_if(|_| {}), Cause::KubeletNotFinishing);
    assert_eq!(cause_if(|scene| scene.node().ready = false), Cause::NodeUnreachable);
    assert_eq!(cause_if(|scene| scene.inventory.cluster.nodes.clear()), Cause::NodeGone);
    assert_eq!(cause_if(Scene::stop_host), Cause::InstanceDown);
    assert_eq!(cause_if(|scene| scene.remember_host_terminated(MINUTE, true)), Cause::InstanceDown);
}

#[test]
fn nothing_forceful_is_suggested_unless_ec2_says_that_the_host_is_down() {
    let doubts: [Change; 3] = [
        |scene| scene.host().state = InstanceState::Stopping,
        |scene| scene.host().state = InstanceState::ShuttingDown,
        |scene| scene.inventory.account.instances.clear(),
    ];
    for doubt in doubts {
        let pod = row(&pod_deleted(MINUTE).with(|scene| scene.node().ready = false).with(doubt), "pod/web").unwrap();
        assert_eq!((pod.cause, pod.janitor), (Cause::NodeUnreachable, None));
        assert!(pod.next.unwrap().starts_with("aws ec2 describe-"));
    }
}

#[test]
fn taint_is_suggested_only_where_kubernetes_has_it_and_the_node_does_not() {
    let next = |scene: &Scene, minor_version| {
        let rows = diagnose(scene, DiagnosisContext { minor_version, ..led() }, |diagnosis| diagnosis.stuck(&[])).stuck;
        rows.into_iter().find(|row| row.name.kind == ObjectKind::Pod).unwrap().next.unwrap()
    };
    let scene = doomed_project();
    let force = "kubectl delete pod/web -n shop --grace-period=0 --force";
    // The taint is suggested from Kubernetes 1.26 on.
    assert_eq!(
        next(&scene, Some(26)),
        "kubectl taint node/node-1 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    );
    assert_eq!(next(&scene, Some(25)), force);
    assert_eq!(next(&scene, None), force);
    assert!(
        next(&scene.with(|scene| scene.node().out_of_service = true), Some(34)).contains("kube-controller-manager")
    );
}

#[test]
fn finalizer_is_the_cause_only_once_the_kubelet_has_finished() {
    let pinned = pod_deleted(MINUTE).with(|scene| web(scene).meta.finalizers = vec!["example.com/backup".into()]);
    assert_eq!(cause(&pinned, "pod/web"), Some(Cause::KubeletNotFinishing));
    let pod = row(&pinned.with(|scene| web(scene).deletion_grace = 0).with(Scene::stop_host), "pod/web").unwrap();
    assert_eq!((pod.cause, pod.janitor), (Cause::Finalizer, None));
    assert!(pod.message.contains("example.com/backup"));
}

#[test]
fn unscheduled_pod_waits_for_the_claim_and_does_not_keep_it() {
    let scene = Scene::stale().with(delete_claim).with(|scene| _ = scene.add_pod("cleaner", None));
    let pod = row(&scene, "pod/cleaner").unwrap();
    assert_eq!((pod.cause, pod.waits_for), (Cause::ClaimTerminating, Some(name("pvc/data"))));
    assert_eq!(cause(&scene, "pvc/data"), Some(Cause::AwaitingController));
}

#[test]
fn deleting_the_pod_that_keeps_a_claim_is_suggested_only_if_it_has_finished() {
    let scene = Scene::healthy().with(delete_claim);
    let claim = row(&scene, "pvc/data").unwrap();
    assert_eq!((claim.cause, claim.waits_for), (Cause::UsedByPod, None));
    assert_eq!(claim.next.unwrap(), "kubectl describe pod/web -n shop");
    let claim = row(&scene.with(|scene| web(scene).finished = true), "pvc/data").unwrap();
    assert_eq!(claim.next.unwrap(), "kubectl delete pod/web -n shop");
}

#[test]
fn claim_has_outlived_its_namespace_only_if_it_is_older_than_the_listing() {
    let scene = Scene::stale().with(|scene| _ = scene.inventory.cluster.namespaces.remove("shop"));
    assert_eq!(cause(&scene, "pvc/data"), Some(Cause::NamespaceGone));
    assert_eq!(cause(&scene.with(|scene| scene.add_claim().meta.created = now()), "pvc/data"), None);
}

#[test]
fn pod_whose_volume_is_on_another_node_waits_for_the_pod_there() {
    let moved = |scene: Scene| scene.with(|scene| _ = scene.add_pod("successor", Some("node-2")));
    let pod = row(&moved(pod_deleted(MINUTE)), "pod/successor").unwrap();
    assert_eq!((pod.cause, pod.waits_for), (Cause::AttachedElsewhere, Some(name("pod/web"))));
    assert!(row(&moved(Scene::stale()), "pod/successor").unwrap().message.contains("no pod uses it"));
    assert_eq!(cause(&moved(Scene::stale()).with(Scene::detach), "pod/successor"), None);
    assert_eq!(cause(&moved(Scene::healthy()).with(|s| s.volume().shape.multi_attach = true), "pod/successor"), None);
}

#[test]
fn namespace_is_explained_by_its_contents_and_then_by_its_conditions() {
    let empty = Scene::released().with(|scene| delete(&mut shop(scene).meta, "kubernetes"));
    let saying = |condition: &str| {
        let scene = empty.clone().with(|scene| _ = shop(scene).conditions.insert(condition.into(), "widgets".into()));
        let namespace = row(&scene, "ns/shop").unwrap();
        assert!(namespace.message.ends_with("widgets"));
        namespace.cause
    };
    assert_eq!(row(&doomed_project(), "ns/shop").unwrap().message, "it still holds pod/web, pvc/data");
    assert_eq!(saying("NamespaceContentRemaining"), Cause::ContentRemaining);
    assert_eq!(saying("NamespaceDeletionDiscoveryFailure"), Cause::ApiUnavailable);
    assert_eq!(cause(&empty, "ns/shop"), Some(Cause::AwaitingController));
    let untouched = row(&empty.clone().with(|scene| _ = scene.add_claim()), "ns/shop").unwrap();
    assert!(untouched.next.unwrap().contains("kube-controller-manager"));
    let pinned = empty.with(|scene| shop(scene).meta.finalizers.push("example.com/audit".into()));
    assert_eq!(cause(&pinned, "ns/shop"), Some(Cause::Finalizer));
}

#[test]
fn released_pv_is_explained_by_the_verdict_on_its_volume() {
    let cause_if = |change: Change| cause(&Scene::released().with(change), "pv/pv-1").unwrap();
    assert_eq!(cause_if(|_| {}), Cause::VolumeAttached);
    assert_eq!(cause_if(|scene| scene.node().in_use = vec![volume_id(1)]), Cause::Held);
    assert_eq!(cause_if(|scene| scene.add_pv("pv-2", 1).deletes = false), Cause::Held);
    // A CSI provisioner takes a Released PV, and never a Failed one.
    assert_eq!(cause_if(Scene::detach), Cause::NoDeleter);
    assert_eq!(cause_if(|scene| scene.pv().spec.driver = "nfs.csi.k8s.io".into()), Cause::NoDeleter);
    let released = Scene::released().with(Scene::detach).with(|scene| scene.pv().phase = Phase::Released);
    assert_eq!(cause(&released, "pv/pv-1"), Some(Cause::AwaitingProvisioner));
    assert_eq!(cause_if(|scene| scene.cannot_read(Source::Volumes)), Cause::Unknown);
    assert_eq!(cause(&Scene::vanished(), "pv/pv-1"), Some(Cause::VolumeGone));
    let recorded = Scene::released().with(Scene::detach).with(|scene| _ = scene.add_record());
    assert_eq!(cause(&recorded, "pv/pv-1"), Some(Cause::AttachmentRemaining));
}

#[test]
fn pv_that_is_not_released_waits_for_its_claim_or_the_controller() {
    let deleted = Scene::healthy().with(|scene| delete(&mut scene.pv().meta, PV_PROTECTION));
    assert_eq!(cause(&deleted, "pv/pv-1"), Some(Cause::BoundToClaim));
    let abandoned = Scene::released().with(|scene| scene.pv().phase = Phase::Bound);
    assert_eq!(cause(&abandoned, "pv/pv-1"), Some(Cause::AwaitingController));
    let succeeded = abandoned.with(|scene| scene.add_claim().meta.uid = "newer".into());
    assert_eq!(cause(&succeeded, "pv/pv-1"), Some(Cause::AwaitingController));
}

#[test]
fn namespace_filter_keeps_the_pvs_of_its_claims_and_notes_a_missing_name() {
    let narrowed = |to: &str| diagnose(&Scene::released(), led(), |diagnosis| diagnosis.stuck(&[to.into()]));
    assert_eq!(narrowed("shop").stuck.len(), 1);
    assert!(narrowed("shpo").stuck.is_empty());
    assert!(printed(|out| narrowed("shpo").write_table(out)).contains("The namespace shpo does not exist."));
}

#[test]
fn table_puts_the_cause_before_its_effects() {
    assert_eq!(printed(|out| report(&doomed_project()).write_table(out)), include_str!("stuck.txt"));
}

#[test]
fn control_characters_in_a_condition_do_not_reach_the_terminal() {
    let scene = Scene::released().with(|scene| {
        delete(&mut shop(scene).meta, "kubernetes");
        shop(scene).conditions.insert("NamespaceContentRemaining".into(), "a\x1b[2Jb\nc".into());
    });
    assert!(printed(|out| report(&scene).write_table(out)).contains(r"a\u{1b}[2Jb\nc"));
}

#[test]
fn no_advice_frees_a_volume_that_one_pv_wants_for_another_to_delete() {
    let retains = |next: Option<String>, pv: &str| next.is_some_and(|it| it.contains(pv) && it.contains("Retain"));
    let scene = doomed_project().with(|s| s.add_pv("pv-2", 1).deletes = false);
    for minor_version in [Some(20), Some(34)] {
        let rows = diagnose(&scene, DiagnosisContext { minor_version, ..led() }, |it| it.stuck(&[])).stuck;
        assert!(retains(rows.into_iter().find(|row| row.name == name("pod/web")).unwrap().next, "pv-1"));
    }
    let finished = scene.with(|s| {
        web(s).meta.deleted = None;
        web(s).finished = true;
    });
    assert!(retains(row(&finished, "pvc/data").unwrap().next, "pv-1"));

    let released = Scene::healthy().with(|s| {
        s.add_pv("pv-2", 1);
        s.add_pv("pv-3", 1);
    });
    assert!(retains(row(&released, "pv/pv-3").unwrap().next, "pv-3"));
}
