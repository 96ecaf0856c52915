//! `uninstall`: pauses the janitors, undoes what can be undone, and lists what stays.

use clap::Args;

use super::{
    brake::pause_everywhere,
    command_context::CommandContext,
    question,
    session::{open_journal, person},
};
use crate::{
    cli::{
        failure::{Failure, fail_on},
        global::Global,
        output::{Format, print, write_json},
    },
    domain::{
        judge::Judge,
        model::{HOUR, Moment, Timestamp},
        policy::Policy,
        stored::state::Pause,
    },
    engine::{
        execute::Gate,
        uninstall::{self, Uninstalled},
    },
    views::leftovers::{Leftovers, Undone},
};

#[derive(Args)]
#[command(after_help = "\
It pauses every janitor of the cluster for an hour; stop and remove them within that time. It hands back the PVs that
hand-back would, and removes the marks that nothing needs. It deletes no volume and no snapshot. The Helm chart runs it
before it is deleted. Do not run it when you remove the janitor from one host only.

Examples:
  ebs-janitor uninstall --dry-run    See what would be handed back, and what would stay
  ebs-janitor uninstall --yes        In a script")]
pub struct Uninstall {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(global: &Global, order: Uninstall) -> Result<(), Failure> {
    question::require_terminal(global, order.yes)?;
    let context = CommandContext::open(global).await?.with_aws_if_possible().await;
    context.observer.refresh_prices(&context.config).await;
    if !order.yes && !global.dry_run {
        let (preview, _) = undo(global, &context, None).await?;
        let question = format!("Uninstall the janitor from {}?", context.session.cluster.name());
        if !question::is_agreed(&question, |out| preview.write_table(out)) {
            return Err(Failure::run("nothing was changed"));
        }
    }
    let mut gate = None;
    if !global.dry_run {
        gate = Some(context.session.gate(&context.observer, open_journal(&context.config)?));
        pause_for_an_hour(&context).await?;
    }
    let (leftovers, problems) = undo(global, &context, gate.as_ref()).await?;
    print(|out| if global.output == Format::Json { write_json(out, &leftovers) } else { leftovers.write_table(out) })?;
    fail_on(problems)
}

/// Somebody's longer pause stays as it is.
async fn pause_for_an_hour(context: &CommandContext<'_>) -> Result<(), Failure> {
    let now = Timestamp::now();
    let own = Pause { since: now, until: Some(now.plus(HOUR)), by: person(), reason: Some("uninstall".into()) };
    let is_longer = |earlier: &&Pause| earlier.until.is_none() || earlier.until > own.until;
    pause_everywhere(context, false, |earlier| earlier.filter(is_longer).unwrap_or(&own).clone()).await
}

/// With no gate, only shows what it would do. Also returns the writes that failed.
async fn undo(
    global: &Global,
    context: &CommandContext<'_>,
    gate: Option<&Gate>,
) -> Result<(Leftovers, Vec<String>), Failure> {
    let (policy, by) = (&Policy::from(context.config.clone()), &person());
    let Uninstalled { handed_back, unmarking, inventory } =
        uninstall::Uninstall { observer: &context.observer, gate, policy, by }.run().await?;
    let undone = Undone {
        handed_back: handed_back.returned,
        still_taken_over: handed_back.left.into_iter().collect(),
        unmarking: &unmarking,
        home: context.home().await?,
        dry_run: gate.is_none(),
    };
    let (judge, commands) = (Judge::new(&inventory, policy, Timestamp::now()), context.session.commands(global));
    Ok((Leftovers::new(&judge, undone, &commands), handed_back.problems))
}
