//! Holdfast makes `karpenter.sh/do-not-disrupt` a guarantee, and autoscales nodes on top of it.
//!
//! `docs/architecture.md` is the map of these modules.

// Decisions: no Kubernetes client, no runtime, no clock.
mod disruption;
mod guard;
mod lifecycle;
mod model;
mod scheduling;

// I/O.
mod cli;
mod cloud;
mod cluster;
mod controller;
mod runtime;
mod sandbox;
mod sidecar;
mod webhook;

fn main() -> std::process::ExitCode {
    cli::main()
}
