//! A runtime on a test's own folder, and ways to see what it has done to the machine.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use coracle_runtime::{ContainerSpec, Folders, LogOptions, Runtime, Runtimes, SandboxSpec, image::Image};
use futures_util::{StreamExt, TryStreamExt};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::machine::{CGROUPS, Setting};

pub const LONG: Duration = Duration::from_secs(50);

pub struct Fixture {
    pub name: String,
    pub setting: Setting,
    /// This process was started by the test, to be killed by it.
    pub is_doomed_owner: bool,
    pub folder: PathBuf,
    pub folders: Folders,
    pub runtimes: Runtimes,
    pub runtime: Arc<dyn Runtime>,
    pub layer: PathBuf,
}

impl Fixture {
    pub fn new(name: &str, setting: Setting, is_doomed_owner: bool) -> Self {
        let folder = PathBuf::from(env::var_os("FOLDER").unwrap());
        let layer = folder.join("layer");
        if !layer.exists() {
            fs::create_dir_all(layer.join("bin")).unwrap();
            fs::copy(env::var_os("PROBE").unwrap(), layer.join("bin/probe")).unwrap();
            // Many systems have no static C library.
            for library in coracle_testkit::libraries_of(&layer.join("bin/probe")) {
                let copy = layer.join(&library[1..]);
                fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(&library, &copy)).unwrap();
            }
        }
        // Too long for a socket's path, and awkward in mount options.
        let base = folder.join("a, b:".repeat(30));
        let folders = Folders { data: base.join("data"), run: base.join("run") };
        let runtimes = Runtimes::open(folders.clone()).unwrap();
        let is_host = matches!(setting, Setting::HostAsUser | Setting::HostAsRoot);
        let runtime = if is_host { runtimes.host.clone() } else { runtimes.oci.clone() };
        Self { name: name.to_owned(), setting, is_doomed_owner, folder, folders, runtimes, runtime, layer }
    }

    pub fn is_host(&self) -> bool {
        Arc::ptr_eq(&self.runtime, &self.runtimes.host)
    }

    /// `steps` are the probe's, between spaces.
    pub fn argv(&self, steps: &str) -> Vec<String> {
        let probe = if self.is_host() { self.layer.join("bin/probe").display().to_string() } else { "probe".into() };
        [probe].into_iter().chain(steps.split(' ').map(String::from)).collect()
    }

    pub async fn spec(&self, id: &str, steps: &str) -> ContainerSpec {
        let sandbox = SandboxSpec { id: "pod".into(), hostname: Some("pod-name".into()), ..Default::default() };
        self.runtime.ensure_sandbox(&sandbox).await.unwrap();
        let image = (!self.is_host()).then(|| Image { layers: vec![self.layer.clone()], ..Default::default() });
        ContainerSpec { id: id.into(), sandbox: sandbox.id, image, argv: self.argv(steps), ..Default::default() }
    }

    pub async fn start(&self, id: &str, steps: &str) {
        self.runtime.start(&self.spec(id, steps).await).await.unwrap();
    }

    /// Runs a container that must succeed, removes it, and returns its output.
    pub async fn output_of(&self, spec: &ContainerSpec) -> String {
        self.runtime.start(spec).await.unwrap();
        let (exit, log) = (self.runtime.wait(&spec.id).await.unwrap(), self.log(&spec.id).await);
        assert_eq!(exit.code, 0, "{log}");
        self.runtime.remove(&spec.id).await.unwrap();
        log
    }

    pub async fn run_in(&self, id: &str, steps: &str) -> String {
        let output = self.runtime.run_in(id, &self.argv(steps), LONG).await.unwrap();
        assert_eq!(output.code, Some(0));
        String::from_utf8(output.text).unwrap()
    }

    pub async fn log(&self, id: &str) -> String {
        let chunks: Vec<_> = self.runtime.logs(id, LogOptions::default()).await.unwrap().try_collect().await.unwrap();
        String::from_utf8(chunks.concat()).unwrap()
    }

    pub async fn first_output(&self, id: &str) {
        let mut log = self.runtime.logs(id, LogOptions { follow: true, ..Default::default() }).await.unwrap();
        log.next().await.unwrap().unwrap();
    }

    /// The living processes of this test that have this name.
    pub fn processes(&self, name: &str) -> Vec<i32> {
        let is_alone = nix::unistd::getppid().as_raw() == 1;
        let probe = self.layer.join("bin/probe");
        let named =
            |name| pids().filter(move |pid| status(*pid, "Name") == name && !status(*pid, "State").starts_with('Z'));
        // Without a PID namespace, other people's processes are in sight.
        let is_probe = |pid: &i32| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == probe);
        let is_child = |pid: &i32| parent(*pid) == std::process::id() as i32;
        let is_ours =
            |pid: &i32| is_probe(pid) || is_child(pid) || named("probe").any(|p| is_probe(&p) && parent(p) == *pid);
        named(name).filter(|pid| is_alone || is_ours(pid)).collect()
    }

    pub async fn assert_nothing_is_left(&self) {
        assert_eq!(self.runtime.containers().await.unwrap(), []);
        self.runtime.remove_sandbox("pod").await.unwrap();
        assert_eq!(self.runtime.sandboxes().await.unwrap(), [""; 0]);
        assert_eq!(self.processes("probe"), [0; 0]);
        eventually(|| self.processes("coracle-monitor").is_empty()).await;
        let files: Vec<_> = [&self.folders.data, &self.folders.run]
            .into_iter()
            .flat_map(|f| entries(f))
            .flat_map(|f| entries(&f))
            .collect();
        assert!(files.is_empty(), "{files:?}");
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(!mounts.contains(self.folder.to_str().unwrap()), "{mounts}");
        if self.setting != Setting::HostAsUser {
            let hierarchies = entries(Path::new(CGROUPS)).into_iter().chain([CGROUPS.into()]);
            let mut cgroups: Vec<_> = hierarchies.flat_map(|hierarchy| entries(&hierarchy.join("coracle"))).collect();
            cgroups.retain(|cgroup| cgroup.is_dir() && !cgroup.ends_with("monitors"));
            assert!(cgroups.is_empty(), "{cgroups:?}");
        }
    }
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn pids() -> impl Iterator<Item = i32> {
    entries(Path::new("/proc")).into_iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok())
}

pub fn parent(pid: i32) -> i32 {
    status(pid, "PPid").parse().unwrap_or(0)
}

pub fn status(pid: i32, name: &str) -> String {
    field(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default(), name)
}

/// A value from the text of `/proc/PID/status`, with single spaces.
pub fn field(status: &str, name: &str) -> String {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn sigkill(pid: i32) {
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    let place = std::panic::Location::caller();
    async move {
        for _ in 0..4000 {
            if holds() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        panic!("the condition at {place} never came to hold");
    }
}
