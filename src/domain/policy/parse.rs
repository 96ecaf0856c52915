//! The configuration as text.

use serde::{Deserialize, de::IgnoredAny};

use crate::domain::{policy::Config, yaml};

/// The keys for which it matters whether the file sets them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stated {
    snapshot: StatedOfSnapshots,
    leader_election: StatedOfElection,
}

#[derive(Default, Deserialize)]
struct StatedOfElection {
    namespace: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct StatedOfSnapshots {
    retention: Option<IgnoredAny>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Config, String> {
        let mut config: Config = yaml::parse(text)?;
        let stated: Stated = yaml::parse(text)?;
        config.snapshot.states_retention = stated.snapshot.retention.is_some();
        config.leader_election.states_namespace = stated.leader_election.namespace.is_some();
        config.validate()?;
        Ok(config)
    }

    pub fn schema() -> String {
        serde_json::to_string_pretty(&schemars::schema_for!(Config)).expect("the schema serializes") + "\n"
    }
}
