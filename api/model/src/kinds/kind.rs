//! One row of the table of kinds.

use std::{cmp::Ordering, fmt, sync::Arc};

use super::{KINDS, REVIEWS, rules::Rules};
use crate::custom::{Custom, Model};

pub struct Kind {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    /// Such as `DaemonSet`.
    pub name: &'static str,
    /// Such as `daemonsets`.
    pub plural: &'static str,
    pub namespaced: bool,
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub subresources: &'static [Subresource],
    pub(super) rules: &'static dyn Rules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subresource {
    Status,
    Binding,
    Eviction,
    Finalize,
    Log,
    Scale,
    Token,
    Exec,
    Attach,
    PortForward,
    EphemeralContainers,
}

impl Subresource {
    /// Its segment in a URL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Binding => "binding",
            Self::Eviction => "eviction",
            Self::Finalize => "finalize",
            Self::Log => "log",
            Self::Scale => "scale",
            Self::Token => "token",
            Self::Exec => "exec",
            Self::Attach => "attach",
            Self::PortForward => "portforward",
            Self::EphemeralContainers => "ephemeralcontainers",
        }
    }
}

impl Kind {
    pub(super) const fn cluster(
        group: &'static str,
        name: &'static str,
        plural: &'static str,
        rules: &'static dyn Rules,
    ) -> Self {
        Self {
            group,
            version: "v1",
            name,
            plural,
            namespaced: false,
            short_names: &[],
            categories: &[],
            subresources: &[],
            rules,
        }
    }

    /// A kind that a CustomResourceDefinition adds.
    pub(crate) fn defined(
        group: &'static str,
        name: &'static str,
        plural: &'static str,
        custom: &'static Custom,
    ) -> Self {
        Self::cluster(group, name, plural, custom)
    }

    pub(crate) fn custom(&self) -> Option<&'static Custom> {
        self.rules.as_custom()
    }

    pub(super) const fn namespaced(
        group: &'static str,
        name: &'static str,
        plural: &'static str,
        rules: &'static dyn Rules,
    ) -> Self {
        Self { namespaced: true, ..Self::cluster(group, name, plural, rules) }
    }

    pub(super) const fn short_names(self, short_names: &'static [&'static str]) -> Self {
        Self { short_names, ..self }
    }

    pub(super) const fn categories(self, categories: &'static [&'static str]) -> Self {
        Self { categories, ..self }
    }

    pub(super) const fn subresources(self, subresources: &'static [Subresource]) -> Self {
        Self { subresources, ..self }
    }

    /// The kind that an object's `apiVersion` and `kind` name.
    pub fn named(api_version: &str, name: &str) -> Option<&'static Self> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        KINDS.iter().copied().find(|kind| (kind.name, kind.group, kind.version) == (name, group, version))
    }

    /// Whether a CustomResourceDefinition adds it. Such a kind takes neither protobuf nor strategic patches.
    pub fn is_custom(&self) -> bool {
        self.custom().is_some()
    }

    /// Whether discovery lists it. A version that is reachable only to empty a terminating definition is not listed.
    pub fn is_advertised(&self) -> bool {
        self.custom().is_none_or(|custom| custom.advertised)
    }

    /// The schema and columns of a custom kind, from its first use until its definition goes.
    pub fn model(&self) -> Option<Arc<Model>> {
        self.custom()?.model()
    }

    /// Whether it is one of [`REVIEWS`].
    pub fn is_review(&self) -> bool {
        REVIEWS.contains(&self)
    }

    /// Such as `v1` or `apps/v1`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_owned() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Such as `/api/v1` or `/apis/apps/v1`.
    pub fn path_prefix(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }

    /// Such as `pods` or `daemonsets.apps`.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.to_owned() } else { format!("{}.{}", self.plural, self.group) }
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.name, self.group, self.version) == (other.name, other.group, other.version)
    }
}

impl Eq for Kind {}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.name, self.group, self.version).cmp(&(other.name, other.group, other.version))
    }
}
