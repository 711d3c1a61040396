//! Builds image archives. Each function returns entries, so that a test can reorder or damage them.

use serde_json::{Value, json};

use crate::{Compression, Entry, Layer, TestImage, digest, image::descriptor};

pub fn blob_entry(bytes: &[u8]) -> Entry {
    Entry::file(&format!("blobs/{}", digest(bytes).replace(':', "/")), bytes)
}

pub fn tar_of(entries: &[Entry], compression: Compression) -> Vec<u8> {
    Layer::with_compression(entries, compression).packed
}

impl TestImage {
    /// Its layers, config and manifest, as an OCI layout holds them.
    pub fn blobs(&self) -> Vec<Entry> {
        let layers = self.layers.iter().map(|layer| layer.packed.clone());
        layers.chain([self.config(), self.manifest()]).map(|bytes| blob_entry(&bytes)).collect()
    }

    /// Its entry in an index.
    pub fn descriptor(&self) -> Value {
        descriptor(self.manifest_type(), &self.manifest())
    }
}

/// An OCI layout with its index last. An empty name is none.
pub fn oci_layout(images: &[(&str, &TestImage)]) -> Vec<Entry> {
    let named = |(name, image): &(&str, &TestImage)| {
        let mut entry = image.descriptor();
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
        entry
    };
    let index = json!({"schemaVersion": 2, "manifests": images.iter().map(named).collect::<Vec<_>>()});
    let mut entries = vec![Entry::file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)];
    entries.extend(images.iter().flat_map(|(_, image)| image.blobs()));
    entries.push(Entry::file("index.json", index.to_string()));
    entries
}

/// The older form of `docker save`, in which a layer that comes a second time is a link.
pub fn docker_save(images: &[(&[&str], &TestImage)]) -> Vec<Entry> {
    let (mut entries, mut manifest, mut stored) = (Vec::new(), Vec::new(), Vec::<&[u8]>::new());
    for (tags, image) in images {
        let (config, mut paths) = (format!("{}.json", &digest(&image.config())["sha256:".len()..]), Vec::new());
        for layer in &image.layers {
            let path = format!("{}/layer.tar", stored.len());
            entries.push(match stored.iter().position(|tar| *tar == layer.tar) {
                Some(first) => Entry::symlink(&path, &format!("../{first}/layer.tar")),
                None => Entry::file(&path, layer.tar.clone()),
            });
            stored.push(&layer.tar);
            paths.push(path);
        }
        entries.push(Entry::file(&config, image.config()));
        manifest.push(json!({"Config": config, "RepoTags": (!tags.is_empty()).then_some(tags), "Layers": paths}));
    }
    entries.push(Entry::file("manifest.json", json!(manifest).to_string()));
    entries
}
