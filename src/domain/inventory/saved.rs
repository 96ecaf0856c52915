//! All that the files hold, whatever their order.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use crate::domain::{
    inventory::{Advisory, Clues, Cluster, Content, Inventory, KnownUses, OtherSnapshot, SnapshotUses, Source},
    model::{Instance, Kind, Object, Snapshot, SnapshotId, Symbol, Timestamp, Volume, VolumeId},
    stored::snapshot::SafetySnapshot,
};

pub struct Saved {
    pub files: Vec<String>,
    /// Without its volumes, which can be sifted only once every PV is in.
    pub inventory: Inventory,
    volumes: BTreeMap<VolumeId, Volume>,
    /// The sources of which anything was seen, and in which namespaces.
    pub seen: BTreeMap<Source, BTreeSet<Symbol>>,
    /// None for an audit, which passes over what only a diagnosis needs.
    pub clues: Option<Clues>,
    snapshots: BTreeMap<SnapshotId, Snapshot>,
    pub snapshot_uses: KnownUses,
    has_snapshot_contents: bool,
}

/// Choosing between two versions would let the order of the files decide a verdict.
fn differs(what: impl Display) -> String {
    format!("{what} is also listed earlier, and differently; give the files of one cluster at one time")
}

impl Saved {
    pub fn of(files: Vec<String>) -> Self {
        let inventory = Inventory::unread(String::new(), Timestamp::UNIX_EPOCH);
        Self {
            files,
            inventory,
            volumes: BTreeMap::new(),
            seen: BTreeMap::new(),
            clues: None,
            snapshots: BTreeMap::new(),
            snapshot_uses: KnownUses::default(),
            has_snapshot_contents: false,
        }
    }

    pub fn add_object(&mut self, mut object: Object) -> Result<(), String> {
        if let Object::Pv(pv) = &mut object {
            // Only a write needs it, and two listings may differ in nothing else.
            pv.version.clear();
        }
        let (kind, key) = (object.kind(), &object.meta().key);
        self.seen.entry(Source::Objects(kind)).or_default().insert(key.namespace.clone());
        if matches!(kind, Kind::Namespace | Kind::Deployment) {
            self.snapshot_uses.note_name(&key.name);
        }
        if !object.matters() || self.inventory.cluster.has(&object) {
            return Ok(());
        }
        if self.inventory.cluster.remove(kind, key) {
            return Err(differs(format_args!("{kind:?} {key}")));
        }
        self.inventory.cluster.put(object);
        Ok(())
    }

    pub fn add_volume(&mut self, volume: Volume) -> Result<(), String> {
        self.seen.entry(Source::Volumes).or_default();
        add_once(&mut self.volumes, volume.id.clone(), volume)
    }

    pub fn add_instance(&mut self, instance: Instance) -> Result<(), String> {
        self.seen.entry(Source::Instances).or_default();
        add_once(&mut self.inventory.account.instances, instance.id.clone(), instance)
    }

    pub fn add_snapshot(&mut self, snapshot: Snapshot) -> Result<(), String> {
        add_once(&mut self.snapshots, snapshot.id.clone(), snapshot)
    }

    /// `content` is None for that of another driver.
    pub fn add_snapshot_content(&mut self, content: Option<Content>) {
        self.has_snapshot_contents = true;
        content.into_iter().for_each(|content| self.snapshot_uses.add(content));
    }

    fn advisory(&self) -> Advisory {
        let others = Vec::from_iter(self.snapshots.values().filter_map(OtherSnapshot::recognise));
        // An empty listing of the contents looks the same as none, and must not make every snapshot waste.
        let is_unknown = !self.has_snapshot_contents && others.iter().any(|snapshot| snapshot.csi_name.is_some());
        Advisory {
            prices: Err("an audit of files does not ask the Price List; set prices".into()),
            is_offline: true,
            snapshots: Some(Ok(others.into())),
            snapshot_uses: match is_unknown {
                true => SnapshotUses::Unknown("the files hold no VolumeSnapshotContent".into()),
                false => SnapshotUses::Known(self.snapshot_uses.clone().into()),
            },
            ..Advisory::default()
        }
    }

    pub fn namespaces_with(&self, kind: Kind) -> Option<&BTreeSet<Symbol>> {
        self.seen.get(&Source::Objects(kind))
    }

    pub fn into_inventory(self, now: Timestamp) -> Result<Inventory, String> {
        let has_volumes = self.seen.contains_key(&Source::Volumes);
        if let Some(why) = self.mismatch().filter(|_| has_volumes) {
            return Err(why.into());
        }
        let region = self.region().unwrap_or_default();
        let mut inventory = Inventory { listed_at: now, advisory: self.advisory().into(), ..self.inventory };
        inventory
            .account
            .replace_snapshots([], self.snapshots.values().filter_map(SafetySnapshot::recognise).collect());
        inventory.account.region = region;
        // A kind that is left out looks like one that is empty. The report says which those are.
        Source::all()
            .filter(|source| has_volumes || *source != Source::Volumes)
            .for_each(|source| inventory.note_read(source, Ok(())));
        // No volume counts as gone: that takes a lookup by id, since a listing may be filtered.
        let volumes = Vec::from_iter(self.volumes.into_values());
        inventory.traced = super::Tracer::trace_all(&inventory.cluster, &volumes);
        inventory.take_in_all(volumes, &BTreeSet::new());
        inventory.traced.retain(|_, volume| volume.is_some());
        Ok(inventory)
    }

    pub fn has_only_free_volumes(&self) -> bool {
        !self.volumes.is_empty() && self.volumes.values().all(|volume| volume.attachments.is_empty())
    }

    /// Why the AWS files cannot be joined to the cluster's, if they cannot.
    fn mismatch(&self) -> Option<&'static str> {
        let (Cluster { nodes, pvs, .. }, instances) = (&self.inventory.cluster, &self.inventory.account.instances);
        let hosts: BTreeSet<_> = nodes.values().filter_map(|node| node.instance.as_ref()).collect();
        let mut attached_to =
            self.volumes.values().flat_map(|volume| &volume.attachments).filter_map(|a| a.instance.as_ref());
        let mut named = pvs.values().filter_map(|pv| pv.volume.as_ref());
        let volumes_fit = attached_to.any(|id| hosts.contains(id)) || named.any(|id| self.volumes.contains_key(id));
        let hosts_fit = hosts.iter().any(|id| instances.contains_key(id));
        match (volumes_fit, hosts_fit) {
            (true, true) => None,
            (true, false) if instances.is_empty() || hosts.is_empty() => None,
            (false, _) if self.has_only_free_volumes() => Some(
                "no volume in the AWS files is attached or named by a PV, so they were filtered to available volumes, \
                 or are of another account or region; save them again without --filters",
            ),
            (false, false) if hosts.is_empty() => Some(
                "no Node of the cluster is an EC2 instance, as on Fargate or when it is scaled to zero, and no PV \
                 names a volume in the AWS files, so nothing shows that they are of its account and region",
            ),
            (true, false) => Some(
                "the AWS files have the cluster's volumes, but none of its nodes' instances; save the instances again \
                 without --filters, with --include-managed-resources, and for the same account and region",
            ),
            (false, _) => Some(
                "none of the cluster's nodes is in the AWS files, so they are of another account or region, or leave out \
                 what AWS manages; check the AWS CLI's --profile, --region, --filters and --include-managed-resources, \
                 and kubectl's --context",
            ),
        }
    }

    /// The nodes' label, or else a zone such as `us-west-2-lax-1a` up to the end of its first number.
    pub fn region(&self) -> Option<String> {
        self.inventory.cluster.nodes.values().find_map(|node| node.region.clone().map(String::from)).or_else(|| {
            let zone = &self.volumes.values().next()?.shape.zone;
            let number = zone.find(|c: char| c.is_ascii_digit())?;
            let digits = zone[number..].bytes().take_while(u8::is_ascii_digit).count();
            Some(zone[..number + digits].to_owned())
        })
    }
}

fn add_once<Id: Ord + Display, T: PartialEq>(all: &mut BTreeMap<Id, T>, id: Id, value: T) -> Result<(), String> {
    if all.get(&id).is_some_and(|earlier| *earlier != value) {
        return Err(differs(id));
    }
    all.insert(id, value);
    Ok(())
}
