//! Tests against a real control plane.

mod controller;
mod guard;
mod harness;
mod install;
mod karpenter;
mod layering;
mod sidecar;
