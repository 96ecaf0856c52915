//! What a whole account holds in a region, read once for all of the clusters in it.

use std::collections::{BTreeMap, BTreeSet};

use futures::{future::join_all, join, try_join};

use super::Observer;
use crate::domain::{
    inventory::{Census, Inventory, Source},
    judge::identity::{NamesOnNodes, carries},
    model::{Fault, Instance, InstanceId, InstanceQuery, Kind, Volume, VolumeId, VolumeQuery},
    stored::snapshot::SafetySnapshot,
};

pub struct AccountListing {
    pub volumes: BTreeMap<VolumeId, Volume>,
    pub instances: BTreeMap<InstanceId, Instance>,
    /// The safety snapshots. The list is empty if they could not be read, because no verdict on a volume depends on
    /// them.
    pub snapshots: Vec<SafetySnapshot>,
    pub census: Census,
    /// Why the census is not complete.
    pub census_faults: Vec<Fault>,
}

impl Observer {
    pub async fn list_account(&self) -> Result<AccountListing, Fault> {
        let in_ec2 = async { try_join!(self.volumes(VolumeQuery::All), self.instances_as(InstanceQuery::All, Some)) };
        let (in_ec2, snapshots, in_eks, vpcs) = join!(in_ec2, self.snapshots(None), self.eks_clusters(), self.vpcs());
        let ((volumes, _), instances) = in_ec2?;
        Ok(AccountListing {
            census: Census {
                account: self.account_number(&instances).await,
                ..Census::new(&instances, in_eks.as_deref().ok(), vpcs.as_deref().ok())
            },
            census_faults: in_eks.err().into_iter().chain(vpcs.err()).collect(),
            volumes: volumes.into_iter().map(|volume| (volume.id.clone(), volume)).collect(),
            instances: instances.into_iter().map(|instance| (instance.id.clone(), instance)).collect(),
            snapshots: snapshots.unwrap_or_default(),
        })
    }

    /// One cluster's inventory, as for an audit, but without the volumes that name no cluster. The account was listed
    /// first, so no volume is newer than the PVs. The observer's `cluster_name` names a cluster that has no EC2 node.
    pub async fn list_cluster_in(&self, account: &AccountListing) -> Inventory {
        let listing = self.begin_listing();
        let kinds = Source::all()
            .filter_map(|source| if let Source::Objects(kind) = source { Some::<Kind>(kind) } else { None });
        let (_, state) = join!(join_all(kinds.map(|kind| self.list_kind(kind, &listing))), self.read_settings());
        {
            let listing = &mut *listing.borrow_mut();
            self.take_in_settings(listing, state);
            for source in [Source::Volumes, Source::Instances, Source::Snapshots] {
                listing.keep(source, Ok(()));
            }
            account.share_with(&mut listing.inventory, self.cluster_name.as_deref());
        }
        self.look_up_unlisted(&listing).await;
        listing.into_inner().inventory
    }
}

impl AccountListing {
    /// Copies one cluster's volumes, instances and snapshots into its inventory.
    fn share_with(&self, inventory: &mut Inventory, name: Option<&str>) {
        let cluster = &inventory.cluster;
        let on_nodes =
            Vec::from_iter(cluster.nodes.values().filter_map(|node| self.instances.get(node.instance.as_ref()?)));
        let name = name.or(NamesOnNodes::new(on_nodes.iter().copied()).only());
        let named = BTreeSet::from_iter(cluster.pvs.values().filter_map(|pv| pv.volume.as_ref()));
        let is_its =
            |volume: &&Volume| named.contains(&volume.id) || name.is_some_and(|name| carries(&volume.tags, name));
        let volumes = Vec::from_iter(self.volumes.values().filter(is_its).cloned());
        let attached = volumes.iter().flat_map(|volume| &volume.attachments);
        let hosts = attached.filter_map(|attachment| self.instances.get(attachment.instance.as_ref()?)).chain(on_nodes);
        inventory.account.instances = hosts.map(|host| (host.id.clone(), host.clone())).collect();
        inventory.take_in_all(volumes, &BTreeSet::new());
        let is_its = |snapshot: &&SafetySnapshot| {
            inventory.account.volumes.contains_key(&snapshot.volume)
                || inventory.cluster_uid() == Some(&snapshot.cluster_uid)
        };
        let snapshots = self.snapshots.iter().filter(is_its).cloned().collect();
        inventory.account.replace_snapshots([], snapshots);
    }
}
