//! Where each container sees its pod's volumes and files. Nothing here does I/O.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use coracle_runtime::{Mount, Propagation};
use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};

use super::{
    environment::{Budget, Variables},
    projection::{AUTOMATIC_PREFIX, is_projected},
    spec,
    state::Sources,
};

/// Where the server mounts the token that it adds to every pod, and where that is in the many images that link
/// `/var/run` to `/run`.
const TOKEN_PLACES: [&str; 2] =
    ["/var/run/secrets/kubernetes.io/serviceaccount", "/run/secrets/kubernetes.io/serviceaccount"];

/// Whether a read-only mount is so all the way down. Every kernel that can run containers can do this.
pub fn is_recursive(mount: &VolumeMount) -> bool {
    matches!(mount.recursive_read_only.as_deref(), Some("IfPossible" | "Enabled"))
}

pub fn propagation(mount: &VolumeMount) -> Propagation {
    match mount.mount_propagation.as_deref() {
        Some("HostToContainer") => Propagation::HostToContainer,
        Some("Bidirectional") => Propagation::Bidirectional,
        _ => Propagation::None,
    }
}

/// Outer paths come before those inside them.
///
/// A mount inside a Bidirectional one would cover the machine's own files and outlast the pod. The runtime refuses it,
/// so those that the manifest did not ask for are left out.
pub fn mounts(
    pod: &Pod,
    container: &Container,
    sources: &Sources,
    variables: &Variables,
    read_only_root: bool,
) -> Result<Vec<Mount>, String> {
    let (mut mounts, mut budget) = (Vec::new(), Budget::default());
    let (mut token, mut has_machines_dev) = (None, false);
    for mount in container.volume_mounts.iter().flatten() {
        let source = sources.volumes.get(&mount.name).ok_or(format!("the pod has no volume \"{}\"", mount.name))?;
        let volume = spec(pod).volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let is_the_nodes = volume.is_some_and(is_projected);
        let claim = volume.and_then(|volume| volume.persistent_volume_claim.as_ref());
        let made = Mount {
            source: source.clone(),
            sub_path: sub_path(mount, variables, &mut budget)?,
            target: format!("/{}", mount.mount_path.trim_matches('/')),
            read_only: is_the_nodes || [mount.read_only, claim.and_then(|claim| claim.read_only)].contains(&Some(true)),
            is_recursive: is_recursive(mount),
            propagation: if is_the_nodes { Propagation::None } else { propagation(mount) },
        };
        has_machines_dev |= made.target == "/dev" && volume.is_some_and(|volume| volume.host_path.is_some());
        if is_the_nodes && mount.name.starts_with(AUTOMATIC_PREFIX) && made.target == TOKEN_PLACES[0] {
            token = Some(made);
        } else {
            mounts.push(made);
        }
    }
    let is_exposed = |place| mounts.iter().any(|mount| propagates(mount, place));
    if !TOKEN_PLACES.into_iter().any(is_exposed) {
        mounts.extend(token);
    }
    let files = sources.files.iter().map(|(target, source)| (*target, source, read_only_root));
    let log = container.termination_message_path.as_deref().zip(sources.termination_logs.get(&container.name));
    for (target, source, read_only) in files.chain(log.map(|(target, source)| (target, source, false))) {
        let target = format!("/{}", target.trim_matches('/'));
        // Its mount point would be left among the machine's devices.
        let litters = has_machines_dev && Path::new(&target).starts_with("/dev");
        if !litters && !mounts.iter().any(|mount| mount.target == target || propagates(mount, &target)) {
            mounts.push(Mount { source: source.clone(), target, read_only, ..Mount::default() });
        }
    }
    mounts.sort_by_key(|mount| mount.target.len());
    Ok(mounts)
}

fn propagates(outer: &Mount, target: &str) -> bool {
    outer.propagation == Propagation::Bidirectional && Path::new(target).starts_with(&outer.target)
}

/// Errors quote the path as it is written, since a variable may hold a Secret.
fn sub_path(mount: &VolumeMount, variables: &Variables, budget: &mut Budget) -> Result<Option<PathBuf>, String> {
    let (written, path) = match (mount.sub_path_expr.as_deref(), mount.sub_path.as_deref()) {
        (None | Some(""), None | Some("")) => return Ok(None),
        (None | Some(""), Some(path)) => (path, PathBuf::from(path)),
        (Some(expression), _) => {
            let mut missing = BTreeSet::new();
            let path = budget.expand_noting(expression, variables, &mut |name| _ = missing.insert(name.to_owned()))?;
            if !missing.is_empty() {
                return Err(format!("missing value for {}", Vec::from_iter(missing).join(", ")));
            }
            (expression, path.into())
        }
    };
    if path.is_absolute() {
        Err(format!("error SubPath `{written}` must not be an absolute path"))
    } else if path.components().any(|part| part == Component::ParentDir) {
        Err(format!("unable to provision SubPath `{written}`: must not contain '..'"))
    } else {
        Ok(Some(path))
    }
}
