//! Opens the connections that the flags and the configuration describe.

use std::{collections::BTreeSet, rc::Rc};

use async_trait::async_trait;

use crate::{
    adapters::{
        cluster::{Cluster, Contexts, Home, Login},
        ec2,
        ec2::Ec2,
        journal,
        journal::FileJournal,
    },
    cli::{failure::Failure, global::Global},
    domain::{
        model::{
            CloudChange, Fault, Instance, InstanceQuery, Kind, Object, Page, Snapshot, Symbol, Timestamp, Volume,
            VolumeId, VolumeQuery, Vpc,
        },
        policy::Config,
    },
    engine::{
        clock::Clock,
        execute::Gate,
        observe::Observer,
        pace::Pacer,
        ports::{CloudRead, CloudWrite, ClusterRead, Journal, Readers, Writers, no_listener},
    },
    views::{advice::Commands, diagnose::Leadership},
};

impl Global {
    /// The region, if it is known without asking the cluster.
    pub async fn named_region(&self, config: &Config) -> Option<String> {
        match &config.region {
            Some(region) => Some(region.clone()),
            None => ec2::conventional_region(self.profile.as_deref()).await,
        }
    }

    /// Whether there is a cluster to connect to. After a teardown there may be none.
    pub fn has_cluster(&self) -> Result<bool, Failure> {
        Ok(self.context.is_some() || self.contexts()?.has_default())
    }

    pub fn contexts(&self) -> Result<Contexts, Failure> {
        Contexts::read(self.kubeconfig.as_deref()).map_err(|why| Failure::Usage(why.to_string()))
    }
}

/// Connections to one cluster and, for most commands, to its account.
#[derive(Clone)]
pub struct Session {
    pub cluster: Rc<Cluster>,
    pub ec2: Option<Rc<Ec2>>,
    pub region: String,
}

impl Session {
    /// Connects to the cluster only. Needs no AWS credentials or region, and makes no call.
    pub async fn without_aws(global: &Global, config: &Config) -> Result<Self, Failure> {
        let is_named = global.kubeconfig.is_some() || global.context.is_some();
        Self::connect(global, config)
            .await
            .map_err(|why| if is_named { Failure::Usage(why.to_string()) } else { why.into() })
    }

    pub async fn connect(global: &Global, config: &Config) -> Result<Self, Fault> {
        let kubeconfig = global.kubeconfig.as_deref();
        let context = global.context.as_deref();
        let cluster = Cluster::connect(kubeconfig, context, Login::MayAsk, Home::of(&config.leader_election)).await?;
        Ok(Self { cluster: cluster.into(), ec2: None, region: String::new() })
    }

    pub async fn open(global: &Global, config: &Config) -> Result<Self, Failure> {
        Ok(Self::without_aws(global, config).await?.with_aws(global, config).await?)
    }

    /// A copy of this session with a connection to EC2. Calls Kubernetes only if nothing else gives the region.
    pub async fn with_aws(&self, global: &Global, config: &Config) -> Result<Self, Fault> {
        let region = self.region(global, config).await?;
        let profile = global.profile.as_deref();
        Ok(Self { cluster: self.cluster.clone(), ec2: Some(Ec2::new(&region, profile).await.into()), region })
    }

    pub async fn region(&self, global: &Global, config: &Config) -> Result<String, Fault> {
        match global.named_region(config).await {
            Some(region) => Ok(region),
            None => self.region_of_nodes(config).await,
        }
    }

    async fn region_of_nodes(&self, config: &Config) -> Result<String, Fault> {
        let region = |object| if let Object::Node(node) = object { node.region } else { None };
        let mut regions: BTreeSet<Symbol> =
            self.observer(config).objects(Kind::Node, None).await?.value.into_iter().filter_map(region).collect();
        match regions.pop_first() {
            Some(only) if regions.is_empty() => Ok(only.into()),
            _ => Err(Fault::refusal("the nodes' labels do not give one AWS region")
                .fixed_by("pass --region or set AWS_REGION")),
        }
    }

    /// The flags for suggested commands. They name the context, region and profile in use, so that a command works in
    /// any shell that it is pasted into.
    pub fn commands(&self, global: &Global) -> Commands {
        Global { context: self.cluster.context().map(str::to_owned), ..global.clone() }.commands_in(&self.region)
    }

    pub fn readers(&self) -> Readers {
        match &self.ec2 {
            Some(ec2) => Readers::of_aws(&self.region, ec2.clone(), Some(self.cluster.clone())),
            None => Readers::new(&self.region, Rc::new(NoAws), Some(self.cluster.clone())),
        }
    }

    pub fn writers(&self, journal: Rc<dyn Journal>) -> Writers {
        let cloud: Rc<dyn CloudWrite> = self.ec2.clone().map_or(Rc::new(NoAws), |ec2| ec2);
        Writers { cloud, cluster: Some(self.cluster.clone()), journal }
    }

    /// The writers for a sweep, with an open journal. None in a dry run.
    pub fn writers_for(&self, config: &Config) -> Result<Option<Writers>, Failure> {
        if config.dry_run {
            return Ok(None);
        }
        Ok(Some(self.writers(open_journal(config)?)))
    }

    /// An observer that keeps to the configured rate limits.
    pub fn observer(&self, config: &Config) -> Observer {
        Observer::new(self.readers(), pacer(config), config.cluster_name.clone())
    }

    /// Which janitor holds the Lease, and whether it has the same configuration as this command.
    pub async fn leadership(&self, config: &Config) -> Leadership {
        let policy = config.clone().into();
        let lease = self.cluster.lease().await;
        lease.map_or(Leadership::Unknown, |lease| {
            Leadership::of(lease.map(|lease| lease.value), &policy, Timestamp::now())
        })
    }

    /// A gate for the writes that a person has ordered with a command. Such writes need no Lease.
    pub fn gate(&self, observer: &Observer, journal: Rc<dyn Journal>) -> Gate {
        Gate::new(self.writers(journal), None, observer, &identity(), &[])
    }
}

pub fn open_journal(config: &Config) -> Result<Rc<dyn Journal>, Failure> {
    let journal = FileJournal::new(journal::folder(config.state_dir.as_deref()).map_err(Failure::run)?);
    journal.create().map_err(Failure::run)?;
    Ok(Rc::new(journal))
}

pub fn pacer(config: &Config) -> Rc<Pacer> {
    Pacer::new(&config.limits, Clock::system(), fastrand::u64(..), no_listener()).into()
}

/// Who runs this command, as `user@host`.
pub fn person() -> String {
    // Containers and timers often have neither variable.
    let named =
        ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    let user = named.or_else(|| whoami::fallible::username().ok());
    user.map_or_else(hostname, |user| format!("{user}@{}", hostname()))
}

pub fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// A new name to hold the Lease under. It has a random part, so that a restarted janitor does not mistake the earlier
/// process's Lease for its own.
pub fn identity() -> String {
    format!("{}_{:08x}", hostname(), fastrand::u32(..))
}

/// Replaces EC2 in a session that has no AWS connection. Every call fails.
struct NoAws;

fn no_aws<T>() -> Result<T, Fault> {
    Err(Fault::refusal("this command does not connect to AWS"))
}

#[async_trait(?Send)]
impl CloudRead for NoAws {
    async fn volumes(&self, _: VolumeQuery<'_>, _: Option<&str>) -> Result<Page<Volume>, Fault> {
        no_aws()
    }

    async fn instances(&self, _: InstanceQuery<'_>, _: Option<&str>) -> Result<Page<Instance>, Fault> {
        no_aws()
    }

    async fn snapshots(&self, _: Option<&[VolumeId]>, _: Option<&str>) -> Result<Page<Snapshot>, Fault> {
        no_aws()
    }

    async fn vpcs(&self, _: Option<&str>) -> Result<Page<Vpc>, Fault> {
        no_aws()
    }

    async fn eks_clusters(&self, _: Option<&str>) -> Result<Page<String>, Fault> {
        no_aws()
    }
}

#[async_trait(?Send)]
impl CloudWrite for NoAws {
    async fn apply(&self, _: &CloudChange) -> Result<Option<String>, Fault> {
        no_aws()
    }
}
