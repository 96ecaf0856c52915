//! The read that comes before every step, in two halves: a poll of EC2, and then, only if that
//! shows something to do, a confirmation from Kubernetes.

use futures::try_join;

use super::{Began, Observer, each};
use crate::{
    inventory::{Coverage, Inventory},
    model::{Instance, Kind, Node, Object, Symbol, Volume, VolumeId},
    ports::{Fault, IDS_PER_CALL},
    stored::snapshot::SafetySnapshot,
};

pub struct Poll {
    /// When the round began. A step that ended later must wait for the next one.
    pub opened: Began,
    /// When the volumes began to be read, from which the evidence ages.
    pub began: Began,
    pub coverage: Coverage,
    lookups: Vec<(VolumeId, Option<Volume>)>,
    snapshots: Vec<SafetySnapshot>,
    volumes: Vec<Volume>,
}

pub struct Confirmation {
    pub coverage: Coverage,
    instances: Vec<Instance>,
    nodes: Vec<(Symbol, Option<Node>)>,
    pvs: Vec<Object>,
    /// All VolumeAttachments, and the claims and pods of the covered namespaces.
    others: Vec<Object>,
}

impl Observer {
    /// Snapshots come first, so that a volume is read after its snapshot was seen complete.
    pub async fn poll(&self, needs: Coverage, unlisted: Vec<VolumeId>) -> Result<Poll, Fault> {
        let opened = Began::now(self.pacer.clock);
        let mut coverage = Coverage { snapshots_of: needs.snapshots_of, volumes: needs.volumes, ..Coverage::default() };
        let lookups = self.look_up_each(unlisted).await?;
        for (id, _) in &lookups {
            coverage.volumes.remove(id);
        }
        let of = Vec::from_iter(coverage.snapshots_of.iter().cloned());
        let snapshots = each(of.chunks(IDS_PER_CALL), async |some| self.snapshots(Some(some)).await).await?.concat();
        let now = Began::now(self.pacer.clock);
        let (volumes, began) = self.volumes_among(&Vec::from_iter(coverage.volumes.iter().cloned())).await?;
        Ok(Poll { opened, began: began.unwrap_or(now), coverage, lookups, snapshots, volumes })
    }

    /// Instances come first: a host that starts after it was seen down then shows on its Node.
    pub async fn confirm(&self, needs: Coverage) -> Result<Confirmation, Fault> {
        let coverage = Coverage {
            instances: needs.instances,
            nodes: needs.nodes,
            namespaces: needs.namespaces,
            ..Coverage::default()
        };
        let instances = self.instances(&Vec::from_iter(coverage.instances.iter().cloned())).await?;

        let node = async |name: &Symbol| {
            Ok((name.clone(), self.pacer.patiently(async || self.readers.cluster.node(name).await).await?))
        };
        let contents = async |namespace: &Symbol| {
            let of = |kind| self.objects(kind, Some(namespace));
            let (claims, pods) = try_join!(of(Kind::PersistentVolumeClaim), of(Kind::Pod))?;
            Ok(claims.value.into_iter().chain(pods.value).filter(Object::matters).collect::<Vec<_>>())
        };
        let (nodes, pvs, attachments, contents, ()) = try_join!(
            each(&coverage.nodes, node),
            self.objects(Kind::PersistentVolume, None),
            self.objects(Kind::VolumeAttachment, None),
            each(&coverage.namespaces, contents),
            self.refresh_state(),
        )?;
        let others = attachments.value.into_iter().chain(contents.into_iter().flatten()).collect();
        Ok(Confirmation { coverage, instances, nodes, pvs: pvs.value, others })
    }
}

impl Poll {
    /// Returns what it covered.
    pub fn update(self, inventory: &mut Inventory) -> Coverage {
        inventory.replace_snapshots(&self.coverage.snapshots_of, self.snapshots);
        inventory.replace_volumes(&self.coverage.volumes, self.volumes);
        for (id, volume) in self.lookups {
            inventory.take_in_lookup(id, volume);
        }
        self.coverage
    }
}

impl Confirmation {
    /// Returns what it covered.
    pub fn update(self, inventory: &mut Inventory) -> Coverage {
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
        coverage
    }
}
