//! The project's routine tasks.

fn main() {}
