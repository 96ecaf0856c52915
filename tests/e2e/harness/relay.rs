//! A proxy in front of kube-apiserver, for tests that watch the janitor's requests or cut it off.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use futures::stream;

use super::{Kube, Server, json};

pub const RETRY_AFTER_SECONDS: u64 = 4;

#[derive(Clone, Debug)]
pub struct Request {
    /// The janitor's [master](super::Janitor::master).
    pub caller: String,
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: String,
    pub status: u16,
}

impl Request {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }
}

type Hook = Arc<dyn Fn(&Request) + Send + Sync>;
type Refuser = Box<dyn Fn(&Request) -> Option<u16> + Send>;

#[derive(Default)]
struct Traffic {
    requests: Mutex<Vec<Request>>,
    hooks: Mutex<Vec<Hook>>,
    refusers: Mutex<Vec<Refuser>>,
}

pub struct Relay {
    kube: Kube,
    server: Server,
    traffic: Arc<Traffic>,
}

impl Relay {
    pub(super) fn new(kube: Kube) -> Self {
        let relay = Self { kube, server: Server::stopped(), traffic: Arc::default() };
        relay.start();
        relay
    }

    pub fn url_for(&self, caller: &str) -> String {
        format!("{}/{caller}", self.server.url())
    }

    /// Breaks every connection and refuses new ones, as a crashed API server does.
    pub fn stop(&self) {
        self.server.stop();
    }

    pub fn start(&self) {
        let (client, upstream, traffic) = (self.kube.new_client(), self.kube.url.clone(), self.traffic.clone());
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let (caller, path) = uri.path()[1..].split_once('/').unwrap();
            let mut request = Request {
                caller: caller.to_owned(),
                at: Instant::now(),
                method: method.to_string(),
                path: format!("/{path}"),
                query: uri.query().unwrap_or_default().to_owned(),
                body: String::from_utf8_lossy(&body).into_owned(),
                status: 0,
            };
            let refusal = traffic.refusers.lock().unwrap().iter().find_map(|refuser| refuser(&request));
            if let Some(code) = refusal {
                traffic.requests.lock().unwrap().push(Request { status: code, ..request });
                let status =
                    json!({"kind": "Status", "status": "Failure", "code": code, "message": "as the test asked"});
                return match StatusCode::from_u16(code).unwrap() {
                    // API Priority and Fairness answers with `Retry-After` and plain text, so the relay does too.
                    code @ StatusCode::TOO_MANY_REQUESTS => {
                        (code, [(header::RETRY_AFTER, RETRY_AFTER_SECONDS)], "Too many requests").into_response()
                    }
                    code => (code, status.to_string()).into_response(),
                };
            }
            let url = format!("{upstream}{}?{}", request.path, request.query);
            let Ok(reply) = client.request(method, url).headers(headers).body(body).send().await else {
                return StatusCode::BAD_GATEWAY.into_response();
            };
            request.status = reply.status().as_u16();
            traffic.requests.lock().unwrap().push(request.clone());
            let hooks = traffic.hooks.lock().unwrap().clone();
            tokio::task::spawn_blocking(move || hooks.iter().for_each(|hook| hook(&request))).await.unwrap();
            streamed(reply)
        };
        self.server.start(Router::new().fallback(handler));
    }

    /// Adds a hook that runs after the API server has answered a request, and before the janitor gets the answer.
    pub fn after(&self, hook: impl Fn(&Request) + Send + Sync + 'static) {
        self.traffic.hooks.lock().unwrap().push(Arc::new(hook));
    }

    /// Answers the matching requests with this status, and does not pass them to the API server.
    pub fn refuse(&self, status: u16, is_refused: impl Fn(&Request) -> bool + Send + 'static) {
        self.traffic.refusers.lock().unwrap().push(Box::new(move |request| is_refused(request).then_some(status)));
    }

    pub fn clear_hooks(&self) {
        self.traffic.hooks.lock().unwrap().clear();
        self.traffic.refusers.lock().unwrap().clear();
    }

    pub fn requests(&self) -> Vec<Request> {
        self.traffic.requests.lock().unwrap().clone()
    }
}

fn streamed(reply: reqwest::Response) -> Response {
    let (status, mut headers) = (reply.status(), reply.headers().clone());
    headers.remove(header::TRANSFER_ENCODING);
    let chunks = stream::try_unfold(reply, async |mut reply| {
        reqwest::Result::Ok(reply.chunk().await?.map(|chunk| (chunk, reply)))
    });
    (status, headers, Body::from_stream(chunks)).into_response()
}
