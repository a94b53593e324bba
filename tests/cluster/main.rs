//! Tests against a real control plane.

mod controller;
mod install;
