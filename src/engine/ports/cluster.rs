//! The Kubernetes calls that the janitor makes.

use std::rc::Rc;

use async_trait::async_trait;
use futures::stream::LocalBoxStream;

use crate::domain::{
    inventory::KnownUses,
    model::{
        Clue, ClueKind, ClusterChange, Fault, Kind, LeaseRecord, Object, ObjectEvent, ObjectRef, Symbol, Timestamp,
    },
    stored::settings::{Published, Publisher},
};

/// A value with the resourceVersion at which it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Versioned<T> {
    pub value: T,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Put(Object),
    /// Carries the object's last state.
    Removed(Object),
    /// Nothing changed, but a watch can resume from here.
    Bookmark,
}

impl Change {
    pub fn object(&self) -> Option<&Object> {
        match self {
            Change::Put(object) | Change::Removed(object) => Some(object),
            Change::Bookmark => None,
        }
    }
}

pub type Changes = LocalBoxStream<'static, Result<Versioned<Change>, Fault>>;

#[async_trait(?Send)]
pub trait ClusterRead {
    /// A consistent listing: all of its pages, or an error. Across all namespaces it leaves out
    /// the objects that do not [matter](Object::matters).
    async fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Versioned<Vec<Object>>, Fault>;

    /// A consistent read of one object that is in no namespace.
    async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, Fault>;

    /// The changes that arrive on one connection. The watch fails with Conflict once `version` is too old.
    async fn watch(&self, kind: Kind, version: &str) -> Result<Changes, Fault>;

    async fn lease(&self) -> Result<Option<Versioned<LeaseRecord>>, Fault>;

    /// The text of the shared state.
    async fn state(&self) -> Result<Option<Versioned<String>>, Fault>;

    /// The published settings that are not in the shared state: a chart's, and those of janitors in other namespaces.
    async fn settings_elsewhere(&self) -> Result<Vec<(Publisher, Published)>, Fault>;

    /// Which snapshots the cluster still has a record of. Only reports need that.
    async fn snapshot_uses(&self) -> Result<KnownUses, Fault>;
}

/// The reads that only a diagnosis or a drill makes. No verdict on a volume rests on them.
#[async_trait(?Send)]
pub trait ClueRead {
    async fn clues(&self, kind: ClueKind) -> Result<Vec<Clue>, Fault>;

    async fn events_about(&self, uid: &str) -> Result<Vec<ObjectEvent>, Fault>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct KubeEvent {
    pub object: ObjectRef,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
    pub at: Timestamp,
}

/// Makes ports to the same cluster, on the thread that calls it.
pub type LeasePorts = Box<dyn FnOnce() -> (Rc<dyn ClusterRead>, Rc<dyn ClusterWrite>) + Send>;

#[async_trait(?Send)]
pub trait ClusterWrite {
    /// Returns the finalizers that the object has afterwards.
    async fn apply(&self, change: &ClusterChange) -> Result<Vec<Symbol>, Fault>;

    /// Creates the Lease if `version` is None, else replaces that version. Returns the new one.
    async fn put_lease(&self, lease: &LeaseRecord, version: Option<&str>) -> Result<String, Fault>;

    /// As [`put_lease`](Self::put_lease), for the shared state.
    async fn put_state(&self, text: &str, version: Option<&str>) -> Result<String, Fault>;

    async fn post(&self, event: &KubeEvent) -> Result<(), Fault>;

    /// Ports for the thread that renews the Lease. A simulation returns `None`: computing takes no time there, so it
    /// needs no such thread.
    fn ports_for_another_thread(&self) -> Option<LeasePorts> {
        None
    }
}
