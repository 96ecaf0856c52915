//! What a whole account holds in a region, read once for all of the clusters in it.

use std::collections::{BTreeMap, BTreeSet};

use futures::{future::join_all, join, try_join};

use super::Observer;
use crate::domain::{
    inventory::{Inventory, Source, live_clusters},
    judge::identity::{NamesOnNodes, carries},
    model::{Ec2Action, Fault, Instance, InstanceId, InstanceQuery, Kind, Volume, VolumeId, VolumeQuery, tags},
    stored::snapshot::SafetySnapshot,
};

pub struct AccountListing {
    pub volumes: BTreeMap<VolumeId, Volume>,
    pub instances: BTreeMap<InstanceId, Instance>,
    /// They only show how far a removal has got, so a refusal to list them is passed over.
    snapshots: Vec<SafetySnapshot>,
    pub eks_clusters: Result<Vec<String>, Fault>,
}

impl Observer {
    async fn eks_clusters(&self) -> Result<Vec<String>, Fault> {
        let call = async |page: Option<&str>| self.readers.cloud.eks_clusters(page).await;
        Ok(self.pages(Ec2Action::ListClusters, call, Some).await?.0)
    }

    pub async fn live_clusters(&self) -> Result<BTreeSet<String>, Fault> {
        let names_one = |host: Instance| tags::clusters_named(&host.tags).next().is_some().then(|| host.clone());
        let (instances, in_eks) = try_join!(self.instances_as(InstanceQuery::All, names_one), self.eks_clusters())?;
        Ok(live_clusters(&instances, in_eks))
    }

    pub async fn list_account(&self) -> Result<AccountListing, Fault> {
        let in_ec2 = async { try_join!(self.volumes(VolumeQuery::All), self.instances_as(InstanceQuery::All, Some)) };
        let (in_ec2, snapshots, eks_clusters) = join!(in_ec2, self.snapshots(None), self.eks_clusters());
        let ((volumes, _), instances) = in_ec2?;
        Ok(AccountListing {
            volumes: volumes.into_iter().map(|volume| (volume.id.clone(), volume)).collect(),
            instances: instances.into_iter().map(|instance| (instance.id.clone(), instance)).collect(),
            snapshots: snapshots.unwrap_or_default(),
            eks_clusters,
        })
    }

    /// An audit's inventory, less the volumes that name no cluster. The account was listed first, so
    /// that no volume is younger than the PVs.
    pub async fn list_cluster_in(&self, account: &AccountListing) -> Inventory {
        let listing = self.begin_listing();
        let kinds = Source::all()
            .filter_map(|source| if let Source::Objects(kind) = source { Some::<Kind>(kind) } else { None });
        let (_, state) = join!(join_all(kinds.map(|kind| self.list_kind(kind, &listing))), self.refresh_state());
        {
            let listing = &mut *listing.borrow_mut();
            listing.keep(Source::State, state);
            for source in [Source::Volumes, Source::Instances, Source::Snapshots] {
                listing.keep(source, Ok(()));
            }
            listing.inventory.cluster.state = self.shared.latest();
            account.share_with(&mut listing.inventory);
        }
        self.look_up_unlisted(&listing).await;
        listing.into_inner().inventory
    }
}

impl AccountListing {
    fn share_with(&self, inventory: &mut Inventory) {
        let cluster = &inventory.cluster;
        let on_nodes =
            Vec::from_iter(cluster.nodes.values().filter_map(|node| self.instances.get(node.instance.as_ref()?)));
        let name = NamesOnNodes::new(on_nodes.iter().copied()).only();
        let named = BTreeSet::from_iter(cluster.pvs.values().filter_map(|pv| pv.volume.as_ref()));
        let is_its =
            |volume: &&Volume| named.contains(&volume.id) || name.is_some_and(|name| carries(&volume.tags, name));
        let volumes = Vec::from_iter(self.volumes.values().filter(is_its).cloned());
        let attached = volumes.iter().flat_map(|volume| &volume.attachments);
        let hosts = attached.filter_map(|attachment| self.instances.get(attachment.instance.as_ref()?)).chain(on_nodes);
        inventory.account.instances = hosts.map(|host| (host.id.clone(), host.clone())).collect();
        inventory.take_in_all(volumes, &BTreeSet::new());
        let snapshots =
            self.snapshots.iter().filter(|snapshot| inventory.account.volumes.contains_key(&snapshot.volume));
        let snapshots = snapshots.cloned().collect();
        inventory.account.replace_snapshots([], snapshots);
    }
}
