//! Sandboxes with users of their own: a user namespace, and the machine's ids that stand for theirs.
//!
//! libcontainer is not told, as it would then insist on systemd. It sets a container up with the machine's ids, and
//! the last step enters the namespace. So the container's mounts belong to the machine, and its root cannot change them.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, lchown},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    sched::{CloneFlags, setns},
    sys::{
        signal::{Signal, kill},
        wait::waitpid,
    },
    unistd::{Gid, Pid, Uid, setfsgid, setfsuid},
};
use serde::{Deserialize, Serialize};

use super::capabilities;
use crate::{Error, context::Context, user::User};

const IDS: u32 = 1 << 16;
/// Above what systemd and `/etc/subuid` hand out, and below the ids that some programs take for negative.
const LOWEST: u32 = 0x7000_0000;
const RANGES: u32 = 4000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Users {
    /// The machine's id of the sandbox's root, user and group alike.
    pub first: u32,
    /// The file that pins the namespace.
    pub pin: PathBuf,
}

/// The first id of the lowest range that is free.
pub fn free_range(taken: &[u32]) -> Result<u32, Error> {
    let free = (0..RANGES).map(|index| LOWEST + index * IDS).find(|first| !taken.contains(first));
    free.ok_or_else(|| Error::System(format!("{RANGES} pods have users of their own already; remove some")))
}

impl Users {
    /// The same user by the machine's ids.
    pub fn outside(&self, user: User) -> Result<User, Error> {
        let shift = |id: u32| match id {
            ..IDS => Ok(self.first + id),
            _ => {
                Err(Error::Config(format!("with hostUsers: false the id {id} does not exist; choose one below {IDS}")))
            }
        };
        let groups = user.groups.into_iter().map(shift).collect::<Result<_, _>>()?;
        Ok(User { uid: shift(user.uid)?, gid: shift(user.gid)?, groups, home: user.home })
    }

    /// Mount options that give a new file system to the sandbox's root.
    pub fn owner_options(&self) -> String {
        format!(",uid={0},gid={0}", self.first)
    }

    pub fn open(&self) -> Result<File, Error> {
        File::open(&self.pin).cannot_at("open", &self.pin)
    }

    /// The machine's root has no id in a volume that is mapped, and so can make no file there.
    pub fn as_root<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = (setfsuid(Uid::from_raw(self.first)), setfsgid(Gid::from_raw(self.first)));
        let outcome = work();
        setfsuid(before.0);
        setfsgid(before.1);
        outcome
    }

    /// Gives the sandbox's root the folders and mount points that were made in a root before anything ran in it.
    /// They are found in its writable layer.
    pub fn hand_over(&self, upper: &Path, root: &Path) -> io::Result<()> {
        if fs::symlink_metadata(root)?.uid() == 0 {
            lchown(root, Some(self.first), Some(self.first))?;
        }
        if !fs::symlink_metadata(upper)?.is_dir() {
            return Ok(());
        }
        fs::read_dir(upper)?.try_for_each(|entry| {
            let name = entry?.file_name();
            match self.hand_over(&upper.join(&name), &root.join(&name)) {
                // A whiteout.
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            }
        })
    }
}

/// Entering takes `CAP_SYS_ADMIN` and grants every capability, so the sets are then cut down again.
pub fn enter(namespace: &File, bounding: &[String], held: &[String]) -> Result<(), Error> {
    setns(namespace, CloneFlags::CLONE_NEWUSER).cannot("enter the pod's user namespace")?;
    capabilities::confine(bounding, held).cannot("drop capabilities in the pod's user namespace")
}

/// A process in a new user namespace, and in other new ones that belong to it, for as long as they take to be pinned.
pub struct Founder(Pid);

impl Founder {
    pub fn start(first: u32, others: CloneFlags) -> Result<Self, Error> {
        let flags = (others | CloneFlags::CLONE_NEWUSER).bits() | libc::SIGCHLD;
        // SAFETY: this is a fork, with no pointer. The child of a process with threads may only make system calls,
        // and it makes two. It ends by itself if this process dies first.
        let pid = unsafe {
            let pid = libc::syscall(libc::SYS_clone, flags as libc::c_ulong, 0_usize, 0_usize, 0_usize, 0_usize);
            if pid == 0 {
                libc::sleep(10);
                libc::_exit(0);
            }
            pid
        };
        let refused = |cause: Errno| {
            Error::System(format!(
                "cannot create a user namespace: {}; raise user.max_user_namespaces, or remove hostUsers: false",
                cause.desc()
            ))
        };
        let this = Self(Pid::from_raw(Errno::result(pid).map_err(refused)? as i32));
        for path in ["uid_map", "gid_map"].map(|file| this.folder().join(file)) {
            fs::write(&path, format!("0 {first} {IDS}")).cannot_at("write", &path)?;
        }
        Ok(this)
    }

    pub fn folder(&self) -> PathBuf {
        format!("/proc/{}", self.0).into()
    }
}

impl Drop for Founder {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        let _ = waitpid(self.0, None);
    }
}
