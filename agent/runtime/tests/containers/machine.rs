//! Gives each test a process of its own and, under root, a machine of its own: namespaces and a cgroup root.

use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Command, ExitCode},
    time::Duration,
};

use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    sys::wait::{WaitStatus, wait},
    unistd,
};
use tempfile::TempDir;

use crate::{Test, fixture::Fixture};

pub const CGROUPS: &str = "/sys/fs/cgroup";
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    HostAsUser,
    HostAsRoot,
    /// With the cgroup version of the real machine.
    Container,
    /// With whichever controllers the real machine leaves to version 2, perhaps none.
    ContainerOnV2,
}

impl Setting {
    pub fn name(self) -> &'static str {
        match self {
            Self::HostAsUser => "host_as_user",
            Self::HostAsRoot => "host_as_root",
            Self::Container => "container",
            Self::ContainerOnV2 => "container_on_v2",
        }
    }
}

pub fn build_probe() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(folder.path().join("probe.c"), include_str!("probe.c")).unwrap();
    let built = Command::new("cc").args(["-o", "probe", "probe.c"]).current_dir(&folder).status();
    assert!(built.unwrap().success(), "the tests need a C compiler");
    folder
}

pub fn stage(stage: &str, name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.args(["--stage", stage, name]);
    command
}

pub fn run(test: &Test, probe_folder: &Path) -> bool {
    let (folder, is_root) = (tempfile::tempdir().unwrap(), unistd::geteuid().is_root());
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    if is_root && test.setting == Setting::HostAsUser {
        std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let mut command = stage(if is_root { "unshare" } else { "test" }, &test.name);
    command.env("PROBE", probe_folder.join("probe")).env("FOLDER", folder.path());
    if !is_root {
        return command.status().unwrap().success();
    }
    let cgroups = make_cgroups();
    let passed = command.env("CGROUPS", env::join_paths(&cgroups).unwrap()).status().unwrap().success();
    cgroups.iter().for_each(|cgroup| remove_cgroup(cgroup));
    passed
}

pub fn run_stage(name: &str, test: &Test) -> ExitCode {
    let passed = match name {
        "unshare" => {
            enter_namespaces();
            stage("init", &test.name).status().unwrap().success()
        }
        "init" => be_init(test),
        _ => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let fixture = Fixture::new(&test.name, test.setting, name == "owner");
            let outcome =
                runtime.block_on(async { tokio::time::timeout(Duration::from_secs(120), (test.body)(fixture)).await });
            runtime.shutdown_background();
            outcome.inspect_err(|_| eprintln!("{} timed out", test.name)).is_ok()
        }
    };
    ExitCode::from(u8::from(!passed))
}

/// The controllers of each hierarchy, and this process's place in it.
fn memberships() -> Vec<(String, String)> {
    let text = fs::read_to_string("/proc/self/cgroup").unwrap();
    let split = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    split.map(|(controllers, path)| (controllers.to_owned(), path.to_owned())).collect()
}

fn is_unified() -> bool {
    Path::new(CGROUPS).join("cgroup.controllers").exists()
}

fn mount_point(controllers: &str) -> PathBuf {
    Path::new(CGROUPS).join(if controllers.is_empty() { "unified" } else { controllers.trim_start_matches("name=") })
}

fn make_cgroups() -> Vec<PathBuf> {
    let name = format!("coracle-test-{}", process::id());
    // Under version 2, a cgroup that has processes cannot pass controllers on, so ours goes at the top.
    let parents = match is_unified() {
        true => vec![PathBuf::from(CGROUPS)],
        false => memberships().iter().map(|(controllers, path)| mount_point(controllers).join(path)).collect(),
    };
    let make = |parent: PathBuf| {
        let cgroup = parent.join(&name);
        fs::create_dir(&cgroup).unwrap();
        for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|_| cgroup.join("cpuset.memory_migrate").exists()) {
            fs::write(cgroup.join(file), fs::read(parent.join(file)).unwrap()).unwrap();
        }
        cgroup
    };
    parents.into_iter().filter(|parent| parent.exists()).map(make).collect()
}

fn remove_cgroup(cgroup: &Path) {
    fs::read_dir(cgroup)
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .for_each(|entry| remove_cgroup(&entry.path()));
    fs::remove_dir(cgroup).unwrap();
}

fn enter_namespaces() {
    let cgroups: Vec<_> = env::split_paths(&env::var_os("CGROUPS").unwrap()).collect();
    cgroups.iter().for_each(|cgroup| fs::write(cgroup.join("cgroup.procs"), "0").unwrap());
    let isolation = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID;
    unshare(isolation | CloneFlags::CLONE_NEWCGROUP | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS).unwrap();
    propagate(MsFlags::MS_PRIVATE);
    for cgroup in cgroups.iter().filter(|cgroup| cgroup.join("cgroup.controllers").exists()) {
        fs::create_dir(cgroup.join("service")).unwrap();
        fs::write(cgroup.join("service/cgroup.procs"), "0").unwrap();
    }
}

fn propagate(how: MsFlags) {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | how, None::<&str>).unwrap();
}

pub fn mount_fresh(kind: &str, target: impl AsRef<Path>, options: &str) {
    fs::create_dir_all(&target).unwrap();
    mount(Some(kind), target.as_ref(), Some(kind), MsFlags::empty(), Some(options)).unwrap();
}

/// The end of this process is the end of all that the test started.
fn be_init(test: &Test) -> bool {
    let unified = is_unified() || test.setting == Setting::ContainerOnV2;
    let mut hierarchies = memberships();
    hierarchies.retain(|(controllers, _)| mount_point(controllers).exists());
    mount_fresh("proc", "/proc", "");
    umount2(CGROUPS, MntFlags::MNT_DETACH).unwrap();
    mount_fresh(if unified { "cgroup2" } else { "tmpfs" }, CGROUPS, "");
    for (controllers, _) in hierarchies.iter().filter(|_| !unified) {
        let target = mount_point(controllers);
        mount_fresh(if controllers.is_empty() { "cgroup2" } else { "cgroup" }, &target, controllers);
        for controller in controllers.split(',').filter(|_| controllers.contains(',')) {
            std::os::unix::fs::symlink(&target, mount_point(controller)).unwrap();
        }
    }
    // As under systemd, so that a mount which could leak does.
    propagate(MsFlags::MS_SHARED);

    let mut command = stage("test", &test.name);
    if test.setting == Setting::HostAsUser {
        command.uid(NOBODY).gid(NOBODY);
    }
    let child = command.spawn().map(|child| child.id() as i32).unwrap();
    let status = std::iter::repeat_with(wait)
        .find(|status| status.is_ok_and(|s| s.pid().is_some_and(|pid| pid.as_raw() == child)));
    matches!(status, Some(Ok(WaitStatus::Exited(_, 0))))
}
