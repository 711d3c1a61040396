//! How much room a folder takes. Containers change it meanwhile, so the walk goes by descriptors and follows no link.

use std::{collections::BTreeSet, io, os::fd::AsFd, path::Path};

use coracle_runtime::Room;
use nix::{
    NixPath,
    dir::Dir,
    fcntl::{AT_FDCWD, AtFlags, OFlag},
    sys::{
        stat::{Mode, SFlag, fstat, fstatat},
        statvfs::statvfs,
    },
};

use super::volumes::is_mount_point;

/// Each level holds a descriptor and a buffer. What lies deeper is not counted.
pub(super) const DEEPEST: usize = 64;
/// Beyond this many files with several names, further ones count once for each name.
const MOST_LINKED: usize = 1 << 16;

/// What is allocated on the folder's own file system.
#[allow(clippy::useless_conversion, reason = "the counts are narrower on 32-bit machines")]
pub(super) fn room(volume: &Path) -> io::Result<Room> {
    if is_mount_point(volume)? {
        let whole = statvfs(volume)?;
        let used = u64::from(whole.blocks().saturating_sub(whole.blocks_free()));
        let inodes = whole.files().saturating_sub(whole.files_free()).into();
        return Ok(Room { bytes: used.saturating_mul(whole.fragment_size().into()), inodes });
    }
    let top = open(AT_FDCWD, volume)?;
    let found = fstat(&top)?;
    let mut walk = Walk {
        device: found.st_dev,
        linked: BTreeSet::new(),
        blocks: found.st_blocks.unsigned_abs().into(),
        inodes: 1,
    };
    walk.visit(top, 1)?;
    Ok(Room { bytes: walk.blocks.saturating_mul(512), inodes: walk.inodes })
}

/// Reading a folder would write its access time. Only its owner and root may ask not to.
fn open<P: NixPath + ?Sized>(within: impl AsFd, name: &P) -> nix::Result<Dir> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let open = |flags| Dir::openat(&within, name, flags, Mode::empty());
    open(flags | OFlag::O_NOATIME).or_else(|_| open(flags))
}

struct Walk {
    device: nix::sys::stat::dev_t,
    linked: BTreeSet<u64>,
    blocks: u64,
    inodes: u64,
}

impl Walk {
    /// Entries that go or change under it are skipped.
    #[allow(clippy::useless_conversion, reason = "the counts are narrower on 32-bit machines")]
    fn visit(&mut self, mut folder: Dir, depth: usize) -> io::Result<()> {
        let within = folder.as_fd().try_clone_to_owned()?;
        for entry in folder.iter().map_while(Result::ok) {
            let name = entry.file_name();
            let Ok(found) = fstatat(&within, name, AtFlags::AT_SYMLINK_NOFOLLOW) else { continue };
            let (inode, is_folder) =
                (found.st_ino.into(), found.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFDIR.bits());
            if [c".", c".."].contains(&name) || found.st_dev != self.device || self.linked.contains(&inode) {
                continue;
            }
            self.blocks = self.blocks.saturating_add(found.st_blocks.unsigned_abs().into());
            self.inodes += 1;
            if !is_folder && found.st_nlink > 1 && self.linked.len() < MOST_LINKED {
                self.linked.insert(inode);
            }
            if is_folder
                && depth < DEEPEST
                && let Ok(inner) = open(&within, name)
            {
                self.visit(inner, depth + 1)?;
            }
        }
        Ok(())
    }
}
