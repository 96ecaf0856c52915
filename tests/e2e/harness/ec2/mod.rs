//! The model of EC2 behind its Query API, with a log of requests and hooks around each.

mod advisory;
mod provider;
mod query;
mod xml;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicI64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, HeaderName, StatusCode, Uri, header},
};
use jiff::{SignedDuration, Timestamp};
pub use provider::PROVIDER;

use super::{
    Disk, Server,
    account::{self, Behaviour},
    json,
};

#[derive(Clone, Debug)]
pub struct Call {
    /// The access key, which is the janitor's [master](super::Janitor::master).
    pub caller: String,
    pub at: Instant,
    pub action: String,
    pub params: BTreeMap<String, String>,
    /// The error code of the reply, if the call failed.
    pub error: Option<String>,
}

impl Call {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn is_dry_run(&self) -> bool {
        self.param("DryRun") == Some("true")
    }

    pub fn is_write(&self) -> bool {
        !["Describe", "List", "Get"].iter().any(|verb| self.action.starts_with(verb)) && !self.is_dry_run()
    }

    pub fn is_about(&self, disk: &Disk) -> bool {
        self.params.values().any(|value| value == disk.id.as_str())
    }

    /// The action, or `ForceDetach` for a forced DetachVolume.
    pub fn step(&self) -> &str {
        if self.param("Force") == Some("true") { "ForceDetach" } else { &self.action }
    }
}

/// An error reply.
#[derive(Debug)]
pub struct Refusal {
    code: String,
    message: String,
}

impl Refusal {
    pub fn new(code: &str) -> Self {
        Self { code: code.to_owned(), message: "The test asked for this error.".to_owned() }
    }

    fn status(&self) -> StatusCode {
        match self.code.as_str() {
            "AuthFailure" => StatusCode::UNAUTHORIZED,
            "UnauthorizedOperation" | "AccessDeniedException" => StatusCode::FORBIDDEN,
            "DryRunOperation" => StatusCode::PRECONDITION_FAILED,
            "InternalError" => StatusCode::INTERNAL_SERVER_ERROR,
            "RequestLimitExceeded" | "Unavailable" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl From<account::Error> for Refusal {
    fn from(error: account::Error) -> Self {
        Self { code: error.code.to_string(), message: error.message }
    }
}

type Hook = Arc<dyn Fn(&Call) -> Result<(), Refusal> + Send + Sync>;

struct Shared {
    server: Server,
    account: Mutex<account::Ec2>,
    calls: Mutex<Vec<Call>>,
    before: Mutex<Vec<Hook>>,
    after: Mutex<Vec<Hook>>,
    advisory_calls: Mutex<Vec<Call>>,
    before_advisory: Mutex<Vec<Hook>>,
    price_multiple: Mutex<f64>,
    skew_seconds: AtomicI64,
}

#[derive(Clone)]
pub struct Ec2(Arc<Shared>);

impl Ec2 {
    pub(super) fn new() -> Self {
        let mut account = account::Ec2::default();
        account.behaviour = Behaviour {
            detach_takes: Duration::from_millis(500),
            snapshot_takes: Duration::from_millis(500),
            creating_lasts: Duration::from_millis(300),
            deleting_lasts: Duration::from_millis(300),
            ..Behaviour::default()
        };
        let ec2 = Self(Arc::new(Shared {
            server: Server::stopped(),
            account: Mutex::new(account),
            calls: Mutex::default(),
            before: Mutex::default(),
            after: Mutex::default(),
            advisory_calls: Mutex::default(),
            before_advisory: Mutex::default(),
            price_multiple: Mutex::new(1.0),
            skew_seconds: AtomicI64::new(0),
        }));
        ec2.start();
        ec2
    }

    pub fn url(&self) -> String {
        self.0.server.url()
    }

    /// The account's true state, to read or to edit. No request is answered while the guard is held.
    pub fn account(&self) -> MutexGuard<'_, account::Ec2> {
        let mut account = self.0.account.lock().unwrap_or_else(PoisonError::into_inner);
        account.advance(Timestamp::now());
        account
    }

    pub fn calls(&self) -> Vec<Call> {
        self.0.calls.lock().unwrap().clone()
    }

    pub fn calls_where(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.0.calls.lock().unwrap().iter().filter(|call| wanted(call)).cloned().collect()
    }

    pub fn writes(&self) -> Vec<Call> {
        self.calls_where(Call::is_write)
    }

    /// The attempts to snapshot, detach, force or delete a disk, in order.
    pub fn steps(&self, disk: &Disk) -> Vec<String> {
        let calls = self.calls_where(|call| call.is_write() && call.is_about(disk) && !call.action.ends_with("Tags"));
        calls.iter().map(|call| call.step().to_owned()).collect()
    }

    /// Adds a hook that runs before each call takes effect. The hook may block, use the harness, or refuse the call.
    pub fn before(&self, hook: impl Fn(&Call) -> Result<(), Refusal> + Send + Sync + 'static) {
        self.0.before.lock().unwrap().push(Arc::new(hook));
    }

    /// Adds a hook that runs after each call has taken effect. A refusal from this hook acts as a lost reply.
    pub fn after(&self, hook: impl Fn(&Call) -> Result<(), Refusal> + Send + Sync + 'static) {
        self.0.after.lock().unwrap().push(Arc::new(hook));
    }

    /// Like [`before`](Self::before), but for the calls to CloudWatch and the Price List.
    pub fn before_advisory(&self, hook: impl Fn(&Call) -> Result<(), Refusal> + Send + Sync + 'static) {
        self.0.before_advisory.lock().unwrap().push(Arc::new(hook));
    }

    pub fn count_advisory_calls(&self, action: &str) -> usize {
        self.0.advisory_calls.lock().unwrap().iter().filter(|call| call.action == action).count()
    }

    /// Makes the Price List answer with this multiple of us-east-1's prices.
    pub fn multiply_prices(&self, by: f64) {
        *self.0.price_multiple.lock().unwrap() = by;
    }

    /// Runs `effect` once, when this [step](Call::step) has been taken and the janitor has yet to hear so.
    pub fn on_step(&self, step: &'static str, disk: &Disk, effect: impl FnOnce() + Send + 'static) {
        let (disk, effect) = (disk.clone(), Mutex::new(Some(effect)));
        self.after(move |call| {
            let due = effect.lock().unwrap().take_if(|_| call.step() == step && call.is_about(&disk));
            if let Some(effect) = due {
                effect();
            }
            Ok(())
        });
    }

    /// Answers every call of this action with this error, until [`clear_hooks`](Self::clear_hooks).
    pub fn refuse(&self, action: &'static str, code: &'static str) {
        self.refuse_first(usize::MAX, action, code);
    }

    pub fn refuse_first(&self, times: usize, action: &'static str, code: &'static str) {
        let seen = AtomicUsize::new(0);
        self.before(move |call| {
            let refused = call.action == action && seen.fetch_add(1, Ordering::Relaxed) < times;
            if refused { Err(Refusal::new(code)) } else { Ok(()) }
        });
    }

    pub fn clear_hooks(&self) {
        self.0.before.lock().unwrap().clear();
        self.0.after.lock().unwrap().clear();
        self.0.before_advisory.lock().unwrap().clear();
    }

    /// Puts the `Date` header this far ahead of the host's clock.
    pub fn skew_clock(&self, seconds: i64) {
        self.0.skew_seconds.store(seconds, Ordering::Relaxed);
    }

    /// Breaks every connection and refuses new ones.
    pub fn stop(&self) {
        self.0.server.stop();
    }

    pub fn start(&self) {
        let ec2 = self.clone();
        let handler = move |uri: Uri, headers: HeaderMap, form: Bytes| async move {
            let skew = SignedDuration::from_secs(ec2.0.skew_seconds.load(Ordering::Relaxed));
            let serve = move || {
                ec2.serve_advisory(&uri, &headers, &form).unwrap_or_else(|| {
                    let (status, body) = ec2.serve(&uri, &headers, &form);
                    (status, vec![("content-type", "text/xml;charset=UTF-8".to_owned())], body.into())
                })
            };
            let (status, mut headers, body) = tokio::task::spawn_blocking(serve).await.unwrap();
            headers.push(("date", httpdate::fmt_http_date((Timestamp::now() + skew).into())));
            let header =
                |(name, value): (&'static str, String)| (HeaderName::from_static(name), value.parse().unwrap());
            (status, HeaderMap::from_iter(headers.into_iter().map(header)), body)
        };
        self.0.server.start(Router::new().fallback(handler));
    }

    /// The AWS account number. Each model has its own, because each model is a separate account.
    pub fn account_number(&self) -> String {
        format!("{:0>12}", self.url().rsplit(':').next().unwrap())
    }

    /// Answers one request. Requests to EKS arrive at the same address, and get JSON.
    fn serve(&self, uri: &Uri, headers: &HeaderMap, form: &[u8]) -> (StatusCode, String) {
        let is_eks = uri.path() == "/clusters";
        let query = format!("Action=ListClusters&{}", uri.query().unwrap_or_default());
        let form = if is_eks { query.as_bytes() } else { form };
        let params: BTreeMap<String, String> = form_urlencoded::parse(form).into_owned().collect();
        let call = Call {
            caller: access_key(headers).unwrap_or_default().to_owned(),
            at: Instant::now(),
            action: params.get("Action").cloned().unwrap_or_default(),
            params,
            error: None,
        };
        let position = {
            let mut calls = self.0.calls.lock().unwrap();
            calls.push(call.clone());
            calls.len() - 1
        };
        match self.answer(&call) {
            Ok(fields) if is_eks => (StatusCode::OK, fields.to_string()),
            Ok(fields) => (StatusCode::OK, xml::response(&call.action, &fields)),
            Err(refusal) => {
                self.0.calls.lock().unwrap()[position].error = Some(refusal.code.clone());
                let in_json = json!({"code": refusal.code, "message": refusal.message});
                (refusal.status(), if is_eks { in_json.to_string() } else { xml::error(&refusal) })
            }
        }
    }

    fn answer(&self, call: &Call) -> Result<serde_json::Value, Refusal> {
        let run = |hooks: &Mutex<Vec<Hook>>| {
            let hooks = hooks.lock().unwrap().clone();
            hooks.iter().try_for_each(|hook| hook(call))
        };
        run(&self.0.before)?;
        if call.is_dry_run() {
            return Err(Refusal { code: "DryRunOperation".to_owned(), message: "The call is allowed.".to_owned() });
        }
        let perform = if call.caller == PROVIDER { provider::perform } else { query::perform };
        let fields = match call.action.as_str() {
            "GetCallerIdentity" => json!({"GetCallerIdentityResult": {"Account": self.account_number()}}),
            _ => perform(&mut self.account(), call)?,
        };
        run(&self.0.after)?;
        Ok(fields)
    }
}

fn access_key(headers: &HeaderMap) -> Option<&str> {
    let (_, credential) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once("Credential=")?;
    credential.split('/').next()
}
