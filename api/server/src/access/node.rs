//! What a node may do. A stolen device must give away no more than its own pods had.

use coracle_client::{ObjectKey, named_images};
use coracle_model::{
    Kind,
    kinds::{
        CONFIG_MAP, ENDPOINT_SLICE, EVENT, LEASE, NODE, NODE_LEASE_NAMESPACE, PERSISTENT_VOLUME,
        PERSISTENT_VOLUME_CLAIM, POD, SECRET, SERVICE, SERVICE_ACCOUNT,
    },
    network::{NETWORK_MAP, SYSTEM_NAMESPACE},
    volumes::{DATA_FINALIZER, NODE_LABEL},
};
use http::StatusCode;
use serde_json::Value;

use super::{Action, Edit, User, same_but_for};
use crate::{
    Api, Failure,
    objects::{Pages, range},
    verbs::{items, text},
};

pub(super) const SUMMARY: &str =
    "a node may write only its own Node, Lease and pods' status, and read only what its pods use";
/// On a Node: the fingerprint of the key that joined under its name. It goes with the Node, and the key's rights too.
pub const KEY_ANNOTATION: &str = "coracle/node-key";
/// Every other label is the operator's, so that a node cannot draw pods to itself.
const OWN_LABELS: [&str; 5] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
];

pub(crate) fn key_of(metadata: &Value) -> Option<&str> {
    metadata["annotations"][KEY_ANNOTATION].as_str()
}

/// An update that leaves a Node's key out, as `kubectl replace` may, does not revoke it.
pub(crate) fn keep_key(new: &mut Value, old: &Value) {
    if let (None, Some(key)) = (key_of(&new["metadata"]), key_of(&old["metadata"])) {
        new["metadata"]["annotations"][KEY_ANNOTATION] = key.into();
    }
}

pub(crate) async fn require_enrolled(api: &Api, user: &User) -> Result<(), Failure> {
    let name = user.node_name().unwrap_or_default();
    let metadata: Option<Value> =
        api.objects.find(&NODE, &ObjectKey::cluster(name)).await?.map(|node| node.metadata()).transpose()?;
    if user.key.is_some() && metadata.as_ref().and_then(key_of) == user.key.as_deref() {
        return Ok(());
    }
    Err(Failure::new(
        StatusCode::UNAUTHORIZED,
        format_args!(
            "this device's key is revoked: the Node {name:?} was deleted, or the server was restored from a backup \
             that was taken before it joined"
        ),
    ))
}

/// Whether the user is a node, and has this right for being one.
pub(super) async fn may(api: &Api, user: &User, action: &Action) -> Result<bool, Failure> {
    let Some(node) = user.node_name() else { return Ok(false) };
    // A key was checked on the way in. A node that is only named, by impersonation or a review, has none to check.
    if user.key.is_none() && api.objects.find(&NODE, &ObjectKey::cluster(node)).await?.is_none() {
        return Ok(false);
    }
    if action.path.as_deref() == Some(named_images::PATH) {
        return Ok(action.verb == "get");
    }
    let kinds = [&NODE, &LEASE, &SERVICE, &ENDPOINT_SLICE, &SERVICE_ACCOUNT, &EVENT, &POD, &SECRET, &CONFIG_MAP];
    let Some(kind) =
        kinds.into_iter().chain([&PERSISTENT_VOLUME, &PERSISTENT_VOLUME_CLAIM]).find(|kind| action.is_on(kind))
    else {
        return Ok(false);
    };
    let (verb, key) = (action.verb.as_str(), &ObjectKey::new(&action.namespace, &action.name));
    // A list or a watch has a name if it is narrowed to one, and then reads no more than a get.
    let (lists, updates) = (matches!(verb, "list" | "watch"), matches!(verb, "update" | "patch"));
    let (reads, creates) = (lists || verb == "get", verb == "create");
    Ok(match action.parts() {
        ("nodes", "" | "status") => key.name == node && (reads || updates),
        ("leases", "") => key.namespace == NODE_LEASE_NAMESPACE && (creates || key.name == node && (reads || updates)),
        // Its pods may call any Service, and any node's pods.
        ("services" | "endpointslices", "") => reads,
        ("configmaps", "") if (&*key.namespace, &*key.name) == (SYSTEM_NAMESPACE, NETWORK_MAP) => reads,
        // Which tokens it may have is decided where they are issued.
        ("serviceaccounts", "token") => creates,
        ("events", "") if updates => {
            // Before a patch is applied, since its `test` operations would tell what another's Event says.
            api.objects.find_value(kind, key).await?.is_none_or(|event| event["source"]["host"] == node)
        }
        ("events", "") => creates,
        ("pods", "") if lists => action.node.as_deref() == Some(node),
        ("pods", "") => matches!(verb, "get" | "delete") && is_here_or_gone(api, node, key).await?,
        ("pods", "status") => updates && is_here_or_gone(api, node, key).await?,
        ("persistentvolumes", "") if lists => action.labels == format!("{NODE_LABEL}={node}"),
        ("persistentvolumes", "") if reads || updates => match api.objects.find_value(kind, key).await? {
            // So that its node hears NotFound. To create one takes another verb.
            None => true,
            Some(volume) => is_labelled(&volume, node) || (reads && is_bound_here(api, node, &volume).await?),
        },
        ("secrets" | "configmaps" | "persistentvolumeclaims", "") => {
            reads && !key.name.is_empty() && !key.namespace.is_empty() && is_used(api, node, kind, key).await?
        }
        _ => false,
    })
}

/// Why the node may not make this edit, if it may not. No role lifts an objection.
pub(super) async fn objection(
    api: &Api,
    node: &str,
    kind: &'static Kind,
    edit: Edit<'_>,
) -> Result<Option<&'static str>, Failure> {
    if kind.stored_as() == kind {
        return objection_to_stored(api, node, kind, edit).await;
    }
    let stored = |shown: &Value| {
        let mut object = shown.clone();
        kind.to_stored(&mut object);
        object
    };
    let edit = match edit {
        Edit::Create(new) => Edit::Create(&stored(new)),
        Edit::Update { old, new } => Edit::Update { old: &stored(old), new: &stored(new) },
        Edit::Delete(old) => Edit::Delete(&stored(old)),
    };
    objection_to_stored(api, node, kind.stored_as(), edit).await
}

async fn objection_to_stored(
    api: &Api,
    node: &str,
    kind: &Kind,
    edit: Edit<'_>,
) -> Result<Option<&'static str>, Failure> {
    let unless = |allowed: bool, why| Ok((!allowed).then_some(why));
    let is_own = |pod: &Value| pod["spec"]["nodeName"] == node;
    match edit {
        Edit::Update { old, new } if *kind == PERSISTENT_VOLUME => {
            let kept = items(&old["metadata"]["finalizers"]).iter().filter(|finalizer| *finalizer != DATA_FINALIZER);
            unless(
                is_labelled(old, node)
                    && old["metadata"]["deletionTimestamp"].is_string()
                    && old["status"]["phase"] != "Bound"
                    && same_but_for(old, new, &["metadata"])
                    && same_but_for(&old["metadata"], &new["metadata"], &["finalizers", "managedFields"])
                    && kept.eq(items(&new["metadata"]["finalizers"])),
                "a node may only take its finalizer off a volume of its own that is being deleted and is not bound",
            )
        }
        // Only a role can have let it write these.
        _ if ![&NODE, &POD, &LEASE, &EVENT].contains(&kind) => Ok(None),
        Edit::Update { old, .. } if *kind == NODE && old["metadata"]["name"] != node => {
            Ok(Some("a node may change only its own Node"))
        }
        Edit::Update { old, new } if *kind == NODE => unless(
            new["spec"] == old["spec"]
                && same_but_for(&old["metadata"], &new["metadata"], &["labels", "managedFields"])
                && same_but_for(&old["metadata"]["labels"], &new["metadata"]["labels"], &OWN_LABELS)
                && new["metadata"]["labels"][OWN_LABELS[0]]
                    .as_str()
                    .is_none_or(|name| name == node || old["metadata"]["labels"][OWN_LABELS[0]] == name),
            "a node may change only its status and the labels for its own name, system and architecture",
        ),
        Edit::Update { old, new } if *kind == POD => unless(
            is_own(old)
                && new["spec"] == old["spec"]
                && same_but_for(&old["metadata"], &new["metadata"], &["managedFields"]),
            "a node may change only the status of its own pods",
        ),
        Edit::Delete(pod) => unless(
            is_own(pod) && pod["metadata"]["deletionTimestamp"].is_string(),
            "a node may only complete the deletion of its own pods",
        ),
        Edit::Create(lease) | Edit::Update { new: lease, .. } if *kind == LEASE => unless(
            lease["metadata"]["name"] == node && items(&lease["metadata"]["finalizers"]).is_empty(),
            "a node may write only its own Lease",
        ),
        Edit::Create(_) if *kind != EVENT => Ok(Some("a node may create neither nodes nor pods")),
        Edit::Create(event) => {
            unless(is_own_event(api, node, event).await?, "a node may report only on itself and its pods")
        }
        Edit::Update { old, new } => unless(
            old["source"]["host"] == node && is_own_event(api, node, new).await?,
            "a node may change only its own Events",
        ),
    }
}

/// A pod that is gone passes, so that its node hears NotFound and can still report its last Events.
async fn is_here_or_gone(api: &Api, node: &str, pod: &ObjectKey) -> Result<bool, Failure> {
    Ok(api.objects.find_value(&POD, pod).await?.is_none_or(|pod| pod["spec"]["nodeName"] == node))
}

async fn is_own_event(api: &Api, node: &str, event: &Value) -> Result<bool, Failure> {
    let subject = &event["involvedObject"];
    let key = ObjectKey::new(text(&subject["namespace"]), text(&subject["name"]));
    Ok(event["source"]["host"] == node
        && items(&event["metadata"]["finalizers"]).is_empty()
        && match text(&subject["kind"]) {
            "Node" => key.name == node,
            "Pod" => is_here_or_gone(api, node, &key).await?,
            _ => false,
        })
}

fn is_labelled(volume: &Value, node: &str) -> bool {
    volume["metadata"]["labels"][NODE_LABEL] == node
}

/// The volume's side decides, since whoever writes a claim can name any volume in it.
async fn is_bound_here(api: &Api, node: &str, volume: &Value) -> Result<bool, Failure> {
    let holder = &volume["spec"]["claimRef"];
    let key = ObjectKey::new(text(&holder["namespace"]), text(&holder["name"]));
    if key.namespace.is_empty() || key.name.is_empty() {
        return Ok(false);
    }
    let claim = api.objects.find_value(&PERSISTENT_VOLUME_CLAIM, &key).await?;
    Ok(claim.is_some_and(|claim| claim["metadata"]["uid"] == holder["uid"])
        && is_used(api, node, &PERSISTENT_VOLUME_CLAIM, &key).await?)
}

async fn is_used(api: &Api, node: &str, kind: &Kind, key: &ObjectKey) -> Result<bool, Failure> {
    let mut pages = api.objects.pages(&POD, range(&POD, &ObjectKey::new(&key.namespace, "")), None, None);
    while let Some(page) = pages.next(Pages::SIZE).await? {
        for (_, pod) in page {
            let spec = &pod.value()?["spec"];
            if spec["nodeName"] == node && names_used(spec, kind).contains(&key.name.as_str()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The Secrets, the ConfigMaps or the claims that a pod names.
fn names_used<'a>(spec: &'a Value, kind: &Kind) -> Vec<&'a str> {
    if *kind == PERSISTENT_VOLUME_CLAIM {
        let volumes = items(&spec["volumes"]).iter();
        return volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()).collect();
    }
    let (word, in_volume) = if *kind == SECRET { ("secret", "secretName") } else { ("configMap", "name") };
    let mut names = Vec::new();
    for volume in items(&spec["volumes"]) {
        names.push(&volume[word][in_volume]);
        names.extend(items(&volume["projected"]["sources"]).iter().map(|source| &source[word]["name"]));
    }
    for container in ["initContainers", "containers", "ephemeralContainers"].iter().flat_map(|list| items(&spec[list]))
    {
        names.extend(items(&container["envFrom"]).iter().map(|source| &source[format!("{word}Ref")]["name"]));
        names.extend(
            items(&container["env"]).iter().map(|variable| &variable["valueFrom"][format!("{word}KeyRef")]["name"]),
        );
    }
    if *kind == SECRET {
        names.extend(items(&spec["imagePullSecrets"]).iter().map(|secret| &secret["name"]));
    }
    names.into_iter().filter_map(Value::as_str).collect()
}
