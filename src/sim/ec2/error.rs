//! The errors that EC2 answers with.

use std::fmt;

use strum::Display;

use crate::domain::model::{Cause, Fault, Volume};

/// An error code of EC2. It displays as EC2 spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum Code {
    #[strum(to_string = "InvalidAttachment.NotFound")]
    AttachmentNotFound,
    ConcurrentSnapshotLimitExceeded,
    FilterLimitExceeded,
    IdempotentParameterMismatch,
    IncorrectState,
    #[strum(to_string = "InvalidInstanceID.NotFound")]
    InstanceNotFound,
    InvalidParameterCombination,
    InvalidParameterValue,
    OperationNotPermitted,
    PendingSnapshotLimitExceeded,
    RequestLimitExceeded,
    SnapshotCreationPerVolumeRateExceeded,
    #[strum(to_string = "InvalidSnapshot.NotFound")]
    SnapshotNotFound,
    TagLimitExceeded,
    UnauthorizedOperation,
    Unavailable,
    VolumeInUse,
    #[strum(to_string = "InvalidVolumeID.Malformed")]
    VolumeMalformed,
    #[strum(to_string = "InvalidVolume.NotFound")]
    VolumeNotFound,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(super) fn not_found(code: Code, id: impl fmt::Display) -> Self {
        Self::new(code, format!("The resource '{id}' does not exist."))
    }

    pub(super) fn incorrect_state(volume: &Volume) -> Self {
        Self::new(Code::IncorrectState, format!("The volume '{}' is {}.", volume.id, volume.state))
    }

    pub(super) fn in_use(volume: &Volume) -> Self {
        let instance = volume.attachments.iter().find_map(|attachment| attachment.instance.as_ref());
        let holder = instance.map_or("a task", |instance| instance.as_str());
        Self::new(Code::VolumeInUse, format!("Volume {} is currently attached to {holder}", volume.id))
    }
}

/// Classifies an error, for callers that use the model without the EC2 adapter.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let cause = match error.code {
            Code::RequestLimitExceeded | Code::PendingSnapshotLimitExceeded => Cause::Throttled,
            Code::UnauthorizedOperation => Cause::Denied,
            Code::VolumeMalformed => Cause::Malformed,
            Code::Unavailable => Cause::Unavailable,
            Code::SnapshotCreationPerVolumeRateExceeded | Code::ConcurrentSnapshotLimitExceeded => Cause::TooSoon,
            Code::VolumeNotFound | Code::InstanceNotFound | Code::SnapshotNotFound => Cause::NotFound,
            Code::IncorrectState | Code::AttachmentNotFound | Code::VolumeInUse => Cause::Conflict,
            Code::FilterLimitExceeded
            | Code::IdempotentParameterMismatch
            | Code::InvalidParameterCombination
            | Code::InvalidParameterValue
            | Code::OperationNotPermitted
            | Code::TagLimitExceeded => Cause::Refused,
        };
        Fault::new(cause, format!("{}: {}", error.code, error.message))
    }
}
