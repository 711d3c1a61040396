//! The API on a socket: TLS, the identity in a client's certificate, and HTTP/1.1 or HTTP/2.

#[cfg(test)]
mod tests;
mod tls;

use std::{
    net::Ipv4Addr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, extract::Request};
use coracle_client::{
    join::{PATH as JOIN_PATH, RENEWAL_PATH},
    remote::protocol,
    transport::Body,
};
use futures_util::future::{BoxFuture, OptionFuture};
use http::{
    HeaderValue, Method, Response, Version,
    header::{CONNECTION, DATE},
};
use http_body_util::BodyExt;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use socket2::SockRef;
pub use tls::{Error, Tls};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Api, Failure, User, join, link,
    pki::{Authority, Holder},
    streams::Sequel,
    traffic::{
        Account, Connection, Strangers,
        limits::{FAREWELL, HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, MAX_HEAD, MAX_STREAMS},
        metered, supervised,
    },
};

/// An HTTP/2 connection that is silent this long is pinged, and closed if that gets no answer, which ends the logs that
/// are being read from a node behind a cut link. A node's heartbeats come more often.
const SILENCE: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// What an HTTP/2 stream may queue.
const SEND_BUFFER: usize = 32 << 10;
/// Two records of the largest size, for one call of the kernel. Every client that stops reading fills it.
const TLS_BUFFER: usize = 32 << 10;
/// What the kernel may queue unsent. Left alone it takes megabytes for each slow client, and hides their progress.
const KERNEL_BUFFER: u32 = 128 << 10;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// Serves until the future is dropped, which closes every connection.
pub async fn serve(api: Api, listener: TcpListener, tls: Tls) {
    let (mut connections, strangers) = (JoinSet::new(), Arc::new(Strangers::default()));
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let _step = api.settings.pulses.begin("listener");
                    let connection = strangers.admit(peer.ip()).await;
                    connections.spawn(secure(api.clone(), stream, tls.clone(), connection));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}; if this lasts, raise the limit on open files");
                    sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
}

/// Serves one connection that needs no TLS, such as a pipe, as if `user` had shown a certificate on it.
pub async fn serve_stream(
    api: Api,
    authority: Arc<Authority>,
    user: Option<User>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    let connection = Arc::new(Strangers::default()).admit(Ipv4Addr::LOCALHOST.into()).await;
    converse(api, authority, user, None, stream, connection).await;
}

async fn secure(api: Api, mut stream: TcpStream, tls: Tls, connection: Arc<Connection>) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_notsent_lowat(KERNEL_BUFFER);
    let handshake = async {
        let mut first = [0];
        if stream.peek(&mut first).await? == 1 && first != [TLS_HANDSHAKE_RECORD] {
            stream.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks only TLS: use https://.\n").await?;
            stream.shutdown().await?;
            // Closing with the request unread would reset the connection and lose the answer.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            return Err(std::io::ErrorKind::InvalidData.into());
        }
        tls.acceptor.accept_with(stream, |session| session.set_buffer_limit(Some(TLS_BUFFER))).await
    };
    let stream = tokio::select! {
        biased;
        () = connection.closed() => return,
        outcome = timeout(HANDSHAKE_TIMEOUT, handshake) => if let Ok(Ok(stream)) = outcome { stream } else { return },
    };
    let holder = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(Holder::of);
    let user = holder.as_ref().map(|holder| holder.user.clone());
    converse(api, tls.authority, user, holder, stream, connection).await;
}

async fn converse(
    api: Api,
    authority: Arc<Authority>,
    user: Option<User>,
    holder: Option<Holder>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Arc<Connection>,
) {
    let supervisor = api.traffic.supervisor(connection.clone());
    let peer = Arc::new(Peer {
        api,
        authority,
        user,
        holder,
        connection,
        sequel: Mutex::default(),
        was_refused: false.into(),
    });
    let own = peer.clone();
    let router = Router::new().fallback(move |request: Request| async move { own.answer(request).await });

    let mut builder = auto::Builder::new(supervisor.clone());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD as usize)
        // Otherwise hyper would copy the pieces of an answer, and they would seem to have been sent.
        .writev(true)
        .title_case_headers(true);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(SILENCE)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_header_list_size(MAX_HEAD)
        .max_send_buf_size(SEND_BUFFER)
        .max_concurrent_streams(MAX_STREAMS);
    let Peer { api, user, connection, .. } = &*peer;
    let work = async {
        let mut served =
            pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), TowerToHyperService::new(router)));
        let ended = tokio::select! {
            biased;
            ended = &mut served => ended,
            () = connection.outstayed() => {
                served.as_mut().graceful_shutdown();
                match timeout(FAREWELL, &mut served).await {
                    Ok(ended) => ended,
                    Err(_) if connection.is_strangers() => return,
                    Err(_) => served.await,
                }
            }
        };
        if let Err(error) = ended {
            tracing::debug!("a connection ended: {error}");
        }
    };
    let whole = async {
        supervised(supervisor, Box::pin(work)).await;
        let sequel = peer.sequel.lock().take();
        OptionFuture::from(sequel).await;
    };
    tokio::select! {
        biased;
        () = connection.closed() => {}
        () = link::revocation(api, user.as_ref()) => {}
        () = whole => {}
    }
}

/// What the requests of one connection share.
struct Peer {
    api: Api,
    authority: Arc<Authority>,
    /// From the client's certificate.
    user: Option<User>,
    holder: Option<Holder>,
    /// Whether the log has told that the client's protocol is too old or too new. An agent keeps trying.
    was_refused: AtomicBool,
    connection: Arc<Connection>,
    /// What follows HTTP once a request has upgraded the connection. No timer for answers applies to it.
    sequel: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Peer {
    /// Joining and linking need what only a connection has. All else is the same API as in process.
    async fn answer(&self, request: Request) -> Response<Body> {
        let Self { api, authority, holder, connection, .. } = self;
        let user = self.user.as_ref().filter(|_| holder.as_ref().is_none_or(|holder| holder.is_current(&api.clock)));
        let (version, request) = (request.version(), request.map(|body| body.map_err(Into::into).boxed_unsync()));
        // This is for those who ask only for health. A node's certificate proves nothing until its key is checked.
        let is_person = |user: &&User| user.node_name().or(user.server_name()).is_none();
        if let Some(user) = user.filter(is_person).filter(|_| connection.is_strangers()) {
            let _ = connection.claim(&api.traffic, &Account::of(user, false));
        }
        let (is_link, path) = (request.method() == Method::CONNECT, request.uri().path());
        let is_greeting = is_link || path == JOIN_PATH;
        let outcome = if is_link {
            link::accept(api, user, connection, request).await
        } else if path == JOIN_PATH {
            join::serve(api, authority, request).await
        } else if path == RENEWAL_PATH {
            join::renew(api, authority, holder.as_ref(), request.method()).await
        } else {
            Ok(api.handle(request, user, Some(connection)).await)
        };
        if let Err(failure) = &outcome
            && failure.code() == protocol::REFUSED
            && !self.was_refused.swap(true, Ordering::Relaxed)
        {
            tracing::error!("{failure}");
        }
        let mut response = outcome.unwrap_or_else(Failure::into_response);
        if is_greeting {
            response.headers_mut().insert(protocol::HEADER, protocol::VERSION.into());
        }
        // Nodes learn from it that the clock has stepped. The date that hyper would send sticks after a step back.
        if let Some(date) = coracle_clock::http_date(api.clock.now()).and_then(|date| date.try_into().ok()) {
            response.headers_mut().insert(DATE, date);
        }
        if let Some(sequel) = Sequel::take(&mut response) {
            *self.sequel.lock() = Some(sequel);
        }
        let mut response = response.map(metered);
        if connection.count_answer() && version < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
