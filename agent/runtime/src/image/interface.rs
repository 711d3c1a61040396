//! What the rest of coracle sees of images.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;

use super::{Hold, Keyring};

/// An image that is whole on this node's disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// The reference in full, such as `docker.io/library/busybox:1`.
    pub reference: String,
    /// The repository and the digest that the reference resolved to, such as `docker.io/library/busybox@sha256:…`.
    pub id: String,
    /// The packed size of its layers, in bytes.
    pub size: u64,
    /// Unpacked layers in overlayfs' format, the lowest first. No folder is listed twice.
    pub layers: Vec<PathBuf>,
    pub config: ImageConfig,
    pub hold: Hold,
}

/// An image as the store lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredImage {
    /// As [`Image::id`].
    pub id: String,
    /// References in full. An image whose tag has moved on may have none.
    pub tags: Vec<String>,
    pub size: u64,
    pub is_imported: bool,
    /// The time since it was stored.
    pub age: Duration,
    /// The time since this process last handed it out, if it has.
    pub idle: Option<Duration>,
}

/// The disk that the images are on, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub capacity: u64,
    pub available: u64,
}

/// How the image asks to be run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageConfig {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// As `NAME=value`.
    pub env: Vec<String>,
    /// `user`, `uid`, `user:group` or `uid:gid`; empty for root.
    pub user: String,
    pub working_dir: String,
    pub stop_signal: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum ImageError {
    /// No retry can help.
    #[error("{0}")]
    InvalidName(String),
    /// The message names the image, the cause and the remedy.
    #[error("{0}")]
    Failed(String),
}

#[async_trait]
pub trait Images: Send + Sync + 'static {
    /// The image, if this node has it. It asks no registry.
    async fn find(&self, reference: &str) -> Result<Option<Image>, ImageError>;

    /// Asks the registry what the reference means now, and fetches the layers that are missing. Safe to cancel.
    async fn pull(&self, reference: &str, keyring: &Keyring) -> Result<Image, ImageError>;

    /// Waits until this node has the image, whoever brings it. It asks no registry.
    async fn arrival(&self, reference: &str) -> Image;

    async fn list(&self) -> Result<Vec<StoredImage>, ImageError>;

    async fn space(&self) -> Result<Space, ImageError>;

    /// Removes the image with this id unless it was imported, and then the layers that nothing needs. Without an id
    /// it removes only those.
    async fn collect(&self, id: Option<&str>) -> Result<(), ImageError>;
}
