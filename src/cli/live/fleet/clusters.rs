//! Reads each cluster of a fleet once, in the account that it belongs to, however many contexts lead to it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use futures::future::join_all;
use tokio::sync::Mutex;

use super::accounts::{Accounts, ListedAccount};
use crate::{
    adapters::cluster::Cluster,
    cli::{
        global::Global,
        live::{
            connections::{ConcurrencyLimit, Connections},
            session::{Session, pacer},
        },
    },
    domain::{
        inventory::{Context, Identity, Inventory, Neighbours, NotRead, SnapshotUses, Source, UnreadContext},
        judge::{Judge, identity::name_without_nodes},
        model::{Fault, Kind, Timestamp},
        policy::Config,
    },
    engine::{
        observe::{ClusterIdentity, Observer, identify_cluster},
        ports::Readers,
    },
    views::{diagnose::Leadership, fleet::Audited},
};

pub struct Clusters<'a> {
    global: &'a Global,
    config: &'a Config,
    connections: &'a Connections<'a>,
    accounts: &'a Accounts<'a>,
    /// The region to use for a cluster whose Nodes have no region label.
    usual_region: Option<String>,
    /// Limits how many contexts are asked at once which cluster they lead to.
    identities: ConcurrencyLimit,
    /// Limits how many clusters are listed at once.
    listings: ConcurrencyLimit,
    /// Each cluster that a context has led to, and whether that cluster has been read.
    seen: RefCell<Vec<(Identity, Rc<Mutex<bool>>)>>,
    neighbours: RefCell<Neighbours>,
    /// Each cluster's uses of snapshots, by the cluster's index in `neighbours`.
    snapshot_uses: RefCell<BTreeMap<usize, SnapshotUses>>,
}

impl<'a> Clusters<'a> {
    pub fn new(
        global: &'a Global,
        config: &'a Config,
        connections: &'a Connections<'a>,
        accounts: &'a Accounts<'a>,
        usual_region: Option<String>,
    ) -> Self {
        Self {
            global,
            config,
            connections,
            accounts,
            usual_region,
            identities: ConcurrencyLimit::new(8, Duration::from_secs(1)),
            listings: ConcurrencyLimit::new(4, Duration::from_secs(10)),
            seen: RefCell::default(),
            neighbours: RefCell::default(),
            snapshot_uses: RefCell::default(),
        }
    }

    pub fn take_snapshot_uses(&self) -> BTreeMap<usize, SnapshotUses> {
        self.snapshot_uses.take()
    }

    /// Returns what the clusters that were read refer to, and the contexts that could not be read or were not `asked`
    /// for.
    pub fn into_neighbours(self, asked: &[&Context]) -> Neighbours {
        let mut neighbours = self.neighbours.into_inner();
        for context in self.connections.contexts.all.iter().filter(|context| !asked.contains(context)) {
            neighbours.unread.push(UnreadContext {
                context: context.clone(),
                why: NotRead::NotAsked,
                instances: Vec::new(),
            });
        }
        neighbours
    }

    /// Audits the cluster of one context. Returns None if that cluster was already read through another context.
    pub async fn audit(&self, context: &Context) -> Result<Option<Audited>, Fault> {
        let note = |why, instances| {
            self.neighbours.borrow_mut().unread.push(UnreadContext { context: context.clone(), why, instances })
        };
        let cluster =
            self.connections.connect(context).await.inspect_err(|_| note(NotRead::NoCredentials, Vec::new()))?;
        let identified =
            self.identities.take(identify_cluster(&*cluster, &pacer(self.config))).await.map_err(|(why, fault)| {
                note(why, Vec::new());
                fault
            })?;
        let known = self.seen.borrow().iter().find(|(it, _)| it.is_same_as(&identified.identity)).cloned();
        let read_flag = known.map_or_else(Rc::default, |(_, read_flag)| read_flag);
        self.seen.borrow_mut().push((identified.identity.clone(), read_flag.clone()));
        // Contexts of the same cluster take turns until one succeeds, because one context may lack a right that the
        // next has.
        let mut is_read = read_flag.lock().await;
        if *is_read {
            return Ok(None);
        }
        let audit = if identified.identity.instances.is_empty() {
            self.audit_by_volumes(context, cluster).await
        } else {
            self.audit_by_nodes(context, cluster, &identified).await
        };
        *is_read = audit.is_ok();
        audit.map(Some).inspect_err(|_| note(NotRead::Incomplete, identified.identity.instances.clone()))
    }

    /// Lists the accounts in these regions. If `regions` is empty, lists them in the usual region.
    async fn list_in(&self, regions: &BTreeSet<String>) -> Vec<Rc<ListedAccount>> {
        let regions = if regions.is_empty() { Vec::from_iter(&self.usual_region) } else { Vec::from_iter(regions) };
        join_all(regions.into_iter().map(|region| self.accounts.list(region))).await.concat()
    }

    /// Audits a cluster in the account that has the instances of its Nodes.
    async fn audit_by_nodes(
        &self,
        context: &Context,
        cluster: Rc<Cluster>,
        identified: &ClusterIdentity,
    ) -> Result<Audited, Fault> {
        let has_nodes = |it: &Rc<ListedAccount>| {
            identified.identity.instances.iter().any(|id| it.listing.instances.contains_key(id))
        };
        let home = self.list_in(&identified.regions).await.into_iter().find(has_nodes).ok_or_else(|| {
            Fault::refusal("its nodes are in none of the accounts that were listed")
                .fixed_by("add its profile to --profiles")
        })?;
        self.audit_in(&home, context, cluster, None).await
    }

    /// Audits a cluster that has no EC2 node, in the account that has the volumes of its PVs.
    async fn audit_by_volumes(&self, context: &Context, cluster: Rc<Cluster>) -> Result<Audited, Fault> {
        let observer = Session { cluster: cluster.clone(), ec2: None, region: String::new() }.observer(self.config);
        let kinds = [&[Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::Pod][..], &Kind::WORKLOADS].concat();
        let inventory = self.listings.take(observer.list_kinds(&kinds)).await?;
        let pvs = || inventory.cluster.pvs.values().filter(|pv| pv.volume.is_some());
        for home in self.list_in(&pvs().flat_map(|pv| pv.regions()).collect()).await {
            let volumes = Vec::from_iter(pvs().filter_map(|pv| home.listing.volumes.get(pv.volume.as_ref()?)));
            if !volumes.is_empty() {
                let name = name_without_nodes(volumes, context).map(str::to_owned);
                return self.audit_in(&home, context, cluster, name).await;
            }
        }
        Ok(Audited::in_no_account(context.name.clone(), self.add_neighbour(context, &inventory, &observer).await))
    }

    async fn audit_in(
        &self,
        home: &ListedAccount,
        context: &Context,
        cluster: Rc<Cluster>,
        cluster_name: Option<String>,
    ) -> Result<Audited, Fault> {
        let readers = Readers::of_aws(&home.region, home.ec2.clone(), Some(cluster.clone()));
        let observer = Observer::new(readers, home.observer.pacer.clone(), cluster_name.clone());
        let mut inventory = self.listings.take(observer.list_cluster_in(&home.listing)).await;
        if let Some((_, why)) = inventory.faults().into_iter().find(|(source, _)| *source != Source::State) {
            return Err(why);
        }
        let flags_for_cluster =
            Global { context: Some(context.name.clone()), profile: home.profile.clone(), ..self.global.clone() };
        let policy = Config { cluster_name, ..self.config.clone() }.into();
        home.observer.advise(&mut inventory, &policy).await;
        let mut audit = Audited::new(
            context.name.clone(),
            self.add_neighbour(context, &inventory, &observer).await,
            home.account.as_str().into(),
            &Judge::new(&inventory, &policy, Timestamp::now()),
            flags_for_cluster.commands_in(&home.region),
        );
        // The note about PVs that are taken over applies only if no janitor holds the Lease.
        if audit.without_leader.is_some() {
            let session = Session { cluster, ec2: None, region: String::new() };
            if session.leadership(self.config).await != Leadership::Vacant {
                audit.without_leader = None;
            }
        }
        Ok(audit)
    }

    /// Records what the cluster refers to, and returns the cluster's index in `neighbours`.
    async fn add_neighbour(&self, context: &Context, inventory: &Inventory, observer: &Observer) -> usize {
        let uses = observer.snapshot_uses().await;
        let index = self.neighbours.borrow_mut().add(context.clone(), &inventory.cluster);
        self.snapshot_uses.borrow_mut().insert(index, uses);
        index
    }
}
