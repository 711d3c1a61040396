//! Pod addresses and links. This crate knows nothing of a pod's lifecycle.

mod attach;
mod bridge;
mod interface;
mod links;
mod netlink;
mod subnet;

pub use bridge::Bridge;
pub use interface::*;
