//! Takes queries from the sockets. Cluster names are answered on the spot, and each other query waits in a task of
//! its own. Every task belongs to the one that started it, and ends with it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use coracle_clock::Random;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    answer::{self, Errand, MAX_DATAGRAM, Step, Transport},
    quota::{Quota, Share},
    stream,
    upstream::Upstream,
    wire::code,
};
use crate::ClusterMap;

const MAX_FORWARDS: usize = 256;
pub const MAX_FORWARDS_EACH: usize = 64;
const MAX_CONNECTIONS: usize = 128;
pub const MAX_CONNECTIONS_EACH: usize = 32;
/// For a client to send a whole query, or to take a reply.
pub const IDLE_TIME: Duration = Duration::from_secs(10);
/// An error such as a lack of descriptors would come again at once.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
/// Queries that queued during a restart come all at once, mostly from clients that have given up. For this long, one
/// that exceeds a quota is dropped, so that its client asks again, where a refusal would fail the lookup.
pub const BACKLOG_TIME: Duration = Duration::from_secs(1);

pub struct Responder {
    pub map: Mutex<Arc<ClusterMap>>,
    upstream: Upstream,
    random: Random,
    forwards: Quota,
    connections: Quota,
}

enum Reply {
    None,
    Now(Vec<u8>),
    OverQuota(Vec<u8>),
    Later(Box<Errand>, Share),
}

impl Responder {
    pub fn new(map: Arc<ClusterMap>, upstream: Upstream, random: Random) -> Self {
        let forwards = Quota::new(MAX_FORWARDS, MAX_FORWARDS_EACH);
        let connections = Quota::new(MAX_CONNECTIONS, MAX_CONNECTIONS_EACH);
        Self { map: map.into(), upstream, random, forwards, connections }
    }

    pub async fn serve_datagrams(self: Arc<Self>, socket: UdpSocket, has_backlog: bool) {
        let backlog_ends = has_backlog.then(|| Instant::now() + BACKLOG_TIME);
        let (socket, mut tasks) = (Arc::new(socket), JoinSet::new());
        let mut packet = Vec::with_capacity(MAX_DATAGRAM.into());
        // The runtime tries no send until it has seen the socket writable.
        let _ = socket.writable().await;
        loop {
            packet.clear();
            let received = tokio::select! {
                biased;
                Some(_) = tasks.join_next() => continue,
                received = socket.recv_buf_from(&mut packet) => received,
            };
            let Ok((_, source)) = received else {
                sleep(ERROR_PAUSE).await;
                continue;
            };
            // A reply that finds the socket's buffer full is dropped, as waiting would hold up the other clients.
            match self.admit(source).map_or(Reply::None, |client| self.reply(&packet, client, Transport::Udp)) {
                Reply::None => {}
                Reply::OverQuota(_) if backlog_ends.is_some_and(|end| Instant::now() < end) => {}
                Reply::Now(reply) | Reply::OverQuota(reply) => drop(socket.try_send_to(&reply, source)),
                Reply::Later(errand, share) => {
                    let (this, socket) = (self.clone(), socket.clone());
                    tasks.spawn(async move {
                        let _ = socket.try_send_to(&this.run(errand).await, source);
                        drop(share);
                    });
                }
            }
        }
    }

    pub async fn serve_connections(self: Arc<Self>, listener: TcpListener) {
        let mut tasks = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = tasks.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let Ok((connection, source)) = accepted else {
                sleep(ERROR_PAUSE).await;
                continue;
            };
            if let Some((client, share)) = self.admit(source).and_then(|it| Some((it, self.connections.take(it)?))) {
                tasks.spawn(self.clone().converse(connection, client, share));
            }
        }
    }

    /// Replies go out as they become ready, so a forwarded query does not hold up those behind it.
    async fn converse(self: Arc<Self>, mut connection: TcpStream, client: Ipv4Addr, _share: Share) {
        let _ = connection.set_nodelay(true);
        let ((mut incoming, mut outgoing), (sender, mut replies)) = (connection.split(), mpsc::channel(1));
        let reading = async move {
            let mut tasks = JoinSet::new();
            while let Ok(Ok(packet)) = timeout(IDLE_TIME, stream::read(&mut incoming, MAX_DATAGRAM)).await {
                while tasks.try_join_next().is_some() {}
                match self.reply(&packet, client, Transport::Tcp) {
                    Reply::None => break,
                    Reply::Now(reply) | Reply::OverQuota(reply) => drop(sender.send(reply).await),
                    Reply::Later(errand, share) => {
                        let (this, sender) = (self.clone(), sender.clone());
                        tasks.spawn(async move {
                            let _ = sender.send(this.run(errand).await).await;
                            drop(share);
                        });
                    }
                }
            }
            while tasks.join_next().await.is_some() {}
            Ok(())
        };
        let writing = async {
            while let Some(reply) = replies.recv().await {
                timeout(IDLE_TIME, stream::write(&mut outgoing, &reply)).await??;
            }
            std::io::Result::Ok(())
        };
        let _ = tokio::try_join!(biased; reading, writing);
    }

    /// The client, if it is this node or one of its pods.
    fn admit(&self, source: SocketAddr) -> Option<Ipv4Addr> {
        let SocketAddr::V4(source) = source else { return None };
        let (client, map) = (*source.ip(), self.map.lock().clone());
        let is_known = map.subnet.is_some_and(|subnet| subnet.holds(client)) || map.address == Some(client);
        (is_known || is_own(client)).then_some(client)
    }

    fn reply(&self, packet: &[u8], client: Ipv4Addr, transport: Transport) -> Reply {
        let map = self.map.lock().clone();
        match answer::step(&map, packet, transport, &self.random) {
            Step::Ignore => Reply::None,
            Step::Reply(reply) => Reply::Now(reply),
            Step::Ask(errand) => match self.forwards.take(client) {
                Some(share) => Reply::Later(errand, share),
                None => Reply::OverQuota(errand.fail(code::REFUSED)),
            },
        }
    }

    async fn run(&self, errand: Box<Errand>) -> Vec<u8> {
        let own = self.map.lock().dns_address;
        match self.upstream.ask(&errand.query, errand.needs_whole(), own).await {
            Some(answer) => errand.finish(&answer),
            None => errand.fail(code::SERVER_FAILURE),
        }
    }
}

/// Only to an address of its own does the kernel route from that same address. This sends nothing, and unlike a
/// listing of the links it waits for no lock.
fn is_own(address: Ipv4Addr) -> bool {
    let source = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(|socket| {
        socket.connect((address, super::PORT))?;
        socket.local_addr()
    });
    source.is_ok_and(|source| source.ip() == address)
}
