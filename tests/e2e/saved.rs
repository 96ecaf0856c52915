//! Listings as kubectl and the AWS CLI print them, for tests that need no server.

use std::{fs, process::Command};

use crate::harness::{Finished, Scratch, Value, json};

pub const INSTANCE: &str = "i-0000000000000000a";

/// One Ready node on a running instance, and whatever disks are added.
#[derive(Clone)]
pub struct Saved {
    pub objects: Vec<Value>,
    pub volumes: Vec<Value>,
    pub reservations: Vec<Value>,
}

fn object(kind: &str, namespace: Option<&str>, name: &str, spec: Value, status: Value) -> Value {
    let mut metadata = json!({"name": name, "uid": format!("uid-{name}"), "creationTimestamp": "2020-01-01T00:00:00Z"});
    if let Some(namespace) = namespace {
        metadata["namespace"] = namespace.into();
    }
    json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec, "status": status})
}

pub fn list(objects: &[Value]) -> Value {
    json!({"apiVersion": "v1", "items": objects, "kind": "List", "metadata": {"resourceVersion": ""}})
}

impl Saved {
    pub fn new() -> Self {
        let spec = json!({"providerID": format!("aws:///eu-west-1a/{INSTANCE}")});
        let node = object("Node", None, "worker", spec, json!({"conditions": [{"type": "Ready", "status": "True"}]}));
        let instance = json!({
            "InstanceId": INSTANCE,
            "State": {"Code": 16, "Name": "running"},
            "Tags": [{"Key": "kubernetes.io/cluster/test", "Value": "owned"}],
        });
        Self {
            objects: vec![node, object("Namespace", None, "kube-system", json!({}), json!({}))],
            volumes: Vec::new(),
            reservations: vec![json!({"Instances": [instance], "OwnerId": "111122223333"})],
        }
    }

    /// Adds an attached gp2 volume, at $0.10 a GiB, with no PV. Returns its id.
    pub fn untracked(&mut self, namespace: &str, claim: &str, gib: u32) -> String {
        let id = format!("vol-{:017x}", self.volumes.len() + 1);
        let tags = [
            ("kubernetes.io/cluster/test", "owned"),
            ("kubernetes.io/created-for/pv/name", &format!("pv-{id}")),
            ("kubernetes.io/created-for/pvc/namespace", namespace),
            ("kubernetes.io/created-for/pvc/name", claim),
        ];
        let time = "2021-01-01T00:00:00.084000+00:00";
        self.volumes.push(json!({
            "Attachments": [{"AttachTime": time, "Device": "/dev/xvdba", "InstanceId": INSTANCE, "State": "attached"}],
            "AvailabilityZone": "eu-west-1a",
            "CreateTime": time,
            "Size": gib,
            "State": "in-use",
            "Tags": tags.map(|(key, value)| json!({"Key": key, "Value": value})),
            "VolumeId": id,
            "VolumeType": "gp2",
        }));
        id
    }

    fn with_pv(&mut self, namespace: &str, claim: &str, gib: u32, status: Value) -> String {
        let id = self.untracked(namespace, claim, gib);
        let spec = json!({
            "claimRef": {"namespace": namespace, "name": claim, "uid": format!("uid-{claim}")},
            "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": id},
            "persistentVolumeReclaimPolicy": "Delete",
        });
        self.objects.push(object("PersistentVolume", None, &format!("pv-{id}"), spec, status));
        id
    }

    pub fn released(&mut self, namespace: &str, claim: &str, gib: u32, hours_ago: i64) -> String {
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours_ago);
        self.with_pv(namespace, claim, gib, json!({"phase": "Released", "lastPhaseTransitionTime": since}))
    }

    /// Adds a free volume with a Bound PV, a claim and a namespace. Returns its id.
    pub fn bound(&mut self, namespace: &str, claim: &str) -> String {
        let id = self.with_pv(namespace, claim, 1, json!({"phase": "Bound"}));
        self.volumes.last_mut().unwrap()["Attachments"] = json!([]);
        self.volumes.last_mut().unwrap()["State"] = json!("available");
        self.objects.push(object("Namespace", None, namespace, json!({}), json!({})));
        self.objects.push(object("PersistentVolumeClaim", Some(namespace), claim, json!({}), json!({})));
        id
    }

    pub fn pod(&mut self, namespace: &str, claim: &str) {
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
        let spec = json!({"nodeName": "worker", "volumes": [volume]});
        self.objects.push(object("Pod", Some(namespace), &format!("{claim}-0"), spec, json!({"phase": "Running"})));
    }

    pub fn without(&self, kind: &str) -> Self {
        Self { objects: self.objects.iter().filter(|object| object["kind"] != kind).cloned().collect(), ..self.clone() }
    }

    pub fn documents(&self) -> [Value; 3] {
        [list(&self.objects), json!({"Volumes": self.volumes}), json!({"Reservations": self.reservations})]
    }

    pub fn audit(&self, args: &[&str]) -> Finished {
        audit_of(&self.documents().map(|document| format!("{document:#}\n")), args)
    }
}

/// Runs an offline audit of files with these contents. The files are named `file-1`, `file-2` and so on.
pub fn audit_of(files: &[impl AsRef<[u8]>], args: &[&str]) -> Finished {
    let folder = Scratch::create();
    let names: Vec<String> = (1..=files.len()).map(|number| format!("file-{number}")).collect();
    names.iter().zip(files).for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    finish(audit_command().current_dir(folder.join(".")).args(args).arg("--from").args(names))
}

/// The command for an offline audit, with no kubeconfig and no credentials.
pub fn audit_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ebs-janitor"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
    command.args(["audit", "--config", "/dev/null"]);
    command
}

pub fn finish(command: &mut Command) -> Finished {
    let started = std::time::Instant::now();
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    eprintln!("{stderr}");
    Finished { code: output.status.code(), stdout, stderr, took: started.elapsed() }
}
