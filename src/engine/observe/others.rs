//! Reads the other clusters: which clusters are alive in the account, and which volumes the reachable clusters refer
//! to.

use std::{cell::Cell, collections::BTreeSet, rc::Rc, time::Duration};

use futures::{
    future::{join_all, try_join_all},
    join, try_join,
};

use super::{Observer, each};
use crate::{
    domain::{
        inventory::{Census, Cluster, Identity, Neighbours, NotRead, OtherClusters, UnreadContext},
        model::{AwsAction, Cause, Fault, Instance, InstanceQuery, Kind, Object, Symbol, Vpc},
    },
    engine::{
        pace::Pacer,
        ports::{ClusterRead, Contact},
        shared_state::SharedState,
    },
};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// How much of a round may be spent on a silent context, or on the pods and workloads of a large cluster.
const SHARE_OF_A_ROUND: Duration = Duration::from_secs(2);

/// What a cluster says of itself at the first contact.
pub struct ClusterIdentity {
    pub identity: Identity,
    /// The regions that the labels of the cluster's Nodes name.
    pub regions: BTreeSet<String>,
}

/// The error says whether the cluster was silent, or answered with a refusal.
pub async fn identify_cluster(cluster: &dyn ClusterRead, pacer: &Pacer) -> Result<ClusterIdentity, (NotRead, Fault)> {
    let has_answered = Cell::new(false);
    let list = |kind| {
        let has_answered = &has_answered;
        pacer.retry(async move || {
            let result = cluster.list(kind, None).await;
            has_answered.set(has_answered.get() || is_an_answer(&result));
            result
        })
    };
    let read = try_join_all([Kind::Node, Kind::Namespace].map(list));
    let silence = || Fault::new(Cause::Unavailable, format!("it did not answer within {} s", ANSWER_WITHIN.as_secs()));
    match pacer.clock.before(pacer.clock.instant() + ANSWER_WITHIN, read).await.unwrap_or_else(|| Err(silence())) {
        Err(fault) => Err((if has_answered.get() { NotRead::Incomplete } else { NotRead::Silent }, fault)),
        Ok(lists) => {
            let mut found = Cluster::unread();
            lists.into_iter().flat_map(|list| list.value).for_each(|object| found.put(object));
            let on_ec2 = found.nodes.values().filter(|node| node.instance.is_some());
            let regions = on_ec2.filter_map(|node| node.region.clone()).map(Into::into).collect();
            Ok(ClusterIdentity { identity: Identity::of(&found), regions })
        }
    }
}

/// Whether the API server answered. A refusal or a throttle is an answer too.
fn is_an_answer<T>(result: &Result<T, Fault>) -> bool {
    !result.as_ref().is_err_and(|fault| fault.cause == Cause::Unavailable)
}

async fn read_kinds(cluster: &dyn ClusterRead, pacer: &Pacer, kinds: &[Kind]) -> Result<Vec<Object>, Fault> {
    let lists =
        try_join_all(kinds.iter().map(|kind| pacer.retry(async move || cluster.list(*kind, None).await))).await?;
    Ok(lists.into_iter().flat_map(|list| list.value).collect())
}

impl Observer {
    /// The states whose pause stops a write.
    pub fn states_of_neighbours(&self) -> Vec<Rc<SharedState>> {
        let all = self.readers.contacts.reached.iter().zip(&*self.neighbours_states);
        all.filter(|(contact, _)| !contact.is_vouched_for).map(|(_, state)| state.clone()).collect()
    }

    pub(super) async fn eks_clusters(&self) -> Result<Vec<String>, Fault> {
        let call = async |page: Option<&str>| self.readers.cloud.eks_clusters(page).await;
        Ok(self.pages(AwsAction::ListClusters, call, Some).await?.0)
    }

    pub(super) async fn vpcs(&self) -> Result<Vec<Vpc>, Fault> {
        let call = async |page: Option<&str>| self.readers.cloud.vpcs(page).await;
        Ok(self.pages(AwsAction::DescribeVpcs, call, Some).await?.0)
    }

    /// Reads the other clusters in full. Returns `None` if this run looks only at the current cluster.
    pub async fn list_other_clusters(&self) -> Result<Option<OtherClusters>, Fault> {
        self.slow_inline_users.borrow_mut().clear();
        self.other_clusters().await
    }

    /// Reads the other clusters for a round. The pods and workloads of a large cluster are taken from the last listing.
    pub(super) async fn other_clusters(&self) -> Result<Option<OtherClusters>, Fault> {
        let has_cluster = self.readers.cluster.is_some();
        let contacts = &self.readers.contacts;
        if has_cluster && contacts.reached.is_empty() && contacts.silent.is_empty() && contacts.unread.is_empty() {
            return Ok(None);
        }
        let census = async { if has_cluster { Ok(None) } else { self.census().await.map(Some) } };
        // Boxed, because every round of every sweep would otherwise carry room for this.
        let (neighbours, census) = Box::pin(async { try_join!(self.neighbours(), census) }).await?;
        Ok(Some(OtherClusters { neighbours: neighbours.into(), census: census.map(Rc::new) }))
    }

    async fn census(&self) -> Result<Census, Fault> {
        let instances = self.instances_as(InstanceQuery::All, Some);
        let (instances, in_eks, vpcs) = try_join!(instances, self.eks_clusters(), self.vpcs())?;
        let account = self.account_number(&instances).await;
        Ok(Census { account, ..Census::new(&instances, Some(&in_eks), Some(&vpcs)) })
    }

    /// STS is asked only where no instance shows the number. If it does not answer, EC2 still refuses to delete another
    /// account's volume, so the run goes on.
    pub(super) async fn account_number(&self, instances: &[Instance]) -> Option<Symbol> {
        if let Some(instance) = instances.first() {
            return instance.owner.clone();
        }
        let ask = async || self.readers.cloud.account_number().await;
        self.pacer.read(AwsAction::GetCallerIdentity, ask).await.ok()?.map(Into::into)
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
        let (answers, once_silent) = join!(
            each(contacts.reached.iter().zip(&*self.neighbours_states), read),
            join_all(contacts.silent.iter().map(|contact| self.ask_again(contact)))
        );
        let mut neighbours = Neighbours::default();
        neighbours.unread = [contacts.unread.clone(), once_silent].concat();
        for (Contact { context, .. }, (cluster, is_whole)) in contacts.reached.iter().zip(answers?) {
            if is_whole {
                neighbours.add(context.clone(), &cluster);
            } else {
                let instances = Identity::of(&cluster).instances;
                neighbours.unread.push(UnreadContext { context: context.clone(), why: NotRead::Incomplete, instances });
            }
        }
        Ok(neighbours)
    }

    async fn ask_again(&self, contact: &Contact) -> UnreadContext {
        let clock = self.pacer.clock;
        let ask = contact.cluster.list(Kind::Namespace, None);
        let answers = clock.before(clock.instant() + SHARE_OF_A_ROUND, ask).await.is_some_and(|it| is_an_answer(&it));
        let why = if answers { NotRead::Incomplete } else { NotRead::Silent };
        UnreadContext { context: contact.context.clone(), why, instances: Vec::new() }
    }

    /// The Nodes come first, so that a cluster which refuses the rest can still be recognised.
    async fn read_neighbour(&self, contact: &Contact, state: &SharedState, into: &mut Cluster) -> Result<(), Fault> {
        let cluster = &*contact.cluster;
        let pacer = &*self.pacer;
        let mut put = |objects: Vec<Object>| objects.into_iter().for_each(|object| into.put(object));
        put(read_kinds(cluster, pacer, &[Kind::Node, Kind::Namespace]).await?);
        // Claims are read before PVs. A PV is made after its claim, so in this order no claim is missed while its PV is
        // being made.
        let (claims, users) =
            try_join!(read_kinds(cluster, pacer, &[Kind::PersistentVolumeClaim]), self.inline_users(contact))?;
        let state = pacer.retry(async || state.refresh(Duration::ZERO).await);
        let pvs = read_kinds(cluster, pacer, &[Kind::PersistentVolume]);
        let (pvs, state, elsewhere) = try_join!(pvs, state, pacer.retry(async || cluster.settings_elsewhere().await))?;
        [claims, users, pvs].into_iter().for_each(put);
        into.state = state;
        into.settings_elsewhere = elsewhere;
        Ok(())
    }

    /// The pods and workloads of another cluster that name a volume directly, with no claim.
    async fn inline_users(&self, contact: &Contact) -> Result<Vec<Object>, Fault> {
        if let Some(users) = self.slow_inline_users.borrow().get(&contact.context.name) {
            return Ok(users.clone());
        }
        let clock = self.pacer.clock;
        let kinds = [&[Kind::Pod][..], &Kind::WORKLOADS].concat();
        let began = clock.instant();
        let mut users = read_kinds(&*contact.cluster, &self.pacer, &kinds).await?;
        users.retain(|object| match object {
            Object::Pod(pod) => !pod.inline.is_empty(),
            Object::Workload(workload) => !workload.inline.is_empty(),
            _ => false,
        });
        if clock.instant() - began > SHARE_OF_A_ROUND {
            self.slow_inline_users.borrow_mut().insert(contact.context.name.clone(), users.clone());
        }
        Ok(users)
    }
}
