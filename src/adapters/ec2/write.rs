//! The calls that change something in EC2.

use async_trait::async_trait;
use aws_sdk_ec2::{
    error::ProvideErrorMetadata,
    types::{
        MultiAvailabilityZoneVolumeConfigurationRequest, ResourceType, StandbyVolumeAvailabilityZoneRequest, Tag,
        TagSpecification, VolumeState,
    },
};

use super::Ec2;
use crate::{
    domain::model::{Cause, CloudChange, Fault, MultiZone, Symbol, Tags},
    engine::ports::CloudWrite,
};

/// EC2's answer to a write.
pub enum Reply {
    /// The write was made. Holds the id of the new snapshot or volume, if there is one.
    Done(Option<String>),
    /// The write was a dry run, and EC2 would have allowed it.
    WouldSucceed,
}

fn tags_on_creation(resource: ResourceType, tags: Tags) -> TagSpecification {
    let tags = tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags.collect())).build()
}

fn multi_zone(
    MultiZone { configuration_type, standby_zones }: MultiZone,
) -> MultiAvailabilityZoneVolumeConfigurationRequest {
    let standby = |zone: Symbol| StandbyVolumeAvailabilityZoneRequest::builder().availability_zone(zone).build();
    MultiAvailabilityZoneVolumeConfigurationRequest::builder()
        .configuration_type(configuration_type.as_str().into())
        .set_standby_availability_zones(Some(standby_zones.into_iter().map(standby).collect()))
        .build()
}

#[async_trait(?Send)]
impl CloudWrite for Ec2 {
    async fn apply(&self, change: &CloudChange) -> Result<Option<String>, Fault> {
        Ok(if let Reply::Done(created) = self.send(change, None).await? { created } else { None })
    }
}

impl Ec2 {
    /// Asks EC2 whether it would allow the change, without making it.
    pub async fn dry_run(&self, change: &CloudChange) -> Result<Reply, Fault> {
        self.send(change, Some(true)).await
    }

    async fn send(&self, change: &CloudChange, dry_run: Option<bool>) -> Result<Reply, Fault> {
        // This is a macro because the SDK's builders have methods of the same names, but share no trait.
        macro_rules! send {
            ($call:expr) => {
                match $call.set_dry_run(dry_run).send().await {
                    Ok(reply) => reply,
                    Err(error) if dry_run.is_some() && error.code() == Some("DryRunOperation") => {
                        return Ok(Reply::WouldSucceed);
                    }
                    Err(error) => return Err(self.fault(change.action(), &error)),
                }
            };
        }
        let client = self.clients.borrow().ec2.clone();
        match change.clone() {
            CloudChange::CreateSnapshot { volume, description, tags } => {
                let call = client.create_snapshot().volume_id(volume.as_str()).description(description);
                return Ok(Reply::Done(
                    send!(call.tag_specifications(tags_on_creation(ResourceType::Snapshot, tags))).snapshot_id,
                ));
            }
            CloudChange::CreateVolume { snapshot, shape, tags, client_token } => {
                // EC2 may report IOPS and throughput for volume types on which they cannot be set. A type that is not
                // named here is assumed to accept both.
                let is_fixed = matches!(shape.volume_type.as_str(), "gp2" | "st1" | "sc1" | "standard");
                let takes_throughput = !is_fixed && !shape.volume_type.starts_with("io");
                let call = (client.create_volume().snapshot_id(snapshot.as_str()).client_token(client_token))
                    .availability_zone(shape.zone)
                    .volume_type(shape.volume_type.as_str().into())
                    .size(shape.size_gib)
                    .set_iops(if is_fixed { None } else { shape.iops })
                    .set_throughput(if takes_throughput { shape.throughput } else { None })
                    .set_outpost_arn(shape.outpost.map(String::from))
                    .set_multi_availability_zone_configuration(shape.multi_zone.map(|it| multi_zone(*it)))
                    .set_trim_on_attach(shape.trim_on_attach.map(|setting| setting.as_str().into()))
                    .set_encrypted(shape.kms_key.is_some().then_some(true))
                    .set_kms_key_id(shape.kms_key.map(String::from))
                    .set_multi_attach_enabled(shape.multi_attach.then_some(true));
                let made = send!(call.tag_specifications(tags_on_creation(ResourceType::Volume, tags)));
                return match made.state {
                    Some(VolumeState::Deleting | VolumeState::Deleted | VolumeState::Error) => {
                        Err(Fault::new(Cause::Conflict, "CreateVolume's client token belongs to a volume that is gone"))
                    }
                    _ => Ok(Reply::Done(made.volume_id)),
                };
            }
            CloudChange::AttachVolume { volume, instance, device } => {
                send!(client.attach_volume().volume_id(volume.as_str()).instance_id(instance.as_str()).device(device));
            }
            CloudChange::DetachVolume { volume, instance, force } => {
                send!(
                    client
                        .detach_volume()
                        .volume_id(volume.as_str())
                        .instance_id(instance.as_str())
                        .set_force(force.then_some(true))
                );
            }
            CloudChange::DeleteVolume { volume } => {
                send!(client.delete_volume().volume_id(volume.as_str()));
            }
            CloudChange::CreateTags { resources, key, value } => {
                send!(
                    client
                        .create_tags()
                        .set_resources(Some(resources))
                        .tags(Tag::builder().key(key).value(value).build())
                );
            }
            CloudChange::DeleteTags { resources, key } => {
                send!(client.delete_tags().set_resources(Some(resources)).tags(Tag::builder().key(key).build()));
            }
            CloudChange::DeleteSnapshot { snapshot } => {
                send!(client.delete_snapshot().snapshot_id(snapshot.as_str()));
            }
        }
        Ok(Reply::Done(None))
    }
}
