//! What a run is to do: what it covers, where it marks, whether it needs the Lease, and what more it reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::protect::matches;
use crate::domain::{
    model::{Action, Class, Key, Symbol, VolumeId},
    stored::plan::ReviewedPlan,
};

#[derive(Clone, Debug)]
pub enum Order {
    /// Look after the cluster, as the configuration says.
    Sweep(Scope),
    /// Delete the volumes that a person has named, and the snapshots whose retention has passed.
    Discard(Discard),
}

/// The filters that limit a sweep. A volume must pass every filter that is set.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub volumes: BTreeSet<VolumeId>,
    pub namespaces: BTreeSet<Symbol>,
    pub plan: Option<ReviewedPlan>,
    /// The sweep leaves all other work undone: tags that remember Retain, snapshots, records and published settings.
    pub skips_upkeep: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Discard {
    pub by: String,
    pub volumes: BTreeMap<VolumeId, Consent>,
    /// The volumes that the person named by their claim. Those claims are deleted too.
    pub with_claim: BTreeSet<VolumeId>,
    pub options: DiscardOptions,
}

/// What the person has agreed to for one volume.
#[derive(Clone, Debug, PartialEq)]
pub enum Consent {
    /// The volume may be deleted, as long as its binding is the one that it had when the person saw it.
    Given { binding: String },
    /// The person was told that the volume stays, so it stays even if its hold ends. The run only clears the mark of an
    /// earlier discard.
    Withheld,
}

/// The flags of a discard, apart from the names of the volumes.
#[derive(Clone, Debug, Default)]
pub struct DiscardOptions {
    /// `--cluster`: delete what that cluster owned, except what was meant to outlive it.
    pub teardown: Option<String>,
    /// `--unrelated`: patterns for the clusters and contexts that need not be read.
    pub unrelated: Vec<String>,
    /// `--gone`, which overrules the signs of life of a dormant cluster.
    pub is_gone: bool,
    /// `--expired-snapshots`, which also covers the snapshots of every cluster that is gone.
    pub is_expiry: bool,
    /// `--idle-for`: delete a claim only if there is evidence that it has been unused for this long.
    pub idle_for: Option<Duration>,
}

static NO_FILTER: Scope =
    Scope { volumes: BTreeSet::new(), namespaces: BTreeSet::new(), plan: None, skips_upkeep: false };
static NO_TERMS: DiscardOptions =
    DiscardOptions { teardown: None, unrelated: Vec::new(), is_gone: false, is_expiry: false, idle_for: None };

impl Default for Order {
    fn default() -> Self {
        Self::Sweep(Scope::default())
    }
}

impl Scope {
    pub fn is_everything(&self) -> bool {
        self.volumes.is_empty() && self.namespaces.is_empty() && self.plan.is_none()
    }
}

impl DiscardOptions {
    /// Whether the order is about a whole account, even if it names no volume.
    pub fn covers_account(&self) -> bool {
        self.teardown.is_some() || self.is_expiry
    }

    /// Whether the person has said, with `--unrelated`, that this cluster or context need not be read.
    pub fn vouches_for(&self, name: &str) -> bool {
        self.unrelated.iter().any(|pattern| matches(pattern, name))
    }
}

impl Order {
    pub fn discard(&self) -> Option<&Discard> {
        match self {
            Self::Sweep(_) => None,
            Self::Discard(discard) => Some(discard),
        }
    }

    /// The filters of a sweep. A discard has none.
    pub fn scope(&self) -> &Scope {
        match self {
            Self::Sweep(scope) => scope,
            Self::Discard(_) => &NO_FILTER,
        }
    }

    pub fn options(&self) -> &DiscardOptions {
        self.discard().map_or(&NO_TERMS, |discard| &discard.options)
    }

    /// Whether the run may act on this volume, which is or was for these claims.
    pub fn covers(&self, id: &VolumeId, claims: impl FnOnce() -> Vec<Key>) -> bool {
        match self {
            Self::Discard(discard) => discard.volumes.contains_key(id),
            Self::Sweep(Scope { volumes, namespaces, .. }) => {
                (volumes.is_empty() || volumes.contains(id))
                    && (namespaces.is_empty() || claims().iter().any(|key| namespaces.contains(&key.namespace)))
            }
        }
    }

    /// The action that the order itself gives this class. Returns None if the configuration decides.
    pub fn action(&self, class: Class) -> Option<Action> {
        match (self, class) {
            (Self::Sweep(_), _) => None,
            (Self::Discard(_), Class::Discarded | Class::DiscardedClaim | Class::Vanished) => Some(Action::Delete),
            (Self::Discard(_), _) => Some(Action::None),
        }
    }

    /// Whether the run also looks after pods, records, takeovers, remembered policies and the shared state.
    pub fn tends_cluster(&self) -> bool {
        matches!(self, Self::Sweep(_))
    }

    /// Whether the run must hold the Lease. A discard need not, because it runs at the same time as the leader.
    pub fn needs_lease(&self) -> bool {
        matches!(self, Self::Sweep(_))
    }

    /// Whether the run's marks go into a separate tag, which the leader does not clear.
    pub fn marks_in_own_tag(&self) -> bool {
        matches!(self, Self::Discard(_))
    }

    /// Whether the claims of all namespaces are read again before a step. Only a discard needs that: it can delete a PV
    /// that is not bound, and a claim in any namespace can ask for such a PV.
    pub fn rereads_all_claims(&self) -> bool {
        matches!(self, Self::Discard(_))
    }
}
