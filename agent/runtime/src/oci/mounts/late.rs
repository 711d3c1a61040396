//! Mounts that are made after libcontainer's, while the container waits to start and the machine's root is out of reach.
//!
//! libcontainer makes device nodes and links in `/dev` after all its mounts, by their path from outside. It fails on a
//! name that is taken, and it would replace `ptmx` in the machine's own `/dev`. So it is given no mount in `/dev`, and
//! none inside another volume, where a running container can at any time put a link that leads the mount over `/dev`.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2, readlinkat},
    sched::{CloneFlags, setns},
    sys::stat::{Mode, SFlag, mkdirat, mknodat},
    unistd,
};

use super::{
    places, source,
    targets::SHARED_MEMORY,
    tree::{Tree, locate},
};
use crate::{Error, Mount, Propagation, context::Context, layout::Layout, oci::users::Users};

/// `pid` is the first process of a container that is created but not started.
pub fn attach_late(layout: &Layout, mounts: &[Mount], users: Option<&Users>, pid: i32) -> Result<(), Error> {
    let (mut trees, mut bidirectional) = (Vec::new(), Vec::new());
    for place in places(layout, mounts)? {
        let mount = &mounts[place.index];
        if place.is_late {
            let tree = locate(&source(layout, place.index, mount)).and_then(Tree::copy);
            trees.push((mount, place.path, tree.cannot_at("mount", &mount.source)?));
        } else if mount.propagation == Propagation::Bidirectional {
            bidirectional.push(place.path);
        }
    }
    if trees.is_empty() {
        return Ok(());
    }
    let open = |path: &str| File::open(path).cannot_at("open", Path::new(path));
    let (own, root, theirs) = (open("/proc/self/ns/mnt")?, open("/")?, open(&format!("/proc/{pid}/ns/mnt"))?);
    let points = Points { descriptors: open("/proc/self/fd")?, bidirectional };
    setns(theirs, CloneFlags::CLONE_NEWNS).cannot("enter the container's mounts")?;
    let work = || attach_all(points, &trees, mounts);
    let outcome = if let Some(users) = users { users.as_root(work) } else { work() };
    let back = setns(own, CloneFlags::CLONE_NEWNS).and_then(|()| unistd::fchdir(root));
    back.and_then(|()| unistd::chroot(".")).cannot("leave the container's mounts")?;
    outcome
}

fn attach_all(mut points: Points, trees: &[(&Mount, PathBuf, Tree)], all: &[Mount]) -> Result<(), Error> {
    let failed = |mount: &Mount, cause| {
        let target = Path::new(&mount.target);
        let outer = all.iter().map(|it| &it.target).filter(|it| **it != mount.target && target.starts_with(it)).max();
        let within =
            outer.map(|outer| format!("; it lies in the volume at {outer:?}, which must have or allow that name"));
        Error::Start(format!("cannot mount at {target:?}: {cause}{}", within.unwrap_or_default()))
    };
    for (mount, place, tree) in trees {
        attach(&mut points, mount, place, tree).map_err(|cause| failed(mount, cause))?;
    }
    // Only now, as mount points had to be made in them.
    for (mount, _, tree) in trees.iter().filter(|(mount, ..)| mount.read_only) {
        tree.make_read_only(false).map_err(|cause| failed(mount, cause))?;
    }
    Ok(())
}

fn attach(points: &mut Points, mount: &Mount, place: &Path, tree: &Tree) -> io::Result<()> {
    if mount.read_only && mount.is_recursive {
        tree.make_read_only(true)?;
    }
    let is_bidirectional = mount.propagation == Propagation::Bidirectional;
    // The pod keeps its shared memory, unless mounting that again would hide the machine's.
    let hides_memory = place == Path::new("/dev") && !is_bidirectional;
    let memory = hides_memory.then(|| locate(Path::new(SHARED_MEMORY)).and_then(Tree::copy)).transpose()?;
    let (point, real) = points.ensure(place, tree.is_folder())?;
    tree.attach(point)?;
    points.bidirectional.extend(is_bidirectional.then_some(real));
    memory.map_or(Ok(()), |memory| memory.attach(points.ensure(Path::new(SHARED_MEMORY), true)?.0))
}

/// Finds and makes mount points. Each is judged once it is open, so a link that changes later has no effect.
struct Points {
    /// The launcher's `/proc/self/fd`, which the container's `/proc` does not show.
    descriptors: File,
    bidirectional: Vec<PathBuf>,
}

impl Points {
    /// Returns the point and its path without links. Only the links of `/proc` could lead out of the container.
    fn ensure(&self, place: &Path, is_folder: bool) -> io::Result<(OwnedFd, PathBuf)> {
        let refused = |real: &Path| io::Error::other(format!("it leads to {real:?}; mend the path, or the link on it"));
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let (mut real, mut names) = (PathBuf::from("/"), place.iter().skip(1).peekable());
        let mut point = locate(&real)?;
        while let Some(name) = names.next() {
            let made = match is_folder || names.peek().is_some() {
                true => mkdirat(&point, name, Mode::from_bits_truncate(0o755)),
                false => mknodat(&point, name, SFlag::S_IFREG, Mode::from_bits_truncate(0o644), 0),
            };
            if made != Err(Errno::EEXIST) {
                made?;
            }
            point = openat2(&point, name, how)?;
            real = readlinkat(&self.descriptors, point.as_raw_fd().to_string().as_str())?.into();
            let strays = real.starts_with("/proc") || (real.starts_with("/dev") && !place.starts_with("/dev"));
            if strays || self.bidirectional.iter().any(|outer| real.starts_with(outer)) {
                return Err(refused(&real));
            }
        }
        if Path::new("/dev").starts_with(&real) && real != place {
            return Err(refused(&real));
        }
        Ok((point, real))
    }
}
