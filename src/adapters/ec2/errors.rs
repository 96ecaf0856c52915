//! Turns the SDK's errors into faults that say what to fix.

use std::{error::Error, time::Instant};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use super::Ec2;
use crate::domain::{
    model::{AwsAction, Cause, Fault},
    text::root_cause,
};

/// The calls that send `IncludeManagedResources`. Some endpoints do not know that parameter.
const CALLS_WITH_INCLUDE_MANAGED: [AwsAction; 2] = [AwsAction::DescribeVolumes, AwsAction::DescribeInstances];

impl Ec2 {
    pub(super) fn fault<E: ProvideErrorMetadata + Error + 'static>(
        &self,
        action: AwsAction,
        error: &SdkError<E>,
    ) -> Fault {
        if error.code() == Some("UnknownParameter") && CALLS_WITH_INCLUDE_MANAGED.contains(&action) {
            self.include_managed_refused_at.set(Some(Instant::now()));
            let message = format!("the endpoint has no IncludeManagedResources, so {action} is asked again without it");
            return Fault::new(Cause::Unavailable, message);
        }
        let fault = self.classify(action, error);
        // The Price List may be in another region. If it rejects the credentials, they may still be good in this
        // region.
        if action == AwsAction::GetProducts { fault } else { self.rotation.note(fault) }
    }

    fn classify<E: ProvideErrorMetadata + Error + 'static>(&self, action: AwsAction, error: &SdkError<E>) -> Fault {
        if let Some(code) = error.code() {
            let is_server_error = error.raw_response().is_some_and(|response| response.status().is_server_error());
            return refusal(action, code, error.message().unwrap_or_default(), is_server_error);
        }
        let login_advice = self.clients.borrow().login_advice.clone();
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
                login_advice.as_deref().unwrap_or("renew them or check the profile"),
            ),
            None => (
                Cause::Unavailable,
                format!(
                    "{action} got no answer from {} at {} ({})",
                    action.service().to_uppercase(),
                    self.endpoint_or_region,
                    root_cause(error)
                ),
                "check the network, the region and AWS_ENDPOINT_URL",
            ),
        };
        Fault::new(cause, problem).fixed_by(fix)
    }
}

/// The fault for an error code that AWS returned.
fn refusal(action: AwsAction, code: &str, detail: &str, is_server_error: bool) -> Fault {
    let cause = match Cause::of_ec2_code(code) {
        Cause::Refused if is_server_error => Cause::Unavailable,
        cause => cause,
    };
    let (problem, fix) = match (code, action) {
        ("UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException", _) => {
            let tagging = matches!(action, AwsAction::CreateSnapshot | AwsAction::CreateVolume);
            let also = if tagging { ", and ec2:CreateTags for tagging on creation," } else { "" };
            (
                format!("AWS denied {action}{}", reason_in(detail).map(|why| format!(" ({why})")).unwrap_or_default()),
                format!("add {}:{action}{also} to the IAM policy", action.service()),
            )
        }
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

/// Takes from a denial who was denied, and by which kind of policy. Leaves out the resource and the encoded message at
/// the end, so that one missing permission gives the same text for every volume.
fn reason_in(detail: &str) -> Option<String> {
    let text = detail[detail.find("User: ")?..].split(" Encoded authorization").next()?;
    let text = match text.split_once(" on resource: ") {
        Some((who, rest)) => format!("{who} {}", rest.split_once(' ').map_or("", |(_, why)| why)),
        None => text.to_owned(),
    };
    Some(text.trim_end_matches([' ', '.']).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_names_the_principal_and_the_policy_and_reads_the_same_for_every_volume() {
        let denial = |volume: &str| {
            let detail = format!(
                "You are not authorized to perform this operation. User: arn:aws:iam::1:user/sre is not authorized to \
                 perform: ec2:DeleteVolume on resource: arn:aws:ec2:us-east-1:1:volume/{volume} with an explicit deny \
                 in a service control policy. Encoded authorization failure message: x7Gq{volume}"
            );
            refusal(AwsAction::DeleteVolume, "UnauthorizedOperation", &detail, false).problem
        };
        let expected = "AWS denied DeleteVolume (User: arn:aws:iam::1:user/sre is not authorized to perform: \
                        ec2:DeleteVolume with an explicit deny in a service control policy)";
        assert_eq!([denial("vol-1"), denial("vol-2")], [expected; 2]);
        assert_eq!(
            refusal(AwsAction::DeleteVolume, "UnauthorizedOperation", "x7Gq", false).problem,
            "AWS denied DeleteVolume"
        );
    }
}
