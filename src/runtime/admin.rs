//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::registry::Registry;

type Check = Box<dyn Fn() -> bool + Send + Sync>;

/// The conditions for taking traffic, each named by what it waits for.
#[derive(Default)]
pub struct Readiness(Vec<(String, Check)>);

impl Readiness {
    pub fn require(&mut self, what: &str, met: impl Fn() -> bool + Send + Sync + 'static) {
        self.0.push((what.to_owned(), Box::new(met)));
    }

    fn report(&self) -> (StatusCode, String) {
        let unmet = self.0.iter().filter(|(_, met)| !met());
        let lines: String = unmet.map(|(what, _)| format!("waiting for {what}\n")).collect();
        if lines.is_empty() {
            (StatusCode::OK, "ok\n".to_owned())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, lines)
        }
    }
}

pub fn routes(readiness: Readiness, registry: Registry) -> Router {
    let (readiness, registry) = (Arc::new(readiness), Arc::new(registry));
    let metrics = move || async move {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(move || async move { readiness.report() }))
        .route("/metrics", get(metrics))
}
