//! `restore` and `restore --list`. Only the claim goes to stdout, so that it can be piped to kubectl.

use std::{
    io::{self, Write},
    rc::Rc,
};

use clap::Args;
use futures::try_join;
use serde_json::json;

use super::session::{Session, identity, open_journal, pacer, person};
use crate::{
    adapters::ec2::Ec2,
    cli::{
        failure::Failure,
        global::Global,
        output::{Format, print, write_json},
    },
    domain::{
        advice::{Advice, Wording},
        cost::Prices,
        inventory::Inventory,
        model::{Fault, Kind, Timestamp},
        policy::{Config, plain_name},
        recovery::{
            Backup, Layout, Name, NoChoice, Series, VolumeMode,
            blueprint::{Blueprint, pv_name},
            choose,
        },
        stored::snapshot::{NO_CLUSTER, SafetySnapshot},
        text::count,
    },
    engine::{
        execute::Gate,
        observe::Observer,
        ports::{Readers, Writers},
        restorer::{Restored, Restorer},
    },
    views::{advice::Commands, catalogue::Catalogue, receipt::Receipt},
};

const EXAMPLES: &str = "\
This command creates the volume and a PV with the reclaim policy Retain. It prints the claim, for
you to apply. It is safe to run again, and creates nothing twice. It needs the rights in
config/iam/restore.json, and the right to create PVs.

Examples:
  # List what can be restored in a namespace, and until when
  ebs-janitor restore --list -n shop
  # See what would be created
  ebs-janitor restore shop/data --dry-run
  # Restore the volume, its PV and the claim
  ebs-janitor restore shop/data | kubectl apply -f -
  # Restore from an earlier snapshot, or from a snapshot of another cluster
  ebs-janitor restore snap-0123456789abcdef0
  # Restore only the volume, because its cluster is gone
  ebs-janitor restore vol-0123456789abcdef0 --no-cluster";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct RestoreArgs {
    /// The deleted volume's id, its PV, NAMESPACE/CLAIM, or the id of its snapshot
    #[arg(value_name = "NAME", required_unless_present = "list")]
    name: Option<Name>,

    /// List the safety snapshots, or those that fit NAME, and restore nothing
    #[arg(long)]
    list: bool,

    /// Only the volumes of claims in this namespace
    #[arg(long, short = 'n', value_name = "NAME", value_parser = plain_name)]
    namespace: Option<String>,

    /// List the snapshots of the account's other clusters too
    #[arg(long, requires = "list")]
    all_clusters: bool,

    /// Create only the volume, with no PV and in no cluster. This is the default if there is no kubeconfig and the
    /// volume belonged to no cluster
    #[arg(long, conflicts_with_all = ["volume_mode", "fs_type"])]
    no_cluster: bool,

    /// For a volume that had no PV, give this or --fs-type. Give Block for a raw disk, or Kubernetes will format it
    #[arg(long, value_name = "Filesystem|Block", conflicts_with = "list")]
    volume_mode: Option<VolumeMode>,

    /// For a volume that had no PV: its file system, such as ext4 or xfs
    #[arg(long, value_name = "TYPE", value_parser = plain_name, conflicts_with = "list")]
    fs_type: Option<String>,
}

impl RestoreArgs {
    /// None with `--list`, where the name only narrows the list.
    fn name_to_restore(&self) -> Option<&Name> {
        if self.list { None } else { self.name.as_ref() }
    }
}

pub async fn run(global: &Global, args: RestoreArgs) -> Result<(), Failure> {
    global.output.require(&[Format::Table, Format::Json])?;
    if args.volume_mode == Some(VolumeMode::Block) && args.fs_type.is_some() {
        return Err(Failure::Usage("a raw disk has no file system; give --volume-mode Block or --fs-type".into()));
    }
    let config = global.load_config()?;
    if args.no_cluster || !global.has_cluster().unwrap_or(true) {
        return without_cluster(global, &config, &args).await;
    }
    let session = Session::open(global, &config).await?;
    let observer = session.observer(&config);
    let (observed, ()) = futures::join!(observe(&observer), observer.refresh_prices(&config));
    let (mut inventory, mut backups, cluster_name) = observed?;
    Backup::share_claim_details(&mut backups);
    inventory.advisory = observer.advisory();
    let Some(name) = args.name_to_restore() else {
        return list(global, &session.commands(global), &config, &args, &inventory, &backups);
    };

    let cluster_uid = inventory.cluster_uid().unwrap_or_default();
    let series = choose(&backups, name, args.namespace.as_deref(), cluster_uid)
        .map_err(|why| ask_for_one(why, name, &config, &inventory))?;
    let backup = best_of(&series);
    let layout = &Layout { mode: args.volume_mode, fs_type: args.fs_type.as_ref().map(Into::into) };
    if layout.is_missing_for(backup) && !inventory.cluster.pvs.contains_key(&*pv_name(&backup.snapshot.id)) {
        return Err(Failure::Usage(format!(
            "{} had no PV, so nothing says what is on it, and Kubernetes would format a raw disk. Give --fs-type, such as \
             ext4 or xfs, or --volume-mode Block. To look at the disk first, give --no-cluster, which makes no PV",
            backup.snapshot.volume
        )));
    }
    let journal = if global.dry_run { None } else { Some(open_journal(&config)?) };
    let gate = journal.map(|journal| session.gate(&observer, journal));
    let observer = &observer;
    let inventory = &inventory;
    let cluster_name = cluster_name.as_deref();
    let commands = session.commands(global);
    let prices = inventory.prices(&config);
    let restorer = Restorer {
        observer,
        gate: gate.as_ref(),
        inventory,
        person: person(),
        cluster_name,
        layout,
        prices: prices.clone(),
        wording: &commands,
    };
    let Restored { recipe, scene, volume } = restorer.restore(backup).await?;
    let blueprint = Blueprint { backup, recipe: &recipe, cluster_uid, cluster_name };
    let receipt = Receipt::new(&blueprint, &scene, volume, global.dry_run, &prices, &commands);

    if global.output == Format::Json {
        return print(|out| write_json(out, &receipt));
    }
    let printed = print(|out| out.write_all(receipt.claim_manifest.as_bytes()));
    let mode = args.volume_mode.map(|mode| format!(" --volume-mode {mode}")).unwrap_or_default();
    let fs_type = args.fs_type.map(|name| format!(" --fs-type {name}")).unwrap_or_default();
    let again = commands.command(&Advice::Restore(format!("{}{mode}{fs_type}", backup.snapshot.id)));
    _ = writeln!(io::stderr())
        .and_then(|()| receipt.write_text(&mut io::stderr(), Timestamp::now(), &again, &commands));
    printed
}

/// Restores only the volume, with no PV, and prints its id on stdout.
async fn without_cluster(global: &Global, config: &Config, args: &RestoreArgs) -> Result<(), Failure> {
    let no_region = || {
        Failure::run("there is no kubeconfig and no region; pass --kubeconfig, or --region to restore only the volume")
    };
    let region = global.named_region(config).await.ok_or_else(no_region)?;
    let ec2 = Rc::new(Ec2::new(&region, global.profile.as_deref()).await);
    let readers = Readers::new(&region, ec2.clone(), None);
    let observer = &Observer::new(readers, pacer(config), None);
    let commands = global.commands_in(&region);
    let backups = observer.snapshots_as(None, Backup::recognise).await?;
    let inventory = &Inventory::unread(region, Timestamp::now());
    let Some(name) = args.name_to_restore() else {
        return list(global, &commands, config, args, inventory, &backups);
    };
    let series = choose(&backups, name, args.namespace.as_deref(), NO_CLUSTER)
        .map_err(|why| ask_for_one(why, name, config, inventory))?;
    let backup = best_of(&series);
    let SafetySnapshot { id: snapshot, volume: original, .. } = &backup.snapshot;
    if !(args.no_cluster || backup.snapshot.is_ownerless()) {
        return Err(Failure::run(format!(
            "{original} belonged to a cluster, and there is no kubeconfig; pass --kubeconfig, or --no-cluster"
        )));
    }
    let journal = if global.dry_run { None } else { Some(open_journal(config)?) };
    let gate = journal.map(|journal| {
        let writers = Writers { cloud: ec2, cluster: None, journal };
        Gate::new(writers, None, observer, &identity(), &[])
    });
    let layout = &Layout::default();
    let prices = Prices::default();
    let restorer = Restorer {
        observer,
        gate: gate.as_ref(),
        inventory,
        person: person(),
        cluster_name: None,
        layout,
        prices,
        wording: &commands,
    };
    let (volume, existed) = restorer.restore_bare(backup).await?;
    if global.output == Format::Json {
        let receipt = json!({
            "schemaVersion": 1, "dryRun": global.dry_run, "snapshot": snapshot, "taken": backup.snapshot.started,
            "original": original, "volume": volume, "volumeExisted": existed, "pv": null,
        });
        return print(|out| write_json(out, &receipt));
    }
    let verb = if existed {
        "Already restored"
    } else if global.dry_run {
        "Would restore"
    } else {
        "Restored"
    };
    _ = writeln!(io::stderr(), "{verb} {original} from {snapshot}, as a volume with no PV and in no cluster.");
    print(|out| match &volume {
        Some(id) => writeln!(out, "{id}"),
        None => Ok(()),
    })
}

/// The snapshot to restore from. Warns if there is a newer snapshot that cannot be used.
fn best_of<'a>(series: &Series<'a>) -> &'a Backup {
    if let Some(why) = series.newer().and_then(|newer| newer.usable().err()) {
        tracing::warn!(
            "{} may lack the last writes, because there is a newer snapshot: {why}",
            series.best.snapshot.id
        );
    }
    series.best
}

/// Reads the cluster's objects, the safety snapshots and the cluster's name.
async fn observe(observer: &Observer) -> Result<(Inventory, Vec<Backup>, Option<String>), Fault> {
    let objects =
        observer.list_kinds_and_settings(&[Kind::Namespace, Kind::PersistentVolume, Kind::PersistentVolumeClaim]);
    try_join!(objects, observer.snapshots_as(None, Backup::recognise), observer.check_account())
}

fn list(
    global: &Global,
    commands: &Commands,
    config: &Config,
    args: &RestoreArgs,
    inventory: &Inventory,
    all: &[Backup],
) -> Result<(), Failure> {
    let fits = |backup: &&Backup| {
        backup.is_in(args.namespace.as_deref()) && args.name.as_ref().is_none_or(|name| backup.resembles(name))
    };
    let is_shown = |backup: &&Backup| {
        args.all_clusters
            || backup.snapshot.is_ownerless()
            || inventory.cluster_uid() == Some(&backup.snapshot.cluster_uid)
    };
    let (shown, hidden): (Vec<_>, Vec<_>) = all.iter().filter(fits).partition(is_shown);
    let catalogue = Catalogue::new(shown, inventory, config, Timestamp::now());
    print(|out| {
        if global.output == Format::Json {
            return write_json(out, &catalogue);
        }
        catalogue.write_table(out, commands)?;
        match hidden.len() {
            0 => Ok(()),
            hidden => writeln!(out, "\nOther clusters took {}; --all-clusters lists them.", count(hidden, "snapshot")),
        }
    })
}

/// For a name that does not select one snapshot: prints the snapshots that it may have meant, and returns the error.
fn ask_for_one(why: NoChoice, name: &Name, config: &Config, inventory: &Inventory) -> Failure {
    let (candidates, failure) = match why {
        NoChoice::Several(all) => {
            let volumes = Series::group(all.iter().copied()).len();
            let message = format!("{name} fits {volumes} volumes; choose one with: ebs-janitor restore VOLUME");
            (all, Failure::Usage(message))
        }
        NoChoice::Superseded(all) => {
            let ids = Vec::from_iter(all.iter().map(|backup| backup.snapshot.id.as_str()));
            let message = format!(
                "{name} fits {}, but its volume was used under another name later and {} holds newer data; give the id of one",
                ids[0],
                ids[1..].join(" or ")
            );
            (all, Failure::Usage(message))
        }
        NoChoice::OtherCluster(all) => {
            let advice = "check --context, or to restore it into this one, give the snapshot's id";
            (all, Failure::run(format!("only another cluster has a safety snapshot of {name}; {advice}")))
        }
        NoChoice::Unknown(similar) if similar.is_empty() => {
            let advice = "it may have expired, or never been taken; see ebs-janitor restore --list";
            (similar, Failure::run(format!("there is no safety snapshot of {name}: {advice}")))
        }
        NoChoice::Unknown(similar) => {
            let advice = "to choose one of the volumes above, give NAMESPACE/CLAIM or its id";
            (similar, Failure::run(format!("{name} does not name one volume; {advice}")))
        }
    };
    if !candidates.is_empty() {
        let lines = Catalogue::new(candidates, inventory, config, Timestamp::now()).lines();
        _ = writeln!(io::stderr(), "{}\n", lines.join("\n"));
    }
    failure
}
