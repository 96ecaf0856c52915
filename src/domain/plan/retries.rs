//! What the failed calls for one subject lead to: a retry, a back-off or a failure.

use std::time::Duration;

use crate::domain::model::{Cause, DAY, Fault, MINUTE, Moment, Timestamp};

/// Failed calls in a row after which the subject has failed. Throttling does not count.
pub const MOST_ATTEMPTS: u32 = 6;
/// EC2 refuses a second snapshot of one volume within this time.
pub const BETWEEN_SNAPSHOTS: Duration = Duration::from_secs(15);
/// The bounds of the back-off after a failure that no mark records. A new process starts afresh.
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = MINUTE.saturating_mul(30);
/// A wait that EC2 has not ended in this long is a failure.
pub const LONGEST_WAIT: Duration = DAY;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retries {
    /// Failed calls in a row.
    pub attempts: u32,
    pub retry_at: Option<Timestamp>,
    /// Set by a failure that no mark records.
    pub rest_until: Option<Timestamp>,
    /// The last step was a protective one. Only such a failure holds up the next of that kind.
    pub was_protecting: bool,
    /// Failures that no mark records, in a row.
    pub failures: u32,
    /// A failure that the mark has yet to record.
    pub gives_up: Option<String>,
    /// Since when every call for it has been told to wait.
    pub throttled_since: Option<Timestamp>,
    /// The most volumes that may share a call with it, once a shared call has been refused.
    pub batch_limit: Option<usize>,
}

/// What a failed call means for its subject.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// Nothing is wrong; it will be planned again.
    Postponed,
    Retry,
    Failed(String),
}

/// The circumstances of a failed call.
pub struct Attempt {
    pub now: Timestamp,
    /// The wait before the next one, with its jitter.
    pub delay: Duration,
    pub interval: Duration,
    /// It was a call to EC2, whose throttling the pacer answers for all subjects at once.
    pub is_paced: bool,
    /// It was for a volume whose mark can record a failure.
    pub is_started: bool,
    /// Reads fail too, so it says nothing of the subject.
    pub in_outage: bool,
    /// How many subjects shared it.
    pub batch: usize,
}

impl Retries {
    /// For the next term of the Lease, which must not cut a back-off short.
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
            self.rest(now, LONGEST_REST);
            return Ending::Postponed;
        } else if matches!(fault.cause, Cause::Throttled | Cause::TooSoon) {
            let waited = now.after(*self.throttled_since.get_or_insert(now));
            if waited < LONGEST_WAIT {
                self.retry_at = match fault.cause {
                    Cause::TooSoon => retry_after((waited / 4).clamp(BETWEEN_SNAPSHOTS, LONGEST_REST)),
                    _ => retry_after(delay).filter(|_| !attempt.is_paced),
                };
                return Ending::Postponed;
            }
        } else if attempt.batch > 1 && !fault.is_outage() {
            // EC2 refuses a whole call for one volume's sake. Halving finds that volume.
            self.batch_limit = Some(attempt.batch.div_ceil(2));
            return Ending::Postponed;
        } else if fault.is_outage() || matches!(fault.cause, Cause::Conflict | Cause::NotFound) {
            self.attempts += u32::from(!attempt.in_outage);
            if self.attempts < MOST_ATTEMPTS {
                self.retry_at = retry_after(delay);
                return Ending::Retry;
            }
        }
        // An outage or a missing right is not the volume's fault, so it must not outlast the fix.
        if attempt.is_started && attempt.is_paced && !fault.is_outage() && fault.cause != Cause::Denied {
            self.gives_up = Some(fault.to_string());
            return Ending::Retry;
        }
        self.batch_limit = self.batch_limit.or(Some(attempt.batch.div_ceil(2)).filter(|_| attempt.batch > 1));
        self.rest(now, if fault.is_outage() { attempt.interval } else { LONGEST_REST });
        Ending::Failed(fault.to_string())
    }

    /// Backs off for twice as long as the last time, but no longer than `longest`.
    pub fn rest(&mut self, now: Timestamp, longest: Duration) {
        let span = FIRST_REST.saturating_mul(2u32.saturating_pow(self.failures));
        self.rest_until = Some(now.plus(span.min(longest.clamp(FIRST_REST, LONGEST_REST))));
        self.failures = self.failures.saturating_add(1);
    }
}
