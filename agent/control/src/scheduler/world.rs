//! The cluster as the scheduler sees it: nodes with running totals of what is bound to them or reserved on them.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::{Object, ObjectKey};
use coracle_model::{placement::HostPort, resources::Resources};
use k8s_openapi::api::{
    core::v1::{Namespace, Node},
    policy::v1::PodDisruptionBudget,
};

use super::{pod_info::PodInfo, storage::Storage};

#[derive(Default)]
pub struct World {
    nodes: BTreeMap<String, NodeInfo>,
    /// Pods whose node is not known, by its name. The node may be gone, or its news may be late.
    strays: BTreeMap<String, Load>,
    /// The node of each pod in a load.
    homes: BTreeMap<ObjectKey, String>,
    /// Unbound pods that wait for victims to leave a node.
    nominations: BTreeMap<ObjectKey, (String, Arc<PodInfo>)>,
    pub namespaces: BTreeMap<String, Arc<Namespace>>,
    pub budgets: BTreeMap<ObjectKey, Arc<PodDisruptionBudget>>,
    pub storage: Storage,
}

pub struct NodeInfo {
    pub node: Arc<Node>,
    pub allocatable: Resources,
    pub load: Load,
}

#[derive(Default)]
pub struct Load {
    pub usage: Usage,
    pods: BTreeMap<ObjectKey, Arc<PodInfo>>,
    /// The few that have pod affinity terms, which every attempt must look at.
    with_terms: BTreeMap<ObjectKey, Arc<PodInfo>>,
    /// How many pods have each priority.
    priorities: BTreeMap<i32, usize>,
}

/// The totals of some pods.
#[derive(Clone, Default)]
pub struct Usage {
    pub pods: i64,
    pub needs: Resources,
    pub assumed_needs: Resources,
    pub ports: Vec<HostPort>,
}

impl World {
    /// In the order of their names.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &NodeInfo> + Clone {
        self.nodes.values()
    }

    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.nodes.get(name)
    }

    pub fn put_node(&mut self, node: Arc<Node>) {
        let name = node.name().to_owned();
        let load = self.nodes.remove(&name).map(|old| old.load).or_else(|| self.strays.remove(&name));
        let allocatable = Resources::allocatable(&node);
        self.nodes.insert(name, NodeInfo { node, allocatable, load: load.unwrap_or_default() });
    }

    pub fn remove_node(&mut self, name: &str) {
        if let Some(gone) = self.nodes.remove(name).filter(|gone| !gone.load.pods.is_empty()) {
            self.strays.insert(name.to_owned(), gone.load);
        }
    }

    /// Counts a pod against a node. Returns what was counted under its name before, and where.
    pub fn place(&mut self, pod: Arc<PodInfo>, node: &str) -> Option<(String, Arc<PodInfo>)> {
        let old = self.displace(&pod.key);
        self.homes.insert(pod.key.clone(), node.to_owned());
        let load = match self.nodes.get_mut(node) {
            Some(known) => &mut known.load,
            None => self.strays.entry(node.to_owned()).or_default(),
        };
        load.usage.add(&pod);
        *load.priorities.entry(pod.priority).or_default() += 1;
        if pod.has_terms() {
            load.with_terms.insert(pod.key.clone(), pod.clone());
        }
        load.pods.insert(pod.key.clone(), pod);
        old
    }

    pub fn displace(&mut self, key: &ObjectKey) -> Option<(String, Arc<PodInfo>)> {
        let node = self.homes.remove(key)?;
        let load = self.nodes.get_mut(&node).map(|known| &mut known.load).or_else(|| self.strays.get_mut(&node))?;
        let pod = load.pods.remove(key)?;
        load.with_terms.remove(key);
        load.usage.remove(&pod);
        load.priorities.entry(pod.priority).and_modify(|count| *count -= 1);
        load.priorities.retain(|_, count| *count > 0);
        if load.pods.is_empty() {
            self.strays.remove(&node);
        }
        Some((node, pod))
    }

    pub fn nominate(&mut self, pod: Arc<PodInfo>, node: &str) {
        self.nominations.insert(pod.key.clone(), (node.to_owned(), pod));
    }

    pub fn withdraw(&mut self, key: &ObjectKey) -> Option<(String, Arc<PodInfo>)> {
        self.nominations.remove(key)
    }

    pub fn nomination(&self, key: &ObjectKey) -> Option<&str> {
        self.nominations.get(key).map(|(node, _)| node.as_str())
    }

    pub fn nominations(&self) -> impl Iterator<Item = (&str, &Arc<PodInfo>)> {
        self.nominations.values().map(|(node, pod)| (node.as_str(), pod))
    }

    pub fn namespace_labels(&self, name: &str) -> Option<&BTreeMap<String, String>> {
        self.namespaces.get(name)?.labels()
    }
}

impl NodeInfo {
    pub fn name(&self) -> &str {
        self.node.name()
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodInfo> {
        self.load.pods.values().map(Arc::as_ref)
    }

    /// The pods of strictly lower priority. Most often there are none, which is known without looking at any.
    pub fn pods_below(&self, priority: i32) -> impl Iterator<Item = &PodInfo> {
        let count = self.load.priorities.range(..priority).map(|(_, count)| count).sum();
        self.pods().filter(move |pod| pod.priority < priority).take(count)
    }

    /// The pods that have affinity terms, or with `all` every pod.
    pub fn neighbours(&self, all: bool) -> impl Iterator<Item = &PodInfo> {
        if all { &self.load.pods } else { &self.load.with_terms }.values().map(Arc::as_ref)
    }
}

impl Usage {
    pub fn add(&mut self, pod: &PodInfo) {
        self.pods += 1;
        self.needs.add(&pod.needs);
        self.assumed_needs.add(&pod.assumed_needs);
        self.ports.extend_from_slice(&pod.ports);
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        self.pods -= 1;
        self.needs.subtract(&pod.needs);
        self.assumed_needs.subtract(&pod.assumed_needs);
        for port in &pod.ports {
            if let Some(index) = self.ports.iter().position(|held| held == port) {
                self.ports.swap_remove(index);
            }
        }
    }
}
