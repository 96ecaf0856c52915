//! Counts what a service asks of CloudWatch in a simulated month.

use std::rc::Rc;

use super::{link::Steady, scene::Driver, world::simulate};
use crate::{
    domain::model::{DAY, Key},
    engine::janitor,
};

const DOLLARS_PER_METRIC: f64 = 0.01 / 1000.0;

/// The number of metrics that a service in dry run asks for in `days` days, with `disks` idle disks.
fn metrics_asked_for(disks: usize, days: u32) -> usize {
    simulate(async |world| {
        world.create_cluster();
        world.ec2.borrow_mut().behaviour.log_calls = false;
        for n in 0..disks {
            world.provision(Key::new("shop", format!("data-{n}")), Driver::Csi, 10);
        }
        let mut setup = world.janitor("service", Default::default(), Rc::new(Steady));
        setup.writers = None;
        world.clock.before(world.clock.instant() + DAY * days, Box::pin(janitor::serve(setup))).await;
        world.ec2.borrow().cloudwatch.billed
    })
}

#[test]
fn an_idle_disk_is_asked_about_once_a_day_and_not_at_every_listing() {
    assert_eq!(metrics_asked_for(3, 1), 3);
}

#[test]
#[ignore = "it takes minutes; benches/run cloudwatch starts it"]
fn five_hundred_idle_disks_cost_under_a_dollar_a_month() {
    let metrics = metrics_asked_for(500, 30);
    let dollars = metrics as f64 * DOLLARS_PER_METRIC;
    println!("{metrics} metrics in 30 days, which cost ${dollars:.2}");
    assert!(dollars < 1.0);
}
