//! From the name of a claim to a place on this machine.

use std::{path::PathBuf, sync::Arc, time::Duration};

use coracle_client::{Object, ObjectKey, Typed, retry::Backoff};
use coracle_clock::Watched;
use coracle_model::placement::term_matches;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::is_provisioned;
use crate::node::{Context, Options};

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
const PATIENCE: Duration = Duration::from_secs(15);
/// The fields of a volume's spec that are not its source.
const GENERAL: &str = "accessModes capacity claimRef mountOptions nodeAffinity persistentVolumeReclaimPolicy \
    storageClassName volumeAttributesClassName volumeMode";

/// What a claim is bound to. It is part of a pod's record, and holds for the pod's life.
#[derive(Clone, Serialize, Deserialize)]
pub struct Binding {
    /// The PersistentVolume's name.
    pub volume: String,
    pub place: Place,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Place {
    /// The machine's folder for a volume of that name.
    Provisioned,
    Local(PathBuf),
    /// With its type.
    HostPath(PathBuf, Option<String>),
}

/// None until the first answer. An error says why the claim cannot be mounted yet.
pub type Finding = Option<Result<Binding, String>>;

/// Asks until the claim can be mounted. A watch would not do: the node may not read a volume before it is bound.
pub async fn resolve(context: Arc<Context>, claim: ObjectKey, latest: Arc<Watched<Finding>>) {
    let mut relinks = context.relinked.subscribe();
    for failures in 1..u32::MAX {
        let outcome = look_up(&context.options, &claim).await;
        let is_done = outcome.is_ok();
        latest.send_modify(|latest| *latest = Some(outcome));
        if is_done {
            return;
        }
        let _ = timeout(RETRY.after(failures), relinks.changed()).await;
    }
}

async fn look_up(options: &Options, key: &ObjectKey) -> Result<Binding, String> {
    let what = format!("persistentvolumeclaim {:?}", key.name);
    let claim: PersistentVolumeClaim = fetch(options, key, &what).await?;
    if claim.metadata.deletion_timestamp.is_some() {
        return Err(format!("{what} is being deleted"));
    }
    let is_bound = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let name = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).filter(|it| is_bound && !it.is_empty());
    let name = name.ok_or_else(|| format!("{what} is not bound to a volume"))?;

    let what = format!("persistentvolume {name:?}");
    let volume: PersistentVolume = fetch(options, &ObjectKey::cluster(name), &what).await?;
    let is_mutual = |spec: &&PersistentVolumeSpec| {
        spec.claim_ref.as_ref().is_some_and(|holder| holder.uid.as_deref() == Some(claim.uid()))
    };
    let spec = volume.spec.as_ref().filter(is_mutual).ok_or_else(|| format!("{what} is not bound to this claim"))?;
    let place = place(&volume, spec).map_err(|why| format!("{what} {why}"))?;
    if let Some(required) = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref()) {
        let node: Node = fetch(options, &ObjectKey::cluster(&options.name), "this node").await?;
        if !required.node_selector_terms.iter().any(|term| term_matches(term, &node)) {
            return Err(format!("the node affinity of {what} does not admit node {:?}", options.name));
        }
    }
    Ok(Binding { volume: name.to_owned(), place })
}

fn place(volume: &PersistentVolume, spec: &PersistentVolumeSpec) -> Result<Place, String> {
    let absolute = |path: &str| PathBuf::from("/").join(path);
    if spec.volume_mode.as_deref() == Some("Block") {
        Err("has volumeMode Block, and coracle provides no block volumes".into())
    } else if is_provisioned(volume) {
        Ok(Place::Provisioned)
    } else if let Some(local) = &spec.local {
        Ok(Place::Local(absolute(&local.path)))
    } else if let Some(host_path) = &spec.host_path {
        Ok(Place::HostPath(absolute(&host_path.path), host_path.type_.clone()))
    } else {
        let fields = serde_json::json!(spec);
        let mut names = fields.as_object().into_iter().flat_map(|fields| fields.keys());
        let source = names.find(|name| !GENERAL.split(' ').any(|general| general == *name));
        let source = source.map_or("none", String::as_str);
        Err(format!("has the source {source}, and coracle mounts only local and hostPath volumes"))
    }
}

async fn fetch<K: Typed>(options: &Options, key: &ObjectKey, what: &str) -> Result<K, String> {
    match timeout(PATIENCE, options.client.get(key)).await {
        Ok(Ok(found)) => found.ok_or_else(|| format!("{what} not found")),
        Ok(Err(error)) if error.code() == Some(403) => {
            Err(format!("{what} is missing, or not bound for any pod of this node"))
        }
        Ok(Err(error)) => Err(format!("the server has not given {what}: {error}")),
        Err(_) => Err(format!("the server has not given {what}")),
    }
}
