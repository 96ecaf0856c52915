//! `stuck`, of a cluster or of saved listings.

use std::path::PathBuf;

use clap::Args;
use strum::IntoEnumIterator;

use super::{
    failure::{Failure, fail_on},
    global::Global,
    live,
    output::{Format, print, write_json},
};
use crate::{
    adapters::offline,
    domain::{
        diagnosis::needs_clues,
        judge::{Gaps, Judge},
        model::{ClueKind, Timestamp},
        policy::{Policy, plain_name},
    },
    views::{
        advice::Commands,
        diagnose::{Diagnosis, DiagnosisContext},
    },
};

const EXAMPLES: &str = "\
This command changes nothing. It exits 0 even if something is stuck.

Examples:
  ebs-janitor stuck                Show pods that wait for a volume, and stuck deletions
  ebs-janitor stuck -n shop        Show one namespace, and the PVs of its claims
  ebs-janitor stuck --from DUMP    Read saved listings, or a must-gather folder";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct StuckArgs {
    /// Only this namespace, and the PVs of its claims; repeatable
    #[arg(long = "namespace", short = 'n', value_name = "NAME", value_parser = plain_name)]
    namespaces: Vec<String>,

    /// Read saved listings, as audit --from does, or an OpenShift must-gather folder; connect to nothing
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
}

/// Diagnoses from saved listings. The files need not include EC2's listings, just as a live diagnosis needs no AWS
/// credentials.
fn diagnose_files<T>(global: &Global, files: &[PathBuf], conclude: impl FnOnce(&Diagnosis) -> T) -> Result<T, Failure> {
    global.output.require(&[Format::Table, Format::Json])?;
    let policy = Policy::from(global.load_config()?);
    let mut saved = offline::read_with_clues(files).map_err(Failure::Usage)?;
    let gaps = Gaps::in_files(&saved);
    let now = Timestamp::now();
    let with_volumes = false;
    gaps.require_essentials(with_volumes)
        .map_err(|why| Failure::Usage(format!("{why}. To collect everything: {}", Commands::COLLECT.join("; "))))?;
    let mut clues = saved.clues.take().unwrap_or_default();
    if needs_clues(&saved.inventory.cluster) {
        for kind in ClueKind::iter() {
            clues.reads.entry(kind).or_insert_with(|| Err("the files hold none".into()));
        }
    }
    let inventory = saved.into_inventory(now).map_err(Failure::Usage)?;
    let context = DiagnosisContext {
        commands: global.commands(&inventory.account.region),
        gaps: Some(gaps),
        clues,
        ..DiagnosisContext::default()
    };
    Ok(conclude(&Diagnosis::new(&Judge::new(&inventory, &policy, now), context)))
}

pub fn run(global: &Global, args: StuckArgs) -> Result<(), Failure> {
    let conclude = |diagnosis: &Diagnosis| diagnosis.stuck(&args.namespaces);
    let report = match args.from.as_slice() {
        [] => live::diagnose(global, conclude)?,
        files => diagnose_files(global, files, conclude)?,
    };
    print(|out| if global.output == Format::Json { write_json(out, &report) } else { report.write_table(out) })?;
    fail_on(report.problems)
}
