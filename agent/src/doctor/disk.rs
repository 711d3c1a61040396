//! The file system that holds the data folder, or will.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::{
    sys::statfs::statfs,
    unistd::{AccessFlags, access},
};

use super::finding::Finding;

/// With less, not even a small image fits.
const LEAST_BYTES: u64 = 32 << 20;
const LEAST_INODES: u64 = 1000;
const SLOW_SYNC: Duration = Duration::from_secs(1);
const MAKE_ROOM: &str = "delete finished pods, images (`coracle image remove`) or other files, or use a larger disk";
const ELSEWHERE: &str = "put the data folder on ext4, XFS, Btrfs or F2FS, with `data-dir` in /etc/coracle/config.yaml";

/// By their numbers in linux/magic.h.
const VOLATILE: [(u32, &str); 2] = [(0x0102_1994, "tmpfs"), (0x8584_58f6, "ramfs")];
const UNFIT_FOR_OVERLAYS: [(u32, &str); 10] = [
    (0x794c_7630, "overlayfs"),
    (0x8584_58f6, "ramfs"),
    (0x4d44, "FAT"),
    (0x2011_bab0, "exFAT"),
    (0x6969, "NFS"),
    (0xff53_4d42, "CIFS"),
    (0xfe53_4d42, "SMB"),
    (0x0102_1997, "9p"),
    (0xf15f, "eCryptfs"),
    (0x6573_5546, "FUSE"),
];

pub struct Facts {
    /// The data folder, or the nearest that exists above it.
    folder: PathBuf,
    file_system: io::Result<FileSystem>,
    /// How long a small write took to reach the disk, if that can be tried without leaving a file.
    write: io::Result<Option<Duration>>,
}

struct FileSystem {
    magic: u32,
    bytes: Share,
    inodes: Share,
}

struct Share {
    free: u64,
    total: u64,
}

pub fn gather(data: &Path) -> Facts {
    let folder = data.ancestors().find(|folder| folder.exists()).unwrap_or(data);
    let file_system = statfs(folder).map_err(io::Error::from).map(|found| {
        let bytes = |blocks: u64| blocks.saturating_mul(found.block_size() as u64);
        FileSystem {
            magic: found.filesystem_type().0 as u32,
            bytes: Share { free: bytes(found.blocks_available()), total: bytes(found.blocks()) },
            inodes: Share { free: found.files_free(), total: found.files() },
        }
    });
    Facts { folder: folder.into(), file_system, write: try_write(folder) }
}

/// The file has no name, so nothing is left even if the power fails.
fn try_write(folder: &Path) -> io::Result<Option<Duration>> {
    access(folder, AccessFlags::W_OK)?;
    let mut file = match OpenOptions::new().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => return Ok(None),
        opened => opened?,
    };
    let began = Instant::now();
    file.write_all(&[0xa5; 4096])?;
    file.sync_data()?;
    Ok(Some(began.elapsed()))
}

pub fn judge(facts: &Facts, is_root: bool) -> Vec<Finding> {
    let folder = facts.folder.display().to_string();
    let mut findings = vec![write(&folder, &facts.write)];
    match &facts.file_system {
        Ok(found) => {
            findings.push(found.bytes.judge("disk-room", "MiB", 1 << 20, LEAST_BYTES, 10));
            // Btrfs and others make inodes as they need them.
            findings.extend(
                (found.inodes.total > 0).then(|| found.inodes.judge("disk-inodes", "inodes", 1, LEAST_INODES, 5)),
            );
            findings.push(kind(&folder, found.magic, is_root));
        }
        Err(error) => {
            findings.push(Finding::failure("file-system", &format!("cannot examine {folder}: {error}"), ELSEWHERE))
        }
    }
    findings
}

fn write(folder: &str, outcome: &io::Result<Option<Duration>>) -> Finding {
    const CHECK: &str = "disk-write";
    match outcome {
        Ok(None) => Finding::ok(CHECK, &format!("{folder} is writable")),
        Ok(Some(time)) => {
            let message = format!("a write to {folder} is synced in {} ms", time.as_millis());
            if *time < SLOW_SYNC {
                return Finding::ok(CHECK, &message);
            }
            Finding::warning(CHECK, &message, "find what else is writing; if nothing is, replace the card or disk")
        }
        Err(error) => {
            let remedy = match error.raw_os_error() {
                Some(libc::EROFS) => "remount it for writing; if `dmesg` shows that errors made it read-only, run fsck",
                Some(libc::ENOSPC | libc::EDQUOT) => MAKE_ROOM,
                Some(libc::EACCES | libc::EPERM) => "run this as the user that coracle runs as, or make it writable",
                Some(libc::ENOTDIR) => "move that file away, or choose another folder with --data-dir",
                _ => "see `dmesg`; the card or disk may be failing",
            };
            Finding::failure(CHECK, &format!("cannot write to {folder}: {error}"), remedy)
        }
    }
}

impl Share {
    fn judge(&self, check: &'static str, units: &str, unit: u64, least: u64, low_percent: u64) -> Finding {
        let message = format!("{} of {} {units} are free", self.free / unit, self.total / unit);
        if self.free < least {
            Finding::failure(check, &message, MAKE_ROOM)
        } else if self.free < self.total / 100 * low_percent {
            Finding::warning(check, &format!("only {message}"), MAKE_ROOM)
        } else {
            Finding::ok(check, &message)
        }
    }
}

fn kind(folder: &str, magic: u32, is_root: bool) -> Finding {
    const CHECK: &str = "file-system";
    let among = |kinds: &[(u32, &'static str)]| kinds.iter().find(|kind| kind.0 == magic).map(|kind| kind.1);
    if let Some(name) = among(&UNFIT_FOR_OVERLAYS) {
        let message = format!("{folder} is on {name}, which cannot hold containers' writable layers");
        Finding::failure_for_root(is_root, CHECK, &message, ELSEWHERE)
    } else if let Some(name) = among(&VOLATILE) {
        Finding::warning(CHECK, &format!("{folder} is on {name}, so a reboot loses all state and keys"), ELSEWHERE)
    } else {
        Finding::ok(CHECK, "not volatile, and not known to be unfit for overlays")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::{
        Verdict::{Failure, Warning},
        assert_trouble,
    };

    const EXT4: u32 = 0xef53;

    fn facts(magic: u32, free_mib: u64, inodes: (u64, u64), write: io::Result<Option<Duration>>) -> Facts {
        let bytes = Share { free: free_mib << 20, total: 1000 << 20 };
        let inodes = Share { free: inodes.0, total: inodes.1 };
        Facts { folder: "/data".into(), file_system: Ok(FileSystem { magic, bytes, inodes }), write }
    }

    #[test]
    fn a_full_or_unfit_file_system_fails_and_a_low_or_volatile_one_warns() {
        for (magic, free_mib, inodes, expected) in [
            (EXT4, 100, (5000, 100_000), None),
            (EXT4, 100, (0, 0), None),
            (EXT4, 99, (0, 0), Some(("disk-room", Warning, "only 99 of 1000 MiB"))),
            (EXT4, 31, (0, 0), Some(("disk-room", Failure, "coracle image remove"))),
            (EXT4, 100, (4999, 100_000), Some(("disk-inodes", Warning, "4999"))),
            (EXT4, 100, (999, 2000), Some(("disk-inodes", Failure, "999"))),
            (libc::TMPFS_MAGIC as u32, 100, (0, 0), Some(("file-system", Warning, "a reboot loses"))),
            (libc::OVERLAYFS_SUPER_MAGIC as u32, 100, (0, 0), Some(("file-system", Failure, "on overlayfs"))),
            (libc::MSDOS_SUPER_MAGIC as u32, 100, (0, 0), Some(("file-system", Failure, "on FAT"))),
        ] {
            assert_trouble(judge(&facts(magic, free_mib, inodes, Ok(None)), true), expected.as_slice());
        }
    }

    #[test]
    fn the_remedy_for_a_write_follows_its_cause() {
        for (write, expected) in [
            (Ok(999), None),
            (Ok(10_000), Some(("disk-write", Warning, "10000 ms"))),
            (Err(libc::EROFS), Some(("disk-write", Failure, "fsck"))),
            (Err(libc::ENOSPC), Some(("disk-write", Failure, "larger disk"))),
            (Err(libc::EACCES), Some(("disk-write", Failure, "as the user"))),
            (Err(libc::EIO), Some(("disk-write", Failure, "failing"))),
        ] {
            let write = write.map(|time| Some(Duration::from_millis(time))).map_err(io::Error::from_raw_os_error);
            assert_trouble(judge(&facts(EXT4, 500, (0, 0), write), true), expected.as_slice());
        }
    }
}
