//! Removes images when their disk fills up, by Kubernetes' thresholds, but only those that nothing has a claim on.
//!
//! A device may not be able to pull an image a second time. So one that was imported stays, as does one that a pod
//! here uses or any workload of the cluster names, and while the server cannot say which those are, all of them do.

#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fs, io,
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use coracle_client::{
    Object,
    named_images::{self, hash, hash_named},
};
use coracle_runtime::image::{Space, StoredImage, spellings};
use http::{Request, Uri};
use tokio::time::{sleep, timeout};

use crate::{
    Node,
    node::Context,
    pod::container_statuses,
    record::{PodRecord, decode},
    reports::{Reports, snapshot},
};

const INTERVAL: Duration = Duration::from_secs(300);
/// In percent of the disk: collection starts above the first, and ends at the second.
const HIGH: u64 = 85;
const LOW: u64 = 80;
const YOUNG: Duration = Duration::from_secs(120);
/// Eviction waits for collection, and so must not wait long for a server that is away.
const PATIENCE: Duration = Duration::from_secs(15);

pub async fn run(context: &Context, reports: &Reports) -> Infallible {
    loop {
        sleep(INTERVAL).await;
        if is_above(context, HIGH).await {
            Box::pin(collect(context, reports, Some(LOW))).await;
        }
    }
}

/// Removes every image that may go, because the disk is under pressure.
pub async fn reclaim(context: &Context, reports: &Reports) {
    Box::pin(collect(context, reports, None)).await;
}

async fn is_above(context: &Context, percent: u64) -> bool {
    context.options.images.space().await.is_ok_and(|Space { capacity, available }| {
        u128::from(capacity.saturating_sub(available)) * 100 > u128::from(capacity) * u128::from(percent)
    })
}

async fn collect(context: &Context, reports: &Reports, goal: Option<u64>) {
    if let Err(cause) = try_collect(context, reports, goal).await {
        tracing::warn!("Node {}: cannot free space by removing images: {cause}", context.options.name);
    }
}

async fn try_collect(context: &Context, reports: &Reports, goal: Option<u64>) -> Result<(), String> {
    let images = &context.options.images;
    images.collect(None).await.map_err(|error| error.to_string())?;
    let mut spare = images.list().await.map_err(|error| error.to_string())?;
    let used = used_here(reports);
    spare.retain(|image| !image.is_imported && image.age >= YOUNG && !is_among(image, &used));
    if spare.is_empty() {
        return Ok(());
    }
    let named =
        named_in_cluster(context).await.map_err(|cause| format!("the server must say which are needed: {cause}"))?;
    spare.retain(|image| !is_among(image, &named));
    // Those that were not used since coracle started come first.
    spare.sort_by_key(|image| Reverse((image.idle.unwrap_or(Duration::MAX), image.age)));
    for image in spare {
        if let Some(goal) = goal
            && !is_above(context, goal).await
        {
            break;
        }
        // A pod may have come while the last one was removed.
        if !is_among(&image, &used_here(reports)) {
            images.collect(Some(&image.id)).await.map_err(|error| error.to_string())?;
            let name = image.tags.first().unwrap_or(&image.id);
            tracing::info!("Node {}: removed the unused image {name} to free space", context.options.name);
        }
    }
    Ok(())
}

fn is_among(image: &StoredImage, names: &BTreeSet<u64>) -> bool {
    let digest = image.id.rsplit('@').next().unwrap_or_default();
    let written = image.tags.iter().flat_map(|tag| spellings(tag));
    let own = [image.id.as_str(), digest].into_iter().chain(image.tags.iter().map(String::as_str));
    own.map(hash).chain(written.map(|name| hash(&name))).any(|name| names.contains(&name))
}

/// What this node's pods name, and what their containers were started from, which a tag may have left behind.
fn used_here(reports: &Reports) -> BTreeSet<u64> {
    let mut names = BTreeSet::new();
    for report in snapshot(reports) {
        if let Some(spec) = &report.pod.spec {
            let lasting = spec.containers.iter().chain(spec.init_containers.iter().flatten()).map(|it| &it.image);
            let images = lasting.chain(spec.ephemeral_containers.iter().flatten().map(|it| &it.image));
            names.extend(images.flatten().map(|image| hash_named(image)));
        }
        let containers = report.status.iter().chain(&report.pod.status).flat_map(container_statuses);
        names.extend(containers.map(|container| hash(&container.image_id)));
    }
    names
}

async fn named_in_cluster(context: &Context) -> Result<BTreeSet<u64>, String> {
    let mut request = Request::new(Bytes::new());
    *request.uri_mut() = Uri::from_static(named_images::PATH);
    let answer = timeout(PATIENCE, context.options.client.fetch(request)).await.map_err(|_| "it does not answer")?;
    serde_json::from_slice(&answer.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

impl Node {
    /// The ids of the images that unfinished pods use, each with one such pod. It only reads the records in a
    /// [`crate::LinuxMachine`]'s folder, so the node may be running. It blocks.
    pub fn images_in_use(folder: &Path) -> io::Result<BTreeMap<String, String>> {
        let mut users = BTreeMap::new();
        let entries = match fs::read_dir(folder.join("records")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(users),
            entries => entries?,
        };
        for entry in entries {
            let record = fs::read(entry?.path()).ok().and_then(|bytes| decode::<PodRecord>(&bytes).ok());
            if let Some(PodRecord { pod, histories, finished: false, .. }) = record {
                users.extend(histories.into_values().map(|history| (history.current.image_id, pod.key().to_string())));
            }
        }
        Ok(users)
    }
}
