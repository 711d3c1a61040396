//! One pod: its state, the pure functions that decide and describe, and the worker that acts.

mod conditions;
mod container;
mod disruption;
mod downward;
mod environment;
mod ephemeral;
mod files;
mod hooks;
mod isolation;
mod last_words;
mod limits;
mod mounts;
mod overflow;
mod plan;
mod probe;
mod projection;
mod pulling;
mod recovery;
mod reporter;
mod sandbox;
mod service_links;
mod starting;
mod state;
mod status;
mod stopping;
mod supply;
#[cfg(test)]
mod tests;
mod upkeep;
mod volumes;
mod worker;

use std::sync::LazyLock;

use coracle_clock::Instant;
use coracle_model::support::HOST_CLASS;
pub use isolation::forbidden_sysctl;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodSpec, PodStatus, Volume, VolumeMount};
pub use recovery::salvage;
pub use reporter::Report;
pub use worker::{Origin, Wanted, work};

/// What a container's id starts with in a status.
pub const ID_PREFIX: &str = "coracle://";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Init,
    /// An init container that keeps running.
    Sidecar,
    Main,
    Ephemeral,
}

impl Role {
    /// Whether it is listed under `initContainers`.
    fn is_early(self) -> bool {
        matches!(self, Self::Init | Self::Sidecar)
    }

    fn field(self) -> &'static str {
        match self {
            Self::Init | Self::Sidecar => "initContainers",
            Self::Main => "containers",
            Self::Ephemeral => "ephemeralContainers",
        }
    }
}

pub fn spec(pod: &Pod) -> &PodSpec {
    static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
    pod.spec.as_ref().unwrap_or(&EMPTY)
}

pub fn is_host_class(pod: &Pod) -> bool {
    spec(pod).runtime_class_name.as_deref() == Some(HOST_CLASS)
}

fn has_own_network(pod: &Pod) -> bool {
    !is_host_class(pod) && spec(pod).host_network != Some(true)
}

/// All but the ephemeral ones, in the order in which they start. A container's index here never changes.
fn containers(pod: &Pod) -> impl Iterator<Item = (Role, &Container)> {
    let role = |container: &Container| {
        if container.restart_policy.as_deref() == Some("Always") { Role::Sidecar } else { Role::Init }
    };
    let early = spec(pod).init_containers.iter().flatten().map(move |container| (role(container), container));
    early.chain(spec(pod).containers.iter().map(|container| (Role::Main, container)))
}

/// The mounts of each container that has any, ephemeral ones included.
fn mount_lists(pod: &Pod) -> impl Iterator<Item = &Vec<VolumeMount>> {
    let late = ephemeral::ephemeral_containers(pod).map(|container| &container.volume_mounts);
    containers(pod).map(|(_, container)| &container.volume_mounts).chain(late).flatten()
}

/// The volumes that some container mounts. The others are not provided.
fn mounted_volumes(pod: &Pod) -> impl Iterator<Item = &Volume> {
    let mounts = || mount_lists(pod).flatten();
    spec(pod).volumes.iter().flatten().filter(move |volume| mounts().any(|mount| mount.name == volume.name))
}

fn fs_group(pod: &Pod) -> Option<u32> {
    spec(pod).security_context.as_ref()?.fs_group?.try_into().ok()
}

fn image_of(container: &Container) -> &str {
    container.image.as_deref().unwrap_or_default()
}

pub fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses]
        .into_iter()
        .flatten()
        .flatten()
}

/// A task that was cancelled, by its owner or by a runtime that shuts down, has not failed.
pub fn pass_on_panic(failure: tokio::task::JoinError) {
    if let Ok(panic) = failure.try_into_panic() {
        std::panic::resume_unwind(panic);
    }
}

/// With no deadline, it sleeps for ever.
pub async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
