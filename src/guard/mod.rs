//! Holds, claims and verdicts.

pub mod hold;
pub mod loss;
