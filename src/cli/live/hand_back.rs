//! `hand-back`: returns the PVs that the janitor took over to their provisioner.

use clap::Args;
use serde_json::json;

use super::{
    command_context::CommandContext,
    session::{open_journal, person},
};
use crate::{
    cli::{
        failure::{Failure, fail_on},
        global::Global,
    },
    domain::{
        advice::{Advice, Wording},
        model::{Timestamp, VolumeId},
        text::count,
    },
    engine::hand_back::{self, HandedBack},
};

#[derive(Args)]
#[command(after_help = "\
Run this command before a downgrade. Stop or pause the janitors first, or the one that leads takes
the PVs over again.

After a hand-back, the provisioner deletes each volume once it is free. The provisioner takes no
snapshot, and ignores ebs-janitor/keep. For that reason a PV stays taken over if:
  - it has a hold,
  - it has lost its mark, or
  - its volume was detached and has no last snapshot yet.
To keep such a volume, set the reclaim policy of its PV to Retain.

Without AWS credentials the volumes' tags cannot be read. A released PV is then handed back only if
you name its volume.")]
pub struct HandBackArgs {
    /// Only the PVs of these volumes [default: all]
    #[arg(value_name = "VOLUME")]
    volumes: Vec<VolumeId>,
}

pub async fn run(global: &Global, args: HandBackArgs) -> Result<(), Failure> {
    let context = CommandContext::open(global).await?.with_aws_if_possible().await;
    let journal = if global.dry_run { None } else { Some(open_journal(&context.config)?) };
    let gate = journal.map(|journal| context.session.gate(&context.observer, journal));
    let policy = &context.config.clone().into();
    let volumes = &args.volumes.into_iter().collect();
    let by = &person();
    let HandedBack { returned, left, mut problems, .. } =
        hand_back::HandBack { observer: &context.observer, gate: gate.as_ref(), policy, volumes, by }.run().await?;

    let commands = context.session.commands(global);
    let mut lines = vec![format!("Handed back {} of {}.", count(returned.len(), "PV"), context.session.cluster.name())];
    lines.extend(returned.iter().map(|name| format!("  {name}")));
    let is_paused = context.observer.shared.latest().pause_at(Timestamp::now()).is_some();
    if !is_paused
        && !returned.is_empty()
        && let Some(leader) = context.session.leadership(&context.config).await.holder()
    {
        let pause = commands.command(&Advice::Pause);
        lines.push(format!(
            "The janitor {leader} is running, and may take these PVs over again. Stop it, or pause it and run \
             hand-back again. To pause it: {pause}"
        ));
    }
    let mut left_as_json = Vec::new();
    for (pv, finding) in left {
        let retain = commands.command(&Advice::RetainPv(pv.clone()));
        problems.push(format!("PV {pv} stays taken over: {}. To keep its volume for good: {retain}", finding.message));
        let mut entry = json!(finding.worded(&commands));
        entry["pv"] = json!(pv);
        left_as_json.push(entry);
    }
    context.print_result(json!({"handedBack": returned, "left": left_as_json}), &lines)?;
    fail_on(problems)
}
