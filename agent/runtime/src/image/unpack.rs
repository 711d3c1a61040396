//! Writes a layer's entries into an empty folder, in overlayfs' format.
//!
//! The stream is not trusted: its digest is only known once it has been unpacked.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat},
    sys::stat::{FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, fstatat, mknodat, utimensat},
    unistd::{fchownat, linkat, symlinkat},
};

use super::{
    archive::{Archive, Entry, Kind},
    failure::{Failure, Result, invalid_data, printable},
    tree::{Folder, Missing, Occupant, components},
};

const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// What follows the prefix in the name that makes its folder opaque.
const OPAQUE_MARK: &[u8] = b".wh..opq";
/// These would steer overlayfs or the node's security policy, which is not for an image to do.
const IGNORED_XATTRS: [&[u8]; 3] = [b"trusted.", b"user.overlay.", b"security.selinux"];
const WRITE_SIZE: usize = 64 << 10;

pub fn unpack(tar: &mut dyn Read, folder: &Path) -> Result<()> {
    let root = Folder::open(folder).and_then(|root| root.set_defaults().map(|()| root));
    let root = root.map_err(|cause| Failure::io("cannot prepare a folder", &cause))?;
    let mut archive = Archive::new(tar);
    while let Some(entry) = archive.next_entry().map_err(Failure::unreadable)? {
        apply(&root, &entry, &mut archive).map_err(|cause| {
            Failure::io(&format!("cannot unpack \"{}\"", printable(&String::from_utf8_lossy(&entry.path))), &cause)
        })?;
    }
    Ok(())
}

fn apply(root: &Folder, entry: &Entry, content: &mut dyn Read) -> io::Result<()> {
    let names = components(&entry.path);
    let Some((&name, parents)) = names.split_last() else {
        return match entry.kind {
            Kind::Folder => set_attributes(root, b".", entry),
            _ => Err(invalid_data("the root must be a folder")),
        };
    };
    let parent = root.walk(parents, Missing::Create)?;
    parent.keeping_mtime(&mut || match name.strip_prefix(WHITEOUT_PREFIX) {
        Some(OPAQUE_MARK) => parent.set_opaque(),
        Some(hidden) => white_out(&parent, hidden),
        None => create(root, &parent, name, entry, content),
    })
}

/// A whiteout hides what lower layers have, never what its own layer brings.
fn white_out(parent: &Folder, name: &[u8]) -> io::Result<()> {
    if matches!(name, b"" | b"." | b"..") {
        return Err(invalid_data("a whiteout must name a file"));
    }
    match parent.occupant(name)? {
        Occupant::Nothing => Ok(mknodat(&parent.0, name, SFlag::S_IFCHR, Mode::empty(), 0)?),
        Occupant::Folder => parent.child(name)?.set_opaque(),
        _ => Ok(()),
    }
}

fn create(root: &Folder, parent: &Folder, name: &[u8], entry: &Entry, content: &mut dyn Read) -> io::Result<()> {
    if !matches!(entry.kind, Kind::Folder | Kind::HardLink) {
        parent.remove(name)?;
    }
    let node = |kind, device| mknodat(&parent.0, name, kind, Mode::empty(), device);
    match entry.kind {
        Kind::HardLink => return hard_link(root, parent, name, &entry.target),
        Kind::Folder => drop(parent.ensure_folder(name)?),
        Kind::File => {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let file = File::from(openat(&parent.0, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
            let mut file = BufWriter::with_capacity(WRITE_SIZE, file);
            io::copy(content, &mut file)?;
            file.flush()?;
        }
        Kind::Symlink => symlinkat(&entry.target[..], &parent.0, name)?,
        Kind::Fifo => node(SFlag::S_IFIFO, 0)?,
        Kind::CharacterDevice(device) => node(SFlag::S_IFCHR, device)?,
        Kind::BlockDevice(device) => node(SFlag::S_IFBLK, device)?,
    }
    set_attributes(parent, name, entry)
}

/// The link shares its target's attributes. A target that is a symlink is linked, not followed.
fn hard_link(root: &Folder, parent: &Folder, name: &[u8], target: &[u8]) -> io::Result<()> {
    let unusable = || invalid_data("a hard link must point to an earlier file of its own layer");
    let names = components(target);
    let (&target_name, target_parents) = names.split_last().ok_or_else(unusable)?;
    let target_parent = root.walk(target_parents, Missing::Fail).map_err(|_| unusable())?;
    if !matches!(target_parent.occupant(target_name)?, Occupant::Other | Occupant::Symlink) {
        return Err(unusable());
    }
    let inode = |folder: &Folder, name| fstatat(&folder.0, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(|f| f.st_ino);
    if inode(parent, name) == inode(&target_parent, target_name) {
        return Ok(());
    }
    parent.remove(name)?;
    Ok(linkat(&target_parent.0, target_name, &parent.0, name, AtFlags::empty())?)
}

/// The owner comes first, because changing it clears setuid bits and file capabilities.
fn set_attributes(parent: &Folder, name: &[u8], entry: &Entry) -> io::Result<()> {
    fchownat(&parent.0, name, Some(entry.uid.into()), Some(entry.gid.into()), AtFlags::AT_SYMLINK_NOFOLLOW)?;
    if entry.kind != Kind::Symlink {
        // Old kernels have no chmod that does not follow, but the name was just made, and is no symlink.
        fchmodat(&parent.0, name, Mode::from_bits_truncate(entry.mode), FchmodatFlags::FollowSymlink)?;
    }
    for (key, value) in &entry.xattrs {
        if IGNORED_XATTRS.iter().any(|prefix| key.starts_with(prefix)) {
            continue;
        }
        if let Err(cause) = parent.set_xattr(name, key, value) {
            // Other systems' attributes, and those that Linux allows only on files and folders, can go.
            let refused = matches!(cause.raw_os_error().map(Errno::from_raw), Some(Errno::EOPNOTSUPP | Errno::EPERM));
            if !refused || key == b"security.capability" {
                return Err(cause);
            }
        }
    }
    Ok(utimensat(&parent.0, name, &entry.mtime, &entry.mtime, UtimensatFlags::NoFollowSymlink)?)
}
