//! A node's end of its link: the server's requests come back inside the connection that the node dialled.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Uri};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::TokioExecutor;

use super::{Remote, boxed};
use crate::{
    ApiError, Error, Transport,
    client::collect,
    join::LINK_TARGET,
    transport::{TransportError, read_whole},
};

const MAX_REQUEST: usize = 64 << 10;
const MAX_STREAMS: u32 = 128;

impl Remote {
    /// Offers `endpoint` to the server. Once the server has accepted, the future that is returned serves it until the
    /// connection breaks.
    pub async fn open_link(&self, endpoint: Arc<dyn Transport>) -> Result<impl Future<Output = ()> + use<>, Error> {
        let mut request = Request::new(Bytes::new());
        (*request.method_mut(), *request.uri_mut()) = (Method::CONNECT, Uri::from_static(LINK_TARGET));
        let response = self.exchange(request).await?;
        let code = response.status();
        if !code.is_success() {
            return Err(Error::Api(ApiError::from_response(code, &collect(boxed(response.into_body())).await?)));
        }
        let tunnel = hyper::upgrade::on(response).await.map_err(|error| TransportError::Reset(error.to_string()))?;
        let answer = service_fn(move |request: Request<Incoming>| {
            let (endpoint, (head, body)) = (endpoint.clone(), request.into_parts());
            async move { endpoint.send(Request::from_parts(head, read_whole(boxed(body), MAX_REQUEST).await?)).await }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let served =
            builder.max_concurrent_streams(MAX_STREAMS).max_send_buf_size(MAX_REQUEST).serve_connection(tunnel, answer);
        Ok(async move { drop(served.await) })
    }
}
