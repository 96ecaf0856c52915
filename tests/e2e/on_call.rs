//! What the person on call sees while a sweep is under way, and that the commands in it work.

use std::{fs::File, os::unix::fs::MetadataExt, time::Duration};

use crate::harness::*;

fn with_grace(janitor: Janitor) -> Janitor {
    janitor.config(json!({"gracePeriod": "30m"}))
}

fn slow_snapshots(world: &World) {
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(3600);
}

#[test]
fn status_and_the_audit_tell_of_the_leader_its_progress_and_a_pause() {
    let world = World::new();
    slow_snapshots(&world);
    let disks = [(); 3].map(|()| world.orphan());
    let config = json!({"limits": {"deletesPerHour": 1}});
    let _service = world.service().config(config.clone()).spawn();
    let (leader, same) =
        (world.await_leader(), |args: &[&str]| world.service().config(config.clone()).args(args).master("laptop"));
    until("a snapshot begins", || disks.iter().any(|disk| !world.snapshots_of(disk).is_empty()));

    let status = same(&["status", "-o", "json"]).run().exits(0).json();
    let stages = json!({"grace": 0, "waiting": 2, "snapshot": 1, "detach": 0, "force": 0, "delete": 0, "failed": 0});
    assert_eq!(
        (&status["stages"], text(&status["leader"]), &status["budget"]["left"]),
        (&stages, leader.as_str(), &json!(0))
    );
    let without_aws = same(&["status", "-o", "json"]).without_env("AWS_ACCESS_KEY_ID").run().exits(1).json();
    assert_eq!(without_aws["stages"], stages);

    let audit = same(&["audit"]).run().exits(0).stdout;
    assert!(audit.contains("snapshot running") && !audit.contains("another configuration"), "{audit}");
    assert_mentions(&world.as_printed(&audit, "status").run().exits(0).stdout, &[&leader, "0 of 1 deletions", "3 PVs"]);
    assert_mentions(&world.janitor(&["audit"]).run().exits(0).stdout, &["leads with another configuration"]);

    let paused = same(&["pause"]).run().exits(0).stdout;
    assert_mentions(&paused, &["No janitor of test (https://"]);
    assert!(text(&world.shared_state()["pause"]["by"]).contains('@'));
    assert_eq!(same(&["audit"]).run().exits(0).stdout.matches("  paused  ").count(), 3);
    assert_mentions(&world.as_printed(&paused, "resume").run().exits(0).stdout, &["Resumed the janitors of test"]);
}

#[test]
fn the_log_has_one_short_line_a_step_and_the_command_to_carry_on_carries_on() {
    let world = World::new();
    let disk = world.orphan();
    world.ec2.account().hanging_snapshots.insert(disk.id.clone());
    let sweep = with_grace(world.janitor(&["--once", "--grace-period", "0s"])).spawn();
    sweep.await_log("waiting: 1 attached, with a snapshot that is ");
    sweep.signal("INT");
    let interrupted = sweep.finish();
    let lines = Vec::from_iter(interrupted.stderr.lines());
    assert!(lines.len() <= 6 && lines.iter().all(|line| line.len() <= 160), "{lines:#?}");

    world.ec2.account().hanging_snapshots.clear();
    world.ec2.account().snapshots.values_mut().for_each(|snapshot| snapshot.state = model::SnapshotState::Completed);
    let carried_on = world.as_printed(&interrupted.stdout, "--once").run().exits(0).stdout;
    world.assert_cleared(&disk);
    world.as_printed(&carried_on, "restore").run().exits(0);
    let audit = world.janitor(&["audit"]).run().exits(0).stdout;
    assert_mentions(&audit, &["Healthy: 1 volume "]);
}

#[test]
fn a_sweep_that_meets_a_leader_points_to_an_expedite_that_works() {
    let world = World::new();
    let disk = world.orphan();
    let _service = with_grace(world.service()).spawn();
    until("it is marked", || world.mark(&disk).is_some());
    let stood_back = with_grace(world.janitor(&["--once"])).master("b").run().exits(1);
    world.as_printed(&stood_back.stderr, "expedite").run().exits(0);
    world.await_cleared(&disk);
}

#[test]
fn under_journald_a_line_has_no_time_of_its_own() {
    let world = World::new();
    let first_line = |is_journald: bool| {
        world.orphan();
        let path = world.file(&world.unique("log"), "");
        let (file, mut command) = (File::create(&path).unwrap(), world.sweep().command());
        let stream = file.metadata().map(|it| format!("{}:{}", it.dev(), it.ino() + u64::from(!is_journald))).unwrap();
        assert!(command.env("JOURNAL_STREAM", stream).stderr(file).output().unwrap().status.success());
        std::fs::read_to_string(path).unwrap()
    };
    assert!(first_line(true).starts_with(" INFO vol-") && first_line(false).starts_with("20"));
}

#[test]
fn a_message_that_many_rows_share_is_printed_once() {
    let world = World::new();
    let silent = world.instance();
    let disks = [(); 3].map(|()| world.disk().on_instance(&silent).released());
    let audit = world.janitor(&["audit"]).run().exits(0).stdout;
    assert_eq!(audit.matches("which is not a Node of this cluster").count(), 1);
    assert_mentions(&audit, &[disks[0].id.as_str(), disks[2].id.as_str(), "these 3: "]);
}
