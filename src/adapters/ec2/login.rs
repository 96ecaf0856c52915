//! What a person must do when the credentials of a profile cannot be loaded.

/// How many `source_profile` links are followed. The limit ends the search if profiles name each other in a circle.
const LONGEST_CHAIN: usize = 8;

/// Says how to log in for this profile. Returns None if the profile needs neither a login nor an MFA code.
pub async fn advice(profile: Option<&str>) -> Option<String> {
    let selected = profile.map(|name| name.to_owned().into());
    let (disk, environment, files) = Default::default();
    let profiles = aws_config::profile::load(&disk, &environment, &files, selected).await.ok()?;
    let first = profiles.get_profile(profiles.selected_profile());
    let chain = std::iter::successors(first, |profile| profiles.get_profile(profile.get("source_profile")?));
    chain.take(LONGEST_CHAIN).find_map(|profile| {
        let has = |key| profile.get(key).is_some();
        if has("mfa_serial") {
            return Some(format!(
                "the profile {} has mfa_serial, and the janitor cannot ask for a code; run \
                 eval \"$(aws configure export-credentials --profile {} --format env)\", and leave out --profile",
                profile.name(),
                shlex::try_quote(profiles.selected_profile()).ok()?
            ));
        }
        let words = if has("sso_session") || has("sso_start_url") {
            "sso login"
        } else if has("login_session") {
            "login"
        } else {
            return None;
        };
        Some(format!("renew the session with: aws {words} --profile {}", shlex::try_quote(profile.name()).ok()?))
    })
}
