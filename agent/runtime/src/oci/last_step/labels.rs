//! What the kernel's security modules are to know a container's processes by.

use std::{fs::File, io::Write};

use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2},
    sys::statfs::{PROC_SUPER_MAGIC, fstatfs},
};
use serde::{Deserialize, Serialize};

use super::{apparmor, selinux};
use crate::{Error, Security};

/// Chosen once for a container, so that a later command is held to the same rules as its main process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Labels {
    apparmor: Option<String>,
    selinux: Option<String>,
}

impl Labels {
    /// Needs the machine's own files and its root's rights.
    pub fn choose(security: &Security) -> Result<Self, Error> {
        Ok(Self { apparmor: apparmor::choose(security)?, selinux: selinux::choose(security)?.map(|it| it.process) })
    }

    /// They take effect with the next `execve`, so a profile need allow nothing that leads up to it.
    ///
    /// The kernel judges `no_new_privs` at that moment too, whenever it was set. AppArmor then lets an unconfined
    /// process enter any profile, and SELinux wants `nnp_transition`, which policies for containers grant.
    pub fn request(&self) -> Result<(), Error> {
        self.apparmor.as_deref().map_or(Ok(()), apparmor::request)?;
        self.selinux.as_deref().map_or(Ok(()), selinux::request)
    }
}

/// Opens a file of this thread's `attr` folder. A container can have mounted another file there, which would swallow
/// the request and leave the process unconfined, so only the kernel's own will do.
///
/// A descriptor of the machine's `/proc` would serve too, but is a way out for whoever gets hold of it.
pub fn open_attribute(name: &str) -> Result<File, Errno> {
    let flags = |access| OpenHow::new().flags(access | OFlag::O_CLOEXEC);
    let proc = openat2(nix::fcntl::AT_FDCWD, "/proc", flags(OFlag::O_PATH).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?;
    if fstatfs(&proc)?.filesystem_type() != PROC_SUPER_MAGIC {
        return Err(Errno::EXDEV);
    }
    let how = flags(OFlag::O_WRONLY).resolve(ResolveFlag::RESOLVE_NO_XDEV | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    openat2(&proc, format!("thread-self/attr/{name}").as_str(), how).map(File::from)
}

/// The kernel takes each write as a whole request, so the rest of a long one cannot follow.
pub fn tell(mut file: File, request: &str) -> std::io::Result<()> {
    if file.write(request.as_bytes())? == request.len() { Ok(()) } else { Err(Errno::ENAMETOOLONG.into()) }
}
