//! A person discards volumes, while the janitors and everybody else go on.
//!
//! These volumes have a truth of their own, since no sweep may touch them whatever becomes of them.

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
            Claim, CloudChange, ClusterChange, InstanceState, Key, Kind, MINUTE, Moment, Object, Phase, Timestamp,
            VolumeId, VolumeState, tags,
        },
        name::{Name, ObjectKind},
        policy::Terms,
    },
    sim::{
        link::Call,
        scene::{Disk, Driver, OWNED_TAG},
    },
};

/// How long a need may have stood unseen: the life of a read, and a stale answer to it.
pub const BLIND_FOR: Duration = Duration::from_secs(10).saturating_add(LONGEST_TICK);
const STORMY_TICKS: usize = 15;

pub struct Item {
    pub disk: Disk,
    is_ordered: bool,
    /// Why it must stay, and since when.
    need: Option<(&'static str, Timestamp)>,
    last_written: Option<Timestamp>,
}

/// Something that makes a volume needed, if it can be done to it.
type Rescue = (&'static str, fn(&mut Run, &Disk) -> Option<()>);

const OF_IDLE: [Rescue; 5] = [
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
        // No hold covers a stopped host of the cluster. A sweep would detach from it whatever has a PV.
        let has_pv = run.world.cluster.borrow().pv(&disk.pv).is_some();
        let host = run.world.add_instance((!has_pv).then(|| (OWNED_TAG.into(), "owned".into())).into_iter().collect());
        let (now, ec2) = (run.now(), &mut run.world.ec2.borrow_mut());
        ec2.attach(now, &disk.id, &host).ok()?;
        if !has_pv {
            ec2.set_instance_state(now, &host, InstanceState::Stopped);
        }
        Some(())
    }),
    ("keep an idle volume", |run, disk| run.tag(&disk.id, tags::KEEP)),
];

impl Run {
    fn put_claim(&self, key: Key, of: Option<&Disk>) {
        let cluster = &mut self.world.cluster.borrow_mut();
        let (meta, volume_name) = (cluster.new_meta(key, self.now()), of.map(|disk| disk.pv.name.clone()));
        cluster.put(Object::Claim(Claim { meta, volume_name, ..Claim::default() }));
    }

    pub(super) fn tag(&self, id: &VolumeId, key: &str) -> Option<()> {
        self.call_ec2(CloudChange::CreateTags {
            resources: vec![id.to_string()],
            key: key.into(),
            value: "true".into(),
        })
        .map(drop)
    }

    /// With a Retain PV in this phase, or with none and no provisioner's tag.
    pub(super) fn add_idle(&mut self, phase: Option<Phase>, is_ordered: bool) -> Disk {
        let disk = self.world.provision(Key::new("idle", format!("data-{}", self.idle.len())), Driver::Csi, 10);
        let cluster = &mut self.world.cluster.borrow_mut();
        cluster.edit_pv(&disk.pv, |pv| pv.deletes = phase.is_none());
        cluster.remove(Kind::PersistentVolumeClaim, &disk.claim);
        match phase {
            Some(phase) => cluster.edit_pv(&disk.pv, |pv| {
                pv.phase = phase;
                pv.claim.iter_mut().for_each(|claim| _ = claim.uid.take_if(|_| phase == Phase::Available));
            }),
            None => {
                cluster.remove(Kind::PersistentVolume, &disk.pv);
                let ec2 = &mut self.world.ec2.borrow_mut();
                ec2.volumes.get_mut(&disk.id).expect("it was just made").tags.retain(|key, _| key == OWNED_TAG);
            }
        }
        self.idle.push(Item { disk: disk.clone(), is_ordered, need: None, last_written: None });
        disk
    }

    /// An item that is still there, and that nobody needs yet.
    pub(super) fn some_idle(&mut self) -> Option<usize> {
        let ec2 = self.world.ec2.borrow();
        let is_there =
            |item: &Item| ec2.volumes.get(&item.disk.id).is_some_and(|it| it.state == VolumeState::Available);
        let free =
            Vec::from_iter((0..self.idle.len()).filter(|n| self.idle[*n].need.is_none() && is_there(&self.idle[*n])));
        self.dice.choice(free)
    }

    pub(super) fn need(&mut self, n: usize, why: &'static str) {
        let now = self.now();
        self.idle[n].need.get_or_insert((why, now));
        self.note("user", why, self.idle[n].disk.id.clone());
    }

    pub(super) fn need_all(&mut self, why: &'static str) {
        (0..self.idle.len()).for_each(|n| self.need(n, why));
    }

    /// The order for the volumes that are to be discarded, given in the cluster of the run and with no other.
    pub(super) fn order_by_ids(&self) -> PersonsOrder {
        let ordered = self.idle.iter().filter(|item| item.is_ordered);
        PersonsOrder {
            targets: ordered.map(|item| Name::new(ObjectKind::Volume, &item.disk.id)).collect(),
            terms: Terms::default(),
            clusters: vec![Neighbour { context: "demo", world: self.world.clone(), answers: Answers::Everything }],
            current: "demo",
            asked: Vec::new(),
        }
    }

    fn rescue_idle(&mut self) -> Option<()> {
        let (n, (why, rescue)) = (self.some_idle()?, self.dice.choice(OF_IDLE)?);
        let disk = self.idle[n].disk.clone();
        if self.one_in(3) {
            let phase = self.world.cluster.borrow().pv(&disk.pv)?.phase;
            [Phase::Bound, phase]
                .into_iter()
                .for_each(|it| self.world.cluster.borrow_mut().edit_pv(&disk.pv, |pv| pv.phase = it));
            self.idle[n].last_written = Some(self.now());
            self.note("user", "use an idle volume, and free it again", &disk.id);
        } else {
            rescue(self, &disk)?;
            self.need(n, why);
        }
        Some(())
    }

    /// Nothing in Kubernetes or EC2 shows it afterwards.
    fn use_idle_by_hand(&mut self) {
        self.settle();
        if let Some(id) = self.some_idle().map(|n| self.idle[n].disk.id.clone()) {
            self.write_to(&id);
            self.note("user", "use a disk between two runs", id);
        }
    }

    /// Of every write by a janitor or a person. Those of a person concern nothing else.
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
        let (now, ec2, id) = (self.now(), self.world.ec2.borrow(), &item.disk.id);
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

    fn check_discarded(&mut self) {
        let is_left = |item: &&Item| {
            let (ec2, id) = (self.world.ec2.borrow(), &item.disk.id);
            // Once its snapshot has expired, nothing shows that the PV's volume went by a discard.
            let is_pv_left = self.has_intact_pv(&item.disk) && is_saved(&ec2, id, None);
            item.is_ordered && item.need.is_none() && (!ec2.deleted.contains_key(id) || is_pv_left)
        };
        if let Some(id) = self.idle.iter().find(is_left).map(|item| item.disk.id.clone()) {
            self.foul(format!("{id}: it is never discarded"));
        }
    }

    fn has_intact_pv(&self, disk: &Disk) -> bool {
        self.world.cluster.borrow().pv(&disk.pv).is_some_and(|pv| pv.meta.deleted.is_none())
    }
}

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
    give_order(shared, &order, |run| _ = run.one_in(3).then(|| run.rescue_idle())).await;
}

/// Once in a storm, in which the command may die or be interrupted, and once more in the calm after it.
pub async fn give_order(shared: &Shared, order: &PersonsOrder, meanwhile: impl Fn(&mut Run)) {
    let clock = shared.borrow().world.clock;
    // A need that is older than the order is not excused as unseen.
    clock.sleep(BLIND_FOR + Duration::from_secs(1)).await;
    let storm = async {
        for _ in 0..STORMY_TICKS {
            clock.sleep(LONGEST_TICK).await;
            let run = &mut *shared.borrow_mut();
            run.change_weather();
            meanwhile(run);
            let pauses = run.one_in(20);
            run.set_pause(pauses);
            run.settle();
        }
        let run = &mut *shared.borrow_mut();
        run.clear_weather();
        run.set_pause(false);
    };
    let attempt = async |is_at_risk| {
        let discard = janitors::discard(shared, order, is_at_risk);
        // Where EC2 takes one snapshot at a time, one that hangs would keep it for a day.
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
