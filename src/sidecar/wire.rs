//! What the guard's hold API and the sidecar have in common.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

/// The audience of the token by which a pod proves who it is.
pub const AUDIENCE: &str = "holdfast.dev";
pub const TOKEN_FOLDER: &str = "/var/run/secrets/holdfast.dev";

/// Every answer but a 200. `reason` is for programs and never changes; `message` is for people.
#[derive(Debug, Clone)]
pub struct Problem {
    pub status: StatusCode,
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, reason: &'static str, message: impl ToString) -> Self {
        Self { status, reason, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", message)
    }

    pub fn unauthenticated(message: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", message)
    }

    pub fn undetermined(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "undetermined", message)
    }

    pub fn no_route() -> Self {
        let routes = "the routes are PUT and DELETE /v1/holds/NAME, and GET /v1/status";
        Self::new(StatusCode::NOT_FOUND, "no-such-route", routes)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"reason": self.reason, "message": self.message}))).into_response()
    }
}
