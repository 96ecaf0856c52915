//! `drill`: tests the janitor in the user's own cluster and account, on a volume that the drill creates.

use std::time::Duration;

use clap::Args;
use futures::join;
use indicatif::{ProgressBar, ProgressStyle};
use strum::IntoEnumIterator;

use super::{
    question,
    session::{Session, open_journal, person},
    signals, sweep,
};
use crate::{
    cli::{
        failure::{Failure, fail_on},
        global::Global,
        output::{Format, print, write_json},
    },
    domain::{
        cost::Prices,
        drill::{DEFAULT_NAMESPACE, Request, StepName, StepRecord},
        model::Timestamp,
        policy::{Policy, plain_name},
    },
    engine::{
        drill::{Drill, prepare},
        ports::no_listener,
    },
    views::drill::DrillReport,
};

const EXAMPLES: &str = "\
The drill creates a 1 GiB volume and leaves it attached to a node, as in an incident. A real sweep
then deletes the volume. The drill restores it, and at the end removes all that it made. If a
janitor is running with dryRun off, that janitor does the sweep.

The drill needs the rights in config/iam/drill.json. To check them, run: ebs-janitor doctor --drill

Examples:
  ebs-janitor drill --dry-run                           See what the drill would make
  ebs-janitor drill                                     Confirm, and then run the drill
  ebs-janitor drill --yes --output json > drill.json    Keep the result for a review";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DrillArgs {
    /// The StorageClass of the drill's claim [default: the cluster's default]
    #[arg(long, value_name = "NAME", value_parser = plain_name)]
    storage_class: Option<String>,

    /// The node to attach the volume to [default: the node with the most free attachment slots]
    #[arg(long, value_name = "NAME", value_parser = plain_name)]
    node: Option<String>,

    /// The namespace of the drill's claim
    #[arg(long, short = 'n', value_name = "NAME", value_parser = plain_name, default_value = DEFAULT_NAMESPACE)]
    namespace: String,

    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(global: &Global, args: DrillArgs, bar: ProgressBar) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json])?;
    question::require_terminal(global, args.yes)?;
    let policy = &Policy::from(global.load_config()?);
    let session = Session::open(global, &policy.config).await?;
    let observer = &session.observer(&policy.config);
    let clues = &*session.cluster;
    let request = Request { namespace: args.namespace, storage_class: args.storage_class, node: args.node };
    let (preparation, version, ()) = join!(
        prepare(observer, clues, policy, &request),
        observer.pacer.retry(async || clues.version().await),
        observer.refresh_prices(&policy.config)
    );
    let preparation = &preparation?;
    let prices = Prices::in_region(&session.region, &policy.config.prices, &observer.advisory().prices);
    let mut report = DrillReport::new(preparation.plan.clone(), version?, session.region.clone(), Timestamp::now());
    report.left_behind.clone_from(&preparation.earlier);
    let as_json = global.output == Format::Json;
    if global.dry_run {
        report.dry_run = true;
        report.steps = StepName::iter().map(|name| StepRecord::skipped(name, "this is a dry run")).collect();
        return print(|out| if as_json { write_json(out, &report) } else { report.write_preview(out, &prices) });
    }
    let question = format!("Run the drill in {}?", session.cluster.name());
    if !args.yes && !question::is_agreed(&question, |out| report.write_preview(out, &prices)) {
        return Err(Failure::run("nothing was changed"));
    }

    let stop = &signals::stop_token()?;
    let journal = open_journal(&policy.config)?;
    let commands = session.commands(global);
    let setup_for_sweep = |policy| {
        sweep::setup(
            policy,
            (session.readers(), Some(session.writers(journal.clone()))),
            no_listener(),
            stop,
            &commands,
        )
    };
    start_progress(&bar);
    let drill = Drill {
        observer,
        clues,
        gate: &session.gate(observer, journal.clone()),
        policy,
        preparation,
        person: &person(),
        wording: &commands,
        stop,
        setup_for_sweep: &setup_for_sweep,
        on_step: &|step| show_step(&bar, step),
    };
    let drilled = drill.run().await;
    bar.finish_and_clear();
    report.steps = drilled.steps;
    report.left_behind = drilled.left_behind;
    report.interrupted = stop.is_cancelled();
    print(|out| if as_json { write_json(out, &report) } else { report.write_table(out) })?;
    fail_on(report.problems())
}

fn start_progress(bar: &ProgressBar) {
    bar.set_length(StepName::iter().count() as u64);
    bar.set_style(
        ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}").expect("the template is valid"),
    );
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
}

fn show_step(bar: &ProgressBar, step: StepName) {
    tracing::info!("drill: {step}");
    bar.set_position(step as u64);
    bar.set_message(format!("{step}: {}", step.expected()));
}
