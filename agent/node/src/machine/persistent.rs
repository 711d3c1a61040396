//! The folders of provisioned volumes, and the group of what a local volume holds.

use std::{
    ffi::CStr,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
    path::Path,
};

use coracle_files::{DRAFT_SUFFIX, ensure_folder, remove_tree, sync_parent};
use nix::{
    dir::Dir,
    fcntl::{AtFlags, OFlag, open, openat},
    libc::{S_IFDIR, S_IFLNK, S_IFMT},
    sys::stat::{FileStat, Mode, fstat},
    unistd::{Gid, fchownat},
};
use parking_lot::Mutex;

use super::{Ownership, mount_table};

/// Each level holds two descriptors and a buffer.
const DEEPEST: usize = 128;

/// Held while a folder is made, since all share one draft.
static MAKING: Mutex<()> = Mutex::new(());

/// The folder gets its name last, so no power cut leaves it with the wrong mode, and one that exists is never changed.
pub(super) fn ensure(volumes: &Path, name: &str) -> io::Result<()> {
    let (_turn, path, draft) = (MAKING.lock(), volumes.join(segment(name)?), volumes.join(DRAFT_SUFFIX));
    if path.is_dir() {
        return Ok(());
    }
    ensure_folder(volumes)?;
    ensure_folder(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o777))?;
    File::open(&draft)?.sync_all()?;
    fs::rename(&draft, &path)?;
    sync_parent(&path)
}

pub(super) fn erase(volumes: &Path, name: &str) -> io::Result<()> {
    let name = segment(name)?;
    // A link that leads nowhere is an error: the disk with the data may only be away.
    let path = match volumes.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        _ => volumes.canonicalize()?.join(name),
    };
    if let Some(mount) = mount_table::read()?.iter().find(|entry| entry.point.starts_with(&path)) {
        return Err(io::Error::other(format!("{} is a mount; unmount it", mount.point.display())));
    }
    remove_tree(&path)?;
    sync_parent(&path)
}

fn segment(name: &str) -> io::Result<&str> {
    if name.is_empty() || name.starts_with('.') || name.contains('/') {
        return Err(io::Error::other(format!("{name:?} cannot name a volume's folder")));
    }
    Ok(name)
}

/// Does all that it can, and returns the first failure. What is right already is not written.
pub(super) fn set_group(folder: &Path, how: Ownership) -> io::Result<()> {
    let top = open(folder, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
    let found = fstat(&top)?;
    if how.trusts_top && found.st_gid == how.group && wanted_mode(&found) == found.st_mode & 0o7777 {
        return Ok(());
    }
    regroup(&top, &found, how.group, 0)
}

fn wanted_mode(found: &FileStat) -> u32 {
    found.st_mode & 0o7777 | if found.st_mode & S_IFMT == S_IFDIR { 0o2770 } else { 0o660 }
}

/// Another pod may be changing the tree, so this goes by descriptors. A folder comes after its contents, so that a
/// top which is right proves a finished walk.
fn regroup(file: &OwnedFd, found: &FileStat, group: u32, depth: usize) -> io::Result<()> {
    let kind = found.st_mode & S_IFMT;
    let inside = if kind == S_IFDIR { regroup_contents(file, found, group, depth) } else { Ok(()) };
    let is_foreign = found.st_gid != group;
    if is_foreign {
        fchownat(file, "", None, Some(Gid::from_raw(group)), AtFlags::AT_EMPTY_PATH)?;
    }
    // A change of group clears the set-id bits.
    if kind != S_IFLNK && (is_foreign || wanted_mode(found) != found.st_mode & 0o7777) {
        fs::set_permissions(format!("/proc/self/fd/{}", file.as_raw_fd()), Permissions::from_mode(wanted_mode(found)))?;
    }
    inside
}

fn regroup_contents(folder: &OwnedFd, found: &FileStat, group: u32, depth: usize) -> io::Result<()> {
    if depth == DEEPEST {
        return Err(io::Error::other(format!("it has folders more than {DEEPEST} deep")));
    }
    let visit = |name: &CStr| {
        let file = openat(folder, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
        let inner = fstat(&file)?;
        let is_mount = inner.st_mode & S_IFMT == S_IFDIR && inner.st_dev != found.st_dev;
        if is_mount { Ok(()) } else { regroup(&file, &inner, group, depth + 1) }
    };
    let mut outcome = Ok(());
    for entry in Dir::openat(folder.as_fd(), ".", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?.iter() {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            outcome = outcome.and(super::linux::unless_missing(visit(entry.file_name())));
        }
    }
    outcome
}
