//! The response to an AdmissionReview.

use serde::Serialize;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

#[derive(Serialize)]
struct Response<'a> {
    uid: &'a str,
    #[serde(flatten)]
    answer: &'a Answer,
}

impl Answer {
    pub fn admitted() -> Self {
        Self { allowed: true, ..Self::default() }
    }

    pub fn warned(warning: String) -> Self {
        Self { warnings: vec![warning], ..Self::admitted() }
    }

    /// `patch` is a JSON patch in Base64.
    pub fn patched(patch: String) -> Self {
        Self { patch_type: Some("JSONPatch"), patch: Some(patch), ..Self::admitted() }
    }

    pub fn refused(code: u16, message: String) -> Self {
        let reason = match code {
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "Forbidden",
        };
        Self { status: Some(Status { code, reason, message }), ..Self::default() }
    }

    /// The whole reply to the review with this UID.
    pub fn reply(&self, uid: &str) -> Vec<u8> {
        let mut reply = Vec::with_capacity(512);
        reply
            .extend(br#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":"#);
        // An answer is plain data, and a vector takes any write.
        let _ = serde_json::to_writer(&mut reply, &Response { uid, answer: self });
        reply.push(b'}');
        reply
    }
}
