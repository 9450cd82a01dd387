//! Workloads of any kind, found through the chain of owners.
