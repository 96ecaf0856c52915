//! What the failed calls for one subject lead to: a retry, a back-off or a failure.

use std::time::Duration;

use crate::domain::model::{Cause, DAY, Fault, MINUTE, Moment, Timestamp};

/// Failed calls in a row after which the subject has failed. Throttling does not count.
pub const MOST_ATTEMPTS: u32 = 6;
/// EC2 refuses a second snapshot of one volume within this time.
pub const BETWEEN_SNAPSHOTS: Duration = Duration::from_secs(15);
/// The bounds of the back-off after a failure that no mark records. A new process starts afresh.
const FIRST_BACK_OFF: Duration = Duration::from_secs(30);
const LONGEST_BACK_OFF: Duration = MINUTE.saturating_mul(30);
/// A wait that EC2 has not ended in this long is a failure.
pub const LONGEST_WAIT: Duration = DAY;

/// The recent failed calls for one subject, and the waits that follow from them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retries {
    /// Failed calls in a row.
    pub attempts: u32,
    pub retry_at: Option<Timestamp>,
    /// The end of the back-off after a failure that no mark records.
    pub rest_until: Option<Timestamp>,
    /// The last step was a protective one. A protective step waits for a back-off only if this is set.
    pub was_protecting: bool,
    /// Failures that no mark records, in a row.
    pub failures: u32,
    /// A failure that the mark has yet to record.
    pub gives_up: Option<String>,
    /// Since when every call for this subject has been throttled.
    pub throttled_since: Option<Timestamp>,
    /// The most volumes that may share a call with this subject. Set once a shared call has been refused.
    pub batch_limit: Option<usize>,
}

/// What a failed call means for its subject.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// Nothing is wrong with the subject, and its step will be planned again.
    Postponed,
    Retry,
    Failed(String),
}

/// The circumstances of a failed call.
pub struct Attempt {
    pub now: Timestamp,
    /// The wait before the next attempt, including jitter.
    pub delay: Duration,
    pub interval: Duration,
    /// The call went to EC2. The pacer handles EC2's throttling for all subjects at once.
    pub is_paced: bool,
    /// The call was for a volume whose mark can record a failure.
    pub is_started: bool,
    /// Reads are failing too, so this failure says nothing about the subject.
    pub in_outage: bool,
    /// How many subjects shared the call.
    pub batch: usize,
}

impl Retries {
    /// The part to carry into the next term of the Lease, so that a new term does not cut a back-off short.
    pub fn lasting(self) -> Self {
        let Self { rest_until, was_protecting, failures, .. } = self;
        Self { rest_until, was_protecting, failures, ..Self::default() }
    }

    pub fn succeed(&mut self) {
        self.attempts = 0;
        self.failures = 0;
        self.gives_up = None;
        self.throttled_since = None;
    }

    pub fn note_fault(&mut self, fault: &Fault, attempt: &Attempt) -> Ending {
        let Attempt { now, delay, .. } = *attempt;
        let retry_after = |wait: Duration| Some(now.plus(wait.max(fault.retry_after.unwrap_or_default())));
        if fault.cause == Cause::Locked {
            self.rest(now, LONGEST_BACK_OFF);
            return Ending::Postponed;
        } else if matches!(fault.cause, Cause::Throttled | Cause::TooSoon) {
            let waited = now.after(*self.throttled_since.get_or_insert(now));
            if waited < LONGEST_WAIT {
                self.retry_at = match fault.cause {
                    Cause::TooSoon => retry_after((waited / 4).clamp(BETWEEN_SNAPSHOTS, LONGEST_BACK_OFF)),
                    _ if attempt.is_paced => None,
                    _ => retry_after(delay),
                };
                return Ending::Postponed;
            }
        } else if attempt.batch > 1 && !fault.is_outage() {
            // EC2 refuses a whole batch if one volume in it is at fault. Halving the batch finds that volume.
            self.batch_limit = Some(attempt.batch.div_ceil(2));
            return Ending::Postponed;
        } else if fault.is_outage() || matches!(fault.cause, Cause::Conflict | Cause::NotFound) {
            if !attempt.in_outage {
                self.attempts += 1;
            }
            if self.attempts < MOST_ATTEMPTS {
                self.retry_at = retry_after(delay);
                return Ending::Retry;
            }
        }
        // An outage or a missing right is not the volume's fault, so it is not recorded in the mark. The mark's
        // back-off would delay the volume even after the problem is fixed.
        if attempt.is_started && attempt.is_paced && !fault.is_outage() && fault.cause != Cause::Denied {
            self.gives_up = Some(fault.to_string());
            return Ending::Retry;
        }
        if self.batch_limit.is_none() && attempt.batch > 1 {
            self.batch_limit = Some(attempt.batch.div_ceil(2));
        }
        self.rest(now, if fault.is_outage() { attempt.interval } else { LONGEST_BACK_OFF });
        Ending::Failed(fault.to_string())
    }

    /// Backs off for twice as long as the last time, but no longer than `longest`.
    pub fn rest(&mut self, now: Timestamp, longest: Duration) {
        let span = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(self.failures));
        self.rest_until = Some(now.plus(span.min(longest.clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF))));
        self.failures = self.failures.saturating_add(1);
    }
}
