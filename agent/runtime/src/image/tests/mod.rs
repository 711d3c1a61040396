//! Tests of the image store, and the node that they share.

mod credentials;
mod importing;
mod layers;
mod mirrors;
mod parsing;
mod pulling;
mod removing;
mod resuming;
mod settings;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use coracle_testkit::{Entry, Layer, Registry, TestImage};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Image, ImageError, ImageStore, Images, Keyring, Registries, proxy::Proxies};

#[allow(deprecated, reason = "ring is the only provider that is compiled in")]
fn install_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A store on a small disk of its own, and a registry, both in the test's namespaces.
struct Node {
    disk: TempDir,
    store: ImageStore,
    registry: Registry,
}

impl Node {
    fn start() -> Option<Self> {
        coracle_testkit::isolate().then_some(())?;
        install_provider();
        let disk = TempDir::new().unwrap();
        mount(Some("tmpfs"), disk.path(), Some("tmpfs"), MsFlags::empty(), Some("size=32m")).unwrap();
        let mut store = ImageStore::open(disk.path().join("store")).unwrap();
        (store.proxies, store.downloads.pauses) = (Proxies::read(&|_| None), &[Duration::ZERO; 2]);
        Some(Self { store, disk, registry: Registry::start() })
    }

    fn configure(&mut self, registries: Value) {
        self.store.registries = Registries::parse(&registries).unwrap();
    }

    async fn pull_named(&self, reference: &str) -> Result<Image, ImageError> {
        self.store.pull(reference, &Keyring::default()).await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    async fn pull(&self, image: &TestImage) -> Image {
        self.pull_named(&self.registry.push("app", "1", image)).await.unwrap()
    }

    async fn unpack(&self, entries: &[Entry]) -> PathBuf {
        self.pull(&TestImage::new(entries)).await.layers.remove(0)
    }

    /// Checks that the pull fails for this reason, and leaves no image.
    async fn assert_refused(&self, reference: &str, reason: &str) {
        let error = self.pull_named(reference).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error:?} lacks {reason:?}");
        assert!(error.len() < 600 && !error.contains(char::is_control), "{error:?}");
        assert_eq!(self.store.find(reference).await, Ok(None));
    }

    fn blob_requests(&self, blob: &[u8]) -> usize {
        let digest = coracle_testkit::digest(blob);
        self.registry.requests().iter().filter(|path| path.ends_with(&digest)).count()
    }

    /// The image as a container would see it.
    fn mount(&self, image: &Image) -> PathBuf {
        let [root, upper, work] = ["root", "upper", "work"].map(|name| self.path(name));
        [&root, &upper, &work].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
        let lower: Vec<_> = image.layers.iter().rev().map(|path| path.to_str().unwrap()).collect();
        let options = format!("lowerdir={},upperdir={},workdir={}", lower.join(":"), upper.display(), work.display());
        mount(Some("overlay"), &root, Some("overlay"), MsFlags::empty(), Some(options.as_str())).unwrap();
        root
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = umount2(self.disk.path(), MntFlags::MNT_DETACH);
    }
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn text(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap()
}

fn layer_of(name: &str) -> Layer {
    Layer::new(&[Entry::file(name, name)])
}

fn blob_path(blob: &[u8]) -> String {
    format!("/v2/app/blobs/{}", coracle_testkit::digest(blob))
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

/// One document for each pair of a key and its fields.
fn keyring(entries: &[(&str, Value)]) -> Keyring {
    let mut keyring = Keyring::default();
    for (key, fields) in entries {
        keyring.add_config_json(json!({"auths": {*key: fields}}).to_string().as_bytes()).unwrap();
    }
    keyring
}

fn login(password: &str) -> Value {
    json!({"username": "till", "password": password})
}
