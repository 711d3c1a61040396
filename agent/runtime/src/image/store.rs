//! The store as its users see it, and the order of a pull: each endpoint and credential in turn, and with them the manifest, the config, the missing
//! layers, and the record last.

use std::{
    collections::BTreeMap,
    fs::File,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::Instant,
};

use super::{
    Image, ImageError, Images, Keyring, Progress, Registries, Space, StoredImage, blocking,
    digest::Digest,
    disk::{Disk, Record},
    download::Downloads,
    failure::{Failure, Result},
    import::import,
    link::{Attempt, Fault, Hope, Link},
    manifest::{Config, Descriptor, MOST_NESTED_INDEXES, Machine, Manifest},
    proxy::Proxies,
    reference::Reference,
    registries::Endpoint,
    registry::Registry,
};
use crate::turns::Turns;

/// Over all pulls together.
const PARALLEL_LAYERS: usize = 3;
const PARALLEL_PULLS: usize = 8;

/// The images of this node. Pulls use the process's default rustls provider, which the caller must have installed.
pub struct ImageStore {
    pub(super) disk: Arc<Disk>,
    /// The runtimes' run folder.
    containers: Option<PathBuf>,
    /// Told when an image may have been added.
    pub(super) changes: watch::Sender<()>,
    /// Told when the folder of archives deserves another look.
    pub(super) stirred: Notify,
    /// When each image was last handed out, by id. It is not stored, which would be a write for each start.
    uses: Mutex<BTreeMap<String, Instant>>,
    /// A file of authorities to trust beside the system's.
    pub(super) extra_roots: Option<PathBuf>,
    pub(super) registries: Registries,
    /// A wrong variable fails the pulls, and not the node.
    pub(super) proxies: Result<Proxies>,
    pub(super) downloads: Downloads,
    pulls: Turns<Option<Result<Record>>>,
    pull_slots: Semaphore,
    layers: Turns<()>,
    layer_slots: Semaphore,
}

impl ImageStore {
    /// Makes the folder if need be, and clears away the work that an earlier run left half finished.
    pub fn open(folder: PathBuf) -> std::result::Result<Self, ImageError> {
        let disk = Disk::open(&folder).map_err(in_store)?;
        let disk = Arc::new(disk);
        Ok(Self {
            downloads: Downloads::new(disk.clone()),
            disk,
            containers: None,
            changes: watch::Sender::new(()),
            stirred: Notify::new(),
            uses: Mutex::default(),
            registries: Registries::default(),
            proxies: Proxies::read(&|name| std::env::var(name).ok()),
            extra_roots: std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()).map(PathBuf::from),
            pulls: Turns::default(),
            pull_slots: Semaphore::new(PARALLEL_PULLS),
            layers: Turns::default(),
            layer_slots: Semaphore::new(PARALLEL_LAYERS),
        })
    }

    pub fn with_registries(self, registries: Registries) -> Self {
        Self { registries, ..self }
    }

    /// The layers that the containers in this run folder are running on are never removed.
    pub fn with_containers(self, run: PathBuf) -> Self {
        Self { containers: Some(run), ..self }
    }

    /// Meaningful while one pull or import runs at a time.
    pub fn progress(&self) -> &Progress {
        &self.downloads.progress
    }

    /// Imports an OCI or `docker save` archive from a file or a pipe, and returns the images' tags and ids once they
    /// are durable. `name` is for an image that has none. It blocks.
    pub fn import(&self, archive: &File, name: Option<&str>) -> std::result::Result<Vec<String>, ImageError> {
        name.map(str::parse::<Reference>).transpose()?;
        self.import_file(archive, name).map_err(|cause| ImageError::Failed(cause.0))
    }

    pub(super) fn import_file(&self, archive: &File, name: Option<&str>) -> Result<Vec<String>> {
        import(&self.disk, archive, name, self.progress())
            .inspect_err(|_| drop(self.disk.sweep(self.containers.as_deref())))
    }

    /// Removes a tag, and its image with the last one, or by its id an image with all its tags. Then it frees the layers
    /// that nothing needs. Returns the names that went, which are none if there is no such image.
    pub async fn remove(&self, reference: &str) -> std::result::Result<Vec<String>, ImageError> {
        let reference: Reference = reference.parse()?;
        let outcome = self.take_out(Some(reference.key()), false).await;
        outcome.map_err(|cause| ImageError::Failed(format!("cannot remove image {reference}: {cause}")))
    }

    async fn take_out(&self, key: Option<String>, spares_imported: bool) -> Result<Vec<String>> {
        let (disk, containers) = (self.disk.clone(), self.containers.clone());
        blocking(move || {
            let names = key.map_or(Ok(Vec::new()), |key| disk.forget(&key, spares_imported))?;
            disk.sweep(containers.as_deref()).map(|()| names)
        })
        .await
    }

    fn hand_out(&self, reference: &Reference, record: Record) -> Image {
        let image = self.disk.image(reference, record);
        self.uses.lock().insert(image.id.clone(), Instant::now());
        image
    }

    async fn record(&self, key: String) -> Result<Option<Record>> {
        let disk = self.disk.clone();
        blocking(move || disk.record(&key)).await
    }

    /// Callers that arrive during a pull with the same credentials share its outcome. If it is cancelled, the next of
    /// them starts again.
    async fn pull_once(&self, reference: &Reference, keyring: &Keyring) -> Result<Record> {
        let key = format!("{} {}", reference.key(), keyring.fingerprint());
        let mut shared = self.pulls.wait(&key).await;
        if let Some(outcome) = &*shared {
            return outcome.clone();
        }
        let outcome = self.try_endpoints(reference, keyring).await;
        if outcome.as_ref().is_err_and(Failure::is_for_space) {
            // Other failures leave their whole layers for the next try.
            let _ = self.take_out(None, true).await;
        }
        self.pulls.close(&key);
        shared.insert(outcome).clone()
    }

    async fn try_endpoints(&self, reference: &Reference, keyring: &Keyring) -> Result<Record> {
        let _slot = self.pull_slots.acquire().await;
        let mut causes = Vec::new();
        for endpoint in self.registries.endpoints(reference)? {
            match self.try_credentials(&endpoint, reference, keyring).await {
                Ok(record) => {
                    if !causes.is_empty() {
                        tracing::warn!(
                            "{reference} came from {} after a failure of {}",
                            endpoint.host,
                            causes.join(". Then ")
                        );
                    }
                    return Ok(record);
                }
                // No other endpoint can help with that.
                Err(Fault { failure, .. }) if failure.is_for_space() => return Err(failure),
                Err(Fault { failure, .. }) if endpoint.mirror_of.is_some() => {
                    causes.push(format!("the mirror {}: {failure}", endpoint.host));
                }
                Err(Fault { failure, .. }) => causes.push(failure.0),
            }
        }
        Err(Failure(causes.join(". Then ")))
    }

    /// Those of the keyring that name this endpoint, then the node's. Only if there are none is it asked anonymously.
    async fn try_credentials(&self, endpoint: &Endpoint, reference: &Reference, keyring: &Keyring) -> Attempt<Record> {
        let link = Link::open(endpoint, self.proxies.clone()?, self.extra_roots.clone()).await?;
        let own = keyring.matches(&endpoint.host, &endpoint.repository);
        let mut credentials = own.into_iter().chain(&endpoint.access.credential);
        let mut credential = credentials.next();
        loop {
            let outcome = self.fetch(&Registry::new(&link, endpoint, credential), reference).await;
            credential = credentials.next();
            if credential.is_none() || !matches!(outcome, Err(Fault { hope: Hope::OtherCredential, .. })) {
                return outcome;
            }
        }
    }

    async fn fetch(&self, registry: &Registry<'_>, reference: &Reference) -> Attempt<Record> {
        let (manifest, digest) = registry.manifest(&reference.version(), reference.digest.as_ref()).await?;
        let keys = [reference.pinned(&digest), reference.key()];
        let record = match self.record(keys[0].clone()).await? {
            Some(record) => record,
            None => self.fetch_image(registry, manifest, digest).await?,
        };
        let disk = self.disk.clone();
        Ok(blocking(move || keys.iter().try_for_each(|key| disk.ensure_record(key, &record)).map(|()| record)).await?)
    }

    async fn fetch_image(&self, registry: &Registry<'_>, manifest: Vec<u8>, digest: Digest) -> Attempt<Record> {
        let (config, layers) = resolve(registry, manifest).await?;
        let Config { config, rootfs, .. } = Config::parse(&registry.config(&config).await?, layers.len())?;
        let (disk, ids) = (self.disk.clone(), rootfs.diff_ids.clone());
        let sizes: Vec<_> = layers.iter().map(|layer| layer.size).collect();
        let (hold, missing) = blocking(move || {
            let hold = disk.prepare().and_then(|()| disk.hold(&ids))?;
            let missing = ids.iter().zip(sizes).filter(|(id, _)| !disk.has_layer(id));
            Ok((hold, missing.fold(0, |sum: u64, (_, size)| sum.saturating_add(size))))
        })
        .await?;
        self.progress().begin("downloading", missing);
        // One slow image must leave a slot to the others.
        let (first_fault, share) = (OnceLock::new(), Semaphore::new(PARALLEL_LAYERS - 1));
        let fetches = FuturesUnordered::new();
        for (layer, diff_id) in layers.iter().zip(&rootfs.diff_ids) {
            fetches.push(async {
                let _share = share.acquire().await;
                self.ensure_layer(registry, layer, diff_id, &first_fault).await;
            });
        }
        fetches.collect::<()>().await;
        if let Some(fault) = first_fault.into_inner() {
            return Err(fault);
        }

        let size = layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
        let disk = self.disk.clone();
        let layers = blocking(move || disk.visible_layers(&rootfs.diff_ids)).await?;
        Ok(Record { digest, size, layers, config: config.unwrap_or_default(), imported: false, hold })
    }

    /// After a fault no further layer is begun, but those under way go on, so that their work is not lost.
    async fn ensure_layer(&self, from: &Registry<'_>, layer: &Descriptor, id: &Digest, first_fault: &OnceLock<Fault>) {
        let _turn = self.layers.wait(id.hex()).await;
        let (disk, wanted) = (self.disk.clone(), id.clone());
        if blocking(move || Ok(disk.has_layer(&wanted))).await == Ok(true) {
            return;
        }
        let _slot = self.layer_slots.acquire().await;
        if first_fault.get().is_none()
            && let Err(Fault { failure, hope }) = self.downloads.fetch(from, layer, id).await
        {
            let failure = Failure(format!("layer {:.12}: {failure}", layer.digest.hex()));
            let _ = first_fault.set(Fault { failure, hope });
        }
    }
}

#[async_trait]
impl Images for ImageStore {
    async fn find(&self, reference: &str) -> std::result::Result<Option<Image>, ImageError> {
        let reference: Reference = reference.parse()?;
        match self.record(reference.key()).await {
            Ok(record) => Ok(record.map(|record| self.hand_out(&reference, record))),
            Err(cause) => Err(ImageError::Failed(format!("cannot read image {reference}: {cause}"))),
        }
    }

    async fn pull(&self, reference: &str, keyring: &Keyring) -> std::result::Result<Image, ImageError> {
        let reference: Reference = reference.parse()?;
        match self.pull_once(&reference, keyring).await {
            Ok(record) => Ok(self.hand_out(&reference, record)),
            Err(cause) => Err(ImageError::Failed(format!("cannot pull image {reference}: {cause}"))),
        }
    }

    async fn arrival(&self, reference: &str) -> Image {
        let mut changes = self.changes.subscribe();
        // It may have come from an archive, and been damaged since.
        self.stirred.notify_one();
        loop {
            if let Ok(Some(image)) = self.find(reference).await {
                return image;
            }
            let _ = changes.changed().await;
        }
    }

    async fn list(&self) -> std::result::Result<Vec<StoredImage>, ImageError> {
        let disk = self.disk.clone();
        let mut images = blocking(move || disk.list()).await.map_err(in_store)?;
        let mut uses = self.uses.lock();
        uses.retain(|id, _| images.iter().any(|image| image.id == *id));
        images.iter_mut().for_each(|image| image.idle = uses.get(&image.id).map(Instant::elapsed));
        Ok(images)
    }

    async fn space(&self) -> std::result::Result<Space, ImageError> {
        let disk = self.disk.clone();
        blocking(move || disk.space()).await.map_err(in_store)
    }

    async fn collect(&self, id: Option<&str>) -> std::result::Result<(), ImageError> {
        self.take_out(id.map(String::from), true).await.map(drop).map_err(in_store)
    }
}

fn in_store(cause: Failure) -> ImageError {
    ImageError::Failed(format!("image store {cause}"))
}

/// Follows indexes to this machine's image, and returns its config and layers.
async fn resolve(registry: &Registry<'_>, mut manifest: Vec<u8>) -> Attempt<(Descriptor, Vec<Descriptor>)> {
    for _ in 0..=MOST_NESTED_INDEXES {
        match Manifest::parse(&manifest)? {
            Manifest::Image { config, layers } => return Ok((config, layers)),
            Manifest::Index(entries) => {
                let digest = &Machine::current().choose(&entries)?.digest;
                (manifest, _) = registry.manifest(&digest.to_string(), Some(digest)).await?;
            }
        }
    }
    Err(Failure("its indexes are nested too deeply; rebuild it".into()).into())
}
