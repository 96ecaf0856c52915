//! The EC2 calls that the janitor makes.

use async_trait::async_trait;

use crate::domain::model::{
    CloudChange, Fault, Instance, InstanceQuery, Page, Snapshot, Volume, VolumeId, VolumeQuery, Vpc,
};

#[async_trait(?Send)]
pub trait CloudRead {
    async fn volumes(&self, query: VolumeQuery<'_>, page: Option<&str>) -> Result<Page<Volume>, Fault>;

    async fn instances(&self, query: InstanceQuery<'_>, page: Option<&str>) -> Result<Page<Instance>, Fault>;

    /// The account's safety snapshots: all of them, or those of some volumes.
    async fn snapshots(&self, of: Option<&[VolumeId]>, page: Option<&str>) -> Result<Page<Snapshot>, Fault>;

    /// The names of the EKS clusters. This also finds a cluster that has no instance at all.
    async fn eks_clusters(&self, page: Option<&str>) -> Result<Page<String>, Fault>;

    async fn vpcs(&self, page: Option<&str>) -> Result<Page<Vpc>, Fault>;

    /// The number of the credentials' account. Returns `None` where accounts have no number, as in a simulation.
    async fn account_number(&self) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// How many times the credentials have been loaded again. New credentials may belong to another account.
    fn reloads(&self) -> u32 {
        0
    }
}

#[async_trait(?Send)]
pub trait CloudWrite {
    /// Returns the id of what the call created, if it created anything.
    async fn apply(&self, change: &CloudChange) -> Result<Option<String>, Fault>;
}
