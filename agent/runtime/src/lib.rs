//! Images, containers, host processes and their monitors. This crate knows nothing of pods.

pub mod image;
mod interface;

pub use interface::*;
