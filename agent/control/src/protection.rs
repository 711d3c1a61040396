//! Keeps a claim from vanishing while a pod uses it, and a volume while it is bound.
//!
//! Admission gives each a finalizer. These controllers put it back if it is taken from a live object, and remove it
//! from a deleted one that is free. A stale cache must not cost data, so the server has the last word on what is free.

use async_trait::async_trait;
use coracle_client::{
    Error, Object, Query, Write,
    cache::{Change, Target, View},
};
use coracle_model::{
    Kind,
    kinds::{CLAIM_PROTECTION, PERSISTENT_VOLUME, PERSISTENT_VOLUME_CLAIM, POD, VOLUME_PROTECTION},
};
use k8s_openapi::api::core::v1::{Pod, Volume};
use serde_json::{Value, json};

use crate::driver::{Controller, Turn};

pub struct ClaimProtection;

#[async_trait]
impl Controller for ClaimProtection {
    fn name(&self) -> &'static str {
        "persistentvolumeclaim-protection-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        observe_own(&PERSISTENT_VOLUME_CLAIM, CLAIM_PROTECTION, change, enqueue);
        // After a fresh list, a pod that only the server had told of may have come and gone.
        if *change.kind == POD && change.new.as_ref().is_none_or(|pod| pod.is_deleting()) {
            for claim in view.objects(&PERSISTENT_VOLUME_CLAIM).filter(|claim| claim.is_deleting()) {
                if change.latest().is_none_or(|pod| pod.namespace() == claim.namespace()) {
                    enqueue(Target { kind: &PERSISTENT_VOLUME_CLAIM, key: claim.key() });
                }
            }
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let Some(claim) = turn.context.cache.view().object(target.kind, &target.key).cloned() else { return Ok(()) };
        let Some(write) = toggle(target.kind, &*claim, CLAIM_PROTECTION) else { return Ok(()) };
        if claim.is_deleting() {
            if turn.context.cache.view().in_namespace::<Pod>(claim.namespace()).any(|pod| uses(&pod, &*claim)) {
                return Ok(());
            }
            let neighbours = Query { namespace: claim.namespace().to_owned(), ..Query::default() };
            if turn.context.client.list::<Pod>(&neighbours).await?.items.iter().any(|pod| uses(pod, &*claim)) {
                return Ok(());
            }
        }
        turn.write_if_present(&write).await
    }
}

pub struct VolumeProtection;

#[async_trait]
impl Controller for VolumeProtection {
    fn name(&self) -> &'static str {
        "persistentvolume-protection-controller"
    }

    fn observe(&self, change: &Change, _: &View, enqueue: &mut dyn FnMut(Target)) {
        observe_own(&PERSISTENT_VOLUME, VOLUME_PROTECTION, change, enqueue);
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let Some(volume) = turn.context.cache.view().object(target.kind, &target.key).cloned() else { return Ok(()) };
        let Some(write) = toggle(target.kind, &*volume, VOLUME_PROTECTION) else { return Ok(()) };
        if volume.is_deleting() {
            let whole: Option<Value> = turn.context.client.get_as(target.kind, &target.key).await?;
            if whole.is_none_or(|whole| whole["status"]["phase"] == "Bound") {
                return Ok(());
            }
        }
        turn.write_if_present(&write).await
    }
}

/// A live object without the finalizer, or a deleted one with it.
fn is_unsettled(object: &dyn Object, finalizer: &str) -> bool {
    object.is_deleting() == object.has_finalizer(finalizer)
}

fn observe_own(kind: &'static Kind, finalizer: &str, change: &Change, enqueue: &mut dyn FnMut(Target)) {
    if let Some(object) = change.new.as_deref().filter(|object| change.kind == kind && is_unsettled(*object, finalizer))
    {
        enqueue(Target { kind, key: object.key() });
    }
}

/// The write that adds or removes the finalizer of an unsettled object, unless the object has changed since.
fn toggle(kind: &'static Kind, object: &dyn Object, finalizer: &str) -> Option<Write> {
    is_unsettled(object, finalizer).then(|| {
        let others = object.finalizers().iter().map(String::as_str).filter(|held| *held != finalizer);
        let finalizers: Vec<_> = others.chain((!object.is_deleting()).then_some(finalizer)).collect();
        let metadata = json!({"resourceVersion": object.meta().resource_version, "finalizers": finalizers});
        Write::merge(kind, object.key(), &json!({"metadata": metadata}))
    })
}

/// A pod holds its claims from when it gets a node until it is gone, even if it has finished. The claim of an ephemeral
/// volume is let go once the pod has shut down, since the pod's deletion may be waiting for it.
fn uses(pod: &Pod, claim: &dyn Object) -> bool {
    let Some(spec) = pod.spec.as_ref().filter(|spec| spec.node_name.is_some()) else { return false };
    let has_shut_down = pod.is_deleting() && pod.metadata.deletion_grace_period_seconds == Some(0);
    let is_own = |volume: &Volume| {
        claim.name() == format!("{}-{}", pod.name(), volume.name)
            && claim.controller().is_some_and(|owner| owner.uid == pod.uid())
    };
    spec.volumes.iter().flatten().any(|volume| match &volume.persistent_volume_claim {
        Some(source) => source.claim_name == claim.name(),
        None => volume.ephemeral.is_some() && !has_shut_down && is_own(volume),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

    use super::*;
    use crate::testing::{Cluster, pod};

    fn claim(metadata: Value) -> PersistentVolumeClaim {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn mounting(claim: &str) -> Value {
        json!([{"name": "v", "persistentVolumeClaim": {"claimName": claim}}])
    }

    #[test]
    fn a_claim_is_used_by_the_scheduled_pods_that_name_or_own_it() {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u", "controller": true});
        let claim = claim(json!({"name": "p-v", "ownerReferences": [owner]}));
        let with = |volumes: Value| pod("p").metadata("uid", "u").spec("volumes", volumes);
        let (named, ephemeral) = (|| with(mounting("p-v")), || with(json!([{"name": "v", "ephemeral": {}}])).on("n"));
        let deleted = |mut pod: Pod, grace| {
            pod.metadata.deletion_timestamp = serde_json::from_value(json!("2030-01-01T00:00:00Z")).unwrap();
            pod.metadata.deletion_grace_period_seconds = Some(grace);
            pod
        };
        for (case, pod, used) in [
            ("scheduled", named().on("n").build(), true),
            ("not scheduled", named().build(), false),
            ("finished", named().on("n").status("phase", "Succeeded").build(), true),
            ("shut down", deleted(named().on("n").build(), 0), true),
            ("another claim", with(mounting("other")).on("n").build(), false),
            ("ephemeral", ephemeral().build(), true),
            ("ephemeral, of a namesake", ephemeral().metadata("uid", "other").build(), false),
            ("ephemeral, shutting down", deleted(ephemeral().build(), 30), true),
            ("ephemeral, shut down", deleted(ephemeral().build(), 0), false),
        ] {
            assert_eq!(uses(&pod, &claim), used, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_deleted_claim_outlasts_its_pod_even_if_the_cache_has_not_seen_the_pod() {
        let mut cluster = Cluster::start().await;
        cluster.drive(ClaimProtection);
        cluster.faults.hold_watches("pods");
        cluster.create(pod("p").on("n").spec("volumes", mounting("used")).build()).await;
        for name in ["used", "free"] {
            cluster.create(claim(json!({"name": name, "namespace": "default"}))).await;
            cluster.delete::<PersistentVolumeClaim>(name).await;
        }
        cluster.settle().await;
        let left = cluster.list::<PersistentVolumeClaim>().await;
        assert_eq!(left.iter().map(Object::name).collect::<Vec<_>>(), ["used"]);

        cluster.faults.heal();
        cluster.faults.forget_calls();
        cluster.run_for(Duration::from_secs(3600)).await;
        assert_eq!(cluster.faults.writes().len(), 0);
        cluster.delete_now::<Pod>("p").await;
        cluster.settle().await;
        assert!(cluster.list::<PersistentVolumeClaim>().await.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_volume_gets_its_finalizer_back_and_keeps_it_while_it_is_bound() {
        let mut cluster = Cluster::start().await;
        cluster.drive(VolumeProtection);
        let spec =
            json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/a"}});
        let volume = serde_json::from_value(json!({"metadata": {"name": "v"}, "spec": spec})).unwrap();
        cluster.create::<PersistentVolume>(volume).await;
        cluster.patch::<PersistentVolume>("v", json!({"metadata": {"finalizers": ["example.com/own"]}})).await;
        cluster.patch_status::<PersistentVolume>("v", json!({"phase": "Bound"})).await;
        cluster.settle().await;
        cluster.delete::<PersistentVolume>("v").await;
        cluster.settle().await;
        assert_eq!(cluster.get::<PersistentVolume>("v").await.finalizers(), ["example.com/own", VOLUME_PROTECTION]);

        cluster.patch_status::<PersistentVolume>("v", json!({"phase": "Released"})).await;
        cluster.settle().await;
        assert_eq!(cluster.get::<PersistentVolume>("v").await.finalizers(), ["example.com/own"]);
    }
}
