//! Reads instances. If one zone is down, only the instances in that zone stay unknown.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::{CALLS_AT_ONCE, Observer, each};
use crate::domain::model::{AwsAction, Cause, Fault, IDS_PER_CALL, Instance, InstanceId, InstanceQuery, Symbol};

#[derive(Default)]
pub struct Instances {
    pub found: Vec<Instance>,
    /// The instances of each zone that failed while another zone answered.
    pub unread: Vec<(Vec<InstanceId>, Fault)>,
}

impl Observer {
    pub async fn instances(&self, ids: &[InstanceId]) -> Result<Instances, Fault> {
        let by_filter = async |some| self.instances_as(InstanceQuery::Among(some), Some).await;
        match each(ids.chunks(IDS_PER_CALL), by_filter).await {
            Ok(found) => Ok(Instances { found: found.concat(), unread: Vec::new() }),
            Err(fault) if fault.cause == Cause::Unavailable => self.instances_by_zone(ids).await.ok_or(fault),
            Err(fault) => Err(fault),
        }
    }

    pub(super) async fn instances_as(
        &self,
        query: InstanceQuery<'_>,
        keep: impl Fn(Instance) -> Option<Instance>,
    ) -> Result<Vec<Instance>, Fault> {
        let call = async |page: Option<&str>| self.readers.cloud.instances(query, page).await;
        Ok(self.pages(AwsAction::DescribeInstances, call, keep).await?.0)
    }

    /// Reads the instances one zone at a time. While a zone is disrupted, EC2 answers only a call that names instances
    /// of other zones by id. Returns `None` if no instance is found.
    async fn instances_by_zone(&self, ids: &[InstanceId]) -> Option<Instances> {
        let mut by_zone: BTreeMap<Option<Symbol>, Vec<InstanceId>> = BTreeMap::new();
        for id in ids {
            by_zone.entry(self.zones.borrow().get(id).cloned()).or_default().push(id.clone());
        }
        let read =
            async |(zone, ids): (Option<Symbol>, Vec<InstanceId>)| (self.look_up_instances(&ids).await, zone, ids);
        let answers: Vec<_> = stream::iter(by_zone).map(read).buffered(CALLS_AT_ONCE).collect().await;
        let mut instances = Instances::default();
        for (answer, zone, ids) in answers {
            match answer {
                Ok(found) => instances.found.extend(found),
                Err(fault) => {
                    let zone = zone.as_deref().unwrap_or("an unknown zone");
                    let problem = format!("the instances in {zone} cannot be read: {}", fault.problem);
                    instances.unread.push((ids, Fault { problem, ..fault }));
                }
            }
        }
        if instances.found.is_empty() { None } else { Some(instances) }
    }

    /// Looks up instances by id. There are no retries, because the read by filter has used up the time for them.
    async fn look_up_instances(&self, ids: &[InstanceId]) -> Result<Vec<Instance>, Fault> {
        let mut found = Vec::new();
        let mut batches = Vec::from_iter(ids.chunks(IDS_PER_CALL));
        while let Some(batch) = batches.pop() {
            let permit = self.pacer.permit(AwsAction::DescribeInstances, 0).await;
            match self.pacer.attempt(permit, self.readers.cloud.instances(InstanceQuery::Lookup(batch), None)).await {
                Ok(page) => found.extend(page.items),
                // A single id that EC2 has forgotten fails the whole call. Halving the batch finds that id.
                Err(fault) if fault.cause == Cause::NotFound && batch.len() > 1 => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                }
                Err(fault) if fault.cause == Cause::NotFound => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(found)
    }
}
