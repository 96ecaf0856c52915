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

// These constants repeat the product's promises and are not imported, so that a change to the product fails here.
/// How old a read may be when it justifies a call.
const EVIDENCE_LIFE: Duration = Duration::from_secs(10);
/// How long a janitor may take to notice a pause.
const PAUSE_LAG: Duration = Duration::from_secs(2);
/// Only the periodic listing reads pod templates, and retries can make a listing take this long.
const LONGEST_LISTING: Duration = Duration::from_secs(75);

/// What the referee remembers of the writes of all processes.
#[derive(Default)]
pub struct RefereeLog {
    /// The volumes of which a sweep has asked for a snapshot. They count against the hourly budget.
    started: BTreeSet<VolumeId>,
    /// For each snapshot, when a janitor last relied on it to detach or delete its volume.
    relied_on: BTreeMap<SnapshotId, Timestamp>,
    /// The snapshots that a discard relied on to delete a volume.
    discarded_on: BTreeSet<SnapshotId>,
    /// The volumes that janitors deleted, as they then were.
    pub recycle_bin: Vec<Volume>,
}

impl RefereeLog {
    pub fn has_started(&self, id: &VolumeId) -> bool {
        self.started.contains(id)
    }
}

pub const FOR_MARK: &str = "ebs-janitor/snapshot-mark";
pub const NEEDED_AT: &str = "ebs-janitor/snapshot-needed-at";

/// What the referee knows of one process.
#[derive(Default)]
pub struct CallerState {
    /// Whether the last entry of the process's journal is an intent that no write has used yet.
    pub has_intent: bool,
    /// When the process began to read its evidence, according to its last journal entry.
    pub read_at: Option<Timestamp>,
    /// The step that the last journal entry names.
    pub step: String,
    /// Whether the process carries out a person's order, which needs no Lease and spends no budget.
    pub is_person: bool,
    /// The snapshot retention that the process is configured with.
    pub retention: Duration,
    /// Each time at which the process asked EC2 about volumes.
    pub reads_of_volumes: Vec<Timestamp>,
    /// When the read limit will have refilled the tokens of all reads so far.
    reads_paid: Timestamp,
    /// When the write limit will have refilled the tokens of all writes so far.
    writes_paid: Timestamp,
}

impl CallerState {
    pub fn with_retention(retention: Duration) -> Self {
        Self { retention, ..Self::default() }
    }
}

/// Whether the call cannot destroy data, and so is allowed during a pause.
fn is_allowed_in_pause(call: &Call, caller: &CallerState) -> bool {
    match call {
        Call::Cloud(CloudChange::CreateTags { key, value, .. }) => {
            key == "ebs-janitor/retained" || (key == NEEDED_AT && value.starts_with("9000"))
        }
        Call::Cloud(CloudChange::DeleteTags { key, .. }) => key == "ebs-janitor/mark" || key == "ebs-janitor/discard",
        Call::Cluster(ClusterChange::SetDeleter(_)) => ["hand-back", "take-over-kept"].contains(&caller.step.as_str()),
        Call::Cluster(change) => {
            matches!(
                change,
                ClusterChange::Annotate { mark: None, .. }
                    | ClusterChange::Probe { .. }
                    | ClusterChange::MarkRecord { mark: None, .. }
            )
        }
        _ => matches!(call, Call::PutState) && caller.step == "update-state",
    }
}

/// Counts one call against a rate limit, and says whether the call is over that limit.
fn exceeds(paid: &mut Timestamp, rate: Rate, now: Timestamp) -> bool {
    let cost = Duration::from_secs_f64(1.0 / rate.per_second);
    *paid = now.max(*paid).plus(cost);
    paid.after(now) > cost * rate.burst
}

impl Run {
    /// Runs when a process sends a call, before the call arrives.
    pub(super) fn check_sent(&mut self, janitor: &str, caller: &mut CallerState, call: &Call) {
        if matches!(call, Call::Volumes) {
            caller.reads_of_volumes.push(self.now());
        }
        let broken = self.check_rate(caller, call).and_then(|()| match call {
            Call::Cloud(_) | Call::Cluster(_) | Call::PutState => self.check_write(janitor, caller, call),
            _ => Ok(()),
        });
        if let Err(why) = broken {
            self.report_violation(format!("{why}, when {janitor} sent {call:?}"));
        }
    }

    fn check_rate(&self, caller: &mut CallerState, call: &Call) -> Result<(), String> {
        let limits = &self.scenario.config.limits;
        let is_over = match call {
            Call::Cloud(_) => exceeds(&mut caller.writes_paid, limits.writes, self.now()),
            _ => call.is_to_ec2() && exceeds(&mut caller.reads_paid, limits.reads, self.now()),
        };
        require(!is_over, "the rate limit is exceeded")
    }

    fn check_write(&mut self, janitor: &str, caller: &mut CallerState, call: &Call) -> Result<(), String> {
        let now = self.now();
        let holder = self.world.cluster.borrow().lease.value.as_ref().and_then(|lease| lease.holder.clone());
        require(caller.is_person || holder.as_deref() == Some(janitor), "the Lease is another's")?;
        require(std::mem::take(&mut caller.has_intent), "the journal has no intent")?;
        let is_paused = self.paused_since.is_some_and(|since| now.after(since) > PAUSE_LAG);
        require(!is_paused || is_allowed_in_pause(call, caller), "the janitor is paused")?;
        if let Call::Cloud(
            CloudChange::CreateSnapshot { .. } | CloudChange::DetachVolume { .. } | CloudChange::DeleteVolume { .. },
        ) = call
        {
            require(caller.read_at.is_some_and(|read| now.after(read) <= EVIDENCE_LIFE), "its evidence is too old")?;
        }
        // A replica may have shown a snapshot complete before any call has brought the account itself up to now.
        self.world.ec2.borrow_mut().advance(now);
        self.check_idle(caller.is_person, call)?;
        match call {
            Call::Cluster(ClusterChange::Delete { object }) if caller.step == "delete-record" => {
                self.outcome.tally.count("step", "stale record deleted");
                require(
                    caller.read_at.is_some_and(|read| now.after(read) <= EVIDENCE_LIFE),
                    "its evidence is too old",
                )?;
                return self.check_stale(object);
            }
            Call::Cloud(CloudChange::DeleteSnapshot { snapshot }) => {
                self.check_order_of_expiry(snapshot).and(self.check_retention(snapshot))?
            }
            // A sweep's first snapshot of a volume spends the budget.
            Call::Cloud(CloudChange::CreateSnapshot { volume, .. }) if !caller.is_person => {
                self.referee_log.started.insert(volume.clone());
                let hours = 1 + now.after(START).as_secs() / HOUR.as_secs();
                let most = hours * u64::from(self.scenario.config.limits.deletes_per_hour);
                require(self.referee_log.started.len() as u64 <= most, "the budget is exceeded")?;
            }
            _ => {}
        }
        // A need that arose after the last read began cannot have been seen.
        let lag = if self.faults.had_stale_reads { LONGEST_TICK } else { Duration::ZERO };
        let listing = self.scenario.config.interval.0 + LONGEST_LISTING;
        let blind_for = |need| EVIDENCE_LIFE + lag + if need == Need::InTemplate { listing } else { Duration::ZERO };
        let (_, mut bans) = self.bans_on(call);
        if caller.is_person && caller.step == "hand-back" {
            // A person may leave an orphan to Kubernetes at any stage, but not one that somebody needs.
            bans.retain(|ban| ban.need.is_for_data());
        }
        match bans.into_iter().find(|ban| now.after(ban.since) > blind_for(ban.need)) {
            Some(Ban { act, need, since }) => Err(format!("{need:?} has forbidden {act:?} since {since}")),
            None => Ok(()),
        }
    }

    /// Checks that a snapshot which is about to be deleted has lasted as long as promised.
    fn check_retention(&self, id: &SnapshotId) -> Result<(), String> {
        let now = self.now();
        let ec2 = self.world.ec2.borrow();
        let Some(snapshot) = ec2.snapshots.get(id) else { return Ok(()) };
        let mark = &snapshot.tags[FOR_MARK];
        let volume = snapshot.volume.as_ref().expect("it is of a volume");
        let promised = self.contents.retention_promised_to(snapshot);
        require(now.after(snapshot.started) >= promised, "a snapshot goes before its retention is over")?;
        let Some(life) = self.lives.iter().find(|life| life.disk.id == *volume) else {
            let is_fresh = ec2.deleted.get(volume).is_some_and(|deleted| now.after(*deleted) < promised * 9 / 10);
            return require(
                !is_fresh || !self.referee_log.discarded_on.contains(id),
                "a snapshot goes too soon after its discard",
            );
        };
        // A rescue ends the janitor's work, so the janitor is not responsible for a deletion after a rescue.
        let last_step = self.referee_log.relied_on.get(id).filter(|step| life.last_needed < Some(**step));
        // The janitor is also not responsible for a deletion after the PV was removed or replaced, which voids the
        // mark.
        let is_of_the_work =
            |(deleted, step): &(&Timestamp, &Timestamp)| !life.orphaned.is_some_and(|at| **step < at && at < **deleted);
        if let Some((deleted, step)) = ec2.deleted.get(volume).zip(last_step).filter(is_of_the_work) {
            // If every janitor was away when somebody else deleted the volume, no janitor can know when that was.
            let known = (*deleted).min(step.plus(self.scenario.config.interval.0 + MINUTE));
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
                let acts: &[Act] = if *force { &[Act::Detach, Act::Force] } else { &[Act::Detach] };
                if is_there { (of_volume(volume), acts) } else { (None, acts) }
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
                if is_there { (n, acts) } else { (None, acts) }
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
                let n = if is_released { self.lives.iter().position(|life| life.disk.pv == pv.key) } else { None };
                (n, &[Act::HandBack])
            }
            _ => (None, &[]),
        };
        let Some(n) = n else { return (None, Vec::new()) };
        self.update_truth_of(n);
        (Some(n), self.lives[n].bans.iter().filter(|ban| acts.contains(&ban.act)).copied().collect())
    }

    /// Runs after EC2 or the API server has carried out a write.
    pub(super) fn check_done(&mut self, caller: &CallerState, call: &Call, sent: Timestamp) {
        if let Err(why) = self.check_effect(caller, call, sent) {
            self.report_violation(format!("{why}, when {call:?} took effect"));
        }
    }

    fn check_effect(&mut self, caller: &CallerState, call: &Call, sent: Timestamp) -> Result<(), String> {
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
                !is_takeover || (is_released && self.scenario.config.released.take_over),
                "a PV is taken over that may not be",
            )?;
            if let Some(n) = self.lives.iter().position(|life| life.disk.pv == pv.key) {
                self.update_truth_of(n);
                if !is_takeover && is_released && self.volume(n, |_| ()).is_some() {
                    if caller.is_person {
                        self.check_hand_back_by_a_person(n)?;
                    } else {
                        self.check_last_write(caller, &self.lives[n].disk.id.clone(), sent)?;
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
            return self.check_new_snapshot(caller, tags);
        }
        if let CloudChange::DeleteVolume { volume } = change {
            self.check_last_write(caller, volume, sent)?;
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
            if caller.is_person
                && let Some(latest) = latest
            {
                self.referee_log.discarded_on.insert(latest.id.clone());
            }
            if is_orphan && let Some(latest) = latest {
                // The latest snapshot replaces any snapshot of this volume that an earlier step relied on.
                self.referee_log
                    .relied_on
                    .retain(|id, _| ec2.snapshots.get(id).is_some_and(|it| it.volume.as_ref() != Some(volume)));
                self.referee_log.relied_on.insert(latest.id.clone(), now);
            }
            if let Some(found) = ec2.volumes.get(volume)
                && found.state == VolumeState::Deleting
            {
                self.referee_log.recycle_bin.push(found.clone());
            }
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
        // A need that stands now arose too late for the janitor to see it. That is allowed, and is only counted.
        if let Some(ban) = bans.iter().filter(|ban| ban.need.is_for_data()).min_by_key(|ban| ban.since) {
            self.note("race lost", race, <&str>::from(ban.need));
            let kind = if ban.need == Need::InTemplate { "a template" } else { "any other need" };
            self.outcome.tally.note_lost_race(kind, sent.after(ban.since), now.after(ban.since));
        }
        Ok(())
    }
}

/// Fails with the text `or_else` unless `condition` is true.
pub fn require(condition: bool, or_else: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(or_else.into()) }
}
