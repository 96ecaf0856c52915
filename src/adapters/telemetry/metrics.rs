//! Prometheus metrics. Every label takes its values from a fixed set, except those of the claims that are to expire.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, atomic::AtomicU64},
};

use prometheus_client::{
    encoding::{EncodeLabelSet, LabelSetEncoder, text::encode},
    metrics::{counter::Counter, family::Family, gauge},
    registry::{Metric, Registry},
};
use strum::IntoEnumIterator;
use tokio::runtime::Handle;

use crate::{
    domain::{
        judge::{IdleKind, Judge, Reason, SnapshotKind, SnapshotTotal},
        model::{AwsAction, Class, Key, Moment, Timestamp, VolumeId},
        plan::{Assessment, Next, Planner},
        policy::Policy,
        stored::{savings::Amount, state::State, takeover},
        work::Outcome,
    },
    engine::ports::{Listener, Role, Update},
};

const GIB: f64 = (1u64 << 30) as f64;

type Labels = Vec<(&'static str, String)>;
type Gauge = gauge::Gauge<f64, AtomicU64>;
type Gauges = Family<Labels, Gauge>;
type Total = Counter<f64, AtomicU64>;
type Counters = Family<Labels, Counter>;

/// The labels of one claim's series. They share their text with the claim, because there can be thousands of series.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ClaimLabels(Key);

impl EncodeLabelSet for ClaimLabels {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        // `namespace` would collide with the label that Prometheus gives the janitor's own pod.
        [("claim_namespace", self.0.namespace.as_str()), ("claim", self.0.name.as_str())].encode(encoder)
    }
}

/// Three gauges for each reason: the number of volumes, the age of the oldest, and their monthly cost.
struct ByReason {
    count: Gauges,
    oldest: Gauges,
    cost: Gauges,
}

/// The cluster's totals, which every host reads from the shared state.
struct Amounts {
    volumes: Total,
    size: Total,
    cost: Total,
}

/// Counts the stuck objects by kind and cause.
type CountStuck = fn(&Judge) -> Vec<(String, String, usize)>;

/// The registry that `/metrics` reads, from another thread.
///
/// A survey resets many gauges and then counts them up again. It holds this lock meanwhile, so that no scrape sees a
/// partial count or misses a series.
#[derive(Clone)]
pub struct SharedRegistry(Arc<Mutex<Registry>>);

impl SharedRegistry {
    /// All metrics in the OpenMetrics text format. Blocks until no survey or other scrape holds the lock.
    pub fn scrape(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.lock()).expect("writing to a string cannot fail");
        text
    }

    fn lock(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().expect("nothing panics while it holds the registry")
    }
}

pub struct Metrics {
    registry: SharedRegistry,
    count_stuck: CountStuck,
    orphans: ByReason,
    holds: ByReason,
    idle: Gauges,
    idle_size: Gauges,
    idle_cost: Gauges,
    claim_expiry: Family<ClaimLabels, Gauge>,
    claim_expiry_cost: Family<ClaimLabels, Gauge>,
    snapshots: Gauges,
    snapshots_cost: Gauges,
    prices_estimated: Gauge,
    removed: Amounts,
    restored: Amounts,
    snapshot_cost: Total,
    failed: Gauge,
    due: Gauge,
    taken_over: Gauge,
    interval: Gauge,
    stuck: Gauges,
    deleted: Counter,
    steps: Counters,
    calls: Counters,
    throttles: Counters,
    reloads: Counters,
    budget: Gauge,
    leader: Gauge,
    dry_run: Gauge,
    ready: Gauge,
    paused: Gauge,
    paused_since: Gauge,
    observed: Gauge,
    config_mismatch: Gauge,
    tasks: Gauge,

    deletes_per_hour: Cell<u32>,
    /// When this process first saw each orphan. Gives the age of a volume for which neither a mark nor Kubernetes has a
    /// time.
    first_seen: RefCell<BTreeMap<VolumeId, Timestamp>>,
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(count_stuck: CountStuck) -> Self {
        let registry = SharedRegistry(Arc::new(Mutex::new(Registry::with_prefix("ebs_janitor"))));
        let r = &mut *registry.lock();
        let metrics = Self {
            registry: registry.clone(),
            count_stuck,
            orphans: ByReason {
                count: add(r, "orphaned_volumes", "Number of orphans that have no hold, by class"),
                oldest: add(
                    r,
                    "oldest_orphan_age_seconds",
                    "How long the oldest orphan that has no hold has been stuck",
                ),
                cost: add(r, "orphan_monthly_cost_dollars", "Monthly cost of the orphans that have no hold"),
            },
            holds: ByReason {
                count: add(r, "held_volumes", "Number of orphans that have a hold, by their first hold"),
                oldest: add(r, "oldest_hold_age_seconds", "How long the oldest held orphan has been stuck"),
                cost: add(r, "held_monthly_cost_dollars", "Monthly cost of the orphans that have a hold"),
            },
            idle: add(r, "idle_volumes", "Number of idle volumes (unused, but not orphans), by kind"),
            idle_size: add(r, "idle_bytes", "Total size of the idle volumes"),
            idle_cost: add(r, "idle_monthly_cost_dollars", "Monthly cost of the idle volumes"),
            claim_expiry: add(
                r,
                "claim_expiry_timestamp_seconds",
                "When an idle claim will be deleted, unless it is used or gets the annotation ebs-janitor/keep",
            ),
            claim_expiry_cost: add(
                r,
                "expiring_claim_monthly_cost_dollars",
                "Monthly cost of an idle claim that will be deleted",
            ),
            snapshots: add(r, "snapshots", "Number of snapshots of the cluster's volumes, by kind"),
            snapshots_cost: add(
                r,
                "snapshots_monthly_cost_dollars",
                "Monthly cost, at most, of the snapshots of the cluster's volumes that exist now, by kind",
            ),
            prices_estimated: add(
                r,
                "prices_estimated",
                "1 while costs are estimates, because the region's prices are not known",
            ),
            removed: Amounts {
                volumes: add(r, "removed_volumes", "Volumes that the cluster's sweeps and discards have ever removed"),
                size: add(r, "removed_bytes", "Total size of all volumes that were ever removed"),
                cost: add(r, "removed_monthly_cost_dollars", "Monthly cost of all volumes that were ever removed"),
            },
            restored: Amounts {
                volumes: add(r, "restored_volumes", "Number of removed volumes that were later restored"),
                size: add(r, "restored_bytes", "Total size of the restored volumes"),
                cost: add(r, "restored_monthly_cost_dollars", "Monthly cost of the restored volumes"),
            },
            snapshot_cost: add(
                r,
                "snapshot_cost_dollars",
                "One-time cost, at most, of the safety snapshots of all volumes ever removed, over their whole \
                 retention",
            ),
            failed: add(r, "failed_volumes", "Number of volumes that wait to be tried again after a failure"),
            due: add(r, "due_volumes", "Number of volumes whose next step is due now"),
            taken_over: add(r, "taken_over_volumes", "Number of volumes whose PV the janitor has taken over"),
            interval: add(r, "interval_seconds", "The time between full listings"),
            stuck: add(
                r,
                "stuck_objects",
                "Number of stuck objects, by kind and cause: deletions that do not finish, and pods that wait for \
                 a volume",
            ),
            deleted: add(
                r,
                "volumes_deleted",
                "Volumes that this process deleted, or that Kubernetes deleted after this process began to remove them",
            ),
            steps: add(r, "steps", "Steps that have ended, by outcome"),
            calls: add(r, "aws_calls", "Attempts at AWS calls, by action"),
            throttles: add(r, "aws_throttles", "Attempts at AWS calls that AWS throttled, by action"),
            reloads: add(r, "config_reloads", "Reloads of the configuration, by outcome"),
            budget: add(r, "budget_remaining", "Deletions that may still start this hour"),
            leader: add(r, "leader", "1 while this process holds the Lease"),
            dry_run: add(r, "dry_run", "1 in a dry run, which takes no Lease"),
            ready: add(
                r,
                "ready",
                "1 if the janitor is ready, and 0 while it cannot read the cluster or EC2, or cannot write its journal",
            ),
            paused: add(r, "paused", "1 while the cluster's janitors are paused"),
            paused_since: add(r, "paused_since_timestamp_seconds", "When the pause began, or 0 if there is no pause"),
            observed: add(
                r,
                "last_observation_timestamp_seconds",
                "When a listing or a poll last succeeded, or 0 if none has",
            ),
            config_mismatch: add(r, "config_mismatch", "1 on a standby whose configuration differs from the leader's"),
            tasks: add(r, "runtime_tasks", "Asynchronous tasks that are alive, most of them connections"),
            deletes_per_hour: Cell::default(),
            first_seen: RefCell::default(),
        };
        // Create these series at 0. If a series first appears at 1, Prometheus does not see an increase.
        for action in AwsAction::iter() {
            drop(metrics.throttles.get_or_create(&label("action", action)));
        }
        for outcome in ["applied", "refused"] {
            drop(metrics.reloads.get_or_create(&label("outcome", outcome)));
        }
        metrics
    }

    pub fn registry(&self) -> SharedRegistry {
        self.registry.clone()
    }

    pub fn show_policy(&self, policy: &Policy) {
        self.deletes_per_hour.set(policy.config.limits.deletes_per_hour);
        self.interval.set(policy.config.interval.0.as_secs_f64());
        self.dry_run.set(policy.config.dry_run.into());
    }

    pub fn reloaded(&self, was_applied: bool) {
        self.reloads.get_or_create(&label("outcome", if was_applied { "applied" } else { "refused" })).inc();
    }

    fn show_state(&self, state: &State, now: Timestamp) {
        let pause = state.pause_at(now);
        self.paused.set(pause.is_some().into());
        self.paused_since.set(pause.map_or(0.0, |pause| pause.since.as_second() as f64));
        self.budget.set(state.budget_left(self.deletes_per_hour.get(), now) as f64);
        let savings = state.savings.all_time();
        self.removed.show(savings.removed);
        self.restored.show(savings.restored);
        raise(&self.snapshot_cost, savings.snapshot_cents as f64 / 100.0);
    }

    fn show_idle(&self, judge: &Judge) {
        #[derive(Default)]
        struct Sum {
            volumes: f64,
            bytes: f64,
            monthly_cost: f64,
        }

        let mut sums: BTreeMap<IdleKind, Sum> = IdleKind::iter().map(|kind| (kind, Sum::default())).collect();
        for volume in judge.inventory.account.current_volumes().filter(|volume| volume.attachments.is_empty()) {
            let Some(idle) = judge.case(&volume.id).idle() else { continue };
            let sum = sums.entry(idle.kind).or_default();
            sum.volumes += 1.0;
            sum.bytes += f64::from(volume.shape.size_gib) * GIB;
            sum.monthly_cost += judge.prices().monthly(&volume.shape).unwrap_or(0.0);
        }
        for (kind, sum) in sums {
            let labels = label("kind", kind);
            self.idle.get_or_create(&labels).set(sum.volumes);
            self.idle_size.get_or_create(&labels).set(sum.bytes);
            self.idle_cost.get_or_create(&labels).set(sum.monthly_cost);
        }
    }

    fn show_snapshots(&self, judge: &Judge) {
        let verdicts = judge.verdicts_on_snapshots(&Planner::new(judge).overdue_ids());
        for kind in SnapshotKind::iter() {
            let total = SnapshotTotal::of(verdicts.iter().filter(|snapshot| snapshot.kind == kind));
            self.snapshots.get_or_create(&label("kind", kind)).set(total.snapshots as f64);
            self.snapshots_cost.get_or_create(&label("kind", kind)).set(total.monthly_cost_at_most);
        }
        self.prices_estimated.set(judge.prices().estimated_because().is_some().into());
    }

    fn show_volumes(&self, judge: &Judge, volumes: &[Assessment]) {
        self.orphans.reset(Class::ORPHANS.into_iter());
        self.holds.reset(Reason::iter().filter(|reason| reason.is_hold()));
        let seen_before = self.first_seen.take();
        let mut failed = 0;
        self.claim_expiry.clear();
        self.claim_expiry_cost.clear();
        for volume in volumes {
            failed += u32::from(volume.has_failed());
            if volume.verdict.class == Some(Class::ExpiredClaim) {
                self.show_expiry(volume);
                continue;
            }
            let Some(class) = volume.verdict.class else { continue };
            let id = volume.case.id;
            let first_seen = seen_before.get(id).copied().unwrap_or(judge.now);
            self.first_seen.borrow_mut().insert(id.clone(), first_seen);
            let age = judge.now.after(volume.stuck_since().unwrap_or(first_seen)).as_secs_f64();
            let cost = volume.case.volume.and_then(|volume| judge.prices().monthly(&volume.shape));
            match volume.verdict.holds.first() {
                Some(hold) => self.holds.add(hold.reason, age, cost),
                None => self.orphans.add(class, age, cost),
            }
        }
        self.failed.set(failed.into());
        let taken_over = volumes.iter().filter(|volume| volume.case.pv().is_some_and(takeover::is_taken_over));
        self.taken_over.set(taken_over.count() as f64);
        let due = volumes.iter().filter(|volume| matches!(volume.next, Some(Next::Do(_))));
        self.due.set(if judge.policy.config.dry_run { 0.0 } else { due.count() as f64 });
    }

    fn show_expiry(&self, Assessment { case, due, .. }: &Assessment) {
        let (Some(claim), Some(volume), Some(due)) = (case.own_claim(), case.volume, due) else { return };
        let labels = ClaimLabels(claim.meta.key.clone());
        self.claim_expiry.get_or_create(&labels).set(due.as_second() as f64);
        self.claim_expiry_cost
            .get_or_create(&labels)
            .set(case.judge.prices().monthly(&volume.shape).unwrap_or_default());
    }

    fn show_stuck(&self, judge: &Judge) {
        for (kind, cause, count) in (self.count_stuck)(judge) {
            self.stuck.get_or_create(&[label("kind", kind), label("cause", cause)].concat()).set(count as f64);
        }
    }

    /// Clears the metrics of volumes when the role changes. A standby must not report them, or a sum over all hosts
    /// would count volumes twice.
    fn forget_volumes(&self) {
        self.orphans.families().into_iter().chain(self.holds.families()).for_each(Family::clear);
        self.failed.set(0.0);
        self.due.set(0.0);
        self.taken_over.set(0.0);
        [&self.stuck, &self.idle, &self.idle_size, &self.idle_cost, &self.snapshots, &self.snapshots_cost]
            .into_iter()
            .for_each(Family::clear);
        self.claim_expiry.clear();
        self.claim_expiry_cost.clear();
    }
}

/// Increases a counter to the value `to`. A counter never goes down.
fn raise(counter: &Total, to: f64) {
    counter.inc_by((to - counter.get()).max(0.0));
}

impl Amounts {
    fn show(&self, Amount { volumes, gib, cents }: Amount) {
        raise(&self.volumes, volumes as f64);
        raise(&self.size, gib as f64 * GIB);
        raise(&self.cost, cents as f64 / 100.0);
    }
}

impl ByReason {
    fn families(&self) -> [&Gauges; 3] {
        [&self.count, &self.oldest, &self.cost]
    }

    fn reset(&self, reasons: impl Iterator<Item = impl ToString>) {
        for labels in reasons.map(|reason| label("reason", reason)) {
            for family in self.families() {
                family.get_or_create(&labels).set(0.0);
            }
        }
    }

    fn add(&self, reason: impl ToString, age: f64, cost: Option<f64>) {
        let labels = label("reason", reason);
        self.count.get_or_create(&labels).inc();
        self.cost.get_or_create(&labels).inc_by(cost.unwrap_or_default());
        let oldest = self.oldest.get_or_create(&labels);
        oldest.set(oldest.get().max(age));
    }
}

impl Listener for Metrics {
    fn notify(&self, update: &Update) {
        let changes_many_series = matches!(update, Update::Role(_) | Update::State(_) | Update::Survey { .. });
        let _no_scrapes = changes_many_series.then(|| self.registry.lock());
        match update {
            Update::Role(role) => {
                self.leader.set((**role == Role::Leader).into());
                self.config_mismatch.set(matches!(role, Role::Standby { same_config: false, .. }).into());
                self.forget_volumes();
            }
            Update::Fault(why) => _ = self.ready.set(why.is_none().into()),
            Update::Observed => _ = self.observed.set(Timestamp::now().as_second() as f64),
            Update::State(state) => self.show_state(state, Timestamp::now()),
            Update::Survey { judge, volumes } => {
                self.show_state(&judge.inventory.cluster.state, judge.now);
                self.show_volumes(judge, volumes);
                self.show_idle(judge);
                self.show_snapshots(judge);
                self.show_stuck(judge);
            }
            Update::Call { action, throttled } => {
                self.calls.get_or_create(&label("action", action)).inc();
                self.throttles.get_or_create(&label("action", action)).inc_by((*throttled).into());
            }
            Update::Step { step, outcome } => {
                self.steps
                    .get_or_create(&[label("step", step), label("outcome", <&str>::from(outcome))].concat())
                    .inc();
            }
            Update::Finished(row) => {
                if matches!(row.outcome, Some(Outcome::Deleted | Outcome::DeletedByKubernetes)) {
                    self.deleted.inc();
                }
            }
            Update::Pulse => _ = self.tasks.set(Handle::current().metrics().num_alive_tasks() as f64),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::domain::{
        fixture::{Scene, volume_id},
        plan::Memory,
    };

    #[test]
    fn a_scrape_never_sees_half_of_a_survey() {
        let scene = Scene::released();
        let (judge, id) = (scene.judge(), volume_id(1));
        // With so many orphans, counting them is most of a survey's time.
        let volumes =
            Vec::from_iter((0..500).map(|_| Planner::new(&judge).assess(judge.case(&id), &Memory::default())));
        let survey = Update::Survey { judge: &judge, volumes: &volumes };
        let metrics = Metrics::new(|_| Vec::new());
        metrics.notify(&survey);

        let registry = metrics.registry();
        let scraper = thread::spawn(move || Vec::from_iter((0..50).map(|_| registry.scrape())));
        while !scraper.is_finished() {
            metrics.notify(&survey);
            // The lock is not fair, so the scraper needs a moment in which to take it.
            thread::sleep(std::time::Duration::from_micros(100));
        }
        for scrape in scraper.join().unwrap() {
            assert!(scrape.contains("\nebs_janitor_orphaned_volumes{reason=\"released\"} 500.0\n"), "{scrape}");
        }
    }

    #[test]
    fn the_series_of_a_claim_names_it_and_its_namespace() {
        let metrics = Metrics::new(|_| Vec::new());
        metrics.claim_expiry.get_or_create(&ClaimLabels(Key::new("shop", "data"))).set(7.0);
        let series = r#"ebs_janitor_claim_expiry_timestamp_seconds{claim_namespace="shop",claim="data"} 7.0"#;
        assert!(metrics.registry().scrape().lines().any(|line| line == series));
    }
}
