//! Volumes that are wanted, but not by the node that they are attached to.

use crate::{harness::*, model::VolumeState};

fn detaching(world: &World) -> Janitor<'_> {
    world.sweep().config(json!({"staleAttachments": {"action": "detach"}}))
}

#[test]
fn they_are_reported_until_asked_for_then_detached_after_grace_and_never_deleted() {
    let world = World::new();
    let (old, new) = (&world.worker, world.host());
    let bound = || world.disk().on(old).bound();
    let left_behind = bound();
    world.pod(&left_behind, &new);
    let being_detached = bound();
    let record = world.volume_attachment(&being_detached, old);
    world.kube.delete(&record);
    let stale = [left_behind, being_detached, world.disk().on(old).retain().released()];
    let wanted = [(); 4].map(|()| bound());
    world.pod(&wanted[0], old);
    world.report_in_use(&wanted[1], old);
    world.report_attached(&wanted[2], old);
    world.volume_attachment(&wanted[3], old);

    let by_default = world.sweep().run().exits(0).report();
    detaching(&world).config(json!({"gracePeriod": "1h"})).args(&["--grace-period", "0s"]).run().exits(0);
    for disk in &stale {
        assert_eq!((by_default.action(disk), by_default.reason(disk)), ("none", "stale-attachment"));
        world.assert_untouched(disk);
    }

    let report = detaching(&world).run().exits(0).report();
    for disk in &stale {
        assert_eq!(report.action(disk), "detach");
        assert_eq!(world.ec2.steps(disk), ["DetachVolume"]);
        assert_eq!(world.volume(disk).state, VolumeState::Available);
        assert!(world.kube.is_intact(&disk.pv));
    }
    wanted.iter().for_each(|disk| world.assert_untouched(disk));
    wanted[2..].iter().for_each(|disk| report.assert_held_only_by(disk, "still-listed"));
    assert!(world.kube.find(&record).is_some(), "the attacher of a live node clears its own records");
}

#[test]
fn force_and_the_clearing_of_records_are_only_for_a_host_that_is_down() {
    let world = World::new();
    let down = world.stopped_host();
    let busy = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).bound();
    let [yielding, wedged] = [(); 2].map(|()| world.disk().on(&down).bound());
    let records = [&yielding, &wedged].map(|disk| world.volume_attachment(disk, &down));
    world.pod(&yielding, &down);
    world.report_in_use(&yielding, &down);
    world.ec2.account().detach_responses.insert(wedged.id.clone(), DetachResponse::Stuck);

    let finished = detaching(&world).run().exits(1);

    assert_mentions(&finished.stderr, &[busy.id.as_str()]);
    assert_eq!(world.ec2.steps(&busy), ["DetachVolume"]);
    assert_eq!(world.ec2.steps(&yielding), ["DetachVolume"]);
    assert_eq!(world.ec2.steps(&wedged), ["DetachVolume", "ForceDetach"]);
    assert!(records.iter().all(|record| world.kube.find(record).is_none()));
    assert!(world.kube.is_intact(&yielding.pv) && world.kube.is_intact(&wedged.pv));
}
