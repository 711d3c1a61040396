//! `coracle stop-pods`, which the machine's shutdown runs: a running coracle is asked to stop its pods, and if none
//! answers, this process becomes the node for as long as that takes.
//!
//! The request is a connection to `RUN/stop.sock`. The node sends one byte when it begins and one when it is done.

use std::{
    convert::Infallible,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use coracle_client::{
    Client, Recorder, Transport,
    transport::{Body, TransportError},
};
use coracle_clock::Clock;
use coracle_node::Node;
use futures_util::{StreamExt, stream::FuturesUnordered};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};

use crate::{
    Fatal,
    cli::FolderOptions,
    data_dir::{self, DataDir},
    node::{Local, Wires},
    process,
};

/// A node that has not begun by then hangs.
const TO_BEGIN: Duration = Duration::from_secs(5);
/// More than the node gives its pods.
const TO_END: Duration = Duration::from_secs(45);
const MAX_CALLERS: usize = 16;

pub fn stop_pods(options: FolderOptions) -> Result<(), Fatal> {
    let path = data_dir::path(options.data_dir)?;
    let Ok(path) = path.canonicalize() else {
        return crate::session::print(&format!("There is no data folder {}, and so no pod to stop.", path.display()));
    };
    process::run_briefly(async {
        // A coracle that is just starting has the lock before it has the socket.
        for _ in 0..50 {
            if ask(&data_dir::run_dir(&path)).await.is_ok() {
                return Ok(());
            }
            if let Ok(data) = DataDir::hold(&path) {
                return stand_in(data).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
        stand_in(DataDir::hold(&path)?).await
    })
}

/// Runs beside the node.
pub async fn serve(data: &DataDir, node: &Node) -> Infallible {
    let bind = |path: PathBuf| {
        let _ = fs::remove_file(&path);
        UnixListener::bind(path)
    };
    let listener = File::open(data.run_dir()).and_then(|folder| bind(socket_in(&folder)));
    let Err(error): io::Result<Infallible> = async {
        let listener = listener?;
        // Each caller is greeted at once, or it would take the node for hung.
        let mut callers = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = callers.next() => {}
                accepted = listener.accept(), if callers.len() < MAX_CALLERS => match accepted {
                    Ok((caller, _)) => callers.push(answer(caller, node)),
                    Err(_) => sleep(Duration::from_secs(1)).await,
                },
            }
        }
    }
    .await;
    tracing::warn!(
        "cannot listen in {}, so a shutdown may not stop pods gracefully: {error}",
        data.run_dir().display()
    );
    std::future::pending().await
}

async fn answer(mut caller: UnixStream, node: &Node) {
    tracing::info!("stopping every pod; they start again when coracle does");
    let _ = caller.write_u8(0).await;
    node.shut_down().await;
    let _ = caller.write_u8(0).await;
}

/// By its folder's descriptor, since a socket's path may have only 107 bytes.
fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/stop.sock", folder.as_raw_fd()).into()
}

/// A node that does not answer is killed, so that this process can take its place.
async fn ask(run: &Path) -> io::Result<()> {
    let folder = File::open(run)?;
    let mut node = UnixStream::connect(socket_in(&folder)).await?;
    for limit in [TO_BEGIN, TO_END] {
        let Ok(heard) = timeout(limit, node.read_u8()).await else {
            tracing::warn!("coracle does not answer, so it is killed and its pods are stopped without it");
            if let Some(pid) = node.peer_cred()?.pid().filter(|pid| *pid > 0) {
                kill(Pid::from_raw(pid), Signal::SIGKILL)?;
            }
            return Err(io::ErrorKind::TimedOut.into());
        };
        heard?;
    }
    Ok(())
}

async fn stand_in(data: DataDir) -> Result<(), Fatal> {
    let (recorder, _undelivered) = Recorder::new(Clock::system());
    let wires = Wires { client: Client::new(Arc::new(NoServer)), recorder, pulses: Default::default() };
    let local = Local::build("this".into(), Default::default(), Arc::new(data), Default::default(), wires)?;
    // The shutdown is polled first, so the node knows of it before it could start anything.
    tokio::select! {
        biased;
        () = local.node.shut_down() => Ok(()),
        outcome = local.node.run() => Ok(outcome?),
    }
}

struct NoServer;

#[async_trait::async_trait]
impl Transport for NoServer {
    async fn send(&self, _: http::Request<Bytes>) -> Result<http::Response<Body>, TransportError> {
        std::future::pending().await
    }
}
