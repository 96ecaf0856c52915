//! `stuckPods.action: delete`.

use crate::{harness::*, model::InstanceState, stuck::Project};

fn deleting(janitor: Janitor) -> Janitor {
    janitor.config(json!({"stuckPods": {"action": "delete"}}))
}

/// Waits until the pods that were staged with a second's grace are past their deadline, and returns a sweep that
/// deletes stuck pods.
fn sweep(world: &World) -> Janitor<'_> {
    let_pass(2);
    deleting(world.sweep())
}

fn exists(world: &World, pod: &Handle) -> bool {
    world.kube.find(pod).is_some()
}

fn names(pods: &Value) -> Vec<&str> {
    elements(pods).iter().map(|pod| text(&pod["name"])).collect()
}

#[test]
fn project_on_a_stopped_instance_is_cleared_from_pod_to_volume() {
    let world = World::new();
    let host = world.stopped_host();
    let Project { disk, pod, namespace } = Project::on(&world, &host);
    world.kube.delete(&namespace);
    world.start_controllers();
    let _service = deleting(world.service()).spawn();
    world.await_cleared(&disk);
    until("the namespace goes", || world.kube.find(&namespace).is_none());

    let events = world.kube.events_about(&host.node);
    let event = events.iter().find(|event| event["reason"] == "StuckPodDeleted").unwrap();
    assert_mentions(text(&event["message"]), &[&pod.name, host.instance.as_str()]);
    let journal = world.journal("a");
    let entry = journal.iter().find(|entry| entry["step"] == "delete-pod").unwrap();
    assert_mentions(&entry.to_string(), &[&pod.uid, host.instance.as_str(), disk.id.as_str()]);
}

#[test]
fn only_a_pod_with_an_ebs_volume_past_its_deadline_on_a_down_host_is_deleted() {
    let world = World::new();
    let (down, stopping, silent, unlisted) = (world.stopped_host(), world.host(), world.host(), world.host());
    [&stopping, &silent, &unlisted].iter().for_each(|host| world.set_ready(host, false));
    world.ec2.account().instances.get_mut(&stopping.instance).unwrap().state = InstanceState::Stopping;
    world.ec2.account().instances.remove(&unlisted.instance);
    let due = Project::on(&world, &down);
    let on_down = |volumes: Value| {
        let pod = world.pod_with(&due.disk, json!({"spec": {"nodeName": down.node.name, "volumes": volumes}}));
        world.kube.delete_with_grace(&pod, 1);
        pod
    };
    let inline = on_down(pod_spec(world.disk().in_tree().untracked().in_tree_source())["volumes"].clone());
    let (diskless, undeleted, patient) =
        (on_down(Value::Null), world.pod(&due.disk, &down), world.pod(&due.disk, &down));
    world.kube.delete_with_grace(&patient, 3600);
    let on_live_hosts = [&stopping, &silent, &unlisted, &world.worker].map(|host| Project::on(&world, host).pod);

    let report = sweep(&world).run().exits(0).json();
    let mut deleted = names(&report["deletedPods"]);
    deleted.sort_by_key(|name| *name != due.pod.name);
    assert_eq!(deleted, [&due.pod.name, &inline.name]);
    assert!(!exists(&world, &due.pod) && !exists(&world, &inline));
    assert_eq!(world.kube.events_about(&due.pod)[0]["reason"], "StuckPodDeleted");
    for pod in on_live_hosts.iter().chain([&diskless, &undeleted, &patient]) {
        assert!(exists(&world, pod), "{} was deleted", pod.name);
    }
}

#[test]
fn service_deletes_the_pod_when_its_deadline_comes_and_no_sooner() {
    let world = World::new();
    let host = world.stopped_host();
    let pod = world.pod(&world.disk().on(&host).bound(), &host);
    let service = deleting(world.service()).spawn();
    service.await_metric("ebs_janitor_stuck_objects", &[], 0.0);
    world.kube.delete_with_grace(&pod, 6);
    let deadline: jiff::Timestamp = text(&world.kube.get(&pod)["metadata"]["deletionTimestamp"]).parse().unwrap();
    until("the pod is deleted", || !exists(&world, &pod));
    assert!(jiff::Timestamp::now() >= deadline);
}

#[test]
fn finalizers_stay_and_the_pod_is_deleted_only_once() {
    let world = World::new();
    let host = world.stopped_host();
    let disk = world.disk().on(&host).bound();
    let pinned = json!({"metadata": {"finalizers": ["example.com/backup"]}, "spec": {"nodeName": host.node.name}});
    let pod = world.pod_with(&disk, pinned);
    world.kube.delete_with_grace(&pod, 1);
    assert_eq!(names(&sweep(&world).run().exits(0).json()["deletedPods"]), [&pod.name]);
    let meta = &world.kube.get(&pod)["metadata"];
    assert_eq!((&meta["finalizers"], &meta["deletionGracePeriodSeconds"]), (&json!(["example.com/backup"]), &json!(0)));
    assert_eq!(deleting(world.sweep()).run().exits(0).json()["deletedPods"], json!([]));
}

#[test]
fn default_dry_run_and_pause_each_leave_the_pod() {
    let world = World::new();
    let Project { pod, .. } = Project::on(&world, &world.stopped_host());
    let dry = sweep(&world).args(&["--dry-run"]).rights(Rights::Admin).run().exits(0).json();
    assert_eq!(names(&dry["podsToDelete"]), [&pod.name]);
    assert_eq!(world.sweep().rights(Rights::Admin).run().exits(0).json()["podsToDelete"], json!([]));
    world.janitor(&["pause"]).run().exits(0);
    deleting(world.sweep()).run().exits(0);
    assert!(exists(&world, &pod));

    world.janitor(&["resume"]).run().exits(0);
    deleting(world.sweep()).run().exits(0);
    assert!(!exists(&world, &pod));
}

#[test]
fn protect_and_keep_each_leave_the_pod() {
    let world = World::new();
    let host = world.stopped_host();
    let disk = || world.disk().on(&host);
    let spared = [
        disk().claimed_as("vault", "data"),
        disk().tag("backup", "gold"),
        disk().pv(json!({"spec": {"storageClassName": "precious"}})),
        disk().tag(KEEP, "true"),
        disk().pv(json!({"metadata": {"annotations": {KEEP: "true"}}})),
    ]
    .map(|plan| Project::with(&world, plan.bound(), &host).pod);
    let ordinary = Project::on(&world, &host).pod;
    let protect = json!({"namespaces": ["vault"], "tags": {"backup": "gold"}, "storageClasses": ["precious"]});
    let report = sweep(&world).config(json!({"protect": protect})).run().exits(0).json();
    assert_eq!(names(&report["deletedPods"]), [&ordinary.name]);
    assert!(spared.iter().all(|pod| exists(&world, pod)));
}

#[test]
fn instance_that_starts_again_after_the_listing_keeps_its_pod() {
    let world = World::new();
    let host = world.stopped_host();
    let pod = world.pod(&world.disk().on(&host).bound(), &host);
    let service = deleting(world.service()).spawn();
    service.await_metric("ebs_janitor_stuck_objects", &[], 0.0);
    world.set_instance_state(&host.instance, InstanceState::Running);
    world.kube.delete_with_grace(&pod, 1);
    service.await_metric("ebs_janitor_stuck_objects", &[r#"cause="node-unreachable""#], 1.0);
    service.terminate().exits(0);
    assert!(exists(&world, &pod));
}

#[test]
fn terminated_instance_is_remembered_by_another_host_after_ec2_forgets_it() {
    let world = World::new();
    let host = world.host();
    let disk = world.disk().bound();
    let pod = world.pod(&disk, &host);
    world.set_ready(&host, false);
    world.set_instance_state(&host.instance, InstanceState::Terminated);
    world.sweep().run().exits(0);
    world.ec2.account().instances.remove(&host.instance);

    world.kube.delete_with_grace(&pod, 1);
    let stuck = world.janitor(&["stuck"]).master("c").run().exits(0).stdout;
    assert_mentions(&stuck, &["instance-down", "is terminated"]);
    sweep(&world).master("b").run().exits(0);
    assert!(!exists(&world, &pod));
}

#[test]
fn chart_grants_pod_deletion_only_when_it_is_switched_on() {
    let world = World::new();
    let Project { pod, .. } = Project::on(&world, &world.stopped_host());
    assert_mentions(&sweep(&world).rights(Rights::enforce()).run().exits(1).stderr, &[&pod.name, "delete pods"]);
    assert!(exists(&world, &pod));
}
