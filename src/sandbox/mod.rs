//! A local cluster: a real control plane, and simulated nodes that run pods.

pub mod control_plane;
pub mod kubelet;
