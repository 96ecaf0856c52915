//! The incident that the janitor exists for: dozens of Failed PVs whose volumes stayed attached.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    harness::{account::Code, *},
    model::{AwsAction, CloudChange},
};

/// Two snapshots, a detach and a delete for each of the 54 orphans, and a force for the 6 that are stuck.
const WRITES: usize = 4 * 54 + 6;

struct Incident {
    orphans: Vec<Disk>,
    stuck: Vec<Disk>,
    live: Vec<Disk>,
}

impl Incident {
    /// Stages 21 volumes in use and 54 orphans. Six of the orphans detach only by force.
    fn stage(world: &World) -> Self {
        let hosts: Vec<_> = (0..5).map(|_| world.host()).collect();
        let mut hosts = hosts.iter().cycle();
        let mut orphan = || world.disk().in_tree().on(hosts.next().unwrap());
        let stuck: Vec<_> = (0..6).map(|_| orphan().on_detach(DetachResponse::Stuck).failed()).collect();
        let orphans = (0..48).map(|_| orphan().failed()).chain(stuck.clone()).collect();
        let in_use = |host| {
            let disk = world.disk().on(host).bound();
            world.pod(&disk, host);
            disk
        };
        Self { orphans, stuck, live: hosts.take(21).map(in_use).collect() }
    }

    fn assert_over(&self, world: &World) {
        for disk in &self.orphans {
            world.assert_cleared(disk);
            let is_stuck = self.stuck.iter().any(|stuck| stuck.id == disk.id);
            assert_eq!(
                world.ec2.steps(disk).contains(&"ForceDetach".to_owned()),
                is_stuck,
                "whether {} was forced",
                disk.id
            );
            world.assert_steps_kept_their_order(disk);
        }
        self.live.iter().for_each(|disk| world.assert_untouched(disk));
    }
}

/// Asserts that the calls keep to the rate and the burst. Time counts from `start`, because a busy machine can bunch
/// calls together but cannot make them early.
#[track_caller]
fn assert_paced(calls: &[Call], start: Instant, per_second: f64, burst: usize) {
    for (made, call) in calls.iter().enumerate() {
        let allowed = burst as f64 + per_second * (call.at - start).as_secs_f64();
        assert!((made + 1) as f64 <= allowed, "call {} came when only {allowed:.1} were allowed", made + 1);
    }
}

#[test]
fn one_sweep_clears_the_incident_within_its_limits_and_a_second_finds_nothing() {
    let world = World::new();
    let incident = Incident::stage(&world);
    let limits = json!({"reads": {"perSecond": 5, "burst": 5}, "writes": {"perSecond": 5, "burst": 3}});

    let report = world.sweep().config(json!({"limits": limits})).run().exits(0).report();

    incident.assert_over(&world);
    assert_eq!(report.rows().len(), 54 + 21);
    let calls = world.ec2.calls();
    let refused: Vec<_> = calls.iter().filter(|call| call.error.is_some()).collect();
    assert!(refused.is_empty(), "EC2 refused {refused:?}");
    assert_eq!(world.ec2.writes().len(), WRITES);
    // Writes and reads may each make 5 calls a second, with a burst of 3 writes or 5 reads.
    assert_paced(&world.ec2.writes(), calls[0].at, 5.0, 3);
    assert_paced(&world.ec2.calls_where(|call| !call.is_write())[1..], calls[0].at, 5.0, 5);
    assert_eq!(world.lease_holder(), None);

    world.sweep().master("b").run().exits(0);
    assert_eq!(world.ec2.writes().len(), WRITES);
}

/// Acts as the provisioner: tries 30 deletes a second, and removes the PV of each volume that it deletes.
fn provision(world: &World, orphans: &[Disk], stop: &AtomicBool) {
    let mut queue: std::collections::VecDeque<_> = orphans.iter().collect();
    let deadline = Instant::now() + PATIENCE;
    while !stop.load(Ordering::Relaxed) && Instant::now() < deadline {
        let Some(disk) = queue.pop_front() else { return };
        let delete = CloudChange::DeleteVolume { volume: disk.id.clone() };
        let outcome = world.ec2.account().apply("provisioner", Timestamp::now(), &delete);
        match outcome.map_err(|error| error.code) {
            Ok(_) | Err(Code::VolumeNotFound) => world.kube.purge(&disk.pv),
            Err(_) => queue.push_back(disk),
        }
        thread::sleep(Duration::from_millis(33));
    }
}

#[test]
fn the_incident_is_cleared_while_the_provisioner_floods_the_delete_bucket() {
    let world = World::new();
    let incident = Incident::stage(&world);
    // The flood began long ago, so nothing is left of the bucket's burst.
    world.ec2.account().buckets.set(AwsAction::DeleteVolume, 1, 5.0);
    let stop = AtomicBool::new(false);

    let finished = thread::scope(|scope| {
        scope.spawn(|| provision(&world, &incident.orphans, &stop));
        let finished = world.sweep().run();
        stop.store(true, Ordering::Relaxed);
        finished
    });

    finished.exits(0);
    incident.assert_over(&world);
    let calls = world.ec2.account().calls.clone();
    let by_provisioner = |error| calls.iter().any(|call| call.caller == "provisioner" && call.error == error);
    assert!(by_provisioner(Some(Code::RequestLimitExceeded)), "the flood never emptied the bucket");
    assert!(by_provisioner(None), "the provisioner never won a race");
    let mut throttled = calls.iter().filter(|call| call.error == Some(Code::RequestLimitExceeded));
    assert!(throttled.all(|call| call.action == AwsAction::DeleteVolume));
}
