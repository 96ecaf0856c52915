//! Turns Query API parameters into calls on the model. What the model cannot honour is refused,
//! so that no test passes because a parameter was ignored.

use std::str::FromStr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    super::{
        account::{Ec2, Filter, Select},
        model::{CloudChange, MultiZone, Shape, Tags},
    },
    Call, Refusal, xml,
};

pub fn perform(account: &mut Ec2, call: &Call) -> Result<Value, Refusal> {
    let (caller, now) = (&call.caller, Timestamp::now());
    match call.action.as_str() {
        "DescribeVolumes" => {
            let selection = Selection::read(call, "VolumeId", "volume-id", "snapshot-id")?;
            let page = account.describe_volumes(caller, now, &selection.select(call)?)?;
            let volumes: Vec<_> = page.items.iter().map(|volume| xml::volume(account, volume)).collect();
            Ok(json!({"volumeSet": volumes, "nextToken": page.next}))
        }
        "DescribeInstances" => {
            let selection = Selection::read(call, "InstanceId", "instance-id", "")?;
            let page = account.describe_instances(caller, now, &selection.select(call)?)?;
            let reservations: Vec<_> = page.items.iter().map(xml::reservation).collect();
            Ok(json!({"reservationSet": reservations, "nextToken": page.next}))
        }
        "DescribeSnapshots" => {
            if call.list("Owner") != ["self"] {
                return Err(invalid("without the owner `self`, EC2 would list every public snapshot"));
            }
            let selection = Selection::read(call, "SnapshotId", "snapshot-id", "volume-id")?;
            let page = account.describe_snapshots(caller, now, &selection.select(call)?)?;
            let snapshots: Vec<_> = page.items.iter().map(xml::snapshot).collect();
            Ok(json!({"snapshotSet": snapshots, "nextToken": page.next}))
        }
        "DescribeRegions" => Ok(json!({"regionInfo": [{"regionName": super::super::REGION}]})),
        "DescribeVpcs" => {
            let vpcs = account.describe_vpcs(caller, now)?.items;
            Ok(json!({"vpcSet": Value::from_iter(vpcs.iter().map(xml::vpc))}))
        }
        "ListClusters" => {
            let page = account.list_clusters(caller, now, call.param("nextToken"))?;
            Ok(json!({"clusters": page.items, "nextToken": page.next}))
        }
        _ => {
            let change = change(call)?;
            let made = account.apply(caller, now, &change)?.unwrap_or_default();
            Ok(match change {
                CloudChange::CreateSnapshot { .. } => xml::snapshot(&account.snapshots[&parse(&made)?]),
                CloudChange::CreateVolume { .. } => match account.volumes.get(&parse(&made)?) {
                    Some(volume) => xml::volume(account, volume),
                    None => json!({"volumeId": made, "status": "deleted"}),
                },
                CloudChange::AttachVolume { volume, instance, device } => {
                    json!({"volumeId": volume, "instanceId": instance, "device": device, "status": "attaching"})
                }
                CloudChange::DetachVolume { volume, instance, .. } => {
                    json!({"volumeId": volume, "instanceId": instance, "status": "detaching"})
                }
                _ => json!({"return": true}),
            })
        }
    }
}

fn change(call: &Call) -> Result<CloudChange, Refusal> {
    Ok(match call.action.as_str() {
        "CreateSnapshot" => CloudChange::CreateSnapshot {
            volume: call.required("VolumeId")?,
            description: call.optional("Description")?.unwrap_or_default(),
            tags: call.creation_tags("snapshot")?,
        },
        "AttachVolume" => CloudChange::AttachVolume {
            volume: call.required("VolumeId")?,
            instance: call.required("InstanceId")?,
            device: call.required::<String>("Device")?.into(),
        },
        "DetachVolume" => CloudChange::DetachVolume {
            volume: call.required("VolumeId")?,
            instance: call.required("InstanceId")?,
            force: call.optional("Force")?.unwrap_or_default(),
        },
        "DeleteVolume" => CloudChange::DeleteVolume { volume: call.required("VolumeId")? },
        "CreateTags" | "DeleteTags" if call.tags("Tag").len() != 1 => {
            return Err(invalid("the model takes one tag a call"));
        }
        "CreateTags" => CloudChange::CreateTags {
            resources: call.list("ResourceId"),
            key: call.required("Tag.1.Key")?,
            value: call.required("Tag.1.Value")?,
        },
        "DeleteTags" if call.param("Tag.1.Value").is_some() => {
            return Err(invalid("the model deletes tags by key alone"));
        }
        "DeleteTags" => {
            CloudChange::DeleteTags { resources: call.list("ResourceId"), key: call.required("Tag.1.Key")? }
        }
        "DeleteSnapshot" => CloudChange::DeleteSnapshot { snapshot: call.required("SnapshotId")? },
        "CreateVolume" => CloudChange::CreateVolume {
            snapshot: call.required("SnapshotId")?,
            shape: call.shape()?,
            tags: call.creation_tags("volume")?,
            client_token: call.required("ClientToken")?,
        },
        other => return Err(invalid(&format!("the model has no action {other}"))),
    })
}

/// Owns what a [`Select`] borrows.
struct Selection<Id> {
    ids: Vec<Id>,
    among: Option<Vec<Id>>,
    filters: Vec<Filter>,
}

impl<Id: FromStr> Selection<Id> {
    fn read(call: &Call, id_list: &str, id_filter: &str, source_filter: &str) -> Result<Self, Refusal> {
        let parse_all = |texts: Vec<String>| texts.iter().map(|text| parse(text)).collect::<Result<Vec<Id>, _>>();
        let mut selection = Self { ids: parse_all(call.list(id_list))?, among: None, filters: Vec::new() };
        for n in 1.. {
            let Some(name) = call.param(&format!("Filter.{n}.Name")) else { break };
            let values = call.list(&format!("Filter.{n}.Value"));
            match name.split_once(':') {
                _ if values.is_empty() => return Err(invalid(&format!("the filter {name} has no value"))),
                Some(("tag", key)) => selection.filters.push(Filter::Tag(key.to_owned(), values)),
                None if name == "tag-key" => selection.filters.push(Filter::TagKey(values)),
                None if name == source_filter => selection.filters.push(Filter::Source(values)),
                None if name == id_filter => selection.among = Some(parse_all(values)?),
                _ => return Err(invalid(&format!("the model has no filter {name}"))),
            }
        }
        Ok(selection)
    }

    fn select<'a>(&'a self, call: &'a Call) -> Result<Select<'a, Id>, Refusal> {
        Ok(Select {
            ids: &self.ids,
            among: self.among.as_deref(),
            filters: self.filters.clone(),
            max_results: call.optional("MaxResults")?,
            token: call.param("NextToken"),
            include_managed: call.optional("IncludeManagedResources")?.unwrap_or_default(),
        })
    }
}

impl Call {
    /// The values of `PREFIX.1`, `PREFIX.2` and so on.
    pub fn list(&self, prefix: &str) -> Vec<String> {
        (1..).map_while(|n| self.params.get(&format!("{prefix}.{n}")).cloned()).collect()
    }

    /// The tags under `Tag` or `TagSpecification.1.Tag`.
    pub fn tags(&self, prefix: &str) -> Tags {
        let part = |n: usize, part: &str| self.params.get(&format!("{prefix}.{n}.{part}")).cloned();
        (1..).map_while(|n| Some((part(n, "Key")?.into(), part(n, "Value").unwrap_or_default().into()))).collect()
    }

    pub(super) fn shape(&self) -> Result<Shape, Refusal> {
        Ok(Shape {
            zone: self.required::<String>("AvailabilityZone")?.into(),
            volume_type: self.param("VolumeType").unwrap_or("gp2").into(),
            size_gib: self.required("Size")?,
            iops: self.optional("Iops")?,
            throughput: self.optional("Throughput")?,
            kms_key: self.param("KmsKeyId").map(Into::into),
            multi_attach: self.optional("MultiAttachEnabled")?.unwrap_or_default(),
            outpost: self.param("OutpostArn").map(Into::into),
            multi_zone: self.multi_zone().map(Box::new),
            trim_on_attach: self.param("TrimOnAttach").map(Into::into),
        })
    }

    fn multi_zone(&self) -> Option<MultiZone> {
        let part = |name: &str| self.param(&format!("MultiAvailabilityZoneConfiguration.{name}")).map(Into::into);
        Some(MultiZone {
            configuration_type: part("ConfigurationType")?,
            standby_zones: (1..)
                .map_while(|n| part(&format!("StandbyAvailabilityZone.{n}.AvailabilityZone")))
                .collect(),
        })
    }

    pub(super) fn creation_tags(&self, resource_type: &str) -> Result<Tags, Refusal> {
        match self.param("TagSpecification.1.ResourceType") {
            Some(other) if other != resource_type => Err(invalid(&format!("this call makes no {other} to tag"))),
            _ => Ok(self.tags("TagSpecification.1.Tag")),
        }
    }

    fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.param(name).map(parse).transpose()
    }

    pub(super) fn required<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        self.optional(name)?.ok_or_else(|| invalid(&format!("{name} is missing")))
    }
}

pub fn parse<T: FromStr>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|_| invalid(&format!("{text:?} is malformed")))
}

pub fn invalid(why: &str) -> Refusal {
    Refusal { code: "InvalidParameterValue".to_owned(), message: why.to_owned() }
}
