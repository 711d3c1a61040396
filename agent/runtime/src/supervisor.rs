//! The runtime as coracle sees it, the same for both kinds of container.
//!
//! It remembers nothing: a container is its record and its monitor's socket, so adopting one takes no step of its own.
//! It assumes that no other living coracle uses the same folders.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_files::ensure_folder;
use futures_util::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use tokio::{
    io::AsyncReadExt,
    net::{TcpStream, UnixStream},
    sync::OwnedMutexGuard,
};

use crate::{
    Container, ContainerSpec, Error, Exit, ExitCause, Inputs, LogOptions, Output, Outputs, Room, Runtime, Sandbox,
    SandboxSpec, Stop, Streams,
    context::{Context, blocking},
    disk, host,
    layout::{Layout, check_id, ids_in, if_present, is_id, make_private_folder, remove_tree},
    log, loopback,
    monitor::{
        Report,
        client::{self, PATIENCE},
        protocol,
        spawner::Spawner,
    },
    oci::{self, sandbox},
    plan::check_argv,
    record,
    session::{self, Command},
    turns::Turns,
};

const LOST_CODE: i32 = 255;

/// The folders that the runtimes keep to themselves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folders {
    /// Survives boots.
    pub data: PathBuf,
    /// Best on a tmpfs, as it holds the environments of running containers. It may survive a boot.
    pub run: PathBuf,
}

#[derive(Clone)]
pub struct Runtimes {
    pub oci: Arc<dyn Runtime>,
    pub host: Arc<dyn Runtime>,
}

impl Runtimes {
    /// Works for any user, and starts no process. The binary must have called [`crate::run_helper_if_asked`].
    pub fn open(folders: Folders) -> Result<Self, Error> {
        let resolve = |folder: &Path| {
            ensure_folder(folder).cannot_at("create", folder)?;
            folder.canonicalize().cannot_at("resolve", folder)
        };
        let (data, run, spawner) = (resolve(&folders.data)?, resolve(&folders.run)?, Arc::<Spawner>::default());
        disk::keep_no_access_times(&data);
        let oci = if nix::unistd::geteuid().is_root() {
            let sandboxes = run.join("sandboxes");
            sandbox::remove_broken(&sandboxes)?;
            Kind::Oci { sandboxes }
        } else {
            Kind::OciWithoutRoot
        };
        let runtime = |name: &str, kind| -> Arc<dyn Runtime> {
            let (data, run, spawner) = (data.join(name), run.join(name), spawner.clone());
            Arc::new(Supervisor {
                kind,
                data,
                run,
                spawner,
                containers: Turns::default(),
                sandboxes: Turns::default(),
                sessions: session::Places::default(),
            })
        };
        Ok(Self { oci: runtime("oci", oci), host: runtime("host", Kind::Host) })
    }
}

#[derive(Clone)]
enum Kind {
    Host,
    Oci { sandboxes: PathBuf },
    OciWithoutRoot,
}

fn needs_root() -> Error {
    Error::System("containers need root; run coracle as root, or use `runtimeClassName: host`".to_owned())
}

struct Supervisor {
    kind: Kind,
    data: PathBuf,
    run: PathBuf,
    spawner: Arc<Spawner>,
    containers: Turns<()>,
    sandboxes: Turns<()>,
    sessions: session::Places,
}

/// The sole right to change a container's files. Blocking work holds a copy, so a cancelled call keeps it until done.
#[derive(Clone)]
struct Held {
    layout: Layout,
    _guard: Arc<OwnedMutexGuard<()>>,
}

impl Supervisor {
    fn layout(&self, id: &str) -> Result<Layout, Error> {
        if !is_id(id) {
            return Err(Error::NotFound(id.escape_debug().to_string()));
        }
        Ok(Layout { id: id.to_owned(), data: self.data.join(id), run: self.run.join(id) })
    }

    async fn hold(&self, id: &str) -> Result<Held, Error> {
        Ok(Held { layout: self.layout(id)?, _guard: Arc::new(self.containers.wait(id).await) })
    }

    async fn find(&self, id: &str) -> Result<Container, Error> {
        self.hold(id).await?.inspect().await?.ok_or_else(|| Error::NotFound(id.to_owned()))
    }

    /// Waits neither for a sync nor for a caller who does, but only for a start that has left no record yet.
    async fn has_ended(&self, id: &str) -> Result<bool, Error> {
        let layout = self.layout(id)?;
        match blocking(move || record::has_ended(&layout)).await? {
            Some(has_ended) => Ok(has_ended),
            None => Ok(self.find(id).await?.exit.is_some()),
        }
    }

    /// Sends a request to the container's monitor. None means that the container has ended.
    async fn request(&self, id: &str, request: u8) -> Result<Option<client::Connection>, Error> {
        if self.has_ended(id).await? {
            return Ok(None);
        }
        client::request(&self.layout(id)?, request).await
    }

    async fn command(&self, id: &str, argv: &[String], streams: Streams) -> Result<Command, Error> {
        check_argv(argv)?;
        match self.request(id, protocol::EXECUTE).await? {
            Some(monitor) => Command::start(monitor, argv, streams.stdin, streams.tty).await,
            None => Err(Error::System(format!("container {id} has ended, so no command can run in it"))),
        }
    }
}

impl Held {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Layout) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let held = self.clone();
        blocking(move || {
            let held = held;
            work(&held.layout)
        })
        .await
    }

    /// The container as it is once any start has finished and what a dead monitor left has been dealt with.
    async fn inspect(&self) -> Result<Option<Container>, Error> {
        if let Some(ended @ Container { exit: Some(_), .. }) = self.blocking(record::read).await? {
            return Ok(Some(ended));
        }
        let is_watched = client::request(&self.layout, protocol::PING).await?.is_some();
        self.blocking(if is_watched { record::read } else { settle }).await
    }

    async fn start(self, spec: ContainerSpec, kind: Kind, spawner: Arc<Spawner>) -> Result<Container, Error> {
        let (id, sandbox) = (spec.id.clone(), spec.sandbox.clone());
        if self.blocking(|layout| Ok(layout.data.exists() || layout.run.exists())).await?
            && self.inspect().await?.is_some()
        {
            return Err(Error::Config(format!("container {id} already exists; remove it first")));
        }
        let asked = self.blocking(move |layout| {
            let plan = match &kind {
                Kind::Host => host::plan(&spec)?,
                Kind::Oci { sandboxes } => oci::plan(&spec, sandboxes)?,
                Kind::OciWithoutRoot => return Err(needs_root()),
            };
            make_private_folder(&layout.bundle())?;
            layout.data.ancestors().nth(2).into_iter().for_each(disk::make_room_for_a_start);
            layout.data.parent().map_or(Ok(()), ensure_folder).cannot_at("create", &layout.data)?;
            make_private_folder(&layout.data)?;
            plan.write(layout)?;
            spawner.spawn_monitor(layout, client::listen(layout)?)
        });
        let report = match asked.await {
            Ok(socket) => hear(socket).await,
            Err(error) => Some(Err(error)),
        };
        match report {
            Some(Ok(started_at)) => Ok(Container { id, sandbox, started_at, exit: None }),
            Some(Err(error)) => {
                let is_full = self.blocking(|layout| Ok(layout.data.parent().is_some_and(disk::is_full))).await;
                // What cannot be deleted now has no record, so the next listing tries again.
                let _ = self.blocking(delete).await;
                Err(match error {
                    Error::System(why) if is_full == Ok(true) => {
                        Error::System(format!("the node's disk is full, so free some space there: {why}"))
                    }
                    error => error,
                })
            }
            // Only the record can tell whether the program got to run.
            None => self.inspect().await?.ok_or_else(|| {
                Error::System(format!("the monitor of container {id} ended before it began; check the kernel's log"))
            }),
        }
    }
}

async fn hear(socket: std::os::unix::net::UnixStream) -> Option<Report> {
    socket.set_nonblocking(true).ok()?;
    let mut text = Vec::new();
    UnixStream::from_std(socket).ok()?.take(protocol::LONGEST_MESSAGE).read_to_end(&mut text).await.ok()?;
    serde_json::from_slice(&text).ok()
}

/// Draws the consequences of a container having no monitor.
fn settle(layout: &Layout) -> Result<Option<Container>, Error> {
    let Some(mut container) = record::read(layout)? else {
        if let Err(error) = delete(layout) {
            tracing::warn!("container {} left something behind: {error}", layout.id);
        }
        return Ok(None);
    };
    if container.exit.is_none() {
        host::kill_strays(layout);
        // A process that is stuck in the kernel has been killed all the same, and removal tries again.
        if let Err(error) = layout.release() {
            tracing::warn!("container {} lost its monitor: {error}", layout.id);
        }
        let finished_at = Timestamp::now().max(container.started_at);
        container.exit = Some(Exit { code: LOST_CODE, finished_at, cause: ExitCause::Lost });
        // The next look comes to the same conclusion, so a disk that takes nothing need not keep the node down.
        if let Err(error) = record::write_loss(layout, &container) {
            tracing::warn!("container {} lost its monitor: {error}", layout.id);
        }
    }
    Ok(Some(container))
}

/// The record goes first, so that a deletion which is cut short is finished by the next listing.
fn delete(layout: &Layout) -> Result<(), Error> {
    host::kill_strays(layout);
    record::erase(layout)?;
    layout.release()?;
    remove_tree(&layout.data)?;
    remove_tree(&layout.run)
}

#[async_trait]
impl Runtime for Supervisor {
    async fn ensure_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error> {
        let sandboxes = match &self.kind {
            Kind::Host => return host::sandbox(spec),
            Kind::OciWithoutRoot => return Err(needs_root()),
            Kind::Oci { sandboxes } => sandboxes.clone(),
        };
        check_id(&spec.id)?;
        let (spec, guard) = (spec.clone(), self.sandboxes.wait(&spec.id).await);
        blocking(move || {
            let _guard = guard;
            sandbox::ensure(&sandboxes, &spec)
        })
        .await
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), Error> {
        let (Kind::Oci { sandboxes }, true) = (self.kind.clone(), is_id(id)) else { return Ok(()) };
        let (id, guard) = (id.to_owned(), self.sandboxes.wait(id).await);
        blocking(move || {
            let _guard = guard;
            sandbox::remove(&sandboxes, &id)
        })
        .await
    }

    async fn sandboxes(&self) -> Result<Vec<String>, Error> {
        let Kind::Oci { sandboxes } = self.kind.clone() else { return Ok(Vec::new()) };
        blocking(move || sandbox::list(&sandboxes)).await
    }

    async fn start(&self, spec: &ContainerSpec) -> Result<Container, Error> {
        check_id(&spec.id)?;
        let start = self.hold(&spec.id).await?.start(spec.clone(), self.kind.clone(), self.spawner.clone());
        // In a task of its own, a start is seen through even if the caller stops waiting.
        tokio::spawn(start).await.cannot("finish a start")?
    }

    async fn containers(&self) -> Result<Vec<Container>, Error> {
        if matches!(self.kind, Kind::OciWithoutRoot) {
            return Ok(Vec::new());
        }
        let (data, run) = (self.data.clone(), self.run.clone());
        let ids: BTreeSet<_> = blocking(move || Ok(ids_in(&data)?.into_iter().chain(ids_in(&run)?).collect())).await?;
        let mut containers = Vec::new();
        for id in ids {
            containers.extend(self.hold(&id).await?.inspect().await?);
        }
        Ok(containers)
    }

    async fn wait(&self, id: &str) -> Result<Exit, Error> {
        loop {
            if let Some(exit) = self.find(id).await?.exit {
                return Ok(exit);
            }
            if let Some(monitor) = client::request(&self.layout(id)?, protocol::WAIT).await? {
                monitor.ended().await;
            }
        }
    }

    async fn stop(&self, id: &str, how: Stop) -> Result<(), Error> {
        let request = match how {
            Stop::Ask => protocol::ASK,
            Stop::Kill => protocol::KILL,
        };
        if self.request(id, request).await?.is_none() && !self.has_ended(id).await? {
            // The monitor has died, and this ends what it left.
            self.find(id).await?;
        }
        Ok(())
    }

    async fn run_in(&self, id: &str, argv: &[String], timeout: Duration) -> Result<Output, Error> {
        Ok(self.command(id, argv, Streams::default()).await?.collect(timeout).await)
    }

    async fn execute(&self, id: &str, argv: &[String], streams: Streams, inputs: Inputs) -> Result<Outputs, Error> {
        let place = self.sessions.enter(id)?;
        let outputs = self.command(id, argv, streams).await?.connect(streams, inputs);
        Ok(outputs.inspect(move |_| _ = &place).boxed())
    }

    async fn attach(&self, id: &str, streams: Streams, inputs: Inputs) -> Result<Outputs, Error> {
        match self.request(id, protocol::FOLLOW).await? {
            Some(follower) => session::attach(self.layout(id)?, follower, streams, inputs).await,
            None => Err(Error::System(format!("container {id} has ended; read its log instead of attaching"))),
        }
    }

    async fn connect(&self, id: &str, port: u16) -> Result<TcpStream, Error> {
        let namespace = match self.kind.clone() {
            Kind::Host => None,
            Kind::OciWithoutRoot => return Err(needs_root()),
            Kind::Oci { sandboxes } => {
                let missing = Error::System(format!("sandbox {id:?} does not exist, so it has no ports"));
                let id = id.to_owned();
                let shared = blocking(move || sandbox::find(&sandboxes, &id).ok_or(missing)).await?;
                shared.namespaces().find_map(|(kind, pin)| (kind == "network").then_some(pin))
            }
        };
        loopback::connect(namespace, port).await
    }

    async fn usage(&self, id: &str) -> Result<crate::Usage, Error> {
        let layout = self.layout(id)?;
        blocking(move || crate::cgroup::usage::of(&layout)).await
    }

    async fn threads(&self, id: &str) -> u64 {
        let layout = self.layout(id);
        blocking(move || Ok(crate::cgroup::usage::threads(&layout?))).await.unwrap_or(0)
    }

    fn folder(&self, id: &str) -> PathBuf {
        self.layout(id).map(|layout| layout.data).unwrap_or_default()
    }

    async fn log_room(&self, id: &str) -> Room {
        let folder = self.folder(id);
        let measure = move || {
            let sizes: Vec<_> = log::files(&folder).filter_map(|file| Some(file.metadata().ok()?.blocks())).collect();
            Ok(Room { bytes: sizes.iter().sum::<u64>() * 512, inodes: sizes.len() as u64 })
        };
        blocking(measure).await.unwrap_or_default()
    }

    async fn discard_log(&self, id: &str) -> Result<(), Error> {
        if !self.has_ended(id).await? {
            return Err(Error::System(format!("container {id} still runs")));
        }
        let folder = self.folder(id);
        let delete = |path: PathBuf| if_present(fs::remove_file(&path)).map(drop).cannot_at("delete", &path);
        blocking(move || log::files(&folder).try_for_each(|file| delete(file.path()))).await
    }

    async fn logs(&self, id: &str, options: LogOptions) -> Result<BoxStream<'static, io::Result<Bytes>>, Error> {
        let monitor = match options.follow {
            true => self.request(id, protocol::FOLLOW).await?,
            false => self.has_ended(id).await.map(|_| None)?,
        };
        let folder = self.layout(id)?.data;
        let reader = blocking(move || log::Reader::open(folder.clone(), options).cannot_at("read the log in", &folder));
        Ok(log::stream(reader.await?, monitor))
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        let Ok(held) = self.hold(id).await else { return Ok(()) };
        if let Some(monitor) = client::request(&held.layout, protocol::WAIT).await? {
            client::request(&held.layout, protocol::KILL).await?;
            tokio::time::timeout(PATIENCE, monitor.closed()).await.map_err(|_| {
                Error::System(format!("container {id} does not die; look for a process that is stuck on a disk"))
            })?;
        }
        held.blocking(delete).await
    }
}
