//! Reads the files that a user supplies, such as the configuration and a saved plan.

use std::{fs::File, io::Read, path::Path};

use crate::domain::{policy::Config, stored::plan::ReviewedPlan};

pub const DEFAULT_CONFIG: &str = "/etc/ebs-janitor/config.yaml";
const CONFIG_LIMIT_MIB: u64 = 1;
const PLAN_LIMIT_MIB: u64 = 128;

/// Reads a file of at most `limit_mib`, in UTF-8 or as its byte-order mark says.
pub fn read(path: &Path, limit_mib: u64) -> Result<String, String> {
    let limit = limit_mib << 20;
    let too_large = || format!("it is over the limit of {limit_mib} MiB");
    let file = File::open(path).map_err(|error| error.to_string())?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(too_large());
    }
    // A pipe has no length to check beforehand.
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > limit {
        return Err(too_large());
    }
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if has_errors {
        return Err("it is not UTF-8 text; save it as UTF-8".into());
    }
    Ok(text.into_owned())
}

pub fn config(path: Option<&Path>) -> Result<Config, String> {
    let path = match path {
        Some(path) => path,
        // The defaults apply only if the file is known not to exist. A file that cannot be seen is an error, because
        // the defaults may protect fewer volumes than the file does.
        None if matches!(Path::new(DEFAULT_CONFIG).try_exists(), Ok(false)) => return Ok(Config::default()),
        None => Path::new(DEFAULT_CONFIG),
    };
    read(path, CONFIG_LIMIT_MIB)
        .and_then(|text| Config::parse(&text))
        .map_err(|why| format!("{}: {why}", path.display()))
}

pub fn plan(path: &Path) -> Result<ReviewedPlan, String> {
    let plan = read(path, PLAN_LIMIT_MIB).and_then(|text| ReviewedPlan::parse(&text));
    plan.map_err(|why| format!("the plan {} is refused: {why}", path.display()))
}
