//! Pods that cannot start, and VolumeAttachments that cannot end.

use std::fs;

use crate::harness::*;

fn pending(world: &World, disk: &Disk) -> Handle {
    world.pod_with(disk, json!({"spec": {"nodeName": world.worker.node.name}, "status": {"phase": "Pending"}}))
}

fn causes(finished: Finished) -> Vec<String> {
    let rows = finished.exits(0).json();
    let mut causes = Vec::from_iter(
        elements(&rows["stuck"]).iter().map(|row| format!("{} {}", text(&row["kind"]), text(&row["cause"]))),
    );
    causes.sort();
    causes
}

/// Stages one object for each entry of `CAUSES`, and returns the VolumeAttachment whose PV is gone.
fn stage_trouble(world: &World) -> Handle {
    let refused = world.disk().bound();
    world.kube.set_status(
        &world.volume_attachment(&refused, &world.worker),
        json!({"attached": false, "attachError": {"message": "no device"}}),
    );
    pending(world, &refused);
    let denied = world.volume_attachment(&world.disk().on(&world.worker).bound(), &world.worker);
    world.kube.set_status(&denied, json!({"detachError": {"message": "not allowed"}}));
    world.kube.delete(&denied);
    let in_another_zone = world.disk().volume(|volume| volume.shape.zone = "us-east-1f".into()).bound();
    world.pod_with(&in_another_zone, json!({}));
    let draining = world.host();
    let widowed = world.volume_attachment(&world.disk().untracked(), &draining);
    world.kube.patch(&draining.node, json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}}));
    world.kube.delete(&draining.node);
    widowed
}

const CAUSES: [&str; 5] = [
    "Node attachments-remaining",
    "Pod attach-error",
    "Pod no-node-in-zone",
    "VolumeAttachment detach-error",
    "VolumeAttachment pv-gone",
];

#[test]
fn stuck_explain_and_the_gauge_name_each_cause_and_every_command_is_aimed_at_this_cluster() {
    let world = World::new();
    let widowed = stage_trouble(&world);
    assert_eq!(causes(world.janitor(&["stuck", "-o", "json"]).run()), CAUSES);

    let table = world.janitor(&["stuck"]).run().exits(0).stdout;
    assert_mentions(&table, &["\"no device\"", "\"not allowed\"", "What ends it"]);
    let commands = Vec::from_iter(table.lines().filter_map(|line| line.trim().strip_prefix("next: ")));
    let is_aimed = |command: &&str| {
        command.contains(if command.starts_with("aws") { "--region us-east-1" } else { "--context test" })
    };
    assert!(commands.len() >= 4 && commands.iter().all(is_aimed), "{commands:#?}");

    let chain = world.janitor(&["explain", &format!("volumeattachment/{}", widowed.name)]).run().exits(0).stdout;
    assert_mentions(&chain, &["but EC2 shows vol-", "pv-gone", "unless staleRecords.action"]);
    let service = world.service().config(json!({"dryRun": true})).spawn();
    service.await_metric("ebs_janitor_stuck_objects", &[r#"kind="VolumeAttachment""#, r#"cause="pv-gone""#], 1.0);
}

#[test]
fn a_must_gather_folder_gives_the_causes_that_need_no_ec2_and_guesses_at_none() {
    let world = World::new();
    stage_trouble(&world);
    let unseen = world.disk().bound();
    let root = world.folder.join("must-gather.local.1/image-sha256-0");
    let save = |path: String, object: &Value| {
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        fs::write(root.join(path), format!("---\n{}", serde_yaml::to_string(object).unwrap())).unwrap();
    };
    let list = |path: &str| {
        let mut list = world.kube.try_send("GET", path, None).unwrap().1;
        let head = json!({"apiVersion": list["apiVersion"], "kind": text(&list["kind"]).trim_end_matches("List")});
        list["items"].as_array_mut().unwrap().iter_mut().for_each(|item| merge(item, head.clone()));
        list
    };
    for (folder, api) in [
        ("core/persistentvolumes", "/api/v1"),
        ("core/nodes", "/api/v1"),
        ("storage.k8s.io/volumeattachments", "/apis/storage.k8s.io/v1"),
    ] {
        for object in elements(&list(&format!("{api}/{}", folder.rsplit('/').next().unwrap()))["items"]) {
            save(format!("cluster-scoped-resources/{folder}/{}.yaml", text(&object["metadata"]["name"])), object);
        }
    }
    for namespace in
        elements(&list("/api/v1/namespaces")["items"]).iter().filter(|it| it["metadata"]["name"] != *unseen.namespace)
    {
        let name = text(&namespace["metadata"]["name"]);
        save(format!("namespaces/{name}/{name}.yaml"), namespace);
        for kind in ["pods", "persistentvolumeclaims"] {
            save(format!("namespaces/{name}/core/{kind}.yaml"), &list(&format!("/api/v1/namespaces/{name}/{kind}")));
        }
    }
    fs::write(root.join("timestamp"), "not a listing").unwrap();

    let folder = root.parent().unwrap().to_str().unwrap();
    let offline = world.janitor(&["stuck", "-o", "json", "--from", folder]).env("KUBECONFIG", "/nonexistent").run();
    assert_mentions(&offline.stdout, &["The files hold none of: EC2 volumes"]);
    assert_eq!(causes(offline), CAUSES);
    assert!(world.ec2.calls().is_empty());
}

#[test]
fn only_records_that_ec2_contradicts_go_and_only_when_asked_and_after_the_grace_period() {
    let world = World::new();
    let record = |disk: &Disk| world.volume_attachment(disk, &world.worker);
    let deleted = |disk: &Disk| Some(record(disk)).inspect(|record| world.kube.delete(record)).unwrap();
    let untagged = || world.disk().volume(|volume| volume.tags.clear());
    let (free, gone, mounted) = (world.disk().bound(), untagged().untracked(), world.disk().bound());
    world.ec2.account().volumes.remove(&gone.id);
    world.report_in_use(&mounted, &world.worker);
    let stale = [record(&gone), record(&untagged().untracked()), deleted(&free)];
    let sound = [
        record(&world.disk().bound()),
        record(&untagged().on(&world.worker).untracked()),
        deleted(&world.disk().on(&world.worker).bound()),
        deleted(&world.disk().tag(KEEP, "true").bound()),
        deleted(&mounted),
    ];
    let exist = |records: &[Handle]| records.iter().filter(|record| world.kube.find(record).is_some()).count();
    let asked = json!({"staleRecords": {"action": "delete"}, "released": {"action": "report"}});

    world.sweep().run().exits(0);
    let report = world.sweep().config(asked.clone()).config(json!({"gracePeriod": "1h"})).run().exits(0).json();
    // During the grace period, the three stale records still exist, and the report lists all three.
    assert_eq!((exist(&stale), elements(&report["recordsToDelete"]).len()), (3, 3));
    assert!(world.kube.get(&stale[0])["metadata"]["annotations"]["ebs-janitor/stale"].is_string());
    world.audit().config(asked.clone()).args(&["--fail-on-orphans"]).run().exits(3);

    let report = world.sweep().config(asked).run().exits(0).json();
    // The three stale records are gone and reported as deleted. The five sound records remain.
    assert_eq!((exist(&stale), exist(&sound), elements(&report["deletedRecords"]).len()), (0, 5, 3));
    assert!(world.ec2.writes().is_empty() && world.kube.is_intact(&free.pv));
    let history = world.janitor(&["history", free.id.as_str()]).run().exits(0).stdout;
    assert_mentions(&history, &["delete VolumeAttachment csi-", "EC2 shows that its volume is free"]);
    let events = world.kube.try_send("GET", "/api/v1/namespaces/default/events", None).unwrap().1;
    assert_mentions(&events.to_string(), &["StaleRecordDeleted"]);
}
