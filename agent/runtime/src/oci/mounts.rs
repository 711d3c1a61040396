//! The machine's files and folders that a container is given. All but [`check`] runs in the launcher.
//!
//! libcontainer mounts by path, and ignores the propagation of single mounts. So a source that a container could swap,
//! that must stay linked to the machine's mounts, or whose owners are mapped, is first mounted in the bundle, where only
//! the launcher sees it.

mod late;
mod sub_path;
mod targets;
mod tree;

use std::{
    fs::{self, File},
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use coracle_files::mount_table;
pub use late::attach_late;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use serde_json::{Value, json};

use self::targets::Place;
pub use self::tree::Tree;
use super::users::Users;
use crate::{
    Error, Mount, Propagation,
    context::Context,
    layout::{Layout, make_private_folder},
};

pub fn check(mounts: &[Mount]) -> Result<(), Error> {
    for mount in mounts {
        if let Err(cause) = fs::metadata(&mount.source) {
            return Err(Error::Config(format!("cannot mount {:?} at {:?}: {cause}", mount.source, mount.target)));
        }
    }
    Ok(())
}

/// Enters a mount namespace of its own. Only the mounts that ask for propagation stay linked to the machine's.
pub fn enter_namespace(layout: &Layout, mounts: &[Mount], users: Option<&Users>) -> Result<(), Error> {
    unshare(CloneFlags::CLONE_NEWNS).cannot("create a mount namespace")?;
    let mut held = Vec::new();
    for (index, mount) in mounts.iter().enumerate() {
        if mount.sub_path.is_some() || mount.propagation != Propagation::None || users.is_some() {
            let tree = copy_source(mount)?;
            users.map_or(Ok(()), |users| tree.map_to(users, &format!("the volume at {:?}", mount.target)))?;
            held.push((tree, holding_place(layout, index), mount.propagation));
        }
    }
    propagate(Path::new("/"), MsFlags::MS_PRIVATE)?;
    for (tree, place, propagation) in held {
        make_private_folder(&layout.bundle())?;
        let made = if tree.is_folder() { fs::create_dir(&place) } else { fs::write(&place, "") };
        let point = made.and_then(|()| File::open(&place)).cannot_at("create", &place)?;
        tree.attach(point).cannot_at("mount", &place)?;
        match propagation {
            Propagation::None => propagate(&place, MsFlags::MS_PRIVATE)?,
            Propagation::HostToContainer => propagate(&place, MsFlags::MS_SLAVE)?,
            Propagation::Bidirectional => {}
        }
    }
    Ok(())
}

/// For `config.json`. By default libcontainer lets mounts travel only inwards.
pub fn root_propagation(mounts: &[Mount]) -> Option<&'static str> {
    mounts.iter().any(|mount| mount.propagation == Propagation::Bidirectional).then_some("shared")
}

/// Their entries in `config.json`, but for those that [`late`] sees to.
pub fn given(layout: &Layout, mounts: &[Mount]) -> Result<Vec<Value>, Error> {
    let mut entries = Vec::new();
    for Place { index, path, .. } in places(layout, mounts)?.into_iter().filter(|place| !place.is_late) {
        let (mount, source) = (&mounts[index], source(layout, index, &mounts[index]));
        let mut entry = bind(&source, &path, mount.read_only);
        if mount.read_only && mount.is_recursive {
            entry["options"] = json!(["rbind", "ro", "rro"]);
        }
        entries.push(entry);
    }
    Ok(entries)
}

pub fn bind(source: &Path, target: &Path, read_only: bool) -> Value {
    let options = ["rbind", if read_only { "ro" } else { "rw" }];
    json!({ "type": "bind", "source": source, "destination": target, "options": options })
}

fn places(layout: &Layout, mounts: &[Mount]) -> Result<Vec<Place>, Error> {
    targets::resolve(&layout.bundle().join("root"), mounts, |index| source(layout, index, &mounts[index]).is_dir())
}

fn holding_place(layout: &Layout, index: usize) -> PathBuf {
    layout.bundle().join(format!("source-{index}"))
}

/// Where the launcher finds what the container is to see.
fn source(layout: &Layout, index: usize, mount: &Mount) -> PathBuf {
    Some(holding_place(layout, index)).filter(|held| held.exists()).unwrap_or_else(|| mount.source.clone())
}

fn copy_source(mount: &Mount) -> Result<Tree, Error> {
    // The subPath is not quoted, as it may have been expanded from a Secret.
    let refused = |why| Error::Config(format!("failed to prepare subPath for the mount at {:?}: {why}", mount.target));
    let found = match &mount.sub_path {
        Some(inside) => sub_path::open(&mount.source, inside).map_err(refused)?,
        None => tree::locate(&mount.source).cannot_at("open", &mount.source)?,
    };
    check_sharing(mount, &found)?;
    Tree::copy(found).cannot_at("mount", &mount.source)
}

/// Refuses a propagation that the machine's own mount would not carry.
fn check_sharing(mount: &Mount, source: &OwnedFd) -> Result<(), Error> {
    let (takes_slave, wanted) = match mount.propagation {
        Propagation::None => return Ok(()),
        Propagation::HostToContainer => (true, "shared or slave"),
        Propagation::Bidirectional => (false, "shared"),
    };
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", source.as_raw_fd())).cannot("identify a mount")?;
    let id: Option<u64> = about.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    let entry = mount_table::read().cannot("list the mounts")?.into_iter().find(|entry| Some(entry.id) == id);
    if entry.as_ref().is_some_and(|entry| entry.is_shared || (takes_slave && entry.is_slave)) {
        return Ok(());
    }
    let point = entry.as_ref().map_or("/".into(), |entry| entry.point.to_string_lossy());
    Err(Error::System(format!(
        "path {:?} is mounted on {point:?} but it is not a {wanted} mount; run `mount --make-rshared {point}`",
        mount.source
    )))
}

fn propagate(path: &Path, how: MsFlags) -> Result<(), Error> {
    mount(None::<&str>, path, None::<&str>, MsFlags::MS_REC | how, None::<&str>)
        .cannot_at("set the propagation of", path)
}
