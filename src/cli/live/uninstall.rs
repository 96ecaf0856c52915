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
    views::leftovers::{UninstallReport, UninstallResults},
};

#[derive(Args)]
#[command(after_help = "\
This command pauses every janitor of the cluster for an hour. Stop and remove the janitors within
that time. It then hands back the same PVs as hand-back does, and removes the marks that are no
longer needed. It deletes no volume and no snapshot.

The Helm chart runs this command when you uninstall the chart. Do not run it if you remove the
janitor from only one of several hosts.

Examples:
  ebs-janitor uninstall --dry-run    See what would be handed back, and what would stay
  ebs-janitor uninstall --yes        Run without a question, as in a script")]
pub struct UninstallArgs {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(global: &Global, args: UninstallArgs) -> Result<(), Failure> {
    question::require_terminal(global, args.yes)?;
    let context = CommandContext::open(global).await?.with_aws_if_possible().await;
    context.observer.refresh_prices(&context.config).await;
    if !args.yes && !global.dry_run {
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

/// Pauses the janitors for an hour, unless a longer pause is already in force.
async fn pause_for_an_hour(context: &CommandContext<'_>) -> Result<(), Failure> {
    let now = Timestamp::now();
    let own = Pause { since: now, until: Some(now.plus(HOUR)), by: person(), reason: Some("uninstall".into()) };
    let is_longer = |earlier: &&Pause| earlier.until.is_none() || earlier.until > own.until;
    pause_everywhere(context, false, |earlier| earlier.filter(is_longer).unwrap_or(&own).clone()).await
}

/// Hands back the PVs and removes the marks. With no gate, only works out what would be done. Also returns a message
/// for each write that failed.
async fn undo(
    global: &Global,
    context: &CommandContext<'_>,
    gate: Option<&Gate>,
) -> Result<(UninstallReport, Vec<String>), Failure> {
    let policy = &Policy::from(context.config.clone());
    let by = &person();
    let Uninstalled { handed_back, unmarking, inventory } =
        uninstall::Uninstall { observer: &context.observer, gate, policy, by }.run().await?;
    let undone = UninstallResults {
        handed_back: handed_back.returned,
        still_taken_over: handed_back.left.into_iter().collect(),
        unmarking: &unmarking,
        home: context.home().await?,
        dry_run: gate.is_none(),
    };
    let judge = Judge::new(&inventory, policy, Timestamp::now());
    let commands = context.session.commands(global);
    Ok((UninstallReport::new(&judge, undone, &commands), handed_back.problems))
}
