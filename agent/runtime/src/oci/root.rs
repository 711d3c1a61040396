//! A container's root file system: its image's layers under a writable one. Only a launcher comes here.

use std::{
    env,
    fs::{self, DirBuilder, File},
    os::{fd::AsRawFd, unix::fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    mount::{self, MsFlags},
    unistd,
};

use super::{mounts::Tree, users::Users};
use crate::{Error, context::Context, image::MOST_LAYERS, layout::Layout, user::Accounts};

pub fn upper(layout: &Layout) -> PathBuf {
    layout.scratch().join("upper")
}

/// Mounts the root in the launcher's own mount namespace, and returns its path. `label` is SELinux's.
pub fn mount(
    layout: &Layout,
    layers: &[PathBuf],
    users: Option<&Users>,
    label: Option<String>,
) -> Result<PathBuf, Error> {
    if layers.len() > MOST_LAYERS {
        let count = layers.len();
        return Err(Error::Config(format!("the image has {count} layers; rebuild it with at most {MOST_LAYERS}")));
    }
    let make = |path: PathBuf| {
        DirBuilder::new().recursive(true).mode(0o755).create(&path).cannot_at("create", &path).map(|()| path)
    };
    let open = |path: &PathBuf| File::open(path).cannot_at("open the layer", path);
    let root = make(layout.bundle().join("root"))?;
    let upper = open(&make(upper(layout))?)?;
    let work = open(&make(layout.scratch().join("work"))?)?;
    let mut lower = layers.iter().rev().map(open).collect::<Result<Vec<_>, _>>()?;
    if let Some(users) = users {
        for (index, layer) in lower.iter_mut().enumerate() {
            let place = make(layout.bundle().join(format!("layer-{index}")))?;
            let tree = Tree::copy(&*layer).cannot("mount a layer")?;
            tree.map_to(users, "the image")?;
            tree.attach(open(&place)?).cannot_at("mount", &place)?;
            *layer = open(&place)?;
        }
    }
    if lower.is_empty() {
        lower.push(open(&make(layout.scratch().join("empty"))?)?);
    }

    // The options must fit in a page and give meaning to commas and colons, so folders go by their descriptors.
    // Being volatile, the overlay never syncs: its writable layer does not outlive the container anyway.
    env::set_current_dir("/proc/self/fd").cannot("enter /proc/self/fd")?;
    let names: Vec<_> = lower.iter().map(|layer| layer.as_raw_fd().to_string()).collect();
    let (names, upper, work) = (names.join(":"), upper.as_raw_fd(), work.as_raw_fd());
    let label = label.map(|label| format!(",context=\"{label}\"")).unwrap_or_default();
    let options = format!("lowerdir={names},upperdir={upper},workdir={work},index=off,volatile{label}");
    let flags = MsFlags::MS_NODEV | MsFlags::MS_NOATIME;
    match mount::mount(Some("overlay"), &root, Some("overlay"), flags, Some(options.as_str())) {
        Err(cause @ (Errno::EINVAL | Errno::ENODEV)) => Err(Error::System(format!(
            "cannot mount an overlay on {}: {}; load the overlay module, and keep the data folder on a local \
             file system such as ext4 or XFS{}",
            layout.data.display(),
            cause.desc(),
            users.map_or("", |_| "; hostUsers: false also needs Linux 6.3")
        ))),
        result => result.cannot_at("mount an overlay on", &layout.data).map(|()| root),
    }
}

/// Makes the working directory and reads the accounts from inside the root, where no link can lead out of it.
pub fn prepare(root: &Path, working_dir: &str) -> Result<Accounts, Error> {
    let outside = File::open("/").cannot("open the machine's root")?;
    unistd::chroot(root).and_then(|()| unistd::chdir("/")).cannot_at("enter", root)?;
    secure_dev()?;
    // If this fails, so does entering the folder later, with the better message.
    let _ = fs::create_dir_all(working_dir);
    let accounts = Accounts::load();
    unistd::fchdir(&outside).and_then(|()| unistd::chroot(".")).cannot_at("leave", root)?;
    Ok(accounts)
}

/// libcontainer fills `/dev` by its path from outside, so that must be no link.
fn secure_dev() -> Result<(), Error> {
    let dev = Path::new("/dev");
    if !dev.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let _ = fs::remove_file(dev);
        fs::create_dir(dev).cannot("create the container's /dev")?;
    }
    Ok(())
}
