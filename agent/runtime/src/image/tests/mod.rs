//! Tests of the image store, and the node that they share.

mod layers;
mod parsing;
mod pulling;

use std::{
    fs,
    path::{Path, PathBuf},
};

use coracle_testkit::{Entry, Layer, Registry, TestImage};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use tempfile::TempDir;

use super::{Image, ImageStore, Images};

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
        Some(Self { store: ImageStore::open(disk.path().join("store")).unwrap(), disk, registry: Registry::start() })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    async fn pull(&self, image: &TestImage) -> Image {
        self.store.pull(&self.registry.push("app", "1", image)).await.unwrap()
    }

    async fn unpack(&self, entries: &[Entry]) -> PathBuf {
        self.pull(&TestImage::new(entries)).await.layers.remove(0)
    }

    /// Checks that the pull fails for this reason, and leaves no image.
    async fn assert_refused(&self, reference: &str, reason: &str) {
        let error = self.store.pull(reference).await.unwrap_err().to_string();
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
