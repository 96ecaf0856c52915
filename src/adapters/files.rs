//! The files that users bring.

use std::{fs::File, io::Read, path::Path};

use crate::domain::{policy::Config, stored::plan::ReviewedPlan};

pub const DEFAULT_CONFIG: &str = "/etc/ebs-janitor/config.yaml";
const CONFIG_LIMIT_MIB: u64 = 1;
const PLAN_LIMIT_MIB: u64 = 128;

/// Reads a file of at most `limit_mib`, in UTF-8 or as its byte-order mark says.
pub fn read(path: &Path, limit_mib: u64) -> Result<String, String> {
    let (limit, too_large) = (limit_mib << 20, || format!("it is over the limit of {limit_mib} MiB"));
    let file = File::open(path).map_err(|error| error.to_string())?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(too_large());
    }
    // A pipe has no length to check beforehand.
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > limit {
        return Err(too_large());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err("it is not UTF-8 text; save it as UTF-8".into()),
    }
}

pub fn config(path: Option<&Path>) -> Result<Config, String> {
    let path = match path {
        Some(path) => path,
        // A file that may exist but cannot be seen is an error: the defaults protect less.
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
