//! Removes what pods without a worker have left on the machine.

use std::collections::BTreeSet;

use coracle_client::{retry::Backoff, transport::BoxError};

use crate::{
    node::{Context, Options},
    record,
};

/// For a removal that failed.
pub const RETRY: Backoff = Backoff::seconds(1, 300);

/// Tries until it has succeeded. `is_orphan` is asked after each listing, so a pod that comes meanwhile is safe.
///
/// `records` names those that could not be read; the others have workers.
pub async fn remove(context: &Context, records: &[String], is_orphan: &(dyn Fn(&str) -> bool + Sync)) {
    let mut failures = 0u32;
    while let Err(error) = sweep(&context.options, records, is_orphan).await {
        tracing::warn!("cannot remove what deleted pods left behind, and will try again: {error}");
        failures = failures.saturating_add(1);
        tokio::time::sleep(RETRY.after(failures)).await;
    }
}

async fn sweep(
    options: &Options,
    records: &[String],
    is_orphan: &(dyn Fn(&str) -> bool + Sync),
) -> Result<(), BoxError> {
    let orphans = |uids: Vec<String>| {
        uids.into_iter().filter(|uid| record::is_uid(uid) && is_orphan(uid)).collect::<BTreeSet<_>>()
    };
    for runtime in [&options.oci, &options.host] {
        for container in runtime.containers().await? {
            if record::parse_container_id(&container.id).is_some_and(|(uid, ..)| is_orphan(uid)) {
                runtime.remove(&container.id).await?;
            }
        }
    }
    // Links are found through sandboxes, which outlive them. The machine's other links may be another coracle's.
    for uid in orphans(options.oci.sandboxes().await?) {
        options.network.detach(&uid).await?;
        options.oci.remove_sandbox(&uid).await?;
    }
    for uid in orphans(options.machine.pod_folders().await?) {
        options.machine.remove_pod_folder(&uid).await?;
    }
    for uid in orphans(records.to_vec()) {
        options.machine.remove_record(&uid).await?;
    }
    Ok(())
}
