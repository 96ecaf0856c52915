//! Counts what a service asks of CloudWatch in a simulated month.

use std::rc::Rc;

use super::{link::Steady, scene::Driver, world::simulate};
use crate::{
    domain::{
        model::{DAY, HOUR, Key},
        policy::{Config, Span},
    },
    engine::janitor,
};

const DOLLARS_PER_METRIC: f64 = 0.01 / 1000.0;
const DAYS: u32 = 30;

/// The number of metrics that a service asks for in a month, with this many idle disks.
fn metrics_in_a_month(disks: usize, interval: Span) -> usize {
    simulate(async |world| {
        world.found_cluster();
        world.ec2.borrow_mut().behaviour.log_calls = false;
        for n in 0..disks {
            world.provision(Key::new("shop", format!("data-{n}")), Driver::Csi, 10);
        }
        let config = Config { interval, ..Config::default() };
        let mut setup = world.janitor("service", config.into(), Rc::new(Steady));
        setup.writers = None;
        world.clock.before(world.clock.instant() + DAY * DAYS, Box::pin(janitor::serve(setup))).await;
        world.ec2.borrow().cloudwatch.billed
    })
}

#[test]
fn each_idle_disk_is_asked_about_once_a_day_however_often_the_service_lists() {
    let (disks, rarely) = (500, Span(HOUR * 6));
    let metrics = metrics_in_a_month(disks, rarely);
    assert!((disks * 20..=disks * DAYS as usize).contains(&metrics), "{metrics} metrics");
    assert!(metrics as f64 * DOLLARS_PER_METRIC < 1.0);
    assert_eq!(metrics_in_a_month(1, Config::default().interval), DAYS as usize);
}
