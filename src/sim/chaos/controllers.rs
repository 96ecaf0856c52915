//! Kubernetes' controllers, which crash, and which often fail to detach: that is the incident.

use std::time::Duration;

use super::{Run, users::only_if};
use crate::{
    domain::model::{
        CSI_DRIVERS, CloudChange, Key, Kind, Moment, Object, PV_PROTECTION, Phase, REMOVABLE_FINALIZERS,
        VolumeAttachment,
    },
    sim::{ec2::Code, scene::is_left_to_provisioner},
};

/// The longest that one delete by the provisioner takes, including its SDK's retries. A janitor cannot see when such a
/// delete has ended.
const LONGEST_RETRY: Duration = Duration::from_secs(115);

impl Run {
    pub(super) fn crash_or_restart_controllers(&mut self) {
        self.controllers_are_up = !self.controllers_are_up;
        self.note("fault", if self.controllers_are_up { "controllers restart" } else { "controllers crash" }, "");
    }

    /// Writes or removes Kubernetes' records that the volume is attached to its machine.
    pub(super) fn set_believed_attached(&mut self, n: usize, is_attached: bool) {
        let life = &mut self.lives[n];
        let cluster = &mut self.world.cluster.borrow_mut();
        let id = &life.disk.id;
        let node = &self.machines[life.machine].host.node;
        life.is_believed_attached = is_attached;
        cluster.edit_node(node, |node| {
            node.attached.retain(|other| other != id);
            if is_attached {
                node.attached.push(id.clone());
            }
        });
        let key = Key::new("", VolumeAttachment::name_for(id, CSI_DRIVERS[0], &node.name));
        if let Some(mut record) = cluster.get(Kind::VolumeAttachment, &key).cloned()
            && !is_attached
            && self.rng.u8(..4) == 0
        {
            // The attacher never removes its finalizer, so the deleted record stays.
            record.meta_mut().deleted.get_or_insert(self.world.now());
            return cluster.put(record);
        }
        cluster.remove(Kind::VolumeAttachment, &key);
        if is_attached && life.is_csi {
            let mut meta = cluster.new_meta(key, self.world.now());
            // This is the finalizer that the CSI attacher adds.
            meta.finalizers.push(REMOVABLE_FINALIZERS[0].into());
            cluster.put(Object::VolumeAttachment(VolumeAttachment {
                meta,
                node: node.name.clone(),
                pv: Some(life.disk.pv.name.clone()),
                attacher: CSI_DRIVERS[0].into(),
                ..VolumeAttachment::default()
            }));
        }
    }

    /// The attach controller reacts to an unmount once. Most of the time it fails to detach, and it never tries again.
    pub(super) fn detach_or_forget(&mut self, n: usize) {
        if !self.controllers_are_up || !self.one_in(4) {
            return self.note("fault", "detach is forgotten", self.lives[n].disk.id.clone());
        }
        let life = &self.lives[n];
        let volume = life.disk.id.clone();
        let instance = self.machines[life.machine].host.instance.clone();
        if self.call_ec2(CloudChange::DetachVolume { volume, instance, force: false }).is_some() {
            let now = self.now();
            self.lives[n].detach_asked.get_or_insert(now);
        }
        self.set_believed_attached(n, false);
    }

    /// A restarted attach controller forgets an attachment that no pod wants, and does not detach it.
    pub(super) fn drop_stale_records(&mut self, n: usize) -> Option<()> {
        let life = &self.lives[n];
        only_if(life.is_believed_attached && life.pod.is_none() && !life.is_mounted)?;
        self.set_believed_attached(n, false);
        Some(())
    }

    /// Releases each PV whose claim is gone, and removes each deleted PV that only has its protection finalizer left.
    pub(super) fn run_volume_controller(&mut self) {
        let now = self.now();
        let cluster = &mut self.world.cluster.borrow_mut();
        for life in &mut self.lives {
            match cluster.pv(&life.disk.pv) {
                None => {
                    life.retained_since = None;
                    life.is_kept_by_annotation = false;
                }
                Some(_) if !self.controllers_are_up => {}
                Some(pv) if pv.meta.deleted.is_some() && pv.meta.finalizers == [PV_PROTECTION] => {
                    cluster.remove(Kind::PersistentVolume, &life.disk.pv);
                }
                Some(pv) if pv.phase == Phase::Bound && !life.is_claimed => {
                    cluster.edit_pv(&life.disk.pv, |pv| {
                        pv.phase = Phase::Released;
                        pv.last_transition = Some(now);
                    });
                }
                Some(_) => {}
            }
        }
    }

    /// The provisioner tries to delete each released volume. It knows nothing of holds, so only an attachment, Retain
    /// or a takeover saves a volume from it. A takeover does not stop a retry that is already in flight.
    pub(super) fn run_provisioner(&mut self) {
        if !self.scenario.has_provisioner || !self.controllers_are_up {
            return;
        }
        for n in 0..self.lives.len() {
            let is_its_own = self.world.cluster.borrow().pv(&self.lives[n].disk.pv).is_some_and(is_left_to_provisioner);
            let was_in_flight = self.lives[n].retry_in_flight_until.is_some_and(|until| self.now() < until);
            if is_its_own {
                let lasts = if self.rng.bool() { LONGEST_RETRY } else { Duration::from_secs(5) };
                self.lives[n].retry_in_flight_until = Some(self.now().plus(lasts));
            }
            let life = &self.lives[n];
            if !(is_its_own || was_in_flight)
                || life.uids.is_none()
                || self.is_wanted(life)
                || (life.is_csi && life.is_believed_attached)
            {
                continue;
            }
            let disk = life.disk.clone();
            let is_csi = life.is_csi;
            let delete = CloudChange::DeleteVolume { volume: disk.id.clone() };
            let result = self.world.ec2.borrow_mut().apply("provisioner", self.now(), &delete);
            if result.is_ok() && !is_its_own {
                self.check_late_retry(n);
            }
            match result.map_err(|error| error.code) {
                Ok(_) if self.one_in(4) => self.note("fault", "provisioner dies between volume and PV", &disk.id),
                Ok(_) | Err(Code::VolumeNotFound) => {
                    self.note("fault", "provisioner deletes a free volume", &disk.id);
                    self.world.cluster.borrow_mut().remove(Kind::PersistentVolume, &disk.pv);
                }
                Err(_) if !is_csi && self.one_in(12) => {
                    self.note("fault", "PV flaps between Released and Failed", &disk.id);
                    let flap = |phase| if phase == Phase::Failed { Phase::Released } else { Phase::Failed };
                    self.world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| pv.phase = flap(pv.phase));
                }
                Err(_) => {}
            }
        }
    }
}
