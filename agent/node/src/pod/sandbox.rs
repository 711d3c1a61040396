//! What a pod's containers share: volumes, namespaces, an address and the files that name things.

mod host_ports;

use coracle_client::{Object, transport::BoxError};
use k8s_openapi::api::core::v1::Pod;

use super::{
    files, has_own_network, is_host_class, isolation, mounted_volumes, state::Sources, volumes::ensure_volume,
};
use crate::{
    node::{Context, Options},
    record::PodRecord,
};

pub enum Failure {
    NoSubnet,
    /// The reason and the message of an Event.
    Refused(&'static str, String),
}

/// Safe to call again. Returns the pod's address too, if it has its own.
pub async fn prepare(context: &Context, record: &PodRecord) -> Result<(Sources, Option<String>), Failure> {
    let (pod, mut sources) = (&*record.pod, Sources::default());
    if is_host_class(pod) {
        return Ok((sources, None));
    }
    let (options, uid, place) = (&context.options, pod.uid(), *context.place.borrow());
    let subnet = if has_own_network(pod) { Some(place.pod_subnet.ok_or(Failure::NoSubnet)?) } else { None };

    for volume in mounted_volumes(pod) {
        let refused =
            |error| Failure::Refused("FailedMount", format!("cannot set up volume \"{}\": {error}", volume.name));
        sources.volumes.insert(volume.name.clone(), ensure_volume(context, record, volume).await.map_err(refused)?);
    }

    let refused = |error: &dyn std::fmt::Display| {
        Failure::Refused("FailedCreatePodSandBox", format!("Failed to create pod sandbox: {error}"))
    };
    let sandbox = options.oci.ensure_sandbox(&isolation::sandbox(pod)).await.map_err(|error| refused(&error))?;
    let mut address = None;
    if let Some((subnet, namespace)) = subnet.zip(sandbox.network_namespace) {
        let ports = host_ports::of(super::spec(pod)).map_err(|error| refused(&error))?;
        let own = options.network.ensure_attached(uid, &namespace, subnet).await.map_err(|error| refused(&error))?;
        if !ports.is_empty() {
            options.network.ensure_host_ports(uid, own, &ports).await.map_err(|error| refused(&error))?;
        }
        address = Some(own.to_string());
    }

    files::provide(context, pod, address.as_deref(), &mut sources).await.map_err(|error| refused(&error))?;
    Ok((sources, address))
}

/// For a pod that was found running, and so is not prepared again: its network's rules may have been flushed while
/// nobody watched them.
pub async fn resume(options: &Options, pod: &Pod, address: Option<&str>) {
    let address = address.and_then(|address| address.parse().ok());
    let (Some(address), Ok(ports)) = (address, host_ports::of(super::spec(pod))) else { return };
    if let Err(error) = options.network.ensure_host_ports(pod.uid(), address, &ports).await {
        options.recorder.warning(pod, "FailedCreatePodSandBox", error.to_string());
    }
}

/// Undoes [`prepare`], however far it got. The containers' logs stay.
pub async fn release(options: &Options, pod: &Pod) -> Result<(), BoxError> {
    if is_host_class(pod) {
        return Ok(());
    }
    if has_own_network(pod) {
        options.network.detach(pod.uid()).await?;
    }
    options.oci.remove_sandbox(pod.uid()).await?;
    Ok(options.machine.remove_pod_folder(pod.uid()).await?)
}
