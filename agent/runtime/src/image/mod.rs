//! Images: pulling them from registries, and keeping their layers unpacked for overlay mounts.

mod archive;
mod decompress;
mod digest;
mod disk;
mod failure;
mod interface;
mod manifest;
mod reference;
mod registry;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod trust;
mod unpack;

pub use interface::*;
pub use store::ImageStore;

/// Runs file work off the async workers. It goes on to its end even if the caller is cancelled.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> failure::Result<T> + Send + 'static) -> failure::Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(failure::Failure("it was interrupted".into())))
}
