//! Checks that the service's memory does not grow, over three days in which volumes, pods and nodes come and go at a
//! steady rate.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use super::{
    link::{Call, Network, NetworkEffect},
    scene::Driver,
    world::{World, simulate},
};
use crate::{
    domain::{
        model::{DAY, HOUR, InstanceState, Key, Kind, MINUTE},
        policy::{Policy, Span},
        stored::state::MOST_TERMINATED,
    },
    engine::{
        janitor::{self, Setup},
        ports::{Listener, Update},
    },
};

/// How long one [`cycle`] takes.
const CYCLE: Duration = MINUTE.saturating_mul(30);
const CYCLES_A_DAY: usize = (DAY.as_secs() / CYCLE.as_secs()) as usize;

/// The largest size that each of the janitor's collections has reached.
#[derive(Default)]
struct Peaks(RefCell<BTreeMap<&'static str, usize>>);

impl Listener for Peaks {
    fn notify(&self, update: &Update) {
        let Update::Sizes(sizes) = update else { return };
        for (name, size) in sizes {
            self.0.borrow_mut().entry(name).and_modify(|peak| *peak = (*peak).max(*size)).or_insert(*size);
        }
    }
}

/// A network with no latency and no faults.
struct Instantaneous;

impl Network for Instantaneous {
    fn send(&self, _: &Call) -> NetworkEffect {
        NetworkEffect::default()
    }
}

/// Adds a node and three volumes, and ends them all again. One volume is orphaned, one is migrated to another cluster,
/// and one is deleted normally by the provisioner.
async fn cycle(world: &World, number: usize) {
    let host = world.add_host(&format!("node-{number}"));
    let disks = ["orphaned", "migrated", "deleted"]
        .map(|fate| world.provision(Key::new("shop", format!("{fate}-{number}")), Driver::Csi, 1));
    let [orphaned, migrated, deleted] = &disks;
    world.attach(orphaned, &host.instance);
    let pod = world.add_pod(&format!("web-{number}"), orphaned, &host);
    world.cluster.borrow_mut().edit_pv(&migrated.pv, |pv| pv.deletes = false);
    world.clock.sleep(CYCLE / 3).await;

    world.cluster.borrow_mut().remove(Kind::Pod, &pod.meta.key);
    for disk in &disks {
        world.release(disk, world.now());
    }
    world.reclaim(deleted);
    world.cluster.borrow_mut().remove(Kind::PersistentVolume, &migrated.pv);
    world.clock.sleep(CYCLE / 3).await;

    world.ec2.borrow_mut().volumes.remove(&migrated.id);
    world.ec2.borrow_mut().set_instance_state(world.now(), &host.instance, InstanceState::Terminated);
    world.clock.sleep(CYCLE / 3).await;
    world.cluster.borrow_mut().remove(Kind::Node, &host.node);
}

#[test]
fn no_collection_grows_from_the_second_day_to_the_third() {
    simulate(async |world| {
        world.create_cluster();
        world.ec2.borrow_mut().behaviour.log_calls = false;
        let peaks = Rc::new(Peaks::default());
        let mut policy = Policy::default();
        policy.config.grace_period = Span(MINUTE);
        policy.config.snapshot.retention = Span(HOUR * 6);
        policy.config.leader_election.lease_duration = Span(MINUTE * 5);
        let setup = world.janitor("janitor", policy, Rc::new(Instantaneous));
        tokio::task::spawn_local(janitor::serve(Setup { listener: peaks.clone(), small_cluster: 0, ..setup }));

        let mut days = Vec::new();
        for day in 0..3 {
            for number in 0..CYCLES_A_DAY {
                cycle(&world, day * CYCLES_A_DAY + number).await;
            }
            days.push(peaks.0.take());
        }
        println!("{days:#?}");
        // Each cycle of the three days deletes two volumes: the janitor deletes one, and the provisioner the other.
        assert_eq!(world.ec2.borrow().deleted.len(), 2 * 3 * CYCLES_A_DAY);
        // The test must use every collection except "tally", which must stay empty in a service.
        assert!(days[2].iter().all(|(name, peak)| (*peak > 0) == (*name != "tally")), "the churn misses a collection");
        // Terminated instances are remembered for a week, so that collection still grows. It has its own limit.
        assert!(days[2].remove("terminated") <= Some(MOST_TERMINATED));
        assert_eq!(days[2].iter().find(|(name, peak)| **peak > days[1][*name]), None);
    });
}
