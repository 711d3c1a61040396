//! What tests need to pull and run images without a network: a registry on loopback, and images to put in it.
//!
//! This is only ever a dev-dependency, so it panics where the product would return an error.

mod image;
mod isolation;
mod layer;
mod registry;
mod shell;

pub use image::{TestImage, architecture, digest};
pub use isolation::isolate;
pub use layer::{Compression, Entry, Layer};
pub use registry::{Registry, Reply};
pub use shell::libraries_of;
