//! The only user of kube. Each call is one attempt, with a deadline.

mod access;
mod errors;
mod read;
pub mod slim;
mod write;

use std::{path::Path, time::Duration};

use kube::{
    Api, Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
    core::NamespaceResourceScope,
};

use crate::{model::Kind, ports::Fault, text::root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For one page of a listing.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const CONFIG_HASH: &str = "ebs-janitor/config-hash";
const STATE_KEY: &str = "state.json";

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    server: String,
    /// Holds the Lease and the shared state.
    home: String,
}

impl Cluster {
    /// Follows kubectl's conventions, and makes no call. The error says what to fix.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>, home: &str) -> Result<Self, String> {
        let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let may_be_in_a_pod = kubeconfig.is_none() && context.is_none() && std::env::var_os("KUBECONFIG").is_none();
        let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
        let mut config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options)
                .await
                .map_err(|error| errors::unusable_kubeconfig(&error))?,
            Err(error) => match may_be_in_a_pod.then(Config::incluster) {
                Some(Ok(config)) => config,
                _ => return Err(errors::unusable_kubeconfig(&error)),
            },
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_retry = false;
        let server = config.cluster_url.to_string();
        let client = Client::try_from(config).map_err(|error| match &error {
            kube::Error::Auth(error) => errors::unusable_credentials(error),
            other => format!("the kubeconfig cannot be used ({}); check it with kubectl", root_cause(other)),
        })?;
        Ok(Self { client, server, home: home.to_owned() })
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Such as 34, if the server says. EKS writes it as `34+`.
    pub async fn minor_version(&self) -> Option<u32> {
        let version = self.call("get /version", CALL_TIMEOUT, self.client.apiserver_version()).await.ok()?;
        version.minor.trim_end_matches('+').parse().ok()
    }

    fn at_home<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.home)
    }

    /// `what` is the verb and the resource, as RBAC would grant them.
    async fn call<T>(
        &self,
        what: &str,
        timeout: Duration,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Fault> {
        match tokio::time::timeout(timeout, call).await {
            Ok(result) => result.map_err(|error| self.fault(what, &error)),
            Err(_) => Err(self.unreachable(&format!("no answer to {what} in {} s", timeout.as_secs()))),
        }
    }
}

/// The API versions that serve a kind, newest first.
pub fn api_versions(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::VolumeAttachment => &["storage.k8s.io/v1", "storage.k8s.io/v1beta1"],
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet => &["apps/v1"],
        Kind::Job => &["batch/v1"],
        Kind::CronJob => &["batch/v1", "batch/v1beta1", "batch/v2alpha1"],
        _ => &["v1"],
    }
}

fn collection(api_version: &str, kind: Kind, namespace: Option<&str>) -> kube::core::Request {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    kube::core::Request::new(format!("/{root}/{api_version}{scope}/{kind}"))
}
