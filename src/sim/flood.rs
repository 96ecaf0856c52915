//! Tests that a sweep ends the provisioner's flood of failing deletes, and draws the chart of that.
//! To draw the chart again:
//!
//! ```sh
//! CHART=docs/flood.svg cargo test --lib --no-default-features flood_ends -- --nocapture
//! ```

use std::{env, fs, rc::Rc, time::Duration};

use minijinja::{Environment, context};

use super::{
    ec2::{Call, Code, DetachResponse},
    incident::Incident,
    link::Steady,
    scene::PROVISIONER,
    world::{START, simulate},
};
use crate::{
    domain::{
        model::{MINUTE, Moment},
        policy::Policy,
    },
    sim::world::World,
};

const ORPHANS: usize = 60;
const STUCK: usize = 6;
const SNAPSHOT_MINUTES: u32 = 5;
const JANITOR: &str = "janitor";
const BUCKET_SECONDS: usize = 10;

/// For each whole bucket in the first `seconds` of the log, the calls per second for which `counts` is true.
fn rates(calls: &[Call], counts: impl Fn(&Call) -> bool, seconds: usize) -> Vec<f64> {
    let mut buckets = vec![0u32; seconds / BUCKET_SECONDS];
    for call in calls.iter().filter(|call| counts(call)) {
        if let Some(bucket) = buckets.get_mut(call.at.after(START).as_secs() as usize / BUCKET_SECONDS) {
            *bucket += 1;
        }
    }
    buckets.into_iter().map(|count| f64::from(count) / BUCKET_SECONDS as f64).collect()
}

#[test]
fn flood_ends_at_once_and_then_every_orphan_is_cleared() {
    simulate(async |world| {
        let incident = Incident::stage(&world, ORPHANS);
        world
            .ec2
            .borrow_mut()
            .detach_responses
            .extend(incident.orphans[..STUCK].iter().map(|disk| (disk.id.clone(), DetachResponse::Stuck)));
        incident.start_flood();
        world.clock.sleep(MINUTE).await;
        let policy = Policy { released_grace: Some(Duration::ZERO), ..Policy::default() };
        world.ec2.borrow_mut().behaviour.snapshot_takes = MINUTE * SNAPSHOT_MINUTES;
        let mut attached = vec![ORPHANS; MINUTE.as_secs() as usize / BUCKET_SECONDS];
        let count_attached = async {
            loop {
                attached.push(incident.attached(0..ORPHANS));
                world.clock.sleep(Duration::from_secs(BUCKET_SECONDS as u64)).await;
            }
        };
        let report = tokio::select! {
            biased;
            report = World::sweep(world.janitor(JANITOR, policy, Rc::new(Steady))) => report,
            never = count_attached => never,
        };
        let took = world.now().after(START) - MINUTE;
        world.clock.sleep(MINUTE).await;

        let ec2 = world.ec2.borrow();
        let seconds = world.now().after(START).as_secs() as usize;
        let failing = rates(&ec2.calls, |call| call.caller == PROVISIONER && call.error.is_some(), seconds);
        let throttled = rates(&ec2.calls, |call| call.error == Some(Code::RequestLimitExceeded), seconds);
        let ours = rates(&ec2.calls, |call| call.caller == JANITOR, seconds);
        let calls = ec2.calls.iter().filter(|call| call.caller == JANITOR).count();
        let peak = ours.iter().copied().fold(0.0, f64::max);
        println!("the sweep took {took:?} and {calls} calls, at most {peak} a second");
        println!("failing deletes a second, in steps of {BUCKET_SECONDS} s: {failing:?}");

        assert_eq!(report.problems, Vec::<String>::new());
        assert_eq!((ec2.deleted.len(), report.volumes.iter().filter(|row| row.forced).count()), (ORPHANS, STUCK));
        // Bucket 5 is the last one before the sweep. The provisioner tries 60 volumes every two seconds, and EC2
        // lets only 5 of those 30 calls a second through.
        assert!((failing[5] - 30.0).abs() < 0.2 && throttled[5] > 24.0);
        assert!(failing[7..].iter().all(|rate| *rate == 0.0), "it should be quiet from 10 s after the start");

        // The sweep began one minute into the log.
        let attached_after_three_minutes = attached[4 * 60 / BUCKET_SECONDS];
        assert_eq!(attached_after_three_minutes, STUCK);

        let series = context! {
            failing,
            throttled,
            ours,
            attached,
            snapshot_minutes => SNAPSHOT_MINUTES,
            step => BUCKET_SECONDS,
            orphans => ORPHANS,
            stuck => STUCK,
        };
        let chart = Environment::new().render_str(include_str!("flood.svg.j2"), series).unwrap();
        if let Some(path) = env::var_os("CHART") {
            fs::write(path, chart + "\n").unwrap();
        }
    });
}

#[test]
fn six_hundred_orphans_with_slow_snapshots_and_the_default_budget_are_quiet_within_a_minute() {
    simulate(async |world| {
        let incident = Incident::stage(&world, 600);
        world.ec2.borrow_mut().behaviour.snapshot_takes = MINUTE * 60;
        incident.start_flood();
        let policy = Policy { released_grace: Some(Duration::ZERO), ..Policy::default() };
        tokio::task::spawn_local(World::sweep(world.janitor(JANITOR, policy, Rc::new(Steady))));
        world.clock.sleep(MINUTE * 2).await;

        let ec2 = world.ec2.borrow();
        let last = ec2.calls.iter().rfind(|call| call.caller == PROVISIONER).unwrap().at.after(START);
        println!("the last retry came after {last:?}");
        assert!(last <= MINUTE);
        // The default budget lets work begin on 100 volumes an hour. No snapshot is complete yet.
        assert_eq!((ec2.snapshots.len(), ec2.deleted.len()), (100, 0));
    });
}
