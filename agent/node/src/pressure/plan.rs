//! Which pod must go, and what it is told. Pure.

use std::cmp::Reverse;

use coracle_model::{pod::PodExt, quantity::Quantity, resources::Resources};
use k8s_openapi::api::core::v1::{Container, Pod};

use super::Resource;
use crate::{admission::is_critical, machine::Level, pod::spec};

/// What a pod uses of one resource.
pub struct Holder<'a> {
    pub pod: &'a Pod,
    /// Of the running containers, by name.
    pub containers: Vec<(&'a str, u64)>,
    /// In emptyDirs on disk.
    pub volumes: u64,
}

impl Holder<'_> {
    pub fn total(&self) -> u64 {
        self.containers.iter().fold(self.volumes, |sum, (_, used)| sum.saturating_add(*used))
    }

    fn used_by(&self) -> impl Iterator<Item = (&Container, u64)> {
        let spec = spec(self.pod);
        spec.containers.iter().chain(spec.init_containers.iter().flatten()).filter_map(|container| {
            self.containers.iter().find(|(name, _)| *name == container.name).map(|(_, used)| (container, *used))
        })
    }
}

/// How much of a disk must be freed. It is never a trifle, or a disk that something else filled to just beyond the
/// threshold would cost a pod its life for a few lines of log.
pub fn need(resource: Resource, level: Level) -> u64 {
    let threshold = resource.threshold(level.capacity);
    threshold.saturating_sub(level.available).saturating_add(level.overdrawn).max(threshold / 4)
}

/// The next pod to evict, in Kubernetes' order: use above the request, then the lowest priority, then the largest excess.
///
/// For a disk, the first pods in that order that together free enough are taken, less those that make no difference.
pub fn victim<'a>(resource: Resource, level: Level, holders: &'a [Holder<'a>]) -> Option<&'a Holder<'a>> {
    let mut ranked: Vec<_> = holders.iter().filter(|it| !is_critical(it.pod) && it.total() > 0).collect();
    ranked.sort_by_cached_key(|holder| {
        let request = Resources::of_pod(spec(holder.pod)).get(resource.name());
        let excess = i128::from(holder.total()) - i128::from(request);
        (excess <= 0, holder.pod.priority(), Reverse(excess))
    });
    if !resource.is_on_disk() {
        return ranked.first().copied();
    }
    let (need, mut freed) = (need(resource, level), 0u64);
    let last = ranked.iter().position(|holder| {
        freed = freed.saturating_add(holder.total());
        freed >= need
    })?;
    // Those that would have gone last are spared first.
    let mut spare = freed - need;
    let needed = ranked[..=last].iter().rev().filter(|holder| {
        let left = spare.checked_sub(holder.total());
        spare = left.unwrap_or(spare);
        left.is_none()
    });
    needed.fold(None, |_, earlier| Some(*earlier))
}

pub fn message(resource: Resource, level: Level, victim: &Holder) -> String {
    let (name, is_bytes) = (resource.name(), matches!(resource, Resource::Memory | Resource::Disk));
    let amount = |count: u64| if is_bytes { bytes(count) } else { count.to_string() };
    let (threshold, available) = (amount(resource.threshold(level.capacity)), amount(level.available));
    let mut message =
        format!("The node was low on resource: {name}. Threshold quantity: {threshold}, available: {available}. ");
    for (container, used) in victim.used_by().filter(|_| is_bytes) {
        let requests = container.resources.as_ref().and_then(|resources| resources.requests.as_ref());
        let request = Resources::from_list(requests).get(name).unsigned_abs();
        if used > request {
            let (container, used, request) = (&container.name, bytes(used), bytes(request));
            message += &format!(
                "Container {container} was using {used}, request is {request}, has larger consumption of {name}. "
            );
        }
    }
    message
}

fn bytes(count: u64) -> String {
    Quantity::binary(count.try_into().unwrap_or(i64::MAX)).to_string()
}

fn limits(container: &Container) -> Resources {
    Resources::from_list(container.resources.as_ref().and_then(|resources| resources.limits.as_ref()))
}

/// The sum of the containers' `ephemeral-storage` limits, if they have any and the pod can be evicted.
pub fn storage_limit(pod: &Pod) -> Option<u64> {
    let limit = Resources::peak(spec(pod), &limits).get(Resource::Disk.name());
    (limit > 0 && !is_critical(pod)).then_some(limit.unsigned_abs())
}

/// The message for a pod that uses more of the disk than it or one of its containers may.
pub fn broken_limit(holder: &Holder) -> Option<String> {
    let limit = storage_limit(holder.pod)?;
    if holder.total() > limit {
        let limit = bytes(limit);
        return Some(format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}. "));
    }
    holder.used_by().find_map(|(container, used)| {
        let (name, limit) = (&container.name, limits(container).get(Resource::Disk.name()).unsigned_abs());
        (limit > 0 && used > limit)
            .then(|| format!("Container {name} exceeded its local ephemeral storage limit \"{}\". ", bytes(limit)))
    })
}
