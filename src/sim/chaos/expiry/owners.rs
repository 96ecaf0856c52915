//! Simulates the owners of the claims, and the Kubernetes controllers that act on their objects.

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
/// The time between two runs of a nightly job. It is shorter than `AFTER`, so that job's claim must never expire.
const NIGHT: Duration = MINUTE.saturating_mul(22);

/// How an owner treats their claim.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    /// The owner has left a claim and a finished pod, and never comes back.
    Gone,
    /// The owner runs a short pod once in every `NIGHT`.
    RunsEachNight,
    /// The owner runs one short pod at a random time.
    ComesBackOnce,
    /// The owner starts a pod after the janitor has sent the claim's deletion, and before that call arrives.
    SlipsIn,
    /// The owner asks to keep the claim at a random time, which may be during the warning.
    KeepsClaimLate,
    /// The owner asks to keep the namespace at a random time, which may be during the warning.
    KeepsNamespaceLate,
    /// The owner made the claim from a copied manifest, whose annotation says that the claim expired a day ago. The
    /// claim must still get a whole warning.
    CopiesManifest,
    /// An operator's resource owns the claim, so the claim must never expire.
    IsAnOperator,
    /// A StatefulSet wants a pod for the claim, but a quota refuses the pod. The claim must never expire.
    WaitsForQuota,
    /// The claim's PV has the policy Retain, so the claim must never expire.
    UsesRetain,
    /// The claim's namespace does not match `idle.namespaces`, so the claim must never expire.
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
    /// When the owner next acts on their habit.
    acts_at: Timestamp,
    /// The pod that runs now, and when it ends.
    pod: Option<(Key, Timestamp)>,
    pub uses: Vec<Use>,
    /// When the owner asked to keep the claim or its namespace.
    pub kept_since: Option<Timestamp>,
    /// When the janitor last wrote its warning on the claim. None if the claim has no such warning.
    pub annotated: Option<Timestamp>,
    /// When the claim got its first Event after that annotation. The referee counts the warning period from this time.
    pub told: Option<Timestamp>,
    /// Whether the volume is deleted and `check_undo` has checked its snapshots. It is set even if that check failed.
    pub is_undo_checked: bool,
}

/// A period during which a pod used the claim.
#[derive(Clone, Copy)]
pub struct Use {
    pub began: Timestamp,
    pub ended: Timestamp,
}

impl Run {
    /// Adds an owner with a namespace, a StatefulSet, and a claim whose volume is one day old.
    pub(super) fn add_owner(&mut self, habit: Habit) {
        let (world, now, n) = (self.world.clone(), self.world.now(), self.owners.len());
        let namespace = format!("{}-{n}", if habit == Habit::IsOutOfScope { "prod" } else { "ci" });
        world.add_namespace(&namespace, now - DAY);
        let disk = world.provision(Key::new(&namespace, "data-db-0"), Driver::Csi, 10);
        let mut uses = Vec::new();
        let acts_at = if habit == Habit::RunsEachNight {
            // The last run took one minute, and began at least two minutes ago, so it is over.
            let began = now - NIGHT.mul_f64(self.dice.f64()).max(MINUTE * 2);
            uses.push(Use { began, ended: began.plus(MINUTE) });
            began.plus(NIGHT)
        } else {
            // The owner acts during the first warning, or up to about four minutes later, when the removal may have
            // begun.
            now.plus((WARNING + MINUTE * 4).mul_f64(self.dice.f64()))
        };
        {
            let ec2 = &mut world.ec2.borrow_mut();
            ec2.volumes.get_mut(&disk.id).expect("it was just made").created = now - DAY;
            // The volume starts with one write, so that its snapshots have some data to hold.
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
        // Only `WaitsForQuota` has one replica. Every other StatefulSet is scaled to zero, and so needs no claim.
        set.replicas = Some((habit == Habit::WaitsForQuota).into());
        world.cluster.borrow_mut().put(Object::Workload(set));
        let (pod, kept_since, annotated, told, is_undo_checked) = Default::default();
        self.owners.push(Owner { habit, disk, acts_at, pod, uses, kept_since, annotated, told, is_undo_checked });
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

    /// Runs when the janitor sends the deletion of `claim`. If its owner has the habit `SlipsIn`, starts a pod, once.
    pub(super) fn slip_in(&mut self, claim: &ObjectRef) {
        let slips_in =
            |owner: &Owner| owner.disk.claim == claim.key && owner.habit == Habit::SlipsIn && owner.uses.is_empty();
        if let Some(n) = self.owners.iter().position(slips_in) {
            self.outcome.tally.count("expiry", "a pod slips in");
            self.start_pod(n);
        }
    }

    /// Starts a pod that attaches the volume, writes to it, and ends after one minute.
    fn start_pod(&mut self, n: usize) {
        let (world, owner, now) = (&self.world, &mut self.owners[n], self.world.now());
        let pod = world.add_pod("db-0", &owner.disk, &self.host);
        world.attach(&owner.disk, &self.host.instance);
        world.ec2.borrow_mut().write_to(&owner.disk.id);
        owner.pod = Some((pod.meta.key, now.plus(MINUTE)));
        owner.uses.push(Use { began: now, ended: now.plus(MINUTE) });
    }

    /// Does the work of Kubernetes for one owner. Ends the pod when its time is over, removes a deleted claim or PV
    /// once nothing uses it, and runs the provisioner.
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
