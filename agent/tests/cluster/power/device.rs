//! A machine whose power can be cut. Each boot has its own processes, mounts, cgroups, network and `/run`; only the
//! disk, and the site's folder beside it, last from one to the next.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    sys::signal::{SigHandler, Signal, kill, signal},
    unistd::Pid,
};

use super::disk::{self, Disk};
use crate::harness::Site;

const CGROUPS: &str = "/sys/fs/cgroup";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Device {
    pub site: Site,
}

impl Device {
    /// With a blank disk. If this machine cannot make one, the test is reported as skipped.
    pub fn new() -> Option<Self> {
        let site = Site::privileged()?;
        if let Err(lack) = disk::format(&site.path("disk.img")) {
            let _ = writeln!(io::stderr(), "SKIPPED (needs {lack}): {}", thread::current().name().unwrap_or("a test"));
            return None;
        }
        fs::write(site.path("config.yaml"), "node-name: till\nlisten: 127.0.0.1:6443\n").unwrap();
        Some(Self { site })
    }

    pub fn data(&self) -> PathBuf {
        self.site.path("disk/coracle")
    }

    /// Moves this thread into the new boot's network.
    pub fn boot(&self) -> Boot<'_> {
        assert!(coracle_testkit::isolate());
        let disk = Disk::mount(&self.site.path("disk.img"), self.site.path("disk"));
        let cgroups = Cgroups::new(self.site.path("").file_name().unwrap().to_str().unwrap());
        Boot { device: self, init: start_init(&cgroups), processes: Vec::new(), cgroups, disk }
    }
}

/// Dropping it ends every process, but loses no write.
pub struct Boot<'a> {
    pub device: &'a Device,
    init: Child,
    processes: Vec<Child>,
    cgroups: Cgroups,
    pub disk: Disk,
}

/// One of a boot's processes.
#[derive(Clone, Copy)]
pub struct Started(usize);

impl Boot<'_> {
    /// Starts coracle. Paths must be absolute.
    fn start(&mut self, words: &[&str]) -> Started {
        let started = Started(self.processes.len());
        let log = File::create(self.log_path(started)).unwrap();
        let mut command = self.device.site.command(words);
        command.env("CORACLE_DATA_DIR", self.device.data()).stdout(log.try_clone().unwrap()).stderr(log);
        let namespace = |kind| File::open(format!("/proc/{}/ns/{kind}", self.init.id())).unwrap();
        let (pids, others, doors) = (namespace("pid"), ["cgroup", "mnt"].map(namespace), self.cgroups.doors(LEAF));
        let enter = move || {
            doors.iter().try_for_each(|mut door| door.write_all(b"0"))?;
            Ok(others.iter().try_for_each(|namespace| setns(namespace, CloneFlags::empty()))?)
        };
        // SAFETY: `enter` makes only system calls.
        unsafe { command.pre_exec(enter) };
        self.processes.push(spawn_after(|| setns(&pids, CloneFlags::CLONE_NEWPID), command));
        started
    }

    /// Runs a command to its end, and returns what it printed, as an error if it failed.
    pub async fn run(&mut self, words: &[&str]) -> Result<String, String> {
        let started = self.start(words);
        if self.end_of(started).await.success() { Ok(self.log(started)) } else { Err(self.log(started)) }
    }

    pub async fn serve(&mut self) -> Result<Started, String> {
        self.start_node(&["server"]).await
    }

    /// Starts a server or an agent and waits until it is up. If it ends instead, the error is all that it printed.
    pub async fn start_node(&mut self, words: &[&str]) -> Result<Started, String> {
        let registries = self.device.site.path("registries.yaml");
        let node = self.start(&[words, &["--registries", registries.to_str().unwrap()]].concat());
        let deadline = Instant::now() + PATIENCE;
        while !self.log(node).contains("is the node till") {
            if self.status(node).is_some() {
                return Err(self.log(node));
            }
            assert!(Instant::now() < deadline, "coracle neither comes up nor ends");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(node)
    }

    pub fn erase(&self) {
        coracle_files::remove_tree(&self.device.data()).unwrap();
        self.disk.sync();
    }

    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig::read_from(self.device.data().join("kubeconfig")).unwrap()
    }

    pub async fn terminate(&mut self, process: Started) {
        kill(Pid::from_raw(self.processes[process.0].id() as i32), Signal::SIGTERM).unwrap();
        self.end_of(process).await;
    }

    /// The disk goes first, because a process that is killed still finishes the sync that it is in.
    pub fn cut(self) {
        self.disk.drop_unsynced_writes();
    }

    pub fn status(&mut self, process: Started) -> Option<ExitStatus> {
        self.processes[process.0].try_wait().unwrap()
    }

    pub fn log(&self, process: Started) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path(process)).unwrap()).into()
    }

    fn log_path(&self, process: Started) -> PathBuf {
        self.device.site.path(&format!("log-{}", process.0))
    }

    async fn end_of(&mut self, process: Started) -> ExitStatus {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(status) = self.status(process) {
                return status;
            }
            assert!(Instant::now() < deadline, "a command does not end");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl Drop for Boot<'_> {
    fn drop(&mut self) {
        // The kernel kills the rest of the namespace, and lets its init end only when all of that has been reaped.
        let _ = self.init.kill();
        self.processes.iter_mut().chain([&mut self.init]).for_each(|process| drop(process.wait()));
        if thread::panicking() {
            (0..self.processes.len()).for_each(|index| println!("{}", self.log(Started(index))));
        }
    }
}

pub async fn connect(kubeconfig: &Kubeconfig) -> Client {
    let mut config = Config::from_custom_kubeconfig(kubeconfig.clone(), &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    Client::try_from(config).unwrap()
}

/// Blocks. It is called from destructors, so it gives up in silence if the test has already failed.
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !check() {
        if Instant::now() > deadline {
            return assert!(thread::panicking(), "never happened: {what}");
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// The init is `cat` on a pipe, so the boot ends with the test even if that is killed.
fn start_init(cgroups: &Cgroups) -> Child {
    let (tops, leaves, folders) = (cgroups.doors(""), cgroups.doors(LEAF), cgroups.0.clone());
    let prepare = move || {
        tops.iter().try_for_each(|mut door| door.write_all(b"0"))?;
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWCGROUP)?;
        leaves.iter().try_for_each(|mut door| door.write_all(b"0"))?;
        for folder in &folders {
            mount(Some(folder), folder.parent().unwrap_or(folder), None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
        }
        for (kind, place) in [("proc", "/proc"), ("tmpfs", "/run")] {
            mount(Some(kind), place, Some(kind), MsFlags::empty(), None::<&str>)?;
        }
        // SAFETY: no handler is installed. Orphans of an init that ignores this signal are reaped for it.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
        Ok(())
    };
    let mut command = Command::new("cat");
    // SAFETY: `prepare` makes only system calls, with paths short enough to be copied on the stack.
    unsafe { command.stdin(Stdio::piped()).pre_exec(prepare) };
    spawn_after(|| unshare(CloneFlags::CLONE_NEWPID), command)
}

/// A thread whose children go to another PID namespace can start no thread, so one is spent on each process.
fn spawn_after(choose_namespace: impl FnOnce() -> nix::Result<()> + Send, mut command: Command) -> Child {
    let spawn = || choose_namespace().map_err(io::Error::from).and_then(|()| command.spawn());
    thread::scope(|scope| scope.spawn(spawn).join()).unwrap().unwrap()
}

/// Version 2 allows no process in a cgroup that hands controllers down.
const LEAF: &str = "system";

/// A cgroup in each hierarchy, which the boot sees as the root.
struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    fn new(unique: &str) -> Self {
        let hierarchies = subfolders(CGROUPS.as_ref()).filter(|folder| folder.join("cgroup.procs").exists());
        let is_unified = Path::new(CGROUPS).join("cgroup.procs").exists();
        let hierarchies = if is_unified { vec![CGROUPS.into()] } else { hierarchies.collect() };
        let cgroups = Self(hierarchies.iter().map(|root| root.join(format!("coracle-boot{unique}"))).collect());
        for folder in cgroups.0.iter().flat_map(|top| [top.clone(), top.join(LEAF)]) {
            fs::create_dir(&folder).unwrap();
            // A version 1 cpuset takes no process until it has processors and memory.
            for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|file| !is_unified && folder.join(file).exists()) {
                fs::write(folder.join(file), fs::read(folder.with_file_name(file)).unwrap()).unwrap();
            }
        }
        cgroups
    }

    /// The files to which a process with one thread writes `0` to enter. `tasks` is the faster, where it exists.
    fn doors(&self, below: &str) -> Vec<File> {
        let open = |top: &Path, name| File::options().write(true).open(top.join(below).join(name));
        self.0.iter().map(|top| open(top, "tasks").or_else(|_| open(top, "cgroup.procs")).unwrap()).collect()
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        fn remove(folder: &Path) {
            subfolders(folder).for_each(|inner| remove(&inner));
            let _ = fs::remove_dir(folder);
        }
        wait_until("the cgroups are removed", || {
            self.0.iter().for_each(|top| remove(top));
            !self.0.iter().any(|top| top.exists())
        });
    }
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

#[test]
fn a_cut_loses_what_was_not_synced_and_nothing_else() {
    let Some(device) = Device::new() else { return };
    let [synced, emptied, lost] = ["synced", "emptied", "lost"].map(|name| device.site.path("disk").join(name));
    let boot = device.boot();
    coracle_files::replace(&synced, b"content").unwrap();
    fs::write(&emptied, "content").unwrap();
    boot.disk.commit_names();
    fs::write(&lost, "content").unwrap();
    boot.cut();

    let _boot = device.boot();
    let [synced, emptied, lost] = [synced, emptied, lost].map(|path| fs::read_to_string(path).ok());
    assert_eq!((synced.as_deref(), emptied.as_deref()), (Some("content"), Some("")));
    // The journal's own timer may have saved the name.
    assert_eq!(lost.unwrap_or_default(), "");
}
