//! Which cluster a volume belongs to. `discard` and `fleet` both use this verdict.

use super::{Case, ClusterStatus, Finding, Judge, Reason};
use crate::domain::{
    advice::Advice,
    inventory::{NotRead, UnreadContext, Use, User},
    model::tags,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Owner<'a> {
    /// The cluster that is being judged.
    Here,
    /// Exactly one other cluster that was read. The number is its index in `Neighbours::read`.
    Neighbour(usize, Finding),
    /// Two clusters need the volume. The number is the index of the cluster that the finding's advice is for.
    Contested(Option<usize>, Finding),
    /// A cluster that is alive and was not read, with the evidence.
    Unread { name: &'a str, evidence: &'a str },
    /// A cluster that seems gone, except for this sign of life.
    Dormant { name: &'a str, sign: &'a str },
    /// A cluster that no longer exists.
    Gone(&'a str),
    /// A provisioner made the volume, but its tags name no cluster.
    Unnamed,
    /// Nothing ties the volume to Kubernetes.
    Nobody,
}

impl<'a> Case<'a> {
    /// The cluster that the volume belongs to. A PV counts for more than a tag, so a volume that has a PV in another
    /// cluster belongs to that cluster.
    pub fn owner(&self) -> Owner<'a> {
        let judge = self.judge;
        let uses = self.uses_elsewhere();
        if judge.inventory.has_cluster {
            return match uses.first() {
                Some(other) => Owner::Contested(None, Reason::Contested.because(judge.describe(other) + " too")),
                None => Owner::Here,
            };
        }
        let by_tag = self.most_alive_cluster();
        let by_pv = uses.iter().find(|found| is_pv(found));
        match (by_pv, by_tag, uses.first()) {
            (Some(pv), ..) => match uses.iter().find(|other| other.cluster != pv.cluster) {
                Some(other) => judge.contest(pv, other),
                None => {
                    let message = format!("{}, so it belongs to that cluster", judge.describe(pv));
                    Owner::Neighbour(pv.cluster, Reason::ClusterAlive.because(message))
                }
            },
            (None, Some((name, &ClusterStatus::Read(cluster_index))), _) => {
                match uses.iter().find(|other| other.cluster != cluster_index) {
                    Some(other) => {
                        let message = format!("it is tagged for cluster {name}, and {}", judge.describe(other));
                        Owner::Contested(Some(cluster_index), Reason::Contested.because(message))
                    }
                    None => {
                        let context = &judge.inventory.others.neighbours.read[cluster_index].context.name;
                        let message =
                            format!("it is tagged for cluster {name}, which is alive as the context {context}");
                        Owner::Neighbour(cluster_index, Reason::ClusterAlive.because(message))
                    }
                }
            }
            (None, _, Some(user)) => {
                let reason =
                    if matches!(user.by, User::Claim(_)) { Reason::ClaimPending } else { Reason::NamedByWorkload };
                Owner::Neighbour(user.cluster, reason.because(judge.describe(user)))
            }
            (None, Some((name, ClusterStatus::Unread(evidence))), None) => Owner::Unread { name, evidence },
            (None, Some((name, ClusterStatus::Dormant(sign))), None) => Owner::Dormant { name, sign },
            (None, Some((name, ClusterStatus::Gone)), None) => Owner::Gone(name),
            (None, None, None) if self.is_unattributed() => Owner::Unnamed,
            (None, None, None) => Owner::Nobody,
        }
    }

    pub(super) fn is_unattributed(&self) -> bool {
        self.volume.is_some_and(|volume| tags::is_unattributed(&volume.tags))
    }

    /// The objects in other clusters that need the volume. A virtual cluster's PV is left out if a real cluster has a
    /// PV for the volume too, because it is then only a copy.
    fn uses_elsewhere(&self) -> Vec<&'a Use> {
        let neighbours = &self.judge.inventory.others.neighbours;
        let is_virtual = |found: &Use| neighbours.read[found.cluster].identity.is_virtual;
        let mut uses = neighbours.uses_of(self.id, self.volume);
        if !self.pvs.is_empty() || uses.iter().any(|found| is_pv(found) && !is_virtual(found)) {
            uses.retain(|found| !(is_pv(found) && is_virtual(found)));
        }
        uses
    }

    /// Among the clusters that the volume's tags name, the one with the best evidence that it is alive.
    fn most_alive_cluster(&self) -> Option<(&'a str, &'a ClusterStatus)> {
        let cluster_statuses = self.judge.cluster_statuses();
        let named =
            tags::clusters_named(&self.volume?.tags).filter_map(|name| Some((name, cluster_statuses.get(name)?)));
        named.min_by_key(|(_, status)| match status {
            ClusterStatus::Read(_) => 0,
            ClusterStatus::Unread(_) => 1,
            ClusterStatus::Dormant(_) => 2,
            ClusterStatus::Gone => 3,
        })
    }

    /// Refuses a discard while a cluster that nobody has read or vouched for may need the volume.
    pub(super) fn require_all_read(&self) -> Result<(), Finding> {
        let names = Vec::from_iter(self.volume.into_iter().flat_map(|volume| tags::clusters_named(&volume.tags)));
        // If a cluster is being judged, the volume is taken to be its own. The tags matter only when there is no such
        // cluster.
        let is_account_wide = !self.judge.inventory.has_cluster;
        self.judge
            .require_all_read(if is_account_wide { &names } else { &[] }, is_account_wide && self.is_unattributed())
    }
}

impl Judge<'_> {
    /// The live clusters of the account that were not read, each with its evidence.
    pub fn unread_clusters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.cluster_statuses().iter().filter_map(|(name, status)| match status {
            ClusterStatus::Unread(evidence) => Some((name.as_str(), evidence.as_str())),
            _ => None,
        })
    }

    /// Fails if a cluster that was neither read nor vouched for may have a PV for the volume. `gone` names the clusters
    /// whose volumes would be discarded. `is_unattributed` says that the volume names no cluster, so that it may belong
    /// to any context.
    pub(super) fn require_all_read(&self, gone: &[&str], is_unattributed: bool) -> Result<(), Finding> {
        let options = self.policy.order.options();
        let may_have_a_pv = |unread: &&UnreadContext| match unread.why {
            NotRead::NotAsked => is_unattributed,
            // The gone cluster's own context is expected to be silent. That silence is accepted if the person says that
            // the cluster is gone, or if it is an EKS cluster, whose existence EKS can be asked about.
            NotRead::Silent if gone.iter().any(|name| unread.context.has_name(name)) => {
                !(options.is_gone || unread.context.is_of_eks())
            }
            NotRead::Silent | NotRead::NoCredentials | NotRead::Incomplete => true,
        };
        let contexts = self.inventory.others.neighbours.unread.iter().filter(may_have_a_pv);
        let mut unread = Vec::from_iter(contexts.map(|unread| (unread.context.name.as_str(), "a context")));
        if !self.inventory.has_cluster {
            unread.extend(self.unread_clusters());
        }
        if let Some(census) = &self.inventory.others.census {
            let hiding = self.inventory.others.neighbours.virtual_clusters_with_unread_host(census);
            unread.extend(hiding.map(|context| (context.name.as_str(), "a virtual cluster, whose host was not read")));
        }
        if is_unattributed {
            unread.extend(self.cluster_statuses().iter().filter_map(|(name, status)| match status {
                ClusterStatus::Dormant(sign) => Some((name.as_str(), sign.as_str())),
                _ => None,
            }));
        }
        unread.retain(|(name, _)| !options.vouches_for(name));
        if unread.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(unread.iter().map(|(name, evidence)| format!("{name} ({evidence})"))).join(", ");
        Err(Reason::ClusterUnread.because(format!(
            "a cluster that was not read may have a PV for it: {names}; have it read with --contexts, or vouch for it with --unrelated"
        )))
    }

    fn describe(&self, found: &Use) -> String {
        let context = &self.inventory.others.neighbours.read[found.cluster].context.name;
        match &found.by {
            User::Pv { name, .. } => format!("PV {name} in {context} names it"),
            User::Pod(key) => format!("pod {key} in {context} names it"),
            User::Template(kind, key) => format!("{kind:?} {key} in {context} names it"),
            User::Claim(key) => format!("claim {key} in {context} waits for it"),
        }
    }

    /// The owner of a volume that two clusters need. If one of them has released its PV, it is about to delete the
    /// volume, so the advice is to set that PV to Retain.
    fn contest<'c>(&self, pv: &Use, other: &Use) -> Owner<'c> {
        let finding = Reason::Contested.because(format!("{}, and {} too", self.describe(pv), self.describe(other)));
        for found in [pv, other] {
            if let User::Pv { name, is_released: true } = &found.by {
                return Owner::Contested(Some(found.cluster), finding.advising(Advice::RetainPv(name.clone())));
            }
        }
        Owner::Contested(Some(pv.cluster), finding)
    }
}

fn is_pv(found: &Use) -> bool {
    matches!(found.by, User::Pv { .. })
}
