//! The owners of the claims, and the controllers that act for them.

use std::time::Duration;

use super::{AFTER, Run, WARNING};
use crate::{
    domain::model::{
        Claim, CloudChange, DAY, Key, Kind, MINUTE, Moment, Object, ObjectRef, PV_PROTECTION, Phase, Pod, Timestamp,
        Workload,
    },
    sim::scene::{Disk, Driver},
};

const PVC_PROTECTION: &str = "kubernetes.io/pvc-protection";
/// What stands for a night.
const NIGHT: Duration = MINUTE.saturating_mul(22);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    /// Has left a claim and a finished pod, and never comes back.
    Gone,
    RunsEachNight,
    /// Runs one short pod at some time.
    ComesBackOnce,
    /// Starts a pod while the claim's deletion is on its way.
    SlipsIn,
    KeepsClaimLate,
    KeepsNamespaceLate,
    /// Has made the claim from a manifest that says it expired long ago.
    CopiesManifest,
    IsAnOperator,
    /// Has scaled up a StatefulSet whose pod a quota refuses.
    WaitsForQuota,
    UsesRetain,
    IsOutOfScope,
}

impl Habit {
    pub const ALL: [Self; 11] = [
        Self::Gone,
        Self::RunsEachNight,
        Self::ComesBackOnce,
        Self::SlipsIn,
        Self::KeepsClaimLate,
        Self::KeepsNamespaceLate,
        Self::CopiesManifest,
        Self::IsAnOperator,
        Self::WaitsForQuota,
        Self::UsesRetain,
        Self::IsOutOfScope,
    ];
}

pub struct Owner {
    pub habit: Habit,
    pub disk: Disk,
    /// When the owner next does what the habit says.
    acts_at: Timestamp,
    /// The pod that runs now, and when it ends.
    pod: Option<(Key, Timestamp)>,
    pub uses: Vec<Use>,
    pub kept_since: Option<Timestamp>,
    /// When the claim last got its annotation, and when its first Event after that.
    pub annotated: Option<Timestamp>,
    pub told: Option<Timestamp>,
    pub is_restorable: bool,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub began: Timestamp,
    pub ended: Timestamp,
}

impl Run {
    pub(super) fn add_owner(&mut self, habit: Habit) {
        let (world, now, n) = (self.world.clone(), self.world.now(), self.owners.len());
        let namespace = format!("{}-{n}", if habit == Habit::IsOutOfScope { "prod" } else { "ci" });
        world.add_namespace(&namespace, now - DAY);
        let disk = world.provision(Key::new(&namespace, "data-db-0"), Driver::Csi, 10);
        let mut uses = Vec::new();
        let acts_at = if habit == Habit::RunsEachNight {
            let began = now - NIGHT.mul_f64(self.dice.f64()).max(MINUTE * 2);
            uses.push(Use { began, ended: began.plus(MINUTE) });
            began.plus(NIGHT)
        } else {
            now.plus((WARNING + MINUTE * 4).mul_f64(self.dice.f64()))
        };
        {
            let ec2 = &mut world.ec2.borrow_mut();
            ec2.volumes.get_mut(&disk.id).expect("it was just made").created = now - DAY;
            ec2.contents.insert(disk.id.clone(), 1);
            ec2.cloudwatch
                .past_attachments
                .insert(disk.id.clone(), uses.iter().map(|it| (it.began, it.ended)).collect());
        }
        world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| {
            pv.deletes = habit != Habit::UsesRetain;
            pv.meta.finalizers = vec![PV_PROTECTION.into()];
        });
        world.cluster.borrow_mut().edit_claim(&disk.claim, |claim| {
            claim.meta.finalizers = vec![PVC_PROTECTION.into()];
            claim.labels = vec![("app".into(), "db".into())];
            claim.expires = (habit == Habit::CopiesManifest).then(|| (now - DAY).to_string().into());
            claim.foreign_owner = (habit == Habit::IsAnOperator).then(|| "Cluster/db".into());
        });
        if habit == Habit::Gone {
            let pod = world.add_pod("job", &disk, &self.host);
            world.cluster.borrow_mut().put(Object::Pod(Pod {
                finished: true,
                finished_at: Some(now - AFTER * 2),
                ..pod
            }));
        }
        let meta = world.cluster.borrow_mut().new_meta(Key::new(&namespace, "db"), now);
        let mut set = Workload::new(Kind::StatefulSet, meta, Vec::new());
        set.claim_stems = vec!["data-db".into()];
        set.replicas = Some((habit == Habit::WaitsForQuota).into());
        world.cluster.borrow_mut().put(Object::Workload(set));
        let (pod, kept_since, annotated, told, is_restorable) = Default::default();
        self.owners.push(Owner { habit, disk, acts_at, pod, uses, kept_since, annotated, told, is_restorable });
    }

    pub(super) fn claim_of(&self, n: usize) -> Option<Claim> {
        match self.world.cluster.borrow().get(Kind::PersistentVolumeClaim, &self.owners[n].disk.claim)? {
            Object::Claim(claim) => Some(claim.clone()),
            _ => None,
        }
    }

    pub(super) fn owner_acts(&mut self, n: usize) {
        let now = self.world.now();
        if self.owners[n].acts_at > now || self.claim_of(n).is_none_or(|claim| claim.meta.deleted.is_some()) {
            return;
        }
        let (habit, key) = (self.owners[n].habit, self.owners[n].disk.claim.clone());
        self.owners[n].acts_at = if habit == Habit::RunsEachNight { now.plus(NIGHT) } else { Timestamp::MAX };
        self.log(format!("the owner of {key} acts: {habit:?}"));
        match habit {
            Habit::RunsEachNight | Habit::ComesBackOnce => self.start_pod(n),
            Habit::KeepsClaimLate => {
                self.world.cluster.borrow_mut().edit_claim(&key, |claim| claim.wishes.keep = true);
                self.owners[n].kept_since = Some(now);
            }
            Habit::KeepsNamespaceLate => {
                let cluster = &mut self.world.cluster.borrow_mut();
                if let Some(Object::Namespace(mut namespace)) =
                    cluster.get(Kind::Namespace, &Key::new("", &key.namespace)).cloned()
                {
                    namespace.wishes.keep = true;
                    cluster.put(Object::Namespace(namespace));
                }
                self.owners[n].kept_since = Some(now);
            }
            _ => {}
        }
    }

    pub(super) fn slip_in(&mut self, claim: &ObjectRef) {
        let is_it =
            |owner: &Owner| owner.disk.claim == claim.key && owner.habit == Habit::SlipsIn && owner.uses.is_empty();
        if let Some(n) = self.owners.iter().position(is_it) {
            self.outcome.tally.count("expiry", "a pod slips in");
            self.start_pod(n);
        }
    }

    fn start_pod(&mut self, n: usize) {
        let (world, owner, now) = (&self.world, &mut self.owners[n], self.world.now());
        let pod = world.add_pod("db-0", &owner.disk, &self.host);
        world.attach(&owner.disk, &self.host.instance);
        world.ec2.borrow_mut().write_to(&owner.disk.id);
        owner.pod = Some((pod.meta.key, now.plus(MINUTE)));
        owner.uses.push(Use { began: now, ended: now.plus(MINUTE) });
    }

    /// Ends the owner's pod in time, removes what waits only for a protection, releases the PV, and runs the provisioner.
    pub(super) fn run_controllers(&mut self, n: usize) {
        let (world, now, disk) = (self.world.clone(), self.world.now(), self.owners[n].disk.clone());
        if let Some((pod, _)) = self.owners[n].pod.take_if(|(_, ends)| *ends <= now) {
            world.cluster.borrow_mut().remove(Kind::Pod, &pod);
            let detach = CloudChange::DetachVolume {
                volume: disk.id.clone(),
                instance: self.host.instance.clone(),
                force: false,
            };
            world.ec2.borrow_mut().apply("attacher", now, &detach).ok();
        }
        let has_pod = world.cluster.borrow().all(Kind::Pod).any(|pod| pod.meta().key.namespace == disk.claim.namespace);
        if !has_pod && self.claim_of(n).is_some_and(|claim| claim.meta.deleted.is_some()) {
            world.release(&disk, now);
        }
        if world.cluster.borrow().pv(&disk.pv).is_some_and(|pv| pv.meta.deleted.is_some() && pv.phase != Phase::Bound) {
            world.cluster.borrow_mut().remove(Kind::PersistentVolume, &disk.pv);
        }
        world.reclaim(&disk);
    }
}
