//! The Kubernetes API: its objects, watches and caches.

pub mod client;
pub mod convert;
pub mod crds;
pub mod events;
pub mod rest;
pub mod watch;
