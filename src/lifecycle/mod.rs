//! Launch, registration and liveness of nodes.
