//! Cutting off a client that has stopped reading.
//!
//! An answer goes to hyper in pieces, and hyper drops each one when it has written it. The task that serves the answer
//! (a connection in HTTP/1.1, a stream in HTTP/2) is ended when no piece has gone for too long. That frees all it
//! holds, and leaves the other streams of an HTTP/2 connection alone.

use std::{
    future::pending,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use coracle_client::transport::{Body, BoxError};
use coracle_clock::Instant;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use tokio::{sync::watch, time::sleep_until};

use super::{
    Connection, Traffic,
    limits::{MAX_UNSENT, PATIENCE, PATIENCE_WITH_NODES, PIECE, SHORT_PATIENCE},
};

tokio::task_local! {
    static FLOW: Arc<Flow>;
}

/// The bytes that wait for all clients together. It signals only when they pass the limit.
#[derive(Default)]
pub(super) struct Backlog(watch::Sender<usize>);

/// Counts as unsent for as long as it lives.
pub(super) struct Unsent(Arc<Backlog>, usize);

impl Unsent {
    pub(super) fn new(backlog: &Arc<Backlog>, bytes: usize) -> Self {
        backlog.0.send_if_modified(|unsent| {
            let had_room = *unsent <= MAX_UNSENT;
            *unsent += bytes;
            had_room && *unsent > MAX_UNSENT
        });
        Self(backlog.clone(), bytes)
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|unsent| {
            *unsent -= self.1;
            false
        });
    }
}

/// What one task has yet to send.
struct Flow {
    backlog: Arc<Backlog>,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Copy)]
struct Progress {
    chunks: usize,
    /// When a piece last went, or the wait began.
    moved: Instant,
}

/// Watches the tasks of one connection. As hyper's executor, it gets each HTTP/2 stream.
#[derive(Clone)]
pub(crate) struct Supervisor {
    backlog: Arc<Backlog>,
    connection: Arc<Connection>,
}

impl Traffic {
    pub(crate) fn supervisor(&self, connection: Arc<Connection>) -> Supervisor {
        Supervisor { backlog: self.backlog.clone(), connection }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Supervisor {
    fn execute(&self, stream: F) {
        tokio::spawn(supervised(self.clone(), Box::pin(stream)));
    }
}

/// Runs `work` until it ends, or the client stops reading an answer that was [`metered`] inside it.
pub(crate) async fn supervised(supervisor: Supervisor, work: Pin<Box<dyn Future<Output = ()> + Send + '_>>) {
    let progress = watch::Sender::new(Progress { chunks: 0, moved: Instant::now() });
    let flow = Arc::new(Flow { backlog: supervisor.backlog, progress });
    let mut stalled = pin!(flow.stalled(&supervisor.connection));
    tokio::select! {
        biased;
        () = FLOW.scope(flow.clone(), work) => {}
        () = &mut stalled => return,
    }
    // HTTP/2 may still hold the end of the answer. Its stream is out of reach now, but its connection is not.
    let mut progress = flow.progress.subscribe();
    tokio::select! {
        biased;
        _ = progress.wait_for(|progress| progress.chunks == 0) => {}
        () = stalled => supervisor.connection.close(),
    }
}

impl Flow {
    async fn stalled(&self, connection: &Connection) {
        let mut changes = self.progress.subscribe();
        loop {
            let progress = *changes.borrow_and_update();
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.patience(progress, connection) => return,
            }
        }
    }

    async fn patience(&self, Progress { chunks, moved }: Progress, connection: &Connection) {
        if chunks == 0 {
            return pending().await;
        }
        if connection.is_nodes() {
            return sleep_until(moved + PATIENCE_WITH_NODES).await;
        }
        sleep_until(moved + SHORT_PATIENCE).await;
        let mut backlog = self.backlog.0.subscribe();
        tokio::select! {
            biased;
            _ = backlog.wait_for(|&bytes| bytes > MAX_UNSENT) => {}
            () = sleep_until(moved + PATIENCE) => {}
        }
    }
}

/// Puts an answer under the watch of the task that is being [`supervised`].
pub(crate) fn metered(body: Body) -> Body {
    match FLOW.try_with(Arc::clone) {
        Ok(flow) => Metered { body, flow, rest: None }.boxed_unsync(),
        Err(_) => body,
    }
}

struct Metered {
    body: Body,
    flow: Arc<Flow>,
    /// A chunk that is partly handed on, and where its next piece starts.
    rest: Option<(Arc<Chunk>, usize)>,
}

/// A frame of an answer, which counts as unsent while any piece of it lives.
struct Chunk {
    bytes: Bytes,
    flow: Arc<Flow>,
    _unsent: Unsent,
}

struct Piece {
    chunk: Arc<Chunk>,
    range: std::ops::Range<usize>,
}

impl hyper::body::Body for Metered {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some((chunk, start)) = self.rest.take() {
                let end = chunk.bytes.len().min(start + PIECE);
                self.rest = (end < chunk.bytes.len()).then(|| (chunk.clone(), end));
                return Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(Piece { chunk, range: start..end })))));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) => {
                    let bytes = frame.into_data().ok().filter(|bytes| !bytes.is_empty());
                    self.rest = bytes.map(|bytes| (Chunk::new(bytes, self.flow.clone()), 0));
                }
                end => return Poll::Ready(end),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(0, |(chunk, start)| chunk.bytes.len() - start) as u64;
        self.body.size_hint().exact().map_or_else(SizeHint::new, |length| SizeHint::with_exact(length + rest))
    }
}

impl Chunk {
    fn new(bytes: Bytes, flow: Arc<Flow>) -> Arc<Self> {
        flow.progress.send_if_modified(|progress| {
            progress.chunks += 1;
            if progress.chunks == 1 {
                progress.moved = Instant::now();
            }
            progress.chunks == 1
        });
        Arc::new(Self { _unsent: Unsent::new(&flow.backlog, bytes.len()), bytes, flow })
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.flow.progress.send_modify(|progress| progress.chunks -= 1);
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.chunk.bytes[self.range.clone()]
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.chunk.flow.progress.send_modify(|progress| progress.moved = Instant::now());
    }
}
