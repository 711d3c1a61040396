//! What can be wrong with the settings or the data folder, found before anything is started.

use std::{
    io::ErrorKind,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use tokio::net::TcpListener;

use crate::{
    Fatal,
    cli::ServerOptions,
    data_dir::{DATABASE, DATASTORE_MARK, DataDir, MANIFESTS, Role},
};

/// A change of flags must never make an empty cluster out of a full one.
pub fn backend(options: &ServerOptions, data: &DataDir) -> Result<(), Fatal> {
    let (folder, has) = (data.path().display(), |name| data.join(name).exists());
    Err(Fatal(match options.datastore.is_given() {
        true if has(DATABASE) => format!(
            "the cluster of {folder} is in its {DATABASE}, not in etcd; leave out --datastore, or move it with \
             `coracle backup FILE` and `coracle restore --force --datastore URL FILE`"
        ),
        false if has(DATASTORE_MARK) => format!(
            "the cluster of {folder} is in etcd; give --datastore, or move it here with `coracle backup FILE` and \
             `coracle restore --force FILE`"
        ),
        false if options.token_file.is_some() && !has(DATABASE) => {
            "--token-file is for joining a cluster; add --datastore to be one of its servers, run as an agent with \
             --server, or leave it out to start a new cluster"
                .into()
        }
        _ => return Ok(()),
    }))
}

pub fn networks(ServerOptions { pod_cidr, service_cidr, .. }: &ServerOptions) -> Result<(), Fatal> {
    let shared_bits = (pod_cidr.address.to_bits() ^ service_cidr.address.to_bits()).leading_zeros();
    if shared_bits < pod_cidr.prefix_length.min(service_cidr.prefix_length).into() {
        return Ok(());
    }
    Err(Fatal(format!("the networks {pod_cidr} and {service_cidr} overlap; change --pod-cidr or --service-cidr")))
}

/// A folder that cannot be read is a mistake at the first start. Later it may be a disk that is missing, and the cluster
/// must come up without it.
pub fn manifests_folder(chosen: Option<&Path>, data: &DataDir) -> Result<PathBuf, Fatal> {
    let Some(folder) = chosen else {
        // If this fails, reading the folder says why.
        let _ = coracle_files::ensure_folder(&data.join(MANIFESTS));
        return Ok(data.join(MANIFESTS));
    };
    match std::fs::read_dir(folder) {
        Err(error) if !Role::Server.owns(data.path()) => Err(Fatal(format!(
            "cannot read the manifests folder {}: {error}; create it, or name another with --manifests",
            folder.display()
        ))),
        _ => Ok(std::path::absolute(folder)?),
    }
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, Fatal> {
    TcpListener::bind(address).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that uses the port, or choose another with --listen",
            ErrorKind::PermissionDenied => "run as root, or choose a port above 1023 with --listen",
            _ => "give --listen an address of this machine, or 0.0.0.0",
        };
        Fatal(format!("cannot listen on {address}: {error}; {remedy}"))
    })
}
