//! What the sweep asks of the outside. The adapters and the simulation implement these traits,
//! and make exactly one attempt a call: pacing and retries belong to the callers.

mod advisory;
mod cloud;
mod cluster;
mod listener;

use std::{io, rc::Rc};

pub use advisory::*;
use async_trait::async_trait;
pub use cloud::*;
pub use cluster::*;
pub use listener::*;

use crate::domain::{
    inventory::{Context, UnreadContext},
    model::Fault,
    stored::journal::JournalEntry,
};

pub trait Journal {
    /// Returns only once an intent is on disk.
    fn record(&self, entry: &JournalEntry) -> io::Result<()>;

    /// Whether an entry could be recorded now, as far as that shows without recording one.
    fn check(&self) -> io::Result<()> {
        Ok(())
    }
}

/// The ports that only read. A dry run is given nothing else.
#[derive(Clone)]
pub struct Readers {
    pub region: String,
    pub cloud: Rc<dyn CloudRead>,
    /// The current cluster. It is absent for work on an account alone.
    pub cluster: Option<Rc<dyn ClusterRead>>,
    pub contacts: Rc<Contacts>,
    /// CloudWatch. Without this port, the hold `written-to` never applies, and no volume gets a date of last use from
    /// CloudWatch.
    pub metrics: Option<Rc<dyn MetricsRead>>,
    /// The Price List and other tools' snapshots. Without this port, costs are estimates and only the janitor's own
    /// snapshots are shown.
    pub advisory: Option<Rc<dyn AdvisoryRead>>,
}

/// The other clusters that are read in every listing and every round.
#[derive(Default)]
pub struct Contacts {
    pub reached: Vec<Contact>,
    /// The clusters that gave no answer at first. They are asked again each time, because a cluster that answers is not
    /// gone.
    pub silent: Vec<Contact>,
    /// The contexts that were skipped, had no credentials or refused a read. They are not asked again.
    pub unread: Vec<UnreadContext>,
}

pub struct Contact {
    pub context: Context,
    pub cluster: Rc<dyn ClusterRead>,
    /// A person has said that this cluster is unrelated, so nothing waits for it if it stops answering.
    pub is_vouched_for: bool,
}

#[derive(Clone)]
pub struct Writers {
    pub cloud: Rc<dyn CloudWrite>,
    /// The cluster at hand, if there is one.
    pub cluster: Option<Rc<dyn ClusterWrite>>,
    pub journal: Rc<dyn Journal>,
}

/// Opens connections to what a command finds that it needs. It makes no call.
#[async_trait(?Send)]
pub trait Connector {
    async fn cluster(&self, context: &Context) -> Result<Rc<dyn ClusterRead>, Fault>;

    /// The readers of an account, with no cluster.
    async fn account(&self, region: &str) -> Readers;
}

impl Readers {
    pub fn new(region: &str, cloud: Rc<dyn CloudRead>, cluster: Option<Rc<dyn ClusterRead>>) -> Self {
        Self { region: region.into(), cloud, cluster, contacts: Rc::default(), metrics: None, advisory: None }
    }

    /// For an account that also has CloudWatch and the Price List.
    pub fn of_aws<A>(region: &str, aws: Rc<A>, cluster: Option<Rc<dyn ClusterRead>>) -> Self
    where
        A: CloudRead + MetricsRead + AdvisoryRead + 'static,
    {
        Self { metrics: Some(aws.clone()), advisory: Some(aws.clone()), ..Self::new(region, aws, cluster) }
    }

    pub fn cluster(&self) -> Result<&dyn ClusterRead, Fault> {
        self.cluster.as_deref().ok_or_else(no_cluster)
    }
}

impl Writers {
    pub fn cluster(&self) -> Result<&dyn ClusterWrite, Fault> {
        self.cluster.as_deref().ok_or_else(no_cluster)
    }
}

fn no_cluster() -> Fault {
    Fault::refusal("this command has no cluster at hand")
}
