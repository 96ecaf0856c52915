//! Turns the SDK's errors into faults that say what to fix.

use std::{error::Error, time::Instant};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use super::Ec2;
use crate::domain::{
    model::{Cause, Ec2Action, Fault},
    text::root_cause,
};

/// The calls that have a parameter which some endpoints lack.
const TAKE_MANAGED: [Ec2Action; 2] = [Ec2Action::DescribeVolumes, Ec2Action::DescribeInstances];

impl Ec2 {
    pub(super) fn fault<E: ProvideErrorMetadata + Error + 'static>(
        &self,
        action: Ec2Action,
        error: &SdkError<E>,
    ) -> Fault {
        if error.code() == Some("UnknownParameter") && TAKE_MANAGED.contains(&action) {
            self.refused_managed.set(Some(Instant::now()));
            let message = format!("the endpoint has no IncludeManagedResources, so {action} is asked again without it");
            return Fault::new(Cause::Unavailable, message);
        }
        self.rotation.note(self.classify(action, error))
    }

    fn classify<E: ProvideErrorMetadata + Error + 'static>(&self, action: Ec2Action, error: &SdkError<E>) -> Fault {
        if let Some(code) = error.code() {
            let is_server_error = error.raw_response().is_some_and(|response| response.status().is_server_error());
            return refusal(action, code, error.message().unwrap_or_default(), is_server_error);
        }
        let mut chain = std::iter::successors(Some(error as &(dyn Error + 'static)), |error| (*error).source());
        let (cause, problem, fix) = match chain.find_map(|error| error.downcast_ref::<CredentialsError>()) {
            Some(CredentialsError::ProviderTimedOut(_)) => (
                Cause::Unavailable,
                "fetching AWS credentials timed out".into(),
                "check their source, or pass --profile",
            ),
            Some(CredentialsError::CredentialsNotLoaded(_)) => (
                Cause::Unauthenticated,
                "no AWS credentials were found".into(),
                "set AWS_PROFILE or AWS_ACCESS_KEY_ID, pass --profile, or give the host or pod a role",
            ),
            Some(other) => (
                Cause::Unauthenticated,
                format!("the AWS credentials cannot be loaded ({})", root_cause(other)),
                "renew them or check the profile",
            ),
            None => (
                Cause::Unavailable,
                format!("{action} got no answer from EC2 at {} ({})", self.whereabouts, root_cause(error)),
                "check the network, the region and AWS_ENDPOINT_URL",
            ),
        };
        Fault::new(cause, problem).fixed_by(fix)
    }
}

fn refusal(action: Ec2Action, code: &str, detail: &str, is_server_error: bool) -> Fault {
    let cause = match Cause::of_ec2_code(code) {
        Cause::Refused if is_server_error => Cause::Unavailable,
        cause => cause,
    };
    let (problem, fix) = match (code, action) {
        // AWS's own text is an encoded blob.
        ("UnauthorizedOperation", Ec2Action::CreateSnapshot | Ec2Action::CreateVolume) => (
            format!("AWS denied {action}"),
            format!("add ec2:{action}, and ec2:CreateTags for tagging on creation, to the IAM policy"),
        ),
        ("UnauthorizedOperation", _) => (format!("AWS denied {action}"), format!("add ec2:{action} to the IAM policy")),
        ("SnapshotLimitExceeded", _) => {
            ("the account has reached its quota of snapshots".into(), "delete some, or have AWS raise it".into())
        }
        ("RequestExpired", _) => (
            format!("AWS rejected {action} as expired"),
            "renew the credentials, or synchronise this host's clock".into(),
        ),
        ("ExpiredToken", _) => {
            (format!("AWS rejected {action} because the session token has expired"), "renew the credentials".into())
        }
        _ if cause == Cause::Unauthenticated => (
            format!("AWS rejected the credentials for {action} ({code})"),
            "check that they are current and for this region".into(),
        ),
        _ => return Fault::new(cause, format!("{action} failed with {code}: {detail}")),
    };
    Fault::new(cause, problem).fixed_by(fix)
}
