//! The writes that each kind of warrant allows. Only a destructive warrant, which expires, may make arbitrary changes.

use std::{cell::RefCell, rc::Rc};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::Gate;
use crate::{
    domain::{
        drill,
        model::{ClaimWarning, CloudChange, ClusterChange, NewDeleter, ObjectRef, Symbol, VolumeId, tags},
        plan::{Bookkeeping, Destructive, MarkLocation},
        recovery::blueprint::Blueprint,
        stored::state::State,
    },
    engine::sweep::{Applied, DrillWrite, Halt, OrderedWrite, Warrant, WriteKind},
};

pub struct Writer<'a, K> {
    pub(super) gate: &'a Gate,
    pub(super) warrant: Warrant<K>,
    /// Cancelled by newer evidence, by the loss of the Lease, and by an order to stop.
    pub(super) revoked: CancellationToken,
    pub(super) applied: Rc<RefCell<Vec<Applied>>>,
}

impl<'a, K: WriteKind> Writer<'a, K> {
    pub fn new(gate: &'a Gate, warrant: Warrant<K>, revoked: CancellationToken) -> Self {
        Self { gate, warrant, revoked, applied: Rc::default() }
    }

    /// A writer for recording a write that has already happened. It cannot be revoked, because the record stays true
    /// whatever is learnt next.
    pub(super) fn afterwards(&self) -> Writer<'a, Bookkeeping> {
        Writer {
            applied: self.applied.clone(),
            ..Writer::new(self.gate, self.warrant.afterwards(), CancellationToken::new())
        }
    }

    async fn in_ec2(&self, change: CloudChange) -> Result<Option<String>, Halt> {
        let created = self.gate.cloud(self, &change).await?;
        self.applied.borrow_mut().push(Applied::Cloud { change, created: created.clone() });
        Ok(created)
    }

    async fn in_kubernetes(&self, change: ClusterChange) -> Result<Vec<Symbol>, Halt> {
        let finalizers = self.gate.cluster(self, &change).await?;
        self.applied.borrow_mut().push(Applied::Cluster { change, finalizers: finalizers.clone() });
        Ok(finalizers)
    }

    pub(super) async fn tag(&self, resources: Vec<String>, key: &str, value: impl ToString) -> Result<(), Halt> {
        self.in_ec2(CloudChange::CreateTags { resources, key: key.into(), value: value.to_string() }).await.map(drop)
    }

    pub(super) async fn set_mark(&self, mark_location: MarkLocation, mark: Option<String>) -> Result<(), Halt> {
        let (volume, key) = match mark_location {
            MarkLocation::Pv(pv) => return self.in_kubernetes(ClusterChange::Annotate { pv, mark }).await.map(drop),
            MarkLocation::Warning(claim) => return self.warn_claim(claim, None).await,
            MarkLocation::Tag(volume) => (volume, tags::MARK),
            MarkLocation::DiscardTag(volume) => (volume, tags::DISCARD),
        };
        let resources = vec![volume.to_string()];
        match mark {
            Some(mark) => self.tag(resources, key, mark).await,
            None => self.in_ec2(CloudChange::DeleteTags { resources, key: key.into() }).await.map(drop),
        }
    }

    pub(super) async fn warn_claim(&self, claim: ObjectRef, warning: Option<ClaimWarning>) -> Result<(), Halt> {
        self.in_kubernetes(ClusterChange::WarnClaim { claim, warning }).await.map(drop)
    }

    pub(super) async fn mark_record(&self, object: ObjectRef, mark: Option<String>) -> Result<(), Halt> {
        self.in_kubernetes(ClusterChange::MarkRecord { object, mark }).await.map(drop)
    }

    pub async fn set_deleter(&self, change: NewDeleter) -> Result<(), Halt> {
        self.in_kubernetes(ClusterChange::SetDeleter(change)).await.map(drop)
    }

    pub(super) async fn probe(&self, pv: ObjectRef, nonce: String) -> Result<(), Halt> {
        self.in_kubernetes(ClusterChange::Probe { pv, nonce }).await.map(drop)
    }

    /// Edits the shared state. `edit` may run more than once. If `edit` returns false, nothing is written and this
    /// returns false.
    pub async fn update_state(&self, what: Value, edit: impl Fn(&mut State) -> bool) -> Result<bool, Halt> {
        self.gate.update_state(self, what, edit).await
    }
}

impl Writer<'_, Destructive> {
    /// Returns the id of what the call created, if it created anything.
    pub(super) async fn cloud(&self, change: CloudChange) -> Result<Option<String>, Halt> {
        self.in_ec2(change).await
    }

    /// Returns the finalizers that the object has afterwards.
    pub(super) async fn cluster(&self, change: ClusterChange) -> Result<Vec<Symbol>, Halt> {
        self.in_kubernetes(change).await
    }
}

impl Writer<'_, DrillWrite> {
    /// Returns the id of what the write created in EC2, if it created anything.
    pub async fn write(&self, write: &drill::Write) -> Result<Option<String>, Halt> {
        match write.change().clone() {
            drill::DrillChange::Cloud(change) => self.in_ec2(change).await,
            drill::DrillChange::Cluster(change) => self.in_kubernetes(change).await.map(|_| None),
        }
    }
}

impl Writer<'_, OrderedWrite> {
    pub async fn unmark(&self, mark_location: MarkLocation) -> Result<(), Halt> {
        self.set_mark(mark_location, None).await
    }

    pub async fn unmark_record(&self, record: ObjectRef) -> Result<(), Halt> {
        self.mark_record(record, None).await
    }

    pub async fn create_volume(&self, blueprint: &Blueprint<'_>, generation: u32) -> Result<Option<String>, Halt> {
        self.in_ec2(blueprint.create_volume(generation)).await
    }

    pub async fn create_pv(&self, blueprint: &Blueprint<'_>, volume: &VolumeId) -> Result<(), Halt> {
        self.in_kubernetes(blueprint.create_pv(volume)).await.map(drop)
    }
}
