//! The node's own Node object. It writes only the parts that it owns, and only when they are wrong or five minutes old.

use std::{convert::Infallible, sync::Arc, time::Duration};

use coracle_client::{Error, Object, ObjectKey, Write, retry::Backoff};
use coracle_clock::Instant;
use coracle_model::{
    kinds::{self, Subresource},
    quantity::Quantity,
};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, sleep_until},
};

use crate::{node::Context, pressure::Resource};

const REPORT_INTERVAL: Duration = Duration::from_secs(300);
const MAX_PODS: &str = "110";

/// For each of `Pressure::conditions`, when it does not hold and when it does: the reason, the message and the Event.
const WORDS: [[[&str; 3]; 2]; 3] = [
    [
        ["KubeletHasSufficientMemory", "kubelet has sufficient memory available", "NodeHasSufficientMemory"],
        ["KubeletHasInsufficientMemory", "kubelet has insufficient memory available", "NodeHasInsufficientMemory"],
    ],
    [
        ["KubeletHasNoDiskPressure", "kubelet has no disk pressure", "NodeHasNoDiskPressure"],
        ["KubeletHasDiskPressure", "kubelet has disk pressure", "NodeHasDiskPressure"],
    ],
    [
        ["KubeletHasSufficientPID", "kubelet has sufficient PID available", "NodeHasSufficientPID"],
        ["KubeletHasInsufficientPID", "kubelet has insufficient PID available", "NodeHasInsufficientPID"],
    ],
];

/// `own_node` holds the newest state of the Node that anyone here has seen.
pub async fn run(context: &Context, own_node: &watch::Sender<Option<Arc<Node>>>) -> Infallible {
    let (mut nodes, mut places) = (own_node.subscribe(), context.place.subscribe());
    let mut pressures = context.pressure.subscribe();
    let (mut due, mut failures) = (Instant::now() + REPORT_INTERVAL, 0u32);
    loop {
        let known = nodes.borrow_and_update().clone();
        places.mark_unchanged();
        pressures.mark_unchanged();
        let before = known.as_ref().map(|node| node.revision());
        match Box::pin(ensure(context, known, Instant::now() >= due)).await {
            Ok(node) => {
                failures = 0;
                if before != Some(node.revision()) || Instant::now() >= due {
                    due = Instant::now() + REPORT_INTERVAL;
                }
                // The answer to one's own write is not news, or a server that alters it would cause a loop.
                if offer(own_node, node) {
                    nodes.mark_unchanged();
                }
            }
            Err(error) => {
                if failures == 0 {
                    tracing::warn!(
                        "Node {}: cannot report to the server, and will keep trying: {error}",
                        context.options.name
                    );
                }
                if error.is_not_found() {
                    own_node.send_replace(None);
                }
                failures = failures.saturating_add(1);
                sleep(Backoff::TO_SERVER.after(failures)).await;
                continue;
            }
        }
        tokio::select! {
            biased;
            _ = nodes.changed() => {}
            _ = places.changed() => {}
            () = pressures.changed() => {}
            () = sleep_until(due) => {}
        }
    }
}

/// Keeps `node` if it is newer than what is known, and tells whether it was.
pub fn offer(own_node: &watch::Sender<Option<Arc<Node>>>, node: Arc<Node>) -> bool {
    own_node.send_if_modified(|known| {
        let is_newer = known.as_ref().is_none_or(|known| known.revision() < node.revision());
        if is_newer {
            *known = Some(node);
        }
        is_newer
    })
}

async fn ensure(context: &Context, known: Option<Arc<Node>>, is_due: bool) -> Result<Arc<Node>, Error> {
    let options = &context.options;
    let (client, key) = (&options.client, ObjectKey::cluster(&options.name));
    let mut labels = json!({
        "kubernetes.io/hostname": options.name[..options.name.floor_char_boundary(63)].trim_end_matches(['.', '-']),
        "kubernetes.io/os": "linux", "kubernetes.io/arch": context.facts.architecture,
        "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": context.facts.architecture,
    });
    let found = match known {
        None => client.get::<Node>(&key).await?.map(Arc::new),
        known => known,
    };
    let Some(mut node) = found else {
        options.labels.iter().for_each(|(key, value)| labels[key] = value.as_str().into());
        let status = stamped(context, status(context), &Value::Null);
        let node = json!({"metadata": {"name": options.name, "labels": labels}, "status": status});
        let node: Node = client.write(&Write::create_value(&kinds::NODE, key, &node)).await?.parse()?;
        options.recorder.normal(&node, "NodeReady", format!("Node {} status is now: NodeReady", options.name));
        return Ok(Arc::new(node));
    };
    if labels.as_object().into_iter().flatten().any(|(key, _)| node.label(key).is_none()) {
        let patch = Write::merge(&kinds::NODE, key.clone(), &json!({"metadata": {"labels": labels}}));
        node = Arc::new(client.write(&patch).await?.parse()?);
    }
    let (mut wanted, present) = (status(context), json!(node.status));
    // Others add an extended resource to the capacity, and it is the node that makes it allocatable.
    let listed = ["capacity", "allocatable"].into_iter().filter_map(|list| present[list].as_object());
    for name in listed.flat_map(|list| list.keys()).filter(|name| name.contains('/')) {
        wanted["allocatable"][name] = present["capacity"][name].clone();
    }
    if is_due || !contains(&present, &wanted) {
        let patch = Write::strategic(&kinds::NODE, key, &json!({"status": stamped(context, wanted, &present)}));
        node = Arc::new(client.write(&patch.through(Subresource::Status)).await?.parse()?);
        announce(context, &node, &present);
    }
    Ok(node)
}

/// Records an Event for each pressure that has begun or ended since the status was `before`.
fn announce(context: &Context, node: &Node, before: &Value) {
    let after = json!(node.status);
    let has = |status, reason| contains(status, &json!({"conditions": [{"reason": reason}]}));
    for [[calm, _, ended], [short, _, began]] in WORDS {
        let event = match has(before, short) {
            false if has(&after, short) => began,
            true if has(&after, calm) => ended,
            _ => continue,
        };
        context.options.recorder.normal(node, event, format!("Node {} status is now: {event}", node.name()));
    }
}

/// The node's part of its status, without times.
fn status(context: &Context) -> Value {
    let (facts, options) = (&context.facts, &context.options);
    let bytes = |count: u64| Quantity::binary(count.try_into().unwrap_or(i64::MAX)).to_string();
    let room = |memory, disk| {
        json!({
            "cpu": facts.cpus.to_string(), "memory": bytes(memory), "ephemeral-storage": bytes(disk), "pods": MAX_PODS,
        })
    };
    let (memory, disk) = (facts.memory_bytes, facts.disk_bytes);
    let allocatable = room(memory - Resource::Memory.threshold(memory), disk - Resource::Disk.threshold(disk));
    let address = context.place.borrow().address.to_string();
    let condition = |[kind, status, reason, message]: [&str; 4]| json!({"type": kind, "status": status, "reason": reason, "message": message});
    let pressures = context.pressure.borrow().conditions().into_iter().zip(WORDS).map(|((kind, holds), words)| {
        let [reason, message, _] = words[usize::from(holds)];
        [kind, if holds { "True" } else { "False" }, reason, message]
    });
    let ready = ["Ready", "True", "KubeletReady", "coracle is running pods"];
    let conditions: Vec<_> = pressures.chain([ready]).map(condition).collect();
    json!({
        "capacity": room(memory, disk), "allocatable": allocatable,
        "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": options.name}],
        "conditions": conditions,
        "nodeInfo": {
            "machineID": facts.machine_id, "bootID": facts.boot_id, "kernelVersion": facts.kernel,
            "osImage": facts.os_image, "operatingSystem": "linux", "architecture": facts.architecture,
            "kubeletVersion": options.version,
            "containerRuntimeVersion": concat!("coracle://", env!("CARGO_PKG_VERSION")),
        },
    })
}

/// Gives each condition its heartbeat, and keeps its transition time unless its status differs from the present one.
fn stamped(context: &Context, mut status: Value, present: &Value) -> Value {
    let now = json!(Time(context.options.clock.now()));
    for condition in status["conditions"].as_array_mut().into_iter().flatten() {
        let mut held = present["conditions"].as_array().into_iter().flatten();
        let same = held.find(|old| old["type"] == condition["type"] && old["status"] == condition["status"]);
        condition["lastTransitionTime"] = same.and_then(|old| old.get("lastTransitionTime")).unwrap_or(&now).clone();
        condition["lastHeartbeatTime"] = now.clone();
    }
    status
}

/// Whether everything in `part` is also in `whole`, with lists in any order.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(entries)) => entries.iter().all(|(key, value)| contains(&whole[key], value)),
        (Value::Array(held), Value::Array(items)) => {
            items.iter().all(|item| held.iter().any(|one| contains(one, item)))
        }
        _ => whole == part,
    }
}
