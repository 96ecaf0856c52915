//! Becoming a PV's deleter, and handing it back.

use std::time::Duration;

use crate::harness::*;

const BY: &str = "pv.kubernetes.io/provisioned-by";
const MIGRATED: &str = "pv.kubernetes.io/migrated-to";

fn migrated(world: &World) -> Disk {
    world.disk().in_tree().on(&world.worker).pv(json!({"metadata": {"annotations": {MIGRATED: CSI_DRIVER}}})).failed()
}

/// The annotations of the disk's PV, without the mark.
fn annotations(world: &World, disk: &Disk) -> Value {
    let mut all = world.kube.get(&disk.pv)["metadata"]["annotations"].take();
    all.as_object_mut().unwrap().remove(MARK);
    all
}

fn is_taken(world: &World, disk: &Disk) -> bool {
    let all = annotations(world, disk);
    all[BY] == "ebs-janitor" && all[MIGRATED].is_null()
}

#[test]
fn due_pvs_are_taken_over_whatever_the_budget_and_come_back_as_they_were() {
    let world = World::new();
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(3600);
    let (rescued, one, other) = (migrated(&world), migrated(&world), world.orphan());
    let disks = [&rescued, &one, &other];
    let before = disks.map(|disk| annotations(&world, disk));
    let service = world.service().config(json!({"limits": {"deletesPerHour": 0}})).spawn();
    until("three are taken over", || disks.iter().all(|disk| is_taken(&world, disk)));
    assert!(world.ec2.writes().is_empty());
    assert_eq!(world.audit().run().exits(0).report().row(&one)["takenOver"], true);

    world.kube.patch(&rescued.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    until("the rescued PV is handed back", || annotations(&world, &rescued) == before[0]);
    service.terminate().exits(0);
    let advice = world.janitor(&["doctor"]).run().stdout;
    assert_mentions(&advice, &["taken over 2 PVs, and no janitor leads"]);

    let without_aws = |janitor: Janitor| janitor.env("AWS_ENDPOINT_URL", "http://127.0.0.1:9").run();
    assert_mentions(&world.janitor(&["hand-back", "--dry-run"]).run().exits(0).stdout, &["2 PVs"]);
    assert_mentions(&without_aws(world.janitor(&["hand-back"])).exits(1).stderr, &["name the volume"]);
    assert!(is_taken(&world, &one) && is_taken(&world, &other));
    let named = without_aws(world.janitor(&["hand-back", one.id.as_str(), "vol-00000000"])).exits(1);
    assert_mentions(&named.stderr, &["vol-00000000"]);
    assert!(!is_taken(&world, &one) && is_taken(&world, &other));

    let is_refused = |why: &str| {
        assert_mentions(&world.janitor(&["hand-back"]).run().exits(1).stderr, &[&other.pv.name, why]);
        assert!(is_taken(&world, &other));
    };
    world.kube.annotate(&other.pv, KEEP, Some("true"));
    is_refused(KEEP);
    world.kube.annotate(&other.pv, KEEP, None);
    world.edit_volume(&other, |volume| _ = volume.tags.insert(KEEP.into(), "true".into()));
    is_refused(KEEP);
    world.edit_volume(&other, |volume| _ = volume.tags.remove(KEEP));
    let mut rescue = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "rescue"}});
    rescue["spec"] = world.kube.get(&other.pv)["spec"].take();
    (rescue["spec"]["claimRef"], rescue["spec"]["persistentVolumeReclaimPolicy"]) = (json!(null), json!("Retain"));
    let rescue = world.kube.create(rescue);
    is_refused("another PV wants");
    world.kube.purge(&rescue);
    world.as_printed(&advice, "hand-back").run().exits(0);
    assert_eq!(disks.map(|disk| annotations(&world, disk)), before);
    let history = world.janitor(&["history", one.id.as_str()]).run().exits(0).stdout;
    assert_mentions(&history, &["take the PV over", "hand the PV back", "ordered by"]);
}

#[test]
fn a_kept_pv_is_taken_over_so_that_its_provisioner_cannot_delete_it() {
    let world = World::new();
    let kept = world.disk().on(&world.worker).tag(KEEP, "true").released();

    world.sweep().run().exits(0);

    assert!(is_taken(&world, &kept));
    world.assert_untouched(&kept);
}

#[test]
fn a_keep_tag_during_the_detach_leaves_the_pv_taken_over() {
    let world = World::new();
    let (disk, ec2) = (world.orphan(), world.ec2.clone());
    let id = disk.id.clone();
    world.ec2.on_step("DetachVolume", &disk, move || {
        ec2.account().volumes.get_mut(&id).unwrap().tags.insert(KEEP.into(), "true".into());
    });
    world.sweep().config(json!({"released": {"action": "detach"}})).run().exits(0);
    assert!(is_taken(&world, &disk) && !world.is_deleted(&disk));
}

#[test]
fn under_detach_it_is_handed_back_once_free_and_its_deletion_is_counted_and_journalled() {
    let world = World::new();
    let disk = migrated(&world);
    let before = annotations(&world, &disk);
    let service = world.service().config(json!({"released": {"action": "detach"}})).spawn();
    world.await_step(&disk, "CreateSnapshot");
    assert!(is_taken(&world, &disk));
    until("it is handed back", || annotations(&world, &disk) == before);
    assert!(world.volume(&disk).attachments.is_empty());

    world.ec2.account().volumes.remove(&disk.id);
    world.kube.purge(&disk.pv);
    until("it is counted", || service.metric("ebs_janitor_volumes_deleted_total", &[]) == Some(1.0));
    assert_mentions(&world.janitor(&["history", "--all"]).run().exits(0).stdout, &["see Kubernetes delete the volume"]);
}

#[test]
fn a_pv_that_changes_after_the_read_is_not_taken_over_and_one_that_may_not_be_is_still_cleared() {
    let world = World::new();
    let (rescued, refused, relay, kube) = (world.orphan(), world.orphan(), world.relay(), world.kube.clone());
    let (pv, path) = (rescued.pv.clone(), refused.pv.path.clone());
    relay.refuse(403, move |request| {
        let takes_over = request.body.contains("taken-over");
        if takes_over && request.path == pv.path {
            tokio::task::block_in_place(|| {
                kube.patch(&pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}))
            });
        }
        takes_over && request.path == path
    });
    let finished = world.sweep().run().exits(0);
    assert!(!is_taken(&world, &rescued));
    world.assert_untouched(&rescued);
    world.assert_cleared(&refused);
    assert_mentions(&finished.stderr, &["cannot be taken over"]);
}
