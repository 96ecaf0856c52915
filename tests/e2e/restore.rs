//! `restore` and `restore --list`.

use std::time::Duration;

use crate::{
    harness::*,
    model::{MultiZone, Shape, SnapshotId, SnapshotState, Volume, VolumeState},
};

const KEY: &str = "arn:aws:kms:us-east-1:111122223333:key/data";

/// Deletes these disks with a sweep.
fn delete(world: &World, disks: &[&Disk]) {
    world.sweep().run().exits(0);
    for disk in disks {
        world.assert_cleared(disk);
        world.kube.purge(&disk.pv);
    }
}

fn deleted(world: &World) -> Disk {
    let disk = world.disk().claimed_as("shop", "data").released();
    delete(world, &[&disk]);
    disk
}

/// `restore` on a host that has no journal of the deletion, and whose configuration says dry run.
fn restore<'a>(world: &'a World, args: &[&str]) -> Janitor<'a> {
    world.janitor(&["restore"]).args(args).master("laptop").config(json!({"dryRun": true}))
}

fn snapshot_of(world: &World, disk: &Disk) -> SnapshotId {
    world.last_snapshot_of(disk).id
}

fn copies(world: &World) -> Vec<Volume> {
    let account = world.ec2.account();
    let is_copy = |volume: &&Volume| account.source_of(&volume.id).is_some() && volume.state != VolumeState::Deleting;
    account.volumes.values().filter(is_copy).cloned().collect()
}

fn pvs(world: &World) -> Vec<Value> {
    world.kube.list("v1", "PersistentVolume")
}

#[track_caller]
fn assert_restored_once(world: &World) {
    let (copies, pvs) = (copies(world), pvs(world));
    assert_eq!((copies.len(), pvs.len()), (1, 1), "{copies:?} {pvs:?}");
    assert_eq!(pvs[0]["spec"]["csi"]["volumeHandle"], copies[0].id.as_str());
}

fn apply(world: &World, manifest: &str) -> Handle {
    let claim: Value = serde_yaml::from_str(manifest).unwrap();
    world.namespace(text(&claim["metadata"]["namespace"]));
    world.kube.create(claim)
}

#[test]
fn the_controller_binds_a_new_claim_to_a_restored_csi_and_in_tree_volume() {
    let world = World::new();
    let fast = Shape {
        zone: "us-east-1d".into(),
        volume_type: "gp3a".into(),
        size_gib: 20,
        iops: Some(6000),
        throughput: Some(250),
        kms_key: Some(KEY.into()),
        multi_attach: false,
        outpost: Some("arn:aws:outposts:us-east-1:111122223333:outpost/op-1".into()),
        multi_zone: Some(Box::new(MultiZone {
            configuration_type: "active-standby".into(),
            standby_zones: vec!["us-east-1e".into(), "us-east-1f".into()],
        })),
        trim_on_attach: Some("enabled".into()),
    };
    let csi = (world.disk().on(&world.worker).volume(|volume| volume.shape = fast.clone()))
        .tag("team", "payments, \"EU\" ✓")
        .tag("aws:cloudformation:stack-name", "reserved")
        .pv(json!({"spec": {"volumeMode": "Block", "accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}}))
        .pv(json!({"spec": {"volumeAttributesClassName": "gold"}}))
        .released();
    // EC2 reports IOPS for a gp2 volume, but refuses them in CreateVolume, so `restore` must leave them out.
    let in_tree = (world.disk().in_tree().on(&world.worker))
        .volume(|volume| (volume.shape.volume_type, volume.shape.iops) = ("gp2".into(), Some(100)))
        .pv(json!({"spec": {"storageClassName": "old", "mountOptions": ["noatime"], "awsElasticBlockStore": {"fsType": "xfs"}}}))
        .failed();
    let before = [&csi, &in_tree].map(|disk| (world.volume(disk), world.kube.get(&disk.pv)["spec"].clone()));
    delete(&world, &[&csi, &in_tree]);
    world.start_controllers();

    let names = [csi.id.to_string(), format!("{}/data", in_tree.namespace)];
    for (name, (original, old)) in names.iter().zip(before) {
        let claim = apply(&world, &restore(&world, &[name]).run().exits(0).stdout);
        until("the claim is bound", || world.kube.get(&claim)["status"]["phase"] == "Bound");

        let pv = Handle::new("v1", "PersistentVolume", None, text(&world.kube.get(&claim)["spec"]["volumeName"]));
        let mut spec = world.kube.get(&pv)["spec"].clone();
        let copy = copies(&world).into_iter().find(|copy| spec.to_string().contains(copy.id.as_str())).unwrap();
        let mut expected: Value =
            serde_json::from_str(&old.to_string().replace(original.id.as_str(), copy.id.as_str())).unwrap();
        expected["persistentVolumeReclaimPolicy"] = "Retain".into();
        for spec in [&mut spec, &mut expected] {
            spec["claimRef"] = json!([spec["claimRef"]["namespace"], spec["claimRef"]["name"]]);
        }
        assert_eq!(spec, expected);

        let iops = if original.shape.volume_type == "gp3a" { original.shape.iops } else { None };
        assert_eq!(copy.shape, Shape { iops, ..original.shape });
        let [old_tags, new_tags] = [original.tags, copy.tags].map(|mut tags| {
            tags.retain(|key, _| !key.starts_with("aws:") && !key.starts_with("ebs-janitor/"));
            tags
        });
        assert_eq!(new_tags, old_tags);

        let again = restore(&world, &[name]).run().exits(0);
        assert_mentions(&again.stderr, &["Already restored", "bound to claim"]);
    }
    assert_eq!(copies(&world).len(), 2);
}

#[test]
fn every_name_leads_to_the_same_volume_and_even_a_pause_does_not_stop_it() {
    let world = World::new();
    let disk = deleted(&world);
    world.janitor(&["pause"]).run().exits(0);
    let first = restore(&world, &[&disk.pv.name]).run().exits(0);
    assert_mentions(&first.stderr, &["Restored", "kubectl create namespace shop", "| kubectl apply -f -"]);
    let snapshot = snapshot_of(&world, &disk);
    for args in [&[disk.id.as_str()][..], &["shop/data"], &["data", "-n", "shop"], &[snapshot.as_str()]] {
        assert_eq!(restore(&world, args).master("other").run().exits(0).stdout, first.stdout);
    }
    assert_restored_once(&world);
    assert_eq!(world.ec2.calls_where(|call| call.action == "CreateVolume").len(), 1);
    let journalled: Vec<_> = world.journal("laptop").iter().map(|e| json!([e["phase"], e["write"]["call"]])).collect();
    let calls = ["CreateVolume", "CreatePv", "UpdateState"];
    assert_eq!(journalled, calls.map(|call| [json!(["intent", call]), json!(["done", call])]).concat());
}

#[test]
fn after_a_crash_halfway_the_volume_is_no_orphan_and_another_host_finishes() {
    let world = World::new();
    let disk = deleted(&world);
    world.ec2.account().behaviour.creating_lasts = Duration::from_secs(3600);
    let crashing = restore(&world, &[disk.id.as_str()]).spawn();
    let copy = await_some("the volume is made", || copies(&world).pop());
    crashing.signal("KILL");
    crashing.finish();
    world.ec2.account().volumes.get_mut(&copy.id).unwrap().state = VolumeState::Available;
    assert_eq!(pvs(&world), [Value::Null; 0]);

    let leak = world.disk().untracked();
    let greedy = json!({"untracked": {"action": "delete", "gracePeriod": "0s", "maxShare": 1}});
    let report = world.sweep().config(greedy).run().exits(0).report();
    assert!(world.is_deleted(&leak));
    let row = report.rows().iter().find(|row| row["id"] == copy.id.as_str()).unwrap();
    assert_eq!((text(&row["action"]), text(&row["reason"])), ("none", "restored"));

    restore(&world, &[disk.id.as_str()]).master("other").run().exits(0);
    assert_restored_once(&world);
}

#[test]
fn a_lost_reply_and_a_rival_make_no_second_volume() {
    let world = World::new();
    let disk = deleted(&world);
    let ec2 = world.ec2.clone();
    world.ec2.after(move |call| match ec2.calls_where(|call| call.action == "CreateVolume").len() {
        1 if call.action == "CreateVolume" => Err(Refusal::new("InternalError")),
        _ => Ok(()),
    });
    // Creating the volume takes long enough for both restores to find that there is no PV yet.
    world.ec2.account().behaviour.creating_lasts = Duration::from_secs(3);
    let rivals = ["one", "two"].map(|host| restore(&world, &[disk.id.as_str()]).master(host).spawn());
    rivals.into_iter().for_each(|rival| drop(rival.finish().exits(0)));
    assert_restored_once(&world);
}

#[test]
fn a_volume_that_ec2_fails_to_finish_gets_no_pv_and_does_not_block_the_next_try() {
    let world = World::new();
    let disk = world.disk().volume(|volume| volume.shape.kms_key = Some(KEY.into())).released();
    delete(&world, &[&disk]);
    world.ec2.account().behaviour.creating_lasts = Duration::from_secs(3600);
    let doomed = restore(&world, &[disk.id.as_str()]).spawn();
    let ghost = await_some("the volume is begun", || copies(&world).pop());
    world.ec2.account().volumes.remove(&ghost.id);
    let failure = doomed.finish().exits(1);
    assert_mentions(&failure.stderr, &[ghost.id.as_str(), KEY]);
    assert_eq!((failure.stdout.as_str(), pvs(&world).len()), ("", 0));

    world.ec2.account().behaviour.creating_lasts = Duration::ZERO;
    restore(&world, &[disk.id.as_str()]).run().exits(0);
    assert_restored_once(&world);
}

#[test]
fn a_pv_whose_restored_volume_is_gone_must_go_before_another_restore() {
    let world = World::new();
    let disk = deleted(&world);
    let first = restore(&world, &[disk.id.as_str(), "-o", "json"]).run().exits(0).json();
    world.ec2.account().volumes.remove(&text(&first["volume"]).parse().unwrap());
    let refusal = restore(&world, &[disk.id.as_str()]).run().exits(1);
    assert_mentions(&refusal.stderr, &[&format!("kubectl delete pv {}", text(&first["pv"]))]);
    assert_eq!(copies(&world), []);

    world.kube.purge(&Handle::of(&pvs(&world)[0]));
    // AWS gives this error for the client token of a volume that has been deleted.
    world.ec2.refuse_first(1, "CreateVolume", "IdempotentParameterMismatch");
    restore(&world, &[disk.id.as_str()]).run().exits(0);
    assert_restored_once(&world);
}

#[test]
fn without_the_right_to_create_pvs_it_names_the_volume_that_waits() {
    let world = World::new();
    let disk = deleted(&world);
    let failure = restore(&world, &[disk.id.as_str()]).rights(Rights::audit()).run().exits(1);
    assert_mentions(&failure.stderr, &[copies(&world)[0].id.as_str(), "create persistentvolumes"]);
    restore(&world, &[disk.id.as_str()]).run().exits(0);
    assert_restored_once(&world);
}

#[test]
fn nothing_is_made_in_a_dry_run_or_without_a_journal_or_in_the_wrong_account() {
    let world = World::new();
    deleted(&world);
    let writes = world.ec2.writes().len();
    let dry = restore(&world, &["shop/data", "--dry-run"]).rights(Rights::audit()).run().exits(0);
    assert_mentions(&dry.stderr, &["Would restore", "10 GiB gp3 in us-east-1a", "$0.80 a month"]);
    assert_mentions(&dry.stdout, &["kind: PersistentVolumeClaim"]);

    let unwritable = json!({"stateDir": world.file("not-a-folder", "")});
    assert_mentions(&restore(&world, &["shop/data"]).config(unwritable).run().exits(1).stderr, &["journal"]);
    world.ec2.account().instances.clear();
    assert_mentions(&restore(&world, &["shop/data"]).run().exits(1).stderr, &["this AWS account"]);
    assert_eq!((world.ec2.writes().len(), pvs(&world).len(), world.journal("laptop").len()), (writes, 0, 0));
}

#[test]
fn a_name_that_fits_several_snapshots_or_none_restores_nothing() {
    let world = World::new();
    let disks = [(); 2].map(|()| world.disk().claimed_as("shop", "data").released());
    delete(&world, &[&disks[0], &disks[1]]);
    let [first, second] = disks.each_ref().map(|disk| snapshot_of(&world, disk));

    let several = restore(&world, &["shop/data"]).run().exits(2);
    assert_mentions(&several.stderr, &[first.as_str(), second.as_str(), "fits 2 volumes"]);
    assert_eq!(several.stdout, "");
    assert_mentions(&restore(&world, &["data"]).run().exits(1).stderr, &["shop/data", "NAMESPACE/CLAIM"]);
    assert_mentions(&restore(&world, &["blog/data"]).run().exits(1).stderr, &["no safety snapshot of blog/data"]);
    restore(&world, &["shop/*"]).run().exits(2);
    world.ec2.account().snapshots.get_mut(&first).unwrap().state = SnapshotState::Pending;
    assert_mentions(&restore(&world, &[first.as_str()]).run().exits(1).stderr, &["try again when it has finished"]);
    assert_eq!(copies(&world), []);

    restore(&world, &[second.as_str()]).run().exits(0);
    assert_eq!(
        world
            .ec2
            .account()
            .source_of(&pvs(&world)[0]["spec"]["csi"]["volumeHandle"].as_str().unwrap().parse().unwrap()),
        Some(&second)
    );
}

#[test]
fn the_list_narrows_by_namespace_or_claim_and_keeps_other_clusters_apart() {
    let world = World::new();
    let [shop, blog, theirs] = [("shop", "data"), ("blog", "posts"), ("bank", "data")]
        .map(|(namespace, claim)| world.disk().claimed_as(namespace, claim).released());
    delete(&world, &[&shop, &blog, &theirs]);
    let foreign = snapshot_of(&world, &theirs);
    let mut account = world.ec2.account();
    account.snapshots.get_mut(&foreign).unwrap().tags.insert("ebs-janitor/snapshot-cluster".into(), "other".into());
    drop(account);

    let listed = |args: &[&str]| {
        let list = restore(&world, &["--list", "-o", "json"]).args(args).rights(Rights::audit()).run().exits(0).json();
        let mut namespaces: Vec<_> =
            elements(&list["snapshots"]).iter().map(|s| text(&s["claim"]["namespace"])).collect();
        namespaces.sort();
        namespaces.join(" ")
    };
    assert_eq!(listed(&[]), "blog shop");
    assert_eq!(listed(&["-n", "blog"]), "blog");
    assert_eq!(listed(&["shop/data"]), "shop");
    assert_eq!(listed(&["data", "--all-clusters"]), "bank shop");
    let table = restore(&world, &["--list"]).run().exits(0).stdout;
    assert_mentions(
        &table,
        &["Safety snapshots of 2 volumes, about $1.00 a month at most", "in 6d23h", "Other clusters took 1 snapshot"],
    );

    assert_mentions(&restore(&world, &["bank/data"]).run().exits(1).stderr, &["another cluster", foreign.as_str()]);
    assert_mentions(&restore(&world, &[foreign.as_str()]).run().exits(0).stderr, &["Another cluster took"]);
    assert_restored_once(&world);
}

#[test]
fn a_claim_that_was_made_again_gives_way_by_the_printed_steps() {
    let world = World::new();
    let disk = deleted(&world);
    let newer = world.disk().claimed_as("shop", "data").bound();
    world.start_controllers();
    let restored = restore(&world, &[disk.id.as_str(), "-o", "json"]).run().exits(0).json();
    assert!(world.kube.is_intact(&newer.claim));

    let kubeconfig = world.file("admin", restore(&world, &[]).kubeconfig());
    let follow = |receipt: &Value| {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", text(&receipt["notes"][0]["next"])]).env("KUBECONFIG", &kubeconfig);
        output_of(shell.env("HOME", world.state_dir("laptop")));
        let claim = apply(&world, text(&receipt["claimManifest"]));
        until("the claim is bound", || world.kube.get(&claim)["status"]["phase"] == "Bound");
        claim
    };
    let claim = follow(&restored);
    assert_eq!(world.kube.get(&newer.pv)["spec"]["persistentVolumeReclaimPolicy"], "Retain");

    // The printed command also works for a restored PV whose claim is deleted again.
    world.kube.delete(&claim);
    let pv = Handle::new("v1", "PersistentVolume", None, text(&restored["pv"]));
    until("the PV is released", || world.kube.get(&pv)["status"]["phase"] == "Released");
    follow(&restore(&world, &[disk.id.as_str(), "-o", "json"]).run().exits(0).json());
    assert_eq!(copies(&world).len(), 1);
}

#[test]
fn a_disk_that_had_no_pv_is_restored_only_once_a_flag_says_what_it_holds() {
    let world = World::new();
    let disk = world.disk().untracked();
    world.sweep().config(deleting_untracked()).run().exits(0);
    let id = disk.id.as_str();
    assert!(!world.snapshots_of(&disk)[0].tags.contains_key(OWNED_TAG));

    assert_mentions(&restore(&world, &[id]).run().exits(2).stderr, &["--fs-type", "--volume-mode Block"]);
    assert_eq!(copies(&world), []);
    restore(&world, &[id, "--volume-mode", "Block", "--fs-type", "xfs"]).run().exits(2);
    let restored = restore(&world, &[id, "--volume-mode", "block"]).run().exits(0);

    assert!(restored.stderr.contains("--volume-mode Block"));
    assert_eq!(
        (&pvs(&world)[0]["spec"]["volumeMode"], copies(&world)[0].tags[OWNED_TAG].as_str()),
        (&json!("Block"), "owned")
    );
    assert_eq!(restore(&world, &[id]).run().exits(0).stdout, restored.stdout);
    restore(&world, &[id, "--fs-type", "xfs"]).run().exits(1).assert_explains(&["volumeMode Block"]);
}

#[test]
fn an_archived_snapshot_comes_with_the_command_that_brings_it_back() {
    let world = World::new();
    let disk = deleted(&world);
    world.ec2.account().snapshots.values_mut().for_each(|snapshot| snapshot.archived = true);

    restore(&world, &[disk.id.as_str()]).run().exits(1).assert_explains(&["restore-snapshot-tier"]);

    assert_eq!(restore(&world, &["--list", "-o", "json"]).run().json()["snapshots"][0]["status"], "archived");
}
