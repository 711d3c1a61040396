//! The server and its resolvers on real sockets, in a subnet of loopback that each test draws for itself.

use std::{fs, net::SocketAddr, sync::Arc, time::Duration};

use coracle_clock::Random;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, UdpSocket},
    time::{sleep, timeout},
};

use super::*;
use crate::{
    Subnet,
    dns::{
        PORT, Server,
        serve::{BACKLOG_TIME, IDLE_TIME, MAX_CONNECTIONS_EACH, MAX_FORWARDS_EACH},
        stream,
        wire::code::*,
    },
};

struct Bench {
    server: Server,
    subnet: Subnet,
    /// At the addresses 10 and 11. The test plays their part.
    resolvers: [UdpSocket; 2],
}

fn any_subnet() -> Subnet {
    let random = Random::system();
    Subnet { address: Ipv4Addr::new(127, 1 + random.below(250) as u8, random.u64() as u8, 0), prefix_length: 25 }
}

fn at(subnet: Subnet, last: u8) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.address.to_bits() | u32::from(last))
}

impl Bench {
    async fn new(resolvers: &[u8]) -> Self {
        let subnet = any_subnet();
        let first = UdpSocket::bind((at(subnet, 10), 0)).await.unwrap();
        let resolver_port = first.local_addr().unwrap().port();
        let second = UdpSocket::bind((at(subnet, 11), resolver_port)).await.unwrap();
        let resolver_file = std::env::temp_dir().join(format!("coracle-resolv-{}", Random::system().uuid()));
        let server = Server { resolver_file, resolver_port, store: Default::default(), listening: None.into() };
        let this = Self { server, subnet, resolvers: [first, second] };
        this.use_resolvers(resolvers);
        this.follow(map()).await;
        this
    }

    fn use_resolvers(&self, lasts: &[u8]) {
        let lines = lasts.iter().map(|last| format!("nameserver {}\n", at(self.subnet, *last)));
        fs::write(&self.server.resolver_file, lines.collect::<String>()).unwrap();
    }

    async fn follow(&self, map: ClusterMap) {
        self.server.ensure(Arc::new(ClusterMap { subnet: Some(self.subnet), ..map })).await.unwrap();
    }

    /// Stops the server, and leaves it sockets at `address` as systemd would.
    async fn stop_and_bequeath(&self, address: SocketAddr) {
        self.server.listening.lock().await.take().unwrap()._tasks.shutdown().await;
        let sockets = (std::net::TcpListener::bind(address).unwrap(), std::net::UdpSocket::bind(address).unwrap());
        self.server.store.lock().inherited = vec![sockets.0.into(), sockets.1.into()];
    }

    fn address(&self) -> SocketAddr {
        (self.subnet.gateway(), PORT).into()
    }

    /// Returns the socket that the reply comes to.
    async fn send_from(&self, source: Ipv4Addr, name: &str) -> UdpSocket {
        let socket = UdpSocket::bind((source, 0)).await.unwrap();
        socket.send_to(&query(name, kind::A).encode(512), self.address()).await.unwrap();
        socket
    }

    async fn send(&self, name: &str) -> UdpSocket {
        self.send_from(at(self.subnet, 2), name).await
    }

    async fn connect(&self, last: u8) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((at(self.subnet, last), 0).into()).unwrap();
        socket.connect(self.address()).await.unwrap()
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.server.resolver_file);
    }
}

async fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut packet = Vec::with_capacity(4096);
    let (_, source) = timeout(Duration::from_secs(30), socket.recv_buf_from(&mut packet)).await.unwrap().unwrap();
    (packet, source)
}

/// The code and the number of answers.
fn summary(reply: &[u8]) -> (u16, usize) {
    Message::parse(reply).map(|reply| (reply.code, reply.answers.len())).unwrap()
}

async fn outcome(client: UdpSocket) -> (u16, usize) {
    summary(&receive(&client).await.0)
}

async fn respond(resolver: &UdpSocket, code: u16, count: u8) {
    let (query, source) = receive(resolver).await;
    resolver.send_to(&Message { code, ..answer_to(&query, count) }.encode(512), source).await.unwrap();
}

fn is_silent(socket: UdpSocket) -> bool {
    socket.into_std().unwrap().recv(&mut [0]).is_err()
}

async fn ask_on(connection: &mut TcpStream, name: &str) -> Option<(u16, usize)> {
    stream::write(connection, &query(name, kind::A).encode(512)).await.ok()?;
    Some(summary(&stream::read(connection, u16::MAX).await.ok()?))
}

#[tokio::test]
async fn only_the_node_and_its_pods_are_answered() {
    let bench = Bench::new(&[]).await;
    let outsider = bench.send_from(at(bench.subnet, 200), "web.@").await;
    assert_eq!(outcome(bench.send("web.@").await).await, (NO_ERROR, 1));
    assert_eq!(outcome(bench.send_from(Ipv4Addr::LOCALHOST, "web.@").await).await, (NO_ERROR, 1));
    assert!(is_silent(outsider));
    assert_eq!(ask_on(&mut bench.connect(200).await, "big.@").await, None);
    assert_eq!(ask_on(&mut bench.connect(2).await, "big.@").await, Some((NO_ERROR, 100)));
}

#[tokio::test]
async fn the_server_follows_the_map_and_its_subnet_and_leaves_its_port_free() {
    let mut bench = Bench::new(&[]).await;
    bench.follow(ClusterMap::default()).await;
    let (first, mut connection) = (bench.subnet, bench.connect(2).await);
    assert_eq!(ask_on(&mut connection, "web.@").await, Some((NO_SUCH_NAME, 0)));
    for subnet in [any_subnet(), first] {
        bench.subnet = subnet;
        bench.follow(map()).await;
        assert_eq!(outcome(bench.send("web.@").await).await, (NO_ERROR, 1));
    }
    assert_eq!(ask_on(&mut connection, "web.@").await, None);

    let (next, map) = (Server::default(), Arc::new(ClusterMap { subnet: Some(first), ..map() }));
    assert!(next.ensure(map.clone()).await.unwrap_err().0.ends_with("stop the program that has this port"));
    drop(bench);
    sleep(Duration::from_millis(10)).await;
    assert_eq!(next.ensure(map).await, Ok(()));
}

#[tokio::test]
async fn what_queued_on_inherited_sockets_is_answered_and_never_refused() {
    let bench = Bench::new(&[10]).await;
    bench.stop_and_bequeath(bench.address()).await;
    let mut forwarded = Vec::new();
    for number in 0..=MAX_FORWARDS_EACH {
        forwarded.push(bench.send(&format!("{number}.test")).await);
    }
    let (client, mut connection) = (bench.send("web.@").await, bench.connect(2).await);
    bench.follow(map()).await;
    assert_eq!(outcome(client).await, (NO_ERROR, 1));
    assert!(forwarded.into_iter().all(is_silent));
    assert_eq!(ask_on(&mut connection, "web.@").await, Some((NO_ERROR, 1)));
    sleep(BACKLOG_TIME).await;
    assert_eq!(outcome(bench.send("more.test").await).await, (REFUSED, 0));
}

#[tokio::test]
async fn inherited_sockets_of_another_subnet_are_closed() {
    let bench = Bench::new(&[]).await;
    let former = (at(bench.subnet, 129), PORT).into();
    bench.stop_and_bequeath(former).await;
    bench.follow(map()).await;
    assert_eq!(outcome(bench.send("web.@").await).await, (NO_ERROR, 1));
    assert!(UdpSocket::bind(former).await.is_ok() && TcpListener::bind(former).await.is_ok());
}

#[tokio::test]
async fn a_resolver_that_is_absent_refuses_or_is_silent_gives_way_to_the_next() {
    for (first, code) in [(12, None), (10, Some(REFUSED)), (10, None)] {
        let bench = Bench::new(&[first, 11]).await;
        let client = bench.send("a.test").await;
        if let Some(code) = code {
            respond(&bench.resolvers[0], code, 0).await;
        }
        respond(&bench.resolvers[1], NO_ERROR, 2).await;
        assert_eq!(outcome(client).await, (NO_ERROR, 2));

        while bench.resolvers[0].try_recv(&mut [0]).is_ok() {}
        let client = bench.send("away.@").await;
        respond(&bench.resolvers[1], NO_SUCH_NAME, 0).await;
        assert_eq!(outcome(client).await, (NO_SUCH_NAME, 1));
        assert!(bench.resolvers[0].try_recv(&mut [0]).is_err(), "the one that answered is asked first");
    }
}

#[tokio::test]
async fn with_no_resolver_but_itself_a_query_fails_until_the_file_names_one() {
    let bench = Bench::new(&[10]).await;
    bench.follow(ClusterMap { dns_address: Some(at(bench.subnet, 10)), ..map() }).await;
    assert_eq!(outcome(bench.send("a.test").await).await, (SERVER_FAILURE, 0));
    assert!(bench.resolvers[0].try_recv(&mut [0]).is_err());

    bench.use_resolvers(&[11]);
    sleep(Duration::from_millis(1100)).await;
    let client = bench.send("a.test").await;
    let (query, source) = receive(&bench.resolvers[1]).await;
    let forged = Message { id: !answer_to(&query, 0).id, ..answer_to(&query, 1) };
    for packet in [vec![1], forged.encode(512), answer_to(&query, 3).encode(512)] {
        bench.resolvers[1].send_to(&packet, source).await.unwrap();
    }
    assert_eq!(outcome(client).await, (NO_ERROR, 3));
}

#[tokio::test]
async fn a_query_that_a_resolver_sends_back_does_not_go_round_again() {
    let bench = Bench::new(&[10]).await;
    let client = bench.send("a.test").await;
    let (query, source) = receive(&bench.resolvers[0]).await;
    let returned = bench.send_from(at(bench.subnet, 10), "a.test").await;
    assert_eq!([outcome(client).await, outcome(returned).await], [(SERVER_FAILURE, 0); 2]);
    let mut packet = [0; 512];
    while let Ok((length, from)) = bench.resolvers[0].try_recv_from(&mut packet) {
        assert_eq!((&packet[..length], from), (&query[..], source), "only the first query is sent again");
    }
}

#[tokio::test]
async fn a_client_on_tcp_gets_the_whole_of_a_truncated_answer_and_cluster_names_meanwhile() {
    let bench = Bench::new(&[10]).await;
    let listener = TcpListener::bind(bench.resolvers[0].local_addr().unwrap()).await.unwrap();
    let mut client = bench.connect(2).await;
    stream::write(&mut client, &query("a.test", kind::A).encode(512)).await.unwrap();
    assert_eq!(ask_on(&mut client, "web.@").await, Some((NO_ERROR, 1)));
    respond(&bench.resolvers[0], NO_ERROR, 200).await;
    let mut resolver = listener.accept().await.unwrap().0;
    let query = stream::read(&mut resolver, 512).await.unwrap();
    stream::write(&mut resolver, &answer_to(&query, 200).encode(u16::MAX)).await.unwrap();
    assert_eq!(summary(&stream::read(&mut client, u16::MAX).await.unwrap()), (NO_ERROR, 200));
}

#[tokio::test]
async fn a_pod_that_has_used_up_its_forwards_holds_up_neither_cluster_names_nor_other_pods() {
    let bench = Bench::new(&[10]).await;
    let mut waiting = Vec::new();
    for number in 0..MAX_FORWARDS_EACH {
        waiting.push(bench.send(&format!("{number}.test")).await);
        receive(&bench.resolvers[0]).await;
    }
    assert_eq!(outcome(bench.send("more.test").await).await, (REFUSED, 0));
    assert_eq!(outcome(bench.send("web.@").await).await, (NO_ERROR, 1));
    let other = bench.send_from(at(bench.subnet, 3), "more.test").await;
    respond(&bench.resolvers[0], NO_ERROR, 1).await;
    assert_eq!(outcome(other).await, (NO_ERROR, 1));
    assert!(waiting.into_iter().all(is_silent));
}

#[tokio::test]
async fn a_pod_has_only_so_many_connections_and_loses_the_idle_ones() {
    let bench = Bench::new(&[]).await;
    let mut held = Vec::new();
    for number in 0..=MAX_CONNECTIONS_EACH {
        held.push(bench.connect(2).await);
        assert_eq!(ask_on(&mut held[number], "web.@").await.is_some(), number < MAX_CONNECTIONS_EACH);
    }
    assert!(ask_on(&mut bench.connect(3).await, "web.@").await.is_some());
    tokio::time::pause();
    sleep(IDLE_TIME * 2).await;
    assert_eq!(ask_on(&mut held[0], "web.@").await, None);
    tokio::time::resume();
    assert!(ask_on(&mut bench.connect(2).await, "web.@").await.is_some());
}
