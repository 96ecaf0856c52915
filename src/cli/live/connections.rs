//! Connects to many of a kubeconfig's contexts. The exec plugins of some contexts may wait for ever for a login, and
//! must not block the others.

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

const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);
/// The most exec plugins that run at once. Each takes a thread and a process, often a whole Python program, and cannot
/// be stopped.
const PLUGINS_AT_ONCE: usize = 8;
/// The most plugins that run at once for one login. This is less than `PLUGINS_AT_ONCE`, so that a login that hangs
/// leaves room for the others.
const PLUGINS_OF_ONE_LOGIN: usize = 5;
/// The most contexts without a plugin that are loaded at once.
const LOADS_AT_ONCE: usize = 2;

/// Limits how many tasks run at once. A task that takes more than `longest` goes on but no longer counts, so that it
/// delays no other task.
pub struct ConcurrencyLimit {
    free: Semaphore,
    longest: Duration,
}

impl ConcurrencyLimit {
    pub fn new(at_once: usize, longest: Duration) -> Self {
        Self { free: Semaphore::new(at_once), longest }
    }

    pub async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        let permit = self.free.acquire().await;
        let mut work = pin!(work);
        let early = timeout(self.longest, &mut work).await;
        drop(permit);
        match early {
            Ok(result) => result,
            Err(_) => work.await,
        }
    }
}

/// Limits the threads that load credentials. A thread that times out cannot be stopped, so its slot is lost for good.
/// Once all slots are lost, `take` fails.
struct Slots {
    free: Semaphore,
    not_lost: Cell<usize>,
}

impl Slots {
    fn new(count: usize) -> Self {
        Self { free: Semaphore::new(count), not_lost: count.into() }
    }

    async fn take(&self) -> Result<SemaphorePermit<'_>, Fault> {
        let problem = "the context's credential plugin was not run, because other plugins still wait for a login";
        let refusal = Fault::new(Cause::Unauthenticated, problem);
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

/// Opens connections to the kubeconfig's clusters, and to the account of the profile on the command line.
pub struct Connections<'a> {
    global: &'a Global,
    config: &'a Config,
    pub contexts: Contexts,
    /// The slots for contexts that need no exec plugin.
    without_plugin: Slots,
    /// A context with an exec plugin takes one of these slots, and one slot of its login in `by_login`.
    with_plugin: Slots,
    by_login: BTreeMap<String, Slots>,
    /// The EC2 adapters that have been made, by region. They all use the same profile.
    accounts: RefCell<BTreeMap<String, Rc<Ec2>>>,
}

impl<'a> Connections<'a> {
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

    /// The contexts that match, in the kubeconfig's order. A pattern that matches no context is an error, because it
    /// may be a typo.
    pub fn matching(&self, patterns: &[String]) -> Result<Vec<&Context>, Failure> {
        let all = &self.contexts.all;
        let matches_nothing = |pattern: &&String| *pattern != "*" && !all.iter().any(|it| matches(pattern, &it.name));
        if let Some(pattern) = patterns.iter().find(matches_nothing) {
            return Err(Failure::Usage(format!("--contexts {pattern:?} matches no context of the kubeconfig")));
        }
        Ok(all.iter().filter(|it| patterns.iter().any(|pattern| matches(pattern, &it.name))).collect())
    }

    /// Connects to one context. A context that the kubeconfig does not have stands for the cluster of this pod.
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
        match timeout(LOGIN_TIMEOUT, Cluster::connect(self.global.kubeconfig.as_deref(), name, Login::Silent, home))
            .await
        {
            Ok(cluster) => Ok(cluster?.into()),
            Err(_) => {
                pools.iter().zip(slots).for_each(|(pool, slot)| pool.lose(slot));
                let problem = format!("its plugin gave no credentials within {} s", LOGIN_TIMEOUT.as_secs());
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
impl Connector for Connections<'_> {
    async fn cluster(&self, context: &Context) -> Result<Rc<dyn ClusterRead>, Fault> {
        Ok(self.connect(context).await?)
    }

    async fn account(&self, region: &str) -> Readers {
        Readers::of_aws(region, self.ec2(region).await, None)
    }
}
