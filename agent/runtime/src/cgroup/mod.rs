//! Cgroups of both versions under `/sys/fs/cgroup`.
//!
//! ```text
//! coracle/monitors            the spawner and the monitors
//! coracle/NAME                a container
//! coracle/besteffort/NAME     one that asked for nothing; the tier stays, as it is slow to set up on version 2
//! coracle/pod-SANDBOX/NAME    one that shares limits with its sandbox; the group goes with its last member
//! ```
//!
//! Where a container's cgroup is, is recorded nowhere: it is looked for.
//! A controller that the machine lacks matters only to a container whose limit needs it.

mod create;
mod devices;
mod limits;
pub mod usage;

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

pub use libcgroups::common::hierarchies;
use libcgroups::common::{enter, is_unified};

use crate::{Error, context::Context, layout::if_present, processes};

pub const ROOT: &str = "/sys/fs/cgroup";
const PARENT: &str = "coracle";
const BEST_EFFORT: &str = "besteffort";
const SANDBOX_PREFIX: &str = "pod-";
/// The version 1 hierarchies that limit, count or find a container's processes, and so those that it sees. Java ignores
/// all limits unless it also finds `cpuset`.
const CONTROLLERS: [&str; 6] = ["memory", "cpu", "cpuacct", "pids", "devices", "cpuset"];

pub struct Cgroup {
    name: String,
    unified: bool,
}

/// Takes this process, and so all that it forks, out of the cgroups of coracle's service.
pub fn join_monitors() {
    for hierarchy in hierarchies() {
        let (parent, monitors) = (hierarchy.join(PARENT), hierarchy.join(PARENT).join("monitors"));
        // Where cgroups are read-only, host processes can still run.
        let _ = make(&parent).and_then(|()| make(&monitors)).and_then(|()| enter(&monitors));
    }
}

/// Deletes coracle's own cgroups. The kernel refuses those that another coracle still uses.
pub fn remove_unused_cgroups() {
    for parent in hierarchies().into_iter().map(|hierarchy| hierarchy.join(PARENT)) {
        // A monitor outlives its container by a moment.
        let is_busy =
            |_: &u32| fs::remove_dir(parent.join("monitors")).is_err_and(|it| it.kind() == ErrorKind::ResourceBusy);
        (0..10).take_while(is_busy).for_each(|_| thread::sleep(Duration::from_millis(20)));
        let _ = fs::remove_dir(parent.join(BEST_EFFORT));
        let _ = fs::remove_dir(parent);
    }
}

impl Cgroup {
    pub fn named(name: String) -> Self {
        Self { name, unified: is_unified() }
    }

    /// From the root of a hierarchy.
    pub fn path(&self) -> String {
        let found = self
            .folders()
            .into_iter()
            .find_map(|(folder, hierarchy)| Some(format!("/{}", folder.strip_prefix(hierarchy).ok()?.to_str()?)));
        found.unwrap_or_else(|| format!("/{PARENT}/{}", self.name))
    }

    fn folder(&self, controller: &str) -> PathBuf {
        let hierarchy = if self.unified { PathBuf::from(ROOT) } else { Path::new(ROOT).join(controller) };
        let parent = hierarchy.join(PARENT);
        self.find_in(&parent).unwrap_or_else(|| parent.join(&self.name))
    }

    fn find_in(&self, parent: &Path) -> Option<PathBuf> {
        let inside = |home: PathBuf| Some(home.join(&self.name)).filter(|folder| folder.exists());
        let usual = inside(parent.join(BEST_EFFORT)).or_else(|| inside(parent.to_owned()));
        usual.or_else(|| sandbox_groups(parent).find_map(inside))
    }

    /// Its folders, each with the place where a container expects to see it.
    pub fn folders(&self) -> Vec<(PathBuf, PathBuf)> {
        if self.unified {
            return vec![(self.folder(""), ROOT.into())];
        }
        let all = CONTROLLERS.iter().map(|controller| (self.folder(controller), Path::new(ROOT).join(controller)));
        all.filter(|(_, hierarchy)| hierarchy.join("cgroup.procs").exists()).collect()
    }

    pub fn is_unified(&self) -> bool {
        self.unified
    }

    pub fn exists(&self) -> bool {
        self.folders().iter().any(|(folder, _)| folder.exists())
    }

    /// Moves this process in. It must have a single thread.
    pub fn join(&self) -> Result<(), Error> {
        self.folders().iter().try_for_each(|(folder, _)| enter(folder).cannot_at("join the cgroup", folder))
    }

    pub fn saw_oom_kill(&self) -> bool {
        let file = if self.unified { "memory.events" } else { "memory.oom_control" };
        counter(&self.folder("memory").join(file), "oom_kill").is_some_and(|count| count > 0)
    }

    /// Kills its processes and deletes it from every hierarchy.
    pub fn remove(&self) -> Result<(), Error> {
        for hierarchy in hierarchies() {
            let parent = hierarchy.join(PARENT);
            if let Some(folder) = self.find_in(&parent) {
                // The kernel offers no event for a version 1 cgroup becoming empty.
                let mut pauses = (0..12).map(|round| Duration::from_millis(1 << round));
                while let Err(error) = kill_and_delete(&folder) {
                    match pauses.next() {
                        Some(pause) if error.kind() == ErrorKind::ResourceBusy => thread::sleep(pause),
                        _ => return Err(error).cannot_at("delete the cgroup", &folder),
                    }
                }
            }
            // The kernel refuses those that have members. Trying all also clears what a killed monitor left half made.
            sandbox_groups(&parent).for_each(|group| drop(fs::remove_dir(group)));
        }
        Ok(())
    }
}

fn sandbox_groups(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_group = |name: &OsStr| name.as_encoded_bytes().starts_with(SANDBOX_PREFIX.as_bytes());
    subfolders(parent).filter(move |folder| folder.file_name().is_some_and(is_group))
}

/// From a file with a name and a number on each line.
fn counter(path: &Path, name: &str) -> Option<u64> {
    let text = fs::read(path).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

/// Processes outside our PID namespace are listed as 0, and left out.
fn members(folder: &Path) -> Vec<i32> {
    let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0).collect()
}

fn kill_and_delete(folder: &Path) -> io::Result<()> {
    if if_present(fs::remove_dir(folder)).is_ok() {
        return Ok(());
    }
    if write(&folder.join("cgroup.kill"), "1").is_err() {
        for pid in members(folder) {
            processes::kill_if(pid, || members(folder).contains(&pid));
        }
    }
    for inner in subfolders(folder) {
        let _ = kill_and_delete(&inner);
    }
    if_present(fs::remove_dir(folder)).map(drop)
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn make(folder: &Path) -> io::Result<()> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    // A version 1 cpuset starts with no processors and no memory, and takes no process until it has both.
    if folder.join("cpuset.memory_migrate").exists() {
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if fs::read_to_string(folder.join(file))?.trim().is_empty() {
                write(&folder.join(file), &fs::read_to_string(folder.with_file_name(file))?)?;
            }
        }
    }
    Ok(())
}

fn write(path: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(path)?.write_all(value.as_bytes())
}
