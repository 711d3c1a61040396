//! Sandboxes: namespaces that bind mounts keep alive, so that no process has to. A PID namespace does need one.
//!
//! Version 1 of a sandbox's folder holds the mounts `net`, `ipc`, `uts` and `shm`, as far as it has its own, and
//! `sandbox.json`, which is written last and says which: `{"version":1,"net":true,"ipc":true,"uts":true,"pid":false}`.
//! With `pid`, there is also the file that `pause` describes. With `"users"`, the first of the machine's ids that are its
//! own, there is also the mount `user`.

pub mod pause;
mod sysctls;

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::net::UnixDatagram},
    path::{Path, PathBuf},
    thread,
};

use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, setns, unshare},
    sys::statfs::{NSFS_MAGIC, statfs},
    unistd,
};
use serde::{Deserialize, Serialize};

use super::users::{self, Founder, Users};
use crate::{
    Error, Sandbox, SandboxSpec,
    context::Context,
    layout::{create_private_file, ids_in, is_id, make_private_folder, remove_tree, write_json},
};

const MANIFEST: &str = "sandbox.json";
const LONGEST_HOSTNAME: usize = 64;
const PINS: [(&str, CloneFlags); 3] =
    [("net", CloneFlags::CLONE_NEWNET), ("ipc", CloneFlags::CLONE_NEWIPC), ("uts", CloneFlags::CLONE_NEWUTS)];

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    net: bool,
    ipc: bool,
    uts: bool,
    #[serde(default)]
    pid: bool,
    #[serde(default)]
    users: Option<u32>,
}

/// What the containers of a sandbox share.
#[derive(Serialize, Deserialize)]
pub struct Shared {
    folder: PathBuf,
    own: Manifest,
}

impl Shared {
    /// Each with its name in the OCI specification.
    pub fn namespaces(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        self.pins().map(|(file, _)| (if file == "net" { "network" } else { file }, self.folder.join(file)))
    }

    pub fn users(&self) -> Option<Users> {
        self.own.users.map(|first| Users { first, pin: self.folder.join("user") })
    }

    pub fn shared_memory(&self) -> PathBuf {
        if self.own.ipc { self.folder.join("shm") } else { "/dev/shm".into() }
    }

    /// If the shared PID namespace was killed, and its containers with it, this makes another for their restart.
    pub fn with_processes(self) -> Result<Self, Error> {
        if self.own.pid {
            pause::ensure(&self.folder)?;
        }
        Ok(self)
    }

    pub fn pid_namespace(&self) -> Result<Option<File>, Error> {
        let ended = || Error::System("the sandbox's shared PID namespace has just ended; start again".to_owned());
        self.own.pid.then(|| pause::namespace(&self.folder).ok_or_else(ended)).transpose()
    }

    fn pins(&self) -> impl Iterator<Item = (&'static str, CloneFlags)> {
        let Manifest { net, ipc, uts, .. } = self.own;
        [net, ipc, uts].into_iter().zip(PINS).filter_map(|(own, pin)| own.then_some(pin))
    }
}

/// Only a whole sandbox is found: not one that was cut short, nor one whose files outlasted their mounts.
pub fn find(sandboxes: &Path, id: &str) -> Option<Shared> {
    let folder = is_id(id).then(|| sandboxes.join(id))?;
    let shared = Shared { own: serde_json::from_slice(&fs::read(folder.join(MANIFEST)).ok()?).ok()?, folder };
    let pins = shared.namespaces().map(|(_, pin)| pin).chain(shared.users().map(|users| users.pin));
    let is_whole = { pins }.all(|pin| statfs(&pin).is_ok_and(|found| found.filesystem_type() == NSFS_MAGIC));
    is_whole.then_some(shared)
}

pub fn list(sandboxes: &Path) -> Result<Vec<String>, Error> {
    Ok(ids_in(sandboxes)?.into_iter().filter(|id| find(sandboxes, id).is_some()).collect())
}

/// No sandbox may be in the making.
pub fn remove_broken(sandboxes: &Path) -> Result<(), Error> {
    ids_in(sandboxes)?.iter().filter(|id| find(sandboxes, id).is_none()).try_for_each(|id| remove(sandboxes, id))
}

pub fn ensure(sandboxes: &Path, spec: &SandboxSpec) -> Result<Sandbox, Error> {
    let shared = match find(sandboxes, &spec.id) {
        Some(shared) => shared,
        None => {
            remove(sandboxes, &spec.id)?;
            create(sandboxes, spec).inspect_err(|_| drop(remove(sandboxes, &spec.id)))?
        }
    };
    Ok(Sandbox { network_namespace: shared.own.net.then(|| shared.folder.join("net")) })
}

/// The kernel takes the namespaces apart in the background.
pub fn remove(sandboxes: &Path, id: &str) -> Result<(), Error> {
    let folder = sandboxes.join(id);
    if !folder.exists() {
        return Ok(());
    }
    let _ = fs::remove_file(folder.join(MANIFEST));
    pause::kill(&folder);
    for path in ["net", "ipc", "uts", "user", "shm"].map(|name| folder.join(name)) {
        match umount2(&path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
            Err(Errno::EINVAL | Errno::ENOENT) => {}
            result => result.cannot_at("unmount", &path)?,
        }
    }
    remove_tree(&folder)
}

fn create(sandboxes: &Path, spec: &SandboxSpec) -> Result<Shared, Error> {
    if let Some(name) = spec.hostname.as_ref().filter(|name| name.len() > LONGEST_HOSTNAME) {
        return Err(Error::Config(format!("the hostname {name:?} must have at most {LONGEST_HOSTNAME} bytes")));
    }
    let folder = sandboxes.join(&spec.id);
    make_private_folder(&folder)?;
    let claim = spec.own_users.then(|| claim_users(sandboxes)).transpose()?;
    let own = Manifest {
        version: 1,
        net: !spec.host_network,
        ipc: !spec.host_ipc,
        uts: spec.hostname.is_some(),
        pid: spec.share_processes,
        users: claim.as_ref().map(|(first, _)| *first),
    };
    let shared = Shared { folder, own };
    // The thread that enters the namespaces must not be used for anything else afterwards.
    thread::scope(|scope| {
        let maker =
            thread::Builder::new().spawn_scoped(scope, || enter_and_pin(&shared, spec)).cannot("start a thread")?;
        maker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    if shared.own.ipc {
        let (path, flags) = (shared.shared_memory(), MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC);
        make_private_folder(&path)?;
        let options =
            format!("mode=1777,size=65536k{}", shared.users().map(|it| it.owner_options()).unwrap_or_default());
        mount(Some("shm"), &path, Some("tmpfs"), flags, Some(options.as_str())).cannot_at("mount", &path)?;
    }
    write_json(&shared.folder.join(MANIFEST), &shared.own)?;
    Ok(shared)
}

/// A free range of ids, and a lock that keeps it from other sandboxes until the manifest names it.
fn claim_users(sandboxes: &Path) -> Result<(u32, File), Error> {
    let turn = File::open(sandboxes).cannot_at("open", sandboxes)?;
    turn.lock().cannot_at("lock", sandboxes)?;
    let taken: Vec<_> = ids_in(sandboxes)?.iter().filter_map(|id| find(sandboxes, id)?.own.users).collect();
    Ok((users::free_range(&taken)?, turn))
}

fn enter_and_pin(shared: &Shared, spec: &SandboxSpec) -> Result<(), Error> {
    let pin = |process: &Path, file: &str| {
        let (source, pin) = (process.join("ns").join(file), shared.folder.join(file));
        create_private_file(&pin).cannot_at("create", &pin)?;
        mount(Some(&source), &pin, None::<&str>, MsFlags::MS_BIND, None::<&str>).cannot_at("mount", &pin)?;
        Ok::<_, Error>(pin)
    };
    if let Some(first) = shared.own.users {
        let founder = Founder::start(first, shared.pins().map(|(_, flag)| flag).collect())?;
        pin(&founder.folder(), "user")?;
        for (file, flag) in shared.pins() {
            let pin = pin(&founder.folder(), file)?;
            setns(File::open(&pin).cannot_at("open", &pin)?, flag).cannot_at("enter", &pin)?;
        }
    } else {
        for (file, flag) in shared.pins() {
            unshare(flag).cannot(&format!("create the {file} namespace of sandbox {}", spec.id))?;
            pin(Path::new("/proc/thread-self"), file)?;
        }
    }
    if let Some(name) = &spec.hostname {
        unistd::sethostname(name).cannot("set the hostname")?;
    }
    if shared.own.net {
        raise_loopback().cannot("bring up the loopback interface")?;
    }
    sysctls::apply(spec, shared.own.users)
}

fn raise_loopback() -> std::io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })?;
    Ok(())
}
