//! Keeps containers from overwriting coracle's binary.
//!
//! A container's first process is a fork of the spawner, so a hostile image can reach the spawner's file through
//! `/proc/self/exe` (CVE-2019-5736). The spawner is therefore executed from a read-only mount that is attached
//! nowhere, and so can never be made writable. Unlike a copy in memory, that costs nothing.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::fs::MetadataExt,
    },
};

use nix::{
    errno::Errno,
    sys::statvfs::{FsFlags, statvfs},
};

use crate::Error;

const RUNNING: &str = "/proc/self/exe";
const OPEN_TREE_CLONE: i32 = 1;
const MOUNT_ATTR_RDONLY: u64 = 1;

/// The running binary on such a mount. It takes root.
pub fn read_only() -> io::Result<OwnedFd> {
    // The link leads to the mount that we were executed from, which can be cloned only in its own namespace.
    let (file, running) = (File::open(fs::read_link(RUNNING)?)?, fs::metadata(RUNNING)?);
    let found = file.metadata()?;
    if (found.dev(), found.ino()) != (running.dev(), running.ino()) {
        return Err(io::ErrorKind::NotFound.into());
    }
    let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_EMPTY_PATH;
    // SAFETY: the path is a C string.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_open_tree, file.as_raw_fd(), c"".as_ptr(), flags) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mount = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
    let attributes = [MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the path is a C string, and `attributes` has the layout of `mount_attr` and the size given.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), libc::AT_EMPTY_PATH, attributes.as_ptr(), size)
    })?;
    Ok(mount)
}

/// A binary that an upgrade has replaced is safe too, as nobody will run it again.
pub fn check_protected() -> Result<(), Error> {
    let is_read_only = statvfs(RUNNING).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_RDONLY));
    if is_read_only || fs::metadata(RUNNING).is_ok_and(|file| file.nlink() == 0) {
        return Ok(());
    }
    Err(Error::System(
        "cannot mount coracle's binary read-only to protect it from containers; \
         restart coracle with CAP_SYS_ADMIN, on Linux 5.12 or later"
            .to_owned(),
    ))
}
