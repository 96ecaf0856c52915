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
use crate::{
    adapters::rotation::Rotation,
    domain::{model::Fault, text::root_cause},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call waits for new credentials before it goes on with the old.
const RELOAD_WAIT: Duration = Duration::from_secs(1);

pub struct Connection {
    kubeconfig: Option<PathBuf>,
    /// The one that was current at the start. None in a pod.
    pub context: Option<String>,
    pub server: String,
    pub rotation: Rotation,
    current: Arc<Mutex<Client>>,
    /// Locked while a reload is under way.
    reloading: Arc<tokio::sync::Mutex<()>>,
}

impl Connection {
    /// Follows kubectl's conventions, and makes no call.
    pub async fn open(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, Fault> {
        let listed = std::env::var_os("KUBECONFIG").map(|paths| std::env::split_paths(&paths).collect());
        let usual = || Vec::from_iter(dirs::home_dir().map(|home| home.join(".kube/config")));
        let rotation = Rotation::of(kubeconfig.map(|path| vec![path.into()]).or(listed).unwrap_or_else(usual));
        let kubeconfig = kubeconfig.map(PathBuf::from);
        let (client, server, context) = load_apart(kubeconfig.clone(), context.map(Into::into)).await?;
        Ok(Self { kubeconfig, context, server, rotation, current: Arc::new(client.into()), reloading: Arc::default() })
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
        let Some(turn) = self.reloading.clone().try_lock_owned().ok().filter(|_| self.rotation.is_due()) else {
            return;
        };
        let load = load_apart(self.kubeconfig.clone(), self.context.clone());
        let (current, expected) = (self.current.clone(), self.server.clone());
        let reload = tokio::spawn(async move {
            match load.await {
                Ok((client, server, _)) if server == expected => {
                    *current.lock().unwrap_or_else(PoisonError::into_inner) = client;
                }
                Ok((_, server, _)) => tracing::warn!("the kubeconfig now names {server}, which takes a restart"),
                Err(why) => tracing::warn!("the old credentials stay: {why}"),
            }
            drop(turn);
        });
        drop(tokio::time::timeout(RELOAD_WAIT, reload).await);
    }
}

/// The client, the server's address, and the context that was used.
type Loaded = (Client, String, Option<String>);

/// On a thread that no exit waits for, because kube blocks for as long as an exec plugin runs.
async fn load_apart(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Loaded, Fault> {
    let ((sender, receiver), runtime) = (tokio::sync::oneshot::channel(), tokio::runtime::Handle::current());
    std::thread::spawn(move || drop(sender.send(runtime.block_on(load(kubeconfig.as_deref(), context.as_deref())))));
    receiver.await.expect("loading should not panic")
}

async fn load(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Loaded, Fault> {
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
        other => Fault::refusal(format!("the kubeconfig cannot be used ({})", root_cause(other)))
            .fixed_by("check it with kubectl"),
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
