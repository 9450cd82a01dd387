//! The CRD types, and how Kubernetes objects are read into the core's terms.
