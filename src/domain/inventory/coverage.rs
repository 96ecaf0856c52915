//! What a step needs to have been read, and what a read covered.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::domain::model::{InstanceId, Symbol, VolumeId};

/// A set of things to read, or that were read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    pub snapshots_of: BTreeSet<VolumeId>,
    pub volumes: BTreeSet<VolumeId>,
    /// The volumes whose writes CloudWatch is asked about. A step goes ahead even if CloudWatch does not answer.
    pub writes_of: BTreeSet<VolumeId>,
    /// For each volume of an idle claim, how far back CloudWatch is asked about its use. The Namespaces are read too.
    pub last_use_of: BTreeMap<VolumeId, Duration>,
    /// The volumes whose VolumeAttachments are read.
    pub attachments_of: BTreeSet<VolumeId>,
    /// VolumeAttachments, by name.
    pub records: BTreeSet<Symbol>,
    pub instances: BTreeSet<InstanceId>,
    pub nodes: BTreeSet<Symbol>,
    /// The namespaces whose claims and pods are read.
    pub namespaces: BTreeSet<Symbol>,
}

impl Coverage {
    pub fn add(&mut self, more: Coverage) {
        self.snapshots_of.extend(more.snapshots_of);
        self.volumes.extend(more.volumes);
        self.attachments_of.extend(more.attachments_of);
        self.writes_of.extend(more.writes_of);
        self.last_use_of.extend(more.last_use_of);
        self.records.extend(more.records);
        self.instances.extend(more.instances);
        self.nodes.extend(more.nodes);
        self.namespaces.extend(more.namespaces);
    }

    pub fn overlaps(&self, other: &Coverage) -> bool {
        !(self.snapshots_of.is_disjoint(&other.snapshots_of)
            && self.volumes.is_disjoint(&other.volumes)
            && self.instances.is_disjoint(&other.instances)
            && self.nodes.is_disjoint(&other.nodes)
            && self.namespaces.is_disjoint(&other.namespaces))
    }

    pub fn includes_disks_of(&self, needs: &Coverage) -> bool {
        needs.snapshots_of.is_subset(&self.snapshots_of) && needs.volumes.is_subset(&self.volumes)
    }

    pub fn includes(&self, needs: &Coverage) -> bool {
        self.includes_disks_of(needs)
            && needs.attachments_of.is_subset(&self.attachments_of)
            && needs.writes_of.is_subset(&self.writes_of)
            && needs.last_use_of.iter().all(|(id, span)| self.last_use_of.get(id) >= Some(span))
            && needs.records.is_subset(&self.records)
            && needs.instances.is_subset(&self.instances)
            && needs.nodes.is_subset(&self.nodes)
            && needs.namespaces.is_subset(&self.namespaces)
    }
}
