//! Image names, with Docker's grammar and defaults.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use super::{ImageError, digest::Digest, failure::printable};

pub const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_ALIASES: [&str; 3] = ["index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"];
const LONGEST_NAME: usize = 255;
const LONGEST_TAG: usize = 128;

/// It has a tag, a digest or both. Every part is safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    /// What to ask the registry for. Beside a digest, a tag is only a comment.
    pub fn version(&self) -> String {
        self.digest.as_ref().map(Digest::to_string).or_else(|| self.tag.clone()).unwrap_or_default()
    }

    /// The same for all references that must mean the same image.
    pub fn key(&self) -> String {
        self.digest.as_ref().map_or_else(|| self.to_string(), |digest| self.pinned(digest))
    }

    pub fn pinned(&self, digest: &Digest) -> String {
        format!("{}/{}@{digest}", self.registry, self.repository)
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let digest = digest.map(|digest| Digest::try_from(digest.to_owned())).transpose();
        let digest = digest.map_err(|_| "a digest is sha256: and 64 lowercase hexadecimal digits")?;
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, digest.is_none().then_some("latest")),
        };
        let names_host =
            |first: &str| first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_ascii_uppercase());
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((first, path)) if names_host(first) => (first, path),
            _ => (DOCKER_HUB, name),
        };
        let prefix = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let repository = format!("{prefix}{path}");

        if text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit()) {
            Err("64 hexadecimal digits are an image's id, not its name")
        } else if registry.len() > LONGEST_NAME || repository.len() > LONGEST_NAME {
            Err("a name has at most 255 characters")
        } else if !is_registry(registry) {
            Err("a registry is a host name or an address, with an optional port")
        } else if !is_repository(path) {
            Err("a repository has lowercase letters and digits, separated by '/', '.', '_' or '-'")
        } else if !tag.is_none_or(is_tag) {
            Err("a tag has 1 to 128 letters, digits, '_', '.' or '-', and does not start with '.' or '-'")
        } else {
            Ok(Self { registry: registry.into(), repository, tag: tag.map(String::from), digest })
        }
    }
}

/// Every way in which a pod can write a tag that is given in full.
pub fn spellings(tagged: &str) -> Vec<String> {
    let mut names = vec![tagged.to_owned()];
    if let Some(path) = tagged.strip_prefix("docker.io/") {
        for path in [Some(path), path.strip_prefix("library/")].into_iter().flatten() {
            names.extend(["", "docker.io/", "index.docker.io/"].map(|host| format!("{host}{path}")));
        }
    }
    let untagged: Vec<_> = names.iter().filter_map(|name| name.strip_suffix(":latest")).map(String::from).collect();
    names.extend(untagged);
    names.retain(|name| Reference::parse(name).is_ok_and(|reference| reference.key() == tagged));
    names
}

/// The one spelling of a host under which its settings and credentials are looked up.
pub fn canonical_host(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    if DOCKER_HUB_ALIASES.contains(&host.as_str()) { DOCKER_HUB.into() } else { host }
}

pub fn is_repository(text: &str) -> bool {
    text.split('/').all(is_path_component)
}

pub fn is_registry(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if !port.starts_with('+') && port.parse::<u16>().is_ok() => host,
        _ => text,
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    }
}

fn is_path_component(text: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |gap: &str| matches!(gap, "." | "_" | "__") || gap.bytes().all(|b| b == b'-');
    text.starts_with(is_letter) && text.ends_with(is_letter) && text.split(is_letter).all(is_separator)
}

fn is_tag(text: &str) -> bool {
    (1..=LONGEST_TAG).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

impl FromStr for Reference {
    type Err = ImageError;

    fn from_str(text: &str) -> Result<Self, ImageError> {
        Self::parse(text).map_err(|rule| {
            ImageError::InvalidName(format!("image \"{}\": invalid reference format: {rule}", printable(text)))
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}
