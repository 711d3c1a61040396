//! How a server reaches the nodes that are linked to another.
//!
//! Each server opens a link to every other, as a node does, and offers its own nodes on it. A request names its node in
//! a header, and is passed to that node's link and never to a third server. [`QUESTION`] asks only how old that link is.

mod dial;
mod peer;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Transport,
    transport::{Body, TransportError, full},
};
use http::{HeaderName, Request, Response, StatusCode, Uri};

pub use self::dial::offer_nodes;
pub(crate) use self::peer::{Peer, locate};
use crate::Api;

const NODE_HEADER: HeaderName = HeaderName::from_static("coracle-node");
/// The answer has the link's age in milliseconds in this header, if there is a link.
const AGE_HEADER: HeaderName = HeaderName::from_static("coracle-link-age");
const QUESTION: &str = "/link";

/// What this server offers to the others. They have checked the user's rights.
struct Relay(Api);

#[async_trait]
impl Transport for Relay {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        self.open(request.map(full)).await
    }

    async fn open(&self, mut request: Request<Body>) -> Result<Response<Body>, TransportError> {
        let node = request.headers_mut().remove(NODE_HEADER);
        let node = node.as_ref().and_then(|node| node.to_str().ok()).unwrap_or_default();
        let Some((link, age)) = self.0.nodes.local(node) else {
            let why = format!("node {node:?} has just left the server that it was connected to; try again");
            return Ok(refusal(StatusCode::SERVICE_UNAVAILABLE, why));
        };
        if request.uri().path() == QUESTION {
            let mut answer = Response::new(Body::default());
            answer.headers_mut().insert(AGE_HEADER, u64::try_from(age.as_millis()).unwrap_or(u64::MAX).into());
            return Ok(answer);
        }
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        Ok(link.open(request).await.unwrap_or_else(|error| {
            refusal(StatusCode::SERVICE_UNAVAILABLE, format!("node {node:?} did not answer: {error}"))
        }))
    }
}

/// In the form in which a node refuses.
fn refusal(code: StatusCode, why: String) -> Response<Body> {
    let mut response = Response::new(full(why));
    *response.status_mut() = code;
    response
}
