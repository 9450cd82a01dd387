//! Node blocks.

mod burst;
mod choice;
mod lifecycle;
mod waiting;
