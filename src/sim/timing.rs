//! How long whole sweeps take on the simulated clock, and how they spend their calls.

use std::{cell::RefCell, io, rc::Rc, time::Duration};

use super::{
    incident::Incident,
    link::{Call, Network, NetworkEffect, Steady},
    world::{START, World, simulate},
};
use crate::{
    domain::{
        model::{Cause, CloudChange, HOUR, Kind, MINUTE, Moment, SnapshotState, Timestamp, VolumeState},
        policy::{Policy, Rate, ReportOrDelete, Span},
        stored::journal::{JournalEntry, WritePhase},
    },
    views::report::Report,
};

const JANITOR: &str = "janitor";

/// A policy with no grace period for released volumes, and no hourly budget.
fn eager_policy() -> Policy {
    let mut policy = Policy { released_grace: Some(Duration::ZERO), ..Policy::default() };
    policy.config.limits.deletes_per_hour = u32::MAX;
    policy
}

async fn sweep(world: &Rc<World>, policy: Policy, network: Rc<dyn Network>) -> Report {
    let run = World::sweep(world.janitor(JANITOR, policy, network));
    world.clock.before(world.clock.instant() + HOUR, run).await.expect("the sweep should end")
}

/// The API server is down for the last 30 s of every 120.
struct Flapping(Rc<World>);

impl Network for Flapping {
    fn send(&self, call: &Call) -> NetworkEffect {
        let is_down = !call.is_to_ec2() && self.0.now().after(START).as_secs() % 120 >= 90;
        NetworkEffect { refusal: is_down.then_some(Cause::Unavailable), ..Steady.send(call) }
    }
}

#[test]
fn ten_times_the_incident_is_detached_within_25_minutes() {
    simulate(async |world| {
        let incident = Incident::stage(&world, 600);
        world.ec2.borrow_mut().behaviour.log_calls = false;
        incident.start_flood();
        let all_detached = async {
            while world.ec2.borrow().volumes.values().any(|volume| volume.state == VolumeState::InUse) {
                world.clock.sleep(Duration::from_secs(1)).await;
            }
            world.now().after(START)
        };
        let sweep_and_detach =
            async { futures::join!(sweep(&world, eager_policy(), Rc::new(Flapping(world.clone()))), all_detached) };
        let (report, took) = tokio::select! {
            biased;
            ended = sweep_and_detach => ended,
            () = world.clock.sleep(HOUR) => panic!("some volumes stay attached"),
        };
        println!("all detached after {took:?}, and the sweep ended after {:?}", world.now().after(START));
        assert!(took <= MINUTE * 25);
        assert_eq!(report.problems, Vec::<String>::new());
        let ec2 = world.ec2.borrow();
        // Each volume gets one snapshot before its detach, and one more when it is free.
        assert_eq!((ec2.deleted.len(), ec2.snapshots.len()), (600, 1200));
    });
}

/// How long it takes until no disk is attached, with snapshots that take an hour and the flood running.
fn time_until_free(orphans: usize, policy: Policy) -> Duration {
    simulate(async |world| {
        let incident = Incident::stage(&world, orphans);
        world.ec2.borrow_mut().behaviour.snapshot_takes = HOUR;
        incident.start_flood();
        tokio::task::spawn_local(World::sweep(world.janitor(JANITOR, policy, Rc::new(Steady))));
        while world.ec2.borrow().volumes.values().any(|volume| !volume.is_free()) && world.now() < START + HOUR {
            world.clock.sleep(Duration::from_secs(1)).await;
        }
        let ec2 = world.ec2.borrow();
        let took = world.now().after(START);
        println!("{orphans} disks are free after {took:?}");
        assert_eq!((ec2.snapshots.len(), ec2.deleted.len()), (orphans, 0));
        took
    })
}

#[test]
fn disks_are_free_in_minutes_although_their_snapshots_take_an_hour() {
    let mut at_five_writes_a_second = eager_policy();
    at_five_writes_a_second.config.limits.writes = Rate { per_second: 5.0, burst: 5 };
    assert!(time_until_free(60, at_five_writes_a_second) <= Duration::from_secs(150));
    assert!(time_until_free(60, eager_policy()) <= MINUTE * 3);
    assert!(time_until_free(600, eager_policy()) <= MINUTE * 15);
}

#[test]
fn a_zone_that_is_out_holds_up_only_its_own_volumes() {
    simulate(async |world| {
        let incident = Incident::stage(&world, 20);
        let [out, sound] = &incident.hosts[..] else { panic!("ten orphans go on each node") };
        let forgotten = world.add_host("forgotten");
        world.ec2.borrow_mut().instances.remove(&forgotten.instance);
        for (host, zone) in [(out, "us-east-1a"), (sound, "us-east-1b"), (&forgotten, "us-east-1b")] {
            world.cluster.borrow_mut().edit_node(&host.node, |node| node.zone = Some(zone.into()));
        }
        world.ec2.borrow_mut().disrupted.insert(out.instance.clone());

        let report = sweep(&world, eager_policy(), Rc::new(Steady)).await;
        let [problem] = &report.problems[..] else { panic!("{:?}", report.problems) };
        assert!(problem.contains("the instances in us-east-1a cannot be read"), "{problem}");
        let ec2 = world.ec2.borrow();
        // Each node had ten orphans. Only the orphans in the working zone are deleted.
        assert_eq!(ec2.deleted.len(), 10);
        assert_eq!(ec2.volumes.values().filter(|volume| volume.attachment_to(&out.instance).is_some()).count(), 10);
    });
}

/// Records how old the janitor's evidence was at each detach and delete. Until EC2 has deleted a volume, it also
/// rescues each volume whose delete is on the way, by setting its PV to Retain.
struct Rescuer {
    world: Rc<World>,
    ages: RefCell<Vec<Duration>>,
}

impl Network for Rescuer {
    fn send(&self, call: &Call) -> NetworkEffect {
        if let Call::Cloud(CloudChange::DeleteVolume { volume }) = call
            && self.world.ec2.borrow().deleted.is_empty()
        {
            let cluster = &mut self.world.cluster.borrow_mut();
            let keys: Vec<_> = cluster.all(Kind::PersistentVolume).map(|pv| pv.meta().key.clone()).collect();
            for key in &keys {
                cluster.edit_pv(key, |pv| {
                    if pv.volume.as_ref() == Some(volume) {
                        pv.deletes = false;
                    }
                });
            }
        }
        Steady.send(call)
    }

    fn journal(&self, entry: &JournalEntry) -> io::Result<()> {
        if entry.phase == WritePhase::Intent
            && matches!(entry.write["call"].as_str(), Some("DetachVolume" | "DeleteVolume"))
        {
            let read: Timestamp = entry.evidence["readAt"].as_str().unwrap().parse().unwrap();
            self.ages.borrow_mut().push(entry.at.after(read));
        }
        Ok(())
    }
}

#[test]
fn rescue_after_the_last_read_loses_the_race_but_not_the_data() {
    for orphans in [1, 54] {
        simulate(async |world| {
            let incident = Incident::stage(&world, orphans);
            let rescuer = Rc::new(Rescuer { world: world.clone(), ages: RefCell::default() });
            sweep(&world, eager_policy(), rescuer.clone()).await;

            let ec2 = world.ec2.borrow();
            let cluster = world.cluster.borrow();
            let rescued: Vec<_> = incident.orphans.iter().filter(|disk| cluster.pv(&disk.pv).is_some()).collect();
            assert!(!rescued.is_empty());
            for disk in rescued {
                assert!(ec2.deleted.contains_key(&disk.id) && !cluster.pv(&disk.pv).unwrap().deletes);
                let snapshot = ec2.snapshots.values().find(|snapshot| snapshot.volume.as_ref() == Some(&disk.id));
                assert_eq!(snapshot.unwrap().state, SnapshotState::Completed);
            }
            let mut ages = rescuer.ages.take();
            ages.sort();
            let median = ages[ages.len() / 2];
            let longest = ages[ages.len() - 1];
            println!("{orphans} orphans: from read to call, {median:?} at the median and {longest:?} at most");
            assert!(longest <= Duration::from_secs(10));
        });
    }
}

#[test]
fn untracked_volumes_get_through_a_low_write_limit() {
    for (per_second, count) in [(0.5, 12), (0.4, 12), (0.15, 4), (0.05, 4), (0.01, 2)] {
        simulate(async |world| {
            for disk in Incident::stage(&world, count).orphans {
                world.cluster.borrow_mut().remove(Kind::PersistentVolume, &disk.pv);
            }
            let mut policy = eager_policy();
            policy.config.limits.writes = Rate { per_second, burst: 1 };
            let untracked = &mut policy.config.untracked;
            untracked.action = ReportOrDelete::Delete;
            untracked.grace_period = Span(Duration::ZERO);
            untracked.max_share = 1.0;
            sweep(&world, policy, Rc::new(Steady)).await;
            let ec2 = world.ec2.borrow();
            assert_eq!((ec2.deleted.len(), ec2.snapshots.len()), (count, 2 * count), "{per_second} a second");
        });
    }
}

/// Removes the tags of every snapshot before each call, as some other program might.
struct TagStripper(Rc<World>);

impl Network for TagStripper {
    fn send(&self, call: &Call) -> NetworkEffect {
        self.0.ec2.borrow_mut().snapshots.values_mut().for_each(|snapshot| snapshot.tags.clear());
        Steady.send(call)
    }
}

#[test]
fn snapshots_that_lose_their_tags_fail_the_volume() {
    simulate(async |world| {
        Incident::stage(&world, 1);
        let report = sweep(&world, eager_policy(), Rc::new(TagStripper(world.clone()))).await;
        assert!(report.problems[0].contains("its snapshots do not stay"), "{:?}", report.problems);
        let ec2 = world.ec2.borrow();
        // The janitor gives up after two snapshots, and keeps the volume.
        assert_eq!((ec2.deleted.len(), ec2.snapshots.len()), (0, 2));
    });
}

/// Each read of the shared state takes 900 ms longer.
struct SlowState;

impl Network for SlowState {
    fn send(&self, call: &Call) -> NetworkEffect {
        let delay = if matches!(call, Call::GetState) { Duration::from_millis(900) } else { Duration::ZERO };
        let effect = Steady.send(call);
        NetworkEffect { back: effect.back + delay, ..effect }
    }
}

#[test]
fn slow_reads_of_the_pause_do_not_bunch_writes() {
    simulate(async |world| {
        Incident::stage(&world, 12);
        let mut policy = eager_policy();
        policy.config.limits.writes = Rate { per_second: 2.0, burst: 1 };
        sweep(&world, policy, Rc::new(SlowState)).await;
        let ec2 = world.ec2.borrow();
        let writes: Vec<Timestamp> =
            ec2.calls.iter().filter(|call| call.change.is_some()).map(|call| call.at).collect();
        assert_eq!(ec2.deleted.len(), 12);
        assert!(writes.windows(2).all(|pair| pair[1].after(pair[0]) >= Duration::from_millis(500)));
    });
}
