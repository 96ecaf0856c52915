//! Getting in touch with many of a kubeconfig's contexts, of which some will not answer.

use std::{collections::BTreeSet, pin::pin, rc::Rc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

use super::{Failure, args::Global, session::Session};
use crate::{
    adapters::cluster::{Cluster, Login},
    domain::{
        inventory::Inventory,
        model::{Cause, Fault, InstanceId, Kind},
        policy::{Config, protect::matches},
    },
};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// Lets a few things run at once. One that is slow stops counting, so that it delays no other.
pub struct Turns {
    free: Semaphore,
    longest: Duration,
}

impl Turns {
    pub fn new(at_once: usize, longest: Duration) -> Self {
        Self { free: Semaphore::new(at_once), longest }
    }

    /// Each context may start an exec plugin, which is often a whole Python program.
    pub fn for_contexts() -> Self {
        Self::new(8, Duration::from_secs(1))
    }

    pub async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        let (turn, mut work) = (self.free.acquire().await, pin!(work));
        let early = timeout(self.longest, &mut work).await;
        drop(turn);
        match early {
            Ok(result) => result,
            Err(_) => work.await,
        }
    }
}

/// What tells two contexts of one cluster from two clusters.
#[derive(Clone)]
pub struct Identity {
    uid: Option<String>,
    pub instances: Vec<InstanceId>,
}

impl Identity {
    pub fn of(inventory: &Inventory) -> Self {
        let instances = inventory.cluster.nodes.values().filter_map(|node| node.instance.clone()).collect();
        Self { uid: inventory.cluster_uid().map(str::to_owned), instances }
    }

    /// A cluster that was built from another's backup of etcd has its UID, but not its instances.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.uid == other.uid && self.instances.iter().any(|id| other.instances.contains(id))
    }
}

/// A cluster that answers.
pub struct Reached {
    pub cluster: Rc<Cluster>,
    pub identity: Identity,
    /// By its Nodes' labels.
    pub regions: BTreeSet<String>,
}

/// The contexts that match, in the kubeconfig's order. A pattern that matches none may be a typo.
pub fn matching(global: &Global, patterns: &[String]) -> Result<Vec<String>, Failure> {
    let mut all = global.contexts()?.all;
    let is_in_vain = |pattern: &&String| *pattern != "*" && !all.iter().any(|name| matches(pattern, name));
    if let Some(pattern) = patterns.iter().find(is_in_vain) {
        return Err(Failure::Usage(format!("--contexts {pattern:?} matches no context of the kubeconfig")));
    }
    all.retain(|name| patterns.iter().any(|pattern| matches(pattern, name)));
    Ok(all)
}

/// With no context, the current one. The cause is `Unavailable` only if the server was asked, and gave no answer.
pub async fn reach(global: &Global, config: &Config, context: Option<&str>) -> Result<Reached, Fault> {
    let (deadline, seconds) = (Instant::now() + ANSWER_WITHIN, ANSWER_WITHIN.as_secs());
    let login = if context.is_some() { Login::Silent } else { Login::MayAsk };
    let connect = Cluster::connect(global.kubeconfig.as_deref(), context, login, &config.leader_election.namespace);
    let cluster = timeout_at(deadline, connect).await.map_err(|_| {
        Fault::new(Cause::Unauthenticated, format!("its plugin gave no credentials within {seconds} s"))
            .fixed_by("log in first")
    })??;
    let session = Session { cluster: cluster.into(), ec2: None, region: String::new() };
    let inventory = timeout_at(deadline, session.observer(config).list_kinds(&[Kind::Node, Kind::Namespace]))
        .await
        .map_err(|_| Fault::new(Cause::Unavailable, format!("it did not answer within {seconds} s")))??;
    let on_ec2 = inventory.cluster.nodes.values().filter(|node| node.instance.is_some());
    let regions = on_ec2.filter_map(|node| node.region.clone()).map(Into::into).collect();
    Ok(Reached { cluster: session.cluster, identity: Identity::of(&inventory), regions })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::fixture::host_id;

    #[test]
    fn a_clone_is_another_cluster_and_one_that_has_scaled_is_not() {
        let identity =
            |uid: &str, hosts: [u32; 2]| Identity { uid: Some(uid.into()), instances: hosts.map(host_id).into() };
        let others = [identity("a", [2, 3]), identity("a", [3, 4]), identity("b", [1, 2])];
        assert_eq!(others.map(|other| identity("a", [1, 2]).is_same_as(&other)), [true, false, false]);
    }
}
