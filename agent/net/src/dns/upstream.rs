//! Asks the host's resolvers. Nothing is cached, and between questions there is no socket and no timer.

use std::{
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6},
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use coracle_clock::{Instant, Random};
use parking_lot::Mutex;
use tokio::{
    net::{TcpStream, UdpSocket},
    sync::OnceCell,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    answer::MAX_DATAGRAM,
    stream,
    wire::{HEADER, Message, code, flag},
};

/// As many as the host's own programs use.
const MAX_SERVERS: usize = 3;
const MAX_FILE_BYTES: u64 = 64 * 1024;
const REREAD_AFTER: Duration = Duration::from_secs(1);
/// The next server is asked after this long. The earlier ones may still answer, as they will on a slow link.
const HEAD_START: Duration = Duration::from_secs(1);
const RESEND_AFTER: Duration = Duration::from_secs(2);
/// Below the 5 seconds for which most clients wait.
const PATIENCE: Duration = Duration::from_secs(4);
/// How long a server that stood in for an earlier one is asked first.
const STAND_IN_TIME: Duration = Duration::from_secs(30);

pub struct Upstream {
    file: PathBuf,
    port: u16,
    random: Random,
    /// And when they were read.
    servers: tokio::sync::Mutex<Option<(Vec<SocketAddr>, Instant)>>,
    stand_in: Mutex<Option<(SocketAddr, Instant)>>,
    under_way: Mutex<Vec<Weak<Lookup>>>,
}

struct Lookup {
    query: Vec<u8>,
    needs_whole: bool,
    answer: OnceCell<Option<Vec<u8>>>,
}

impl Upstream {
    /// `file` is a resolv.conf, whose servers listen at `port`.
    pub fn new(file: PathBuf, port: u16, random: Random) -> Self {
        Self { file, port, random, servers: None.into(), stand_in: None.into(), under_way: Mutex::default() }
    }

    /// An answer to the very question of `query`, with any id. The address `own` leads back here, and is not asked.
    ///
    /// Equal queries share one lookup. So one that a resolver sends back here waits for itself and fails, where it
    /// would otherwise go round for ever.
    pub async fn ask(&self, query: &[u8], needs_whole: bool, own: Option<Ipv4Addr>) -> Option<Vec<u8>> {
        let lookup = self.join(query, needs_whole);
        let look_up = || async { timeout(PATIENCE, self.ask_in_turn(&lookup, own)).await.ok().flatten() };
        lookup.answer.get_or_init(look_up).await.clone()
    }

    fn join(&self, query: &[u8], needs_whole: bool) -> Arc<Lookup> {
        let mut all = self.under_way.lock();
        all.retain(|lookup| lookup.strong_count() > 0);
        let is_same = |it: &Arc<Lookup>| it.query == query && it.needs_whole == needs_whole && !it.answer.initialized();
        all.iter().filter_map(Weak::upgrade).find(is_same).unwrap_or_else(|| {
            let lookup = Arc::new(Lookup { query: query.to_vec(), needs_whole, answer: OnceCell::new() });
            all.push(Arc::downgrade(&lookup));
            lookup
        })
    }

    async fn ask_in_turn(&self, lookup: &Lookup, own: Option<Ipv4Addr>) -> Option<Vec<u8>> {
        let mut servers = self.servers().await;
        servers.retain(|server| Some(server.ip().to_canonical()) != own.map(IpAddr::V4));
        let stand_in = self.stand_in.lock().filter(|(_, since)| since.elapsed() < STAND_IN_TIME);
        if let Some(index) = servers.iter().position(|server| Some(*server) == stand_in.map(|it| it.0)) {
            servers[..=index].rotate_right(1);
        }
        let (mut waiting, mut asked, mut refusal) = (servers.iter().copied(), JoinSet::new(), None);
        loop {
            if let Some(server) = waiting.next() {
                let (mut query, needs_whole) = (lookup.query.clone(), lookup.needs_whole);
                query.get_mut(..2)?.copy_from_slice(&(self.random.u64() as u16).to_be_bytes());
                asked.spawn(async move { (server, exchange(server, &query, needs_whole).await) });
            }
            let ended = tokio::select! {
                biased;
                ended = asked.join_next() => ended,
                () = sleep(HEAD_START), if waiting.len() > 0 => continue,
            };
            let Some(ended) = ended else { return refusal };
            let Ok((server, Ok(answer))) = ended else { continue };
            if matches!(
                Message::parse_header(&answer)?.code,
                code::SERVER_FAILURE | code::NOT_IMPLEMENTED | code::REFUSED
            ) {
                refusal = Some(answer);
                continue;
            }
            if servers.first() != Some(&server) {
                *self.stand_in.lock() = Some((server, Instant::now()));
            }
            return Some(answer);
        }
    }

    async fn servers(&self) -> Vec<SocketAddr> {
        let mut known = self.servers.lock().await;
        if let Some((servers, _)) = known.as_ref().filter(|(_, read)| read.elapsed() < REREAD_AFTER) {
            return servers.clone();
        }
        let (file, port) = (self.file.clone(), self.port);
        let read = tokio::task::spawn_blocking(move || {
            let mut bytes = Vec::new();
            std::fs::File::open(file).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
            Some(parse_servers(&String::from_utf8_lossy(&bytes), port))
        });
        let servers = read.await.ok().flatten().unwrap_or_default();
        *known = Some((servers.clone(), Instant::now()));
        servers
    }
}

pub fn parse_servers(text: &str, port: u16) -> Vec<SocketAddr> {
    let server = |line: &str| {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        let word = words.next().filter(|keyword| *keyword == "nameserver").and(words.next())?;
        let Some((address, link)) = word.split_once('%') else {
            return Some(SocketAddr::new(word.parse().ok()?, port));
        };
        let link = link.parse().ok().or_else(|| nix::net::if_::if_nametoindex(link).ok())?;
        Some(SocketAddrV6::new(address.parse().ok()?, port, 0, link).into())
    };
    text.lines().filter_map(server).take(MAX_SERVERS).collect()
}

/// Each exchange has a socket of its own, so a forger must guess the port as well as the id.
async fn exchange(server: SocketAddr, query: &[u8], needs_whole: bool) -> io::Result<Vec<u8>> {
    let any = if server.is_ipv4() { IpAddr::V4(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(server).await?;
    let answer = loop {
        socket.send(query).await?;
        if let Ok(answer) = timeout(RESEND_AFTER, receive(&socket, query)).await {
            break answer?;
        }
    };
    drop(socket);
    let is_cut = answer.len() > MAX_DATAGRAM.into()
        || Message::parse_header(&answer).is_some_and(|header| header.flags & flag::TRUNCATED != 0);
    if !(is_cut && needs_whole) {
        return Ok(answer);
    }
    let mut connection = TcpStream::connect(server).await?;
    stream::write(&mut connection, query).await?;
    let answer = stream::read(&mut connection, u16::MAX).await?;
    if answers(&answer, query) { Ok(answer) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// The spare byte shows a datagram that was too long.
async fn receive(socket: &UdpSocket, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::with_capacity(usize::from(MAX_DATAGRAM) + 1);
    while !answers(&buffer, query) {
        buffer.clear();
        socket.recv_buf(&mut buffer).await?;
    }
    Ok(buffer)
}

/// Whether `answer` is a response with the id and the question of `query`.
pub fn answers(answer: &[u8], query: &[u8]) -> bool {
    let check = || {
        let (header, asked) = (Message::parse_header(answer)?, Message::parse(query)?);
        let end = HEADER + asked.question?.name.bytes().len();
        Some(
            header.id == asked.id
                && header.flags & (flag::RESPONSE | flag::OPCODE) == flag::RESPONSE
                && answer.get(4..6)? == [0, 1]
                && answer.get(HEADER..end)?.eq_ignore_ascii_case(query.get(HEADER..end)?)
                && answer.get(end..end + 4)? == query.get(end..end + 4)?,
        )
    };
    check() == Some(true)
}
