//! `history`: what this host's journal holds. It connects to nothing.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, ErrorKind},
    path::Path,
};

use clap::Args;
use serde::Serialize;

use super::{
    Failure,
    args::Global,
    output::{Format, print, write_json},
};
use crate::{
    adapters::journal,
    domain::{
        recovery::Name,
        text::{count, printable},
    },
    views::history::{History, Record},
};

const EXAMPLES: &str = "\
Each janitor journals only what it did itself, so after a failover ask every host.

Examples:
  ebs-janitor history                          Everything, oldest first
  ebs-janitor history vol-0123456789abcdef0    One volume, with the evidence
  ebs-janitor history shop/data -o json        Every volume that a claim has had, in full
  sudo env STATE_DIRECTORY=/var/lib/ebs-janitor ebs-janitor history    The systemd service's journal";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Query {
    /// Only this volume: its id, its PV, or NAMESPACE/CLAIM
    #[arg(value_name = "VOLUME")]
    name: Option<Name>,

    /// Also show the writes that only keep track of progress and of the budget
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    schema_version: u32,
    folder: &'a str,
    skipped_lines: usize,
    entries: &'a [Record],
}

pub fn run(global: &Global, query: Query) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json])?;
    let folder = journal::folder(global.load_config()?.state_dir.as_deref()).map_err(Failure::run)?;
    let mut history = History::new(query.name.clone(), query.all);
    let skipped_lines = read(&folder, &mut history)?;

    let folder = &folder.display().to_string();
    let about = query.name.map(|name| format!(" about {name}")).unwrap_or_default();
    print(|out| match global.output {
        Format::Json => {
            write_json(out, &Document { schema_version: 1, folder, skipped_lines, entries: &history.records })
        }
        _ if history.records.is_empty() => writeln!(
            out,
            "The journal in {} has nothing{about}.\n\
             Each janitor journals only what it did itself, so ask every host that has led. For the systemd service:\n    \
             sudo env STATE_DIRECTORY=/var/lib/ebs-janitor ebs-janitor history",
            printable(folder)
        ),
        _ => history.write_table(out),
    })
}

/// Returns how many lines it passed over.
fn read(folder: &Path, history: &mut History) -> Result<usize, Failure> {
    let unreadable = |path: &Path, error| Failure::run(format!("{} cannot be read: {error}", path.display()));
    // All are opened first, so that a rotation during the reading changes nothing.
    let files: Vec<_> = journal::files(folder).into_iter().map(|path| (File::open(&path), path)).collect();
    let mut total = 0;
    for (file, path) in files {
        let file = match file {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file.map_err(|error| unreadable(&path, error))?,
        };
        let mut skipped: BTreeMap<&str, usize> = BTreeMap::new();
        for line in BufReader::new(file).split(b'\n') {
            if let Err(why) = history.read(&line.map_err(|error| unreadable(&path, error))?) {
                *skipped.entry(why).or_default() += 1;
            }
        }
        for (why, lines) in skipped {
            tracing::warn!("{}: passed over {}, {why}", path.display(), count(lines, "line"));
            total += lines;
        }
    }
    Ok(total)
}
