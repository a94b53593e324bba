//! `holdfast catalog`.

use std::process::ExitCode;

#[cfg(feature = "aws")]
pub fn run() -> anyhow::Result<ExitCode> {
    super::output::print(super::block_on(crate::cloud::aws::csv())?)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(not(feature = "aws"))]
pub fn run() -> anyhow::Result<ExitCode> {
    anyhow::bail!(crate::cloud::aws_options::NOT_BUILT)
}
