//! The binder: it gives claims their volumes, makes local ones, and reclaims those whose claims are gone.
//!
//! A sync makes one write, whose echo brings the next sync. The cache may lag, and by a different amount for each
//! kind, so the server is asked about every other object on which that write rests.

mod bind;
pub(crate) mod fit;
pub mod local;
pub mod objects;
mod reclaim;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey, Propagation, Severity, Write,
    cache::{Change, Target, View},
};
use coracle_model::{
    Kind,
    kinds::{NODE, PERSISTENT_VOLUME, PERSISTENT_VOLUME_CLAIM, STORAGE_CLASS},
    volumes::{DATA_FINALIZER, NODE_LABEL},
};
use serde_json::json;

use self::objects::{
    BIND_COMPLETED, BOUND_BY_CONTROLLER, Claim, Class, Side, Volume, bound_volume, claimant, selected_node, volume_name,
};
use crate::{
    as_seen,
    driver::{Controller, Turn},
    workload::Memories,
};

#[derive(Default)]
pub(crate) struct Binder {
    /// Why each waiting claim was last said to wait. To say it again would be a write.
    told: Memories<String>,
}

#[async_trait]
impl Controller for Binder {
    fn name(&self) -> &'static str {
        "persistentvolume-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let (kind, latest) = (change.kind, change.latest());
        let is_node_gone = *kind == NODE && change.new.is_none();
        let is_node_new = *kind == NODE && change.old.is_none();
        let (is_claim, is_volume) = (*kind == PERSISTENT_VOLUME_CLAIM, *kind == PERSISTENT_VOLUME);
        if let Some(object) = latest.filter(|_| is_claim || is_volume) {
            enqueue(Target { kind, key: object.key() });
        }
        // After a fresh list there is no `latest`, and what only the server had told of may have come and gone.
        if is_volume || is_node_gone || is_node_new || *kind == STORAGE_CLASS {
            let is_changed = |name: &str| is_volume && latest.is_none_or(|volume| volume.name() == name);
            for claim in view.all::<Claim>().filter(|claim| bound_volume(claim).is_none_or(is_changed)) {
                enqueue(Target::of::<Claim>(claim.key()));
            }
        }
        if is_claim || is_node_gone {
            let is_concerned = |volume: &Arc<Volume>| match latest {
                Some(claim) if is_claim => claimant(volume).is_some_and(|(key, _)| key == claim.key()),
                _ => is_claim || volume.is_deleting(),
            };
            view.all::<Volume>().filter(is_concerned).for_each(|volume| enqueue(Target::of::<Volume>(volume.key())));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        match *target.kind == PERSISTENT_VOLUME {
            true => sync_volume(&target.key, turn).await,
            false => self.sync_claim(&target.key, turn).await,
        }
    }
}

impl Binder {
    async fn sync_claim(&self, key: &ObjectKey, turn: &Turn<'_>) -> Result<(), Error> {
        use bind::Step;
        let (claim, volumes, classes, node) = {
            let view = turn.context.cache.view();
            let Some(claim) = view.get::<Claim>(key) else {
                self.told.forget(key);
                return Ok(());
            };
            let node = selected_node(&claim).and_then(|name| view.object(&NODE, &ObjectKey::cluster(name)).cloned());
            (claim, view.all::<Volume>().collect::<Vec<_>>(), view.all::<Class>().collect::<Vec<_>>(), node)
        };
        let snapshot = bind::Snapshot {
            claim: &claim,
            volumes: volumes.iter().map(Arc::as_ref).collect(),
            classes: classes.iter().map(Arc::as_ref).collect(),
            selected_node_exists: node.is_some(),
        };
        let (claim, recorder) = (&*claim, &turn.context.recorder);
        let write = match bind::plan(&snapshot) {
            Step::Rest => {
                self.told.forget(key);
                return Ok(());
            }
            Step::Wait(severity, reason, message) => {
                self.tell(claim, severity, reason, message, turn);
                return Ok(());
            }
            // A volume that is given to a claim that has gone would be reclaimed.
            Step::Reserve(_) | Step::MarkVolumeBound(_) | Step::Provision(..)
                if !is_current(&PERSISTENT_VOLUME_CLAIM, key, Some(claim), turn).await? =>
            {
                return Ok(());
            }
            Step::Reserve(volume) => objects::reserve(volume, claim),
            Step::MarkVolumeBound(volume) => mark(volume, "Bound", None),
            Step::NameVolume(volume) => {
                if !is_current(&PERSISTENT_VOLUME, &volume.key(), Some(volume), turn).await? {
                    return Ok(());
                }
                name_volume(claim, volume)
            }
            Step::MarkBound(volume) => {
                let mut status = json!({"phase": "Bound", "accessModes": volume.modes()});
                if claim.phase() != "Bound" {
                    status["capacity"] = json!(volume.spec().capacity);
                }
                as_seen::merge_status(claim, status)
            }
            Step::MarkLost(reason, message) => {
                let name = volume_name(claim).unwrap_or_default();
                let cached = volumes.iter().find(|volume| volume.name() == name).map(|volume| &**volume as _);
                if is_current(&PERSISTENT_VOLUME, &ObjectKey::cluster(name), cached, turn).await? {
                    let status = json!({"phase": "Lost", "accessModes": null, "capacity": null});
                    turn.write_if_present(&as_seen::merge_status(claim, status)).await?;
                    recorder.warning(claim, reason, message);
                }
                return Ok(());
            }
            Step::SetClass(class) => as_seen::merge(claim, json!({"spec": {"storageClassName": class.name()}})),
            Step::Provision(class, node) => return self.provision(claim, class, node, turn).await,
            Step::AskProvisioner(class) => {
                let [new, old] = bind::PROVISIONER_KEYS;
                as_seen::merge(
                    claim,
                    json!({"metadata": {"annotations": {new: class.provisioner, old: class.provisioner}}}),
                )
            }
            Step::Unselect => {
                let node = ObjectKey::cluster(selected_node(claim).unwrap_or_default());
                if !is_current(&NODE, &node, None, turn).await? {
                    return Ok(());
                }
                objects::select_node(claim, None)
            }
        };
        turn.write_if_present(&write).await
    }

    async fn provision(&self, claim: &Claim, class: &Class, node: &str, turn: &Turn<'_>) -> Result<(), Error> {
        let (name, volume) = (local::name(claim), local::volume(claim, class, node));
        let outcome = turn.write(&Write::create_value(&PERSISTENT_VOLUME, ObjectKey::cluster(&name), &volume)).await;
        let (severity, reason, message) = match &outcome {
            Ok(_) => (Severity::Normal, "ProvisioningSucceeded", format!("Successfully provisioned volume {name}")),
            Err(error) if error.is_already_exists() => return outcome.map(drop),
            Err(error) => (Severity::Warning, "ProvisioningFailed", format!("cannot create volume {name}: {error}")),
        };
        self.tell(claim, severity, reason, message, turn);
        outcome.map(drop)
    }

    fn tell(&self, claim: &Claim, severity: Severity, reason: &'static str, message: String, turn: &Turn<'_>) {
        if self.told.edit(claim, |told| std::mem::replace(told, message.clone())) != message {
            turn.context.recorder.record(&PERSISTENT_VOLUME_CLAIM, claim, None, severity, reason, message);
        }
    }
}

async fn sync_volume(key: &ObjectKey, turn: &Turn<'_>) -> Result<(), Error> {
    use reclaim::Step;
    let (volume, claim, node, node_exists) = {
        let view = turn.context.cache.view();
        let Some(volume) = view.get::<Volume>(key) else { return Ok(()) };
        let claim = claimant(&volume).and_then(|(key, _)| view.get::<Claim>(&key));
        let node = ObjectKey::cluster(volume.label(NODE_LABEL).unwrap_or_default());
        let node_exists = view.object(&NODE, &node).is_some();
        (volume, claim, node, node_exists)
    };
    let (volume, claim) = (&*volume, claim.as_deref());
    let write = match reclaim::plan(volume, claim, node_exists) {
        Step::Rest => return Ok(()),
        _ if !knows_claim(volume, claim, turn).await? => return Ok(()),
        Step::Mark(phase) => mark(volume, phase, None),
        Step::Fail(reason, message) => {
            turn.write_if_present(&mark(volume, "Failed", Some(message))).await?;
            turn.context.recorder.warning(volume, reason, message);
            return Ok(());
        }
        Step::Unbind if volume.annotation(BOUND_BY_CONTROLLER).is_some() => as_seen::merge(
            volume,
            json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": null}}),
        ),
        // It may hold data, which must not fall to any claim but one of that name.
        Step::Unbind => as_seen::merge(volume, json!({"spec": {"claimRef": {"uid": null}}})),
        // A change to Retain that the cache has not seen yet makes this conflict.
        Step::Delete => Write::delete_unchanged(&PERSISTENT_VOLUME, volume, Propagation::Background),
        Step::LeaveData if !node_exists && !is_current(&NODE, &node, None, turn).await? => return Ok(()),
        Step::LeaveData => {
            let others = volume.finalizers().iter().filter(|held| *held != DATA_FINALIZER);
            as_seen::merge(volume, json!({"metadata": {"finalizers": others.collect::<Vec<_>>()}}))
        }
    };
    turn.write_if_present(&write).await
}

/// Whether the cache is right about the claim that the volume is bound to.
async fn knows_claim(volume: &Volume, cached: Option<&Claim>, turn: &Turn<'_>) -> Result<bool, Error> {
    let Some((key, Some(_))) = claimant(volume) else { return Ok(true) };
    is_current(&PERSISTENT_VOLUME_CLAIM, &key, cached.map(|claim| claim as _), turn).await
}

/// Whether the server has what the cache has, which may be nothing. If not, the news will bring another sync.
async fn is_current(kind: &Kind, key: &ObjectKey, cached: Option<&dyn Object>, turn: &Turn<'_>) -> Result<bool, Error> {
    // Users write these names, and one that no object can have must not be asked for.
    let is_name = |name: &str| coracle_model::names::dns_subdomain(name).is_empty();
    if !is_name(&key.name) || (kind.namespaced && !is_name(&key.namespace)) {
        return Ok(true);
    }
    let stored = turn.context.client.get_metadata(kind, key).await?;
    Ok(stored.map(|stored| stored.revision()) == cached.map(Object::revision))
}

fn mark(volume: &Volume, phase: &str, message: Option<&str>) -> Write {
    as_seen::merge_status(volume, json!({"phase": phase, "message": message}))
}

fn name_volume(claim: &Claim, volume: &Volume) -> Write {
    let mut annotations = json!({BIND_COMPLETED: "yes"});
    if volume_name(claim).is_none() {
        annotations[BOUND_BY_CONTROLLER] = json!("yes");
    }
    as_seen::merge(claim, json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume.name()}}))
}
