//! The two threads that keep SQLite off the async workers: one writes and one reads. Idle, they never wake.

use std::{
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

use super::{
    file::{self, DatabaseFile, OpenError},
    memory::{Memory, closed},
    read::Reader,
    write::{Outcome, Writer},
};
use crate::{Error, Key, Write};

/// The length of each queue, and so the most writes in a commit. Callers wait for room.
const QUEUE: usize = 256;

type ReadJob = Box<dyn FnOnce(&Reader) + Send>;

struct WriteJob {
    write: (Key, Write),
    reply: oneshot::Sender<Outcome>,
    /// The caller's runtime, whose clock dates the history.
    runtime: Handle,
}

/// Fields drop in order: the queues close, and then each thread finishes what is queued and is joined.
pub(super) struct Threads {
    reads: mpsc::Sender<ReadJob>,
    writes: mpsc::Sender<WriteJob>,
    _reader: Joined,
    _writer: Joined,
}

impl Threads {
    pub fn start(path: &Path) -> Result<(Self, Arc<Memory>), OpenError> {
        let file = Arc::new(DatabaseFile::lock(path)?);
        let writer = Writer::start(file.open_for_writing()?).map_err(|error| file.sql_failure(&error))?;
        let memory = writer.memory.clone();
        // Held for each read, so that the writer can find a moment without one.
        let reading = Arc::new(Mutex::new(file.connect()?));
        let spawn =
            |name: &str, body: Box<dyn FnOnce() + Send>| match thread::Builder::new().name(name.into()).spawn(body) {
                Ok(thread) => Ok(Joined(Some(thread))),
                Err(error) => Err(file.failure(&format!("cannot start a thread: {error}"), "raise the limit on tasks")),
            };
        // Declared before the queues, which an early return must close before it joins a thread.
        let (reader_thread, writer_thread);
        let (reads, mut read_jobs) = mpsc::channel::<ReadJob>(QUEUE);
        let (writes, write_jobs) = mpsc::channel(QUEUE);

        let (connection, shared) = (reading.clone(), memory.clone());
        let read_all = move || {
            while let Some(job) = read_jobs.blocking_recv() {
                job(&Reader { connection: &connection.lock(), memory: &shared });
            }
        };
        reader_thread = spawn("store-read", Box::new(read_all))?;
        let locked = file.clone();
        let write_all = move || {
            write_all(writer, write_jobs, &locked, &reading);
            // Both connections close before the lock is given up.
            drop(reading);
        };
        writer_thread = spawn("store-write", Box::new(write_all))?;
        Ok((Self { reads, writes, _reader: reader_thread, _writer: writer_thread }, memory))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let job = move |reader: &Reader| {
            if !reply.is_closed() {
                let _ = reply.send(read(reader));
            }
        };
        self.reads.send(Box::new(job)).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?
    }

    pub async fn write(&self, key: Key, write: Write) -> Outcome {
        let (reply, answer) = oneshot::channel();
        let job = WriteJob { write: (key, write), reply, runtime: Handle::current() };
        self.writes.send(job).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?
    }
}

/// Commits together whatever has queued up during the commit before.
fn write_all(
    mut writer: Writer,
    mut queue: mpsc::Receiver<WriteJob>,
    file: &DatabaseFile,
    reading: &Mutex<rusqlite::Connection>,
) {
    let mut jobs = Vec::new();
    while queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
        let runtime = jobs[0].runtime.clone();
        let _clock = runtime.enter();
        let (mut writes, mut replies): (Vec<_>, Vec<_>) = jobs.drain(..).map(|job| (job.write, job.reply)).unzip();
        while !writes.is_empty() {
            let outcomes = writer.apply(&writes);
            writes.drain(..outcomes.len());
            for (reply, outcome) in replies.drain(..outcomes.len()).zip(outcomes) {
                let _ = reply.send(outcome);
            }
            if file.log_is_too_large() {
                let _no_reads = reading.lock();
                if let Err(error) = file::truncate_log(&writer.connection) {
                    tracing::warn!("cannot shrink the write-ahead log: {}", Error::from(error));
                }
            }
        }
    }
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
