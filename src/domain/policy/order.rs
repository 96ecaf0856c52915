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
    /// Let go of the volumes that a person has named, and of the snapshots whose time is over.
    Discard(Discard),
}

/// A volume must pass every filter that is set.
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
    /// Those of the volumes that were named by their claim, which is to go too.
    pub with_claim: BTreeSet<VolumeId>,
    pub terms: Terms,
}

/// What the person has agreed to for one volume.
#[derive(Clone, Debug, PartialEq)]
pub enum Consent {
    /// It may go while it has the binding that it had when the person was shown it.
    Given { binding: String },
    /// It was shown as staying, so it stays even if its hold ends. The run only clears the mark of an earlier discard.
    Withheld,
}

/// What a person has said besides the names of the volumes.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// `--cluster`, which takes what that cluster owned, except what was meant to outlive it.
    pub teardown: Option<String>,
    /// `--unrelated`: patterns for the clusters and contexts that need not be read.
    pub unrelated: Vec<String>,
    /// `--gone`, which overrules the signs of life of a dormant cluster.
    pub is_gone: bool,
    /// `--expired-snapshots`, which also covers those of every cluster that is gone.
    pub is_expiry: bool,
    /// `--idle-for`: a claim goes only if a witness shows it unused for this long.
    pub idle_for: Option<Duration>,
}

static NO_FILTER: Scope =
    Scope { volumes: BTreeSet::new(), namespaces: BTreeSet::new(), plan: None, skips_upkeep: false };
static NO_TERMS: Terms =
    Terms { teardown: None, unrelated: Vec::new(), is_gone: false, is_expiry: false, idle_for: None };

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

impl Terms {
    /// Whether the order is about a whole account, even if it names no volume.
    pub fn covers_account(&self) -> bool {
        self.teardown.is_some() || self.is_expiry
    }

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

    pub fn terms(&self) -> &Terms {
        self.discard().map_or(&NO_TERMS, |discard| &discard.terms)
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

    /// The action that the order itself gives this class. None leaves that to the configuration.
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

    /// A person's order runs beside the leader, so it needs no Lease.
    pub fn needs_lease(&self) -> bool {
        matches!(self, Self::Sweep(_))
    }

    /// Whether its marks go into a tag of their own, which the leader does not clear.
    pub fn marks_in_own_tag(&self) -> bool {
        matches!(self, Self::Discard(_))
    }

    /// A claim in any namespace can ask for a PV that is not bound, and only a discard takes such a PV.
    pub fn rereads_all_claims(&self) -> bool {
        matches!(self, Self::Discard(_))
    }
}
