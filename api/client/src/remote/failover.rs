//! The choice among the servers of one cluster.
//!
//! A connection that has broken is replaced by the first that can be had. One that is only in doubt is kept until
//! another server has shown that it is ready. So a bad link, or a cluster without quorum, sends nobody in circles.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use coracle_clock::Instant;
use futures_util::{StreamExt, stream::FuturesUnordered};
use http::Request;
use tokio::time::{sleep, timeout};

use super::{Connection, Remote, STAGGER, ServerUrl};
use crate::transport::TransportError;

/// A server that owes an answer and sends nothing for this long is in doubt. A node's heartbeat waits for 10 s, which
/// must cover this and a search.
const DOUBT: Duration = Duration::from_secs(5);
const SEARCH_TIMEOUT: Duration = Duration::from_millis(4500);
/// Between searches, whatever they found: a server may be ready and yet refuse a request.
const SEARCH_PAUSE: Duration = Duration::from_secs(5);

impl Remote {
    /// Names the cluster's servers, which may be down. The one that it was made for is tried first, and the one in use is kept.
    pub fn set_servers(&self, addresses: &[SocketAddr]) {
        // A cluster's only server is the one that it was made for, by another name.
        let addresses = if addresses.len() > 1 { addresses } else { &[] };
        let urls = addresses.iter().filter_map(|address| format!("https://{address}").parse().ok());
        *self.others.lock() = urls.filter(|url| *url != self.url).collect();
    }

    /// Every server, beginning after `last` and so ending with it.
    fn in_turn(&self, last: Option<&ServerUrl>) -> Vec<ServerUrl> {
        in_turn(&self.url, &self.others.lock(), last)
    }

    /// The failure that is told is the first choice's. Who else has one of the other addresses now is nobody's concern.
    pub(super) async fn dial_any(&self, last: Option<&ServerUrl>) -> Result<Connection, TransportError> {
        let servers = self.in_turn(last);
        let mut attempts = staggered(servers.iter().map(|url| async move { (url, self.dial(url, url).await) }));
        let mut failure = TransportError::TimedOut;
        while let Some(outcome) = attempts.next().await {
            match outcome {
                (_, Ok(connection)) => return Ok(connection),
                (url, Err(error)) if *url == self.url => failure = error,
                (_, Err(error)) => tracing::debug!("{error}"),
            }
        }
        if let (TransportError::Refused(why), [_, _, ..]) = (&mut failure, &servers[..]) {
            why.push_str("; nor to any other server of the cluster");
        }
        Err(failure)
    }

    /// Runs beside a request that `open` has yet to answer.
    pub(super) async fn leave_when_silent(&self, open: &Connection) -> Infallible {
        loop {
            open.heard.silence(DOUBT).await;
            Box::pin(self.leave(open, "does not answer")).await;
        }
    }

    /// Moves to another server if one is ready. All that is under way on `open` then breaks off.
    pub(super) async fn leave(&self, open: &Connection, why: &str) {
        let Ok(mut pause_ends) = self.search.try_lock() else { return };
        let mut others = self.in_turn(Some(&open.url));
        others.retain(|url| *url != open.url);
        if others.is_empty() || open.sender.is_closed() || pause_ends.is_some_and(|end| Instant::now() < end) {
            return;
        }
        let attempts = staggered(others.iter().map(|url| self.dial_if_ready(url, open)));
        let found = timeout(SEARCH_TIMEOUT, attempts.filter_map(std::future::ready).next()).await;
        *pause_ends = Some(Instant::now() + SEARCH_PAUSE);
        let Ok(Some(better)) = found else { return };
        let mut line = self.line.lock().await;
        if line.open.as_ref().is_some_and(|present| std::ptr::eq(&**present, open)) {
            tracing::warn!("the server at {} {why}, so the one at {} is used", open.url, better.url);
            line.take_up(better);
            open.hang_up();
        }
    }

    async fn dial_if_ready(&self, url: &ServerUrl, doubted: &Connection) -> Option<Connection> {
        let mut connection = self.dial(url, url).await.inspect_err(|error| tracing::debug!("{error}")).ok()?;
        // A name and an address may lead to the same server.
        if connection.socket.peer_addr().ok() == doubted.socket.peer_addr().ok() {
            return None;
        }
        let question = Request::get(format!("{url}/readyz")).body(Default::default()).ok()?;
        let is_ready = connection.sender.send_request(question).await.ok()?.status().is_success();
        is_ready.then_some(connection)
    }
}

fn in_turn(first: &ServerUrl, others: &[ServerUrl], last: Option<&ServerUrl>) -> Vec<ServerUrl> {
    let mut all = [std::slice::from_ref(first), others].concat();
    let start = all.iter().position(|url| Some(url) == last).map_or(0, |place| place + 1);
    all.rotate_left(start);
    all
}

/// Runs the attempts side by side, each with a head start on the next.
pub(super) fn staggered<F: Future>(
    attempts: impl Iterator<Item = F>,
) -> FuturesUnordered<impl Future<Output = F::Output>> {
    let in_its_turn = |(place, attempt): (u32, F)| async move {
        if place > 0 {
            sleep(STAGGER * place).await;
        }
        attempt.await
    };
    (0..).zip(attempts).map(in_its_turn).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_turn_begins_after_the_server_that_failed_and_otherwise_with_the_first_choice() {
        let url = |host: char| format!("https://{host}").parse::<ServerUrl>().unwrap();
        for (last, expected) in
            [(None, "abc"), (Some('a'), "bca"), (Some('b'), "cab"), (Some('c'), "abc"), (Some('x'), "abc")]
        {
            let order = in_turn(&url('a'), &['b', 'c'].map(url), last.map(url).as_ref());
            assert_eq!(order.iter().map(ServerUrl::host).collect::<String>(), expected, "{last:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_that_hangs_costs_the_next_only_its_head_start() {
        let attempt = |seconds| async move {
            sleep(Duration::from_secs(seconds)).await;
            seconds
        };
        let began = Instant::now();
        assert_eq!(staggered([3600, 0, 0].into_iter().map(attempt)).next().await, Some(0));
        assert_eq!(began.elapsed(), STAGGER);
    }
}
