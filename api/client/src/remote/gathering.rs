//! Lets a request's head and body leave in one packet.
//!
//! HTTP/2 has the head ready a moment before the body, which another task supplies. Sent apart, they cost a second
//! packet and its acknowledgement: a quarter of a heartbeat's bytes.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Gives other tasks one turn before the first write that follows a flush. It waits for no timer.
pub(super) struct Gathering<S> {
    stream: S,
    has_yielded: bool,
}

impl<S: Unpin> Gathering<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream, has_yielded: false }
    }

    fn poll_turn(&mut self, cx: &Context<'_>) -> Poll<Pin<&mut S>> {
        if std::mem::replace(&mut self.has_yielded, true) {
            return Poll::Ready(Pin::new(&mut self.stream));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Gathering<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Gathering<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(cx)).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.has_yielded = false;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytes::Bytes;
    use http_body_util::Full;
    use hyper::client::conn::http2;
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_body_arrives_with_the_head() {
        let (near, mut far) = tokio::io::duplex(4096);
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(Gathering::new(near))).await.unwrap();
        tokio::spawn(connection);
        let (arrival, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut bytes = Vec::with_capacity(4096);
            while far.read_buf(&mut bytes).await.unwrap() > 0 {
                arrival.send(std::mem::replace(&mut bytes, Vec::with_capacity(4096))).unwrap();
            }
        });
        for _ in 0..2 {
            tokio::time::sleep(Duration::from_secs(1)).await;
            while arrivals.try_recv().is_ok() {}
            let request = http::Request::patch("https://server/lease").body(Full::new(Bytes::from("beat"))).unwrap();
            tokio::spawn(sender.send_request(request));
            assert!(arrivals.recv().await.unwrap().ends_with(b"beat"));
        }
    }
}
