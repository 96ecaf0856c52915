//! Connections to many of a kubeconfig's contexts, of which some will wait for a login that never comes.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use async_trait::async_trait;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::engine::ports::Readers;
use crate::{
    adapters::{
        cluster::{Cluster, Contexts, Home, Login},
        ec2::Ec2,
    },
    cli::{failure::Failure, global::Global},
    domain::{
        inventory::Context,
        model::{Cause, Fault},
        policy::{Config, protect::matches},
    },
    engine::ports::{ClusterRead, Connector},
};

const LOGIN_WITHIN: Duration = Duration::from_secs(15);
/// Each exec plugin takes a thread and a process, often a whole Python program, and cannot be stopped.
const PLUGINS_AT_ONCE: usize = 8;
/// Fewer, so that one login that waits leaves room for the others.
const PLUGINS_OF_ONE_LOGIN: usize = 5;
const LOADS_AT_ONCE: usize = 2;

/// Lets a few things run at once. One that is slow stops counting, so that it delays no other.
pub struct ConcurrencyLimit {
    free: Semaphore,
    longest: Duration,
}

impl ConcurrencyLimit {
    pub fn new(at_once: usize, longest: Duration) -> Self {
        Self { free: Semaphore::new(at_once), longest }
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

/// A number of places for threads. A thread that never ends keeps its place.
struct Slots {
    free: Semaphore,
    not_lost: Cell<usize>,
}

impl Slots {
    fn new(count: usize) -> Self {
        Self { free: Semaphore::new(count), not_lost: count.into() }
    }

    async fn take(&self) -> Result<SemaphorePermit<'_>, Fault> {
        let refusal =
            Fault::new(Cause::Unauthenticated, "its plugin was not run, because others still wait for a login");
        self.free.acquire().await.map_err(|_| refusal.fixed_by("log in first"))
    }

    fn lose(&self, slot: SemaphorePermit) {
        slot.forget();
        self.not_lost.set(self.not_lost.get() - 1);
        if self.not_lost.get() == 0 {
            self.free.close();
        }
    }
}

/// The kubeconfig's clusters, and the account of the command line's profile.
pub struct Reach<'a> {
    global: &'a Global,
    config: &'a Config,
    pub contexts: Contexts,
    without_plugin: Slots,
    with_plugin: Slots,
    by_login: BTreeMap<String, Slots>,
    accounts: RefCell<BTreeMap<String, Rc<Ec2>>>,
}

impl<'a> Reach<'a> {
    pub fn new(global: &'a Global, config: &'a Config) -> Result<Self, Failure> {
        let contexts = global.contexts()?;
        Ok(Self {
            global,
            config,
            without_plugin: Slots::new(LOADS_AT_ONCE),
            with_plugin: Slots::new(PLUGINS_AT_ONCE),
            by_login: contexts
                .plugins
                .values()
                .map(|login| (login.clone(), Slots::new(PLUGINS_OF_ONE_LOGIN)))
                .collect(),
            contexts,
            accounts: RefCell::default(),
        })
    }

    /// The contexts that match, in the kubeconfig's order. A pattern that matches none may be a typo.
    pub fn matching(&self, patterns: &[String]) -> Result<Vec<&Context>, Failure> {
        let all = &self.contexts.all;
        let is_in_vain = |pattern: &&String| *pattern != "*" && !all.iter().any(|it| matches(pattern, &it.name));
        if let Some(pattern) = patterns.iter().find(is_in_vain) {
            return Err(Failure::Usage(format!("--contexts {pattern:?} matches no context of the kubeconfig")));
        }
        Ok(all.iter().filter(|it| patterns.iter().any(|pattern| matches(pattern, &it.name))).collect())
    }

    /// In a pod, the context is one that the kubeconfig does not have.
    pub async fn connect(&self, context: &Context) -> Result<Rc<Cluster>, Fault> {
        let pools = match self.contexts.plugins.get(&context.name) {
            Some(login) => vec![&self.by_login[login], &self.with_plugin],
            None => vec![&self.without_plugin],
        };
        let mut slots = Vec::new();
        for pool in &pools {
            slots.push(pool.take().await?);
        }
        let name = self.contexts.all.contains(context).then_some(context.name.as_str());
        let home = Home::of(&self.config.leader_election);
        match timeout(LOGIN_WITHIN, Cluster::connect(self.global.kubeconfig.as_deref(), name, Login::Silent, home))
            .await
        {
            Ok(cluster) => Ok(cluster?.into()),
            Err(_) => {
                pools.iter().zip(slots).for_each(|(pool, slot)| pool.lose(slot));
                let problem = format!("its plugin gave no credentials within {} s", LOGIN_WITHIN.as_secs());
                Err(Fault::new(Cause::Unauthenticated, problem).fixed_by("log in first"))
            }
        }
    }

    pub async fn ec2(&self, region: &str) -> Rc<Ec2> {
        if let Some(known) = self.accounts.borrow().get(region) {
            return known.clone();
        }
        let ec2 = Rc::new(Ec2::new(region, self.global.profile.as_deref()).await);
        self.accounts.borrow_mut().insert(region.into(), ec2.clone());
        ec2
    }
}

#[async_trait(?Send)]
impl Connector for Reach<'_> {
    async fn cluster(&self, context: &Context) -> Result<Rc<dyn ClusterRead>, Fault> {
        Ok(self.connect(context).await?)
    }

    async fn account(&self, region: &str) -> Readers {
        Readers::of_aws(region, self.ec2(region).await, None)
    }
}
