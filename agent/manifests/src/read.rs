//! Reads the folder's files, but none that someone is still writing. All of it blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use coracle_files::exclude_writers;
use coracle_model::names::stable_hash;

pub const MAX_FILES: usize = 1000;
const MAX_FILE: u64 = 8 << 20;
const MAX_FOLDER: u64 = 32 << 20;

pub struct Folder {
    /// Tells this folder from another that has taken its place, such as the empty one under a missing mount.
    pub identity: u64,
    pub files: BTreeMap<String, Content>,
}

pub enum Content {
    Text(Vec<u8>),
    BeingWritten,
    Unreadable(String),
}

/// `written` names the files that seem to be open, for where the kernel will not say.
pub fn folder(path: &Path, written: &BTreeSet<String>) -> io::Result<Folder> {
    let about = fs::metadata(path)?;
    // A folder that is made anew may get the old one's inode.
    let born =
        about.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).unwrap_or_default();
    let identity = stable_hash(&[&about.ino().to_le_bytes(), &born.as_nanos().to_le_bytes()]);
    let (mut room, mut files) = (MAX_FOLDER, BTreeMap::new());
    for path in paths(path)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let content = file(&path, written.contains(&name), &mut room);
        files.insert(name, content.unwrap_or_else(|error| Content::Unreadable(error.to_string())));
    }
    Ok(Folder { identity, files })
}

/// The folder's manifests, in the order of their names. A link that leads nowhere is one of them.
pub fn paths(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        paths.extend(Some(entry?.path()).filter(|path| is_manifest(path) && !path.is_dir()));
        if paths.len() > MAX_FILES {
            return Err(io::Error::other(format!("it holds more than {MAX_FILES} manifests, so join some")));
        }
    }
    paths.sort();
    Ok(paths)
}

pub fn is_manifest(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let ending = path.extension().unwrap_or_default();
    !is_hidden && ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
}

fn file(path: &Path, seems_open: bool, room: &mut u64) -> io::Result<Content> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if !exclude_writers(&file).unwrap_or(!seems_open) {
        return Ok(Content::BeingWritten);
    }
    let mut text = Vec::new();
    let size = file.take(MAX_FILE + 1).read_to_end(&mut text)? as u64;
    if size > MAX_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB, so split it", MAX_FILE >> 20)));
    }
    let too_much = || io::Error::other(format!("the folder holds more than {} MiB, so remove some", MAX_FOLDER >> 20));
    *room = room.checked_sub(size).ok_or_else(too_much)?;
    Ok(Content::Text(text))
}
