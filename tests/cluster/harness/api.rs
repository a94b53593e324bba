//! One caller of the API server, speaking plain JSON.

use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};

#[derive(Debug, Clone)]
pub struct Reply {
    /// 0 if the server could not be reached.
    pub code: u16,
    pub body: Value,
}

impl Reply {
    pub fn new(code: u16, bytes: &[u8]) -> Self {
        let text = || json!(String::from_utf8_lossy(bytes));
        Self { code, body: serde_json::from_slice(bytes).unwrap_or_else(|_| text()) }
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }

    pub fn message(&self) -> &str {
        self.body["message"].as_str().or(self.body.as_str()).unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.succeeded(), "expected success, got {}: {}", self.code, self.body);
        self.body
    }

    #[track_caller]
    pub fn refused(self, code: u16, words: &str) {
        assert!(
            self.code == code && self.message().contains(words),
            "expected {code} with {words:?}, got {}: {}",
            self.code,
            self.body
        );
    }
}

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    pub token: String,
}

impl Api {
    pub async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, None).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await.ok()["items"].as_array().cloned().unwrap_or_default()
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        self.send(Method::POST, path, Some(body)).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Reply {
        self.send(Method::PUT, path, Some(body)).await
    }

    /// A merge patch.
    pub async fn patch(&self, path: &str, body: &Value) -> Reply {
        self.send(Method::PATCH, path, Some(body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send(Method::DELETE, path, None).await
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Reply {
        let kind = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let bytes = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", kind).body(bytes.into()).unwrap();
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok(Reply::new(head.status.as_u16(), &body.collect().await?.to_bytes()))
        };
        let reply: kube::Result<Reply> = exchange.await;
        reply.unwrap_or_else(|error| Reply::new(0, format!("{error:?}").as_bytes()))
    }
}
