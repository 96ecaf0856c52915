//! The service through three days in which volumes, pods and nodes come and go at a steady rate.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use super::{
    link::{Call, Network, Trip},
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

const BEAT: Duration = MINUTE.saturating_mul(30);
const BEATS_A_DAY: usize = (DAY.as_secs() / BEAT.as_secs()) as usize;

/// The most that each collection has held.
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

struct Instantaneous;

impl Network for Instantaneous {
    fn send(&self, _: &Call) -> Trip {
        Trip::default()
    }
}

/// A node comes with three volumes: one is orphaned, one migrated, and one deleted in good order.
async fn beat(world: &World, number: usize) {
    let host = world.add_host(&format!("node-{number}"));
    let disks = ["orphaned", "migrated", "deleted"]
        .map(|fate| world.provision(Key::new("shop", format!("{fate}-{number}")), Driver::Csi, 1));
    let [orphaned, migrated, deleted] = &disks;
    world.attach(orphaned, &host.instance);
    let pod = world.add_pod(&format!("web-{number}"), orphaned, &host);
    world.cluster.borrow_mut().edit_pv(&migrated.pv, |pv| pv.deletes = false);
    world.clock.sleep(BEAT / 3).await;

    world.cluster.borrow_mut().remove(Kind::Pod, &pod.meta.key);
    disks.iter().for_each(|disk| world.release(disk, world.now()));
    world.reclaim(deleted);
    world.cluster.borrow_mut().remove(Kind::PersistentVolume, &migrated.pv);
    world.clock.sleep(BEAT / 3).await;

    world.ec2.borrow_mut().volumes.remove(&migrated.id);
    world.ec2.borrow_mut().set_instance_state(world.now(), &host.instance, InstanceState::Terminated);
    world.clock.sleep(BEAT / 3).await;
    world.cluster.borrow_mut().remove(Kind::Node, &host.node);
}

#[test]
fn no_collection_grows_from_the_second_day_to_the_third() {
    simulate(async |world| {
        world.found_cluster();
        world.ec2.borrow_mut().behaviour.log_calls = false;
        let (mut policy, peaks) = (Policy::default(), Rc::new(Peaks::default()));
        (policy.config.grace_period, policy.config.snapshot.retention) = (Span(MINUTE), Span(HOUR * 6));
        policy.config.leader_election.lease_duration = Span(MINUTE * 5);
        let setup = world.janitor("janitor", policy, Rc::new(Instantaneous));
        tokio::task::spawn_local(janitor::serve(Setup { listener: peaks.clone(), small_cluster: 0, ..setup }));

        let mut days = Vec::new();
        for day in 0..3 {
            for number in 0..BEATS_A_DAY {
                beat(&world, day * BEATS_A_DAY + number).await;
            }
            days.push(peaks.0.take());
        }
        println!("{days:#?}");
        assert_eq!(world.ec2.borrow().deleted.len(), 2 * 3 * BEATS_A_DAY);
        assert!(days[2].iter().all(|(name, peak)| (*peak > 0) == (*name != "tally")), "the churn misses a collection");
        // These are kept for a week, and have a limit of their own.
        assert!(days[2].remove("terminated") <= Some(MOST_TERMINATED));
        assert_eq!(days[2].iter().find(|(name, peak)| **peak > days[1][*name]), None);
    });
}
