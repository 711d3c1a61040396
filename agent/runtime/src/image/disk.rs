//! The store's folder. Everything here blocks. Several processes may use the folder at once, by the locks of `hold`.
//!
//! - `layers/HEX`: a layer, named by the digest of its tar stream.
//! - `images/HEX`: an image's record, named by the digest of its reference. There is one for its id and one for each tag.
//! - `tmp/N`: a layer in the making. It is synced, then renamed into `layers`, so whatever is there is whole. A layer
//!   leaves by the same way.
//! - `receipts/HEX`: see `receipt`.
//! - `lock`: empty.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
};

use coracle_files::{DRAFT_SUFFIX, ensure_folder, remove_tree, sync_parent};
use serde::{Deserialize, Serialize};

use super::{
    Image,
    decompress::decompress,
    digest::{CheckedReader, Digest},
    failure::{Failure, Result},
    hold::{Hold, Locks, Part},
    manifest::RunConfig,
    reference::Reference,
    tree::Folder,
    unpack::unpack,
};

const RECORD_VERSION: u32 = 1;
const LARGEST_UNPACKED_LAYER: u64 = 128 << 30;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Of the manifest or index that the reference resolved to.
    pub digest: Digest,
    pub size: u64,
    /// The lowest first.
    pub layers: Vec<Digest>,
    pub config: RunConfig,
    /// It came from an archive, so no registry may have it.
    #[serde(default)]
    pub imported: bool,
    #[serde(skip)]
    pub hold: Hold,
}

impl Record {
    /// The key of the record for the digest, given that of any record of the image.
    pub fn id(&self, key: &str) -> String {
        let name = key.split_once('@').or(key.rsplit_once(':')).map_or(key, |(name, _)| name);
        format!("{name}@{}", self.digest)
    }
}

#[derive(Serialize, Deserialize)]
struct RecordFile<R> {
    version: u32,
    reference: String,
    image: R,
}

pub struct Disk {
    pub folder: PathBuf,
    next_scratch: AtomicU16,
}

/// What a folder holds, in order. A missing one holds nothing.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Vec::new(),
        listing => listing?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    paths.sort();
    Ok(paths)
}

impl Disk {
    /// Writes nothing to a folder that is in order. What a full disk refuses is made up for by the next pull or import.
    pub fn open(folder: &Path) -> Result<Self> {
        let disk = Self { folder: std::path::absolute(folder).map_err(Failure::file(folder))?, next_scratch: 0.into() };
        match disk.make_folders().and_then(|()| disk.clear_leftovers()) {
            Err(cause) if !matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                Err(Failure(format!("{}: {cause}; make it a folder that this user can write", disk.folder.display())))
            }
            _ => Ok(disk),
        }
    }

    /// Comes before anything is added.
    pub fn prepare(&self) -> Result<()> {
        self.make_folders().map_err(Failure::file(&self.folder))
    }

    fn make_folders(&self) -> io::Result<()> {
        ensure_folder(&self.folder)?;
        // Layers hold setuid programs and devices, which the node's users must not reach.
        if fs::metadata(&self.folder)?.permissions().mode() & 0o7777 != 0o700 {
            fs::set_permissions(&self.folder, Permissions::from_mode(0o700))?;
        }
        ["layers", "images", "tmp", "receipts"].iter().try_for_each(|name| ensure_folder(&self.folder.join(name)))
    }

    /// Removes the unfinished work of processes that are gone.
    pub fn clear_leftovers(&self) -> io::Result<()> {
        let locks = Locks::open(&self.folder)?;
        if locks.try_take(Part::Records)? {
            let files = [entries(&self.folder.join("images"))?, entries(&self.folder.join("receipts"))?].concat();
            files.iter().filter(|path| is_draft(path)).try_for_each(fs::remove_file)?;
        }
        drop(locks);
        for path in entries(&self.folder.join("tmp"))? {
            let (locks, number) =
                (Locks::open(&self.folder)?, path.file_name().and_then(|name| name.to_str()?.parse().ok()));
            if number.map_or(Ok(true), |number| locks.try_take(Part::Scratch(number)))? {
                remove_tree(&path)?;
            }
        }
        Ok(())
    }

    pub fn locks(&self) -> Result<Locks> {
        Locks::open(&self.folder).map_err(Failure::file(&self.folder))
    }

    /// Held while a record is replaced or removed: pulls of two tags may end at the same digest.
    pub fn lock_records(&self) -> Result<Locks> {
        let locks = self.locks()?;
        locks.take(Part::Records).map_err(Failure::file(&self.folder))?;
        Ok(locks)
    }

    /// Must come before a look at whether the layers exist.
    pub fn hold(&self, layers: &[Digest]) -> Result<Hold> {
        Hold::of(&self.folder, layers).map_err(Failure::file(&self.folder))
    }

    pub fn layer_path(&self, diff_id: &Digest) -> PathBuf {
        self.folder.join("layers").join(diff_id.hex())
    }

    pub fn record_path(&self, key: &str) -> PathBuf {
        self.folder.join("images").join(Digest::sha256(key.as_bytes()).hex())
    }

    pub fn scratch(&self) -> Result<Scratch> {
        let locks = self.locks()?;
        for _ in 0..=u16::MAX {
            let number = self.next_scratch.fetch_add(1, Ordering::Relaxed);
            let path = self.folder.join("tmp").join(number.to_string());
            if locks.try_take(Part::Scratch(number)).map_err(Failure::file(&path))? {
                remove_tree(&path).map_err(Failure::file(&path))?;
                return Ok(Scratch { path, _locks: locks });
            }
        }
        Err(Failure("too many layers are being unpacked; try again".into()))
    }

    pub fn has_layer(&self, diff_id: &Digest) -> bool {
        self.layer_path(diff_id).is_dir()
    }

    /// Unpacks `packed`, and keeps the result only if its digests are right.
    pub fn add_layer(&self, packed: &mut dyn Read, digest: Option<&Digest>, size: u64, diff_id: &Digest) -> Result<()> {
        let scratch = self.scratch()?;
        fs::create_dir(&scratch.path).map_err(Failure::file(&scratch.path))?;
        // Opened first: syncfs reports the write errors that happened since.
        let handle = File::open(&scratch.path).map_err(Failure::file(&scratch.path))?;
        let unpack = |packed: &mut dyn Read| {
            let mut tar = decompress(packed).map_err(Failure::unreadable)?;
            let mut tar = CheckedReader::new(&mut tar, diff_id, LARGEST_UNPACKED_LAYER);
            unpack(&mut BufReader::new(&mut tar), &scratch.path)?;
            Ok(tar.finish("its unpacked content"))
        };
        if let Some(digest) = digest {
            let mut packed = CheckedReader::new(packed, digest, size);
            let unpacked: Result<_> = unpack(&mut packed);
            unpacked.and_then(|unpacked| packed.finish("the download").and(unpacked))?;
        } else {
            unpack(packed)??;
        }
        // One flush for the layer costs flash far less than one for each file.
        nix::unistd::syncfs(handle).map_err(io::Error::from).map_err(Failure::file(&scratch.path))?;
        // Another unpacker may have come to its end first, and its layer may be mounted by now.
        let (_writing, path) = (self.lock_records()?, self.layer_path(diff_id));
        if self.has_layer(diff_id) {
            return Ok(());
        }
        // Damage may have left something else under the name.
        let _ = fs::remove_file(&path);
        fs::rename(&scratch.path, &path).map_err(Failure::file(&path))
    }

    /// The layers to mount. Overlayfs refuses a folder twice, and only its highest place can show. It also ignores
    /// the opaque mark on a layer's root, so the layers beneath such a one are left out.
    pub fn visible_layers(&self, diff_ids: &[Digest]) -> Result<Vec<Digest>> {
        let mut visible = Vec::new();
        for diff_id in diff_ids.iter().rev() {
            if !visible.contains(diff_id) {
                visible.insert(0, diff_id.clone());
            }
            let path = self.layer_path(diff_id);
            if Folder::open(&path).map_err(Failure::file(&path))?.is_opaque() {
                break;
            }
        }
        Ok(visible)
    }

    /// A record that is damaged or lacks a layer counts as absent, so that a pull or an import mends it.
    pub fn record(&self, key: &str) -> Result<Option<Record>> {
        let Some((_, record)) = self.read_record(&self.record_path(key))? else { return Ok(None) };
        let record = Record { hold: self.hold(&record.layers)?, ..record };
        Ok(record.layers.iter().all(|layer| self.has_layer(layer)).then_some(record))
    }

    /// Every record that is not damaged, with its file and key. Its layers may be missing.
    pub fn records(&self) -> Result<Vec<(PathBuf, String, Record)>> {
        let (folder, mut records) = (self.folder.join("images"), Vec::new());
        for path in entries(&folder).map_err(Failure::file(&folder))?.into_iter().filter(|path| !is_draft(path)) {
            records.extend(self.read_record(&path)?.map(|(key, record)| (path, key, record)));
        }
        Ok(records)
    }

    fn read_record(&self, path: &Path) -> Result<Option<(String, Record)>> {
        let bytes = match fs::read(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Failure::file(path))?,
        };
        #[derive(Deserialize)]
        struct Version {
            version: u32,
        }
        if serde_json::from_slice::<Version>(&bytes).is_ok_and(|file| file.version > RECORD_VERSION) {
            return Err(Failure(format!("{} is from a newer coracle; upgrade, or delete that file", path.display())));
        }
        let file = serde_json::from_slice::<RecordFile<Record>>(&bytes).ok();
        Ok(file.filter(|file| self.record_path(&file.reference) == path).map(|file| (file.reference, file.image)))
    }

    /// The record's layers must have been added, and be held. Writes nothing if it is there already. An image that was
    /// imported stays so.
    pub fn ensure_record(&self, key: &str, record: &Record) -> Result<()> {
        let path = self.record_path(key);
        let change = || -> Result<_> {
            let old = self.read_record(&path)?.map(|(_, old)| old).filter(|old| old.digest == record.digest);
            let imported = record.imported || old.as_ref().is_some_and(|old| old.imported);
            Ok(Some(Record { imported, ..record.clone() }).filter(|new| old.as_ref() != Some(new)))
        };
        // The first look spares a pull that changes nothing the wait for another's sync.
        if change()?.is_none() {
            return Ok(());
        }
        let _writing = self.lock_records()?;
        let Some(image) = change()? else { return Ok(()) };
        let write = || {
            // The layers' names must be durable before anything refers to them.
            record.layers.first().map_or(Ok(()), |layer| sync_parent(&self.layer_path(layer)))?;
            let content = RecordFile { version: RECORD_VERSION, reference: key.to_owned(), image };
            coracle_files::replace(&path, &serde_json::to_vec(&content)?)
        };
        write().map_err(Failure::file(&path))
    }

    /// Makes the names of all layers and records durable.
    pub fn sync_records(&self) -> Result<()> {
        let sync = |name| File::open(self.folder.join(name))?.sync_all();
        sync("layers").and_then(|()| sync("images")).map_err(Failure::file(&self.folder))
    }

    pub fn image(&self, reference: &Reference, record: Record) -> Image {
        Image {
            reference: reference.to_string(),
            id: reference.pinned(&record.digest),
            size: record.size,
            layers: record.layers.iter().map(|layer| self.layer_path(layer)).collect(),
            config: record.config.into(),
            hold: record.hold,
        }
    }
}

fn is_draft(path: &Path) -> bool {
    path.to_string_lossy().ends_with(DRAFT_SUFFIX)
}

/// A name in `tmp`. Whatever still has it when this is dropped is removed.
pub struct Scratch {
    pub path: PathBuf,
    _locks: Locks,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(cause) = remove_tree(&self.path) {
            tracing::warn!("cannot remove {} before the next start: {cause}", self.path.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_record_can_be_written_by_many_at_once_and_drafts_go_at_the_next_start() {
        let folder = tempfile::tempdir().unwrap();
        let disk = &Disk::open(folder.path()).unwrap();
        std::thread::scope(|scope| {
            for size in 0..16 {
                let (layers, config, hold) = Default::default();
                let record = Record { digest: Digest::sha256(b""), size, layers, config, imported: false, hold };
                scope.spawn(move || disk.ensure_record("key", &record).unwrap());
            }
        });
        fs::write(folder.path().join("images/torn.draft"), "").unwrap();
        assert!(Disk::open(folder.path()).unwrap().record("key").unwrap().is_some());
        assert_eq!(fs::read_dir(folder.path().join("images")).unwrap().count(), 1);
    }
}
