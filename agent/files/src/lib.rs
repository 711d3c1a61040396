//! Files and folders that survive a power cut, and what the kernel knows of their writers and mounts. All of it blocks,
//! and what it makes is private to the user.

pub mod mount_table;
mod removal;
mod writers;

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

pub use removal::remove_tree;
pub use writers::exclude_writers;

/// The ending of a file that [`replace`] had not finished. Whoever lists a folder skips or removes those.
pub const DRAFT_SUFFIX: &str = ".draft";

/// Replaces a file, with mode 0600. Readers, and the next boot, find the old content or the new, and after this
/// returns only the new. Two callers must not replace one file at once.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT_SUFFIX);
    // A leftover could have another mode, or be a link.
    let _ = fs::remove_file(&draft);
    let write = || {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    sync_parent(path)
}

/// Makes a folder and its missing parents, with mode 0700, so that what is later synced in it can be found.
pub fn ensure_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() || path.as_os_str().is_empty() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), ensure_folder)?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if !path.is_dir() => Err(error),
        _ => sync_parent(path),
    }
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_replaced_file_is_private_and_a_leftover_draft_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let (folder, other) = (root.path().join("a/b"), root.path().join("other"));
        ensure_folder(&folder).unwrap();
        fs::write(&other, "untouched").unwrap();
        symlink(&other, folder.join("file.draft")).unwrap();

        replace(&folder.join("file"), b"new").unwrap();
        assert_eq!(fs::read(folder.join("file")).unwrap(), b"new");
        assert_eq!(fs::read(&other).unwrap(), b"untouched");
        assert_eq!((mode(&folder), mode(&folder.join("file"))), (0o700, 0o600));
    }

    #[test]
    fn a_failed_replacement_leaves_no_draft() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("taken")).unwrap();
        assert!(replace(&root.path().join("taken"), b"new").is_err());
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
