//! Images: pulling them from registries, and keeping their layers unpacked for overlay mounts.

mod interface;

pub use interface::*;
