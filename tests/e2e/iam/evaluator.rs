//! The part of IAM that the shipped policies use, put in front of the model of EC2. The evaluator panics at anything
//! else, so that no policy passes because it was misread.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::{Arc, Mutex},
};

use crate::{harness::*, model::Tags};

/// One request for authorization. A call needs one such request for each resource that it touches.
#[derive(Debug)]
pub struct Request {
    action: String,
    resource: String,
    context: BTreeMap<String, Vec<String>>,
}

impl Request {
    /// `id` is `*` for a resource that the call creates.
    pub fn new(action: &str, kind: &str, id: &str, has: &Tags, asks: &Tags) -> Self {
        let account = if kind == "snapshot" { "" } else { "111122223333" };
        let keyed = |prefix: &str, tags: &Tags| -> Vec<_> {
            tags.iter().map(|(key, value)| (format!("{prefix}/{key}"), vec![value.to_string()])).collect()
        };
        let mut context = BTreeMap::from_iter([keyed("aws:ResourceTag", has), keyed("aws:RequestTag", asks)].concat());
        context.extend(
            (!asks.is_empty()).then(|| ("aws:TagKeys".to_owned(), asks.keys().map(ToString::to_string).collect())),
        );
        Self {
            action: format!("ec2:{action}"),
            resource: format!("arn:aws:ec2:{REGION}:{account}:{kind}/{id}"),
            context,
        }
    }

    /// The authorizations that a call needs, as AWS's Service Authorization Reference for EC2 lists them.
    fn all_of(call: &Call, ec2: &Ec2) -> Vec<Self> {
        let (action, account) = (call.action.as_str(), ec2.account());
        let existing = |id: &str, asks: &Tags| {
            let (kind, has) = match id.split('-').next().unwrap() {
                "vol" => ("volume", account.volumes.get(&id.parse().unwrap()).map(|found| &found.tags)),
                "snap" => ("snapshot", account.snapshots.get(&id.parse().unwrap()).map(|found| &found.tags)),
                _ => ("instance", account.instances.get(&id.parse().unwrap()).map(|found| &found.tags)),
            };
            Self::new(action, kind, id, has.unwrap_or(&Tags::new()), asks)
        };
        let named = |param| existing(call.param(param).unwrap(), &Tags::new());
        let creating = |kind, source| {
            let asks = call.tags("TagSpecification.1.Tag");
            let mut tagging = Self::new("CreateTags", kind, "*", &Tags::new(), &asks);
            tagging.context.insert("ec2:CreateAction".into(), vec![action.into()]);
            vec![named(source), Self::new(action, kind, "*", &Tags::new(), &asks), tagging]
        };
        match action {
            "CreateSnapshot" => creating("snapshot", "VolumeId"),
            "CreateVolume" => creating("volume", "SnapshotId"),
            "AttachVolume" | "DetachVolume" => vec![named("VolumeId"), named("InstanceId")],
            "DeleteVolume" => vec![named("VolumeId")],
            "DeleteSnapshot" => vec![named("SnapshotId")],
            "CreateTags" | "DeleteTags" => {
                call.list("ResourceId").iter().map(|id| existing(id, &call.tags("Tag"))).collect()
            }
            "GetCallerIdentity" => Vec::new(),
            _ => {
                let service = match action {
                    "ListClusters" => "eks",
                    "GetMetricData" => "cloudwatch",
                    "GetProducts" => "pricing",
                    _ => "ec2",
                };
                vec![Self { action: format!("{service}:{action}"), resource: "*".into(), context: BTreeMap::new() }]
            }
        }
    }

    fn meets(&self, operator: &str, key: &str, wanted: &[&str]) -> bool {
        let is_wanted = |value: &String| wanted.contains(&value.as_str());
        let values = self.context.get(key);
        match operator {
            "Null" => is_wanted(&values.is_none().to_string()),
            "StringEquals" => values.is_some_and(|values| is_wanted(&values[0])),
            "StringEqualsIfExists" => values.is_none_or(|values| is_wanted(&values[0])),
            "ForAllValues:StringEquals" => values.into_iter().flatten().all(is_wanted),
            other => panic!("the operator {other} is not modelled"),
        }
    }
}

fn strings(one_or_more: &Value) -> Vec<&str> {
    one_or_more.as_str().map_or_else(|| elements(one_or_more).iter().map(text).collect(), |one| vec![one])
}

/// Whether the pattern matches the ARN. `*` is supported only as a whole field, or at the end of one.
fn covers(pattern: &str, arn: &str) -> bool {
    let fits =
        |(pattern, field): (&str, &str)| pattern.strip_suffix('*').map_or(pattern == field, |p| field.starts_with(p));
    pattern == "*" || (arn != "*" && pattern.split(':').zip(arn.split(':')).all(fits))
}

/// A statement's Sid and one of its actions.
type Grant = (String, String);

#[derive(Clone)]
pub struct Policy {
    statements: Vec<Value>,
    used: Arc<Mutex<BTreeSet<Grant>>>,
}

impl Policy {
    pub fn load(name: &str) -> Self {
        Self::load_from("config/iam", name)
    }

    pub fn load_from(folder: &str, name: &str) -> Self {
        let file = fs::read(format!("{}/{folder}/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let policy: Value = serde_json::from_slice(&file).unwrap();
        // Without this version, IAM reads the policy by older rules.
        assert_eq!(policy["Version"], "2012-10-17");
        assert!(policy.to_string().len() <= 6144, "{name} is over the size limit of a managed policy");
        for statement in elements(&policy["Statement"]) {
            let known = ["Sid", "Effect", "Action", "Resource", "Condition"];
            assert!(statement.as_object().unwrap().keys().all(|key| known.contains(&key.as_str())), "{statement}");
            // A policy must have no Deny. On a role that the janitor shares, a Deny would stop the cluster's own driver
            // too.
            assert_eq!(statement["Effect"], "Allow");
        }
        Self { statements: elements(&policy["Statement"]).to_vec(), used: Arc::default() }
    }

    fn allowing(&self, request: &Request) -> Vec<&Value> {
        let allows = |statement: &&Value| {
            let mut conditions = statement["Condition"].as_object().into_iter().flatten();
            strings(&statement["Action"]).contains(&request.action.as_str())
                && strings(&statement["Resource"]).iter().any(|pattern| covers(pattern, &request.resource))
                && conditions.all(|(operator, keys)| {
                    keys.as_object().unwrap().iter().all(|(key, wanted)| request.meets(operator, key, &strings(wanted)))
                })
        };
        self.statements.iter().filter(allows).collect()
    }

    pub fn allows(&self, request: &Request) -> bool {
        !self.allowing(request).is_empty()
    }

    /// From now on, EC2 refuses this caller whatever the policy does not allow.
    pub fn attach(self, world: &World, caller: &'static str) -> Self {
        let (policy, ec2) = (self.clone(), world.ec2.clone());
        let enforce = move |call: &Call| {
            if call.caller != caller {
                return Ok(());
            }
            for request in &Request::all_of(call, &ec2) {
                match policy.allowing(request)[..] {
                    [] => return Err(Refusal::new("UnauthorizedOperation")),
                    [only] => {
                        _ = policy.used.lock().unwrap().insert((text(&only["Sid"]).into(), request.action.clone()))
                    }
                    _ => {}
                }
            }
            Ok(())
        };
        world.ec2.before(enforce.clone());
        world.ec2.before_advisory(enforce);
        self
    }

    /// The grants that no call has yet depended on.
    pub fn spare(&self) -> Vec<Grant> {
        let grants = self.statements.iter().flat_map(|statement| {
            strings(&statement["Action"])
                .into_iter()
                .map(|action| (text(&statement["Sid"]).to_owned(), action.to_owned()))
        });
        grants.filter(|grant| !self.used.lock().unwrap().contains(grant)).collect()
    }
}
