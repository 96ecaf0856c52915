//! What the judge concludes about a volume.

use serde::Serialize;
use strum::{Display, EnumIter};

use crate::domain::{
    advice::{Advice, Wording},
    model::{Action, Class},
};

/// A stable code. Reports and metrics carry it, so a released code never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    // Orphans that nothing holds.
    Released,
    Vanished,
    Untracked,
    StaleAttachment,
    Discarded,
    Expiring,
    AwaitingKubernetes,
    BlockedByFinalizer,
    UntrackedShareExceeded,
    OwnerInDoubt,
    NotInPlan,

    // Holds.
    ClaimExists,
    UsedByPod,
    NamedByWorkload,
    Mounted,
    NodeNotReady,
    ForeignInstance,
    RootDevice,
    AwsManaged,
    Creating,
    Attaching,
    ControlPlaneDisk,
    Shared,
    OtherCluster,
    Keep,
    Protected,
    ClaimPending,
    OlderThanCluster,
    Velero,
    DeleteOnTermination,
    WasRetained,
    StillListed,
    WrittenTo,
    Owned,
    NoWitness,

    // Not orphans, but worth a look.
    ClaimGone,
    ClaimTerminating,
    NamespaceTerminating,
    NamespaceGone,
    Lost,
    OtherRegion,
    OtherAccount,
    UnknownDriver,
    InvalidVolumeId,
    Unattributed,
    Abandoned,
    Contested,
    ClusterUnread,
    ClusterAlive,
    Attached,
    TagsFull,
    Unmarked,
    AwaitingSnapshot,
    Unreadable,
    Unconfirmed,

    // Healthy.
    Bound,
    Unclaimed,
    Retained,
    Restored,
    NotProvisioned,
    Deleting,
    Cleared,
}

impl Reason {
    pub fn is_hold(self) -> bool {
        use Reason::*;
        matches!(
            self,
            ClaimExists
                | UsedByPod
                | NamedByWorkload
                | Mounted
                | NodeNotReady
                | ForeignInstance
                | RootDevice
                | AwsManaged
                | Creating
                | Attaching
                | ControlPlaneDisk
                | Shared
                | OtherCluster
                | Keep
                | Protected
                | ClaimPending
                | OlderThanCluster
                | Velero
                | DeleteOnTermination
                | WasRetained
                | StillListed
                | WrittenTo
                | Owned
                | NoWitness
        )
    }

    pub fn is_healthy(self) -> bool {
        use Reason::*;
        matches!(self, Bound | Unclaimed | Retained | Restored | NotProvisioned | Deleting | Cleared)
    }

    pub fn because(self, message: impl Into<String>) -> Finding {
        Finding { reason: self, message: message.into(), next: None }
    }
}

/// A reason code, with a message for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
    /// What a person would run next.
    pub next: Option<Advice>,
}

/// A finding as it appears in a report, with its advice turned into text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WordedFinding {
    pub reason: Reason,
    pub message: String,
    pub next: Option<String>,
    pub way_out: Option<&'static str>,
}

impl Finding {
    /// Sets the command that a person would run next.
    pub fn advising(self, advice: Advice) -> Self {
        Self { next: Some(advice), ..self }
    }

    pub fn worded(&self, wording: &dyn Wording) -> WordedFinding {
        let next = self.next.as_ref().map(|advice| wording.command(advice));
        WordedFinding {
            reason: self.reason,
            message: self.message.clone(),
            next,
            way_out: wording.way_out(self.reason),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// The class of an orphan, whether or not it has a hold. None if the volume is not an orphan.
    pub class: Option<Class>,
    /// What the policy would do once the volume is due.
    pub action: Action,
    pub finding: Finding,
    pub holds: Vec<Finding>,
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self { class: None, action: Action::None, finding, holds: Vec::new() }
    }
}

impl Verdict {
    /// Whether this verdict proves that the volume has stopped being an orphan, so that an earlier mark no longer
    /// counts. A failed read proves nothing. Nor does a Node that is only not Ready, a write by something unknown, or a
    /// missing answer from CloudWatch.
    pub fn ends_orphanhood(&self) -> bool {
        match self.class {
            Some(_) => self
                .holds
                .iter()
                .any(|hold| !matches!(hold.reason, Reason::NodeNotReady | Reason::WrittenTo | Reason::NoWitness)),
            None => !matches!(
                self.finding.reason,
                Reason::Unreadable | Reason::Unconfirmed | Reason::Deleting | Reason::Cleared
            ),
        }
    }
}
