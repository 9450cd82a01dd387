//! A CNI IPAM plugin that gives a pod the floating IPs it was assigned.

fn main() {}
