//! The steps from snapshot to cleared records, and what stops them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{harness::*, model::VolumeState};

const PROVISIONER_FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

#[test]
fn a_stuck_volume_is_snapshotted_detached_forced_and_deleted_with_an_event_for_each() {
    let world = World::new();
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(3);
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let slow = world.disk().on(&world.worker).on_detach(DetachResponse::Slow(Duration::from_secs(2))).released();
    let free = world.disk().released();

    world.sweep().run().exits(0);

    assert_eq!(
        world.ec2.steps(&stuck),
        ["CreateSnapshot", "DetachVolume", "ForceDetach", "CreateSnapshot", "DeleteVolume"]
    );
    assert_eq!(world.ec2.steps(&slow), ["CreateSnapshot", "DetachVolume", "CreateSnapshot", "DeleteVolume"]);
    assert_eq!(world.ec2.steps(&free), ["CreateSnapshot", "DeleteVolume"]);
    for disk in [&stuck, &slow, &free] {
        world.assert_cleared(disk);
        world.assert_steps_kept_their_order(disk);
    }
    let events = world.kube.events_about(&stuck.pv);
    let reasons = events.iter().map(|event| text(&event["reason"]).to_lowercase()).collect::<Vec<_>>().join(" ");
    assert_mentions(&reasons, &["mark", "snapshot", "detach", "force", "delet"]);
    let on_node = world.kube.events_about(&world.worker.node);
    assert_eq!(on_node.len(), 1, "{on_node:?}");
    assert_eq!(on_node[0]["type"], "Warning");
    assert_mentions(text(&on_node[0]["message"]), &[stuck.id.as_str()]);
}

#[test]
fn records_go_after_the_volume_and_keep_the_finalizers_of_others() {
    let world = World::new();
    world.ec2.account().behaviour.deleting_lasts = Duration::from_secs(3);
    let with_finalizers =
        |names: &[&str]| world.disk().on(&world.worker).pv(json!({"metadata": {"finalizers": names}}));
    let orphan = with_finalizers(&[PROVISIONER_FINALIZER, "external-attacher/ebs-csi-aws-com"]).released();
    let attachment = world.volume_attachment(&orphan, &world.worker);
    let backed_up = with_finalizers(&[PROVISIONER_FINALIZER, "backup.example.com/hold"]).released();
    let deletes = Arc::new(Mutex::new(Vec::new()));
    let (ec2, id, seen) = (world.ec2.clone(), orphan.id.clone(), deletes.clone());
    world.relay().after(move |request| {
        if request.method == "DELETE" {
            seen.lock().unwrap().push((request.clone(), ec2.account().volumes.contains_key(&id)));
        }
    });

    world.sweep().run().exits(0);

    world.assert_cleared(&orphan);
    assert!(world.kube.find(&attachment).is_none());
    let mut deletes = deletes.lock().unwrap().clone();
    deletes.retain(|(request, _)| request.path != backed_up.pv.path);
    assert_eq!(deletes.len(), 2, "{deletes:?}");
    for ((request, volume_existed), record) in deletes.iter().zip([&attachment, &orphan.pv]) {
        assert_eq!((&request.path, volume_existed), (&record.path, &false));
        assert_eq!(serde_json::from_str::<Value>(&request.body).unwrap()["preconditions"]["uid"], record.uid);
    }
    let left = world.kube.get(&backed_up.pv)["metadata"]["finalizers"].clone();
    assert_eq!(left, json!(["backup.example.com/hold", "kubernetes.io/pv-protection"]));
    assert_eq!(world.audit().run().exits(0).report().reason(&backed_up), "blocked-by-finalizer");
}

#[test]
fn only_the_released_pv_of_a_vanished_volume_is_removed_and_without_grace_or_budget() {
    let world = World::new();
    let vanished = world.disk().released();
    let attachment = world.volume_attachment(&vanished, &world.worker);
    let kept = world.disk().pv(json!({"metadata": {"annotations": {KEEP: "true"}}})).released();
    let lost = world.disk().bound();
    let abroad = world.disk().volume(|volume| volume.shape.zone = "eu-north-1b".into()).released();
    world.ec2.account().volumes.clear();
    let hidden = world.disk().volume(|volume| volume.managed = true).released();

    world.sweep().config(json!({"released": {"action": "detach"}})).run().exits(0);
    world.assert_untouched(&vanished);

    let strict = json!({"gracePeriod": "1h", "limits": {"deletesPerHour": 0}});
    let report = world.sweep().config(strict).run().exits(0).report();
    assert_eq!((report.action(&vanished), report.reason(&vanished)), ("delete", "vanished"));
    assert!(world.kube.is_removed(&vanished.pv) && world.kube.is_removed(&attachment));
    for (disk, reason) in [(kept, "keep"), (lost, "lost"), (abroad, "other-region"), (hidden, "aws-managed")] {
        assert_eq!(report.reason(&disk), reason);
        world.assert_untouched(&disk);
    }
}

#[test]
fn released_action_stops_at_report_then_at_detach_then_deletes() {
    let world = World::new();
    let orphan = world.orphan();
    let attachment = world.volume_attachment(&orphan, &world.worker);
    let sweep = |action: &str| world.sweep().config(json!({"released": {"action": action}})).run().exits(0).report();

    let report = sweep("report");
    assert_eq!((report.action(&orphan), report.reason(&orphan)), ("none", "released"));
    world.assert_nothing_written(&orphan);

    sweep("detach");
    assert_eq!(world.ec2.steps(&orphan), ["CreateSnapshot", "DetachVolume", "CreateSnapshot"]);
    assert_eq!(world.volume(&orphan).state, VolumeState::Available);
    assert!(world.kube.is_intact(&orphan.pv) && world.kube.is_intact(&attachment));
    assert_mentions(text(&sweep("detach").row(&orphan)["message"]), &[&attachment.name]);

    assert_eq!(sweep("delete").action(&orphan), "delete");
    assert_eq!(world.ec2.steps(&orphan), ["CreateSnapshot", "DetachVolume", "CreateSnapshot", "DeleteVolume"]);
    world.assert_cleared(&orphan);
}

#[test]
fn a_rescue_stops_the_next_step_however_far_the_work_has_got() {
    let world = World::new();
    let stuck = || world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let (tagged, retained, remounted, pinned) = (world.orphan(), world.orphan(), stuck(), stuck());
    let unrescued = world.orphan();
    let (ec2, id) = (world.ec2.clone(), tagged.id.clone());
    world.ec2.on_step("CreateSnapshot", &tagged, move || {
        ec2.account().volumes.get_mut(&id).unwrap().tags.insert(KEEP.into(), "true".into());
    });
    let patch_on = |step, disk: &Disk, path: String, patch: Value| {
        let kube = world.kube.clone();
        world.ec2.on_step(step, disk, move || drop(kube.send("PATCH", &path, Some(&patch))));
    };
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    patch_on("DetachVolume", &retained, retained.pv.path.clone(), retain);
    let in_use = json!({"status": {"volumesInUse": [remounted.unique_name()]}});
    patch_on("DetachVolume", &remounted, format!("{}/status", world.worker.node.path), in_use);
    patch_on("ForceDetach", &pinned, pinned.pv.path.clone(), json!({"metadata": {"annotations": {KEEP: "true"}}}));

    world.sweep().run().exits(0);

    assert_eq!(world.ec2.steps(&tagged), ["CreateSnapshot"]);
    assert_eq!(world.ec2.steps(&retained), ["CreateSnapshot", "DetachVolume"]);
    assert_eq!(world.ec2.steps(&remounted), ["CreateSnapshot", "DetachVolume"]);
    assert_eq!(world.ec2.steps(&pinned), ["CreateSnapshot", "DetachVolume", "ForceDetach"]);
    for disk in [tagged, retained, remounted, pinned] {
        assert!(world.kube.is_intact(&disk.pv));
        assert_eq!(world.mark(&disk), None);
    }
    world.assert_cleared(&unrescued);
}

#[test]
fn the_hourly_budget_is_shared_between_hosts_until_a_flag_raises_it() {
    let world = World::new();
    let orphans: Vec<_> = (0..5).map(|_| world.orphan()).collect();
    let frugal = world.janitor(&["--once"]).config(json!({"limits": {"deletesPerHour": 2}}));
    let deleted = || orphans.iter().filter(|disk| world.is_deleted(disk)).count();

    assert_mentions(&frugal.clone().run().exits(0).stdout, &["--deletes-per-hour"]);
    frugal.clone().master("b").run().exits(0);
    assert_eq!(deleted(), 2);
    orphans.iter().filter(|disk| !world.is_deleted(disk)).for_each(|disk| world.assert_untouched(disk));

    frugal.args(&["--deletes-per-hour", "4"]).run().exits(0);
    assert_eq!(deleted(), 4);
}
