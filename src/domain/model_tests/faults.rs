//! How failed calls are classified and reported.

use crate::domain::model::{Cause, Fault, one_for_each_fix};

#[test]
fn an_error_of_aws_is_classified_by_its_code() {
    for (cause, codes) in [
        (Cause::Throttled, &["RequestLimitExceeded", "ThrottlingException", "PendingSnapshotLimitExceeded"][..]),
        (Cause::TooSoon, &["SnapshotCreationPerVolumeRateExceeded", "ConcurrentSnapshotLimitExceeded"]),
        (Cause::Unavailable, &["InternalError", "Unavailable", "ServiceUnavailable"]),
        (Cause::Denied, &["UnauthorizedOperation", "AccessDeniedException", "SnapshotLimitExceeded"]),
        (Cause::Malformed, &["InvalidVolumeID.Malformed"]),
        (Cause::Unauthenticated, &["AuthFailure", "ExpiredToken", "RequestExpired", "OptInRequired"]),
        (Cause::NotFound, &["InvalidVolume.NotFound", "InvalidSnapshot.NotFound", "InvalidInstanceID.NotFound"]),
        // A missing attachment must not pass for a missing volume.
        (Cause::Conflict, &["IncorrectState", "VolumeInUse", "InvalidAttachment.NotFound"]),
        (Cause::Locked, &["SnapshotLocked", "InvalidSnapshot.Locked"]),
        (Cause::Refused, &["InvalidSnapshot.InUse", "AccountLocked", "InvalidZone.NotFound", ""]),
    ] {
        for code in codes {
            assert_eq!(Cause::of_ec2_code(code), cause, "{code}");
        }
    }
}

#[test]
fn faults_with_one_fix_are_reported_once() {
    let faults = [
        Fault::refusal("volumes failed").fixed_by("log in"),
        Fault::refusal("pods timed out"),
        Fault::refusal("instances failed").fixed_by("log in"),
        Fault::refusal("pods timed out"),
        Fault::refusal("nodes timed out"),
    ];
    assert_eq!(one_for_each_fix(&faults), ["volumes failed; log in", "pods timed out", "nodes timed out"]);
}
