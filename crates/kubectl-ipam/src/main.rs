//! The kubectl plugin that inspects and edits Cadastre's pools.

fn main() {}
