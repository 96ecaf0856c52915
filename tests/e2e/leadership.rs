//! Several janitors, of which one writes.

use std::{collections::BTreeSet, time::Instant};

use crate::harness::*;

/// Gives the janitor a Lease that is long enough for a healthy leader to keep it on a busy machine.
fn steady(janitor: Janitor<'_>) -> Janitor<'_> {
    janitor.config(json!({"leaderElection": {"leaseDuration": "15s"}}))
}

fn writers(world: &World) -> BTreeSet<String> {
    world.ec2.writes().into_iter().map(|call| call.caller).collect()
}

#[test]
fn a_standby_lists_nothing_until_it_finishes_a_dead_leaders_work() {
    let world = World::new();
    let relay = world.relay();
    let leader = steady(world.service()).config(json!({"detach": {"timeout": "1h"}})).spawn();
    world.await_leader();
    let standby = steady(world.service()).master("b").spawn();
    standby.await_ready();
    let stuck = [(); 3].map(|()| world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released());
    stuck.iter().for_each(|disk| world.await_step(disk, "DetachVolume"));

    assert!(world.ec2.calls().iter().all(|call| call.caller == "a"));
    let mut of_standby = relay.requests().into_iter().filter(|request| request.caller == "b");
    assert_eq!(of_standby.find(|request| !request.path.contains("/ebs-janitor")).map(|request| request.path), None);

    drop(leader);
    for disk in &stuck {
        world.await_cleared(disk);
        assert_eq!(
            world.ec2.steps(disk),
            ["CreateSnapshot", "DetachVolume", "ForceDetach", "CreateSnapshot", "DeleteVolume"]
        );
    }
}

#[test]
fn a_standby_warns_if_its_configuration_differs_from_the_leaders() {
    let world = World::new();
    let _leader = steady(world.service()).spawn();
    world.await_leader();
    let twin = steady(world.service()).master("b").spawn();
    twin.await_ready();

    let odd_one = steady(world.service()).master("c").config(json!({"gracePeriod": "2h"})).spawn();

    odd_one.await_log("differs");
    assert!(!twin.stderr().contains("differs"));
}

#[test]
fn a_leader_that_wakes_after_its_lease_ran_out_stands_by() {
    let world = World::new();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let mut frozen = world.service().config(json!({"detach": {"timeout": "8s"}})).spawn();
    world.await_step(&stuck, "DetachVolume");
    frozen.signal("STOP");
    let deposed = world.lease_holder();
    let patient = json!({"detach": {"timeout": "1h"}});
    let successor = steady(world.service()).master("b").config(patient).spawn();
    until("the other takes over", || world.lease_holder() != deposed);

    let woken = Instant::now();
    frozen.signal("CONT");
    world.await_cleared(&world.orphan());
    frozen.await_ready();

    assert_eq!(world.ec2.steps(&stuck), ["CreateSnapshot", "DetachVolume"]);
    assert!(world.ec2.writes().iter().all(|call| call.caller == "b" || call.at < woken));
    assert!(frozen.is_running());
    successor.terminate().exits(0);
    world.await_cleared(&stuck);
}

#[test]
fn once_names_a_live_holder_and_takes_over_from_a_dead_one() {
    let world = World::new();
    let orphan = world.orphan();
    let leader = world.service().config(json!({"gracePeriod": "1h"})).spawn();
    let holder = world.await_leader();
    let once = world.janitor(&["--once"]).master("b").config(json!({"leaderElection": {"leaseDuration": "8s"}}));

    let refused = once.clone().run().exits(1);
    assert_mentions(&refused.stderr, &[&holder]);
    assert_mentions(&[refused.stdout, refused.stderr].concat(), &["ebs-janitor expedite"]);
    world.assert_untouched(&orphan);
    assert_eq!(world.lease_holder(), Some(holder));

    drop(leader);
    once.run().exits(0);
    world.assert_cleared(&orphan);
    assert_eq!(writers(&world), ["b".to_owned()].into());
}

#[test]
fn once_under_way_it_waits_out_an_outage_and_retakes_the_lease() {
    let world = World::new();
    let relay = world.relay();
    let stuck = world.disk().on(&world.worker).on_detach(DetachResponse::Stuck).released();
    let config = json!({"detach": {"timeout": "8s"}, "leaderElection": {"leaseDuration": "6s"}});
    let sweep = world.sweep().config(config).spawn();
    world.await_step(&stuck, "DetachVolume");

    relay.stop();
    let_pass(12);
    assert_eq!(world.ec2.steps(&stuck), ["CreateSnapshot", "DetachVolume"]);
    relay.start();

    sweep.finish().exits(0);
    world.assert_cleared(&stuck);
    assert_eq!(world.lease_holder(), None);
}
