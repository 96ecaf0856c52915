//! The namespace that holds the Lease and the shared state.

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Resource, ResourceExt, api::ListParams, core::NamespaceResourceScope};

use super::{CALL_TIMEOUT, Cluster, read::lease_record};
use crate::domain::model::STATE_NAME;
use crate::domain::{
    model::{Cause, Fault, LEASE_NAME, LeaseRecord, Timestamp},
    policy::LeaderElection,
};
use k8s_openapi::api::core::v1::ConfigMap;

/// Says which namespace holds the Lease and the shared state: either the configured one, or one to search for.
#[derive(Clone)]
pub struct Home {
    /// The configured namespace, or the default.
    named: String,
    /// The result of the search, once it has been made. None if the configuration names the namespace, so that there is
    /// no search. Shared with the thread that renews the Lease.
    found: Option<Arc<OnceLock<String>>>,
}

impl Home {
    pub fn of(election: &LeaderElection) -> Self {
        Self { named: election.namespace.clone(), found: (!election.states_namespace).then(Arc::default) }
    }

    pub(super) fn is_searched_for(&self) -> bool {
        self.found.is_some()
    }
}

impl Cluster {
    /// The namespace of the Lease and the shared state. If the configuration names none, this is the default namespace
    /// while a janitor leads there, and otherwise the namespace in which a janitor last held the Lease.
    pub async fn home(&self) -> Result<&str, Fault> {
        let Some(found) = &self.home.found else { return Ok(&self.home.named) };
        if let Some(namespace) = found.get() {
            return Ok(namespace);
        }
        let leases = self.leases().await?.unwrap_or_default();
        let namespace = LeaseRecord::namespace_to_follow(&leases, &self.home.named, Timestamp::now());
        Ok(found.get_or_init(|| namespace.to_owned()))
    }

    /// The janitors' Leases, each with its namespace. None without the right to list them.
    pub async fn leases(&self) -> Result<Option<Vec<(String, LeaseRecord)>>, Fault> {
        self.connection.refresh().await;
        let api = Api::<Lease>::all(self.client.clone());
        let params = named(LEASE_NAME);
        let with_namespace = |lease: Lease| (lease.namespace().unwrap_or_default(), lease_record(lease).value);
        match self.call("list leases", CALL_TIMEOUT, api.list(&params)).await {
            Err(fault) if fault.cause == Cause::Denied => Ok(None),
            result => Ok(Some(result?.into_iter().map(with_namespace).collect())),
        }
    }

    /// The namespaces that hold a shared state. Empty without the right to list them.
    pub async fn namespaces_with_state(&self) -> Result<Vec<String>, Fault> {
        let api = Api::<ConfigMap>::all(self.client.clone());
        let params = named(STATE_NAME);
        match self.call("list configmaps", CALL_TIMEOUT, api.list_metadata(&params)).await {
            Err(fault) if fault.cause == Cause::Denied => Ok(Vec::new()),
            result => Ok(result?.into_iter().filter_map(|map| map.namespace()).collect()),
        }
    }

    /// A copy of this client that uses the Lease and the shared state of `namespace`.
    pub fn with_home(&self, namespace: &str) -> Self {
        Self { home: Home { named: namespace.to_owned(), found: None }, last_state: Default::default(), ..self.clone() }
    }

    /// The API for one kind of object in the home namespace, and the name of that namespace.
    pub(super) async fn at_home<K>(&self) -> Result<(Api<K>, &str), Fault>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        let home = self.home().await?;
        Ok((Api::namespaced(self.client.clone(), home), home))
    }
}

/// Lists only the objects of this name. RBAC treats such a listing as a request for that name, so a role can be limited
/// with `resourceNames`.
pub(super) fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}
