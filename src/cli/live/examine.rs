//! `explain`, and the one listing that it shares with `stuck` and `status`.

use clap::Args;
use futures::{future::join_all, join};
use strum::IntoEnumIterator;

use super::session::Session;
use crate::engine::ports::ClueRead;
use crate::{
    cli::{
        failure::{Failure, fail_on},
        global::Global,
        output::{Format, print, write_json},
    },
    domain::{
        diagnosis::{doubted_volumes, needs_clues},
        inventory::{Inventory, Source},
        judge::Judge,
        model::{Cause, ClueKind, IDS_PER_CALL, Kind, Timestamp, VolumeQuery},
        name::{Name, ObjectKind},
        policy::{Policy, plain_name},
    },
    engine::observe::Observer,
    views::diagnose::{Diagnosis, DiagnosisContext},
};

const EXPLAIN_EXAMPLES: &str = "\
This command changes nothing. To predict what the janitor will do, it uses the configuration on
this machine and the settings that the cluster's janitors have published.

Examples:
  # A volume that fails with VolumeInUse
  ebs-janitor explain vol-0123456789abcdef0
  # A namespace that stays Terminating (project/shop works too)
  ebs-janitor explain namespace/shop
  # A pod that stays Terminating, or does not start
  ebs-janitor explain pod/db-0 -n shop
  # A claim that \"is being deleted\"
  ebs-janitor explain pvc/data -n shop
  # A node that an autoscaler cannot remove
  ebs-janitor explain node/worker-1
  # A PV, as JSON for a script
  ebs-janitor explain pv/pvc-1234 -o json";

#[derive(Args)]
#[command(after_help = EXPLAIN_EXAMPLES)]
pub struct ExplainArgs {
    /// A volume id, or namespace/NAME, project/NAME, pod/NAME, pvc/NAME, pv/NAME, volumeattachment/NAME or node/NAME, in any of kubectl's spellings
    #[arg(value_name = "WHAT", required = true, num_args = 1..=2)]
    target: Vec<String>,

    /// The namespace of a pod or claim [default: the context's]
    #[arg(long, short = 'n', value_name = "NAME", value_parser = plain_name)]
    namespace: Option<String>,
}

/// One listing of the cluster and its account, from which a diagnosis is made.
pub struct Examination {
    policy: Policy,
    session: Session,
    observer: Observer,
    inventory: Inventory,
    context: DiagnosisContext,
}

impl Examination {
    /// Lists the cluster and the account. If AWS cannot be read, the report only notes a problem, because pods, claims
    /// and namespaces can still be explained. If an essential Kubernetes kind cannot be read, the command fails,
    /// because any cause that it gave could be false.
    pub async fn begin(global: &Global) -> Result<Self, Failure> {
        global.output.require(&[Format::Table, Format::Json])?;
        let policy = Policy::from(global.load_config()?);
        let session = Session::without_aws(global, &policy.config).await?;
        let (session, aws_fault) = match session.with_aws(global, &policy.config).await {
            Ok(session) => (session, None),
            Err(fault) if fault.is_transient() => return Err(fault.into()),
            Err(fault) => (session, Some(fault)),
        };
        let mut observer = session.observer(&policy.config);
        let with_snapshots = true;
        let known_gone_volumes = Default::default();
        observer.traces_all_records = true;
        let (listing, leadership, minor_version) = join!(
            observer.list(with_snapshots, &known_gone_volumes),
            session.leadership(&policy.config),
            session.cluster.minor_version()
        );
        let mut inventory = listing.inventory;
        // Snapshots only show how far a removal has got, so an auditor may lack the right to list them.
        if inventory.faults().get(&Source::Snapshots).is_some_and(|fault| fault.cause == Cause::Denied) {
            inventory.note_read(Source::Snapshots, Ok(()));
        }
        if let Some(why) = aws_fault {
            inventory.note_read(Source::Volumes, Err(why));
        }
        let is_essential = |source: &Source| matches!(source, Source::Objects(kind) if !Kind::WORKLOADS.contains(kind));
        if let Some((_, why)) = inventory.faults().iter().find(|(source, _)| is_essential(source)) {
            return Err(Failure::run(why));
        }
        let context = DiagnosisContext {
            minor_version,
            leadership,
            commands: session.commands(global),
            ..DiagnosisContext::default()
        };
        Ok(Self { policy, session, observer, inventory, context })
    }

    /// Reads what a diagnosis needs beyond the listing: Events, CSINodes, StorageClasses, recent writes, and any volume
    /// that is in doubt. A kind that cannot be read becomes a note in the report.
    pub async fn with_clues(mut self) -> Self {
        if needs_clues(&self.inventory.cluster) {
            let pacer = &self.observer.pacer;
            let cluster = &self.session.cluster;
            let read = async |kind| (kind, pacer.retry(async || cluster.clues(kind).await).await);
            let clues = &mut self.context.clues;
            for (kind, result) in join_all(ClueKind::iter().map(read)).await {
                let result = result.map(|found| found.into_iter().for_each(|clue| clues.add(clue)));
                clues.reads.insert(kind, result.map_err(|fault| fault.problem));
            }
        }
        let attached = Judge::new(&self.inventory, &self.policy, Timestamp::now()).orphans_to_check_for_writes();
        self.inventory.account.writes = self.observer.recent_writes(&attached).await.unwrap_or_default();
        let doubted = Vec::from_iter(doubted_volumes(&Judge::new(&self.inventory, &self.policy, Timestamp::now())));
        for ids in doubted.chunks(IDS_PER_CALL) {
            match self.observer.volumes(VolumeQuery::Among(ids)).await {
                Ok((found, _)) => self.inventory.account.replace_volumes(ids, found),
                Err(fault) => {
                    ids.iter().for_each(|id| self.inventory.account.outdate(Some(id)));
                    self.inventory.note_read(Source::Volumes, Err(fault));
                }
            }
        }
        self
    }

    /// Reads the prices, because an explanation includes the audit's rows with their cost.
    async fn read_prices(&mut self) {
        self.observer.refresh_prices(&self.policy.config).await;
        self.inventory.advisory = self.observer.advisory();
    }

    /// Reads the target if the listing does not have it. A listing leaves out the pods and volumes that cannot concern
    /// the janitor.
    async fn read_target(&mut self, target: &Name) -> Result<(), Failure> {
        let inventory = &mut self.inventory;
        if target.kind == ObjectKind::Pod && !inventory.cluster.pods.contains_key(&target.key()) {
            let pods = self.observer.objects(Kind::Pod, target.namespace.as_deref()).await?;
            pods.value.into_iter().for_each(|pod| inventory.cluster.put(pod));
        }
        let is_unnamed = |id: &_| inventory.cluster.pvs.values().all(|pv| pv.volume.as_ref() != Some(id));
        if let Some(id) = target.volume().filter(|id| !inventory.account.volumes.contains_key(id) && is_unnamed(id)) {
            // Stop if the account could not be read or may be the wrong one. In another account, NotFound would not
            // show that the volume is gone.
            if let Some(why) =
                [Source::Volumes, Source::Account].iter().find_map(|source| inventory.faults().remove(source))
            {
                return Err(Failure::run(why));
            }
            let found = self.observer.look_up(&id).await?;
            inventory.account.take_in_lookup(id, found);
        }
        Ok(())
    }

    pub fn diagnose<T>(self, conclude: impl FnOnce(&Diagnosis) -> T) -> T {
        let judge = Judge::new(&self.inventory, &self.policy, Timestamp::now());
        conclude(&Diagnosis::new(&judge, self.context))
    }
}

pub async fn explain(global: &Global, args: ExplainArgs) -> Result<(), Failure> {
    let mut target = Name::parse(&args.target).map_err(Failure::Usage)?;
    let mut examination = Examination::begin(global).await?;
    if target.kind.is_namespaced() {
        target.namespace =
            Some(args.namespace.as_deref().unwrap_or(examination.session.cluster.default_namespace()).into());
    }
    examination.read_target(&target).await?;
    examination.read_prices().await;
    let report =
        examination.with_clues().await.diagnose(|diagnosis| diagnosis.explain(&target)).map_err(Failure::run)?;
    print(|out| if global.output == Format::Json { write_json(out, &report) } else { report.write_tree(out) })?;
    fail_on(report.problems)
}
