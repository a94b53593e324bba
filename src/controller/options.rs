//! The controller's flags.

use std::path::PathBuf;
use std::time::Duration;

use crate::cloud::{Factory, sim};
use crate::cluster::convert::catalog::{self, CatalogError};
use crate::model::duration;

/// A Lease counts in seconds, and the leader needs several renewals within one.
const SHORTEST_LEASE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[group(id = "controller")]
#[command(next_help_heading = "Controller")]
pub struct Options {
    /// Also run the node controller, on the elected replica, with this provider
    #[arg(long, value_enum)]
    provider: Option<ProviderName>,
    /// The simulated provider's instance types, as CSV [default: a small built-in catalog]
    #[arg(long, value_name = "FILE", requires = "provider")]
    catalog: Option<PathBuf>,
    /// Leave the simulated nodes' pods to `holdfast simulate-kubelets`, to measure the controller
    #[arg(long, hide = true, requires = "provider")]
    external_kubelets: bool,
    /// How long a dead leader is waited for
    #[arg(long, value_name = "DURATION", value_parser = lease_duration, default_value = "15s")]
    pub lease_duration: Duration,
    /// The image of the pod that keeps a sizing profile's room free
    #[arg(long, value_name = "IMAGE", default_value = "registry.k8s.io/pause:3.10")]
    pub headroom_image: String,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum ProviderName {
    /// Simulated nodes, which run no containers
    Sim,
}

#[derive(Debug, thiserror::Error)]
pub enum OptionsError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{0}: {1}")]
    Catalog(PathBuf, CatalogError),
}

impl Options {
    /// `None` for a guard alone.
    pub fn provider(&self) -> Result<Option<Factory>, OptionsError> {
        let Some(ProviderName::Sim) = self.provider else { return Ok(None) };
        let entries = match self.catalog.clone() {
            None => catalog::built_in(),
            Some(path) => {
                let bytes = std::fs::read(&path)
                    .map_err(|it| OptionsError::Unreadable(path.clone(), it))?;
                catalog::read(&bytes).map_err(|it| OptionsError::Catalog(path, it))?
            }
        };
        let types = catalog::simulate(entries, &catalog::DEFAULT_ZONES.map(String::from));
        Ok(Some(sim::factory(types, !self.external_kubelets)))
    }
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let long_enough = Some(duration::parse_positive(text)?).filter(|it| *it >= SHORTEST_LEASE);
    long_enough.ok_or_else(|| "it must be at least 2s".to_owned())
}
