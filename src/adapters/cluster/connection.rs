//! The Kubernetes client. Its credentials can be replaced while it is in use.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use http::{
    Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use kube::{
    Client, Config,
    client::Body,
    config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde_json::json;

use super::{
    errors::{unusable_credentials, unusable_kubeconfig},
    protobuf,
};
use crate::{
    adapters::rotation::Rotation,
    domain::{inventory::Context, model::Fault, text::root_cause},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call waits for new credentials before it goes on with the old.
const RELOAD_WAIT: Duration = Duration::from_secs(1);

/// Whether an exec plugin may talk to the person.
#[derive(Clone, Copy, PartialEq)]
pub enum Login {
    MayAsk,
    /// For commands that run many plugins at once, because their questions would mix on one terminal.
    Silent,
}

/// The contexts of a kubeconfig.
#[derive(Default)]
pub struct Contexts {
    pub all: Vec<Context>,
    pub current: Option<String>,
    /// For each context that has an exec plugin, a key for the login that the plugin needs (see `login_of`). The
    /// key limits how many plugins of one login run at once, so that a login that hangs leaves room for the others.
    pub plugins: BTreeMap<String, String>,
}

impl Contexts {
    /// Returns no contexts if the user has named no kubeconfig and `~/.kube/config` does not exist.
    pub fn read(kubeconfig: Option<&Path>) -> Result<Self, Fault> {
        let is_named = kubeconfig.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(file) => Ok(Self::of(&file)),
            Err(KubeconfigError::ReadConfig(why, _)) if !is_named && why.kind() == ErrorKind::NotFound => {
                Ok(Self::default())
            }
            Err(KubeconfigError::FindPath) => Ok(Self::default()),
            Err(error) => Err(unusable_kubeconfig(&error)),
        }
    }

    fn of(file: &Kubeconfig) -> Self {
        let mut contexts =
            Self { current: file.current_context.clone().filter(|name| !name.is_empty()), ..Self::default() };
        for named in &file.contexts {
            let context = named.context.clone().unwrap_or_default();
            let cluster = file.clusters.iter().find(|it| it.name == context.cluster);
            let server = cluster.and_then(|it| it.cluster.as_ref()?.server.clone()).unwrap_or_default();
            contexts.all.push(Context { name: named.name.clone(), cluster: context.cluster, server });

            let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());
            if let Some(plugin) = user.and_then(|it| it.auth_info.as_ref()?.exec.as_ref()) {
                contexts.plugins.insert(named.name.clone(), login_of(plugin));
            }
        }
        contexts
    }

    /// Whether there is a cluster to use without `--context`: the current context, or the cluster of this pod.
    pub fn has_default(&self) -> bool {
        self.current.is_some() || Config::incluster().is_ok()
    }
}

/// A client for one cluster, and all that is needed to load its credentials again.
pub struct Connection {
    kubeconfig: Option<PathBuf>,
    login: Login,
    /// The context that was chosen at the start. None if the pod's service account is used.
    pub context: Option<String>,
    pub server: String,
    pub rotation: Rotation,
    current: Arc<Mutex<Client>>,
    /// Locked while a reload is under way.
    reloading: Arc<tokio::sync::Mutex<()>>,
}

impl Connection {
    /// Finds the kubeconfig and the context as kubectl does. Makes no call to the API server.
    pub async fn open(kubeconfig: Option<&Path>, context: Option<&str>, login: Login) -> Result<Self, Fault> {
        let listed = std::env::var_os("KUBECONFIG").map(|paths| std::env::split_paths(&paths).collect());
        let usual = || Vec::from_iter(dirs::home_dir().map(|home| home.join(".kube/config")));
        let rotation = Rotation::of(kubeconfig.map(|path| vec![path.into()]).or(listed).unwrap_or_else(usual));
        let kubeconfig = kubeconfig.map(PathBuf::from);
        let (client, server, context) = load_on_own_thread(kubeconfig.clone(), context.map(Into::into), login).await?;
        Ok(Self {
            kubeconfig,
            login,
            context,
            server,
            rotation,
            current: Arc::new(client.into()),
            reloading: Arc::default(),
        })
    }

    /// A connection for another thread. The two share one client, so the follower also uses any new credentials that
    /// this connection loads.
    pub fn follower(&self) -> Self {
        Self {
            kubeconfig: self.kubeconfig.clone(),
            login: self.login,
            context: self.context.clone(),
            server: self.server.clone(),
            rotation: Rotation::of(Vec::new()),
            current: self.current.clone(),
            reloading: self.reloading.clone(),
        }
    }

    /// A client that sends each request with the latest credentials.
    pub fn client(&self) -> Client {
        let current = self.current.clone();
        let latest = move || current.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let namespace = latest().default_namespace().to_owned();
        let send = move |request| {
            let client = latest();
            async move { with_json_status(client.send(request).await?).await }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    /// Loads the credentials again if they may have changed. If the kubeconfig now names another server, the old client
    /// stays.
    pub async fn refresh(&self) {
        let Ok(reload_lock) = self.reloading.clone().try_lock_owned() else { return };
        if !self.rotation.is_due() {
            return;
        }
        let load = load_on_own_thread(self.kubeconfig.clone(), self.context.clone(), self.login);
        let current = self.current.clone();
        let expected = self.server.clone();
        let reload = tokio::spawn(async move {
            match load.await {
                Ok((client, server, _)) if server == expected => {
                    *current.lock().unwrap_or_else(PoisonError::into_inner) = client;
                }
                Ok((_, server, _)) => {
                    tracing::warn!("the kubeconfig now names {server}; restart the janitor to use that server")
                }
                Err(why) => {
                    tracing::warn!("the kubeconfig cannot be loaded again, so the old credentials stay in use: {why}")
                }
            }
            drop(reload_lock);
        });
        // After the timeout, the reload goes on in the background.
        _ = tokio::time::timeout(RELOAD_WAIT, reload).await;
    }
}

/// The client, the server's address, and the context that was used.
type Loaded = (Client, String, Option<String>);

/// Runs `load` on a new thread, because kube blocks for as long as an exec plugin runs. The process can exit without
/// waiting for that thread.
async fn load_on_own_thread(
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    login: Login,
) -> Result<Loaded, Fault> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let work = move || {
        let loaded = runtime.block_on(load(kubeconfig.as_deref(), context.as_deref(), login));
        // The caller may have stopped waiting.
        _ = sender.send(loaded);
    };
    std::thread::Builder::new().spawn(work).map_err(|error| {
        Fault::refusal(format!("the kubeconfig cannot be loaded, because no thread can be started: {error}"))
    })?;
    receiver.await.expect("loading should not panic")
}

async fn load(kubeconfig: Option<&Path>, context: Option<&str>, login: Login) -> Result<Loaded, Fault> {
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
    let plugin = config.auth_info.exec.as_mut().and_then(|exec| {
        if login == Login::Silent {
            exec.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        exec.command.clone()
    });
    let server = config.cluster_url.to_string();
    let client = Client::try_from(config).map_err(|error| match &error {
        kube::Error::Auth(error) => unusable_credentials(error, plugin.as_deref()),
        other => Fault::refusal(format!("the kubeconfig cannot be used ({})", root_cause(other)))
            .fixed_by("check it with kubectl"),
    })?;
    Ok((client, server, context))
}

/// Rewrites two kinds of error reply as a JSON Status, because kube reads errors only from a JSON body. A 429 from API
/// Priority and Fairness has its delay only in a header. A request for protobuf gets its error in protobuf.
async fn with_json_status(response: Response<Body>) -> Result<Response<Body>, kube::Error> {
    let (head, body) = response.into_parts();
    let code = head.status;
    let header = |name| head.headers.get(name)?.to_str().ok();
    let seconds = if code == StatusCode::TOO_MANY_REQUESTS {
        header(RETRY_AFTER).and_then(|value| value.parse::<u32>().ok())
    } else {
        None
    };
    if code.is_success() || (seconds.is_none() && header(CONTENT_TYPE) != Some(protobuf::MEDIA_TYPE)) {
        return Ok(Response::from_parts(head, body));
    }
    let message = match seconds {
        Some(_) => "too many requests".into(),
        None => protobuf::message(&body.collect_bytes().await?).unwrap_or_default(),
    };
    let details = json!({"retryAfterSeconds": seconds.unwrap_or(0)});
    let status = json!({"status": "Failure", "code": code.as_u16(), "message": message, "details": details});
    Ok(Response::from_parts(head, status.to_string().into_bytes().into()))
}

/// A key that is equal for plugins that share a login: the same command, environment, AWS profile and OIDC issuer.
fn login_of(plugin: &kube::config::ExecConfig) -> String {
    let variables = plugin.env.iter().flatten().map(|variable| (variable.get("name"), variable.get("value")));
    let words = Vec::from_iter(plugin.args.iter().flatten().flat_map(|argument| argument.splitn(2, '=')));
    let accounts = words.windows(2).filter(|pair| ["--profile", "--oidc-issuer-url"].contains(&pair[0]));
    format!("{:?} {:?} {:?}", plugin.command, Vec::from_iter(variables), Vec::from_iter(accounts))
}
