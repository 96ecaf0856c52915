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
Run it before a downgrade, after the janitors are stopped or paused: one that leads takes the PVs over again. The
provisioner then deletes their volumes once they are free, with no snapshot, and ignores ebs-janitor/keep. So a PV is
left if anything holds it, if it has lost its mark, or if its volume was detached and has no last snapshot yet. To keep
such a volume, set its PV to Retain. Without AWS, tags cannot be read, so a released PV is returned only if you name
its volume.")]
pub struct HandBack {
    /// Only the PVs of these volumes [default: all]
    #[arg(value_name = "VOLUME")]
    volumes: Vec<VolumeId>,
}

pub async fn run(global: &Global, order: HandBack) -> Result<(), Failure> {
    let context = CommandContext::open(global).await?.with_aws_if_possible().await;
    let journal = (!global.dry_run).then(|| open_journal(&context.config)).transpose()?;
    let gate = journal.map(|journal| context.session.gate(&context.observer, journal));
    let (policy, volumes, by) = (&context.config.clone().into(), &order.volumes.into_iter().collect(), &person());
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
        lines.push(format!("{leader} leads, and may take them over again. Stop it, or run this again after: {pause}"));
    }
    let mut left_as_json = Vec::new();
    for (pv, finding) in left {
        let retain = commands.command(&Advice::RetainPv(pv.clone()));
        problems.push(format!("PV {pv} stays taken over: {}. To keep its volume for good: {retain}", finding.message));
        let mut entry = json!(finding.worded(&commands));
        entry["pv"] = json!(pv);
        left_as_json.push(entry);
    }
    context.say(json!({"handedBack": returned, "left": left_as_json}), &lines)?;
    fail_on(problems)
}
