//! `pause` and `resume`. They need a kubeconfig, and no AWS credentials.

use std::{io, rc::Rc};

use clap::Args;
use serde_json::json;

use super::{
    command_context::CommandContext,
    homes::Homes,
    session::{open_journal, person},
};
use crate::{
    cli::{
        failure::{Failure, fail_on},
        global::Global,
    },
    domain::{
        advice::{Advice, Wording},
        model::{Moment, Timestamp, to_the_second},
        policy::Span,
        stored::{journal::JournalEntry, state, state::State},
    },
    engine::{ports::Journal, shared_state::PAUSE_LAG},
};

const LONGEST_REASON: usize = 500;

#[derive(Args)]
#[command(after_help = "Example:\n  ebs-janitor pause --for 2h --reason 'node upgrade'")]
pub struct PauseArgs {
    /// End the pause after this long [default: the pause lasts until you run resume]
    #[arg(long = "for", value_name = "DURATION")]
    span: Option<Span>,

    /// The reason for the pause, which reports show
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

/// A journal whose failures are only logged, because `pause` must work even if the journal cannot be written. The
/// shared state still records who paused, when and why.
struct BestEffortJournal(Option<Rc<dyn Journal>>);

impl Journal for BestEffortJournal {
    fn record(&self, entry: &JournalEntry) -> io::Result<()> {
        if self.0.as_ref().is_none_or(|journal| journal.record(entry).is_err()) {
            tracing::warn!("this host's journal cannot be written, so it will not show the pause");
        }
        Ok(())
    }
}

/// Writes the pause to every namespace that a janitor may use, and waits until every janitor must have seen it.
/// `choose` gets the pause that is in force, and returns the new one.
pub async fn pause_everywhere(
    context: &CommandContext<'_>,
    dry_run: bool,
    choose: impl Fn(Option<&state::Pause>) -> state::Pause,
) -> Result<(), Failure> {
    let homes = Homes::find(context).await?;
    let now = Timestamp::now();
    let journal = || Ok(Rc::new(BestEffortJournal(open_journal(&context.config).ok())) as _);
    let apply = |state: &mut State| {
        state.pause = Some(choose(state.pause_at(now)));
        true
    };
    let result = homes.update(context, "pause", json!({"pause": choose(None)}), journal, apply).await;
    if !dry_run {
        tokio::time::sleep(PAUSE_LAG).await;
    }
    result?;
    fail_on(Vec::from_iter(homes.doubt))
}

pub async fn pause(global: &Global, args: PauseArgs) -> Result<(), Failure> {
    if args.reason.as_ref().is_some_and(|reason| reason.chars().count() > LONGEST_REASON) {
        return Err(Failure::Usage(format!("--reason is over the limit of {LONGEST_REASON} characters")));
    }
    if args.span.is_some_and(|span| span.0.is_zero()) {
        return Err(Failure::Usage("--for is zero, which would pause nothing".into()));
    }
    let context = CommandContext::open(global).await?;
    let now = Timestamp::now();
    let pause =
        state::Pause { since: now, until: args.span.map(|span| now.plus(span.0)), by: person(), reason: args.reason };
    // A pause that is extended keeps its original start time.
    let extend =
        |earlier: Option<&state::Pause>| state::Pause { since: earlier.map_or(now, |it| it.since), ..pause.clone() };
    pause_everywhere(&context, global.dry_run, extend).await?;

    let until = pause.until.map_or(context.session.commands(global).command(&Advice::Resume), to_the_second);
    let effect = format!(
        "No janitor of {} starts a write that could lose anything; detaches and snapshots that EC2 has begun run on.",
        context.session.cluster.name()
    );
    context.print_result(json!({"pause": pause}), &[format!("Paused until {until}"), effect])
}

pub async fn resume(global: &Global) -> Result<(), Failure> {
    let context = CommandContext::open(global).await?;
    let lift = |state: &mut State| state.pause.take().is_some();
    let journal = || open_journal(&context.config);
    let homes = Homes::find(&context).await?.and_those_with_state(&context).await?;
    let was_paused = homes.update(&context, "resume", json!({"pause": null}), journal, lift).await?;
    let line = if was_paused {
        format!("Resumed the janitors of {}.", context.session.cluster.name())
    } else {
        format!("There is no pause in the namespace {} of {}.", context.home().await?, context.session.cluster.name())
    };
    context.print_result(json!({"wasPaused": was_paused}), &[line])
}
