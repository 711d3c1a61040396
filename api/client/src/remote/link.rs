//! A node's end of its link: the server's requests come back inside the connection that the node dialled.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Uri};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::TokioExecutor;

use super::{Remote, boxed, protocol};
use crate::{ApiError, Error, Transport, client::collect, join::LINK_TARGET, transport::TransportError};

/// The requests that a link carries at a time.
pub const LINK_STREAMS: u32 = 384;
/// What either end may send on one of them ahead of its reader.
pub const LINK_STREAM_WINDOW: u32 = 64 << 10;
/// Even when every stream is stalled the link has room, so it never holds up the connection that it lies in.
pub const LINK_WINDOW: u32 = (LINK_STREAMS + 1) * LINK_STREAM_WINDOW;
const SEND_BUFFER: usize = 32 << 10;

impl Remote {
    /// Offers `endpoint` to the server. Once the server has accepted, the future that is returned serves it until the
    /// connection breaks.
    pub async fn open_link(&self, endpoint: Arc<dyn Transport>) -> Result<impl Future<Output = ()> + use<>, Error> {
        let mut request = Request::new(Bytes::new());
        (*request.method_mut(), *request.uri_mut()) = (Method::CONNECT, Uri::from_static(LINK_TARGET));
        request.headers_mut().insert(protocol::HEADER, protocol::VERSION.into());
        let response = self.exchange(request).await?;
        let code = response.status();
        if !code.is_success() {
            return Err(Error::Api(ApiError::from_response(code, &collect(boxed(response.into_body())).await?)));
        }
        if let Err(mismatch) = protocol::agree(protocol::VERSION, protocol::stated(response.headers())) {
            let mut refusal = ApiError::from_response(protocol::REFUSED, b"");
            refusal.message = mismatch.to_string();
            return Err(Error::Api(refusal));
        }
        let tunnel = hyper::upgrade::on(response).await.map_err(|error| TransportError::Reset(error.to_string()))?;
        let answer = service_fn(move |request: Request<Incoming>| {
            let endpoint = endpoint.clone();
            async move { endpoint.open(request.map(boxed)).await }
        });
        let served = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(LINK_STREAMS)
            .initial_stream_window_size(LINK_STREAM_WINDOW)
            .initial_connection_window_size(LINK_WINDOW)
            .max_send_buf_size(SEND_BUFFER)
            // Hanging up is a reset, and no number of them is a reason to drop the link.
            .max_pending_accept_reset_streams(LINK_STREAMS as usize)
            .max_local_error_reset_streams(None)
            .serve_connection(tunnel, answer);
        Ok(async move { drop(served.await) })
    }
}
