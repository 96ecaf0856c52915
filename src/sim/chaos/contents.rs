//! What is on the disks: who writes to them, and whether the snapshots hold it when a disk goes.

use std::{collections::BTreeMap, time::Duration};

use super::{
    LONGEST_TICK, Run,
    referee::{CallerState, FOR_MARK, require},
    users::only_if,
};
use crate::{
    domain::model::{MINUTE, Moment, Snapshot, SnapshotId, SnapshotState, Symbol, Tags, Timestamp, Volume, VolumeId},
    sim::ec2::Ec2,
};

// These constants repeat the product's promises and are not imported, so that a change to the product fails here.
/// If a free disk is attached, written to and freed again between two reads this close together, the write may be lost.
const UNSEEN_WINDOW: Duration = MINUTE.saturating_mul(5);
/// For how long a PV must have been taken over before its volume is detached on a pending snapshot.
pub const TAKEOVER_OUTLASTS_RETRIES: Duration = MINUTE.saturating_mul(2);
/// The longest time from the last read of a volume to the start of its snapshot, allowing for a stale answer and a late
/// write.
const READ_BEFORE_SNAPSHOT: Duration = Duration::from_secs(18).saturating_add(LONGEST_TICK);
/// A sweep that takes a second last snapshot sooner than this has repeated a call, or wasted a failover.
const LEAST_BETWEEN_LAST_SNAPSHOTS: Duration = MINUTE.saturating_mul(3);
/// How long a mount by hand lasts. It must end, because an orphan is held while CloudWatch shows writes to it.
const MOUNT_LASTS: Duration = MINUTE.saturating_mul(30);
/// The tag that only a last snapshot has. A last snapshot is taken of the free volume, before its deletion.
pub const FREE_SINCE: &str = "ebs-janitor/snapshot-free-since";

/// What the referee knows about writes and snapshots.
#[derive(Default)]
pub struct Contents {
    last_writes: BTreeMap<VolumeId, Write>,
    /// When each life's mount by hand ends by itself.
    unmounts: BTreeMap<usize, Timestamp>,
    /// The retention that each snapshot was promised. The key is the snapshot's [`purpose_of`].
    promised: BTreeMap<(Symbol, Option<Symbol>), Duration>,
    /// When each mark, with its count of failures, last got a last snapshot.
    last_snapshots: BTreeMap<Symbol, Timestamp>,
}

#[derive(Clone, Copy)]
struct Write {
    /// The start of the attachment through which the write was made.
    attached: Timestamp,
    at: Timestamp,
}

/// What a snapshot is for: its mark and, for a last snapshot, since when the volume was free.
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
    /// Writes to a volume through its attachment. A free volume is treated as attached for just this moment.
    pub(super) fn write_to(&mut self, id: &VolumeId) {
        let at = self.now();
        let ec2 = &mut self.world.ec2.borrow_mut();
        let attached = ec2.volumes.get(id).and_then(Volume::last_attached).unwrap_or(at);
        ec2.write_to(id);
        self.contents.last_writes.insert(id.clone(), Write { attached, at });
    }

    /// Somebody mounts the volume on its node. Neither Kubernetes nor EC2 shows such a mount.
    pub(super) fn mount_by_hand(&mut self, n: usize) -> Option<()> {
        let since = self.volume(n, Volume::last_attached)??;
        self.contents.unmounts.insert(n, self.now().plus(MOUNT_LASTS));
        only_if(self.lives[n].mounted_by_hand.replace(since) != Some(since))
    }

    /// Somebody attaches a free disk to a machine of their own, writes to it, and detaches it.
    pub(super) fn use_by_hand(&mut self, n: usize) -> Option<()> {
        only_if(self.volume(n, Volume::is_free)?)?;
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

    /// Checks that a new snapshot does not repeat an earlier one, and records the retention that it was promised.
    pub(super) fn check_new_snapshot(&mut self, caller: &CallerState, tags: &Tags) -> Result<(), String> {
        let now = self.now();
        let (mark, free_since) = purpose_of(tags);
        self.outcome.tally.count("step", if free_since.is_some() { "last snapshot" } else { "first snapshot" });
        if free_since.is_some() && !caller.is_person {
            let previous = self.contents.last_snapshots.insert(mark.clone(), now);
            let is_needless = previous.is_some_and(|previous| now.after(previous) < LEAST_BETWEEN_LAST_SNAPSHOTS);
            require(!is_needless, "a last snapshot is taken again for no reason")?;
        }
        require(
            self.contents.promised.insert((mark, free_since), caller.retention).is_none(),
            "a snapshot is taken twice",
        )
    }

    /// Checks that the newest completed snapshot holds the last write, unless that write fell in [`UNSEEN_WINDOW`].
    /// This runs after a delete, and after a janitor's hand-back that lets Kubernetes delete.
    pub(super) fn check_last_write(
        &mut self,
        caller: &CallerState,
        id: &VolumeId,
        sent: Timestamp,
    ) -> Result<(), String> {
        let ec2 = self.world.ec2.borrow();
        let newest = completed(&ec2, id).max_by_key(|snapshot| snapshot.started);
        let newest = newest.ok_or("a volume goes with no completed snapshot")?;
        if ec2.snapshot_contents[&newest.id] == ec2.content_of(id) {
            return Ok(());
        }
        let write = self.contents.last_writes[id];
        let read_before = caller.reads_of_volumes.iter().rfind(|read| **read <= write.attached).copied();
        let read_after = caller.reads_of_volumes.iter().find(|read| **read >= write.at).copied().unwrap_or(sent);
        // The gap is the time in which the caller did not see the volume. For a sweep, the gap may begin at the newest
        // snapshot, even if another run took it. For a discard, it begins at the discard's own last read.
        let gap_began = if caller.is_person { read_before } else { read_before.max(Some(newest.started)) };
        // The lost write is allowed only if the janitor could not have seen the attachment: the snapshot began before
        // the attachment or just after it, and the reads before and after the write were close together.
        let is_in_window = newest.started.after(write.attached) <= READ_BEFORE_SNAPSHOT
            && gap_began.is_some_and(|began| read_after.after(began) < UNSEEN_WINDOW);
        drop(ec2);
        require(is_in_window, "a volume goes, and no snapshot holds its last write")?;
        self.note("race lost", "write between two reads", id);
        Ok(())
    }

    /// Checks that a volume which a janitor has detached is handed back only with a completed last snapshot.
    pub(super) fn check_hand_back_by_a_person(&mut self, n: usize) -> Result<(), String> {
        self.outcome.tally.count("step", "PV handed back by a person");
        let life = &self.lives[n];
        let was_freed_by_janitor = life.detached_by_janitor.is_some_and(|detached| life.last_needed < Some(detached));
        require(
            !was_freed_by_janitor || self.has_last_snapshot(&life.disk.id),
            "a detached volume is handed back with no last snapshot",
        )
    }

    pub(super) fn has_last_snapshot(&self, id: &VolumeId) -> bool {
        completed(&self.world.ec2.borrow(), id).any(|snapshot| snapshot.tags.contains_key(FREE_SINCE))
    }

    /// Runs when a retry that the provisioner began before the takeover has deleted the volume. If a janitor's detach
    /// made that possible, a completed snapshot must exist.
    pub(super) fn check_late_retry(&mut self, n: usize) {
        let life = &self.lives[n];
        let was_freed_by_janitor = life.detached_by_janitor.is_some_and(|detached| life.last_needed < Some(detached));
        if was_freed_by_janitor && completed(&self.world.ec2.borrow(), &life.disk.id).next().is_none() {
            self.report_violation(format!(
                "{}: a retry in flight deletes it before its snapshot is complete",
                life.disk.id
            ));
        }
    }

    /// Checks that the snapshots of one removal expire oldest first. A restore takes the newest snapshot, so the
    /// snapshot from before the detach must not outlast the last snapshot.
    pub(super) fn check_order_of_expiry(&self, id: &SnapshotId) -> Result<(), String> {
        let ec2 = self.world.ec2.borrow();
        let Some(expiring) = ec2.snapshots.get(id).filter(|it| it.state == SnapshotState::Completed) else {
            return Ok(());
        };
        // The tag holds the mark, and after a `/` the count of failures. Snapshots of one removal share the mark.
        let mark_of = |snapshot: &Snapshot| snapshot.tags[FOR_MARK].split('/').next().map(str::to_owned);
        let is_earlier = |other: &Snapshot| other.started < expiring.started && mark_of(other) == mark_of(expiring);
        let volume = expiring.volume.as_ref().expect("it is of a volume");
        require(!completed(&ec2, volume).any(is_earlier), "a snapshot goes before an earlier one of its removal")
    }
}
