//! What runs inside a workload's pod. It keeps no state, so a restart loses no hold.

pub mod link;
pub mod probe;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::Uri;
use http::header::CONTENT_TYPE;

use self::link::Link;
use super::wire::Problem;

pub const ADDRESS: &str = "127.0.0.1:7171";

/// Passes each request to the guard with the pod's token, and the answer back.
pub fn routes(link: Arc<Link>) -> Router {
    Router::new().fallback(forward).with_state(link)
}

async fn forward(State(link): State<Arc<Link>>, request: Request) -> Response {
    let (head, _) = request.into_parts();
    let Some(path) = head.uri.path_and_query().filter(|it| it.path().starts_with("/v1/")) else {
        return Problem::no_route().into_response();
    };
    match link.call(head.method, path.as_str()).await {
        Ok(it) => (it.status, [(CONTENT_TYPE, "application/json")], it.body).into_response(),
        Err(error) => Problem::undetermined(error).into_response(),
    }
}

pub fn plain_url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok();
    url.filter(|url| url.scheme_str() == Some("http"))
        .ok_or_else(|| format!("{text:?} is not a URL such as http://127.0.0.1:8080/busy"))
}
