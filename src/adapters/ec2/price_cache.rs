//! Keeps a region's prices in the user's cache folder, so that each command need not ask for them.

use std::{fs, io, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::domain::{cost::PriceTable, model::Timestamp};

#[derive(Serialize, Deserialize)]
struct Cached {
    fetched: Timestamp,
    table: PriceTable,
}

fn path(region: &str) -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("ebs-janitor").join(format!("prices-v1-{}.json", region.replace('/', "-"))))
}

/// The cached prices, and when they were fetched. None if the file is missing or damaged, and then the caller fetches
/// them again.
pub fn read(region: &str) -> Option<(PriceTable, Timestamp)> {
    let Cached { fetched, table } = serde_json::from_slice(&fs::read(path(region)?).ok()?).ok()?;
    Some((table, fetched))
}

pub fn write(region: &str, table: &PriceTable, fetched: Timestamp) -> io::Result<()> {
    let path = path(region).ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(path.parent().expect("the cache file is in a folder"))?;
    fs::write(path, serde_json::to_vec(&Cached { fetched, table: table.clone() })?)
}
