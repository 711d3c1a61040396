//! The one trait behind which OCI containers and host processes stand.

mod console;
mod isolation;
mod mount;
mod resources;

use std::{io, path::PathBuf, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{console::*, isolation::*, mount::*, resources::*};
use crate::image::Image;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sandbox {
    /// The file that pins its network namespace, if it has one of its own.
    pub network_namespace: Option<PathBuf>,
}

/// One run of one program. A restart is a new container with a new id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerSpec {
    pub id: String,
    pub sandbox: String,
    /// None for a host process.
    pub image: Option<Image>,
    /// The program and its arguments. The caller has already merged in the image's.
    pub argv: Vec<String>,
    /// The caller has already merged in the image's. `PATH` and `HOME` get defaults if they are missing.
    pub env: Vec<(String, String)>,
    pub working_dir: Option<String>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    pub security: Security,
    pub console: Console,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub sandbox: String,
    pub started_at: Timestamp,
    /// None while it runs.
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The exit code, or 128 plus the signal.
    pub code: i32,
    pub finished_at: Timestamp,
    pub cause: ExitCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitCause {
    Exited,
    OutOfMemory,
    /// Nobody saw it end: the machine lost power, or its monitor was killed. The code is 255.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Sends the image's stop signal, or SIGTERM, to the main process.
    Ask,
    /// Kills every process of the container.
    Kill,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogOptions {
    /// Go on until the container has ended.
    pub follow: bool,
    /// Start each line with its time in RFC 3339 form, with nanoseconds, and a space.
    pub timestamps: bool,
    pub since: Option<Timestamp>,
    pub tail_lines: Option<u64>,
    pub limit_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// None if the time ran out and the command was killed.
    pub code: Option<i32>,
    /// The first 10 KiB of its standard output and error.
    pub text: Vec<u8>,
}

/// Each message names the object, the cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq, Serialize, Deserialize)]
pub enum Error {
    #[error("container {0} does not exist")]
    NotFound(String),
    /// The specification cannot be honoured, such as an unknown user. Nothing ran.
    #[error("{0}")]
    Config(String),
    /// The program could not be executed, such as a command that the image lacks.
    #[error("{0}")]
    Start(String),
    /// The machine failed us, or lacks a feature. Nothing ran.
    #[error("{0}")]
    System(String),
}

/// Runs containers that outlive the caller. All state is on disk, so a new instance adopts what an old one started.
#[async_trait]
pub trait Runtime: Send + Sync + 'static {
    /// Makes the sandbox unless it is already there.
    async fn ensure_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error>;

    /// Releases a sandbox's namespaces, if it exists. Its ended containers and their logs stay.
    async fn remove_sandbox(&self, id: &str) -> Result<(), Error>;

    /// The ids of the sandboxes that exist.
    async fn sandboxes(&self) -> Result<Vec<String>, Error>;

    /// Returns once the program runs. After an error no trace of the container is left.
    async fn start(&self, spec: &ContainerSpec) -> Result<Container, Error>;

    /// Every container that has not been removed.
    async fn containers(&self) -> Result<Vec<Container>, Error>;

    /// Waits, without polling, until the container has ended and its output is in its log. Safe to cancel.
    async fn wait(&self, id: &str) -> Result<Exit, Error>;

    /// Does nothing to a container that has ended.
    async fn stop(&self, id: &str, how: Stop) -> Result<(), Error>;

    /// Runs a command in a running container, with exactly its user, environment and capabilities.
    async fn run_in(&self, id: &str, argv: &[String], timeout: Duration) -> Result<Output, Error>;

    /// Starts a command as [`Runtime::run_in`] does, but with its streams connected to the caller.
    ///
    /// Without a terminal, the exit comes only once what the command left in the background has closed its outputs too.
    /// Hanging up kills a command that still runs.
    async fn execute(&self, id: &str, argv: &[String], streams: Streams, inputs: Inputs) -> Result<Outputs, Error>;

    /// Connects the caller to the streams of a running container's main process, from this moment on.
    ///
    /// The exit is the container's. But if the caller's input ends while the program's stays open, the caller is
    /// detached with an exit of 0. The outputs break off if the caller falls behind by more than the log holds.
    async fn attach(&self, id: &str, streams: Streams, inputs: Inputs) -> Result<Outputs, Error>;

    /// Connects to a port of the sandbox's loopback, which is the machine's if it has no network of its own.
    async fn connect(&self, sandbox: &str, port: u16) -> Result<tokio::net::TcpStream, Error>;

    /// What a running container uses now.
    async fn usage(&self, id: &str) -> Result<Usage, Error>;

    /// How many process ids a running container holds. Zero if that cannot be told.
    async fn threads(&self, id: &str) -> u64;

    /// Where all the files are that go with the container: its writable layer and its log. It does not block.
    fn folder(&self, id: &str) -> PathBuf;

    /// What [`Runtime::discard_log`] would free.
    async fn log_room(&self, id: &str) -> Room;

    /// Deletes the log of a container that has ended. Its exit stays known.
    async fn discard_log(&self, id: &str) -> Result<(), Error>;

    /// Standard output and error, interleaved, in bounded chunks.
    async fn logs(&self, id: &str, options: LogOptions) -> Result<BoxStream<'static, io::Result<Bytes>>, Error>;

    /// Kills the container if it runs, and deletes all that is left of it. Does nothing if it does not exist.
    async fn remove(&self, id: &str) -> Result<(), Error>;
}
