//! One pod: its state, the pure functions that decide and describe, and the worker that acts.

mod conditions;
mod container;
mod environment;
mod files;
mod plan;
mod probe;
mod recovery;
mod reporter;
mod sandbox;
mod starting;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod upkeep;
mod worker;

use std::sync::LazyLock;

use coracle_clock::Instant;
use coracle_model::support::HOST_CLASS;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodSpec, PodStatus};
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

/// In the order in which they start. A container's index here never changes.
fn containers(pod: &Pod) -> impl Iterator<Item = (Role, &Container)> {
    let role = |container: &Container| {
        if container.restart_policy.as_deref() == Some("Always") { Role::Sidecar } else { Role::Init }
    };
    let early = spec(pod).init_containers.iter().flatten().map(move |container| (role(container), container));
    early.chain(spec(pod).containers.iter().map(|container| (Role::Main, container)))
}

fn image_of(container: &Container) -> &str {
    container.image.as_deref().unwrap_or_default()
}

pub fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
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
