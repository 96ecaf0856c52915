//! What is on the disks: who writes to them, and whether the snapshots hold it when a disk goes.

use std::{collections::BTreeMap, time::Duration};

use super::{
    LONGEST_TICK, Run,
    referee::{Conduct, FOR_MARK, require},
    users::given,
};
use crate::{
    domain::model::{MINUTE, Moment, Snapshot, SnapshotId, SnapshotState, Symbol, Tags, Timestamp, Volume, VolumeId},
    sim::ec2::Ec2,
};

// These repeat the promise rather than import it, so that a change to the product fails here.
/// A free disk that is attached, written to and freed again within a gap this short may lose that write.
const UNSEEN_WINDOW: Duration = MINUTE.saturating_mul(5);
/// For how long a PV must have been taken over before its volume is detached on a pending snapshot.
pub const TAKEOVER_OUTLASTS_RETRIES: Duration = MINUTE.saturating_mul(2);
/// How long before a snapshot begins its volume may last have been read, with a stale answer and a late write.
const READ_BEFORE_SNAPSHOT: Duration = Duration::from_secs(18).saturating_add(LONGEST_TICK);
/// A sweep that takes a second last snapshot sooner than this has repeated a call, or wasted a failover.
const LEAST_BETWEEN_LAST_SNAPSHOTS: Duration = MINUTE.saturating_mul(3);
/// A mount by hand holds its orphan once CloudWatch shows the writes, so it must end for the orphan to go.
const MOUNT_LASTS: Duration = MINUTE.saturating_mul(30);
pub const FREE_SINCE: &str = "ebs-janitor/snapshot-free-since";

#[derive(Default)]
pub struct Contents {
    last_writes: BTreeMap<VolumeId, Write>,
    /// When each life's mount by hand ends by itself.
    unmounts: BTreeMap<usize, Timestamp>,
    /// The retention that each snapshot was promised, by what its tags say that it is for.
    promised: BTreeMap<(Symbol, Option<Symbol>), Duration>,
    /// When each mark, with its count of failures, last got a last snapshot.
    last_snapshots: BTreeMap<Symbol, Timestamp>,
}

#[derive(Clone, Copy)]
struct Write {
    /// When the attachment began through which it was made.
    attached: Timestamp,
    at: Timestamp,
}

fn purpose_of(tags: &Tags) -> (Symbol, Option<Symbol>) {
    (tags[FOR_MARK].clone(), tags.get(FREE_SINCE).cloned())
}

pub fn snapshots_of<'a>(ec2: &'a Ec2, id: &'a VolumeId) -> impl Iterator<Item = &'a Snapshot> {
    ec2.snapshots.values().filter(move |snapshot| snapshot.volume.as_ref() == Some(id))
}

fn completed<'a>(ec2: &'a Ec2, id: &'a VolumeId) -> impl Iterator<Item = &'a Snapshot> {
    snapshots_of(ec2, id).filter(|snapshot| snapshot.state == SnapshotState::Completed)
}

impl Contents {
    pub fn retention_promised_to(&self, snapshot: &Snapshot) -> Duration {
        self.promised[&purpose_of(&snapshot.tags)]
    }
}

impl Run {
    /// Through the attachment that the volume has, or else through one that lasts only for this moment.
    pub(super) fn write_to(&mut self, id: &VolumeId) {
        let (at, ec2) = (self.now(), &mut self.world.ec2.borrow_mut());
        let attached = ec2.volumes.get(id).and_then(Volume::last_attached).unwrap_or(at);
        ec2.write_to(id);
        self.contents.last_writes.insert(id.clone(), Write { attached, at });
    }

    /// Somebody mounts it on its node, where neither Kubernetes nor EC2 shows that.
    pub(super) fn mount_by_hand(&mut self, n: usize) -> Option<()> {
        let since = self.volume(n, Volume::last_attached)??;
        self.contents.unmounts.insert(n, self.now().plus(MOUNT_LASTS));
        given(self.lives[n].mounted_by_hand.replace(since) != Some(since))
    }

    /// Somebody attaches a free disk to a machine of their own, writes to it, and detaches it.
    pub(super) fn use_by_hand(&mut self, n: usize) -> Option<()> {
        given(self.volume(n, Volume::is_free)?)?;
        self.write_to(&self.lives[n].disk.id.clone());
        Some(())
    }

    /// A mount by hand writes until it ends or EC2 takes the disk away, however long a detach has been under way.
    pub(super) fn run_hand_mounts(&mut self) {
        for n in 0..self.lives.len() {
            let Some(since) = self.lives[n].mounted_by_hand else { continue };
            if self.volume(n, Volume::last_attached) == Some(Some(since)) && self.now() < self.contents.unmounts[&n] {
                self.write_to(&self.lives[n].disk.id.clone());
            } else {
                self.lives[n].mounted_by_hand = None;
            }
        }
    }

    pub(super) fn check_new_snapshot(&mut self, conduct: &Conduct, tags: &Tags) -> Result<(), String> {
        let (now, (mark, free_since)) = (self.now(), purpose_of(tags));
        self.outcome.tally.count("step", if free_since.is_some() { "last snapshot" } else { "first snapshot" });
        if free_since.is_some() && !conduct.is_person {
            let previous = self.contents.last_snapshots.insert(mark.clone(), now);
            let is_needless = previous.is_some_and(|previous| now.after(previous) < LEAST_BETWEEN_LAST_SNAPSHOTS);
            require(!is_needless, "a last snapshot is taken again for no reason")?;
        }
        require(
            self.contents.promised.insert((mark, free_since), conduct.retention).is_none(),
            "a snapshot is taken twice",
        )
    }

    /// For a janitor's delete, or for a hand-back that lets Kubernetes delete.
    pub(super) fn check_last_write(&mut self, conduct: &Conduct, id: &VolumeId, sent: Timestamp) -> Result<(), String> {
        let ec2 = self.world.ec2.borrow();
        let newest = completed(&ec2, id).max_by_key(|snapshot| snapshot.started);
        let newest = newest.ok_or("a volume goes with no completed snapshot")?;
        if ec2.snapshot_contents[&newest.id] == ec2.content_of(id) {
            return Ok(());
        }
        let write = self.contents.last_writes[id];
        let read_before = conduct.reads_of_volumes.iter().rfind(|read| **read <= write.attached).copied();
        let read_after = conduct.reads_of_volumes.iter().find(|read| **read >= write.at).copied().unwrap_or(sent);
        // A sweep may count from another run's snapshot, and a discard only from a read of its own.
        let gap_began = if conduct.is_person { read_before } else { read_before.max(Some(newest.started)) };
        let is_in_window = newest.started.after(write.attached) <= READ_BEFORE_SNAPSHOT
            && gap_began.is_some_and(|began| read_after.after(began) < UNSEEN_WINDOW);
        drop(ec2);
        require(is_in_window, "a volume goes, and no snapshot holds its last write")?;
        self.note("race lost", "write between two reads", id);
        Ok(())
    }

    /// Once a janitor has detached a volume, only a snapshot of the free volume makes up for it.
    pub(super) fn check_hand_back_by_a_person(&mut self, n: usize) -> Result<(), String> {
        self.outcome.tally.count("step", "PV handed back by a person");
        let life = &self.lives[n];
        let is_janitors_doing = life.detached_by_janitor.is_some_and(|detached| life.last_needed < Some(detached));
        require(
            !is_janitors_doing || self.has_last_snapshot(&life.disk.id),
            "a detached volume is handed back with no last snapshot",
        )
    }

    pub(super) fn has_last_snapshot(&self, id: &VolumeId) -> bool {
        completed(&self.world.ec2.borrow(), id).any(|snapshot| snapshot.tags.contains_key(FREE_SINCE))
    }

    /// A retry that the provisioner began before the takeover has deleted the volume.
    pub(super) fn check_late_retry(&mut self, n: usize) {
        let life = &self.lives[n];
        let is_janitors_doing = life.detached_by_janitor.is_some_and(|detached| life.last_needed < Some(detached));
        if is_janitors_doing && completed(&self.world.ec2.borrow(), &life.disk.id).next().is_none() {
            self.foul(format!("{}: a retry in flight deletes it before its snapshot is complete", life.disk.id));
        }
    }

    /// A restore takes the newest snapshot, so that must never be one from before the detach by accident.
    pub(super) fn check_order_of_expiry(&self, id: &SnapshotId) -> Result<(), String> {
        let ec2 = self.world.ec2.borrow();
        let Some(going) = ec2.snapshots.get(id).filter(|it| it.state == SnapshotState::Completed) else {
            return Ok(());
        };
        let mark_of = |snapshot: &Snapshot| snapshot.tags[FOR_MARK].split('/').next().map(str::to_owned);
        let is_earlier = |other: &Snapshot| other.started < going.started && mark_of(other) == mark_of(going);
        let volume = going.volume.as_ref().expect("it is of a volume");
        require(!completed(&ec2, volume).any(is_earlier), "a snapshot goes before an earlier one of its removal")
    }
}
