//! Ending without failing a request.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Longer than any review may take, and well inside a pod's default grace period.
const FINISH_WITHIN: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Default)]
pub struct Shutdown {
    /// The end was asked for. Servers still accept, but ask their clients not to come back.
    pub draining: CancellationToken,
    /// Servers accept no more.
    pub stopping: CancellationToken,
    /// The process waits for these before it exits.
    pub tasks: TaskTracker,
}

impl Shutdown {
    /// `delay` gives the API servers time to learn that this replica is going.
    pub async fn finish(&self, delay: Duration) {
        self.draining.cancel();
        tokio::time::sleep(delay).await;
        self.stopping.cancel();
        self.tasks.close();
        if tokio::time::timeout(FINISH_WITHIN, self.tasks.wait()).await.is_err() {
            tracing::warn!(tasks = self.tasks.len(), "exiting with work unfinished");
        }
    }
}

/// SIGTERM and SIGINT, caught from the moment that this is made.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
