//! What was read from the cluster, which is all that explaining may look at.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
};

use coracle_client::Object;
use coracle_clock::Timestamp;
use coracle_model::pod::PodExt;
use k8s_openapi::{
    api::{
        core::v1::{Event, Node, NodeCondition, PersistentVolumeClaim, Pod},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};

use crate::text::age;

/// Heartbeats come every 10 seconds, and a node that is silent for a minute has been declared offline.
pub const LATE: RangeInclusive<u64> = 15..=60;

#[derive(Default)]
pub struct Snapshot {
    /// By the server's clock, where that is known.
    pub now: Timestamp,
    pub nodes: BTreeMap<String, Node>,
    /// By node name, and by that node's clock.
    pub heartbeats: BTreeMap<String, Timestamp>,
    pub pods: Vec<Arc<Pod>>,
    /// What controls a ReplicaSet or a Job, by the UID of that.
    pub controllers: BTreeMap<String, OwnerReference>,
    /// None if no pending pod has a claim, or if it could not be read.
    pub storage: Option<Storage>,
    /// By the UID of their object.
    events: BTreeMap<String, Vec<Event>>,
    /// The UIDs that Events give for a pod's namespace and name.
    pod_uids: BTreeMap<(String, String), BTreeSet<String>>,
}

pub struct Storage {
    /// By namespace and name.
    pub claims: BTreeMap<(String, String), PersistentVolumeClaim>,
    pub classes: BTreeMap<String, StorageClass>,
}

impl Snapshot {
    pub fn at(now: Timestamp) -> Self {
        Self { now, ..Self::default() }
    }

    pub fn add_event(&mut self, event: Event) {
        let about = &event.involved_object;
        let uid = about.uid.clone().unwrap_or_default();
        if let (Some("Pod"), Some(namespace), Some(name)) = (about.kind.as_deref(), &about.namespace, &about.name) {
            self.pod_uids.entry((namespace.clone(), name.clone())).or_default().insert(uid.clone());
        }
        self.events.entry(uid).or_default().push(event);
    }

    pub fn events_of(&self, uid: &str) -> &[Event] {
        self.events.get(uid).map_or(&[], Vec::as_slice)
    }

    /// For a pod that is gone, and so is known only by name.
    pub fn events_of_pod(&self, namespace: &str, name: &str) -> Vec<&Event> {
        let uids = self.pod_uids.get(&(namespace.to_owned(), name.to_owned())).into_iter().flatten();
        uids.flat_map(|uid| self.events_of(uid)).collect()
    }

    /// An object's warnings with this reason, the latest first.
    pub fn warnings(&self, object: &dyn Object, reason: &str) -> Vec<&Event> {
        let all = self.events_of(object.uid()).iter().filter(|event| event.type_.as_deref() != Some("Normal"));
        let mut found: Vec<_> = all.filter(|event| event.reason.as_deref() == Some(reason)).collect();
        found.sort_by_key(|event| std::cmp::Reverse(last_seen(event)));
        found
    }

    pub fn pods_of(&self, owner: &dyn Object) -> Vec<Arc<Pod>> {
        self.pods.iter().filter(|pod| pod.controller().is_some_and(|named| named.uid == owner.uid())).cloned().collect()
    }

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods.iter().filter(move |pod| pod.node_name() == Some(node) && !pod.is_finished())
    }

    /// For how many seconds a node has been missing its heartbeats, if it is not yet declared offline.
    pub fn lateness(&self, node: &str) -> Option<u64> {
        let silence = age(*self.heartbeats.get(node)?, self.now)?;
        (LATE.contains(&silence) && !self.is_offline(node)).then_some(silence)
    }

    pub fn is_offline(&self, node: &str) -> bool {
        self.nodes.get(node).and_then(readiness).is_some_and(|ready| ready.status == "Unknown")
    }
}

pub fn last_seen(event: &Event) -> Timestamp {
    event.last_timestamp.as_ref().map_or_else(|| event.created_at(), |time| time.0)
}

pub fn readiness(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}
