//! Keeping the node linked to its server, whatever the server has to say about it.

use std::{convert::Infallible, os::fd::BorrowedFd, path::Path, time::Duration};

use coracle_client::{
    Error,
    remote::{Remote, protocol},
    retry::Backoff,
    transport::TransportError,
};
use coracle_clock::{Instant, Random};
use coracle_node::Node;
use nix::sys::socket::{setsockopt, sockopt::TcpUserTimeout};
use tokio::time::{sleep, timeout};

use super::addresses::Addresses;
use crate::identity::Enrolment;

/// A link that lasted this long was no failure, so the next is opened after the shortest pause.
const STEADY: Duration = Duration::from_secs(10);
/// A server that is gone is most likely booting, so for about two minutes it is looked for more often.
const EAGER: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
const EAGER_ATTEMPTS: u32 = 60;
const RENEWAL_CHECK: Duration = Duration::from_secs(86_400);
/// The kernel gives up a connection whose data gets no acknowledgement for this long. It would otherwise repeat the
/// data at ever longer intervals, and so be slow to find that the server is back.
const UNACKNOWLEDGED_MILLISECONDS: u32 = 10_000;

/// Why there is no link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Obstacle {
    Unreachable,
    Stranger,
    Incompatible,
    Revoked,
}

impl Obstacle {
    fn of(error: &Error) -> Self {
        match (error, error.code()) {
            (_, Some(401)) => Self::Revoked,
            (_, Some(code)) if code == protocol::REFUSED => Self::Incompatible,
            (Error::Transport(TransportError::Untrusted(_)), _) => Self::Stranger,
            _ => Self::Unreachable,
        }
    }

    fn report(self, error: &Error, file: &Path) {
        let file = file.display();
        match self {
            // The heartbeat has said so.
            Self::Unreachable => tracing::debug!("cannot open the link: {error}"),
            Self::Incompatible => tracing::error!("{error}; pods keep running, and the agent keeps trying"),
            Self::Stranger => tracing::error!(
                "{error}; pods keep running, and the agent keeps trying. If that server was set up anew, run \
                 `coracle restore` there; or, to join its new cluster, delete {file} and restart with its token"
            ),
            Self::Revoked => tracing::error!(
                "{error}; its pods are being stopped. It returns by itself if the server is restored from a backup \
                 that has it. To join again, delete {file} and restart with --token-file"
            ),
        }
    }
}

pub fn prepare_socket(socket: BorrowedFd<'_>) {
    // Without it a dead connection is still found, by pings.
    let _ = setsockopt(&socket, TcpUserTimeout, &UNACKNOWLEDGED_MILLISECONDS);
}

/// Keeps the node reachable for the server, and its certificate in `file` fresh. No refusal is final: ending would
/// only have systemd start the agent again and again.
pub async fn keep(remote: &Remote, node: &Node, mut enrolment: Enrolment, file: &Path) -> Infallible {
    let (endpoint, addresses) = (node.endpoint(), Addresses::follow());
    let (mut failures, mut reported) = (0u32, None);
    loop {
        let began = Instant::now();
        match remote.open_link(endpoint.clone()).await {
            Ok(served) => {
                if reported.take().is_some() {
                    tracing::info!("Node {}: the server accepts it again", enrolment.name);
                }
                node.reinstate();
                if failures > 0 {
                    node.relink();
                }
                let renew = async {
                    loop {
                        if let Err(crate::Fatal(why)) = Box::pin(enrolment.renew(remote, file)).await {
                            tracing::debug!("cannot renew the node's certificate: {why}");
                        }
                        sleep(RENEWAL_CHECK).await;
                    }
                };
                let moved = async {
                    while !remote.hang_up_if_moved().await {
                        addresses.changed().await;
                    }
                };
                tokio::select! {
                    biased;
                    () = served => {}
                    () = moved => {}
                    () = renew => {}
                }
                if began.elapsed() >= STEADY {
                    failures = 0;
                }
            }
            Err(error) => {
                let obstacle = Obstacle::of(&error);
                if obstacle == Obstacle::Unreachable || reported.replace(obstacle) != Some(obstacle) {
                    obstacle.report(&error, file);
                }
                if obstacle == Obstacle::Revoked {
                    node.retire();
                }
            }
        }
        failures = failures.saturating_add(1);
        let backoff = if failures <= EAGER_ATTEMPTS { EAGER } else { Backoff::TO_SERVER };
        let _ = timeout(Random::system().stretch(backoff.after(failures), 0.1), addresses.changed()).await;
    }
}
