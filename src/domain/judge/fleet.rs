//! For `fleet`: which cluster's audit reports on each volume of an account, and the verdict if no single audit does.

use super::{Case, Finding, Judge, Owner, Reason};
use crate::domain::advice::Advice;

/// How a report on many clusters treats a volume. Each number is a cluster's index in `Neighbours::read`.
pub enum FleetVerdict<'a> {
    /// The audit of this cluster has the verdict. If that audit has no row for the volume, the finding is shown.
    Audited(usize, Finding),
    /// Two clusters need the volume, so neither audit's verdict is used. The finding's advice is for this cluster.
    Contested(usize, Finding),
    /// The volume belongs to no cluster that was read.
    Stray { cluster: Option<&'a str>, finding: Finding, is_waste: bool },
    /// Nothing ties the volume to Kubernetes, or another account owns it, so the report leaves it out.
    Unrelated,
}

impl<'a> Case<'a> {
    /// The verdict on the volume when a whole account is judged, and not one cluster.
    pub fn fleet_verdict(&self) -> FleetVerdict<'a> {
        let is_free = self.attachments().is_empty();
        let (cluster, finding, is_waste) = match self.owner() {
            Owner::Neighbour(cluster_index, finding) => return FleetVerdict::Audited(cluster_index, finding),
            Owner::Contested(Some(cluster_index), finding) => return FleetVerdict::Contested(cluster_index, finding),
            _ if self.other_account().is_some() => return FleetVerdict::Unrelated,
            Owner::Here | Owner::Contested(None, _) | Owner::Nobody => return FleetVerdict::Unrelated,
            Owner::Unread { name, evidence } => {
                let message = format!("it is tagged for cluster {name}, which was not read: {evidence}");
                (Some(name), Reason::ClusterUnread.because(message), false)
            }
            Owner::Dormant { name, sign } => (Some(name), dormant(name, sign), false),
            Owner::Gone(name) => {
                let finding = Reason::Abandoned.because(format!("cluster {name} is gone, and left this volume behind"));
                (Some(name), self.with_discard_advice(finding), is_free)
            }
            Owner::Unnamed if is_free && self.judge.are_all_live_clusters_read() => {
                let message = "a provisioner made it, it names no cluster, and none that was read has a PV for it";
                (None, self.with_discard_advice(Reason::Unattributed.because(message)), true)
            }
            Owner::Unnamed => {
                (None, Reason::Unattributed.because("a provisioner made it, and it names no cluster"), false)
            }
        };
        FleetVerdict::Stray { cluster, finding, is_waste }
    }

    /// Advises a discard if that would be accepted, and otherwise says why it would not.
    pub(super) fn with_discard_advice(&self, finding: Finding) -> Finding {
        match self.refusal_of_discard() {
            None => finding.advising(Advice::Discard(self.id.clone())),
            Some(refusal) => Finding {
                reason: finding.reason,
                message: format!("{}; it cannot be discarded, because {}", finding.message, refusal.message),
                next: refusal.next,
            },
        }
    }
}

impl Judge<'_> {
    pub(super) fn are_all_live_clusters_read(&self) -> bool {
        let census = self.inventory.others.census.as_ref();
        census.is_some_and(|census| census.is_complete) && self.unread_clusters().next().is_none()
    }
}

pub(super) fn dormant(name: &str, sign: &str) -> Finding {
    Reason::ClusterUnread.because(format!("it is tagged for cluster {name}, which may only be asleep: {sign}"))
}
