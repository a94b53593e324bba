//! Holds, claims and verdicts.
