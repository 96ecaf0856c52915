//! A verdict on one volume, with the facts around it, kept apart from the inventory that it was made from.
//! A report's row and the journal's evidence are each made from it.

use serde::Serialize;
use strum::Display;

use crate::domain::{
    advice::{Advice, Wording},
    cost::Prices,
    judge::{Case, Finding, IdleKind, Verdict, WordedFinding, doubt_about},
    model::{
        Action, Attachment, AttachmentState, Class, InstanceId, Key, Phase, Pv, Symbol, Tags, Timestamp, Volume,
        VolumeState, tags,
    },
    plan::{Assessment, Next, RemovalStage, Wait},
    stored::{mark::Stage, takeover},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub facts: Facts,
    /// What a person can run to keep the volume. Set only if the janitor is going to remove it.
    pub how_to_keep: Option<Advice>,
    /// Where to read why an earlier attempt failed, if one did.
    pub earlier_failure: Option<Advice>,
    pub tags: Tags,
    /// The labels of the namespace of the volume's claim. Filled in only if the volume is waste.
    pub labels: Tags,
    pub prices: Prices,
}

/// What is known about a volume and its PV, as reports and the journal show it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    /// The volume id. For a PV that has no valid volume id, this is the PV's volume handle.
    pub id: String,
    pub pv: Option<Symbol>,
    pub phase: Option<Phase>,
    pub claim: Option<Key>,
    pub storage_class: Option<Symbol>,
    /// The janitor has taken the volume's PV over.
    pub taken_over: bool,
    pub state: Option<VolumeState>,
    pub zone: Option<Symbol>,
    #[serde(rename = "type")]
    pub volume_type: Option<Symbol>,
    #[serde(rename = "sizeGiB")]
    pub size_gib: Option<i32>,
    pub created: Option<Timestamp>,
    pub attachments: Vec<AttachedTo>,
    pub monthly_cost: Option<f64>,
    pub stuck_since: Option<Timestamp>,
    pub due: Option<Timestamp>,
    pub waiting_for: Option<WaitingFor>,
    pub waiting_until: Option<Timestamp>,
    /// For an orphan, the fingerprint of its UIDs that marks and plans are bound to.
    pub binding: Option<String>,
    pub snapshot: Option<String>,
    /// How far the removal has got. Set only for a marked volume.
    pub stage: Option<RemovalStage>,
    pub idle: Option<IdleKind>,
    pub idle_since: Option<Timestamp>,
    pub waste: Option<Waste>,
    /// When the `idle` policy deletes the volume's claim, or would delete it if the policy were on.
    pub expires: Option<Timestamp>,
    /// `KIND/NAME` of the owner of the volume's claim, unless the owner is one of Kubernetes' own workloads.
    pub owner: Option<Symbol>,
}

/// What the journal records as the grounds for a write. It has no tags: they can hold anything, and journals are
/// copied to logs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence<'a> {
    action: Action,
    #[serde(flatten)]
    finding: WordedFinding,
    class: Option<Class>,
    holds: Vec<WordedFinding>,
    keep_command: Option<String>,
    #[serde(flatten)]
    facts: &'a Facts,
}

/// The status of a volume that costs money and that nothing uses. A volume with a stale attachment is still wanted, so
/// it is not waste.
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
    /// A volume that no live cluster owns.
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

/// What delays the next step on a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum WaitingFor {
    Grace,
    BackOff,
    Budget,
    Pause,
}

impl AttachedTo {
    fn new(case: &Case, attachment: &Attachment) -> Self {
        let Attachment { instance, device, state, .. } = attachment;
        let nodes = instance.as_ref().map(|id| case.judge.index.nodes_by_instance.get(id));
        Self {
            instance: instance.clone(),
            node: nodes.and_then(<[_]>::first).map(|node| node.meta.key.name.clone()),
            device: device.clone(),
            state: *state,
            host_down: instance.as_ref().is_some_and(|id| case.judge.is_down(id)),
        }
    }
}

impl Facts {
    fn of_pv(id: String, pv: Option<&Pv>) -> Self {
        Self {
            id,
            pv: pv.map(|pv| pv.meta.key.name.clone()),
            phase: pv.map(|pv| pv.phase),
            claim: pv.and_then(|pv| Some(pv.claim.as_ref()?.key.clone())),
            storage_class: pv.map(|pv| pv.spec.storage_class.clone()),
            taken_over: pv.is_some_and(takeover::is_taken_over),
            ..Self::default()
        }
    }

    /// A copy with only the id and the facts about the PV. It leaves out everything that follows from a verdict.
    pub fn only_of_pv(&self) -> Self {
        let Self { id, pv, phase, claim, storage_class, taken_over, .. } = self.clone();
        Self { id, pv, phase, claim, storage_class, taken_over, ..Self::default() }
    }
}

impl Judgement {
    pub fn new(assessment: &Assessment) -> Self {
        let Assessment { case, mark, due, .. } = assessment;
        let judge = case.judge;
        let mut verdict = assessment.verdict.clone();
        let idle = case.idle();
        let waste = match verdict.class {
            Some(Class::Vanished | Class::StaleAttachment) => None,
            Some(Class::Untracked) if judge.doubt_if_virtual().is_some() => None,
            Some(_) if verdict.action != Action::None => Some(Waste::Clearable),
            Some(class) if class.takes_claim() => Some(Waste::Idle),
            Some(_) if verdict.holds.is_empty() => Some(Waste::Reported),
            Some(_) => Some(Waste::Held),
            None => idle.as_ref().map(|_| Waste::Idle),
        };
        // For a healthy volume that is idle, show why it is idle: that is more useful than "healthy". In a discard,
        // keep the finding, because it says why the discard refuses the volume.
        if let Some(idle) = &idle
            && verdict.finding.reason.is_healthy()
            && judge.policy.order.discard().is_none()
        {
            verdict.finding.message.clone_from(&idle.message);
            verdict.finding.next.clone_from(&idle.next);
        }
        let (waiting_for, waiting_until) = wait_of(assessment);
        let facts = Facts {
            claim: case.claim_keys().into_iter().next(),
            idle: idle.as_ref().map(|idle| idle.kind),
            idle_since: if waste.is_some() {
                case.unused_since(idle.as_ref().and_then(|idle| idle.since))
            } else {
                None
            },
            waste,
            expires: match verdict.class {
                Some(Class::ExpiredClaim) => *due,
                None if idle.is_some() => case.forecast_of_expiry(),
                _ => None,
            },
            owner: case.own_claim().and_then(|claim| claim.foreign_owner.clone()),
            stuck_since: assessment.stuck_since(),
            due: *due,
            stage: assessment.stage(),
            waiting_for,
            waiting_until,
            binding: verdict.class.map(|class| case.binding(class)),
            snapshot: assessment.newest_snapshot().map(|snapshot| snapshot.id.to_string()),
            ..Facts::of_pv(case.id.to_string(), case.pv())
        };
        let can_be_kept = due.is_some() && case.volume.is_some() && verdict.class.is_some_and(Class::is_budgeted);
        let how_to_keep = || {
            let is_to_expire = verdict.class == Some(Class::ExpiredClaim) && !case.is_claim_going();
            match &facts.claim {
                Some(claim) if is_to_expire => Advice::KeepClaim(claim.clone()),
                _ => case.how_to_keep(),
            }
        };
        let has_failed = mark.as_ref().is_some_and(|mark| mark.stage() == Some(Stage::Failed));
        let namespace = facts.claim.as_ref().and_then(|claim| judge.inventory.cluster.namespaces.get(&claim.namespace));
        Self {
            how_to_keep: can_be_kept.then(how_to_keep),
            earlier_failure: has_failed.then(|| Advice::History(case.id.clone())),
            labels: match namespace {
                Some(namespace) if waste.is_some() => namespace.labels.clone(),
                _ => Tags::new(),
            },
            ..Self::plain(verdict, facts, judge.prices()).with_volume_of(case)
        }
    }

    /// The judgement on a volume whose verdict does not come from the audit of a single cluster. `pv` holds the facts
    /// about its PV, if some cluster has one.
    pub fn in_account(case: &Case, finding: Finding, is_waste: bool, pv: Option<Facts>) -> Self {
        let claim = case.volume.and_then(|volume| tags::provisioned_for(&volume.tags));
        let facts = pv.unwrap_or(Facts { id: case.id.to_string(), claim, ..Facts::default() });
        let idle_since = if is_waste { case.unused_since(None) } else { None };
        let facts = Facts { waste: is_waste.then_some(Waste::Ownerless), idle_since, ..facts };
        Self::plain(finding.into(), facts, case.judge.prices()).with_volume_of(case)
    }

    /// The judgement on a PV that has an EBS driver but names no volume.
    pub fn of_odd_pv(pv: &Pv, prices: &Prices) -> Option<Self> {
        Some(Self::plain(doubt_about(pv)?.into(), Facts::of_pv(pv.handle.to_string(), Some(pv)), prices))
    }

    fn plain(verdict: Verdict, facts: Facts, prices: &Prices) -> Self {
        Self {
            verdict,
            facts,
            how_to_keep: None,
            earlier_failure: None,
            tags: Tags::new(),
            labels: Tags::new(),
            prices: prices.clone(),
        }
    }

    /// Adds what this case's account shows of the volume.
    pub fn with_volume_of(mut self, case: &Case) -> Self {
        let Some(Volume { state, shape, created, tags, attachments, .. }) = case.volume else { return self };
        self.prices = case.judge.prices().clone();
        self.tags = tags.clone();
        self.facts = Facts {
            state: Some(*state),
            zone: Some(shape.zone.clone()),
            volume_type: Some(shape.volume_type.clone()),
            size_gib: Some(shape.size_gib),
            monthly_cost: self.prices.monthly(shape),
            created: Some(*created),
            attachments: attachments.iter().map(|attachment| AttachedTo::new(case, attachment)).collect(),
            ..self.facts
        };
        self
    }

    pub fn evidence(&self, wording: &dyn Wording) -> Evidence<'_> {
        let Verdict { class, action, finding, holds } = &self.verdict;
        Evidence {
            action: *action,
            finding: finding.worded(wording),
            class: *class,
            holds: holds.iter().map(|hold| hold.worded(wording)).collect(),
            keep_command: self.how_to_keep.as_ref().map(|advice| wording.command(advice)),
            facts: &self.facts,
        }
    }
}

/// What the volume is waiting for, and until when.
fn wait_of(Assessment { case, mark, due, next, .. }: &Assessment) -> (Option<WaitingFor>, Option<Timestamp>) {
    let Some(due) = *due else { return (None, None) };
    match next {
        Some(Next::Wait(Wait::Grace(until))) => (Some(WaitingFor::Grace), Some(*until)),
        Some(Next::Wait(Wait::Budget(until))) => (Some(WaitingFor::Budget), *until),
        Some(Next::Wait(Wait::Pause(until))) => (Some(WaitingFor::Pause), *until),
        Some(Next::Wait(Wait::BackOff(_))) => {
            (Some(WaitingFor::BackOff), mark.as_ref().and_then(|mark| mark.retry_at()))
        }
        _ if case.judge.now < due => (Some(WaitingFor::Grace), Some(due)),
        _ => (None, None),
    }
}

#[cfg(test)]
mod tests;
