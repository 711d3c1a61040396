//! The API over a network: one HTTP/2 connection, which is dialled when it is needed and again when it has broken.

mod date;
pub mod duplex;
mod failover;
mod gathering;
mod hearing;
mod kubeconfig;
mod link;
pub mod protocol;
mod resolver;
mod trust;
mod url;

use std::{
    io,
    net::{IpAddr, Shutdown, SocketAddr, UdpSocket},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_clock::Instant;
use futures_util::StreamExt;
use gathering::Gathering;
use hearing::{Heard, Hearing};
use http::{HeaderValue, Request, Response, StatusCode, header::AUTHORIZATION};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
pub use kubeconfig::Kubeconfig;
pub use link::{LINK_STREAM_WINDOW, LINK_STREAMS, LINK_WINDOW};
use resolver::Resolver;
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, sync::Mutex, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
pub use trust::{Identity, Trust};
pub use url::ServerUrl;

use crate::{
    Transport,
    transport::{Body, BoxError, TransportError},
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// The head start that each server, and each of a server's addresses, has on the next.
const STAGGER: Duration = Duration::from_millis(250);
/// A connection that is silent this long is pinged, and given up if that gets no answer. Heartbeats come more often,
/// so a healthy link carries no pings. Without this, a cut link would be retried at the kernel's ever slower pace.
const SILENCE: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const STREAM_WINDOW: u32 = 256 << 10;

pub struct Remote {
    url: ServerUrl,
    /// The cluster's other servers, by address.
    others: parking_lot::Mutex<Vec<ServerUrl>>,
    resolver: Mutex<Resolver>,
    trust: Trust,
    tls: parking_lot::Mutex<TlsConnector>,
    authorization: Option<HeaderValue>,
    prepare_socket: fn(BorrowedFd<'_>),
    /// Held while dialling, so that all who wait share the one connection, or the one failure.
    line: Mutex<Line>,
    /// Held while a better server is looked for. It has the time before which that is not done again.
    search: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Line {
    open: Option<Arc<Connection>>,
    /// The server of the latest connection.
    last: Option<ServerUrl>,
    /// How and when the last dial failed.
    failure: Option<(TransportError, Instant)>,
}

impl Line {
    fn take_up(&mut self, connection: Connection) -> Arc<Connection> {
        (self.last, self.failure) = (Some(connection.url.clone()), None);
        self.open.insert(Arc::new(connection)).clone()
    }
}

struct Connection {
    url: ServerUrl,
    heard: Heard,
    sender: http2::SendRequest<Full<Bytes>>,
    /// A second handle, by which the connection can be ended under those who use it.
    socket: std::net::TcpStream,
}

impl Connection {
    fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Remote {
    /// It uses the process's default TLS provider.
    pub fn new(url: ServerUrl, trust: Trust, identity: Option<Identity>) -> Result<Self, BoxError> {
        url.name()?;
        let (tls, (others, resolver, line, search)) = (connector(&trust, identity)?.into(), Default::default());
        Ok(Self { url, others, resolver, trust, tls, authorization: None, prepare_socket: |_| {}, line, search })
    }

    /// Sends a bearer token with every request.
    pub fn with_token(self, token: &str) -> Result<Self, BoxError> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "the token is not one line")?;
        bearer.set_sensitive(true);
        Ok(Self { authorization: Some(bearer), ..self })
    }

    /// Lets the caller set options on each socket, once it is connected.
    pub fn with_sockets(self, prepare_socket: fn(BorrowedFd<'_>)) -> Self {
        Self { prepare_socket, ..self }
    }

    /// Shows this identity from the next connection on. The present one stays.
    pub fn set_identity(&self, identity: Identity) -> Result<(), BoxError> {
        *self.tls.lock() = connector(&self.trust, Some(identity))?;
        Ok(())
    }

    /// Ends the connection if this machine has lost the address that it was made from, and tells whether it did.
    pub async fn hang_up_if_moved(&self) -> bool {
        let is_moved = |open: &mut Arc<Connection>| {
            let bound = open.socket.local_addr().and_then(|mut own| {
                own.set_port(0);
                UdpSocket::bind(own)
            });
            bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
        };
        let moved = self.line.lock().await.open.take_if(is_moved);
        moved.map(|open| open.hang_up()).is_some()
    }

    /// Whether the server's certificate also holds for those who come by `other`. That address is not dialled.
    pub async fn answers_to(self, other: &ServerUrl) -> Result<bool, BoxError> {
        match self.dial(&self.url, other).await {
            Err(TransportError::Untrusted(_)) => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    async fn exchange(&self, mut request: Request<Bytes>) -> Result<Response<Incoming>, TransportError> {
        if let Some(bearer) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, bearer.clone());
        }
        let open = self.connection().await?;
        let answer = open.sender.clone().send_request(request.map(Full::new));
        let outcome = tokio::select! {
            biased;
            outcome = answer => outcome,
            never = self.leave_when_silent(&open) => match never {},
        };
        if outcome.as_ref().is_ok_and(|response| response.status() == StatusCode::SERVICE_UNAVAILABLE) {
            Box::pin(self.leave(&open, "cannot serve requests")).await;
        }
        let broken =
            |error| TransportError::Reset(format!("the connection to {} broke: {}", open.url, root_cause(&error)));
        outcome.map_err(broken)
    }

    async fn connection(&self) -> Result<Arc<Connection>, TransportError> {
        let (asked, mut line) = (Instant::now(), self.line.lock().await);
        line.open.take_if(|open| open.sender.is_closed());
        match &*line {
            Line { open: Some(open), .. } => return Ok(open.clone()),
            Line { failure: Some((error, at)), .. } if asked < *at => return Err(error.clone()),
            _ => {}
        }
        let outcome = Box::pin(self.dial_any(line.last.as_ref())).await;
        let connection = outcome.inspect_err(|error| line.failure = Some((error.clone(), Instant::now())))?;
        let former = line.last.as_ref().unwrap_or(&self.url);
        if *former != connection.url {
            tracing::info!("the server at {} is used instead of the one at {former}", connection.url);
        }
        Ok(line.take_up(connection))
    }

    /// The first address at which the right server answers. A refused certificate is the failure most worth telling.
    async fn race(&self, addresses: Vec<SocketAddr>, name: &ServerName<'static>) -> io::Result<TlsStream<Hearing>> {
        let attempt = |address: SocketAddr| async move {
            let (stream, tls) = (TcpStream::connect(address).await?, self.tls.lock().clone());
            stream.set_nodelay(true)?;
            (self.prepare_socket)(stream.as_fd());
            tls.connect(name.clone(), Hearing(stream, Heard::now())).await
        };
        let mut attempts = failover::staggered(addresses.into_iter().map(attempt));
        let mut failure = io::Error::other("its name has no address");
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(stream) => return Ok(stream),
                Err(error) if distrust(&failure).is_none() => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    /// Connects to `url`, where the certificate must hold for the host of `named`.
    async fn dial(&self, url: &ServerUrl, named: &ServerUrl) -> Result<Connection, TransportError> {
        let refused = |why: &dyn std::fmt::Display| TransportError::Refused(format!("cannot connect to {url}: {why}"));
        let (name, port) = (named.name().map_err(|error| refused(&error))?, url.port());
        let addresses = match url.host().parse::<IpAddr>() {
            Ok(address) => Ok(Ok(vec![(address, port).into()])),
            Err(_) => timeout(DIAL_TIMEOUT, async { self.resolver.lock().await.resolve(url.host(), port).await }).await,
        };
        let addresses = addresses.map_err(|_| refused(&"DNS does not answer"))?.map_err(|error| refused(&error))?;
        let stream =
            timeout(DIAL_TIMEOUT, self.race(addresses, &name)).await.map_err(|_| refused(&"it does not answer"))?;
        let stream = stream.map_err(|error| match distrust(&error) {
            Some(why) => TransportError::Untrusted(trust::describe(url, why)),
            None => refused(&error),
        })?;
        let Hearing(socket, heard) = stream.get_ref().0;
        let (socket, heard) =
            (socket.as_fd().try_clone_to_owned().map_err(|error| refused(&error))?.into(), heard.clone());
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(SILENCE)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(8 * STREAM_WINDOW);
        let (sender, connection) =
            builder.handshake(TokioIo::new(Gathering::new(stream))).await.map_err(|error| refused(&error))?;
        // It ends with the connection, or once nothing uses it.
        tokio::spawn(connection);
        Ok(Connection { url: url.clone(), heard, sender, socket })
    }
}

fn connector(trust: &Trust, identity: Option<Identity>) -> Result<TlsConnector, BoxError> {
    let mut config = trust::configure(trust.clone(), identity)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

fn distrust(error: &io::Error) -> Option<&rustls::CertificateError> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(why) => Some(why),
        _ => None,
    }
}

#[async_trait]
impl Transport for Remote {
    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        let absolute = format!("{}{}", self.url, request.uri()).parse();
        *request.uri_mut() =
            absolute.map_err(|error| TransportError::Refused(format!("the request cannot be sent: {error}")))?;
        Ok(self.exchange(request).await?.map(boxed))
    }
}

/// A body that came over a connection.
pub fn boxed(body: Incoming) -> Body {
    body.map_err(BoxError::from).boxed_unsync()
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    // That is how a killed server ends, and rustls has a lecture on it.
    Some(error.to_string()).filter(|cause| !cause.contains("close_notify")).unwrap_or_else(|| "it has hung up".into())
}
