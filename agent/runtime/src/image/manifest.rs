//! The JSON documents of an image, in OCI's and Docker's forms, and the choice of a platform.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    ImageConfig,
    digest::Digest,
    failure::{Failure, Result, printable},
};

pub const ACCEPTED_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const CONFIG_TYPES: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];
const LAYER_TYPE_PREFIXES: [&str; 2] = ["application/vnd.oci.image.layer.", "application/vnd.docker.image.rootfs."];
pub const LARGEST_DOCUMENT: usize = 4 << 20;
/// What overlayfs can stack.
pub const MOST_LAYERS: usize = 500;
pub const MOST_NESTED_INDEXES: usize = 3;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    media_type: String,
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Descriptor {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// What an archive's index calls it: a whole reference, or only a tag.
    pub fn name(&self) -> Option<&str> {
        self.annotation("io.containerd.image.name").or(self.annotation("org.opencontainers.image.ref.name"))
    }

    pub fn has_platform(&self) -> bool {
        self.platform.is_some()
    }

    /// A signature or an attestation of another entry.
    pub fn is_attachment(&self) -> bool {
        self.annotation("io.containerd.manifest.subject").or(self.annotation("vnd.docker.reference.type")).is_some()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

pub enum Manifest {
    Index(Vec<Descriptor>),
    Image { config: Descriptor, layers: Vec<Descriptor> },
}

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|cause| Failure(format!("its {what} is malformed: {}; rebuild it", printable(&cause.to_string()))))
}

pub fn check_layer_count(count: usize) -> Result<()> {
    if !(1..=MOST_LAYERS).contains(&count) {
        return Err(Failure(format!("it has {count} layers; rebuild it with 1 to {MOST_LAYERS}")));
    }
    Ok(())
}

impl Manifest {
    /// Goes by the fields, which the digest covers, and not by the Content-Type, which it does not.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            schema_version: u32,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        let fields: Fields = parse("manifest", bytes)?;
        if fields.schema_version != 2 {
            let version = fields.schema_version;
            return Err(Failure(format!("its manifest has schema version {version}; push it with a current tool")));
        }
        match (fields.manifests, fields.config, fields.layers) {
            (Some(entries), None, None) => Ok(Self::Index(entries)),
            (None, Some(config), layers) => Self::image(config, layers.unwrap_or_default()),
            _ => Err(Failure("its manifest must be either an index or an image; rebuild it".into())),
        }
    }

    fn image(config: Descriptor, layers: Vec<Descriptor>) -> Result<Self> {
        let is_tar =
            |kind: &str| LAYER_TYPE_PREFIXES.iter().any(|p| kind.starts_with(p)) && !kind.ends_with("encrypted");
        let odd_config = Some(&config).filter(|config| !CONFIG_TYPES.contains(&config.media_type.as_str()));
        if let Some(part) = odd_config.or_else(|| layers.iter().find(|layer| !is_tar(&layer.media_type))) {
            let kind = printable(&part.media_type);
            return Err(Failure(format!("a part of type \"{kind}\" cannot be run; name a container image")));
        }
        check_layer_count(layers.len())?;
        Ok(Self::Image { config, layers })
    }
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    pub config: Option<RunConfig>,
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
pub struct RootFs {
    pub diff_ids: Vec<Digest>,
}

impl Config {
    pub fn parse(bytes: &[u8], layer_count: usize) -> Result<Self> {
        let config: Self = parse("config", bytes)?;
        if !matches!(config.os.as_str(), "linux" | "") {
            return Err(Failure(format!("it is built for {}; use a Linux image", printable(&config.os))));
        }
        if config.rootfs.diff_ids.len() != layer_count {
            return Err(Failure("its config and manifest disagree on the number of layers; rebuild it".into()));
        }
        Ok(config)
    }

    /// An archive is often saved on another kind of machine, and its images would fail only when they start.
    pub fn for_this_machine(self) -> Result<Self> {
        let (built, wanted) = (printable(&self.architecture), Machine::current().architecture);
        if built.is_empty() || built == wanted {
            return Ok(self);
        }
        Err(Failure(format!("it holds an image built for {built}; save one for linux/{wanted}")))
    }
}

/// Builders write `null` for any of these.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RunConfig {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    stop_signal: Option<String>,
}

impl From<RunConfig> for ImageConfig {
    fn from(config: RunConfig) -> Self {
        Self {
            entrypoint: config.entrypoint.unwrap_or_default(),
            cmd: config.cmd.unwrap_or_default(),
            env: config.env.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
            working_dir: config.working_dir.unwrap_or_default(),
            stop_signal: config.stop_signal.filter(|signal| !signal.is_empty()),
        }
    }
}

/// What a CPU runs, in the words of an index.
pub struct Machine {
    architecture: &'static str,
    /// The best first.
    variants: &'static [&'static str],
}

impl Machine {
    pub fn current() -> Self {
        let kernel = nix::sys::utsname::uname().map(|names| names.machine().to_string_lossy().into_owned());
        Self::new(std::env::consts::ARCH, &kernel.unwrap_or_default())
    }

    /// From Rust's name for the architecture, and the kernel's, which tells the versions of 32-bit ARM apart.
    pub fn new(architecture: &'static str, kernel: &str) -> Self {
        let (architecture, variants): (_, &[&str]) = match architecture {
            "x86_64" => ("amd64", &["", "v1"]),
            "aarch64" => ("arm64", &["v8", "v8.0", ""]),
            "arm" if kernel.starts_with("armv5") => ("arm", &["v5"]),
            "arm" if kernel.starts_with("armv6") => ("arm", &["v6", "v5"]),
            "arm" => ("arm", &["v7", "", "v6", "v5"]),
            "x86" => ("386", &[""]),
            "powerpc64" => ("ppc64le", &[""]),
            "loongarch64" => ("loong64", &[""]),
            other => (other, &[""]),
        };
        Self { architecture, variants }
    }

    /// The entry that fits best. One without a platform fits any machine, as a last resort.
    pub fn choose<'a>(&self, entries: &'a [Descriptor]) -> Result<&'a Descriptor> {
        let rank = |entry: &Descriptor| match &entry.platform {
            None => Some(usize::MAX),
            Some(Platform { os, architecture, variant }) if os == "linux" && architecture == self.architecture => {
                self.variants.iter().position(|known| known == variant)
            }
            Some(_) => None,
        };
        let best = entries.iter().filter_map(|entry| Some((rank(entry)?, entry))).min_by_key(|(rank, _)| *rank);
        best.map(|(_, entry)| entry).ok_or_else(|| {
            let platforms = entries.iter().filter_map(|entry| entry.platform.as_ref());
            let names: Vec<_> = platforms
                .map(|p| format!("{}/{}/{}", p.os, p.architecture, p.variant).trim_end_matches('/').to_owned())
                .collect();
            let (wanted, offered) = (self.architecture, printable(&names.join(", ")));
            Failure(format!("it has no build for linux/{wanted}, only for [{offered}]; build it for this node"))
        })
    }
}
