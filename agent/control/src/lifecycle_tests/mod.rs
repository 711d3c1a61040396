//! What becomes of nodes that fail and of their pods, with every controller running against the real server.

mod budgets;
mod collection;
mod custom;
mod eviction;
mod silence;

use std::time::Duration;

use coracle_client::{ObjectKey, Write};
use coracle_clock::{Instant, SignedDuration};
use coracle_model::{
    kinds::{LEASE, NODE_LEASE_NAMESPACE},
    placement::taints,
    pod::PodExt,
};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::{
    Settings,
    node::health,
    testing::{Builder, Cluster, Fault, node, pod},
};

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// A cluster whose nodes do nothing but what the test does for them. Times count from its start.
struct Site {
    cluster: Cluster,
    began: Instant,
    control: AbortHandle,
}

impl std::ops::Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn start_control(cluster: &mut Cluster) -> AbortHandle {
    cluster.spawn(crate::run(cluster.context.clone(), Settings { authority: "pem".into(), ..Settings::default() }))
}

fn ready(status: &str) -> Value {
    json!([{"type": "Ready", "status": status}])
}

impl Site {
    async fn with_nodes(names: &[&str]) -> Self {
        let mut cluster = Cluster::start().await;
        for name in names {
            cluster.create(node(name).build()).await;
        }
        Self { control: start_control(&mut cluster), began: Instant::now(), cluster }
    }

    fn restart(&mut self) {
        self.control.abort();
        self.control = start_control(&mut self.cluster);
    }

    async fn until(&self, second: f64) {
        tokio::time::sleep_until(self.began + Duration::from_secs_f64(second)).await;
    }

    /// Renews the node's Lease now and every 10 s, with dates that run backwards.
    fn beat(&mut self, name: &str) -> AbortHandle {
        let (user, key, mut date) =
            (self.user.clone(), ObjectKey::new(NODE_LEASE_NAMESPACE, name), self.context.clock.now());
        self.cluster.spawn(async move {
            loop {
                date -= SignedDuration::from_hours(1);
                let lease = json!({"metadata": {"name": key.name}, "spec": {"renewTime": MicroTime(date)}});
                if user.write(&Write::merge(&LEASE, key.clone(), &lease)).await.is_err() {
                    user.write(&Write::create_value(&LEASE, key.clone(), &lease)).await.unwrap();
                }
                tokio::time::sleep(Duration::from_secs(10)).await;
            }
        })
    }

    async fn run(&self, pod: Builder<Pod>) {
        let name = self.create(pod.build()).await.metadata.name.unwrap();
        self.patch_status::<Pod>(&name, json!({"phase": "Running", "conditions": ready("True")})).await;
    }

    async fn report(&self, name: &str, status: &str) {
        self.patch_status::<Node>(name, json!({"conditions": ready(status)})).await;
    }

    /// The Ready status of each node at that time, with `!` for each NoExecute taint.
    async fn nodes_at(&self, second: f64) -> String {
        self.until(second).await;
        let describe = |node: &Node| {
            let evicting = taints(node).iter().filter(|taint| taint.effect == "NoExecute").count();
            health::readiness(node).unwrap_or("-").to_owned() + &"!".repeat(evicting)
        };
        Vec::from_iter(self.list::<Node>().await.iter().map(describe)).join(" ")
    }

    /// The pods that are neither gone nor terminating at that time.
    async fn pods_at(&self, second: f64) -> String {
        self.until(second).await;
        let pods = self.list::<Pod>().await.into_iter().filter(|pod| !pod.is_terminating());
        Vec::from_iter(pods.filter_map(|pod| pod.metadata.name)).join(" ")
    }

    async fn disruption(&self, name: &str) -> Option<String> {
        self.get::<Pod>(name).await.condition("DisruptionTarget").filter(|it| it.status == "True")?.reason.clone()
    }
}

fn tolerating_for(name: &str, key: &str, seconds: i64) -> Builder<Pod> {
    let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
    pod(name).spec("tolerations", json!([toleration]))
}
