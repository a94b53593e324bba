//! Tests of the guard.

mod audit;
mod availability;
mod certificates;
mod evictions;
mod hostile;
mod lifts;
mod nodes;
mod peers;
mod races;
mod sandbox;
mod simulator;
mod staleness;
