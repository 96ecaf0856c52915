//! The full listing, of everything that a verdict can depend on.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use futures::{future::join_all, join};

use super::{Began, Observer};
use crate::{
    inventory::{Inventory, Source},
    model::{InstanceId, Kind, Object, Volume, VolumeId},
    ports::{Cause, Fault, IDS_PER_CALL, VolumeQuery},
};

/// The kinds in which a change can make or end an orphan at any moment.
pub const WATCHED: [Kind; 5] =
    [Kind::PersistentVolume, Kind::PersistentVolumeClaim, Kind::Pod, Kind::Node, Kind::VolumeAttachment];

pub struct Listing {
    pub began: Began,
    pub inventory: Inventory,
    /// Why each source in `inventory.unknown` is unknown.
    pub faults: BTreeMap<Source, Fault>,
    /// Where a watch of each kind takes over.
    pub versions: BTreeMap<Kind, String>,
}

impl Listing {
    fn keep<T>(&mut self, source: Source, result: Result<T, Fault>) -> Option<T> {
        let note = |fault: Fault| {
            self.inventory.unknown.insert(source, fault.message.clone());
            self.faults.insert(source, fault);
        };
        result.map_err(note).ok()
    }
}

impl Observer {
    /// Never fails: what cannot be read is recorded as unknown. The volumes in `gone` need no
    /// second lookup if they are still unlisted.
    pub async fn list(&self, with_snapshots: bool, gone: &BTreeSet<VolumeId>) -> Listing {
        let listing = self.begin_listing();

        let disks = async {
            // A provisioner makes the volume before its PV, so in this order none looks untracked.
            let (volumes, ()) = join!(self.volumes(VolumeQuery::All), self.list_kind(Kind::Node, &listing));
            let hosts = async {
                self.list_kind(Kind::PersistentVolume, &listing).await;
                self.list_disks_and_hosts(volumes.map(|(volumes, _)| volumes), gone, &listing).await;
            };
            join!(hosts, self.list_kind(Kind::PersistentVolumeClaim, &listing));
        };
        let others = [Kind::Pod, Kind::Namespace, Kind::VolumeAttachment].into_iter().chain(Kind::WORKLOADS);
        let snapshots = async { if with_snapshots { self.snapshots(None).await } else { Ok(Vec::new()) } };
        let (_, _, snapshots, state) =
            join!(disks, join_all(others.map(|kind| self.list_kind(kind, &listing))), snapshots, self.refresh_state());

        let mut listing = listing.into_inner();
        if let Some(snapshots) = listing.keep(Source::Snapshots, snapshots) {
            listing.inventory.replace_snapshots([], snapshots);
        }
        listing.keep(Source::State, state);
        listing.inventory.state = self.shared.latest();
        listing
    }

    /// Kubernetes alone, for the commands that can do without AWS.
    pub async fn list_kinds(&self, kinds: &[Kind]) -> Listing {
        let listing = self.begin_listing();
        join_all(kinds.iter().map(|kind| self.list_kind(*kind, &listing))).await;
        listing.into_inner()
    }

    fn begin_listing(&self) -> RefCell<Listing> {
        let began = Began::now(self.pacer.clock);
        let inventory =
            Inventory { region: self.readers.region.clone(), listed_at: began.time, ..Inventory::default() };
        RefCell::new(Listing { began, inventory, faults: BTreeMap::new(), versions: BTreeMap::new() })
    }

    async fn list_kind(&self, kind: Kind, listing: &RefCell<Listing>) {
        let result = self.objects(kind, None).await;
        let mut listing = listing.borrow_mut();
        if let Some(objects) = listing.keep(Source::Objects(kind), result) {
            listing.versions.insert(kind, objects.version);
            objects.value.into_iter().for_each(|object| listing.inventory.put(object));
        }
    }

    async fn list_disks_and_hosts(
        &self,
        volumes: Result<Vec<Volume>, Fault>,
        gone: &BTreeSet<VolumeId>,
        listing: &RefCell<Listing>,
    ) {
        let (on_nodes, hosts) = {
            let listing = &mut *listing.borrow_mut();
            let Some(volumes) = listing.keep(Source::Volumes, volumes) else { return };
            listing.inventory.take_in_all(volumes, gone);
            if listing.faults.contains_key(&Source::Objects(Kind::Node)) {
                return;
            }
            let inventory = &listing.inventory;
            let on_nodes: BTreeSet<InstanceId> =
                inventory.nodes.values().filter_map(|node| node.instance.clone()).collect();
            let attached =
                inventory.volumes.values().flat_map(|volume| &volume.attachments).filter_map(|a| a.instance.as_ref());
            let hosts: BTreeSet<&InstanceId> = on_nodes.iter().chain(attached).collect();
            let hosts: Vec<InstanceId> = hosts.into_iter().cloned().collect();
            (on_nodes, hosts)
        };
        let instances = self.instances(&hosts).await;
        let unlisted = {
            let listing = &mut *listing.borrow_mut();
            let Some(instances) = listing.keep(Source::Instances, instances) else { return };
            listing.inventory.instances =
                instances.into_iter().map(|instance| (instance.id.clone(), instance)).collect();
            if !on_nodes.iter().any(|id| listing.inventory.instances.contains_key(id)) {
                listing.keep::<()>(Source::Account, Err(self.wrong_account(on_nodes.len())));
                return;
            }
            listing.inventory.unlisted()
        };
        let lookups = self.look_up_each(unlisted.into_iter().collect()).await;
        let listing = &mut *listing.borrow_mut();
        for (id, volume) in listing.keep(Source::Volumes, lookups).unwrap_or_default() {
            listing.inventory.take_in_lookup(id, volume);
        }
    }

    /// The cheapest proof that the credentials, the region and the clock are right.
    pub async fn check_account(&self) -> Result<(), Fault> {
        let instance = |object| if let Object::Node(node) = object { node.instance } else { None };
        let on_nodes: Vec<InstanceId> =
            self.objects(Kind::Node, None).await?.value.into_iter().filter_map(instance).collect();
        for some in on_nodes.chunks(IDS_PER_CALL) {
            if !self.instances(some).await?.is_empty() {
                return Ok(());
            }
        }
        Err(self.wrong_account(on_nodes.len()))
    }

    fn wrong_account(&self, nodes: usize) -> Fault {
        let message = match nodes {
            0 => "no Node of this cluster names an EC2 instance in spec.providerID; check --kubeconfig and --context"
                .to_owned(),
            _ => format!(
                "none of the cluster's nodes is in this AWS account in the region {}; check the credentials, --profile and --region",
                self.readers.region
            ),
        };
        Fault::new(Cause::Refused, message)
    }
}
