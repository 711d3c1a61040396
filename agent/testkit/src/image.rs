//! Builds an image's config and manifest.

use serde_json::{Value, json};

use crate::{Compression, Entry, Layer};

/// Such as `sha256:e3b0…`.
pub fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

/// This machine's architecture, as an index names it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(crate) fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()})
}

#[derive(Clone, Default)]
pub struct TestImage {
    pub(crate) layers: Vec<Layer>,
    settings: Value,
    docker: bool,
}

impl TestImage {
    /// An image of one gzip layer.
    pub fn new(entries: &[Entry]) -> Self {
        Self::default().layer(Layer::new(entries))
    }

    /// Adds a layer on top.
    pub fn layer(mut self, layer: Layer) -> Self {
        self.layers.push(layer);
        self
    }

    /// Sets a field of the config, such as `Cmd` or `User`.
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.settings[field] = value.into();
        self
    }

    /// Uses Docker's media types instead of OCI's.
    pub fn docker(self) -> Self {
        Self { docker: true, ..self }
    }

    pub fn config(&self) -> Vec<u8> {
        let diff_ids: Vec<_> = self.layers.iter().map(|layer| digest(&layer.tar)).collect();
        let rootfs = json!({"type": "layers", "diff_ids": diff_ids});
        json!({"architecture": architecture(), "os": "linux", "config": self.settings, "rootfs": rootfs})
            .to_string()
            .into()
    }

    pub(crate) fn manifest_type(&self) -> &'static str {
        if self.docker {
            "application/vnd.docker.distribution.manifest.v2+json"
        } else {
            "application/vnd.oci.image.manifest.v1+json"
        }
    }

    pub fn manifest(&self) -> Vec<u8> {
        let config_type = if self.docker {
            "application/vnd.docker.container.image.v1+json"
        } else {
            "application/vnd.oci.image.config.v1+json"
        };
        let layer_type = |layer: &Layer| match layer.compression {
            Compression::Gzip if self.docker => "application/vnd.docker.image.rootfs.diff.tar.gzip",
            Compression::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
            Compression::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
            Compression::None => "application/vnd.oci.image.layer.v1.tar",
        };
        let layers: Vec<_> = self.layers.iter().map(|layer| descriptor(layer_type(layer), &layer.packed)).collect();
        let config = descriptor(config_type, &self.config());
        json!({"schemaVersion": 2, "mediaType": self.manifest_type(), "config": config, "layers": layers})
            .to_string()
            .into()
    }
}
