//! Which VolumeAttachments are stale, because EC2 contradicts them. The code calls a VolumeAttachment a record.

use super::{Case, Judge};
use crate::domain::{
    inventory::{Absence, Source},
    model::{Action, Attachment, Class, VolumeAttachment, VolumeId},
    policy::ReportOrDelete,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordVerdict {
    /// This run neither deletes the record nor touches its mark.
    Undecided,
    /// Kubernetes still relies on the record, or the record may be true.
    Live,
    /// The record's volume must be read first. The record is deleted if that read shows it stale.
    Unread,
    /// The record stays. `why` completes the sentence "The janitor ...".
    Spared { why: &'static str, is_stale: bool },
    /// The record is deleted once its grace period is over. `proof` says what EC2 shows.
    Delete { proof: &'static str },
}

#[derive(Clone, Debug, PartialEq)]
enum Staleness {
    /// The record is false and cannot end by itself. The text says what EC2 shows.
    Stale(&'static str),
    /// Kubernetes still relies on the record, or the record may be true.
    Live,
    /// The record's volume has not been read, and reading it would decide.
    Unread,
    /// Nothing that the janitor can read would decide.
    Unknown,
}

impl<'a> Judge<'a> {
    pub fn volume_of(&self, record: &'a VolumeAttachment) -> Option<&'a VolumeId> {
        match record.pv.as_ref().map(|name| self.inventory.cluster.pvs.get(name)) {
            Some(Some(pv)) => pv.volume.as_ref(),
            Some(None) => self.inventory.traced.get(record.meta.name())?.as_ref(),
            None => record.inline.as_ref(),
        }
    }

    pub fn pv_is_gone(&self, record: &VolumeAttachment) -> bool {
        record.pv.as_ref().is_some_and(|name| !self.inventory.cluster.pvs.contains_key(name))
    }

    /// Whether this is an EBS driver's record that is being deleted, or whose PV or Node is gone.
    pub fn is_ending(&self, record: &VolumeAttachment) -> bool {
        record.has_ebs_driver()
            && (record.meta.deleted.is_some()
                || self.pv_is_gone(record)
                || !self.inventory.cluster.nodes.contains_key(&record.node))
    }

    pub fn verdict_on_record(&'a self, record: &'a VolumeAttachment) -> RecordVerdict {
        if !self.has_in_scope(record) {
            return RecordVerdict::Undecided;
        }
        let proof = match self.staleness(record) {
            Staleness::Unknown => return RecordVerdict::Undecided,
            Staleness::Live => return RecordVerdict::Live,
            Staleness::Unread => None,
            Staleness::Stale(proof) => Some(proof),
        };
        match (self.why_record_is_spared(record), proof) {
            (Some(why), _) => RecordVerdict::Spared { why, is_stale: proof.is_some() },
            (None, Some(proof)) => RecordVerdict::Delete { proof },
            (None, None) => RecordVerdict::Unread,
        }
    }

    fn staleness(&'a self, record: &'a VolumeAttachment) -> Staleness {
        if self.inventory.unknown().any(|source| !matches!(source, Source::Snapshots | Source::State)) {
            return Staleness::Unknown;
        } else if !self.is_ending(record) {
            return Staleness::Live;
        }
        let in_use = self.inventory.cluster.nodes.get(&record.node).map_or(&[][..], |node| &node.in_use);
        let is_its_own = |id: &VolumeId| {
            Some(id) == self.volume_of(record)
                || VolumeAttachment::name_for(id, &record.attacher, &record.node) == record.meta.name()
        };
        if in_use.iter().any(is_its_own) {
            return Staleness::Live;
        }
        // If EC2 does not show the Node's instance, it may be in another region or account. A volume that is missing
        // here may then exist there.
        let is_unseen = |id| !self.inventory.account.instances.contains_key(id) && !self.is_down(id);
        let gone = if self.instance_of(&record.node).is_some_and(is_unseen) {
            Staleness::Unknown
        } else {
            Staleness::Stale("its volume is gone")
        };
        let Some(case) = self.volume_of(record).map(|id| self.case(id)) else {
            let is_untraceable = self.pv_is_gone(record) && self.inventory.traced.contains_key(record.meta.name());
            return if is_untraceable { gone } else { Staleness::Unknown };
        };
        if record.is_of_another_volume_than(case.id) {
            return Staleness::Unknown;
        }
        let is_on_another_node = |attachment: &Attachment| {
            let nodes = case.nodes_of(attachment);
            attachment.instance != record.instance
                && !nodes.is_empty()
                && nodes.iter().all(|node| node.meta.key.name != record.node)
        };
        let is_in_other_region =
            case.pvs.iter().any(|pv| pv.location_outside(&self.inventory.account.region).is_some());
        match (case.volume, case.absence()) {
            (Some(volume), _) if volume.attachments.is_empty() => Staleness::Stale("its volume is free"),
            (Some(volume), _) if volume.attachments.iter().all(is_on_another_node) => {
                Staleness::Stale("its volume is attached to another Node")
            }
            (Some(_), _) => Staleness::Live,
            _ if is_in_other_region => Staleness::Unknown,
            (None, Some(Absence::Gone)) => gone,
            (None, Some(Absence::Malformed)) => Staleness::Unknown,
            (None, _) => Staleness::Unread,
        }
    }

    fn why_record_is_spared(&'a self, record: &'a VolumeAttachment) -> Option<&'static str> {
        let case = self.volume_of(record).map(|id| self.case(id));
        let is_being_removed = |case: Case| {
            let verdict = case.verdict();
            verdict.class == Some(Class::Released) && (verdict.action != Action::None || !verdict.holds.is_empty())
        };
        // The provisioner deletes a released volume as soon as its last record has gone.
        let is_last_guard = |case: Case| {
            let is_only_reported = self.policy.action(Class::Released) == Action::None;
            case.volume.is_some()
                && case.is_deleted_once_free()
                && !case.is_taken_over()
                && (is_only_reported || !case.is_saved_for_kubernetes())
        };
        if record.keep || case.is_some_and(|case| case.is_kept_or_protected()) {
            Some("leaves it alone, because it or its volume is kept or protected")
        } else if case.is_some_and(|case| case.volume.is_some() && case.conflicting_pv().is_some()) {
            Some("leaves it alone, because one PV wants its volume kept and another deleted")
        } else if self.policy.config.stale_records.action != ReportOrDelete::Delete {
            Some("only reports it, unless staleRecords.action is delete")
        } else if case.is_some_and(is_being_removed) {
            Some("leaves it until its released volume has gone")
        } else if case.is_some_and(is_last_guard) {
            Some("leaves it alone, because without it the provisioner would delete its volume with no snapshot")
        } else if !record.meta.is_clearable() {
            Some("leaves it alone, because the finalizers that keep it are not the attacher's")
        } else {
            None
        }
    }

    /// Whether this run's order covers the record. A reviewed plan never covers a record.
    fn has_in_scope(&'a self, record: &'a VolumeAttachment) -> bool {
        let (order, scope) = (&self.policy.order, self.policy.order.scope());
        let is_of_covered_volume = || self.volume_of(record).is_some_and(|id| self.case(id).is_in_scope());
        order.tends_cluster() && (scope.is_everything() || (scope.plan.is_none() && is_of_covered_volume()))
    }
}
