//! `discard`: finds out whose the volumes are, shows what would go, asks, and runs the sweep under that order.

mod ownerless;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal, Write},
    rc::Rc,
};

use clap::{ArgGroup, Args};
use indicatif::ProgressBar;

use super::{
    Failure,
    args::Global,
    orders::person,
    output::{Format, fail_on, print, write_json},
    reach::Identity,
    session::{Session, open_journal},
    signals, sweep,
};
use crate::{
    adapters::telemetry::progress::Progress,
    domain::{
        inventory::Inventory,
        judge::Judge,
        model::{Action, Fault, Timestamp, VolumeId, VolumeState, one_for_each_fix, tags},
        name::{Name, Sort},
        policy::{Config, Ownerless, Policy},
        recovery::Backup,
        row::Row,
        text::printable,
    },
    engine::{
        janitor,
        observe::Observer,
        ports::{CloudWrite, ClusterWrite, Readers, Writers},
    },
    views::{
        advice::Commands,
        discard::{Discarding, write_volumes},
        report::{Report, csv},
    },
};

const EXAMPLES: &str = "\
Each volume gets a snapshot first, so that restore can undo it, and is judged again before every step. It never
detaches a volume and never deletes a claim. If it is interrupted, run it again. It needs the rights in
config/iam/discard.json.

Examples:
  ebs-janitor discard pv/pvc-1234 vol-0123456789abcdef0    Idle volumes from an audit, or abandoned ones from fleet
  ebs-janitor discard --cluster ci-41 --dry-run            What a deleted cluster left
  ebs-janitor discard --cluster ci-41 --contexts '*' --yes The last line of a teardown script";

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)), after_help = EXAMPLES)]
pub struct Order {
    /// Volume ids, or pv/NAME
    #[arg(value_name = "VOLUME", group = "which", value_parser = target)]
    targets: Vec<Name>,

    /// Every volume that this cluster owned, if it no longer exists
    #[arg(long, value_name = "NAME", group = "which", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: Option<String>,

    /// The contexts that may have a PV for one of the volumes; * and ? match [default: the current]
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    contexts: Vec<String>,

    /// The live clusters that need not be read, since you know that they use none of these volumes
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    unrelated: Vec<String>,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

fn target(text: &str) -> Result<Name, String> {
    let name = Name::parse(&[text.to_owned()]).ok().filter(|name| matches!(name.sort, Sort::Volume | Sort::Pv));
    name.ok_or_else(|| "give a volume id, such as vol-0123456789abcdef0, or pv/NAME".into())
}

/// The volumes that one run can take, and all that it needs.
struct Batch {
    policy: Policy,
    readers: Readers,
    cloud: Rc<dyn CloudWrite>,
    cluster: Rc<dyn ClusterWrite>,
    commands: Commands,
    /// The verdicts that the person is shown.
    preview: Report,
}

/// The order for these volumes as they are now, and what would come of it.
fn preview(
    config: &Config,
    inventory: &Inventory,
    volumes: BTreeSet<VolumeId>,
    ownerless: Option<Ownerless>,
    commands: &Commands,
) -> (Policy, Report) {
    let (mut policy, now) = (Policy::from(config.clone()), Timestamp::now());
    policy.discard = Some(Judge::new(inventory, &policy, now).order_to_discard(&volumes, person(), ownerless));
    let report = Report::audit(&Judge::new(inventory, &policy, now), commands);
    (policy, report)
}

pub async fn run(global: &Global, order: Order, bar: ProgressBar) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json, Format::Csv])?;
    if !(order.yes || global.dry_run || (io::stdin().is_terminal() && io::stderr().is_terminal())) {
        return Err(Failure::Usage(
            "there is no terminal to ask on; see what would go with --dry-run, and then give --yes".into(),
        ));
    }
    let mut config = global.load_config()?;
    config.snapshot.enabled = true;
    let (mut outcome, mut batches) = (Discarding::new(global.dry_run), Vec::new());
    let (own, others) = sort_out(global, &config, &order, &mut outcome).await?;
    batches.extend(own);
    if order.cluster.is_some() || !others.is_empty() {
        match ownerless::batch(global, &config, &order, others, &mut outcome).await {
            Ok(batch) => batches.extend(batch),
            Err(Failure::Run(problems)) => outcome.problems.extend(problems),
            Err(usage) => return Err(usage),
        }
    }

    if global.dry_run || batches.iter().any(|batch| batch.preview.pause.is_some()) {
        batches.into_iter().for_each(|batch| outcome.add(batch.preview, batch.policy.ownerless()));
    } else {
        confirm(&batches, order.yes)?;
        carry_out(batches, &config, bar, &mut outcome).await?;
    }
    print(|out| match global.output {
        Format::Json => write_json(out, &outcome),
        Format::Csv => csv::write_rows(out, &outcome.volumes, &[]),
        _ => outcome.write_table(out),
    })?;
    fail_on(outcome.problems)
}

/// The batch of the cluster at hand, and the ids that are not its own.
async fn sort_out(
    global: &Global,
    config: &Config,
    order: &Order,
    outcome: &mut Discarding,
) -> Result<(Option<Batch>, BTreeSet<VolumeId>), Failure> {
    let mut others = BTreeSet::from_iter(order.targets.iter().filter_map(Name::volume));
    let pvs = Vec::from_iter(order.targets.iter().filter(|name| name.sort == Sort::Pv));
    if pvs.is_empty() && (others.is_empty() || !global.has_cluster()?) {
        return Ok((None, others));
    }
    let (session, observer, inventory) = match read_own(global, config).await {
        Ok(own) => own,
        // The kubeconfig often still names the cluster that was torn down. If it lives, its tags show that.
        Err(Failure::Run(why)) if pvs.is_empty() => {
            tracing::warn!(
                "the current cluster cannot be read, so only volumes of no live cluster can go: {}",
                why.join("; ")
            );
            return Ok((None, others));
        }
        Err(failure) => return Err(failure),
    };
    let policy = Policy::from(config.clone());
    let judge = Judge::new(&inventory, &policy, Timestamp::now());
    let is_own = |id: &VolumeId| {
        let case = judge.case(id);
        !case.pvs.is_empty() || case.volume.is_some_and(|volume| judge.has_our_tag(&volume.tags))
    };
    let mut own = BTreeSet::from_iter(others.extract_if(.., is_own));
    let mut missing = Vec::new();
    let unnamed_pv_of = |id| judge.case(id).pvs.iter().find(|pv| pvs.iter().all(|it| it.name != pv.meta.name()));
    for &name in &pvs {
        match inventory.cluster.pvs.get(&name.name).map(|pv| &pv.volume) {
            // The person may only mean to tidy up after giving the disk a new PV.
            Some(Some(id)) if let Some(other) = unnamed_pv_of(id).filter(|_| !own.contains(id)) => {
                outcome.problems.push(format!(
                    "{name} is not discarded: PV {} names its volume too; if the volume is to go, give {id}",
                    other.meta.name()
                ))
            }
            Some(Some(id)) => drop(own.insert(id.clone())),
            Some(None) => outcome.problems.push(format!("{name} names no EBS volume")),
            None => missing.push(name),
        }
    }
    account_for(&missing, &observer, inventory.cluster_uid(), outcome).await?;
    if !(own.is_empty() || order.contexts.is_empty()) {
        outcome
            .problems
            .extend(ownerless::spare_contested(global, config, order, &Identity::of(&inventory), &mut own).await?);
    }
    if own.is_empty() {
        return Ok((None, others));
    }
    let commands = session.commands(global);
    let (policy, preview) = preview(config, &inventory, own, None, &commands);
    let (readers, cloud) = (session.readers(), session.ec2.expect("it was opened with AWS"));
    Ok((Some(Batch { policy, readers, cloud, cluster: session.cluster, commands, preview }), others))
}

async fn read_own(global: &Global, config: &Config) -> Result<(Session, Observer, Inventory), Failure> {
    let session = match global.context {
        Some(_) => Session::open(global, config).await?,
        None => Session::connect(global, config).await?.with_aws(global, config).await?,
    };
    let observer = session.observer(config);
    let inventory = observer.list(true, &BTreeSet::new()).await.inventory;
    fail_on(one_for_each_fix(inventory.faults().values()))?;
    Ok((session, observer, inventory))
}

/// Tells a target that an earlier run has dealt with from one that never existed.
async fn account_for(
    missing: &[&Name],
    observer: &Observer,
    cluster_uid: Option<&str>,
    outcome: &mut Discarding,
) -> Result<(), Fault> {
    let backups = if missing.is_empty() { Vec::new() } else { observer.snapshots_as(None, Backup::recognise).await? };
    let backup_of = |name: &Name| {
        let is_of_it = |backup: &&Backup| match name.volume() {
            Some(id) => backup.snapshot.volume == id,
            None => backup.pv() == Some(&name.name) && Some(backup.snapshot.cluster_uid.as_str()) == cluster_uid,
        };
        backups.iter().filter(is_of_it).max_by_key(|backup| backup.snapshot.started)
    };
    let of_pvs = missing.iter().filter(|name| name.sort == Sort::Pv).filter_map(|name| backup_of(name));
    let left = observer.volumes_among(&of_pvs.map(|backup| backup.snapshot.volume.clone()).collect()).await?;
    let is_there = |id: &VolumeId| left.iter().any(|it| it.id == *id && it.state != VolumeState::Deleting);
    for name in missing {
        match (backup_of(name), name.sort) {
            (Some(backup), Sort::Pv) if is_there(&backup.snapshot.volume) => {
                outcome.problems.push(format!("{name} is gone, but not its volume; give {}", backup.snapshot.volume))
            }
            (Some(backup), _) => {
                outcome.notes.push(format!("{name} is gone already, and {} is its snapshot", backup.snapshot.id))
            }
            (None, Sort::Pv) => outcome.problems.push(format!("{name} does not exist; check --context")),
            (None, _) => outcome
                .problems
                .push(format!("{name} does not exist in {}; check --region and --profile", observer.readers.region)),
        }
    }
    Ok(())
}

impl Batch {
    fn going(&self) -> impl Iterator<Item = &Row> {
        self.preview.volumes.iter().filter(|row| row.action != Action::None)
    }
}

fn confirm(batches: &[Batch], yes: bool) -> Result<(), Failure> {
    let going = Vec::from_iter(batches.iter().flat_map(Batch::going));
    if going.is_empty() || yes {
        return Ok(());
    }
    let ask = || {
        let (mut terminal, mut answer) = (io::stderr(), String::new());
        write_volumes(&mut terminal, "To discard", &going)?;
        for row in batches.iter().flat_map(|batch| &batch.preview.volumes).filter(|row| row.action == Action::None) {
            writeln!(terminal, "{} stays: {}", row.id, printable(&row.finding.message))?;
        }
        write!(terminal, "\nSnapshot and delete them, in {}? [y/N] ", batches[0].readers.region)?;
        io::stdin().read_line(&mut answer).map(|_| answer)
    };
    let is_agreed = ask().is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()));
    is_agreed.then_some(()).ok_or_else(|| Failure::run("nothing was discarded"))
}

async fn carry_out(
    batches: Vec<Batch>,
    config: &Config,
    bar: ProgressBar,
    outcome: &mut Discarding,
) -> Result<(), Failure> {
    let (journal, stop) = (open_journal(config)?, signals::stop_token()?);
    bar.set_length(batches.iter().flat_map(Batch::going).count() as u64);
    let progress = Rc::new(Progress::start(bar));
    for Batch { mut policy, readers, cloud, cluster, commands, mut preview } in batches {
        // Only what was shown as going may go, even if a hold on another ends meanwhile. A refused one that an
        // earlier run marked stays in the order, bound to nothing, so that its mark goes and its snapshot is not used.
        let is_work = |row: &mut Row| row.action != Action::None || row.tags.contains_key(tags::DISCARD);
        let work = BTreeMap::from_iter(preview.volumes.extract_if(.., is_work).map(|row| (row.id, row.action)));
        let volumes = &mut policy.discard.as_mut().expect("it is an order").volumes;
        volumes.retain(|id, _| work.contains_key(id.as_str()));
        volumes.iter_mut().filter(|(id, _)| work[id.as_str()] == Action::None).for_each(|(_, binding)| binding.clear());
        let (has_work, ownerless) =
            (!(work.is_empty() && preview.snapshots_to_expire.is_empty()), policy.ownerless().cloned());
        outcome.add(preview, ownerless.as_ref());
        if has_work && !stop.is_cancelled() {
            let writers = Writers { cloud, cluster, journal: journal.clone() };
            let summary =
                janitor::once(sweep::setup(policy, (readers, Some(writers)), progress.clone(), &stop, &commands)).await;
            outcome.add(Report::of(summary, &commands), ownerless.as_ref());
        }
    }
    Ok(())
}
