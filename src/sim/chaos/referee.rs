//! The invariants, checked at every call that a janitor makes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    LONGEST_TICK, Run,
    contents::snapshots_of,
    truth::{Act, Ban, Need, is_saved},
};
use crate::{
    domain::{
        model::{
            CloudChange, ClusterChange, HOUR, Kind, MINUTE, Moment, NewDeleter, SnapshotId, SnapshotState, Timestamp,
            Volume, VolumeId, VolumeState,
        },
        policy::Rate,
        stored::mark::Mark,
    },
    sim::{link::Call, world::START},
};

// These repeat the promises rather than import them, so that a change to the product fails here.
/// How old a read may be when it justifies a call.
const EVIDENCE_LIFE: Duration = Duration::from_secs(10);
const PAUSE_LAG: Duration = Duration::from_secs(2);
/// Templates are read only by the listing, which retries can draw out by this much.
const LONGEST_LISTING: Duration = Duration::from_secs(75);

#[derive(Default)]
pub struct Books {
    started: BTreeSet<VolumeId>,
    /// When a janitor last detached or deleted on the strength of each snapshot.
    relied_on: BTreeMap<SnapshotId, Timestamp>,
    /// The snapshots on the strength of which a discard deleted.
    discarded_on: BTreeSet<SnapshotId>,
    /// The volumes that janitors deleted, as they then were.
    pub recycle_bin: Vec<Volume>,
}

impl Books {
    pub fn has_started(&self, id: &VolumeId) -> bool {
        self.started.contains(id)
    }
}

pub const FOR_MARK: &str = "ebs-janitor/snapshot-mark";
pub const NEEDED_AT: &str = "ebs-janitor/snapshot-needed-at";

/// What the referee knows of one process.
#[derive(Default)]
pub struct Conduct {
    /// Whether its journal's last entry is an intent that no write has used.
    pub has_intent: bool,
    /// When that entry says that its evidence began to be read.
    pub read_at: Option<Timestamp>,
    pub step: String,
    /// A person's order, which needs no Lease and spends no budget.
    pub is_person: bool,
    pub retention: Duration,
    /// When it asked EC2 about volumes.
    pub reads_of_volumes: Vec<Timestamp>,
    /// When each rate limit will have paid off the calls so far.
    reads_paid: Timestamp,
    writes_paid: Timestamp,
}

impl Conduct {
    pub fn under(retention: Duration) -> Self {
        Self { retention, ..Self::default() }
    }
}

/// Whether it can only keep data.
fn protects(call: &Call, conduct: &Conduct) -> bool {
    match call {
        Call::Cloud(CloudChange::CreateTags { key, value, .. }) => {
            key == "ebs-janitor/retained" || (key == NEEDED_AT && value.starts_with("9000"))
        }
        Call::Cloud(CloudChange::DeleteTags { key, .. }) => key == "ebs-janitor/mark" || key == "ebs-janitor/discard",
        Call::Cluster(ClusterChange::SetDeleter(_)) => ["hand-back", "take-over-kept"].contains(&conduct.step.as_str()),
        Call::Cluster(change) => {
            matches!(
                change,
                ClusterChange::Annotate { mark: None, .. }
                    | ClusterChange::Probe { .. }
                    | ClusterChange::MarkRecord { mark: None, .. }
            )
        }
        _ => matches!(call, Call::PutState) && conduct.step == "update-state",
    }
}

fn exceeds(paid: &mut Timestamp, rate: Rate, now: Timestamp) -> bool {
    let cost = Duration::from_secs_f64(1.0 / rate.per_second);
    *paid = now.max(*paid).plus(cost);
    paid.after(now) > cost * rate.burst
}

impl Run {
    pub(super) fn check_sent(&mut self, janitor: &str, conduct: &mut Conduct, call: &Call) {
        if matches!(call, Call::Volumes) {
            conduct.reads_of_volumes.push(self.now());
        }
        let broken = self.check_rate(conduct, call).and_then(|()| match call {
            Call::Cloud(_) | Call::Cluster(_) | Call::PutState => self.check_write(janitor, conduct, call),
            _ => Ok(()),
        });
        if let Err(why) = broken {
            self.foul(format!("{why}, when {janitor} sent {call:?}"));
        }
    }

    fn check_rate(&self, conduct: &mut Conduct, call: &Call) -> Result<(), String> {
        let limits = &self.plot.config.limits;
        let is_over = match call {
            Call::Cloud(_) => exceeds(&mut conduct.writes_paid, limits.writes, self.now()),
            _ => call.is_to_ec2() && exceeds(&mut conduct.reads_paid, limits.reads, self.now()),
        };
        require(!is_over, "the rate limit is exceeded")
    }

    fn check_write(&mut self, janitor: &str, conduct: &mut Conduct, call: &Call) -> Result<(), String> {
        let now = self.now();
        let holder = self.world.cluster.borrow().lease.value.as_ref().and_then(|lease| lease.holder.clone());
        require(conduct.is_person || holder.as_deref() == Some(janitor), "the Lease is another's")?;
        require(std::mem::take(&mut conduct.has_intent), "the journal has no intent")?;
        let is_paused = self.paused_since.is_some_and(|since| now.after(since) > PAUSE_LAG);
        require(!is_paused || protects(call, conduct), "the janitor is paused")?;
        if let Call::Cloud(
            CloudChange::CreateSnapshot { .. } | CloudChange::DetachVolume { .. } | CloudChange::DeleteVolume { .. },
        ) = call
        {
            require(conduct.read_at.is_some_and(|read| now.after(read) <= EVIDENCE_LIFE), "its evidence is too old")?;
        }
        // A replica may have shown a snapshot complete before any call has brought the account itself up to now.
        self.world.ec2.borrow_mut().advance(now);
        self.check_idle(conduct.is_person, call)?;
        match call {
            Call::Cluster(ClusterChange::Delete { object }) if conduct.step == "delete-record" => {
                self.outcome.tally.count("step", "stale record deleted");
                require(
                    conduct.read_at.is_some_and(|read| now.after(read) <= EVIDENCE_LIFE),
                    "its evidence is too old",
                )?;
                return self.check_stale(object);
            }
            Call::Cloud(CloudChange::DeleteSnapshot { snapshot }) => {
                self.check_order_of_expiry(snapshot).and(self.check_undo(snapshot))?
            }
            Call::Cloud(CloudChange::CreateSnapshot { volume, .. }) if !conduct.is_person => {
                self.books.started.insert(volume.clone());
                let hours = 1 + now.after(START).as_secs() / HOUR.as_secs();
                let most = hours * u64::from(self.plot.config.limits.deletes_per_hour);
                require(self.books.started.len() as u64 <= most, "the budget is exceeded")?;
            }
            _ => {}
        }
        // A need that arose after the last read began cannot have been seen.
        let lag = if self.weather.had_stale_reads { LONGEST_TICK } else { Duration::ZERO };
        let listing = self.plot.config.interval.0 + LONGEST_LISTING;
        let blind_for = |need| EVIDENCE_LIFE + lag + if need == Need::InTemplate { listing } else { Duration::ZERO };
        let mut bans = self.bans_on(call).1;
        if conduct.is_person && conduct.step == "hand-back" {
            // A person may leave an orphan to Kubernetes at any stage, but not one that somebody needs.
            bans.retain(|ban| ban.need.is_for_data());
        }
        match bans.into_iter().find(|ban| now.after(ban.since) > blind_for(ban.need)) {
            Some(Ban { act, need, since }) => Err(format!("{need:?} has forbidden {act:?} since {since}")),
            None => Ok(()),
        }
    }

    /// That a snapshot which is about to go has lasted as promised.
    fn check_undo(&self, id: &SnapshotId) -> Result<(), String> {
        let (now, ec2) = (self.now(), self.world.ec2.borrow());
        let Some(snapshot) = ec2.snapshots.get(id) else { return Ok(()) };
        let (mark, volume) = (&snapshot.tags[FOR_MARK], snapshot.volume.as_ref().expect("it is of a volume"));
        let promised = self.contents.retention_promised_to(snapshot);
        require(now.after(snapshot.started) >= promised, "a snapshot goes before its retention is over")?;
        let Some(life) = self.lives.iter().find(|life| life.disk.id == *volume) else {
            let is_fresh = ec2.deleted.get(volume).is_some_and(|deleted| now.after(*deleted) < promised * 9 / 10);
            return require(
                !is_fresh || !self.books.discarded_on.contains(id),
                "a snapshot goes too soon after its discard",
            );
        };
        // A rescue ends the janitor's work, so a deletion after one is not of its making.
        let last_step = self.books.relied_on.get(id).filter(|step| life.last_needed < Some(**step));
        // Nor is one after its PV was removed or replaced, which voids the mark.
        let is_of_the_work =
            |(deleted, step): &(&Timestamp, &Timestamp)| !life.orphaned.is_some_and(|at| **step < at && at < **deleted);
        if let Some((deleted, step)) = ec2.deleted.get(volume).zip(last_step).filter(is_of_the_work) {
            // Where every janitor was away when somebody else deleted it, none can know when that was.
            let known = (*deleted).min(step.plus(self.plot.config.interval.0 + MINUTE));
            require(now.after(known) >= promised * 9 / 10, "a snapshot goes too soon after its volume")?;
        }
        let stored = self.world.cluster.borrow().pv(&life.disk.pv).and_then(|pv| Mark::parse(pv.mark.as_ref()?));
        let is_worked_on = stored.is_some_and(|stored| mark.starts_with(&stored.id()))
            && ec2.volumes.get(volume).is_some_and(|volume| volume.state != VolumeState::Deleting);
        require(!is_worked_on, "a snapshot goes while its volume is being worked on")
    }

    /// The life that a call would act on, and the bans that it would break now.
    fn bans_on(&mut self, call: &Call) -> (Option<usize>, Vec<Ban>) {
        self.world.ec2.borrow_mut().advance(self.now());
        let of_volume = |id: &VolumeId| self.lives.iter().position(|life| life.disk.id == *id);
        let (n, acts): (_, &[Act]) = match call {
            Call::Cloud(CloudChange::CreateSnapshot { volume, .. }) => (of_volume(volume), &[Act::TakeSnapshot]),
            Call::Cloud(CloudChange::DeleteVolume { volume }) => (of_volume(volume), &[Act::Delete]),
            Call::Cloud(CloudChange::DetachVolume { volume, instance, force }) => {
                let ec2 = self.world.ec2.borrow();
                let is_there = ec2.volumes.get(volume).is_some_and(|found| found.attachment_to(instance).is_some());
                (
                    of_volume(volume).filter(|_| is_there),
                    if *force { &[Act::Detach, Act::Force] } else { &[Act::Detach] },
                )
            }
            Call::Cluster(ClusterChange::Delete { object }) => {
                // A pod's name starts with that of its PV.
                let name = self.record(object).and_then(|record| record.pv).unwrap_or(object.key.name.clone());
                let n = self.lives.iter().position(|life| name.starts_with(life.disk.pv.name.as_str()));
                let cluster = self.world.cluster.borrow();
                let is_there =
                    cluster.get(object.kind, &object.key).is_some_and(|found| found.meta().uid == object.uid);
                let acts: &[Act] = match object.kind {
                    Kind::Pod => &[Act::DeletePod],
                    Kind::VolumeAttachment => &[Act::DeleteVolumeAttachment],
                    Kind::PersistentVolume => &[Act::DeletePv],
                    _ => panic!("the janitor deletes {object}"),
                };
                (n.filter(|_| is_there), acts)
            }
            Call::Cluster(ClusterChange::SetDeleter(NewDeleter { pv, version, deleter }))
                if deleter.taken_over.is_none() =>
            {
                let is_released = self
                    .world
                    .cluster
                    .borrow()
                    .pv(&pv.key)
                    .is_some_and(|it| it.version == *version && it.is_released());
                (self.lives.iter().position(|life| life.disk.pv == pv.key).filter(|_| is_released), &[Act::HandBack])
            }
            _ => (None, &[]),
        };
        let Some(n) = n else { return (None, Vec::new()) };
        self.update_truth_of(n);
        (Some(n), self.lives[n].bans.iter().filter(|ban| acts.contains(&ban.act)).copied().collect())
    }

    /// Runs after EC2 or the API server has carried out a write.
    pub(super) fn check_done(&mut self, conduct: &Conduct, call: &Call, sent: Timestamp) {
        if let Err(why) = self.check_effect(conduct, call, sent) {
            self.foul(format!("{why}, when {call:?} took effect"));
        }
    }

    fn check_effect(&mut self, conduct: &Conduct, call: &Call, sent: Timestamp) -> Result<(), String> {
        let now = self.now();
        if let Call::Cluster(ClusterChange::Delete { object }) = call {
            let what = match object.kind {
                Kind::Pod => "stuck pod deleted",
                Kind::VolumeAttachment => "VolumeAttachment cleared",
                _ => "PV cleared",
            };
            self.outcome.tally.count("step", what);
        }
        if let Call::Cluster(ClusterChange::SetDeleter(NewDeleter { pv, deleter, .. })) = call {
            let is_takeover = deleter.taken_over.is_some();
            self.outcome.tally.count("step", if is_takeover { "PV taken over" } else { "PV handed back" });
            let is_released = self.world.cluster.borrow().pv(&pv.key).is_some_and(|pv| pv.is_released());
            require(
                !is_takeover || (is_released && self.plot.config.released.take_over),
                "a PV is taken over that may not be",
            )?;
            if let Some(n) = self.lives.iter().position(|life| life.disk.pv == pv.key) {
                self.update_truth_of(n);
                if !is_takeover && is_released && self.volume(n, |_| ()).is_some() {
                    match conduct.is_person {
                        true => self.check_hand_back_by_a_person(n)?,
                        false => self.check_last_write(conduct, &self.lives[n].disk.id.clone(), sent)?,
                    }
                }
            }
        }
        let Call::Cloud(change) = call else { return Ok(()) };
        if let CloudChange::CreateSnapshot { tags, .. } = change {
            require(
                tags.keys().all(|key| !key.starts_with("kubernetes.io/cluster/")),
                "a teardown of the cluster would delete the snapshot",
            )?;
            return self.check_new_snapshot(conduct, tags);
        }
        if let CloudChange::DeleteVolume { volume } = change {
            self.check_last_write(conduct, volume, sent)?;
        }
        if let CloudChange::DeleteSnapshot { .. } = change {
            self.outcome.tally.count("step", "snapshot expired");
        }
        if let CloudChange::DeleteVolume { volume } | CloudChange::DetachVolume { volume, .. } = change {
            let ec2 = self.world.ec2.borrow();
            let saved = ec2
                .snapshots
                .values()
                .filter(|s| s.volume.as_ref() == Some(volume) && s.state == SnapshotState::Completed);
            let is_orphan = self.lives.iter().any(|life| life.disk.id == *volume && !self.is_wanted(life));
            let latest = saved.max_by_key(|snapshot| snapshot.started);
            self.books.discarded_on.extend(latest.filter(|_| conduct.is_person).map(|snapshot| snapshot.id.clone()));
            let latest = latest.filter(|_| is_orphan);
            // One that an earlier mark relied on is superseded.
            self.books.relied_on.retain(|id, _| {
                latest.is_none() || ec2.snapshots.get(id).is_some_and(|it| it.volume.as_ref() != Some(volume))
            });
            self.books.relied_on.extend(latest.map(|snapshot| (snapshot.id.clone(), now)));
            self.books
                .recycle_bin
                .extend(ec2.volumes.get(volume).filter(|v| v.state == VolumeState::Deleting).cloned());
        }
        let (Some(n), bans) = self.bans_on(call) else { return Ok(()) };
        let is_wanted = self.is_wanted(&self.lives[n]);
        let life = &mut self.lives[n];
        let has_snapshot = snapshots_of(&self.world.ec2.borrow(), &life.disk.id).next().is_some();
        let is_complete = is_saved(&self.world.ec2.borrow(), &life.disk.id, None);
        let was_wanted = life.last_wanted.is_some_and(|last| sent.after(last) <= EVIDENCE_LIFE + LONGEST_TICK * 2);
        let (step, race) = match change {
            CloudChange::DeleteVolume { .. } => {
                (if life.uids.is_some() { "released deleted" } else { "untracked deleted" }, "delete, with a snapshot")
            }
            CloudChange::DetachVolume { force, .. } => {
                require(has_snapshot || was_wanted, "an orphan is detached with no snapshot")?;
                if !force {
                    life.detach_asked.get_or_insert(now);
                }
                if !was_wanted {
                    life.detached_by_janitor = Some(now);
                }
                let step = match (force, is_wanted) {
                    (true, _) => "forced",
                    (false, true) => "stale attachment detached",
                    (false, false) if is_complete => "orphan detached",
                    (false, false) => "orphan detached on a pending snapshot",
                };
                (step, if has_snapshot { "detach, with a snapshot" } else { "detach of a stale attachment" })
            }
            _ => return Ok(()),
        };
        self.outcome.tally.count("step", step);
        if let Some(ban) = bans.iter().filter(|ban| ban.need.is_for_data()).min_by_key(|ban| ban.since) {
            self.note("race lost", race, <&str>::from(ban.need));
            let kind = if ban.need == Need::InTemplate { "a template" } else { "any other need" };
            self.outcome.tally.stretch_window(kind, sent.after(ban.since), now.after(ban.since));
        }
        Ok(())
    }
}

pub fn require(holds: bool, or_else: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(or_else.into()) }
}
