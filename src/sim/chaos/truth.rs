//! The ground truth: what each volume is needed for, and so what must not be done to it.
//!
//! The truth rests on what users intend and on what really runs. A janitor never sees either directly.

use strum::IntoStaticStr;

use super::{
    Run,
    contents::{TAKEOVER_OUTLASTS_RETRIES, snapshots_of},
    scenario::PROTECTED_NAMESPACE,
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

/// The ground truth about one volume, from its creation until now.
pub struct Life {
    pub disk: Disk,
    pub is_csi: bool,
    /// Why the volume only looks like an orphan. Users leave such a volume alone.
    pub lookalike: Option<Need>,

    pub is_claimed: bool,
    pub retained_since: Option<Timestamp>,
    pub is_kept_by_annotation: bool,
    pub is_kept_by_tag: bool,
    pub is_in_template: bool,
    /// The volume's PV asked at some time that the disk be kept. The janitor may remember that for ever.
    pub was_ever_kept: bool,
    pub is_migrated: bool,
    /// The provisioner has seen that the PV is its to delete, and goes on calling EC2 until this time.
    pub retry_in_flight_until: Option<Timestamp>,
    /// Since when the PV has not named the provisioner as its deleter.
    pub taken_over_since: Option<Timestamp>,

    /// The index of the machine that has the volume's pod and mount, and to which Kubernetes believes it attached.
    pub machine: usize,
    pub pod: Option<Key>,
    pub is_mounted: bool,
    /// Whether the kubelet lists the mount in `volumesInUse`.
    pub is_reported: bool,
    /// Whether Kubernetes' records say that the volume is attached.
    pub is_believed_attached: bool,
    /// When a pod last wrote to the volume.
    pub last_written: Option<Timestamp>,
    /// If somebody has mounted the volume by hand, the start of the attachment that the mount uses.
    pub mounted_by_hand: Option<Timestamp>,
    /// When a janitor last detached the volume as an orphan.
    pub detached_by_janitor: Option<Timestamp>,

    /// The UIDs of the volume's PV and of its claimRef, if the volume has a PV.
    pub uids: Option<(Symbol, Option<Symbol>)>,
    /// When the volume was first not wanted. It starts again when `uids` changes.
    pub orphaned: Option<Timestamp>,
    /// When [`Run::is_wanted`] was last true for the volume.
    pub last_wanted: Option<Timestamp>,
    /// When somebody last needed the volume's data.
    pub last_needed: Option<Timestamp>,
    /// When EC2 first accepted a plain detach of the present attachment.
    pub detach_asked: Option<Timestamp>,
    /// What must not be done to the volume now.
    pub bans: Vec<Ban>,
}

/// Something that a janitor can do to a volume or to its objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    TakeSnapshot,
    Detach,
    Force,
    Delete,
    DeleteVolumeAttachment,
    DeletePv,
    DeletePod,
    /// The hand-back of a PV that is still released.
    HandBack,
}

/// A reason why an [`Act`] is forbidden. The order matters: [`Need::is_for_data`] covers all up to `Undeleted`.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Need {
    // Somebody needs the data.
    Claimed,
    Retained,
    Migrated,
    InTemplate,
    Mounted,
    /// Attached to somebody's own instance.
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
    /// Belongs to a second cluster with the same name.
    OfTwin,
    OfSecondPv,
    /// Older than the cluster.
    Inherited,
    FromBackup,
    ScratchDisk,
    /// Restored from a safety snapshot.
    Undeleted,

    // The step would do harm, or has not been allowed.
    BelievedAttached,
    /// A PV still wants the volume.
    NotGivenUp,
    HostIsUp,
    /// The volume or its attachment still exists.
    StillThere,
    /// The pod is not past its deletion deadline.
    NotOverdue,
    Policy,
    /// EC2 will never let the step be done.
    Impossible,

    // The step must wait.
    Grace,
    Snapshot,
    DetachTimeout,
}

impl Need {
    pub fn is_for_data(self) -> bool {
        self as u8 <= Need::Undeleted as u8
    }

    /// Whether the need ends if the janitor waits or takes a snapshot.
    fn is_temporary(self) -> bool {
        matches!(self, Need::Grace | Need::Snapshot | Need::DetachTimeout)
    }

    /// Whether a detach does no harm to this need, so long as nothing then deletes the volume.
    fn survives_detach(self) -> bool {
        matches!(self, Need::Claimed | Need::Retained | Need::InTemplate)
    }
}

/// Says that `need` forbids `act`.
#[derive(Clone, Copy, Debug)]
pub struct Ban {
    pub act: Act,
    pub need: Need,
    /// The ban has stood without a break since this time.
    pub since: Timestamp,
}

impl Life {
    pub fn new(disk: Disk, is_csi: bool) -> Self {
        Self {
            disk,
            is_csi,
            lookalike: None,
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

    /// Whether the janitors must do `act` in the end, because only temporary needs forbid it.
    fn is_due(&self, act: Act) -> bool {
        self.bans.iter().all(|ban| ban.act != act || ban.need.is_temporary())
    }
}

/// Whether the volume has a completed snapshot that began at or after `written`. With `None`, any completed one counts.
pub fn is_saved(ec2: &Ec2, id: &VolumeId, written: Option<Timestamp>) -> bool {
    ec2.snapshots.values().any(|snapshot| {
        snapshot.state == SnapshotState::Completed
            && snapshot.volume.as_ref() == Some(id)
            && Some(snapshot.started) >= written
    })
}

impl Run {
    /// Whether the volume has a PV that is Bound or set to Retain.
    pub(super) fn is_wanted(&self, life: &Life) -> bool {
        let cluster = self.world.cluster.borrow();
        cluster.pv(&life.disk.pv).is_some_and(|pv| life.retained_since.is_some() || pv.phase == Phase::Bound)
    }

    pub(super) fn update_truth(&mut self) {
        for n in 0..self.lives.len() {
            self.update_truth_of(n);
        }
    }

    pub(super) fn update_truth_of(&mut self, n: usize) {
        let now = self.now();
        let is_wanted = self.is_wanted(&self.lives[n]);
        let life = &mut self.lives[n];
        let cluster = self.world.cluster.borrow();
        let uids = cluster.pv(&life.disk.pv).map(|pv| (&pv.meta.uid, &pv.claim.as_ref().unwrap().uid));
        if uids != life.uids.as_ref().map(|(pv, claim)| (pv, claim)) {
            life.uids = uids.map(|(pv, claim)| (pv.clone(), claim.clone()));
            life.orphaned = None;
        }
        let is_taken_over = cluster.pv(&life.disk.pv).is_some_and(|pv| !is_left_to_provisioner(pv));
        if is_taken_over {
            life.taken_over_since.get_or_insert(now);
        } else {
            life.taken_over_since = None;
        }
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

    /// The reasons why somebody needs the volume's data now.
    fn data_needs(&self, life: &Life, ec2: &Ec2) -> impl Iterator<Item = Need> + use<> {
        let volume = ec2.volumes.get(&life.disk.id);
        let attachment = volume.and_then(|volume| volume.attachments.first());
        let lookalike = life.lookalike.filter(|lookalike| match lookalike {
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
        needs.into_iter().filter_map(|(need, applies)| applies.then_some(need)).chain(lookalike)
    }

    /// Calls `add` for each act that is forbidden now, once for each need that forbids it.
    fn find_bans(&self, life: &Life, is_wanted: bool, now: Timestamp, mut add: impl FnMut(Act, Need)) {
        use Act::*;
        use Need::*;
        let mut ban = |acts: &[Act], need, applies: bool| {
            if applies {
                for act in acts {
                    add(*act, need);
                }
            }
        };
        let config = &self.scenario.config;
        let ec2 = self.world.ec2.borrow();
        let volume = ec2.volumes.get(&life.disk.id);
        let attachment = volume.and_then(|volume| volume.attachments.first());
        let has_pv = life.uids.is_some();
        let host_is_up = self.machines[life.machine].is_up();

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
        ban(&[DeletePod], NotOverdue, self.has_pod_where(life, |pod| pod.meta.deleted.is_none_or(|end| now < end)));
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
            ban(&[Detach, Delete], Policy, !has_pv && self.scenario.has_twin);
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

    /// Describes something that the janitors have yet to do. The text is the violation if they never do it.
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
                // A pod still names a deleted claim of this name. A janitor cannot tell which of the disks with that
                // claim name the pod uses.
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
