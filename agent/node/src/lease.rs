//! The heartbeat: the node's Lease, which also tells the node whether its link works.

use std::{convert::Infallible, sync::Arc, time::Duration};

use coracle_client::{Error, Object, ObjectKey, Write, retry::Backoff, transport::TransportError};
use coracle_model::kinds;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::node::Context;

const INTERVAL: Duration = Duration::from_secs(10);
const DURATION_SECONDS: u32 = 40;

pub async fn run(context: &Context, own_node: &watch::Sender<Option<Arc<Node>>>) -> Infallible {
    let (options, mut failures) = (&context.options, 0u32);
    let mut nodes = own_node.subscribe();
    loop {
        let _step = options.pulses.begin("heartbeat");
        // A change of address is noticed here so that an idle node has one timer, not two.
        let address = options.machine.address();
        context.place.send_if_modified(|place| std::mem::replace(&mut place.address, address) != address);

        let known = timeout(INTERVAL, nodes.wait_for(Option::is_some)).await.ok().and_then(|node| node.ok()?.clone());
        let Some(node) = known else {
            failures = 1;
            continue;
        };
        match timeout(INTERVAL, renew(context, &node)).await.unwrap_or(Err(TransportError::TimedOut.into())) {
            Ok(()) => {
                if std::mem::take(&mut failures) > 0 {
                    tracing::info!("Node {}: the server answers again", options.name);
                    context.relinked.send_modify(|()| {});
                }
                sleep(options.random.stretch(INTERVAL, 0.04)).await;
            }
            Err(error) => {
                if failures == 0 {
                    tracing::warn!("Node {}: cannot renew its Lease, and will keep trying: {error}", options.name);
                }
                failures = failures.saturating_add(1);
                sleep(Backoff::TO_SERVER.after(failures)).await;
            }
        }
    }
}

async fn renew(context: &Context, node: &Node) -> Result<(), Error> {
    let (options, name) = (&context.options, node.name());
    let key = ObjectKey::new(coracle_model::kinds::NODE_LEASE_NAMESPACE, name);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid()});
    let lease = json!({
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": MicroTime(options.clock.now())},
    });
    match options.client.write(&Write::merge(&kinds::LEASE, key.clone(), &lease)).await {
        Err(error) if error.is_not_found() => {
            options.client.write(&Write::create_value(&kinds::LEASE, key, &lease)).await
        }
        outcome => outcome,
    }
    .map(drop)
}
