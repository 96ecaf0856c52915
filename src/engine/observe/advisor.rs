//! Reads the prices, the dates and the snapshots of other tools, and remembers them. Nothing here can fail a run.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use futures::{future::try_join_all, join};

use super::{
    Observer,
    metrics::{LastSigns, SignOfUse, too_slow},
};
use crate::domain::{
    cost::{self, PRODUCT_FAMILIES, PriceTable},
    inventory::{Advisory, Inventory, LastAttached, OtherSnapshot, SnapshotUses},
    judge::{Judge, METRICS_KEPT},
    model::{AwsAction, Cause, DAY, Fault, HOUR, MetricQuery, Moment, Page, Timestamp, VolumeId},
    policy::{Config, Policy},
};

/// How long a command waits for the Price List, and how long for CloudWatch.
const PATIENCE: Duration = Duration::from_secs(4);
/// The service does not wait for these reads, so it gives CloudWatch more time.
const PATIENCE_OF_THE_SERVICE: Duration = Duration::from_secs(120);
/// Snapshots get more time, because an account can have very many backups.
const PATIENCE_FOR_SNAPSHOTS: Duration = Duration::from_secs(30);
const PRICES_LAST: Duration = DAY;
/// An unused volume is asked about once a day, in case somebody has attached it between two listings.
const DATES_LAST: Duration = DAY;
const SNAPSHOTS_LAST: Duration = HOUR;
const RETRY_AFTER: Duration = HOUR;
/// These reads have a low priority, so that the reads of a sweep go first.
const LOW_PRIORITY: u8 = 9;

/// What has been read so far, and when each part is to be read again.
#[derive(Default)]
pub struct Remembered {
    latest: Rc<Advisory>,
    prices_due: Timestamp,
    dates_due: Timestamp,
    snapshots_due: Timestamp,
}

pub type SharedAdvisory = Rc<RefCell<Remembered>>;

impl Observer {
    pub fn advisory(&self) -> Rc<Advisory> {
        self.remembered.borrow().latest.clone()
    }

    fn edit_advisory(&self, edit: impl FnOnce(&mut Advisory)) {
        edit(Rc::make_mut(&mut self.remembered.borrow_mut().latest));
    }

    /// For a command that lists once and then reports: adds the prices, the dates and the recent writes.
    pub async fn advise(&self, inventory: &mut Inventory, policy: &Policy) {
        let judge = Judge::new(inventory, policy, self.pacer.clock.now());
        let unused = judge.volumes_to_date();
        let attached = if inventory.has_cluster { judge.orphans_to_check_for_writes() } else { Vec::new() };
        drop(judge);
        let (writes, ..) = join!(
            self.recent_writes(&attached),
            self.refresh_prices(&policy.config),
            self.refresh_dates(unused, false)
        );
        inventory.account.writes = writes.unwrap_or_default();
        inventory.advisory = self.advisory();
    }

    pub async fn refresh_prices(&self, config: &Config) {
        let clock = self.pacer.clock;
        let region = &self.readers.region;
        let Some(port) = &self.readers.advisory else { return };
        let now = clock.now();
        if now < self.remembered.borrow().prices_due || cost::configured_multiple(region, &config.prices).is_some() {
            return;
        }
        let fetch = async {
            let of_family = |family| {
                self.all_pages(AwsAction::GetProducts, async move |page| port.prices(family, page).await, Some)
            };
            let items = try_join_all(PRODUCT_FAMILIES.map(of_family)).await?.concat();
            let table = PriceTable::of(items)
                .ok_or_else(|| Fault::refusal(format!("the Price List has no EBS prices for {region}")))?;
            port.cache_prices(&table, now);
            Ok((table, now))
        };
        let cached = port.cached_prices().filter(|(_, fetched)| *fetched <= now && now.after(*fetched) < PRICES_LAST);
        let result = match (cached, cost::why_unlisted(region)) {
            (Some(cached), _) => Ok(cached),
            (None, Some(why)) => Err(Fault::refusal(why)),
            (None, None) => self.within(PATIENCE, AwsAction::GetProducts, fetch).await,
        };
        self.remembered.borrow_mut().prices_due =
            result.as_ref().map_or(now.plus(RETRY_AFTER), |(_, fetched)| fetched.plus(PRICES_LAST));
        self.edit_advisory(|advisory| match result {
            Ok((table, _)) => advisory.prices = Ok(table.into()),
            // Yesterday's prices of this region are better than those of another.
            Err(_) if advisory.prices.is_ok() => {}
            Err(fault) => advisory.prices = Err(fault.to_string()),
        });
    }

    /// Asks CloudWatch when each unused volume was last attached, unless there is a recent answer for it.
    pub async fn refresh_dates(&self, mut unused: Vec<VolumeId>, is_service: bool) {
        let now = self.pacer.clock.now();
        let known = self.advisory();
        unused.retain(|id| known.dates.get(id).is_none_or(|answer| now.after(answer.asked) >= DATES_LAST));
        drop(known);
        if unused.is_empty() || self.readers.metrics.is_none() || now < self.remembered.borrow().dates_due {
            return;
        }
        // The span is a whole number of days, so that the last period ends now.
        let query = MetricQuery { volumes: &unused, start: now - METRICS_KEPT, end: now, period: DAY };
        let patience = if is_service { PATIENCE_OF_THE_SERVICE } else { PATIENCE };
        let mut found = LastSigns::new();
        let ask = self.find_last_signs(query, SignOfUse::Attached, &mut found);
        let result = self.within(patience, AwsAction::GetMetricData, ask).await;
        if result.is_err() {
            self.remembered.borrow_mut().dates_due = now.plus(RETRY_AFTER);
        }
        self.edit_advisory(|advisory| {
            let answer = |start: Option<Timestamp>| LastAttached {
                asked: now,
                day: start.map(|it| (it, it.plus(DAY).min(now))),
            };
            advisory.dates.extend(found.into_iter().map(|(id, start)| (id, answer(start))));
            advisory.cloudwatch_fault = result.err().map(|fault| fault.to_string());
        });
    }

    /// For the service, after each listing: notes which volumes are in use, and forgets those that are gone.
    pub fn note_attachments(&self, inventory: &Inventory) {
        let volumes = &inventory.account.volumes;
        let attached = BTreeSet::from_iter(volumes.values().filter(|it| !it.attachments.is_empty()).map(|it| &it.id));
        self.edit_advisory(|advisory| {
            advisory.seen_attached.retain(|id, _| volumes.contains_key(id));
            advisory.seen_attached.extend(attached.into_iter().map(|id| (id.clone(), inventory.listed_at)));
            advisory.dates.retain(|id, _| volumes.contains_key(id));
        });
    }

    /// Reads the snapshots that other tools took. If the run has a cluster, also reads which snapshots the cluster
    /// still uses.
    pub async fn refresh_snapshots(&self) {
        let Some(port) = &self.readers.advisory else { return };
        let now = self.pacer.clock.now();
        if now < self.remembered.borrow().snapshots_due {
            return;
        }
        self.remembered.borrow_mut().snapshots_due = now.plus(SNAPSHOTS_LAST);
        let list = async |page: Option<&str>| port.other_snapshots(page).await;
        let all = self.all_pages(AwsAction::DescribeSnapshots, list, |snapshot| OtherSnapshot::recognise(&snapshot));
        let snapshots = self.within(PATIENCE_FOR_SNAPSHOTS, AwsAction::DescribeSnapshots, all).await;
        let has_csi_snapshots = snapshots.iter().flatten().any(|snapshot| snapshot.csi_name.is_some());
        let uses = if has_csi_snapshots && self.readers.cluster.is_some() {
            self.snapshot_uses().await
        } else {
            SnapshotUses::Known(Rc::default())
        };
        self.edit_advisory(|advisory| {
            advisory.snapshots = Some(snapshots.map(Rc::from).map_err(|fault| fault.to_string()));
            advisory.snapshot_uses = uses;
        });
    }

    pub async fn snapshot_uses(&self) -> SnapshotUses {
        match self.pacer.retry(async || self.readers.cluster()?.snapshot_uses().await).await {
            Ok(uses) => SnapshotUses::Known(uses.into()),
            Err(fault) => SnapshotUses::Unknown(fault.to_string()),
        }
    }

    async fn all_pages<T, Kept>(
        &self,
        action: AwsAction,
        call: impl AsyncFn(Option<&str>) -> Result<Page<T>, Fault>,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, Fault> {
        let mut kept = Vec::new();
        let mut token = None::<String>;
        loop {
            let attempt = async || {
                self.pacer.attempt(self.pacer.permit(action, LOW_PRIORITY).await, call(token.as_deref())).await
            };
            let page = match attempt().await {
                // A service that cannot be reached is not waited for.
                Err(fault) if fault.cause == Cause::Throttled => self.pacer.retry(&attempt).await?,
                result => result?,
            };
            kept.extend(page.items.into_iter().filter_map(&keep));
            token = page.next;
            if token.is_none() {
                return Ok(kept);
            }
        }
    }

    async fn within<T>(
        &self,
        patience: Duration,
        action: AwsAction,
        read: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let clock = self.pacer.clock;
        clock.before(clock.instant() + patience, read).await.unwrap_or_else(|| Err(too_slow(action, patience)))
    }
}
