//! A failed call, classified once by the adapter that made it.

use std::{collections::BTreeSet, fmt, time::Duration};

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub cause: Cause,
    /// What went wrong, in one sentence that names the call.
    pub problem: String,
    /// What a person can do about it.
    pub fix: Option<String>,
    /// How long the server asked the client to wait before the next call.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The call exceeded a rate limit, or the account has too many pending snapshots. Nothing happened.
    Throttled,
    /// Refused because this volume had a snapshot moments ago, or has too many pending. Nothing happened.
    TooSoon,
    /// A timeout, a broken connection or a server error. A write may have taken effect.
    Unavailable,
    /// The credentials are missing, wrong or expired.
    Unauthenticated,
    /// A permission is lacking, or a quota is used up. The object of the call is not at fault.
    Denied,
    /// EC2 says that the id is not well formed, or Kubernetes finds the object invalid.
    Malformed,
    NotFound,
    /// The object is not in the state, or at the version, that the call assumed.
    Conflict,
    /// A snapshot cannot be deleted until its lock ends.
    Locked,
    /// Refused for a reason that repeating the call will not change.
    Refused,
}

impl Cause {
    /// Classifies an error by its code. The HTTP status would mislead, because EC2 throttles with a 503.
    pub fn of_ec2_code(code: &str) -> Self {
        match code {
            "RequestLimitExceeded"
            | "Throttling"
            | "ThrottlingException"
            | "TooManyRequestsException"
            | "PendingSnapshotLimitExceeded" => Self::Throttled,
            "SnapshotCreationPerVolumeRateExceeded" | "ConcurrentSnapshotLimitExceeded" => Self::TooSoon,
            "InternalError" | "InternalFailure" | "ServerInternal" | "Unavailable" | "ServiceUnavailable" => {
                Self::Unavailable
            }
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" | "SnapshotLimitExceeded" => {
                Self::Denied
            }
            "InvalidVolumeID.Malformed" => Self::Malformed,
            "AuthFailure"
            | "ExpiredToken"
            | "ExpiredTokenException"
            | "UnrecognizedClientException"
            | "RequestExpired"
            | "InvalidClientTokenId"
            | "SignatureDoesNotMatch"
            | "OptInRequired"
            | "Blocked" => Self::Unauthenticated,
            "InvalidVolume.NotFound" | "InvalidSnapshot.NotFound" | "InvalidInstanceID.NotFound" => Self::NotFound,
            "IncorrectState"
            | "IncorrectInstanceState"
            | "VolumeInUse"
            | "InvalidAttachment.NotFound"
            | "IdempotentParameterMismatch" => Self::Conflict,
            _ if code.contains("Snapshot") && code.contains("Locked") => Self::Locked,
            _ => Self::Refused,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        if let Some(fix) = &self.fix {
            write!(f, "; {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}

impl Fault {
    pub fn new(cause: Cause, problem: impl Into<String>) -> Self {
        Self { cause, problem: problem.into(), fix: None, retry_after: None }
    }

    pub fn refusal(problem: impl Into<String>) -> Self {
        Self::new(Cause::Refused, problem)
    }

    pub fn fixed_by(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Whether the same call may succeed if it is simply made again later.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Throttled | Cause::TooSoon | Cause::Unavailable)
    }

    /// Whether this kind of fault makes every call fail for a while, whatever the call is about.
    pub fn is_outage(&self) -> bool {
        self.is_transient() || self.cause == Cause::Unauthenticated
    }
}

/// Keeps only the first message for each fix. For example, an expired token fails every call, but should be reported
/// once.
pub fn one_for_each_fix<'a>(faults: impl IntoIterator<Item = &'a Fault>) -> Vec<String> {
    let mut fixes = BTreeSet::new();
    faults
        .into_iter()
        .filter(|fault| fixes.insert(fault.fix.as_ref().unwrap_or(&fault.problem)))
        .map(Fault::to_string)
        .collect()
}
