//! The rules that depend on other objects. They run after defaults and before validation.

mod definition;
mod pod;
mod priority;
mod service;
mod storage;
mod token_volume;

use coracle_client::ObjectKey;
use coracle_model::{
    Kind,
    kinds::{
        CUSTOM_RESOURCE_DEFINITION, INGRESS, NAMESPACE, NODE, NODE_LEASE_NAMESPACE, PERSISTENT_VOLUME,
        PERSISTENT_VOLUME_CLAIM, POD, PRIORITY_CLASS, SERVICE,
    },
};
use coracle_store::{Guard, Hold};
use serde_json::{Value, json};

pub(crate) use self::priority::DefaultClass;
use crate::{
    Api, Failure, objects,
    verbs::{items, text},
};

/// To be held from admission to the write, which it must guard. For these kinds admission hands out what only one object
/// may have.
pub(crate) async fn turn(api: &Api, kind: &Kind) -> Result<Option<Box<dyn Hold>>, Failure> {
    if ![&SERVICE, &CUSTOM_RESOURCE_DEFINITION, &PRIORITY_CLASS].contains(&kind) {
        return Ok(None);
    }
    let hold = api.objects.0.hold("admission").await?;
    api.objects.0.catch_up().await?;
    Ok(Some(hold))
}

/// Guards for what will contain a new object: its namespace and its definition. With them, nothing can land in one that
/// is being emptied.
pub(crate) async fn containers(api: &Api, kind: &Kind, object: &Value) -> Result<Vec<Guard>, Failure> {
    let mut guards = Vec::new();
    if kind.namespaced {
        guards.push(require_open_namespace(api, kind, object).await?);
    }
    if kind.is_custom() {
        guards.push(definition::admit_instance(api, kind, object).await?);
    }
    Ok(guards)
}

/// Returns why the object is forbidden, if that is to be said only once it has passed validation.
pub(crate) async fn create(
    api: &Api,
    kind: &'static Kind,
    object: &mut Value,
) -> Result<Option<&'static str>, Failure> {
    if *kind == POD {
        return pod::create(api, object).await;
    } else if *kind == NODE {
        taint_until_ready(object);
    } else if *kind == PRIORITY_CLASS {
        priority::require_one_default(api, object).await?;
    } else if *kind == SERVICE {
        service::admit(api, object, None).await?;
    } else if *kind == INGRESS {
        service::classify_ingress(api, object).await?;
    } else if *kind == PERSISTENT_VOLUME || *kind == PERSISTENT_VOLUME_CLAIM {
        storage::create(api, kind, object).await?;
    } else if *kind == CUSTOM_RESOURCE_DEFINITION {
        definition::admit(api, object, None).await?;
    }
    Ok(None)
}

pub(crate) async fn update(api: &Api, kind: &'static Kind, new: &mut Value, old: &Value) -> Result<(), Failure> {
    if *kind == POD {
        pod::update(new, old);
    } else if *kind == PRIORITY_CLASS {
        priority::require_one_default(api, new).await?;
    } else if *kind == SERVICE {
        service::admit(api, new, Some(old)).await?;
    } else if *kind == PERSISTENT_VOLUME_CLAIM {
        storage::update(api, new, old).await?;
    } else if *kind == CUSTOM_RESOURCE_DEFINITION {
        definition::admit(api, new, Some(old)).await?;
    }
    Ok(())
}

pub(crate) fn delete(kind: &'static Kind, key: &ObjectKey) -> Result<(), Failure> {
    let name = key.name.as_str();
    if *kind == NAMESPACE && ["default", "kube-system", "kube-public", NODE_LEASE_NAMESPACE].contains(&name) {
        return Err(Failure::forbidden(kind, name, "this namespace may not be deleted"));
    }
    if *kind == PRIORITY_CLASS && ["system-cluster-critical", "system-node-critical"].contains(&name) {
        return Err(Failure::forbidden(kind, name, "this is a system priority class and cannot be deleted"));
    }
    Ok(())
}

/// A 403 for an object that may not have its name yet.
fn refuse(kind: &Kind, object: &Value, why: impl std::fmt::Display) -> Failure {
    let metadata = &object["metadata"];
    Failure::forbidden(kind, metadata["name"].as_str().unwrap_or(text(&metadata["generateName"])), why)
}

async fn require_open_namespace(api: &Api, kind: &Kind, object: &Value) -> Result<Guard, Failure> {
    let name = text(&object["metadata"]["namespace"]);
    let key = ObjectKey::cluster(name);
    let namespace = api.objects.get(&NAMESPACE, &key).await?;
    if namespace.metadata::<Value>()?["deletionTimestamp"].is_null() {
        return Ok(objects::guard(&NAMESPACE, &key, namespace.revision));
    }
    let refusal = refuse(
        kind,
        object,
        format_args!("unable to create new content in namespace {name} because it is being terminated"),
    );
    Err(refusal.with_cause(
        "NamespaceTerminating",
        "metadata.namespace",
        format!("namespace {name} is being terminated"),
    ))
}

/// Keeps pods off a new node until a controller has looked at its conditions.
fn taint_until_ready(node: &mut Value) {
    let taint = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
    let ready = items(&node["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
    let tainted =
        items(&node["spec"]["taints"]).iter().any(|it| it["key"] == taint["key"] && it["effect"] == taint["effect"]);
    if !ready && !tainted {
        push(&mut node["spec"]["taints"], taint);
    }
}

/// Appends to a list field that may be absent.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}
