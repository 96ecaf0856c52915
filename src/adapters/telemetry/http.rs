//! `/healthz`, `/readyz` and `/metrics`.

use std::{collections::VecDeque, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::TcpListener,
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
    let metrics = async move || {
        // A scrape may wait for a survey, and must not hold up the health probes meanwhile.
        let text = spawn_blocking(move || registry.scrape()).await.expect("a scrape does not panic");
        ([(CONTENT_TYPE, OPENMETRICS)], text)
    };
    Router::new()
        .route("/healthz", get(async move || answer((!liveness.is_alive()).then(|| "the loop has stopped".into()))))
        .route("/readyz", get(async move || answer(health.fault())))
        .route("/metrics", get(metrics))
}
