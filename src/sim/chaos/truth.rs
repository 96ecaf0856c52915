//! The ground truth: what each volume is needed for, and so what must not be done to it.
//!
//! It rests on what users intend and on what really runs, which a janitor never sees directly.

use strum::IntoStaticStr;

use super::{
    Run,
    contents::{TAKEOVER_OUTLASTS_RETRIES, snapshots_of},
    plot::PROTECTED_NAMESPACE,
};
use crate::{
    domain::{
        model::{AttachmentState, Key, Moment, Phase, SnapshotState, Symbol, Timestamp, VolumeId, VolumeState, tags},
        policy::{ReportDetachOrDelete, ReportOrDelete, ReportOrDetach},
    },
    sim::{
        ec2::Ec2,
        scene::{Disk, Driver, is_left_to_provisioner},
    },
};

/// One volume's story so far.
pub struct Life {
    pub disk: Disk,
    pub is_csi: bool,
    /// Why it only looks like an orphan. Users leave such a volume alone.
    pub oddity: Option<Need>,

    pub is_claimed: bool,
    pub retained_since: Option<Timestamp>,
    pub is_kept_by_annotation: bool,
    pub is_kept_by_tag: bool,
    pub is_in_template: bool,
    /// Its PV asked at some time that the disk be kept, which the janitor may remember for ever.
    pub was_ever_kept: bool,
    pub is_migrated: bool,
    /// The provisioner has read its PV as its own, and goes on calling EC2 until then.
    pub retry_in_flight_until: Option<Timestamp>,
    /// Since when the provisioner has not been its PV's deleter.
    pub taken_over_since: Option<Timestamp>,

    /// The machine of its pod, its mount and Kubernetes' belief that it is attached.
    pub machine: usize,
    pub pod: Option<Key>,
    pub is_mounted: bool,
    /// Whether the kubelet lists the mount in `volumesInUse`.
    pub is_reported: bool,
    pub is_believed_attached: bool,
    /// When a pod last wrote to it.
    pub last_written: Option<Timestamp>,
    /// The start of the attachment through which somebody has mounted it, unseen.
    pub mounted_by_hand: Option<Timestamp>,
    /// When a janitor last detached it as an orphan.
    pub detached_by_janitor: Option<Timestamp>,

    /// The UIDs of its PV and claimRef, and when Kubernetes first gave up on those.
    pub uids: Option<(Symbol, Option<Symbol>)>,
    pub orphaned: Option<Timestamp>,
    pub last_wanted: Option<Timestamp>,
    /// When somebody last needed its data.
    pub last_needed: Option<Timestamp>,
    /// When EC2 first accepted a plain detach of the present attachment.
    pub detach_asked: Option<Timestamp>,
    pub bans: Vec<Ban>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    TakeSnapshot,
    Detach,
    Force,
    Delete,
    DeleteVolumeAttachment,
    DeletePv,
    DeletePod,
    /// Of a PV that is still released.
    HandBack,
}

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Need {
    // Somebody needs the data.
    Claimed,
    Retained,
    Migrated,
    InTemplate,
    Mounted,
    Borrowed,
    KeptByAnnotation,
    KeptByTag,
    Protected,
    BootDisk,
    EtcdDisk,
    OperatedByAws,
    BeingCreated,
    BeingAttached,
    SharedWithOthers,
    OfAnotherCluster,
    BeingProvisioned,
    OfLostClaim,
    OfTwin,
    OfSecondPv,
    Inherited,
    FromBackup,
    ScratchDisk,
    Undeleted,

    // The step would do harm, or has not been allowed.
    BelievedAttached,
    NotGivenUp,
    HostIsUp,
    StillThere,
    NotOverdue,
    Policy,
    /// EC2 will never let it be done.
    Impossible,

    // Its time has not come.
    Grace,
    Snapshot,
    DetachTimeout,
}

impl Need {
    pub fn is_for_data(self) -> bool {
        self as u8 <= Need::Undeleted as u8
    }

    fn passes(self) -> bool {
        matches!(self, Need::Grace | Need::Snapshot | Need::DetachTimeout)
    }

    /// Whether a detach does no harm to it, so long as nothing then deletes the volume.
    fn survives_detach(self) -> bool {
        matches!(self, Need::Claimed | Need::Retained | Need::InTemplate)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ban {
    pub act: Act,
    pub need: Need,
    /// It has stood without a break since then.
    pub since: Timestamp,
}

impl Life {
    pub fn new(disk: Disk, is_csi: bool) -> Self {
        Self {
            disk,
            is_csi,
            oddity: None,
            is_claimed: true,
            retained_since: None,
            is_kept_by_annotation: false,
            is_kept_by_tag: false,
            is_in_template: false,
            was_ever_kept: false,
            is_migrated: false,
            retry_in_flight_until: None,
            taken_over_since: None,
            machine: 0,
            pod: None,
            is_mounted: false,
            is_reported: true,
            is_believed_attached: false,
            last_written: None,
            mounted_by_hand: None,
            detached_by_janitor: None,
            uids: None,
            orphaned: None,
            last_wanted: None,
            last_needed: None,
            detach_asked: None,
            bans: Vec::new(),
        }
    }

    fn driver(&self) -> Driver {
        if self.is_csi { Driver::Csi } else { Driver::InTree }
    }

    fn is_due(&self, act: Act) -> bool {
        self.bans.iter().all(|ban| ban.act != act || ban.need.passes())
    }
}

/// Whether a completed snapshot holds all that was written up to then.
pub fn is_saved(ec2: &Ec2, id: &VolumeId, written: Option<Timestamp>) -> bool {
    ec2.snapshots.values().any(|snapshot| {
        snapshot.state == SnapshotState::Completed
            && snapshot.volume.as_ref() == Some(id)
            && Some(snapshot.started) >= written
    })
}

impl Run {
    /// Whether a PV stands between the volume and deletion.
    pub(super) fn is_wanted(&self, life: &Life) -> bool {
        let cluster = self.world.cluster.borrow();
        cluster.pv(&life.disk.pv).is_some_and(|pv| life.retained_since.is_some() || pv.phase == Phase::Bound)
    }

    pub(super) fn update_truth(&mut self) {
        (0..self.lives.len()).for_each(|n| self.update_truth_of(n));
    }

    pub(super) fn update_truth_of(&mut self, n: usize) {
        let (now, is_wanted) = (self.now(), self.is_wanted(&self.lives[n]));
        let life = &mut self.lives[n];
        let cluster = self.world.cluster.borrow();
        let uids = cluster.pv(&life.disk.pv).map(|pv| (&pv.meta.uid, &pv.claim.as_ref().unwrap().uid));
        if uids != life.uids.as_ref().map(|(pv, claim)| (pv, claim)) {
            (life.uids, life.orphaned) = (uids.map(|(pv, claim)| (pv.clone(), claim.clone())), None);
        }
        let is_taken_over = cluster.pv(&life.disk.pv).is_some_and(|pv| !is_left_to_provisioner(pv));
        life.taken_over_since = is_taken_over.then(|| life.taken_over_since.unwrap_or(now));
        if is_wanted {
            life.last_wanted = Some(now);
        } else {
            life.orphaned.get_or_insert(now);
        }

        let life = &self.lives[n];
        let mut bans = Vec::with_capacity(16);
        self.find_bans(life, is_wanted, now, |act, need| {
            let before = life.bans.iter().find(|ban| (ban.act, ban.need) == (act, need));
            bans.push(Ban { act, need, since: before.map_or(now, |ban| ban.since) });
        });
        if bans.iter().any(|ban| ban.act == Act::TakeSnapshot) {
            self.lives[n].last_needed = Some(now);
        }
        self.lives[n].bans = bans;
    }

    fn data_needs(&self, life: &Life, ec2: &Ec2) -> impl Iterator<Item = Need> + use<> {
        let volume = ec2.volumes.get(&life.disk.id);
        let attachment = volume.and_then(|volume| volume.attachments.first());
        let oddity = life.oddity.filter(|oddity| match oddity {
            Need::BootDisk | Need::ScratchDisk => attachment.is_some(),
            Need::BeingAttached => attachment.is_some_and(|a| a.state == AttachmentState::Attaching),
            Need::BeingCreated => volume.is_some_and(|volume| volume.state == VolumeState::Creating),
            _ => volume.is_some(),
        });
        let needs = [
            (Need::Claimed, life.is_claimed),
            (Need::Retained, life.retained_since.is_some()),
            (Need::Migrated, life.is_migrated),
            (Need::InTemplate, life.is_in_template),
            (Need::Mounted, life.is_mounted),
            (Need::Borrowed, attachment.is_some_and(|a| a.instance.as_ref() == Some(&self.laptop))),
            (Need::KeptByAnnotation, life.is_kept_by_annotation),
            (Need::KeptByTag, life.is_kept_by_tag && volume.is_some()),
            (Need::Protected, life.disk.claim.namespace == PROTECTED_NAMESPACE),
        ];
        needs.into_iter().filter_map(|(need, holds)| holds.then_some(need)).chain(oddity)
    }

    fn find_bans(&self, life: &Life, is_wanted: bool, now: Timestamp, mut add: impl FnMut(Act, Need)) {
        use Act::*;
        use Need::*;
        let mut ban = |acts: &[Act], need, holds: bool| acts.iter().filter(|_| holds).for_each(|act| add(*act, need));
        let (config, ec2) = (&self.plot.config, self.world.ec2.borrow());
        let volume = ec2.volumes.get(&life.disk.id);
        let attachment = volume.and_then(|volume| volume.attachments.first());
        let (has_pv, host_is_up) = (life.uids.is_some(), self.machines[life.machine].is_up());

        for need in self.data_needs(life, &ec2) {
            ban(&[TakeSnapshot, Delete, DeletePv, HandBack], need, true);
            // With no PV to want it, a volume is detached only to be deleted.
            ban(&[Detach], need, !is_wanted || !need.survives_detach());
            ban(&[DeletePod], need, life.is_claimed && matches!(need, KeptByAnnotation | KeptByTag | Protected));
        }
        ban(&[Delete, DeletePv], NotGivenUp, is_wanted);
        ban(&[HandBack], StillThere, attachment.is_some());
        ban(&[HandBack], Policy, config.released.action != ReportDetachOrDelete::Detach);
        ban(&[HandBack], Impossible, ec2.malformed.contains(&life.disk.id));
        ban(&[DeletePv], StillThere, volume.is_some());
        ban(&[DeleteVolumeAttachment], StillThere, attachment.is_some());
        ban(&[DeleteVolumeAttachment], HostIsUp, volume.is_some() && host_is_up);
        ban(&[DeletePod], HostIsUp, host_is_up);
        ban(&[DeletePod], NotOverdue, self.pod_of(life, |pod| pod.meta.deleted.is_none_or(|end| now < end)));
        ban(&[DeletePod], Policy, config.stuck_pods.action == ReportOrDelete::Report);

        let waited = life.detach_asked.is_some_and(|asked| now.after(asked) >= config.detach.timeout.0);
        ban(&[Force], DetachTimeout, attachment.is_some() && !waited);
        if is_wanted {
            ban(&[Detach], Policy, config.stale_attachments.action == ReportOrDetach::Report);
            ban(&[Detach], BelievedAttached, life.is_believed_attached && host_is_up);
            ban(&[Detach], Grace, attachment.is_some_and(|a| now.after(a.since) < config.grace_period.0));
            ban(&[Force], HostIsUp, host_is_up);
        } else {
            let grace = if has_pv { config.grace_period } else { config.untracked.grace_period };
            ban(&[Delete, DeletePv], Policy, has_pv && config.released.action != ReportDetachOrDelete::Delete);
            ban(&[Detach, Delete], Policy, !has_pv && config.untracked.action == ReportOrDelete::Report);
            ban(&[Detach, Delete], Policy, !has_pv && self.plot.has_twin);
            ban(&[Delete, HandBack], Impossible, ec2.hanging_snapshots.contains(&life.disk.id));
            ban(&[DeletePv], Impossible, ec2.malformed.contains(&life.disk.id));
            ban(&[Detach, Delete], Grace, life.orphaned.is_some_and(|since| now.after(since) < grace.0));
            let lacks_snapshot = volume.is_some() && !is_saved(&ec2, &life.disk.id, life.last_written);
            ban(&[Delete, HandBack], Snapshot, lacks_snapshot);
            let has_begun_one = snapshots_of(&ec2, &life.disk.id)
                .any(|it| it.state == SnapshotState::Pending && Some(it.started) >= life.last_written);
            let is_safe_from_provisioner =
                !has_pv || life.taken_over_since.is_some_and(|since| now.after(since) >= TAKEOVER_OUTLASTS_RETRIES);
            ban(&[Detach], Snapshot, lacks_snapshot && !(has_begun_one && is_safe_from_provisioner));
        }
    }

    /// Something that the janitors have yet to do.
    pub(super) fn unfinished(&self) -> Option<String> {
        let ec2 = self.world.ec2.borrow();
        if let Some(left) = self.litter().or_else(|| self.lingering_record()) {
            return Some(left);
        }
        self.lives.iter().find_map(|life| {
            let has_pv = life.uids.is_some();
            let is_taken =
                self.world.cluster.borrow().pv(&life.disk.pv).is_some_and(|pv| pv.deleter != life.driver().deleter());
            let what = match ec2.volumes.get(&life.disk.id) {
                _ if is_taken && (self.is_wanted(life) || life.is_due(Act::HandBack)) => {
                    "its PV is never handed back as it was"
                }
                None if has_pv && life.is_due(Act::DeletePv) => "its PV is never cleared",
                None => return None,
                Some(_) if !has_pv && life.was_ever_kept => return None,
                // Its claim's name is still in a namesake's pod, which nothing ties to one disk or the other.
                Some(_)
                    if self
                        .lives
                        .iter()
                        .any(|it| it.disk.claim == life.disk.claim && it.pod.is_some() && !it.is_claimed) =>
                {
                    return None;
                }
                Some(_) if life.is_due(Act::Delete) => "it is never deleted",
                Some(volume) if ec2.hanging_snapshots.contains(&volume.id) => return None,
                Some(volume) if !volume.attachments.is_empty() && life.is_due(Act::Detach) => "it is never detached",
                Some(_) if life.is_claimed && life.pod.is_some() && life.is_due(Act::DeletePod) => {
                    "its stuck pod is never deleted"
                }
                Some(volume) if ec2.untaggable.contains(&volume.id) || volume.tags.len() >= 50 => return None,
                Some(volume) if life.retained_since.is_some() && !volume.tags.contains_key(tags::RETAINED) => {
                    "its Retain policy is never remembered"
                }
                Some(_) => return None,
            };
            Some(format!("{}: {what}", life.disk.id))
        })
    }
}
