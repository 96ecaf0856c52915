//! A person discards volumes, while the janitors and everybody else go on.
//!
//! These volumes are tracked apart from `Run::lives`, because no sweep may touch them, whatever happens to them.

use std::time::Duration;

use super::{
    LONGEST_TICK, Run, Shared, janitors,
    neighbours::{Answers, Neighbour, PersonsOrder},
    referee::require,
    truth::is_saved,
};
use crate::{
    domain::{
        model::{
            Claim, CloudChange, ClusterChange, InstanceState, Key, Kind, MINUTE, Moment, Object, Phase, Tags,
            Timestamp, VolumeId, VolumeState, tags,
        },
        name::{Name, ObjectKind},
        policy::DiscardOptions,
    },
    sim::{
        link::Call,
        scene::{Disk, Driver, OWNED_TAG},
    },
};

/// How long a need may go unseen: the time for which a read stays valid, plus the age of a stale answer.
pub const BLIND_FOR: Duration = Duration::from_secs(10).saturating_add(LONGEST_TICK);
const STORMY_TICKS: usize = 15;

/// The ground truth about a volume that only a person may delete.
pub struct IdleVolume {
    pub disk: Disk,
    /// Whether the person's order covers the volume.
    is_ordered: bool,
    /// Why the volume must stay, and since when.
    need: Option<(&'static str, Timestamp)>,
    last_written: Option<Timestamp>,
}

/// A named action that makes a volume needed. It returns `None` if it cannot be done to that volume.
type Rescue = (&'static str, fn(&mut Run, &Disk) -> Option<()>);

const IDLE_RESCUES: [Rescue; 5] = [
    ("claim an idle volume by name", |run, disk| {
        run.world.cluster.borrow().pv(&disk.pv)?;
        run.put_claim(Key::new("elsewhere", disk.id.as_str()), Some(disk));
        Some(())
    }),
    ("make the claim that a PV is reserved for", |run, disk| {
        run.world.cluster.borrow().pv(&disk.pv).filter(|pv| pv.phase == Phase::Available)?;
        run.put_claim(disk.claim.clone(), None);
        Some(())
    }),
    ("bind an idle PV", |run, disk| {
        run.world.cluster.borrow().pv(&disk.pv)?;
        run.world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| pv.phase = Phase::Bound);
        Some(())
    }),
    ("attach an idle volume", |run, disk| {
        // A volume with no PV goes on a stopped instance of the cluster, because no hold covers that case. A volume
        // with a PV goes on a foreign instance, because a sweep would detach it from a stopped one of the cluster.
        let has_pv = run.world.cluster.borrow().pv(&disk.pv).is_some();
        let mut host_tags = Tags::new();
        if !has_pv {
            host_tags.insert(OWNED_TAG.into(), "owned".into());
        }
        let host = run.world.add_instance(host_tags);
        let now = run.now();
        let ec2 = &mut run.world.ec2.borrow_mut();
        ec2.attach(now, &disk.id, &host).ok()?;
        if !has_pv {
            ec2.set_instance_state(now, &host, InstanceState::Stopped);
        }
        Some(())
    }),
    ("keep an idle volume", |run, disk| run.tag(&disk.id, tags::KEEP)),
];

impl Run {
    /// Creates a claim. If `of` is given, the claim names that disk's PV.
    fn put_claim(&self, key: Key, of: Option<&Disk>) {
        let cluster = &mut self.world.cluster.borrow_mut();
        let meta = cluster.new_meta(key, self.now());
        let volume_name = of.map(|disk| disk.pv.name.clone());
        cluster.put(Object::Claim(Claim { meta, volume_name, ..Claim::default() }));
    }

    /// A user sets the tag `key` to `true` on a volume.
    pub(super) fn tag(&self, id: &VolumeId, key: &str) -> Option<()> {
        self.call_ec2(CloudChange::CreateTags {
            resources: vec![id.to_string()],
            key: key.into(),
            value: "true".into(),
        })
        .map(drop)
    }

    /// Adds an idle volume. With a `phase`, it has a Retain PV in that phase. Without one, it has no PV and none of the
    /// provisioner's tags.
    pub(super) fn add_idle(&mut self, phase: Option<Phase>, is_ordered: bool) -> Disk {
        let disk = self.world.provision(Key::new("idle", format!("data-{}", self.idle.len())), Driver::Csi, 10);
        let cluster = &mut self.world.cluster.borrow_mut();
        cluster.edit_pv(&disk.pv, |pv| pv.deletes = phase.is_none());
        cluster.remove(Kind::PersistentVolumeClaim, &disk.claim);
        match phase {
            Some(phase) => cluster.edit_pv(&disk.pv, |pv| {
                pv.phase = phase;
                if phase == Phase::Available
                    && let Some(claim) = &mut pv.claim
                {
                    claim.uid = None;
                }
            }),
            None => {
                cluster.remove(Kind::PersistentVolume, &disk.pv);
                let ec2 = &mut self.world.ec2.borrow_mut();
                ec2.volumes.get_mut(&disk.id).expect("it was just made").tags.retain(|key, _| key == OWNED_TAG);
            }
        }
        self.idle.push(IdleVolume { disk: disk.clone(), is_ordered, need: None, last_written: None });
        disk
    }

    /// Draws an idle volume that still exists, is free, and that nobody needs yet.
    pub(super) fn some_idle(&mut self) -> Option<usize> {
        let ec2 = self.world.ec2.borrow();
        let is_there =
            |item: &IdleVolume| ec2.volumes.get(&item.disk.id).is_some_and(|it| it.state == VolumeState::Available);
        let free =
            Vec::from_iter((0..self.idle.len()).filter(|n| self.idle[*n].need.is_none() && is_there(&self.idle[*n])));
        self.rng.choice(free)
    }

    /// Records that somebody needs the idle volume from now on.
    pub(super) fn need(&mut self, n: usize, why: &'static str) {
        let now = self.now();
        self.idle[n].need.get_or_insert((why, now));
        self.note("user", why, self.idle[n].disk.id.clone());
    }

    pub(super) fn need_all(&mut self, why: &'static str) {
        for n in 0..self.idle.len() {
            self.need(n, why);
        }
    }

    /// An order that names by id each volume that is to be discarded. Its kubeconfig has only the cluster of the run.
    pub(super) fn order_by_ids(&self) -> PersonsOrder {
        let ordered = self.idle.iter().filter(|item| item.is_ordered);
        PersonsOrder {
            targets: ordered.map(|item| Name::new(ObjectKind::Volume, &item.disk.id)).collect(),
            options: DiscardOptions::default(),
            clusters: vec![Neighbour { context: "demo", world: self.world.clone(), answers: Answers::Everything }],
            current: "demo",
            asked: Vec::new(),
        }
    }

    /// Somebody makes a random idle volume needed, or uses it for a moment.
    fn rescue_idle(&mut self) -> Option<()> {
        let n = self.some_idle()?;
        let (why, rescue) = self.rng.choice(IDLE_RESCUES)?;
        let disk = self.idle[n].disk.clone();
        if self.one_in(3) {
            let phase = self.world.cluster.borrow().pv(&disk.pv)?.phase;
            self.world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| pv.phase = Phase::Bound);
            self.world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| pv.phase = phase);
            self.idle[n].last_written = Some(self.now());
            self.note("user", "use an idle volume, and free it again", &disk.id);
        } else {
            rescue(self, &disk)?;
            self.need(n, why);
        }
        Some(())
    }

    /// Somebody writes to an idle volume. Nothing in Kubernetes or EC2 shows that afterwards.
    fn use_idle_by_hand(&mut self) {
        self.settle();
        if let Some(id) = self.some_idle().map(|n| self.idle[n].disk.id.clone()) {
            self.write_to(&id);
            self.note("user", "use a disk between two runs", id);
        }
    }

    /// Checks a write by a janitor or a person against the idle volumes. Only a person's order may touch an idle
    /// volume, and a person's discard may touch no other volume.
    pub(super) fn check_idle(&mut self, is_person: bool, call: &Call) -> Result<(), String> {
        let of_volume = |id: &VolumeId| self.idle.iter().find(|item| item.disk.id == *id);
        let item = match call {
            Call::Cloud(
                CloudChange::CreateSnapshot { volume, .. }
                | CloudChange::DeleteVolume { volume }
                | CloudChange::DetachVolume { volume, .. },
            ) => of_volume(volume),
            Call::Cluster(ClusterChange::Delete { object }) => self.idle.iter().find(|item| item.disk.pv == object.key),
            _ => return Ok(()),
        };
        let Some(item) = item else { return require(!is_person, "a discard strays beyond its order") };
        let now = self.now();
        let ec2 = self.world.ec2.borrow();
        let id = &item.disk.id;
        require(is_person && item.is_ordered, "an idle volume is touched without an order")?;
        match call {
            Call::Cloud(CloudChange::DetachVolume { .. }) => return Err("a discard detaches".into()),
            Call::Cluster(_) => return require(!ec2.volumes.contains_key(id), "a PV goes before its volume"),
            Call::Cloud(CloudChange::DeleteVolume { .. }) => {
                let written = item.last_written.filter(|at| now.after(*at) > BLIND_FOR);
                require(is_saved(&ec2, id, written), "a volume is discarded with no snapshot of what it holds")?;
                self.outcome.tally.count("step", "discarded");
            }
            _ => {}
        }
        match item.need.filter(|(_, since)| now.after(*since) > BLIND_FOR) {
            Some((why, since)) => Err(format!("somebody chose at {since} to {why}")),
            None => Ok(()),
        }
    }

    /// Checks that every ordered volume that nobody needs is deleted, together with its PV.
    fn check_discarded(&mut self) {
        let is_left = |item: &&IdleVolume| {
            let ec2 = self.world.ec2.borrow();
            let id = &item.disk.id;
            // Once its snapshot has expired, nothing shows that the PV's volume went by a discard.
            let is_pv_left = self.has_intact_pv(&item.disk) && is_saved(&ec2, id, None);
            item.is_ordered && item.need.is_none() && (!ec2.deleted.contains_key(id) || is_pv_left)
        };
        if let Some(id) = self.idle.iter().find(is_left).map(|item| item.disk.id.clone()) {
            self.report_violation(format!("{id}: it is never discarded"));
        }
    }

    fn has_intact_pv(&self, disk: &Disk) -> bool {
        self.world.cluster.borrow().pv(&disk.pv).is_some_and(|pv| pv.meta.deleted.is_none())
    }
}

/// A sequel in which a person discards idle volumes of this cluster, while others rescue some of them.
pub async fn of_idle_volumes(shared: &Shared) {
    {
        let run = &mut *shared.borrow_mut();
        run.note("user", "discard idle volumes", "");
        // Long enough for a need to arise, and to be seen, between the snapshot's start and the delete.
        run.world.ec2.borrow_mut().behaviour.snapshot_takes = BLIND_FOR * 2;
        for phase in [Some(Phase::Released), Some(Phase::Available), Some(Phase::Available), None] {
            run.add_idle(phase, true);
        }
        run.add_idle(Some(Phase::Released), false);
        run.rescue_idle();
    }
    let order = shared.borrow().order_by_ids();
    give_order(shared, &order, |run| {
        if run.one_in(3) {
            run.rescue_idle();
        }
    })
    .await;
}

/// Runs the order twice: first in a storm, in which the command may die or be interrupted, and again in the calm after
/// it. `meanwhile` runs at each tick of the storm.
pub async fn give_order(shared: &Shared, order: &PersonsOrder, meanwhile: impl Fn(&mut Run)) {
    let clock = shared.borrow().world.clock;
    // A need that is older than the order is not excused as unseen.
    clock.sleep(BLIND_FOR + Duration::from_secs(1)).await;
    let storm = async {
        for _ in 0..STORMY_TICKS {
            clock.sleep(LONGEST_TICK).await;
            let run = &mut *shared.borrow_mut();
            run.change_faults();
            meanwhile(run);
            let pauses = run.one_in(20);
            run.set_pause(pauses);
            run.settle();
        }
        let run = &mut *shared.borrow_mut();
        run.clear_faults();
        run.set_pause(false);
    };
    let attempt = async |is_at_risk| {
        let discard = janitors::discard(shared, order, is_at_risk);
        // Where EC2 takes one snapshot at a time, a snapshot that hangs would keep the discard running for a day.
        clock.before(clock.instant() + MINUTE * 15, discard).await
    };
    futures::join!(storm, attempt(true));
    clock.sleep(BLIND_FOR).await;
    shared.borrow_mut().use_idle_by_hand();
    clock.sleep(BLIND_FOR).await;
    let has_ended = attempt(false).await.is_some();
    let run = &mut *shared.borrow_mut();
    run.settle();
    run.check_savings();
    if has_ended {
        run.check_discarded();
    }
}
