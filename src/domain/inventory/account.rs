//! What one account holds in one region.

use std::collections::{BTreeMap, BTreeSet};

use super::{Source, Unknown};
use crate::domain::{
    inventory::Coverage,
    model::{Cause, Fault, Instance, InstanceId, Timestamp, Volume, VolumeId, VolumeState},
    stored::snapshot::SafetySnapshot,
};

/// Why [`Account::volume`] has nothing for a volume that was asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// Kubernetes has changed since the volume was read, in a way that usually changes the volume too.
    Outdated,
    /// A complete read left the volume out. That does not yet prove that it is gone.
    Unlisted,
    /// A lookup by id said NotFound, or the janitor deleted the volume and it is no longer listed.
    Gone,
    /// EC2 says that the volume id is malformed.
    Malformed,
}

#[derive(Clone, Debug)]
pub struct Account {
    pub region: String,
    pub(super) unknown: Unknown,
    pub volumes: BTreeMap<VolumeId, Volume>,
    pub absent: BTreeMap<VolumeId, Absence>,
    /// The volumes that the last listing showed, and left out because nothing ties them to a cluster.
    pub unrelated: BTreeSet<VolumeId>,
    /// Why a volume that a listing left out could not be looked up.
    pub failed_lookups: BTreeMap<VolumeId, String>,
    pub instances: BTreeMap<InstanceId, Instance>,
    /// Why an instance could not be read although others could, as when its zone is disrupted.
    pub unread_instances: BTreeMap<InstanceId, String>,
    /// The safety snapshots of each volume, oldest first.
    pub snapshots: BTreeMap<VolumeId, Vec<SafetySnapshot>>,
    pub writes: WriteEvidence,
    /// What CloudWatch has answered about the last use of each idle claim's volume.
    pub last_use_answers: BTreeMap<VolumeId, LastUseAnswer>,
}

/// CloudWatch's answer to the question whether an idle claim's volume was attached within some time.
#[derive(Clone, Debug, PartialEq)]
pub struct LastUseAnswer {
    pub asked: Timestamp,
    /// The end of the last period in which the volume was attached, if there is one. The error says why CloudWatch gave
    /// no complete answer.
    pub last_use: Result<Option<Timestamp>, String>,
}

/// What CloudWatch has shown of the writes to attached orphans.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WriteEvidence {
    /// For each volume that was written to lately, the start of the last minute with a write.
    pub last: BTreeMap<VolumeId, Timestamp>,
    /// Why CloudWatch gave no answer when it was last asked.
    pub fault: Option<String>,
}

impl WriteEvidence {
    /// Merges a newer answer into this one. A write that was seen before is kept, even if the newer answer lacks it.
    pub fn take_in(&mut self, newer: Self) {
        for (id, minute) in newer.last {
            let known = self.last.entry(id).or_insert(minute);
            *known = minute.max(*known);
        }
        self.fault = newer.fault;
    }
}

impl Account {
    pub fn unread(region: String) -> Self {
        let unknown = Source::all().filter(|source| source.is_in_ec2()).map(|source| (source, None)).collect();
        Self {
            region,
            unknown,
            volumes: BTreeMap::new(),
            absent: BTreeMap::new(),
            unrelated: BTreeSet::new(),
            failed_lookups: BTreeMap::new(),
            instances: BTreeMap::new(),
            unread_instances: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            writes: WriteEvidence::default(),
            last_use_answers: BTreeMap::new(),
        }
    }

    /// Notes that the last read of this volume is outdated. The volume counts as absent until it is read again.
    pub fn outdate(&mut self, volume: Option<&VolumeId>) {
        if let Some(id) = volume.filter(|id| self.volumes.contains_key(id)) {
            self.absent.insert(id.clone(), Absence::Outdated);
        }
    }

    /// The volume, unless what is known of it is outdated.
    pub fn volume(&self, id: &VolumeId) -> Option<&Volume> {
        let volume = self.volumes.get(id)?;
        if self.absent.contains_key(id) { None } else { Some(volume) }
    }

    /// Whether the volume existed when it was last read, and was not being deleted.
    pub fn still_has(&self, id: &VolumeId) -> bool {
        match self.volume(id) {
            Some(volume) => volume.state != VolumeState::Deleting,
            None => self.unrelated.contains(id) && !self.absent.contains_key(id),
        }
    }

    pub fn current_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.values().filter(|volume| !self.absent.contains_key(&volume.id))
    }

    /// Moves the volumes and snapshots that `which` names out of `from`, which has a newer read of them.
    pub fn adopt(&mut self, from: &mut Self, which: &Coverage) {
        fn carry<T>(id: &VolumeId, from: &mut BTreeMap<VolumeId, T>, to: &mut BTreeMap<VolumeId, T>) {
            to.remove(id);
            to.extend(from.remove_entry(id));
        }
        for id in &which.volumes {
            if from.volumes.contains_key(id) || from.absent.contains_key(id) {
                carry(id, &mut from.volumes, &mut self.volumes);
                carry(id, &mut from.absent, &mut self.absent);
            }
        }
        for id in &which.snapshots_of {
            carry(id, &mut from.snapshots, &mut self.snapshots);
        }
        // A listing does not ask CloudWatch, so CloudWatch's earlier answers are kept.
        self.writes = std::mem::take(&mut from.writes);
        self.last_use_answers = std::mem::take(&mut from.last_use_answers);
        self.last_use_answers.retain(|id, _| self.volumes.contains_key(id));
        self.writes.last.retain(|id, _| self.volumes.get(id).is_some_and(|volume| !volume.attachments.is_empty()));
    }

    pub fn take_in_lookup(&mut self, id: VolumeId, found: Option<Volume>) {
        self.failed_lookups.remove(&id);
        match found {
            Some(volume) => self.replace_volumes([], vec![volume]),
            None => {
                self.volumes.remove(&id);
                self.absent.insert(id, Absence::Gone);
            }
        }
    }

    pub fn take_in_failed_lookup(&mut self, id: VolumeId, fault: Fault) {
        if fault.cause == Cause::Malformed {
            self.volumes.remove(&id);
            self.absent.insert(id, Absence::Malformed);
        } else {
            self.failed_lookups.insert(id, fault.to_string());
        }
    }

    /// Takes in a complete read of the volumes `asked`.
    pub fn replace_volumes<'a>(&mut self, asked: impl IntoIterator<Item = &'a VolumeId>, found: Vec<Volume>) {
        for id in asked {
            self.volumes.remove(id);
            if !matches!(self.absent.get(id), Some(Absence::Gone | Absence::Malformed)) {
                self.absent.insert(id.clone(), Absence::Unlisted);
            }
        }
        for volume in found {
            self.absent.remove(&volume.id);
            self.volumes.insert(volume.id.clone(), volume);
        }
    }

    /// Takes in a complete read of the snapshots of the volumes `asked`.
    pub fn replace_snapshots<'a>(&mut self, asked: impl IntoIterator<Item = &'a VolumeId>, found: Vec<SafetySnapshot>) {
        for id in asked {
            self.snapshots.remove(id);
        }
        for snapshot in found {
            let of_volume = self.snapshots.entry(snapshot.volume.clone()).or_default();
            of_volume.insert(of_volume.partition_point(|other| other.started <= snapshot.started), snapshot);
        }
    }
}
