//! Address arithmetic, pool choice and release policy.
