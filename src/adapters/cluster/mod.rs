//! The only user of kube. Each call is one attempt, with a deadline.

mod access;
mod connection;
mod errors;
mod home;
mod protobuf;
mod read;
mod settings;
mod snapshot_uses;
mod write;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::Path,
    rc::Rc,
    time::{Duration, Instant},
};

use kube::Client;

use self::connection::Connection;
pub use self::{
    connection::{Contexts, Login},
    home::Home,
};
use crate::{domain::model::Fault, engine::ports::Versioned};

/// For one page of a listing.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The annotation on the Lease that holds a hash of the leader's configuration.
const CONFIG_HASH: &str = "ebs-janitor/config-hash";
/// The key under which the ConfigMap holds the shared state.
const STATE_KEY: &str = "state.json";
/// From this size on, the shared state is fetched only if its version has changed.
const LARGE_STATE: usize = 32 << 10;

/// The adapter for one Kubernetes cluster.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    connection: Rc<Connection>,
    /// Each call that the server answered with Retry-After, with the time when the wait ends and the fault to return
    /// until then.
    deferred: Rc<RefCell<BTreeMap<String, (Instant, Fault)>>>,
    home: Home,
    /// The shared state as it was last read or written, if it is large.
    last_state: Rc<RefCell<Option<Versioned<String>>>>,
}

impl Cluster {
    /// Finds the kubeconfig and the context as kubectl does. Makes no call to the API server.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        login: Login,
        home: Home,
    ) -> Result<Self, Fault> {
        Ok(Self::over(Connection::open(kubeconfig, context, login).await?, home))
    }

    fn over(connection: Connection, home: Home) -> Self {
        Self {
            client: connection.client(),
            connection: connection.into(),
            deferred: Rc::default(),
            home,
            last_state: Rc::default(),
        }
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The kubeconfig context in use. None if the pod's service account is used.
    pub fn context(&self) -> Option<&str> {
        self.connection.context.as_deref()
    }

    /// The cluster's name in messages: its context, if there is one, and its address.
    pub fn name(&self) -> String {
        let Connection { context, server, .. } = &*self.connection;
        context.as_ref().map_or_else(|| server.clone(), |context| format!("{context} ({server})"))
    }

    /// The minor version of Kubernetes, such as 34, if the server gives it. EKS writes it as `34+`.
    pub async fn minor_version(&self) -> Option<u32> {
        let version = self.call("get /version", CALL_TIMEOUT, self.client.apiserver_version()).await.ok()?;
        version.minor.trim_end_matches('+').parse().ok()
    }

    fn remember_state(&self, text: &str, version: &str) {
        let is_large = text.len() >= LARGE_STATE;
        self.last_state.replace(is_large.then(|| Versioned { value: text.to_owned(), version: version.to_owned() }));
    }

    /// Makes one call, with a timeout. `what` is the verb and the resource, as RBAC would grant them.
    async fn call<T>(
        &self,
        what: &str,
        timeout: Duration,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Fault> {
        // Retry-After is enforced here, so that no caller can repeat a call too early.
        self.deferred.borrow_mut().retain(|_, (until, _)| Instant::now() < *until);
        if let Some((until, fault)) = self.deferred.borrow().get(what) {
            return Err(Fault { retry_after: Some(*until - Instant::now()), ..fault.clone() });
        }
        let fault = match tokio::time::timeout(timeout, call).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => self.connection.rotation.note(self.fault(what, &error)),
            Err(_) => self.unreachable(&format!("no answer to {what} in {} s", timeout.as_secs())),
        };
        if let Some(wait) = fault.retry_after {
            self.deferred.borrow_mut().insert(what.to_owned(), (Instant::now() + wait, fault.clone()));
        }
        Err(fault)
    }
}

/// A builder of requests for one resource, in one namespace or in the whole cluster.
fn collection(api_version: &str, resource: impl std::fmt::Display, namespace: Option<&str>) -> kube::core::Request {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    kube::core::Request::new(format!("/{root}/{api_version}{scope}/{resource}"))
}
