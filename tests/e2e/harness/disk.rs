//! Staging a volume, with its PV and claim.

use jiff::Timestamp;

use super::{
    DetachResponse, Handle, Host, OWNED_TAG, Value, World, ZONE, json, merge,
    model::{Attachment, AttachmentState, InstanceId, Shape, Volume, VolumeId, VolumeState},
};

pub const CSI_DRIVER: &str = "ebs.csi.aws.com";

/// A staged volume. The handles say where its PV and claim are, or would be if they existed.
#[derive(Clone, Debug)]
pub struct Disk {
    pub id: VolumeId,
    pub pv: Handle,
    pub namespace: String,
    pub claim: Handle,
    in_tree: bool,
}

impl Disk {
    /// The in-tree volume source that names this disk, for a PV or for a pod that has no claim.
    pub fn in_tree_source(&self) -> Value {
        json!({"awsElasticBlockStore": {"volumeID": format!("aws://{ZONE}/{}", self.id), "fsType": "ext4"}})
    }

    /// The name of this disk in a Node's status.
    pub fn unique_name(&self) -> String {
        if self.in_tree {
            format!("kubernetes.io/aws-ebs/aws://{ZONE}/{}", self.id)
        } else {
            format!("kubernetes.io/csi/{CSI_DRIVER}^{}", self.id)
        }
    }
}

/// A disk to be staged: 10 GiB of gp3, free, with the tags of this cluster's CSI driver.
#[must_use]
pub struct DiskPlan<'a> {
    world: &'a World,
    volume: Volume,
    pv_name: String,
    namespace: String,
    claim_name: String,
    claim_uid: String,
    detach_response: Option<DetachResponse>,
    in_tree: bool,
    pv_patches: Vec<Value>,
}

impl World {
    pub fn disk(&self) -> DiskPlan<'_> {
        let serial = self.next_serial();
        let claim_uid = format!("5eed0000-0000-4000-8000-{serial:012}");
        let pv_name = format!("pvc-{claim_uid}");
        let volume = Volume {
            id: self.ec2.account().new_id("vol"),
            state: VolumeState::Available,
            shape: Shape { zone: ZONE.into(), volume_type: "gp3".into(), size_gib: 10, ..Shape::default() },
            created: Timestamp::now(),
            managed: false,
            owner: None,
            attachments: Vec::new(),
            tags: Default::default(),
        };
        let plan = DiskPlan {
            world: self,
            volume,
            pv_name: pv_name.clone(),
            namespace: String::new(),
            claim_name: String::new(),
            claim_uid,
            detach_response: None,
            in_tree: false,
            pv_patches: Vec::new(),
        };
        plan.tag(OWNED_TAG, "owned")
            .tag("CSIVolumeName", &pv_name)
            .tag("kubernetes.io/created-for/pv/name", &pv_name)
            .claimed_as(&format!("project-{serial}"), "data")
    }

    /// The usual orphan: Released, and still attached to the worker.
    pub fn orphan(&self) -> Disk {
        self.disk().on(&self.worker).released()
    }

    /// Creates the namespace unless it exists.
    pub fn namespace(&self, name: &str) -> Handle {
        match self.kube.find(&Handle::new("v1", "Namespace", None, name)) {
            Some(found) => Handle::of(&found),
            None => self.kube.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})),
        }
    }

    /// Creates a claim that is Bound to `pv`, or Pending if `pv` is None.
    pub fn claim(&self, namespace: &str, name: &str, pv: Option<&str>) -> Handle {
        self.namespace(namespace);
        self.kube.create(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "1Gi"}},
                "storageClassName": "gp3",
                "volumeName": pv,
            },
            "status": {"phase": if pv.is_some() { "Bound" } else { "Pending" }},
        }))
    }
}

impl DiskPlan<'_> {
    pub fn on(self, host: &Host) -> Self {
        self.on_instance(&host.instance)
    }

    pub fn on_instance(self, instance: &InstanceId) -> Self {
        self.volume(|volume| {
            volume.state = VolumeState::InUse;
            volume.attachments.push(Attachment {
                instance: Some(instance.clone()),
                device: "/dev/xvdba".into(),
                state: AttachmentState::Attached,
                since: volume.created,
                delete_on_termination: false,
                resource: None,
            });
        })
    }

    pub fn on_detach(self, detach_response: DetachResponse) -> Self {
        Self { detach_response: Some(detach_response), ..self }
    }

    pub fn tag(self, key: &str, value: &str) -> Self {
        self.volume(|volume| drop(volume.tags.insert(key.into(), value.into())))
    }

    pub fn without_tag(self, key: &str) -> Self {
        self.volume(|volume| drop(volume.tags.remove(key)))
    }

    pub fn volume(mut self, edit: impl FnOnce(&mut Volume)) -> Self {
        edit(&mut self.volume);
        self
    }

    pub fn claimed_as(self, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), claim_name: name.to_owned(), ..self }
            .tag("kubernetes.io/created-for/pvc/namespace", namespace)
            .tag("kubernetes.io/created-for/pvc/name", name)
    }

    pub fn in_tree(self) -> Self {
        Self { in_tree: true, ..self }.without_tag("CSIVolumeName")
    }

    /// Changes the PV by a merge patch.
    pub fn pv(mut self, patch: Value) -> Self {
        self.pv_patches.push(patch);
        self
    }

    pub fn retain(self) -> Self {
        self.pv(json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}))
    }

    /// Stages the disk with a Released PV, whose claim and namespace are gone.
    pub fn released(self) -> Disk {
        self.with_pv(json!({"phase": "Released"}))
    }

    /// Like [`released`](Self::released), but the provisioner has already failed to delete the volume.
    pub fn failed(self) -> Disk {
        let message = format!("VolumeInUse: {} is attached", self.volume.id);
        self.with_pv(json!({"phase": "Failed", "message": message}))
    }

    /// Stages the disk with a Bound PV, a claim and a namespace.
    pub fn bound(mut self) -> Disk {
        self.claim_uid = self.world.claim(&self.namespace, &self.claim_name, Some(&self.pv_name)).uid;
        self.with_pv(json!({"phase": "Bound"}))
    }

    /// Stages the disk with a PV that no claim has bound.
    pub fn available(self) -> Disk {
        self.pv(json!({"spec": {"claimRef": null}})).with_pv(json!({"phase": "Available"}))
    }

    /// Stages the disk with no PV, and with no tag but the owner tag of this cluster name.
    pub fn left_by(self, cluster: &str) -> Disk {
        self.volume(|volume| volume.tags.clear()).tag(&format!("kubernetes.io/cluster/{cluster}"), "owned").untracked()
    }

    /// Stages the disk with no PV.
    pub fn untracked(self) -> Disk {
        let mut account = self.world.ec2.account();
        let id = self.volume.id.clone();
        account.detach_responses.extend(self.detach_response.map(|detach_response| (id.clone(), detach_response)));
        account.volumes.insert(id.clone(), self.volume);
        let claim = Handle::new("v1", "PersistentVolumeClaim", Some(&self.namespace), &self.claim_name);
        Disk {
            id,
            pv: Handle::new("v1", "PersistentVolume", None, &self.pv_name),
            claim: Handle { uid: self.claim_uid, ..claim },
            namespace: self.namespace,
            in_tree: self.in_tree,
        }
    }

    fn with_pv(mut self, status: Value) -> Disk {
        let (world, shape, patches) = (self.world, self.volume.shape.clone(), std::mem::take(&mut self.pv_patches));
        let disk = self.untracked();
        let (provisioner, source) = if disk.in_tree {
            ("kubernetes.io/aws-ebs", disk.in_tree_source())
        } else {
            (CSI_DRIVER, json!({"csi": {"driver": CSI_DRIVER, "volumeHandle": disk.id, "fsType": "ext4"}}))
        };
        let in_zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [shape.zone]});
        let mut pv = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": disk.pv.name, "annotations": {"pv.kubernetes.io/provisioned-by": provisioner}},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": format!("{}Gi", shape.size_gib)},
                "claimRef": {"namespace": disk.namespace, "name": disk.claim.name, "uid": disk.claim.uid},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
                "persistentVolumeReclaimPolicy": "Delete",
                "storageClassName": "gp3",
            },
            "status": status,
        });
        merge(&mut pv["spec"], source);
        patches.into_iter().for_each(|patch| merge(&mut pv, patch));
        Disk { pv: world.kube.create(pv), ..disk }
    }
}
