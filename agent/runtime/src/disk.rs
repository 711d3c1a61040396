//! Care of the disk that the containers' folders are on.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
};

use nix::{
    fcntl::{FallocateFlags, fallocate},
    sys::statvfs::statvfs,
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
pub fn make_room_for_a_start(folder: &Path) {
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    free_room(folder).into_iter().for_each(|free| adjust(&folder.join(RESERVE), free));
}

pub fn is_full(folder: &Path) -> bool {
    free_room(folder).is_some_and(|free| free < PORTION)
}

/// Some of the free blocks that are not available are root's, and some are the file system's own. Only trying tells.
#[allow(clippy::useless_conversion, reason = "the counts are narrower on 32-bit machines")]
fn free_room(folder: &Path) -> Option<u64> {
    let disk = statvfs(folder).ok()?;
    let available = u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into());
    let fits = || {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(folder);
        file.is_ok_and(|file| fallocate(&file, FallocateFlags::empty(), 0, PORTION as libc::off_t).is_ok())
    };
    Some(if available < PORTION && fits() { PORTION } else { available })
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
    fn the_blocks_that_ext4_keeps_for_itself_are_no_room() {
        if !coracle_testkit::isolate() {
            return;
        }
        let top = tempfile::tempdir().unwrap();
        let run =
            |script: &str| std::process::Command::new("sh").args(["-c", script]).current_dir(&top).output().unwrap();
        if !run("mkdir disk && mkfs.ext4 -q -m0 -b4096 image 64M && mount -o loop image disk").status.success() {
            return drop(std::io::Write::write_all(
                &mut std::io::stderr(),
                b"SKIPPED (needs mkfs.ext4): ext4's blocks\n",
            ));
        }
        let folder = top.path().join("disk");
        make_room_for_a_start(&folder);
        run("head -c 64M /dev/zero > disk/filler; sync -f disk; head -c 1M /dev/zero >> disk/filler; sync -f disk");
        let was_full = is_full(&folder);
        make_room_for_a_start(&folder);
        let left = fs::metadata(folder.join(RESERVE)).unwrap().len();
        run("umount disk");
        assert_eq!((was_full, left), (true, RESERVE_BYTES - PORTION));
    }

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
