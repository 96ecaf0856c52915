//! Pods that wait for a disk. Each test runs the printed command against the real control plane, and checks that the
//! pod's row goes away.

use crate::harness::*;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn stuck(world: &World) -> Value {
    world.janitor(&["stuck", "-o", "json"]).run().exits(0).json()
}

fn find(report: &Value, object: &Handle) -> Option<Value> {
    elements(&report["stuck"]).iter().find(|row| row["name"] == object.name).cloned()
}

fn await_cause(world: &World, pod: &Handle, cause: &str) -> Value {
    await_some(cause, || find(&stuck(world), pod).filter(|row| row["cause"] == cause))
}

fn await_bound(world: &World, claim: &Handle) {
    until("the claim is bound", || world.kube.get(claim)["status"]["phase"] == "Bound");
}

fn add_class(world: &World) {
    world.kube.create(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "gp3"},
        "provisioner": CSI_DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "parameters": {"csi.storage.k8s.io/fstype": "xfs"},
    }));
}

/// Makes the worker fit for the real scheduler, with the driver and this many attachment slots.
fn open_worker(world: &World, slots: u32) {
    let node = &world.worker.node;
    world.kube.patch(node, json!({"spec": {"taints": null}}));
    world.kube.set_status(node, json!({"allocatable": {"pods": "100", "cpu": "4", "memory": "8Gi"}}));
    let driver = json!({"name": CSI_DRIVER, "nodeID": world.worker.instance, "allocatable": {"count": slots}});
    world.kube.create(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {"name": node.name},
        "spec": {"drivers": [driver]},
    }));
}

/// A pod that was put on the worker long ago, and has not started.
fn long_pending(world: &World, disk: &Disk) -> Handle {
    let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"phase": "Pending", "conditions": [scheduled]});
    world.pod_with(disk, json!({"spec": {"nodeName": world.worker.node.name}, "status": status}))
}

/// Stages a claim of the class `gp3` that has no volume yet. The result is a `Disk`, so that the helpers for pods
/// accept it.
fn unprovisioned(world: &World) -> Disk {
    let mut disk = world.disk().untracked();
    world.ec2.account().volumes.remove(&disk.id);
    disk.claim = world.claim(&disk.namespace, &disk.claim.name, None);
    disk
}

#[test]
fn a_lost_claim_gets_its_disk_back() {
    let world = World::new();
    add_class(&world);
    let disk = world.disk().bound();
    world.kube.annotate(&disk.claim, "pv.kubernetes.io/bind-completed", Some("yes"));
    world.kube.purge(&disk.pv);
    world.start_controllers();
    let pod = world.pod_with(&disk, json!({}));

    let row = await_cause(&world, &pod, "claim-lost");
    assert_mentions(text(&row["message"]), &[disk.id.as_str()]);
    world.run_kubectl_as_printed(text(&row["next"]));
    await_bound(&world, &disk.claim);
    let spec = &world.kube.get(&disk.pv)["spec"];
    assert_eq!(spec["csi"], json!({"driver": CSI_DRIVER, "volumeHandle": disk.id, "fsType": "xfs"}));
    assert_eq!(spec["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(find(&stuck(&world), &pod), None);
}

#[test]
fn a_restored_claim_is_bound_once_its_pv_forgets_the_old_one() {
    let world = World::new();
    let disk = world.disk().retain().released();
    let claim = world.claim(&disk.namespace, &disk.claim.name, Some(&disk.pv.name));
    world.kube.set_status(&claim, json!({"phase": "Pending"}));
    world.start_controllers();
    let pod = world.pod_with(&disk, json!({}));

    world.run_kubectl_as_printed(text(&await_cause(&world, &pod, "pv-remembers-claim")["next"]));
    await_bound(&world, &claim);
    assert_eq!(find(&stuck(&world), &pod), None);
}

#[test]
fn a_claim_waits_for_its_class_and_then_for_a_node_that_exists() {
    let world = World::new();
    open_worker(&world, 25);
    world.start_controllers();
    let disk = unprovisioned(&world);
    let pod = world.pod_with(&disk, json!({}));
    assert_mentions(text(&await_cause(&world, &pod, "provisioning-failed")["message"]), &["gp3", "not found"]);

    add_class(&world);
    world.kube.annotate(&disk.claim, SELECTED_NODE, Some("scaled-in"));
    world.run_kubectl_as_printed(text(&await_cause(&world, &pod, "selected-node-gone")["next"]));
    // The scheduler starts only now, because a running scheduler can miss the change and then waits five minutes.
    let _scheduler = world.start_scheduler();
    let selected = || world.kube.get(&disk.claim)["metadata"]["annotations"][SELECTED_NODE].clone();
    until("the scheduler chooses again", || selected() == world.worker.node.name);
    let report = stuck(&world);
    assert!(find(&report, &pod).is_none_or(|row| row["cause"] == "awaiting-provisioner"), "{report}");
}

#[test]
fn a_pod_that_bypassed_the_scheduler_gets_its_disk_asked_for() {
    let world = World::new();
    add_class(&world);
    let disk = unprovisioned(&world);
    let pod = long_pending(&world, &disk);
    world.start_controllers();

    world.run_kubectl_as_printed(text(&await_cause(&world, &pod, "scheduler-bypassed")["next"]));
    let annotations = || world.kube.get(&disk.claim)["metadata"]["annotations"].clone();
    until("the provisioner is asked", || annotations()["volume.beta.kubernetes.io/storage-provisioner"] == CSI_DRIVER);
    assert!(find(&stuck(&world), &pod).is_none_or(|row| row["cause"] == "awaiting-provisioner"));
}

#[test]
fn the_advised_sweep_frees_the_slots_that_orphans_hold() {
    let world = World::new();
    open_worker(&world, 2);
    let orphans = [world.orphan(), world.orphan()];
    let disk = world.disk().bound();
    let record = world.volume_attachment(&disk, &world.worker);
    world.kube.set_status(&record, json!({"attached": false, "attachError": {"message": "AttachmentLimitExceeded"}}));
    let pod = long_pending(&world, &disk);

    let row = await_cause(&world, &pod, "no-slot");
    assert_mentions(text(&row["message"]), &["orphans hold 2 slots (2 of 2 on "]);
    world.as_printed(text(&row["next"]), "--once").run().exits(0);
    orphans.iter().for_each(|orphan| world.assert_cleared(orphan));
    assert!(!stuck(&world).to_string().contains("orphans hold"));
}

#[test]
fn a_record_that_ec2_contradicts_is_named_and_deleted() {
    let world = World::new();
    let disk = world.disk().bound();
    let record = world.volume_attachment(&disk, &world.worker);
    // Remove the finalizer, as the attacher would at once, since there is nothing to detach.
    world.kube.patch(&record, json!({"metadata": {"finalizers": null}}));
    let pod = long_pending(&world, &disk);

    world.run_kubectl_as_printed(text(&await_cause(&world, &pod, "not-attached")["next"]));
    assert!(world.kube.find(&record).is_none());
    assert_eq!(find(&stuck(&world), &pod).unwrap()["cause"], "awaiting-controller");
}

#[test]
fn a_disk_that_was_attached_during_the_listing_is_not_called_missing() {
    let world = World::new();
    let disk = world.disk().on(&world.worker).bound();
    world.volume_attachment(&disk, &world.worker);
    long_pending(&world, &disk);
    let attached = world.volume(&disk);
    world.edit_volume(&disk, |volume| volume.attachments.clear());
    let ec2 = world.ec2.clone();
    world.ec2.after(move |call| {
        if call.action == "DescribeVolumes" {
            ec2.account().volumes.insert(attached.id.clone(), attached.clone());
        }
        Ok(())
    });
    assert_eq!(stuck(&world)["stuck"], json!([]));
}

#[test]
fn saved_listings_give_the_same_cause_and_what_was_not_read_is_said() {
    let world = World::new();
    open_worker(&world, 25);
    world.disk().bound();
    world.start_controllers();
    let pod = world.pod_with(&unprovisioned(&world), json!({}));
    let live = await_cause(&world, &pod, "provisioning-failed");

    let save = |kinds: &str| {
        let path = world.file(&world.unique("listing"), "");
        world.run_kubectl_as_printed(&format!("kubectl get {kinds} -A -o json > {path}"));
        path
    };
    let (cluster, clues) = (save("pv,pvc,pods,nodes,namespaces"), save("events,csinodes,storageclasses"));
    let from = |files: &[&str]| world.janitor(&["stuck", "-o", "json", "--from"]).args(files).run().exits(0).json();
    assert_eq!(find(&from(&[&cluster, &clues]), &pod).unwrap()["message"], live["message"]);
    assert_mentions(&from(&[&cluster])["notes"].to_string(), &["(Events): the files hold none", "kubectl get events"]);

    let older_roles = || Rights::audit().without("events").without("csinodes").without("storageclasses");
    let blind = world.janitor(&["stuck"]).rights(older_roles()).run().exits(0).stdout;
    assert_mentions(&blind, &["Could not check", "Events", "CSINodes"]);
    world.audit().rights(older_roles()).run().exits(0);
}
