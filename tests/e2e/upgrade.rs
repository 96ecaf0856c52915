//! This build under the roles and IAM policies of release 0.1.0, and on the work that the release left half done.

use std::time::Duration;

use crate::{harness::*, iam::Policy};

/// Attaches the IAM policies of release 0.1.0: the service's to the machine `a`, and the discard's to `laptop`.
fn attach_the_first_policies(world: &World) {
    Policy::load_from("tests/golden/rights-0.1.0", "enforce").attach(world, "a");
    Policy::load_from("tests/golden/rights-0.1.0", "discard").attach(world, "laptop");
}

fn discard<'a>(world: &'a World, disk: &Disk) -> Janitor<'a> {
    world.janitor(&["discard", "--yes", disk.id.as_str()]).master("laptop").rights(Rights::FirstRelease)
}

#[test]
fn the_first_releases_roles_and_policies_still_do_all_that_they_did() {
    let world = World::new();
    attach_the_first_policies(&world);
    let (orphan, retained) = (world.orphan(), world.disk().retain().released());

    let report = world.audit().rights(Rights::FirstRelease).run().exits(0).report();
    assert_eq!(report.action(&orphan), "delete");
    let explained = world.janitor(&["explain", orphan.id.as_str()]).rights(Rights::FirstRelease).run().exits(0);
    assert_mentions(&explained.stdout, &[&orphan.pv.name]);
    let doctor = world.janitor(&["doctor"]).rights(Rights::FirstRelease).run().exits(0);
    assert_mentions(&doctor.stdout, &["configmaps/ebs-janitor-settings", "helm upgrade"]);

    discard(&world, &retained).run().exits(0);
    world.assert_cleared(&retained);
    world.sweep().rights(Rights::FirstRelease).run().exits(0);
    world.assert_cleared(&orphan);
}

#[test]
fn roles_that_cannot_read_the_charts_settings_remove_nothing_once_the_chart_publishes_any() {
    let world = World::new();
    let (orphan, retained) = (world.orphan(), world.disk().retain().released());
    let chart = render("janitor", &["replicas=0".into(), "config.protect.namespaces={project-*}".into()]);
    let published = chart
        .into_iter()
        .filter(|object| object["kind"] == "Deployment" || object["metadata"]["name"] == "ebs-janitor-settings");
    world.kube.create_all(Vec::from_iter(published));

    for janitor in [world.sweep().rights(Rights::FirstRelease), discard(&world, &retained)] {
        assert_mentions(&janitor.run().exits(1).stderr, &["get configmaps/ebs-janitor-settings"]);
    }
    for disk in [&orphan, &retained] {
        world.assert_untouched(disk);
        assert_eq!(world.mark(disk), None);
    }
    // The tag that remembers Retain only protects a volume, so it needs no settings.
    let tags = Vec::from_iter(world.ec2.writes().iter().map(|call| call.params.get("Tag.1.Key").cloned()));
    assert_eq!(tags, [Some("ebs-janitor/retained".to_owned())]);
}

#[test]
#[ignore = "needs the binary of release 0.1.0, which tests/upgrade/run builds"]
fn a_sweep_and_a_discard_that_the_first_release_began_are_finished_on_new_snapshots() {
    let released = std::env::var("FIRST_RELEASE_BINARY").expect("tests/upgrade/run sets FIRST_RELEASE_BINARY");
    let world = World::new();
    attach_the_first_policies(&world);
    let service = || world.service().rights(Rights::FirstRelease);
    let let_snapshots_take = |time| world.ec2.account().behaviour.snapshot_takes = time;
    let usual_time = world.ec2.account().behaviour.snapshot_takes;

    // The old release clears one disk, waits for a second disk to detach, and waits for the snapshots of two more.
    let old_service = service().binary(&released).config(json!({"detach": {"timeout": "1h"}})).spawn();
    let cleared = world.orphan();
    let detaching = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    world.await_cleared(&cleared);
    world.await_step(&detaching, "DetachVolume");
    // These snapshots outlast the old release, and must end, because a later snapshot completes only after them.
    let_snapshots_take(Duration::from_secs(40));
    let (snapshotting, discarded) = (world.orphan(), world.disk().retain().released());
    let old_discard = discard(&world, &discarded).binary(&released).spawn();
    world.await_step(&snapshotting, "CreateSnapshot");
    world.await_step(&discarded, "CreateSnapshot");

    old_service.terminate().exits(0);
    drop(old_discard);
    let_snapshots_take(usual_time);
    let _service = service().spawn();
    discard(&world, &discarded).run().exits(0);

    for disk in [&detaching, &snapshotting, &discarded] {
        world.await_cleared(disk);
        world.assert_steps_kept_their_order(disk);
        let formats = world.snapshots_of(disk).into_iter().map(|it| it.tags["ebs-janitor/snapshot-format"].to_string());
        assert_eq!(Vec::from_iter(formats), ["2", "3"], "{} should have one snapshot from each release", disk.id);
    }
    for disk in [&cleared, &detaching, &snapshotting, &discarded] {
        world.janitor(&["restore", disk.id.as_str()]).master("administrator").run().exits(0);
        let created = world.ec2.calls_where(|call| call.action == "CreateVolume").pop().unwrap();
        assert_eq!(created.param("SnapshotId"), Some(world.last_snapshot_of(disk).id.as_str()));
    }
}
