//! `drill`, with the real in-tree provisioner and controllers of Kubernetes 1.20.

use crate::{harness::*, iam::Policy};

fn stage(world: &World) {
    world.kube.create(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "gp2"},
        "provisioner": "kubernetes.io/aws-ebs",
        "volumeBindingMode": "WaitForFirstConsumer",
    }));
    // The in-tree provisioner of Kubernetes 1.20 knows a node's zone only by the old label.
    world
        .kube
        .patch(&world.worker.node, json!({"metadata": {"labels": {"failure-domain.beta.kubernetes.io/zone": ZONE}}}));
    world.start_in_tree_controllers();
}

/// A drill by a person who has only the chart's drill roles, and whose configuration says dry run.
fn drill(world: &World) -> Janitor<'_> {
    let config = json!({"dryRun": true, "gracePeriod": "30m", "detach": {"timeout": "1m"}});
    world.janitor(&["drill", "--yes", "--output", "json"]).master("person").rights(Rights::Drill).config(config)
}

fn step<'a>(report: &'a Value, name: &str) -> &'a Value {
    elements(&report["steps"]).iter().find(|step| step["name"] == name).unwrap()
}

#[track_caller]
fn assert_nothing_is_left_but(world: &World, bystander: &Disk) {
    until("only the bystander's volume is left", || world.ec2.account().volumes.keys().eq([&bystander.id]));
    until("only the bystander's PV is left", || world.kube.list("v1", "PersistentVolume").len() == 1);
    assert!(world.ec2.account().snapshots.is_empty() && world.kube.list("v1", "PersistentVolumeClaim").is_empty());
    world.assert_untouched(bystander);
}

#[test]
fn it_passes_with_the_real_provisioner_and_only_its_own_policy_and_roles() {
    with_in_tree_world(|world| {
        stage(world);
        let (policy, bystander) = (Policy::load("drill").attach(world, "person"), world.orphan());
        world.janitor(&["doctor", "--drill"]).master("person").rights(Rights::Drill).run().exits(0);
        let diagnosis = world.janitor(&["doctor", "--drill"]).rights(Rights::audit()).run().exits(1).stdout;
        assert_mentions(&diagnosis, &["create persistentvolumeclaims in default", "drill.subjects"]);

        world.janitor(&["drill"]).run().exits(2);
        let preview = world.janitor(&["drill", "--dry-run"]).rights(Rights::audit()).run().exits(0).stdout;
        assert_mentions(&preview, &["default/ebs-janitor-drill", "gp2", &world.worker.node.name, "/dev/sdp", "$0.000"]);
        assert!(world.ec2.writes().iter().all(|call| call.caller == PROVIDER));

        let run = drill(world).run().exits(0);
        let report = run.json();
        assert!(elements(&report["steps"]).iter().all(|step| step["status"] == "ok"), "{report:#}");
        assert_mentions(text(&step(&report, "provisioner-fails")["observed"]), &["currently attached"]);
        assert_mentions(text(&report["kubernetesVersion"]), &["1.20"]);
        assert!(!run.stdout.contains(SECRET_ACCESS_KEY) && !run.stdout.contains(&drill(world).token()));
        assert_nothing_is_left_but(world, &bystander);
        assert_eq!(world.mark(&bystander), None);
        assert_eq!(policy.spare(), []);
    });
}

#[test]
fn a_leading_service_does_the_sweep_with_only_the_shipped_policy_and_roles() {
    with_in_tree_world(|world| {
        stage(world);
        Policy::load("drill").attach(world, "person");
        Policy::load("enforce").attach(world, "a");
        let bystander = world.orphan();
        let service = world.service().config(json!({"gracePeriod": "30m", "detach": {"timeout": "1m"}})).spawn();
        world.await_leader();

        let report = drill(world).run().exits(0).json();
        assert_mentions(text(&step(&report, "sweep")["observed"]), &["the leader"]);
        let by_service =
            world.ec2.calls_where(|call| call.caller == "a" && call.is_write() && !call.action.ends_with("Tags"));
        let steps = Vec::from_iter(by_service.iter().filter(|call| call.error.is_none()).map(Call::step));
        assert_eq!(steps, ["CreateSnapshot", "DetachVolume", "CreateSnapshot", "DeleteVolume"]);
        assert_nothing_is_left_but(world, &bystander);
        let savings = world.janitor(&["history", "--savings", "--output", "json"]).run().exits(0).json();
        assert_eq!(savings["total"]["volumes"], 0);
        service.terminate().exits(0);
    });
}

#[test]
fn after_ctrl_c_it_removes_what_it_made_and_a_pause_keeps_it_from_starting() {
    with_in_tree_world(|world| {
        stage(world);
        let bystander = world.orphan();
        let run = drill(world).spawn();
        until("the sweep has begun", || world.ec2.writes().iter().any(|call| call.action == "CreateSnapshot"));
        run.signal("INT");
        let report = run.finish().exits(1).json();
        assert_eq!((&report["interrupted"], &report["leftBehind"]), (&json!(true), &json!([])));
        assert_eq!(step(&report, "restore")["status"], "skipped");
        assert_nothing_is_left_but(world, &bystander);

        world.janitor(&["pause"]).run().exits(0);
        assert_mentions(&drill(world).run().exits(1).stderr, &["a pause stops a drill"]);
    });
}
