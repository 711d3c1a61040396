//! A runtime whose containers follow a script.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_clock::{Clock, Instant, Watched};
use coracle_runtime::{
    Container, ContainerSpec, Error, Exit, ExitCause, LogOptions, Output, Room, Runtime, Sandbox, SandboxSpec, Stop,
};
use futures_util::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;

use crate::pod::sleep_until_some;

/// What one container does.
#[derive(Clone, Debug)]
pub struct Script {
    /// Its start fails so.
    pub error: Option<Error>,
    /// How long after its start it exits, and with which code.
    pub exits: Option<(Duration, i32)>,
    /// The same after it is asked to stop. With None it has to be killed.
    pub obeys: Option<(Duration, i32)>,
    pub log: String,
    /// What it uses while it runs.
    pub memory_bytes: u64,
}

impl Default for Script {
    /// It runs until it is asked to stop, and then exits at once with 143.
    fn default() -> Self {
        Self { error: None, exits: None, obeys: Some((Duration::ZERO, 143)), log: String::new(), memory_bytes: 1 << 20 }
    }
}

impl Script {
    pub fn exit(code: i32, after: Duration) -> Self {
        Self { exits: Some((after, code)), ..Self::default() }
    }
}

type Author = Box<dyn FnMut(&ContainerSpec) -> Script + Send>;
type Performer = Box<dyn FnMut(&str, &[String]) -> (Duration, i32) + Send>;

pub struct FakeRuntime {
    clock: Clock,
    author: Mutex<Author>,
    performer: Mutex<Performer>,
    world: Watched<World>,
}

#[derive(Default)]
struct World {
    sandboxes: BTreeSet<String>,
    containers: BTreeMap<String, Entry>,
    starts: Vec<(Instant, ContainerSpec)>,
}

struct Entry {
    container: Container,
    script: Script,
    /// It may lie ahead.
    end: Option<(Instant, Exit)>,
}

impl Entry {
    fn exit(&self) -> Option<Exit> {
        self.end.clone().filter(|(at, _)| *at <= Instant::now()).map(|(_, exit)| exit)
    }
}

impl FakeRuntime {
    pub fn new(clock: Clock) -> Self {
        let performer: Mutex<Performer> = Mutex::new(Box::new(|_, _| (Duration::ZERO, 0)));
        Self { clock, author: Mutex::new(Box::new(|_| Script::default())), performer, world: Watched::default() }
    }

    /// Decides what each container does that is started from now on.
    pub fn script(&self, author: impl FnMut(&ContainerSpec) -> Script + Send + 'static) {
        *self.author.lock() = Box::new(author);
    }

    /// Makes a running container exit now.
    pub fn exit(&self, id: &str, code: i32) {
        self.end(id, Duration::ZERO, code, ExitCause::Exited);
    }

    /// The exit code of every command that is run in a container.
    pub fn set_command_code(&self, code: i32) {
        self.script_commands(move |_, _| (Duration::ZERO, code));
    }

    /// Decides from the container's id and the words how long each command takes, and its exit code.
    pub fn script_commands(&self, performer: impl FnMut(&str, &[String]) -> (Duration, i32) + Send + 'static) {
        *self.performer.lock() = Box::new(performer);
    }

    pub fn run_out_of_memory(&self, id: &str) {
        self.end(id, Duration::ZERO, 137, ExitCause::OutOfMemory);
    }

    /// Every program that has really been started, whatever became of it. `sandbox` is its pod's UID.
    pub fn starts(&self) -> Vec<(Instant, ContainerSpec)> {
        self.world.borrow().starts.clone()
    }

    /// The ids of the running containers.
    pub fn running(&self) -> Vec<String> {
        self.world
            .borrow()
            .containers
            .iter()
            .filter(|(_, entry)| entry.exit().is_none())
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub(super) fn cut_power(&self, erase: bool) {
        self.running().iter().for_each(|id| self.end(id, Duration::ZERO, 255, ExitCause::Lost));
        self.world.send_modify(|world| {
            world.sandboxes.clear();
            world.containers.retain(|_, _| !erase);
        });
    }

    pub(super) fn traces(&self) -> Vec<String> {
        let world = self.world.borrow();
        world
            .sandboxes
            .iter()
            .map(|id| format!("sandbox {id}"))
            .chain(world.containers.keys().map(|id| format!("container {id}")))
            .collect()
    }

    /// The earliest end wins.
    fn end(&self, id: &str, after: Duration, code: i32, cause: ExitCause) {
        let (at, finished_at) = (Instant::now() + after, self.clock.now() + after);
        self.world.send_modify(|world| {
            if let Some(entry) =
                world.containers.get_mut(id).filter(|entry| entry.end.as_ref().is_none_or(|(other, _)| at < *other))
            {
                entry.end = Some((at, Exit { code, finished_at, cause }));
            }
        });
    }

    fn read<T>(&self, id: &str, read: impl FnOnce(&Entry) -> T) -> Result<T, Error> {
        self.world.borrow().containers.get(id).map(read).ok_or_else(|| Error::NotFound(id.into()))
    }
}

#[async_trait]
impl Runtime for FakeRuntime {
    async fn ensure_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error> {
        self.world.send_modify(|world| _ = world.sandboxes.insert(spec.id.clone()));
        Ok(Sandbox { network_namespace: (!spec.host_network).then(|| format!("/fake/net/{}", spec.id).into()) })
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), Error> {
        self.world.send_modify(|world| _ = world.sandboxes.remove(id));
        Ok(())
    }

    async fn sandboxes(&self) -> Result<Vec<String>, Error> {
        Ok(self.world.borrow().sandboxes.iter().cloned().collect())
    }

    async fn start(&self, spec: &ContainerSpec) -> Result<Container, Error> {
        let id = &spec.id;
        if self.read(id, |_| ()).is_ok() {
            return Err(Error::System(format!("container {id} exists already")));
        }
        if spec.image.is_some() && !self.world.borrow().sandboxes.contains(&spec.sandbox) {
            return Err(Error::System(format!("sandbox {} does not exist", spec.sandbox)));
        }
        let script = self.author.lock()(spec);
        if let Some(error) = script.error {
            return Err(error);
        }
        let container =
            Container { id: id.clone(), sandbox: spec.sandbox.clone(), started_at: self.clock.now(), exit: None };
        let exits = script.exits;
        self.world.send_modify(|world| {
            world.starts.push((Instant::now(), spec.clone()));
            world.containers.insert(id.clone(), Entry { container: container.clone(), script, end: None });
        });
        if let Some((after, code)) = exits {
            self.end(id, after, code, ExitCause::Exited);
        }
        Ok(container)
    }

    async fn containers(&self) -> Result<Vec<Container>, Error> {
        Ok(self
            .world
            .borrow()
            .containers
            .values()
            .map(|entry| Container { exit: entry.exit(), ..entry.container.clone() })
            .collect())
    }

    async fn wait(&self, id: &str) -> Result<Exit, Error> {
        let mut changes = self.world.subscribe();
        loop {
            match self.read(id, |entry| (entry.exit(), entry.end.as_ref().map(|(at, _)| *at)))? {
                (Some(exit), _) => return Ok(exit),
                (None, at) => tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = sleep_until_some(at) => {}
                },
            }
        }
    }

    async fn stop(&self, id: &str, how: Stop) -> Result<(), Error> {
        let obeys = self.read(id, |entry| entry.script.obeys)?;
        if let Some((after, code)) = if how == Stop::Kill { Some((Duration::ZERO, 137)) } else { obeys } {
            self.end(id, after, code, ExitCause::Exited);
        }
        Ok(())
    }

    async fn run_in(&self, id: &str, argv: &[String], timeout: Duration) -> Result<Output, Error> {
        self.read(id, |_| ())?;
        let (takes, code) = self.performer.lock()(id, argv);
        if !takes.is_zero() {
            tokio::time::sleep(takes.min(timeout)).await;
        }
        Ok(Output { code: (takes <= timeout).then_some(code), text: Vec::new() })
    }

    async fn execute(
        &self,
        _: &str,
        _: &[String],
        _: coracle_runtime::Streams,
        _: coracle_runtime::Inputs,
    ) -> Result<coracle_runtime::Outputs, Error> {
        Err(Error::System("a fake container has no process".into()))
    }

    async fn attach(
        &self,
        _: &str,
        _: coracle_runtime::Streams,
        _: coracle_runtime::Inputs,
    ) -> Result<coracle_runtime::Outputs, Error> {
        Err(Error::System("a fake container has no process".into()))
    }

    async fn connect(&self, _: &str, _: u16) -> Result<tokio::net::TcpStream, Error> {
        Err(Error::System("a fake container has no process".into()))
    }

    async fn usage(&self, id: &str) -> Result<coracle_runtime::Usage, Error> {
        self.read(id, |entry| coracle_runtime::Usage { cpu_nanos: 0, memory_bytes: entry.script.memory_bytes })
    }

    async fn threads(&self, id: &str) -> u64 {
        self.read(id, |entry| entry.exit().is_none().into()).unwrap_or(0)
    }

    fn folder(&self, id: &str) -> PathBuf {
        Path::new("/fake/containers").join(id)
    }

    async fn log_room(&self, id: &str) -> Room {
        let bytes = self.read(id, |entry| entry.script.log.len() as u64).unwrap_or(0);
        Room { bytes, inodes: bytes.min(1) }
    }

    async fn discard_log(&self, id: &str) -> Result<(), Error> {
        self.world.send_modify(|world| world.containers.get_mut(id).into_iter().for_each(|it| it.script.log.clear()));
        Ok(())
    }

    /// The whole log, or its last lines.
    async fn logs(&self, id: &str, options: LogOptions) -> Result<BoxStream<'static, io::Result<Bytes>>, Error> {
        let log = self.read(id, |entry| entry.script.log.clone())?;
        let lines: Vec<_> = log.split_inclusive('\n').collect();
        let kept = options.tail_lines.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX);
        Ok(futures_util::stream::iter([Ok(lines[lines.len().saturating_sub(kept)..].concat().into())]).boxed())
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        self.world.send_modify(|world| drop(world.containers.remove(id)));
        Ok(())
    }
}
