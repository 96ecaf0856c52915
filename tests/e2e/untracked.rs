//! Volumes that this cluster provisioned and that no PV names.

use std::time::Duration;

use crate::harness::*;

fn deleting(grace: &str) -> Value {
    json!({"untracked": {"action": "delete", "gracePeriod": grace, "maxShare": 1.0}})
}

#[test]
fn only_true_leaks_are_deleted_and_only_when_asked_and_after_their_own_grace() {
    let world = World::new();
    let attached = || world.disk().on(&world.worker);
    let leaks = [
        world.disk().untracked(),
        attached().on_detach(DetachResponse::Stuck).untracked(),
        world.disk().in_tree().untracked(),
    ];
    let pending = world.claim("default", "new", None);
    let named_inline = world.disk().untracked();
    world.pod_with(&named_inline, json!({"spec": pod_spec(named_inline.in_tree_source())}));
    let not_provisioned = world.disk().without_tag("CSIVolumeName").without_tag("kubernetes.io/created-for/pv/name");
    let traps = [
        ("control-plane-disk", world.disk().tag("k8s.io/etcd/main", "a/a")),
        ("velero", world.disk().tag("velero.io/backup", "weekly")),
        ("claim-pending", world.disk().tag("CSIVolumeName", &format!("disk-{}", pending.uid))),
        ("older-than-cluster", world.disk().volume(|volume| volume.created -= Duration::from_secs(30 * 86_400))),
        ("delete-on-termination", attached().volume(|volume| volume.attachments[0].delete_on_termination = true)),
        ("foreign-instance", world.disk().on_instance(&world.instance())),
        ("not-provisioned", not_provisioned),
        ("unattributed", world.disk().without_tag(OWNED_TAG).tag("ebs.csi.aws.com/cluster", "true")),
    ];
    let traps: Vec<_> = traps
        .into_iter()
        .map(|(reason, plan)| (reason, plan.untracked()))
        .chain([("named-by-workload", named_inline)])
        .collect();

    let by_default = world.sweep().run().exits(0).report();
    assert_eq!((by_default.action(&leaks[0]), by_default.reason(&leaks[0])), ("none", "untracked"));
    assert!(world.ec2.writes().is_empty());

    world.sweep().config(deleting("1h")).args(&["--grace-period", "0s"]).run().exits(0);
    for leak in &leaks {
        world.assert_untouched(leak);
        assert!(world.mark(leak).is_some());
    }

    let report = world.sweep().master("b").config(deleting("0s")).run().exits(0).report();
    leaks.iter().for_each(|leak| world.assert_cleared(leak));
    for (reason, disk) in &traps {
        assert_eq!(report.reason(disk), *reason);
        if report.row(disk)["class"] == "untracked" {
            report.assert_held_only_by(disk, reason);
        }
        world.assert_untouched(disk);
        assert_eq!(world.mark(disk), None);
    }
}

#[test]
fn a_refused_delete_leaves_the_mark_in_place_and_costs_no_second_snapshot() {
    let world = World::new();
    let leak = world.disk().untracked();
    world.ec2.refuse("DeleteVolume", "UnauthorizedOperation");
    world.sweep().config(deleting("0s")).run().exits(1);
    assert!(world.mark(&leak).is_some());

    world.ec2.clear_hooks();
    world.sweep().config(deleting("0s")).run().exits(0);
    assert!(world.is_deleted(&leak));
    assert_eq!(world.snapshots_of(&leak).len(), 1);
}

#[test]
fn over_max_share_none_is_deleted_and_the_run_fails() {
    let world = World::new();
    world.disk().bound();
    let released = world.orphan();
    let forgotten = [(); 3].map(|()| world.disk().untracked());
    let config = json!({"untracked": {"action": "delete", "gracePeriod": "0s"}});

    assert_mentions(&world.sweep().config(config).run().exits(1).stderr, &["untracked.maxShare"]);

    forgotten.iter().for_each(|disk| world.assert_untouched(disk));
    world.assert_cleared(&released);
    world.sweep().run().exits(0);
}

#[test]
fn a_sweep_remembers_which_pvs_kept_their_disks_and_forgets_when_they_no_longer_do() {
    let world = World::new();
    let retained = world.disk().retain().bound();
    let kept = world.disk().pv(json!({"metadata": {"annotations": {KEEP: "true"}}})).released();
    let protected = world.disk().pv(json!({"spec": {"storageClassName": "gold"}})).released();
    let relented = world.disk().retain().bound();
    let not_ours = world.disk().without_tag(OWNED_TAG).retain().released();
    let sweep = world.sweep().config(json!({"protect": {"storageClasses": ["gold"]}}));
    sweep.clone().run().exits(0);
    world.kube.patch(&relented.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    sweep.run().exits(0);
    for disk in [&retained, &kept, &protected, &relented] {
        world.kube.purge(&disk.claim);
        world.kube.purge(&disk.pv);
    }

    let report = world.sweep().master("b").config(deleting("0s")).run().exits(0).report();

    for disk in [&retained, &kept, &protected] {
        report.assert_held_only_by(disk, "was-retained");
        assert!(world.ec2.steps(disk).is_empty());
    }
    world.assert_cleared(&relented);
    assert!(!world.ec2.writes().iter().any(|call| call.is_about(&not_ours)));
}

#[test]
fn the_service_remembers_a_pv_that_was_retain_for_only_a_moment() {
    let world = World::new();
    let migrated = world.disk().bound();
    let service = world.service().config(deleting("0s")).spawn();
    world.await_cleared(&world.orphan());

    world.kube.patch(&migrated.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    world.kube.purge(&migrated.claim);
    world.kube.purge(&migrated.pv);

    until("the volume is tagged", || world.volume(&migrated).tags.contains_key("ebs-janitor/retained"));
    service.terminate().exits(0);
    assert_eq!(
        world.sweep().master("b").config(deleting("0s")).run().exits(0).report().reason(&migrated),
        "was-retained"
    );
    assert!(world.ec2.steps(&migrated).is_empty());
}
