//! Making a backup. It takes none of the server's locks, and needs no room in the data folder.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter, ErrorKind, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use coracle_files::DRAFT_SUFFIX;
use coracle_store::{Export, Key, Revision, Version};

use super::{
    AUTHORITY,
    format::{FILES, FOLDERS, Item, MAGIC, MAX_FIELD, Writer},
    is_authority,
};
use crate::{
    Fatal,
    data_dir::{self, DATABASE, DATASTORE_MARK, Role},
};

/// Returns the number of objects. Whatever fails, `target` is as it was or a whole backup.
pub fn run(data: &Path, target: &Path) -> Result<u64, Fatal> {
    let (state, inode) = find_state(data)?;
    let unwritable = |error: io::Error| {
        Fatal(format!("cannot write {}: {error}; name a file on a writable disk with room", target.display()))
    };
    check_replaceable(target).map_err(unwritable)?;
    let draft = Draft::create(target).map_err(unwritable)?;
    let mut writer = Writer::begin(BufWriter::with_capacity(256 << 10, &draft.file)).map_err(unwritable)?;

    // Before the store, since a join token's file is written only once its Secret is stored.
    for path in paths(data)? {
        let content = content(data, &path)?;
        writer.add(&Item::File { path, content }).map_err(unwritable)?;
    }
    let mut objects = 0;
    let newest = export(data, state, &mut |key, version| {
        objects += 1;
        writer.add(&Item::Entry(key, version)).map_err(unwritable)
    })?;
    writer.add(&Item::Newest(newest)).map_err(unwritable)?;
    if find_state(data)? != (state, inode) {
        return Err(Fatal(format!("{} was replaced while it was read; try again", data.join(state).display())));
    }
    writer.finish().and_then(|()| draft.publish(target)).map_err(unwritable)?;
    Ok(objects)
}

/// Visits every entry of the store, and returns a revision above which none had been issued.
fn export(
    data: &Path,
    state: &str,
    visit: &mut dyn FnMut(Key, Version) -> Result<(), Fatal>,
) -> Result<Revision, Fatal> {
    if state == DATABASE {
        let export = Export::open(&data.join(DATABASE))?;
        let newest = export.newest();
        return export.read(visit).map(|()| newest);
    }
    #[cfg(feature = "etcd")]
    return super::etcd::export(data, visit);
    #[cfg(not(feature = "etcd"))]
    Err(Fatal(format!(
        "the state of {} is in etcd, and this build lacks the cargo feature `etcd`; use the server's own binary",
        data.display()
    )))
}

/// The name and inode of the file that has the state, or says where it is.
fn find_state(data: &Path) -> Result<(&'static str, u64), Fatal> {
    data_dir::refuse_half_restored(data)?;
    let shown = data.display();
    let state = if data.join(DATASTORE_MARK).exists() { DATASTORE_MARK } else { DATABASE };
    match fs::metadata(data.join(state)) {
        Ok(metadata) => Ok((state, metadata.ino())),
        Err(_) if data.join(Role::Agent.mark()).exists() => Err(Fatal(format!(
            "{shown} is an agent's, so there is nothing to back up; run this on the server, which has all the state"
        ))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Fatal(format!("{shown} has no server's state, so there is nothing to back up; check --data-dir")))
        }
        Err(error) => Err(unreadable(data, &error)),
    }
}

/// A slip of the hand must not cost a device file, the database or anything else that is not a backup.
fn check_replaceable(target: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(target) else { return Ok(()) };
    let mut opening = Vec::new();
    if metadata.is_file() {
        File::open(target)?.take(MAGIC.len() as u64).read_to_end(&mut opening)?;
    }
    let is_backup = metadata.is_file() && MAGIC.starts_with(&opening);
    is_backup.then_some(()).ok_or_else(|| io::Error::other("something that is not a backup has that name"))
}

fn paths(data: &Path) -> Result<Vec<String>, Fatal> {
    let mut paths: Vec<_> = FILES.into_iter().filter(|name| data.join(name).exists()).map(String::from).collect();
    for folder in FOLDERS {
        let entries = match fs::read_dir(data.join(folder)).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            listed => listed.map_err(|error| unreadable(&data.join(folder), &error))?,
        };
        for entry in entries.iter().filter(|entry| !entry.path().is_dir()) {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && !name.ends_with(DRAFT_SUFFIX) {
                paths.push(format!("{folder}/{name}"));
            }
        }
    }
    paths.push(AUTHORITY.into());
    paths.sort();
    paths.dedup();
    Ok(paths)
}

fn content(data: &Path, name: &str) -> Result<Vec<u8>, Fatal> {
    let path = data.join(name);
    match read(&path) {
        Ok(content) if name == AUTHORITY && !is_authority(&content) => {
            Err(Fatal(format!("{} is damaged, so no backup was made; restore an earlier one", path.display())))
        }
        Err(error) if name.starts_with("manifests/") => {
            // A restored server would prune the objects of a missing file. An empty one changes nothing.
            tracing::warn!("cannot read {}: {error}; the backup has it as an empty file", path.display());
            Ok(Vec::new())
        }
        outcome => outcome.map_err(|error| unreadable(&path, &error)),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut content) = (File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?, Vec::new());
    if !file.metadata()?.is_file() || file.take(MAX_FIELD + 1).read_to_end(&mut content)? as u64 > MAX_FIELD {
        return Err(io::Error::other(format!("it is not a regular file of at most {} MiB", MAX_FIELD >> 20)));
    }
    Ok(content)
}

fn unreadable(path: &Path, error: &io::Error) -> Fatal {
    Fatal(format!("cannot read {}: {error}; run this as the user that runs the server", path.display()))
}

/// The file under its passing name. That name is fixed, so that backups which were cut short do not pile up.
struct Draft {
    path: PathBuf,
    file: File,
}

impl Draft {
    fn create(target: &Path) -> io::Result<Self> {
        let mut path = target.as_os_str().to_owned();
        path.push(DRAFT_SUFFIX);
        let leftover = File::options().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path);
        if leftover.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
            return Err(Self::contested());
        }
        let _ = fs::remove_file(&path);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        // Where there are no locks, `publish` still notices a rival.
        let _ = file.try_lock();
        Ok(Self { path: path.into(), file })
    }

    fn publish(&self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        if !self.has_its_name() {
            return Err(Self::contested());
        }
        fs::rename(&self.path, target)?;
        coracle_files::sync_parent(target)
    }

    fn has_its_name(&self) -> bool {
        matches!((self.file.metadata(), fs::symlink_metadata(&self.path)), (Ok(own), Ok(named)) if own.ino() == named.ino())
    }

    fn contested() -> io::Error {
        io::Error::other("another backup is being written to it")
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.has_its_name() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
