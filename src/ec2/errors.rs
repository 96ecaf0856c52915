//! Turns the SDK's errors into faults that say what to fix.

use std::{error::Error, time::Instant};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use super::Ec2;
use crate::{
    ports::{Cause, Ec2Action, Fault},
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
        match chain.find_map(|error| error.downcast_ref::<CredentialsError>()) {
            Some(CredentialsError::ProviderTimedOut(_)) => Fault::new(
                Cause::Unavailable,
                "fetching AWS credentials timed out; check their source, or pass --profile",
            ),
            Some(CredentialsError::CredentialsNotLoaded(_)) => Fault::new(
                Cause::Unauthenticated,
                "no AWS credentials were found; set AWS_PROFILE or AWS_ACCESS_KEY_ID, pass --profile, or give the host or pod a role",
            ),
            Some(other) => Fault::new(
                Cause::Unauthenticated,
                format!(
                    "the AWS credentials cannot be loaded ({}); renew them or check the profile",
                    root_cause(other)
                ),
            ),
            None => Fault::new(
                Cause::Unavailable,
                format!(
                    "{action} got no answer from EC2 at {} ({}); check the network, the region and AWS_ENDPOINT_URL",
                    self.whereabouts,
                    root_cause(error)
                ),
            ),
        }
    }
}

fn refusal(action: Ec2Action, code: &str, detail: &str, is_server_error: bool) -> Fault {
    let cause = match Cause::of_ec2_code(code) {
        Cause::Refused if is_server_error => Cause::Unavailable,
        cause => cause,
    };
    let message = match (code, action) {
        // AWS's own text is an encoded blob.
        ("UnauthorizedOperation", Ec2Action::CreateSnapshot | Ec2Action::CreateVolume) => {
            format!(
                "AWS denied {action}; add ec2:{action}, and ec2:CreateTags for tagging on creation, to the IAM policy"
            )
        }
        ("UnauthorizedOperation", _) => format!("AWS denied {action}; add ec2:{action} to the IAM policy"),
        ("SnapshotLimitExceeded", _) => {
            "the account has reached its quota of snapshots; delete some, or have AWS raise it".into()
        }
        ("RequestExpired", _) => {
            format!("AWS rejected {action} as expired; renew the credentials, or synchronise this host's clock")
        }
        ("ExpiredToken", _) => {
            format!("AWS rejected {action} because the session token has expired; renew the credentials")
        }
        _ if cause == Cause::Unauthenticated => format!(
            "AWS rejected the credentials for {action} ({code}); check that they are current and for this region"
        ),
        _ => format!("{action} failed with {code}: {detail}"),
    };
    Fault::new(cause, message)
}
