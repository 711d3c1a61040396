//! An owner's past templates, kept as ControllerRevisions in the form that `kubectl rollout` reads.

use std::sync::Arc;

use coracle_client::{Object, Write};
use coracle_model::{annotations::ROLLED_OUT, kinds};
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{Pod, PodTemplateSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{ObjectMeta, OwnerReference},
        runtime::RawExtension,
    },
};
use serde_json::{Value, json};

use super::template::{self, set};
use crate::as_seen;

/// On a revision, and on the pods made from it.
pub(crate) const HASH_LABEL: &str = "controller-revision-hash";
/// On a StatefulSet's revisions instead, since its pods carry a revision's whole name as their hash.
const SUFFIX_LABEL: &str = "controller.kubernetes.io/hash";
/// How much of the owner's name goes into a revision's.
const MAX_STEM: usize = 223;

pub(crate) struct History<'a> {
    pub(crate) owner: &'a dyn Object,
    pub(crate) reference: OwnerReference,
    pub(crate) template: &'a PodTemplateSpec,
    pub(crate) collisions: i32,
    /// Those that the owner controls.
    pub(crate) revisions: &'a [Arc<ControllerRevision>],
}

/// The revision that stands for the owner's template.
pub(crate) struct Current {
    pub(crate) number: i64,
    /// What its pods carry in [`HASH_LABEL`].
    pub(crate) hash: String,
    /// The hashes of adopted revisions that hold the same template.
    aliases: Vec<String>,
    /// The stored revision, if it needs no `write`.
    stored: Option<Arc<ControllerRevision>>,
    /// What must be written before a pod names this revision.
    pub(crate) write: Option<Write>,
}

impl Current {
    /// Whether the pod was made from this template.
    pub(crate) fn made(&self, pod: &Pod) -> bool {
        pod.label(HASH_LABEL).is_some_and(|hash| self.goes_by(hash))
    }

    pub(crate) fn goes_by(&self, hash: &str) -> bool {
        hash == self.hash || self.aliases.iter().any(|alias| alias == hash)
    }

    /// Whether it has rolled out whole since it last became the current one.
    pub(crate) fn has_rolled_out(&self) -> bool {
        self.stored.as_deref().and_then(rolled_out_as) == Some(self.number)
    }

    /// Records that it has rolled out whole. None if that is known, or if the revision has yet to be stored.
    pub(crate) fn mark_rolled_out(&self) -> Option<Write> {
        let revision = self.stored.as_ref().filter(|_| !self.has_rolled_out())?;
        let metadata = json!({"annotations": {ROLLED_OUT: self.number.to_string()}});
        Some(as_seen::strategic_metadata(&**revision, metadata))
    }
}

impl History<'_> {
    /// Finds, renumbers or makes the current revision. `named` finds any revision in the namespace.
    /// None means that other content has its name: the owner must raise its collision count.
    pub(crate) fn current(&self, named: &dyn Fn(&str) -> Option<Arc<ControllerRevision>>) -> Option<Current> {
        let data = restoring_patch(self.template);
        let holds_template = |revision: &ControllerRevision| revision.data.as_ref().is_some_and(|held| held.0 == data);
        let (mut same, others): (Vec<_>, Vec<_>) = self.revisions.iter().partition(|revision| holds_template(revision));
        let next = others.iter().map(|revision| revision.revision).max().unwrap_or(0).saturating_add(1);

        same.sort_by_key(|revision| revision.revision);
        if let Some(found) = same.pop() {
            let renumbered = || Write::update(&ControllerRevision { revision: next, ..(**found).clone() });
            return Some(Current {
                number: found.revision.max(next),
                hash: self.hash_of(found).to_owned(),
                aliases: same.iter().map(|revision| self.hash_of(revision).to_owned()).collect(),
                stored: (found.revision >= next).then(|| found.clone()),
                write: (found.revision < next).then(renumbered),
            });
        }

        let hash = template::hash(&data, self.collisions);
        let stem = &self.owner.name()[..self.owner.name().floor_char_boundary(MAX_STEM)];
        let name = format!("{}-{hash}", stem.trim_end_matches('.'));
        let write = match named(&name) {
            // A deleted namesake of the owner left it. Its collection brings a sync, which makes it anew.
            Some(holder) if holds_template(&holder) => None,
            Some(_) => return None,
            None => Some(Write::create(&self.revision(name.clone(), &hash, next, data))),
        };
        let hash = if self.goes_by_name() { name } else { hash };
        Some(Current { number: next, hash, aliases: Vec::new(), stored: None, write })
    }

    /// The last revision that rolled out whole, unless that is the current one.
    pub(crate) fn fallback(&self, current: &Current) -> Option<&ControllerRevision> {
        let marked = self.revisions.iter().filter_map(|revision| Some((rolled_out_as(revision)?, &**revision)));
        let (_, last) = marked.max_by_key(|(number, _)| *number)?;
        (!current.goes_by(self.hash_of(last))).then_some(last)
    }

    fn goes_by_name(&self) -> bool {
        self.reference.kind == kinds::STATEFUL_SET.name
    }

    fn hash_of<'r>(&self, revision: &'r ControllerRevision) -> &'r str {
        revision.label(HASH_LABEL).filter(|_| !self.goes_by_name()).unwrap_or(revision.name())
    }

    fn revision(&self, name: String, hash: &str, number: i64, data: Value) -> ControllerRevision {
        let mut metadata = ObjectMeta {
            name: Some(name),
            namespace: Some(self.owner.namespace().to_owned()),
            labels: self.template.metadata.as_ref().and_then(|metadata| metadata.labels.clone()),
            // `kubectl rollout history` finds the change cause among them.
            annotations: self.owner.meta().annotations.clone(),
            owner_references: Some(vec![self.reference.clone()]),
            ..ObjectMeta::default()
        };
        set(&mut metadata.labels, if self.goes_by_name() { SUFFIX_LABEL } else { HASH_LABEL }, hash);
        ControllerRevision { metadata, revision: number, data: Some(RawExtension(data)) }
    }

    /// The old revisions beyond `limit`, lowest first, sparing the fallback and those that `pods` were made from.
    pub(crate) fn expired(&self, current: &Current, limit: usize, pods: &[Arc<Pod>]) -> Vec<Arc<ControllerRevision>> {
        let mut old: Vec<_> = self.revisions.iter().filter(|revision| self.hash_of(revision) != current.hash).collect();
        old.sort_by_key(|revision| revision.revision);
        let excess = old.len().saturating_sub(limit);
        let in_use = |revision: &ControllerRevision| {
            pods.iter().any(|pod| pod.label(HASH_LABEL) == Some(self.hash_of(revision)))
        };
        let fallback = self.fallback(current).map(Object::name);
        // One that a finalizer holds is as good as gone; deleting it again would never end.
        old.into_iter()
            .filter(|old| !in_use(old))
            .take(excess)
            .filter(|old| !old.is_deleting() && Some(old.name()) != fallback)
            .cloned()
            .collect()
    }

    /// As `expired`, by a StatefulSet's rule: the revisions that are `live` or that `pods` were made from do not count.
    pub(crate) fn surplus(&self, live: [&str; 2], limit: usize, pods: &[Arc<Pod>]) -> Vec<Arc<ControllerRevision>> {
        let in_use = |hash| live.contains(&hash) || pods.iter().any(|pod| pod.label(HASH_LABEL) == Some(hash));
        let mut old: Vec<_> = self.revisions.iter().filter(|revision| !in_use(self.hash_of(revision))).collect();
        old.sort_by_key(|revision| revision.revision);
        old.truncate(old.len().saturating_sub(limit));
        old.into_iter().filter(|old| !old.is_deleting()).cloned().collect()
    }
}

fn rolled_out_as(revision: &ControllerRevision) -> Option<i64> {
    revision.annotation(ROLLED_OUT)?.parse().ok()
}

/// The template that a revision holds, unless someone stored something else in it.
pub(crate) fn template_of(revision: &ControllerRevision) -> Option<PodTemplateSpec> {
    let template = revision.data.as_ref()?.0.pointer("/spec/template")?;
    serde_json::from_value(template.clone()).ok().filter(|template: &PodTemplateSpec| template.spec.is_some())
}

/// The strategic merge patch that puts this template back, which `kubectl rollout undo` sends as it is.
fn restoring_patch(template: &PodTemplateSpec) -> Value {
    let mut template = json!(template);
    template["$patch"] = "replace".into();
    json!({"spec": {"template": template}})
}
