//! A definition without its schemas: enough to say which kinds it adds, and under which names.

use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{kinds, version::rank};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Outline {
    metadata: Metadata,
    pub(super) spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    pub group: String,
    pub scope: String,
    pub names: Names,
    pub versions: Vec<Version>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Names {
    pub plural: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub singular: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub list_kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub short_names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Version {
    pub name: String,
    pub served: bool,
    pub storage: bool,
    deprecated: bool,
    deprecation_warning: Option<String>,
    pub subresources: Subresources,
    pub selectable_fields: Vec<SelectableField>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Subresources {
    pub status: Option<IgnoredAny>,
    pub scale: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SelectableField {
    pub json_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    accepted_names: Names,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl Outline {
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn accepted_names(&self) -> &Names {
        &self.status.accepted_names
    }

    /// The names to serve under, once the definition is established. Anyone who may write its status could claim
    /// that, so the names are held against the built-in kinds again.
    pub(super) fn established_names(&self) -> Option<&Names> {
        let names = self.accepted_names();
        let established =
            self.status.conditions.iter().flatten().any(|it| it.r#type == "Established" && it.status == "True");
        let shadows = kinds::served()
            .any(|kind| kind.group == self.spec.group && (kind.plural == names.plural || kind.name == names.kind));
        (established && !shadows && names.plural == self.spec.names.plural && !names.kind.is_empty()).then_some(names)
    }

    /// The versions that have a URL. While a definition that serves none terminates, its storage version has one, so
    /// that its objects can be deleted.
    pub(super) fn reachable_versions(&self) -> impl Iterator<Item = &Version> {
        let last_resort = self.is_terminating() && !self.spec.versions.iter().any(|version| version.served);
        self.spec.versions.iter().filter(move |version| version.served || (last_resort && version.storage))
    }

    /// What a client of this version is told, if the version is deprecated.
    pub fn deprecation(&self, version: &str) -> Option<String> {
        let Spec { group, names: Names { kind, .. }, versions, .. } = &self.spec;
        let this = versions.iter().find(|it| it.name == version && it.deprecated)?;
        this.deprecation_warning.clone().or_else(|| {
            let others = versions.iter().filter(|it| it.served && !it.deprecated).map(|it| it.name.as_str());
            let newer = others.max_by_key(|name| rank(name)).filter(|name| rank(name) > rank(version));
            let advice = newer.map(|newer| format!("; use {group}/{newer} {kind}")).unwrap_or_default();
            Some(format!("{group}/{version} {kind} is deprecated{advice}"))
        })
    }
}
