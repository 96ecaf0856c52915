//! `history`: the cluster's removals, what this host's journal holds of them, and what they have saved.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Write},
    path::Path,
};

use clap::Args;
use serde::Serialize;

use super::{
    failure::Failure,
    global::Global,
    live,
    output::{Format, print, write_json},
};
use crate::{
    adapters::journal,
    domain::{
        model::Timestamp,
        policy::Span,
        recovery::Name,
        stored::savings::month_of,
        text::{count, printable},
    },
    views::{
        history::{History, JournalLine},
        removals::Removals,
        savings::SavingsReport,
    },
};

const EXAMPLES: &str = "\
The cluster keeps a list of its last 1,000 removals and restores, which you can read from any
machine. The evidence for each change is in the journal of the host that made the change.

Examples:
  ebs-janitor history                          Show a summary, and the newest removals
  ebs-janitor history vol-0123456789abcdef0    Show one volume, with the evidence
  ebs-janitor history shop/data -o json        Show every volume that a claim has had, in full
  ebs-janitor history --since 7d -o csv        Export the last week of this host's journal
  ebs-janitor history --savings                Show what the cluster saved each month";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct HistoryArgs {
    /// Only this volume: its id, its PV, or NAMESPACE/CLAIM
    #[arg(value_name = "VOLUME")]
    name: Option<Name>,

    /// Show every removal, and every write in this host's journal
    #[arg(long)]
    all: bool,

    /// Only from this time on: 7d, 2026-03-01 or 2026-03-01T12:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,

    /// Show the volumes, GiB and monthly cost that were removed each month
    #[arg(long, conflicts_with_all = ["name", "all"])]
    savings: bool,
}

/// Parses the value of `--since`. A date means midnight in UTC, because the janitor shows all times in UTC.
fn parse_since(text: &str) -> Result<Timestamp, String> {
    let ago =
        text.parse::<Span>().ok().map(|span| Timestamp::now().checked_sub(span.0).unwrap_or(Timestamp::UNIX_EPOCH));
    let time = ago.or_else(|| text.parse().ok()).or_else(|| format!("{text}T00:00:00Z").parse().ok());
    time.ok_or_else(|| "give a duration such as 7d, a day such as 2026-03-01, or a time with its zone".into())
}

/// The output of `history --output json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    schema_version: u32,
    folder: &'a str,
    skipped_lines: usize,
    #[serde(flatten)]
    removals: &'a Removals,
    entries: &'a [JournalLine],
}

pub fn run(global: &Global, args: HistoryArgs) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json, Format::Csv])?;
    if args.savings {
        let (cluster, savings) = live::savings(global)?;
        let statement = SavingsReport::new(cluster, &savings, args.since.map(month_of).unwrap_or_default());
        return print(|out| match global.output {
            Format::Json => write_json(out, &statement),
            Format::Csv => statement.write_csv(out),
            _ => statement.write_table(out),
        });
    }
    let folder = journal::folder(global.load_config()?.state_dir.as_deref()).map_err(Failure::run)?;
    let mut history = History::new(args.name.clone(), args.all);
    history.since = args.since;
    let skipped_lines = read(&folder, &mut history)?;

    if global.output == Format::Csv {
        return print(|out| history.write_csv(out));
    }
    let of_cluster = live::history(global).unwrap_or_else(|failure| {
        tracing::warn!("the cluster's history is not shown: {}", failure.messages().join("; "));
        None
    });
    let removals = &Removals::new(&of_cluster.unwrap_or_default(), args.name.as_ref(), args.since);
    let folder = &folder.display().to_string();
    print(|out| match global.output {
        Format::Json => {
            write_json(out, &Document { schema_version: 1, folder, skipped_lines, removals, entries: &history.records })
        }
        _ => write_tables(out, &args, removals, &history, folder),
    })
}

fn write_tables(
    out: &mut dyn Write,
    args: &HistoryArgs,
    removals: &Removals,
    journal: &History,
    folder: &str,
) -> io::Result<()> {
    let folder = printable(folder);
    if !removals.is_empty() {
        removals.write_table(out, args.all)?;
        writeln!(out)?;
    }
    if journal.records.is_empty() {
        let about = args.name.as_ref().map(|name| format!(" about {name}")).unwrap_or_default();
        writeln!(
            out,
            "The journal in {folder} has nothing{about}.\n\
             Each janitor journals only what it did itself, so for the evidence ask the host that did it. \
             To read the journal of the systemd service, use sudo."
        )
    } else if args.all || args.name.is_some() || removals.is_empty() {
        journal.write_table(out)
    } else {
        let writes = count(journal.records.len(), "write");
        writeln!(out, "The journal in {folder} has {writes}. To see them, name a volume or give --all.")
    }
}

/// Reads the journal's files into `history`. Returns how many lines were skipped.
fn read(folder: &Path, history: &mut History) -> Result<usize, Failure> {
    let unreadable = |path: &Path, error| Failure::run(format!("{} cannot be read: {error}", path.display()));
    // All files are opened before any is read, so that a rotation during the reading changes nothing.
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
