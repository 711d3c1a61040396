//! The locks by which processes share the store: single bytes of one empty file.
//!
//! They belong to an open file, not to a process, so threads exclude each other too, a crash releases them, and
//! taking one writes nothing. Byte 0 is for writing records, the next are scratch names, and the high ones layers.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
};

use super::digest::Digest;

const FIRST_LAYER: libc::off_t = libc::off_t::MAX / 2;

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Records,
    Scratch(u16),
    Layer(&'a Digest),
}

/// Its locks last until it is dropped.
#[derive(Debug)]
pub struct Locks(File);

impl Locks {
    pub fn open(store: &Path) -> io::Result<Self> {
        let path = store.join("lock");
        OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).map(Self)
    }

    pub fn share(&self, part: Part) -> io::Result<()> {
        self.wait(&range(part, libc::F_RDLCK))
    }

    pub fn take(&self, part: Part) -> io::Result<()> {
        self.wait(&range(part, libc::F_WRLCK))
    }

    /// False if another has it.
    pub fn try_take(&self, part: Part) -> io::Result<bool> {
        match fcntl(&self.0, FcntlArg::F_OFD_SETLK(&range(part, libc::F_WRLCK))) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    fn wait(&self, range: &libc::flock) -> io::Result<()> {
        loop {
            match fcntl(&self.0, FcntlArg::F_OFD_SETLKW(range)) {
                Err(Errno::EINTR) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }
}

fn range(part: Part, kind: libc::c_int) -> libc::flock {
    let l_start = match part {
        Part::Records => 0,
        Part::Scratch(number) => 1 + libc::off_t::from(number),
        // Two layers on one byte only keep each other for longer.
        Part::Layer(id) => {
            let bits = u64::from_str_radix(&id.hex()[..16], 16).unwrap_or_default();
            FIRST_LAYER + (bits % FIRST_LAYER as u64) as libc::off_t
        }
    };
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len: 1, l_pid: 0 }
}

/// Keeps an image's layers on the disk for as long as a copy of it exists. It plays no part in comparisons.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    _locks: Option<Arc<Locks>>,
}

impl Hold {
    /// The layers need not exist yet.
    pub(super) fn of(store: &Path, layers: &[Digest]) -> io::Result<Self> {
        let locks = Locks::open(store)?;
        layers.iter().try_for_each(|layer| locks.share(Part::Layer(layer)))?;
        Ok(Self { _locks: Some(Arc::new(locks)) })
    }
}

impl PartialEq for Hold {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Hold {}
