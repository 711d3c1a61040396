//! What tests need to pull and run images without a network: a registry on loopback, and images to put in it.
//!
//! This is only ever a dev-dependency, so it panics where the product would return an error.

mod archive;
mod etcd;
mod guard;
mod image;
mod isolation;
mod layer;
mod proxy;
mod registry;
mod shell;
mod wire;

pub use archive::{blob_entry, docker_save, oci_layout, tar_of};
pub use etcd::Etcd;
pub use guard::basic;
pub use image::{TestImage, architecture, digest};
pub use isolation::isolate;
pub use layer::{Compression, Entry, Layer};
pub use proxy::Proxy;
pub use registry::{Identity, Registry};
pub use shell::libraries_of;
pub use wire::{Reply, Request};
