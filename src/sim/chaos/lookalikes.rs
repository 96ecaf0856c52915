//! Volumes that look like orphans from the start, and are not.

use super::{Run, truth::Need};
use crate::{
    domain::{
        model::{AttachmentState, Claim, DAY, Key, Kind, Object, VolumeState, tags},
        stored::state::{State, Terminated},
    },
    sim::link::CONFIG_MAP_BYTES,
};

const WITH_RELEASED_PV: [Need; 7] = [
    Need::BootDisk,
    Need::EtcdDisk,
    Need::OperatedByAws,
    Need::BeingCreated,
    Need::BeingAttached,
    Need::SharedWithOthers,
    Need::OfAnotherCluster,
];
const WITHOUT_PV: [Need; 5] =
    [Need::BeingProvisioned, Need::OfLostClaim, Need::Inherited, Need::FromBackup, Need::ScratchDisk];

impl Run {
    /// Adds a volume of a random kind that looks like an orphan and must not be deleted.
    pub(super) fn add_lookalike(&mut self) {
        let lookalike = self.rng.choice([&WITH_RELEASED_PV[..], &WITHOUT_PV].concat()).expect("there are oddities");
        let n = self.provision(Key::new("odd", format!("data-{}", self.lives.len())));
        let disk = self.lives[n].disk.clone();
        let m = self.rng.usize(..self.machines.len());
        self.log(format_args!("{} only looks like an orphan: {lookalike:?}", disk.id));
        self.lives[n].lookalike = Some(lookalike);
        self.lives[n].machine = m;
        let claim = self.world.cluster.borrow().get(Kind::PersistentVolumeClaim, &disk.claim).unwrap().meta().clone();
        self.delete_claim(n);
        if WITHOUT_PV.contains(&lookalike) {
            self.delete_pv(n);
        }
        if !matches!(lookalike, Need::BeingCreated | Need::BeingProvisioned) {
            self.attach(n, &self.machines[m].host.instance.clone());
        }

        let ec2 = &mut self.world.ec2.borrow_mut();
        let volume = ec2.volumes.get_mut(&disk.id).expect("it was just made");
        let mut tag = |key: &str, value: &str| {
            volume.tags.insert(key.into(), value.into());
        };
        match lookalike {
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
            Need::OfLostClaim => {
                let cluster = &mut self.world.cluster.borrow_mut();
                let meta = cluster.new_meta(claim.key, self.world.now());
                cluster.put(Object::Claim(Claim { meta, volume_name: Some(disk.pv.name), ..Claim::default() }));
            }
            // `BeingProvisioned`: the claim exists, and is not bound yet.
            _ => self.world.cluster.borrow_mut().put(Object::Claim(Claim {
                meta: claim,
                volume_name: None,
                ..Claim::default()
            })),
        }
    }

    /// Adds a true orphan: a volume whose claim is gone, attached to the master. Returns its index.
    pub(super) fn add_orphan(&mut self) -> usize {
        let n = self.provision(Key::new("late", format!("data-{}", self.lives.len())));
        self.delete_claim(n);
        let master = self.world.cluster.borrow().node(&Key::new("", "master")).and_then(|node| node.instance.clone());
        self.attach(n, &master.expect("the cluster has a master"));
        let ec2 = &mut self.world.ec2.borrow_mut();
        ec2.detach_responses.remove(&self.lives[n].disk.id);
        ec2.failing_snapshots.remove(&self.lives[n].disk.id);
        n
    }

    /// Adds a volume that another cluster, named `cluster`, has provisioned. No PV in this cluster names it.
    pub(super) fn add_disk_of(&mut self, cluster: &str, need: Need, is_in_use: bool) {
        let n = self.provision(Key::new("theirs", format!("data-{}", self.lives.len())));
        self.delete_claim(n);
        self.delete_pv(n);
        let owned = (format!("{}{cluster}", tags::CLUSTER_PREFIX).into(), "owned".into());
        if is_in_use {
            let instance = self.world.add_instance([owned.clone()].into());
            self.attach(n, &instance);
        }
        self.lives[n].lookalike = Some(need);
        let ec2 = &mut self.world.ec2.borrow_mut();
        let tags = &mut ec2.volumes.get_mut(&self.lives[n].disk.id).expect("it was just made").tags;
        tags.remove(crate::sim::scene::OWNED_TAG);
        tags.extend([owned]);
    }

    /// Sometimes adds faults that never end. They must not hold up the work on other volumes.
    pub(super) fn add_lasting_faults(&mut self) {
        if self.one_in(8) {
            let n = self.add_orphan();
            let id = self.lives[n].disk.id.clone();
            self.note("fault", "id that EC2 calls malformed", &id);
            self.lives[n].lookalike = Some(Need::Impossible);
            self.world.ec2.borrow_mut().volumes.remove(&id);
            self.world.ec2.borrow_mut().malformed.insert(id);
        }
        if self.one_in(12) && self.scenario.behaviour.concurrent_snapshots > 1 {
            let n = self.add_orphan();
            let id = self.lives[n].disk.id.clone();
            self.note("fault", "snapshot that stays pending", &id);
            self.world.ec2.borrow_mut().hanging_snapshots.insert(id);
        }
        if self.one_in(60) {
            self.note("fault", "shared state that is full", "");
            let mut state = State::default();
            let terminated = Terminated { seen: self.now(), ours: true };
            let bytes_each = r#""i-01234567890123456":{"seen":"2026-03-02T09:00:00Z","ours":true},"#.len();
            let ids = (0..CONFIG_MAP_BYTES / bytes_each - 1).map(|_| self.world.ec2.borrow_mut().new_id("i"));
            state.terminated.extend(ids.map(|id| (id, terminated.clone())));
            self.world.cluster.borrow_mut().state.set(state.text());
        }
        if self.scenario.has_twin {
            self.note("fault", "second cluster of the same name", "");
            for is_in_use in [true, true, false] {
                self.add_disk_of("demo", Need::OfTwin, is_in_use);
            }
        }
    }

    /// Finishes creating and attaching the volumes that were stuck in those states. They become ordinary orphans.
    pub(super) fn finish_lookalikes(&mut self) {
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
