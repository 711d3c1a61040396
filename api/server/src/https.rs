//! The API on a socket: TLS, the identity in a client's certificate, and HTTP/1.1 or HTTP/2.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Request};
use coracle_client::transport::Body;
use http::{Method, Response};
use http_body_util::BodyExt;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::{RootCertStore, ServerConfig, crypto::CryptoProvider, server::WebPkiClientVerifier};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Api, Failure, User, join, link,
    pki::{self, Authority, Credential},
};

const MAX_CONNECTIONS: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP/1.1 connection may be idle, or take over a request's head.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A connection without credentials can only join or ask for health and version, and is closed after this.
const STRANGER_LIFETIME: Duration = Duration::from_secs(30);
/// An HTTP/2 connection that is silent this long is pinged, and closed if that gets no answer, which ends the logs that
/// are being read from a node behind a cut link. A node's heartbeats come more often.
const SILENCE: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const BUFFER: usize = 64 << 10;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Debug, thiserror::Error)]
#[error("TLS cannot be set up: {0}")]
pub struct Error(String);

/// How the server proves who it is, and whose clients it believes.
#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    authority: Arc<Authority>,
}

impl Tls {
    pub fn new(provider: Arc<CryptoProvider>, authority: Arc<Authority>, serving: &Credential) -> Result<Self, Error> {
        let build = || -> Result<_, Box<dyn std::error::Error>> {
            let mut roots = RootCertStore::empty();
            let root = authority.credential().certificate_der()?;
            roots.add(root.clone())?;
            let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()?;
            let mut config = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(clients)
                // Nodes know the CA only by its hash, so the chain includes it.
                .with_single_cert(vec![serving.certificate_der()?, root], serving.key_der()?)?;
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            Ok(Self { acceptor: Arc::new(config).into(), authority })
        };
        build().map_err(|error| Error(error.to_string()))
    }
}

/// Serves until the future is dropped, which closes every connection.
pub async fn serve(api: Api, listener: TcpListener, tls: Tls) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(connection(api.clone(), stream, tls.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}; if this lasts, raise the limit on open files");
                    sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
}

async fn connection(api: Api, mut stream: TcpStream, tls: Tls) {
    let _ = stream.set_nodelay(true);
    let handshake = async {
        let mut first = [0];
        if stream.peek(&mut first).await? == 1 && first != [TLS_HANDSHAKE_RECORD] {
            stream.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks only TLS: use https://.\n").await?;
            stream.shutdown().await?;
            // Closing with the request unread would reset the connection and lose the answer.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            return Err(std::io::ErrorKind::InvalidData.into());
        }
        tls.acceptor.accept(stream).await
    };
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, handshake).await else { return };
    let user = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(pki::user_of).map(Arc::new);
    let lifetime = if user.is_some() { Duration::MAX } else { STRANGER_LIFETIME };
    let (own_api, own_user) = (api.clone(), user.clone());
    let router = Router::new().fallback(move |request: Request| async move {
        answer(&own_api, &tls.authority, own_user.as_deref(), request).await
    });

    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(BUFFER)
        .title_case_headers(true);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(SILENCE)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_send_buf_size(BUFFER)
        .max_concurrent_streams(250);
    let served = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    tokio::select! {
        () = link::revocation(&api, user.as_deref()) => {}
        ended = timeout(lifetime, served) => {
            if let Ok(Err(error)) = ended {
                tracing::debug!("a connection ended: {error}");
            }
        }
    }
}

/// Joining and linking need what only a connection has. All else is the same API as in process.
async fn answer(api: &Api, authority: &Authority, user: Option<&User>, request: Request) -> Response<Body> {
    let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
    let outcome = if request.method() == Method::CONNECT {
        link::accept(api, user, request).await
    } else if request.uri().path() == coracle_client::join::PATH {
        join::serve(api, authority, request).await
    } else {
        Ok(api.handle(request, user).await)
    };
    outcome.unwrap_or_else(Failure::into_response)
}
