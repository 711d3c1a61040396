//! Finds places inside a layer's folder, as if that folder were `/`.
//!
//! The kernel is only ever given one name at a time, relative to an open folder, and never follows a symlink:
//! links and `..` are resolved here, where they cannot climb above the root. Nothing else writes to the folder.

use std::{
    ffi::CString,
    fs::{self, File, FileTimes, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::{OsStrExt, OsStringExt},
            fs::{PermissionsExt, fchown},
        },
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat, readlinkat},
    sys::stat::{Mode, fstatat, mkdirat},
    unistd::{UnlinkatFlags, unlinkat},
};

use super::failure::invalid_data;

const OPAQUE: &std::ffi::CStr = c"trusted.overlay.opaque";
/// Each level holds a descriptor.
const DEEPEST: usize = 200;
const MOST_SYMLINKS: usize = 40;

/// What a name in a folder is.
#[derive(Clone, Copy, PartialEq)]
pub enum Occupant {
    Nothing,
    Folder,
    Symlink,
    Whiteout,
    Other,
}

/// What a walk does about a folder that is not there.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Create,
    Fail,
}

/// The names in an entry's path, with `.` and `..` taken out by their spelling alone.
pub fn components(path: &[u8]) -> Vec<&[u8]> {
    let mut names = Vec::new();
    for name in path.split(|&b| b == b'/') {
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    names
}

/// Every `name` that its methods take is one component, and never `..`.
pub struct Folder(pub File);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(Self(openat(&self.0, name, flags, Mode::empty())?.into()))
    }

    /// Opens the folder that `names` lead to, with this one as the root.
    pub fn walk(&self, names: &[&[u8]], missing: Missing) -> io::Result<Self> {
        let mut ahead: Vec<Vec<u8>> = names.iter().rev().map(|name| name.to_vec()).collect();
        let (mut trail, mut symlinks) = (Vec::<Self>::new(), 0);
        while let Some(name) = ahead.pop() {
            let here = trail.last().unwrap_or(self);
            match &name[..] {
                b"" | b"." => {}
                b".." => drop(trail.pop()),
                _ if trail.len() == DEEPEST => return Err(invalid_data("folders are nested too deeply")),
                name => match here.occupant(name)? {
                    Occupant::Folder => trail.push(here.child(name)?),
                    Occupant::Symlink if symlinks == MOST_SYMLINKS => return Err(Errno::ELOOP.into()),
                    Occupant::Symlink => {
                        symlinks += 1;
                        let target = readlinkat(&here.0, name)?.into_vec();
                        if target.starts_with(b"/") {
                            trail.clear();
                        }
                        ahead.extend(target.rsplit(|&b| b == b'/').map(<[u8]>::to_vec));
                    }
                    Occupant::Other => return Err(Errno::ENOTDIR.into()),
                    _ if missing == Missing::Fail => return Err(Errno::ENOENT.into()),
                    _ => {
                        let implied = here.keeping_mtime(&mut || here.ensure_folder(name).map(drop));
                        trail.push(implied.and_then(|()| here.child(name))?);
                    }
                },
            }
        }
        trail.pop().map_or_else(|| self.0.try_clone().map(Self), Ok)
    }

    pub fn occupant(&self, name: &[u8]) -> io::Result<Occupant> {
        let facts = match fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => return Ok(Occupant::Nothing),
            facts => facts?,
        };
        Ok(match facts.st_mode & libc::S_IFMT {
            libc::S_IFDIR => Occupant::Folder,
            libc::S_IFLNK => Occupant::Symlink,
            libc::S_IFCHR if facts.st_rdev == 0 => Occupant::Whiteout,
            _ => Occupant::Other,
        })
    }

    /// Keeps a folder that is there. A new one belongs to root and has mode 0755.
    pub fn ensure_folder(&self, name: &[u8]) -> io::Result<Self> {
        let before = self.occupant(name)?;
        if before == Occupant::Folder {
            return self.child(name);
        }
        self.remove(name)?;
        mkdirat(&self.0, name, Mode::S_IRWXU)?;
        let folder = self.child(name)?;
        folder.set_defaults()?;
        if before != Occupant::Nothing {
            // What it replaces was hiding the lower layers' folder of this name.
            folder.set_opaque()?;
        }
        Ok(folder)
    }

    /// Undoes the umask, and a group inherited from a setgid parent.
    pub fn set_defaults(&self) -> io::Result<()> {
        fchown(&self.0, Some(0), Some(0))?;
        self.0.set_permissions(Permissions::from_mode(0o755))
    }

    pub fn remove(&self, name: &[u8]) -> io::Result<()> {
        match unlinkat(&self.0, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(()),
            Err(Errno::EISDIR) => fs::remove_dir_all(self.path_of(name)),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Lets a folder keep the time that its own entry gave it, with no list of folders to revisit at the end.
    pub fn keeping_mtime(&self, change: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let mtime = self.0.metadata()?.modified()?;
        change()?;
        self.0.set_times(FileTimes::new().set_modified(mtime))
    }

    pub fn set_opaque(&self) -> io::Result<()> {
        self.set_xattr(b".", OPAQUE.to_bytes(), b"y")
    }

    pub fn is_opaque(&self) -> bool {
        let mut value = 0_u8;
        // SAFETY: the name ends in NUL, and the buffer has the one byte that is stated.
        let size = unsafe { libc::fgetxattr(self.0.as_raw_fd(), OPAQUE.as_ptr(), (&raw mut value).cast(), 1) };
        size == 1 && value == b'y'
    }

    pub fn set_xattr(&self, name: &[u8], key: &[u8], value: &[u8]) -> io::Result<()> {
        let (path, key) = (CString::new(self.path_of(name).into_os_string().into_vec())?, CString::new(key)?);
        // SAFETY: both strings end in NUL, and the value's length is its own.
        let result = unsafe { libc::lsetxattr(path.as_ptr(), key.as_ptr(), value.as_ptr().cast(), value.len(), 0) };
        Ok(Errno::result(result).map(drop)?)
    }

    /// For the calls that have no form with a descriptor and a name.
    fn path_of(&self, name: &[u8]) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(std::ffi::OsStr::from_bytes(name))
    }
}
