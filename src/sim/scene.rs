//! Adds to a world what a working cluster has: hosts, volumes and their Kubernetes objects.

use super::{
    ec2::Code,
    world::{REGION, World},
};
use crate::domain::model::{
    CSI_DRIVERS, Claim, ClaimRef, CloudChange, DAY, Deleter, IN_TREE_DRIVER, Instance, InstanceId, InstanceState, Key,
    Kind, Namespace, Node, Object, Phase, Pod, Pv, PvSpec, Shape, Tags, Timestamp, Volume, VolumeId, VolumeState, tags,
};

pub const OWNED_TAG: &str = "kubernetes.io/cluster/demo";
/// How the provisioner appears in EC2's call log.
pub const PROVISIONER: &str = "provisioner";

/// A Node and its EC2 instance.
#[derive(Clone, Debug)]
pub struct Host {
    pub node: Key,
    pub instance: InstanceId,
}

/// A provisioned volume, and the names of its objects.
#[derive(Clone, Debug)]
pub struct Disk {
    pub id: VolumeId,
    pub pv: Key,
    pub claim: Key,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    InTree,
    Csi,
}

impl Driver {
    /// The annotations by which a new PV of this driver names the program that deletes it.
    pub fn deleter(self) -> Deleter {
        let (provisioned_by, migrated_to) = match self {
            Driver::InTree => (IN_TREE_DRIVER, Some(CSI_DRIVERS[0].into())),
            Driver::Csi => (CSI_DRIVERS[0], None),
        };
        Deleter { provisioned_by: Some(provisioned_by.into()), migrated_to, taken_over: None }
    }
}

/// Whether an annotation of the PV names the provisioner. Like a real provisioner, the model ignores other PVs.
pub fn is_left_to_provisioner(pv: &Pv) -> bool {
    let names = [&pv.deleter.provisioned_by, &pv.deleter.migrated_to];
    names.into_iter().flatten().any(|name| name == IN_TREE_DRIVER || name == CSI_DRIVERS[0])
}

impl World {
    /// Makes `kube-system`, a year old, and the master that every cluster has.
    pub fn create_cluster(&self) {
        self.add_namespace("kube-system", self.now() - DAY * 365);
        self.add_host("master");
    }

    pub fn add_namespace(&self, name: &str, created: Timestamp) {
        let cluster = &mut self.cluster.borrow_mut();
        let meta = cluster.new_meta(Key::new("", name), created);
        cluster.put(Object::Namespace(Namespace { meta, ..Namespace::default() }));
    }

    pub fn add_instance(&self, tags: Tags) -> InstanceId {
        let ec2 = &mut self.ec2.borrow_mut();
        let id: InstanceId = ec2.new_id("i");
        let root_device = Some("/dev/xvda".into());
        ec2.instances.insert(
            id.clone(),
            Instance { id: id.clone(), state: InstanceState::Running, root_device, managed: false, owner: None, tags },
        );
        id
    }

    pub fn add_host(&self, name: &str) -> Host {
        let instance = self.add_instance(Tags::from([(OWNED_TAG.into(), "owned".into())]));
        let cluster = &mut self.cluster.borrow_mut();
        let meta = cluster.new_meta(Key::new("", name), self.now());
        let node = meta.key.clone();
        cluster.put(Object::Node(Node { meta, instance: Some(instance.clone()), ready: true, ..Node::default() }));
        Host { node, instance }
    }

    /// Creates a claim, its volume, and a Bound PV with the reclaim policy Delete.
    pub fn provision(&self, claim: Key, driver: Driver, size_gib: i32) -> Disk {
        let now = self.now();
        let ec2 = &mut self.ec2.borrow_mut();
        let cluster = &mut self.cluster.borrow_mut();
        let claim_meta = cluster.new_meta(claim.clone(), now);
        let id: VolumeId = ec2.new_id("vol");
        let name = format!("pvc-{}", claim_meta.uid);
        let zone = format!("{REGION}a");
        let deleter = driver.deleter();
        let (handle, driver, name_tag) = match driver {
            Driver::InTree => (format!("aws://{zone}/{id}"), IN_TREE_DRIVER, tags::FOR_PV),
            Driver::Csi => (id.to_string(), CSI_DRIVERS[0], tags::CSI_VOLUME_NAME),
        };
        let tags = [
            (OWNED_TAG, "owned"),
            (name_tag, &name),
            (tags::FOR_NAMESPACE, &claim.namespace),
            (tags::FOR_CLAIM, &claim.name),
        ];
        let volume = Volume {
            id: id.clone(),
            state: VolumeState::Available,
            shape: Shape { zone: zone.into(), volume_type: "gp2".into(), size_gib, ..Shape::default() },
            created: now,
            managed: false,
            owner: None,
            attachments: Vec::new(),
            tags: tags.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        };
        ec2.volumes.insert(id.clone(), volume);

        let disk = Disk { id: id.clone(), pv: Key::new("", &name), claim: claim.clone() };
        let pv = Pv {
            meta: cluster.new_meta(disk.pv.clone(), now),
            phase: Phase::Bound,
            deletes: true,
            claim: Some(ClaimRef { key: claim, uid: Some(claim_meta.uid.clone()) }),
            handle: handle.into(),
            volume: Some(id),
            deleter,
            spec: PvSpec { driver: driver.into(), storage_class: "gp2".into(), ..PvSpec::default() },
            ..Pv::default()
        };
        cluster.put(Object::Claim(Claim { meta: claim_meta, volume_name: Some(name.into()), ..Claim::default() }));
        cluster.put(Object::Pv(pv.into()));
        disk
    }

    pub fn attach(&self, disk: &Disk, instance: &InstanceId) {
        self.ec2.borrow_mut().attach(self.now(), &disk.id, instance).expect("the volume should be available");
    }

    /// Adds a running pod that names the disk's claim.
    pub fn add_pod(&self, name: &str, disk: &Disk, host: &Host) -> Pod {
        let cluster = &mut self.cluster.borrow_mut();
        let pod = Pod {
            meta: cluster.new_meta(Key::new(&disk.claim.namespace, name), self.now()),
            node: Some(host.node.name.clone()),
            scheduled: Some(self.now()),
            claims: vec![disk.claim.name.clone()],
            ..Pod::default()
        };
        cluster.put(Object::Pod(pod.clone()));
        pod
    }

    /// Deletes the claim, and releases the PV as of `when`.
    pub fn release(&self, disk: &Disk, when: Timestamp) {
        let cluster = &mut self.cluster.borrow_mut();
        cluster.remove(Kind::PersistentVolumeClaim, &disk.claim);
        cluster.edit_pv(&disk.pv, |pv| {
            pv.phase = Phase::Released;
            pv.last_transition = Some(when);
        });
    }

    /// One attempt by Kubernetes' provisioner to delete a released volume, and then its PV.
    pub fn reclaim(&self, disk: &Disk) {
        let cluster = &mut self.cluster.borrow_mut();
        if !cluster.pv(&disk.pv).is_some_and(|pv| pv.is_released() && is_left_to_provisioner(pv)) {
            return;
        }
        let delete = CloudChange::DeleteVolume { volume: disk.id.clone() };
        match self.ec2.borrow_mut().apply(PROVISIONER, self.now(), &delete) {
            Err(error) if error.code != Code::VolumeNotFound => {}
            _ => cluster.remove(Kind::PersistentVolume, &disk.pv),
        }
    }
}
