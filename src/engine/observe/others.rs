//! Reads the other clusters: which are alive in the account, and what those within reach name.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use futures::{
    future::{OptionFuture, try_join_all},
    try_join,
};

use super::{Observer, each};
use crate::{
    domain::{
        inventory::{Census, Cluster, Identity, Neighbours, NotRead, OtherClusters, UnreadContext},
        model::{Cause, Ec2Action, Fault, InstanceQuery, Kind, Vpc},
    },
    engine::{
        pace::Pacer,
        ports::{ClusterRead, Contact},
        shared_state::SharedState,
    },
};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// What a cluster says of itself at the first contact.
pub struct Greeting {
    pub identity: Identity,
    /// By its Nodes' labels.
    pub regions: BTreeSet<String>,
}

/// The error says whether the cluster was silent, or answered with a refusal.
pub async fn greet(cluster: &dyn ClusterRead, pacer: &Pacer) -> Result<Greeting, (NotRead, Fault)> {
    let mut found = Cluster::unread();
    let read = read_kinds(cluster, pacer, &[Kind::Node, Kind::Namespace], &mut found);
    let silence = || Fault::new(Cause::Unavailable, format!("it did not answer within {} s", ANSWER_WITHIN.as_secs()));
    match pacer.clock.before(pacer.clock.instant() + ANSWER_WITHIN, read).await.unwrap_or_else(|| Err(silence())) {
        Err(fault) if fault.cause == Cause::Unavailable => Err((NotRead::Silent, fault)),
        Err(fault) => Err((NotRead::Incomplete, fault)),
        Ok(()) => {
            let on_ec2 = found.nodes.values().filter(|node| node.instance.is_some());
            let regions = on_ec2.filter_map(|node| node.region.clone()).map(Into::into).collect();
            Ok(Greeting { identity: Identity::of(&found), regions })
        }
    }
}

async fn read_kinds(cluster: &dyn ClusterRead, pacer: &Pacer, kinds: &[Kind], into: &mut Cluster) -> Result<(), Fault> {
    let lists =
        try_join_all(kinds.iter().map(|kind| pacer.retry(async move || cluster.list(*kind, None).await))).await?;
    lists.into_iter().flat_map(|list| list.value).for_each(|object| into.put(object));
    Ok(())
}

impl Observer {
    /// The states whose pause stops a write.
    pub fn states_of_neighbours(&self) -> Vec<Rc<SharedState>> {
        let all = self.readers.contacts.reached.iter().zip(&*self.neighbours_states);
        all.filter(|(contact, _)| !contact.is_vouched_for).map(|(_, state)| state.clone()).collect()
    }

    pub(super) async fn eks_clusters(&self) -> Result<Vec<String>, Fault> {
        let call = async |page: Option<&str>| self.readers.cloud.eks_clusters(page).await;
        Ok(self.pages(Ec2Action::ListClusters, call, Some).await?.0)
    }

    pub(super) async fn vpcs(&self) -> Result<Vec<Vpc>, Fault> {
        let call = async |page: Option<&str>| self.readers.cloud.vpcs(page).await;
        Ok(self.pages(Ec2Action::DescribeVpcs, call, Some).await?.0)
    }

    /// None if this run goes by the cluster at hand alone.
    pub async fn other_clusters(&self) -> Result<Option<OtherClusters>, Fault> {
        let (has_cluster, contacts) = (self.readers.cluster.is_some(), &self.readers.contacts);
        if has_cluster && contacts.reached.is_empty() && contacts.unread.is_empty() {
            return Ok(None);
        }
        let census = async { OptionFuture::from((!has_cluster).then(|| self.census())).await.transpose() };
        // Boxed, because every round of every sweep would otherwise carry room for this.
        let (neighbours, census) = Box::pin(async { try_join!(self.neighbours(), census) }).await?;
        Ok(Some(OtherClusters { neighbours: neighbours.into(), census: census.map(Rc::new) }))
    }

    async fn census(&self) -> Result<Census, Fault> {
        let instances = self.instances_as(InstanceQuery::All, Some);
        let (instances, in_eks, vpcs) = try_join!(instances, self.eks_clusters(), self.vpcs())?;
        Ok(Census::new(&instances, Some(&in_eks), Some(&vpcs)))
    }

    async fn neighbours(&self) -> Result<Neighbours, Fault> {
        let contacts = &self.readers.contacts;
        let read = async |(contact, state): (&Contact, &Rc<SharedState>)| {
            let mut cluster = Cluster::unread();
            match self.read_neighbour(contact, state, &mut cluster).await {
                Ok(()) => Ok((cluster, true)),
                // An outage is waited out, like one of the cluster at hand.
                Err(fault) if fault.is_outage() && !contact.is_vouched_for => {
                    Err(Fault { problem: format!("{}: {}", contact.context.name, fault.problem), ..fault })
                }
                Err(fault) => {
                    tracing::warn!("the context {} is not read: {fault}", contact.context.name);
                    Ok((cluster, false))
                }
            }
        };
        let answers = each(contacts.reached.iter().zip(&*self.neighbours_states), read).await?;
        let mut neighbours = Neighbours::default();
        neighbours.unread.clone_from(&contacts.unread);
        for (Contact { context, .. }, (cluster, is_whole)) in contacts.reached.iter().zip(answers) {
            if is_whole {
                neighbours.add(context.clone(), &cluster);
            } else {
                let instances = Identity::of(&cluster).instances;
                neighbours.unread.push(UnreadContext { context: context.clone(), why: NotRead::Incomplete, instances });
            }
        }
        Ok(neighbours)
    }

    /// The Nodes come first, so that a cluster which refuses the rest can still be recognised.
    async fn read_neighbour(&self, contact: &Contact, state: &SharedState, into: &mut Cluster) -> Result<(), Fault> {
        let (cluster, pacer) = (&*contact.cluster, &*self.pacer);
        read_kinds(cluster, pacer, &[Kind::Node, Kind::Namespace], into).await?;
        // A claim's PV is made after the claim, so in this order no claim is missed while its PV is being made.
        read_kinds(cluster, pacer, &[&[Kind::PersistentVolumeClaim, Kind::Pod][..], &Kind::WORKLOADS].concat(), into)
            .await?;
        let state = pacer.retry(async || state.refresh(Duration::ZERO).await);
        let ((), state) = try_join!(read_kinds(cluster, pacer, &[Kind::PersistentVolume], into), state)?;
        into.state = state;
        Ok(())
    }
}
