//! Images: pulling them from registries or importing them, and keeping their layers unpacked for overlay mounts.

mod archive;
mod contents;
mod decompress;
mod digest;
mod disk;
mod download;
mod failure;
mod hold;
mod import;
mod inbox;
mod interface;
mod keyring;
mod link;
mod manifest;
mod progress;
mod proxy;
mod receipt;
mod reference;
mod registries;
mod registry;
mod rewrite;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod trust;
mod unpack;
mod usage;

pub use hold::Hold;
pub use interface::*;
pub use keyring::Keyring;
pub(crate) use manifest::MOST_LAYERS;
pub use progress::{Progress, Stage};
pub use reference::spellings;
pub use registries::Registries;
pub use store::ImageStore;

/// Runs file work off the async workers. It goes on to its end even if the caller is cancelled.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> failure::Result<T> + Send + 'static) -> failure::Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(failure::Failure("it was interrupted".into())))
}
