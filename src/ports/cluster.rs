//! The Kubernetes calls that the janitor makes.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::LocalBoxStream;
use serde::Serialize;

use super::Fault;
use crate::model::{Key, Kind, Node, Object, ObjectRef, PvSpec, Symbol, Timestamp};

pub const LEASE_NAME: &str = "ebs-janitor";
pub const STATE_NAME: &str = "ebs-janitor-state";

/// A value with the resourceVersion at which it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Versioned<T> {
    pub value: T,
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeaseRecord {
    pub holder: Option<String>,
    pub duration: Duration,
    pub acquired: Timestamp,
    pub renewed: Timestamp,
    pub transitions: i32,
    pub config_hash: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Put(Object),
    /// Carries the object's last state.
    Removed(Object),
    /// Nothing changed, but a watch can resume from here.
    Bookmark,
}

pub type Changes = LocalBoxStream<'static, Result<Versioned<Change>, Fault>>;

#[async_trait(?Send)]
pub trait ClusterRead {
    /// A consistent listing: all of its pages, or an error. Across all namespaces it leaves out
    /// the objects that do not [matter](Object::matters).
    async fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Versioned<Vec<Object>>, Fault>;

    async fn node(&self, name: &str) -> Result<Option<Node>, Fault>;

    /// One connection's worth of changes. It fails with Conflict once `version` is too old.
    async fn watch(&self, kind: Kind, version: &str) -> Result<Changes, Fault>;

    async fn lease(&self) -> Result<Option<Versioned<LeaseRecord>>, Fault>;

    /// The text of the shared state.
    async fn state(&self) -> Result<Option<Versioned<String>>, Fault>;
}

/// Each change to an existing object fails with Conflict or NotFound if its UID differs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "call", rename_all_fields = "camelCase")]
pub enum ClusterChange {
    /// Sets or removes the mark annotation, and touches nothing else.
    Annotate { pv: ObjectRef, mark: Option<String> },
    /// With no grace period. An object that is gone already is no error.
    Delete { object: ObjectRef },
    /// Fails with Conflict unless the finalizers are still `from`, or the object is gone.
    ReplaceFinalizers { object: ObjectRef, from: Vec<Symbol>, to: Vec<Symbol> },
    /// A Retain PV. Fails with Conflict if the name is taken.
    CreatePv { name: String, handle: String, size_gib: i32, reserved_for: Option<Key>, spec: PvSpec },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub object: ObjectRef,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
    pub at: Timestamp,
}

#[async_trait(?Send)]
pub trait ClusterWrite {
    /// Returns the finalizers that the object has afterwards.
    async fn apply(&self, change: &ClusterChange) -> Result<Vec<Symbol>, Fault>;

    /// Creates the Lease if `version` is None, else replaces that version. Returns the new one.
    async fn put_lease(&self, lease: &LeaseRecord, version: Option<&str>) -> Result<String, Fault>;

    /// As [`put_lease`](Self::put_lease), for the shared state.
    async fn put_state(&self, text: &str, version: Option<&str>) -> Result<String, Fault>;

    async fn post(&self, event: &Event) -> Result<(), Fault>;
}
