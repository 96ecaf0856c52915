//! `/healthz`, `/readyz` and `/metrics`.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    task::{JoinHandle, spawn_blocking, yield_now},
    time::{sleep, timeout},
};

use super::{health::Health, metrics::SharedRegistry};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MOST_CONNECTIONS: usize = 64;
/// The longest life of a connection. Each connection serves one request.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Serves the routes with a limited number of connections, so that clients cannot use up the janitor's file
/// descriptors. At the limit a new connection closes the oldest, so that idle clients cannot block a health probe.
pub async fn serve(listener: TcpListener, routes: Router) {
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(TIMEOUT / 100).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        let excess = (open.len() + 1).saturating_sub(MOST_CONNECTIONS);
        for oldest in open.drain(..excess) {
            oldest.abort();
        }
        let stream = TokioIo::new(stream);
        let service = TowerToHyperService::new(routes.clone());
        let exchange = http1::Builder::new().keep_alive(false).serve_connection(stream, service);
        open.push_back(tokio::spawn(timeout(TIMEOUT, exchange)));
        yield_now().await;
    }
}

fn answer(problem: Option<String>) -> (StatusCode, String) {
    problem.map_or((StatusCode::OK, "ok\n".into()), |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
}

pub fn routes(health: Health, registry: SharedRegistry) -> Router {
    let liveness = health.clone();
    let turn = Arc::new(Semaphore::new(1));
    let metrics = async move || match scrape(registry, turn).await {
        Some(text) => Ok(([(CONTENT_TYPE, OPENMETRICS)], text)),
        None => Err(answer(Some("the janitor is stopping".into()))),
    };
    Router::new()
        .route("/healthz", get(async move || answer((!liveness.is_alive()).then(|| "the loop has stopped".into()))))
        .route("/readyz", get(async move || answer(health.fault())))
        .route("/metrics", get(metrics))
}

/// Scrapes on a thread of its own, so that the health probes go on while it waits for a survey. Returns `None` if the
/// runtime is shutting down.
///
/// Such a thread goes on after its connection has closed. So scrapes take turns, or a flood of them would pile up
/// threads that keep the lock from the sweep.
async fn scrape(registry: SharedRegistry, turn: Arc<Semaphore>) -> Option<String> {
    let permit = turn.acquire_owned().await.ok()?;
    let scrape = spawn_blocking(move || {
        let _permit = permit;
        registry.scrape()
    });
    scrape.await.ok()
}
