//! The server's end of a node's link: requests to the node travel inside a CONNECT stream that the node opened.
//!
//! Another server opens the same kind of link, which leads to all its nodes.

use std::{convert::Infallible, future::poll_fn, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    ObjectKey, Transport,
    join::LINK_TARGET,
    remote::{LINK_STREAM_WINDOW, LINK_WINDOW, protocol},
    transport::{Body, TransportError, full, streamed},
};
use coracle_model::kinds::NODE;
use futures_util::stream;
use h2::{SendStream, client::SendRequest};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper_util::rt::TokioIo;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    Api, Failure, User,
    access::{authenticated, require_enrolled},
    objects::range,
    traffic::{Account, Connection},
};

const MAX_HEAD: u32 = 16 << 10;
/// How long a revoked node keeps a new connection, on which it is told so.
const LAST_WORDS: Duration = Duration::from_secs(30);
const STORE_RETRY: Duration = Duration::from_secs(1);

pub(crate) async fn accept(
    api: &Api,
    user: Option<&User>,
    connection: &Connection,
    request: Request<Body>,
) -> Result<Response<Body>, Failure> {
    let user = authenticated(user)?;
    let (name, is_peer) = match (user.node_name(), user.server_name()) {
        (Some(name), _) => require_enrolled(api, user).await.map(|()| (name.to_owned(), false))?,
        (_, Some(name)) => (name.to_owned(), true),
        _ => return Err(Failure::new(StatusCode::FORBIDDEN, "only a node may open a link")),
    };
    // Like a node, a server has connections of its own, which no crowd of users can take.
    let account = if is_peer { Account::Node(user.name.as_str().into()) } else { Account::of(user, false) };
    connection.claim(&api.traffic, &account)?;
    require_protocol(&name, request.headers())?;
    if request.uri().authority().is_none_or(|target| target != LINK_TARGET) {
        return Err(Failure::bad_request("this server does not know that version of the link; upgrade the server"));
    }
    let api = api.clone();
    // It ends with the node's connection.
    tokio::spawn(async move {
        let tunnel = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(LINK_STREAM_WINDOW).initial_connection_window_size(LINK_WINDOW);
        // Frames that cross a hang-up count as errors, and no number of them is a reason to drop the link.
        builder.enable_push(false).max_header_list_size(MAX_HEAD).max_local_error_reset_streams(None);
        let (sender, connection) = builder.handshake(tunnel).await.ok()?;
        let link: Arc<dyn Transport> = Arc::new(Link(sender));
        if is_peer {
            api.nodes.connect_peer(&name, link.clone());
        } else {
            api.nodes.connect(&name, link.clone());
        }
        tokio::select! {
            biased;
            _ = connection => {}
            Some(()) = departure(&api, &name), if is_peer => {}
        }
        api.nodes.disconnect(&link);
        Some(())
    });
    Ok(Response::new(full("")))
}

/// Returns when the server leaves the members. That tells of a paused or cut-off one much sooner than pings do.
async fn departure(api: &Api, server: &str) -> Option<()> {
    let mut members = api.objects.0.members();
    // Its link may come before the news that it has joined.
    members.wait_for(|members| members.contains_key(server)).await.map(drop).ok()?;
    members.wait_for(|members| !members.contains_key(server)).await.map(drop).ok()
}

pub(crate) fn require_protocol(node: &str, headers: &HeaderMap) -> Result<(), Failure> {
    protocol::agree(protocol::stated(headers), protocol::VERSION)
        .map_err(|mismatch| Failure::new(protocol::REFUSED, format_args!("Node {node:?}: {mismatch}")))
}

/// Returns when the user is a node that loses its key, so that the watches which it has open can be cut.
/// It also returns when the store is lost, which sends the node to another server.
pub(crate) async fn revocation(api: &Api, user: Option<&User>) {
    let Some((user, name)) = user.and_then(|user| Some((user, user.node_name()?))) else {
        return std::future::pending().await;
    };
    loop {
        match require_enrolled(api, user).await {
            Ok(()) => break,
            // A node that is already revoked has no stream.
            Err(failure) if failure.code() == StatusCode::UNAUTHORIZED => return sleep(LAST_WORDS).await,
            // Its requests get the store's error meanwhile. If the store returns, the connection is as good as any.
            Err(_) => sleep(STORE_RETRY).await,
        }
    }
    let Err(_) = follow(api, user, name).await;
}

async fn follow(api: &Api, user: &User, name: &str) -> Result<Infallible, Failure> {
    let mut changes = api.objects.0.watch(&range(&NODE, &ObjectKey::cluster(name)), None).await?;
    loop {
        require_enrolled(api, user).await?;
        changes.next().await?;
    }
}

/// It does without hyper's client, which cannot hang up a request whose body the node has stopped reading.
struct Link(SendRequest<Bytes>);

#[async_trait]
impl Transport for Link {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        self.open(request.map(full)).await
    }

    async fn open(&self, request: Request<Body>) -> Result<Response<Body>, TransportError> {
        let (mut head, body) = request.into_parts();
        let absolute = format!("http://{LINK_TARGET}{}", head.uri).parse();
        head.uri = absolute.map_err(|error: http::uri::InvalidUri| TransportError::Refused(error.to_string()))?;
        let down = |_| TransportError::Reset("its link is down; check that coracle runs there, and its network".into());
        let (mut sender, is_empty) = (self.0.clone().ready().await.map_err(down)?, body.is_end_stream());
        let (answer, stream) = sender.send_request(Request::from_parts(head, ()), is_empty).map_err(down)?;
        // The answer owns this task, so dropping it lets go of both directions, which resets the stream.
        let mut upload = JoinSet::new();
        if !is_empty {
            upload.spawn(send_body(body, stream));
        }
        Ok(answer.await.map_err(down)?.map(|mut received| {
            streamed(stream::poll_fn(move |context| {
                let _held = &upload;
                received.poll_data(context).map_ok(|data| {
                    let _ = received.flow_control().release_capacity(data.len());
                    data
                })
            }))
        }))
    }
}

/// Takes no more of the body than the node has room for.
async fn send_body(mut body: Body, mut stream: SendStream<Bytes>) -> Option<()> {
    while let Some(frame) = body.frame().await {
        let mut data = frame.ok()?.into_data().unwrap_or_default();
        while !data.is_empty() {
            stream.reserve_capacity(data.len());
            while stream.capacity() == 0 {
                poll_fn(|context| stream.poll_capacity(context)).await?.ok()?;
            }
            stream.send_data(data.split_to(stream.capacity().min(data.len())), false).ok()?;
        }
    }
    stream.send_data(Bytes::new(), true).ok()
}
