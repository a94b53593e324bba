//! The small domain types that decisions are made on.

pub mod duration;
