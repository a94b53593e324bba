//! Which nodes pending pods need.
