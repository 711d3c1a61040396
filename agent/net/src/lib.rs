//! Pod addresses and links. This crate knows nothing of a pod's lifecycle.

mod interface;

pub use interface::*;
