//! Care of the disk that the containers' folders are on.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
};

use nix::{
    fcntl::{FallocateFlags, fallocate},
    sys::statvfs::statvfs,
    unistd::geteuid,
};

const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 1 << 20;
/// More than the folders and the record of one container take.
const PORTION: u64 = 128 << 10;
/// The reserve is filled only from plenty.
const PLENTY: u64 = 16 << 20;
/// From `linux/fs.h`.
const FS_NOATIME_FL: libc::c_int = 0x80;

/// Asks the file system, as `chattr +A` does, to keep no access times for what is made in the folder from now on.
/// Otherwise each file that is only ever read is still written once a day. A file system may decline.
pub fn keep_no_access_times(folder: &Path) {
    let Ok(folder) = File::open(folder) else { return };
    let mut flags: libc::c_int = 0;
    // SAFETY: both requests take a pointer to one int, which outlives the calls.
    unsafe {
        if libc::ioctl(folder.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags) == 0 && flags & FS_NOATIME_FL == 0 {
            flags |= FS_NOATIME_FL;
            libc::ioctl(folder.as_raw_fd(), libc::FS_IOC_SETFLAGS, &raw const flags);
        }
    }
}

/// Comes before each start. On a full disk it gives up a portion of the reserve in `folder`, so that a container which
/// crashed can run again; on one with room it restores the reserve. If that fails, the start tells what is wrong.
#[allow(clippy::useless_conversion, reason = "the counts are narrower on 32-bit machines")]
pub fn make_room_for_a_start(folder: &Path) {
    let Ok(disk) = statvfs(folder) else { return };
    let blocks = if geteuid().is_root() { disk.blocks_free() } else { disk.blocks_available() };
    adjust(&folder.join(RESERVE), u64::from(blocks).saturating_mul(disk.fragment_size().into()));
}

fn adjust(reserve: &Path, free: u64) {
    let held = fs::metadata(reserve).map_or(0, |found| found.len());
    let open = || File::options().write(true).create(true).truncate(false).mode(0o600).open(reserve);
    if free < PORTION && held > 0 {
        let _ = open().and_then(|file| file.set_len(held.saturating_sub(PORTION)));
    } else if free >= PLENTY && held < RESERVE_BYTES {
        // This takes the blocks without writing them.
        let _ = open().map(|file| fallocate(&file, FallocateFlags::empty(), 0, RESERVE_BYTES as libc::off_t));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_reserve_is_spent_in_portions_and_restored_only_from_plenty() {
        let folder = tempfile::tempdir().unwrap();
        let reserve = folder.path().join(RESERVE);
        let held = [0, PLENTY, 0, PORTION - 1, PORTION, PLENTY - 1, PLENTY].map(|free| {
            adjust(&reserve, free);
            fs::metadata(&reserve).map_or(0, |found| found.blocks() * 512 / PORTION)
        });
        assert_eq!(held, [0, 8, 7, 6, 6, 6, 8]);
    }
}
