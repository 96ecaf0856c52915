//! What one process knows of a subject beyond what is stored. Losing it costs time, never safety.

use std::time::Duration;

use crate::domain::{
    model::{Cause, DAY, Fault, MINUTE, Moment, Timestamp},
    stored::mark::Mark,
};

/// Failed calls in a row after which the subject has failed. Throttling does not count.
pub const MOST_ATTEMPTS: u32 = 6;
const BETWEEN_SNAPSHOTS: Duration = Duration::from_secs(15);
/// The bounds of the back-off after a failure that no mark records. A new process starts afresh.
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = MINUTE.saturating_mul(30);
/// A wait that EC2 has not ended in this long is a failure.
pub const LONGEST_WAIT: Duration = DAY;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// The latest progress, even if storing it failed.
    pub mark: Option<Mark>,
    /// When `mark` was stored. Reads may lag behind that for a while.
    pub stored_at: Option<Timestamp>,
    /// The mark's tag was taken off for the delete, so only `mark` still has it.
    pub is_lifted: bool,
    /// The id of a mark whose orphanhood was seen to end, which stays void if it resumes.
    pub voided: Option<String>,
    /// The call that the mark announces is known not to have reached EC2.
    pub unsent: bool,
    /// Until then, a snapshot that was asked for may exist although no read shows it.
    pub snapshot_expected_until: Option<Timestamp>,
    /// How many EC2 has acknowledged for the present mark.
    pub snapshots_taken: u32,
    /// A delete may have reached EC2.
    pub delete_sent: bool,
    /// EC2 accepted it.
    pub delete_accepted: bool,
    /// A step was taken, and its end has not been seen.
    pub unconcluded: bool,
    /// It was detached for Kubernetes to delete, which has not been seen yet.
    pub is_left_to_kubernetes: bool,
    /// How often taking its PVs over was tried, and when last.
    pub takeovers: u32,
    pub last_takeover: Option<Timestamp>,
    /// Since when it has been waiting for a change of state that has no timeout of its own.
    pub stalled_since: Option<Timestamp>,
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

impl Memory {
    /// What stays true whoever has led in between.
    pub fn lasting(self) -> Self {
        let Self { voided, snapshot_expected_until, delete_sent, delete_accepted, unconcluded, .. } = self;
        let Self { rest_until, was_protecting, failures, is_left_to_kubernetes, snapshots_taken, .. } = self;
        Self {
            voided,
            snapshot_expected_until,
            snapshots_taken,
            delete_sent,
            delete_accepted,
            unconcluded,
            rest_until,
            was_protecting,
            failures,
            is_left_to_kubernetes,
            ..Self::default()
        }
    }

    pub fn succeed(&mut self) {
        (self.attempts, self.failures, self.gives_up, self.throttled_since) = (0, 0, None, None);
    }

    pub fn note_fault(&mut self, fault: &Fault, attempt: &Attempt) -> Ending {
        let Attempt { now, delay, .. } = *attempt;
        let retry_after = |wait: Duration| Some(now.plus(wait.max(fault.retry_after.unwrap_or_default())));
        if matches!(fault.cause, Cause::Throttled | Cause::TooSoon) {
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
