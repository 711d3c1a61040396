//! Keeps the ConfigMap from which nodes learn the cluster's networks, and each other's addresses and pod subnets.

use std::net::Ipv4Addr;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey,
    cache::{Change, Target, View},
};
use coracle_model::{
    kinds::{CONFIG_MAP, NAMESPACE},
    network::{NETWORK_MAP, SYSTEM_NAMESPACE},
};
use k8s_openapi::api::core::v1::{ConfigMap, Node};

use crate::{
    config_map,
    driver::{Controller, Turn},
};

pub(crate) struct NetworkPublisher {
    pub pods: (Ipv4Addr, u8),
    pub services: (Ipv4Addr, u8),
}

#[async_trait]
impl Controller for NetworkPublisher {
    fn name(&self) -> &'static str {
        "network-publisher"
    }

    fn observe(&self, change: &Change, _: &View, enqueue: &mut dyn FnMut(Target)) {
        let is_concerned = match (change.of::<Node>(), change.latest()) {
            (Some(node), _) => node.old.as_deref().and_then(line) != node.new.as_deref().and_then(line),
            (_, Some(it)) if *change.kind == NAMESPACE => change.old.is_none() && it.name() == SYSTEM_NAMESPACE,
            // With no object, it may have come and gone while nobody watched.
            (_, map) => *change.kind == CONFIG_MAP && map.is_none_or(|map| map.name() == NETWORK_MAP),
        };
        if is_concerned {
            enqueue(Target::of::<ConfigMap>(ObjectKey::new(SYSTEM_NAMESPACE, NETWORK_MAP)));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let present = turn.context.client.get::<ConfigMap>(&target.key).await?;
        let present = present.map(|map| ConfigMap { binary_data: None, ..map });
        let nodes = turn.context.cache.view().all::<Node>().filter_map(|node| line(&node)).collect();
        let network = |(address, length)| format!("{address}/{length}");
        let data = [("nodes", nodes), ("podNetwork", network(self.pods)), ("serviceNetwork", network(self.services))];
        match config_map::plan(&target.key, present, data.map(|(key, value)| (key.to_owned(), value)).into()) {
            Some(write) => turn.write_unless_namespace_terminates(&write).await,
            None => Ok(()),
        }
    }
}

/// A node writes its own addresses, so only what parses as one gets into a line.
fn line(node: &Node) -> Option<String> {
    let subnet = node.spec.as_ref()?.pod_cidr.as_ref()?;
    let internal = node.status.as_ref()?.addresses.iter().flatten().filter(|it| it.type_ == "InternalIP");
    let address = internal.filter_map(|it| it.address.parse::<Ipv4Addr>().ok()).find(|it| !it.is_loopback())?;
    Some(format!("{} {address} {subnet}\n", node.name()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::{
        Settings,
        testing::{Cluster, node},
    };

    const MAP: &str = "kube-system/coracle-network";

    fn at(address: &str) -> Value {
        json!({"addresses": [{"type": "ExternalIP", "address": "198.51.100.1"}, {"type": "InternalIP", "address": address}]})
    }

    async fn assert_published(cluster: &Cluster, nodes: &str) {
        cluster.settle().await;
        let expected = json!({"nodes": nodes, "podNetwork": "10.42.0.0/16", "serviceNetwork": "10.43.0.0/16"});
        assert_eq!(json!(cluster.get::<ConfigMap>(MAP).await.data), expected);
    }

    #[tokio::test(start_paused = true)]
    async fn the_map_follows_the_nodes_is_mended_and_is_otherwise_left_alone() {
        let mut cluster = Cluster::start().await;
        let Settings { pod_cidr: pods, service_cidr: services, .. } = Settings::default();
        cluster.drive(NetworkPublisher { pods, services });
        assert_published(&cluster, "").await;

        for (number, name, address) in [(0, "b", "192.0.2.2"), (1, "a", "192.0.2.1"), (2, "alone", "127.0.0.1")] {
            cluster.create(node(name).spec("podCIDR", format!("10.42.{number}.0/24")).build()).await;
            cluster.patch_status::<Node>(name, at(address)).await;
        }
        cluster.create(node("no-subnet").build()).await;
        cluster.patch_status::<Node>("no-subnet", at("192.0.2.4")).await;
        assert_published(&cluster, "a 192.0.2.1 10.42.1.0/24\nb 192.0.2.2 10.42.0.0/24\n").await;

        let rest = "a 192.0.2.9 10.42.1.0/24\n";
        cluster.patch_status::<Node>("a", at("192.0.2.9")).await;
        cluster.delete::<Node>("b").await;
        assert_published(&cluster, rest).await;
        for edit in [json!({"data": {"more": ""}}), json!({"immutable": true, "data": {"nodes": ""}})] {
            cluster.patch::<ConfigMap>(MAP, edit).await;
            assert_published(&cluster, rest).await;
        }
        cluster.delete::<ConfigMap>(MAP).await;
        assert_published(&cluster, rest).await;

        cluster.patch::<Node>("a", json!({"metadata": {"labels": {"other": "change"}}})).await;
        cluster.faults.forget_calls();
        cluster.run_for(Duration::from_secs(3600)).await;
        assert_eq!(cluster.faults.writes().len(), 0);
    }
}
