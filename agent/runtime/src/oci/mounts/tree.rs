//! Bind mounts that are made and placed by descriptor, so that no path is looked up twice.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open},
    sys::stat::{Mode, fstat},
};

use crate::{Error, oci::users::Users};

/// A descriptor that only names a file, so that having it starts no device and waits for no pipe.
pub fn locate(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)
}

/// A copy of a file or folder's mount and of all mounts inside it, with their propagation.
pub struct Tree(OwnedFd);

impl Tree {
    /// It is attached nowhere at first.
    pub fn copy(source: impl AsFd) -> io::Result<Self> {
        let flags = libc::OPEN_TREE_CLONE.cast_signed() | libc::O_CLOEXEC | libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        // SAFETY: the path is a C string.
        let fd = unsafe { libc::syscall(libc::SYS_open_tree, source.as_fd().as_raw_fd(), c"".as_ptr(), flags) };
        let fd = Errno::result(fd)? as RawFd;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn is_folder(&self) -> bool {
        fstat(&self.0).is_ok_and(|found| found.st_mode & libc::S_IFMT == libc::S_IFDIR)
    }

    pub fn attach(&self, point: impl AsFd) -> io::Result<()> {
        let (from, to, here) = (self.0.as_raw_fd(), point.as_fd().as_raw_fd(), c"".as_ptr());
        let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
        // SAFETY: both paths are C strings.
        Errno::result(unsafe { libc::syscall(libc::SYS_move_mount, from, here, to, here, flags) })?;
        Ok(())
    }

    pub fn make_read_only(&self, is_recursive: bool) -> io::Result<()> {
        self.set([libc::MOUNT_ATTR_RDONLY, 0, 0, 0], is_recursive)
    }

    /// Shows its files to a sandbox with the owners that they have on disk. It must not be attached yet.
    pub fn map_to(&self, users: &Users, what: &str) -> Result<(), Error> {
        let namespace = users.open()?;
        self.set([libc::MOUNT_ATTR_IDMAP, 0, 0, namespace.as_raw_fd() as u64], true).map_err(|cause| {
            Error::System(format!(
                "cannot map the owners of {what}: {cause}; hostUsers: false needs Linux 6.3, and file systems with \
                 idmapped mounts, such as ext4, XFS, btrfs and tmpfs, which rules out devices"
            ))
        })
    }

    fn set(&self, attributes: [u64; 4], is_recursive: bool) -> io::Result<()> {
        let (fd, size) = (self.0.as_raw_fd(), size_of_val(&attributes));
        let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
        // SAFETY: the path is a C string, and `attributes` has the layout of `mount_attr` and the size given.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, attributes.as_ptr(), size)
        })?;
        Ok(())
    }
}
