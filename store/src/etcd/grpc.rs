//! gRPC to one member of etcd: a single request message, and bounded answers.

use std::{fmt, str::FromStr, sync::Arc};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, Request, Uri, uri::Authority};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, pki_types::ServerName},
};

/// It holds one change of the largest value, with the value before it.
pub(super) const MAX_MESSAGE: usize = 4 << 20;
const DEFAULT_PORT: u16 = 2379;

/// The client URL of a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    is_plain: bool,
    authority: Authority,
}

impl Endpoint {
    /// Whether it is reached without TLS.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri = text.parse::<Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none())?;
            let (scheme, authority) = (uri.scheme_str()?, uri.authority()?.clone());
            let port = authority.port().map(|port| format!(":{port}")).unwrap_or_default();
            let is_bare = !authority.host().is_empty() && authority.as_str() == format!("{}{port}", authority.host());
            (is_bare && ["http", "https"].contains(&scheme)).then(|| Self { is_plain: scheme == "http", authority })
        };
        parse().ok_or("give etcd's client URLs, such as https://192.0.2.1:2379, with no user and no path")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_plain { "http" } else { "https" }, self.authority)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// Another member may do better. A write may have happened, or may yet.
    #[error("{0}")]
    Member(String),
    /// Any member would say the same, and nothing was done.
    #[error("{1}")]
    Refused(Refusal, String),
    #[error("an answer of {0} bytes is too large")]
    Oversized(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The revision has been compacted, or lies in the future.
    Revision,
    Space,
    Other,
}

#[derive(Clone)]
pub(super) struct Channel {
    pub endpoint: Endpoint,
    sender: SendRequest<Full<Bytes>>,
}

impl Channel {
    pub async fn open(endpoint: &Endpoint, tls: Option<&Arc<ClientConfig>>) -> Result<Self, Fault> {
        let host = endpoint.authority.host().trim_matches(['[', ']']);
        let port = endpoint.authority.port_u16().unwrap_or(DEFAULT_PORT);
        let stream = TcpStream::connect((host, port)).await.map_err(broken)?;
        stream.set_nodelay(true).map_err(broken)?;
        let sender = match tls {
            _ if endpoint.is_plain => handshake(Box::new(stream)).await?,
            None => return Err(Fault::Member("no certificates were given for https".into())),
            Some(config) => {
                let (name, mut config) = (ServerName::try_from(host.to_owned()).map_err(broken)?, (**config).clone());
                config.alpn_protocols = vec![b"h2".to_vec()];
                let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(broken)?;
                handshake(Box::new(stream)).await?
            }
        };
        Ok(Self { endpoint: endpoint.clone(), sender })
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub async fn call<A: Message + Default>(&self, method: &str, request: &dyn Encode) -> Result<A, Fault> {
        let mut stream = self.stream(method, request).await?;
        let answer = stream.next().await?;
        // Hanging up early would be a reset, of which etcd takes only so many.
        while let Some(Ok(_)) = stream.body.frame().await {}
        Ok(answer)
    }

    pub async fn stream(&self, method: &str, request: &dyn Encode) -> Result<Stream, Fault> {
        let request = Request::post(format!("{}{method}", self.endpoint))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            // A member that is cut off from the others then refuses, and ends its streams, rather than stay silent.
            .header("hasleader", "true")
            .body(Full::new(request.framed()));
        let response = self.sender.clone().send_request(request.map_err(broken)?).await.map_err(broken)?;
        if !response.status().is_success() {
            return Err(Fault::Member(format!("it answers {}, so it may not be etcd", response.status())));
        }
        check_status(response.headers())?;
        Ok(Stream { body: response.into_body(), buffer: BytesMut::new(), limit: MAX_MESSAGE })
    }
}

pub(super) trait Encode: Sync {
    fn framed(&self) -> Bytes;
}

impl<M: Message> Encode for M {
    fn framed(&self) -> Bytes {
        let length = self.encoded_len();
        let mut frame = Vec::with_capacity(5 + length);
        frame.put_u8(0);
        frame.put_u32(length.try_into().unwrap_or(u32::MAX));
        // A vector always has room.
        let _ = self.encode(&mut frame);
        frame.into()
    }
}

pub(super) struct Stream {
    body: Incoming,
    buffer: BytesMut,
    /// The largest message that is taken.
    pub limit: usize,
}

impl Stream {
    pub async fn next<A: Message + Default>(&mut self) -> Result<A, Fault> {
        A::decode(self.message().await?).map_err(broken)
    }

    async fn message(&mut self) -> Result<Bytes, Fault> {
        loop {
            if let Some(mut head) = self.buffer.get(1..5) {
                let length = head.get_u32() as usize;
                if length > self.limit {
                    return Err(Fault::Oversized(length));
                }
                if self.buffer.len() >= 5 + length {
                    // The rest is copied, so that a large buffer goes with its message.
                    let rest = BytesMut::from(&self.buffer[5 + length..]);
                    return Ok(std::mem::replace(&mut self.buffer, rest).freeze().slice(5..5 + length));
                }
            }
            let frame = self.body.frame().await.ok_or_else(|| Fault::Member("it has hung up".into()))?;
            match frame.map_err(broken)?.into_data() {
                Ok(data) => self.buffer.extend_from_slice(&data),
                Err(frame) => frame.trailers_ref().map_or(Ok(()), check_status)?,
            }
        }
    }
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

async fn handshake(socket: Box<dyn Socket>) -> Result<SendRequest<Full<Bytes>>, Fault> {
    let (sender, connection) =
        Builder::new(TokioExecutor::new()).handshake(TokioIo::new(socket)).await.map_err(broken)?;
    // It ends with the connection, or once nothing uses it.
    tokio::spawn(connection);
    Ok(sender)
}

fn check_status(headers: &HeaderMap) -> Result<(), Fault> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let message = text("grpc-message").unwrap_or_default().to_owned();
    let refusal = match text("grpc-status") {
        None | Some("0") => return Ok(()),
        Some("11") => Refusal::Revision,
        _ if message.contains("database space exceeded") => Refusal::Space,
        // A bad argument, a missing lease, no permission, or too much at once.
        Some("3" | "5" | "7" | "8" | "16") => Refusal::Other,
        Some(_) => return Err(Fault::Member(message)),
    };
    Err(Fault::Refused(refusal, message))
}

fn broken(error: impl std::error::Error) -> Fault {
    let mut cause: &dyn std::error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    Fault::Member(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_named_by_a_scheme_and_a_host_alone() {
        for text in ["https://a:2379", "http://10.0.0.1:1", "https://[::1]:2379", "https://etcd.example"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
        for text in ["", "a:2379", "ftp://a", "https://user:secret@a", "https://a/v3", "https://a:99999", "https://:1"]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
