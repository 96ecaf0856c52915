//! Staging instances, their Nodes, and what runs on them.

use jiff::Timestamp;

use super::{
    CSI_DRIVER, Disk, Ec2, Handle, Kube, OWNED_TAG, REGION, Value, World, ZONE, elements, json, merge,
    model::{Instance, InstanceId, InstanceState, VolumeAttachment},
};

pub const ROOT_DEVICE: &str = "/dev/xvda";

#[derive(Clone, Debug)]
pub struct Host {
    pub instance: InstanceId,
    pub node: Handle,
}

impl Host {
    pub(super) fn stage(ec2: &Ec2, kube: &Kube) -> Self {
        let instance = launch(ec2);
        let node = kube.create(node_manifest(&instance));
        Self { instance, node }
    }
}

fn launch(ec2: &Ec2) -> InstanceId {
    let mut account = ec2.account();
    let id: InstanceId = account.new_id("i");
    let tags = [(OWNED_TAG.into(), "owned".into())].into();
    let instance = Instance {
        id: id.clone(),
        state: InstanceState::Running,
        root_device: Some(ROOT_DEVICE.into()),
        managed: false,
        owner: None,
        tags,
    };
    account.instances.insert(id.clone(), instance);
    id
}

/// The manifest of a Ready Node for this instance.
pub fn node_manifest(instance: &InstanceId) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": format!("{instance}.ec2.internal"),
            "labels": {"topology.kubernetes.io/region": REGION, "topology.kubernetes.io/zone": ZONE},
        },
        "spec": {"providerID": format!("aws:///{ZONE}/{instance}")},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A pod spec with one volume from this source.
pub fn pod_spec(mut source: Value) -> Value {
    source["name"] = "data".into();
    json!({"containers": [{"name": "main", "image": "example.invalid/main"}], "volumes": [source]})
}

impl World {
    /// A running instance of this cluster, with a Ready Node.
    pub fn host(&self) -> Host {
        Host::stage(&self.ec2, &self.kube)
    }

    /// A running instance with this cluster's tag, and no Node.
    pub fn instance(&self) -> InstanceId {
        launch(&self.ec2)
    }

    /// A host whose instance has stopped, and whose kubelet no longer reports.
    pub fn stopped_host(&self) -> Host {
        let host = self.host();
        self.set_instance_state(&host.instance, InstanceState::Stopped);
        self.set_ready(&host, false);
        host
    }

    pub fn set_instance_state(&self, instance: &InstanceId, state: InstanceState) {
        self.ec2.account().set_instance_state(Timestamp::now(), instance, state);
    }

    pub fn set_ready(&self, host: &Host, ready: bool) {
        let status = if ready { "True" } else { "Unknown" };
        self.kube.set_status(&host.node, json!({"conditions": [{"type": "Ready", "status": status}]}));
    }

    /// Lists the disk in the Node's `volumesInUse`, as the kubelet would.
    pub fn report_in_use(&self, disk: &Disk, host: &Host) {
        self.append_to_status(host, "volumesInUse", disk.unique_name().into());
    }

    /// Lists the disk in the Node's `volumesAttached`, as the attach/detach controller would.
    pub fn report_attached(&self, disk: &Disk, host: &Host) {
        self.append_to_status(host, "volumesAttached", json!({"name": disk.unique_name(), "devicePath": ""}));
    }

    fn append_to_status(&self, host: &Host, list: &str, entry: Value) {
        let mut entries = elements(&self.kube.get(&host.node)["status"][list]).to_vec();
        entries.push(entry);
        self.kube.set_status(&host.node, json!({list: entries}));
    }

    pub fn volume_attachment(&self, disk: &Disk, host: &Host) -> Handle {
        self.kube.create(json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "VolumeAttachment",
            "metadata": {"name": VolumeAttachment::name_for(&disk.id, CSI_DRIVER, &host.node.name), "finalizers": ["external-attacher/ebs-csi-aws-com"]},
            "spec": {"attacher": CSI_DRIVER, "nodeName": host.node.name, "source": {"persistentVolumeName": disk.pv.name}},
            "status": {"attached": true},
        }))
    }

    /// A running pod that names the disk's claim.
    pub fn pod(&self, disk: &Disk, host: &Host) -> Handle {
        self.pod_with(disk, json!({"spec": {"nodeName": host.node.name}, "status": {"phase": "Running"}}))
    }

    /// An unscheduled pod that names the disk's claim, as changed by a merge patch.
    pub fn pod_with(&self, disk: &Disk, patch: Value) -> Handle {
        self.namespace(&disk.namespace);
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": disk.namespace, "name": self.unique("pod")},
            "spec": pod_spec(json!({"persistentVolumeClaim": {"claimName": disk.claim.name}})),
        });
        merge(&mut pod, patch);
        self.kube.create(pod)
    }
}
