//! Persistent volumes: finding what a pod's claims are bound to, and erasing the folders of provisioned volumes.
//!
//! A folder is erased only on the server's present word that its volume is released, is being deleted and has the
//! policy Delete. The finalizer goes afterwards, so an erasure that is cut short is done again. A volume that the
//! server does not have means nothing: the server may have been restored from an older backup.

mod binding;
#[cfg(test)]
mod tests;
mod users;

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

pub use binding::{Binding, Finding, Place, resolve};
use coracle_client::{
    Object, ObjectKey, Query, Typed, Write,
    cache::{Cache, Source},
    retry::Backoff,
    transport::BoxError,
};
use coracle_clock::Instant;
use coracle_model::{
    names,
    volumes::{DATA_FINALIZER, FOLDER, NODE_LABEL, PROVISIONED_BY, PROVISIONER},
};
use k8s_openapi::api::core::v1::PersistentVolume;
use tokio::{sync::Notify, time::timeout};
pub use users::Users;

use crate::{node::Context, pod::sleep_until_some, record};

const RETRY: Backoff = Backoff::seconds(1, 60);
const PATIENCE: Duration = Duration::from_secs(30);

/// Runs for as long as the node is in the cluster.
pub async fn run(context: &Context) -> Infallible {
    let query = Query { labels: format!("{NODE_LABEL}={}", context.options.name), ..Query::default() };
    let cache = Cache::new(vec![Source::matching::<PersistentVolume>(query)]);
    tokio::select! {
        biased;
        never = context.follow(&cache) => never,
        never = reclaim_all(context, &cache) => never,
    }
}

async fn reclaim_all(context: &Context, cache: &Cache) -> Infallible {
    let bell = Arc::new(Notify::new());
    let ringer = bell.clone();
    cache.subscribe(move |_, _| ringer.notify_one());
    let (mut users, mut rounds) = (context.shelf.users.changes(), 0u32);
    loop {
        let due: Vec<_> = cache.view().all::<PersistentVolume>().filter(|volume| is_due(volume)).collect();
        rounds = if due.is_empty() { 0 } else { rounds.saturating_add(1) };
        for volume in &due {
            if let Err(error) = Box::pin(reclaim(context, volume)).await {
                tracing::warn!("PersistentVolume {}: cannot reclaim it, and will try again: {error}", volume.name());
            }
        }
        tokio::select! {
            biased;
            () = bell.notified() => {}
            () = users.changed(), if rounds > 0 => {}
            () = sleep_until_some((rounds > 0).then(|| Instant::now() + RETRY.after(rounds))) => {}
        }
    }
}

/// Leaves the volume as it is while a pod may use its data.
async fn reclaim(context: &Context, cached: &PersistentVolume) -> Result<(), BoxError> {
    let options = &context.options;
    if must_be_erased(cached) {
        let mut present = options.machine.pod_folders().await?;
        present.retain(|uid| record::is_uid(uid));
        if context.shelf.users.may_use(cached.name(), &claim_of(cached), &present) {
            return Ok(());
        }
        // The policy may have changed while the watch was cut off. If anything has, the watch will tell.
        let live = timeout(PATIENCE, options.client.get_metadata(PersistentVolume::kind(), &cached.key())).await??;
        if live.is_none_or(|live| (live.uid(), live.revision()) != (cached.uid(), cached.revision())) {
            return Ok(());
        }
        options.machine.erase_provisioned(cached.name()).await?;
        tracing::info!("PersistentVolume {}: erased its data, as its reclaim policy is Delete", cached.name());
    }
    let others = cached.finalizers().iter().map(String::as_str).filter(|&finalizer| finalizer != DATA_FINALIZER);
    let write = Write::set_metadata(PersistentVolume::kind(), cached, "finalizers", others.collect());
    match timeout(PATIENCE, options.client.write(&write)).await? {
        Err(error) if !error.is_stale() => Err(error.into()),
        _ => Ok(()),
    }
}

fn phase(volume: &PersistentVolume) -> Option<&str> {
    volume.status.as_ref()?.phase.as_deref()
}

fn is_due(volume: &PersistentVolume) -> bool {
    volume.metadata.deletion_timestamp.is_some()
        && volume.finalizers().iter().any(|finalizer| finalizer == DATA_FINALIZER)
        && phase(volume) != Some("Bound")
}

fn must_be_erased(volume: &PersistentVolume) -> bool {
    let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    is_provisioned(volume) && phase(volume) == Some("Released") && policy == Some("Delete")
}

fn claim_of(volume: &PersistentVolume) -> ObjectKey {
    let claim = volume.spec.as_ref().and_then(|spec| spec.claim_ref.clone()).unwrap_or_default();
    ObjectKey::new(claim.namespace.unwrap_or_default(), claim.name.unwrap_or_default())
}

/// One with the annotation but another path is somebody's own folder, which is neither made nor erased.
fn is_provisioned(volume: &PersistentVolume) -> bool {
    let maker = volume.metadata.annotations.as_ref().and_then(|annotations| annotations.get(PROVISIONED_BY));
    let local = volume.spec.as_ref().and_then(|spec| spec.local.as_ref());
    maker.is_some_and(|maker| maker == PROVISIONER)
        && names::dns_subdomain(volume.name()).is_empty()
        && local.is_some_and(|local| Path::new(&local.path) == Path::new(FOLDER).join(volume.name()))
}
