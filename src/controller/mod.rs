//! The node controller: observe, decide, apply.
