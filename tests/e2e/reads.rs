//! What the janitor could not read does not count as absent, and only a fresh read justifies a write.

use jiff::Timestamp;

use crate::{harness::*, model::InstanceState};

#[test]
fn a_forbidden_read_is_named_and_makes_the_verdict_none() {
    let world = World::new();
    let orphan = world.orphan();
    let assert_blind = |finished: Finished, what: &str| {
        let report = finished.report();
        assert_eq!((report.action(&orphan), report.reason(&orphan)), ("none", "unreadable"));
        assert_mentions(text(&report.row(&orphan)["message"]), &[what]);
        finished.exits(1).assert_explains(&[what]);
        world.assert_nothing_written(&orphan);
    };

    for resource in ["pods", "persistentvolumeclaims", "volumeattachments", "cronjobs"] {
        assert_blind(world.sweep().rights(Rights::enforce().without(resource)).run(), resource);
    }
    world.ec2.refuse("DescribeInstances", "UnauthorizedOperation");
    assert_blind(world.sweep().run(), "instances");
}

#[test]
fn a_listing_that_fails_halfway_proves_nothing_absent() {
    let world = World::new();
    let orphans: Vec<_> = (0..8).map(|_| world.orphan()).collect();
    world.ec2.account().behaviour.page_size = 5;
    world.ec2.before(|call| call.param("NextToken").map_or(Ok(()), |_| Err(Refusal::new("UnauthorizedOperation"))));

    world.sweep().run().exits(1).assert_explains(&["DescribeVolumes"]);

    orphans.iter().for_each(|disk| world.assert_nothing_written(disk));
}

#[test]
fn a_hold_on_the_second_page_counts_and_a_lost_second_page_stops_everything() {
    let world = World::new();
    let relay = world.relay();
    let (orphan, held) = (world.orphan(), world.orphan());
    let controller = |name: String, source: Value| {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(source)});
        let metadata = json!({"namespace": "default", "name": name});
        json!({"apiVersion": "v1", "kind": "ReplicationController", "metadata": metadata, "spec": {"template": template}})
    };
    world.kube.create_all((0..500).map(|n| controller(format!("filler-{n}"), json!({"emptyDir": {}}))));
    world.kube.create(controller("last".into(), held.in_tree_source()));

    relay.refuse(410, |request| request.query.contains("continue="));
    world.sweep().run().exits(1).assert_explains(&["replicationcontrollers"]);
    world.assert_nothing_written(&orphan);

    relay.clear_hooks();
    assert_eq!(world.sweep().run().exits(0).report().reason(&held), "named-by-workload");
    world.assert_cleared(&orphan);
}

#[test]
fn only_a_kind_that_no_version_serves_is_empty() {
    let world = World::new();
    let relay = world.relay();
    let orphan = world.orphan();

    for (status, path) in [(404, "/api/v1/pods"), (403, "/apis/batch/v1beta1/cronjobs")] {
        relay.refuse(status, move |request| request.path == path);
        relay.refuse(404, |request| request.path.ends_with("/cronjobs"));
        world.sweep().run().exits(1).assert_explains(&[path.rsplit('/').next().unwrap()]);
        world.assert_nothing_written(&orphan);
        relay.clear_hooks();
    }

    relay.refuse(404, |request| request.path.ends_with("/cronjobs"));
    world.sweep().run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn three_slow_reads_in_a_row_justify_nothing_and_fail_the_run() {
    let world = World::new();
    let orphan = world.orphan();
    let its_pods = format!("/api/v1/namespaces/{}/pods", orphan.namespace);
    world.relay().after(move |request| {
        if request.path == its_pods {
            let_pass(10);
        }
    });

    let finished = world.sweep().run().exits(1);

    assert_mentions(&finished.stderr, &["too slow"]);
    world.assert_untouched(&orphan);
    assert!(world.mark(&orphan).is_some());
}

#[test]
fn a_service_whose_watches_are_dead_still_sees_a_rescue() {
    let world = World::new();
    world.relay().refuse(503, Request::is_watch);
    let (rescued, unrescued) = (world.orphan(), world.orphan());
    let (kube, pod) = (world.kube.clone(), world.pod_with(&rescued, json!({})));
    let binding = json!({"metadata": {"name": pod.name}, "target": {"name": world.worker.node.name}});
    world.ec2.on_step("CreateSnapshot", &rescued, move || {
        kube.send("POST", &format!("{}/binding", pod.path), Some(&binding));
    });

    let service = world.service().spawn();

    world.await_cleared(&unrescued);
    service.await_metric("ebs_janitor_held_volumes", &[r#"reason="used-by-pod""#], 1.0);
    assert_eq!(world.ec2.steps(&rescued), ["CreateSnapshot"]);
}

#[test]
fn a_host_that_starts_again_brings_back_the_holds_of_its_pods() {
    let world = World::new();
    let host = world.stopped_host();
    let disk = world.disk().on(&host).released();
    world.pod(&disk, &host);
    let ec2 = world.ec2.clone();
    world.ec2.on_step("CreateSnapshot", &disk, move || {
        ec2.account().set_instance_state(Timestamp::now(), &host.instance, InstanceState::Running);
    });

    let report = world.sweep().run().exits(0).report();

    assert_eq!((report.reason(&disk), text(&report.row(&disk)["outcome"])), ("used-by-pod", "spared"));
    assert_eq!(world.ec2.steps(&disk), ["CreateSnapshot"]);
}

#[test]
fn in_a_large_cluster_a_proven_watch_stands_in_for_listings_and_an_unproven_one_does_not() {
    let world = World::new();
    for n in 0..510 {
        let spec =
            json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}});
        world.kube.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("local-{n}")}, "spec": spec}));
    }
    let relay = world.relay();
    let listings = || {
        let is_whole = |query: &str| !["continue=", "watch=", "fieldSelector="].iter().any(|word| query.contains(word));
        relay.requests().iter().filter(|it| it.path == "/api/v1/persistentvolumes" && is_whole(&it.query)).count()
    };

    let orphan = world.orphan();
    let record = world.volume_attachment(&orphan, &world.worker);
    world.sweep().run().exits(0);
    world.assert_cleared(&orphan);
    assert!(world.kube.find(&record).is_none());
    // The first listing is the run's own. A second follows if the PV goes just before the probe that is written to it.
    let with_watch = listings();
    assert!((1..=2).contains(&with_watch), "there were {with_watch} listings");

    relay.refuse(403, |request| request.query.contains("watch="));
    let orphan = world.orphan();
    world.sweep().run().exits(0);
    world.assert_cleared(&orphan);
    assert!(listings() >= with_watch + 1 + 4, "each step needs a listing, and there were {}", listings());
}

/// Pods are asked for in protobuf, and so the refusal comes in protobuf.
#[test]
fn a_denied_listing_of_pods_is_reported_as_one() {
    let world = World::new();
    let run = world.audit().rights(Rights::audit().without("pods")).run().exits(1);
    assert_mentions(&run.stderr, &["Kubernetes denied list pods", "RBAC"]);
}
