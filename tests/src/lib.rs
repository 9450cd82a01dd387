//! End-to-end tests against real Kubernetes.
