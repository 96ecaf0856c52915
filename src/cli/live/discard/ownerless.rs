//! The volumes of no live cluster, which are judged against every cluster that could have taken one over.

use std::{collections::BTreeSet, rc::Rc};

use futures::future::join_all;

use super::{Batch, Order, account_for, preview};
use crate::{
    adapters::ec2::Ec2,
    cli::{
        Failure,
        args::Global,
        live::{
            reach::{Identity, Reached, Turns, matching, reach},
            session::pacer,
        },
        output::fail_on,
    },
    domain::{
        inventory::Inventory,
        judge::identity::{NamesOnNodes, carries},
        model::{Cause, Kind, Object, VolumeId, one_for_each_fix, tags},
        name::{Name, Sort},
        policy::{Config, Discard, Ownerless, Policy},
    },
    engine::{
        neighbours::Neighbours,
        observe::Observer,
        ports::{ClusterRead, Readers},
    },
    views::discard::Discarding,
};

/// None if none of the volumes exists.
pub async fn batch(
    global: &Global,
    config: &Config,
    order: &Order,
    ids: BTreeSet<VolumeId>,
    outcome: &mut Discarding,
) -> Result<Option<Batch>, Failure> {
    let config = &Config { cluster_name: None, ..config.clone() };
    let mut ownerless =
        Ownerless { is_teardown: order.cluster.is_some(), unrelated: order.unrelated.clone(), ..Ownerless::default() };
    let reached = reach_all(global, config, &order.contexts, &mut ownerless).await?;
    let mut regions = BTreeSet::from_iter(reached.iter().flat_map(|(_, it)| it.regions.clone()));
    let region = global.named_region(config).await.or_else(|| regions.pop_first().filter(|_| regions.is_empty()));
    let region = region.ok_or_else(|| Failure::Usage("it is not clear which region is meant; pass --region".into()))?;

    let ec2 = Rc::new(Ec2::new(&region, global.profile.as_deref()).await);
    let neighbours = Rc::new(neighbours(&reached));
    let readers = Readers { region: region.clone(), cloud: ec2.clone(), cluster: neighbours.clone() };
    let discard = Some(Discard { ownerless: Some(Ownerless::default()), ..Discard::default() });
    let observer = Observer::under(readers.clone(), pacer(config), &Policy { discard, ..config.clone().into() });
    for (_, cluster) in &reached {
        ownerless.read.extend(
            NamesOnNodes::new(&observer.instances(&cluster.identity.instances).await?.found).only().map(str::to_owned),
        );
    }

    let mut inventory = observer.list(true, &BTreeSet::new()).await.inventory;
    let unnamed = ids.iter().map(|id| format!("{id} is not discarded, since it cannot be judged"));
    fail_on(one_for_each_fix(inventory.faults().values()))
        .map_err(|failure| Failure::Run(failure.messages().iter().cloned().chain(unnamed).collect()))?;
    let volumes = match &order.cluster {
        Some(name) => left_by(name, &inventory, &ownerless, outcome)?,
        None => existing(ids, &observer, &mut inventory, outcome).await?,
    };
    let commands = global.commands_in(&region);
    let is_needed = ownerless.is_teardown || !volumes.is_empty();
    let (policy, preview) = preview(config, &inventory, volumes, Some(ownerless), &commands);
    Ok(is_needed.then_some(Batch { policy, readers, cloud: ec2, cluster: neighbours, commands, preview }))
}

fn neighbours(reached: &[(String, Reached)]) -> Neighbours {
    let ports = reached.iter().map(|(context, it)| (context.clone(), it.cluster.clone() as Rc<dyn ClusterRead>));
    Neighbours(ports.collect())
}

/// Takes out of the cluster's own volumes those that a PV, pod or template in another of `--contexts` names.
pub async fn spare_contested(
    global: &Global,
    config: &Config,
    order: &Order,
    home: &Identity,
    own: &mut BTreeSet<VolumeId>,
) -> Result<Vec<String>, Failure> {
    let mut vouching = Ownerless { unrelated: order.unrelated.clone(), ..Ownerless::default() };
    let mut reached = reach_all(global, config, &order.contexts, &mut vouching).await?;
    let unread = vouching.unvouched(vouching.silent.iter().chain(&vouching.barred));
    if !unread.is_empty() {
        return Err(Failure::run(format!("nothing is discarded, since {}", vouching.refusal(&unread))));
    }
    reached.retain(|(_, it)| !it.identity.is_same_as(home));
    let (neighbours, mut refusals) = (neighbours(&reached), Vec::new());
    for kind in [Kind::PersistentVolume, Kind::Pod].into_iter().chain(Kind::WORKLOADS) {
        for object in neighbours.list(kind, None).await?.value {
            let (noun, named) = match &object {
                Object::Pv(pv) => ("PV", pv.volume.as_slice()),
                Object::Pod(pod) if !pod.finished => ("pod", &pod.inline[..]),
                Object::Workload(workload) => ("the template of", &workload.inline[..]),
                _ => continue,
            };
            let name = object.meta().name();
            let spared = named.iter().filter_map(|id| own.take(id));
            refusals.extend(spared.map(|id| format!("{id} is not discarded: {noun} {name} names it too")));
        }
    }
    Ok(refusals)
}

/// One that does not answer may well be the cluster that is gone, so it is only noted.
async fn reach_all(
    global: &Global,
    config: &Config,
    patterns: &[String],
    ownerless: &mut Ownerless,
) -> Result<Vec<(String, Reached)>, Failure> {
    let mut contexts = Vec::from_iter(matching(global, patterns)?.into_iter().chain(global.context.clone()).map(Some));
    if patterns.is_empty() && contexts.is_empty() && global.has_cluster()? {
        contexts.push(None);
    }
    let (turns, current) = (Turns::for_contexts(), global.contexts()?.current);
    let answers = join_all(contexts.iter().map(|context| turns.take(reach(global, config, context.as_deref())))).await;
    let mut reached = Vec::new();
    for (context, answer) in contexts.into_iter().zip(answers) {
        let context = context.or(current.clone()).unwrap_or("in-cluster".into());
        match answer {
            Ok(cluster) => reached.push((context, cluster)),
            Err(why) => {
                tracing::warn!("the context {context} is not read: {why}");
                if why.cause == Cause::Unavailable { &mut ownerless.silent } else { &mut ownerless.barred }
                    .insert(context);
            }
        }
    }
    Ok(reached)
}

fn left_by(
    name: &str,
    inventory: &Inventory,
    ownerless: &Ownerless,
    outcome: &mut Discarding,
) -> Result<BTreeSet<VolumeId>, Failure> {
    let (account, none) = (&inventory.account, BTreeSet::new());
    let live = account.live_clusters.as_ref().unwrap_or(&none);
    if live.contains(name) {
        let signs = "EKS lists it, or an instance that is not terminated has its tag";
        return Err(Failure::run(format!("cluster {name} is alive in {}: {signs}", account.region)));
    }
    let tagged = account.volumes.values().filter(|volume| carries(&volume.tags, name));
    let (owned, others): (Vec<_>, Vec<_>) =
        tagged.partition(|it| tags::clusters_marked(&it.tags, "owned").any(|it| it == name));
    let unread = ownerless.unread(live);
    if !(unread.is_empty() || owned.is_empty()) {
        return Err(Failure::run(format!("no volume of {name} is discarded, since {}", ownerless.refusal(&unread))));
    }
    outcome.notes.extend(
        others.iter().map(|volume| format!("{} is left: its tags name {name}, but not as its owner", volume.id)),
    );
    outcome
        .notes
        .extend(owned.is_empty().then(|| format!("no volume in {} is owned by a cluster {name}", account.region)));
    Ok(owned.into_iter().map(|volume| volume.id.clone()).collect())
}

/// A listing keeps only the volumes that could concern a cluster.
async fn existing(
    mut ids: BTreeSet<VolumeId>,
    observer: &Observer,
    inventory: &mut Inventory,
    outcome: &mut Discarding,
) -> Result<BTreeSet<VolumeId>, Failure> {
    let unlisted = BTreeSet::from_iter(ids.iter().filter(|id| !inventory.account.volumes.contains_key(id)).cloned());
    let found = observer.volumes_among(&unlisted).await?;
    inventory.account.replace_volumes([], found);
    let is_missing = |id: &VolumeId| !inventory.account.volumes.contains_key(id);
    let missing = Vec::from_iter(ids.extract_if(.., is_missing).map(|id| Name::new(Sort::Volume, id)));
    account_for(&Vec::from_iter(&missing), observer, None, outcome).await?;
    Ok(ids)
}
