//! A pod, with what the plugins ask of it worked out once.

use std::sync::{Arc, LazyLock};

use coracle_client::{Object, ObjectKey};
use coracle_model::{
    placement::{self, HostPort},
    pod::PodExt,
    resources::{CPU, MEMORY, Resources},
    selector::LabelSelector,
};
use k8s_openapi::{
    api::core::v1::{Pod, PodAffinityTerm, PodSpec, Toleration, WeightedPodAffinityTerm},
    apimachinery::pkg::apis::meta::v1 as meta,
};

use super::world::World;

pub struct PodInfo {
    pub pod: Arc<Pod>,
    pub key: ObjectKey,
    pub priority: i32,
    pub needs: Resources,
    /// For scoring, where pods without requests must not all look free.
    pub assumed_needs: Resources,
    pub ports: Vec<HostPort>,
    /// The PersistentVolumeClaims that it names, each once.
    pub claims: Vec<ObjectKey>,
    /// Required pod affinity.
    pub attractions: Vec<Term>,
    /// Required pod anti-affinity.
    pub repulsions: Vec<Term>,
    /// Preferred pod affinity, and with negative weights anti-affinity.
    pub preferences: Vec<(i64, Term)>,
}

/// Some pods, and the node label whose value says what counts as near them.
pub struct Term {
    pub topology_key: String,
    labels: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_labels: Option<LabelSelector>,
}

impl PodInfo {
    pub fn new(pod: Arc<Pod>) -> Self {
        let spec = spec_of(&pod);
        let near = spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref());
        let apart = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
        let required = |terms: Option<&Vec<PodAffinityTerm>>| {
            terms.into_iter().flatten().map(|term| Term::new(term, &pod)).collect()
        };
        let preferred = |terms: Option<&Vec<WeightedPodAffinityTerm>>, sign: i64| -> Vec<_> {
            let terms = terms.into_iter().flatten();
            terms.map(|term| (sign * i64::from(term.weight), Term::new(&term.pod_affinity_term, &pod))).collect()
        };
        let mut preferences =
            preferred(near.and_then(|near| near.preferred_during_scheduling_ignored_during_execution.as_ref()), 1);
        let dislikes = apart.and_then(|apart| apart.preferred_during_scheduling_ignored_during_execution.as_ref());
        preferences.extend(preferred(dislikes, -1));
        let attractions = near.and_then(|near| near.required_during_scheduling_ignored_during_execution.as_ref());
        let repulsions = apart.and_then(|apart| apart.required_during_scheduling_ignored_during_execution.as_ref());
        let sources = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let mut claims: Vec<_> = sources.map(|source| ObjectKey::new(pod.namespace(), &source.claim_name)).collect();
        claims.sort();
        claims.dedup();
        let unset = Resources::default().with(CPU, 100).with(MEMORY, 200 << 20);
        Self {
            key: pod.key(),
            priority: pod.priority(),
            needs: Resources::of_pod(spec),
            assumed_needs: Resources::of_pod_assuming(spec, &unset),
            ports: placement::host_ports(spec),
            claims,
            attractions: required(attractions),
            repulsions: required(repulsions),
            preferences,
            pod,
        }
    }

    pub fn spec(&self) -> &PodSpec {
        spec_of(&self.pod)
    }

    pub fn tolerations(&self) -> &[Toleration] {
        self.spec().tolerations.as_deref().unwrap_or_default()
    }

    pub fn is_gated(&self) -> bool {
        self.spec().scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty())
    }

    pub fn has_terms(&self) -> bool {
        !(self.attractions.is_empty() && self.repulsions.is_empty() && self.preferences.is_empty())
    }

    pub fn needs_less_than(&self, other: &Self) -> bool {
        other.needs.iter().any(|(name, amount)| self.needs.get(name) < amount)
    }
}

impl Term {
    /// The API server has already folded matchLabelKeys and mismatchLabelKeys into the selector.
    fn new(term: &PodAffinityTerm, owner: &Pod) -> Self {
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(owner.namespace().to_owned());
        }
        Self {
            topology_key: term.topology_key.clone(),
            labels: selector(term.label_selector.as_ref()),
            namespaces,
            namespace_labels: selector(term.namespace_selector.as_ref()),
        }
    }

    pub fn matches(&self, other: &PodInfo, world: &World) -> bool {
        let namespace = &other.key.namespace;
        let selected = |selector: &LabelSelector| selector.matches(world.namespace_labels(namespace));
        self.labels.as_ref().is_some_and(|selector| selector.matches(other.pod.labels()))
            && (self.namespaces.contains(namespace) || self.namespace_labels.as_ref().is_some_and(selected))
    }
}

/// None selects nothing: the selector is absent, or is one that validation would have refused.
pub fn selector(selector: Option<&meta::LabelSelector>) -> Option<LabelSelector> {
    LabelSelector::from_typed(selector?).ok()
}

pub fn nominated_node(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.nominated_node_name.as_deref().filter(|name| !name.is_empty())
}

pub fn spec_of(pod: &Pod) -> &PodSpec {
    static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
    pod.spec.as_ref().unwrap_or_else(|| &EMPTY)
}
