//! What the node needs from its host, apart from containers, images and the pod network.

mod calls;
mod facts;
mod levels;
mod linux;
mod persistent;
mod projected;
#[cfg(test)]
mod tests;
mod usage;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_files::mount_table;
use coracle_runtime::{Room, Usage};
use http::{Request, Response};
pub use linux::LinuxMachine;

/// How much of an answer's body a probe reads.
pub const MAX_BODY: usize = 10 << 10;

/// A host and a port, as a URL has them.
pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// What stays the same until the machine boots again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub cpus: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// As Go names it, such as `amd64`.
    pub architecture: String,
    pub kernel: String,
    pub os_image: String,
    pub machine_id: String,
    pub boot_id: String,
    /// Whether AppArmor is enabled and within reach.
    pub has_apparmor: bool,
    /// Changes whenever all processes have ended at once: with the kernel, or with a container that coracle runs in.
    pub session: String,
}

/// How much there is of something. A capacity of zero means that it is unknown or has no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub capacity: u64,
    pub available: u64,
    /// How much would have to be freed before any is available, as root may fill a disk further than others.
    pub overdrawn: u64,
}

impl Level {
    pub fn new(capacity: u64, available: u64) -> Self {
        Self { capacity, available, overdrawn: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    pub memory: Level,
    /// The bytes and the inodes of the disk that the node's folder is on.
    pub disk: Level,
    pub inodes: Level,
    pub processes: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostFile {
    Hosts,
    /// The resolver's configuration as the machine's own programs see it.
    Resolver,
    /// The same, but naming the servers behind a resolver on loopback, which a pod's network cannot reach.
    UpstreamResolver,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EmptyDir {
    /// Keep it in memory, with at most this many bytes.
    pub memory_bytes: Option<u64>,
    /// The group that owns it and the files made in it.
    pub group: Option<u32>,
    /// Let mounts made inside it propagate.
    pub is_shared: bool,
}

/// How a volume is handed to a pod's fsGroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub group: u32,
    /// If the top folder is right, so is all in it.
    pub trusts_top: bool,
}

/// What a volume holds whose files the node writes. Its paths are relative, and none starts with `..`.
#[derive(Clone, Default)]
pub struct Projection {
    pub files: BTreeMap<PathBuf, ProjectedFile>,
    /// The group that owns it all.
    pub group: Option<u32>,
    /// Folders on which containers mount other volumes.
    pub mount_points: BTreeSet<PathBuf>,
}

#[derive(Clone)]
pub struct ProjectedFile {
    pub bytes: Bytes,
    pub mode: u32,
    pub user: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostPathType {
    /// Anything; a missing path becomes a folder.
    Unchecked,
    Directory,
    DirectoryOrCreate,
    File,
    FileOrCreate,
    Socket,
    CharDevice,
    BlockDevice,
}

/// Names and UIDs given to it are single path segments. Its errors name the path or the address.
#[async_trait]
pub trait Machine: Send + Sync + 'static {
    async fn facts(&self) -> io::Result<Facts>;

    /// What the whole machine uses, with its CPU time counted from boot.
    async fn usage(&self) -> io::Result<Usage>;

    /// What is left now. It does not block.
    fn levels(&self) -> Levels;

    /// What a folder and all in it take of its own file system. Nothing if it is missing.
    async fn room_taken(&self, folder: &Path) -> io::Result<Room>;

    /// The address by which others reach the machine now, or loopback if it has none. It does not block.
    fn address(&self) -> IpAddr;

    /// Empty if the file is missing.
    async fn host_file(&self, file: HostFile) -> String;

    /// Every record, by name. One that cannot be read is empty. No save may be under way.
    async fn records(&self) -> io::Result<BTreeMap<String, Vec<u8>>>;

    /// Replaces a record atomically. Once it returns, the record survives a power cut.
    async fn save_record(&self, name: &str, bytes: Vec<u8>) -> io::Result<()>;

    /// Removes a record, if it exists. A power cut may bring it back.
    async fn remove_record(&self, name: &str) -> io::Result<()>;

    /// Puts a file in the pod's folder, and returns its path. It need not survive a power cut.
    async fn ensure_pod_file(&self, uid: &str, name: &str, text: String) -> io::Result<PathBuf>;

    /// Makes an empty file in the pod's folder that any user of a container may write, unless it is there.
    async fn ensure_writable_file(&self, uid: &str, name: &str) -> io::Result<PathBuf>;

    /// Puts a new empty file in the place of a writable one, unless it is as new. Containers that have it mounted keep the old one.
    async fn empty_pod_file(&self, uid: &str, name: &str) -> io::Result<()>;

    /// The last `limit` bytes of a file in the pod's folder. Empty if it is missing.
    async fn read_pod_file(&self, uid: &str, name: &str, limit: u64) -> io::Result<Vec<u8>>;

    /// The room that an emptyDir takes, on disk or in memory. Zero if it is missing.
    async fn volume_bytes(&self, uid: &str, name: &str) -> io::Result<u64>;

    /// Makes a volume in the pod's folder, unless it is there, and returns its path.
    async fn ensure_empty_dir(&self, uid: &str, name: &str, how: EmptyDir) -> io::Result<PathBuf>;

    /// Where in the pod's folder a volume is, or will be. It does not block.
    fn volume_path(&self, uid: &str, name: &str) -> PathBuf;

    /// Makes a volume in memory, unless it is there, and replaces all its files at once unless their bytes are the same.
    async fn project(&self, uid: &str, name: &str, projection: Projection) -> io::Result<()>;

    /// The files that a volume was last given, unless it has had none since the machine booted.
    async fn projected_files(&self, uid: &str, name: &str) -> io::Result<Option<BTreeMap<PathBuf, Bytes>>>;

    /// Checks that the path is of this type, having created it if the type says so.
    async fn ensure_host_path(&self, path: &Path, kind: HostPathType) -> io::Result<()>;

    /// Makes the folder of a provisioned volume durably, unless it is there, and returns its path.
    async fn ensure_provisioned(&self, name: &str) -> io::Result<PathBuf>;

    /// Erases it durably, if it exists. It follows no link, and refuses while anything is mounted in it.
    async fn erase_provisioned(&self, name: &str) -> io::Result<()>;

    /// Gives a folder and all in it to a group, to read and write. It follows no link inside the folder.
    async fn set_group(&self, folder: &Path, how: Ownership) -> io::Result<()>;

    /// The UIDs of the pods that have a folder.
    async fn pod_folders(&self) -> io::Result<Vec<String>>;

    /// Removes a pod's folder, if it exists, without following a link or entering a mount.
    async fn remove_pod_folder(&self, uid: &str) -> io::Result<()>;

    /// Opens a TCP connection, and closes it.
    async fn connect(&self, host: &str, port: u16) -> io::Result<()>;

    /// Sends one request to its URL, in its version of HTTP, and trusts any certificate. The answer's body is cut at
    /// [`MAX_BODY`], and HTTP/2 trailers replace its headers. A server that lacks TLS gives `ErrorKind::Unsupported`.
    async fn exchange(&self, request: Request<Bytes>) -> io::Result<Response<Vec<u8>>>;
}
