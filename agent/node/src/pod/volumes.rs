//! Provides a pod's volumes on the machine. Those whose files the node writes are made by `supply`.

use std::{
    io,
    path::{Path, PathBuf},
};

use coracle_client::Object;
use coracle_runtime::Propagation;
use k8s_openapi::api::core::v1::{Pod, Volume};

use super::{
    fs_group,
    limits::{bytes, memory_limit},
    mount_lists,
    mounts::propagation,
    projection::is_projected,
    spec,
};
use crate::{
    EmptyDir, HostPathType, Ownership,
    claims::{Binding, Place},
    node::Context,
    record::PodRecord,
};

pub async fn ensure_volume(context: &Context, record: &PodRecord, volume: &Volume) -> io::Result<PathBuf> {
    let (pod, machine) = (&*record.pod, &context.options.machine);
    if is_projected(volume) {
        return Ok(machine.volume_path(pod.uid(), &volume.name));
    }
    if let Some(host_path) = &volume.host_path {
        let path = Path::new("/").join(&host_path.path);
        return machine.ensure_host_path(&path, host_path_type(host_path.type_.as_deref())).await.map(|()| path);
    }
    if let Some(source) = &volume.persistent_volume_claim {
        let binding =
            record.claims.get(&source.claim_name).ok_or_else(|| io::Error::other("its claim is not bound"))?;
        return ensure_persistent(context, pod, binding, source.read_only == Some(true)).await;
    }
    let in_memory = volume.empty_dir.as_ref().filter(|dir| dir.medium.as_deref() == Some("Memory"));
    let memory_bytes = in_memory.map(|dir| {
        let limits = [dir.size_limit.as_ref().and_then(|limit| bytes(&limit.0)), memory_limit(pod)];
        limits.into_iter().flatten().fold(context.facts.memory_bytes, u64::min)
    });
    let mut uses = mount_lists(pod).flatten();
    let is_shared = uses.any(|mount| mount.name == volume.name && propagation(mount) != Propagation::None);
    machine.ensure_empty_dir(pod.uid(), &volume.name, EmptyDir { memory_bytes, group: fs_group(pod), is_shared }).await
}

async fn ensure_persistent(context: &Context, pod: &Pod, binding: &Binding, read_only: bool) -> io::Result<PathBuf> {
    let (Binding { volume, place }, machine) = (binding, &context.options.machine);
    let path = match place {
        Place::HostPath(path, kind) => {
            return machine.ensure_host_path(path, host_path_type(kind.as_deref())).await.map(|()| path.clone());
        }
        Place::Provisioned => machine.ensure_provisioned(volume).await?,
        Place::Local(path) => {
            let why = format!("the path {} of persistentvolume {volume:?} is not an existing folder", path.display());
            machine.ensure_host_path(path, HostPathType::Directory).await.map_err(|_| io::Error::other(why))?;
            path.clone()
        }
    };
    // As in Kubernetes, only the first mount changes the files, and a file system without owners does not stop the pod.
    if let Some(group) = fs_group(pod).filter(|_| !read_only && !context.shelf.users.is_mounted(volume)) {
        let policy = spec(pod).security_context.as_ref().and_then(|it| it.fs_group_change_policy.as_deref());
        let how = Ownership { group, trusts_top: policy == Some("OnRootMismatch") };
        if let Err(error) = machine.set_group(&path, how).await {
            let message = format!("not all of persistentvolume {volume:?} could be given to group {group}: {error}");
            context.options.recorder.warning(pod, "FailedVolumeOwnership", message);
        }
    }
    Ok(path)
}

fn host_path_type(name: Option<&str>) -> HostPathType {
    match name.unwrap_or_default() {
        "Directory" => HostPathType::Directory,
        "DirectoryOrCreate" => HostPathType::DirectoryOrCreate,
        "File" => HostPathType::File,
        "FileOrCreate" => HostPathType::FileOrCreate,
        "Socket" => HostPathType::Socket,
        "CharDevice" => HostPathType::CharDevice,
        "BlockDevice" => HostPathType::BlockDevice,
        _ => HostPathType::Unchecked,
    }
}
