//! The tags of a safety snapshot, which alone are enough to restore the volume and its PV.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mark::Mark;
use crate::domain::{
    model::{
        CSI_DRIVERS, Claim, IN_TREE_DRIVER, Key, Moment, Pv, PvSpec, Shape, Snapshot, SnapshotId, SnapshotSize,
        SnapshotState, Symbol, Tags, Timestamp, Volume, VolumeId, tags,
    },
    policy::Retention,
};

/// Version 1 recorded no retention, and had the cluster's tags on the snapshot instead of in the recipe.
/// Versions 1 and 2 do not say whether the volume was free, so they never count as a last snapshot.
const VERSION: &str = "3";
const READABLE: [&str; 3] = ["1", "2", VERSION];
const LONGEST_VALUE: usize = 256;
/// The characters that a claim's labels and annotations may take, which is eight tags.
const MOST_CLAIM_DETAILS: usize = 8 * LONGEST_VALUE;

// The tag keys below must never be keys that volumes carry too. Backup tools copy a volume's tags to their own
// snapshots, and those must never be mistaken for safety snapshots.
const CLUSTER: &str = "ebs-janitor/snapshot-cluster";
/// In place of a cluster's UID, where the volume had no cluster left.
pub const NO_CLUSTER: &str = "none";
const VOLUME: &str = "ebs-janitor/snapshot-volume";
/// The mark's id and, after a slash, how many failures came before this snapshot.
const FOR_MARK: &str = "ebs-janitor/snapshot-mark";
const RECIPE: &str = "ebs-janitor/snapshot-recipe-";
const RETENTION: &str = "ebs-janitor/snapshot-retention";
/// Only on a last snapshot: since when the run that took it had seen the volume free, by that host's clock.
const FREE_SINCE: &str = "ebs-janitor/snapshot-free-since";
/// Retention counts from here, if that is later than the snapshot's start.
pub const NEEDED_AT: &str = "ebs-janitor/snapshot-needed-at";
/// The value of [`NEEDED_AT`] that pins a snapshot until some run has seen the work on its volume end. The date is
/// 9000-01-01, so the retention cannot run out.
pub const PINNED: Timestamp = Timestamp::constant(221_845_392_000, 0);

/// Everything about a volume and its PV that a restore cannot read from the snapshot itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recipe {
    pub disk: Shape,
    pub pv: Option<String>,
    pub claim: Option<Key>,
    pub spec: PvSpec,
    /// The volume's cluster tags. They are stored here because, as tags on the snapshot, they would let the cluster's
    /// teardown delete it.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub cluster_tags: Tags,
    /// Set if the janitor deleted the claim too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_details: Option<ClaimDetails>,
}

/// The labels and annotations by which a StatefulSet or a chart recognises a restored claim as its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimDetails {
    pub labels: Tags,
    pub annotations: Tags,
}

impl ClaimDetails {
    /// Takes as much from the claim as fits: first the annotations, then Kubernetes' recommended labels, then the other
    /// labels.
    pub fn of(claim: &Claim) -> Self {
        let mut room = MOST_CLAIM_DETAILS;
        let mut fits = |(key, value): &(Symbol, Symbol)| {
            let size = key.len() + value.len() + r#""":"","#.len();
            if size > room {
                return false;
            }
            room -= size;
            true
        };
        let mut labels = claim.labels.clone();
        labels.sort_by_key(|(key, _)| !key.starts_with("app.kubernetes.io/"));
        let annotations = claim.annotations.clone().into_iter().filter(&mut fits).collect();
        Self { annotations, labels: labels.into_iter().filter(&mut fits).collect() }
    }
}

impl Recipe {
    pub fn of(volume: &Volume, pv: Option<&Pv>) -> Self {
        let disk = volume.shape.clone();
        let mut cluster_tags = user_tags(&volume.tags);
        cluster_tags.retain(|key, _| tags::ties_to_a_cluster(key));
        if let Some(pv) = pv {
            let claim = pv.claim.as_ref().map(|claim| claim.key.clone());
            return Self {
                disk,
                pv: Some(pv.meta.name().to_owned()),
                claim,
                spec: pv.spec.clone(),
                cluster_tags,
                claim_details: None,
            };
        }
        // With no PV, the provisioner's tags are all there is to go by.
        let driver = if volume.tags.contains_key(tags::CSI_VOLUME_NAME) { CSI_DRIVERS[0] } else { IN_TREE_DRIVER };
        let spec = PvSpec { driver: driver.into(), access_modes: vec!["ReadWriteOnce".into()], ..PvSpec::default() };
        let pv = tags::provisioned_as(&volume.tags).next().map(str::to_owned);
        Self { disk, pv, claim: tags::provisioned_for(&volume.tags), spec, cluster_tags, claim_details: None }
    }

    pub fn from_tags(snapshot_tags: &Tags) -> Result<Self, String> {
        let text: String =
            (0..).map_while(|n| snapshot_tags.get(&*format!("{RECIPE}{n}"))).map(Symbol::as_str).collect();
        serde_json::from_str(&text).map_err(|error| format!("its {RECIPE}* tags are damaged: {error}"))
    }

    /// The recipe as JSON, cut into pieces that each fit a tag. The JSON is printable ASCII with no spaces, so that
    /// neither trimming nor EC2's way of counting characters can damage a piece.
    fn pieces(&self) -> Vec<String> {
        let json = serde_json::to_string(self).expect("a recipe serializes");
        let mut ascii = Vec::with_capacity(json.len());
        for unit in json.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii_graphic() => ascii.push(char::from(byte)),
                _ => ascii.extend(format!("\\u{unit:04x}").chars()),
            }
        }
        ascii.chunks(LONGEST_VALUE).map(String::from_iter).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewTags {
    pub tags: Tags,
    /// The volume's tags for which there was no room.
    pub dropped: Tags,
}

/// The removal that a new snapshot is for.
pub struct Origin<'a> {
    pub cluster_uid: &'a str,
    pub mark: &'a Mark,
    pub retention: Duration,
    /// Since when the volume has been seen free, or None while it is attached.
    pub free_since: Option<Timestamp>,
    pub claim_details: Option<ClaimDetails>,
}

pub fn tags_for(volume: &Volume, pv: Option<&Pv>, origin: &Origin) -> Result<NewTags, String> {
    let Origin { cluster_uid, mark, retention, free_since, .. } = *origin;
    let mut all = Tags::from([
        (tags::SNAPSHOT_FORMAT.into(), VERSION.into()),
        (CLUSTER.into(), cluster_uid.into()),
        (VOLUME.into(), volume.id.as_str().into()),
        (FOR_MARK.into(), format!("{}/{}", mark.id(), mark.failures).into()),
        (RETENTION.into(), format!("{}s", retention.as_secs_f64().ceil()).into()),
    ]);
    all.extend(free_since.map(|since| (FREE_SINCE.into(), since.to_string().into())));
    let recipe = Recipe { claim_details: origin.claim_details.clone(), ..Recipe::of(volume, pv) };
    all.extend(recipe.pieces().into_iter().enumerate().map(|(n, piece)| (format!("{RECIPE}{n}").into(), piece.into())));
    // Two tags are left free, for NEEDED_AT and for a person's keep tag. The restored volume also needs two tags of its
    // own, and gets the cluster's tags back. A first snapshot leaves one more tag free, because the last snapshot also
    // needs FREE_SINCE. Otherwise a volume could be detached and then get no last snapshot.
    let taken = (all.len() + usize::from(free_since.is_none())).max(recipe.cluster_tags.len());
    let room = (tags::MOST - 2).checked_sub(taken).ok_or("its PV is too large to fit in a snapshot's tags")?;

    let mut own: Vec<_> =
        user_tags(&volume.tags).into_iter().filter(|(key, _)| !tags::ties_to_a_cluster(key)).collect();
    // The driver's and the janitor's IAM policies depend on these tags, so they are the last to be dropped.
    own.sort_by_key(|(key, _)| {
        !key.starts_with("ebs.csi.aws.com/")
            && ![tags::CSI_VOLUME_NAME, tags::FOR_PV, tags::AUTO_MODE].contains(&key.as_str())
    });
    let dropped = own.split_off(room.min(own.len())).into_iter().collect();
    all.extend(own);
    Ok(NewTags { tags: all, dropped })
}

/// The tags that pass from a volume to its snapshot, and back to the restored volume.
pub fn user_tags(all: &Tags) -> Tags {
    let passes = |key: &str| !key.starts_with("aws:") && !key.starts_with(tags::OURS);
    all.iter().filter(|(key, _)| passes(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// A snapshot that a janitor took, without the bulk of its tags.
#[derive(Clone, Debug, PartialEq)]
pub struct SafetySnapshot {
    pub id: SnapshotId,
    pub volume: VolumeId,
    pub state: SnapshotState,
    pub percent: u8,
    pub started: Timestamp,
    /// When retention starts.
    pub needed_at: Timestamp,
    /// The retention that was in force when the snapshot was taken.
    pub retention: Option<Duration>,
    pub cluster_uid: String,
    pub mark_id: String,
    pub earlier_failures: u32,
    /// Set if the snapshot was taken of a free volume.
    pub free_since: Option<Timestamp>,
    pub keep: bool,
    pub archived: bool,
    /// The snapshot has a tag by which the cluster's teardown may delete it.
    pub is_tied_to_cluster: bool,
    /// The clusters that the tags of the snapshot's volume named.
    pub cluster_names: Vec<Symbol>,
    /// The size of the snapshot's volume, or None if the recipe is damaged.
    pub size_gib: Option<i32>,
    pub written_bytes: Option<i64>,
    /// The snapshot was taken so that the janitor could delete the volume's claim.
    pub is_for_claim: bool,
}

impl SafetySnapshot {
    /// Returns None for any other snapshot, for a copy of a safety snapshot, and for a format that this release does
    /// not know.
    pub fn recognise(snapshot: &Snapshot) -> Option<Self> {
        let tag = |key: &str| snapshot.tags.get(key);
        let volume = snapshot.volume.clone()?;
        if !READABLE.contains(&tag(tags::SNAPSHOT_FORMAT)?.as_str()) || tag(VOLUME)? != volume.as_str() {
            return None;
        }
        let (mark_id, earlier_failures) = tag(FOR_MARK)?.rsplit_once('/')?;
        let extended = tag(NEEDED_AT).and_then(|text| text.parse().ok());
        let recipe = Recipe::from_tags(&snapshot.tags).ok();
        let in_recipe = recipe.iter().flat_map(|recipe| tags::clusters_named(&recipe.cluster_tags));
        Some(Self {
            cluster_names: in_recipe.chain(tags::clusters_named(&snapshot.tags)).map(Into::into).collect(),
            size_gib: recipe.as_ref().map(|recipe| recipe.disk.size_gib),
            is_for_claim: recipe.as_ref().is_some_and(|recipe| recipe.claim_details.is_some()),
            written_bytes: snapshot.size.written_bytes,
            id: snapshot.id.clone(),
            volume,
            state: snapshot.state,
            percent: snapshot.percent,
            started: snapshot.started,
            needed_at: snapshot.started.max(extended.unwrap_or(snapshot.started)),
            // A retention that cannot be parsed counts as endless, so that a typo cannot lose data.
            retention: tag(RETENTION).map(|text| humantime::parse_duration(text).unwrap_or(Duration::MAX)),
            cluster_uid: tag(CLUSTER)?.to_string(),
            mark_id: mark_id.to_owned(),
            earlier_failures: earlier_failures.parse().ok()?,
            free_since: tag(FREE_SINCE).and_then(|text| text.parse().ok()),
            keep: tags::keeps(tag(tags::KEEP)),
            archived: snapshot.archived,
            is_tied_to_cluster: snapshot.tags.keys().any(|key| tags::ties_to_a_cluster(key)),
        })
    }

    pub fn is_ownerless(&self) -> bool {
        self.cluster_uid == NO_CLUSTER
    }

    pub fn size(&self) -> SnapshotSize {
        SnapshotSize { volume_gib: self.size_gib, written_bytes: self.written_bytes }
    }

    pub fn is_pinned(&self) -> bool {
        self.needed_at == PINNED
    }

    /// The snapshots in `all` that were taken for the same removal as this one, including this one.
    pub fn of_same_removal<'a>(&self, all: &'a [Self]) -> impl DoubleEndedIterator<Item = &'a Self> {
        all.iter().filter(|other| other.volume == self.volume && other.mark_id == self.mark_id)
    }

    /// Whether this snapshot, or another snapshot of the same removal, is pinned.
    pub fn is_pinned_among(&self, all: &[Self]) -> bool {
        self.of_same_removal(all).any(Self::is_pinned)
    }

    /// When a run with this retention expires the snapshot, together with the other snapshots of its removal. Returns
    /// None if that run would never expire it. A kept or archived snapshot also keeps the later snapshots of its
    /// removal, because they hold later writes.
    pub fn expires_among(&self, all: &[Self], of_run: Retention) -> Option<Timestamp> {
        let mut expires = Timestamp::MIN;
        for other in self.of_same_removal(all).chain([self]) {
            let is_kept = (other.keep || other.archived) && other.started <= self.started;
            if is_kept || other.is_pinned() {
                return None;
            }
            expires = expires.max(other.retention_ends(of_run)?);
        }
        // A snapshot of an earlier removal that outlived this one would be restored in its place, with older data.
        let earlier = all.iter().filter(|other| {
            other.volume == self.volume && other.started < self.started && other.state == SnapshotState::Completed
        });
        let ends = earlier.filter(|other| !(other.keep || other.archived || other.is_pinned()));
        Some(ends.filter_map(|other| other.retention_ends(of_run)).fold(expires, Timestamp::max))
    }

    fn retention_ends(&self, of_run: Retention) -> Option<Timestamp> {
        // The retention of the run's cluster does not apply to a snapshot that belongs to no cluster.
        let own = if self.is_ownerless() { Duration::ZERO } else { of_run.span };
        let retention = self.retention.map(|recorded| recorded.max(own)).or(of_run.is_stated.then_some(of_run.span))?;
        Some(self.needed_at.plus(retention))
    }

    /// Whether less than nine tenths of the snapshot's retention would be left if its volume were deleted at `time`.
    pub fn is_too_near_expiry_at(&self, time: Timestamp, of_run: Retention) -> bool {
        time.after(self.needed_at) > self.retention.unwrap_or(of_run.span) / 10
    }
}
