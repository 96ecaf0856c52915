//! The limits on settings that their types do not express.

use std::time::Duration;

use super::{Config, Span};
use crate::domain::cost::ANY_REGION;

/// `protect` is published in the shared state, which must keep room for a pause.
const MOST_PROTECT_BYTES: usize = 64 << 10;

impl Config {
    /// Returns an error that names the key of the first setting that is out of range.
    pub fn validate(&self) -> Result<(), String> {
        for (key, rate) in [("reads", self.limits.reads), ("writes", self.limits.writes)] {
            within(&format!("limits.{key}.perSecond"), rate.per_second, 0.01, 1000.0)?;
            within(&format!("limits.{key}.burst"), rate.burst.into(), 1.0, 1000.0)?;
        }
        within("untracked.maxShare", self.untracked.max_share, 0.0, 1.0)?;
        for (region, multiple) in &self.prices {
            let has_number = region.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u8>().is_ok());
            if region != ANY_REGION && !(has_number && plain_name(region).is_ok()) {
                return Err(format!("prices: {region:?} is neither a region, such as eu-west-1, nor \"*\""));
            }
            within(&format!("prices.{region}"), *multiple, 0.01, 100.0)?;
        }
        at_least("interval", self.interval, Duration::from_secs(1))?;
        at_least("detach.timeout", self.detach.timeout, Duration::from_secs(1))?;
        at_least("detach.pollInterval", self.detach.poll_interval, Duration::from_millis(100))?;
        at_least("snapshot.retention", self.snapshot.retention, Duration::from_secs(1))?;
        at_least("idle.after", self.idle.after, Duration::from_secs(1))?;
        at_least("idle.warning", self.idle.warning, Duration::from_secs(1))?;
        at_least("idle.retention", self.idle.retention, Duration::from_secs(1))?;
        at_least("leaderElection.leaseDuration", self.leader_election.lease_duration, Duration::from_secs(2))?;

        if serde_json::to_string(&self.protect).expect("it serializes").len() > MOST_PROTECT_BYTES {
            return Err(format!(
                "protect is over the limit of {} KiB; shorten it by using the wildcards * and ?",
                MOST_PROTECT_BYTES >> 10
            ));
        }
        // A regular expression or a comma-separated list would silently protect nothing.
        let patterns = (self.protect.namespaces.iter().map(|name| ("protect.namespaces", name)))
            .chain(self.protect.storage_classes.iter().map(|name| ("protect.storageClasses", name)))
            .chain(self.idle.namespaces.iter().map(|name| ("idle.namespaces", name)));
        for (key, pattern) in patterns {
            plain_name(&pattern.replace(['*', '?'], "x")).map_err(|_| {
                format!(
                    "{key}: {pattern:?} is not a name; give one name, in lower case, with no wildcard except * and ?"
                )
            })?;
        }
        let names = [("leaderElection.namespace", self.leader_election.namespace.as_str())]
            .into_iter()
            .chain(self.region.iter().map(|name| ("region", name.as_str())));
        for (key, name) in names {
            plain_name(name).map_err(|why| format!("{key}: {why}"))?;
        }
        match &self.cluster_name {
            Some(name) if name.is_empty() || name.trim() != name => {
                Err(format!("clusterName: {name:?} is not a cluster's name; use null to have it detected"))
            }
            _ => Ok(()),
        }
    }
}

/// Accepts what could be the name of a Kubernetes object or an AWS region.
pub fn plain_name(name: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        Ok(name.to_owned())
    } else {
        Err(format!("{name:?} is not a name; give one exact name, in lower case, with no pattern"))
    }
}

fn within(key: &str, value: f64, least: f64, most: f64) -> Result<(), String> {
    if (least..=most).contains(&value) {
        Ok(())
    } else {
        Err(format!("{key}: {value} is not between {least} and {most}"))
    }
}

fn at_least(key: &str, value: Span, least: Duration) -> Result<(), String> {
    if value.0 >= least { Ok(()) } else { Err(format!("{key}: {value} is under the minimum of {}", Span(least))) }
}
