//! The Describe calls, and the conversion of the SDK's types to the model's.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use aws_sdk_ec2::{
    config::{ConfigBag, Intercept, RuntimeComponents, interceptors::BeforeDeserializationInterceptorContextRef},
    error::BoxError,
    primitives::DateTime,
    types::{self as sdk, Filter},
};

use super::Ec2;
use crate::{
    domain::model::{
        Attachment, AttachmentState, AwsAction, Fault, HOUR, Instance, InstanceQuery, InstanceState, MultiZone, Page,
        Shape, Snapshot, SnapshotSize, SnapshotState, Symbol, Tags, Timestamp, Volume, VolumeId, VolumeQuery,
        VolumeState, Vpc, tags,
    },
    engine::ports::CloudRead,
};

/// Only whole listings set a page size. EC2 may apply a filter after it has cut the pages, so a call for a few ids
/// could return many empty pages.
const PAGE_SIZE: i32 = 500;

/// Catches the `Date` header of a response.
#[derive(Clone, Debug, Default)]
struct DateHeader(Arc<OnceLock<Timestamp>>);

impl Intercept for DateHeader {
    fn name(&self) -> &'static str {
        "DateHeader"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = context.response().headers().get("date").and_then(|text| httpdate::parse_http_date(text).ok());
        if let Some(date) = date.and_then(|date| Timestamp::try_from(date).ok()) {
            self.0.get_or_init(|| date);
        }
        Ok(())
    }
}

impl DateHeader {
    fn page<T>(&self, items: impl Iterator<Item = T>, next: Option<String>) -> Page<T> {
        Page { items: items.collect(), next: next.filter(|token| !token.is_empty()), date: self.0.get().copied() }
    }
}

fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(|value| value.to_string()).collect())).build()
}

impl Ec2 {
    /// The number of the account that the credentials belong to. This call needs no permission.
    pub async fn account(&self) -> Result<String, Fault> {
        let reply = self.clients_for_read().await.sts.get_caller_identity().send().await;
        let account = reply.map_err(|error| self.fault(AwsAction::GetCallerIdentity, &error))?.account;
        account.ok_or_else(|| Fault::refusal("the answer to GetCallerIdentity names no account"))
    }

    /// The regions that the account has enabled.
    pub async fn regions(&self) -> Result<Vec<String>, Fault> {
        let reply = self.clients_for_read().await.ec2.describe_regions().send().await;
        let regions = reply.map_err(|error| self.fault(AwsAction::DescribeRegions, &error))?.regions;
        Ok(regions.into_iter().flatten().filter_map(|region| region.region_name).collect())
    }

    /// The account's own snapshots that have one of these tag keys: all of them, or those of some volumes.
    pub(super) async fn snapshots_tagged(
        &self,
        keys: &[&str],
        of: Option<&[VolumeId]>,
        page: Option<&str>,
    ) -> Result<Page<Snapshot>, Fault> {
        let filters = of.map(|ids| filter("volume-id", ids)).into_iter().chain([filter("tag-key", keys)]);
        let call = self
            .clients_for_read()
            .await
            .ec2
            .describe_snapshots()
            .owner_ids("self")
            .set_filters(Some(filters.collect()));
        let call = call.set_max_results(of.is_none().then_some(PAGE_SIZE)).set_next_token(page.map(str::to_owned));
        let date = DateHeader::default();
        let reply = call.customize().interceptor(date.clone()).send().await;
        let reply = reply.map_err(|error| self.fault(AwsAction::DescribeSnapshots, &error))?;
        Ok(date.page(reply.snapshots.into_iter().flatten().filter_map(snapshot), reply.next_token))
    }

    /// The value for `IncludeManagedResources`. An endpoint that does not know the parameter hides no resources, so the
    /// parameter is left out. It is tried again after an hour, in case the endpoint has begun to hide them.
    fn include_managed(&self) -> Option<bool> {
        self.include_managed_refused_at.get().is_none_or(|refused| refused.elapsed() > HOUR).then_some(true)
    }
}

#[async_trait(?Send)]
impl CloudRead for Ec2 {
    fn reloads(&self) -> u32 {
        self.reloads.get()
    }

    async fn volumes(&self, query: VolumeQuery<'_>, page: Option<&str>) -> Result<Page<Volume>, Fault> {
        let call =
            self.clients_for_read().await.ec2.describe_volumes().set_include_managed_resources(self.include_managed());
        let call = call.set_next_token(page.map(str::to_owned));
        let call = match query {
            VolumeQuery::Lookup(id) => call.volume_ids(id.as_str()),
            VolumeQuery::All => call.max_results(PAGE_SIZE),
            VolumeQuery::Among(ids) => call.filters(filter("volume-id", ids)),
            VolumeQuery::RestoredFrom(id) => call.filters(filter(&format!("tag:{}", tags::RESTORED_FROM), [id])),
        };
        let date = DateHeader::default();
        let reply = call.customize().interceptor(date.clone()).send().await;
        let reply = reply.map_err(|error| self.fault(AwsAction::DescribeVolumes, &error))?;
        Ok(date.page(reply.volumes.into_iter().flatten().filter_map(volume), reply.next_token))
    }

    async fn instances(&self, query: InstanceQuery<'_>, page: Option<&str>) -> Result<Page<Instance>, Fault> {
        let call = self
            .clients_for_read()
            .await
            .ec2
            .describe_instances()
            .set_include_managed_resources(self.include_managed());
        let call = call.set_next_token(page.map(str::to_owned));
        let call = match query {
            InstanceQuery::All => call.max_results(PAGE_SIZE),
            InstanceQuery::Among(ids) => call.filters(filter("instance-id", ids)),
            InstanceQuery::Lookup(ids) => call.set_instance_ids(Some(ids.iter().map(ToString::to_string).collect())),
        };
        let date = DateHeader::default();
        let reply = call.customize().interceptor(date.clone()).send().await;
        let reply = reply.map_err(|error| self.fault(AwsAction::DescribeInstances, &error))?;
        let instances = reply.reservations.into_iter().flatten().flat_map(|reservation| {
            let owner = reservation.owner_id.map(Symbol::from);
            reservation.instances.into_iter().flatten().filter_map(move |found| instance(found, owner.clone()))
        });
        Ok(date.page(instances, reply.next_token))
    }

    async fn snapshots(&self, of: Option<&[VolumeId]>, page: Option<&str>) -> Result<Page<Snapshot>, Fault> {
        self.snapshots_tagged(&[tags::SNAPSHOT_FORMAT], of, page).await
    }

    async fn account_number(&self) -> Result<Option<String>, Fault> {
        self.account().await.map(Some)
    }

    async fn vpcs(&self, page: Option<&str>) -> Result<Page<Vpc>, Fault> {
        let call = self
            .clients_for_read()
            .await
            .ec2
            .describe_vpcs()
            .max_results(PAGE_SIZE)
            .set_next_token(page.map(str::to_owned));
        let reply = call.send().await.map_err(|error| self.fault(AwsAction::DescribeVpcs, &error))?;
        let vpc = |vpc: sdk::Vpc| Vpc { id: vpc.vpc_id.unwrap_or_default(), tags: tag_map(vpc.tags) };
        Ok(DateHeader::default().page(reply.vpcs.into_iter().flatten().map(vpc), reply.next_token))
    }

    async fn eks_clusters(&self, page: Option<&str>) -> Result<Page<String>, Fault> {
        let call =
            self.clients_for_read().await.eks.list_clusters().max_results(100).set_next_token(page.map(str::to_owned));
        let reply = call.send().await.map_err(|error| self.fault(AwsAction::ListClusters, &error))?;
        // A missing list must not count as empty, or a cluster that has no running node would seem to be gone.
        let names = reply.clusters.ok_or_else(|| Fault::refusal("the answer to ListClusters holds no list"))?;
        Ok(DateHeader::default().page(names.into_iter(), reply.next_token))
    }
}

pub(super) fn time(time: Option<DateTime>) -> Option<Timestamp> {
    Timestamp::from_millisecond(time?.to_millis().ok()?).ok()
}

fn tag_map(tags: Option<Vec<sdk::Tag>>) -> Tags {
    tags.into_iter().flatten().filter_map(|tag| Some((tag.key?.into(), tag.value.unwrap_or_default().into()))).collect()
}

/// Parses a state. A state that is missing or not known becomes `unknown`.
fn state<T: std::str::FromStr>(state: Option<impl AsRef<str>>, unknown: T) -> T {
    state.and_then(|state| state.as_ref().parse().ok()).unwrap_or(unknown)
}

fn volume(volume: sdk::Volume) -> Option<Volume> {
    let attachments =
        volume.attachments.into_iter().flatten().filter(|a| a.state != Some(sdk::VolumeAttachmentState::Detached));
    Some(Volume {
        id: volume.volume_id?.try_into().ok()?,
        state: state(volume.state, VolumeState::Error),
        shape: Shape {
            zone: volume.availability_zone.unwrap_or_default().into(),
            volume_type: volume.volume_type.map(|name| name.as_str().into()).unwrap_or_default(),
            size_gib: volume.size.unwrap_or_default(),
            iops: volume.iops,
            throughput: volume.throughput,
            kms_key: volume.kms_key_id.filter(|key| !key.is_empty()).map(Into::into),
            multi_attach: volume.multi_attach_enabled.unwrap_or_default(),
            outpost: volume.outpost_arn.filter(|arn| !arn.is_empty()).map(Into::into),
            multi_zone: volume.multi_availability_zone_configuration.and_then(multi_zone),
            trim_on_attach: volume.trim_on_attach.map(|setting| setting.as_str().into()),
        },
        created: time(volume.create_time).unwrap_or_default(),
        managed: volume.operator.and_then(|operator| operator.managed).unwrap_or_default(),
        owner: volume.owner_id.map(Into::into),
        attachments: attachments.map(attachment).collect::<Box<[_]>>().into(),
        tags: tag_map(volume.tags),
    })
}

fn multi_zone(configuration: sdk::MultiAvailabilityZoneVolumeConfiguration) -> Option<Box<MultiZone>> {
    let standbys = configuration.standby_availability_zones.into_iter().flatten();
    Some(Box::new(MultiZone {
        configuration_type: configuration.configuration_type?.as_str().into(),
        standby_zones: standbys.filter_map(|standby| Some(standby.availability_zone?.into())).collect(),
    }))
}

fn attachment(attachment: sdk::VolumeAttachment) -> Attachment {
    Attachment {
        instance: attachment.instance_id.and_then(|id| id.try_into().ok()),
        resource: attachment.associated_resource.map(Into::into),
        device: attachment.device.unwrap_or_default().into(),
        state: state(attachment.state, AttachmentState::Attached),
        since: time(attachment.attach_time).unwrap_or_default(),
        delete_on_termination: attachment.delete_on_termination.unwrap_or_default(),
    }
}

fn instance(instance: sdk::Instance, owner: Option<Symbol>) -> Option<Instance> {
    Some(Instance {
        id: instance.instance_id?.try_into().ok()?,
        state: state(instance.state.and_then(|state| state.name), InstanceState::Running),
        root_device: instance.root_device_name.map(Into::into),
        managed: instance.operator.and_then(|operator| operator.managed).unwrap_or_default(),
        owner,
        tags: tag_map(instance.tags),
    })
}

fn snapshot(snapshot: sdk::Snapshot) -> Option<Snapshot> {
    Some(Snapshot {
        id: snapshot.snapshot_id?.try_into().ok()?,
        volume: snapshot.volume_id.and_then(|id| id.try_into().ok()),
        state: state(snapshot.state, SnapshotState::Error),
        // A snapshot with no start time must never expire.
        started: time(snapshot.start_time).unwrap_or(Timestamp::MAX),
        percent: snapshot.progress.and_then(|text| text.trim_end_matches('%').parse().ok()).unwrap_or_default(),
        archived: snapshot.storage_tier == Some(sdk::StorageTier::Archive),
        size: SnapshotSize { volume_gib: snapshot.volume_size, written_bytes: snapshot.full_snapshot_size_in_bytes },
        tags: tag_map(snapshot.tags),
    })
}
