//! Each policy in `config/iam` allows every call of its mode, and grants nothing that no call needs.

mod evaluator;

pub use evaluator::Policy;
use evaluator::Request;

use crate::{
    harness::*,
    model::{DAY, HOUR, Tags},
};

const FOR_PV: &str = "kubernetes.io/created-for/pv/name";

#[track_caller]
fn assert_fits_exactly(world: &World, policy: &Policy) {
    let denied = world.ec2.calls_where(|call| call.error.as_deref() == Some("UnauthorizedOperation"));
    assert!(denied.is_empty(), "the policy denies {denied:#?}");
    assert_eq!(policy.spare(), [], "no call needed these");
}

/// Makes a janitor with this configuration do every kind of write that it can. Returns the orphans.
fn exercise(world: &World, config: Value) -> [Disk; 2] {
    let sweep = || drop(world.sweep().config(config.clone()).run().exits(0));
    // This disk has the tags of the CSI driver's default install, which name no cluster and no PV.
    let csi = world
        .disk()
        .without_tag(OWNED_TAG)
        .without_tag(FOR_PV)
        .on(&world.worker)
        .on_detach(DetachResponse::Stuck)
        .released();
    let in_tree = world.disk().in_tree().tag(KEEP, "false").tag("team", "payments").on(&world.worker).failed();
    let stale = world.disk().on(&world.host()).bound();
    let retained = world.disk().without_tag(FOR_PV).without_tag("CSIVolumeName").retain().bound();
    // Snapshots that look 20 hours old by the time that they complete have their retention extended.
    let ec2 = world.ec2.clone();
    world.ec2.after(move |call| {
        if call.action == "CreateSnapshot" {
            for snapshot in ec2.account().snapshots.values_mut() {
                if snapshot.volume.as_ref().map(|id| id.as_str()) == call.param("VolumeId") {
                    snapshot.started -= 20 * HOUR;
                }
            }
        }
        Ok(())
    });
    sweep();
    assert_eq!(world.ec2.steps(&stale), ["DetachVolume"]);
    assert_eq!(world.ec2.steps(&csi)[..3], ["CreateSnapshot", "DetachVolume", "ForceDetach"]);

    // The provisioner deletes what is left, a PV stops being Retain, and the snapshots expire.
    for disk in [&csi, &in_tree] {
        world.ec2.account().volumes.remove(&disk.id);
        world.kube.purge(&disk.pv);
    }
    world.kube.patch(&retained.pv, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    for snapshot in world.ec2.account().snapshots.values_mut() {
        snapshot.tags.remove("ebs-janitor/snapshot-needed-at");
        snapshot.started -= 30 * DAY;
    }
    sweep();
    [csi, in_tree]
}

#[test]
fn the_audit_policy_fits_an_audit() {
    let world = World::new();
    let policy = Policy::load("audit").attach(&world, "a");
    let (orphan, _retained) = (world.orphan(), world.disk().retain().bound());
    assert_eq!(world.audit().run().exits(0).report().action(&orphan), "delete");
    world.janitor(&["restore", "--list"]).run().exits(0);
    assert_fits_exactly(&world, &policy);
}

#[test]
fn the_detach_policy_fits_a_janitor_that_only_detaches() {
    let world = World::new();
    let policy = Policy::load("detach").attach(&world, "a");
    exercise(&world, json!({"released": {"action": "detach"}, "staleAttachments": {"action": "detach"}}));
    assert_fits_exactly(&world, &policy);
}

#[test]
fn the_enforce_policy_fits_a_janitor_that_deletes() {
    let world = World::new();
    let policy = Policy::load("enforce").attach(&world, "a");
    let (leak, rescued) = (world.disk().on(&world.worker).untracked(), world.disk().untracked());
    // `rescued` is marked as untracked and then gets `keep`, so that the janitor must remove its mark.
    world.sweep().config(json!({"untracked": {"action": "delete", "maxShare": 1}})).run().exits(0);
    assert!(world.mark(&rescued).is_some());
    world.edit_volume(&rescued, |volume| drop(volume.tags.insert(KEEP.into(), "true".into())));

    let untracked = json!({"action": "delete", "gracePeriod": "0s", "maxShare": 1});
    let orphans = exercise(&world, json!({"untracked": untracked, "staleAttachments": {"action": "detach"}}));
    assert!(orphans.iter().chain([&leak]).all(|disk| world.is_deleted(disk)));
    assert_eq!(world.mark(&rescued), None);
    assert_fits_exactly(&world, &policy);
}

#[test]
fn the_restore_policy_fits_a_restore() {
    let world = World::new();
    let disk = world.orphan();
    world.sweep().run().exits(0);
    let policy = Policy::load("restore").attach(&world, "person");
    world.janitor(&["restore", disk.id.as_str()]).master("person").run().exits(0);
    assert_fits_exactly(&world, &policy);
}

#[test]
fn the_fleet_policy_fits_a_fleet() {
    let world = World::new();
    let (policy, _idle) = (Policy::load("fleet").attach(&world, "a"), world.disk().bound());
    world.janitor(&["fleet", "--regions", "all"]).run().exits(0);
    assert_fits_exactly(&world, &policy);
    world.janitor(&["doctor", "--fleet", "--dry-run"]).run().exits(0);
    Policy::load("audit").attach(&world, "auditor");
    let diagnosis = world.janitor(&["doctor", "--fleet", "--dry-run"]).master("auditor").run().exits(1).stdout;
    assert_mentions(&diagnosis, &["denied DescribeRegions", "config/iam/fleet.json"]);
}

#[test]
fn the_discard_policy_fits_a_discard_and_doctor_tells_it_from_the_services() {
    let world = World::new();
    let (policy, _) = (Policy::load("discard").attach(&world, "a"), Policy::load("enforce").attach(&world, "service"));
    let (leftover, rescued, abandoned) =
        (world.disk().left_by(CLUSTER), world.disk().left_by(CLUSTER), world.disk().left_by("ci"));

    // `rescued` gets `keep` at the last moment. The snapshots of `abandoned` look old enough to be pinned.
    let (ec2, id) = (world.ec2.clone(), rescued.id.clone());
    world.ec2.on_step("CreateSnapshot", &rescued, move || {
        drop(ec2.account().volumes.get_mut(&id).unwrap().tags.insert(KEEP.into(), "true".into()))
    });
    let ec2 = world.ec2.clone();
    world.ec2.on_step("CreateSnapshot", &abandoned, move || {
        ec2.account().snapshots.values_mut().for_each(|it| it.started -= 20 * HOUR)
    });
    world.janitor(&["discard", "--yes", rescued.id.as_str(), abandoned.id.as_str()]).run().exits(1);
    for snapshot in world.ec2.account().snapshots.values_mut() {
        snapshot.tags.remove("ebs-janitor/snapshot-needed-at");
        snapshot.started -= 30 * DAY;
    }
    world.janitor(&["discard", "--yes", "--cluster", "ci"]).run().exits(0);
    assert_fits_exactly(&world, &policy);

    let doctor = || world.janitor(&["doctor", "--discard"]).rights(Rights::Admin);
    doctor().run().exits(0);
    let diagnosis = doctor().master("service").run().exits(1).stdout;
    assert_mentions(
        &diagnosis,
        &[&format!("ec2:DeleteVolume is denied on {}", leftover.id), "config/iam/discard.json"],
    );
}

#[test]
fn no_policy_reaches_what_is_kept_or_is_not_the_clusters() {
    let tags = |keys: &[&str]| -> Tags { keys.iter().map(|&key| (key.into(), "true".into())).collect() };
    let on = |action, kind, has: &[&str], asks: &[&str]| Request::new(action, kind, "any", &tags(has), &tags(asks));
    let ours = "ebs-janitor/snapshot-format";
    let mut forbidden = vec![
        on("DeleteSnapshot", "snapshot", &[OWNED_TAG], &[]),
        on("DeleteSnapshot", "snapshot", &[ours, KEEP], &[]),
        on("CreateSnapshot", "snapshot", &[], &["team"]),
        on("CreateVolume", "snapshot", &[OWNED_TAG], &[]),
        on("CreateVolume", "volume", &[], &["team"]),
        // The janitor must also be unable to change tags so that a forbidden resource becomes allowed.
        on("CreateTags", "volume", &[], &["CSIVolumeName", MARK]),
        on("CreateTags", "volume", &[FOR_PV, KEEP], &[KEEP]),
        on("DeleteTags", "volume", &[FOR_PV, KEEP], &[KEEP]),
        on("DeleteTags", "volume", &[FOR_PV, KEEP], &[]),
        on("CreateTags", "snapshot", &[], &[ours]),
        on("CreateTags", "snapshot", &[ours, KEEP], &[KEEP]),
        on("DeleteTags", "snapshot", &[ours, KEEP], &[KEEP]),
        on("CreateTags", "instance", &[], &[MARK]),
    ];
    forbidden.push(on("AttachVolume", "volume", &[FOR_PV, "kubernetes.io/created-for/pvc/name"], &[]));
    for action in ["CreateSnapshot", "DetachVolume", "DeleteVolume"] {
        forbidden.extend(
            [&[OWNED_TAG][..], &[FOR_PV, KEEP], &["CSIVolumeName", KEEP]].map(|has| on(action, "volume", has, &[])),
        );
    }
    for name in ["audit", "detach", "drill", "enforce", "fleet", "restore"] {
        let policy = Policy::load(name);
        forbidden.iter().for_each(|request| assert!(!policy.allows(request), "{name} allows {request:?}"));
        assert_eq!(policy.allows(&on("DeleteVolume", "volume", &[FOR_PV], &[])), name == "enforce");
    }
    // `discard.json` reaches the volumes of any cluster. A cluster's name is part of a tag's key, and no IAM condition
    // can match a key by its beginning.
    let beyond = forbidden.iter().filter(|request| Policy::load("discard").allows(request));
    let of_any_cluster = ["CreateSnapshot", "DeleteVolume"].map(|action| on(action, "volume", &[OWNED_TAG], &[]));
    assert_eq!(format!("{:?}", Vec::from_iter(beyond)), format!("{of_any_cluster:?}"));
}
