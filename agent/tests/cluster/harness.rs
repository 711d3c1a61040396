//! Starts the binary on a temporary folder and a loopback port, and leaves nothing running afterwards.

use std::{
    ffi::OsStr,
    fmt::Debug,
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use futures_util::FutureExt;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::{ContainerStatus, Pod},
};
use kube::{
    Api, Client, Config,
    api::{DeleteParams, ListParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use nix::mount::{MsFlags, mount};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

const NOBODY: u32 = 65534;
/// Far beyond what anything takes, so that a slow machine fails nothing.
const PATIENCE: Duration = Duration::from_secs(90);

/// A folder with a copy of the binary, for a user who may be unable to reach the build.
pub struct Site {
    folder: TempDir,
    user: Option<u32>,
}

impl Site {
    /// Runs coracle without root, even if the tests have it.
    pub fn unprivileged() -> Self {
        Self::new(nix::unistd::geteuid().is_root().then_some(NOBODY))
    }

    /// Runs coracle as root, in mount and network namespaces of this thread's own.
    pub fn privileged() -> Option<Self> {
        coracle_testkit::isolate().then(|| {
            mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
            Self::new(None)
        })
    }

    fn new(user: Option<u32>) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        // A copy made by this process could still be open in another test's child, and then not be executable.
        assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_coracle")).arg(folder.path()).status().unwrap().success());
        chown(folder.path(), user, user).unwrap();
        fs::write(folder.path().join("config.yaml"), "node-name: till\nlisten: 127.0.0.1:0\n").unwrap();
        Self { folder, user }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Copies a folder of examples/ into the site's manifests folder, with `edit` applied to each file.
    pub fn add_examples(&self, name: &str, edit: impl Fn(String) -> String) -> PathBuf {
        let target = self.path("examples");
        fs::create_dir(&target).unwrap();
        for entry in
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name)).unwrap().flatten()
        {
            fs::write(target.join(entry.file_name()), edit(fs::read_to_string(entry.path()).unwrap())).unwrap();
        }
        target
    }

    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(self.path("coracle"));
        command.args(words).current_dir(self.folder.path()).env_clear();
        command.env("CORACLE_CONFIG", self.path("config.yaml")).env("CORACLE_DATA_DIR", self.path("data"));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Starts a server or an agent, which is killed when the result is dropped.
    pub fn spawn(&self, words: &[impl AsRef<OsStr>]) -> Process {
        self.start(self.command(words))
    }

    pub fn start(&self, mut command: Command) -> Process {
        Process(command.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// What a command that must succeed prints.
    pub fn ask(&self, words: &[&str]) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs `test` against a server with these flags. Its pods are deleted and its log is shown even if it fails.
    pub async fn run(&self, flags: &[&str], test: impl AsyncFnOnce(&mut Server)) {
        let mut server = Server::start(self, flags).await;
        let outcome = AssertUnwindSafe(test(&mut server)).catch_unwind().await;
        println!("{}", self.log());
        server.remove_workloads().await;
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

pub struct Server {
    process: Process,
    pub config: Config,
    pub client: Client,
}

pub struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Server {
    pub async fn start(site: &Site, flags: &[&str]) -> Self {
        let process = site.spawn(&[&["server"], flags].concat());
        let path = eventually("the log names the kubeconfig", async || {
            let text = site.log();
            assert!(!text.starts_with("coracle: "), "{text}");
            Some(text.split_once("KUBECONFIG=")?.1.split_once('\n')?.0.to_owned())
        });
        let kubeconfig = Kubeconfig::read_from(path.await).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        Self { process, client: Client::try_from(config.clone()).unwrap(), config }
    }

    pub fn pid(&self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.process.0.id() as i32)
    }

    /// SIGKILL, to coracle alone.
    pub fn kill(&mut self) {
        self.process.0.kill().unwrap();
        self.process.0.wait().unwrap();
    }

    pub fn api<K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn pods(&self, labels: &str) -> Vec<Pod> {
        self.api::<Pod>().list(&ListParams::default().labels(labels)).await.unwrap().items
    }

    pub async fn output(&self, pod: &str) -> String {
        self.api::<Pod>().logs(pod, &Default::default()).await.unwrap()
    }

    /// Waits for a pod to reach this phase.
    pub async fn pod_in(&self, name: &str, phase: &str) -> Pod {
        until(&self.api(), name, "/status/phase", phase).await
    }

    async fn remove_workloads(&self) {
        let (background, all) = (DeleteParams::background(), ListParams::default());
        self.api::<CronJob>().delete_collection(&background, &all).await.unwrap();
        self.api::<Deployment>().delete_collection(&background, &all).await.unwrap();
        self.api::<ReplicaSet>().delete_collection(&background, &all).await.unwrap();
        self.api::<StatefulSet>().delete_collection(&background, &all).await.unwrap();
        self.api::<Job>().delete_collection(&background, &all).await.unwrap();
        self.api::<DaemonSet>().delete_collection(&background, &all).await.unwrap();
        self.api::<Pod>().delete_collection(&background.grace_period(1), &all).await.unwrap();
        eventually("every pod is gone", async || self.pods("").await.is_empty().then_some(())).await;
    }
}

pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

/// Waits until the object exists and has this value at this JSON pointer.
pub async fn until<K>(api: &Api<K>, name: &str, pointer: &str, value: impl Into<Value>) -> K
where
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let value = value.into();
    let holds = |object: &K| serde_json::to_value(object).unwrap().pointer(pointer) == Some(&value);
    eventually(&format!("{name} has {value} at {pointer}"), async || api.get_opt(name).await.unwrap().filter(holds))
        .await
}

pub fn object<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

pub fn main_status(pod: &Pod) -> &ContainerStatus {
    &pod.status.as_ref().unwrap().container_statuses.as_ref().unwrap()[0]
}
