//! Reads a request's body within limits of size, time and shared memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An update carries two objects of up to 1.5 MiB, and JSON may spend six bytes on one.
pub const LIMIT: usize = 20 << 20;
/// For all bodies at once, beyond the first [`SMALL`] bytes of each.
pub const SHARED_LIMIT: usize = 2 * LIMIT;
/// Ordinary reviews are this small, so large ones cannot crowd them out.
const SMALL: usize = 64 << 10;
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum BodyError {
    #[error("the body is over the limit of 20 MiB")]
    TooLarge,
    #[error("the body did not arrive within 5 s")]
    Slow,
    #[error("too many large bodies are in flight; try again")]
    Busy,
    #[error("the body was cut short")]
    Broken,
}

impl BodyError {
    /// Its status, and its label in the metrics.
    pub fn class(self) -> (StatusCode, &'static str) {
        match self {
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            Self::Slow => (StatusCode::REQUEST_TIMEOUT, "slow"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Broken => (StatusCode::BAD_REQUEST, "malformed"),
        }
    }
}

/// glibc keeps freed blocks of up to 32 MiB for reuse, so a burst of large bodies would leave the
/// process large. A block beyond that goes back to the kernel, and only its used pages count.
fn capacity(size: usize) -> usize {
    if size > 1 << 20 { 33 << 20 } else { size }
}

/// The permit stands for the body's memory.
pub async fn read(
    mut body: Body,
    memory: &Semaphore,
) -> Result<(Vec<u8>, SemaphorePermit<'_>), BodyError> {
    let announced = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(LIMIT + 1));
    if announced > Some(LIMIT) {
        return Err(BodyError::TooLarge);
    }
    let room = async |size: usize| {
        let large = u32::try_from(size.saturating_sub(SMALL)).unwrap_or(u32::MAX);
        let permit = tokio::time::timeout(DEADLINE / 2, memory.acquire_many(large)).await;
        permit.ok().and_then(Result::ok).ok_or(BodyError::Busy)
    };
    let mut size = announced.unwrap_or(SMALL);
    let mut permit = room(size).await?;
    let mut bytes = Vec::with_capacity(capacity(size));
    let frames = async {
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| BodyError::Broken)?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > LIMIT {
                return Err(BodyError::TooLarge);
            }
            if bytes.len() + data.len() > size {
                // Its length was not announced, so it takes room for the most that it can be.
                (size, permit) = (LIMIT, room(LIMIT).await?);
                bytes.reserve_exact(capacity(LIMIT) - bytes.len());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(())
    };
    tokio::time::timeout(DEADLINE, frames).await.map_err(|_| BodyError::Slow)??;
    Ok((bytes, permit))
}
