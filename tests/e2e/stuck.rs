//! `stuck` and `explain`, on deletions that the real kube-controller-manager cannot finish.

use crate::harness::*;

/// A project whose pod has been deleted, with a second's grace, on this host.
pub struct Project {
    pub disk: Disk,
    pub pod: Handle,
    pub namespace: Handle,
}

impl Project {
    pub fn on(world: &World, host: &Host) -> Self {
        Self::with(world, world.disk().on(host).bound(), host)
    }

    pub fn with(world: &World, disk: Disk, host: &Host) -> Self {
        let pod = world.pod(&disk, host);
        world.report_in_use(&disk, host);
        world.kube.delete_with_grace(&pod, 1);
        Self { namespace: world.namespace(&disk.namespace), disk, pod }
    }
}

fn stuck(world: &World) -> Value {
    world.janitor(&["stuck", "-o", "json"]).run().exits(0).json()
}

fn row<'a>(report: &'a Value, kind: &str, object: &Handle) -> &'a Value {
    let found = elements(&report["stuck"]).iter().find(|row| row["kind"] == kind && row["name"] == object.name);
    found.unwrap_or_else(|| panic!("{kind} {} has no row in {report:#}", object.name))
}

fn explain(world: &World, words: &[&str]) -> Finished {
    world.janitor(&["explain"]).args(words).run()
}

#[test]
fn pod_that_no_kubelet_finishes_is_shown_to_block_its_namespace() {
    let world = World::new();
    let (stopped, silent) = (world.stopped_host(), world.host());
    world.set_ready(&silent, false);
    let projects =
        [(&stopped, "instance-down"), (&silent, "node-unreachable"), (&world.worker, "kubelet-not-finishing")]
            .map(|(host, cause)| (Project::on(&world, host), cause));
    projects.iter().for_each(|(project, _)| world.kube.delete(&project.namespace));
    world.start_controllers();
    for (project, _) in &projects {
        until("the controller has tried", || world.kube.get(&project.namespace)["status"]["conditions"].is_array());
    }

    let report = stuck(&world);
    assert_eq!(report["schemaVersion"], 1);
    for (project, cause) in &projects {
        assert_eq!(row(&report, "Pod", &project.pod)["cause"], *cause);
        let namespace = row(&report, "Namespace", &project.namespace);
        assert_eq!(namespace["cause"], "content-remaining");
        assert_eq!(namespace["waitsFor"]["name"], project.pod.name);
    }
    let Project { disk, pod, namespace } = &projects[0].0;
    let remedy = if world.kube.minor_version() >= 26 { "out-of-service=nodeshutdown:NoExecute" } else { "--force" };
    let tree = explain(&world, &[&format!("project/{}", namespace.name)]).exits(0).stdout;
    let blocking: Vec<&str> = tree.lines().filter(|line| line.ends_with("<- blocks")).collect();
    assert!(matches!(blocking[..], [line] if line.contains(&pod.name)), "{tree}");
    assert_mentions(&tree, &[&disk.pv.name, stopped.instance.as_str(), disk.id.as_str(), remedy, "stuckPods.action"]);
    world.assert_nothing_written(disk);
}

#[test]
fn node_that_is_tainted_already_is_not_to_be_tainted_again() {
    let world = World::new();
    let host = world.stopped_host();
    let project = Project::on(&world, &host);
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"});
    world.kube.patch(&host.node, json!({"spec": {"taints": [taint]}}));
    let report = stuck(&world);
    let expected = if world.kube.minor_version() >= 26 { "kube-controller-manager" } else { "--force" };
    assert_mentions(text(&row(&report, "Pod", &project.pod)["next"]), &[expected]);
}

#[test]
fn pod_in_its_grace_period_is_terminating_and_only_patient() {
    let world = World::new();
    world.start_controllers();
    let disk = world.disk().on(&world.worker).bound();
    let spec = json!({"nodeName": world.worker.node.name, "terminationGracePeriodSeconds": 7200});
    let pod = world.pod_with(&disk, json!({"spec": spec, "status": {"phase": "Running"}}));
    world.kube.delete(&world.namespace(&disk.namespace));
    until("the controller deletes the pod", || !world.kube.is_intact(&pod));
    assert_eq!(world.kube.get(&pod)["status"]["phase"], "Running");

    let report = stuck(&world);
    let row = row(&report, "Pod", &pod);
    assert_eq!((text(&row["cause"]), text(&row["state"])), ("grace-period", "Terminating"));
    assert!(row["inProgress"] == true && text(&row["next"]).starts_with("kubectl describe"), "{row}");
    assert_mentions(text(&row["message"]), &["left of its grace period"]);
    let table = world.janitor(&["stuck"]).run().exits(0).stdout;
    assert!(table.starts_with("Still shutting down: 1 object") && !table.contains("Running"), "{table}");
}

#[test]
fn pod_that_cannot_be_scheduled_is_traced_to_the_pod_that_keeps_its_claim() {
    let world = World::new();
    world.start_controllers();
    let Project { disk, pod, .. } = Project::on(&world, &world.stopped_host());
    world.kube.delete(&disk.claim);
    let cleaner = world.pod_with(&disk, json!({}));

    let report = stuck(&world);
    assert_eq!(row(&report, "Pod", &cleaner)["cause"], "claim-terminating");
    assert_eq!(row(&report, "PersistentVolumeClaim", &disk.claim)["cause"], "used-by-pod");
    let explanation = explain(&world, &["pod", &cleaner.name, "-n", &disk.namespace, "-o", "json"]).exits(0).json();
    let [blocker] = elements(&explanation["blockers"]) else { panic!("{explanation:#}") };
    assert_eq!((text(&blocker["name"]), text(&blocker["cause"])), (pod.name.as_str(), "instance-down"));

    let _service = world.service().config(json!({"stuckPods": {"action": "delete"}})).spawn();
    until("the claim's name is free", || world.kube.find(&disk.claim).is_none());
    world.await_cleared(&disk);
    assert!(world.kube.is_intact(&cleaner));
}

#[test]
fn explain_gives_the_audits_verdict_and_the_leaders_schedule() {
    let world = World::new();
    let (orphan, config) = (world.orphan(), json!({"gracePeriod": "2h"}));
    let unled = explain(&world, &[orphan.id.as_str()]).exits(0).stdout;
    assert_mentions(&unled, &["VolumeInUse", "would snapshot", "No janitor leads", "--once --no-dry-run --volume"]);

    let service = world.service().config(config.clone()).spawn();
    until("the orphan is marked", || world.mark(&orphan).is_some());
    let asked = world.janitor(&["explain", &format!("pv/{}", orphan.pv.name), "-o", "json"]);
    let explanation = asked.clone().config_path(&service.config_path).run().exits(0).json();
    let audit = world.audit().config(config).run().exits(0).report();
    for field in ["action", "reason", "due"] {
        assert_eq!(explanation["volumes"][0][field], audit.row(&orphan)[field]);
    }
    assert_eq!(explanation["janitor"][0]["due"], audit.row(&orphan)["due"]);
    assert_mentions(text(&explanation["janitor"][0]["message"]), &["will snapshot, detach and delete"]);
    assert_eq!(explanation["notes"], json!([]));
    assert_mentions(text(&asked.run().exits(0).json()["notes"][0]), &["another configuration"]);
}

#[test]
fn explain_finds_what_a_listing_leaves_out_and_says_what_does_not_exist() {
    let world = World::new();
    let foreign = world.disk().volume(|volume| volume.tags.clear()).untracked();
    let plain = world.pod_with(&foreign, json!({"spec": {"volumes": null}}));
    assert_mentions(&explain(&world, &[foreign.id.as_str()]).exits(0).stdout, &["available", "leaves it alone"]);
    let pod = format!("pod/{}", plain.name);
    assert_mentions(&explain(&world, &[&pod, "-n", &foreign.namespace]).exits(0).stdout, &[&pod, "Pending"]);

    for target in [pod.as_str(), "pvc/none", "pv/none", "namespace/none", "vol-0123456789abcdef0"] {
        assert_mentions(&explain(&world, &[target]).exits(1).stderr, &[target, "does not exist"]);
    }
    let calls = world.ec2.calls().len();
    assert_mentions(&explain(&world, &["deployment/web"]).exits(2).stderr, &["deployment", "pvc"]);
    assert_mentions(&world.janitor(&["stuck", "-o", "csv"]).run().exits(2).stderr, &["--output"]);
    assert_eq!(world.ec2.calls().len(), calls);
}

#[test]
fn without_ec2_no_host_counts_as_down_and_without_pods_nothing_is_guessed() {
    let world = World::new();
    let (project, orphan) = (Project::on(&world, &world.stopped_host()), world.orphan());
    let_pass(2);
    let blind = world.janitor(&["stuck"]).rights(Rights::audit().without("pods")).run().exits(1);
    assert_eq!(blind.stdout, "");
    assert_mentions(&blind.stderr, &["list pods"]);

    world.ec2.refuse("DescribeInstances", "UnauthorizedOperation");
    let partial = world.janitor(&["stuck", "-o", "json"]).run().exits(1);
    assert_mentions(&partial.stderr, &["DescribeInstances"]);
    assert_eq!(row(&partial.json(), "Pod", &project.pod)["cause"], "node-unreachable");
    assert_eq!(row(&partial.json(), "PersistentVolume", &orphan.pv)["cause"], "unknown");
}

#[test]
fn gauge_counts_stuck_objects_by_kind_and_cause() {
    let world = World::new();
    let project = Project::on(&world, &world.stopped_host());
    let service = world.service().spawn();
    let count = |labels: [&str; 2], count| service.await_metric("ebs_janitor_stuck_objects", &labels, count);
    let (pods, claims) =
        ([r#"kind="Pod""#, r#"cause="instance-down""#], [r#"kind="PersistentVolumeClaim""#, r#"cause="used-by-pod""#]);
    count(pods, 1.0);
    count(claims, 0.0);
    world.kube.delete(&project.disk.claim);
    count(claims, 1.0);
    world.kube.purge(&project.pod);
    count(pods, 0.0);
}
