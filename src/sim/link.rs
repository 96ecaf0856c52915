//! A janitor's ports onto the simulated world, through a network that may delay, refuse or lose calls.

use std::{cell::RefCell, io, rc::Rc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::{
    ec2::{self, Ec2},
    world::World,
};
use crate::{
    domain::{
        inventory::KnownUses,
        model::{
            Cause, CloudChange, ClusterChange, Fault, Instance, InstanceQuery, Key, Kind, LeaseRecord, MetricQuery,
            Object, ObjectRef, Page, Series, Snapshot, Symbol, Timestamp, Volume, VolumeId, VolumeQuery, Vpc,
        },
        stored::{
            journal::JournalEntry,
            settings::{Published, Publisher},
        },
    },
    engine::ports::{
        Change, Changes, CloudRead, CloudWrite, ClusterRead, ClusterWrite, Journal, KubeEvent, MetricsRead, Versioned,
    },
};

/// The largest ConfigMap that the API server accepts.
pub const CONFIG_MAP_BYTES: usize = 1 << 20;

/// A call from a janitor to AWS or to the API server.
#[derive(Clone, Debug)]
#[cfg_attr(not(test), allow(dead_code, reason = "only the tests' networks look into a call"))]
pub enum Call {
    Volumes,
    Instances,
    Snapshots,
    EksClusters,
    Vpcs,
    Metrics,
    Cloud(CloudChange),
    List(Kind),
    Get(Kind),
    GetLease,
    GetState,
    Watch,
    /// The delivery of one change on a watch.
    Watched,
    Cluster(ClusterChange),
    PutLease,
    PutState,
    /// The posting of an Event about this object.
    Event(ObjectRef),
}

impl Call {
    pub fn is_to_ec2(&self) -> bool {
        matches!(
            self,
            Call::Volumes | Call::Instances | Call::Snapshots | Call::EksClusters | Call::Vpcs | Call::Cloud(_)
        )
    }
}

/// What the network does to one call.
#[derive(Debug, Default)]
pub struct NetworkEffect {
    /// How long the request takes to reach the server.
    pub out: Duration,
    /// How long the reply takes to reach the janitor.
    pub back: Duration,
    /// If set, the call fails with this cause and never reaches the server.
    pub refusal: Option<Cause>,
    /// The janitor gets an error, even if the server has carried out the call.
    pub loses_reply: bool,
}

/// Decides what happens to each call of one janitor. Tests implement it to add faults and to watch the calls.
pub trait Network {
    fn send(&self, call: &Call) -> NetworkEffect;

    /// An outdated copy of EC2, if one is to answer this read.
    fn replica(&self) -> Option<Rc<RefCell<Ec2>>> {
        None
    }

    /// Runs just after the server has taken a call.
    fn served(&self, _call: &Call, _sent: Timestamp, _succeeded: bool) {}

    /// Stands in for the janitor's disk.
    fn journal(&self, _entry: &JournalEntry) -> io::Result<()> {
        Ok(())
    }
}

/// A network with ordinary latency and no faults.
pub struct Steady;

impl Network for Steady {
    fn send(&self, call: &Call) -> NetworkEffect {
        let each_way = Duration::from_millis(if call.is_to_ec2() { 80 } else { 10 });
        NetworkEffect { out: each_way, back: each_way, ..NetworkEffect::default() }
    }
}

/// One janitor's connection to the world. It implements all of the janitor's ports.
#[derive(Clone)]
pub struct Link {
    pub world: Rc<World>,
    pub caller: Rc<str>,
    pub network: Rc<dyn Network>,
}

impl Link {
    async fn read<T>(&self, call: Call, serve: impl FnOnce(&World) -> Result<T, Fault>) -> Result<T, Fault> {
        let effect = self.network.send(&call);
        self.travel(call, self.world.now(), effect, serve).await
    }

    /// Reads from EC2, or from an outdated copy of it if the network offers one.
    async fn describe<T>(
        &self,
        call: Call,
        serve: impl FnOnce(&mut Ec2, Timestamp) -> Result<T, ec2::Error>,
    ) -> Result<T, Fault> {
        let serve = |world: &World| {
            let replica = self.network.replica();
            Ok(serve(&mut replica.as_deref().unwrap_or(&world.ec2).borrow_mut(), world.now())?)
        };
        self.read(call, serve).await
    }

    /// A write that has been sent arrives even if its sender freezes, dies or stops waiting.
    async fn write<T: 'static>(
        &self,
        call: Call,
        serve: impl FnOnce(&World) -> Result<T, Fault> + 'static,
    ) -> Result<T, Fault> {
        let link = self.clone();
        let sent = self.world.now();
        let effect = self.network.send(&call);
        let journey = tokio::task::spawn_local(async move { link.travel(call, sent, effect, serve).await });
        journey.await.expect("the simulated server should not panic")
    }

    /// Takes a call to the server and back, with the delays and faults of `effect`.
    async fn travel<T>(
        &self,
        call: Call,
        sent: Timestamp,
        effect: NetworkEffect,
        serve: impl FnOnce(&World) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.pass(effect.out).await;
        let server = if call.is_to_ec2() { "EC2" } else { "the API server" };
        let result = match effect.refusal {
            Some(cause) => Err(Fault::new(cause, format!("{server} did not take the call ({cause:?})"))),
            None => {
                let result = serve(&self.world);
                self.network.served(&call, sent, result.is_ok());
                result
            }
        };
        self.pass(effect.back).await;
        if effect.loses_reply {
            Err(Fault::new(Cause::Unavailable, format!("{server} did not answer")))
        } else {
            result
        }
    }

    async fn pass(&self, span: Duration) {
        if !span.is_zero() {
            self.world.clock.sleep(span).await;
        }
    }

    async fn next_change(&self, kind: Kind, position: &mut usize) -> Result<Versioned<Change>, Fault> {
        let changed = self.world.cluster.borrow().changed.clone();
        loop {
            let change = self.world.cluster.borrow().next_change(kind, position);
            match change {
                Some(change) => return self.read(Call::Watched, |_| Ok(change)).await,
                None => changed.notified().await,
            }
        }
    }
}

#[async_trait(?Send)]
impl CloudRead for Link {
    async fn volumes(&self, query: VolumeQuery<'_>, page: Option<&str>) -> Result<Page<Volume>, Fault> {
        self.describe(Call::Volumes, |ec2, now| ec2.read_volumes(&self.caller, now, query, page)).await
    }

    async fn instances(&self, query: InstanceQuery<'_>, page: Option<&str>) -> Result<Page<Instance>, Fault> {
        self.describe(Call::Instances, |ec2, now| ec2.read_instances(&self.caller, now, query, page)).await
    }

    async fn snapshots(&self, of: Option<&[VolumeId]>, page: Option<&str>) -> Result<Page<Snapshot>, Fault> {
        self.describe(Call::Snapshots, |ec2, now| ec2.read_snapshots(&self.caller, now, of, page)).await
    }

    async fn vpcs(&self, _: Option<&str>) -> Result<Page<Vpc>, Fault> {
        self.describe(Call::Vpcs, |ec2, now| ec2.describe_vpcs(&self.caller, now)).await
    }

    async fn eks_clusters(&self, page: Option<&str>) -> Result<Page<String>, Fault> {
        self.describe(Call::EksClusters, |ec2, now| ec2.list_clusters(&self.caller, now, page)).await
    }
}

#[async_trait(?Send)]
impl MetricsRead for Link {
    async fn writes(&self, query: MetricQuery<'_>, _: Option<&str>) -> Result<Page<Series>, Fault> {
        let serve = |world: &World| Ok(world.ec2.borrow_mut().metric_data(world.now(), query));
        Ok(Page { items: self.read(Call::Metrics, serve).await?, next: None, date: None })
    }
}

#[async_trait(?Send)]
impl CloudWrite for Link {
    async fn apply(&self, change: &CloudChange) -> Result<Option<String>, Fault> {
        let call = Call::Cloud(change.clone());
        let change = change.clone();
        let caller = self.caller.clone();
        self.write(call, move |world| Ok(world.ec2.borrow_mut().apply(&caller, world.now(), &change)?)).await
    }
}

#[async_trait(?Send)]
impl ClusterRead for Link {
    async fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Versioned<Vec<Object>>, Fault> {
        self.read(Call::List(kind), |world| Ok(world.cluster.borrow().list(kind, namespace))).await
    }

    async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, Fault> {
        self.read(Call::Get(kind), |world| Ok(world.cluster.borrow().get(kind, &Key::new("", name)).cloned())).await
    }

    async fn watch(&self, kind: Kind, version: &str) -> Result<Changes, Fault> {
        let position = self.read(Call::Watch, |world| world.cluster.borrow().resume(version)).await?;
        let changes = stream::unfold((self.clone(), position), move |(link, mut position)| async move {
            Some((link.next_change(kind, &mut position).await, (link, position)))
        });
        Ok(changes.boxed_local())
    }

    async fn lease(&self) -> Result<Option<Versioned<LeaseRecord>>, Fault> {
        self.read(Call::GetLease, |world| Ok(world.cluster.borrow().lease.get())).await
    }

    async fn state(&self) -> Result<Option<Versioned<String>>, Fault> {
        self.read(Call::GetState, |world| Ok(world.cluster.borrow().state.get())).await
    }

    /// No chart is installed in the simulated cluster.
    async fn settings_elsewhere(&self) -> Result<Vec<(Publisher, Published)>, Fault> {
        Ok(Vec::new())
    }

    /// No snapshot controller is installed in the simulated cluster.
    async fn snapshot_uses(&self) -> Result<KnownUses, Fault> {
        Ok(KnownUses::default())
    }
}

#[async_trait(?Send)]
impl ClusterWrite for Link {
    async fn apply(&self, change: &ClusterChange) -> Result<Vec<Symbol>, Fault> {
        let call = Call::Cluster(change.clone());
        let change = change.clone();
        self.write(call, move |world| world.cluster.borrow_mut().apply(&change, world.now())).await
    }

    async fn put_lease(&self, lease: &LeaseRecord, version: Option<&str>) -> Result<String, Fault> {
        let lease = lease.clone();
        let version = version.map(str::to_owned);
        self.write(Call::PutLease, move |world| world.cluster.borrow_mut().lease.put(lease, version.as_deref())).await
    }

    async fn put_state(&self, text: &str, version: Option<&str>) -> Result<String, Fault> {
        let text = text.to_owned();
        let version = version.map(str::to_owned);
        if text.len() > CONFIG_MAP_BYTES {
            return Err(Fault::refusal("the ConfigMap is too large"));
        }
        self.write(Call::PutState, move |world| world.cluster.borrow_mut().state.put(text, version.as_deref())).await
    }

    /// Nothing reads Events, so they only take time.
    async fn post(&self, event: &KubeEvent) -> Result<(), Fault> {
        self.read(Call::Event(event.object.clone()), |_| Ok(())).await
    }
}

impl Journal for Link {
    fn record(&self, entry: &JournalEntry) -> io::Result<()> {
        self.network.journal(entry)
    }
}
