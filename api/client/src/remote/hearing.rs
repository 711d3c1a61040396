//! Notes when the other end last sent anything, which tells a server that has stopped from a link that is slow.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use coracle_clock::Instant;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::sleep_until,
};

#[derive(Clone)]
pub(super) struct Heard(Arc<Mutex<Instant>>);

impl Heard {
    pub(super) fn now() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    fn note(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Returns once nothing has come for this long, counted from the call at the earliest.
    pub(super) async fn silence(&self, length: Duration) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + length).await;
            let last = *self.0.lock();
            if last <= since {
                return;
            }
            since = last;
        }
    }
}

/// It lies below TLS, so a part of a record counts too.
pub(super) struct Hearing(pub TcpStream, pub Heard);

impl AsyncRead for Hearing {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer).map_ok(|()| self.1.note())
    }
}

impl AsyncWrite for Hearing {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn silence_counts_from_the_call_and_anew_from_whatever_comes() {
        let (heard, seconds) = (Heard::now(), Duration::from_secs);
        tokio::time::sleep(seconds(60)).await;
        let began = Instant::now();
        let trickle = async {
            for _ in 0..3 {
                tokio::time::sleep(seconds(4)).await;
                heard.note();
            }
        };
        tokio::join!(heard.silence(seconds(5)), trickle);
        assert_eq!(began.elapsed(), seconds(17));
        heard.silence(seconds(5)).await;
        assert_eq!(began.elapsed(), seconds(22));
    }
}
