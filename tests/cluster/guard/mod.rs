//! Tests of the guard.

mod simulator;
