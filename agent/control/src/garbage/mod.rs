//! Garbage collection: an object goes with the last of its owners, and a deleted owner waits for or frees its dependents.
//!
//! The graph of owners is the cache's own index. Each kind's watch may lag by itself, so the cache is trusted to say
//! that something exists, but only the server to say that it does not.

mod plan;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use coracle_client::{
    Client, Error, Metadata, Object, Query, Severity, Write,
    cache::{Change, Target, View},
};
use coracle_model::{KINDS, Kind, kinds::EVENT};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;

use self::plan::{FOREGROUND, Fate, ORPHAN, Owner, Place, awaits, blocks, locate};
use crate::driver::{Controller, Turn};

pub struct GarbageCollector;

#[async_trait]
impl Controller for GarbageCollector {
    fn name(&self) -> &'static str {
        "garbage-collector-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let Some(latest) = change.latest() else { return after_relist(change.kind, view, enqueue) };
        let (old, new) = (change.old.as_deref(), change.new.as_deref());
        let owners_changed = old.map(Object::owners) != new.map(Object::owners);
        let cascade_changed = old.and_then(plan::cascade) != new.and_then(plan::cascade);
        if new.is_none() || cascade_changed {
            view.dependents(latest.uid()).for_each(|(dependent, _)| enqueue(dependent.clone()));
        }
        if new.is_some_and(|new| cascade_changed || owners_changed && !new.owners().is_empty()) {
            enqueue(Target { kind: change.kind, key: latest.key() });
        }
        if owners_changed {
            for reference in change.sides().flat_map(Object::owners) {
                if let Place::At(owner) = locate(reference, latest)
                    && view.object(owner.kind, &owner.key).is_some_and(|owner| awaits(&**owner, FOREGROUND))
                {
                    enqueue(owner);
                }
            }
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let Some(object) = turn.context.cache.view().object(target.kind, &target.key).cloned() else { return Ok(()) };
        match plan::cascade(&*object) {
            Some(ORPHAN) => orphan_dependents(target.kind, &*object, turn).await,
            Some(_) => release_if_unblocked(target.kind, &*object, turn).await,
            None if object.is_deleting() => Ok(()),
            None => follow_owners(target.kind, &*object, turn).await,
        }
    }
}

/// An owner that the cache does not keep, or a dependent that it never saw, may have gone without a word.
fn after_relist(listed: &'static Kind, view: &View, enqueue: &mut dyn FnMut(Target)) {
    for (kind, object) in view.everything() {
        if awaits(&**object, FOREGROUND) || object.owners().iter().any(|owner| owner.kind == listed.name) {
            enqueue(Target { kind, key: object.key() });
        }
    }
}

async fn follow_owners(kind: &'static Kind, object: &dyn Object, turn: &Turn<'_>) -> Result<(), Error> {
    let mut owners = Vec::new();
    for reference in object.owners() {
        owners.push(look_up(kind, object, reference, turn).await?);
    }
    let has_dependents = turn.context.cache.view().dependents(object.uid()).next().is_some();
    // Both writes name the version that was judged, since the object may have been adopted or orphaned meanwhile.
    let write = match plan::fate(object, &owners, has_dependents) {
        Fate::Keep => return Ok(()),
        Fate::KeepOnly(kept) => {
            let version = &object.meta().resource_version;
            let metadata = json!({"uid": object.uid(), "resourceVersion": version, "ownerReferences": kept});
            Write::merge(kind, object.key(), &json!({"metadata": metadata}))
        }
        Fate::Delete(propagation) => Write::delete_unchanged(kind, object, propagation),
    };
    turn.write_if_present(&write).await
}

async fn look_up(
    kind: &'static Kind,
    dependent: &dyn Object,
    reference: &OwnerReference,
    turn: &Turn<'_>,
) -> Result<Owner, Error> {
    let context = turn.context;
    let owner = match locate(reference, dependent) {
        Place::At(owner) => owner,
        Place::UnknownKind => return Ok(Owner::Holds),
        Place::OutOfScope => {
            let message = format!(
                "its owner {} {:?} is namespaced and cannot own a cluster-scoped object; remove that owner reference",
                reference.kind, reference.name
            );
            context.recorder.record(kind, dependent, None, Severity::Warning, "OwnerRefInvalidNamespace", message);
            return Ok(Owner::Holds);
        }
    };
    let cached = Owner::of(reference, context.cache.view().object(owner.kind, &owner.key).map(|owner| &**owner));
    if cached != Owner::Absent {
        return Ok(cached);
    }
    let live = context.client.get_metadata(owner.kind, &owner.key).await?;
    Ok(Owner::of(reference, live.as_ref().map(|live| live as &dyn Object)))
}

async fn orphan_dependents(kind: &'static Kind, owner: &dyn Object, turn: &Turn<'_>) -> Result<(), Error> {
    let removal = json!([{"$patch": "delete", "uid": owner.uid()}]);
    let mut outcome = Ok(());
    for (kind, dependent) in live_dependents(owner, &turn.context.client).await? {
        let patch = json!({"metadata": {"uid": dependent.uid(), "ownerReferences": removal}});
        outcome = outcome.and(turn.write_if_present(&Write::strategic(kind, dependent.key(), &patch)).await);
    }
    outcome?;
    turn.write_if_present(&Write::remove_finalizer(kind, owner, ORPHAN)).await
}

/// The dependents delete themselves, in their own syncs.
async fn release_if_unblocked(kind: &'static Kind, owner: &dyn Object, turn: &Turn<'_>) -> Result<(), Error> {
    let Some(cycle) = plan::unblocked(owner, &turn.context.cache.view()) else { return Ok(()) };
    let live = live_dependents(owner, &turn.context.client).await?;
    if live.iter().any(|(_, dependent)| blocks(dependent, owner) && !cycle.contains(dependent.uid())) {
        // The cache has yet to see that one, and will wake the owner when it does.
        return Ok(());
    }
    turn.write_if_present(&Write::remove_finalizer(kind, owner, FOREGROUND)).await
}

async fn live_dependents(owner: &dyn Object, client: &Client) -> Result<Vec<(&'static Kind, Metadata)>, Error> {
    let query = Query { metadata_only: true, ..Query::in_namespace(owner.namespace()) };
    let mut dependents = Vec::new();
    for &kind in KINDS.iter().filter(|&&kind| *kind != EVENT && (kind.namespaced || owner.namespace().is_empty())) {
        let mut each = |json: &[u8]| {
            let object: Metadata = serde_json::from_slice(json)?;
            if object.owners().iter().any(|reference| reference.uid == owner.uid()) {
                dependents.push((kind, object));
            }
            Ok(())
        };
        client.list_each(kind, &query, &mut each).await?;
    }
    Ok(dependents)
}
