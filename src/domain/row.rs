//! One volume in a report. It is also the evidence in the journal.

use serde::Serialize;
use strum::Display;

use super::cost;
use crate::domain::{
    advice::{Advice, Wording},
    judge::{Reason, Worded, doubt_about},
    model::{Action, AttachmentState, Class, InstanceId, Key, Phase, Pv, Symbol, Timestamp, VolumeState},
    plan::{Assessment, Next, Progress, Wait},
    stored::{mark::Stage, takeover},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// The volume id or, where a PV has no valid one, what it has instead.
    pub id: String,
    pub action: Action,
    #[serde(flatten)]
    pub finding: Worded,
    pub class: Option<Class>,
    pub holds: Vec<Worded>,
    pub pv: Option<Symbol>,
    pub phase: Option<Phase>,
    pub claim: Option<Key>,
    pub storage_class: Option<Symbol>,
    pub state: Option<VolumeState>,
    pub zone: Option<Symbol>,
    #[serde(rename = "type")]
    pub volume_type: Option<Symbol>,
    #[serde(rename = "sizeGiB")]
    pub size_gib: Option<i32>,
    pub attachments: Vec<AttachedTo>,
    pub monthly_cost: Option<f64>,
    pub stuck_since: Option<Timestamp>,
    pub due: Option<Timestamp>,
    pub waiting_for: Option<WaitingFor>,
    pub waiting_until: Option<Timestamp>,
    /// For an orphan, the fingerprint of its UIDs that marks and plans are bound to.
    pub binding: Option<String>,
    /// For an orphan that has an action, the command that saves it.
    pub keep_command: Option<String>,
    pub outcome: Option<Outcome>,
    pub snapshot: Option<String>,
    pub forced: bool,
    /// The janitor is the deleter of its PV.
    pub taken_over: bool,
    /// For a marked volume.
    pub stage: Option<Progress>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachedTo {
    pub instance: Option<InstanceId>,
    pub node: Option<Symbol>,
    pub device: Symbol,
    pub state: AttachmentState,
    pub host_down: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum WaitingFor {
    Grace,
    BackOff,
    Budget,
    Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Failed,
    Deleted,
    /// Someone else deleted it while it was being worked on: as a rule, the provisioner.
    DeletedByKubernetes,
    Detached,
    /// The records of a vanished volume were removed.
    Cleared,
    /// Work had begun when a hold or a change of class ended it.
    Spared,
    /// For what `waitingFor` says.
    Waiting,
    /// The run ended first.
    Unfinished,
    Untouched,
}

/// The parts of a report, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Acted,
    Held,
    Amiss,
    Unreadable,
    /// Deleted, with at most a trace left.
    Gone,
    Healthy,
}

impl Outcome {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Deleted | Self::DeletedByKubernetes | Self::Detached | Self::Cleared)
    }
}

impl Row {
    pub fn new(assessment: &Assessment, wording: &dyn Wording) -> Self {
        let Assessment { case, verdict, mark, due, next, .. } = assessment;
        let (judge, shape) = (case.judge, case.volume.map(|volume| &volume.shape));
        let attachments = case.attachments().iter().map(|attachment| AttachedTo {
            instance: attachment.instance.clone(),
            node: case.nodes_of(attachment).first().map(|node| node.meta.key.name.clone()),
            device: attachment.device.clone(),
            state: attachment.state,
            host_down: attachment.instance.as_ref().is_some_and(|id| judge.is_down(id)),
        });
        let (waiting_for, waiting_until) = match next.as_ref().filter(|_| due.is_some()) {
            Some(Next::Wait(Wait::Grace(until))) => (Some(WaitingFor::Grace), Some(*until)),
            Some(Next::Wait(Wait::Budget(until))) => (Some(WaitingFor::Budget), *until),
            Some(Next::Wait(Wait::Pause(until))) => (Some(WaitingFor::Pause), *until),
            Some(Next::Wait(Wait::BackOff(_))) => {
                (Some(WaitingFor::BackOff), mark.as_ref().and_then(|mark| mark.retry_at()))
            }
            _ => (due.filter(|due| judge.now < *due).map(|_| WaitingFor::Grace), due.filter(|due| judge.now < *due)),
        };
        let failed_before = mark.as_ref().filter(|mark| mark.stage() == Some(Stage::Failed));
        let snapshot =
            mark.as_ref().and_then(|mark| case.snapshots().iter().rfind(|snapshot| snapshot.mark_id == mark.id()));
        Self {
            action: verdict.action,
            class: verdict.class,
            holds: verdict.holds.iter().map(|hold| hold.worded(wording)).collect(),
            claim: case.claim_keys().into_iter().next(),
            state: case.volume.map(|volume| volume.state),
            zone: shape.map(|shape| shape.zone.clone()),
            volume_type: shape.map(|shape| shape.volume_type.clone()),
            size_gib: shape.map(|shape| shape.size_gib),
            attachments: attachments.collect(),
            monthly_cost: shape.and_then(cost::monthly),
            stuck_since: assessment.stuck_since(),
            due: *due,
            stage: assessment.stage(),
            waiting_for,
            waiting_until,
            binding: verdict.class.map(|class| case.binding(class)),
            keep_command: due
                .filter(|_| case.volume.is_some() && verdict.class != Some(Class::StaleAttachment))
                .map(|_| wording.command(&case.how_to_keep())),
            snapshot: snapshot.map(|snapshot| snapshot.id.to_string()),
            error: failed_before.map(|_| {
                format!("an earlier attempt failed; see: {}", wording.command(&Advice::History(case.id.clone())))
            }),
            ..Self::bare(case.id.to_string(), verdict.finding.worded(wording), case.pv())
        }
    }

    /// For a PV of an EBS driver that names no volume.
    pub fn odd(pv: &Pv, wording: &dyn Wording) -> Option<Self> {
        Some(Self::bare(pv.handle.to_string(), doubt_about(pv)?.worded(wording), Some(pv)))
    }

    fn bare(id: String, finding: Worded, pv: Option<&Pv>) -> Self {
        Self {
            id,
            action: Action::None,
            finding,
            class: None,
            holds: Vec::new(),
            pv: pv.map(|pv| pv.meta.key.name.clone()),
            phase: pv.map(|pv| pv.phase),
            claim: pv.and_then(|pv| Some(pv.claim.as_ref()?.key.clone())),
            storage_class: pv.map(|pv| pv.spec.storage_class.clone()),
            state: None,
            zone: None,
            volume_type: None,
            size_gib: None,
            attachments: Vec::new(),
            monthly_cost: None,
            stuck_since: None,
            due: None,
            waiting_for: None,
            waiting_until: None,
            binding: None,
            keep_command: None,
            outcome: None,
            snapshot: None,
            forced: false,
            taken_over: pv.is_some_and(takeover::is_taken_over),
            stage: None,
            error: None,
        }
    }

    /// Adds the outcome. `work` is this volume's row from when work on it began, if any did.
    pub fn after_sweep(self, work: Option<&Row>, failure: Option<&str>) -> Self {
        let outcome = work.and_then(|work| work.outcome).or(failure.map(|_| Outcome::Failed));
        match (work, outcome) {
            // What it was says more than that it is gone, unless something is still in the way.
            (Some(work), Some(outcome)) if outcome.is_success() || self.state.is_none() => {
                let is_blocked = matches!(self.finding.reason, Reason::AwaitingKubernetes | Reason::BlockedByFinalizer)
                    || !self.holds.is_empty();
                Self {
                    finding: if is_blocked { self.finding } else { work.finding.clone() },
                    keep_command: None,
                    stage: None,
                    taken_over: if outcome == Outcome::Detached { self.taken_over } else { work.taken_over },
                    ..work.clone()
                }
            }
            _ => Self {
                outcome: outcome.or(Some(match (self.action, self.waiting_for) {
                    (Action::None, _) => Outcome::Untouched,
                    (_, Some(_)) => Outcome::Waiting,
                    (_, None) => Outcome::Unfinished,
                })),
                forced: work.is_some_and(|work| work.forced),
                snapshot: work.and_then(|work| work.snapshot.clone()).or(self.snapshot),
                error: failure.map(str::to_owned).or(self.error),
                ..self
            },
        }
    }

    /// For a volume that is gone, or left for Kubernetes to delete, and that has a snapshot.
    pub fn undo(&self) -> Option<Advice> {
        (self.snapshot.is_some() && self.outcome.is_some_and(Outcome::is_success))
            .then(|| Advice::Restore(self.id.clone()))
    }

    pub fn group(&self) -> Group {
        match self.finding.reason {
            _ if self.action != Action::None => Group::Acted,
            reason if reason.is_hold() => Group::Held,
            Reason::Cleared | Reason::Deleting => Group::Gone,
            _ if self.is_healthy() => Group::Healthy,
            Reason::Unreadable => Group::Unreadable,
            _ => Group::Amiss,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.finding.reason.is_healthy() && self.outcome.is_none_or(|outcome| outcome == Outcome::Untouched)
    }
}
