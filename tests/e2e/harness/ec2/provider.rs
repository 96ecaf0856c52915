//! The extra EC2 calls that Kubernetes' in-tree AWS provider makes. Only the provider may make these calls.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    super::{
        ZONE,
        account::{Ec2, Select},
        model::{Instance, Volume, VolumeState},
    },
    Call, Refusal,
    query::{self, invalid, parse},
    xml,
};

/// The provider's access key, and so its name in the log of calls.
pub const PROVIDER: &str = "kube-controller-manager";

pub fn perform(account: &mut Ec2, call: &Call) -> Result<Value, Refusal> {
    match call.action.as_str() {
        "CreateVolume" => create_blank_volume(account, call),
        "DescribeInstances" => describe_instances(account, call),
        _ => query::perform(account, call),
    }
}

fn create_blank_volume(account: &mut Ec2, call: &Call) -> Result<Value, Refusal> {
    let volume = Volume {
        id: account.new_id("vol"),
        state: VolumeState::Available,
        shape: call.shape()?,
        created: Timestamp::now(),
        managed: false,
        owner: None,
        attachments: Vec::new(),
        tags: call.creation_tags("volume")?,
    };
    let reply = xml::volume(account, &volume);
    account.volumes.insert(volume.id.clone(), volume);
    Ok(reply)
}

fn describe_instances(account: &mut Ec2, call: &Call) -> Result<Value, Refusal> {
    let ids = call.list("InstanceId").iter().map(|id| parse(id)).collect::<Result<Vec<_>, _>>()?;
    let select =
        Select { ids: &ids, among: None, filters: Vec::new(), max_results: None, token: None, include_managed: false };
    let mut instances = account.describe_instances(&call.caller, Timestamp::now(), &select)?.items;
    for n in 1.. {
        let Some(name) = call.param(&format!("Filter.{n}.Name")) else { break };
        let values = call.list(&format!("Filter.{n}.Value"));
        match name {
            "private-dns-name" => instances.retain(|instance| values.contains(&private_dns_name(instance))),
            "instance-state-name" => instances.retain(|instance| values.contains(&instance.state.to_string())),
            "tag-key" => instances.retain(|instance| values.iter().any(|key| instance.tags.contains_key(key.as_str()))),
            _ => return Err(invalid(&format!("the model has no filter {name}"))),
        }
    }
    Ok(json!({"reservationSet": instances.iter().map(|instance| reservation(account, instance)).collect::<Value>()}))
}

fn reservation(account: &Ec2, instance: &Instance) -> Value {
    let devices = account.volumes.values().filter_map(|volume| {
        let attachment = volume.attachment_to(&instance.id)?;
        Some(json!({"deviceName": attachment.device, "ebs": {"volumeId": volume.id, "status": attachment.state}}))
    });
    let mut reservation = xml::reservation(instance);
    let fields = &mut reservation["instancesSet"][0];
    fields["privateDnsName"] = private_dns_name(instance).into();
    fields["placement"] = json!({"availabilityZone": ZONE});
    fields["blockDeviceMapping"] = devices.collect();
    reservation
}

/// The instance's private DNS name, which the provider uses as the name of its Node.
fn private_dns_name(instance: &Instance) -> String {
    format!("{}.ec2.internal", instance.id)
}
