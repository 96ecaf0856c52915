//! The read that comes before every step, in two halves: a poll of EC2, and then, only if that
//! shows something to do, a confirmation from Kubernetes.
//!
//! A part that only some volumes need may fail by itself, and is then left out of what was covered.

use std::collections::BTreeSet;

use futures::{join, try_join};

use super::{Began, Lookup, Observer, each};
use crate::{
    inventory::{Coverage, Inventory},
    model::{Instance, Kind, Node, Object, Symbol, Volume, VolumeId},
    ports::{Cause, Fault, IDS_PER_CALL, VolumeQuery},
    stored::snapshot::SafetySnapshot,
};

/// The parts that failed.
pub type Unread = Vec<(Coverage, Fault)>;

pub struct Poll {
    /// When the round began. A step that ended later must wait for the next one.
    pub opened: Began,
    /// When the volumes began to be read, from which the evidence ages.
    pub began: Began,
    pub coverage: Coverage,
    unread: Unread,
    lookups: Vec<Lookup>,
    snapshots: Vec<SafetySnapshot>,
    volumes: Vec<Volume>,
}

pub struct Confirmation {
    pub coverage: Coverage,
    unread: Unread,
    instances: Vec<Instance>,
    nodes: Vec<(Symbol, Option<Node>)>,
    pvs: Vec<Object>,
    /// All VolumeAttachments, and the claims and pods of the covered namespaces.
    others: Vec<Object>,
}

/// Passes an outage on. After any other fault nothing has been read, and `part` is moved to `unread`.
fn apart<Id, T>(
    result: Result<Vec<T>, Fault>,
    part: &mut BTreeSet<Id>,
    unread: &mut Unread,
    cover: impl FnOnce(BTreeSet<Id>) -> Coverage,
) -> Result<Vec<T>, Fault> {
    result.or_else(|fault| {
        if fault.is_outage() {
            return Err(fault);
        }
        unread.push((cover(std::mem::take(part)), fault));
        Ok(Vec::new())
    })
}

impl Observer {
    /// Snapshots come first, so that a volume is read after its snapshot was seen complete.
    pub async fn poll(&self, needs: Coverage, unlisted: Vec<VolumeId>) -> Result<Poll, Fault> {
        let (opened, mut unread) = (Began::now(self.pacer.clock), Vec::new());
        let mut coverage = Coverage { snapshots_of: needs.snapshots_of, volumes: needs.volumes, ..Coverage::default() };
        let mut lookups = self.look_up_each(unlisted).await;
        for (id, result) in &lookups {
            match result {
                // Whether EC2 answers a filter for it tells this volume's fault from an outage.
                Err(fault) if fault.is_outage() => coverage.volumes.insert(id.clone()),
                _ => coverage.volumes.remove(id),
            };
        }
        let of = Vec::from_iter(coverage.snapshots_of.iter().cloned());
        let snapshots = each(of.chunks(IDS_PER_CALL), async |some| self.snapshots(Some(some)).await).await;
        let cover = |snapshots_of| Coverage { snapshots_of, ..Coverage::default() };
        let snapshots = apart(snapshots, &mut coverage.snapshots_of, &mut unread, cover)?.concat();

        let (mut volumes, mut began) = (Vec::new(), None);
        for some in Vec::from_iter(coverage.volumes.iter().cloned()).chunks(IDS_PER_CALL) {
            let asked = Began::now(self.pacer.clock);
            match self.volumes(VolumeQuery::Among(some)).await {
                Ok((found, at)) => {
                    volumes.extend(found);
                    began.get_or_insert(at);
                }
                // AWS does not document that a filter passes over an id that is unknown or malformed.
                Err(fault) if matches!(fault.cause, Cause::NotFound | Cause::Malformed) => {
                    let each = self.look_up_each(some.to_vec()).await;
                    for id in some {
                        coverage.volumes.remove(id);
                    }
                    coverage.volumes.extend(each.iter().filter(|(_, result)| result.is_ok()).map(|(id, _)| id.clone()));
                    lookups.extend(each);
                    began.get_or_insert(asked);
                }
                Err(fault) => return Err(fault),
            }
        }
        let began = began.unwrap_or_else(|| Began::now(self.pacer.clock));
        self.check_new_credentials().await?;
        Ok(Poll { opened, began, coverage, unread, lookups, snapshots, volumes })
    }

    /// Instances come first: a host that starts after it was seen down then shows on its Node.
    pub async fn confirm(&self, needs: Coverage) -> Result<Confirmation, Fault> {
        let (mut coverage, mut unread) = (Coverage { instances: needs.instances, ..Coverage::default() }, Vec::new());
        let instances = self.instances(&Vec::from_iter(coverage.instances.iter().cloned())).await;
        let cover = |instances| Coverage { instances, ..Coverage::default() };
        let instances = apart(instances, &mut coverage.instances, &mut unread, cover)?;

        let node = async |name: Symbol| {
            let node = self.pacer.patiently(async || self.readers.cluster.node(&name).await).await;
            Ok((name, node))
        };
        let contents = async |namespace: Symbol| {
            let of = |kind| self.objects(kind, Some(&namespace));
            let (claims, pods) = join!(of(Kind::PersistentVolumeClaim), of(Kind::Pod));
            let mattering = |objects: Vec<Object>| Vec::from_iter(objects.into_iter().filter(Object::matters));
            Ok((namespace, claims.and_then(|claims| Ok(mattering([claims.value, pods?.value].concat())))))
        };
        let (found_nodes, pvs, attachments, contents, ()) = try_join!(
            each(needs.nodes, node),
            self.objects(Kind::PersistentVolume, None),
            self.objects(Kind::VolumeAttachment, None),
            each(needs.namespaces, contents),
            self.refresh_state(),
        )?;
        let (mut nodes, mut others) = (Vec::new(), attachments.value);
        for (name, result) in found_nodes {
            match result {
                Ok(node) => nodes.push((name, node)),
                Err(fault) => unread.push((Coverage { nodes: [name].into(), ..Coverage::default() }, fault)),
            }
        }
        coverage.nodes = nodes.iter().map(|(name, _)| name.clone()).collect();
        for (name, result) in contents {
            match result {
                Ok(objects) => {
                    others.extend(objects);
                    coverage.namespaces.insert(name);
                }
                Err(fault) => unread.push((Coverage { namespaces: [name].into(), ..Coverage::default() }, fault)),
            }
        }
        Ok(Confirmation { coverage, unread, instances, nodes, pvs: pvs.value, others })
    }
}

impl Poll {
    /// Returns what it covered, and what it could not.
    pub fn update(mut self, inventory: &mut Inventory) -> (Coverage, Unread) {
        inventory.replace_snapshots(&self.coverage.snapshots_of, self.snapshots);
        inventory.replace_volumes(&self.coverage.volumes, self.volumes);
        for (id, result) in self.lookups {
            match result {
                Ok(volume) => inventory.take_in_lookup(id, volume),
                Err(fault) if fault.cause == Cause::Malformed => inventory.take_in_failed_lookup(id, fault),
                Err(fault) => self.unread.push((Coverage { volumes: [id].into(), ..Coverage::default() }, fault)),
            }
        }
        (self.coverage, self.unread)
    }
}

impl Confirmation {
    /// Returns what it covered, and what it could not.
    pub fn update(self, inventory: &mut Inventory) -> (Coverage, Unread) {
        let coverage = self.coverage;
        inventory.instances.retain(|id, _| !coverage.instances.contains(id));
        inventory.instances.extend(self.instances.into_iter().map(|instance| (instance.id.clone(), instance)));
        for (name, node) in self.nodes {
            inventory.nodes.remove(&name);
            inventory.nodes.extend(node.map(|node| (name, node)));
        }
        inventory.replace_pvs(self.pvs);
        inventory.attachments.clear();
        inventory.claims.retain(|key, _| !coverage.namespaces.contains(&key.namespace));
        inventory.pods.retain(|key, _| !coverage.namespaces.contains(&key.namespace));
        self.others.into_iter().for_each(|object| inventory.put(object));
        (coverage, self.unread)
    }
}
