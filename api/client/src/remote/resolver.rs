//! The server's addresses, looked up anew for each dial.
//!
//! The C library's resolver rereads `/etc/resolv.conf` when that changes, but cannot be interrupted. So a lookup has a
//! thread of its own, outside the pool that file operations share, and there is never more than one.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use tokio::{sync::oneshot, time::timeout};

/// How long a lookup may take before the addresses of the last one are tried instead.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 16;

type Lookup = oneshot::Receiver<io::Result<Vec<SocketAddr>>>;

#[derive(Default)]
pub(super) struct Resolver {
    known: Vec<SocketAddr>,
    /// It outlasts the dial that began it, and a later one takes its answer.
    pending: Option<Lookup>,
}

impl Resolver {
    pub(super) async fn resolve(&mut self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.ask(|| look_up(host.to_owned(), port)).await
    }

    async fn ask(&mut self, begin: impl FnOnce() -> Lookup) -> io::Result<Vec<SocketAddr>> {
        let pending = self.pending.get_or_insert_with(begin);
        let answer = if self.known.is_empty() { Ok(pending.await) } else { timeout(PATIENCE, pending).await };
        if let Ok(answer) = answer {
            self.pending = None;
            match answer.unwrap_or_else(|_| Err(io::Error::other("no thread can be started to look up its name"))) {
                Ok(found) => self.known = found,
                Err(error) if self.known.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(self.known.clone())
    }
}

fn look_up(host: String, port: u16) -> Lookup {
    let (answer, lookup) = oneshot::channel();
    let find = move || answer.send((host, port).to_socket_addrs().map(|found| found.take(MAX_ADDRESSES).collect()));
    // If it fails the sender is dropped, which tells the receiver.
    let _ = std::thread::Builder::new().name("resolver".into()).spawn(find);
    lookup
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answered(answer: io::Result<Vec<SocketAddr>>) -> Lookup {
        let (sender, lookup) = oneshot::channel();
        sender.send(answer).unwrap();
        lookup
    }

    #[tokio::test(start_paused = true)]
    async fn a_resolver_that_fails_or_hangs_leaves_the_last_addresses_and_its_late_answer_counts() {
        let [old, new] = [1, 2].map(|host| vec![SocketAddr::from(([192, 0, 2, host], 6443))]);
        let (mut resolver, failure) = (Resolver::default(), || answered(Err(io::ErrorKind::NotFound.into())));
        assert!(resolver.ask(failure).await.is_err());
        assert_eq!(resolver.ask(|| answered(Ok(old.clone()))).await.unwrap(), old);
        assert_eq!(resolver.ask(failure).await.unwrap(), old);

        let (late, hanging) = oneshot::channel();
        assert_eq!(resolver.ask(|| hanging).await.unwrap(), old);
        assert_eq!(resolver.ask(|| panic!("a second lookup began")).await.unwrap(), old);
        late.send(Ok(new.clone())).unwrap();
        assert_eq!(resolver.ask(|| panic!("a second lookup began")).await.unwrap(), new);
    }
}
