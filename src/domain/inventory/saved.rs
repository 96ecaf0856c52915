//! Collects the saved listings of an offline audit. The order of the files makes no difference.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use crate::domain::{
    inventory::{Advisory, Clues, Cluster, Content, Inventory, KnownUses, OtherSnapshot, SnapshotUses, Source},
    model::{Instance, Kind, Object, Snapshot, SnapshotId, Symbol, Timestamp, Volume, VolumeId},
    stored::snapshot::SafetySnapshot,
};

/// Everything that has been read from the files so far.
pub struct Saved {
    pub files: Vec<String>,
    /// The inventory, still without volumes. The volumes can be filtered only after every PV has been read.
    pub inventory: Inventory,
    volumes: BTreeMap<VolumeId, Volume>,
    /// The sources of which anything was seen, and in which namespaces.
    pub seen: BTreeMap<Source, BTreeSet<Symbol>>,
    /// None for an audit, which skips the objects that only a diagnosis needs.
    pub clues: Option<Clues>,
    snapshots: BTreeMap<SnapshotId, Snapshot>,
    pub snapshot_uses: KnownUses,
    has_snapshot_contents: bool,
}

/// The error for an object that the files hold in two versions. Choosing one version would let the order of the files
/// decide a verdict.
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
            // Only a write needs the PV's version, and two listings of a PV may differ in nothing else.
            pv.version.clear();
        }
        let kind = object.kind();
        let key = &object.meta().key;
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

    /// Adds a VolumeSnapshotContent. `content` is None if it belongs to a driver other than EBS.
    pub fn add_snapshot_content(&mut self, content: Option<Content>) {
        self.has_snapshot_contents = true;
        if let Some(content) = content {
            self.snapshot_uses.add(content);
        }
    }

    fn advisory(&self) -> Advisory {
        let others = Vec::from_iter(self.snapshots.values().filter_map(OtherSnapshot::recognise));
        // An empty listing of VolumeSnapshotContents looks the same as a missing one. It must not make every CSI
        // snapshot count as waste.
        let is_unknown = !self.has_snapshot_contents && others.iter().any(|snapshot| snapshot.csi_name.is_some());
        Advisory {
            prices: Err("an audit of files does not ask the Price List; set prices".into()),
            is_offline: true,
            snapshots: Some(Ok(others.into())),
            snapshot_uses: if is_unknown {
                SnapshotUses::Unknown("the files hold no VolumeSnapshotContent".into())
            } else {
                SnapshotUses::Known(self.snapshot_uses.clone().into())
            },
            ..Advisory::default()
        }
    }

    pub fn namespaces_with(&self, kind: Kind) -> Option<&BTreeSet<Symbol>> {
        self.seen.get(&Source::Objects(kind))
    }

    pub fn into_inventory(self, now: Timestamp) -> Result<Inventory, String> {
        let has_volumes = self.seen.contains_key(&Source::Volumes);
        if has_volumes && let Some(why) = self.mismatch() {
            return Err(why.into());
        }
        let region = self.region().unwrap_or_default();
        let mut inventory = Inventory { listed_at: now, advisory: self.advisory().into(), ..self.inventory };
        inventory
            .account
            .replace_snapshots([], self.snapshots.values().filter_map(SafetySnapshot::recognise).collect());
        inventory.account.region = region;
        // A kind that was left out looks like an empty kind, so both count as read. The report lists these kinds.
        for source in Source::all() {
            if has_volumes || source != Source::Volumes {
                inventory.note_read(source, Ok(()));
            }
        }
        // No volume counts as gone. A listing may be filtered, so only a lookup by id could prove that.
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
        let Cluster { nodes, pvs, .. } = &self.inventory.cluster;
        let instances = &self.inventory.account.instances;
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
            (false, true) => Some(
                "the AWS files have the cluster's instances, but none of its volumes; save the volumes again without \
                 --filters, with --include-managed-resources, and for the same account and region",
            ),
            (false, false) => Some(
                "none of the cluster's nodes is in the AWS files, so they are of another account or region, or leave out \
                 what AWS manages; check the AWS CLI's --profile, --region, --filters and --include-managed-resources, \
                 and kubectl's --context",
            ),
        }
    }

    /// The region from a Node's label. If no Node has one, a volume's zone up to the end of its first number, so that
    /// `us-west-2-lax-1a` gives `us-west-2`.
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
