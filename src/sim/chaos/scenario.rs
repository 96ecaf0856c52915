//! The settings that a seed draws before its run begins.

use std::time::Duration;

use fastrand::Rng;

use crate::{
    domain::{
        model::{DAY, MINUTE},
        policy::{Config, Rate, ReportDetachOrDelete, ReportOrDelete, ReportOrDetach, Span},
    },
    engine::sweep::SMALL_CLUSTER,
    sim::ec2::Behaviour,
};

pub const PROTECTED_NAMESPACE: &str = "vault";

#[derive(Debug)]
pub struct Scenario {
    pub config: Config,
    pub behaviour: Behaviour,
    pub masters: Vec<Schedule>,
    pub has_provisioner: bool,
    /// If false, the janitors are frozen for most of a long calm, which makes the run cheaper.
    pub janitors_stay_awake: bool,
    /// Each process is configured with one of these snapshot retentions.
    pub retentions: [Duration; 2],
    /// A second cluster has the same name.
    pub has_twin: bool,
    /// Up to this many PVs, a round lists them all. At 0, a round proves that its watch is current, as it does in a
    /// large cluster.
    pub small_cluster: usize,
}

/// How one master runs its janitor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    Service,
    /// `--once`, again and again.
    Timer,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut seconds = |least, most| Duration::from_secs(rng.u64(least..=most));
        let mut config =
            Config { interval: Span(seconds(30, 90)), grace_period: Span(seconds(0, 40)), ..Config::default() };
        config.untracked.grace_period = Span(seconds(0, 40));
        config.detach.timeout = Span(seconds(10, 30));
        let mut behaviour = Behaviour {
            detach_takes: seconds(1, 8),
            snapshot_takes: seconds(1, 20),
            snapshot_unlisted_for: seconds(0, 4),
            terminated_listed_for: seconds(20, 300),
            log_calls: false,
            ..Behaviour::default()
        };

        let mut one_in = |times: u32| rng.u32(..times) == 0;
        // This pattern matches `PROTECTED_NAMESPACE`.
        config.protect.namespaces.push("v*t".into());
        // The world is so small that a few leaks would always exceed the default.
        config.untracked.max_share = 1.0;
        if one_in(8) {
            config.released.action = ReportDetachOrDelete::Detach;
        }
        if !one_in(5) {
            config.untracked.action = ReportOrDelete::Delete;
        }
        if !one_in(5) {
            config.stale_attachments.action = ReportOrDetach::Detach;
        }
        if !one_in(5) {
            config.stuck_pods.action = ReportOrDelete::Delete;
        }
        if one_in(4) {
            config.limits.writes = Rate { per_second: 0.5, burst: 1 };
            config.limits.reads = Rate { per_second: 2.0, burst: 4 };
        }
        let has_small_budget = one_in(12);
        if has_small_budget {
            config.limits.deletes_per_hour = 3;
        }
        if one_in(6) {
            behaviour.page_size = 5;
            behaviour.empty_pages = one_in(2);
        }
        if one_in(6) {
            behaviour.concurrent_snapshots = 1;
        }
        let has_provisioner = one_in(2);
        // Most runs freeze the janitors during long waits, because those hours are costly to simulate.
        let janitors_stay_awake = !has_small_budget && one_in(16);
        let count = rng.usize(1..=3);
        let masters = (0..count).map(|_| if rng.u8(..4) == 0 { Schedule::Timer } else { Schedule::Service }).collect();
        // Each janitor process picks one of two retentions. A safety snapshot that could expire too soon is pinned
        // (kept from expiring). With one minute that happens to every snapshot, and with 30 minutes to few. Seven days
        // is the default.
        let retentions = [(); 2].map(|()| [MINUTE, MINUTE * 30, MINUTE * 30, DAY * 7][rng.usize(..4)]);
        let has_twin = rng.u8(..16) == 0;
        config.released.take_over = rng.u8(..4) > 0;
        if rng.bool() {
            config.stale_records.action = ReportOrDelete::Delete;
        }
        let small_cluster = if rng.bool() { 0 } else { SMALL_CLUSTER };
        Self { config, behaviour, masters, has_provisioner, janitors_stay_awake, retentions, has_twin, small_cluster }
    }
}
