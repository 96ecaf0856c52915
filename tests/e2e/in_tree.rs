//! The incident, with the real in-tree provisioner and attach/detach controller of Kubernetes 1.20.

use std::time::Instant;

use crate::{
    harness::*,
    model::{AttachmentState, SnapshotState},
};

const BY: &str = "pv.kubernetes.io/provisioned-by";
const PROVISIONER: &str = "kubernetes.io/aws-ebs";

fn provision<const N: usize>(world: &World, names: [&str; N]) -> [Disk; N] {
    world.namespace("shop");
    world.kube.create(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "gp2"},
        "provisioner": PROVISIONER,
    }));
    let claims = names.map(|name| {
        world.kube.create(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": "shop", "name": name},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "4Gi"}},
                "storageClassName": "gp2",
            },
        }))
    });
    claims.map(|claim| world.await_bound(&claim))
}

fn provisioned_by(world: &World, disk: &Disk) -> String {
    text(&world.kube.get(&disk.pv)["metadata"]["annotations"][BY]).to_owned()
}

/// The worker's entry for the disk in `volumesAttached`.
fn record(world: &World, disk: &Disk) -> Option<Value> {
    let node = world.kube.get(&world.worker.node);
    let mut records = elements(&node["status"]["volumesAttached"]).iter();
    records.find(|record| text(&record["name"]).ends_with(disk.id.as_str())).cloned()
}

fn is_attached(world: &World, disk: &Disk) -> bool {
    let volume = world.volume(disk);
    volume.attachment_to(&world.worker.instance).is_some_and(|attachment| attachment.state == AttachmentState::Attached)
}

#[track_caller]
fn await_attached(world: &World, disk: &Disk) {
    until(&format!("the controller has attached {}", disk.id), || record(world, disk).is_some());
    assert!(is_attached(world, disk));
}

fn controller_calls(world: &World, disk: &Disk) -> Vec<Call> {
    world.ec2.calls_where(|call| call.caller == PROVIDER && call.is_about(disk))
}

#[test]
fn volumes_that_the_real_controller_strands_go_quiet_are_cleared_and_attach_again_once_restored() {
    with_in_tree_world(|world| {
        world.kube.annotate(&world.worker.node, "volumes.kubernetes.io/controller-managed-attach-detach", Some("true"));
        world.start_in_tree_controllers();
        let disks = provision(world, ["live", "protected", "orders", "carts", "stock"]);
        let pods = disks.each_ref().map(|disk| world.mounting_pod(disk));
        for disk in &disks {
            await_attached(world, disk);
            assert_eq!(provisioned_by(world, disk), PROVISIONER);
        }
        let [live, stranded @ ..] = &disks;
        let [protected, orphans @ ..] = stranded;

        // Strand the volumes. The controller forgets an attachment whose pod and record are removed while it is down.
        world.stop_controllers();
        for (disk, pod) in stranded.iter().zip(&pods[1..]) {
            world.kube.purge(pod);
            world.kube.delete(&disk.claim);
        }
        world.kube.set_status(&world.worker.node, json!({"volumesAttached": [record(world, live).unwrap()]}));
        world.edit_volume(protected, |volume| _ = volume.tags.insert("hands-off".into(), "true".into()));
        let restarted = Instant::now();
        world.start_in_tree_controllers();
        // Each attempt to delete begins with DescribeVolumes, and ends there if the volume is attached.
        let attempts =
            |disk: &Disk, since: Instant| controller_calls(world, disk).iter().filter(|call| call.at >= since).count();
        for disk in stranded {
            until("the controller keeps trying to delete", || attempts(disk, restarted) >= 3);
            until("the controller says why it cannot", || {
                world
                    .kube
                    .events_about(&disk.pv)
                    .iter()
                    .any(|event| text(&event["message"]).contains("currently attached"))
            });
            assert!(is_attached(world, disk));
        }

        // The takeover must stop the controller's attempts. The protected PV is not taken over, so the next attempt on
        // it shows when the attempts on the other PVs would have come.
        world.ec2.account().hanging_snapshots.extend(orphans.iter().map(|disk| disk.id.clone()));
        let service = world.service().config(json!({"protect": {"tags": {"hands-off": ""}}})).spawn();
        for disk in orphans {
            until("the PV is taken over", || provisioned_by(world, disk) == "ebs-janitor");
            world.await_step(disk, "CreateSnapshot");
        }
        let_pass(2); // An attempt may be in flight.
        let taken_over = Instant::now();
        until("the controller tries the protected volume again", || attempts(protected, taken_over) > 0);
        let_pass(2);
        for disk in orphans {
            assert_eq!(attempts(disk, taken_over), 0, "the controller still calls about {}", disk.id);
            assert!(is_attached(world, disk));
        }

        // Let the snapshots complete. The janitor alone must then clear the orphans.
        world.ec2.account().hanging_snapshots.clear();
        for snapshot in world.ec2.account().snapshots.values_mut() {
            (snapshot.state, snapshot.percent) = (SnapshotState::Completed, 100);
        }
        for disk in orphans {
            until("the PV is gone", || world.kube.find(&disk.pv).is_none());
            world.assert_cleared(disk);
            assert_eq!(
                world.ec2.steps(disk),
                ["AttachVolume", "CreateSnapshot", "DetachVolume", "CreateSnapshot", "DeleteVolume"]
            );
            assert_eq!(attempts(disk, taken_over), 0, "the controller called about {} once it was free", disk.id);
        }

        // Restore one orphan, and check that the controller attaches it again.
        let manifest = world.janitor(&["restore", "shop/orders"]).master("laptop").run().exits(0).stdout;
        let restored = world.await_bound(&world.kube.create(serde_yaml::from_str(&manifest).unwrap()));
        let snapshot = world.last_snapshot_of(&orphans[0]).id;
        assert_eq!(world.ec2.account().source_of(&restored.id), Some(&snapshot));
        world.mounting_pod(&restored);
        await_attached(world, &restored);

        service.terminate().exits(0);
        for disk in [live, protected, &restored] {
            assert_eq!(world.ec2.steps(disk), ["AttachVolume"]);
            assert!(is_attached(world, disk) && world.kube.is_intact(&disk.pv));
        }
        assert_eq!([live, protected].map(|disk| provisioned_by(world, disk)), [PROVISIONER; 2]);
    });
}
