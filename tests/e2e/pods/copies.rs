//! What Cadastre writes on a pod harms neither that pod nor a copy of it.
