//! The Kubernetes API: its objects, watches and caches.

pub mod convert;
pub mod crds;
