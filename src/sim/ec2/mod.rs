//! A stateful model of EC2. The demo and the simulation call it directly, and the end-to-end tests over HTTP.
//!
//! The model has no clock and no randomness: callers say what time it is, so a run replays exactly. It uses only
//! `crate::domain::model` and `crate::engine::ports`, because the tests include it by path.

mod buckets;
mod error;
mod metrics;
mod read;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    time::Duration,
};

pub use buckets::Buckets;
pub use error::{Code, Error};
pub use metrics::CloudWatch;
pub use read::{Filter, Select};

use crate::domain::model::{
    Attachment, AttachmentState, AwsAction, CloudChange, HOUR, Instance, InstanceId, InstanceState, Moment, Snapshot,
    SnapshotId, SnapshotState, Timestamp, Volume, VolumeId, VolumeState, Vpc,
};

/// One AWS account. The public fields are the ground truth as of the last call or [`Ec2::advance`]. A test may edit
/// them to set up its case.
#[derive(Clone, Debug, Default)]
pub struct Ec2 {
    pub behaviour: Behaviour,
    pub buckets: Buckets,
    pub cloudwatch: CloudWatch,
    pub volumes: BTreeMap<VolumeId, Volume>,
    pub instances: BTreeMap<InstanceId, Instance>,
    pub snapshots: BTreeMap<SnapshotId, Snapshot>,
    pub eks_clusters: Vec<String>,
    pub vpcs: Vec<Vpc>,
    /// The volumes that resist a detach. All other volumes detach normally.
    pub detach_responses: BTreeMap<VolumeId, DetachResponse>,
    /// Snapshots of these volumes end in `error`.
    pub failing_snapshots: BTreeSet<VolumeId>,
    /// Snapshots of these volumes stay `pending`.
    pub hanging_snapshots: BTreeSet<VolumeId>,
    /// IAM lets nobody tag these volumes.
    pub untaggable: BTreeSet<VolumeId>,
    /// A lookup of one of these volumes fails with `InvalidVolumeID.Malformed`.
    pub malformed: BTreeSet<VolumeId>,
    /// The instances of a zone that is down. While there are any, DescribeInstances works only if it is given ids, and
    /// none of those ids is in this set.
    pub disrupted: BTreeSet<InstanceId>,
    /// What is on each volume, as the number of writes so far. An entry stays after its volume is deleted, so that the
    /// referee can compare it with the snapshots.
    pub contents: BTreeMap<VolumeId, u64>,
    /// What each snapshot holds, as the number of writes that its volume had had when the snapshot began.
    pub snapshot_contents: BTreeMap<SnapshotId, u64>,
    /// When EC2 accepted each deletion.
    pub deleted: BTreeMap<VolumeId, Timestamp>,
    /// The call log. It stays empty unless [`Behaviour::log_calls`] is set.
    pub calls: Vec<Call>,
    /// The snapshot that each restored volume was made from.
    sources: BTreeMap<VolumeId, SnapshotId>,
    /// When the latest snapshot of each volume began.
    last_snapshots: BTreeMap<VolumeId, Timestamp>,
    /// For each client token, the CreateVolume call that used it and the volume that the call made.
    client_tokens: BTreeMap<String, (CloudChange, VolumeId)>,
    /// What EC2 will finish by itself, ordered by when it is due.
    agenda: BTreeSet<(Timestamp, Transition)>,
    ids_issued: u64,
    /// Every transition that was due by this time has been finished.
    now: Timestamp,
}

/// How long things take, and where the limits lie. A change applies to what starts afterwards.
#[derive(Clone, Debug)]
pub struct Behaviour {
    pub detach_takes: Duration,
    pub snapshot_takes: Duration,
    /// The longest that a later snapshot of a volume takes, counted from when the earlier snapshots are complete.
    pub increment_takes: Duration,
    pub creating_lasts: Duration,
    pub deleting_lasts: Duration,
    pub terminated_listed_for: Duration,
    /// How long a new snapshot is missing from reads.
    pub snapshot_unlisted_for: Duration,
    /// The least time between two snapshots of one volume.
    pub snapshot_spacing: Duration,
    /// How many snapshots may be pending in the account.
    pub concurrent_snapshots: usize,
    pub page_size: usize,
    /// Puts a page with a token and no items before each real page.
    pub empty_pages: bool,
    pub log_calls: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            detach_takes: Duration::from_secs(8),
            snapshot_takes: Duration::from_secs(60),
            increment_takes: Duration::from_secs(15),
            creating_lasts: Duration::from_secs(3),
            deleting_lasts: Duration::from_secs(5),
            terminated_listed_for: HOUR,
            snapshot_unlisted_for: Duration::ZERO,
            snapshot_spacing: Duration::from_secs(15),
            concurrent_snapshots: usize::MAX,
            page_size: 500,
            empty_pages: false,
            log_calls: true,
        }
    }
}

/// How an instance, even one that has stopped, answers a detach. Until it lets go, the attachment is `busy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DetachResponse {
    /// Lets go after this long, in place of [`Behaviour::detach_takes`].
    Slow(Duration),
    /// Lets go only when forced.
    Stuck,
    /// Never lets go.
    Hopeless,
}

/// One entry of the call log.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub caller: String,
    pub at: Timestamp,
    pub action: AwsAction,
    /// What the call asked to change. A read has no change.
    pub change: Option<CloudChange>,
    pub error: Option<Code>,
}

/// Something that EC2 has begun and will finish by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Transition {
    Created(VolumeId),
    Detached(VolumeId, InstanceId),
    Deleted(VolumeId),
    SnapshotEnded {
        snapshot: SnapshotId,
        failed: bool,
    },
    /// A terminated instance disappears from DescribeInstances.
    Unlisted(InstanceId),
}

impl Ec2 {
    /// A fresh id with the prefix `vol`, `i` or `snap`. Ids do not sort in the order of issue.
    pub fn new_id<Id: FromStr<Err = String>>(&mut self, prefix: &str) -> Id {
        self.ids_issued += 1;
        // Multiplying by an odd number permutes the integers, so no id comes twice.
        let digits = self.ids_issued.wrapping_mul(0xd6e8_feb8_6659_fd93);
        format!("{prefix}-0{digits:016x}").parse().expect("the prefix should be that of the id's type")
    }

    /// Finishes whatever is due by `now`. Every call does this first.
    pub fn advance(&mut self, now: Timestamp) {
        while self.next_transition().is_some_and(|due| due <= now) {
            if let Some((due, transition)) = self.agenda.pop_first() {
                self.now = due;
                self.finish(transition);
            }
        }
        self.now = now;
    }

    /// When the account will next change by itself.
    pub fn next_transition(&self) -> Option<Timestamp> {
        self.agenda.first().map(|(due, _)| *due)
    }

    /// Attaches a volume at once, as the cluster's driver would. The attach is not throttled and not logged.
    pub fn attach(&mut self, now: Timestamp, id: &VolumeId, instance: &InstanceId) -> Result<(), Error> {
        self.advance(now);
        let volume = self.volume_mut(id)?;
        let shareable = volume.shape.multi_attach && volume.attachment_to(instance).is_none();
        match volume.state {
            VolumeState::Available => {}
            VolumeState::InUse if shareable => {}
            VolumeState::InUse => return Err(Error::in_use(volume)),
            _ => return Err(Error::incorrect_state(volume)),
        }
        volume.state = VolumeState::InUse;
        volume.attachments.push(Attachment {
            instance: Some(instance.clone()),
            device: "/dev/xvdba".into(),
            state: AttachmentState::Attached,
            since: now,
            delete_on_termination: false,
            resource: None,
        });
        Ok(())
    }

    /// Changes the state of an instance.
    ///
    /// When an instance stops, the detaches that it held up complete. When it terminates, all of its volumes are
    /// detached, the volumes with DeleteOnTermination are deleted, and the instance later leaves the listings.
    pub fn set_instance_state(&mut self, now: Timestamp, id: &InstanceId, state: InstanceState) {
        self.advance(now);
        let Some(instance) = self.instances.get_mut(id) else { return };
        instance.state = state;
        let terminated = state == InstanceState::Terminated;
        let dropped: Vec<(VolumeId, bool)> = self
            .volumes
            .values()
            .filter_map(|volume| Some((volume, volume.attachment_to(id)?)))
            .filter(|(_, held)| terminated || (state == InstanceState::Stopped && held.state == AttachmentState::Busy))
            .map(|(volume, held)| (volume.id.clone(), terminated && held.delete_on_termination))
            .collect();
        for (volume, is_deleted_too) in dropped {
            self.drop_attachment(&volume, id);
            if is_deleted_too {
                // The delete is refused only if another instance still has the volume, which then rightly stays.
                self.delete_volume(now, &volume).ok();
            }
        }
        if terminated {
            self.schedule(now, self.behaviour.terminated_listed_for, Transition::Unlisted(id.clone()));
        }
    }

    /// Something on the volume's instance writes to it.
    pub fn write_to(&mut self, id: &VolumeId) {
        *self.contents.entry(id.clone()).or_default() += 1;
        self.cloudwatch.note_write(id, self.now);
    }

    pub fn content_of(&self, id: &VolumeId) -> u64 {
        self.contents.get(id).copied().unwrap_or_default()
    }

    /// The snapshot that a volume was made from.
    pub fn source_of(&self, volume: &VolumeId) -> Option<&SnapshotId> {
        self.sources.get(volume)
    }

    /// What all calls share: time passes, a token is spent, and the outcome is logged.
    fn serve<T>(
        &mut self,
        caller: &str,
        now: Timestamp,
        action: AwsAction,
        change: Option<&CloudChange>,
        answer: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.advance(now);
        let outcome = if self.buckets.take(action, now) {
            answer(self)
        } else {
            Err(Error::new(Code::RequestLimitExceeded, "Request limit exceeded."))
        };
        if self.behaviour.log_calls {
            let error = outcome.as_ref().err().map(|error| error.code);
            self.calls.push(Call { caller: caller.to_owned(), at: now, action, change: change.cloned(), error });
        }
        outcome
    }

    fn schedule(&mut self, now: Timestamp, delay: Duration, transition: Transition) {
        self.agenda.insert((now.plus(delay), transition));
    }

    fn finish(&mut self, transition: Transition) {
        match transition {
            Transition::Created(id) => {
                if let Some(volume) = self.volumes.get_mut(&id).filter(|volume| volume.state == VolumeState::Creating) {
                    volume.state = VolumeState::Available;
                }
            }
            Transition::Detached(volume, instance) => self.drop_attachment(&volume, &instance),
            Transition::Deleted(id) => {
                self.volumes.remove(&id);
            }
            Transition::SnapshotEnded { snapshot, failed } => {
                if let Some(snapshot) = self.snapshots.get_mut(&snapshot) {
                    snapshot.state = if failed { SnapshotState::Error } else { SnapshotState::Completed };
                    snapshot.percent = 100;
                }
            }
            Transition::Unlisted(id) => {
                self.instances.remove(&id);
            }
        }
    }

    fn drop_attachment(&mut self, id: &VolumeId, instance: &InstanceId) {
        // Cancel any scheduled detach. If a force overtook a slow detach, the slow one must not end a later attachment.
        let ended = Transition::Detached(id.clone(), instance.clone());
        self.agenda.retain(|(_, transition)| *transition != ended);
        let Some(volume) = self.volumes.get_mut(id) else { return };
        if let Some(attachment) = volume.attachment_to(instance) {
            self.cloudwatch.past_attachments.entry(id.clone()).or_default().push((attachment.since, self.now));
        }
        volume.attachments.retain(|attachment| attachment.instance.as_ref() != Some(instance));
        if volume.attachments.is_empty() && volume.state == VolumeState::InUse {
            volume.state = VolumeState::Available;
        }
    }

    fn volume_mut(&mut self, id: &VolumeId) -> Result<&mut Volume, Error> {
        self.volumes.get_mut(id).ok_or_else(|| Error::not_found(Code::VolumeNotFound, id))
    }
}
