//! Kubernetes objects and manifests, converted to the model.
