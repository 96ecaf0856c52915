//! Reads EC2 and Kubernetes: paced, paged, retried, and checked for a skewed clock.

mod account;
mod advisor;
mod instances;
mod listing;
mod metrics;
mod others;
mod round;
mod watch;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

pub use account::AccountListing;
use futures::{StreamExt, TryStreamExt, future::ready, join, stream};
pub use listing::Listing;
pub use others::{ClusterIdentity, identify_cluster};
pub use round::{Confirmation, Poll, Request, Scope, Unread};

use crate::{
    domain::{
        inventory::Tracer,
        model::{
            AwsAction, Cause, Fault, InstanceId, Instant, Kind, Moment, Object, Page, Snapshot, Symbol, Time,
            Timestamp, Volume, VolumeId, VolumeQuery, roughly,
        },
        policy::{Policy, ReportOrDelete},
        stored::{
            settings::{Published, Publisher},
            snapshot::SafetySnapshot,
        },
    },
    engine::{
        pace::Pacer,
        ports::{Contact, Readers, Versioned},
        shared_state::SharedState,
    },
};

const MOST_SKEW: Duration = Duration::from_secs(60);
const CALLS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Observer {
    pub readers: Readers,
    pub pacer: Rc<Pacer>,
    pub shared: Rc<SharedState>,
    /// The configured `clusterName`, which is checked against the account.
    cluster_name: Option<String>,
    /// The value of [`CloudRead::reloads`](crate::engine::ports::CloudRead::reloads) when the account was last found to
    /// be the right one.
    reloads_at_account_check: Rc<Cell<u32>>,
    /// The shared state of each of [`Contacts::reached`](crate::engine::ports::Contacts::reached), in that order.
    neighbours_states: Rc<[Rc<SharedState>]>,
    /// For each context whose pods and workloads take too long to list in a round: those that name a volume inline, as
    /// last listed.
    slow_inline_users: Rc<RefCell<BTreeMap<String, Vec<Object>>>>,
    /// Whether a listing searches all volumes for each VolumeAttachment whose PV is gone. Only a verdict on such a
    /// VolumeAttachment needs that search.
    pub traces_all_records: bool,
    tracer: Rc<RefCell<Tracer>>,
    /// The zone of each instance, as Nodes and volumes last showed it.
    zones: Rc<RefCell<BTreeMap<InstanceId, Symbol>>>,
    /// The latest advisory data, such as prices, and when each part of it is to be read again.
    remembered: advisor::SharedAdvisory,
    /// Until when CloudWatch is not asked, after it was too slow. Each kind of question has its own time, so that a
    /// slow question about idle claims does not switch off the hold `written-to`.
    cloudwatch_rests_until: Rc<RefCell<BTreeMap<metrics::SignOfUse, Instant>>>,
}

type Lookup = (VolumeId, Result<Option<Volume>, Fault>);

impl Observer {
    pub fn new(readers: Readers, pacer: Rc<Pacer>, cluster_name: Option<String>) -> Self {
        let shared = Rc::new(SharedState::new(readers.cluster.clone(), pacer.clock));
        let state_of = |contact: &Contact| Rc::new(SharedState::new(Some(contact.cluster.clone()), pacer.clock));
        let neighbours_states = readers.contacts.reached.iter().map(state_of).collect();
        Self {
            readers,
            pacer,
            shared,
            cluster_name,
            reloads_at_account_check: Rc::default(),
            neighbours_states,
            slow_inline_users: Rc::default(),
            traces_all_records: false,
            tracer: Rc::default(),
            zones: Rc::default(),
            remembered: Rc::default(),
            cloudwatch_rests_until: Rc::default(),
        }
    }

    /// An observer with the settings of a policy.
    pub fn under(readers: Readers, pacer: Rc<Pacer>, policy: &Policy) -> Self {
        let observer = Self::new(readers, pacer, policy.config.cluster_name.clone());
        let traces_all_records = policy.config.stale_records.action == ReportOrDelete::Delete;
        Self { traces_all_records, ..observer }
    }

    /// Reads every page, or fails. Also returns when the attempt that got the first page began.
    async fn pages<T, Kept>(
        &self,
        action: AwsAction,
        call: impl AsyncFn(Option<&str>) -> Result<Page<T>, Fault>,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<(Vec<Kept>, Time), Fault> {
        let pacer = &self.pacer;
        let clock = self.pacer.clock;
        let mut kept = Vec::new();
        let mut token = None::<String>;
        let mut first = None;
        loop {
            let attempt = async || {
                let permit = pacer.permit(action, 0).await;
                let began = clock.time();
                Ok((pacer.attempt(permit, call(token.as_deref())).await?, began))
            };
            let (page, began) = pacer.retry(attempt).await?;
            check_clock(page.date, began.wall, clock.now())?;
            let first = *first.get_or_insert(began);
            kept.extend(page.items.into_iter().filter_map(&keep));
            token = page.next;
            if token.is_none() {
                return Ok((kept, first));
            }
        }
    }

    pub async fn volumes(&self, query: VolumeQuery<'_>) -> Result<(Vec<Volume>, Time), Fault> {
        self.pages(AwsAction::DescribeVolumes, async |page| self.readers.cloud.volumes(query, page).await, Some).await
    }

    /// Looks up one volume by id. Returns `None` only if EC2 says NotFound.
    pub async fn look_up(&self, id: &VolumeId) -> Result<Option<Volume>, Fault> {
        match self.volumes(VolumeQuery::Lookup(id)).await {
            Ok((mut found, _)) => match found.pop() {
                Some(volume) => Ok(Some(volume)),
                None => Err(Fault::new(
                    Cause::Unavailable,
                    format!("DescribeVolumes neither listed {id} nor said that it is gone"),
                )),
            },
            Err(fault) if fault.cause == Cause::NotFound => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Looks up each volume, with a result for each. Stops early after a fault that may be an outage, because every
    /// further lookup would take long.
    async fn look_up_each(&self, ids: Vec<VolumeId>) -> Vec<Lookup> {
        let is_outage = Cell::new(false);
        let ids = stream::iter(ids);
        let look_up = async |id: VolumeId| {
            let result = self.look_up(&id).await;
            is_outage.set(is_outage.get() || result.as_ref().is_err_and(Fault::is_outage));
            (id, result)
        };
        ids.take_while(|_| ready(!is_outage.get())).map(look_up).buffered(CALLS_AT_ONCE).collect().await
    }

    /// The snapshots of some volumes or of all, each passed through `keep`.
    pub async fn snapshots_as<Kept>(
        &self,
        of: Option<&[VolumeId]>,
        keep: impl Fn(Snapshot) -> Option<Kept>,
    ) -> Result<Vec<Kept>, Fault> {
        let call = async |page: Option<&str>| self.readers.cloud.snapshots(of, page).await;
        Ok(self.pages(AwsAction::DescribeSnapshots, call, keep).await?.0)
    }

    async fn snapshots(&self, of: Option<&[VolumeId]>) -> Result<Vec<SafetySnapshot>, Fault> {
        self.snapshots_as(of, |snapshot| SafetySnapshot::recognise(&snapshot)).await
    }

    /// Lists the objects of one kind. If the run has no cluster, the list is empty.
    pub async fn objects(&self, kind: Kind, namespace: Option<&str>) -> Result<Versioned<Vec<Object>>, Fault> {
        let Some(cluster) = &self.readers.cluster else {
            return Ok(Versioned { value: Vec::new(), version: String::new() });
        };
        self.pacer.retry(async || cluster.list(kind, namespace).await).await
    }

    pub async fn refresh_state(&self) -> Result<(), Fault> {
        self.pacer.retry(async || self.shared.refresh(Duration::ZERO).await).await.map(drop)
    }

    /// Reads the shared state again, and returns the published settings that are not in it.
    async fn read_settings(&self) -> Result<Vec<(Publisher, Published)>, Fault> {
        let Some(cluster) = &self.readers.cluster else { return self.refresh_state().await.map(|()| Vec::new()) };
        let (state, elsewhere) =
            join!(self.refresh_state(), self.pacer.retry(async || cluster.settings_elsewhere().await));
        state.and(elsewhere)
    }
}

/// Runs a few reads at a time, and returns their results in order.
async fn each<Item, T>(
    items: impl IntoIterator<Item = Item>,
    read: impl AsyncFn(Item) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    stream::iter(items).map(|item| read(item)).buffered(CALLS_AT_ONCE).try_collect().await
}

/// Fails if this host's clock is far from EC2's. The clocks must agree, because grace periods, timeouts and retention
/// are wall-clock times that hosts pass to each other.
pub fn check_clock(ec2: Option<Timestamp>, sent: Timestamp, received: Timestamp) -> Result<(), Fault> {
    let Some(ec2) = ec2 else { return Ok(()) };
    let (skew, side) = if ec2 > received { (ec2.after(received), "behind") } else { (sent.after(ec2), "ahead of") };
    if skew <= MOST_SKEW {
        return Ok(());
    }
    Err(Fault::refusal(format!("this host's clock is {} {side} EC2's", roughly(skew)))
        .fixed_by("synchronise it, with chrony for example"))
}
