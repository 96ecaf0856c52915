//! The full listing, of everything that a verdict can depend on.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use futures::{future::join_all, join};

use super::Observer;
use crate::domain::{
    inventory::{Inventory, Source},
    judge::identity::{NamesOnNodes, carries, contradiction},
    model::{Fault, Instance, InstanceId, InstanceQuery, Kind, Node, Object, Time, Volume, VolumeId, VolumeQuery},
    stored::settings::{Published, Publisher},
};

pub struct Listing {
    pub began: Time,
    pub inventory: Inventory,
    /// For each kind, the resourceVersion from which a watch can go on.
    pub versions: BTreeMap<Kind, String>,
}

impl Listing {
    /// Records whether a source could be read, and returns its value if it could.
    pub(super) fn keep<T>(&mut self, source: Source, result: Result<T, Fault>) -> Option<T> {
        self.inventory.note_read(source, result.as_ref().map(drop).map_err(Fault::clone));
        result.ok()
    }
}

impl Observer {
    /// Never fails: what cannot be read is recorded as unknown. The volumes in `gone` need no
    /// second lookup if they are still unlisted.
    pub async fn list(&self, with_snapshots: bool, gone: &BTreeSet<VolumeId>) -> Listing {
        let listing = self.begin_listing();

        let disks = self.list_disks(gone, &listing);
        let others = [Kind::Pod, Kind::Namespace].into_iter().chain(Kind::WORKLOADS);
        let snapshots = async { if with_snapshots { self.snapshots(None).await } else { Ok(Vec::new()) } };
        let others = join_all(others.map(|kind| self.list_kind(kind, &listing)));
        let (_, _, snapshots, other_clusters, state) =
            join!(disks, others, snapshots, self.list_other_clusters(), self.read_settings());

        let mut listing = listing.into_inner();
        listing.inventory.others = listing.keep(Source::Clusters, other_clusters).flatten().unwrap_or_default();
        if !listing.inventory.has_cluster {
            // Nothing that is attached is discarded, so no single instance matters.
            listing.keep(Source::Instances, Ok(()));
        }
        if let Some(snapshots) = listing.keep(Source::Snapshots, snapshots) {
            listing.inventory.account.replace_snapshots([], snapshots);
        }
        self.take_in_settings(&mut listing, state);
        listing
    }

    pub(super) fn take_in_settings(
        &self,
        listing: &mut Listing,
        elsewhere: Result<Vec<(Publisher, Published)>, Fault>,
    ) {
        listing.inventory.cluster.settings_elsewhere = listing.keep(Source::State, elsewhere).unwrap_or_default();
        listing.inventory.cluster.state = self.shared.latest();
    }

    /// As [`list_kinds`](Self::list_kinds), with the shared state and the published settings. A failure to read those
    /// is only recorded.
    pub async fn list_kinds_and_settings(&self, kinds: &[Kind]) -> Result<Inventory, Fault> {
        let (inventory, settings) = join!(self.list_kinds(kinds), self.read_settings());
        let mut listing = Listing { inventory: inventory?, ..self.begin_listing().into_inner() };
        self.take_in_settings(&mut listing, settings);
        Ok(listing.inventory)
    }

    async fn list_disks(&self, gone: &BTreeSet<VolumeId>, listing: &RefCell<Listing>) {
        // Volumes are listed before PVs. A provisioner makes the volume before its PV, so in the other order a new
        // volume would look untracked.
        let (volumes, ()) = join!(self.volumes(VolumeQuery::All), self.list_kind(Kind::Node, listing));
        let hosts = async {
            self.list_kind(Kind::PersistentVolume, listing).await;
            // VolumeAttachments are listed after PVs. A released PV gets no new VolumeAttachment, so none of its
            // VolumeAttachments is missed.
            if !listing
                .borrow()
                .inventory
                .faults()
                .get(&Source::Objects(Kind::PersistentVolume))
                .is_some_and(Fault::is_outage)
            {
                self.list_kind(Kind::VolumeAttachment, listing).await;
            }
            self.list_disks_and_hosts(volumes.map(|(volumes, _)| volumes), gone, listing).await;
        };
        join!(hosts, self.list_kind(Kind::PersistentVolumeClaim, listing));
    }

    /// Lists only Kubernetes objects, for the commands that can do without AWS.
    pub async fn list_kinds(&self, kinds: &[Kind]) -> Result<Inventory, Fault> {
        let listing = self.begin_listing();
        join_all(kinds.iter().map(|kind| self.list_kind(*kind, &listing))).await;
        listing.into_inner().inventory.unless_faulty()
    }

    pub(super) fn begin_listing(&self) -> RefCell<Listing> {
        let began = self.pacer.clock.time();
        let mut inventory = Inventory::unread(self.readers.region.clone(), began.wall);
        inventory.has_cluster = self.readers.cluster.is_some();
        inventory.advisory = self.advisory();
        RefCell::new(Listing { began, inventory, versions: BTreeMap::new() })
    }

    pub(super) async fn list_kind(&self, kind: Kind, listing: &RefCell<Listing>) {
        let result = self.objects(kind, None).await;
        let mut listing = listing.borrow_mut();
        if let Some(objects) = listing.keep(Source::Objects(kind), result) {
            listing.versions.insert(kind, objects.version);
            objects.value.into_iter().for_each(|object| listing.inventory.cluster.put(object));
        }
    }

    async fn list_disks_and_hosts(
        &self,
        volumes: Result<Vec<Volume>, Fault>,
        gone: &BTreeSet<VolumeId>,
        listing: &RefCell<Listing>,
    ) {
        if let Ok(volumes) = &volumes {
            self.trace_records(volumes, listing).await;
        }
        let (on_nodes, hosts) = {
            let listing = &mut *listing.borrow_mut();
            let Some(volumes) = listing.keep(Source::Volumes, volumes) else { return };
            listing.inventory.take_in_all(volumes, gone);
            if !listing.inventory.has_cluster || listing.inventory.lacks(Source::Objects(Kind::Node)) {
                return;
            }
            let inventory = &listing.inventory;
            let on_nodes: BTreeSet<InstanceId> =
                inventory.cluster.nodes.values().filter_map(|node| node.instance.clone()).collect();
            let attached = inventory.account.volumes.values().flat_map(|volume| {
                volume.attachments.iter().filter_map(|it| Some((it.instance.clone()?, volume.shape.zone.clone())))
            });
            let mut zones = BTreeMap::from_iter(attached);
            let hosts: BTreeSet<&InstanceId> = on_nodes.iter().chain(zones.keys()).collect();
            let hosts: Vec<InstanceId> = hosts.into_iter().cloned().collect();
            zones.extend(
                inventory.cluster.nodes.values().filter_map(|node| node.instance.clone().zip(node.zone.clone())),
            );
            self.zones.replace(zones);
            (on_nodes, hosts)
        };
        let instances = self.instances(&hosts).await;
        let doubted_name = {
            let listing = &mut *listing.borrow_mut();
            let Some(instances) = listing.keep(Source::Instances, instances) else { return };
            let account = &mut listing.inventory.account;
            account.instances = instances.found.into_iter().map(|instance| (instance.id.clone(), instance)).collect();
            for (ids, fault) in instances.unread {
                account.unread_instances.extend(ids.into_iter().map(|id| (id, fault.to_string())));
            }
            if !on_nodes.iter().any(|id| listing.inventory.account.instances.contains_key(id)) {
                listing.keep::<()>(Source::Account, Err(self.wrong_account(on_nodes.len())));
                return;
            }
            self.cluster_name.as_deref().filter(|name| NamesOnNodes::of(&listing.inventory).cast_doubt_on(name))
        };
        if let Some(name) = doubted_name {
            let namesakes =
                self.instances_as(InstanceQuery::All, |host| carries(&host.tags, name).then_some(host)).await;
            let listing = &mut *listing.borrow_mut();
            let result = namesakes.and_then(|namesakes| {
                listing.inventory.account.instances.extend(namesakes.into_iter().map(|host| (host.id.clone(), host)));
                let unread = listing.inventory.faults().remove(&Source::Objects(Kind::PersistentVolume));
                unread.or_else(|| contradiction(&listing.inventory, name)).map_or(Ok(()), Err)
            });
            if listing.keep(Source::Account, result).is_none() {
                return;
            }
        }
        self.look_up_unlisted(listing).await;
    }

    /// Finds the volume of each VolumeAttachment whose PV is gone.
    async fn trace_records(&self, volumes: &[Volume], listing: &RefCell<Listing>) {
        if listing.borrow().inventory.lacks(Source::Objects(Kind::PersistentVolume)) {
            return;
        }
        let mut tracer = self.tracer.take();
        let untried = tracer.untried(volumes);
        // A marked VolumeAttachment always needs a verdict, so that its mark can be cleared.
        let searches = tracer.begin(&listing.borrow().inventory.cluster, volumes, |record| {
            self.traces_all_records || record.mark.is_some()
        });
        for search in searches {
            tracer.search(&search, if tracer.is_repeat(&search) { &untried } else { volumes });
            // Together the searches can take seconds, in which other work must go on.
            tokio::task::yield_now().await;
        }
        listing.borrow_mut().inventory.traced = tracer.finish(volumes);
        self.tracer.replace(tracer);
    }

    pub(super) async fn look_up_unlisted(&self, listing: &RefCell<Listing>) {
        let unlisted = listing.borrow().inventory.unlisted();
        let lookups = self.look_up_each(unlisted.into_iter().collect()).await;
        let same_account = self.check_new_credentials().await;
        let listing = &mut *listing.borrow_mut();
        if listing.keep(Source::Account, same_account).is_some() {
            for (id, result) in lookups {
                match result {
                    Ok(volume) => listing.inventory.account.take_in_lookup(id, volume),
                    Err(fault) => listing.inventory.account.take_in_failed_lookup(id, fault),
                }
            }
        }
    }

    /// The cheapest proof that the credentials, the region, the clock and `clusterName` are right.
    /// Returns the cluster's name, if it has one.
    pub async fn check_account(&self) -> Result<Option<String>, Fault> {
        let hosts = self.hosts_of_nodes().await?;
        let names = NamesOnNodes::new(&hosts);
        if self.cluster_name.as_ref().is_some_and(|name| names.cast_doubt_on(name)) {
            let listing = self.begin_listing();
            self.list_disks(&BTreeSet::new(), &listing).await;
            listing.into_inner().inventory.unless_faulty()?;
        }
        Ok(self.cluster_name.as_deref().or(names.only()).map(str::to_owned))
    }

    /// Checks the account again if the credentials were reloaded. This follows each read of volumes, because in another
    /// account every volume would seem gone.
    pub(super) async fn check_new_credentials(&self) -> Result<(), Fault> {
        if self.readers.cluster.is_some() && self.reloads_at_account_check.get() != self.readers.cloud.reloads() {
            self.hosts_of_nodes().await?;
        }
        Ok(())
    }

    async fn hosts_of_nodes(&self) -> Result<Vec<Instance>, Fault> {
        let reloads = self.readers.cloud.reloads();
        let mut on_nodes = Vec::new();
        for object in self.objects(Kind::Node, None).await?.value {
            if let Object::Node(Node { instance: Some(instance), zone, .. }) = object {
                self.zones.borrow_mut().extend(zone.map(|zone| (instance.clone(), zone)));
                on_nodes.push(instance);
            }
        }
        let hosts = self.instances(&on_nodes).await?.found;
        if hosts.is_empty() {
            return Err(self.wrong_account(on_nodes.len()));
        }
        self.reloads_at_account_check.set(reloads);
        Ok(hosts)
    }

    fn wrong_account(&self, nodes: usize) -> Fault {
        if nodes == 0 {
            let problem = "no Node of this cluster is an EC2 instance, so nothing shows which account it is in";
            return Fault::refusal(problem).fixed_by(
                "if it is scaled to zero or runs on Fargate alone, start one EC2 node; else check --context",
            );
        }
        Fault::refusal(format!(
            "none of the cluster's nodes is in this AWS account in the region {}",
            self.readers.region
        ))
        .fixed_by("check the credentials, --profile and --region")
    }
}
