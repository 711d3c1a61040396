//! The order of a pull: manifest, config, the missing layers, and the record last.

use std::{
    io::{self, Read},
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use tokio::sync::{Semaphore, mpsc};

use super::{
    Image, ImageError, Images, blocking,
    digest::Digest,
    disk::{Disk, Record},
    failure::{Failure, Result},
    manifest::{Config, Descriptor, Machine, Manifest},
    reference::Reference,
    registry::Registry,
};
use crate::turns::Turns;

/// Over all pulls together.
const PARALLEL_LAYERS: usize = 3;
const PARALLEL_PULLS: usize = 8;
const MOST_NESTED_INDEXES: usize = 3;

/// The images of this node. Pulls use the process's default rustls provider, which the caller must have installed.
pub struct ImageStore {
    disk: Arc<Disk>,
    /// A file of authorities to trust beside the system's.
    pub(super) extra_roots: Option<PathBuf>,
    pulls: Turns<Option<Result<Record>>>,
    pull_slots: Semaphore,
    layers: Turns<()>,
    layer_slots: Arc<Semaphore>,
}

impl ImageStore {
    /// Makes the folder if need be, and clears away the work that an earlier run left half finished.
    pub fn open(folder: PathBuf) -> std::result::Result<Self, ImageError> {
        let disk = Disk::open(&folder).map_err(|cause| ImageError::Failed(format!("image store {cause}")))?;
        Ok(Self {
            disk: Arc::new(disk),
            extra_roots: std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).map(PathBuf::from),
            pulls: Turns::default(),
            pull_slots: Semaphore::new(PARALLEL_PULLS),
            layers: Turns::default(),
            layer_slots: Arc::new(Semaphore::new(PARALLEL_LAYERS)),
        })
    }

    async fn record(&self, key: String) -> Result<Option<Record>> {
        let disk = self.disk.clone();
        blocking(move || disk.record(&key)).await
    }

    /// Callers that arrive during a pull share its outcome. If it is cancelled, the next of them starts again.
    async fn pull_once(&self, reference: &Reference) -> Result<Record> {
        let key = reference.key();
        let mut shared = self.pulls.wait(&key).await;
        if let Some(outcome) = &*shared {
            return outcome.clone();
        }
        let outcome = self.fetch(reference).await;
        self.pulls.close(&key);
        shared.insert(outcome).clone()
    }

    async fn fetch(&self, reference: &Reference) -> Result<Record> {
        let _slot = self.pull_slots.acquire().await;
        let registry = Registry::connect(reference, self.extra_roots.clone()).await?;
        let (manifest, digest) = registry.manifest(&reference.version(), reference.digest.as_ref()).await?;
        let keys = [reference.pinned(&digest), reference.key()];
        let record = match self.record(keys[0].clone()).await? {
            Some(record) => record,
            None => self.fetch_image(&registry, manifest, digest).await?,
        };
        let disk = self.disk.clone();
        blocking(move || keys.iter().try_for_each(|key| disk.ensure_record(key, &record)).map(|()| record)).await
    }

    async fn fetch_image(&self, registry: &Registry, manifest: Vec<u8>, digest: Digest) -> Result<Record> {
        let (config, layers) = resolve(registry, manifest).await?;
        let Config { config, rootfs, .. } = Config::parse(&registry.config(&config).await?, layers.len())?;
        let fetches = FuturesUnordered::new();
        for (layer, diff_id) in layers.iter().zip(&rootfs.diff_ids) {
            fetches.push(async move {
                let outcome = self.ensure_layer(registry, layer.clone(), diff_id.clone()).await;
                outcome.map_err(|cause| Failure(format!("layer {:.12}: {cause}", layer.digest.hex())))
            });
        }
        fetches.try_collect::<()>().await?;

        let size = layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
        let disk = self.disk.clone();
        let layers = blocking(move || disk.visible_layers(&rootfs.diff_ids)).await?;
        Ok(Record { digest, size, layers, config: config.unwrap_or_default() })
    }

    async fn ensure_layer(&self, registry: &Registry, layer: Descriptor, diff_id: Digest) -> Result<()> {
        let turn = self.layers.wait(diff_id.hex()).await;
        let (disk, wanted) = (self.disk.clone(), diff_id.clone());
        if blocking(move || Ok(disk.has_layer(&wanted))).await? {
            return Ok(());
        }
        let slot = self.layer_slots.clone().acquire_owned().await;
        let mut download = registry.blob(&layer.digest).await?;

        // Cancelling this call closes the channel. The unpacker then fails and cleans up, and holds the turn till then.
        let (sender, chunks) = mpsc::channel(1);
        let disk = self.disk.clone();
        let unpack = blocking(move || {
            let _held = (turn, slot);
            disk.add_layer(&mut ChunkReader { chunks, current: Bytes::new() }, &layer, &diff_id)
        });
        let feed = async move {
            loop {
                let chunk = tokio::select! {
                    biased;
                    () = sender.closed() => None,
                    chunk = download.next_chunk() => chunk?,
                };
                let Some(chunk) = chunk else { return Ok(()) };
                // If the unpacker has given up, its own error says why.
                let _ = sender.send(chunk).await;
            }
        };
        let (fed, unpacked): (Result<()>, _) = tokio::join!(feed, unpack);
        fed.and(unpacked)
    }
}

#[async_trait]
impl Images for ImageStore {
    async fn find(&self, reference: &str) -> std::result::Result<Option<Image>, ImageError> {
        let reference: Reference = reference.parse()?;
        match self.record(reference.key()).await {
            Ok(record) => Ok(record.map(|record| self.disk.image(&reference, record))),
            Err(cause) => Err(ImageError::Failed(format!("cannot read image {reference}: {cause}"))),
        }
    }

    async fn pull(&self, reference: &str) -> std::result::Result<Image, ImageError> {
        let reference: Reference = reference.parse()?;
        match self.pull_once(&reference).await {
            Ok(record) => Ok(self.disk.image(&reference, record)),
            Err(cause) => Err(ImageError::Failed(format!("cannot pull image {reference}: {cause}"))),
        }
    }
}

/// Follows indexes to this machine's image, and returns its config and layers.
async fn resolve(registry: &Registry, mut manifest: Vec<u8>) -> Result<(Descriptor, Vec<Descriptor>)> {
    for _ in 0..=MOST_NESTED_INDEXES {
        match Manifest::parse(&manifest)? {
            Manifest::Image { config, layers } => return Ok((config, layers)),
            Manifest::Index(entries) => {
                let digest = &Machine::current().choose(&entries)?.digest;
                (manifest, _) = registry.manifest(&digest.to_string(), Some(digest)).await?;
            }
        }
    }
    Err(Failure("its indexes are nested too deeply; rebuild it".into()))
}

/// A download, as the unpacker's thread reads it.
struct ChunkReader {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        let part = self.current.split_to(buffer.len().min(self.current.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
