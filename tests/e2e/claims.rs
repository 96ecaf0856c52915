//! Idle claims: discarded by a person, or expired by the policy, and then restored.

use jiff::Timestamp;

use crate::{harness::*, model::DAY};

const EXPIRES: &str = "ebs-janitor/expires";

/// A claim in the namespace `ci` whose volume was made, and last used, long ago.
pub fn idle(world: &World, name: &str) -> Disk {
    let disk = world.disk().claimed_as("ci", name).bound();
    world.edit_volume(&disk, |volume| volume.created -= DAY * 100);
    disk
}

fn finished_pod(world: &World, disk: &Disk) -> Handle {
    let pod = world.pod(disk, &world.worker);
    let ended = json!({"terminated": {"exitCode": 0, "finishedAt": format!("{:.0}", Timestamp::now() - DAY * 50)}});
    let container =
        json!({"name": "main", "image": "main", "imageID": "", "ready": false, "restartCount": 0, "state": ended});
    world.kube.set_status(&pod, json!({"phase": "Succeeded", "containerStatuses": [container]}));
    pod
}

fn discard<'a>(world: &'a World, args: &[&str]) -> Janitor<'a> {
    world.janitor(&[&["discard", "--yes"], args].concat()).rights(Rights::Admin)
}

fn expiring(world: &World) -> Janitor<'_> {
    let rights = Rights::chart(&["config.dryRun=false", "config.idle.action=delete"]);
    world.sweep().rights(rights).config(json!({"idle": {"action": "delete", "namespaces": ["ci"], "warning": "3s"}}))
}

fn annotation(world: &World, disk: &Disk) -> Value {
    world.kube.get(&disk.claim)["metadata"]["annotations"][EXPIRES].clone()
}

#[test]
fn a_discard_takes_the_claim_and_its_finished_pod_and_leaves_what_it_refuses_whole() {
    let world = World::new();
    world.start_controllers();
    let [going, retained, kept, owned, used] =
        ["going", "retained", "kept", "owned", "used"].map(|name| idle(&world, name));
    let pod = finished_pod(&world, &going);
    world.kube.patch(&retained.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    world.kube.annotate(&kept.claim, KEEP, Some("true"));
    let owner = json!({"apiVersion": "apps.kruise.io/v1beta1", "kind": "StatefulSet", "name": "db", "uid": "1"});
    world.kube.patch(&owned.claim, json!({"metadata": {"ownerReferences": [owner]}}));
    world.pod(&used, &world.worker);

    let preview = discard(&world, &["pvc/going", "-n", "ci", "--dry-run"]).run().exits(0).stdout;
    assert_mentions(&preview, &["ci/going", &pod.name, "50d"]);
    discard(&world, &["pvc/going"]).run().exits(2);
    let receiver = Receiver::start(true);
    let names = ["pvc/going", "pvc/retained", "pvc/kept", "pvc/owned", "pvc/used", "pvc/typo", "-n", "ci"];
    let run = discard(&world, &names).env("EBS_JANITOR_WEBHOOK_URL", &receiver.url()).run().exits(1);
    assert_mentions(
        &run.stderr,
        &["ci/kept", "belongs to StatefulSet/db", "uses its claim", "pvc/typo -n ci does not exist"],
    );
    for disk in [&going, &retained] {
        assert!(world.kube.find(&disk.claim).is_none() && world.is_deleted(disk));
        assert_eq!(world.last_snapshot_of(disk).tags["ebs-janitor/snapshot-retention"], "2592000s");
        world.await_cleared(disk);
    }
    for disk in [&kept, &owned, &used] {
        assert!(world.kube.is_intact(&disk.claim) && world.ec2.steps(disk).is_empty());
    }
    assert_eq!(receiver.take().iter().map(|digest| elements(&digest["volumes"]).len()).sum::<usize>(), 2);
}

#[test]
fn a_discard_that_is_killed_at_any_write_is_finished_by_running_it_again() {
    let world = World::new();
    let disks = ["data-0", "data-1", "data-2"].map(|name| idle(&world, name));
    world.start_controllers();
    let relay = world.relay();
    for (n, path) in ["/persistentvolumes/", "/pods/", "/persistentvolumeclaims/"].into_iter().enumerate() {
        let disk = disks[n].clone();
        finished_pod(&world, &disk);
        let (name, earlier) = (format!("pvc/data-{n}"), relay.requests().len());
        let run = discard(&world, &[&name, "-n", "ci"]).spawn();
        let pid = run.pid();
        relay.after(move |request| {
            if request.is_write() && request.path.contains(path) {
                send_signal(pid, "KILL");
            }
        });
        assert_eq!(run.finish().code, None);
        relay.clear_hooks();
        assert!(relay.requests().len() > earlier && !world.is_deleted(&disk));
        discard(&world, &[&name, "-n", "ci"]).run().exits(0);
        world.await_cleared(&disk);
        discard(&world, &[&name, "-n", "ci"]).run().exits(0);
    }
}

#[test]
fn a_pod_that_slips_in_is_reported_and_the_pv_stays_taken_over() {
    let world = World::new();
    world.start_controllers();
    let disk = idle(&world, "data");
    let (finished, kube) = (finished_pod(&world, &disk), world.kube.clone());
    let late = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "ci", "name": "late"},
        "spec": {"nodeName": world.worker.node.name, "containers": [{"name": "main", "image": "main"}],
                 "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    });
    world.relay().after(move |request| {
        if request.method == "DELETE" && request.path.ends_with(&finished.name) {
            kube.create(late.clone());
        }
    });
    let run = discard(&world, &["pvc/data", "-n", "ci"]).run().exits(1);
    assert_mentions(&run.stderr, &["ci/data is Terminating", "pod late", "stays taken over"]);
    world.sweep().run().exits(0);
    world.janitor(&["hand-back"]).run();
    assert_eq!(world.kube.get(&disk.pv)["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"], "ebs-janitor");
    assert!(!world.is_deleted(&disk));
}

#[test]
fn a_timer_warns_once_and_takes_the_claim_only_when_the_warning_is_over() {
    let world = World::new();
    world.start_controllers();
    let [going, opted_out, mistyped] = ["going", "opted-out", "mistyped"].map(|name| idle(&world, name));
    world.kube.annotate(&mistyped.claim, "ebs-janitor/expire-after", Some("30"));
    world.kube.patch(&Handle::new("v1", "Namespace", None, "ci"), json!({"metadata": {"labels": {"team": "build"}}}));
    let forecast = world.audit().config(json!({"idle": {"namespaces": ["ci"]}})).run().exits(0).report();
    assert!(forecast.action(&going) == "none" && time(&forecast.row(&going)["expires"]) > Timestamp::now() + DAY * 6);

    let receiver = Receiver::start(true);
    let sweep = || expiring(&world).env("EBS_JANITOR_WEBHOOK_URL", &receiver.url()).run().exits(0);
    sweep();
    let expires = time(&annotation(&world, &going));
    let digests = receiver.take();
    let namespace = &digests[0]["namespaces"][0];
    assert_eq!((&digests[0]["event"], &namespace["labels"]["team"]), (&json!("expiring"), &json!("build")));
    assert_eq!(elements(&namespace["claims"]).len(), 2);
    assert_mentions(&json!(world.kube.events_about(&going.claim)).to_string(), &["ClaimExpiring"]);
    assert_mentions(&json!(world.kube.events_about(&mistyped.claim)).to_string(), &["InvalidExpireAfter"]);
    world.run_kubectl_as_printed(text(
        &elements(&namespace["claims"]).iter().find(|it| it["name"] == "opted-out").unwrap()["keepCommand"],
    ));

    until("the warning is over", || Timestamp::now() > expires + std::time::Duration::from_secs(1));
    sweep();
    world.await_cleared(&going);
    assert!(world.kube.find(&going.claim).is_none() && annotation(&world, &opted_out).is_null());
    assert!([&opted_out, &mistyped].iter().all(|disk| world.kube.is_intact(&disk.claim)));
}

#[test]
fn the_chart_grants_the_deletion_of_claims_only_with_the_policy() {
    let world = World::new();
    let doctor = |rights| {
        world.janitor(&["doctor", "--no-dry-run"]).config(json!({"idle": {"action": "delete"}})).rights(rights).run()
    };
    assert_mentions(
        &doctor(Rights::enforce()).exits(1).stdout,
        &["delete persistentvolumeclaims", "idle.action=delete"],
    );
    doctor(Rights::chart(&["config.dryRun=false", "config.idle.action=delete"])).exits(0);
}

#[test]
fn a_stateful_set_that_is_scaled_up_again_finds_its_restored_disk() {
    let world = World::new();
    let _controllers = world.start_controllers_with_stateful_sets();
    let disk = idle(&world, "data-db-0");
    let (labels, helm) = (json!({"app": "db"}), json!({"meta.helm.sh/release-name": "db"}));
    world.kube.patch(&disk.claim, json!({"metadata": {"labels": labels, "annotations": helm}}));
    let mut claim_spec = world.kube.get(&disk.claim)["spec"].clone();
    claim_spec.as_object_mut().unwrap().remove("volumeName");
    let container = json!({"name": "main", "image": "main", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let set = world.kube.create(json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"namespace": "ci", "name": "db"},
        "spec": {
            "replicas": 1, "serviceName": "db", "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec}],
        },
    }));
    let (pod, scale) = (Handle::new("v1", "Pod", Some("ci"), "db-0"), |replicas: u32| {
        world.kube.patch(&set, json!({"spec": {"replicas": replicas}}));
    });
    until("the StatefulSet has its pod", || world.kube.find(&pod).is_some());
    assert_eq!(expiring(&world).run().exits(0).report().action(&disk), "none");
    scale(0);
    until("the pod has gone", || world.kube.find(&pod).is_none());
    assert_mentions(text(&expiring(&world).run().exits(0).report().row(&disk)["message"]), &["gets an empty disk"]);
    let_pass(5);
    expiring(&world).run().exits(0);
    world.await_cleared(&disk);

    let manifest = world.janitor(&["restore", "ci/data-db-0"]).rights(Rights::Admin).run().exits(0).stdout;
    let claim = world.kube.create(serde_yaml::from_str(&manifest).unwrap());
    scale(1);
    until("the pod is back", || world.kube.find(&pod).is_some());
    until("its claim is bound", || world.kube.get(&claim)["status"]["phase"] == "Bound");
    let restored = world.kube.get(&claim);
    assert!(text(&restored["spec"]["volumeName"]).starts_with("restored-"));
    assert_eq!(
        (&restored["metadata"]["labels"], &restored["metadata"]["annotations"]["meta.helm.sh/release-name"]),
        (&labels, &json!("db"))
    );
}
