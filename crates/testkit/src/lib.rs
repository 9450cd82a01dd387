//! Throwaway control planes, real nodes and a simulated kubelet.
