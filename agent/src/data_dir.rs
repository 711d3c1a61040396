//! The folder that holds coracle's state, and the lock that keeps a second coracle out of it.

use std::{
    env,
    fs::{self, File, OpenOptions, TryLockError},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use coracle_model::names::stable_hash;
use nix::unistd::geteuid;

use crate::Fatal;

const SYSTEM: &str = "/var/lib/coracle";
const LOCK: &str = "lock";
/// A server has one of these two.
pub const DATABASE: &str = "state.db";
pub const DATASTORE_MARK: &str = "datastore.json";
pub const CONTAINERS: &str = "containers";
/// Archives that a user leaves to be imported.
pub const IMAGE_INBOX: &str = "images";
pub const IMAGE_STORE: &str = "image-store";
pub const JOIN_TOKEN: &str = "join-token";
pub const KUBECONFIG: &str = "kubeconfig";
pub const MANIFESTS: &str = "manifests";
pub const NODE_FOLDER: &str = "node";
pub const NODE_NAME: &str = "node-name";
pub const SERVER_TOKEN: &str = "server-token";
pub const SERVERS: &str = "servers";
/// Exists while the folder may hold a mixture of two states.
pub const RESTORING: &str = "restore.unfinished";
/// The names in the folder, but for `lock` and `volumes`, which holds the users' data and is never purged or
/// displaced. One that ends with `*` stands for all that begin so.
const OWN: &[&str] = &[
    DATABASE,
    "state.db-*",
    "state.db.schema-*",
    DATASTORE_MARK,
    CONTAINERS,
    IMAGE_INBOX,
    IMAGE_STORE,
    JOIN_TOKEN,
    KUBECONFIG,
    MANIFESTS,
    NODE_FOLDER,
    NODE_NAME,
    SERVER_TOKEN,
    SERVERS,
    RESTORING,
    "restore",
    "restore-replaced-*",
    "pki",
    "run",
];

#[derive(Clone, Copy)]
pub enum Role {
    Server,
    Agent,
}

impl Role {
    /// The file that only this role has.
    pub fn mark(self) -> &'static str {
        match self {
            Self::Server => DATABASE,
            Self::Agent => "pki/node.json",
        }
    }

    /// Whether a data folder has been used in this role.
    pub fn owns(self, folder: &Path) -> bool {
        folder.join(self.mark()).exists() || matches!(self, Self::Server) && folder.join(DATASTORE_MARK).exists()
    }
}

pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Makes the folder if need be, and holds it until the process ends.
    pub fn open(chosen: Option<PathBuf>, role: Role) -> Result<Self, Fatal> {
        let path = path(chosen)?;
        refuse_half_restored(&path)?;
        let (other, command) = match role {
            Role::Server => (Role::Agent, "agent"),
            Role::Agent => (Role::Server, "server"),
        };
        if other.owns(&path) {
            let path = path.display();
            return Err(Fatal(format!(
                "the data folder {path} belongs to `coracle {command}`; run that, choose another with --data-dir, \
                 or erase it with `coracle cleanup --purge`"
            )));
        }
        let held = Self::hold(&path)?;
        // Only now is it certain that no restore has begun meanwhile.
        refuse_half_restored(&path).map(|()| held)
    }

    /// As [`DataDir::open`], whatever the folder's role.
    pub fn hold(path: &Path) -> Result<Self, Fatal> {
        let unusable = |error: io::Error| {
            Fatal(format!(
                "cannot write to the data folder {}: {error}; make it writable for this user, or choose another with --data-dir",
                path.display()
            ))
        };
        coracle_files::ensure_folder(path).map_err(unusable)?;
        nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).map_err(|errno| unusable(errno.into()))?;
        let lock = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path.join(LOCK))
            .map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().map_err(unusable)?, _lock: lock }),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
            Err(TryLockError::WouldBlock) => Err(Fatal(format!(
                "another coracle is using the data folder {}; stop it first, or name another folder with --data-dir",
                path.display()
            ))),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn run_dir(&self) -> PathBuf {
        run_dir(&self.path)
    }

    /// What coracle has put in the folder, which a user may have chosen to share with other files.
    /// The lock comes last, as it is what tells a data folder from another.
    pub fn own_entries(&self) -> io::Result<Vec<PathBuf>> {
        let is_own = |name: &str| {
            let name = name.strip_suffix(coracle_files::DRAFT_SUFFIX).unwrap_or(name);
            OWN.iter().any(|&own| own.strip_suffix('*').map_or(name == own, |start| name.starts_with(start)))
        };
        let entries = fs::read_dir(&self.path)?.collect::<io::Result<Vec<_>>>()?.into_iter();
        let own = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_own)).map(|entry| entry.path());
        Ok(own.chain([self.join(LOCK)]).collect())
    }
}

/// Whether coracle has ever held the folder.
pub fn has_lock(data: &Path) -> bool {
    data.join(LOCK).exists()
}

pub fn is_another_users(data: &Path) -> bool {
    data.join(LOCK).metadata().is_ok_and(|lock| lock.uid() != geteuid().as_raw())
}

pub fn refuse_half_restored(data: &Path) -> Result<(), Fatal> {
    if data.join(RESTORING).exists() {
        return Err(Fatal(format!("a restore to {} has not finished; run `coracle restore` again", data.display())));
    }
    Ok(())
}

/// The folder for sockets and pinned namespaces, given the data folder without links. Only root has a place in `/run`
/// that outlasts a login.
pub fn run_dir(data: &Path) -> PathBuf {
    if !geteuid().is_root() {
        data.join("run")
    } else if data == Path::new(SYSTEM) {
        "/run/coracle".into()
    } else {
        format!("/run/coracle-{:016x}", stable_hash(&[data.as_os_str().as_bytes()])).into()
    }
}

pub fn path(chosen: Option<PathBuf>) -> Result<PathBuf, Fatal> {
    chosen.map_or_else(default_path, Ok)
}

fn default_path() -> Result<PathBuf, Fatal> {
    if geteuid().is_root() {
        return Ok(SYSTEM.into());
    }
    let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    Ok(state
        .ok_or_else(|| Fatal("neither XDG_STATE_HOME nor HOME is set; name a data folder with --data-dir".into()))?
        .join("coracle"))
}

/// Replaces a file atomically and durably, unless it holds that already.
pub fn write(path: &Path, text: &str) -> Result<(), Fatal> {
    if fs::read(path).is_ok_and(|stored| stored == text.as_bytes()) {
        return Ok(());
    }
    path.parent()
        .map_or(Ok(()), coracle_files::ensure_folder)
        .and_then(|()| coracle_files::replace(path, text.as_bytes()))
        .map_err(|error| {
            Fatal(format!("cannot write {}: {error}; check that its disk is writable and has room", path.display()))
        })
}
