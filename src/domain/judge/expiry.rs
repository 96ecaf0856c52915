//! When an idle claim expires: which claims the policy covers, when they were last used, and what proves that.
//!
//! The proof is called a witness. It is either the claim's condition `Unused` or an answer from CloudWatch.

use std::time::Duration;

use super::{Case, Finding, Reason, non_orphans};
use crate::domain::{
    advice::Advice,
    inventory::LastUseAnswer,
    model::{Action, Claim, Class, DAY, MINUTE, Moment, Timestamp, Volume, roughly, tags},
    policy::{Span, protect::matches},
};

/// How long CloudWatch keeps the metrics of a volume.
pub const METRICS_KEPT: Duration = DAY.saturating_mul(455);

impl<'a> Case<'a> {
    /// How long the volume's claim must be unused before it expires. None if the policy does not cover the claim.
    /// The error says which annotation cannot be read.
    pub fn expires_after(&self) -> Result<Option<Duration>, String> {
        let (Some(claim), Some(pv)) = (self.own_claim(), self.pv()) else { return Ok(None) };
        let (settings, namespace) = (&self.judge.policy.config.idle, claim.meta.namespace());
        let of_namespace = || self.judge.inventory.cluster.namespaces.get(namespace)?.wishes.expire_after.as_ref();
        let parse = |text: &str, whose: &str| match text.parse::<Span>() {
            Ok(span) => Ok(Some(span.0)),
            Err(why) => Err(format!("the annotation {} of its {whose} cannot be read: {why}", tags::EXPIRE_AFTER)),
        };
        if let Some(text) = &claim.wishes.expire_after {
            parse(text, "claim")
        } else if !pv.deletes {
            Ok(None)
        } else if let Some(text) = of_namespace() {
            parse(text, "namespace")
        } else {
            Ok(settings.namespaces.iter().any(|pattern| matches(pattern, namespace)).then_some(settings.after.0))
        }
    }

    /// How long a witness must show that the volume's claim was unused. None if the claim is already Terminating or
    /// gone, or if a person named it.
    pub fn idle_time_required(&self, class: Class) -> Option<Duration> {
        match class {
            _ if self.is_claim_going() => None,
            Class::ExpiredClaim => self.expires_after().ok().flatten(),
            Class::DiscardedClaim => self.judge.policy.order.options().idle_for,
            _ => None,
        }
    }

    /// The latest time at which anything shows the volume in use. The creation of the volume counts as a use.
    pub fn last_known_use(&self) -> Timestamp {
        let (inventory, claim) = (self.judge.inventory, self.own_claim());
        let of_pods = self.pods().into_iter().map(|pod| pod.finished_at.unwrap_or(pod.meta.created)).max();
        let known = [
            self.volume.map(|volume| volume.created),
            of_pods,
            claim.and_then(|claim| claim.unused_since),
            claim.and_then(|claim| inventory.cluster.claims_seen_in_use.get(&claim.meta.key)).copied(),
            inventory.advisory.seen_attached.get(self.id).copied(),
            // CloudWatch gives only a day. The start of that day is used, so that the date does not depend on when it
            // was asked.
            inventory.advisory.dates.get(self.id).and_then(|answer| answer.day).map(|(start, _)| start),
            self.last_use_answer().and_then(|answer| *answer.last_use.as_ref().ok()?),
        ];
        known.into_iter().flatten().max().unwrap_or(self.judge.now)
    }

    fn last_use_answer(&self) -> Option<&'a LastUseAnswer> {
        self.judge.inventory.account.last_use_answers.get(self.id)
    }

    /// The earliest time at which the volume's claim may expire, not counting the warning period. None unless the claim
    /// is idle and the policy covers it.
    fn idle_long_enough_at(&self) -> Option<Timestamp> {
        let after = self.expires_after().ok()??;
        let is_idle = self.volume.is_some_and(Volume::is_free)
            && self.check_claim_is_unused().is_ok()
            && non_orphans::of_claim(self).is_none();
        if is_idle { Some(self.last_known_use().plus(after)) } else { None }
    }

    /// Whether a sweep should work on the expiry of the volume's claim: it is time to warn, or the deletion has begun.
    pub(super) fn is_expiring(&self) -> bool {
        let policy = self.judge.policy;
        if policy.action(Class::ExpiredClaim) == Action::None {
            return false;
        }
        if self.has_expired_claim() {
            return self.volume.is_some() && self.check_claim_is_unused().is_ok();
        }
        self.idle_long_enough_at().is_some_and(|time| time <= self.judge.now.plus(policy.config.idle.warning.0))
    }

    /// When the volume's claim expires if it was warned at this time. Its owner may put a later date into the
    /// annotation.
    pub fn expiry_if_warned_at(&self, warned: Timestamp) -> Timestamp {
        let after_warning = warned.plus(self.judge.policy.config.idle.warning.0);
        let dates = [self.idle_long_enough_at(), self.own_claim().and_then(announced_expiry)];
        dates.into_iter().flatten().fold(after_warning, Timestamp::max)
    }

    /// When a claim that has had no warning would expire, if nothing changes and the policy is on.
    pub fn forecast_of_expiry(&self) -> Option<Timestamp> {
        self.idle_long_enough_at()?;
        self.holds(Class::ExpiredClaim).is_empty().then(|| self.expiry_if_warned_at(self.judge.now))
    }

    /// The hold that applies while nothing can show that the claim was unused for the whole of the required time.
    pub(super) fn lack_of_witness(&self, class: Class) -> Option<Finding> {
        let (required, claim) = (self.idle_time_required(class)?, self.own_claim()?);
        if claim.unused_since.is_some() {
            return None;
        }
        let (advisory, config) = (&self.judge.inventory.advisory, &self.judge.policy.config);
        // A failed answer counts until the next listing, after which CloudWatch is asked again. It counts for at least
        // a minute, so that a very short `interval` does not end it within the round that received it.
        let is_current = |answer: &&LastUseAnswer| self.judge.now.after(answer.asked) <= config.interval.0.max(MINUTE);
        let why = match self.last_use_answer().filter(is_current) {
            _ if required > METRICS_KEPT => "CloudWatch keeps its data for only 455 days",
            Some(answer) => answer.last_use.as_ref().err()?,
            None if advisory.is_offline => "an audit of files cannot ask CloudWatch",
            None if advisory.dates.contains_key(self.id) => return None,
            None => advisory.cloudwatch_fault.as_ref()?,
        };
        let message = format!(
            "nothing shows that claim {} was unused for {}: it has no condition Unused, and {why}",
            claim.meta.key,
            roughly(required)
        );
        Some(Reason::NoWitness.because(message).advising(Advice::Doctor))
    }
}

/// The expiry time in the claim's annotation, if that is a valid time.
pub fn announced_expiry(claim: &Claim) -> Option<Timestamp> {
    claim.expires.as_ref()?.parse().ok()
}
