//! The client, whose credentials can be replaced while it is in use.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use http::{Response, StatusCode, header::RETRY_AFTER};
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;

use super::errors::{unusable_credentials, unusable_kubeconfig};
use crate::{rotation::Rotation, text::root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection {
    kubeconfig: Option<PathBuf>,
    /// The one that was current at the start. None in a pod.
    context: Option<String>,
    pub server: String,
    pub rotation: Rotation,
    current: Arc<Mutex<Client>>,
}

impl Connection {
    /// Follows kubectl's conventions, and makes no call. The error says what to fix.
    pub async fn open(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, String> {
        let listed = std::env::var_os("KUBECONFIG").map(|paths| std::env::split_paths(&paths).collect());
        let usual = || Vec::from_iter(dirs::home_dir().map(|home| home.join(".kube/config")));
        let rotation = Rotation::of(kubeconfig.map(|path| vec![path.into()]).or(listed).unwrap_or_else(usual));
        let (client, server, context) = load(kubeconfig, context).await?;
        Ok(Self { kubeconfig: kubeconfig.map(Into::into), context, server, rotation, current: Arc::new(client.into()) })
    }

    /// One that always uses the latest credentials.
    pub fn client(&self) -> Client {
        let current = self.current.clone();
        let latest = move || current.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let namespace = latest().default_namespace().to_owned();
        let send = move |request| {
            let client = latest();
            async move { client.send(request).await.map(with_retry_after) }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    /// Takes up rotated credentials, but never another cluster.
    pub async fn refresh(&self) {
        if self.rotation.is_due() {
            match load(self.kubeconfig.as_deref(), self.context.as_deref()).await {
                Ok((client, server, _)) if server == self.server => {
                    *self.current.lock().unwrap_or_else(PoisonError::into_inner) = client;
                }
                Ok((_, server, _)) => tracing::warn!("the kubeconfig now names {server}, which takes a restart"),
                Err(why) => tracing::warn!("the old credentials stay: {why}"),
            }
        }
    }
}

/// Also returns the server's address, and the context that was used.
async fn load(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<(Client, String, Option<String>), String> {
    let may_be_in_a_pod = kubeconfig.is_none() && context.is_none() && std::env::var_os("KUBECONFIG").is_none();
    let (mut config, context) = match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => {
            let context = context.map(str::to_owned).or(file.current_context.clone());
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            let config = Config::from_custom_kubeconfig(file, &options).await;
            (config.map_err(|error| unusable_kubeconfig(&error))?, options.context)
        }
        Err(error) => match may_be_in_a_pod.then(Config::incluster) {
            Some(Ok(config)) => (config, None),
            _ => return Err(unusable_kubeconfig(&error)),
        },
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.default_retry = false;
    let server = config.cluster_url.to_string();
    let client = Client::try_from(config).map_err(|error| match &error {
        kube::Error::Auth(error) => unusable_credentials(error),
        other => format!("the kubeconfig cannot be used ({}); check it with kubectl", root_cause(other)),
    })?;
    Ok((client, server, context))
}

/// kube's errors keep no header, and the 429 of API Priority and Fairness has only the header.
fn with_retry_after(response: Response<Body>) -> Response<Body> {
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let Some(seconds) = seconds.filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS) else { return response };
    let details = json!({"retryAfterSeconds": seconds});
    let status = json!({"status": "Failure", "code": 429, "message": "too many requests", "details": details});
    response.map(|_| status.to_string().into_bytes().into())
}
