//! Which nodes should go, and how.
