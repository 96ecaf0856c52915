//! What each snapshot is for, and so whether it is waste. Nothing is deleted because of this module: the janitor
//! deletes only its own safety snapshots.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use serde::Serialize;
use strum::{Display, EnumIter};

use super::{ClusterStatus, Judge};
use crate::domain::{
    cost,
    inventory::{KnownUses, OtherSnapshot, SnapshotUses, User},
    model::{HOUR, Moment, SnapshotId, SnapshotSize, Symbol, Timestamp, VolumeId, tags},
    stored::snapshot::SafetySnapshot,
    text::count,
};

/// A snapshot that is younger than this may have a VolumeSnapshotContent that the last listing did not show yet.
const CONTENT_SHOWS_WITHIN: Duration = HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum SnapshotKind {
    /// A safety snapshot whose retention is over.
    Expired,
    /// A CSI snapshot that no VolumeSnapshotContent names.
    Unreferenced,
    /// A snapshot of a cluster that is gone.
    Abandoned,
    /// A safety snapshot that is still within its retention.
    Undo,
    /// A snapshot that a VolumeSnapshotContent names, or that is too new to tell.
    InUse,
    /// A snapshot that a backup tool took, or may be keeping.
    Backup,
    /// A snapshot whose cluster, or whose cluster's VolumeSnapshotContents, could not be read.
    Unknown,
}

impl SnapshotKind {
    pub fn is_waste(self) -> bool {
        matches!(self, Self::Expired | Self::Unreferenced | Self::Abandoned)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotVerdict {
    pub id: SnapshotId,
    pub kind: SnapshotKind,
    pub volume: Option<VolumeId>,
    pub cluster: Option<Symbol>,
    pub started: Timestamp,
    /// The size of the snapshot's written blocks, rounded up. If EC2 does not give that, the size of its volume.
    #[serde(rename = "sizeGiB")]
    pub size_gib: i64,
    pub monthly_cost_at_most: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotTotal {
    pub snapshots: usize,
    #[serde(rename = "sizeGiB")]
    pub size_gib: i64,
    pub monthly_cost_at_most: f64,
}

impl SnapshotTotal {
    /// The safety snapshots of one volume are taken minutes apart and share nearly all their blocks, so only the largest
    /// of them adds to the size and the cost.
    pub fn of<'a>(snapshots: impl Iterator<Item = &'a SnapshotVerdict>) -> Self {
        let mut number = 0;
        let mut billed = BTreeMap::<&str, &SnapshotVerdict>::new();
        for snapshot in snapshots {
            number += 1;
            let key = match (snapshot.kind, &snapshot.volume) {
                (SnapshotKind::Undo | SnapshotKind::Expired, Some(volume)) => volume.as_str(),
                _ => snapshot.id.as_str(),
            };
            let largest = billed.entry(key).or_insert(snapshot);
            if (snapshot.size_gib, snapshot.monthly_cost_at_most) > (largest.size_gib, largest.monthly_cost_at_most) {
                *largest = snapshot;
            }
        }
        Self {
            snapshots: number,
            size_gib: billed.values().map(|it| it.size_gib).sum(),
            monthly_cost_at_most: cost::total(billed.values().map(|it| it.monthly_cost_at_most)),
        }
    }
}

impl fmt::Display for SnapshotTotal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let snapshots = count(self.snapshots, "snapshot");
        write!(f, "{snapshots}, {} GiB, at most ${:.2} a month", self.size_gib, self.monthly_cost_at_most)
    }
}

impl<'a> Judge<'a> {
    /// The verdicts on the snapshots of the cluster that is being judged, or of all clusters if a whole account is
    /// judged. `overdue` has the safety snapshots whose retention is over.
    pub fn verdicts_on_snapshots(&'a self, overdue: &BTreeSet<SnapshotId>) -> Vec<SnapshotVerdict> {
        let own =
            self.inventory.account.snapshots.values().flatten().filter_map(|it| self.of_safety_snapshot(it, overdue));
        let others = self.inventory.advisory.other_snapshots().iter().filter_map(|snapshot| {
            let (kind, cluster) = if self.inventory.has_cluster {
                (self.kind_in_cluster(snapshot)?, self.cluster_name.map(Into::into))
            } else {
                self.kind_in_account(snapshot)?
            };
            let OtherSnapshot { id, volume, started, size, .. } = snapshot;
            Some(self.priced(id, kind, volume.as_ref(), cluster, *started, *size))
        });
        let scope = self.policy.order.scope();
        let is_in_scope = |verdict: &SnapshotVerdict| {
            scope.is_everything() || verdict.volume.as_ref().is_some_and(|id| self.case(id).is_in_scope())
        };
        own.chain(others).filter(is_in_scope).collect()
    }

    fn of_safety_snapshot(&self, snapshot: &SafetySnapshot, overdue: &BTreeSet<SnapshotId>) -> Option<SnapshotVerdict> {
        if self.inventory.has_cluster && !self.looks_after(snapshot) {
            return None;
        }
        // A run with a narrowed scope expires nothing, so its `overdue` is empty. The retention is checked here
        // instead.
        let all = &self.inventory.account.snapshots[&snapshot.volume];
        let is_over = overdue.contains(&snapshot.id)
            || (!self.policy.order.scope().is_everything()
                && snapshot.expires_among(all, self.retention).is_some_and(|end| end <= self.now));
        let kind = if is_over { SnapshotKind::Expired } else { SnapshotKind::Undo };
        let at_hand = if snapshot.is_ownerless() { None } else { self.cluster_name.map(Into::into) };
        let cluster = snapshot.cluster_names.first().cloned().or(at_hand);
        Some(self.priced(&snapshot.id, kind, Some(&snapshot.volume), cluster, snapshot.started, snapshot.size()))
    }

    fn priced(
        &self,
        id: &SnapshotId,
        kind: SnapshotKind,
        volume: Option<&VolumeId>,
        cluster: Option<Symbol>,
        started: Timestamp,
        size: SnapshotSize,
    ) -> SnapshotVerdict {
        let gib = size.most_gib().unwrap_or_default();
        let monthly_cost_at_most = self.prices().of_snapshot(gib);
        SnapshotVerdict {
            id: id.clone(),
            kind,
            volume: volume.cloned(),
            cluster,
            started,
            size_gib: gib.ceil() as i64,
            monthly_cost_at_most,
        }
    }

    /// The kind of a snapshot of this cluster. None if nothing shows that the snapshot belongs to this cluster.
    fn kind_in_cluster(&'a self, snapshot: &'a OtherSnapshot) -> Option<SnapshotKind> {
        let uses = &self.inventory.advisory.snapshot_uses;
        if uses.known().is_some_and(|uses| uses.names(snapshot)) {
            return Some(SnapshotKind::InUse);
        }
        let is_ours = match (&snapshot.cluster, snapshot.volume.as_ref().map(|id| self.case(id))) {
            (Some(name), _) => self.cluster_name == Some(name),
            (None, Some(case)) => !case.pvs.is_empty() || case.volume.is_some_and(|it| self.has_our_tag(&it.tags)),
            (None, None) => false,
        };
        is_ours.then(|| self.kind_without_content(snapshot, &[uses.known()]))
    }

    /// The kind of a snapshot that no VolumeSnapshotContent names. `owners` has an entry for each cluster that may own
    /// the snapshot. An entry is None if that cluster's VolumeSnapshotContents were not read.
    fn kind_without_content(&self, snapshot: &OtherSnapshot, owners: &[Option<&KnownUses>]) -> SnapshotKind {
        if snapshot.has_backup_tag || owners.iter().flatten().any(|uses| uses.has_backup_tool) {
            SnapshotKind::Backup
        } else if owners.is_empty() || owners.iter().any(Option::is_none) {
            SnapshotKind::Unknown
        } else if snapshot.is_pending || self.now.after(snapshot.started) < CONTENT_SHOWS_WITHIN {
            SnapshotKind::InUse
        } else {
            SnapshotKind::Unreferenced
        }
    }

    /// The kind of a snapshot and the name of its cluster, when a whole account is judged. None if nothing ties the
    /// snapshot to Kubernetes.
    fn kind_in_account(&self, snapshot: &OtherSnapshot) -> Option<(SnapshotKind, Option<Symbol>)> {
        let inventory = self.inventory;
        let neighbours = &inventory.others.neighbours;
        let all_uses = &inventory.advisory.snapshot_uses_of_neighbours;
        let uses_of = |cluster_index: &usize| all_uses.get(cluster_index).and_then(SnapshotUses::known);
        let source = snapshot.volume.as_ref().and_then(|id| inventory.account.volume(id));
        let name = snapshot.cluster.clone().or_else(|| Some(tags::clusters_named(&source?.tags).next()?.into()));
        let users = snapshot.volume.iter().flat_map(|id| neighbours.uses_of(id, source));
        let with_pv = Vec::from_iter(users.filter(|it| matches!(it.by, User::Pv { .. })).map(|it| it.cluster));
        let name_of = |cluster_index: usize| {
            let named =
                self.cluster_statuses().iter().find(|(_, status)| **status == ClusterStatus::Read(cluster_index));
            Symbol::from(named.map_or(&neighbours.read[cluster_index].context.name, |(name, _)| name))
        };

        if let Some(cluster_index) =
            all_uses.keys().find(|cluster_index| uses_of(cluster_index).is_some_and(|uses| uses.names(snapshot)))
        {
            return Some((SnapshotKind::InUse, name.or_else(|| Some(name_of(*cluster_index)))));
        }
        let owners = match name.as_ref().map(|name| self.cluster_statuses().get(name.as_str())) {
            Some(Some(ClusterStatus::Gone)) if with_pv.is_empty() => return Some((SnapshotKind::Abandoned, name)),
            Some(Some(ClusterStatus::Gone)) => with_pv.clone(),
            Some(Some(ClusterStatus::Read(cluster_index))) => [&[*cluster_index][..], &with_pv].concat(),
            Some(_) => Vec::new(),
            None if !with_pv.is_empty() => with_pv.clone(),
            // A backup tool also takes snapshots of machines that have nothing to do with Kubernetes.
            None if snapshot.csi_name.is_none() => return None,
            None if self.are_all_live_clusters_read() => Vec::from_iter(0..neighbours.read.len()),
            None => Vec::new(),
        };
        let kind = self.kind_without_content(snapshot, &Vec::from_iter(owners.iter().map(uses_of)));
        Some((kind, name.or_else(|| with_pv.first().copied().map(name_of))))
    }
}
