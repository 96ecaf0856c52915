//! `discard`: finds out who owns the volumes, shows what would be deleted, asks for consent, and runs a sweep of those
//! volumes.

use std::{collections::BTreeSet, io::Write, rc::Rc};

use clap::{ArgGroup, Args};
use indicatif::ProgressBar;

use super::{
    connections::Connections,
    question,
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
        policy::{Config, DiscardOptions, Policy, Span, plain_name},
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
        discard::{DiscardReport, write_volumes},
        report::{Report, csv},
    },
};

const EXAMPLES: &str = "\
The janitor takes a snapshot of each volume first, so that restore can undo the deletion. It checks
the volume again before every step, and never detaches one. It deletes a claim and its finished
pods only if you name the claim or give --idle-for.

If the command is interrupted, run it again. It needs the rights in config/iam/discard.json.

Examples:
  # Delete unused volumes that audit or fleet reported
  ebs-janitor discard pv/pvc-1234 vol-0123456789abcdef0
  # Delete an idle claim and its volume
  ebs-janitor discard pvc/data-kafka-3 -n analytics
  # Delete every claim in a namespace that no pod has used for 90 days
  ebs-janitor discard --idle-for 90d -n ci
  # Delete the volumes that a deleted cluster left, as the last line of a teardown script
  ebs-janitor discard --cluster ci-41 --contexts '*' --yes
  # Delete old safety snapshots, if no janitor runs to delete them
  ebs-janitor discard --expired-snapshots";

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)), after_help = EXAMPLES)]
pub struct DiscardArgs {
    /// Volume ids, pv/NAME, or pvc/NAME with -n
    #[arg(value_name = "VOLUME", group = "which", value_parser = target)]
    targets: Vec<Name>,

    /// Delete every claim that has been unused for this long, and its volume. A claim whose PV is Retain stays
    #[arg(long, value_name = "DURATION", group = "which")]
    idle_for: Option<Span>,

    /// The namespace of the claims [default for --idle-for: all]
    #[arg(long, short, value_parser = plain_name)]
    namespace: Option<String>,

    /// Delete every volume that belonged to this cluster. The cluster must no longer exist
    #[arg(long, value_name = "NAME", group = "which", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: Option<String>,

    /// Delete no volume, and only expire the safety snapshots whose retention is over, including those of clusters that
    /// are gone
    #[arg(long, group = "which")]
    expired_snapshots: bool,

    /// The contexts to search for a PV that uses one of the volumes; * and ? are wildcards [default: the current
    /// context]
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    contexts: Vec<String>,

    /// Do not read these live clusters and contexts, because you know that they use none of the volumes
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    unrelated: Vec<String>,

    /// Treat a cluster as gone even if it still has a VPC, an etcd disk or a context that does not answer. A cluster
    /// that answers is never treated as gone
    #[arg(long)]
    gone: bool,

    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

fn target(text: &str) -> Result<Name, String> {
    match Name::parse(&[text.to_owned()]) {
        Ok(name) if matches!(name.kind, ObjectKind::Volume | ObjectKind::Pv | ObjectKind::Claim) => Ok(name),
        _ => Err("give a volume id, such as vol-0123456789abcdef0, pv/NAME or pvc/NAME".into()),
    }
}

impl DiscardArgs {
    /// Refuses flags that do not fit together, and gives each named claim the namespace from `-n`.
    fn check(mut self) -> Result<Self, Failure> {
        let names_claim = self.targets.iter().any(|name| name.kind == ObjectKind::Claim);
        let problem = match &self.namespace {
            None if names_claim => Some("pvc/NAME needs the namespace of the claim; give it with -n"),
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

/// A batch of volumes, and the preview of it that the user sees.
struct PreviewedBatch {
    batch: Batch,
    commands: Commands,
    preview: Report,
}

pub async fn run(global: &Global, args: DiscardArgs, bar: ProgressBar) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json, Format::Csv])?;
    let args = args.check()?;
    question::require_terminal(global, args.yes)?;
    let config = global.load_config()?;
    let connections = Connections::new(global, &config)?;
    let home = open_home(global, &config, &args).await?;
    let request = request(global, &config, &args, &connections, home.as_ref()).await?;
    let Preparation { batches, problems, notes, lacks_region } = request.prepare().await;
    if lacks_region {
        return Err(Failure::Usage("it is not clear which region is meant; pass --region".into()));
    }
    let home = home.and_then(Result::ok);
    let options = &request.options;
    let show = |batch: Batch| {
        let commands = match &home {
            Some(session) if batch.inventory.has_cluster => session.commands(global),
            _ => global.commands_in(&batch.readers.region),
        };
        PreviewedBatch { preview: Report::audit(&batch.judge(), &commands), commands, batch }
    };
    let shown = Vec::from_iter(batches.into_iter().map(show));
    let mut outcome = DiscardReport::new(global.dry_run, problems, notes);

    if global.dry_run || shown.iter().any(|shown| shown.preview.pause.is_some()) {
        shown.into_iter().for_each(|shown| outcome.add(shown.preview, options));
    } else {
        if !args.yes {
            confirm(&shown, &outcome.notes, args.expired_snapshots)?;
        }
        let journal = open_journal(&config)?;
        let stop = signals::stop_token()?;
        bar.set_length(volumes_to_delete(&shown).len() as u64);
        let notifier = sweep::start_notifier(&config)?;
        let mut listeners: Vec<Rc<dyn Listener>> = vec![Rc::new(ProgressDisplay::start(bar))];
        listeners.extend(notifier.iter().map(|notifier| notifier.clone() as _));
        let listeners = Rc::new(listeners);
        for PreviewedBatch { batch, commands, mut preview } in shown {
            let policy = batch.agreed();
            // The sweep will report on the volumes in its order, so the preview keeps only the other volumes.
            let shown_before = preview.volumes.len();
            preview.volumes.retain(|row| !is_ordered(&policy, row));
            let has_work = preview.volumes.len() < shown_before || batch.has_upkeep();
            outcome.add(preview, options);
            if has_work && !stop.is_cancelled() {
                let writers = match &home {
                    Some(session) if batch.inventory.has_cluster => session.writers(journal.clone()),
                    _ => Writers {
                        cloud: connections.ec2(&batch.readers.region).await,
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
                outcome.add(report, options);
            }
        }
        if let Some(notifier) = notifier {
            notifier.finish().await;
        }
    }
    print(|out| match global.output {
        Format::Json => write_json(out, &outcome),
        Format::Csv => csv::write_rows(out, &outcome.volumes, &[]),
        _ => outcome.write_table(out, args.expired_snapshots),
    })?;
    fail_on(outcome.problems)
}

/// Connects to the current cluster and its account. Returns None if no target can belong to that cluster. A failure to
/// connect is returned as the inner error, because some targets need no cluster.
async fn open_home(
    global: &Global,
    config: &Config,
    args: &DiscardArgs,
) -> Result<Option<Result<Session, Fault>>, Failure> {
    let needs_cluster = args.idle_for.is_some() || args.targets.iter().any(|name| name.kind != ObjectKind::Volume);
    if !needs_cluster && (args.cluster.is_some() || !global.has_cluster()?) {
        return Ok(None);
    }
    let session = match global.context {
        Some(_) => Ok(Session::without_aws(global, config).await?),
        None => Session::connect(global, config).await,
    };
    Ok(Some(match session {
        Ok(session) => session.with_aws(global, config).await,
        Err(fault) => Err(fault),
    }))
}

async fn request<'a>(
    global: &Global,
    config: &Config,
    args: &'a DiscardArgs,
    connections: &'a Connections<'a>,
    home: Option<&Result<Session, Fault>>,
) -> Result<Request<'a>, Failure> {
    let mut asked =
        BTreeSet::from_iter(connections.matching(&args.contexts)?.into_iter().map(|context| context.name.clone()));
    asked.extend(global.context.clone());
    let mut contexts = connections.contexts.all.clone();
    let current = match global.context.as_ref().or(connections.contexts.current.as_ref()) {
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
        targets: &args.targets,
        namespace: args.namespace.as_deref(),
        options: DiscardOptions {
            teardown: args.cluster.clone(),
            unrelated: args.unrelated.clone(),
            is_gone: args.gone,
            is_expiry: args.expired_snapshots,
            idle_for: args.idle_for.map(|span| span.0),
        },
        by: person(),
        config: config.clone(),
        contexts,
        asked,
        current,
        home: home.map(|session| session.as_ref().map(Session::readers).map_err(Fault::clone)),
        region: global.named_region(config).await,
        connector: connections,
        pacer: pacer(config),
    })
}

fn is_ordered(policy: &Policy, row: &Row) -> bool {
    row.facts.id.parse().is_ok_and(|id| policy.order.covers(&id, Vec::new))
}

fn volumes_to_delete(shown: &[PreviewedBatch]) -> Vec<&Row> {
    shown.iter().flat_map(|shown| &shown.preview.volumes).filter(|row| row.action != Action::None).collect()
}

/// Shows what would be deleted, and fails unless the user agrees.
fn confirm(shown: &[PreviewedBatch], notes: &[String], is_expiry: bool) -> Result<(), Failure> {
    let to_delete = volumes_to_delete(shown);
    let expiring = BTreeSet::from_iter(shown.iter().flat_map(|shown| &shown.preview.snapshots_to_expire));
    // Every discard also expires old snapshots, as a sweep does. That needs consent only under `--expired-snapshots`.
    if to_delete.is_empty() && (expiring.is_empty() || !is_expiry) {
        return Ok(());
    }
    let preview = |terminal: &mut dyn Write| {
        if !is_expiry {
            write_volumes(terminal, "To discard", &to_delete, shown[0].preview.generated_at)?;
        }
        for row in shown.iter().flat_map(|shown| &shown.preview.volumes).filter(|row| row.action == Action::None) {
            writeln!(terminal, "{} stays: {}", row.facts.id, printable(&row.finding.message))?;
        }
        expiring.iter().try_for_each(|id| writeln!(terminal, "{id} is past its retention, and is to expire"))?;
        notes.iter().try_for_each(|note| writeln!(terminal, "Note: {}", printable(note)))
    };
    let action = if is_expiry {
        "Delete these snapshots"
    } else if to_delete.iter().any(|row| row.class == Some(Class::DiscardedClaim)) {
        "Snapshot the volumes, and delete them with their claims and finished pods"
    } else {
        "Snapshot and delete them"
    };
    let is_agreed = question::is_agreed(&format!("{action}, in {}?", shown[0].batch.readers.region), preview);
    if is_agreed { Ok(()) } else { Err(Failure::run("nothing was discarded")) }
}
