//! Benchmarks of planning and consolidation.

fn main() {}
