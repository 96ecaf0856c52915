//! Prepares a discard: reads the clusters and the account that bear on it, and has the judge make the orders.

use std::{collections::BTreeSet, rc::Rc};

use futures::future::join_all;

use crate::{
    domain::{
        inventory::{Context, Identity, Inventory, NotRead, UnreadContext},
        judge::{Judge, Targets, needs_context},
        model::{Fault, VolumeId, VolumeState, one_for_each_fix},
        name::{Name, ObjectKind},
        plan::Planner,
        policy::{Config, Discard, DiscardOptions, Order, Policy},
        recovery::Backup,
    },
    engine::{
        observe::{ClusterIdentity, Observer, identify_cluster},
        pace::Pacer,
        ports::{ClusterRead, Connector, Contact, Contacts, Readers},
    },
};

/// What a person has asked for, and from where.
pub struct Request<'a> {
    /// The volumes, PVs and claims that were named. Empty if the options say what is to be discarded.
    pub targets: &'a [Name],
    /// The namespace to which `--idle-for` is limited.
    pub namespace: Option<&'a str>,
    pub options: DiscardOptions,
    pub by: String,
    pub config: Config,
    /// Every context of the kubeconfig.
    pub contexts: Vec<Context>,
    /// The names of the contexts that `--contexts` and `--context` ask for.
    pub asked: BTreeSet<String>,
    pub current: Option<Context>,
    /// The readers of the current cluster and its account, or why they cannot be reached. Absent if no target can
    /// belong to that cluster.
    pub home: Option<Result<Readers, Fault>>,
    /// The AWS region. Absent if only the clusters' Nodes can tell which it is.
    pub region: Option<String>,
    pub connector: &'a dyn Connector,
    pub pacer: Rc<Pacer>,
}

/// The volumes that one run can take.
pub struct Batch {
    /// The policy whose order names every volume that the person is shown, whether it is to be deleted or to stay.
    pub shown: Policy,
    pub inventory: Inventory,
    pub readers: Readers,
}

#[derive(Default)]
pub struct Preparation {
    /// At most two batches: one for the current cluster, and one for the volumes that belong to no live cluster.
    pub batches: Vec<Batch>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// True if the volumes that belong to no live cluster were not looked for, because the region is not known.
    pub lacks_region: bool,
}

/// How the first contact with a context went.
enum Answer {
    Identified(Rc<dyn ClusterRead>, ClusterIdentity),
    Silent(Rc<dyn ClusterRead>),
    Refused,
    NoCredentials,
}

impl Answer {
    fn identified(&self) -> Option<&ClusterIdentity> {
        match self {
            Self::Identified(_, identified) => Some(identified),
            _ => None,
        }
    }
}

impl Batch {
    pub fn judge(&self) -> Judge<'_> {
        Judge::new(&self.inventory, &self.shown, self.inventory.listed_at)
    }

    /// Whether a run has snapshots to expire or savings to settle.
    pub fn has_upkeep(&self) -> bool {
        Planner::new(&self.judge()).has_upkeep()
    }

    /// The policy to run once the person has agreed to what was shown.
    pub fn agreed(&self) -> Policy {
        Policy { order: self.judge().agreed_order(), ..self.shown.clone() }
    }
}

impl Request<'_> {
    pub async fn prepare(&self) -> Preparation {
        let mut preparation = Preparation::default();
        let mut others = BTreeSet::from_iter(self.targets.iter().filter_map(Name::volume));
        match self.read_current_cluster().await {
            None => {}
            Some(Ok((observer, inventory))) => others = self.prepare_own(observer, inventory, &mut preparation).await,
            Some(Err(problems)) if self.needs_cluster() => {
                return Preparation { problems, ..preparation };
            }
            // The kubeconfig often still names the cluster that was torn down.
            Some(Err(problems)) => tracing::warn!(
                "the current cluster cannot be read, so only volumes that belong to no live cluster \
                 can be discarded: {}",
                problems.join("; ")
            ),
        }
        if (self.options.covers_account() || !others.is_empty())
            && let Err(problems) = self.prepare_ownerless(&others, &mut preparation).await
        {
            preparation.problems.extend(problems);
            preparation
                .problems
                .extend(others.iter().map(|id| format!("{id} is not discarded, since it cannot be judged")));
        }
        for batch in &mut preparation.batches {
            let observer = Observer::new(batch.readers.clone(), self.pacer.clone(), None);
            observer.advise(&mut batch.inventory, &batch.shown).await;
        }
        preparation
    }

    fn needs_cluster(&self) -> bool {
        self.options.idle_for.is_some() || self.targets.iter().any(|name| name.kind != ObjectKind::Volume)
    }

    /// The policy for judging with these options, before any volume is in the order.
    fn policy(&self, has_cluster: bool) -> Policy {
        let mut config = self.config.clone();
        config.snapshot.enabled = true;
        if !has_cluster {
            config.cluster_name = None;
        }
        Policy {
            order: Order::Discard(Discard { options: self.options.clone(), ..Discard::default() }),
            ..config.into()
        }
    }

    async fn list(&self, readers: Readers) -> Result<(Observer, Inventory), Vec<String>> {
        let policy = self.policy(readers.cluster.is_some());
        let observer = Observer::under(readers, self.pacer.clone(), &policy);
        let inventory = observer.list(true, &BTreeSet::new()).await.inventory;
        let problems = one_for_each_fix(inventory.faults().values());
        if problems.is_empty() { Ok((observer, inventory)) } else { Err(problems) }
    }

    async fn read_current_cluster(&self) -> Option<Result<(Observer, Inventory), Vec<String>>> {
        Some(match self.home.clone()? {
            Ok(readers) => self.list(readers).await,
            Err(fault) => Err(vec![fault.to_string()]),
        })
    }

    fn batch(
        &self,
        volumes: &BTreeSet<VolumeId>,
        with_claim: &BTreeSet<VolumeId>,
        inventory: Inventory,
        readers: Readers,
    ) -> Batch {
        let policy = self.policy(inventory.has_cluster);
        let order = Judge::new(&inventory, &policy, inventory.listed_at).order_to_discard(
            volumes,
            with_claim,
            &self.by,
            &self.options,
        );
        Batch { shown: Policy { order, ..policy }, inventory, readers }
    }

    /// Prepares the batch of the current cluster. Returns the volumes that do not belong to that cluster.
    async fn prepare_own(
        &self,
        mut observer: Observer,
        mut inventory: Inventory,
        preparation: &mut Preparation,
    ) -> BTreeSet<VolumeId> {
        let Targets { mut own, mut with_claim, others, missing, refusals } =
            Judge::new(&inventory, &self.policy(true), inventory.listed_at).resolve_targets(self.targets);
        preparation.problems.extend(refusals);
        if let Some(span) = self.options.idle_for {
            if let Some(name) = self.namespace.filter(|name| !inventory.cluster.namespaces.contains_key(*name)) {
                preparation.problems.push(format!("namespace/{name} does not exist; check --context"));
            }
            let policy = self.policy(true);
            let idle = |inventory: &Inventory| {
                Judge::new(inventory, &policy, inventory.listed_at).claims_idle_for(span, self.namespace)
            };
            let spans = idle(&inventory).into_iter().map(|id| (id, span)).collect();
            inventory.account.last_use_answers = observer.last_use_answers(&spans).await;
            with_claim = idle(&inventory);
            own.clone_from(&with_claim);
        }
        if let Err(fault) = explain_missing(&missing, &observer, inventory.cluster_uid(), preparation).await {
            preparation.problems.push(fault.to_string());
        }
        if own.is_empty() {
            let batch = self.batch(&own, &with_claim, inventory, observer.readers);
            if batch.has_upkeep() {
                preparation.batches.push(batch);
            }
            return others;
        }
        let is_another =
            |context: &&Context| self.asked.contains(&context.name) && Some(*context) != self.current.as_ref();
        let mut answers = self.reach(self.contexts.iter().filter(is_another)).await;
        let identity = Identity::of(&inventory.cluster);
        answers.retain(|(_, answer)| {
            !answer.identified().is_some_and(|identified| identified.identity.is_same_as(&identity))
        });
        if !answers.is_empty() {
            let readers = Readers { contacts: self.contacts(&answers).into(), ..observer.readers.clone() };
            observer = Observer::under(readers, self.pacer.clone(), &self.policy(true));
            match observer.list_other_clusters().await {
                Ok(found) => inventory.others = found.unwrap_or_default(),
                Err(fault) => {
                    preparation.problems.push(format!("none of this cluster's volumes is discarded: {fault}"));
                    return others;
                }
            }
        }
        preparation.batches.push(self.batch(&own, &with_claim, inventory, observer.readers));
        others
    }

    /// Prepares the batch of the volumes that belong to no live cluster.
    async fn prepare_ownerless(
        &self,
        ids: &BTreeSet<VolumeId>,
        preparation: &mut Preparation,
    ) -> Result<(), Vec<String>> {
        let fail = |fault: Fault| vec![fault.to_string()];
        // A volume that is given by its id may belong to the current cluster, even if that cluster could not be read
        // before.
        let asks_current = self.asked.is_empty() || !ids.is_empty();
        let is_asked = |context: &&Context| {
            self.asked.contains(&context.name) || (asks_current && Some(*context) == self.current.as_ref())
        };
        let mut answers = self.reach(self.contexts.iter().filter(is_asked)).await;
        let Some(region) = self.region.clone().or_else(|| only_region(&answers)) else {
            preparation.lacks_region = true;
            return Ok(());
        };
        let account = self.connector.account(&region).await;

        let account_observer = Observer::new(account.clone(), self.pacer.clone(), None);
        let named = account_observer.volumes_among(ids).await.map_err(fail)?;
        let is_needed = |context: &&Context| !is_asked(context) && needs_context(&named, &self.options, context);
        answers.extend(self.reach(self.contexts.iter().filter(is_needed)).await);

        let mut contacts = self.contacts(&answers);
        for context in self.contexts.iter().filter(|context| answers.iter().all(|(asked, _)| asked != context)) {
            contacts.unread.push(UnreadContext {
                context: context.clone(),
                why: NotRead::NotAsked,
                instances: Vec::new(),
            });
        }
        let (observer, mut inventory) = self.list(Readers { contacts: contacts.into(), ..account }).await?;
        // A listing keeps only the volumes that could concern a cluster.
        let unlisted = named.into_iter().filter(|volume| !inventory.account.volumes.contains_key(&volume.id)).collect();
        inventory.account.replace_volumes([], unlisted);
        let (mut volumes, missing): (BTreeSet<_>, BTreeSet<_>) =
            ids.iter().cloned().partition(|id| inventory.account.volumes.contains_key(id));
        let missing = Vec::from_iter(missing.iter().map(|id| Name::new(ObjectKind::Volume, id)));
        explain_missing(&missing, &observer, None, preparation).await.map_err(fail)?;

        if let Some(name) = &self.options.teardown {
            let teardown = Judge::new(&inventory, &self.policy(false), inventory.listed_at).teardown_of(name);
            let teardown = teardown.map_err(|why| vec![why])?;
            volumes = teardown.volumes;
            preparation.notes.extend(teardown.notes);
        }
        if self.options.covers_account() || !volumes.is_empty() {
            preparation.batches.push(self.batch(&volumes, &BTreeSet::new(), inventory, observer.readers));
        }
        Ok(())
    }

    async fn reach<'c>(&self, contexts: impl Iterator<Item = &'c Context>) -> Vec<(&'c Context, Answer)> {
        let reach = async |context: &Context| match self.connector.cluster(context).await {
            Err(fault) => (Answer::NoCredentials, Some(fault)),
            Ok(cluster) => match identify_cluster(&*cluster, &self.pacer).await {
                Ok(identified) => (Answer::Identified(cluster, identified), None),
                Err((NotRead::Silent, fault)) => (Answer::Silent(cluster), Some(fault)),
                Err((_, fault)) => (Answer::Refused, Some(fault)),
            },
        };
        let answer = async |context: &'c Context| {
            let (answer, fault) = reach(context).await;
            if let Some(fault) = fault {
                tracing::warn!("the context {} is not read: {fault}", context.name);
            }
            (context, answer)
        };
        join_all(contexts.map(answer)).await
    }

    fn contacts(&self, answers: &[(&Context, Answer)]) -> Contacts {
        let mut contacts = Contacts::default();
        let mut identities = Vec::<&Identity>::new();
        // If two contexts lead to one cluster, only the first is read. Contexts that are vouched for go last, because a
        // failure to read them is ignored.
        let mut answers = Vec::from_iter(answers);
        answers.sort_by_key(|(context, _)| self.options.vouches_for(&context.name));
        for (context, answer) in answers {
            let is_vouched_for = self.options.vouches_for(&context.name);
            let contact = |cluster: &Rc<_>| Contact {
                context: Context::clone(context),
                cluster: Rc::clone(cluster),
                is_vouched_for,
            };
            let unread = |why| UnreadContext { context: Context::clone(context), why, instances: Vec::new() };
            match answer {
                // A cluster is read only once. Otherwise it would look like two clusters that claim the same volumes.
                Answer::Identified(_, identified)
                    if identities.iter().any(|other| other.is_same_as(&identified.identity)) => {}
                Answer::Identified(cluster, identified) => {
                    identities.push(&identified.identity);
                    contacts.reached.push(contact(cluster));
                }
                Answer::Silent(cluster) => contacts.silent.push(contact(cluster)),
                Answer::Refused => contacts.unread.push(unread(NotRead::Incomplete)),
                Answer::NoCredentials => contacts.unread.push(unread(NotRead::NoCredentials)),
            }
        }
        contacts
    }
}

fn only_region(answers: &[(&Context, Answer)]) -> Option<String> {
    let identities = answers.iter().filter_map(|(_, answer)| answer.identified());
    let mut regions = BTreeSet::from_iter(identities.flat_map(|identified| identified.regions.clone()));
    if regions.len() == 1 { regions.pop_first() } else { None }
}

/// Tells a target that an earlier run has dealt with from one that never existed.
async fn explain_missing(
    missing: &[Name],
    observer: &Observer,
    cluster_uid: Option<&str>,
    preparation: &mut Preparation,
) -> Result<(), Fault> {
    if missing.is_empty() {
        return Ok(());
    }
    let backups = observer.snapshots_as(None, Backup::recognise).await?;
    let backup_of = |name: &Name| {
        let is_of_it = |backup: &&Backup| match name.volume() {
            Some(id) => backup.snapshot.volume == id,
            None if Some(backup.snapshot.cluster_uid.as_str()) != cluster_uid => false,
            None if name.kind == ObjectKind::Claim => backup.claim() == Some(&name.key()),
            None => backup.pv() == Some(&name.name),
        };
        backups.iter().filter(is_of_it).max_by_key(|backup| backup.snapshot.started)
    };
    let of_pvs = missing.iter().filter(|name| name.kind != ObjectKind::Volume).filter_map(backup_of);
    let left = observer.volumes_among(&of_pvs.map(|backup| backup.snapshot.volume.clone()).collect()).await?;
    let is_there = |id: &VolumeId| left.iter().any(|it| it.id == *id && it.state != VolumeState::Deleting);
    let Preparation { problems, notes, .. } = preparation;
    for name in missing {
        match (backup_of(name), name.kind) {
            (Some(backup), ObjectKind::Pv | ObjectKind::Claim) if is_there(&backup.snapshot.volume) => {
                problems.push(format!("{name} is gone, but not its volume; give {}", backup.snapshot.volume))
            }
            (Some(backup), _) => {
                notes.push(format!("{name} is gone already, and {} is its snapshot", backup.snapshot.id))
            }
            (None, ObjectKind::Claim) => {
                problems.push(format!("{} does not exist; check -n and --context", name.arguments()))
            }
            (None, ObjectKind::Pv) => problems.push(format!("{name} does not exist; check --context")),
            (None, _) => problems
                .push(format!("{name} does not exist in {}; check --region and --profile", observer.readers.region)),
        }
    }
    Ok(())
}
