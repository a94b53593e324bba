//! The command line: one file a command.

mod crds;
mod doctor;
mod explain;
mod output;
mod plan;
mod simulate_kubelets;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Debug, Parser)]
#[command(name = "holdfast", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Work out, offline, the nodes that a set of manifests needs
    Plan(plan::Args),
    /// Say why a node is still here, why a pod is pending, or what a pool's budgets allow
    Explain(explain::Args),
    /// Check an installation end to end, and say how to mend it
    Doctor(doctor::Args),
    /// Print the custom resource definitions
    Crds(crds::Args),
    /// For tests: run the pods of simulated nodes
    #[command(hide = true)]
    SimulateKubelets,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Command::Plan(args) => plan::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Crds(args) => crds::run(args),
        Command::SimulateKubelets => simulate_kubelets::run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// Runs a short-lived command on the calling thread.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
