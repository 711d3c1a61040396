//! The two threads that keep SQLite off the async workers: one writes and one reads. Idle, they never wake.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        mpsc::{Receiver, sync_channel},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

use super::{
    file::OpenError,
    memory::{Memory, closed},
    read::Reader,
    write::{Order, Outcome, Writer},
};
use crate::Error;

/// The length of each queue, and so the most writes in a commit. Callers wait for room.
const QUEUE: usize = 256;

/// Reading is quicker than using what was read, so after an answer this large the reader lets the callers catch up.
const LARGE: usize = 64 << 10;
/// A caller that is not being polled holds the others up for no longer.
const COLLECTION: Duration = Duration::from_millis(250);

/// After a large answer it returns a channel that closes when the caller has that.
type ReadJob = Box<dyn FnOnce(&Reader) -> Option<Receiver<Infallible>> + Send>;

struct WriteJob {
    write: Order,
    reply: oneshot::Sender<Outcome>,
    /// The caller's runtime, whose clock dates the history.
    runtime: Handle,
}

/// Fields drop in order: the queues close, and then each thread finishes what is queued and is joined.
pub(super) struct Threads {
    reads: mpsc::Sender<ReadJob>,
    /// Empty after [`Threads::end_writes`].
    writer: Mutex<Option<(mpsc::Sender<WriteJob>, Joined)>>,
    _reader: Joined,
}

impl Threads {
    /// Takes a writer that came from [`Writer::open`].
    pub fn start(writer: Writer) -> Result<(Self, Arc<Memory>), OpenError> {
        let room = writer.room.as_ref().expect("a database that was opened is on a disk");
        let (file, reading, memory) = (room.file.clone(), room.reading.clone(), writer.memory.clone());
        let spawn =
            |name: &str, body: Box<dyn FnOnce() + Send>| match thread::Builder::new().name(name.into()).spawn(body) {
                Ok(thread) => Ok(Joined(Some(thread))),
                Err(error) => Err(file.failure(&format!("cannot start a thread: {error}"), "raise the limit on tasks")),
            };
        // Declared before the queues, which an early return must close before it joins a thread.
        let (reader_thread, writer_thread);
        let (reads, mut read_jobs) = mpsc::channel::<ReadJob>(QUEUE);
        let (writes, write_jobs) = mpsc::channel(QUEUE);

        let (locked, shared) = (file.clone(), memory.clone());
        let read_all = move || {
            let mut uncollected = None;
            while let Some(job) = read_jobs.blocking_recv() {
                let large = job(&Reader { connection: &reading.lock(), memory: &shared });
                if let Some(earlier) = large.and_then(|large| uncollected.replace(large)) {
                    let _ = earlier.recv_timeout(COLLECTION);
                }
            }
            // The connection closes before the lock is given up.
            drop(reading);
            drop(locked);
        };
        reader_thread = spawn("store-read", Box::new(read_all))?;
        writer_thread = spawn("store-write", Box::new(move || write_all(writer, write_jobs)))?;
        Ok((Self { reads, writer: Mutex::new(Some((writes, writer_thread))), _reader: reader_thread }, memory))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, Error> + Send + 'static,
        bytes: fn(&T) -> usize,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let job = move |reader: &Reader| {
            let outcome = (!reply.is_closed()).then(|| read(reader))?;
            let (receipt, collected) =
                outcome.as_ref().is_ok_and(|it| bytes(it) > LARGE).then(|| sync_channel(0)).unzip();
            let _ = reply.send((outcome, receipt));
            collected
        };
        self.reads.send(Box::new(job)).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())?.0
    }

    pub async fn write(&self, write: Order) -> Outcome {
        let (reply, answer) = oneshot::channel();
        let job = WriteJob { write, reply, runtime: Handle::current() };
        let queue = self.writer.lock().as_ref().ok_or_else(closed)?.0.clone();
        queue.send(job).await.map_err(|_| closed())?;
        drop(queue);
        answer.await.map_err(|_| closed())?
    }

    /// Blocks until the queued writes are done and the writer has closed.
    pub fn end_writes(&self) {
        let writer = self.writer.lock().take();
        drop(writer);
    }
}

/// Commits together whatever has queued up during the commit before.
fn write_all(mut writer: Writer, mut queue: mpsc::Receiver<WriteJob>) {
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
            writer.tidy();
        }
    }
    writer.close();
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
