//! Cadastre's admission webhook and controllers.

fn main() {}
