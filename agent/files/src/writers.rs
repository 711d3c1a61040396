//! Telling whether someone is still writing a file.

use std::{fs::File, os::fd::AsRawFd};

use nix::{errno::Errno, libc, sys::statfs::fstatfs};

/// The libc crate lacks it. It is the same on every architecture but PA-RISC.
const F_SETSIG: libc::c_int = 10;
/// These refuse a lease that their server has not delegated, whether or not there is a writer.
const NFS_CIFS_AND_SMB2: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// Takes a lease, which the kernel grants only if nobody has the file open for writing, and which makes a writer wait
/// until `file` is closed. None if this user or this file system gets no leases.
pub fn exclude_writers(file: &File) -> Option<bool> {
    // SAFETY: neither call takes a pointer. The first replaces SIGIO, by which a waiting writer would end this
    // process, with a signal that is ignored.
    let leased = unsafe {
        Errno::result(libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG)).ok()?;
        Errno::result(libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK))
    };
    let is_remote =
        || fstatfs(file).is_ok_and(|system| NFS_CIFS_AND_SMB2.contains(&(system.filesystem_type().0 as u32)));
    match leased {
        Ok(_) => Some(true),
        Err(Errno::EAGAIN) if !is_remote() => Some(false),
        Err(_) => None,
    }
}
