//! What the janitor will do about a pod or a volume, and when.

use serde::Serialize;

use super::{Diagnosis, Name, ObjectKind};
use crate::domain::{
    advice::{Advice, SweepOrder, Wording},
    judge::{Case, PodVerdict, Reason, RecordVerdict},
    model::{
        Action, Class, LeaseRecord, Moment, Pod, Timestamp, Volume, VolumeAttachment, VolumeState, roughly,
        to_the_second,
    },
    plan::{Assessment, Next, Planner, Wait},
    policy::Policy,
    stored::{mark::Stage, stale_record},
};

/// Whether any janitor is there to do what the planner says.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Leadership {
    #[default]
    Unknown,
    Vacant,
    Held {
        holder: String,
        same_config: bool,
    },
}

impl Leadership {
    pub fn of(lease: Option<LeaseRecord>, policy: &Policy, now: Timestamp) -> Self {
        let live = lease.filter(|lease| lease.is_live(now));
        match live.and_then(|lease| Some((lease.holder?, lease.config_hash))) {
            Some((holder, hash)) => Self::Held { holder, same_config: hash == Some(policy.hash()) },
            None => Self::Vacant,
        }
    }

    pub fn holder(&self) -> Option<&String> {
        if let Self::Held { holder, .. } = self { Some(holder) } else { None }
    }

    /// Why a forecast may not come true.
    pub fn caveat(&self) -> Option<String> {
        match self {
            Self::Held { same_config: true, .. } => None,
            Self::Held { holder, .. } => Some(format!(
                "{holder} leads with another configuration, and may act differently. Its protect and retention settings apply here too."
            )),
            Self::Vacant => Some(
                "No janitor leads: none is running with dryRun off, so no janitor will detach or delete anything."
                    .into(),
            ),
            Self::Unknown => Some("The Lease cannot be read, so it is unknown whether any janitor runs.".into()),
        }
    }
}

/// What the janitor will do about one pod, VolumeAttachment or volume.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Forecast {
    #[serde(flatten)]
    pub subject: Name,
    pub action: Action,
    /// When the action starts, if that is known and has not happened yet.
    pub due: Option<Timestamp>,
    /// The words that follow "the janitor", such as "will delete the pod in 5m".
    pub message: String,
    /// The command that makes the janitor act sooner.
    pub next: Option<String>,
    /// The same command as data, so that `stuck` can make one command for many volumes.
    #[serde(skip)]
    pub advice: Option<Advice>,
}

impl Forecast {
    pub fn acts(&self) -> bool {
        self.action != Action::None
    }

    fn nothing(subject: Name, message: impl Into<String>) -> Self {
        Self { subject, action: Action::None, due: None, message: message.into(), next: None, advice: None }
    }
}

impl<'a> Diagnosis<'a> {
    /// "will" if a janitor with this configuration leads, and "would" if not.
    fn will(&self) -> &'static str {
        if matches!(self.context.leadership, Leadership::Held { same_config: true, .. }) { "will" } else { "would" }
    }

    fn at(&self, due: Timestamp) -> String {
        if due <= self.judge.now {
            "now".into()
        } else {
            format!("in {}, at {}", self.time_until(due), to_the_second(due))
        }
    }

    /// If the janitor is paused, changes the forecast to say so. A pause comes before every other wait.
    fn unless_paused(&self, work: &str, forecast: Forecast) -> Forecast {
        let Some(pause) = self.judge.inventory.cluster.state.pause_at(self.judge.now) else { return forecast };
        let reason = pause.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let until = pause.until.map_or("it is resumed".into(), to_the_second);
        Forecast {
            due: pause.until.map(|until| forecast.due.map_or(until, |due| due.max(until))),
            message: format!("would {work}, but {} paused it{reason} until {until}", pause.by),
            next: self.command_for(Some(&Advice::Resume)),
            advice: Some(Advice::Resume),
            ..forecast
        }
    }

    /// Returns `None` unless the pod is Terminating on a host that is down.
    pub(super) fn forecast_for_pod(&self, pod: &'a Pod) -> Option<Forecast> {
        let subject = Name::of(ObjectKind::Pod, &pod.meta);
        let deadline = match self.judge.verdict_on_pod(pod) {
            PodVerdict::NotStuck => return None,
            PodVerdict::Spared(why) => return Some(Forecast::nothing(subject, why)),
            PodVerdict::Delete(deadline) => deadline,
        };
        let message = format!("{} delete the pod {}", self.will(), self.at(deadline));
        let forecast =
            Forecast { subject, action: Action::Delete, due: Some(deadline), message, next: None, advice: None };
        Some(self.unless_paused("delete the pod", forecast))
    }

    pub(super) fn forecast_for_record(&self, record: &'a VolumeAttachment) -> Option<Forecast> {
        let judge = self.judge;
        let subject = Name::of(ObjectKind::VolumeAttachment, &record.meta);
        match judge.verdict_on_record(record) {
            RecordVerdict::Delete { .. } => {}
            RecordVerdict::Spared { why, is_stale: true } => return Some(Forecast::nothing(subject, why)),
            _ => return None,
        }
        let due = stale_record::since(record, judge.now).unwrap_or(judge.now).plus(judge.policy.config.grace_period.0);
        let message = format!("{} delete the VolumeAttachment {}", self.will(), self.at(due));
        Some(self.unless_paused(
            "delete the VolumeAttachment",
            Forecast { subject, action: Action::Delete, due: Some(due), message, next: None, advice: None },
        ))
    }

    pub(super) fn forecast_for_volume(&self, case: Case<'a>) -> Forecast {
        let assessment = Planner::new(self.judge).assess(case, &Default::default());
        let subject = Name::new(ObjectKind::Volume, case.id);
        let verdict = &assessment.verdict;
        let (Some(class), Some(due)) = (verdict.class, assessment.due) else {
            return Forecast::nothing(subject, self.why_nothing(&assessment));
        };
        if case.volume.is_some_and(|volume| volume.state == VolumeState::Deleting) {
            return Forecast::nothing(subject, "waits while EC2 deletes it");
        }
        let work = self.describe_work(&case, class, verdict.action);
        let will = self.will();
        let id = case.id;
        let stage = assessment.mark.as_ref().and_then(|mark| mark.stage());
        let is_led = self.context.leadership.holder().is_some();
        let order = |skips_grace| SweepOrder { only: Some(id.clone()), skips_grace, ..SweepOrder::default() };
        let sweep = |skips_grace| (!is_led).then(|| Advice::Sweep(order(skips_grace)));
        let expedite = || (class == Class::Released).then(|| Advice::Expedite(vec![id.clone()]));

        let (due, message, next) = match &assessment.next {
            Some(Next::Wait(Wait::BackOff(until))) => (
                Some(*until),
                format!(
                    "failed to {work} ({} says why), and {will} try again {}",
                    self.context.commands.command(&Advice::History(id.clone())),
                    self.at(*until)
                ),
                expedite(),
            ),
            Some(Next::Wait(Wait::Budget(until))) => {
                let when = until.map(|until| format!(", {}", self.at(until))).unwrap_or_default();
                (*until, format!("{will} {work} when limits.deletesPerHour allows{when}"), None)
            }
            _ if let Some(progress) =
                stage.and_then(|stage| progress(stage, case.volume.is_some_and(Volume::is_free))) =>
            {
                (None, format!("has begun to {work}: {progress}"), sweep(true))
            }
            _ if due <= self.judge.now => (Some(due), format!("{will} {work} now"), sweep(false)),
            _ => {
                let when = match assessment.mark {
                    Some(_) => self.at(due),
                    None => format!("{} after marking it", self.time_until(due)),
                };
                let hasten = match class {
                    Class::Released => sweep(true).or_else(expedite),
                    _ => sweep(false),
                };
                (Some(due), format!("{will} {work} {when}"), hasten)
            }
        };
        self.unless_paused(
            &work,
            Forecast {
                subject,
                action: verdict.action,
                due,
                message,
                next: self.command_for(next.as_ref()),
                advice: next,
            },
        )
    }

    /// The steps that the janitor takes, such as "snapshot, detach and delete the volume".
    fn describe_work(&self, case: &Case, class: Class, action: Action) -> String {
        let snapshots = self.judge.policy.config.snapshot.enabled && class != Class::StaleAttachment;
        let is_attached = !case.attachments().is_empty();
        let steps = [
            snapshots.then_some("snapshot"),
            is_attached.then_some("detach"),
            (action == Action::Delete).then_some("delete"),
        ];
        match steps.into_iter().flatten().collect::<Vec<_>>().split_last() {
            Some((last, [])) if class != Class::Vanished => format!("{last} the volume"),
            Some((last, first)) if class != Class::Vanished => format!("{} and {last} the volume", first.join(", ")),
            _ => "clear the volume's records from Kubernetes".into(),
        }
    }

    fn why_nothing(&self, Assessment { case, verdict, .. }: &Assessment) -> String {
        let policy = self.judge.policy;
        let finding = &verdict.finding;
        let claim_is_going = matches!(
            finding.reason,
            Reason::ClaimGone | Reason::ClaimTerminating | Reason::NamespaceTerminating | Reason::NamespaceGone
        );
        if claim_is_going && case.pvs.iter().any(|pv| !pv.deletes) {
            "leaves it alone: its PV's reclaim policy keeps it after the claim has gone".into()
        } else if claim_is_going && (case.is_kept_or_protected() || policy.action(Class::Released) == Action::None) {
            "leaves it to Kubernetes, which deletes it after the claim has gone".into()
        } else if claim_is_going {
            let grace = roughly(policy.grace(Class::Released));
            format!(
                "waits for its PV to be released, then {} give Kubernetes {grace} to delete it before acting",
                self.will()
            )
        } else if let Some(hold) = verdict.holds.first() {
            format!("does nothing while the volume is held ({})", hold.reason)
        } else {
            format!("leaves it alone: {}", finding.message)
        }
    }
}

/// Says how far the work on a volume has got. Returns `None` if the work has failed.
fn progress(stage: Stage, is_free: bool) -> Option<&'static str> {
    match stage {
        Stage::Failed => None,
        Stage::SnapshotAsked if is_free => Some("the volume is free, and its snapshot can take hours"),
        Stage::DetachAsked | Stage::Detaching | Stage::Forced if is_free => Some("the volume is detached"),
        Stage::Started => Some("the first step is under way"),
        Stage::SnapshotAsked => Some("a snapshot comes before the detach"),
        Stage::DetachAsked | Stage::Detaching => Some("it has asked for the detach"),
        Stage::Forced => Some("the detach timed out, and was forced"),
    }
}
