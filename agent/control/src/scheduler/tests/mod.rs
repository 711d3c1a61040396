//! Tables for the pure parts, and the whole scheduler against the real API server.

mod filters;
mod guarantees;
mod preemption;
mod queue;
mod running;
mod scores;
mod volumes;
mod waking;

use std::sync::Arc;

use coracle_client::{Object, Typed, cache::Change};
use coracle_clock::Random;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use serde_json::{Value, json};

use super::{
    Scheduler,
    plan::{self, Decision},
    pod_info::PodInfo,
    world::World,
};
use crate::testing::{Builder, Cluster, node, pod};

const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn info(pod: Builder<Pod>) -> Arc<PodInfo> {
    Arc::new(PodInfo::new(Arc::new(pod.build())))
}

fn world(nodes: impl IntoIterator<Item = Builder<Node>>, pods: impl IntoIterator<Item = Builder<Pod>>) -> World {
    let mut world = World::default();
    nodes.into_iter().for_each(|node| world.put_node(Arc::new(node.build())));
    for pod in pods.into_iter().map(info) {
        world.place(pod.clone(), pod.pod.node_name().unwrap());
    }
    world
}

/// Nodes a1 and a2 in zone a, and b1 in zone b.
fn zones() -> [Builder<Node>; 3] {
    ["a1", "a2", "b1"].map(|name| node(name).label("zone", &name[..1]))
}

fn decide(pod: Builder<Pod>, world: &World) -> Decision {
    plan::decide(&info(pod), world, &mut 0, &Random::seeded(1))
}

fn app(name: &str, app: &str) -> Builder<Pod> {
    pod(name).label("app", app)
}

fn term(app: &str, topology: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology})
}

fn near(app: &str, topology: &str) -> Value {
    json!({"podAffinity": {REQUIRED: [term(app, topology)]}})
}

fn apart(app: &str, topology: &str) -> Value {
    json!({"podAntiAffinity": {REQUIRED: [term(app, topology)]}})
}

/// A hard constraint over zones on the pods of `web`, with `changes` laid over it.
fn spread(changes: Value) -> Value {
    let mut constraint = term("web", "zone");
    (constraint["maxSkew"], constraint["whenUnsatisfiable"]) = (json!(1), json!("DoNotSchedule"));
    constraint.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!([constraint])
}

fn listening(name: &str, port: u16) -> Builder<Pod> {
    pod(name).container("ports", json!([{"containerPort": 80, "hostPort": port}]))
}

fn change<K: Typed>(old: Option<Builder<K>>, new: Option<Builder<K>>) -> Change {
    let erase = |object: Builder<K>| Arc::new(object.build()) as Arc<dyn Object>;
    Change { kind: K::kind(), old: old.map(erase), new: new.map(erase) }
}

/// A cluster with these nodes and a running scheduler.
async fn start(nodes: impl IntoIterator<Item = Builder<Node>>) -> (Cluster, Scheduler) {
    let mut cluster = Cluster::start().await;
    for node in nodes {
        cluster.create(node.build()).await;
    }
    let scheduler = Scheduler::new(cluster.context.clone());
    let running = scheduler.clone();
    cluster.spawn(async move { running.run().await });
    cluster.settle().await;
    (cluster, scheduler)
}

async fn submit(cluster: &Cluster, pod: Builder<Pod>) {
    cluster.create(pod.build()).await;
    cluster.settle().await;
}

async fn node_of(cluster: &Cluster, name: &str) -> Option<String> {
    cluster.get::<Pod>(name).await.node_name().map(str::to_owned)
}

async fn scheduled(cluster: &Cluster, name: &str) -> Option<PodCondition> {
    cluster.get::<Pod>(name).await.condition("PodScheduled").cloned()
}
