//! `audit --from`.

use std::path::PathBuf;

use super::{
    failure::Failure,
    global::Global,
    output::Format,
    sweep_args::{SweepArgs, conclude},
};
use crate::{adapters::offline, domain::model::Timestamp, views::report::Report};

pub fn run(global: &Global, args: &SweepArgs, files: &[PathBuf]) -> Result<(), Failure> {
    if args.plan.is_some() {
        return Err(Failure::Usage("--plan is checked against a live cluster, and does not go with --from".into()));
    }
    let policy = args.policy(global, false)?;
    let saved = offline::read(files).map_err(Failure::Usage)?;
    let commands = args.commands(global.commands(&saved.region().unwrap_or_default()));
    let report = Report::of_files(saved, &policy, Timestamp::now(), &commands).map_err(Failure::Usage)?;
    // CSV has no place for notes on what the files lack, so those go to the log.
    if global.output == Format::Csv {
        let collect = report.offline.iter().flat_map(|offline| offline.advice());
        let remarks = report.notes.iter().cloned().chain(collect.map(|say| format!("{} {}", say.text, say.command)));
        remarks.for_each(|remark| tracing::warn!("{remark}"));
    }
    conclude(report, global, args)
}
