//! `coracle backup` and `coracle restore`.

#[cfg(feature = "etcd")]
mod etcd;
mod format;
mod restore;
mod save;
mod swap;

use std::path::PathBuf;

use coracle_server::pki::{Authority, Credential};

use crate::{Fatal, cli::FolderOptions, credentials::AUTHORITY, data_dir, datastore::DatastoreOptions, session::print};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to make or replace. It holds every key and Secret, unencrypted
    #[arg(value_name = "FILE")]
    file: PathBuf,

    #[command(flatten)]
    folder: FolderOptions,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `coracle backup` made
    #[arg(value_name = "FILE")]
    file: PathBuf,

    #[command(flatten)]
    folder: FolderOptions,

    #[command(flatten)]
    datastore: DatastoreOptions,

    /// Replace the state and keys that the data folder has, which are kept in a folder inside it. With --datastore,
    /// also delete the cluster that etcd holds
    #[arg(long)]
    force: bool,
}

pub fn backup(BackupArgs { file, folder }: BackupArgs) -> Result<(), Fatal> {
    let objects = save::run(&data_dir::path(folder.data_dir)?, &file)?;
    print(&format!("Saved {objects} objects, the keys and the manifests to {}. Keep it secret.", file.display()))
}

pub fn restore(RestoreArgs { file, folder, datastore, force }: RestoreArgs) -> Result<(), Fatal> {
    let data = data_dir::path(folder.data_dir)?;
    let restore::Restored { objects, kept, remarks } = restore::run(&file, &data, &datastore, force)?;
    let next = if datastore.is_given() {
        "Start the server with this --datastore and the other settings that it had, and then the other servers."
    } else {
        "Start the server with the settings that it had, less any --datastore. Every other server must stay stopped."
    };
    let kept = kept.map(|folder| format!(" What was there is in {}.", folder.display())).unwrap_or_default();
    print(&format!(
        "Restored {objects} objects, the keys and the manifests to {}.{kept}{remarks}\n{next}",
        data.display()
    ))
}

/// Without it, a backup would restore a cluster that no agent trusts.
fn is_authority(content: &[u8]) -> bool {
    str::from_utf8(content).is_ok_and(|text| Credential::from_pem(text).and_then(Authority::new).is_ok())
}
