//! The heartbeat: the node's Lease, which also tells the node whether its link works, and when the server's clock
//! has stepped.

#[cfg(test)]
mod tests;

use std::{convert::Infallible, sync::Arc, time::Duration};

use coracle_client::{Error, Object, ObjectKey, Write, retry::Backoff, transport::TransportError};
use coracle_clock::{Instant, Timestamp};
use coracle_model::kinds;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use crate::node::Context;

const INTERVAL: Duration = Duration::from_secs(10);
const DURATION_SECONDS: u32 = 40;
/// More than a slow answer can account for.
const STEP: Duration = Duration::from_secs(30);

pub async fn run(context: &Context, own_node: &watch::Sender<Option<Arc<Node>>>) -> Infallible {
    let (options, mut failures) = (&context.options, 0u32);
    let (mut nodes, mut relinks) = (own_node.subscribe(), context.relinked.subscribe());
    let (mut server_date, mut is_announced, mut stated_for) = (None, false, None);
    loop {
        let _step = options.pulses.begin("heartbeat");
        // A change of address is noticed here so that an idle node has one timer, not two.
        let address = options.machine.address();
        context.place.send_if_modified(|place| std::mem::replace(&mut place.address, address) != address);
        context.heartbeats.send_modify(|()| {});

        let known = timeout(INTERVAL, nodes.wait_for(Option::is_some)).await.ok().and_then(|node| node.ok()?.clone());
        let Some(node) = known else {
            failures = 1;
            continue;
        };
        relinks.mark_unchanged();
        let renewal = renew(context, &node, stated_for.take().is_some_and(|uid| uid == node.uid()));
        let pause = match timeout(INTERVAL, renewal).await.unwrap_or(Err(TransportError::TimedOut.into())) {
            Ok(date) => {
                stated_for = Some(node.uid().to_owned());
                let is_back = std::mem::take(&mut failures) > 0;
                if is_back {
                    tracing::info!("Node {}: the server answers again", options.name);
                }
                // With no date, the server is in this process and has this clock.
                let date = date.unwrap_or_else(|| options.clock.now());
                let has_stepped = server_date.replace((date, Instant::now())).is_some_and(|last| is_step(last, date));
                if has_stepped {
                    tracing::info!("Node {}: the server's clock has stepped to {date:.0}", options.name);
                }
                // A step spoils the pods' tokens, and they are renewed at every relink.
                if has_stepped || (is_back && !is_announced) {
                    context.relinked.send_modify(|()| {});
                    relinks.mark_unchanged();
                }
                options.random.stretch(INTERVAL, 0.04)
            }
            Err(error) => {
                if failures == 0 {
                    tracing::warn!("Node {}: cannot renew its Lease, and will keep trying: {error}", options.name);
                }
                failures = failures.saturating_add(1);
                Backoff::TO_SERVER.after(failures)
            }
        };
        is_announced = timeout(pause, relinks.changed()).await.is_ok();
    }
}

fn is_step((last, seen): (Timestamp, Instant), date: Timestamp) -> bool {
    last.checked_add(seen.elapsed()).is_ok_and(|expected| date.duration_since(expected).unsigned_abs() > STEP)
}

/// Returns the server's date, if its answer has one. Once the Lease `is_stated`, only the time is sent, since this is
/// all that an idle link carries.
async fn renew(context: &Context, node: &Node, is_stated: bool) -> Result<Option<Timestamp>, Error> {
    let (options, name) = (&context.options, node.name());
    let key = ObjectKey::new(coracle_model::kinds::NODE_LEASE_NAMESPACE, name);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid()});
    let lease = json!({
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": MicroTime(options.clock.now())},
    });
    let time_alone = is_stated.then(|| json!({"spec": {"renewTime": lease["spec"]["renewTime"]}}));
    let patch = Write::merge(&kinds::LEASE, key.clone(), time_alone.as_ref().unwrap_or(&lease));
    match options.client.write_for_date(&patch).await {
        Err(error) if error.is_not_found() => {
            options.client.write_for_date(&Write::create_value(&kinds::LEASE, key, &lease)).await
        }
        outcome => outcome,
    }
}
