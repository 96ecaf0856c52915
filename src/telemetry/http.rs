//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};

use super::health::Health;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
        .route("/readyz", get(async move || answer(health.blindness())))
        .route("/metrics", get(metrics))
}
