//! Finds the kubeconfig, credentials and environment that the packaged systemd units give the service, so that root's
//! commands on that host use them too.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

const SETTINGS: &str = "/etc/ebs-janitor";
const JOURNAL: &str = "/var/lib/ebs-janitor";
const CREDENTIALS_FILE: &str = "AWS_SHARED_CREDENTIALS_FILE";
/// If the user has set any of these variables, the user has chosen the credentials. Then none of these variables is
/// taken from the service.
const CREDENTIAL_VARIABLES: [&str; 9] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    CREDENTIALS_FILE,
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
];

/// The folder that holds the settings of this host's service.
pub struct Host(PathBuf);

impl Host {
    /// Returns None unless the service is set up on this host and this user may read its kubeconfig.
    pub fn of_the_service() -> Option<Self> {
        let host = Self(SETTINGS.into());
        if File::open(host.kubeconfig()).is_ok() { Some(host) } else { None }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    /// The service's environment variables that this process lacks. `profiles` are the AWS profiles on the command
    /// line.
    pub fn variables(&self, profiles: &[String], is_set: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let text = fs::read_to_string(self.0.join("environment")).unwrap_or_default();
        let assignments = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
        let assigned = Vec::from_iter(assignments.filter_map(|line| {
            let (name, value) = line.split_once('=')?;
            Some((name.trim().to_owned(), shlex::split(value)?.join(" ")))
        }));
        let credentials = Some(self.0.join("aws-credentials")).filter(|path| path.exists());
        let credentials = credentials.map(|path| (CREDENTIALS_FILE.to_owned(), path.display().to_string()));
        // The commands that the janitor suggests name the service's profile. That profile needs the service's files, so
        // naming it does not count as choosing other credentials.
        let is_foreign = |profile: &String| !assigned.contains(&("AWS_PROFILE".into(), profile.clone()));
        let has_chosen = profiles.iter().any(is_foreign) || CREDENTIAL_VARIABLES.iter().any(|name| is_set(name));
        let is_set = |name: &str| is_set(name) || (name == "AWS_REGION" && is_set("AWS_DEFAULT_REGION"));
        let is_lacking =
            |name: &str| !(name.is_empty() || is_set(name) || (has_chosen && CREDENTIAL_VARIABLES.contains(&name)));
        credentials.into_iter().chain(assigned).filter(|(name, _)| is_lacking(name)).collect()
    }
}

/// The folder of the service's journal, if this user may read it.
pub fn journal_folder() -> Option<PathBuf> {
    Some(Path::new(JOURNAL)).filter(|folder| folder.read_dir().is_ok()).map(Path::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(profile: Option<&str>, set: &[&str]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let text =
            "# a=b\r\n\r\nHTTPS_PROXY=http://proxy:3128\r\n AWS_REGION = \"eu-west-1\"\nAWS_PROFILE='the service'\n";
        fs::write(folder.path().join("environment"), text).unwrap();
        fs::write(folder.path().join("aws-credentials"), "").unwrap();
        let all = Host(folder.path().into())
            .variables(&Vec::from_iter(profile.map(str::to_owned)), |name| set.contains(&name));
        all.iter()
            .map(|(name, value)| format!("{name}={}", value.replace(folder.path().to_str().unwrap(), "")))
            .collect()
    }

    #[test]
    fn a_command_gets_the_services_credentials_and_environment() {
        let expected = [
            "AWS_SHARED_CREDENTIALS_FILE=/aws-credentials",
            "HTTPS_PROXY=http://proxy:3128",
            "AWS_REGION=eu-west-1",
            "AWS_PROFILE=the service",
        ];
        assert_eq!(variables(None, &[]), expected);
        assert_eq!(variables(Some("the service"), &[]), expected);
    }

    #[test]
    fn what_the_person_has_set_wins_and_credentials_are_never_mixed() {
        assert_eq!(variables(None, &["AWS_ACCESS_KEY_ID", "HTTPS_PROXY"]), ["AWS_REGION=eu-west-1"]);
        assert_eq!(variables(Some("mine"), &["AWS_DEFAULT_REGION"]), ["HTTPS_PROXY=http://proxy:3128"]);
    }
}
