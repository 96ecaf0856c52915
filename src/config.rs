//! Finds and reads the configuration file.

use std::path::Path;

use serde::{Deserialize, de::IgnoredAny};

use crate::{policy::Config, text, yaml};

pub const DEFAULT_PATH: &str = "/etc/ebs-janitor/config.yaml";
const LIMIT_MIB: u64 = 1;

pub fn load(path: Option<&Path>) -> Result<Config, String> {
    let path = match path {
        Some(path) => path,
        // A file that may exist but cannot be seen is an error: the defaults protect less.
        None if matches!(Path::new(DEFAULT_PATH).try_exists(), Ok(false)) => return Ok(Config::default()),
        None => Path::new(DEFAULT_PATH),
    };
    text::read_file(path, LIMIT_MIB).and_then(|text| parse(&text)).map_err(|why| format!("{}: {why}", path.display()))
}

/// The keys for which it matters whether the file sets them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stated {
    snapshot: StatedOfSnapshots,
}

#[derive(Default, Deserialize)]
struct StatedOfSnapshots {
    retention: Option<IgnoredAny>,
}

pub fn parse(text: &str) -> Result<Config, String> {
    let mut config: Config = yaml::parse(text)?;
    config.snapshot.states_retention = yaml::parse::<Stated>(text)?.snapshot.retention.is_some();
    config.validate()?;
    Ok(config)
}

pub fn schema() -> String {
    serde_json::to_string_pretty(&schemars::schema_for!(Config)).expect("the schema serializes") + "\n"
}
