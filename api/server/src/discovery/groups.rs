//! The groups, versions and resources that a list of kinds amounts to, in the legacy and the aggregated form.

use std::cmp::Reverse;

use coracle_model::{Kind, kinds::Subresource, version::rank};
use serde_json::{Value, json};

/// A client that finds one name in two groups takes the earlier. Custom groups follow these, by name.
const BUILT_IN_ORDER: [&str; 15] = [
    "",
    "apps",
    "events.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "networking.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "storage.k8s.io",
    "apiextensions.k8s.io",
    "scheduling.k8s.io",
    "coordination.k8s.io",
    "node.k8s.io",
];

/// Kinds by group, then by version with the preferred first, then by plural.
pub(super) struct Groups(Vec<&'static Kind>);

impl Groups {
    pub(super) fn of(kinds: &[&'static Kind]) -> Self {
        let mut kinds = kinds.to_vec();
        kinds.sort_by_cached_key(|kind| {
            let place = BUILT_IN_ORDER.iter().position(|&group| group == kind.group).unwrap_or(BUILT_IN_ORDER.len());
            let custom = !coracle_model::kinds::served().any(|built_in| built_in.group == kind.group);
            (place, custom, kind.group, Reverse(rank(kind.version)), kind.plural)
        });
        Self(kinds)
    }

    fn each(&self) -> impl Iterator<Item = &[&'static Kind]> {
        self.0.chunk_by(|one, other| one.group == other.group)
    }

    /// The URL of each group and each version.
    pub(super) fn paths(&self) -> impl Iterator<Item = String> {
        let groups = self.each().filter(|kinds| !kinds[0].group.is_empty());
        let groups = groups.map(|kinds| format!("/apis/{}", kinds[0].group));
        groups.chain(self.each().flat_map(versions).map(|kinds| kinds[0].path_prefix()))
    }

    pub(super) fn list(&self) -> Value {
        let groups: Value = self.each().filter(|kinds| !kinds[0].group.is_empty()).map(group).collect();
        json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
    }

    pub(super) fn group(&self, name: &str) -> Option<Value> {
        let mut found = group(self.each().find(|kinds| kinds[0].group == name)?);
        (found["kind"], found["apiVersion"]) = ("APIGroup".into(), "v1".into());
        Some(found)
    }

    pub(super) fn resources(&self, group: &str, version: &str) -> Option<Value> {
        let kinds =
            self.each().flat_map(versions).find(|kinds| (kinds[0].group, kinds[0].version) == (group, version))?;
        let mut entries = Vec::new();
        for kind in kinds {
            let entry = json!({"name": kind.plural, "singularName": kind.singular(), "namespaced": kind.namespaced, "kind": kind.name});
            entries.push(with_verbs_and_aliases(kind, entry));
            for (name, mut entry, verbs) in subresources(kind) {
                (entry["name"], entry["singularName"]) = (format!("{}/{name}", kind.plural).into(), "".into());
                (entry["namespaced"], entry["verbs"]) = (kind.namespaced.into(), verbs.into());
                entries.push(entry);
            }
        }
        let group_version = kinds[0].api_version();
        Some(
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": entries}),
        )
    }

    /// Everything about the core group, or about all the others.
    pub(super) fn aggregated(&self, core: bool) -> Vec<u8> {
        let mut out =
            r#"{"kind":"APIGroupDiscoveryList","apiVersion":"apidiscovery.k8s.io/v2","metadata":{},"items":["#
                .to_owned();
        for (index, kinds) in self.each().filter(|kinds| kinds[0].group.is_empty() == core).enumerate() {
            let version = |kinds: &[&Kind]| {
                let resources: Value = kinds.iter().map(|kind| aggregated_resource(kind)).collect();
                json!({"version": kinds[0].version, "resources": resources, "freshness": "Current"})
            };
            let metadata = if core { json!({}) } else { json!({"name": kinds[0].group}) };
            out.extend((index > 0).then_some(','));
            out +=
                &json!({"metadata": metadata, "versions": versions(kinds).map(version).collect::<Value>()}).to_string();
        }
        (out + "]}\n").into_bytes()
    }
}

fn versions<'a>(group: &'a [&'static Kind]) -> impl Iterator<Item = &'a [&'static Kind]> {
    group.chunk_by(|one, other| one.version == other.version)
}

fn group(kinds: &[&'static Kind]) -> Value {
    let versions: Value = versions(kinds)
        .map(|kinds| json!({"groupVersion": kinds[0].api_version(), "version": kinds[0].version}))
        .collect();
    json!({"name": kinds[0].group, "preferredVersion": versions[0], "versions": versions})
}

fn aggregated_resource(kind: &Kind) -> Value {
    let qualified = |mut body: Value| {
        if body["version"].is_null() {
            (body["group"], body["version"]) = (kind.group.into(), kind.version.into());
        }
        body
    };
    let mut entry = json!({
        "resource": kind.plural, "singularResource": kind.singular(), "responseKind": qualified(json!({"kind": kind.name})),
        "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
    });
    if !kind.subresources.is_empty() {
        entry["subresources"] = subresources(kind)
            .map(|(name, body, verbs)| json!({"subresource": name, "responseKind": qualified(body), "verbs": verbs}))
            .collect();
    }
    with_verbs_and_aliases(kind, entry)
}

fn with_verbs_and_aliases(kind: &Kind, mut entry: Value) -> Value {
    let offered = |verb: &&str| match *verb {
        verb if kind.is_measured() => ["get", "list"].contains(&verb),
        "create" => true,
        _ if kind.is_review() => false,
        "deletecollection" => kind.policy().delete_collection,
        _ => true,
    };
    let verbs = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
    entry["verbs"] = verbs.into_iter().filter(offered).collect();
    for (key, words) in [("shortNames", kind.short_names), ("categories", kind.categories)] {
        if !words.is_empty() {
            entry[key] = words.into();
        }
    }
    entry
}

/// For each, by name: the kind of its body (with a group and version if they are not the parent's), and its verbs.
fn subresources(kind: &Kind) -> impl Iterator<Item = (&'static str, Value, &'static [&'static str])> {
    let mut parts = kind.subresources.to_vec();
    parts.sort_by_key(|part| part.name());
    parts.into_iter().map(|part| {
        let own = || json!({"kind": kind.name});
        let foreign = |group: &str, name: &str| json!({"group": group, "version": "v1", "kind": name});
        let (body, verbs): (_, &[_]) = match part {
            Subresource::Status => (own(), &["get", "patch", "update"]),
            Subresource::Finalize => (own(), &["update"]),
            Subresource::EphemeralContainers => (own(), &["get", "patch", "update"]),
            Subresource::Exec => (foreign("", "PodExecOptions"), &["create", "get"]),
            Subresource::Attach => (foreign("", "PodAttachOptions"), &["create", "get"]),
            Subresource::PortForward => (foreign("", "PodPortForwardOptions"), &["create", "get"]),
            Subresource::Log => (own(), &["get"]),
            Subresource::Binding => (json!({"kind": "Binding"}), &["create"]),
            Subresource::Eviction => (foreign("policy", "Eviction"), &["create"]),
            Subresource::Scale => (foreign("autoscaling", "Scale"), &["get", "patch", "update"]),
            Subresource::Token => (foreign("authentication.k8s.io", "TokenRequest"), &["create"]),
        };
        (part.name(), body, verbs)
    })
}
