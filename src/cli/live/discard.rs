//! `discard`: finds out whose the volumes are, shows what would go, asks, and runs the sweep under that order.

use std::{collections::BTreeSet, io::Write, rc::Rc};

use clap::{ArgGroup, Args};
use indicatif::ProgressBar;

use super::{
    question,
    reach::Reach,
    session::{Session, open_journal, pacer, person},
    signals, sweep,
};
use crate::{
    adapters::telemetry::progress::ProgressDisplay,
    cli::{
        failure::{Failure, fail_on},
        global::Global,
        output::{Format, print, write_json},
    },
    domain::{
        inventory::Context,
        model::{Action, Class, Fault},
        name::{Name, ObjectKind},
        policy::{Config, Policy, Span, Terms, plain_name},
        row::Row,
        text::printable,
    },
    engine::{
        discard::{Batch, Preparation, Request},
        janitor::{self, Handover},
        ports::{Listener, Writers},
    },
    views::{
        advice::Commands,
        discard::{Discarding, write_volumes},
        report::{Report, csv},
    },
};

const EXAMPLES: &str = "\
Each volume gets a snapshot first, so that restore can undo it, and is judged again before every
step. It never detaches a volume. It deletes a claim, with its finished pods, only if you name the
claim or give --idle-for. If it is interrupted, run it again. It needs the rights in
config/iam/discard.json.

Examples:
  # Unused volumes from an audit, or from fleet
  ebs-janitor discard pv/pvc-1234 vol-0123456789abcdef0
  # An idle claim and its volume
  ebs-janitor discard pvc/data-kafka-3 -n analytics
  # Every claim of a namespace that has been unused for 90 days
  ebs-janitor discard --idle-for 90d -n ci
  # What a deleted cluster left, as the last line of a teardown script
  ebs-janitor discard --cluster ci-41 --contexts '*' --yes
  # Old safety snapshots, where no janitor runs to delete them
  ebs-janitor discard --expired-snapshots";

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)), after_help = EXAMPLES)]
pub struct DiscardArgs {
    /// Volume ids, pv/NAME, or pvc/NAME with -n
    #[arg(value_name = "VOLUME", group = "which", value_parser = target)]
    targets: Vec<Name>,

    /// Every claim that has been unused for this long, with its volume, unless its PV is Retain
    #[arg(long, value_name = "DURATION", group = "which")]
    idle_for: Option<Span>,

    /// The namespace of the claims [default for --idle-for: all]
    #[arg(long, short, value_parser = plain_name)]
    namespace: Option<String>,

    /// Every volume that this cluster owned, if it no longer exists
    #[arg(long, value_name = "NAME", group = "which", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: Option<String>,

    /// No volume: only expire the safety snapshots whose time is over, also those of clusters that are gone
    #[arg(long, group = "which")]
    expired_snapshots: bool,

    /// The contexts that may have a PV for one of the volumes; * and ? match [default: the current]
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    contexts: Vec<String>,

    /// The live clusters and contexts that need not be read, since you know that they use none of these volumes
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    unrelated: Vec<String>,

    /// Take a cluster for gone although it has a silent context, a VPC or an etcd disk; never one that answers
    #[arg(long)]
    gone: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

fn target(text: &str) -> Result<Name, String> {
    let name = Name::parse(&[text.to_owned()])
        .ok()
        .filter(|name| matches!(name.kind, ObjectKind::Volume | ObjectKind::Pv | ObjectKind::Claim));
    name.ok_or_else(|| "give a volume id, such as vol-0123456789abcdef0, pv/NAME or pvc/NAME".into())
}

impl DiscardArgs {
    /// Gives each claim its namespace.
    fn check(mut self) -> Result<Self, Failure> {
        let names_claim = self.targets.iter().any(|name| name.kind == ObjectKind::Claim);
        let problem = match &self.namespace {
            None if names_claim => Some("give the namespace of the claims with -n"),
            Some(_) if !names_claim && self.idle_for.is_none() => Some("-n goes only with pvc/NAME or --idle-for"),
            _ if self.idle_for.is_some_and(|span| span.0.is_zero()) => Some("--idle-for must be longer than zero"),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(Failure::Usage(problem.into()));
        }
        for name in self.targets.iter_mut().filter(|name| name.kind == ObjectKind::Claim) {
            name.namespace = self.namespace.as_ref().map(Into::into);
        }
        Ok(self)
    }
}

/// A batch, with what the person is shown of it.
struct Shown {
    batch: Batch,
    commands: Commands,
    preview: Report,
}

pub async fn run(global: &Global, order: DiscardArgs, bar: ProgressBar) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json, Format::Csv])?;
    let order = order.check()?;
    question::require_terminal(global, order.yes)?;
    let config = global.load_config()?;
    let reach = Reach::new(global, &config)?;
    let home = open_home(global, &config, &order).await?;
    let request = request(global, &config, &order, &reach, home.as_ref()).await?;
    let Preparation { batches, problems, notes, lacks_region } = request.prepare().await;
    if lacks_region {
        return Err(Failure::Usage("it is not clear which region is meant; pass --region".into()));
    }
    let (home, terms) = (home.and_then(Result::ok), &request.terms);
    let show = |batch: Batch| {
        let commands = match &home {
            Some(session) if batch.inventory.has_cluster => session.commands(global),
            _ => global.commands_in(&batch.readers.region),
        };
        Shown { preview: Report::audit(&batch.judge(), &commands), commands, batch }
    };
    let shown = Vec::from_iter(batches.into_iter().map(show));
    let mut outcome = Discarding::new(global.dry_run, problems, notes);

    if global.dry_run || shown.iter().any(|shown| shown.preview.pause.is_some()) {
        shown.into_iter().for_each(|shown| outcome.add(shown.preview, terms));
    } else {
        if !order.yes {
            confirm(&shown, &outcome.notes, order.expired_snapshots)?;
        }
        let (journal, stop) = (open_journal(&config)?, signals::stop_token()?);
        bar.set_length(going(&shown).len() as u64);
        let notifier = sweep::start_notifier(&config)?;
        let mut listeners: Vec<Rc<dyn Listener>> = vec![Rc::new(ProgressDisplay::start(bar))];
        listeners.extend(notifier.iter().map(|notifier| notifier.clone() as _));
        let listeners = Rc::new(listeners);
        for Shown { batch, commands, mut preview } in shown {
            let policy = batch.agreed();
            // The run reports on the volumes in its order, and the preview on the rest.
            let shown_before = preview.volumes.len();
            preview.volumes.retain(|row| !is_ordered(&policy, row));
            let has_work = preview.volumes.len() < shown_before || batch.has_chores();
            outcome.add(preview, terms);
            if has_work && !stop.is_cancelled() {
                let writers = match &home {
                    Some(session) if batch.inventory.has_cluster => session.writers(journal.clone()),
                    _ => Writers {
                        cloud: reach.ec2(&batch.readers.region).await,
                        cluster: None,
                        journal: journal.clone(),
                    },
                };
                drop(batch.inventory);
                let mut setup =
                    sweep::setup(policy, (batch.readers, Some(writers)), listeners.clone(), &stop, &commands);
                setup.predecessor = Some(Handover::of_pacer(request.pacer.clone()));
                let mut report = Report::of(janitor::once(setup).await, &commands);
                if let Some(session) = &home {
                    report.leader = session.leadership(&config).await.holder().cloned();
                }
                outcome.add(report, terms);
            }
        }
        if let Some(notifier) = notifier {
            notifier.finish().await;
        }
    }
    print(|out| match global.output {
        Format::Json => write_json(out, &outcome),
        Format::Csv => csv::write_rows(out, &outcome.volumes, &[]),
        _ => outcome.write_table(out, order.expired_snapshots),
    })?;
    fail_on(outcome.problems)
}

/// None if no target can be the current cluster's.
async fn open_home(
    global: &Global,
    config: &Config,
    order: &DiscardArgs,
) -> Result<Option<Result<Session, Fault>>, Failure> {
    let needs_cluster = order.idle_for.is_some() || order.targets.iter().any(|name| name.kind != ObjectKind::Volume);
    if !needs_cluster && (order.cluster.is_some() || !global.has_cluster()?) {
        return Ok(None);
    }
    let session = match global.context {
        Some(_) => Ok(Session::without_aws(global, config).await?),
        None => Session::connect(global, config).await,
    };
    Ok(Some(async { session?.with_aws(global, config).await }.await))
}

async fn request<'a>(
    global: &Global,
    config: &Config,
    order: &'a DiscardArgs,
    reach: &'a Reach<'a>,
    home: Option<&Result<Session, Fault>>,
) -> Result<Request<'a>, Failure> {
    let mut asked =
        BTreeSet::from_iter(reach.matching(&order.contexts)?.into_iter().map(|context| context.name.clone()));
    asked.extend(global.context.clone());
    let mut contexts = reach.contexts.all.clone();
    let current = match global.context.as_ref().or(reach.contexts.current.as_ref()) {
        Some(name) => contexts.iter().find(|context| context.name == *name).cloned(),
        None if global.has_cluster()? => {
            contexts.push(Context { name: "in-cluster".into(), ..Context::default() });
            contexts.last().cloned()
        }
        None => None,
    };
    if let (Some(name), None) = (&global.context, &current) {
        return Err(Failure::Usage(format!("the kubeconfig has no context {name:?}")));
    }
    Ok(Request {
        targets: &order.targets,
        namespace: order.namespace.as_deref(),
        terms: Terms {
            teardown: order.cluster.clone(),
            unrelated: order.unrelated.clone(),
            is_gone: order.gone,
            is_expiry: order.expired_snapshots,
            idle_for: order.idle_for.map(|span| span.0),
        },
        by: person(),
        config: config.clone(),
        contexts,
        asked,
        current,
        home: home.map(|session| session.as_ref().map(Session::readers).map_err(Fault::clone)),
        region: global.named_region(config).await,
        connector: reach,
        pacer: pacer(config),
    })
}

fn is_ordered(policy: &Policy, row: &Row) -> bool {
    row.facts.id.parse().is_ok_and(|id| policy.order.covers(&id, Vec::new))
}

fn going(shown: &[Shown]) -> Vec<&Row> {
    shown.iter().flat_map(|shown| &shown.preview.volumes).filter(|row| row.action != Action::None).collect()
}

fn confirm(shown: &[Shown], notes: &[String], is_expiry: bool) -> Result<(), Failure> {
    let going = going(shown);
    let expiring = BTreeSet::from_iter(shown.iter().flat_map(|shown| &shown.preview.snapshots_to_expire));
    // Any discard expires snapshots on its way, as a sweep does, and that alone needs no consent.
    if going.is_empty() && (expiring.is_empty() || !is_expiry) {
        return Ok(());
    }
    let preview = |terminal: &mut dyn Write| {
        if !is_expiry {
            write_volumes(terminal, "To discard", &going, shown[0].preview.generated_at)?;
        }
        for row in shown.iter().flat_map(|shown| &shown.preview.volumes).filter(|row| row.action == Action::None) {
            writeln!(terminal, "{} stays: {}", row.facts.id, printable(&row.finding.message))?;
        }
        expiring.iter().try_for_each(|id| writeln!(terminal, "{id} is past its retention, and is to expire"))?;
        notes.iter().try_for_each(|note| writeln!(terminal, "Note: {}", printable(note)))
    };
    let deed = if is_expiry {
        "Delete these snapshots"
    } else if going.iter().any(|row| row.class == Some(Class::DiscardedClaim)) {
        "Snapshot the volumes, and delete them with their claims and finished pods"
    } else {
        "Snapshot and delete them"
    };
    let is_agreed = question::is_agreed(&format!("{deed}, in {}?", shown[0].batch.readers.region), preview);
    is_agreed.then_some(()).ok_or_else(|| Failure::run("nothing was discarded"))
}
