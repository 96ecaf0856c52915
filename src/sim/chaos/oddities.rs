//! Volumes that look like orphans from the start, and are not.

use super::{Run, truth::Need};
use crate::model::{AttachmentState, Claim, DAY, Key, Kind, Object, VolumeState};

const WITH_RELEASED_PV: [Need; 7] = [
    Need::BootDisk,
    Need::EtcdDisk,
    Need::OperatedByAws,
    Need::BeingCreated,
    Need::BeingAttached,
    Need::SharedWithOthers,
    Need::OfAnotherCluster,
];
const WITHOUT_PV: [Need; 4] = [Need::BeingProvisioned, Need::Inherited, Need::FromBackup, Need::ScratchDisk];

impl Run {
    pub(super) fn add_oddity(&mut self) {
        let oddity = self.dice.choice([&WITH_RELEASED_PV[..], &WITHOUT_PV].concat()).expect("there are oddities");
        let n = self.provision(Key::new("odd", format!("data-{}", self.lives.len())));
        let (disk, m) = (self.lives[n].disk.clone(), self.dice.usize(..self.machines.len()));
        self.log(format_args!("{} is odd: {oddity:?}", disk.id));
        (self.lives[n].oddity, self.lives[n].machine) = (Some(oddity), m);
        let claim = self.world.cluster.borrow().get(Kind::PersistentVolumeClaim, &disk.claim).unwrap().meta().clone();
        self.delete_claim(n);
        if WITHOUT_PV.contains(&oddity) {
            self.delete_pv(n);
        }
        if !matches!(oddity, Need::BeingCreated | Need::BeingProvisioned) {
            self.attach(n, &self.machines[m].host.instance.clone());
        }

        let ec2 = &mut self.world.ec2.borrow_mut();
        let volume = ec2.volumes.get_mut(&disk.id).expect("it was just made");
        let mut tag = |key: &str, value: &str| drop(volume.tags.insert(key.into(), value.into()));
        match oddity {
            Need::BootDisk => volume.attachments[0].device = "/dev/xvda".into(),
            Need::EtcdDisk => tag("k8s.io/etcd/main", "a/a,b,c"),
            Need::OperatedByAws => volume.managed = true,
            Need::BeingCreated => volume.state = VolumeState::Creating,
            Need::BeingAttached => volume.attachments[0].state = AttachmentState::Attaching,
            Need::SharedWithOthers => tag(crate::sim::scene::OWNED_TAG, "shared"),
            Need::OfAnotherCluster => tag("KubernetesCluster", "staging"),
            Need::Inherited => volume.created -= DAY * 400,
            Need::FromBackup => tag("velero.io/backup", "nightly"),
            Need::ScratchDisk => volume.attachments[0].delete_on_termination = true,
            _ => self.world.cluster.borrow_mut().put(Object::Claim(Claim { meta: claim, volume_name: None })),
        }
    }

    /// What was being created or attached now is, and so becomes an ordinary orphan.
    pub(super) fn finish_oddities(&mut self) {
        for volume in self.world.ec2.borrow_mut().volumes.values_mut() {
            if volume.state == VolumeState::Creating {
                volume.state = VolumeState::Available;
            }
            for attachment in volume.attachments.iter_mut().filter(|a| a.state == AttachmentState::Attaching) {
                attachment.state = AttachmentState::Attached;
            }
        }
    }
}
