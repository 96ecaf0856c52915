//! Turns kube's errors into faults that say what to fix.

use std::time::Duration;

use kube::{client::AuthError, config::KubeconfigError};

use super::Cluster;
use crate::{
    model::MINUTE,
    ports::{Cause, Fault},
    text::root_cause,
};

impl Cluster {
    pub(super) fn fault(&self, what: &str, error: &kube::Error) -> Fault {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::Auth(error) => return Fault::new(Cause::Unauthenticated, unusable_credentials(error)),
            kube::Error::SerdeError(error) => return undecodable(what, error),
            other => {
                self.connection.rotation.note_broken_connection();
                return self.unreachable(&root_cause(other));
            }
        };
        let cause = match status.code {
            401 => {
                return Fault::new(
                    Cause::Unauthenticated,
                    "Kubernetes rejected the credentials in the kubeconfig, which may have expired; renew them",
                );
            }
            // Admission webhooks and Terminating namespaces answer 403 too, in their own words.
            403 if status.message.contains(" cannot ") => {
                return Fault::new(
                    Cause::Denied,
                    format!(
                        "Kubernetes denied {what}; grant it through RBAC (ebs-janitor doctor lists what is missing)"
                    ),
                );
            }
            403 => Cause::Denied,
            404 => Cause::NotFound,
            // A failed test in a patch, or another object's UID in one, is reported as invalid.
            409 | 410 => Cause::Conflict,
            422 if what.starts_with("patch") => Cause::Conflict,
            429 => Cause::Throttled,
            408 | 500.. => Cause::Unavailable,
            _ => Cause::Refused,
        };
        let detail = status.message.lines().next().unwrap_or_default();
        let seconds = status.details.as_ref().map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
        Fault {
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds.into()).min(MINUTE)),
            ..Fault::new(cause, format!("Kubernetes answered {what} with {}: {detail}", status.code))
        }
    }

    pub(super) fn unreachable(&self, detail: &str) -> Fault {
        Fault::new(
            Cause::Unavailable,
            format!(
                "the Kubernetes API at {} cannot be reached ({detail}); check the network and the kubeconfig",
                self.connection.server
            ),
        )
    }
}

/// Gives the position alone: serde's own message quotes the text.
pub fn undecodable(what: &str, error: &serde_json::Error) -> Fault {
    let cause = if error.is_eof() { Cause::Unavailable } else { Cause::Refused };
    Fault::new(
        cause,
        format!(
            "the answer to {what} cannot be decoded at column {}; check that the kubeconfig names an API server",
            error.column()
        ),
    )
}

pub fn unusable_kubeconfig(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::FindPath => "no kubeconfig was found; pass --kubeconfig or set KUBECONFIG".into(),
        KubeconfigError::ReadConfig(cause, path) => {
            format!("the kubeconfig {} cannot be read ({cause}); pass --kubeconfig or set KUBECONFIG", path.display())
        }
        KubeconfigError::LoadContext(name) => {
            format!("the kubeconfig has no context {name:?}; pass another with --context")
        }
        // The parser's message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => "the kubeconfig is not valid YAML; check it with kubectl config view".into(),
        other => format!("the kubeconfig cannot be used ({other}); check it with kubectl config view"),
    }
}

pub fn unusable_credentials(error: &AuthError) -> String {
    let detail = match error {
        // Its standard output may hold a token.
        AuthError::AuthExecRun { out, .. } => {
            format!(
                "its plugin said: {}",
                String::from_utf8_lossy(&out.stderr).trim().lines().last().unwrap_or_default()
            )
        }
        other => other.to_string(),
    };
    format!("the kubeconfig's credentials cannot be loaded ({detail}); log in again")
}
