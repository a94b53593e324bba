//! `holdfast simulate-kubelets`, for tests that bring their own nodes.

use std::process::ExitCode;

use crate::cluster::client;
use crate::runtime::logging::{self, LogFormat};
use crate::sandbox::kubelet;

pub fn run() -> anyhow::Result<ExitCode> {
    logging::start(LogFormat::Text);
    super::block_on(async {
        kubelet::run(client::connect().await?).await;
        Ok(ExitCode::SUCCESS)
    })
}
