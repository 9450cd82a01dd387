//! Addresses that pods have from someone else.
