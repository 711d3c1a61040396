//! Where a container's files are.
//!
//! ```text
//! DATA/reserve                room that is given up to start containers on a full disk
//! DATA/KIND/ID/record.json    that it started, and how it ended
//! DATA/KIND/ID/log.N          its output
//! DATA/KIND/ID/scratch/       the writable layer, until it ends
//! RUN/KIND/ID/monitor.sock    answers for as long as its monitor lives
//! RUN/KIND/ID/record.json     how it ended, if DATA had no room for that
//! RUN/KIND/ID/ending          there while its exit is being synced
//! RUN/KIND/ID/bundle/         what it takes to run it, environment included, until it ends
//! ```

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Error, cgroup::Cgroup, context::Context};

/// Leaves room in a file name for the prefix of a cgroup.
const LONGEST_ID: usize = 230;

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    pub id: String,
    pub data: PathBuf,
    pub run: PathBuf,
}

impl Layout {
    pub fn scratch(&self) -> PathBuf {
        self.data.join("scratch")
    }

    pub fn bundle(&self) -> PathBuf {
        self.run.join("bundle")
    }

    pub fn ending(&self) -> PathBuf {
        self.run.join("ending")
    }

    /// The name starts with a hash of the folder, so that two coracles never touch each other's cgroups.
    pub fn cgroup(&self) -> Cgroup {
        let folder = self.data.as_os_str().as_encoded_bytes();
        let fnv = folder.iter().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193));
        Cgroup::named(format!("{fnv:08x}-{}", self.id))
    }

    /// Kills what is in the cgroup, and deletes what only a running container needs.
    pub fn release(&self) -> Result<(), Error> {
        self.cgroup().remove().and(remove_tree(&self.bundle())).and(remove_tree(&self.scratch()))
    }
}

pub fn is_id(id: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !matches!(id, "" | "." | "..") && id.len() <= LONGEST_ID && id.bytes().all(allowed)
}

pub fn check_id(id: &str) -> Result<(), Error> {
    if is_id(id) {
        return Ok(());
    }
    Err(Error::Config(format!("{id:?} is not an id; use up to {LONGEST_ID} letters, digits, '-', '_' and '.'")))
}

/// The entries of a folder that are named like ids, in order. A missing folder has none.
pub fn ids_in(folder: &Path) -> Result<Vec<String>, Error> {
    let Some(entries) = if_present(fs::read_dir(folder)).cannot_at("list", folder)? else { return Ok(Vec::new()) };
    let mut ids = Vec::new();
    for entry in entries {
        ids.extend(entry.cannot_at("list", folder)?.file_name().into_string().ok().filter(|name| is_id(name)));
    }
    ids.sort();
    Ok(ids)
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn make_private_folder(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).cannot_at("create", path)
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let text = serde_json::to_vec(value).cannot_at("encode", path)?;
    create_private_file(path).cannot_at("create", path)?.write_all(&text).cannot_at("write", path)
}

pub fn remove_tree(path: &Path) -> Result<(), Error> {
    coracle_files::remove_tree(path).cannot_at("delete", path)
}
