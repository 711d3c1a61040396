//! Remembers which archives of a watched folder were imported, in `receipts/HEX`, named by the digest of the file's
//! name. Receipts live in the store, so they are lost with it. Everything here blocks.

use std::{
    fs::{self, Metadata},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    digest::Digest,
    disk::{Disk, entries},
    failure::{Failure, Result},
};

const VERSION: u32 = 1;

/// What changes when a file's content does. Inode and device numbers are left out, since not all outlast a boot.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, [i64; 2]);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self(file.len(), [file.mtime(), file.mtime_nsec()])
    }
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    version: u32,
    stamp: Stamp,
    /// The records that it brought, less those that were removed on purpose.
    keys: Vec<String>,
}

impl Receipt {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok().filter(|receipt: &Self| receipt.version == VERSION)
    }

    fn write(&self, path: &Path) -> Result<()> {
        let write = || coracle_files::replace(path, &serde_json::to_vec(self)?);
        write().map_err(Failure::file(path))
    }
}

impl Disk {
    fn receipt_path(&self, archive: &Path) -> PathBuf {
        let name = archive.file_name().unwrap_or_default();
        self.folder.join("receipts").join(Digest::sha256(name.as_bytes()).hex())
    }

    /// Whether this state of the file was imported, and its images are still whole.
    pub fn has_receipt(&self, archive: &Path, stamp: Stamp) -> bool {
        Receipt::read(&self.receipt_path(archive)).is_some_and(|receipt| {
            receipt.stamp == stamp && receipt.keys.iter().all(|key| self.record(key).is_ok_and(|found| found.is_some()))
        })
    }

    pub fn write_receipt(&self, archive: &Path, stamp: Stamp, keys: Vec<String>) -> Result<()> {
        let _writing = self.lock_records()?;
        Receipt { version: VERSION, stamp, keys }.write(&self.receipt_path(archive))
    }

    /// Keeps the removal of these records from looking like damage. The caller has locked the records.
    pub fn amend_receipts(&self, removed: &[String]) -> Result<()> {
        let folder = self.folder.join("receipts");
        for path in entries(&folder).map_err(Failure::file(&folder))? {
            let Some(mut receipt) = Receipt::read(&path) else { continue };
            if receipt.keys.extract_if(.., |key| removed.contains(key)).count() > 0
                && let Err(cause) = receipt.write(&path)
            {
                // Removing images is how a full disk is freed, so this must not prevent it.
                tracing::warn!("{cause}; the next start imports the image again unless its archive is deleted");
            }
        }
        Ok(())
    }
}
