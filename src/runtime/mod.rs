//! What a long-running process needs.

pub mod logging;
