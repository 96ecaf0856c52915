//! Data that is read only to show costs and dates. A date from here may delay an expiry, but never justifies a
//! deletion. A deletion needs a fresh answer from CloudWatch.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::domain::{
    cost::ListedPrices,
    model::{Snapshot, SnapshotId, SnapshotSize, SnapshotState, Symbol, Timestamp, VolumeId, tags},
};

const CSI_SNAPSHOT_NAME: &str = "CSIVolumeSnapshotName";
/// The tags of Velero, AWS Backup and Data Lifecycle Manager.
const BACKUP_TAGS: [&str; 3] = ["velero.io/backup", "aws:backup:source-resource", "aws:dlm:lifecycle-policy-id"];
/// The API groups of the tools that may keep a CSI snapshot and delete its VolumeSnapshotContent.
const BACKUP_GROUPS: [&str; 6] = [
    "velero.io",
    "kio.kasten.io",
    "triliovault.trilio.io",
    "stork.libopenstorage.org",
    "stash.appscode.com",
    "core.kubestash.com",
];
/// Parts of the names that backup tools give to their namespaces and Deployments.
const BACKUP_NAMES: [&str; 6] = ["velero", "openshift-adp", "kasten", "trilio", "stork", "kubestash"];

#[derive(Clone, Debug)]
pub struct Advisory {
    pub prices: ListedPrices,
    /// What CloudWatch has answered for each unused volume.
    pub dates: BTreeMap<VolumeId, LastAttached>,
    /// Why CloudWatch gave no answer when it was last asked.
    pub cloudwatch_fault: Option<String>,
    /// An audit of files has no CloudWatch to ask.
    pub is_offline: bool,
    /// When this process last saw each volume attached.
    pub seen_attached: BTreeMap<VolumeId, Timestamp>,
    /// The snapshots that CSI drivers and backup tools took, or why they could not be read. None if they were not asked
    /// for.
    pub snapshots: Option<Result<Rc<[OtherSnapshot]>, String>>,
    /// Which of those snapshots the judged cluster uses.
    pub snapshot_uses: SnapshotUses,
    /// Which of those snapshots each other cluster uses, by the cluster's index in `Neighbours::read`.
    pub snapshot_uses_of_neighbours: BTreeMap<usize, SnapshotUses>,
}

impl Default for Advisory {
    fn default() -> Self {
        Self {
            prices: Err("the Price List was not asked".into()),
            dates: BTreeMap::new(),
            cloudwatch_fault: None,
            is_offline: false,
            seen_attached: BTreeMap::new(),
            snapshots: None,
            snapshot_uses: SnapshotUses::Unknown("they were not read".into()),
            snapshot_uses_of_neighbours: BTreeMap::new(),
        }
    }
}

impl Advisory {
    pub fn other_snapshots(&self) -> &[OtherSnapshot] {
        self.snapshots.as_ref().and_then(|read| read.as_deref().ok()).unwrap_or_default()
    }
}

/// CloudWatch's answer to the question when a volume was last attached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastAttached {
    pub asked: Timestamp,
    /// The start and the end of the last day for which CloudWatch has data. None if it has none.
    pub day: Option<(Timestamp, Timestamp)>,
}

/// A snapshot that a CSI driver or a backup tool took, without the bulk of its tags.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherSnapshot {
    pub id: SnapshotId,
    pub volume: Option<VolumeId>,
    pub started: Timestamp,
    pub is_pending: bool,
    pub size: SnapshotSize,
    pub cluster: Option<Symbol>,
    pub has_backup_tag: bool,
    /// The CSI driver's name for the snapshot: `snapshot-UID`, with the UID of its VolumeSnapshot.
    pub csi_name: Option<Symbol>,
}

impl OtherSnapshot {
    /// The tag keys to list these snapshots by. Each of them has at least one of the keys.
    pub fn tag_keys() -> Vec<&'static str> {
        [&[CSI_SNAPSHOT_NAME][..], &BACKUP_TAGS].concat()
    }

    /// Returns None for a snapshot that a person took, and for the janitor's own safety snapshots. A safety snapshot
    /// has its volume's tags, which may include the tag of a backup tool.
    pub fn recognise(snapshot: &Snapshot) -> Option<Self> {
        let has_backup_tag = BACKUP_TAGS.iter().any(|key| snapshot.tags.contains_key(*key));
        let csi_name = snapshot.tags.get(CSI_SNAPSHOT_NAME).cloned();
        if snapshot.tags.contains_key(tags::SNAPSHOT_FORMAT) || (!has_backup_tag && csi_name.is_none()) {
            return None;
        }
        Some(Self {
            id: snapshot.id.clone(),
            volume: snapshot.volume.clone(),
            started: snapshot.started,
            is_pending: snapshot.state == SnapshotState::Pending,
            size: snapshot.size,
            cluster: tags::clusters_named(&snapshot.tags).next().map(Into::into),
            has_backup_tag,
            csi_name,
        })
    }
}

/// What one cluster says of the CSI driver's snapshots.
#[derive(Clone, Debug, PartialEq)]
pub enum SnapshotUses {
    /// The cluster's VolumeSnapshotContents could not be read. The text says why.
    Unknown(String),
    Known(Rc<KnownUses>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownUses {
    /// The snapshots that a VolumeSnapshotContent names.
    pub handles: BTreeSet<SnapshotId>,
    /// The UIDs of the VolumeSnapshots whose content names no snapshot yet.
    pub being_made: BTreeSet<Symbol>,
    pub has_backup_tool: bool,
}

/// A VolumeSnapshotContent.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Names(SnapshotId),
    /// The content names no snapshot yet. This is the UID of its VolumeSnapshot.
    BeingMade(Symbol),
}

impl KnownUses {
    pub fn add(&mut self, content: Content) {
        match content {
            Content::Names(id) => self.handles.insert(id),
            Content::BeingMade(uid) => self.being_made.insert(uid),
        };
    }

    pub fn note_api_group(&mut self, group: &str) {
        self.has_backup_tool |= BACKUP_GROUPS.iter().any(|known| group.ends_with(known));
    }

    /// Looks for a backup tool in the name of a namespace or a Deployment. Saved listings need this, because they do
    /// not show the API groups.
    pub fn note_name(&mut self, name: &str) {
        self.has_backup_tool |= BACKUP_NAMES.iter().any(|known| name.contains(known));
    }

    /// Whether a VolumeSnapshotContent names the snapshot, or is being made for it.
    pub fn names(&self, snapshot: &OtherSnapshot) -> bool {
        let is_for = |uid: &Symbol| snapshot.csi_name.as_ref().is_some_and(|name| name.ends_with(uid.as_str()));
        self.handles.contains(&snapshot.id) || self.being_made.iter().any(is_for)
    }
}

impl SnapshotUses {
    pub fn known(&self) -> Option<&KnownUses> {
        if let Self::Known(uses) = self { Some(uses) } else { None }
    }
}
