//! The real machine. Under its folder, `records/NAME` are the records and `pods/UID/` the pods' files and volumes.
//! Provisioned volumes outlast all of that, so they are beside it, in `volumes/NAME`.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, Permissions},
    io::{self, Read, Seek, SeekFrom},
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU64},
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_files::{DRAFT_SUFFIX, ensure_folder};
use coracle_runtime::{Room, Usage};
use http::{Request, Response};
use nix::fcntl::OFlag;
use tokio::sync::Semaphore;

use super::{
    EmptyDir, Facts, HostFile, HostPathType, Levels, Machine, Ownership, Projection, calls, facts, levels, persistent,
    projected, usage, volumes,
};

/// Each holds a blocking thread for as long as the disk takes to sync, and probes and logs need those threads too.
const MOST_SAVES: usize = 12;

pub struct LinuxMachine {
    data: PathBuf,
    saves: Arc<Semaphore>,
    reserved_for_root: AtomicU64,
}

impl LinuxMachine {
    /// The name of the folder of provisioned volumes, beside the node's own.
    pub const VOLUMES: &str = "volumes";

    pub fn mount_points() -> io::Result<Vec<PathBuf>> {
        Ok(super::mount_table::read()?.into_iter().map(|entry| entry.point).collect())
    }

    /// `data` is a folder for the node alone. It is made when it is first needed.
    pub fn new(data: PathBuf) -> Self {
        let data = std::path::absolute(&data).unwrap_or(data);
        Self { data, saves: Arc::new(Semaphore::new(MOST_SAVES)), reserved_for_root: AtomicU64::new(0) }
    }

    fn records_folder(&self) -> PathBuf {
        self.data.join("records")
    }

    fn pod_folder(&self, uid: &str) -> PathBuf {
        self.data.join("pods").join(uid)
    }
}

#[async_trait]
impl Machine for LinuxMachine {
    async fn facts(&self) -> io::Result<Facts> {
        at(self.data.clone(), |data| {
            ensure_folder(data)?;
            coracle_runtime::keep_no_access_times(data);
            facts::read(data)
        })
        .await
    }

    async fn usage(&self) -> io::Result<Usage> {
        tokio::task::spawn_blocking(facts::usage).await?
    }

    fn levels(&self) -> Levels {
        levels::read(&self.data, &self.reserved_for_root)
    }

    async fn room_taken(&self, folder: &Path) -> io::Result<Room> {
        at(folder.to_owned(), |folder| unless_missing(usage::room(folder))).await
    }

    fn address(&self) -> IpAddr {
        facts::address()
    }

    async fn host_file(&self, file: HostFile) -> String {
        tokio::task::spawn_blocking(move || facts::host_file(file)).await.unwrap_or_default()
    }

    async fn records(&self) -> io::Result<BTreeMap<String, Vec<u8>>> {
        at(self.records_folder(), |folder| {
            ensure_folder(folder)?;
            let mut records = BTreeMap::new();
            for name in names_in(folder)? {
                let path = folder.join(&name);
                if name.ends_with(DRAFT_SUFFIX) {
                    // If it cannot go now, the next save overwrites it.
                    let _ = fs::remove_file(path);
                } else {
                    records.insert(name, fs::read(path).unwrap_or_default());
                }
            }
            Ok(records)
        })
        .await
    }

    async fn save_record(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        let folder = self.records_folder();
        let turn = self.saves.clone().acquire_owned().await.map_err(io::Error::other)?;
        at(folder.join(name), move |path| {
            let _turn = turn;
            ensure_folder(&folder)?;
            coracle_files::replace(path, &bytes)
        })
        .await
    }

    async fn remove_record(&self, name: &str) -> io::Result<()> {
        at(self.records_folder().join(name), |path| unless_missing(fs::remove_file(path))).await
    }

    async fn ensure_pod_file(&self, uid: &str, name: &str, text: String) -> io::Result<PathBuf> {
        let folder = self.pod_folder(uid);
        at(folder.join(name), move |path| {
            if !fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
                private_folders().create(folder)?;
                // In place, since running containers have this very file mounted.
                fs::write(path, text)?;
                fs::set_permissions(path, Permissions::from_mode(0o644))?;
            }
            Ok(path.to_owned())
        })
        .await
    }

    async fn ensure_writable_file(&self, uid: &str, name: &str) -> io::Result<PathBuf> {
        at(self.pod_folder(uid).join(name), |path| ensure_writable(path).map(|()| path.to_owned())).await
    }

    async fn empty_pod_file(&self, uid: &str, name: &str) -> io::Result<()> {
        at(self.pod_folder(uid).join(name), |path| {
            if path.symlink_metadata().is_ok_and(|found| found.len() == 0 && found.mode() & 0o7777 == 0o666) {
                return Ok(());
            }
            unless_missing(fs::remove_file(path)).and_then(|()| ensure_writable(path))
        })
        .await
    }

    async fn read_pod_file(&self, uid: &str, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        at(self.pod_folder(uid).join(name), move |path| unless_missing(read_end(path, limit))).await
    }

    async fn volume_bytes(&self, uid: &str, name: &str) -> io::Result<u64> {
        Ok(self.room_taken(&self.volume_path(uid, name)).await?.bytes)
    }

    async fn ensure_empty_dir(&self, uid: &str, name: &str, how: EmptyDir) -> io::Result<PathBuf> {
        let path = self.volume_path(uid, name);
        at(path, move |path| volumes::ensure_empty_dir(path, how).map(|()| path.to_owned())).await
    }

    fn volume_path(&self, uid: &str, name: &str) -> PathBuf {
        self.pod_folder(uid).join(volumes::FOLDER).join(name)
    }

    async fn project(&self, uid: &str, name: &str, projection: Projection) -> io::Result<()> {
        let path = self.volume_path(uid, name);
        at(path, move |path| projected::ensure_tmpfs(path).and_then(|()| projected::write(path, &projection))).await
    }

    async fn projected_files(&self, uid: &str, name: &str) -> io::Result<Option<BTreeMap<PathBuf, Bytes>>> {
        at(self.volume_path(uid, name), projected::read).await
    }

    async fn ensure_host_path(&self, path: &Path, kind: HostPathType) -> io::Result<()> {
        let path = path.to_owned();
        tokio::task::spawn_blocking(move || volumes::ensure_host_path(&path, kind)).await?
    }

    async fn ensure_provisioned(&self, name: &str) -> io::Result<PathBuf> {
        let name = name.to_owned();
        let ensure = move |volumes: &Path| persistent::ensure(volumes, &name).map(|()| volumes.join(name));
        at(self.data.with_file_name(Self::VOLUMES), ensure).await
    }

    async fn erase_provisioned(&self, name: &str) -> io::Result<()> {
        let name = name.to_owned();
        at(self.data.with_file_name(Self::VOLUMES), move |volumes| persistent::erase(volumes, &name)).await
    }

    async fn set_group(&self, folder: &Path, how: Ownership) -> io::Result<()> {
        at(folder.to_owned(), move |folder| persistent::set_group(folder, how)).await
    }

    async fn pod_folders(&self) -> io::Result<Vec<String>> {
        at(self.data.join("pods"), names_in).await
    }

    async fn remove_pod_folder(&self, uid: &str) -> io::Result<()> {
        at(self.pod_folder(uid), volumes::remove_pod_folder).await
    }

    async fn connect(&self, host: &str, port: u16) -> io::Result<()> {
        calls::connect(host, port).await.map(drop)
    }

    async fn exchange(&self, request: Request<Bytes>) -> io::Result<Response<Vec<u8>>> {
        calls::exchange(request).await
    }
}

fn ensure_writable(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| private_folders().create(folder))?;
    plain_file().append(true).create(true).open(path)?.set_permissions(Permissions::from_mode(0o666))
}

/// A container may have made the file huge, may still be writing, or may hold a lease on it.
fn read_end(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut file = plain_file().read(true).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    file.seek(SeekFrom::Start(found.len().saturating_sub(limit)))?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

/// Follows no link and never waits.
fn plain_file() -> fs::OpenOptions {
    let mut options = fs::File::options();
    options.custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits());
    options
}

/// Does blocking work on a path, and names the path in its error.
async fn at<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let named =
        move || work(&path).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())));
    tokio::task::spawn_blocking(named).await?
}

pub(super) fn private_folders() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700);
    builder
}

/// Sorted, and empty if the folder is missing.
pub(super) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect();
    let mut names: Vec<String> = unless_missing(list())?;
    names.sort();
    Ok(names)
}

pub(super) fn unless_missing<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}
