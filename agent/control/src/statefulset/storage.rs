//! The members' claims: making them, and giving them the owners that the retention policy calls for.
//!
//! Nothing here deletes a claim. The garbage collector does, once the set or the pod that owns it is gone.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use coracle_client::{Object, Typed, Write};
use k8s_openapi::{
    api::{
        apps::v1::{StatefulSet, StatefulSetSpec},
        core::v1::{PersistentVolumeClaim as Claim, Pod},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use serde_json::json;

use super::identity::{self, Ordinal};

pub(super) struct Storage<'a> {
    set: &'a StatefulSet,
    wanted: Range<Ordinal>,
    delete_with_set: bool,
    delete_when_scaled: bool,
    /// The claims that are named as the members' are, by name.
    claims: BTreeMap<&'a str, (Ordinal, &'a Claim)>,
}

impl<'a> Storage<'a> {
    pub(super) fn new(set: &'a StatefulSet, spec: &StatefulSetSpec, claims: &'a [Arc<Claim>]) -> Self {
        let policy = spec.persistent_volume_claim_retention_policy.as_ref();
        let entry = |claim: &'a Claim| Some((claim.name(), (identity::ordinal_of_claim(set, claim.name())?, claim)));
        Self {
            set,
            wanted: identity::wanted(spec),
            delete_with_set: policy.is_some_and(|policy| policy.when_deleted.as_deref() == Some("Delete")),
            delete_when_scaled: policy.is_some_and(|policy| policy.when_scaled.as_deref() == Some("Delete")),
            claims: claims.iter().filter_map(|claim| entry(claim)).collect(),
        }
    }

    /// Whether the policy deletes claims at all.
    pub(super) fn may_delete(&self) -> bool {
        self.delete_with_set || self.delete_when_scaled
    }

    /// The claims that this member lacks.
    pub(super) fn missing(&self, ordinal: Ordinal) -> Vec<Claim> {
        let pod_name = identity::pod_name(self.set, ordinal);
        let named = identity::claim_templates(self.set).map(|it| (identity::claim_name(it, &pod_name), it));
        let absent = named.filter(|(name, _)| !self.claims.contains_key(name.as_str()));
        absent.map(|(name, template)| self.new_claim(name, template)).collect()
    }

    /// A claim of this member, which has no pod, that is being deleted or that the collector is about to delete.
    pub(super) fn doomed(&self, ordinal: Ordinal) -> Option<&'a Claim> {
        let pod_name = identity::pod_name(self.set, ordinal);
        let is_gone = |owner: &OwnerReference| {
            self.delete_when_scaled && names::<Pod>(owner, &pod_name)
                || names::<StatefulSet>(owner, self.set.name()) && owner.uid != self.set.uid()
        };
        identity::claim_templates(self.set)
            .filter_map(|template| Some(self.claims.get(identity::claim_name(template, &pod_name).as_str())?.1))
            .find(|claim| claim.is_deleting() || claim.owners().iter().any(is_gone))
    }

    /// The writes that bring the claims' owners in line with the policy. Each fails if its claim has changed.
    pub(super) fn reown(&self, pods: &BTreeMap<Ordinal, &Arc<Pod>>) -> Vec<Write> {
        let staying = self.claims.values().filter(|(_, claim)| !claim.is_deleting());
        let writes = staying.filter_map(|&(ordinal, claim)| {
            let owners = self.owners(claim, ordinal, pods.get(&ordinal).map(|pod| &***pod));
            let is_same = owners.len() == claim.owners().len() && owners.iter().all(|it| claim.owners().contains(it));
            (!is_same).then(|| Write::set_metadata(Claim::kind(), claim, "ownerReferences", json!(owners)))
        });
        writes.collect()
    }

    /// The owners that a claim should have, given its member's pod.
    pub(super) fn owners(&self, claim: &Claim, ordinal: Ordinal, pod: Option<&Pod>) -> Vec<OwnerReference> {
        let pod_name = identity::pod_name(self.set, ordinal);
        let mut owners = claim.owners().to_vec();
        // What the policy retains is let go of even with no pod, or a claim left by a scale-down would go with the set.
        owners.retain(|owner| self.delete_with_set || owner.uid != self.set.uid());
        owners.retain(|owner| self.delete_when_scaled || !names::<Pod>(owner, &pod_name));
        // A set that is being deleted takes nothing, since it may be orphaning its dependents.
        let Some(pod) = pod.filter(|_| !self.set.is_deleting()) else { return owners };

        owners.retain(|owner| owner.uid != self.set.uid() && owner.uid != pod.uid());
        if owners.iter().all(|owner| owner.controller != Some(true)) {
            if self.delete_when_scaled && !self.wanted.contains(&ordinal) {
                owners.push(pod.as_controller());
            } else if self.delete_with_set {
                owners.push(self.set.as_controller());
            }
        }
        owners
    }

    fn new_claim(&self, name: String, template: &Claim) -> Claim {
        let ObjectMeta { mut labels, annotations, finalizers, .. } = template.metadata.clone();
        if let Some(selected) = self.set.spec.as_ref().and_then(|spec| spec.selector.match_labels.clone()) {
            labels.get_or_insert_default().extend(selected);
        }
        let metadata = ObjectMeta {
            name: Some(name),
            namespace: Some(self.set.namespace().to_owned()),
            owner_references: self.delete_with_set.then(|| vec![self.set.as_controller()]),
            labels,
            annotations,
            finalizers,
            ..ObjectMeta::default()
        };
        Claim { metadata, spec: template.spec.clone(), status: None }
    }
}

/// Whether the reference is to an object of this kind and name, whatever its UID.
fn names<K: Typed>(owner: &OwnerReference, name: &str) -> bool {
    owner.name == name && owner.kind == K::kind().name && owner.api_version == K::kind().api_version()
}
