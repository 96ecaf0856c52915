//! One volume in a report. It is also the evidence in the journal.

use serde::Serialize;
use strum::Display;

use crate::domain::{
    advice::{Advice, Wording},
    cost::Prices,
    judge::{IdleKind, Reason, Worded, doubt_about},
    model::{
        Action, Attachment, AttachmentState, Class, InstanceId, Key, Phase, Pv, Symbol, Tags, Timestamp, Volume,
        VolumeState, tags,
    },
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
    pub idle: Option<IdleKind>,
    pub idle_since: Option<Timestamp>,
    pub waste: Option<Waste>,
    pub created: Option<Timestamp>,
    pub tags: Tags,
    /// Only in a report on many clusters.
    #[serde(flatten)]
    pub whereabouts: Option<Whereabouts>,
    #[serde(skip)]
    pub prices: Prices,
    /// Those of its claim's namespace, if it is waste.
    #[serde(skip)]
    pub labels: Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Whereabouts {
    pub account: Symbol,
    pub region: Symbol,
    pub cluster: Option<Symbol>,
}

/// How a volume that is paid for and unused stands. One with a stale attachment is wanted, and so is not waste.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Waste {
    /// An orphan that has an action.
    Clearable,
    /// An orphan that has neither an action nor a hold.
    Reported,
    Held,
    Idle,
    /// No live cluster owns it.
    Ownerless,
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
    Idle,
    Unreadable,
    /// Deleted, with at most a trace left.
    Gone,
    Healthy,
}

impl AttachedTo {
    fn unknown_host(Attachment { instance, device, state, .. }: &Attachment) -> Self {
        Self { instance: instance.clone(), node: None, device: device.clone(), state: *state, host_down: false }
    }
}

impl Outcome {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Deleted | Self::DeletedByKubernetes | Self::Detached | Self::Cleared)
    }
}

impl Row {
    pub fn new(assessment: &Assessment, wording: &dyn Wording) -> Self {
        let Assessment { case, verdict, mark, due, next, .. } = assessment;
        let judge = case.judge;
        let attachments = case.attachments().iter().map(|attachment| AttachedTo {
            node: case.nodes_of(attachment).first().map(|node| node.meta.key.name.clone()),
            host_down: attachment.instance.as_ref().is_some_and(|id| judge.is_down(id)),
            ..AttachedTo::unknown_host(attachment)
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
        let idle = case.idle();
        let waste = match verdict.class {
            Some(Class::Vanished | Class::StaleAttachment) => None,
            Some(_) if verdict.action != Action::None => Some(Waste::Clearable),
            Some(_) if verdict.holds.is_empty() => Some(Waste::Reported),
            Some(_) => Some(Waste::Held),
            None => idle.as_ref().map(|_| Waste::Idle),
        };
        let (reason, claim) = (verdict.finding.reason, case.claim_keys().into_iter().next());
        let explained = idle.as_ref().filter(|_| reason.is_healthy() && judge.policy.discard.is_none());
        let explained = explained.map(|idle| reason.because(&idle.message).then(idle.next.clone()));
        let namespace = claim.as_ref().and_then(|claim| judge.inventory.cluster.namespaces.get(&claim.namespace));
        let finding = explained.as_ref().unwrap_or(&verdict.finding).worded(wording);
        let row = Self::bare(case.id.to_string(), finding, case.pv(), judge.prices());
        Self {
            action: verdict.action,
            class: verdict.class,
            holds: verdict.holds.iter().map(|hold| hold.worded(wording)).collect(),
            labels: namespace.filter(|_| waste.is_some()).map(|it| it.labels.clone()).unwrap_or_default(),
            claim,
            idle: idle.as_ref().map(|idle| idle.kind),
            idle_since: idle.and_then(|idle| idle.since),
            waste,
            attachments: attachments.collect(),
            stuck_since: assessment.stuck_since(),
            due: *due,
            stage: assessment.stage(),
            waiting_for,
            waiting_until,
            binding: verdict.class.map(|class| case.binding(class)),
            keep_command: due
                .filter(|_| case.volume.is_some() && verdict.class.is_some_and(Class::is_budgeted))
                .map(|_| wording.command(&case.how_to_keep())),
            snapshot: assessment.newest_snapshot().map(|snapshot| snapshot.id.to_string()),
            error: failed_before.map(|_| {
                format!("an earlier attempt failed; see: {}", wording.command(&Advice::History(case.id.clone())))
            }),
            ..row.showing(case.volume)
        }
    }

    /// For a volume that is of no cluster that was read.
    pub fn stray(volume: &Volume, finding: Worded, prices: Prices) -> Self {
        let attachments = volume.attachments.iter().map(AttachedTo::unknown_host);
        let row = Self::bare(volume.id.to_string(), finding, None, prices).showing(Some(volume));
        Self { claim: tags::provisioned_for(&volume.tags), attachments: attachments.collect(), ..row }
    }

    pub fn showing(self, volume: Option<&Volume>) -> Self {
        let Some(Volume { state, shape, created, tags, .. }) = volume else { return self };
        Self {
            state: Some(*state),
            zone: Some(shape.zone.clone()),
            volume_type: Some(shape.volume_type.clone()),
            size_gib: Some(shape.size_gib),
            monthly_cost: self.prices.monthly(shape),
            created: Some(*created),
            tags: tags.clone(),
            ..self
        }
    }

    /// For a PV of an EBS driver that names no volume.
    pub fn odd(pv: &Pv, wording: &dyn Wording, prices: Prices) -> Option<Self> {
        Some(Self::bare(pv.handle.to_string(), doubt_about(pv)?.worded(wording), Some(pv), prices))
    }

    fn bare(id: String, finding: Worded, pv: Option<&Pv>, prices: Prices) -> Self {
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
            idle: None,
            idle_since: None,
            waste: None,
            created: None,
            tags: Tags::new(),
            whereabouts: None,
            prices,
            labels: Tags::new(),
        }
    }

    /// Adds the outcome. `work` is this volume's row from when work on it began, if any did.
    pub fn after_sweep(self, work: Option<&Row>, failure: Option<&str>) -> Self {
        let outcome = work.and_then(|work| work.outcome).or(failure.map(|_| Outcome::Failed));
        match (work, outcome) {
            // What it was says more than that it is gone, unless something is still in the way.
            (Some(work), Some(outcome)) if outcome.is_success() || self.state.is_none() => {
                let is_blocked = matches!(self.finding.reason, Reason::AwaitingKubernetes | Reason::BlockedByFinalizer)
                    || !self.holds.is_empty()
                    || (work.class == Some(Class::Discarded)
                        && matches!(self.finding.reason, Reason::Bound | Reason::ClusterAlive));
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
            _ if self.is_healthy() && self.idle.is_some() => Group::Idle,
            _ if self.is_healthy() => Group::Healthy,
            Reason::Unreadable => Group::Unreadable,
            _ => Group::Amiss,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.finding.reason.is_healthy() && self.outcome.is_none_or(|outcome| outcome == Outcome::Untouched)
    }
}
