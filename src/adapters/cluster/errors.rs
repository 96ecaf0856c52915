//! Turns kube's errors into faults that say what to fix.

use std::{error::Error, time::Duration};

use kube::{client::AuthError, config::KubeconfigError};

use super::Cluster;
use crate::domain::{
    model::{Cause, Fault, MINUTE},
    text::root_cause,
};

/// The API server's words for a refusal by a ValidatingAdmissionPolicy, and by an admission webhook.
const ADMISSION_REFUSALS: [&str; 2] = ["denied request", "denied the request"];

impl Cluster {
    pub(super) fn fault(&self, what: &str, error: &kube::Error) -> Fault {
        // When kube runs an exec plugin again and the plugin fails, that error is wrapped in other errors.
        let mut chain = std::iter::successors(Some(error as &(dyn Error + 'static)), |error| (*error).source());
        if let Some(error) = chain.find_map(|error| error.downcast_ref::<AuthError>()) {
            return unusable_credentials(error, None);
        }
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::SerdeError(error) => return undecodable(what, error),
            other => {
                self.connection.rotation.note_broken_connection();
                return self.unreachable(&root_cause(other));
            }
        };
        let cause = match status.code {
            401 => {
                let problem = "Kubernetes rejected the credentials in the kubeconfig, which may have expired";
                return Fault::new(Cause::Unauthenticated, problem).fixed_by("renew them");
            }
            // An admission policy answers 422 by default, and a webhook any code. Asking again changes nothing.
            ..500 if ADMISSION_REFUSALS.iter().any(|words| status.message.contains(words)) => Cause::Denied,
            // RBAC's refusals contain the word "cannot". A Terminating namespace also answers 403, in other words.
            403 if status.message.contains(" cannot ") => {
                let fix = "grant it through RBAC (ebs-janitor doctor lists what is missing)";
                return Fault::new(Cause::Denied, format!("Kubernetes denied {what}")).fixed_by(fix);
            }
            403 => Cause::Denied,
            404 => Cause::NotFound,
            409 | 410 => Cause::Conflict,
            422 => Cause::Malformed,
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
        let problem = format!("the Kubernetes API at {} cannot be reached ({detail})", self.connection.server);
        Fault::new(Cause::Unavailable, problem).fixed_by("check the network and the kubeconfig")
    }
}

/// The fault for a reply that cannot be decoded. It gives only the position, because serde's own message quotes the
/// reply, which may hold secrets.
pub fn undecodable(what: &str, error: &serde_json::Error) -> Fault {
    let cause = if error.is_eof() { Cause::Unavailable } else { Cause::Refused };
    Fault::new(cause, format!("the answer to {what} cannot be decoded at column {}", error.column()))
        .fixed_by("check that the kubeconfig names an API server")
}

pub fn unusable_kubeconfig(error: &KubeconfigError) -> Fault {
    let name_one = "pass --kubeconfig or set KUBECONFIG";
    let view = "check it with kubectl config view";
    let (problem, fix) = match error {
        KubeconfigError::FindPath => ("no kubeconfig was found".into(), name_one),
        KubeconfigError::ReadConfig(cause, path) => {
            (format!("the kubeconfig {} cannot be read ({cause})", path.display()), name_one)
        }
        KubeconfigError::LoadContext(name) => {
            (format!("the kubeconfig has no context {name:?}"), "pass another with --context")
        }
        // The parser's message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => ("the kubeconfig is not valid YAML".into(), view),
        other => (format!("the kubeconfig cannot be used ({other})"), view),
    };
    Fault::refusal(problem).fixed_by(fix)
}

/// The fault for credentials that cannot be loaded. It never quotes a plugin's standard output, which may hold a token.
pub fn unusable_credentials(error: &AuthError, plugin: Option<&str>) -> Fault {
    let plugin = plugin.map_or("its plugin".into(), |command| format!("its plugin {command}"));
    let (detail, fix) = match error {
        AuthError::AuthExecRun { out, .. } => {
            let said =
                String::from_utf8_lossy(&out.stderr).trim().lines().last().map(|line| format!(", and said: {line}"));
            (format!("{plugin} ended with {}{}", out.status, said.unwrap_or_default()), "log in again")
        }
        AuthError::AuthExecStart(why) => {
            (format!("{plugin} cannot be run: {why}"), "install it, or put it on the PATH")
        }
        AuthError::AuthExecParse(_) | AuthError::ExecPluginFailed => {
            (format!("{plugin} printed no ExecCredential"), "run it by hand, and see what else it prints")
        }
        AuthError::AuthExec(_) | AuthError::ParseTokenKey(_) => ("its auth-provider failed".into(), "log in again"),
        other => (other.to_string(), "log in again"),
    };
    Fault::new(Cause::Unauthenticated, format!("the kubeconfig's credentials cannot be loaded ({detail})"))
        .fixed_by(fix)
}
