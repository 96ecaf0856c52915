//! What blocks one object, and the obstacles that objects of every kind can have.

use serde::Serialize;
use strum::Display;

use super::{Name, ObjectKind};
use crate::domain::{
    advice::Advice,
    judge::Reason,
    model::{PV_PROTECTION, Symbol, Timestamp},
};

pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";

/// A stable code. Reports and metrics carry it, so a released code never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    GracePeriod,
    InstanceDown,
    NodeUnreachable,
    NodeGone,
    KubeletNotFinishing,
    ClaimTerminating,
    AttachedElsewhere,
    UsedByPod,
    NamespaceGone,
    BoundToClaim,
    Held,
    VolumeAttached,
    AttachmentRemaining,
    AwaitingProvisioner,
    VolumeGone,
    Unknown,
    ContentRemaining,
    ApiUnavailable,
    Finalizer,
    AwaitingController,
    AttachError,
    Attaching,
    RecordElsewhere,
    VolumeLost,
    NoNodeInZone,
    DetachError,
    PvGone,
    AttachmentsRemaining,
    NoDeleter,
    ClaimMissing,
    ClaimLost,
    PvRemembersClaim,
    PvMismatch,
    NoStorageClass,
    ProvisioningFailed,
    SelectedNodeGone,
    SchedulerBypassed,
    NoDriver,
    NoSlot,
    ZoneConflict,
    NoNodeFits,
    WrongZone,
    StillMounted,
    AwaitingAttacher,
    NotAttached,
    MountError,
}

/// What ends an obstacle. `views::advice::ways_out` has the words for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WayOut {
    /// The usual way out for this cause.
    Of(Cause),
    /// Whatever ends this hold on the volume.
    Hold(Reason),
    FreeSlotsOfOrphans,
    AddSlots,
    ReleasePodOfOtherNode,
    ControllerMustDetach,
    StartProvisioner,
    ClaimWithoutDisk,
    RestartPodWithoutDisk,
    MovePodOffNode,
}

impl Cause {
    /// Each kind that can be stuck, with the causes that it can have.
    pub const BY_KIND: [(ObjectKind, &[Cause]); 6] = {
        use Cause::*;
        [
            (
                ObjectKind::Pod,
                &[
                    GracePeriod,
                    InstanceDown,
                    NodeUnreachable,
                    NodeGone,
                    KubeletNotFinishing,
                    ClaimTerminating,
                    AttachedElsewhere,
                    AttachError,
                    Attaching,
                    RecordElsewhere,
                    VolumeLost,
                    NoNodeInZone,
                    ClaimMissing,
                    ClaimLost,
                    PvRemembersClaim,
                    PvMismatch,
                    NoStorageClass,
                    ProvisioningFailed,
                    SelectedNodeGone,
                    SchedulerBypassed,
                    AwaitingProvisioner,
                    NoDriver,
                    NoSlot,
                    ZoneConflict,
                    NoNodeFits,
                    WrongZone,
                    StillMounted,
                    AwaitingAttacher,
                    NotAttached,
                    MountError,
                    Unknown,
                    Finalizer,
                    AwaitingController,
                ],
            ),
            (
                ObjectKind::Claim,
                &[
                    UsedByPod,
                    NamespaceGone,
                    ClaimLost,
                    PvRemembersClaim,
                    ProvisioningFailed,
                    Finalizer,
                    AwaitingController,
                ],
            ),
            (
                ObjectKind::Pv,
                &[
                    BoundToClaim,
                    Held,
                    VolumeAttached,
                    AttachmentRemaining,
                    AwaitingProvisioner,
                    VolumeGone,
                    NoDeleter,
                    Unknown,
                    Finalizer,
                    AwaitingController,
                ],
            ),
            (ObjectKind::VolumeAttachment, &[DetachError, PvGone, NodeGone, Finalizer, AwaitingController]),
            (ObjectKind::Node, &[AttachmentsRemaining]),
            (ObjectKind::Namespace, &[ContentRemaining, ApiUnavailable, Finalizer, AwaitingController]),
        ]
    };

    /// Whether a healthy deletion also has this cause for a short time.
    pub fn is_routine(self) -> bool {
        use Cause::*;
        matches!(
            self,
            GracePeriod
                | KubeletNotFinishing
                | UsedByPod
                | BoundToClaim
                | VolumeAttached
                | AttachmentRemaining
                | AttachmentsRemaining
                | AwaitingProvisioner
                | VolumeGone
                | ContentRemaining
                | Finalizer
                | AwaitingController
        )
    }

    pub fn because(self, message: impl Into<String>) -> Obstacle {
        Obstacle {
            cause: self,
            message: message.into(),
            next: None,
            way_out: WayOut::Of(self),
            culprit: None,
            since: None,
            waits_for: None,
        }
    }
}

/// Why one object is stuck, and what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub cause: Cause,
    pub message: String,
    /// The command that a person would run next. It is never a command that removes a finalizer.
    pub next: Option<Advice>,
    pub way_out: WayOut,
    /// The node, driver or class at fault. Obstacles with the same cause and the same culprit have one cure.
    pub culprit: Option<Symbol>,
    /// When the deletion was asked for, or began to block.
    pub since: Option<Timestamp>,
    /// The other object that must go, or be dealt with, first. None if the problem is in this object itself.
    pub waits_for: Option<Name>,
}

impl Obstacle {
    /// Sets the command that a person would run next.
    pub fn advising(self, advice: Advice) -> Self {
        Self { next: Some(advice), ..self }
    }

    pub fn ended_by(self, way_out: WayOut) -> Self {
        Self { way_out, ..self }
    }

    pub fn blaming(self, culprit: impl Into<Symbol>) -> Self {
        Self { culprit: Some(culprit.into()), ..self }
    }

    pub fn since(self, since: impl Into<Option<Timestamp>>) -> Self {
        Self { since: since.into(), ..self }
    }

    /// Sets the object that this one waits for.
    pub fn behind(self, link: Name) -> Self {
        Self { waits_for: Some(link), ..self }
    }

    /// Like `behind`, for an object that has an obstacle of its own. The advice is then to explain that object.
    pub fn deferring_to(self, link: Name) -> Self {
        self.advising(Advice::Explain(link.clone())).behind(link)
    }
}

pub fn awaiting_controller(what: &str) -> Obstacle {
    Cause::AwaitingController
        .because(format!("{what}; if that lasts over a minute, check that kube-controller-manager runs"))
        .advising(Advice::CheckControllers)
}

/// The obstacle of an object that is being deleted, and that only its finalizers keep.
pub fn finalizers(name: &Name, finalizers: &[Symbol]) -> Obstacle {
    let is_routine =
        |finalizer: &&Symbol| [CLAIM_PROTECTION, PV_PROTECTION, "kubernetes"].contains(&finalizer.as_str());
    let pending: Vec<&str> = finalizers.iter().filter(|finalizer| !is_routine(finalizer)).map(Symbol::as_str).collect();
    let Some(first) = pending.first() else {
        return awaiting_controller("nothing keeps it any more, but Kubernetes has not removed it yet");
    };
    let noun = if pending.len() == 1 { "finalizer" } else { "finalizers" };
    let message = format!(
        "it waits for the {noun} {}; check on {}, since removing a finalizer by hand skips its clean-up",
        pending.join(", "),
        owner_of(first)
    );
    Cause::Finalizer.because(message).advising(Advice::Describe(name.clone()))
}

fn owner_of(finalizer: &str) -> &'static str {
    match finalizer {
        "foregroundDeletion" | "orphan" => "the objects that it owns, and the garbage collector",
        "batch.kubernetes.io/job-tracking" => "the Job controller, and any webhook that refuses updates to pods",
        "kubernetes.io/pv-controller" => "kube-controller-manager",
        _ if finalizer.starts_with("external-attacher/") => "the CSI driver's attacher",
        _ if finalizer.starts_with("external-provisioner.") => "the CSI driver's provisioner",
        _ if finalizer.starts_with("snapshot.storage.kubernetes.io/") => "the VolumeSnapshot that is being taken of it",
        _ => "the controller that added it",
    }
}
