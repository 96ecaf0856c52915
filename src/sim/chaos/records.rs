//! The ground truth about VolumeAttachments, here called records: which match a real attachment, and which a janitor
//! may and must delete.

use super::{Run, Shared, discards::BLIND_FOR, janitors, referee::require, scenario::PROTECTED_NAMESPACE, truth::Life};
use crate::{
    domain::{
        model::{
            CSI_DRIVERS, HOUR, Key, Kind, MINUTE, Moment, Object, ObjectRef, REMOVABLE_FINALIZERS, VolumeAttachment,
        },
        policy::{ReportDetachOrDelete, ReportOrDelete},
    },
    sim::scene::is_left_to_provisioner,
};

impl Run {
    pub(super) fn record(&self, object: &ObjectRef) -> Option<VolumeAttachment> {
        match self.world.cluster.borrow().get(Kind::VolumeAttachment, &object.key)? {
            Object::VolumeAttachment(record) if record.meta.uid == object.uid => Some(record.clone()),
            _ => None,
        }
    }

    fn life_of(&self, record: &VolumeAttachment) -> &Life {
        self.lives.iter().find(|life| Some(&life.disk.pv.name) == record.pv.as_ref()).expect("it has a life")
    }

    /// Whether Kubernetes is done with the record: it is being deleted, or its PV is gone.
    fn has_ended(&self, record: &VolumeAttachment) -> bool {
        record.meta.deleted.is_some() || self.world.cluster.borrow().pv(&self.life_of(record).disk.pv).is_none()
    }

    /// Checks that a janitor may delete this record as stale. No race excuses a mistake here, because a volume that is
    /// attached again gets a new record.
    pub(super) fn check_stale(&self, object: &ObjectRef) -> Result<(), String> {
        let Some(record) = self.record(object) else { return Ok(()) };
        let life = self.life_of(&record);
        let ec2 = self.world.ec2.borrow();
        let config = &self.scenario.config;
        let host =
            self.machines.iter().find(|machine| machine.host.node.name == record.node).map(|it| &it.host.instance);
        let is_attached =
            ec2.volumes.get(&life.disk.id).zip(host).is_some_and(|(volume, host)| volume.attachment_to(host).is_some());
        require(config.stale_records.action == ReportOrDelete::Delete, "nobody asked for records to be deleted")?;
        // The evidence for the deletion may be older than a release that has only just happened.
        let is_left_to_provisioner = life.orphaned.is_some_and(|since| self.now().after(since) > BLIND_FOR)
            && self
                .world
                .cluster
                .borrow()
                .pv(&life.disk.pv)
                .is_some_and(|pv| pv.is_released() && is_left_to_provisioner(pv));
        require(
            !is_left_to_provisioner
                || !ec2.volumes.contains_key(&life.disk.id)
                || self.has_last_snapshot(&life.disk.id),
            "a record is deleted that kept the provisioner from a volume with no last snapshot",
        )?;
        require(!is_attached, "a record that is true is deleted")?;
        require(self.has_ended(&record) || life.was_ever_kept, "a record that Kubernetes goes by is deleted")?;
        require(
            self.now().after(record.meta.created) >= config.grace_period.0,
            "a record is deleted before its grace is over",
        )
    }

    /// Finds a stale record that the janitors should have deleted.
    pub(super) fn lingering_record(&self) -> Option<String> {
        let cluster = self.world.cluster.borrow();
        let ec2 = self.world.ec2.borrow();
        let is_due = |object: &&Object| {
            let Object::VolumeAttachment(record) = object else { return false };
            let life = self.life_of(record);
            let is_kept =
                life.is_kept_by_tag || life.is_kept_by_annotation || life.disk.claim.namespace == PROTECTED_NAMESPACE;
            let is_listed = self
                .machines
                .iter()
                .filter_map(|it| cluster.node(&it.host.node))
                .any(|node| node.in_use.contains(&life.disk.id));
            self.has_ended(record)
                && ec2.volumes.get(&life.disk.id).is_none_or(|volume| volume.attachments.is_empty())
                && !(is_kept || is_listed || ec2.malformed.contains(&life.disk.id))
                && cluster.pv(&life.disk.pv).is_none_or(|pv| !pv.is_released())
        };
        let record = cluster.all(Kind::VolumeAttachment).find(is_due)?;
        if self.scenario.config.stale_records.action != ReportOrDelete::Delete {
            return None;
        }
        Some(format!("{}: the stale record is never deleted", record.meta().key))
    }
}

/// A released volume is free, and only a stale record keeps its provisioner away. While the masters sleep, somebody
/// sweeps with `released.action: report`, which takes no snapshot.
pub async fn sweep_beside_a_last_record(shared: &Shared) {
    let (config, clock) = {
        let run = &mut *shared.borrow_mut();
        if run.scenario.config.stale_records.action != ReportOrDelete::Delete || run.paused_since.is_some() {
            return;
        }
        let n = run.provision(Key::new("late", "behind-a-record"));
        run.note("user", "only report a volume that a stale record guards", run.lives[n].disk.id.clone());
        run.delete_claim(n);
        run.run_volume_controller();
        run.update_truth();
        run.suspended_until = run.now().plus(HOUR);

        let disk = &run.lives[n].disk;
        let cluster = &mut run.world.cluster.borrow_mut();
        let name = VolumeAttachment::name_for(&disk.id, CSI_DRIVERS[0], "master");
        let mut meta = cluster.new_meta(Key::new("", name), run.now());
        meta.finalizers.push(REMOVABLE_FINALIZERS[0].into());
        meta.deleted = Some(run.now());
        cluster.put(Object::VolumeAttachment(VolumeAttachment {
            meta,
            node: "master".into(),
            pv: Some(disk.pv.name.clone()),
            attacher: CSI_DRIVERS[0].into(),
            ..Default::default()
        }));

        let mut config = run.scenario.config.clone();
        config.released.action = ReportDetachOrDelete::Report;
        (config, run.world.clock)
    };
    let visits = async {
        // One sweep sees the record, the next would mark it, and the third would delete it.
        for _ in 0..3 {
            janitors::visit(shared, config.clone()).await;
            clock.sleep(config.grace_period.0 + BLIND_FOR).await;
        }
    };
    // A snapshot that stays pending would keep a sweep running for a day.
    clock.before(clock.instant() + MINUTE * 10, visits).await;
}
