//! A relay between the guard and the real API server, which counts calls and makes faults.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::StreamExt;
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Cluster, free_port};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Watches {
    #[default]
    Prompt,
    Late(Duration),
    Stalled,
}

#[derive(Default)]
pub struct Faults {
    pub watches: watch::Sender<Watches>,
    /// The end of the one path whose watches are affected, if not all are.
    pub only_watch: Mutex<&'static str>,
    /// While set, a claim is written but its answer is kept back.
    pub hold_claims: watch::Sender<bool>,
    /// Calls whose path contains this fail with 500.
    pub failing: Mutex<Option<&'static str>>,
    calls: Mutex<Vec<String>>,
}

pub struct Tap {
    pub kubeconfig: PathBuf,
    pub faults: Arc<Faults>,
    _task: AbortOnDropHandle<()>,
}

impl Tap {
    /// Whoever uses the kubeconfig acts as `api`.
    pub async fn start(cluster: &Cluster, api: &Api) -> Self {
        Self::replaying(cluster, api, axum::Router::new()).await
    }

    /// `replay` answers its routes in the API server's place.
    pub async fn replaying(cluster: &Cluster, api: &Api, replay: axum::Router) -> Self {
        let (port, faults) = (free_port().unwrap(), Arc::new(Faults::default()));
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let app = axum::Router::new().fallback(relay).with_state((api.clone(), faults.clone()));
        let task =
            tokio::spawn(async move { axum::serve(listener, replay.merge(app)).await.unwrap() });
        let kubeconfig = cluster.path(&format!("tap-{port}.kubeconfig"));
        let config = json!({
            "clusters": [{"name": "tap", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
            "contexts": [{"name": "tap", "context": {"cluster": "tap"}}],
            "current-context": "tap",
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { kubeconfig, faults, _task: AbortOnDropHandle::new(task) }
    }

    /// The calls since the last time that could be part of a decision, as `METHOD PATH`.
    pub fn take_calls(&self) -> Vec<String> {
        let mut calls = std::mem::take(&mut *self.faults.calls.lock());
        let background = ["/events", "/secrets", "/configmaps", "webhookconfigurations"];
        calls.retain(|call| !background.iter().any(|part| call.contains(part)));
        calls
    }
}

async fn relay(State((api, faults)): State<(Api, Arc<Faults>)>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    let (path, query) = (head.uri.path().to_owned(), head.uri.query().unwrap_or_default());
    let (watching, claiming) = (query.contains("watch=true"), query.contains("holdfast-guard"));
    if !watching && !query.contains("limit=") {
        faults.calls.lock().push(format!("{} {path}", head.method));
        if faults.failing.lock().is_some_and(|part| path.contains(part)) {
            return (StatusCode::INTERNAL_SERVER_ERROR, "the tap fails this call").into_response();
        }
    }
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let Ok(response) = api.client.send(http::Request::from_parts(head, body.into())).await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    if claiming {
        let _ = faults.hold_claims.subscribe().wait_for(|held| !held).await;
    }
    if !watching {
        return response.map(Body::new);
    }
    response.map(|body| {
        // Each piece is stamped on arrival, so that delays do not add up.
        let (sender, pieces) = futures::channel::mpsc::unbounded();
        let stamped = body.into_data_stream().map(|piece| Ok((Instant::now(), piece)));
        tokio::spawn(stamped.forward(sender));
        Body::from_stream(pieces.then(move |(arrived, piece)| {
            let (mut mode, spared) =
                (faults.watches.subscribe(), !path.ends_with(*faults.only_watch.lock()));
            async move {
                if spared {
                    return piece;
                }
                let mode = mode.wait_for(|mode| *mode != Watches::Stalled).await.map(|it| *it);
                if let Ok(Watches::Late(delay)) = mode {
                    tokio::time::sleep_until(arrived + delay).await;
                }
                piece
            }
        }))
    })
}
