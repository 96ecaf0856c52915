//! `discard`, of a cluster's own volumes.

use std::time::Duration;

use crate::harness::*;

fn discard<'a>(world: &'a World, disks: &[&Disk]) -> Janitor<'a> {
    world.janitor(&["discard", "--yes"]).args(&Vec::from_iter(disks.iter().map(|disk| disk.id.as_str())))
}

#[test]
fn it_takes_what_nothing_needs_names_the_rest_and_can_be_undone() {
    let world = World::new();
    let (retained, unclaimed, leftover) =
        (world.disk().retain().released(), world.disk().available(), world.disk().left_by(CLUSTER));
    let (bound, attached) = (world.disk().bound(), world.disk().on(&world.worker).retain().released());
    let (kept, unnamed) = (world.disk().tag(KEEP, "true").retain().released(), world.orphan());
    let strangers = ["vol-0123456789abcdef0", "pv/none"];
    let by_name = format!("pv/{}", retained.pv.name);
    let order =
        || discard(&world, &[&unclaimed, &leftover, &bound, &attached, &kept]).args(&[&by_name]).args(&strangers);

    assert_mentions(&order().args(&["--dry-run"]).run().exits(1).stdout, &["Would discard 3 volumes, 30 GiB"]);
    assert_mentions(&world.janitor(&["discard", &by_name]).run().exits(2).stderr, &["--yes"]);
    assert_mentions(&discard(&world, &[&leftover]).args(&["pvc/data"]).run().exits(2).stderr, &["pvc/NAME", "-n"]);
    world.assert_nothing_written(&retained);

    let run = order()
        .config(json!({"dryRun": true, "snapshot": {"enabled": false}, "limits": {"deletesPerHour": 0}}))
        .run()
        .exits(1);
    for disk in [&retained, &unclaimed, &leftover] {
        world.assert_cleared(disk);
        world.assert_steps_kept_their_order(disk);
    }
    for (disk, why) in [(&bound, "its PV is bound"), (&attached, "it is attached"), (&kept, "it has the tag")] {
        assert_mentions(&run.stderr, &[&format!("error: {}", disk.id), &format!("is not discarded: {why}")]);
        world.assert_untouched(disk);
    }
    assert_mentions(&run.stderr, &["vol-0123456789abcdef0 does not exist", "pv/none does not exist"]);
    assert_eq!((world.mark(&unnamed), world.lease()), (None, None));

    assert_mentions(&discard(&world, &[&leftover]).run().exits(0).stdout, &["gone"]);
    world.janitor(&["restore", leftover.id.as_str(), "--fs-type", "ext4"]).run().exits(0);
    assert_mentions(&run.stdout, &["ebs-janitor restore"]);
    assert_eq!(world.ec2.calls_where(|call| call.action == "CreateVolume").len(), 1);
}

#[test]
fn on_a_terminal_it_shows_what_would_go_and_asks() {
    let world = World::new();
    let disk = world.disk().retain().released();
    let answer = |text: &str| {
        let mut asking = world.janitor(&["discard", disk.id.as_str()]).on_terminal().spawn();
        until("it asks", || asking.stdout().contains("[y/N]"));
        assert_mentions(&asking.stdout(), &[disk.id.as_str(), &disk.pv.name, "$0.80 a month"]);
        asking.type_in(text);
        asking.finish()
    };
    answer("\n").exits(1);
    world.assert_nothing_written(&disk);
    assert_mentions(&answer("y\n").exits(0).stdout, &["0/1", "Discarded 1 volume"]);
    world.assert_cleared(&disk);
}

#[test]
fn after_ctrl_c_or_a_crash_a_second_run_takes_its_own_snapshot_and_a_third_clears_the_pv() {
    let world = World::new();
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(6);
    world.ec2.account().behaviour.snapshot_spacing = Duration::ZERO;
    let disk = world.disk().retain().released();
    let first = discard(&world, &[&disk]).spawn();
    world.await_step(&disk, "CreateSnapshot");
    first.signal("INT");
    assert_mentions(&first.finish().exits(1).stderr, &["interrupted"]);

    world.ec2.account().behaviour.deleting_lasts = Duration::from_secs(4);
    let second = discard(&world, &[&disk]).master("b").spawn();
    world.await_step(&disk, "DeleteVolume");
    drop(second);
    until("the volume is gone", || !world.ec2.account().volumes.contains_key(&disk.id));
    assert!(world.kube.is_intact(&disk.pv));
    discard(&world, &[&disk]).master("c").run().exits(0);
    assert!(world.is_cleared(&disk));
    assert_eq!(world.ec2.steps(&disk), ["CreateSnapshot", "CreateSnapshot", "DeleteVolume"]);
}

#[test]
fn a_volume_that_is_claimed_during_its_snapshot_stays_and_a_pause_stops_the_rest() {
    let world = World::new();
    let _service = world.service().master("leader").spawn();
    world.await_leader();
    let (wanted, unwanted, late) = (world.disk().available(), world.disk().available(), world.disk().available());
    let pending = world.claim("elsewhere", "data", None);
    let (kube, pv) = (world.kube.clone(), wanted.pv.name.clone());
    world.ec2.on_step("CreateSnapshot", &wanted, move || kube.patch(&pending, json!({"spec": {"volumeName": pv}})));
    assert_mentions(&discard(&world, &[&wanted, &unwanted]).run().exits(1).stderr, &["claim elsewhere/data exists"]);
    assert_eq!(world.ec2.steps(&wanted), ["CreateSnapshot"]);
    assert!(!world.volume(&wanted).tags.contains_key("ebs-janitor/discard"));
    world.assert_cleared(&unwanted);

    world.janitor(&["pause"]).run().exits(0);
    assert_mentions(&discard(&world, &[&late]).run().exits(1).stderr, &["paused the janitor", "ebs-janitor resume"]);
    world.assert_untouched(&late);
}

#[test]
fn a_run_that_refuses_a_volume_voids_the_snapshot_of_an_earlier_one() {
    let world = World::new();
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(4);
    world.ec2.account().behaviour.snapshot_spacing = Duration::ZERO;
    let disk = world.disk().left_by(CLUSTER);
    let first = discard(&world, &[&disk]).spawn();
    world.await_step(&disk, "CreateSnapshot");
    drop(first);
    world.edit_volume(&disk, |volume| _ = volume.tags.insert(KEEP.into(), "true".into()));
    discard(&world, &[&disk]).run().exits(1);
    world.edit_volume(&disk, |volume| _ = volume.tags.remove(KEEP));
    discard(&world, &[&disk]).run().exits(0);
    assert_eq!(world.ec2.steps(&disk), ["CreateSnapshot", "CreateSnapshot", "DeleteVolume"]);
}

#[test]
fn a_pv_that_somebody_elses_finalizer_keeps_is_a_failure() {
    let world = World::new();
    let disk = world.disk().retain().released();
    world.kube.patch(&disk.pv, json!({"metadata": {"finalizers": ["example.com/backup"]}}));
    assert_mentions(&discard(&world, &[&disk]).run().exits(1).stderr, &["its PV stays", "example.com/backup"]);
    assert!(world.is_deleted(&disk));
}

#[test]
fn an_old_pv_does_not_take_its_replacement_along() {
    let world = World::new();
    let old = world.disk().retain().released();
    let new = world.disk().pv(json!({"spec": {"csi": {"volumeHandle": old.id}}})).available();
    let run = world.janitor(&["discard", "--yes", &format!("pv/{}", old.pv.name)]).run().exits(1);
    assert_mentions(&run.stderr, &[&format!("PV {} names its volume too", new.pv.name), old.id.as_str()]);
    world.assert_nothing_written(&old);
}

#[test]
fn a_pv_that_is_bound_as_its_volume_goes_is_a_failure_with_the_way_back() {
    let world = World::new();
    let disk = world.disk().available();
    let (kube, pv) = (world.kube.clone(), disk.pv.clone());
    world.ec2.on_step("DeleteVolume", &disk, move || kube.set_status(&pv, json!({"phase": "Bound"})));
    let run = discard(&world, &[&disk]).run().exits(1);
    assert_mentions(&run.stderr, &["is deleted, but its PV stays", "Bound"]);
    assert_mentions(&run.stdout, &["restore"]);
    assert!(world.kube.is_intact(&disk.pv));
}
