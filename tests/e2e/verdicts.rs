//! One cluster with every kind of released orphan and every hold, as the real API serves them.

use std::time::Duration;

use crate::{
    harness::*,
    model::{AttachmentState, InstanceState, VolumeState},
};

fn stage_orphans(world: &World) -> Vec<Disk> {
    let worker = &world.worker;
    let attached = || world.disk().on(worker);
    let spelled = |prefix: &str, id: &str| {
        let source = json!({"spec": {"awsElasticBlockStore": {"volumeID": format!("{prefix}{id}")}}});
        attached().in_tree().volume(|volume| volume.id = id.parse().unwrap()).pv(source).failed()
    };

    let under_finished_pod = attached().released();
    world.pod_with(
        &under_finished_pod,
        json!({"spec": {"nodeName": worker.node.name}, "status": {"phase": "Succeeded"}}),
    );
    let under_unscheduled_pod = attached().released();
    world.pod_with(&under_unscheduled_pod, json!({}));

    let stopped = world.stopped_host();
    let on_stopped_host = world.disk().on(&stopped).released();
    world.kube.delete(&world.pod(&on_stopped_host, &stopped));
    world.report_in_use(&on_stopped_host, &stopped);
    let former_node = world.instance();
    world.set_instance_state(&former_node, InstanceState::Stopped);

    let with_stale_records = attached().released();
    world.volume_attachment(&with_stale_records, worker);
    world.report_attached(&with_stale_records, worker);

    let name_reused = attached().released();
    world.pod(&attached().claimed_as(&name_reused.namespace, &name_reused.claim.name).bound(), worker);

    let attaching_for_hours = attached().volume(|volume| {
        volume.attachments[0].state = AttachmentState::Attaching;
        volume.attachments[0].since -= Duration::from_secs(2 * 60 * 60);
    });

    vec![
        world.disk().released(),
        spelled("", "vol-0000000a"),
        spelled("aws:///", "vol-0000000b"),
        spelled("aws://us-east-1a/", "vol-0123456789abcdef0"),
        attached().pv(json!({"spec": {"csi": {"driver": "ebs.csi.eks.amazonaws.com"}}})).released(),
        attached().without_tag(OWNED_TAG).tag("ebs.csi.aws.com/cluster", "true").released(),
        attached().tag(KEEP, "false").released(),
        attached().tag("team", "search").released(),
        attaching_for_hours.released(),
        world.disk().on_instance(&former_node).released(),
        under_finished_pod,
        under_unscheduled_pod,
        on_stopped_host,
        with_stale_records,
        name_reused,
    ]
}

/// Stages the disks that a Kubernetes object holds. Each disk is paired with the reason that its row must give.
fn stage_held_by_kubernetes(world: &World) -> Vec<(&'static str, Disk)> {
    let worker = &world.worker;
    let orphan_with = |reason, stage: &dyn Fn(&Disk)| {
        let disk = world.orphan();
        stage(&disk);
        (reason, disk)
    };
    let inline_pod = |disk: &Disk, node: Option<&str>| {
        let spec = pod_spec(disk.in_tree_source());
        world.pod_with(disk, json!({"spec": {"volumes": spec["volumes"], "nodeName": node}}));
    };

    let wrongly_released = world.disk().on(worker).bound();
    world.kube.set_status(&wrongly_released.pv, json!({"phase": "Released"}));
    let mounted_in_tree = world.disk().on(worker).in_tree().failed();
    world.report_in_use(&mounted_in_tree, worker);
    let ephemeral = world.disk().on(worker).claimed_as("default", "web-data").released();
    let template = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let mut spec = pod_spec(json!({"ephemeral": {"volumeClaimTemplate": template}}));
    spec["nodeName"] = worker.node.name.clone().into();
    world.pod_with(&ephemeral, json!({"metadata": {"name": "web"}, "spec": spec}));
    let silent = world.host();
    world.set_ready(&silent, false);

    vec![
        ("claim-exists", wrongly_released),
        orphan_with("claim-exists", &|disk| drop(world.claim(&disk.namespace, "restored", Some(&disk.pv.name)))),
        orphan_with("used-by-pod", &|disk| drop(world.pod(disk, worker))),
        orphan_with("used-by-pod", &|disk| world.kube.delete_with_grace(&world.pod(disk, worker), 600)),
        orphan_with("used-by-pod", &|disk| inline_pod(disk, Some(&worker.node.name))),
        orphan_with("used-by-pod", &|disk| {
            world.pod(disk, worker);
            // Creation times are in whole seconds, so wait a second to make the claim newer than the pod.
            let_pass(1);
            world.claim(&disk.namespace, &disk.claim.name, None);
        }),
        ("used-by-pod", ephemeral),
        orphan_with("named-by-workload", &|disk| inline_pod(disk, None)),
        orphan_with("mounted", &|disk| world.report_in_use(disk, worker)),
        ("mounted", mounted_in_tree),
        ("node-not-ready", world.disk().on(&silent).released()),
        ("keep", world.disk().pv(json!({"metadata": {"annotations": {KEEP: "yes"}}})).released()),
        ("protected", world.disk().claimed_as("payments", "data").released()),
        ("protected", world.disk().pv(json!({"spec": {"storageClassName": "gold"}})).released()),
    ]
}

fn stage_named_by_templates(world: &World) -> Vec<(&'static str, Disk)> {
    let named_by = |(api_version, kind): (&str, &str)| {
        let disk = world.disk().released();
        let labels = json!({"app": "idle"});
        let mut template = json!({"metadata": {"labels": labels}, "spec": pod_spec(disk.in_tree_source())});
        if kind.ends_with("Job") {
            template["spec"]["restartPolicy"] = "Never".into();
        }
        let spec = match kind {
            "CronJob" => json!({"schedule": "@yearly", "jobTemplate": {"spec": {"template": template}}}),
            "Job" | "ReplicationController" => json!({"template": template}),
            _ => json!({"selector": {"matchLabels": labels}, "template": template}),
        };
        let metadata = json!({"namespace": "default", "name": "idle"});
        world.kube.create(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}));
        ("named-by-workload", disk)
    };
    let apps = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(|kind| ("apps/v1", kind));
    let others = [("batch/v1", "Job"), ("batch/v1", "CronJob"), ("v1", "ReplicationController")];
    apps.into_iter().chain(others).map(named_by).collect()
}

fn stage_held_by_ec2(world: &World) -> Vec<(&'static str, Disk)> {
    let attached = || world.disk().on(&world.worker);
    let strangers = world.instance();
    world.set_instance_state(&strangers, InstanceState::Stopped);
    world.ec2.account().instances.get_mut(&strangers).unwrap().tags.clear();
    let plans = [
        ("foreign-instance", world.disk().on_instance(&world.instance())),
        ("foreign-instance", world.disk().on_instance(&strangers)),
        ("foreign-instance", attached().on_instance(&strangers).volume(|volume| volume.shape.multi_attach = true)),
        ("foreign-instance", attached().volume(|volume| volume.attachments[0].instance = None)),
        ("root-device", attached().volume(|volume| volume.attachments[0].device = ROOT_DEVICE.into())),
        ("aws-managed", attached().volume(|volume| volume.managed = true)),
        ("creating", world.disk().volume(|volume| volume.state = VolumeState::Creating)),
        ("attaching", attached().volume(|volume| volume.attachments[0].state = AttachmentState::Attaching)),
        ("control-plane-disk", attached().tag("k8s.io/etcd/events", "a/a")),
        ("control-plane-disk", attached().tag("k8s.io/role/control-plane", "1")),
        ("shared", attached().tag(OWNED_TAG, "shared")),
        ("other-cluster", attached().tag("KubernetesCluster", "staging")),
        ("keep", attached().tag(KEEP, "")),
        ("protected", attached().tag("team", "billing")),
    ];
    plans.into_iter().map(|(reason, plan)| (reason, plan.released())).collect()
}

fn stage_non_orphans(world: &World) -> Vec<(&'static str, Disk)> {
    let in_use = world.disk().on(&world.worker).bound();
    world.pod(&in_use, &world.worker);
    let claim_gone = world.disk().bound();
    world.kube.purge(&claim_gone.claim);
    let claim_terminating = world.disk().bound();
    world.kube.delete(&claim_terminating.claim);
    let namespace_terminating = world.disk().bound();
    world.kube.delete(&world.namespace(&namespace_terminating.namespace));
    let named_twice = world.disk().released();
    world.disk().in_tree().volume(|volume| volume.id = named_twice.id.clone()).retain().released();
    vec![
        ("bound", in_use),
        ("bound", world.disk().bound()),
        ("claim-gone", claim_gone),
        ("claim-terminating", claim_terminating),
        ("namespace-terminating", namespace_terminating),
        ("retained", world.disk().retain().released()),
        ("retained", named_twice),
        ("unknown-driver", world.disk().pv(json!({"spec": {"csi": {"driver": "disks.example.com"}}})).released()),
        ("untracked", world.disk().untracked()),
        ("unattributed", world.disk().without_tag(OWNED_TAG).untracked()),
    ]
}

#[test]
fn an_audit_and_a_sweep_agree_on_every_orphan_and_every_hold() {
    let world = World::new();
    let orphans = stage_orphans(&world);
    let stagers = [stage_held_by_kubernetes, stage_named_by_templates, stage_held_by_ec2];
    let held: Vec<_> = stagers.iter().flat_map(|stage| stage(&world)).collect();
    let spared = [held.clone(), stage_non_orphans(&world)].concat();
    let unrelated = world.disk().volume(|volume| volume.tags.clear()).untracked();
    let protect =
        json!({"protect": {"namespaces": ["payments"], "storageClasses": ["gold"], "tags": {"team": "billing"}}});
    world.ec2.account().behaviour.page_size = 16;
    world.ec2.account().behaviour.empty_pages = true;
    let assert_verdicts = |report: &Report| {
        for disk in &orphans {
            assert_eq!(report.action(disk), "delete", "{}", report.row(disk));
        }
        for (reason, disk) in &spared {
            assert_eq!((report.action(disk), report.reason(disk)), ("none", *reason), "{}", report.row(disk));
        }
        held.iter().for_each(|(reason, disk)| report.assert_held_only_by(disk, reason));
        assert!(report.find(&unrelated).is_none());
    };

    let audit = world.audit().args(&["--fail-on-orphans"]).config(protect.clone()).run().exits(3).report();
    assert_verdicts(&audit);
    orphans.iter().for_each(|disk| world.assert_nothing_written(disk));
    assert_eq!(world.lease(), None);

    let sweep = world.sweep().config(protect.clone()).run().exits(0).report();
    assert_verdicts(&sweep);
    orphans.iter().for_each(|disk| world.assert_cleared(disk));
    for (_, disk) in &spared {
        world.assert_untouched(disk);
        assert_eq!(world.mark(disk), None, "{}", sweep.row(disk));
    }
    world.audit().args(&["--fail-on-orphans"]).config(protect).run().exits(0);
}

#[test]
fn a_dry_run_sends_only_reads_even_with_the_right_to_write() {
    let world = World::new();
    let orphan = world.orphan();
    world.disk().retain().released();
    let relay = world.relay();

    for janitor in [
        world.audit(),
        world.sweep().args(&["--dry-run"]),
        world.sweep().config(json!({"dryRun": true})),
        world.sweep().config_text(""),
    ] {
        assert_eq!(janitor.rights(Rights::Admin).run().exits(0).report().action(&orphan), "delete");
    }

    world.assert_nothing_written(&orphan);
    let requests = relay.requests();
    assert!(!requests.is_empty() && !requests.iter().any(Request::is_write), "{requests:?}");
    assert!(world.journal("a").is_empty());

    world.sweep().config(json!({"dryRun": true})).args(&["--no-dry-run"]).run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn the_cluster_name_and_region_come_from_the_nodes_when_nothing_else_gives_them() {
    let world = World::new();
    let orphan = world.orphan();
    let unconfigured = world.audit().config(json!({"clusterName": null})).without_env("AWS_REGION");
    assert_eq!(unconfigured.clone().run().exits(0).report().action(&orphan), "delete");

    let dissenter = world.host().instance;
    let other_name = [("kubernetes.io/cluster/staging".into(), "owned".into())];
    world.ec2.account().instances.get_mut(&dissenter).unwrap().tags = other_name.into();
    assert_eq!(unconfigured.run().exits(0).report().reason(&orphan), "other-cluster");
}
