//! Streams layers into their unpackers, and takes up a broken download where it stopped.
//!
//! The packed bytes are never stored, which would write every layer to flash twice. What resumes is the unpacker: its
//! thread waits with its hashes and decompressor intact, also from one pull to the next, but not across a restart.

use std::{
    collections::VecDeque,
    io::{self, Read},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::sleep,
};

use super::{
    digest::Digest,
    disk::Disk,
    failure::{Failure, Result},
    link::{Attempt, Fault, Hope},
    manifest::Descriptor,
    progress::Progress,
    registry::Registry,
};

/// The pauses after requests in a row that brought nothing new. When they are used up, the pull fails.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];
/// A source that drops after fewer bytes is not asked again at once.
const TRICKLE: u64 = 1024;
/// Several of the longest delays between a pod's pulls.
pub const KEPT_FOR: Duration = Duration::from_secs(30 * 60);
/// Each holds a thread and a decompressor's window.
const MOST_KEPT: usize = 3;

/// Broken downloads, the oldest first, each with the timer that gives it up.
type Kept = Mutex<VecDeque<(Unpacker, JoinSet<()>)>>;

pub struct Downloads {
    disk: Arc<Disk>,
    pub pauses: &'static [Duration],
    kept: Arc<Kept>,
    pub progress: Progress,
}

/// Dropping it closes the channel, upon which the thread fails and removes its work.
struct Unpacker {
    /// All that the thread checks the bytes against.
    key: String,
    chunks: mpsc::Sender<Bytes>,
    outcome: oneshot::Receiver<Result<()>>,
    received: u64,
}

impl Downloads {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { disk, pauses: &PAUSES, kept: Arc::default(), progress: Progress::default() }
    }

    /// Adds the layer to the disk. Cancelling this leaves nothing.
    pub async fn fetch(&self, registry: &Registry<'_>, layer: &Descriptor, diff_id: &Digest) -> Attempt<()> {
        let key = format!("{} {} {diff_id}", layer.digest, layer.size);
        // If the whole turns out wrong, the fault may lie with the source of the earlier part, so it starts afresh.
        if let Some(unpacker) = take(&self.kept, &key)
            && self.complete(registry, layer, unpacker).await?.is_ok()
        {
            return Ok(());
        }
        let unpacker = Unpacker::start(key, self.disk.clone(), layer.clone(), diff_id.clone())?;
        Ok(self.complete(registry, layer, unpacker).await??)
    }

    /// The outer error is the download's, and the inner one the unpacker's.
    async fn complete(&self, from: &Registry<'_>, layer: &Descriptor, mut unpacker: Unpacker) -> Attempt<Result<()>> {
        let mut pauses = self.pauses.iter();
        loop {
            let before = unpacker.received;
            let fault = match unpacker.feed(from, layer, &self.progress).await {
                Err(fault) if unpacker.received < layer.size => fault,
                _ => return Ok(unpacker.finish().await),
            };
            if fault.hope == Hope::Later && unpacker.received > before {
                pauses = self.pauses.iter();
                if let Some(pause) = self.pauses.first().filter(|_| unpacker.received - before < TRICKLE) {
                    sleep(*pause).await;
                }
            } else if let Some(pause) = pauses.next().filter(|_| fault.hope == Hope::Later) {
                sleep(*pause).await;
            } else {
                self.keep(unpacker).await;
                return Err(fault);
            }
        }
    }

    async fn keep(&self, unpacker: Unpacker) {
        if unpacker.received == 0 {
            return drop(unpacker.finish().await);
        }
        let (mut timer, kept, key) = (JoinSet::new(), Arc::downgrade(&self.kept), unpacker.key.clone());
        let expiry = sleep(KEPT_FOR);
        timer.spawn(async move {
            expiry.await;
            kept.upgrade().and_then(|kept| take(&kept, &key));
        });
        let mut kept = self.kept.lock();
        if kept.len() == MOST_KEPT {
            kept.pop_front();
        }
        kept.push_back((unpacker, timer));
    }
}

fn take(kept: &Kept, key: &str) -> Option<Unpacker> {
    let mut kept = kept.lock();
    let place = kept.iter().position(|(unpacker, _)| unpacker.key == key)?;
    kept.remove(place).map(|(unpacker, _)| unpacker)
}

impl Unpacker {
    /// The thread is its own, since it may wait for long and must not hold up the pool that all file work shares.
    fn start(key: String, disk: Arc<Disk>, layer: Descriptor, diff_id: Digest) -> Result<Self> {
        let ((chunks, receiver), (sender, outcome)) = (mpsc::channel(1), oneshot::channel());
        let unpack = move || {
            let outcome = disk.add_layer(
                &mut ChunkReader { chunks: receiver, current: Bytes::new() },
                Some(&layer.digest),
                layer.size,
                &diff_id,
            );
            let _ = sender.send(outcome);
        };
        let thread = std::thread::Builder::new().name("unpack".into()).spawn(unpack);
        thread.map_err(|cause| Failure::io("cannot start a thread", &cause))?;
        Ok(Self { key, chunks, outcome, received: 0 })
    }

    /// One request for the rest of the layer. It also succeeds if the thread gives up, whose outcome then says why.
    async fn feed(&mut self, registry: &Registry<'_>, layer: &Descriptor, progress: &Progress) -> Attempt<()> {
        let (mut response, start) = registry.blob(&layer.digest, self.received).await?;
        let mut known = self.received - start;
        loop {
            let chunk = tokio::select! {
                biased;
                () = self.chunks.closed() => return Ok(()),
                chunk = registry.link.next_chunk(&mut response) => chunk?,
            };
            let Some(mut chunk) = chunk else { break };
            let repeated = known.min(chunk.len() as u64);
            chunk.advance(repeated as usize);
            known -= repeated;
            self.received += chunk.len() as u64;
            progress.advance(chunk.len() as u64);
            let _ = self.chunks.send(chunk).await;
        }
        if self.received < layer.size {
            let cause =
                format!("the download ends after {} of {} bytes; check the registry", self.received, layer.size);
            return Err(Fault { failure: Failure(cause), hope: Hope::Later });
        }
        Ok(())
    }

    async fn finish(self) -> Result<()> {
        drop(self.chunks);
        self.outcome.await.unwrap_or_else(|_| Err(Failure("it was interrupted".into())))
    }
}

/// A download, as the unpacker's thread reads it.
struct ChunkReader {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        let part = self.current.split_to(buffer.len().min(self.current.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
