//! `/healthz`, `/readyz` and `/metrics`.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{
    net::TcpListener,
    task::{JoinHandle, yield_now},
    time::{sleep, timeout},
};

use super::health::Health;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MOST_CONNECTIONS: usize = 64;
/// For all of a connection, which serves one request.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Clients cannot use up the descriptors that the work needs. A newcomer displaces the oldest,
/// so idle ones cannot keep a probe out either.
pub async fn serve(listener: TcpListener, routes: Router) {
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(TIMEOUT / 100).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        open.drain(..(open.len() + 1).saturating_sub(MOST_CONNECTIONS)).for_each(|oldest| oldest.abort());
        let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        let exchange = http1::Builder::new().keep_alive(false).serve_connection(stream, service);
        open.push_back(tokio::spawn(timeout(TIMEOUT, exchange)));
        yield_now().await;
    }
}

fn answer(problem: Option<String>) -> (StatusCode, String) {
    problem.map_or((StatusCode::OK, "ok\n".into()), |why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
}

pub fn routes(health: Health, registry: Registry) -> Router {
    let (liveness, registry) = (health.clone(), Arc::new(registry));
    let metrics = async move || {
        let mut text = String::new();
        encode(&mut text, &registry).expect("writing to a string cannot fail");
        ([(CONTENT_TYPE, OPENMETRICS)], text)
    };
    Router::new()
        .route("/healthz", get(async move || answer((!liveness.is_alive()).then(|| "the loop has stopped".into()))))
        .route("/readyz", get(async move || answer(health.fault())))
        .route("/metrics", get(metrics))
}
